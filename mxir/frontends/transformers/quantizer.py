"""The quantisation method "mxir", which puts mxir's layers into a model before it is loaded."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.weights import read_weights
from mxir.formats.quantised import Quantised
from mxir.frontends.torch import attachments
from mxir.frontends.torch.embedding import Embedding
from mxir.frontends.torch.experts import ExpertWeights
from mxir.frontends.torch.layer import Linear
from mxir.frontends.transformers import experts

METHOD = "mxir"

Layer = Linear | ExpertWeights


def empty_layer(name: str, tensor: Quantised, bias: Any, target: str | None) -> Layer:
    """On the meta device."""
    if tensor.ndim == 3 and re.search(r"\.(gate|up|down)\.weight$", name):
        return ExpertWeights(tensor, torch.get_default_dtype(), "meta", target)
    if tensor.ndim != 2:
        raise Error(f"the tensor {name} holds quantised experts, for which mxir has no layer")
    try:
        return Linear(tensor, bias=bias, device="meta", target=target)
    except Error as error:
        raise Error(f"cannot make a layer of the tensor {name}: {error}") from None


@register_quantization_config(METHOD)
class MxirConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """It saves no more than its method, since each layer's state records its own format.

    layers: empty ones, by the names of their weights. By default they are those of the files.
    """

    def __init__(self, layers: dict[str, Layer] | None = None, quant_method: str = METHOD) -> None:
        self.quant_method, self.layers = quant_method, layers

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": METHOD}

    def __reduce__(self) -> Any:
        return MxirConfig, ()


@register_quantizer(METHOD)
class MxirQuantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = is_compileable = True

    def __init__(self, quantization_config: MxirConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options | {"pre_quantized": True})
        self._hooks: list[Any] = []

    def is_serializable(self, *arguments: Any) -> bool:
        return True

    def validate_environment(self, *arguments: Any, device_map: Any = None, **others: Any) -> None:
        if isinstance(device_map, dict) and "disk" in device_map.values():
            raise Error("mxir's layers cannot be offloaded to disk")

    def get_new_dtype(self, converter: Any, param: Any, dtype: Any) -> Any:
        """Codes and scales keep their types, even in a module that the model wants in f32."""
        path, _, name = converter.target_patterns[0].rpartition(".")
        is_part = path in self._paths and name != "bias"
        return None if is_part else super().get_new_dtype(converter, param, dtype)

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **options: Any) -> None:
        layers, self.quantization_config.layers = self.quantization_config.layers, None
        if layers is None:
            layers = _saved_layers(Path(options["checkpoint_files"][0]))
        linears = {name: x for name, x in layers.items() if isinstance(x, Linear)}
        placed = _by_path(model, linears)
        modules: dict[str, nn.Module] = {
            path: _in_place_of(model.get_submodule(path), linears[name], name)
            for path, name in placed.items()
        }
        modules |= _tied_modules(model, modules) | _place_experts(model, layers)
        self._paths = set(modules)
        for path, module in modules.items():
            model.set_submodule(path, module)
            module._is_hf_initialized = True
            # transformers takes every key of a state for a parameter or a buffer.
            self._hooks.append(module.register_state_dict_post_hook(_without_record))
        records = (f"^{re.escape(name)}$" for name in (*layers, *(f"{x}.weight" for x in modules)))
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, *records}

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **options: Any) -> Any:
        while self._hooks:
            self._hooks.pop().remove()
        return model


def _without_record(module: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    state.pop(prefix + "weight", None)


def _saved_layers(file: Path) -> dict[str, Layer]:
    weights = read_weights(file)
    biases = {name: (bias := weights.bias_of(name)) and weights[bias] for name in weights.quantised}
    return {name: empty_layer(name, weights.outline(name), x, None) for name, x in biases.items()}


def _by_path(model: PreTrainedModel, layers: dict[str, Linear]) -> dict[str, str]:
    """The names in a checkpoint, by the paths of their modules, which transformers may rename."""
    transforms, state = get_model_conversion_mapping(model), model.state_dict()
    renamings = [x for x in transforms if isinstance(x, WeightRenaming)]
    converters = [x for x in transforms if isinstance(x, WeightConverter)]
    placed = {}
    for name in layers:
        key, converter = rename_source_key(
            name, renamings, converters, model.base_model_prefix, state
        )
        if key not in state and name in state:
            key, converter = name, None
        if converter is not None or (key in state and not key.endswith(".weight")):
            raise Error(
                f"the tensor {name} is quantised, but {type(model).__name__} keeps it in {key}, "
                "which is no linear layer"
            )
        if key in state:  # else transformers reports it as unexpected
            placed[key.removesuffix(".weight")] = name
    return placed


def _place_experts(model: PreTrainedModel, layers: dict[str, Layer]) -> dict[str, ExpertWeights]:
    """Gives them by their paths."""
    by_stem: dict[str, dict[str, ExpertWeights]] = {}
    for name, layer in layers.items():
        if isinstance(layer, ExpertWeights):
            stem, projection, _ = name.rsplit(".", 2)
            by_stem.setdefault(stem, {})[projection] = layer
    renamings = [x for x in get_model_conversion_mapping(model) if isinstance(x, WeightRenaming)]
    state, placed = model.state_dict(), {}
    for stem, held in by_stem.items():
        prefix = model.base_model_prefix
        key, _ = rename_source_key(f"{stem}.down_proj", renamings, [], prefix, state)
        path = key.removesuffix(".down_proj")
        if key not in state or not experts.is_experts(module := model.get_submodule(path)):
            raise Error(f"{type(model).__name__} has no experts at {stem} that mxir can run")
        experts.gating_of(module)
        for projection, layer in held.items():
            wanted = experts.shape_wanted(module, projection, is_apart="up" in held)
            if layer._weight_shape != wanted or ("up" in held and "gate" not in held):
                raise Error(
                    f"the quantised tensors for {stem}.{projection} have the shape "
                    f"{layer._weight_shape}, but the model's configuration calls for {wanted}"
                )
            placed[f"{path}.{projection}"] = layer.to(state[key].dtype)
        experts.put_on_mxir(module, held, layer.target)
        module._is_hf_initialized = True
    return placed


def _in_place_of(module: nn.Module, layer: Linear, name: str) -> Linear | Embedding:
    # Gemma's embeddings and their like multiply what they look up.
    scale = getattr(module, "scalar_embed_scale", None)
    is_embedding = type(module) is nn.Embedding or (isinstance(module, nn.Embedding) and scale)
    if not (is_embedding or type(module) in (nn.Linear, Conv1D)):
        raise Error(
            f"the tensor {name} is quantised, and mxir has no layer that does what a "
            f"{type(module).__name__} does"
        )
    shape = tuple(module.weight.shape)[:: -1 if type(module) is Conv1D else 1]
    if layer._weight_shape != shape:
        raise Error(
            f"the tensor {name} has the shape {layer._weight_shape}, but the model's "
            f"configuration calls for {shape}"
        )
    layer.to(module.weight.dtype)
    if is_embedding:
        return Embedding(layer, module.padding_idx, scale)
    if module.bias is not None and layer.bias is None:
        raise Error(f"the tensor {name.removesuffix('weight')}bias is missing")
    attachments.carry_over(module, layer)
    return layer


def _tied_modules(model: PreTrainedModel, modules: dict[str, Any]) -> dict[str, Linear]:
    """Heads that share a quantised embedding. transformers then ties none of these weights."""
    heads, ties = {}, model.all_tied_weights_keys
    for target, source in list(ties.items()):
        target_path, source_path = target.removesuffix(".weight"), source.removesuffix(".weight")
        if target_path not in modules and source_path not in modules:
            continue
        del ties[target]
        head, table = model.get_submodule(target_path), modules.get(source_path)
        if target_path not in modules and type(head) is nn.Linear and isinstance(table, Embedding):
            heads[target_path] = table.head(head.bias)
        for prefix, part in model.named_modules():
            if isinstance(part, PreTrainedModel):
                own = part.get_expanded_tied_weights_keys()
                own.pop(target.removeprefix(f"{prefix}."), None)
                part._tied_weights_keys = own
    return heads
