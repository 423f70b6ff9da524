"""The kernels of docs/kernels.md in Triton, with the same tiles, and as short as we can make them."""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-3.4e38)


@triton.jit
def softmax(x, y, height, width, x_pitch, y_pitch):
    rows = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    peak, total = tl.full((8, 1), LOWEST, tl.float32), tl.zeros((8, 1), tl.float32)
    for column in range(0, width, 64):
        columns = column + tl.arange(0, 64)[None, :]
        mask = (rows < height) & (columns < width)
        scores = tl.load(x + rows * x_pitch + columns, mask, -float("inf"))
        top = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        total = total * tl.exp(peak - top) + tl.sum(tl.exp(scores - top), 1, keep_dims=True)
        peak = top
    for column in range(0, width, 64):
        columns = column + tl.arange(0, 64)[None, :]
        mask = (rows < height) & (columns < width)
        scores = tl.load(x + rows * x_pitch + columns, mask)
        tl.store(y + rows * y_pitch + columns, tl.exp(scores - peak) / total, mask)


@triton.jit
def gemm(a, b, d, m, n, k, a_pitch, b_pitch, d_pitch):
    rows = tl.program_id(0) * 256 + tl.arange(0, 256)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    acc = tl.zeros((256, 128), tl.float32)
    for start in range(0, k, 64):
        ks = start + tl.arange(0, 64)
        lhs = tl.load(a + rows * a_pitch + ks[None, :], (rows < m) & (ks[None, :] < k), 0)
        rhs = tl.load(b + ks[:, None] * b_pitch + columns, (ks[:, None] < k) & (columns < n), 0)
        acc = tl.dot(lhs, rhs, acc)
    tl.store(d + rows * d_pitch + columns, acc, (rows < m) & (columns < n))


@triton.jit
def attention(q, k, v, o, scale, length, head_pitch, pitch):
    row, lanes = tl.program_id(1) * 64, tl.arange(0, 64)
    rows, head = row + lanes[:, None], tl.program_id(0) * head_pitch + lanes[None, :]
    queries = tl.load(q + head + rows * pitch, rows < length, 0)
    peak, total = tl.full((64, 1), LOWEST, tl.float32), tl.zeros((64, 1), tl.float32)
    acc = tl.zeros((64, 64), tl.float32)
    for key in range(0, row + 64, 64):
        keys = key + lanes[:, None]
        scores = tl.dot(queries, tl.load(k + head + keys * pitch, keys < length, 0).T) * scale
        scores = tl.where(key + lanes[None, :] <= rows, scores, -float("inf"))
        top = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp2(scores - top), tl.exp2(peak - top)
        values = tl.load(v + head + keys * pitch, keys < length, 0)
        acc = tl.dot(weights.to(tl.float16), values, acc * decay)
        peak, total = top, total * decay + tl.sum(weights, 1, keep_dims=True)
    tl.store(o + head + rows * pitch, acc / total, rows < length)


@triton.jit
def grouped_gemm(x, w, order, ends, y, n, k, x_pitch, w_step, w_pitch, y_pitch):
    expert, columns = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    end, w = tl.load(ends + expert), w + expert * w_step + columns
    for first in range(tl.load(ends + expert - 1, expert > 0, 0), end, 64):
        places = first + tl.arange(0, 64)[:, None]
        rows, acc = tl.load(order + places, places < end, 0), tl.zeros((64, 64), tl.float32)
        for start in range(0, k, 32):
            ks = start + tl.arange(0, 32)
            lhs = tl.load(x + rows * x_pitch + ks[None, :], ks[None, :] < k, 0)
            rhs = tl.load(w + ks[:, None] * w_pitch, (ks[:, None] < k) & (columns < n), 0)
            acc = tl.dot(lhs, rhs, acc)
        tl.store(y + rows * y_pitch + columns, acc, (places < end) & (columns < n))
