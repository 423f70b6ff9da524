"""Dots, and the dequantising of their operands."""

from __future__ import annotations

from mxir.dialects import ops
from mxir.dialects.elements import element_named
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
    scales = (x if isinstance(x, Value) else scalar(float(x)) for x in (a_scales, b_scales))
    operands = [held(a), held(b), held(c), *(x.value for x in scales)]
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
    factors = scales if isinstance(scales, Value) else scalar(float(scales))
    centres = None if zero_points is None else scalar(zero_points).value
    axis -= len(codes.shape) * (axis >= 0)
    return Value(ops.dequantize(held(codes), factors.value, centres, element_named(element), axis))
