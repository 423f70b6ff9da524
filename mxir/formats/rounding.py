"""What the quantisers share: going through a tensor block by block, and rounding to a type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from mxir.dialects.elements import I8, Element
from mxir.dialects.errors import Error
from mxir.formats.format import Format
from mxir.formats.packing import Array, pack

_CHUNK = 1 << 20  # elements at a time, which keeps the temporaries small


def require_fixed_blocks(row: Format, block_size: int | None, symmetric: bool) -> None:
    if block_size not in (None, row.block) or not symmetric:
        raise Error(f"{row.quantiser_names[0]} is symmetric, and has blocks of {row.block}")


def by_blocks(values: Array, block: int, convert: Callable[[Array], list[Array]]) -> list[Array]:
    """`convert` takes float64 `[rows, blocks, block]`, padded with 0, and gives arrays by rows."""
    k = values.shape[-1]
    rows, count = values.reshape(math.prod(values.shape[:-1]), k), -(-k // block)
    step = max(1, _CHUNK // max(1, count * block))
    results = []
    for start in range(0, max(1, len(rows)), step):
        chunk = np.pad(rows[start : start + step].astype(float), ((0, 0), (0, count * block - k)))
        with np.errstate(all="ignore"):
            results.append(convert(chunk.reshape(len(chunk), count, block)))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def codes_by_blocks(
    row: Format, values: Array, convert: Callable[[Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The packed codes and the scales of `values`. `convert` gives both as bytes."""

    def packed(blocks: Array) -> list[Array]:
        codes, scales = convert(blocks)
        codes = codes.reshape(len(codes), codes.shape[1] * row.block)[:, : values.shape[-1]]
        return [pack(codes, row.code.bits), scales]

    data, scales = (
        x.reshape(*values.shape[:-1], x.shape[-1]) for x in by_blocks(values, row.block, packed)
    )
    return data, scales


def largest_value(dtype: np.dtype[Any]) -> float:
    """No weight may dequantise past its own type's range, nor past that of float32."""
    is_narrow_float = "float" in dtype.name and dtype.itemsize < 4
    return float(ml_dtypes.finfo(dtype if is_narrow_float else np.float32).max)


def spacing(values: Array, element: Element) -> Array | float:
    """The distance between the two numbers of that type which each value lies between."""
    if element == I8:
        return 1 / 64
    limits = ml_dtypes.finfo(element.dtype)
    return np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, limits.minexp) - limits.nmant)


def largest_code(code: Element) -> float:
    return 127 if code == I8 else float(ml_dtypes.finfo(code.dtype).max)


def scale_range(code: Element) -> tuple[float, float]:
    """Scales are normal, so that no chip flushes them, and take no code past the range of f32."""
    limits = np.finfo(np.float32)
    most = np.nextafter(limits.max / np.float32(largest_code(code)), np.float32(0))
    return float(limits.tiny), float(most)


def scaled_codes(
    values: Array, code: Element, block: tuple[int, int] | None
) -> tuple[Array, Array]:
    """The codes and scales of a `ScaledTensor`, in the same f32 arithmetic as on a GPU."""
    *batch, rows, k = values.shape
    height, width = block or (1, max(1, k))
    codes = np.empty(values.shape, code.dtype)
    scales = np.empty((*batch, -(-rows // height), -(-k // width) if block else 1), np.float32)
    largest, step = np.float32(largest_code(code)), max(1, _CHUNK // max(1, k) // height) * height
    for *expert, strip in np.ndindex(*batch, -(-rows // step)):
        chosen = (*expert, slice(strip * step, (strip + 1) * step))
        with np.errstate(all="ignore"):
            x = values[chosen].astype(np.float32)
            amax = np.zeros((len(x), scales.shape[-1]), np.float32)
            if k:
                amax = np.maximum.reduceat(np.abs(x), np.arange(0, k, width), 1)
            amax = np.maximum.reduceat(amax, np.arange(0, len(x), height), 0)
            own = np.clip(amax / largest, *scale_range(code)).astype(np.float32)
            own[~np.isfinite(amax)] = np.nan
            x /= own[np.ix_(np.arange(len(x)) // height, np.arange(k) // width)]
            x = np.clip(np.nan_to_num(x), -largest, largest)
        codes[chosen] = np.rint(x) if code == I8 else x
        scales[(*expert, slice(strip * step // height, (strip + 1) * step // height))] = own
    return codes, scales


def integer_blocks(
    blocks: Array, bits: int, is_symmetric: bool, scale_type: Element, limit: float
) -> tuple[Array, Array, Array]:
    """The codes, scales and zero points, all as float64."""
    top, middle = (1 << bits) - 1, 1 << bits - 1
    low, high = (end(-1, initial=0, keepdims=True) for end in (blocks.min, blocks.max))

    def steps_from_zero(scales: Array) -> tuple[Array, Array]:
        """Each code less its zero point, and the zero points."""
        divisors = np.where(scales == 0, math.inf, scales)
        zero_points = (
            np.full(low.shape, middle)
            if is_symmetric
            else np.clip(np.rint(-low / divisors), 0, top)
        )
        return np.clip(np.rint(blocks / divisors), -zero_points, top - zero_points), zero_points

    def worst_error(scales: Array) -> Array:
        return np.abs(steps_from_zero(scales)[0] * scales - blocks).max(-1, keepdims=True)

    def rounded(scales: Array, to_integer: Callable[[Array], Array]) -> Array:
        unit = spacing(scales, scale_type)
        return np.copysign(to_integer(np.abs(scales) / unit) * unit, scales)

    # The value furthest from zero gets the one code that has no mirror image.
    ideal = np.where(-low > high, low, high) / -middle if is_symmetric else (high - low) / top
    scales = ideal.astype(scale_type.dtype).astype(float)

    # A subnormal scale has so few bits that the nearest may clip most of its block, or be zero.
    is_subnormal = (ideal != 0) & (np.abs(ideal) < float(ml_dtypes.finfo(scale_type.dtype).tiny))
    if is_subnormal.any():
        smaller, larger = rounded(ideal, np.floor), rounded(ideal, np.ceil)
        better = np.where(worst_error(smaller) < worst_error(larger), smaller, larger)
        scales = np.where(is_subnormal, better, scales)

    steps, zero_points = steps_from_zero(scales)
    # Rounding may carry the furthest code past the limit. Its scale then shrinks until it fits.
    furthest = np.abs(steps).max(-1, keepdims=True)
    overflows = furthest * np.abs(scales) > limit
    if overflows.any():
        scales = np.where(
            overflows, rounded(np.copysign(limit / furthest, scales), np.floor), scales
        )
        shrunk = np.clip(np.rint(blocks / scales), -furthest, furthest)
        steps = np.where(overflows, np.clip(shrunk, -zero_points, top - zero_points), steps)
    return steps + zero_points, scales[..., 0], zero_points[..., 0]
