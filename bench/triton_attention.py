"""Causal attention as a Triton user would write it for speed, for lengths that fill its tiles."""

import triton
import triton.language as tl

from bench.triton_kernels import lines_of


@triton.jit
def blocks_of_keys(state, queries, k, v, blocks, factor, diagonal):
    """`k` and `v` are pointers to a block, with their steps. `diagonal` masks, if it is given."""
    (sums, weight, highest), (keys, k_step), (values, v_step) = state, k, v
    for block in range(blocks):
        scores = tl.dot(queries, tl.load(keys).T)
        if diagonal is not None:
            scores = tl.where(diagonal >= block * scores.shape[1], scores, -float("inf"))
        before, highest = highest, tl.maximum(highest, factor * tl.max(scores, 1))
        weights = tl.exp2(factor * scores - highest[:, None])
        decay = tl.exp2(before - highest)
        weight = decay * weight + tl.sum(weights, 1)
        sums = tl.dot(weights.to(queries.dtype), tl.load(values), decay[:, None] * sums)
        keys, values = keys + k_step, values + v_step
    return (sums, weight, highest), (keys, k_step), (values, v_step)


@triton.jit
def causal_attention(
    q,
    k,
    v,
    out,
    factor,
    head_pitch,
    q_pitch,
    k_pitch,
    v_pitch,
    tile_rows: tl.constexpr,
    tile_keys: tl.constexpr,
    d: tl.constexpr,
):
    """`factor` is the scale times log2(e). The result has the layout of `q`."""
    top, head = tl.program_id(0) * tile_rows, tl.program_id(1) * head_pitch
    tl.assume(top >= 0)
    tl.assume(head >= 0)
    rows, columns = tl.arange(0, tile_rows), tl.arange(0, tile_keys)
    queries = tl.load(lines_of(q + head, top + rows, q_pitch, d))
    keys = lines_of(k + head, columns, k_pitch, d), tile_keys * k_pitch
    values = lines_of(v + head, columns, v_pitch, d), tile_keys * v_pitch
    zeros = tl.zeros((tile_rows,), tl.float32)
    state = tl.zeros((tile_rows, d), tl.float32), zeros, zeros - float("inf")

    clear, edge = top // tile_keys, tl.cdiv(tile_rows, tile_keys)
    state, keys, values = blocks_of_keys(state, queries, keys, values, clear, factor, None)
    diagonal = rows[:, None] - columns[None, :]
    state, keys, values = blocks_of_keys(state, queries, keys, values, edge, factor, diagonal)
    result = state[0] / state[1][:, None]
    tl.store(lines_of(out + head, top + rows, q_pitch, d), result.to(queries.dtype))
