import ctypes
import mmap

import numpy as np
import pytest
from mixtures import gated, mixture, random_mixture, values_of, weights_of
from ml_dtypes import bfloat16
from support import exact, poisoned, random, relative_error

import mxir

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.5e-2, "float32": 1e-4}


def assert_close(got, expected):
    assert relative_error(got, expected) < TOLERANCE[got.dtype.name]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("chip", ["gfx1201", slow("gfx942")])
def test_four_kernels_take_any_routing(chip, rng):
    *arrays, experts, weights = random_mixture(rng, 37, "f2")
    plan = mxir.plan_moe(*arrays, experts, weights, target=chip)
    assert [x.name for x in plan.kernels] == ["moe_sort", "moe_up", "moe_down", "moe_sum"]
    some_negative = np.where(rng.random(experts.shape) < 0.3, -experts - 1, experts)
    for chosen in (experts, np.full_like(experts, 3), some_negative, np.full_like(experts, -1)):
        factors, out = np.where(chosen < 0, np.nan, weights), poisoned((37, 64), "f2")
        workspace = np.full(plan.workspace_size, 0xFF, "u1")
        plan(*arrays, chosen, factors, out=out, workspace=workspace)
        assert_close(out, mixture(*arrays, chosen, weights))
    for sizes in ({"tokens": 1}, {"tokens": 5, "top": 0}, {"tokens": 9, "count": 256, "top": 8}):
        others = random_mixture(rng, dtype="f2", k=16, h=24, **sizes)
        assert_close(plan(*others), mixture(*others))


@pytest.mark.slow
def test_more_pairs_than_the_sort_takes_at_once(rng):
    arguments = random_mixture(rng, 700, "f2", count=256, top=3, k=16, h=16)
    arguments[4:] = np.asfortranarray(arguments[4] | 0xF9, "u1"), arguments[5].astype(float)
    assert_close(mxir.moe(*arguments, target="gfx1100"), mixture(*arguments))


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "index"), [("gfx1250", "i1"), ("gfx950", "i2"), ("sm_90", "i8")])
def test_one_token_takes_two_launches(chip, index, rng):
    x, *matrices, _, weights = random_mixture(rng, 1, bfloat16, "mxfp4", top=4)
    experts, weights[0, 1] = np.array([[4, -1, 0, 4]], index), np.nan
    plan = mxir.plan_moe(x, *matrices, experts, weights, target=chip)
    assert [kernel.name for kernel in plan.kernels] == ["moe_up", "moe_down"]
    assert_close(plan(x, *matrices, experts, weights), mixture(x, *matrices, experts, weights))
    with pytest.raises(mxir.Error, match="for a single token; make a new plan"):
        plan(x.repeat(2, 0), *matrices, experts.repeat(2, 0), weights.repeat(2, 0))


@pytest.mark.slow
def test_one_token_reads_only_its_own_experts(rng):
    """The others lie in memory that may not be read."""
    x, *matrices, _, weights = random_mixture(rng, 1, "f2", count=4, k=128, h=256)
    experts = np.uint32([[2, 0]])
    expected, guarded = mixture(x, *matrices, experts, weights), []
    for w in matrices:
        guarded.append(np.frombuffer(mmap.mmap(-1, w.nbytes), "f2").reshape(w.mT.shape).mT)
        guarded[-1][:] = w
        for unused in guarded[-1][1::2]:
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(unused.ctypes.data), 65536, 0)
    assert_close(mxir.moe(x, *guarded, experts, weights, target="gfx1201"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "format_", "dtype", "tokens"),
    [
        ("gfx1100", "int4_repacked", "f2", 1),
        ("gfx1201", "permutation", "f2", 6),
        ("gfx950", "dense", bfloat16, 200),
        ("gfx1201", "Q4_K", "f2", 1),
        ("gfx942", "nf4", bfloat16, 1),
        ("sm_90", "Q4_K", "f2", 3),
        ("sm_90", "mxfp4", bfloat16, 200),
    ],
)
def test_formats(chip, format_, dtype, tokens, rng):
    arguments = random_mixture(rng, tokens, dtype, format_, count=3, k=256, h=256, chip=chip)
    arguments[0] /= 8 if format_ == "Q4_K" else 1
    assert_close(mxir.moe(*arguments, "gelu", target=chip), mixture(*arguments, activation="gelu"))


@pytest.mark.slow
@pytest.mark.parametrize(("format_", "tokens"), [("mxfp4", 1), ("mxfp4", 11)])
def test_gpt_oss(format_, tokens, rng):
    x, _, _, down, *routing = random_mixture(rng, tokens, bfloat16, format_)
    both = weights_of(rng, format_, (5, 64, 192), bfloat16)
    x, bias, down_bias = x * 6, random(rng, (5, 192), "f4"), random(rng, (5, 64), bfloat16)
    options = {"interleaved": True, "gate_bias": bias, "down_bias": down_bias, "target": "gfx1201"}
    got = mxir.moe(x, both, None, down, *routing, "gpt_oss", **options)
    gate, up = (values_of(both)[..., first::2] for first in (0, 1))
    arguments = x, gate, up, down, *routing, (bias[:, ::2], bias[:, 1::2], down_bias)
    assert_close(got, mixture(*arguments, activation="gpt_oss", limit=7))
    assert relative_error(got, mixture(*arguments, activation="gpt_oss")) > 0.1


@pytest.mark.slow
def test_terms_are_added_in_f32_and_in_order(rng):
    """Each expert gives its bias. Only in this order does the 1 get lost and the 3 stay."""
    for tokens in (1, 3):
        x, gate, up, down, *_ = random_mixture(rng, tokens, "f2")
        bias = np.float32([2**26, 1, -(2**26), 3, 0])[:, None].repeat(64, 1)[[2, 0, 3, 1, 4]]
        routing = np.int32([[1, 3, 0, 2]] * tokens), np.ones((tokens, 4), "f2")
        got = mxir.moe(x * 0, gate, up, down, *routing, down_bias=bias, target="gfx1201")
        assert (got == 3).all()


@pytest.mark.slow
@pytest.mark.parametrize(("tokens", "launches"), [(1, 2), (37, 4)])
def test_any_experts_on_a_gpu_stay_inside_the_arrays(tokens, launches, hip, rng):
    x, *matrices, experts, weights = random_mixture(rng, tokens, "f2", top=6)
    arrays, factors = [mxir.GpuArray(x), *map(hip.array, matrices)], hip.array(weights)
    for _ in range(3):
        chosen = rng.choice([0, 2, 4, 5, -1, 2**31, 2**32 + 1, -(2**63), 2**63 - 1], experts.shape)
        on_gpu, hip.calls[:], hip.launches[:] = hip.array(chosen), [], []
        got = mxir.moe(*arrays, on_gpu, factors)
        assert len(hip.launches) == launches
        assert not [name for name in hip.calls if "Synchronize" in name or "Memcpy" in name]
        assert_close(got.numpy(), mixture(x, *matrices, chosen, weights))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "formats", "rows"),
    [
        ("gfx1100", ("dense", "dense"), 70),
        ("gfx1201", ("Q4_0", "Q4_0"), 9),
        ("gfx1201", ("int4", "dense"), 9),
        ("gfx1201", ("Q4_0", "Q8_0"), 1),
        ("gfx950", ("int4", "mxfp4"), 70),
        ("sm_90", ("int4", "Q8_0"), 20),
    ],
)
def test_a_dense_model_s_gate(chip, formats, rows, rng):
    x, bias = random(rng, (rows, 160), "f2"), random(rng, 72, "f2")
    gate, up = (weights_of(rng, format_, (160, 72), "f2", chip) for format_ in formats)
    plan = mxir.plan_gated_gemm(x, gate, up, up_bias=bias, limit=1, target=chip)
    assert len(plan.kernels) == 1
    products = exact(x) @ values_of(gate), exact(x) @ values_of(up) + bias
    assert_close(plan(x, gate, up, up_bias=bias), gated(*products, limit=1))


def test_gate_and_up_side_by_side(rng):
    x, both = random(rng, (3, 64), "f2"), weights_of(rng, "int4", (64, 48), "f2")
    products = np.split(exact(x) @ values_of(both), 2, 1)
    assert_close(mxir.gated_gemm(x, both, None, target="gfx1100"), gated(*products))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"experts": np.int32([[0, 1], [5, 1]])}, r"experts\[1, 0\] is 5, but there are only 5"),
        ({"experts": np.zeros((2, 2))}, "experts must be one of int8, .* not float64"),
        ({"experts": np.int32([0, 1])}, r"experts must have the shape \[2, top\]"),
        ({"weights": np.ones((2, 3), "f4")}, r"weights must have the shape \[2, 2\]"),
        ({"x": np.ones((2, 64), "i1")}, "x must be one of float16, bfloat16, float32, not"),
        ({"up": np.ones((5, 64, 95), "f2")}, r"up must have the shape \[5, 64, 96\]"),
        ({"down": np.ones((5, 64, 96), "f2")}, r"down must have the shape \[5, 96, 64\]"),
        ({"down": np.ones((5, 96, 64), "f4")}, "x and down: cannot multiply"),
        ({"down_bias": np.ones(64, "f2")}, r"down_bias must have the shape \[5, 64\]"),
        ({"up": None, "gate": np.ones((5, 64, 95), "f2")}, "so not 95 of them"),
        ({"up": None, "up_bias": np.ones((5, 48), "f2")}, "up_bias must be None"),
        ({"interleaved": True}, "up must be None"),
        ({"activation": None}, "unknown activation None"),
        ({"limit": np.nan}, "limit must be a positive number"),
        ({"out": np.ones((2, 64), "f4")}, "out must be float16"),
    ],
)
def test_refusals(change, message, rng):
    names = "x", "gate", "up", "down", "experts", "weights"
    arguments = dict(zip(names, random_mixture(rng, 2, "f2"), strict=True))
    with pytest.raises(mxir.Error, match=message):
        mxir.moe(**arguments | change, target="gfx1201")
