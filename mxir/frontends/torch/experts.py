"""Modules for the quantised weights of experts, and for a dense model's gated MLP."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mxir.formats.checkpoints import records
from mxir.formats.quantised import Quantised
from mxir.frontends.torch import ops
from mxir.frontends.torch.expert_ops import Weights
from mxir.frontends.torch.holder import WeightHolder, as_tensor, parts_of
from mxir.frontends.torch.layer import Linear


def weights_in(holder: WeightHolder) -> Weights:
    """As the ops take them."""
    if holder.format is None:
        return [holder.weight.mT], ""
    return holder._parts(), _as_json(tuple(holder._record.items()))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _as_json(record: tuple[tuple[str, Any], ...]) -> str:
    return json.dumps(dict(record))


class ExpertWeights(WeightHolder):
    """One projection of all a layer's experts: a quantised `[E, N, K]`."""

    def __init__(
        self, tensor: Quantised, dtype: torch.dtype, device: Any, target: str | None
    ) -> None:
        super().__init__()
        self.format, self._options, self.target = tensor._format.name, None, target
        self._shape = tensor.shape
        parts = {
            name: x if x is None else as_tensor(x, device) for name, x in parts_of(tensor).items()
        }
        self._hold(tensor, parts, dtype)

    @property
    def _weight_shape(self) -> tuple[int, ...]:
        return self._shape

    def _values_of(self, parts: Sequence[Any]) -> Tensor:
        cls, options, order = ops.parsed(json.dumps(self._record))
        tensor = records.assembled(cls, parts[: len(cls._PARTS)], self._shape[-1], options, order)
        return torch.from_numpy(tensor.dequantize()).to(self.codes.device, self._dtype)

    def extra_repr(self) -> str:
        return f"shape={self._shape}, format={self.format}"


class GatedMlp(nn.Module):  # type: ignore[misc]
    """Stands for `down_proj(act_fn(gate_proj(x)) * up_proj(x))`, with the same submodules.

    The first two products are one kernel, unless a gradient, autocast, an adapter or a hook needs
    the layers themselves.
    """

    def __init__(self, mlp: nn.Module, activation: str) -> None:
        super().__init__()
        for name, child in mlp.named_children():
            self.add_module(name, child)
        self.activation, self.training = activation, mlp.training

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_proj, self.up_proj
        if not self._may_fuse(x):
            return self.down_proj(self.act_fn(gate(x)) * up(x))
        hidden = torch.ops.mxir.gated_gemm(
            x.reshape(-1, x.shape[-1]),
            *weights_in(gate),
            *weights_in(up),
            self.activation,
            gate_bias=gate.bias,
            up_bias=up.bias,
            target=gate.target,
        )
        return self.down_proj(hidden.reshape(*x.shape[:-1], hidden.shape[-1]))

    def _may_fuse(self, x: Tensor) -> bool:
        layers = self.gate_proj, self.up_proj
        is_hooked = any(y._forward_hooks or y._forward_pre_hooks for y in (*layers, self.act_fn))
        inputs = x, *self.gate_proj.parameters(), *self.up_proj.parameters()
        needs_gradient = torch.is_grad_enabled() and any(y.requires_grad for y in inputs)
        is_cast = x.dtype == torch.float64 or torch.is_autocast_enabled(x.device.type)
        are_ours = all(type(layer) is Linear for layer in layers)
        return are_ours and not (is_hooked or needs_gradient or is_cast)
