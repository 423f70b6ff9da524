"""Indexing the leading axes of a quantised tensor, part by part. Nothing is copied."""

from __future__ import annotations

import operator
from typing import Any

from mxir.devices.foreign import as_numpy, is_tensor_type
from mxir.devices.memory import GpuView
from mxir.dialects.errors import Error

Index = tuple[int | slice, ...]


class ExpertIndexError(Error, IndexError):
    """As an `IndexError`, it also ends `for expert in w`."""


def checked_index(index: Any, batch: tuple[int, ...]) -> Index:
    """With an entry for each leading axis."""
    given = index if isinstance(index, tuple) else (index,)
    if len(given) > len(batch):
        raise Error(
            f"only the axes before a quantised tensor's last two can be indexed, and this one has "
            f"{len(batch)}, not {len(given)}"
        )
    entries = (*given, *[slice(None)] * (len(batch) - len(given)))
    return tuple(map(_checked_entry, entries, batch))


def _checked_entry(entry: Any, size: int) -> int | slice:
    try:
        if isinstance(entry, slice):
            return slice(*entry.indices(size)) if (entry.step or 1) > 0 else _refuse(entry)
        number = _refuse(entry) if isinstance(entry, bool) else operator.index(entry)
    except (TypeError, ValueError):
        return _refuse(entry)
    if not -size <= number < size:
        raise ExpertIndexError(f"expert {number} is out of range for an axis of {size}")
    return number


def _refuse(entry: Any) -> Any:
    raise Error(f"experts are chosen by an integer or an ascending slice, not by {entry!r}")


def indexed(part: Any, index: Index, batch: tuple[int, ...], own_axes: int | None) -> Any:
    """If the part has `own_axes` for one matrix, those before them broadcast to `batch`."""
    view = part if is_tensor_type(type(part)) else as_numpy(part)
    count = len(batch) if own_axes is None else max(0, view.ndim - own_axes)
    if not count:
        return part
    entries = (
        entry if own == size else slice(None) if isinstance(entry, slice) else 0
        for entry, size, own in zip(index[-count:], batch[-count:], view.shape, strict=False)
    )
    chosen = view[tuple(entries)]
    if not isinstance(chosen, GpuView):
        return chosen
    from mxir.devices.gpu_array import GpuArray

    return GpuArray._of(chosen)
