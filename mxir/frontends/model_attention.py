"""The attentions that transformers asks for when it runs a checkpoint, from its configuration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from mxir.formats.checkpoints.settings import Settings
from mxir.formats.checkpoints.weights import Weights
from mxir.ops.attention.cases import Stated

_KEYS = 1024  # of the examples
_DECODERS = ("ForCausalLM", "LMHeadModel")
_GPT2_NAMES = {"hidden_size": "n_embd", "num_attention_heads": "n_head"}
_GGUF_NAMES = {
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "v_head_dim": "attention.value_length",
    "sliding_window": "attention.sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
}


def attentions_of(weights: Weights, dtype: str) -> Iterator[Stated]:
    """None, if the configuration names no heads. transformers/attention.py makes these calls."""
    config = _configuration(weights)
    if not (heads := config.get("num_attention_heads", int, 0)):
        return
    d = config.get("head_dim", int, 0) or config.get("hidden_size", int) // heads
    kv_heads = config.get("num_key_value_heads", int, heads)
    if unrotated := config.get("qk_nope_head_dim", int, 0):  # latent attention, once expanded
        d, kv_heads = unrotated + config.get("qk_rope_head_dim", int), heads
    plain = Stated(
        *(1, heads, kv_heads, 1, _KEYS, d, config.get("v_head_dim", int, d), dtype),
        causal=True,
        softcap=config.get("attn_logit_softcapping", float, 0) or None,
        sinks=any(name.endswith((".sinks", ".attn_sinks.weight")) for name in weights),
    )
    cached = replace(plain, lengths=True)
    yield from (plain, cached, replace(cached, mask="padding"))
    if config.get("use_sliding_window", bool, True) and config.get("sliding_window", int, 0):
        sliding = replace(cached, window=config.get("sliding_window", int))
        yield from (sliding, replace(sliding, mask="padding"))
    if not all(str(name).endswith(_DECODERS) for name in config.get("architectures", list, [])):
        yield from (replace(plain, causal=False, mask=mask) for mask in (None, "bool"))


def _configuration(weights: Weights) -> Settings:
    fields = weights.metadata
    if architecture := fields.get("general.architecture"):
        return Settings({x: fields.get(f"{architecture}.{y}") for x, y in _GGUF_NAMES.items()})
    fields = {**fields, **Settings(fields).section("text_config").fields}
    return Settings({x: fields.get(y) for x, y in _GPT2_NAMES.items()} | fields)
