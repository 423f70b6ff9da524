"""Checks of the arrays that users give as operands, and as the parts of quantised ones."""

from __future__ import annotations

import numbers
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.devices.arguments import require_aligned
from mxir.devices.foreign import as_numpy
from mxir.devices.memory import GpuView, plain
from mxir.dialects.errors import Error
from mxir.formats.format import Format
from mxir.formats.packing import Array


def as_array(name: str, value: Any) -> Array:
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):  # it is slow to load
        raise Error(f"{name} is a masked array; fill it first")
    try:
        array = plain(value)
    except (TypeError, ValueError) as error:
        raise Error(f"{name} is not an array: {error}") from None
    if array.itemsize:
        require_aligned(name, array)
    return array


def typed(name: str, value: Any, *dtypes: str) -> Array:
    value = as_numpy(value)
    if not isinstance(value, np.ndarray) or value.dtype not in map(np.dtype, dtypes):
        found = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise Error(f"{name} must be an array of {' or '.join(dtypes)}, not {found}")
    return plain(value)


def number_as_array(name: str, value: Any, shape: tuple[int, ...] = ()) -> Any:
    """A real number becomes float32. Anything else stays what it is."""
    if not isinstance(value, numbers.Real):
        return value
    try:
        with np.errstate(over="raise"):
            return np.full(shape, float(value), np.float32)
    except (FloatingPointError, OverflowError):
        raise Error(f"{name} is too large for float32") from None


def kept(given: Any, array: Array) -> Any:
    """What an attribute shows: another library's array stays its own."""
    return array if isinstance(given, np.ndarray) else given


def reshaped(name: str, array: Array, *shape: int) -> Array:
    try:
        return array.reshape(shape, copy=False if isinstance(array, GpuView) else None)
    except ValueError:
        raise Error(f"on a GPU, the blocks in each row of {name} must be contiguous") from None


def byte_rows(name: str, value: Any, *dtypes: str) -> Array:
    """Bytes, which may also come in the type that they stand for."""
    array = typed(name, value, "uint8", *dtypes)
    if array.ndim < 2:
        raise Error(f"{name} must have rows, but has the shape {array.shape}")
    return array


def codes_and_scales(
    row: Format, data: Any, scales: Any, k: int | None
) -> tuple[Format, Array, Array, int]:
    """For a format with a byte for each scale: how `data` is packed, both arrays by rows, and K."""
    assert row.scales[0].element is not None
    data = byte_rows("data", data, row.code.dtype)
    scales = byte_rows("scales", scales, row.scales[0].element.dtype)
    format_ = row if data.dtype == np.uint8 else replace(row, packed_along=None)
    bits = row.code.bits if format_.packed_along else 8
    if data.shape == (*scales.shape, row.block * bits // 8):
        data = reshaped("data", data, *scales.shape[:-1], scales.shape[-1] * data.shape[-1])

    *batch, rows, length = data.shape
    k = length * 8 // bits if k is None else k
    is_count = isinstance(k, numbers.Integral) and int(k) >= 0
    if not is_count or format_.part_shape("codes", data.dtype, rows, int(k)) != (rows, length):
        raise Error(f"rows of {length} bytes cannot hold K = {k!r} codes of {bits} bits each")
    expected = (*batch, *format_.part_shape("scales", scales.dtype, rows, int(k)))
    if scales.shape != expected:
        raise Error(f"scales must have the shape {expected} for K = {k}, not {scales.shape}")
    return format_, data, scales, int(k)


def in_own_types(format_: Format, data: Array, scales: Array) -> dict[str, Array]:
    """Those two arrays as a kernel takes them."""
    assert format_.scales[0].element is not None
    return {
        "codes": data if format_.packed_along else data.view(format_.code.dtype),
        "scales": scales.view(format_.scales[0].element.dtype),
    }
