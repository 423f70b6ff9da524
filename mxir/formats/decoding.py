"""From a row of the table of formats to the ops that dequantise a tensor, or one tile of it.

`arrays` are a tensor's parts by name, as memrefs that have K along `k_axis`. Packed codes may have
their own element type or be bytes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, to_type
from mxir.dialects.elements import BF16, E8M0, F32, I8, I8_CODE_DIVISOR, I32, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant
from mxir.dialects.fields import Field, Plane
from mxir.dialects.layouts.encodings import MAX_ENCODING_FIELD
from mxir.dialects.layouts.layout import log2
from mxir.dialects.types import TileType
from mxir.formats.format import Format, Scales


def read_dequantized(
    format_: Format, arrays: Mapping[str, ir.Value], element: Element, k_axis: int
) -> ir.Value:
    """The untiled tensor, without the scales of whole rows, which can multiply a product."""
    return _Untiled(format_, arrays, k_axis).values(element)


def load_dequantized(
    format_: Format,
    arrays: Mapping[str, ir.Value],
    origin: Sequence[ops.Index],
    shape: tuple[int, int],
    element: Element,
    k_axis: int = -1,
) -> ir.Value:
    """One tile, with no encoding yet. Along K, `origin` must be a multiple of `shape`.

    Past the last row and the last block, its values are zero.
    """
    if "g_idx" in arrays or "permutation" in arrays or format_.packed_along == "rows":
        raise Error("a tile needs its codes and their blocks in order along K")
    indices = [Expr.of("index", x) for x in origin]
    return _Tile(format_, arrays, k_axis, indices, shape).values(element)


def with_unit(format_: Format, scales: Expr) -> Expr:
    """Makes up for `mx.dequantize`, which divides every i8 code as MX does."""
    factor = format_.unit * (I8_CODE_DIVISOR if format_.code == I8 else 1)
    return scales if factor == 1 else scales * factor


@dataclass(frozen=True)
class _Decoder:
    format: Format
    arrays: Mapping[str, ir.Value]
    k_axis: int

    def values(self, element: Element) -> ir.Value:
        format_ = self.format
        if levels := [level for level in format_.scales if level.part in self.arrays]:
            scales = self._by_group(self._product(levels).value)
        else:  # with a power of two, bf16 needs no rounding
            scales = constant(to_type(E8M0 if element == BF16 else element), 1)
        return ops.dequantize(
            self._codes(),
            scales,
            self._zero_points(),
            element,
            self.k_axis,
            self._block_attribute,
            format_.order.is_interleaved,
            self._product(format_.offsets).value if format_.offsets else None,
            format_.table,
        )

    @property
    def _row_axis(self) -> int:
        return -3 - self.k_axis

    def _codes(self) -> ir.Value:
        format_, array = self.format, self.arrays["codes"]
        if format_.code_field:
            return self._read(ops.field(array, self.k_axis, format_.code_field, format_.code), 1)
        if element_of(array.type) == format_.code:
            return self._read(array, 1)
        if format_.packed_along:
            return self._unpacked(array, 1)
        return _low_bits(self._read(array, 1), format_.code)

    def _zero_points(self) -> ir.Value | None:
        format_, array = self.format, self.arrays.get("zero_points")
        if array is None:
            return None if format_.zero_point is None else Expr.of(I32, format_.zero_point).value
        read = self._unpacked if element_of(array.type) == U8 != format_.code else self._read
        return self._by_group(read(array, format_.block))

    def _product(self, levels: Sequence[Scales]) -> Expr:
        """One value for each of the format's shortest blocks."""
        factors = list(map(self._level, levels))
        if len(factors) == 1 and not self.format.is_scaled:
            return factors[0]
        product = functools.reduce(operator.mul, (ops.convert(x, F32) for x in factors))
        return with_unit(self.format, product)

    def _level(self, level: Scales) -> Expr:
        array, block = self.arrays[level.part], self.format.block
        if level.block is None:
            return Expr(self._of_whole_rows(array))
        if level.rows > 1:
            return Expr(self._shared_by_rows(array, level.rows))
        if level.field is None:
            return Expr(self._read(array, block))
        assert level.element is not None
        field = level.field.repeated(level.block // block)
        stored = Expr(self._read(ops.field(array, self.k_axis, field, level.element), block))
        if level.is_exponent:
            return _power_of_two(ops.convert(stored, I32) - level.zero_point)
        if level.element.is_float and level.unit == 1:
            return stored
        numbers = ops.convert(stored, F32)
        numbers = numbers - level.zero_point if level.zero_point else numbers
        return numbers if level.unit == 1 else numbers * level.unit

    @property
    def _block_attribute(self) -> int | None:
        return None

    def _by_group(self, value: ir.Value) -> ir.Value:
        return value

    def _read(self, array: ir.Value, block: int) -> ir.Value:
        """Of an array that has an element for each `block` of K."""
        raise NotImplementedError

    def _unpacked(self, bytes_: ir.Value, block: int) -> ir.Value:
        """The same, where those are packed like the format's codes."""
        raise NotImplementedError

    def _shared_by_rows(self, scales: ir.Value, rows: int) -> ir.Value:
        raise NotImplementedError

    def _of_whole_rows(self, scales: ir.Value) -> ir.Value:
        raise NotImplementedError


class _Untiled(_Decoder):
    @property
    def _block_attribute(self) -> int:
        return 1 if "g_idx" in self.arrays else self.format.block or MAX_ENCODING_FIELD

    def _by_group(self, value: ir.Value) -> ir.Value:
        return ops.take(value, self._groups, self.k_axis) if "g_idx" in self.arrays else value

    @functools.cached_property
    def _groups(self) -> ir.Value:
        return ops.read(self.arrays["g_idx"])

    def _read(self, array: ir.Value, block: int) -> ir.Value:
        return ops.read(array)

    def _unpacked(self, bytes_: ir.Value, block: int) -> ir.Value:
        is_across = self.format.packed_along == "rows" and block == 1
        axis = self._row_axis if is_across else self.k_axis
        return ops.unpack(ops.read(bytes_), axis, self.format.code)

    def _product(self, levels: Sequence[Scales]) -> Expr:
        """Scales are repeated last, so that a tile within their rows computes one."""
        product, rows = super()._product(levels), levels[0].rows
        return Expr(ops.repeat(product.value, self._row_axis, rows)) if rows > 1 else product

    def _shared_by_rows(self, scales: ir.Value, rows: int) -> ir.Value:
        return ops.read(scales)


@dataclass(frozen=True)
class _Tile(_Decoder):
    origin: Sequence[Expr]
    shape: tuple[int, int]

    def _coarsened(self, block: int) -> tuple[list[Expr], tuple[int, ...]]:
        """The tile's origin and shape in blocks. A `block` of 0 is a whole row."""
        origin, shape, axis = list(self.origin), list(self.shape), self.k_axis
        shape[axis] = max(1, shape[axis] // block) if block else 1
        if block != 1:  # the mask changes nothing, and shows what divides the index
            origin[axis] = origin[axis] // block & -shape[axis] if block else Expr.of("index", 0)
        return origin, tuple(shape)

    def _read(self, array: ir.Value, block: int) -> ir.Value:
        return ops.load(array, *self._coarsened(block))

    def _unpacked(self, bytes_: ir.Value, block: int) -> ir.Value:
        code = self.format.code
        if 8 % code.bits:
            raise Error(f"a tile needs an array of {code} itself, not of its bytes")
        strides = tuple(code.bits << bit for bit in range(log2(8 // code.bits)))
        view = ops.field(bytes_, self.k_axis, Field(1, (Plane(code.bits, 0, strides),)), U8)
        values = self._read(view, block)
        return _low_bits(values, code) if block == 1 else values

    def _shared_by_rows(self, scales: ir.Value, rows: int) -> ir.Value:
        origin, shape = self._coarsened(self.format.block)

        def indices(axis: int) -> Expr:
            first = origin[axis].cast("arith.index_cast", I32).value
            own = ops.iota(shape, None, axis % 2) + Expr(ops.broadcast(first, TileType(shape, I32)))
            return own >> log2(rows) if axis == self._row_axis else own

        return ops.gather(scales, indices(-2), indices(-1), origin[:-2])

    def _of_whole_rows(self, scales: ir.Value) -> ir.Value:
        _, shape = self._coarsened(self.format.block)
        return ops.broadcast(self._read(scales, 0), TileType(shape, element_of(scales.type)))


def _low_bits(bytes_: ir.Value, code: Element) -> ir.Value:
    signless = Expr(bytes_).cast("tensor.bitcast", "i8").cast("arith.trunci", f"i{code.bits}")
    return signless.cast("arith.bitcast" if code.is_float else "tensor.bitcast", code).value


def _power_of_two(exponent: Expr) -> Expr:
    """For exponents from -128 to 127. The first two give subnormal numbers."""
    subnormal = (exponent + 129) << 21
    return (exponent + 127 << 23).maximum(subnormal.minimum(1 << 22)).cast("arith.bitcast", F32)
