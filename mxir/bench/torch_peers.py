"""PyTorch's own GEMMs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mxir.bench.families import Parts
from mxir.bench.gemm import Gemm
from mxir.bench.gemm_data import Reference, poisoned_array, results_for
from mxir.bench.problem import Contender, Problem, Setting, Trial
from mxir.bench.torch_calls import download, stream_trial, torch_module, upload
from mxir.bench.weights import Weights

_MATMUL_TYPES = ("f16", "bf16", "f32", "f64", "c32", "c64", "complex64", "complex128")
_INT4_BLOCKS, _INT4_INNER_TILES = (32, 64, 128, 256), (2, 4, 8)
_INT4_MOST_ROWS = 128  # it is a kernel for decoding, and takes tens of milliseconds beyond


def peers_of(problem: Gemm) -> list[tuple[Contender, Problem]]:
    """Each with the problem that it solves in this one's place."""
    if not isinstance(weights := problem.b, Weights):
        is_plain = problem.a == problem.b == problem.d and problem.a in _MATMUL_TYPES
        return [(_Matmul(), problem)] if is_plain else []
    dense = Gemm(problem.m, problem.n, problem.k, "bf16", "bf16", "bf16")
    peers: list[tuple[Contender, Problem]] = [(_Matmul(), dense)]
    if weights.format == "int4" and weights.block in _INT4_BLOCKS and problem.m <= _INT4_MOST_ROWS:
        packed = replace(dense, b=Weights("int4", weights.block))
        peers += [(_Int4Pack(tiles), packed) for tiles in _INT4_INNER_TILES]
    return peers


@dataclass(frozen=True)
class _Matmul:
    name: str = "torch.matmul"

    def hold(self, like: Gemm, copies: int, setting: Setting) -> Callable[[Gemm], Trial]:
        reference = Reference(like)
        held = [upload(reference.b, setting) for _ in range(copies)]

        def trial(problem: Gemm) -> Trial:
            host, check = reference.activations(problem)
            a, layout = upload(host, setting), problem.layout("d")
            results = [upload(poisoned_array(layout), setting) for _ in range(results_for(layout))]

            def call(number: int) -> None:
                torch_module().matmul(a, held[number % copies], out=results[number % len(results)])

            downloads = [functools.partial(download, x, layout) for x in results]
            return stream_trial(setting, call, downloads, check)

        return trial


@dataclass(frozen=True)
class _Int4Pack:
    inner_tiles: int
    name: str = "torch._weight_int4pack_mm"

    def hold(self, like: Gemm, copies: int, setting: Setting) -> Callable[[Gemm], Trial]:
        assert isinstance(like.b, Weights)
        torch, reference, block = torch_module(), Reference(like), like.b.block
        packed, with_zeros = int4_operands(reference.b, self.inner_tiles, setting)
        held = [(packed.clone(), block, with_zeros.clone()) for _ in range(copies)]

        def trial(problem: Gemm) -> Trial:
            host, check = reference.activations(problem)
            a, results = upload(host, setting), [None]

            def call(number: int) -> None:
                results[0] = torch._weight_int4pack_mm(a, *held[number % copies])

            return stream_trial(
                setting, call, [lambda: download(results[0], problem.layout("d"))], check
            )

        return trial


def int4_operands(parts: Parts, inner_tiles: int, setting: Setting) -> tuple[Any, Any]:
    """The codes and the scales, as `torch._weight_int4pack_mm` takes them."""
    torch = torch_module()
    data, scales = (upload(parts[name], setting) for name in ("data", "scales"))
    high_first = (data << 4 | data >> 4).flatten(1)
    packed = torch._convert_weight_to_int4pack(high_first, inner_tiles)
    return packed, torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
