import numpy as np
import pytest
from chips import FAMILIES, RADEON
from mixtures import grouped, weights_of
from ml_dtypes import bfloat16
from scaled_tensors import scaled_tensor
from support import poisoned, random, relative_error

import mxir

GROUPS = {
    "ragged": [3, 0, 70, 1, 0, 33, 17],
    "all on the first": [124, 0, 0, 0],
    "all on the last": [0, 0, 0, 124],
    "all empty": [0, 0, 0],
    "whole tiles": [64, 32, 16],
    "a row each": [1] * 124,
    "256 experts": [0] * 120 + [2, 0, 1] * 40 + [0] * 15 + [4],
    "no experts": [],
}
FORMATS = [
    *("rows", "int2", "int4", "int4_repacked", "int8", "g_idx", "permutation", "mxfp4", "mxfp6"),
    *("nvfp4", "nf4", "scaled_e4m3", "scaled_int8", "fp8_blocks", "Q4_K", "Q6_K_repacked"),
]


def ends_of(counts):
    return np.cumsum(counts, dtype=np.int32)


def problem(rng, counts, format_="dense", dtype="f2", k=72, n=40, spare=0, chip=None):
    w = weights_of(rng, format_, (len(counts), k, n), dtype, chip)
    return random(rng, (sum(counts) + spare, k), dtype), w, ends_of(counts)


@pytest.mark.parametrize("chip", [*RADEON, "gfx950", "sm_90"])
def test_one_kernel_takes_any_groups(chip, rng):
    plan = mxir.plan_grouped_gemm(*problem(rng, GROUPS["ragged"]), target=chip)
    assert (len(plan.kernels), plan.workspace_size) == (1, 0)
    for name, counts in GROUPS.items():
        x, w, ends = problem(rng, counts, spare=37)
        expected, used, out = grouped(x, w, ends), sum(counts), poisoned((len(x), 40), "f2")
        x[used:] = np.nan
        assert relative_error(plan(x, w, ends), expected) < 1e-3, name
        assert plan(x, w, ends, out=out) is out
        assert relative_error(out[:used], expected[:used]) < 1e-3, name
        assert np.isnan(out[used:]).all(), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format_", "chip", "counts"),
    [
        (format_, FAMILIES[number % len(FAMILIES)], [19, 0, 40] if number % 5 else [1, 0, 0, 1, 0])
        for number, format_ in enumerate(FORMATS)
    ],
)
def test_formats_with_a_bias_and_an_activation(format_, chip, counts, rng):
    x, w, ends = problem(rng, counts, format_, bfloat16, k=256, n=48, chip=chip)
    bias = random(rng, (len(counts), 48), "f4")
    got = mxir.grouped_gemm(x, w, ends, bias=bias, activation="gelu", out_dtype="f32", target=chip)
    assert relative_error(got, grouped(x, w, ends, bias, "gelu")) < 5e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "format_", "schedule"),
    [
        ("gfx1100", "dense", mxir.Schedule((128, 64, 64), (2, 2), stagger=4, group_rows=2)),
        ("gfx1201", "int4", mxir.Schedule((96, 64, 64), (2, 2), dies=2)),
        ("sm_90", "mxfp4", mxir.Schedule((128, 64, 128), (1, 4), lds_buffers=2)),
    ],
)
def test_the_last_rows_of_a_group_take_a_flatter_tile(chip, format_, schedule, rng):
    x, w, ends = problem(rng, [129, 64, 65, 193, 32, 33], format_, bfloat16, k=288, n=72)
    plan = mxir.plan_grouped_gemm(x, w, ends, out_dtype="f32", target=chip, schedule=schedule)
    assert "tail" in plan.kernels[0].mlir
    assert relative_error(plan(x, w, ends), grouped(x, w, ends)) < 1e-2


@pytest.mark.slow
def test_other_types_and_strides(rng):
    counts, options = [9, 0, 30], {"target": "gfx1201"}
    ends = ends_of(counts).repeat(2)[::2]
    x, w = random(rng, (39, 50), "i1"), random(rng, (3, 50, 21), "i1")
    assert (mxir.grouped_gemm(x, w, ends, **options) == grouped(x, w, ends)).all()
    x, w = random(rng, (39, 50), "f2", "c"), random(rng, (3, 50, 21), "f2")[::-1]
    out = poisoned((21, 39), "f4").T
    mxir.grouped_gemm(x, w, ends, out=out, **options)
    assert relative_error(out, grouped(x, w, ends)) < 1e-5
    x = scaled_tensor(rng, (39, 256), "e4m3", (1, 128))[0]
    w = scaled_tensor(rng, (3, 40, 256), "e4m3", (128, 128))[0].T
    assert relative_error(mxir.grouped_gemm(x, w, ends, **options), grouped(x, w, ends)) < 1e-4


@pytest.mark.slow
def test_empty_sizes(rng):
    x, w, ends = problem(rng, [2, 3], k=0, spare=1)
    bias = random(rng, (2, 40), "f2")
    got = mxir.grouped_gemm(x, w, ends, bias=bias, target="gfx1201")
    assert (got == grouped(x, w, ends, bias)).all()
    assert mxir.grouped_gemm(*problem(rng, [0, 0]), target="gfx1201").shape == (0, 40)
    assert mxir.grouped_gemm(*problem(rng, [1, 2], n=0), target="gfx1201").shape == (3, 0)


def garbage(rng, shape, around):
    extremes = [-(2**31), 2**31 - 1, -1, 0, around, around + 1]
    near = rng.integers(-around // 4, around + around // 4 + 1, shape)
    return np.where(rng.random(shape) < 0.2, rng.choice(extremes, shape), near).astype("i4")


def test_any_ends_on_a_gpu_stay_inside_the_arrays(hip, rng):
    """The checker also finds any row that two workgroups write."""
    x, w, ends = problem(rng, GROUPS["ragged"])
    arrays = [mxir.GpuArray(x), hip.array(w)]
    for _ in range(8):
        ends = garbage(rng, len(w), len(x))
        got = mxir.grouped_gemm(*arrays, hip.array(ends)).numpy()
        meant = np.maximum.accumulate(ends.clip(0, len(x)))
        assert relative_error(got, grouped(x, w, meant)) < 1e-3, ends
    assert len(hip.launches) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ends": np.int32([5, 4, 9])}, r"must not decrease.*ends\[1\] is 4"),
        ({"ends": np.int32([-1, 4, 9])}, r"ends\[0\] is -1"),
        ({"ends": np.int32([1, 4, 10])}, r"the 9 rows of x, but ends\[2\] is 10"),
        ({"ends": np.int64([1, 4, 9])}, "ends must be int32, not int64"),
        ({"ends": np.int32([1, 9])}, r"ends must have the shape \[3\], not \[2\]"),
        ({"w": np.zeros((72, 40), "f2")}, r"w must have the shape \[E, 72, N\]"),
        ({"w": np.zeros((3, 72, 40), "f4")}, "cannot multiply float16 by float32"),
        ({"w": mxir.quantize(np.ones((3, 72, 40), "f4"), "int4")}, "of w must .* pass its .T"),
        ({"x": np.zeros((1, 9, 72), "f2")}, r"x must have the shape \[T, K\]"),
        ({"bias": np.zeros(40, "f2")}, r"bias must have the shape \[3, 40\]"),
        ({"activation": "tanh"}, "unknown activation 'tanh'"),
        ({"out": np.zeros((8, 40), "f2")}, r"out must have the shape \[9, 40\]"),
        ({"out": np.broadcast_to(np.float16(0), (9, 40))}, "out is read-only"),
    ],
)
def test_refusals_leave_out_alone(change, message, rng):
    arguments = dict(zip(("x", "w", "ends"), problem(rng, [1, 3, 5]), strict=True))
    out = poisoned((9, 40), "f2")
    with pytest.raises(mxir.Error, match=message):
        mxir.grouped_gemm(**arguments | {"out": out} | change, target="gfx1201")
    assert np.isnan(out).all()


def test_a_plan_reads_no_ends_and_refuses_other_kinds(rng):
    x, w, ends = problem(rng, GROUPS["ragged"])
    plan = mxir.plan_grouped_gemm(x, w, -ends, target=RADEON[1])
    with pytest.raises(mxir.Error, match="w_bias is float16, but was none when the plan was made"):
        plan(x, w, ends, bias=w[:, 0])
    with pytest.raises(mxir.Error, match=r"needs w to have a stride of 1 .* make a new plan"):
        plan(x, w.copy("C"), ends)
    with pytest.raises(mxir.Error, match="out overlaps x"):
        plan(x, w, ends, out=x[:, :40])
    with pytest.raises(mxir.Error, match="needs split_k = 1"):
        mxir.plan_grouped_gemm(x, w, ends, schedule=mxir.Schedule((16, 16, 16), (1, 1), split_k=2))
