"""`mx.dequantize` on a tile: `(code - zero point) * scale + offset`, rounded once."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, element_of, to_type
from mxir.dialects.elements import BF16, E2M1, E4M3, E8M0, F16, F32, I32, INTEGER_CODES, Element
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.layout import Layout
from mxir.dialects.support.bindings import producer
from mxir.dialects.verify_quantised import table_of
from mxir.lowering.lanes import codes, small_floats, tables
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    from_scalars,
    is_packed,
    to_bytes,
    vector_of,
)


class PerBlock:
    """Scales, zero points or offsets: a scalar, or a tile with an element for each block."""

    def __init__(self, held: Registers | ir.Value, type_: ir.Type, served: Layout) -> None:
        self.element = element_of(type_)
        if isinstance(held, Registers) and self.element.bits < 8:
            held = held.map(lambda vector: to_bytes(vector) if is_packed(vector.type) else vector)
        self._held, self._served = held, served
        self._converted = functools.cache(self._convert)
        self._vector = functools.cache(
            lambda sources, element: from_scalars([self._converted(x, element) for x in sources])
        )

    def source_of(self, register: int) -> int:
        """Which of its own registers serves that one of the other tile."""
        if not isinstance(self._held, Registers):
            return 0
        own, served = self._held.layout, self._served
        axes = zip(served.register_offsets[register], own.shape, served.shape, strict=True)
        return own.register_at[tuple(x * blocks // size for x, blocks, size in axes)]

    def scalar(self, register: int, element: Element) -> Expr:
        return Expr(self._converted(self.source_of(register), element))

    def exponent(self, register: int) -> Expr:
        """An E8M0 in the exponent's bits of an f32."""
        byte = self._own(self.source_of(register))
        return (byte.cast("arith.extui", "i32") << 23).cast("arith.bitcast", F32)

    def vector(self, group: Group, element: Element) -> Expr:
        return Expr(self._vector(tuple(map(self.source_of, group)), element))

    def _own(self, register: int) -> Expr:
        return Expr(
            self._held.scalar(register) if isinstance(self._held, Registers) else self._held
        )

    def _convert(self, register: int, element: Element) -> ir.Value:
        value = self._own(register)
        if self.element in (E8M0, E4M3):
            return small_floats.widen(value, self.element, element).value
        if self.element.is_unsigned:  # a lane's type does not say so
            return value.cast("arith.uitofp", element).value
        return ops.convert(value, element).value


def _is_one(scales: ir.Value) -> bool:
    number = producer(scales, "arith.constant")
    value = number.attributes["value"] if number else None
    return isinstance(value, ir.FloatAttr) and value.value == 1


def _constant_zero_point(op: ir.Operation) -> int | None:
    zero_points, _ = queries.zero_points_and_offsets(op)
    if zero_points is None:
        return 0
    number = producer(zero_points, "arith.constant") if zero_points.type == to_type(I32) else None
    return attribute_of(number, "value") if number else None


@lowers("mx.dequantize")
def _dequantize(
    converter: Converter, op: ir.Operation, held: Registers, *others: Registers | ir.Value
) -> Registers:
    types = (operand.type for operand in op.operands[1:])
    scales, *third = (PerBlock(x, t, held.layout) for x, t in zip(others, types, strict=True))
    if table := table_of(op):
        return _of_table(op, held, scales, table)
    if element_of(op.operands[0].type) in INTEGER_CODES:
        shifts = [None, *third] if attribute_of(op, "offsets", False) else third
        return _of_integers(op, converter.target, held, scales, *shifts)
    return _of_mx_codes(op, converter.target, held, scales)


def _of_table(
    op: ir.Operation, held: Registers, scales: PerBlock, table: tuple[float, ...]
) -> Registers:
    result, is_interleaved = element_of(op.results[0].type), attribute_of(op, "interleaved", False)
    if _is_one(op.operands[1]):
        return tables.looked_up(held, table, result, is_interleaved)
    exact = F16 if tables.is_exact(table, F16) else F32
    return _scaled(tables.looked_up(held, table, exact, is_interleaved), scales, result)


def multiplies_e2m1_in_bf16(target: Target) -> bool:
    """Then it needs no tables of scaled values."""
    return target.has_bf16_math and not target.has_scaled_conversions


def _of_mx_codes(op: ir.Operation, target: Target, held: Registers, scales: PerBlock) -> Registers:
    code, result = element_of(op.operands[0].type), element_of(op.results[0].type)
    if (code, result) == (E2M1, BF16) and multiplies_e2m1_in_bf16(target):
        if attribute_of(op, "short_scales", False):
            return _unbiased(codes.biased_e2m1_in_bf16(held), codes.E2M1_BIAS, scales)
        return _scaled(codes.e2m1_in_bf16(held), scales, result)
    # An MX code times a power of two is exact in bf16, and so is e2m1 times e4m3.
    is_short = scales.element == E8M0 or (code, scales.element) == (E2M1, E4M3)
    is_exact = result == BF16 and (is_short or _is_one(op.operands[1]))
    if is_exact and len(set(map(scales.source_of, codes.dword_groups(held)[0]))) == 1:
        is_converted = target.has_scaled_conversions and code in codes.SCALED_CONVERSIONS
        if is_converted and scales.element == E8M0:
            return codes.converted(held, code, scales.exponent)
        if code == E2M1:
            # A partial dot takes its registers in any order.
            pairs_neighbours = any(use.owner.name != "mx.partial_dot" for use in op.results[0].uses)
            return codes.scaled_e2m1_in_bf16(
                held, lambda x: scales.scalar(x, F32), pairs_neighbours, scales.element == E4M3
            )
    if code.bits == 8 and _is_one(op.operands[1]):
        return codes.widened(held, code, result, target)
    # With bf16 scales, f16 values take the shorter rounding.
    wanted = F16 if result == scales.element != F32 else F32
    return _scaled(
        codes.exact_values(held, code, wanted, target), scales, result, is_exact=is_exact
    )


def _of_integers(
    op: ir.Operation,
    target: Target,
    held: Registers,
    scales: PerBlock,
    zero_points: PerBlock | None = None,
    offsets: PerBlock | None = None,
) -> Registers:
    code, result = element_of(op.operands[0].type), element_of(op.results[0].type)
    limit = queries.zero_point_limit(op)
    # Any zero point but a small integer is subtracted in f32.
    narrow, wide = (None, zero_points) if limit is None else (zero_points, None)
    # Small integers are exact in bf16 too, and some chips compute in that.
    is_small = code.bits <= 4 and limit is not None and limit < 128
    half = BF16 if is_small and result == BF16 and target.has_bf16_math else F16

    def centre(pair: Group) -> Expr:
        return narrow.vector(pair, half) if narrow else Expr.of(vector_of(2, half.name), 0)

    is_interleaved = attribute_of(op, "interleaved", False)
    is_scaled = offsets is not None or not _is_one(op.operands[1])
    common = _constant_zero_point(op) if code.bits == 4 else None
    if common and -common == codes.NIBBLE_BIASES.get(result) and not is_scaled:
        return codes.biased_nibbles(held, result, is_interleaved)
    # On NVIDIA's chips, its permutes would each need a constant moved into a register.
    if common is not None and 0 <= common < 16 and target.generation.kind != "mma":
        element = F32 if result == BF16 and not is_scaled else F16
        values = codes.centred_nibbles(held, common, is_interleaved, element)
    else:
        values = codes.centred_integers(held, centre, is_interleaved, half)
    if not is_small or result == F32 or is_scaled:
        return _scaled(values, scales, result, wide, offsets)
    if result == half:
        return values
    return codes.high_halves(values.map(lambda x: ops.convert(Expr(x), F32).value))


def _scaled(
    values: Registers,
    scales: PerBlock,
    result: Element,
    zero_points: PerBlock | None = None,
    offsets: PerBlock | None = None,
    is_exact: bool = False,
) -> Registers:
    """Exact `values`, less any `zero_points`, times their scales, plus any `offsets`."""

    def by_group(compute: Callable[[Group, Expr], Expr]) -> Registers:
        results = ((x, compute(x, Expr(values.take(x))).value) for x in values.groups)
        return Registers(values.layout, results)

    def in_f32(group: Group, value: Expr) -> Expr:
        value = ops.convert(value, F32)
        value = value - zero_points.vector(group, F32) if zero_points else value
        # An FMA can widen an f16 operand for free, and a product cannot.
        offset = offsets.vector(group, F32) if offsets else 0
        return value.apply("math.fma", scales.vector(group, F32), offset)

    def in_result(group: Group, value: Expr) -> Expr:
        scale = scales.vector(group, result)
        return (
            value.apply("math.fma", scale, offsets.vector(group, result))
            if offsets
            else value * scale
        )

    given = [x.element for x in (scales, zero_points, offsets) if x]
    if result == element_of(values.element) and not zero_points and {*given} <= {result, E4M3}:
        return by_group(in_result)
    if is_exact:
        return codes.high_halves(by_group(in_f32))
    if result == BF16 and {*given} <= {BF16, E8M0} and element_of(values.element) != F32:
        # A NaN from these types has an empty low half, so rounding needs no test for one.
        return codes.high_halves(by_group(lambda *given: _rounded_to_high_half(in_f32(*given))))
    return by_group(lambda *given: ops.convert(in_f32(*given), result))


def _unbiased(values: Registers, bias: int, scales: PerBlock) -> Registers:
    """`(value - bias) * scale` in one FMA. The bias times each scale must be exact in bf16."""

    def scaled(group: Group) -> ir.Value:
        scale = scales.vector(group, BF16)
        return Expr(values.take(group)).apply("math.fma", scale, scale * -bias).value

    return Registers(values.layout, ((group, scaled(group)) for group in values.groups))


def _rounded_to_high_half(value: Expr) -> Expr:
    bits = value.cast("arith.bitcast", "i32")
    return (bits + (bits >> 16 & 1) + 0x7FFF).cast("arith.bitcast", F32)
