import itertools

import numpy as np
import pytest
from attentions import assert_attended, in_pages, random_heads, run_and_check, spoiled_past
from chips import FAMILIES
from ml_dtypes import bfloat16
from support import exact, poisoned, random, relative_error, sparse

import mxir

INDICES = [0, 1, 17, 300, -1, -(2**31), 2**31 - 1]


@pytest.mark.parametrize("chip", FAMILIES)
def test_one_kernel_takes_any_lengths(chip, rng):
    plan = run_and_check(chip, *random_heads(rng, 1, 2, 1, 131, 200, 32), causal=True)
    for sizes in ((2, 1, 1, 70, 1), (1, 3, 3, 150, 40), (1, 2, 2, 1, 129), (1, 1, 1, 3, 0)):
        arrays = random_heads(rng, *sizes, 32)
        assert_attended(plan(*arrays), *arrays, causal=True)
    with pytest.raises(mxir.Error, match="no argument 'windw'"):
        plan(*arrays, windw=3)


@pytest.mark.parametrize("chip", [pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES])
@pytest.mark.parametrize("page_size", [None, 16, 128])
def test_decoding_ignores_what_lies_past_a_length(chip, page_size, rng):
    q, *cache = random_heads(rng, 4, 6, 2, 1, 520, 64, dtype=bfloat16)
    lengths = np.int32([520, 0, 1, 257])
    k, v = (spoiled_past(lengths, x) for x in cache)
    paged = page_size and in_pages(rng, k, v, lengths, page_size)
    plan = run_and_check(chip, q, k, v, paged=paged, causal=True, lengths=lengths)
    assert (plan.schedule.packs_heads, len(plan.kernels)) == (True, 2)


@pytest.mark.slow
def test_a_block_that_reaches_past_the_last_page(rng):
    q, k, v = random_heads(rng, 1, 1, 1, 70, 48, 16)
    keys, values, pages = in_pages(rng, k, v, [48], 16)
    spare = [np.concatenate([poisoned(x[:1].shape, "f2"), x]) for x in (keys, values)]
    run_and_check("gfx1201", q, k, v, paged=(*spare, pages + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "d", "dv"),
    [(x, *y) for x in FAMILIES for y in ((128, 128), (256, 256))]
    + list(zip(itertools.cycle(FAMILIES), range(8, 256, 24), range(248, 0, -24))),
)
def test_head_sizes(chip, d, dv, rng):
    run_and_check(chip, *random_heads(rng, 1, 1, 1, 70, 150, d, dv), causal=True)


@pytest.mark.slow
@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize("queries", [2, 70])
def test_scores_far_apart(chip, queries, rng):
    """Integers, so that scores of 10^4 are exact. Along the keys they rise, fall or do neither."""
    q, k, v = random_heads(rng, 1, 3, 3, queries, 300, 16)
    q[:], k[:] = rng.integers(-2, 3, q.shape), rng.integers(-2, 3, k.shape)
    q[..., 0] = rng.choice([-64, 0, 1, 64], q.shape[:3])
    k[..., 0] = np.arange(300), np.arange(300)[::-1], rng.permutation(300)
    plan = mxir.plan_attention(q, k, v, scale=1, target=chip)
    for scale in (np.log(2), -np.log(2), 0):  # they become 1, -1 and 0 in base 2
        assert_attended(plan(q, k, v, scale=scale), q, k, v, scale=scale)


@pytest.mark.slow
def test_scores_of_ten_million(rng):
    q, k, v = random_heads(rng, 1, 1, 1, 70, 1, 16)
    scale = 1e7 / abs(exact(q) @ exact(k).mT).max()
    run_and_check("gfx1201", q, k, v, scale=scale)


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("hidden", [False, -np.inf])
def test_a_row_with_no_key_gives_zeros(radeon, queries, hidden, rng):
    arrays = random_heads(rng, 2, 2, 1, queries, 300, 16)
    mask = np.ones((2, 1, queries, 300), type(hidden))
    mask[0, :, ::3], mask[1, ..., :299] = hidden, hidden
    run_and_check(radeon, *arrays, mask=mask)


@pytest.mark.slow
def test_the_lowest_float_in_a_mask_is_a_number(rng):
    """transformers hides keys with it, and a row of nothing else is the mean of the values."""
    arrays = random_heads(rng, 1, 1, 1, 40, 70, 16)
    mask = np.where(rng.random((40, 70)) < 0.5, 0, np.finfo("f4").min).astype("f4")
    mask[3] = mask.min()
    run_and_check("gfx1201", *arrays, mask=mask)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1100", "gfx950", "sm_90"])
def test_hidden_blocks_are_not_read(chip, rng):
    """A mask alone would leave NaN in the sums, since the second dot multiplies it by zero."""
    q, k, v = random_heads(rng, 1, 1, 1, 70, 600, 16)
    spoiled = [np.where(np.arange(600)[:, None] < 384, np.nan, x) for x in (k, v)]
    options = {"causal": True, "window": 100}
    assert_attended(mxir.attention(q, *spoiled, target=chip, **options), q, k, v, **options)


def _with_heads_inside(x):
    return x.swapaxes(1, 2).copy().swapaxes(1, 2)


def _unaligned(x):
    return np.pad(x, [(0, 0)] * 3 + [(1, 2)], constant_values=np.nan)[..., 1:-2]


def _reversed(x):
    return x[::-1, ::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1, ::-1]


def _gibibytes_apart(x):
    far = sparse(x.shape, (1 << 32, x.shape[3], 1 << 24, 1), x.dtype)
    far[:] = x
    return far


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "queries"), [("gfx1201", 70), ("gfx950", 3), ("sm_90", 70)])
@pytest.mark.parametrize(
    "arrange", [_with_heads_inside, _unaligned, _reversed, _gibibytes_apart, np.asfortranarray]
)
def test_strides(chip, queries, arrange, rng):
    arrays = random_heads(rng, 2, 4, 2, queries, 140, 24)
    out = arrange(poisoned(arrays[0].shape, "f2"))
    assert mxir.attention(*map(arrange, arrays), causal=True, out=out, target=chip) is out
    assert_attended(out, *arrays, causal=True)


@pytest.mark.slow
@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize("seed", range(4))
def test_random_problems(chip, seed):
    rng = np.random.default_rng([seed, FAMILIES.index(chip)])

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    batch, kv_heads, queries = one_of(1, 2), one_of(1, 2), one_of(1, 1, 3, 16, 17, 64, 135)
    heads, keys, page_size = kv_heads * one_of(1, 2, 7), rng.integers(1, 400), one_of(0, 0, 16, 64)
    keys += -keys % (page_size or 1)
    d, dv = 8 * rng.integers(1, one_of(6, 17, 33), 2)
    dtype = one_of("f2", bfloat16)
    q, k, v = random_heads(rng, batch, heads, kv_heads, queries, keys, d, one_of(d, dv), dtype)
    mask = random(rng, [one_of(1, x) for x in (batch, heads, queries)] + [keys], "f4")
    optional = {
        "causal": True,
        "scale": rng.uniform(-0.3, 0.3),
        "mask": one_of(mask > -0.5, np.where(mask > -1, mask, -np.inf).astype(one_of(dtype, "f4"))),
        "window": rng.integers(1, 200),
        "softcap": rng.uniform(1, 30),
        "sinks": random(rng, heads, one_of(dtype, "f4")),
        "lengths": rng.integers(0, keys + 1, batch, "i4"),
    }
    options = {name: value for name, value in optional.items() if rng.random() < 0.4}
    options |= {"causal": True} if "window" in options else {}
    lengths = options.get("lengths", np.full(batch, keys))
    k, v = (spoiled_past(lengths, x) for x in (k, v))
    paged = page_size and in_pages(rng, k, v, lengths, page_size)
    run_and_check(chip, q, k, v, paged=paged, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["causal", "bool", "float"])
def test_it_agrees_with_pytorch(radeon, kind, rng):
    torch = pytest.importorskip("torch")
    q, k, v = map(torch.from_numpy, random_heads(rng, 2, 4, 2, 70, 70, 40, 24))
    numbers = torch.from_numpy(random(rng, (2, 1, 70, 70), "f8"))
    mask = {"causal": None, "bool": numbers > -1, "float": numbers}[kind]
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), mask, is_causal=mask is None, enable_gqa=True
    )
    got = mxir.attention(q, k, v, causal=mask is None, mask=mask, target=radeon)
    assert relative_error(got.numpy(), expected.numpy()) < 1e-3


@pytest.mark.slow
def test_a_growing_cache_needs_at_most_three_kernels(rng):
    q, k, v = random_heads(rng, 1, 8, 2, 1, 40_000, 16)
    lengths = {*range(1, 20), *np.geomspace(20, 40_000, 60).astype(int)}
    plans = (mxir.plan_attention(q, k[:, :, :x], v[:, :, :x], causal=True) for x in lengths)
    assert len({kernel.hsaco for plan in plans for kernel in plan.kernels}) == 3


@pytest.mark.slow
def test_any_indices_on_a_gpu_stay_inside_the_arrays(hip, rng):
    """The checker would find a stray access. The first sequence's indices stay valid."""
    q, k, v = random_heads(rng, 4, 2, 1, 1, 288, 16)
    *pools, pages = in_pages(rng, k, v, lengths := np.full(4, 288, "i4"), 16)
    arrays = [mxir.GpuArray(x) for x in (q, *pools)]
    for _ in range(3):
        lengths[1:], pages[1:] = rng.choice(INDICES, 3), rng.choice(INDICES, pages[1:].shape)
        indices, hip.calls[:] = {"lengths": hip.array(lengths), "pages": hip.array(pages)}, []
        got = mxir.attention(*arrays, causal=True, **indices)
        assert not [name for name in hip.calls if "Synchronize" in name or "Memcpy" in name]
        assert_attended(got.numpy()[:1], q[:1], k[:1], v[:1], causal=True)


def zeros(*shape, dtype="f2"):
    return np.zeros(shape, dtype)


PAGED = {"k": zeros(3, 2, 16, 16), "v": zeros(3, 2, 16, 16)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": zeros(2, 4, 3, 16, dtype="f4")}, "q must hold float16 or bfloat16, not float32"),
        ({"v": zeros(2, 2, 5, 16, dtype=bfloat16)}, "v must hold float16, as q does"),
        ({"q": zeros(4, 3, 16)}, r"q must be \[batch, heads, Lq, D\]"),
        ({"k": None}, "k must be an array"),
        ({"k": zeros(2, 2, 5, 24)}, "k has the head size 24, but q has 16"),
        ({"k": zeros(1, 2, 5, 16)}, "k has a batch of 1"),
        ({"v": zeros(2, 2, 6, 16)}, "v has the shape"),
        ({"v": zeros(2, 2, 5, 12)}, "head size of v must be a multiple of 8"),
        ({"v": zeros(2, 2, 5, 264)}, "from 8 to 256, not 264"),
        ({"k": zeros(2, 3, 5, 16), "v": zeros(2, 3, 5, 16)}, "do not divide the 4 of q"),
        ({"mask": zeros(3, 4)}, "mask has the shape"),
        ({"mask": zeros(3, 5, dtype="i4")}, "mask must hold bool"),
        ({"sinks": zeros(2)}, r"sinks must be \[heads\]"),
        ({"window": 4}, "window needs causal"),
        ({"window": 0, "causal": True}, "window must be a positive integer"),
        ({"scale": np.nan}, "scale must be a number"),
        ({"softcap": 0}, "softcap must be a number"),
        ({"softcap": 1e6}, "softcap must be a number from 1e-30 to 1e4"),
        ({"lengths": np.int64([1, 2])}, "lengths must hold int32"),
        ({"lengths": np.int32([5, 6])}, r"lengths\[1\] is 6, but must be from 0 to 5"),
        ({"lengths": np.int32([-1, 5])}, r"lengths\[0\] is -1"),
        ({"pages": np.int32([[0], [1]])}, "power of two from 16, not 5"),
        (PAGED | {"pages": np.int32([[0, 1], [2, 3]])}, r"pages\[1, 1\] is 3, but k has 3 pages"),
    ],
)
def test_refusals_leave_out_alone(change, message):
    arguments = {"q": zeros(2, 4, 3, 16), "k": zeros(2, 2, 5, 16), "v": zeros(2, 2, 5, 16)}
    out = poisoned((2, 4, 3, 16), "f2")
    with pytest.raises(mxir.Error, match=message):
        mxir.attention(**arguments | change, out=out)
    assert np.isnan(out).all()


def test_the_result_overlaps_no_operand():
    q, k = zeros(1, 1, 3, 16), zeros(1, 1, 5, 16)
    with pytest.raises(mxir.Error, match="out overlaps k"):
        mxir.attention(q, k, k.copy(), out=k[:, :, 2:])
