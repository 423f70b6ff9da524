"""Which problems are timed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mxir.bench.attention import Attention
from mxir.bench.experts import Experts
from mxir.bench.gemm import Gemm
from mxir.bench.llama_shapes import Llama
from mxir.bench.model import ModelStep
from mxir.bench.problem import Entry
from mxir.bench.weights import Weights, name_of
from mxir.dialects.hardware.targets import Target
from mxir.formats.table import FORMATS

Layer = tuple[int, int]  # N and K

# Llama 3 8B's output, fused QKV, up and down projections, and the up projection of Llama 3 70B.
LAYERS = ((4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336), (28672, 8192))
QUICK_LAYERS = ((4096, 4096), (4096, 14336))
QUICK_ROWS = (1, 16, 512)
LAYER_OF_ALL_FORMATS = (14336, 4096)
CHECKPOINT_ROWS = (*QUICK_ROWS, 4096)

_QUANTISED_ROWS = (1, 16, 32, 64, 128, 512, 2048)
_DENSE_ROWS = (1, 2, 4, 8, 16, 32, 64, 512)
_INT4 = Weights("int4", 128, is_repacked=True)
_FP8, _INT8 = Weights("scaled_e4m3", 0), Weights("scaled_int8", 0)
_FP8_BLOCKS = replace(_FP8, block=128, block_rows=128)


@dataclass(frozen=True)
class Series:
    dtype: str  # of the activations and the result
    weights: Weights | None
    activations: Weights | None = None  # if they are quantised too

    def gemm(self, m: int, layer: Layer) -> Gemm:
        a, b = (x or self.dtype for x in (self.activations, self.weights))
        return Gemm(m, *layer, a, b, self.dtype)

    @property
    def rows(self) -> tuple[int, ...]:
        return _QUANTISED_ROWS if self.weights else _DENSE_ROWS


SERIES = (
    Series("f16", _INT4),
    Series("bf16", _INT4),
    Series("bf16", Weights("mxfp4", 32)),
    Series("bf16", None),
)
QUICK_SERIES = (SERIES[0], SERIES[-1])

_BOTH_SCALED = ((_FP8, _FP8), (_INT8, _INT8), (_FP8_BLOCKS, replace(_FP8, block=128)))

UNALIGNED = Entry(Gemm(4001, 3999, 4003, "f16", "f16", "f16"))

ATTENTION = [
    Attention(1, 32, 8, 4096, 4096, 128, causal=True),
    Attention(1, 32, 32, 4096, 4096, 128),
    Attention(4, 16, 16, 1024, 1024, 64),
    Attention(1, 32, 8, 1, 8192, 128),
    Attention(16, 32, 8, 1, 4096, 128),
    Attention(1, 28, 4, 2048, 2048, 128, causal=True, model="Qwen2.5 7B"),
    Attention(8, 28, 4, 1, 3000, 128, model="Qwen2.5 7B"),
    Attention(1, 32, 32, 1500, 1500, 96, causal=True, model="Phi-3 mini"),
    Attention(1, 16, 8, 2048, 2048, 256, causal=True, model="Gemma 2 9B"),
    Attention(1, 64, 8, 1, 16384, 64, model="gpt-oss"),
    Attention(4, 20, 20, 1500, 1500, 64, model="Whisper large"),
]

LLAMA_3_8B = Llama("Llama 3 8B", 32, 4096, 14336, 32, 8, vocabulary=128256, capacity=2048)
MODEL = [
    ModelStep(LLAMA_3_8B, batch=1, tokens=1, cached=1024),
    ModelStep(LLAMA_3_8B, batch=16, tokens=1, cached=1024),
    ModelStep(LLAMA_3_8B, batch=1, tokens=2048, cached=0),
]

GPT_OSS = Experts(1, count=32, top=4, size=2880, weights=Weights("mxfp4", 32))
EXPERT_TOKENS = (1, 4096)


def of_experts() -> list[Entry]:
    """Each grouped GEMM has the plain one of the same work as its baseline."""
    grouped = [replace(GPT_OSS, m=m) for m in EXPERT_TOKENS]
    others = [x for y in grouped for x in (y.plain, replace(y, is_mixture=True))]
    return [*(Entry(x, x.plain) for x in grouped), *map(Entry, others)]


def checkpoint_series(target: Target) -> list[Series]:
    """The formats that most checkpoints come in, after their baseline."""
    in_place = [_plain(name) for name in ("q4_0", "q4_k", "q6_k")]
    weights = [_INT4, *_in_each_order(in_place), _FP8]
    return [Series("f16", x) for x in weights] + _both_scaled("f16", target)


def every_format(dtype: str, target: Target) -> list[Series]:
    """Each row of the table in each of its orders, and what else changes its kernels."""
    gptq = replace(_INT4, has_zero_points=True)
    weights = [_INT4, *_in_each_order(map(_plain, FORMATS))]
    weights += [gptq, replace(gptq, has_desc_act=True), _FP8_BLOCKS]
    return [Series(dtype, x) for x in weights] + _both_scaled(dtype, target)


def _plain(name: str) -> Weights:
    return Weights(name_of(FORMATS[name]), FORMATS[name].block)


def _in_each_order(weights: Iterable[Weights]) -> list[Weights]:
    return [replace(x, is_repacked=y) for x in weights for y in (False, True)[: 1 + x.can_repack]]


def _both_scaled(dtype: str, target: Target) -> list[Series]:
    return [] if target.operand_types else [Series(dtype, *pair) for pair in _BOTH_SCALED]


def of_layers(
    layers: Iterable[Layer], series: Sequence[Series], rows: Sequence[int] | None
) -> list[Entry]:
    """The first series is the baseline of the other quantised ones."""
    return [
        Entry(x.gemm(m, layer), series[0].gemm(m, layer) if place and x.weights else None)
        for layer in layers
        for place, x in enumerate(series)
        for m in rows or x.rows
    ]


def boundaries(entries: Sequence[Entry], chip: str) -> list[Entry]:
    """The M on both sides of each change of schedule, up to the largest M of the same weights."""
    problems = [x.problem for x in entries if isinstance(x.problem, Gemm)]
    largest = {x.with_m(1): x for x in sorted(problems, key=lambda problem: problem.m)}
    sides = (
        problem.with_m(m)
        for problem in largest.values()
        for first in problem.changes_of_schedule(chip)
        if first <= problem.m
        for m in (first - 1, first)
    )
    return [Entry(x, is_boundary=True) for x in dict.fromkeys(sides) if x not in problems]
