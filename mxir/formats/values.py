"""The exact values of a quantised tensor, by NumPy, from its format's row of the table."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mxir.formats.bit_fields import read_field
from mxir.formats.format import Format, Scales
from mxir.formats.packing import Array, unpack


def values_of(
    format_: Format, arrays: Mapping[str, Array], rows: int, k: int, first_row: int = 0
) -> Array:
    """As float64, of a tensor whose `arrays` go by rows.

    They start at `first_row`, but for scales that rows share, which are the whole tensor's.
    """
    parts = format_.order.restore(arrays, format_.code.bits)
    values = _decoded(format_, parts["codes"], rows, k)

    def of_each_code(array: Array, block: int | None) -> Array:
        if "g_idx" in parts:
            return np.take_along_axis(array.astype(float), parts["g_idx"][..., :k], -1)
        return array.astype(float)[..., np.arange(k) // block] if block else array.astype(float)

    def factor(level: Scales) -> Array:
        numbers = _numbers(level, parts[level.part])
        if level.rows > 1:
            numbers = numbers[..., (first_row + np.arange(rows)) // level.rows, :]
        return of_each_code(numbers, level.block)

    if (zero_points := parts.get("zero_points")) is not None:
        if zero_points.dtype == np.uint8:
            zero_points = unpack(zero_points, format_.code.bits, parts["scales"].shape[-1])
        values -= of_each_code(zero_points, format_.block)
    elif format_.zero_point is not None:
        values -= format_.zero_point
    for level in format_.scales:
        values *= factor(level)
    if format_.offsets:
        values += np.prod([factor(level) for level in format_.offsets], axis=0)
    return values


def _decoded(format_: Format, codes: Array, rows: int, k: int) -> Array:
    code = format_.code
    if format_.code_field:
        codes = read_field(format_.code_field, codes)
    elif format_.packed_along == "rows":
        codes = unpack(codes.mT, code.bits, rows).mT
    elif format_.packed_along == "k":
        codes = unpack(codes, code.bits, k)
    codes = codes[..., :k]
    if format_.table:
        return np.array(format_.table, float)[codes]
    return (codes if code.is_unsigned else codes.view(code.dtype)).astype(float) * format_.unit


def _numbers(level: Scales, part: Array) -> Array:
    if level.field is None:
        return part
    assert level.element is not None
    stored = read_field(level.field, part).view(level.element.dtype).astype(float)
    numbers = (stored - level.zero_point) * level.unit
    return np.exp2(numbers) if level.is_exponent else numbers
