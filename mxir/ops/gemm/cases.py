"""A GEMM that a user has named, to be checked, tuned or exported without its data.

Real problems have operands of gigabytes. They get address space, but only the rows and columns
that the checked tiles read get memory.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxir.devices.arguments import address_of, bounds_of
from mxir.devices.pages import affordable_bytes, blank_pages
from mxir.dialects.elements import F16
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.formats.format import Format
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.checking import (
    SHORT_RUN_LIMIT,
    Checker,
    Verdict,
    Window,
    fill_randomly,
    run_and_check,
)
from mxir.ops.gemm.operands import Array, Operands, strided
from mxir.ops.gemm.plans import Plan

_KEPT_ALIGNMENT = 256


class RefusalError(Error):
    """The problem is not one that mxir can run here, as opposed to one that it got wrong."""


@dataclass(frozen=True)
class Case:
    label: str  # for people. It may quote the user's file, and is printable.
    operands: Operands  # never empty. No memory need lie behind its arrays: see `with_memory`.
    count: int = 1  # how many calls or nodes have this problem
    with_m: Callable[[int], Operands] | None = None  # where any other M is as likely as its own


def with_arrays(operands: Operands, change: Callable[[str, Array], Array]) -> Operands:
    """With what `change` makes of each matrix, given its name."""
    matrices = {
        name: change(name, array)
        for name in ("a", "b", "c", "bias", "d")
        if (array := getattr(operands, name)) is not None
    }
    extras = {name: change(name, array) for name, array in operands.extras.items()}
    return replace(operands, **matrices, extras=extras, result=matrices["d"])  # type: ignore[arg-type]


def with_memory(operands: Operands) -> Operands:
    """The same layouts over writable zeros, which cost nothing until they are touched."""

    def blank(name: str, array: Array) -> Array:
        begin, end = bounds_of(array)
        first = address_of(array) - begin + begin % _KEPT_ALIGNMENT
        pages = blank_pages(_KEPT_ALIGNMENT + end - begin + array.itemsize)
        element = pages[first : first + array.itemsize].view(array.dtype)
        return strided(element, array.shape, array.strides)

    return with_arrays(operands, blank)


def check_on_random_data(
    operands: Operands, target: Target, device: Checker, schedule: Schedule | None = None
) -> tuple[Plan, Verdict]:
    """The arrays must be writable zeros, as those of `with_memory` are."""

    def fill(windows: Sequence[Window]) -> None:
        parts = list(_parts_read(operands, windows))
        _fill([part for _, part in parts])
        make_valid(operands, parts)

    return run_and_check(operands, target, device, schedule, SHORT_RUN_LIMIT, fill)


def make_valid(operands: Operands, parts: Iterable[tuple[str, Array]]) -> None:
    """Put right what random bytes cannot be: the scales within these parts, and all indices."""
    for name, part in parts:
        side, _, suffix = name.partition(".")
        if format_ := operands.formats.get(side):
            _moderate_scales(format_, suffix or "codes", part.mT if side == "b" else part)
    for name, groups in operands.extras.items():
        if name.endswith(".g_idx"):  # it is one vector, repeated
            blocks = operands.extras[f"{name[0]}.scales"].shape[-1 if name[0] == "a" else -2]
            groups[tuple(slice(None if step else 1) for step in groups.strides)] %= blocks
        elif name.endswith(".permutation"):
            order = np.random.default_rng(0).permutation(operands.k)
            groups[...] = order if name[0] == "a" else order[:, None]


def _moderate_scales(format_: Format, part: str, rows: Array) -> None:
    """Among the random bytes of records, a float scale may be huge or a NaN."""
    for level in (*format_.scales, *format_.offsets):
        if level.part == part and level.field:
            first, step = level.field.planes[0].offset // 8, level.field.record
            if level.element == F16:  # its sign and fraction stay, and its exponent is -10
                rows[..., first + 1 :: step] = rows[..., first + 1 :: step] & 0x83 | 5 << 2
            elif level.is_exponent:
                rows[..., first::step] = level.zero_point - 1 - rows[..., first::step] % 4


def _parts_read(operands: Operands, windows: Sequence[Window]) -> Iterator[tuple[str, Array]]:
    """Each once, with its array's name."""
    for name, array in operands.inputs().items():
        if array.size and (operands.alpha or name in ("c", "bias")):
            parts = (
                array[batch][_index_in(operands, name, rows, columns)]
                for batch, rows, columns in windows
            )
            yield from {(address_of(part), part.shape): (name, part) for part in parts}.values()


def _index_in(operands: Operands, name: str, rows: slice, columns: slice) -> tuple[slice, slice]:
    """What a tile of the result reads from one matrix of the input `name`."""
    format_, side = operands.formats.get(name), name.partition(".")[0]
    bits = format_.code.bits if format_ and format_.packed_along == "rows" else 8
    # Tiles start and stop at multiples of 16 lines, which fill whole bytes.
    rows, columns = (slice(x.start * bits // 8, x.stop * bits // 8) for x in (rows, columns))
    if name.endswith(".permutation"):
        return slice(None), slice(None)
    if name.endswith(".scales") and (count := operands.formats[side].block_rows) > 1:
        rows, columns = (slice(x.start // count, -(-x.stop // count)) for x in (rows, columns))
    return slice(None) if side == "b" else rows, slice(None) if side == "a" else columns


def _fill(parts: list[Array]) -> None:
    needed = sum(map(_bytes_touched, parts))
    if needed > affordable_bytes():
        raise RefusalError(f"even a sample of its tiles would take {needed >> 30} GiB of memory")
    generator = np.random.default_rng(0)
    for part in parts:
        values = np.empty(part.shape, part.dtype)
        fill_randomly(values, generator)
        part[...] = values


def _bytes_touched(part: Array) -> int:
    """Roughly: a long stride costs a page, a short one its length, and the values a copy."""
    (step, length), (pitch, lines) = sorted(zip(map(abs, part.strides), part.shape, strict=True))
    line = length * min(step, mmap.PAGESIZE)
    return lines * min(pitch, line + mmap.PAGESIZE) + part.nbytes
