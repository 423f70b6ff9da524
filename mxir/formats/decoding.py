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
from mxir.dialects.attributes import element_of
from mxir.dialects.elements import F32, I32, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.fields import Field, Plane
from mxir.dialects.layouts.layout import log2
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

    Past the end of the arrays its values are zero.
    """
    if "g_idx" in arrays or format_.packed_along == "rows":
        raise Error("a tile needs its codes and their blocks in order along K")
    indices = [Expr.of("index", x) for x in origin]
    return _Tile(format_, arrays, k_axis, indices, shape).values(element)


@dataclass(frozen=True)
class _Decoder:
    format: Format
    arrays: Mapping[str, ir.Value]
    k_axis: int

    def values(self, element: Element) -> ir.Value:
        format_, zero_points = self.format, None
        if "zero_points" in self.arrays:
            is_packed = element_of(self.arrays["zero_points"].type) == U8 != format_.code
            read = self._unpacked if is_packed else self._read
            zero_points = self._by_group(read(self.arrays["zero_points"], format_.block))
        elif format_.zero_point is not None:
            zero_points = Expr.of(I32, format_.zero_point).value
        return ops.dequantize(
            self._codes(),
            self._by_group(self._product(format_.scales)),
            zero_points,
            element,
            self.k_axis,
            self._block_attribute,
            format_.order.is_interleaved,
            self._product(format_.offsets) if format_.offsets else None,
            format_.table,
        )

    def _codes(self) -> ir.Value:
        format_, array = self.format, self.arrays["codes"]
        if format_.code_field:
            return self._read(ops.field(array, self.k_axis, format_.code_field, format_.code), 1)
        if element_of(array.type) == format_.code:
            return self._read(array, 1)
        if format_.packed_along:
            return self._unpacked(array, 1)
        return _low_bits(self._read(array, 1), format_.code)

    def _product(self, levels: Sequence[Scales]) -> ir.Value:
        """One value for each of the format's shortest blocks. Several levels are exact in f32."""
        factors = [self._level(level) for level in levels if level.block]
        if len(factors) == 1:
            return factors[0].value
        return functools.reduce(operator.mul, (ops.convert(x, F32) for x in factors)).value

    def _level(self, level: Scales) -> Expr:
        array, block = self.arrays[level.part], self.format.block
        if level.field is None:
            return Expr(self._read(array, block))
        assert level.element is not None
        assert level.block is not None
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


class _Untiled(_Decoder):
    @property
    def _block_attribute(self) -> int:
        return 1 if "g_idx" in self.arrays else self.format.block

    def _by_group(self, value: ir.Value) -> ir.Value:
        return ops.take(value, self._groups, self.k_axis) if "g_idx" in self.arrays else value

    @functools.cached_property
    def _groups(self) -> ir.Value:
        return ops.read(self.arrays["g_idx"])

    def _read(self, array: ir.Value, block: int) -> ir.Value:
        return ops.read(array)

    def _unpacked(self, bytes_: ir.Value, block: int) -> ir.Value:
        is_across = self.format.packed_along == "rows" and block == 1
        axis = -3 - self.k_axis if is_across else self.k_axis
        return ops.unpack(ops.read(bytes_), axis, self.format.code)


@dataclass(frozen=True)
class _Tile(_Decoder):
    origin: Sequence[Expr]
    shape: tuple[int, int]

    def _read(self, array: ir.Value, block: int) -> ir.Value:
        origin, shape, axis = list(self.origin), list(self.shape), self.k_axis
        shape[axis] = max(1, shape[axis] // block)
        if block > 1:  # the mask changes nothing, and shows what divides the index
            origin[axis] = origin[axis] // block & -shape[axis]
        return ops.load(array, origin, tuple(shape))

    def _unpacked(self, bytes_: ir.Value, block: int) -> ir.Value:
        code = self.format.code
        if 8 % code.bits:
            raise Error(f"a tile needs an array of {code} itself, not of its bytes")
        strides = tuple(code.bits << bit for bit in range(log2(8 // code.bits)))
        view = ops.field(bytes_, self.k_axis, Field(1, (Plane(code.bits, 0, strides),)), U8)
        values = self._read(view, block)
        return _low_bits(values, code) if block == 1 else values


def _low_bits(bytes_: ir.Value, code: Element) -> ir.Value:
    signless = Expr(bytes_).cast("tensor.bitcast", "i8").cast("arith.trunci", f"i{code.bits}")
    return signless.cast("arith.bitcast" if code.is_float else "tensor.bitcast", code).value


def _power_of_two(exponent: Expr) -> Expr:
    """For exponents from -128 to 127. The first two give subnormal numbers."""
    subnormal = (exponent + 129) << 21
    return (exponent + 127 << 23).maximum(subnormal.minimum(1 << 22)).cast("arith.bitcast", F32)
