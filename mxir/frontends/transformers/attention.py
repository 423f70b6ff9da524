"""The attention implementation "mxir" of transformers.

transformers makes one mask for all layers of a kind, and models may read or change it. So the mask
here is SDPA's own: `None`, or booleans. A causal one also carries a `_Causal`, which lets the
kernel skip what is hidden. A mask that has lost that is slower, but means the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.utils import is_tracing

from mxir.dialects.errors import Error
from mxir.frontends.torch import attention as _op  # noqa: F401 (it registers the op)
from mxir.frontends.torch.layer import Linear

NAME = "mxir"


class _Causal(NamedTuple):
    """A mask in the terms of `mxir.attention`."""

    window: int | None = None
    lengths: Tensor | None = None  # how much of the cache is filled
    padding: Tensor | None = None  # [batch, 1, 1, keys]


def _mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    **options: Any,
) -> Tensor | None:
    sizes = {"batch_size": batch_size, "q_length": q_length, "kv_length": kv_length}
    mask = masking_utils.sdpa_mask(
        **sizes,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        attention_mask=attention_mask,
        **options,
    )
    window, filled = _sliding_window(options), q_offset + q_length - kv_offset
    is_causal = window is not None or mask_function is masking_utils.causal_mask_function
    if mask is None:
        return None

    mask = mask.contiguous()  # or `generate` would make a copy
    lengths = mask.new_zeros(batch_size, dtype=torch.int32)  # always, for fewer kinds of kernel
    if is_causal and (isinstance(filled, Tensor) or filled <= kv_length):
        padding = None
        if attention_mask is not None and not _pads_nothing(attention_mask, q_offset + q_length):
            whole = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
            padding = whole[:, None, None, kv_offset : kv_offset + kv_length]
        mask.mxir_causal = _Causal(window, lengths + filled, padding)
    elif q_length == 1:  # which `causal` hides nothing from
        mask.mxir_causal = _Causal(None, lengths + kv_length, mask[:, :1])
    return mask


def _sliding_window(options: dict[str, Any]) -> int | None:
    """Of a plain causal mask. transformers allows the skip only where nothing is laid over it.

    It also forbids it when it decodes with a static cache, which is then no longer than the window.
    """
    size, config = options.get("local_size"), options.get("config")
    is_sliding = size == getattr(config, "sliding_window", None)
    is_chunked = size == getattr(config, "attention_chunk_size", None)
    return size if is_sliding and not is_chunked and options.get("allow_is_causal_skip") else None


def _pads_nothing(attention_mask: Tensor, tokens: int | Tensor) -> bool:
    """Asking waits for the GPU, which a graph must not."""
    if is_tracing(attention_mask):
        return False
    return int(attention_mask[:, : int(tokens)].sum()) == len(attention_mask) * int(tokens)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    if dropout:
        raise Error("mxir's attention has no dropout; call model.eval()")
    if len(query) == 1:  # such as learned queries
        query = query.expand(len(key), -1, -1, -1)
    causal, mask = getattr(attention_mask, "mxir_causal", None), attention_mask
    if causal is not None:
        mask = causal.padding
    elif mask is None and (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        # As for SDPA, one query sees every key, and several are aligned with the first keys.
        queries, keys = query.shape[2], key.shape[2]
        if queries > keys:
            mask = query.new_ones((queries, keys), dtype=torch.bool).tril()
        else:
            causal, keys = _Causal(), keys if queries == 1 else queries
            key, value = key[:, :, :keys], value[:, :, :keys]
    if position_bias is not None:
        mask = _with_bias(mask, position_bias[..., : key.shape[2]])
    result = torch.ops.mxir.attention(
        *(query, key, value, mask, s_aux),
        lengths=None if causal is None else causal.lengths,
        causal=causal is not None,
        scale=scaling,
        window=None if causal is None else causal.window,
        softcap=softcap,
        transposed=True,
        target=next((x.target for x in module.children() if isinstance(x, Linear)), None),
    )
    return result, None


def _with_bias(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _mask)
