"""Random arguments of attention, and what it computes, in float64 and one query at a time."""

import ml_dtypes
import numpy as np
from support import aligned, exact, poisoned, random

import mxir


def random_heads(rng, batch, heads, kv_heads, queries, keys, d, dv=None, dtype="f2"):
    """Q, K and V."""
    shapes = (heads, queries, d), (kv_heads, keys, d), (kv_heads, keys, dv or d)
    return [aligned(random(rng, (batch, *shape), dtype)) for shape in shapes]


def spoiled_past(lengths, cache):
    spoiled = aligned(cache)
    for sequence, length in zip(spoiled, lengths, strict=True):
        sequence[:, length:] = np.nan
    return spoiled


def in_pages(rng, k, v, lengths, page_size):
    """K, V and `pages`. Two pages are spare, and the entries past a length are out of range."""
    batch, kv_heads, keys, _ = k.shape
    count = -(-keys // page_size)
    pages = rng.permutation(batch * count + 2)[2:].astype("i4").reshape(batch, count)
    pools = [poisoned((pages.size + 2, kv_heads, page_size, x.shape[3]), x.dtype) for x in (k, v)]
    for sequence, length in enumerate(lengths):
        entries, slots = np.divmod(np.arange(length), page_size)
        for pool, cache in zip(pools, (k, v), strict=True):
            pool[pages[sequence, entries], :, slots] = cache[sequence, :, :length].swapaxes(0, 1)
        pages[sequence, -(-length // page_size) :] = -7
    return *map(aligned, pools), pages


def attended(
    q, k, v, causal=False, scale=None, mask=None, window=None, softcap=None, sinks=None, lengths=None
):  # fmt: skip
    q, k, v = map(exact, (q, k, v))
    (batch, heads, queries, d), keys = q.shape, k.shape[2]
    masks = None if mask is None else np.broadcast_to(mask, (batch, heads, queries, keys))
    result = np.zeros((batch, heads, queries, v.shape[3]))
    for place in np.ndindex(batch, heads, queries):
        sequence, head, query = place
        length = keys if lengths is None else int(lengths[sequence])
        end = max(0, query + length - queries + 1) if causal else length
        seen = np.arange(max(0, end - window) if window else 0, end)
        matrix = sequence, head * k.shape[1] // heads
        scores = k[matrix][seen] @ q[place] * (d**-0.5 if scale is None else scale)
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if masks is not None:
            given = masks[place][seen]
            scores += np.where(given, 0, -np.inf) if given.dtype == bool else exact(given)
        scores = np.append(scores, -np.inf if sinks is None else float(sinks[head]))
        if scores.max() > -np.inf:
            weights = np.exp(scores - scores.max())
            result[place] = weights[:-1] @ v[matrix][seen] / weights.sum()
    return result


def assert_attended(got, q, k, v, **options):
    """The probabilities and the result are each rounded once."""
    expected, magnitudes = (attended(q, k, x, **options) for x in (v, abs(v)))
    precision = ml_dtypes.finfo(got.dtype)
    allowed = float(precision.eps) * (abs(expected) + magnitudes + float(precision.tiny))
    wrong = np.argwhere(~(abs(exact(got) - expected) <= allowed * (magnitudes > 0)))
    assert not len(wrong), f"{len(wrong)} of {got.size} differ, first at {wrong[0]}"


def run_and_check(chip, q, k, v, schedule=None, paged=None, **options):
    """`paged` is what `in_pages` made of K and V. It returns the plan."""
    *cache, pages = paged or (k, v, None)
    arrays = {x: options[x] for x in ("mask", "sinks", "lengths") if x in options}
    out = aligned(poisoned((*q.shape[:3], v.shape[3]), q.dtype))
    plan = mxir.plan_attention(
        q, *cache, pages=pages, out=out, target=chip, schedule=schedule, **options
    )
    plan(q, *cache, pages=pages, out=out, **arrays)
    assert_attended(out, q, k, v, **options)
    return plan
