"""The checked arguments of one attention."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mxir.devices.arguments import overlaps, overlaps_itself, require_aligned
from mxir.devices.memory import GpuView
from mxir.dialects.errors import Error
from mxir.dialects.layouts.layout import is_power_of_two
from mxir.runtime.launches import Array

TYPES = ("float16", "bfloat16")
FLOATS = (*TYPES, "float32", "float64")
HEAD_MULTIPLE = 8
MAX_HEAD_SIZE = 256
MIN_PAGE_SIZE = 16
MAX_LENGTH = 2**30 - 1
"""Of queries, keys and windows, so that no position overflows 32 bits."""

ARRAYS = ("q", "k", "v", "mask", "sinks", "lengths", "pages", "out")

_LARGEST_FACTOR = 1e30
_LARGEST_CAP = 1e4  # it multiplies the error of the fast tanh
_AXES = {"q": "[batch, heads, Lq, D]", "k": "[batch, kv_heads, Lk, D]"}
_AXES |= {"v": "[batch, kv_heads, Lk, Dv]", "out": "[batch, heads, Lq, Dv]"}
_AXES |= {"sinks": "[heads]", "lengths": "[batch]", "pages": "[batch, max_pages]"}

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]


@dataclass(frozen=True)
class Options:
    causal: bool = False
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None

    def checked(self) -> Options:
        """With Python's own numbers."""
        causal, scale, window, softcap = self.causal, self.scale, self.window, self.softcap
        if not isinstance(causal, bool | np.bool_):
            raise Error(f"causal must be True or False, not {causal!r}")
        if scale is not None and not (_is_real(scale) and abs(float(scale)) <= _LARGEST_FACTOR):
            raise Error(f"scale must be a number from -1e30 to 1e30, not {scale!r}")
        if softcap is not None and not (
            _is_real(softcap) and 1 / _LARGEST_FACTOR <= float(softcap) <= _LARGEST_CAP
        ):
            raise Error(f"softcap must be a number from 1e-30 to 1e4, or None, not {softcap!r}")
        if window is not None:
            if not (_is_real(window) and isinstance(window, numbers.Integral) and window > 0):
                raise Error(f"window must be a positive integer or None, not {window!r}")
            if not causal:
                raise Error("window needs causal=True")
        return Options(
            bool(causal),
            None if scale is None else float(scale),
            None if window is None else min(int(window), MAX_LENGTH),
            None if softcap is None else float(softcap),
        )


def _is_real(number: object) -> bool:
    return isinstance(number, numbers.Real) and not isinstance(number, bool)


@dataclass(frozen=True, eq=False)
class Operands:
    """NumPy's views, wherever the arrays are. `mask` is broadcast to all four axes."""

    q: Array
    k: Array
    v: Array
    mask: Array | None
    sinks: Array | None
    lengths: Array | None
    pages: Array | None
    out: Array
    options: Options

    @property
    def keys(self) -> int:
        """Lk: how many a sequence has room for."""
        return self.k.shape[2] * (1 if self.pages is None else self.pages.shape[1])

    @property
    def scale(self) -> float:
        scale = self.options.scale
        return 1 / math.sqrt(self.q.shape[3]) if scale is None else scale

    def arrays(self) -> dict[str, Array]:
        """Those that are given."""
        return {name: x for name in ARRAYS if (x := getattr(self, name)) is not None}


def gather_operands(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    sinks: Any,
    lengths: Any,
    pages: Any,
    out: Any,
    options: Options,
    allocate: Allocate | None = None,
) -> Operands:
    """It reads no element. With neither `out` nor `allocate`, the result is a placeholder."""
    operands = Operands(q, k, v, mask, sinks, lengths, pages, out, options.checked())
    for name, array in {"q": q, "k": k, "v": v, **operands.arrays()}.items():
        _check_array(name, array, q)
    _check_shapes(operands)
    if mask is not None:
        operands = replace(operands, mask=_broadcast(mask, (*q.shape[:3], operands.keys)))
    shape = (*q.shape[:3], v.shape[3])
    if out is None:
        return replace(operands, out=(allocate or _placeholder)(shape, q.dtype))
    _require_shape("out", out, shape)
    if not out.flags.writeable:
        raise Error("out is read-only")
    if overlaps_itself(out):
        raise Error(f"out overlaps itself: its shape is {shape} and its strides are {out.strides}")
    for name, array in operands.arrays().items():
        if name != "out" and overlaps(out, array):
            raise Error(f"out overlaps {name}")
    return operands


def _check_array(name: str, array: Any, q: Array) -> None:
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} must be an array, not {type(array).__name__}")
    own = {"q": TYPES, "mask": ("bool", *FLOATS), "sinks": FLOATS}
    types = ("int32",) if name in ("lengths", "pages") else own.get(name, (q.dtype.name,))
    if array.dtype.name not in types or not array.dtype.isnative:
        reason = ", as q does" * (name in ("k", "v", "out"))
        raise Error(f"{name} must hold {' or '.join(types)}{reason}, not {array.dtype}")
    if name in _AXES and array.ndim != _AXES[name].count(",") + 1:
        raise Error(f"{name} must be {_AXES[name]}, but has the shape {array.shape}")
    require_aligned(name, array)


def _check_shapes(operands: Operands) -> None:
    q, k, v, pages = operands.q, operands.k, operands.v, operands.pages
    batch, heads, queries, d = q.shape
    for name, size in (("q", d), ("v", v.shape[3])):
        if size % HEAD_MULTIPLE or not 0 < size <= MAX_HEAD_SIZE:
            raise Error(
                f"the head size of {name} must be a multiple of {HEAD_MULTIPLE} "
                f"from {HEAD_MULTIPLE} to {MAX_HEAD_SIZE}, not {size}"
            )
    if k.shape[3] != d:
        raise Error(f"k has the head size {k.shape[3]}, but q has {d}")
    if pages is None and k.shape[0] != batch:
        raise Error(f"k has a batch of {k.shape[0]}, but q has one of {batch}")
    if v.shape[:3] != k.shape[:3]:
        raise Error(f"v has the shape {v.shape}, but must start as k does, with {k.shape[:3]}")
    if heads % k.shape[1] if k.shape[1] else heads:
        raise Error(f"k has {k.shape[1]} heads, which do not divide the {heads} of q")
    if pages is not None:
        _require_shape("pages", pages, (batch, pages.shape[1]))
        if k.shape[2] < MIN_PAGE_SIZE or not is_power_of_two(k.shape[2]):
            raise Error(
                "with pages, k must be [page_count, kv_heads, page_size, D], where page_size is a "
                f"power of two from {MIN_PAGE_SIZE}, not {k.shape[2]}"
            )
    _require_shape("sinks", operands.sinks, (heads,))
    _require_shape("lengths", operands.lengths, (batch,))
    if (longest := max(queries, operands.keys)) > MAX_LENGTH:
        raise Error(f"a sequence has at most 2^30 - 1 queries and keys, not {longest}")


def _require_shape(name: str, array: Array | None, shape: tuple[int, ...]) -> None:
    if array is not None and array.shape != shape:
        raise Error(f"{name} must be {_AXES[name]}, here {shape}, but has the shape {array.shape}")


def _broadcast(mask: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(mask, shape, subok=True)
    except ValueError:
        raise Error(
            f"mask has the shape {mask.shape}, which does not broadcast to "
            f"[batch, heads, Lq, Lk], here {shape}"
        ) from None


def _placeholder(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The layout of a new array, with no memory behind it."""
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(HEAD_MULTIPLE, dtype), shape, strides)


def check_indices(operands: Operands) -> None:
    """Those on the host. Which pages matter is known only if the lengths are there too."""
    lengths, pages, keys = operands.lengths, operands.pages, operands.keys
    if isinstance(lengths, GpuView):
        return
    if lengths is not None and len(wrong := np.flatnonzero((lengths < 0) | (lengths > keys))):
        raise Error(f"lengths[{wrong[0]}] is {lengths[wrong[0]]}, but must be from 0 to {keys}")
    if pages is None or isinstance(pages, GpuView):
        return
    count, _, page_size, _ = operands.k.shape
    is_used = np.arange(0, keys, page_size) < (keys if lengths is None else lengths[:, None])
    if len(places := np.argwhere(is_used & ((pages < 0) | (pages >= count)))):
        sequence, entry = places[0]
        raise Error(
            f"pages[{sequence}, {entry}] is {pages[sequence, entry]}, but k has {count} pages"
        )
