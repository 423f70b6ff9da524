"""Llama in plain PyTorch, on the matmuls and the attention of one contender.

Every layer has the same random values, in memory of its own. All the rest of a step is the same
few kernels of PyTorch's for every contender.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import mxir
from mxir.bench import torch_calls
from mxir.bench.families import Parts
from mxir.bench.gemm_data import Layout
from mxir.bench.llama_shapes import DTYPE, INT4, Llama, Step
from mxir.bench.problem import Array, Check, Setting, Trial
from mxir.bench.torch_peers import int4_operands
from mxir.exports.loading import Folder
from mxir.ops.gemm.precision import dtype_named
from mxir.runtime import in_use

_BF16 = dtype_named(DTYPE)
_ROPE_BASE, _EPSILON, _INNER_TILES = 500_000, 1e-5, 8
_LARGEST_ERROR = 0.1  # of the logits, after all layers have rounded to bf16


class Dense:
    """PyTorch's own kernels. Attention gets just the filled part of the cache, which is its best
    case, although a graph of that could not follow a growing length."""

    dtype = torch.bfloat16

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def copies(self, parts: Parts, count: int) -> list[Any]:
        weight = self._dequantised(parts)
        return [weight, *(weight.clone() for _ in range(count - 1))]

    def _dequantised(self, parts: Parts) -> Tensor:
        data, scales = (torch_calls.upload(parts[x], self.setting) for x in ("data", "scales"))
        codes = torch.stack([data & 15, data >> 4], -1).flatten(2).to(self.dtype)
        return codes.sub_(8).mul_(scales[..., None]).flatten(1)

    def linear(self, x: Tensor, weight: Any) -> Tensor:
        return x @ weight.T

    def add_linear(self, residual: Tensor, x: Tensor, weight: Any) -> Tensor:
        return residual.addmm_(x, weight.T)

    def gated(self, x: Tensor, weight: Any) -> Tensor:
        gate, up = self.linear(x, weight).chunk(2, -1)
        return functional.silu(gate) * up

    def attend(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, length: int) -> Tensor:
        """The result is `[batch, tokens, heads, D]`."""
        return functional.scaled_dot_product_attention(
            q, k[:, :, :length], v[:, :, :length], is_causal=q.shape[2] > 1, enable_gqa=True
        ).transpose(1, 2)

    def running(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _Reference(Dense):
    dtype = torch.float32

    def copies(self, parts: Parts, count: int) -> list[Any]:
        return [self._dequantised(parts)] * count


class Int4Pack(Dense):
    def copies(self, parts: Parts, count: int) -> list[Any]:
        packed, scales = int4_operands(parts, _INNER_TILES, self.setting)
        return [(packed.clone(), INT4.block, scales.clone()) for _ in range(count)]

    def linear(self, x: Tensor, weight: Any) -> Tensor:
        return torch._weight_int4pack_mm(x, *weight)

    def add_linear(self, residual: Tensor, x: Tensor, weight: Any) -> Tensor:
        return residual.add_(self.linear(x, weight))


class Unfused(Dense):
    """mxir's kernels, but for the gated activation."""

    def copies(self, parts: Parts, count: int) -> list[Any]:
        gpu, k = self.setting.gpu, parts["scales"].shape[1] * INT4.block
        weight = INT4.tensor(parts, k, gpu.chip)
        return [weight.to(gpu).T for _ in range(count)]

    def linear(self, x: Tensor, weight: Any) -> Tensor:
        return mxir.gemm(x, weight, device=self.setting.gpu)

    def add_linear(self, residual: Tensor, x: Tensor, weight: Any) -> Tensor:
        return mxir.gemm(x, weight, residual, beta=1, out=residual, device=self.setting.gpu)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, length: int) -> Tensor:
        result = q.new_empty(q.transpose(1, 2).shape)
        out, gpu = result.transpose(1, 2), self.setting.gpu
        mxir.attention(q, k, v, causal=True, lengths=lengths, out=out, device=gpu)
        return result

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before, in_use.chosen = in_use.chosen, self._export
        try:
            yield
        finally:
            in_use.chosen = before

    @functools.cached_property
    def _export(self) -> in_use.OpenExport:
        return Folder(self.setting.folder)


class Mxir(Unfused):
    def gated(self, x: Tensor, weight: Any) -> Tensor:
        return mxir.gated_gemm(x, weight, None, device=self.setting.gpu)


@functools.lru_cache(1)
def _random_weights(model: Llama) -> dict[str, Parts]:
    generator, weights = np.random.default_rng(0), {}
    for name, (n, k) in model.matrices.items():
        parts = weights[name] = INT4.random_parts(n, k, _BF16, generator)
        # Codes lean to one side, and each layer would amplify that direction.
        parts["scales"].view(np.uint16)[:, ::2] |= 0x8000
    return weights


class _Model:
    def __init__(self, model: Llama, kernels: Dense) -> None:
        self.model, self.kernels = model, kernels
        self.device = torch_calls.device_of(kernels.setting)
        weights = dict(_random_weights(model))
        [self.head] = kernels.copies(weights.pop("head"), 1)
        self.layers = list(zip(*(kernels.copies(x, model.layers) for x in weights.values())))  # noqa: B905
        self.embedding = self._random(model.vocabulary, model.width)
        self.norm = torch.ones(model.width, dtype=kernels.dtype, device=self.device)

        half = model.head_size // 2
        angles = torch.arange(model.capacity)[:, None] * _ROPE_BASE ** (torch.arange(half) / -half)
        cos, sin = (torch.stack(x, 1) for x in ([angles.cos()] * 2, [-angles.sin(), angles.sin()]))
        self.rotations = torch.stack([cos, sin]).to(self.device, kernels.dtype)

    def _random(self, *shape: int) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(0)
        return torch.randn(shape, generator=generator, dtype=torch.bfloat16, device=self.device)

    def prepared(self, step: Step) -> Callable[[], Tensor]:
        """The step, with its inputs and its cache in place. It gives the logits."""
        model, kernels = self.model, self.kernels
        cache = self._random(step.batch, 2 * model.kv_heads, model.capacity, model.head_size)
        cache[:, model.kv_heads :] *= 8  # or the mean of so many values would hardly count
        cache = cache.to(kernels.dtype)
        is_shared = isinstance(kernels, _Reference)  # a layer overwrites all that the last wrote
        caches = [cache if is_shared else cache.clone() for _ in self.layers]
        tokens = torch.arange(step.m, device=self.device) * 7919 % model.vocabulary
        positions = torch.arange(step.tokens, device=self.device) + step.cached

        def run() -> Tensor:
            with kernels.running():
                return self._step(tokens, positions, caches, step.cached + step.tokens)

        return run

    def _step(self, tokens: Tensor, positions: Tensor, caches: list[Tensor], length: int) -> Tensor:
        """`length` is for the peers. mxir reads it on the GPU, as a graph that goes on must."""
        model, kernels, batch = self.model, self.kernels, len(caches[0])
        heads, rotated = model.heads, model.heads + model.kv_heads
        cos, sin = self.rotations[:, positions, None]
        lengths = (positions[-1:] + 1).int().repeat(batch)
        x = self.embedding[tokens].to(kernels.dtype)
        for (qkv, output, gate_up, down), cache in zip(self.layers, caches, strict=True):
            projected = kernels.linear(self._normalised(x), qkv)
            projected = projected.view(batch, len(positions), -1, model.head_size)
            halves = projected[:, :, :rotated].unflatten(-1, (2, -1))
            torch.addcmul(halves * cos, halves.flip(-2), sin, out=halves)
            projected = projected.transpose(1, 2)
            cache.index_copy_(2, positions, projected[:, heads:])
            k, v = cache.chunk(2, 1)
            mixed = kernels.attend(projected[:, :heads], k, v, lengths, length)
            x = kernels.add_linear(x, mixed.reshape(x.shape), output)
            x = kernels.add_linear(x, kernels.gated(self._normalised(x), gate_up), down)
        last = x.view(batch, len(positions), -1)[:, -1]
        return kernels.linear(self._normalised(last), self.head)

    def _normalised(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.norm.shape, self.norm, _EPSILON)


_expected: dict[Step, Array] = {}


def hold(model: Llama, kernels: type[Dense], setting: Setting) -> Callable[[Step], Trial]:
    held = _Model(model, kernels(setting))

    def trial(step: Step) -> Trial:
        if step not in _expected:
            _expected[step] = _Model(model, _Reference(setting)).prepared(step)().cpu().numpy()
        expected, run, results = _expected[step], held.prepared(step), [None]

        def call(number: int) -> None:
            results[0] = run()

        def check(logits: Array) -> Check:
            error = float(np.linalg.norm(logits.astype("f4") - expected) / np.linalg.norm(expected))
            return Check(error if math.isfinite(error) else None, error <= _LARGEST_ERROR)

        layout = Layout(_BF16, expected.shape, (model.vocabulary, 1))
        downloads = [lambda: torch_calls.download(results[0], layout)]
        return torch_calls.stream_trial(setting, call, downloads, check)

    return trial
