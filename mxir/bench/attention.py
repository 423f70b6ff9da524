"""Attention as a problem of the benchmark: its reference, mxir's calls and PyTorch's."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import ml_dtypes
import numpy as np

from mxir.bench import gemm_data, torch_calls
from mxir.bench.gemm_data import Layout, poisoned_array, random_array, results_for
from mxir.bench.problem import Array, Check, Contender, Json, Setting, Trial, counts_of, label_of
from mxir.bench.torch_calls import download, torch_module, upload
from mxir.compiler.analysis.cards import card_for
from mxir.devices.device import resolve
from mxir.devices.gpu.graphs import captured
from mxir.devices.gpu_array import GpuArray
from mxir.dialects.hardware.targets import Target
from mxir.ops.attention.cases import Case, Stated
from mxir.ops.attention.demand import Demand
from mxir.ops.attention.plans import AttentionPlan
from mxir.ops.gemm.cases import RefusalError
from mxir.ops.gemm.precision import dtype_named

_SAMPLED_HEADS, _SAMPLED_QUERIES = 3, 32
_ROUNDINGS = 3  # of the probabilities, as a multiple of their typical sum


@dataclass(frozen=True)
class Attention:
    """Its "weights" are K and V."""

    op: ClassVar[str] = "attention"
    m: ClassVar[None] = None

    batch: int
    heads: int
    kv_heads: int
    lq: int
    lk: int
    d: int
    causal: bool = False
    dtype: str = "bf16"
    model: str = ""  # whose shape it is

    @classmethod
    def of(cls, x: Stated) -> Attention:
        problem = cls(x.batch, x.heads, x.kv_heads, x.queries, x.keys, x.d, x.causal, x.dtype)
        if problem._stated != x or (x.causal and x.queries > x.keys):
            raise RefusalError(
                "only plain attention, and causal with a key for each query, has a peer; "
                "mxir attention --device times any"
            )
        return problem

    @classmethod
    def from_fields(cls, fields: Json) -> Attention:
        return cls(**fields)

    def fields(self) -> Json:
        return dataclasses.asdict(self)

    @property
    def series(self) -> str:
        return f"{self.dtype} attention" + " of models" * bool(self.model)

    @property
    def shape(self) -> str:
        sizes = f"{self.batch} {self.heads}/{self.kv_heads} {self.lq}x{self.lk} D={self.d}"
        return sizes + " causal" * self.causal + f", {self.model}" * bool(self.model)

    @property
    def flops(self) -> int:
        """Without the triangle that a causal mask hides."""
        scores = self.lq * self.lk - self.causal * self.lq**2 // 2
        return 4 * self.batch * self.heads * scores * self.d

    @property
    def streamed_bytes(self) -> int:
        return 2 * self.layout("k").distinct_bytes

    stored_bytes = streamed_bytes

    @property
    def is_beside_read(self) -> bool:
        return self.lq == 1

    def weights_key(self) -> Attention:
        return self

    def layout(self, name: str) -> Layout:
        """Of "q", which is also the result's, or of "k", which is also V's."""
        inner = (self.heads, self.lq) if name == "q" else (self.kv_heads, self.lk)
        shape = (self.batch, *inner, self.d)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(dtype_named(self.dtype), shape, strides)

    @property
    def _stated(self) -> Stated:
        sizes = self.batch, self.heads, self.kv_heads, self.lq, self.lk, self.d, self.d
        return Stated(*sizes, self.dtype, causal=self.causal)

    def cases(self, chip: str) -> list[Case]:
        return [self._stated.case(label_of(self))]

    def counts(self, target: Target) -> Json:
        operands = self.cases(target.name)[0].operands
        plan = AttentionPlan(operands, target, resolve("sim", target.name)[0])
        demand = Demand.of(plan.schedule, plan.kernels[0].report, operands)
        return counts_of(plan, demand.bound(target, card_for(target), operands) if demand else None)

    def contender(self) -> _Exported:
        return _Exported()


@functools.lru_cache(1)
def operands_and_check(problem: Attention) -> tuple[list[Array], Callable[[Array], Check]]:
    """Random Q, K and V. The reference is NumPy's, in float64, on a sample of heads and queries."""
    q, k, v = (random_array(problem.layout(name), seed) for seed, name in enumerate("qkk"))
    rows, group = gemm_data.sample(problem.lq, _SAMPLED_QUERIES), problem.heads // problem.kv_heads
    heads = np.linspace(0, problem.heads - 1, _SAMPLED_HEADS).astype(int)
    places = list(itertools.product({0, problem.batch - 1}, heads))
    is_hidden = problem.causal & (np.arange(problem.lk) > rows[:, None] + problem.lk - problem.lq)
    exact, spreads = [], []
    for sequence, head in places:
        keys, values = (x[sequence, head // group].astype(float) for x in (k, v))
        scores = q[sequence, head, rows].astype(float) @ keys.T / math.sqrt(problem.d)
        weights = np.where(is_hidden, 0, np.exp(scores - scores.max(1, keepdims=True)))
        weights /= weights.sum(1, keepdims=True)
        exact.append(weights @ values)
        spreads.append(np.sqrt(weights**2 @ values**2))
    expected = np.stack(exact)
    allowed = float(ml_dtypes.finfo(q.dtype).eps) * (abs(expected) + _ROUNDINGS * np.stack(spreads))

    def check(result: Array) -> Check:
        with np.errstate(invalid="ignore"):
            distances = abs(np.stack([result[x][rows] for x in places]).astype(float) - expected)
        error = float(np.linalg.norm(distances) / np.linalg.norm(expected))
        is_right = bool(np.all(distances <= allowed)) and not gemm_data.has_poison(result)
        return Check(error if math.isfinite(error) else None, is_right)

    return [q, k, v], check


@dataclass(frozen=True)
class _Exported:
    name: str = "mxir"

    def hold(self, like: Attention, copies: int, setting: Setting) -> Callable[[Attention], Trial]:
        gpu, stream, label, layout = setting.gpu, setting.stream, label_of(like), like.layout("q")
        (q, *cache), check = operands_and_check(like)
        held = [[GpuArray(x, gpu) for x in cache] for _ in range(copies)]
        results = [GpuArray(poisoned_array(layout), gpu) for _ in range(results_for(layout))]
        size = setting.workspaces[label]
        attend = functools.partial(
            setting.exported[label],
            GpuArray(q, gpu),
            causal=like.causal,
            workspace=GpuArray(np.empty(size, np.uint8), gpu) if size else None,
            stream=stream,
        )
        return lambda _: Trial(
            lambda number: attend(*held[number % copies], out=results[number % len(results)]),
            functools.partial(captured, gpu, stream),
            [result.numpy for result in results],
            check,
        )


@dataclass(frozen=True)
class _Sdpa:
    name: str
    backend: str

    def hold(self, like: Attention, copies: int, setting: Setting) -> Callable[[Attention], Trial]:
        from torch.nn import attention, functional
        from torch.nn.attention.bias import causal_lower_right

        arrays, check = operands_and_check(like)
        q, *cache = (upload(x, setting) for x in arrays)
        held, results = [[x.clone() for x in cache] for _ in range(copies)], [None]
        masking = {"is_causal": like.causal and like.lq > 1}
        if like.causal and 1 < like.lq < like.lk:
            masking = {"attn_mask": causal_lower_right(like.lq, like.lk)}

        def call(number: int) -> None:
            k, v = held[number % copies]
            with attention.sdpa_kernel(getattr(attention.SDPBackend, self.backend)):
                results[0] = functional.scaled_dot_product_attention(
                    q,
                    k,
                    v,
                    **masking,
                    enable_gqa=like.heads != like.kv_heads,
                )

        downloads = [lambda: download(results[0], like.layout("q"))]
        return lambda _: torch_calls.stream_trial(setting, call, downloads, check)


def torch_peers(problem: Attention) -> list[tuple[Contender, Attention]]:
    peers = [_Sdpa("SDPA, FlashAttention", "FLASH_ATTENTION")]
    peers += [_Sdpa("SDPA, cuDNN", "CUDNN_ATTENTION")] * bool(torch_module().version.cuda)
    return [(peer, problem) for peer in peers]
