"""How llama.cpp's converter names and rearranges the tensors of a transformers model."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import shards_of
from mxir.formats.checkpoints.weights import Weights
from mxir.formats.gguf import GgufTensor

_ROPE_FACTORS = "rope_freqs.weight"
_OUTSIDE_BLOCKS = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
_IN_A_BLOCK = {
    "attn_norm": "input_layernorm",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in ("q", "k", "v", "qkv")},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
}


@dataclass(frozen=True)
class _Architecture:
    names: dict[str, str] = field(default_factory=dict)  # that differ from `_IN_A_BLOCK`
    interleaves_heads: bool = False  # row i of each half of a head of Q and K is row 2i or 2i + 1
    norm_offset: int = 0  # that was added to the weights of its norms
    layers_at_27b: int | None = None  # that size scales its queries by hidden_size / heads


_GEMMA_NAMES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_EXPERT_NAMES = {
    "ffn_gate_inp": "mlp.gate",
    **{f"ffn_{x}_exps": f"mlp.experts.{x}_proj" for x in ("gate", "up", "down")},
}
_ARCHITECTURES = {
    "llama": _Architecture(interleaves_heads=True),
    "qwen2": _Architecture(),
    "qwen3": _Architecture(),
    "qwen3moe": _Architecture(_EXPERT_NAMES),
    "phi3": _Architecture({"ffn_up": "mlp.gate_up_proj"}),
    "gemma2": _Architecture(_GEMMA_NAMES, norm_offset=1, layers_at_27b=46),
    "gemma3": _Architecture(_GEMMA_NAMES, norm_offset=1, layers_at_27b=62),
}


class GgufModel:
    """A GGUF file as the checkpoint of a transformers model."""

    def __init__(self, weights: Weights, config: Any | None) -> None:
        self._weights, self._name = weights, weights.metadata.get("general.architecture")
        if self._name not in _ARCHITECTURES:
            raise Error(
                f"{weights.path} has the architecture {self._name!r}; mxir loads GGUF files of "
                f"{', '.join(_ARCHITECTURES)}"
            )
        self._architecture = _ARCHITECTURES[self._name]
        self.names = {self._renamed(name): name for name in weights if name != _ROPE_FACTORS}
        self.config = config or self._config()

    def _renamed(self, name: str) -> str:
        stem, _, ending = name.rpartition(".")
        if stem in _OUTSIDE_BLOCKS:
            return f"{_OUTSIDE_BLOCKS[stem]}.{ending}"
        match, known = (
            re.fullmatch(r"blk\.(\d+)\.(\w+)", stem),
            _IN_A_BLOCK | self._architecture.names,
        )
        if not match or match[2] not in known:
            raise Error(f"mxir knows no place for the tensor {name} in a model of {self._name}")
        return f"model.layers.{match[1]}.{known[match[2]]}.{ending}"

    def restored(self, name: str, tensor: Any) -> Any:
        """The tensor that has this name in the file, as transformers wants it."""
        if name.endswith("norm.weight") and self._architecture.norm_offset:
            return tensor - self._architecture.norm_offset
        if not self._architecture.interleaves_heads or not re.search(r"\.attn_[qk]\.", name):
            return tensor
        is_query, rows = ".attn_q." in name, tensor.shape[0]
        heads = self.config.num_attention_heads if is_query else self.config.num_key_value_heads
        if rows % (2 * heads):
            raise Error(f"the tensor {name} has {rows} rows, which do not make {heads} heads")
        order = np.arange(rows).reshape(heads, -1, 2).mT.ravel()
        is_quantised = isinstance(tensor, GgufTensor)
        return GgufTensor(tensor.data[order], tensor.type) if is_quantised else tensor[order]

    def _config(self) -> Any:
        """What transformers makes of the metadata, and what it leaves out."""
        first = shards_of(self._weights.path)[0]
        try:
            config = transformers.AutoConfig.from_pretrained(first.parent, gguf_file=first.name)
        except (LookupError, OSError, ValueError) as error:
            raise Error(f"transformers cannot use the metadata of {first}: {error}") from error
        config.tie_word_embeddings = "output.weight" not in self._weights  # in any shard
        config.vocab_size = self._weights["token_embd.weight"].shape[0]
        if size := self._setting("attention.key_length"):
            config.head_dim = size
        if size := self._setting("expert_feed_forward_length"):
            config.moe_intermediate_size, config.norm_topk_prob = size, True
        if config.num_hidden_layers == self._architecture.layers_at_27b:
            config.query_pre_attn_scalar = config.hidden_size // config.num_attention_heads
        rope = config.rope_parameters.get("full_attention", config.rope_parameters)
        rope |= self._rope_scaling()
        if _ROPE_FACTORS in self._weights:
            _scale_as_llama_3(config, self._weights[_ROPE_FACTORS])
        return config

    def _setting(self, key: str, default: Any = None) -> Any:
        return self._weights.metadata.get(f"{self._name}.{key}", default)

    def _rope_scaling(self) -> dict[str, Any]:
        factor = self._setting("rope.scaling.factor") or self._setting("rope.scale_linear") or 1
        kind = self._setting("rope.scaling.type", "linear")
        if kind == "none" or factor == 1:
            return {}
        if kind == "linear":
            return {"rope_type": kind, "factor": factor}
        if kind == "yarn" and (length := self._setting("rope.scaling.original_context_length")):
            return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": length}
        raise Error(f"{self._weights.path} scales RoPE by {kind!r}; pass the model's config")


def _scale_as_llama_3(config: Any, divisors: Any) -> None:
    """GGUF has only what that rule divides each frequency by."""
    config.rope_parameters |= {
        "rope_type": "llama3",
        "factor": float(divisors.max()),
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
    scaled = ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()
    plain = config.rope_parameters["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
    if divisors.shape != scaled.shape or not np.allclose(plain / scaled, divisors, rtol=1e-3):
        raise Error(f"the tensor {_ROPE_FACTORS} is not that of Llama 3; pass the model's config")
