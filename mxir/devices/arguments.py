"""The arguments of a kernel as a device takes them, and where arrays lie in memory."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from mxir.dialects.elements import Element
from mxir.dialects.errors import Error
from mxir.dialects.types import COMPACT_BYTES

_OVERLAP_WORK = 1 << 20  # the exact question is NP-complete; real strides need a few steps


@dataclass(frozen=True)
class Region:
    """The memory that one array spans."""

    name: str
    begin: int
    end: int
    is_written: bool


@dataclass(frozen=True)
class Arguments:
    values: tuple[bytes, ...]  # one for each argument of the lowered kernel
    regions: tuple[Region, ...]
    arrays: Mapping[int, NDArray[Any]] = field(default_factory=dict)  # by their place in `values`


def _is_real(number: Any) -> bool:
    return not np.iscomplexobj(number) and isinstance(number, numbers.Real | np.generic)


def scalar_bytes(name: str, element: Element, number: Any) -> bytes:
    if not _is_real(number):
        raise Error(f"{name} must be a real number, not {type(number).__name__}")
    if element.is_float:
        with np.errstate(over="ignore"):
            return np.array(float(number)).astype(element.dtype).tobytes()
    low = 0 if element.is_unsigned or element.bits == 1 else -(1 << element.bits - 1)
    if not float(number).is_integer() or not low <= int(number) < low + (1 << element.bits):
        raise Error(f"{name} must be a value of {element.dtype}, not {number}")
    return np.array(int(number)).astype(element.dtype).tobytes()


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def bounds_of(array: NDArray[Any]) -> tuple[int, int]:
    """The address of its lowest byte, and that past its highest. An empty one spans nothing."""
    return byte_bounds(array) if array.size else (address_of(array),) * 2


def is_compact(array: NDArray[Any], axes: Sequence[int], bits: int = 8) -> bool:
    """Whether these axes span less than a buffer descriptor can, all running forwards.

    Packed elements of fewer `bits` must not be too many for 32-bit offsets either.
    """
    steps = [
        (array.shape[axis] - 1) * array.strides[axis] for axis in axes if array.shape[axis] > 1
    ]
    return min(steps, default=0) >= 0 and 8 * (sum(steps) + array.itemsize) < COMPACT_BYTES * min(
        bits, 8
    )


def has_compact_rows(
    array: NDArray[Any], strided: int, contiguous: int, rows: int, bits: int = 8
) -> bool:
    """Whether so many of its rows would be compact, even if it has fewer."""
    pitch = array.strides[strided] if array.shape[strided] > 1 else array.itemsize
    span = (rows - 1) * pitch + array.shape[contiguous] * array.itemsize
    return pitch > 0 and 8 * span < COMPACT_BYTES * min(bits, 8)


def overlaps(first: NDArray[Any], second: NDArray[Any]) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_WORK))  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    # If two elements meet, so do two that agree up to some axis, with one of them first along it.
    inner = (array[(0,) * axis] for axis in range(array.ndim if array.size else 0))
    return any(overlaps(part[:1], part[1:]) for part in inner)


def require_aligned(name: str, array: NDArray[Any]) -> None:
    steps = [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    if array.size and any(number % array.itemsize for number in (address_of(array), *steps)):
        raise Error(
            f"the address and strides of {name} must be multiples "
            f"of its {array.itemsize}-byte elements"
        )
