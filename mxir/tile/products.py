"""Dots, and the dequantising of their operands."""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.elements import E8M0, I8_CODE_DIVISOR, element_named
from mxir.dialects.expr import emit
from mxir.tile.locations import located
from mxir.tile.values import Value, full, held, scalar


@located
def dot(a: Value, b: Value, c: Value | None = None) -> Value:
    """`a @ b + c`, where `c` is the accumulator: by default zeros of i32, f32 or f64."""
    left, right = held(a), held(b)
    if c is None:
        element = "f64" if a.element == "f64" else "f32" if a.is_float else "i32"
        c = full((*a.shape[:-1], b.shape[-1]), 0, element)
    return Value(ops.dot(left, right, held(c)))


@located
def scaled_dot(
    a: Value, b: Value, c: Value, a_scales: Value | float, b_scales: Value | float
) -> Value:
    """`(a * a_scales) @ (b * b_scales) + c`, in f32.

    Scales are scalars, or one for each row of `a` and each column of `b`, or tiles of E8M0 with one
    for each 32 along K.
    """
    operands = [held(a), held(b), held(c), _scales_of(a, a_scales), _scales_of(b, b_scales)]
    return Value(emit("mx.scaled_dot", operands, c.type))


@located
def dequantize(
    codes: Value,
    scales: Value | float,
    element: str,
    axis: int = -1,
    zero_points: Value | float | None = None,
) -> Value:
    """`(codes - zero_points) * scales`, rounded once. The shapes show how many codes along `axis`
    share a scale."""
    tile, factors = held(codes), _scales_of(codes, scales)
    centres = None if zero_points is None else scalar(zero_points).value
    axis -= len(codes.shape) * (axis >= 0)
    return Value(ops.dequantize(tile, factors, centres, element_named(element), axis))


def _scales_of(codes: Value, scales: Value | float) -> ir.Value:
    """The dialect takes any i8 for MX's, which counts in 64ths. Here only E8M0 scales mean that."""
    factors = scales if isinstance(scales, Value) else Value.of("f32", scales)
    if codes.element == "i8" and factors.element != E8M0.name:
        factors = factors.astype("f32") * I8_CODE_DIVISOR
    return factors.value
