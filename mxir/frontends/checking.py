"""Run a plan in the simulator and hold its result against NumPy's, in higher precision."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments
from mxir.devices.device import Grid
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.targets import Target
from mxir.frontends.operands import Array, Operands
from mxir.frontends.plans import Plan, specs_for
from mxir.frontends.precision import DType
from mxir.frontends.problem import multiplied_elements
from mxir.lowering.schedule import Schedule

FULL_RUN_LIMIT = 2**31
"""Multiply-adds, padding included. A larger problem is checked on a sample of its tiles."""

_CHUNK = 1 << 22  # elements that are converted or generated at a time

Tile = tuple[int, int, int]  # its matrix in the batch, its row and its column
Window = tuple[Any, slice, slice]  # the same, as indices into the result

_REFERENCE_ACTIVATIONS: dict[str | None, Callable[[Array], Array]] = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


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
    schedules: list[Schedule]  # of the launches to come
    operands: Operands
    tiles: Sequence[Tile]
    shape: tuple[int, ...]

    def run(self, kernel: Kernel, grid: Grid, arguments: Arguments) -> None:
        schedule, m, n = self.schedules.pop(0), self.operands.m, self.operands.n
        per_matrix = math.prod(schedule.tile_counts(m, n))

        def covering(index: int, axis: int, size: int) -> range:
            first, stop = index * self.shape[axis], min((index + 1) * self.shape[axis], size)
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
    simulator: Simulator,
    schedule: Schedule | None = None,
    limit: float = FULL_RUN_LIMIT,
    prepare: Callable[[Sequence[Window]], None] | None = None,
) -> tuple[Plan, Verdict]:
    """`operands.d` gets the result, but only in the tiles that the verdict counts as checked.

    `prepare` is told those tiles before any operand is read.
    """
    schedules = [spec.schedule for spec in specs_for(operands, target, schedule)]
    shape = schedules[0].tile[:2]
    counts = (operands.batch, *schedules[0].tile_counts(operands.m, operands.n))
    tiles = _choose_tiles(counts, limit / (math.prod(shape) * max(operands.k, 256)))
    plan = Plan(
        operands, target, _SamplingDevice(simulator, schedules, operands, tiles, shape), schedule
    )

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
        expected = [_reference(operands, *window) for window in windows]
        if operands.c is None or not np.may_share_memory(operands.c, operands.d):
            for (batch, rows, columns), (value, _) in zip(windows, expected, strict=True):
                operands.d[batch][rows, columns] = _poison(value, operands.d.dtype)
        plan.execute(operands)

        wrong, error, norm = 0, 0.0, 0.0
        for (batch, rows, columns), (value, tolerance) in zip(windows, expected, strict=True):
            got = operands.d[batch][rows, columns].astype(value.dtype)
            wrong += int(np.sum(~_agrees(got, value, tolerance, operands.d.dtype)))
            is_finite = np.isfinite(got) & np.isfinite(value)
            error += float(np.sum(np.abs(got - value) ** 2.0, where=is_finite))
            norm += float(np.sum(np.abs(value) ** 2.0, where=is_finite))
    return plan, Verdict(wrong, math.sqrt(error / (norm or 1)), len(tiles), math.prod(counts))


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


def _poison(expected: Array, dtype: DType) -> Array:
    """Values that are wrong everywhere, so that an element which is never written shows."""
    return (~expected if dtype.kind == "i" else np.where(np.isnan(expected), 1, np.nan)).astype(
        dtype
    )


def _reference(operands: Operands, batch: Any, rows: slice, columns: slice) -> tuple[Array, Array]:
    """One tile of the result, and how far rounding in the sums may take each element from it."""
    compute, options = operands.compute, operands.options
    exact = np.dtype("c16" if compute.kind == "c" else "f8")
    alpha, beta = (np.asarray(x, exact).item() for x in (operands.alpha, operands.beta))
    a, b = operands.lines("a", batch, rows), operands.lines("b", batch, columns).T
    product, magnitude, squares = (np.zeros((len(a), b.shape[1]), t) for t in (exact, "f8", "f8"))
    step = _CHUNK // max(product.shape)
    for start in range(0, operands.k if alpha else 0, step):
        x, y = a[:, start : start + step].astype(exact), b[start : start + step].astype(exact)
        product += (x.conj() if options.conjugate_a else x) @ (
            y.conj() if options.conjugate_b else y
        )
        magnitude += np.abs(x) @ np.abs(y)
        if compute.itemsize == 2:
            squares += (x * x) @ (y * y)
    if compute.itemsize == 2:
        # The worst case of f16 sums would allow anything, so assume that their errors are random.
        magnitude = (np.abs(product) + 4 * np.sqrt(squares)) / 4

    narrowing = np.zeros(product.shape)
    if alpha and (rounded := _rounded_operands(operands)):
        # Both factors may be rounded, each by half a step.
        least = float(rounded.smallest_subnormal)
        sizes = np.abs(a.astype(exact)).sum(1)[:, None] + np.abs(b.astype(exact)).sum(0)
        narrowing = abs(alpha) * (float(rounded.eps) * magnitude + least * sizes)

    terms = [(alpha if operands.k else 0, product)]
    if operands.c is not None and beta:
        terms.append((beta, operands.c[batch][rows, columns].astype(exact)))
    if operands.bias is not None:
        terms.append((1, operands.bias[batch][rows, columns].astype(exact)))
    activate = _REFERENCE_ACTIVATIONS[options.activation]
    if compute.kind == "i":
        total = sum(int(factor) * term.astype(np.int64) for factor, term in terms)
        return activate(np.asarray(total).astype(np.int32)).astype(np.int64), np.zeros(
            product.shape
        )
    scale = abs(terms[0][0]) * magnitude * (math.sqrt(operands.k) + 4)
    scale += 4 * (sum(np.abs(factor * term) for factor, term in terms) + bool(options.activation))
    return activate(np.asarray(sum(f * term for f, term in terms))), scale * np.finfo(
        compute
    ).eps + narrowing


def _rounded_operands(operands: Operands) -> np.finfo | None:
    """The 16-bit type that integer codes are dequantised to, if they are."""
    element = multiplied_elements(operands)[0]
    is_rounded = element.bits == 16 and any(not x.is_mx for x in operands.formats.values())
    return ml_dtypes.finfo(element.dtype) if is_rounded else None


def _agrees(got: Array, expected: Array, tolerance: Array, dtype: DType) -> Array:
    if dtype.kind == "i":
        return np.asarray(got == expected)
    limits = ml_dtypes.finfo(dtype)
    # RDNA3 flushes what is subnormal in f32.
    rounding = float(limits.eps) * np.abs(expected) + max(
        float(limits.smallest_subnormal), 2.0**-126
    )
    is_close = np.abs(got - expected) <= tolerance + rounding
    # Infinities and NaNs must be those of the reference, or of rounding it.
    rounded = (
        (expected + np.sign(expected) * np.nan_to_num(tolerance)).astype(dtype).astype(got.dtype)
    )
    is_same_special = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.asarray(np.where(np.isfinite(got) & np.isfinite(expected), is_close, is_same_special))
