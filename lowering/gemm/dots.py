"""One iteration of a product whose operands reach the dots as whole tiles, scaled or not."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, is_tile, tile_type, to_type
from mxir.dialects.elements import E8M0, F32, I8, I8_CODE_DIVISOR, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked, Distributed, DotOperand, MatrixEncoding
from mxir.dialects.support.bindings import producer
from mxir.dialects.types import TileType
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.multiplier import Multiplier, Scaling
from mxir.lowering.gemm.operands import Fetch, KSlice, Operand, may_be_padded
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.transforms.layouts.distribution import dot_operand

_RUN_BITS = 512


@dataclass(frozen=True)
class TileDots:
    pairs: Sequence[tuple[Operand, Operand]]
    multipliers: Sequence[Multiplier]
    encoding: MatrixEncoding | Blocked
    schedule: Schedule
    target: Target

    def zeros(self) -> list[ir.Value]:
        shape = distribution.accumulator_shape(self.schedule)
        types = (TileType(shape, how.accumulator, self.encoding) for how in self.multipliers)
        return [constant(to_type(type_), 0) for type_ in types]

    def add(self, fetch: Fetch, accumulators: list[ir.Value]) -> list[ir.Value]:
        products = list(zip(self.pairs, self.multipliers, accumulators, strict=True))
        if any(how.scaling is not Scaling.OPERANDS for how in self.multipliers):
            # Products with the same A share its tile.
            plain = functools.cache(lambda x, element: fetch(lambda y: y.values(x, element)))
            return [self._add_scaled(fetch, plain, *pair, how, c) for pair, how, c in products]
        # All tiles come before the first dot, so that one barrier serves them.
        terms = functools.cache(functools.partial(self._terms, fetch))
        ready = [(terms(a, how.a, how), terms(b, how.b, how), c) for (a, b), how, c in products]
        return [_multiply_out(*product) for product in ready]

    def _terms(
        self, fetch: Fetch, operand: Operand, element: Element, how: Multiplier
    ) -> list[ir.Value]:
        """The operand for a dot: one tile, or two of which it is the difference."""
        schedule, in_order = self.schedule, how.a.bits != how.b.bits
        depth = schedule.tile[2] // schedule.k_waves
        if schedule.k_waves > 1 and how.instruction:  # a short run keeps few operands in registers
            depth = min(depth, max(_RUN_BITS // element.bits, how.instruction.k))
        encoding = dot_operand(operand.index, self.encoding, element, depth, in_order)
        direct = encoding if schedule.is_direct(operand.index) else None
        if direct and operand.dequantize:
            raise Error(f"cannot let this quantised operand skip LDS on {self.target.name}")
        values = Expr(fetch(lambda slice_: slice_.values(operand, element, direct)))
        # Read as a signed byte, the top bit alone is the negative of its value.
        is_halved = (operand.element, element) == (U8, I8)
        terms = [values & 0x7F, values & 0x80] if is_halved else [values]
        return [x.value if direct else ops.convert_layout(x.value, encoding) for x in terms]

    def _add_scaled(
        self,
        fetch: Fetch,
        plain: Callable[[Operand, Element], ir.Value],
        a: Operand,
        b: Operand,
        how: Multiplier,
        accumulator: ir.Value,
    ) -> ir.Value:
        """A scaled dot for each instruction along K, or for each block if its sum is scaled."""
        is_native = how.scaling is Scaling.INSTRUCTION
        step = min(how.block, max(self.schedule.tile[2], MX_BLOCK))
        step = how.instruction.k if how.instruction and is_native else step
        if self.schedule.tile[2] < step:
            what = "has scaled instructions" if is_native else "scales its accumulator"
            raise Error(f"{what}, so the tile's K must be at least {step}")
        if self.schedule.k_waves > 1 or self.schedule.direct_a or self.schedule.direct_b:
            raise Error("has MX scales that go through LDS, so no k_waves and no direct operands")
        scale, run = (E8M0, MX_BLOCK) if is_native else (F32, step)

        def tile_and_scales(operand: Operand, element: Element) -> tuple[ir.Value, ir.Value]:
            if operand.factor.scaled_depth:
                return self._tile_and_scales(fetch, operand, element, scale, run)
            one = constant(to_type(scale), I8_CODE_DIVISOR if element == I8 else 1)
            return plain(operand, element), one

        sides = [(x, *tile_and_scales(x, element)) for x, element in ((a, how.a), (b, how.b))]
        for start in range(0, self.schedule.tile[2], step):
            (x, x_scales), (y, y_scales) = (self._slice(*side, start, step, run) for side in sides)
            accumulator = emit(
                "mx.scaled_dot", [x, y, accumulator, x_scales, y_scales], accumulator.type
            )
        return accumulator

    def _tile_and_scales(
        self, fetch: Fetch, operand: Operand, element: Element, scale: Element, run: int
    ) -> tuple[ir.Value, ir.Value]:
        """The scales have an element for each `run` of K. Those that need widening get it here,
        once for the workgroup, on their way into LDS."""
        assert operand.scales is not None
        repeat = producer(operand.scales, "mx.repeat")
        is_padded = any(may_be_padded(a.code) for a, _ in self.pairs)
        spread = distribution.blocks_first if scale == E8M0 else distribution.one_row_a_lane
        shape = operand.by_axis(self.schedule.tile[operand.index], self.schedule.tile[2] // run)
        encoding = spread(shape, operand.index, self.schedule, self.target)

        def load_scales(slice_: KSlice) -> ir.Value:
            blocks = slice_.window(operand).over_blocks(
                operand.k_axis, operand.block, run, encoding
            )
            shared = blocks.within_repeat(repeat) if repeat and scale == F32 else None
            if repeat and shared and shared.shape == (1, 1) and not is_padded:
                return replace(shared, encoding=self.encoding).tile_of(repeat.operands[0])
            return slice_.scales(operand, blocks)

        scales = Expr(fetch(load_scales))
        codes = fetch(lambda x: x.codes(operand) if element == I8 else x.unscaled(operand, element))
        return codes, ops.convert(scales, scale).value

    def _slice(
        self, operand: Operand, tile: ir.Value, scales: ir.Value, start: int, depth: int, run: int
    ) -> tuple[ir.Value, ir.Value]:
        def part(source: ir.Value, encoding: Distributed, run: int) -> ir.Value:
            shape = operand.by_axis(self.schedule.tile[operand.index], depth // run)
            return ops.convert_part(source, encoding, shape, operand.by_axis(0, start // run))

        index, is_native = operand.index, element_of(scales.type) == E8M0
        element = element_of(tile.type)
        held = dot_operand(index, self.encoding, element, depth, is_native)
        codes = part(tile, held, 1)
        if not is_tile(scales.type) or tile_type(scales.type).encoding == self.encoding:
            return codes, scales  # one for the whole tile
        encoding = DotOperand(index, self.encoding) if is_native else self.encoding
        return codes, part(scales, encoding, run)


def _multiply_out(
    a_terms: list[ir.Value], b_terms: list[ir.Value], accumulator: ir.Value
) -> ir.Value:
    """`accumulator + (a0 - a1) (b0 - b1)`, where the second terms may be missing."""
    for (i, a), (j, b) in itertools.product(enumerate(a_terms), enumerate(b_terms)):
        accumulator = (
            ops.dot(a, b, accumulator)
            if i == j
            else (-Expr(ops.dot(a, b, (-Expr(accumulator)).value))).value
        )
    return accumulator
