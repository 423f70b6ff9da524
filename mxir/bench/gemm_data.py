"""Random operands of a GEMM, and what its result must be: by NumPy in float64, on a sample."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from mxir.bench.problem import Array, Check
from mxir.bench.weights import Weights
from mxir.devices.pages import affordable_bytes, blank_pages
from mxir.ops.gemm.cases import RefusalError
from mxir.ops.gemm.checking import fill_randomly
from mxir.ops.gemm.precision import dtype_named

if TYPE_CHECKING:
    from mxir.bench.gemm import Gemm

_PERIOD = 1_000_003  # of dense random data. It is prime, so the rows of a matrix differ.
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 64, 256
_POISON = 0xFF  # a NaN in the floating-point types, but for those without a negative zero
_MOST_RESULTS, _BYTES_OF_RESULTS = 8, 4 << 20


@dataclass(frozen=True)
class Layout:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, and not negative

    @property
    def extent(self) -> int:
        return 1 + sum((size - 1) * step for size, step in self._axes)

    @property
    def distinct_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(size for size, step in self._axes if step)

    @property
    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def is_like(self, strides: tuple[int, ...]) -> bool:
        return all(n == 1 or x == y for (n, x), y in zip(self._axes, strides, strict=True))

    def over(self, memory: Array) -> Array:
        strides = [step * self.dtype.itemsize for step in self.strides]
        return np.ndarray(self.shape, self.dtype, memory.view(np.uint8), strides=strides)

    def new_memory(self) -> Array:
        if (size := self.extent * self.dtype.itemsize) > affordable_bytes():
            raise RefusalError(f"an operand would take {size >> 30} GiB of the host's memory")
        return np.empty(self.extent, self.dtype)


def blank_array(layout: Layout) -> Array:
    return layout.over(blank_pages(layout.extent * layout.dtype.itemsize))


def poisoned_array(layout: Layout) -> Array:
    memory = layout.new_memory()
    memory.view(np.uint8).fill(_POISON)
    return layout.over(memory)


def results_for(layout: Layout) -> int:
    """How many results the calls write in turn. All must have the same bits in the end."""
    return min(max(_BYTES_OF_RESULTS // layout.distinct_bytes, 1), _MOST_RESULTS)


def random_array(layout: Layout, seed: int, scale: float = 1) -> Array:
    memory, pool = layout.new_memory(), _pool(layout.dtype, seed)
    if scale != 1 and pool.itemsize > 1:
        pool = (pool * scale).astype(pool.dtype)
    for start in range(0, len(memory), _PERIOD):
        memory[start : start + _PERIOD] = pool[: len(memory) - start]
    return layout.over(memory)


@functools.lru_cache(8)
def _pool(dtype: np.dtype[Any], seed: int) -> Array:
    fill_randomly(pool := np.empty(_PERIOD, dtype), np.random.default_rng(seed))
    return pool


def sample(size: int, count: int) -> Array:
    """Both ends, where partial tiles are, and random places between them."""
    if size <= count:
        return np.arange(size)
    places, ends = np.random.default_rng(size).choice(size, count, replace=False), range(-4, 4)
    return np.unique(np.concatenate([places, np.array(ends) % size]))


def _exact(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(abs(values) ** 2)))


class Reference:
    """Random weights `b`, as a matrix or as the parts of a quantised tensor, for any M."""

    def __init__(self, like: Gemm) -> None:
        self._columns = sample(like.n, _SAMPLED_COLUMNS)
        self._matrices = list({(0,) * len(like.batch), tuple(size - 1 for size in like.batch)})
        self.b: Any
        if isinstance(like.b, Weights):
            generator = np.random.default_rng(0)
            self.b = like.b.random_parts(like.n, like.k, like.layout("a").dtype, generator)
            self._values = [like.b.values(self.b, self._columns, like.k)]
        else:
            self.b = random_array(like.layout("b"), seed=0, scale=like.k**-0.5)
            self._values = [_exact(self.b[x].T[self._columns]) for x in self._matrices]
        self._rms = _rms(self._values[0])

    def activations(self, problem: Gemm) -> tuple[Any, Callable[[Array], Check]]:
        """A, as a matrix or as the parts of a quantised tensor, and the check of a result."""
        layout, rows = problem.layout("a"), sample(problem.m, _SAMPLED_ROWS)
        a: Any
        if isinstance(problem.a, Weights):
            a = problem.a.random_parts(problem.m, problem.k, layout.dtype, np.random.default_rng(1))
            sampled = [problem.a.values(a, rows, problem.k)]
        else:
            a = random_array(layout, seed=1)
            sampled = [_exact(a[x][rows]) for x in self._matrices]
        expected = np.stack([x @ y.T for x, y in zip(sampled, self._values, strict=True)])
        typical = _rms(sampled[0]) * self._rms * math.sqrt(problem.k)

        def check(result: Array) -> Check:
            places = np.ix_(rows, self._columns)
            got = np.stack([_exact(result[x][places]) for x in self._matrices])
            error, is_close = _compared(got, expected, typical, problem)
            return Check(error, is_close and not has_poison(result))

        return a, check


def has_poison(result: Array) -> bool:
    """Anywhere, so a tile that was never written shows even if the sample misses it."""
    if result.dtype.kind == "i" or result.itemsize == 1:
        return False
    if result.dtype.kind == "c":
        return has_poison(result.real)
    bits = result.view(f"u{result.itemsize}")
    return bool(bits.max() == np.iinfo(bits.dtype).max)


def _compared(got: Array, expected: Array, typical: float, problem: Gemm) -> Check:
    """Each element may be off by its own rounding, and by a share of a typical element's size."""
    a, d = (problem.layout(name).dtype for name in "ad")
    own = shared = 0.0
    if d.kind != "i":
        limits = ml_dtypes.finfo(d)
        if d.itemsize == 1:  # it saturates
            expected = expected.clip(-float(limits.max), float(limits.max))
        own = float(limits.eps)
        accumulator = np.finfo(np.float64 if a in (np.float64, np.complex128) else np.float32)
        # Weights are rounded to the activations' type, and a peer may so round its partial sums.
        rounded = [d]
        if isinstance(problem.b, Weights):
            rounded.append(dtype_named(problem.b.narrowed or a))
        coarsest = max(float(ml_dtypes.finfo(dtype).eps) for dtype in rounded)
        shared = 2 * coarsest + float(accumulator.eps) * (math.sqrt(problem.k) + 4)
    with np.errstate(invalid="ignore"):
        distances = abs(got - expected)
        error = _rms(distances) / (_rms(expected) or 1)
        is_close = bool(np.all(distances <= own * abs(expected) + shared * typical))
    return Check(error if math.isfinite(error) else None, is_close)
