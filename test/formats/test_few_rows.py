"""The ways in which 4-bit weights meet up to 16 rows: what they cost, and how exact they are."""

import numpy as np
import pytest
from chips import RADEON
from mx_tensors import tensor
from support import exact, poisoned, random, relative_error

import mxir


def int4(rng, n, k, dtype, block=32):
    codes = rng.integers(0, 16, (n, k // block, block), "uint8")
    scales = random(rng, (n, k // block), dtype)
    data = codes[..., 0::2] | codes[..., 1::2] << 4
    values = (codes - 8.0) * exact(scales)[..., None]
    return mxir.NBitsTensor(data, scales, k=k, block_size=block), values.reshape(n, k)


@pytest.mark.parametrize("chip", RADEON)
@pytest.mark.parametrize(
    ("dtype", "weights", "m", "limits"),
    [
        ("float16", "int4", 1, (1.6, 1.6)),
        ("bfloat16", "int4", 1, (1.9, 1.9)),
        ("bfloat16", "mxfp4", 1, (2.6, 2.6)),
        ("bfloat16", "int4", 16, (52, 34.5)),
        ("bfloat16", "mxfp4", 16, (53.5, 36.5)),
    ],
)
@pytest.mark.slow
def test_the_loops_are_tight_and_round_no_weight(rng, chip, dtype, weights, m, limits):
    """The limits are RDNA3's and RDNA4's: instructions a weight for one row, else cycles."""
    data, scales = np.zeros((4096, 128, 16), "uint8"), np.zeros((4096, 128), dtype)
    if weights == "int4":
        large = mxir.NBitsTensor(data, scales, k=4096).repack(chip)
        w, values = int4(rng, 72, 1184, dtype)
        w = w.repack(chip)
    else:
        large = mxir.MxTensor(data, scales.astype("uint8"), "e2m1")
        w, values = tensor(rng, (72, 1184), "e2m1")
    plan = mxir.plan(np.zeros((m, 4096), dtype), large.T, out_dtype="f32", target=chip)
    [kernel], (_, n, depth) = plan.kernels, plan.schedule.tile
    loop, weights_a_lane = kernel.report.loop, n * depth / (32 * plan.schedule.wave_count)
    assert kernel.report.spills == 0
    assert (loop.valu / weights_a_lane if m == 1 else loop.cyc) <= limits[chip != "gfx1100"]

    x = (random(rng, (m, 1184), "float32") + 2).astype(dtype)  # a mean makes a bias count
    d = plan(x, w.T, out=poisoned((m, 72), "float32"))
    assert relative_error(d, exact(x) @ values.T) < 1e-6


@pytest.mark.parametrize("chip", RADEON)
@pytest.mark.parametrize(("block", "symmetric"), [(16, True), (128, False), (1024, True)])
@pytest.mark.slow
def test_skinny_bf16_with_other_blocks(rng, chip, block, symmetric):
    weights = random(rng, (40, 1100), "bfloat16")
    w = mxir.quantize(weights, "int4", block_size=block, symmetric=symmetric)
    x = random(rng, (9, 1100), "bfloat16")
    d = mxir.gemm(x, w.T, out=poisoned((9, 40), "float32"), target=chip)
    assert relative_error(d, exact(x) @ exact(w.dequantize()).T) < 1e-6


def test_biased_weights_of_zero_give_zero(rng):
    data, scales = np.full((8, 4, 16), 0x88, "uint8"), np.ones((8, 4), "bfloat16")
    w = mxir.NBitsTensor(data, scales, k=128).repack("gfx1201")
    x = (random(rng, (1, 128), "float32") ** 7).astype("bfloat16")
    assert not mxir.gemm(x, w.T, out=poisoned((1, 8), "float32"), target="gfx1201").any()


def test_a_small_scale_keeps_a_gemv_of_the_largest_bf16_finite():
    data, scales = np.full((2, 16), 0x77, "uint8"), np.uint8([[100], [0xFF]])
    x = np.full((1, 32), 3e38, "bfloat16")
    w = mxir.MxTensor(data, scales, "e2m1")
    d = mxir.gemm(x, w.T, out=poisoned((1, 2), "float32"), target="gfx1100")
    np.testing.assert_array_equal(d, [[exact(x).sum() * 6 * 2.0**-27, np.nan]])
