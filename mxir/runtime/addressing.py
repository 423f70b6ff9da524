"""From an array to the type that a kernel is compiled for: its constant strides and promises."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.devices.arguments import address_of, has_compact_rows, is_compact
from mxir.dialects.elements import Element, element_named
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ACCESS_BITS, ArrayType, Global
from mxir.runtime.launches import Array

COMPACT_ROWS = 512 + 1  # those of a large tile, and the next


def addressing_class(
    array: Array, target: Target, is_row: bool = False, prefers_aligned: bool = False
) -> ArrayType:
    """The type that promises the most about `array`, out of few, so that few kernels are needed.

    With `prefers_aligned` there is a further class, for arrays that are aligned to 16 bytes.
    """
    stored, rows, columns = as_stored(array), array.ndim - 2, array.ndim - 1
    moving = [axis for axis in (columns, rows) if array.shape[axis] > 1 and array.size]
    dense = [axis for axis in moving if array.strides[axis] == array.itemsize]
    # If no axis is contiguous, an axis of length 1 can count as contiguous.
    fast = next(iter(dense or [axis for axis in (columns, rows) if axis not in moving]), None)

    strides: list[int | None] = [None] * array.ndim
    if fast is not None:
        strides[fast] = array.itemsize // stored.itemsize
    for axis in (rows, columns):
        if (axis in moving and not array.strides[axis]) or (is_row and axis == rows):
            strides[axis] = 0

    align = multiple = 1
    if fast is not None and strides[fast] == 1:
        slow = rows + columns - fast
        # A single row counts as one of many, so that M = 1 needs no kernel of its own.
        pitch = array.strides[slow] if slow in moving else array.shape[fast] * array.itemsize
        batches = (array.strides[axis] for axis in range(rows) if array.shape[axis] > 1)
        alignment = math.gcd(address_of(array), pitch, *batches, ACCESS_BITS // 8)
        piece = ACCESS_BITS // 8 // array.itemsize
        if alignment >= target.wide_access_alignment:
            is_aligned = prefers_aligned and 8 * alignment == ACCESS_BITS
            align = alignment if is_aligned else target.wide_access_alignment
            multiple = 1 if array.shape[fast] % piece else piece
    element, promises = element_named(stored.dtype.name), Global(align, multiple)
    return with_span(ArrayType((None,) * array.ndim, element, tuple(strides), promises), stored)


def real_element(dtype: np.dtype[Any]) -> Element:
    return element_named(np.empty(0, dtype).real.dtype.name)


def as_stored(array: Array) -> Array:
    """The real part of a complex array, and the bytes of one whose elements do not fill them."""
    return array.view(np.int8) if real_element(array.dtype).bits < 8 else array.real


def as_packed(bytes_: ArrayType, array: Array, k_axis: int, code: Element) -> ArrayType:
    """The type with codes as elements, if vector loads can fetch them. Else it keeps its bytes,
    and the kernel gathers each code."""
    count, size = code.per_bytes
    run = code.fitting(ACCESS_BITS)
    has_runs = bytes_.promises.align > 1 and 8 * array.shape[k_axis] % (run * code.bits) == 0
    fills_bytes = all(stride % size == 0 for stride in array.strides if stride != 1)
    if bytes_.strides[k_axis] != 1 or not fills_bytes or not (has_runs or size == 1):
        return bytes_
    promises = Global(bytes_.promises.align, run if has_runs else count)
    return with_span(replace(bytes_, element=code, promises=promises), array)


def with_span(type_: ArrayType, array: Array) -> ArrayType:
    """With the promise that all of it is compact, or else that the rows of a tile are."""
    bits, strided, contiguous = type_.element.bits, type_.strided_axis, type_.contiguous_axis
    if is_compact(array, type_.matrix_axes, bits):
        return replace(type_, promises=replace(type_.promises, compact=True))
    if strided is None or contiguous is None:
        return type_
    if not has_compact_rows(array, strided, contiguous, COMPACT_ROWS, bits):
        return type_
    return replace(type_, promises=replace(type_.promises, compact_rows=COMPACT_ROWS))
