"""A layer of experts as a problem of the benchmark: one grouped GEMM, or the whole mixture."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from mxir.bench import gemm_data, torch_calls
from mxir.bench.gemm import Gemm
from mxir.bench.gemm_data import Layout, blank_array, poisoned_array, random_array, results_for
from mxir.bench.problem import Array, Check, Contender, Json, Setting, Trial, counts_of, label_of
from mxir.bench.weights import Weights
from mxir.devices.gpu.graphs import captured
from mxir.devices.gpu_array import GpuArray
from mxir.dialects.hardware.targets import Target
from mxir.ops.experts.exporting import Case
from mxir.ops.experts.plans import ExpertsPlan, plan_grouped_gemm, plan_moe
from mxir.ops.gemm.precision import dtype_named

_SAMPLED_ROWS = 48
_ROUNDINGS = 2  # that a typical element may be off by, for each product that it went through


@dataclass(frozen=True)
class Experts:
    """`m` tokens each choose `top` of `count` square matrices, at random.

    The matrices repeat after `top`. So a single token can take other experts in each call, which
    keeps them out of the cache, and still get the same result.
    """

    op: ClassVar[str] = "experts"

    m: int
    count: int
    top: int
    size: int
    weights: Weights
    dtype: str = "bf16"
    is_mixture: bool = False

    @classmethod
    def from_fields(cls, fields: Json) -> Experts:
        values: Json = {"weights": Weights(**fields["weights"])}
        return cls(**fields | values)

    def fields(self) -> Json:
        return dataclasses.asdict(self)

    @property
    def series(self) -> str:
        return f"{self.dtype} x {self.weights} {'moe' if self.is_mixture else 'grouped'}"

    @property
    def shape(self) -> str:
        return f"{self.size}x{self.size}, {self.top} of {self.count} experts"

    @property
    def products(self) -> int:
        return 3 if self.is_mixture else 1

    @property
    def flops(self) -> int:
        return 2 * self.products * self.m * self.top * self.size**2

    @property
    def plain(self) -> Gemm:
        """The GEMM of a grouped one's work. For one token, that is its experts side by side."""
        m, n = (1, self.top * self.size) if self.m == 1 else (self.m * self.top, self.size)
        return Gemm(m, n, self.size, self.dtype, self.weights, self.dtype)

    @property
    def _matrices_read(self) -> int:
        return self.products * len(np.unique(self.chosen(0)))

    @property
    def streamed_bytes(self) -> int:
        return self._matrices_read * self.size**2 * self.weights.bits // 8

    @property
    def stored_bytes(self) -> int:
        one = self.weights.stored_bytes(self.size, self.size, self.layout.dtype)
        return self._matrices_read * one

    @property
    def is_beside_read(self) -> bool:
        return self.m == 1

    def weights_key(self) -> Experts:
        return self

    @property
    def layout(self) -> Layout:
        """Of x, and of the result."""
        rows = self.m if self.is_mixture else self.m * self.top
        return Layout(dtype_named(self.dtype), (rows, self.size), (self.size, 1))

    @property
    def routings(self) -> int:
        """How many the calls take in turn. No two share an expert."""
        return self.count // self.top if self.m == 1 else 1

    def chosen(self, routing: int) -> Array:
        if self.m == 1:
            return np.arange(self.top, dtype=np.int32)[None] + routing * self.top
        scores = np.random.default_rng(0).random((self.m, self.count))
        return scores.argsort(1)[:, : self.top].astype(np.int32)

    def indices(self, routing: int) -> list[Array]:
        """The arguments after the weights."""
        chosen = self.chosen(routing)
        if not self.is_mixture:
            return [np.bincount(chosen.ravel(), minlength=self.count).cumsum(dtype=np.int32)]
        return [chosen, np.random.default_rng(1).dirichlet([4] * self.top, self.m).astype("f4")]

    def tensor(self, parts: dict[str, Array], product: int, chip: str) -> Any:
        """`parts` are those of `top` matrices, one below the other."""
        order = (np.arange(self.count) + product) % self.top
        stacked = {name: x.reshape(self.top, -1, *x.shape[1:])[order] for name, x in parts.items()}
        return self.weights.tensor(stacked, self.size, chip).T

    def _plan(self, chip: str) -> ExpertsPlan:
        parts = self.weights.blank_parts(self.top * self.size, self.size, self.layout.dtype)
        arrays = blank_array(self.layout), *[self.tensor(parts, 0, chip)] * self.products
        plan: Any = plan_moe if self.is_mixture else plan_grouped_gemm
        return plan(*arrays, *self.indices(0), target=chip, device="sim")

    def cases(self, chip: str) -> list[Case]:
        return [Case(self._plan(chip), label_of(self))]

    def counts(self, target: Target) -> Json:
        plan = self._plan(target.name)
        return counts_of(plan, None, next(x for x in plan.kernels if x.schedule))

    def contender(self) -> _Exported:
        return _Exported()


@functools.lru_cache(1)
def _matrices(like: Experts) -> tuple[dict[str, Array], Array]:
    """The parts of the `top` distinct ones, and their values as `[top, K, N]`."""
    rows, size = like.top * like.size, like.size
    parts = like.weights.random_parts(rows, size, like.layout.dtype, np.random.default_rng(0))
    values = like.weights.values(parts, np.arange(rows), size)
    return parts, values.reshape(like.top, size, size).mT


def matrices_of(problem: Experts) -> tuple[dict[str, Array], Array]:
    return _matrices(replace(problem, m=1, is_mixture=False))


@functools.lru_cache(1)
def x_and_check(problem: Experts) -> tuple[Array, Callable[[Array], Check]]:
    """The reference is NumPy's, in float64, on a sample of the rows."""
    x, matrices, top = random_array(problem.layout, seed=1), matrices_of(problem)[1], problem.top
    rows, indices = gemm_data.sample(len(x), _SAMPLED_ROWS), problem.indices(0)
    sampled, expected = x[rows].astype(float), np.zeros((len(rows), problem.size))
    for number in range(top):
        if problem.is_mixture:
            gate, up, down = (matrices[(number + product) % top] for product in range(3))
            factors = np.where(indices[0] % top == number, indices[1], 0).sum(1)[rows]
            gated = sampled @ gate
            term = (gated / (1 + np.exp(-gated)) * (sampled @ up)) @ down
        else:
            factors = np.searchsorted(indices[0], rows, "right") % top == number
            term = sampled @ matrices[number]
        expected += factors[:, None] * term
    typical = _ROUNDINGS * problem.products * np.sqrt(np.mean(expected**2))
    allowed = float(ml_dtypes.finfo(x.dtype).eps) * (abs(expected) + typical)

    def check(result: Array) -> Check:
        with np.errstate(invalid="ignore"):
            distances = abs(result[rows].astype(float) - expected)
        error = float(np.linalg.norm(distances) / np.linalg.norm(expected))
        is_right = bool(np.all(distances <= allowed)) and not gemm_data.has_poison(result)
        return Check(error if math.isfinite(error) else None, is_right)

    return x, check


@dataclass(frozen=True)
class _Exported:
    name: str = "mxir"

    def hold(self, like: Experts, copies: int, setting: Setting) -> Callable[[Experts], Trial]:
        gpu, stream, label, layout = setting.gpu, setting.stream, label_of(like), like.layout
        parts, (host, check) = matrices_of(like)[0], x_and_check(like)
        tensors = [like.tensor(parts, product, gpu.chip) for product in range(like.products)]
        layers = [[w.to(gpu) for w in tensors] for _ in range(math.ceil(copies / like.routings))]
        routed = [[GpuArray(x, gpu) for x in like.indices(n)] for n in range(like.routings)]
        held = [[*layer, *indices] for layer in layers for indices in routed]
        results = [GpuArray(poisoned_array(layout), gpu) for _ in range(results_for(layout))]
        size = setting.workspaces[label]
        workspace = GpuArray(np.empty(size, np.uint8), gpu) if size else None
        run = functools.partial(
            setting.exported[label], GpuArray(host, gpu), workspace=workspace, stream=stream
        )
        return lambda _: Trial(
            lambda number: run(*held[number % copies], out=results[number % len(results)]),
            functools.partial(captured, gpu, stream),
            [result.numpy for result in results],
            check,
        )


@dataclass(frozen=True)
class _GroupedMm:
    """On the same values, as dense bf16."""

    name: str = "torch._grouped_mm"

    def hold(self, like: Experts, copies: int, setting: Setting) -> Callable[[Experts], Trial]:
        torch, (host, check) = torch_calls.torch_module(), x_and_check(like)
        distinct = torch_calls.upload(matrices_of(like)[1].mT.astype(host.dtype, "C"), setting)
        w = distinct[torch.arange(like.count) % like.top].mT
        x, results = torch_calls.upload(host, setting), [None]
        ends = [torch_calls.upload(like.indices(n)[0], setting) for n in range(like.routings)]

        def call(number: int) -> None:
            results[0] = torch._grouped_mm(x, w, offs=ends[number % len(ends)])

        downloads = [lambda: torch_calls.download(results[0], like.layout)]
        return lambda _: torch_calls.stream_trial(setting, call, downloads, check)


def torch_peers(problem: Experts) -> list[tuple[Contender, Experts]]:
    has_peer = hasattr(torch_calls.torch_module(), "_grouped_mm") and not problem.is_mixture
    return [(_GroupedMm(), problem)] if has_peer else []
