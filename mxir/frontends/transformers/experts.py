"""The experts implementation "mxir", and putting a model's experts and gated MLPs on it.

transformers' own modules stay. Quantised ones have the submodules `gate`, `up` and `down` in place
of their parameters `gate_up_proj` and `down_proj`; without `up`, `gate` holds both.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.integrations import moe
from transformers.models.llama.modeling_llama import LlamaMLP

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named
from mxir.formats.quantisers import quantize
from mxir.frontends.torch.expert_ops import Weights
from mxir.frontends.torch.experts import ExpertWeights, GatedMlp, weights_in
from mxir.frontends.torch.layer import Linear
from mxir.ops.experts.operands import GPT_OSS, GPT_OSS_SLOPE

IMPLEMENTATION = "mxir"

_ACTIVATIONS = {
    nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUTanh: "gelu",
    activations.NewGELUActivation: "gelu",
    nn.ReLU: "relu",
    nn.Sigmoid: "sigmoid",
}
_PARAMETERS = {"gate": "gate_up_proj", "up": "gate_up_proj", "down": "down_proj"}


def is_experts(module: nn.Module) -> bool:
    """transformers marks the modules that take an implementation with their layout."""
    return hasattr(module, "is_concatenated") and hasattr(module, "_apply_gate")


def gating_of(module: nn.Module) -> tuple[str, float | None]:
    """The activation and the limit of `mxir.moe` that do what these experts do."""
    kind = type(module)
    if kind.__name__ == "GptOssExperts" and module.alpha == GPT_OSS_SLOPE:
        return GPT_OSS, module.limit
    is_usual = module.has_gate and not getattr(module, "has_post_expert_norm", False)
    activation = _ACTIVATIONS.get(type(getattr(module, "act_fn", None)))
    if not (is_usual and activation and kind._apply_gate is moe._default_apply_gate):
        raise Error(f"mxir.moe does not have the activation or the norm of these {kind.__name__}")
    return activation, None


def _forward(
    module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    def weights(name: str) -> Weights:
        if name in module._modules:
            return weights_in(module._modules[name])
        if name == "up":
            return [], ""
        dense = getattr(module, _PARAMETERS[name])
        return [dense if module.is_transposed else dense.mT], ""

    biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else (None, None)
    if getattr(module, "_is_expert_parallel", False):  # other ranks' experts have the next number
        top_k_index = top_k_index.masked_fill(top_k_index >= module.num_experts, -1)
    return torch.ops.mxir.moe(
        hidden_states,
        *weights("gate"),
        *weights("up"),
        *weights("down"),
        top_k_index,
        top_k_weights,
        *gating_of(module),
        interleaved=not module.is_concatenated and "up" not in module._modules,
        gate_bias=biases[0],
        down_bias=biases[1],
        target=getattr(module, "mxir_target", None),
    )


moe.ExpertsInterface.register(IMPLEMENTATION, _forward)


def shape_wanted(module: nn.Module, name: str, is_apart: bool) -> tuple[int, ...]:
    """`[E, N, K]` of "gate", "up" or "down". `is_apart` says whether there is an "up"."""
    dense = getattr(module, _PARAMETERS[name])
    count, rows, k = (dense.mT if module.is_transposed else dense).shape
    return count, rows // 2 if is_apart and name != "down" else rows, k


def put_on_mxir(module: nn.Module, held: dict[str, ExpertWeights], target: str | None) -> None:
    """With these quantised weights in place of its own."""
    for parameter in {_PARAMETERS[name] for name in held}:
        delattr(module, parameter)
    for name, weights in held.items():
        module.add_module(name, weights)
    module.config._experts_implementation, module.mxir_target = IMPLEMENTATION, target


def replace_experts(
    model: nn.Module, format: str | None = None, *, target: str | None = None, **options: Any
) -> int:
    """Run each layer of experts in `model` as one `mxir.moe`, and return their number.

    `format` and `options` are those of `mxir.quantize`. After a refusal the model is as it was.
    """
    target, changes = target and target_named(target).name, []
    if options and format is None:
        raise Error(f"{', '.join(options)} would need a format")
    for module in filter(is_experts, model.modules()):
        gating_of(module)
        names = [name for name in ("gate", "down") if name not in module._modules]
        dense = {name: getattr(module, _PARAMETERS[name]) for name in names}
        if format and len(dense) < 2:
            raise Error("the model's experts are quantised already")
        held = {
            name: ExpertWeights(
                quantize((w.mT if module.is_transposed else w).detach().cpu(), format, **options),
                *(w.dtype, w.device, target),
            )
            for name, w in dense.items()
            if format
        }
        changes.append((module, held))
    for module, held in changes:
        put_on_mxir(module, held, target)
        both = getattr(module, "gate_up_proj", None)
        # Every second column has no contiguous axis, unless K is that.
        if both is not None and module.is_transposed and not module.is_concatenated:
            both.data = both.data.mT.contiguous().mT
    return len(changes)


def fuse_mlps(model: nn.Module) -> int:
    """Let one kernel compute the gate, up and their product in each MLP that is like Llama's and
    has mxir's layers. Returns their number."""
    fused = {
        path: GatedMlp(module, _ACTIVATIONS[type(module.act_fn)])
        for path, module in model.named_modules()
        if path and _is_fusable(module)
    }
    for path, module in fused.items():
        model.set_submodule(path, module)
    return len(fused)


def _is_fusable(module: nn.Module) -> bool:
    """Dozens of models have a copy of Llama's `forward`. Only its code shows what one does."""
    own, llama = getattr(module.forward, "__code__", None), LlamaMLP.forward.__code__
    if own is None or (own.co_code, own.co_names) != (llama.co_code, llama.co_names):
        return False
    has_hooks = module._forward_hooks or module._forward_pre_hooks
    are_ours = all(type(layer) is Linear for layer in (module.gate_proj, module.up_proj))
    return are_ours and not has_hooks and type(module.act_fn) in _ACTIVATIONS
