"""The calls of `mxir.moe` that a checkpoint's quantised experts make, for an export."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mxir.dialects.errors import Error, escaped
from mxir.formats.checkpoints.experts import expert_groups, stacked
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.checkpoints.weights import Weights
from mxir.frontends.checkpoints import blank, storage_of
from mxir.ops.experts.exporting import Case
from mxir.ops.experts.operands import GPT_OSS
from mxir.ops.experts.plans import plan_moe
from mxir.ops.gemm.operands import placeholder
from mxir.ops.gemm.precision import DType

_TOKENS = (1, 4, 16, 64, 256, 1024, 4096)
_ACTIVATIONS = {"swish": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}


def mixtures_of(weights: Weights, dtype: DType) -> Iterator[Case]:
    """transformers/experts.py makes these calls. Layers that are alike give the same cases."""
    config, seen = Settings(weights.metadata), set()
    layers: dict[str, dict[str, list[str]]] = {}
    for name, members in expert_groups(weights.quantised).items():
        stem, projection, _ = name.rsplit(".", 2)
        layers.setdefault(stem, {})[projection] = members
    for stem, members_of in layers.items():
        firsts = {name: weights.outline(members[0]) for name, members in members_of.items()}
        if (kind := (*firsts, *map(storage_of, firsts.values()))) in seen:
            continue
        seen.add(kind)
        if not {"gate", "down"} <= firsts.keys():
            raise Error(f"only some projections of {escaped(stem)} are quantised")
        matrices = {
            name: blank(stacked([firsts[name]] * len(members), members, is_outline=True)).T
            for name, members in members_of.items()
        }
        gate, up, down = matrices["gate"], matrices.get("up"), matrices["down"]
        architecture = config.get("general.architecture", str, "")  # of a GGUF file
        top_key = f"{architecture}.expert_used_count" if architecture else "num_experts_per_tok"
        top, options = config.get(top_key, int), _options(config, gate, down, dtype)
        # Some routers give their weights in f32.
        for tokens, factor in itertools.product(_TOKENS, dict.fromkeys([dtype, np.dtype("f4")])):
            x = placeholder((tokens, gate.shape[1]), dtype)
            experts, factors = (placeholder((tokens, top), y) for y in (np.dtype("i8"), factor))
            arrays = x, gate, up, down, experts, factors
            plan = functools.partial(plan_moe, *arrays, **options, device="sim")
            yield Case(plan, f"{escaped(stem)}: experts for M={tokens}")


def _options(config: Settings, gate: Any, down: Any, dtype: DType) -> dict[str, Any]:
    if config.get("model_type", str, "") != GPT_OSS:
        name = config.get("hidden_act", str, "silu")
        return {"activation": _ACTIVATIONS.get(name, name)}
    return {
        "activation": GPT_OSS,
        "limit": config.get("swiglu_limit", float, None),
        "interleaved": True,
        "gate_bias": placeholder(gate.shape[::2], dtype),
        "down_bias": placeholder(down.shape[::2], dtype),
    }
