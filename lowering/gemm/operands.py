"""The tiles of A and B that one iteration of the loop along K needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import array_type, attribute_of, element_of, to_type
from mxir.dialects.elements import BYTE_CODES, E2M1, E4M3, E8M0, F32, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Distributed
from mxir.dialects.support.bindings import at, producer
from mxir.dialects.verify_quantised import table_of
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.multiplier import Factor
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.gemm.windows import Window, array_behind, is_untiled

Item = TypeVar("Item")


def may_be_padded(code: Element) -> bool:
    """Whether an array of such codes may go on past K, to the end of a byte or of a block."""
    return code.is_unsigned or code.bits < 8


@dataclass(frozen=True)
class Operand:
    """A (`index` 0) or B of a matmul."""

    value: ir.Value
    index: int

    @property
    def k_axis(self) -> int:
        return -1 - self.index

    def by_axis(self, for_rows: Item, for_k: Item) -> tuple[Item, Item]:
        """A's rows are along M, and B's "rows" along N."""
        return (for_k, for_rows) if self.index else (for_rows, for_k)

    @property
    def element(self) -> Element:
        return element_of(self.value.type)

    @property
    def dequantize(self) -> ir.Operation | None:
        return producer(self.value, "mx.dequantize")

    @property
    def codes(self) -> ir.Value:
        """The operand itself, unless it is quantised."""
        return self.dequantize.operands[0] if self.dequantize else self.value

    @property
    def code(self) -> Element:
        return element_of(self.codes.type)

    @property
    def scales(self) -> ir.Value | None:
        op = self.dequantize
        return op.operands[1] if op and is_untiled(op.operands[1]) else None

    @property
    def zero_points(self) -> ir.Value | None:
        return queries.zero_points_and_offsets(self.dequantize)[0] if self.dequantize else None

    @property
    def offsets(self) -> ir.Value | None:
        return queries.zero_points_and_offsets(self.dequantize)[1] if self.dequantize else None

    @property
    def has_block_scales(self) -> bool:
        """Whether its scales and any offsets can go on each block's sum."""
        has_tiled_offsets = self.offsets is None or is_untiled(self.offsets)
        return self.scales is not None and self.has_small_zero_points and has_tiled_offsets

    @property
    def table(self) -> tuple[float, ...]:
        return table_of(self.dequantize) if self.dequantize else ()

    @property
    def has_decoded_scales(self) -> bool:
        """Whether they are computed, and not read from an array as they are."""
        return self.scales is not None and not producer(self.scales, "mx.read", "mx.repeat")

    @property
    def has_small_zero_points(self) -> bool:
        """Whether its codes less their zero points are exact in 16 bits."""
        return self.dequantize is None or queries.zero_point_limit(self.dequantize) is not None

    @property
    def block(self) -> int:
        return attribute_of(self.dequantize, "block") if self.dequantize else 1

    @property
    def has_mx_scales(self) -> bool:
        is_e8m0 = self.scales is not None and element_of(self.scales.type) == E8M0
        return is_e8m0 and self.block == MX_BLOCK and not self.code.is_unsigned

    @property
    def is_nvfp4(self) -> bool:
        """e2m1 times e4m3, which is exact in f16 and in bf16."""
        return self.scales is not None and (self.code, element_of(self.scales.type)) == (E2M1, E4M3)

    @property
    def has_byte_codes(self) -> bool:
        """fp8 or int8, under any scales but those of MX."""
        return self.dequantize is not None and self.code in BYTE_CODES and not self.has_mx_scales

    @property
    def has_unit_scale(self) -> bool:
        """Whether it is fp8 or int8 that `mx.dequantize` only widens."""
        op = self.dequantize if self.has_byte_codes and self.scales is None else None
        number = op and producer(op.operands[1], "arith.constant")
        return number is not None and ir.FloatAttr(number.attributes["value"]).value == 1

    @property
    def factor(self) -> Factor:
        if self.has_byte_codes and self.scales is not None and self.element == F32:
            return Factor(self.code, block=self.block)
        return Factor(self.code if self.has_mx_scales else self.element, self.has_mx_scales)


@dataclass(frozen=True, eq=False)
class KSlice:
    """One tile's depth of A and B, from `k` on."""

    schedule: Schedule
    target: Target
    origin: Sequence[Expr]  # of the result's tile
    k: Expr
    end: Expr | None  # of K, if this is the tile that may reach it
    is_cut: bool = False  # the matmul states K, so any array may go on past it

    def window(self, operand: Operand, encoding: Distributed | None = None) -> Window:
        """By default in the encoding that loads it best."""
        op, array = operand.dequantize, array_type(array_behind(operand.value).type)
        if op and attribute_of(op, "axis") != operand.k_axis:
            raise Error(f"needs the blocks of {'AB'[operand.index]} to lie along K")
        *batch, row, column = self.origin[-len(array.shape) :]
        origin = operand.by_axis((row, column)[operand.index], self.k)
        shape = operand.by_axis(self.schedule.tile[operand.index], self.schedule.tile[2])
        edges = operand.by_axis("any", "none" if self.end is None else "zero")
        encoding = encoding or distribution.loaded_operand(
            shape,
            operand.k_axis % 2,
            array,
            self.schedule,
            self.target,
            operand.code if op else None,
        )
        return Window([*batch, *origin], shape, encoding, edges)

    def values(
        self,
        operand: Operand,
        element: Element,
        encoding: Distributed | None = None,
        is_rounded: bool = True,
    ) -> ir.Value:
        """Scales included, and with zeros past the end of K. `is_rounded` says whether quantised
        values pass through the operand's own type on their way to a wider `element`."""
        op, window = operand.dequantize, self.window(operand, encoding)
        if op is None:
            tile = ops.convert(Expr(window.tile_of(operand.value)), element)
            return self._masked(operand, window, tile) if self.is_cut else tile.value
        with at(op):
            first = (
                operand.element if is_rounded and operand.element.bits <= element.bits else element
            )
            tile = ops.convert(Expr(window.dequantized(op, to_type(first))), element)
        is_padded = self.is_cut or may_be_padded(operand.code)
        return self._masked(operand, window, tile) if is_padded else tile.value

    def unscaled(
        self, operand: Operand, element: Element, encoding: Distributed | None = None
    ) -> ir.Value:
        """Past the end of K, A is zero. So B needs no mask unless it could be NaN there."""
        op, window = operand.dequantize, self.window(operand, encoding)
        if op and (not operand.code.is_float or operand.is_nvfp4):
            tile = Expr(window.dequantized(op, to_type(element), is_scaled=False))
        else:
            tile = ops.convert(Expr(window.tile_of(operand.codes)), element)
        needs_mask = self.is_cut and not (operand.index and may_be_padded(operand.code))
        return self._masked(operand, window, tile) if needs_mask else tile.value

    def codes(self, operand: Operand, encoding: Distributed | None = None) -> ir.Value:
        """Of B, as they are, but finite past the end of K."""
        window = self.window(operand, encoding)
        tile = Expr(window.tile_of(operand.codes))
        may_be_nan = self.is_cut and not may_be_padded(operand.code)
        return self._masked(operand, window, tile) if may_be_nan else tile.value

    def scales(self, operand: Operand, blocks: Window) -> ir.Value:
        assert operand.scales is not None
        return self._factors(operand, operand.scales, blocks)

    def offsets(self, operand: Operand, blocks: Window) -> ir.Value:
        assert operand.offsets is not None
        return self._factors(operand, operand.offsets, blocks)

    def _factors(self, operand: Operand, value: ir.Value, blocks: Window) -> ir.Value:
        """Finite past the end of K, where they multiply sums of zeros."""
        tile = Expr(blocks.tile_of(value))
        if self.end is None or not self.is_cut:
            return tile.value
        count = blocks.everywhere((self.end + (operand.block - 1)) // operand.block)
        return tile.where(blocks.positions(operand.k_axis) < count, 1).value

    def _masked(self, operand: Operand, window: Window, tile: Expr) -> ir.Value:
        if self.end is None:
            return tile.value
        return tile.where(window.positions(operand.k_axis) < window.everywhere(self.end), 0).value


Fetch = Callable[[Callable[[KSlice], ir.Value]], ir.Value]
"""Gives the tile that a function loads from the iteration's slice of K."""
