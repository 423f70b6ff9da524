"""What a language model needs beyond GEMM, written with nothing but the public builder."""

import functools

import numpy as np
import pytest
from support import aligned, poisoned, random, relative_error
from tile_runs import access_bits, on_every_family

import mxir
from mxir import tile

GARBAGE = np.int32([-1, -(2**31), 2**31 - 1, 2**30, 12345])
INDICES = tile.array("i32", (None,), (1,), compact=True)


def halves(rank):
    strides = (None,) * (rank - 1) + (1,)
    return tile.array("f16", (None,) * rank, strides, align=16, multiple=8, compact=True)


@pytest.mark.slow
def test_a_gemm_whose_store_has_a_mask_and_rounds(rng):
    @tile.kernel(a=halves(2), b=halves(2), d=halves(2))
    def gemm(a, b, d):
        row, column = tile.workgroup_id(0) * 256, tile.workgroup_id(1) * 128

        def step(k, acc):
            return tile.dot(a.load((row, k), (256, 64)), b.load((k, column), (64, 128)), acc)

        acc = tile.loop(0, a.size(1), 64, step, tile.full((256, 128), 0, "f32"), prefetch=True)
        d.store(acc, (row, column), mask=tile.iota((256, 128), 0) < 200)

    a, b = (aligned(rng.integers(-3, 4, x).astype("float16")) for x in ((256, 136), (136, 128)))
    kernel, d = (
        mxir.compile(gemm, target="gfx1201", waves=8),
        aligned(poisoned((256, 128), "float16")),
    )
    mxir.launch(kernel, 1, a, b, d)
    np.testing.assert_array_equal(d, np.where(np.arange(256)[:, None] < 200, a @ b, np.nan))
    assert access_bits(kernel, "store") == {128}


@functools.cache
def grouped_gemm(chip, m=32, n=64, k=32, waves=None):
    """Rows `ends[e - 1]` to `ends[e] - 1` of y are those rows of `x[tokens]` times `w[e].T`."""

    @tile.kernel(x=halves(2), tokens=INDICES, w=halves(3), ends=INDICES, y=halves(2))
    def grouped(x, tokens, w, ends, y):
        column = tile.workgroup_id(1) * n

        def end_of(expert, start):
            return ends[expert].minimum(y.size(0)).maximum(start)

        def is_later(state):
            expert, start, number = state
            return (expert < ends.size(0)) & (start + number * m >= end_of(expert, start))

        def skip(state):
            expert, start, number = state
            end = end_of(expert, start)
            return expert + 1, end, number - (end - start + m - 1) // m

        expert, start, number = tile.while_loop(is_later, skip, (0, 0, tile.workgroup_id(0)))
        first = start + number * m

        def multiply():
            rows = tokens.load((first,), (m,))

            def step(depth, acc):
                weights = w[expert].T.load((depth, column), (k, n))
                return tile.dot(x.load((rows, depth), (m, k)), weights, acc)

            acc = tile.loop(0, x.size(1), k, step, tile.full((m, n), 0, "f32"), prefetch=True)
            is_own = first + tile.iota((m, 1), 0) < end_of(expert, start)
            y.store(acc, (first, column), mask=is_own)

        tile.when(expert < ends.size(0), multiply)

    return mxir.compile(grouped, target=chip, waves=waves)


def run_grouped_gemm(rng, chip, tokens, ends):
    x, w = (
        aligned(rng.integers(-3, 4, s).astype("float16")) for s in ((50, 72), (len(ends), 80, 72))
    )
    y = aligned(poisoned((len(tokens), 80), "float16"))
    mxir.launch(grouped_gemm(chip), (len(tokens) // 32 + len(ends), 2), x, tokens, w, ends, y)
    return x, w, y


@on_every_family
def test_a_grouped_gemm_with_ragged_groups_and_gathered_rows(rng, chip):
    tokens, ends = rng.integers(0, 50, 120).astype("int32"), np.int32([0, 1, 70, 70, 102, 113])
    x, w, y = run_grouped_gemm(rng, chip, tokens, ends)
    experts = np.searchsorted(ends, np.arange(113), side="right")
    np.testing.assert_array_equal(y[:113], np.einsum("tk,tnk->tn", x[tokens[:113]], w[experts]))
    assert np.isnan(y[113:]).all()
    assert 128 in access_bits(grouped_gemm(chip), "load") and not grouped_gemm(chip).report.notes


@pytest.mark.slow
@on_every_family
def test_a_grouped_gemm_survives_garbage(rng, chip):
    _, _, y = run_grouped_gemm(rng, chip, np.tile(GARBAGE, 8), GARBAGE)
    assert (y == 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "floor"), [("gfx1100", 32), ("gfx1201", 16)])
def test_gathered_rows_cost_the_main_loop_nothing(chip, floor):
    report = grouped_gemm(chip, 256, 128, 64, waves=8).report
    assert report.loop.cyc <= 1.02 * floor and report.spills == report.bank_conflicts == 0


@functools.cache
def paged_attention(chip, page=16, depth=32):
    """Causal, where the last query is the last key's. A workgroup takes 32 queries of one head."""
    pages = tile.array("i32", (None, None), (None, 1))

    @tile.kernel(q=halves(4), k=halves(4), v=halves(4), lengths=INDICES, pages=pages, o=halves(4))
    def attention(q, k, v, lengths, pages, o):
        sequence, head, row = tile.workgroup_id(0), tile.workgroup_id(1), tile.workgroup_id(2) * 32
        kv_head = head // (q.size(1) // k.size(1))
        length = lengths[sequence].maximum(0).minimum(pages.size(1) * page)
        places = length - q.size(2) + row + tile.iota((32, 1), 0)
        queries = q[sequence, head].load((row, 0), (32, depth))

        def step(key, carried):
            peak, total, acc = carried
            origin = pages[sequence, key // page], kv_head, 0, 0
            is_there = key + tile.iota((page, 1), 0) < length
            keys, values = (x.load(origin, (page, depth), mask=is_there) for x in (k, v))
            scores = tile.dot(queries, keys.T) * depth**-0.5
            scores = scores.where(key + tile.iota((1, page), 1) <= places, -np.inf)
            top = peak.maxnum(scores.reduce(1, "maxnum"))
            weights, decay = tile.exp(scores - top), tile.exp(peak - top)
            acc = tile.dot(weights.astype("f16"), values, acc * decay)
            return top, total * decay + weights.reduce(1), acc

        zeros = tile.full((32, 1), 0, "f32")
        start = zeros - 3e38, zeros, tile.full((32, depth), 0, "f32")
        stop = length.minimum(length - q.size(2) + row + 32)
        with tile.fastmath():
            _, total, acc = tile.loop(0, stop, page, step, start, prefetch=True)
        o[sequence, head].store((acc / total).where(total > 0, 0), (row, 0))

    return mxir.compile(attention, target=chip)


@pytest.mark.slow
@on_every_family
def test_a_paged_causal_attention(rng, chip):
    """What lies past a length is NaN or garbage, and some queries come before the first key."""
    lengths, pages = np.int32([70, 21]), rng.permutation(12)[:10].reshape(2, 5).astype("int32")
    q, k, v = (aligned(random(rng, s, "float16")) for s in ((2, 4, 40, 32), *[(12, 2, 16, 32)] * 2))
    expected = np.zeros(q.shape)
    for b, length in enumerate(lengths):
        keys, values = (
            np.hstack(x[pages[b]]).repeat(2, 0)[:, :length].astype(float) for x in (k, v)
        )
        weights = np.tril(np.exp(q[b] @ keys.mT / 32**0.5), length - 40)
        expected[b] = weights @ values / np.maximum(weights.sum(-1, keepdims=True), 1e-30)
        for x in (k, v):
            x[pages[b, length // 16], :, length % 16 :] = np.nan
    pages[1, 2:] = GARBAGE[:3]

    o = aligned(poisoned(q.shape, "float16"))
    mxir.launch(paged_attention(chip), (2, 4, 2), q, k, v, lengths, pages, o)
    assert relative_error(o, expected) < 1e-3
    assert not any("prefetch" in note for note in paged_attention(chip).report.notes)

    mxir.launch(
        paged_attention(chip), (2, 4, 2), q, k, v, GARBAGE[1:3], np.tile(GARBAGE, (2, 1)), o
    )
    assert (o == 0).all()
