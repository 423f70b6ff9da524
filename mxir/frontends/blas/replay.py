"""Running a `Call` on random data.

Real logs have operands of gigabytes. They get address space, but only the rows and columns that
the checked tiles read get memory.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mxir.devices.arguments import address_of
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.targets import Target
from mxir.frontends.blas.call import Call, Matrix
from mxir.frontends.checking import Verdict, Window, fill_randomly, run_and_check
from mxir.frontends.operands import Array, Operands
from mxir.frontends.plans import Plan

_LIMIT = 2**28  # multiply-adds for each problem, since a log has many


class RefusalError(Error):
    """The problem is not one that mxir can run here, as opposed to one that it got wrong."""


@dataclass(frozen=True)
class Replayed:
    plan: Plan
    verdict: Verdict


def replay(call: Call, target: Target, simulator: Simulator) -> Replayed | None:
    """`None` for a problem whose result is empty."""
    if 0 in call.shape("d"):
        return None
    try:
        pointers = call.blank_pointers()
        operands = call.operands(pointers)
    except Error as error:
        raise RefusalError(str(error)) from None

    def fill(windows: Sequence[Window]) -> None:
        _fill(list(_parts_read(operands, pointers, windows)))

    return Replayed(*run_and_check(operands, target, simulator, limit=_LIMIT, prepare=fill))


def _parts_read(
    operands: Operands, pointers: Mapping[str, Array], windows: Sequence[Window]
) -> Iterator[Array]:
    """Writable views, each once."""
    at_address = {address_of(pointer): pointer for pointer in pointers.values()}
    for name, array in operands.inputs().items():
        if array.size and (operands.alpha or name in ("c", "bias")):
            writable = Matrix.of(array).at(at_address[address_of(array)], array.shape)
            parts = (
                writable[batch][_index_in(operands, name, rows, columns)]
                for batch, rows, columns in windows
            )
            yield from {(address_of(part), part.shape): part for part in parts}.values()


def _index_in(operands: Operands, name: str, rows: slice, columns: slice) -> tuple[slice, slice]:
    """What a tile of the result reads from one matrix of the input `name`."""
    format_, side = operands.formats.get(name), name.partition(".")[0]
    bits = format_.code.bits if format_ and format_.packed_along == "rows" else 8
    # Tiles start and stop at multiples of 16 lines, which fill whole bytes.
    rows, columns = (slice(x.start * bits // 8, x.stop * bits // 8) for x in (rows, columns))
    return slice(None) if side == "b" else rows, slice(None) if side == "a" else columns


def _fill(parts: list[Array]) -> None:
    needed = sum(map(_bytes_touched, parts))
    if needed > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2:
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
