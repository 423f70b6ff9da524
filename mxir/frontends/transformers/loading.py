"""`mxir.transformers.from_pretrained`."""

from __future__ import annotations

import copy
import functools
import glob
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from torch import Tensor

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.experts import expert_groups, stacked
from mxir.formats.checkpoints.files import shard_name
from mxir.formats.checkpoints.layers import FP8
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.checkpoints.weights import Weights, read_weights
from mxir.frontends.torch.holder import as_tensor, parts_of
from mxir.frontends.transformers.gguf_models import GgufModel
from mxir.frontends.transformers.quantizer import Layer, MxirConfig, empty_layer

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
# The layers quantise neither activations nor the cache.
_UNUSED = re.compile(r"\.((input|output)(_global)?|k|v|kv)_(scale|zero_point)$|\.activation_scale$")


@dataclass(frozen=True)
class _Deferred:
    """Like a slice of a safetensors file, it is read when transformers copies it to its device."""

    read: Callable[[], Any]
    is_float: bool

    def __getitem__(self, index: Any) -> Tensor:
        return as_tensor(self.read())[index]

    def is_floating_point(self) -> bool:
        return self.is_float


def from_pretrained(
    path: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    model_class: Any = None,
    target: str | None = None,
    **options: Any,
) -> Any:
    """A transformers model whose quantised layers are mxir's.

    path:        what `mxir.read_weights` takes, or a model's name on the Hugging Face Hub.
    gguf_file:   the file to take from that folder or model.
    model_class: by default the architecture that the configuration names.
    target:      as for `mxir.torch.Linear`.
    options:     those of transformers' `from_pretrained`, such as `dtype` and `device_map`.
    """
    if "quantization_config" in options:
        raise Error("the checkpoint says how it is quantised; pass no quantization_config")
    weights = read_weights(_local_path(path, gguf_file, options))
    config = copy.deepcopy(options.pop("config", None))
    if is_gguf := weights.path.suffix.lower() == ".gguf":
        file = GgufModel(weights, config)
        config, names, restored = file.config, file.names, file.restored
    else:
        config = config or _config_beside(weights)
        names = {name: name for name in weights if not _UNUSED.search(name)}
        restored = _as_it_is
    for holder in (config, config.get_text_config(decoder=True)):
        for name in ("quantization_config", "compression_config"):
            vars(holder).pop(name, None)
    _set_config_fields(config, options)

    generation = weights.path.with_name("generation_config.json")
    if not is_gguf and generation.exists() and "generation_config" not in options:
        options["generation_config"] = transformers.GenerationConfig.from_pretrained(
            generation.parent
        )
    if (dtype := options.pop("dtype", options.pop("torch_dtype", None))) in (None, "auto"):
        dtype = weights.dtype
    wants_report = options.pop("output_loading_info", False)
    may_mismatch = options.pop("ignore_mismatched_sizes", False)

    layers, state = _layers_and_state(weights, names, restored, target)
    model, report = _class_for(config, model_class).from_pretrained(
        None,
        config=config,
        state_dict=state,
        quantization_config=MxirConfig(layers),
        dtype=dtype,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    model.config.name_or_path = model.name_or_path = os.fspath(path)
    for name, found, wanted in sorted(() if may_mismatch else report["mismatched_keys"]):
        raise Error(
            f"the tensor {names.get(name, name)} has the shape {tuple(found)}, but the model's "
            f"configuration calls for {tuple(wanted)}"
        )
    if model_class is None:  # another class may have a new head, or none
        for name in sorted(report["missing_keys"]):
            raise Error(f"{weights.path} has no tensor for {name}")
        for name in sorted(report["unexpected_keys"] if is_gguf else ()):
            raise Error(f"the model has no place for {name} of {weights.path}")
    return (model, report) if wants_report else model


def _local_path(path: Any, gguf_file: str | None, options: dict[str, Any]) -> Path:
    """Takes the options that concern only the files."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a path or the name of a model, found {type(path).__name__}")
    hub = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
    inner = Path(options.pop("subfolder", ""), gguf_file or "")
    is_name = isinstance(path, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", path)
    if Path(path).exists() or not is_name or str(path).endswith((".gguf", ".safetensors")):
        return Path(path, inner)
    if gguf_file:
        shard = shard_name(inner)
        stem = glob.escape(str(inner.with_name(shard[0] if shard else inner.name)))
        hub["allow_patterns"] = [f"{stem}-?????-of-*.gguf" if shard else stem]
    else:
        hub["allow_patterns"] = [str(inner / x) for x in ("*.json", "*.safetensors")]
        hub["ignore_patterns"] = [str(inner / x) for x in ("*/*", "consolidated*")]
    try:
        return Path(huggingface_hub.snapshot_download(str(path), **hub), inner)
    except (OSError, ValueError) as error:
        raise Error(f"{path} is no file or folder, and cannot be downloaded: {error}") from error


def _as_it_is(name: str, tensor: Any) -> Any:
    return tensor


def _config_beside(weights: Weights) -> Any:
    if not weights.metadata:
        raise Error(f"there is no config.json beside {weights.path}; pass config")
    if Settings(weights.metadata).section("quantization_config").get("transform_config", dict, {}):
        raise Error(f"the transform_config of {weights.path} is not supported")
    try:
        return transformers.AutoConfig.from_pretrained(weights.path.parent, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise Error(
            f"transformers cannot use the config.json of {weights.path}: {error}"
        ) from error


def _set_config_fields(config: Any, options: dict[str, Any]) -> None:
    """transformers does so only with a configuration that it reads itself."""
    for name in options.keys() & vars(config).keys() - {"dtype"}:
        setattr(config, name, options.pop(name))


def _class_for(config: Any, wanted: Any) -> Any:
    """An Auto class would want to read the files itself."""
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    models = (x for x in named if hasattr(x, "from_pretrained") and hasattr(x, "forward"))
    wanted = wanted or next(models, transformers.AutoModelForCausalLM)
    if not hasattr(wanted, "_model_mapping"):
        return wanted
    if type(config) not in wanted._model_mapping:
        raise Error(f"{wanted.__name__} has no model for {config.model_type}; pass model_class")
    return wanted._model_mapping[type(config)]


def _layers_and_state(
    weights: Weights, names: dict[str, str], restored: Callable[[str, Any], Any], target: str | None
) -> tuple[dict[str, Layer], dict[str, Any]]:
    """`names` has the checkpoint's names by the model's."""

    quantised = set(weights.quantised)
    groups = {
        key: [names[member] for member in members]
        for key, members in expert_groups(x for x in names if names[x] in quantised).items()
    }
    grouped = {name for members in groups.values() for name in members}
    names = {key: x for key, x in names.items() if x not in grouped} | {x: x for x in groups}

    def read(name: str, is_outline: bool = False) -> Any:
        if name in groups:
            own = [weights.outline(x) if is_outline else weights[x] for x in groups[name]]
            return stacked(own, groups[name], is_outline)
        return restored(name, weights.outline(name) if is_outline else weights[name])

    def read_codes(name: str) -> Any:
        return parts_of(read(name))["codes"]

    layers, state = {}, {}
    for key, name in names.items():
        tensor = read(name, is_outline=True)
        if name not in quantised and name not in groups:
            if tensor.dtype.name in FP8:
                raise Error(f"the tensor {name} is {tensor.dtype}, but belongs to no linear layer")
            state[key] = _Deferred(functools.partial(read, name), "float" in tensor.dtype.name)
            continue
        bias, stem = None if name in groups else weights.bias_of(name), key.removesuffix("weight")
        layers[key] = empty_layer(name, tensor, bias and weights[bias], target)
        parts = parts_of(tensor)
        del parts["codes"]
        state |= {stem + part: as_tensor(x) for part, x in parts.items() if x is not None}
        state[stem + "codes"] = _Deferred(functools.partial(read_codes, name), is_float=False)
    return layers, state
