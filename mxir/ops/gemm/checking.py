"""Run a plan on a device and hold its result against NumPy's, in higher precision."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import ml_dtypes
import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments
from mxir.devices.device import Grid
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.operands import Array, Operands
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.reference import expected_tile
from mxir.ops.gemm.scheduling import specs_for
from mxir.ops.gemm.specs import Step

FULL_RUN_LIMIT = 2**31
"""Multiply-adds, padding included. A larger problem is checked on a sample of its tiles."""

SHORT_RUN_LIMIT = 2**28  # for each check of a log or a model, which has many
_CHUNK = 1 << 22  # elements that are generated at a time

Checker = Simulator | Gpu
Tile = tuple[int, int, int]  # its matrix in the batch, its row and its column
Window = tuple[Any, slice, slice]  # the same, as indices into the result


@dataclass(frozen=True)
class Verdict:
    wrong_elements: int
    relative_error: float  # in the Frobenius norm, over the finite elements
    checked_tiles: int
    tiles: int

    @property
    def passed(self) -> bool:
        return self.wrong_elements == 0

    @property
    def is_sample(self) -> bool:
        return self.checked_tiles < self.tiles

    def as_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "sampled": self.is_sample, **asdict(self)}


def device_name(device: Checker) -> str:
    """As the argument `device` has it."""
    return f"{device.runtime.name}:{device.index}" if isinstance(device, Gpu) else "sim"


def how_it_ran(device: Checker) -> str:
    return f"run on {device_name(device)}" if isinstance(device, Gpu) else "simulated"


def fill_randomly(array: Array, generator: np.random.Generator) -> None:
    """Standard normal numbers, integers from all of the type's range, or MX scales up to 1."""
    with np.nditer(
        array, ["external_loop", "buffered", "zerosize_ok"], ["writeonly"], buffersize=_CHUNK
    ) as chunks:
        for chunk in chunks:
            assert isinstance(chunk, np.ndarray)
            if "int" in array.dtype.name:
                limits = ml_dtypes.iinfo(array.dtype)
                chunk[...] = generator.integers(limits.min, limits.max, chunk.size, endpoint=True)
            elif array.dtype == ml_dtypes.float8_e8m0fnu:
                chunk[...] = 2.0 ** generator.integers(-4, 0, chunk.size, endpoint=True)
            elif array.dtype.kind == "c":
                chunk[...] = generator.standard_normal(2 * chunk.size).view(np.complex128)
            else:
                chunk[...] = generator.standard_normal(
                    chunk.size, "f8" if array.itemsize == 8 else "f4"
                )


@dataclass
class _SamplingDevice:
    """Runs only the workgroups that the chosen tiles of the result need."""

    simulator: Simulator
    schedules: dict[str, Schedule]  # by the kernel's name
    operands: Operands
    tiles: Sequence[Tile]
    shape: tuple[int, ...]

    def run(self, kernel: Kernel, grid: Grid, arguments: Arguments) -> None:
        schedule, operands = self.schedules[kernel.name], self.operands
        # The gather's result has K in place of N or of M, and a tile needs all of that.
        k_axis = int(operands.gathered == "a") if kernel.name == Step.GATHER.value else None
        m, n = (operands.k if i == k_axis else x for i, x in enumerate((operands.m, operands.n)))
        per_matrix = math.prod(schedule.tile_counts(m, n))

        def covering(index: int, axis: int, size: int) -> range:
            first, stop = index * self.shape[axis], min((index + 1) * self.shape[axis], size)
            first, stop = (0, size) if axis == k_axis else (first, stop)
            return range(first // schedule.tile[axis], (stop - 1) // schedule.tile[axis] + 1)

        workgroups = {
            (part * self.operands.batch + matrix) * per_matrix + schedule.workgroup_of(m, n, i, j)
            for matrix, row, column in self.tiles
            for part in range(schedule.split_k)
            for i in covering(row, 0, m)
            for j in covering(column, 1, n)
        }
        self.simulator.run(kernel, grid, arguments, sorted(workgroups))


def run_and_check(
    operands: Operands,
    target: Target,
    device: Checker,
    schedule: Schedule | None = None,
    limit: float = FULL_RUN_LIMIT,
    prepare: Callable[[Sequence[Window]], None] | None = None,
) -> tuple[Plan, Verdict]:
    """`operands.d` gets the result, but from a simulator only in the tiles that are checked.

    `prepare` is told those tiles before any operand is read.
    """
    specs = specs_for(operands, target, schedule)
    schedules, shape = {x.step.value: x.schedule for x in specs}, specs[0].schedule.tile[:2]
    counts = (operands.batch, *specs[0].schedule.tile_counts(operands.m, operands.n))
    tiles = _choose_tiles(counts, limit / (math.prod(shape) * max(operands.k, 256)))
    if isinstance(device, Gpu):
        plan = Plan(operands, target, device, schedule)
    else:
        sampler = _SamplingDevice(device, schedules, operands, tiles, shape)
        plan = Plan(operands, target, sampler, schedule)
    _require_sound_machine_code(plan.kernels)

    windows = [
        (
            np.unravel_index(matrix, operands.d.shape[:-2]),
            slice(row * shape[0], (row + 1) * shape[0]),
            slice(column * shape[1], (column + 1) * shape[1]),
        )
        for matrix, row, column in tiles
    ]
    if prepare:
        prepare(windows)
    with np.errstate(all="ignore"):
        expected = [expected_tile(operands, *window) for window in windows]
        if operands.c is None or not np.may_share_memory(operands.c, operands.d):
            for (batch, rows, columns), right in zip(windows, expected, strict=True):
                operands.d[batch][rows, columns] = right.poison(operands.d.dtype)
        plan.execute(operands)

        wrong, error, norm = 0, 0.0, 0.0
        for (batch, rows, columns), right in zip(windows, expected, strict=True):
            got = operands.d[batch][rows, columns].astype(right.values.dtype)
            wrong += int(np.sum(~right.admits(got, operands.d.dtype)))
            is_finite = np.isfinite(got) & np.isfinite(right.values)
            error += float(np.sum(np.abs(got - right.values) ** 2.0, where=is_finite))
            norm += float(np.sum(np.abs(right.values) ** 2.0, where=is_finite))
    return plan, Verdict(wrong, math.sqrt(error / (norm or 1)), len(tiles), math.prod(counts))


def _require_sound_machine_code(kernels: Iterable[Kernel]) -> None:
    """The simulator runs LLVM IR, so its result says nothing of what the back end got wrong."""
    for kernel in kernels:
        if faults := kernel.report.faults:
            more = f", and {len(faults) - 1} more" * (len(faults) > 1)
            raise Error(
                f"{kernel.report.clang} wrote faulty machine code for kernel {kernel.name}: "
                f"{faults[0]}{more}"
            )


def _choose_tiles(counts: tuple[int, ...], budget: float) -> list[Tile]:
    """All of them if the budget allows. Else the corners, a tile on each edge, and random ones."""
    matrices, rows, columns = map(range, counts)
    if math.prod(counts) <= budget:
        return [(matrix, row, column) for matrix in matrices for row in rows for column in columns]
    chooser = random.Random(0)
    ends = [(0, count // 2, count - 1) for count in counts]
    chosen = {(ends[0][(i + j) % 3], ends[1][i], ends[2][j]) for i in range(3) for j in range(3)}
    chosen.add((matrices[-1], rows[-1], columns[-1]))
    for _ in range(int(budget) - len(chosen)):
        chosen.add((chooser.choice(matrices), chooser.choice(rows), chooser.choice(columns)))
    return sorted(chosen)
