"""Attention in float64, with NumPy, for checking kernels."""

from __future__ import annotations

import numpy as np

from mxir.ops.attention.operands import Operands
from mxir.runtime.launches import Array

_SCORES_AT_ONCE = 1 << 22


def reference(operands: Operands) -> Array:
    """The arrays must be on the host."""
    batch, heads, queries, _ = operands.q.shape
    result = np.zeros(operands.out.shape)
    for sequence, head in np.ndindex(batch, heads):
        kv_head = head // (heads // operands.k.shape[1])
        k, v = (_cached(operands, x, sequence, kv_head) for x in (operands.k, operands.v))
        step = max(1, _SCORES_AT_ONCE // max(1, len(k)))
        for first in range(0, queries, step):
            rows = np.arange(first, min(first + step, queries))
            result[sequence, head, rows] = _weights(operands, sequence, head, rows, k) @ v
    return result


def _cached(operands: Operands, cache: Array, sequence: int, kv_head: int) -> Array:
    """The keys or the values of one sequence, up to its length."""
    length = operands.keys if operands.lengths is None else operands.lengths[sequence]
    if operands.pages is None:
        return cache[sequence, kv_head, :length].astype(np.float64)
    entries, slots = np.divmod(np.arange(length), cache.shape[2])
    return cache[operands.pages[sequence, entries], kv_head, slots].astype(np.float64)


def _weights(operands: Operands, sequence: int, head: int, rows: Array, k: Array) -> Array:
    options, keys = operands.options, np.arange(len(k))
    scores = operands.scale * (operands.q[sequence, head, rows].astype(np.float64) @ k.T)
    if options.softcap is not None:
        scores = options.softcap * np.tanh(scores / options.softcap)
    if operands.mask is not None:
        mask = operands.mask[sequence, head, rows, : len(k)]
        is_flags = mask.dtype == bool
        scores = np.where(mask, scores, -np.inf) if is_flags else scores + mask.astype(np.float64)
    positions = rows[:, None] + len(k) - operands.q.shape[2]
    if options.causal:
        scores[keys > positions] = -np.inf
    if options.window is not None:
        scores[keys <= positions - options.window] = -np.inf
    sink = -np.inf if operands.sinks is None else float(operands.sinks[head])
    peak = scores.max(1, keepdims=True, initial=max(sink, np.finfo(np.float64).min))
    weights = np.exp(scores - peak)
    total = weights.sum(1, keepdims=True) + np.exp(sink - peak)
    return weights / np.where(total == 0, 1, total)
