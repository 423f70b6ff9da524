"""NVFP4, against a decoder written here from the format's definition."""

import numpy as np
import pytest
from support import exact, poisoned, random, relative_error

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.exports.building import build_export
from mxir.exports.manifest import write_export
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.operands import Options, gather_operands

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def decoded(data, scales, global_scale, k):
    index, exponent, mantissa = np.arange(k), (scales >> 3 & 15).astype(int), scales & 7
    sizes = np.where(exponent, (8 + mantissa) * 2.0 ** (exponent - 10), mantissa * 2.0**-9)
    codes = data[..., index // 2] >> 4 * (index % 2) & 15
    return E2M1[codes] * np.where(scales >> 7, -sizes, sizes)[..., index // 16] * global_scale


def weights(rng, shape, global_scale=0.0123):
    """Random bytes, but for NaN scales, and their values."""
    *rows, k = shape
    data, scales = (random(rng, (*rows, -(-k // count)), "uint8") for count in (2, 16))
    scales[scales & 0x7F == 0x7F] = 1
    global_scale = np.asarray(global_scale, "f4")
    return mxir.Nvfp4Tensor(data, scales, global_scale, k), decoded(data, scales, global_scale, k)


def check_product(rng, target, m, k, dtype):
    w, values = weights(rng, (75, k))
    x, bias, out = random(rng, (m, k), dtype), random(rng, 75, dtype), poisoned((m, 75), "f4")
    device = mxir.Simulator(check=True)
    mxir.gemm(x, w.T, alpha=-2, bias=bias, out=out, target=target, device=device)
    # No weight is rounded, so this is the error of an f32 accumulator.
    assert relative_error(out, -2 * exact(x) @ values.T + exact(bias)) < 2e-6


@pytest.mark.parametrize(
    ("m", "k", "dtype"), [(1, 1104, "f2"), (9, 1312, "bfloat16"), (70, 200, "f2")]
)
@pytest.mark.slow
def test_gemv_skinny_and_tiled_products(rng, target, m, k, dtype):
    check_product(rng, target, m, k, dtype)


@pytest.mark.parametrize(
    ("chip", "m", "k", "dtype"),
    [("gfx1201", 1, 544, "bfloat16"), ("gfx1100", 20, 77, "f4"), ("sm_90", 5, 320, "f2")],
)
def test_other_types_and_odd_sizes(rng, chip, m, k, dtype):
    check_product(rng, chip, m, k, dtype)


def test_on_the_left_in_a_batch_with_a_global_scale_for_each_row(rng):
    w, values = weights(rng, (2, 19, 48), rng.uniform(0.5, 2, (2, 19, 1)))
    np.testing.assert_allclose(w.dequantize(), values, rtol=1e-7)
    x = random(rng, (48, 21), "f2")
    left = mxir.gemm(w, x, out_dtype="f32", target="gfx1201")
    right = mxir.gemm(x.T, w.T, out_dtype="f32", target="gfx1201")
    assert max(relative_error(y, values @ exact(x)) for y in (left, right.mT)) < 2e-6


@pytest.mark.parametrize(("m", "dtype"), [(1, "f2"), (16, "bfloat16"), (4096, "bfloat16")])
@pytest.mark.slow
def test_no_spills(radeon, m, dtype):
    w = mxir.Nvfp4Tensor(np.zeros((4096, 2048), "u1"), np.zeros((4096, 256), "u1"), 1.0)
    kernels = mxir.plan(np.zeros((m, 4096), dtype), w.T, target=radeon).kernels
    assert {kernel.report.scratch_bytes for kernel in kernels} == {0}


def test_the_quantiser_picks_the_nearest_code(rng):
    x = random(rng, (2, 6, 77), "f4") * np.float32(10.0) ** rng.integers(-3, 3, (2, 6, 1))
    w = mxir.quantize(x, "nvfp4")
    assert w.global_scale == np.float32(np.abs(x).max() / 2688)
    units = decoded(np.full_like(w.data, 0x22), w.scales, exact(w.global_scale), 77)  # codes of 1
    best = np.abs(x[..., None] - units[..., None] * E2M1).min(-1)
    errors = np.abs(x - decoded(w.data, w.scales, exact(w.global_scale), 77))
    np.testing.assert_allclose(errors, best, rtol=1e-9)
    assert relative_error(w.dequantize(), exact(x)) < 0.11


@pytest.mark.parametrize(
    ("value", "dtype"), [(0, "f4"), (-65504, "f2"), (np.finfo("f4").max, "f4"), (1e-37, "f4")]
)
def test_the_quantiser_at_the_ends_of_a_type(value, dtype):
    x = np.full((2, 16), value, dtype)
    values = mxir.quantize(x, "nvfp4").dequantize()
    np.testing.assert_allclose(values, x, rtol=0.07)
    assert np.abs(values).max() <= np.finfo(dtype).max


def test_refusals(rng):
    w, _ = weights(rng, (4, 32))
    refused = {
        r"scales must have the shape \(4, 2\)": lambda: mxir.Nvfp4Tensor(w.data, w.data, 1.0),
        "uint8 or float8_e4m3fn, not float16": lambda: mxir.Nvfp4Tensor(
            w.data, w.scales.astype("f2"), 1.0
        ),
        r"\(4,\), which does not broadcast to \(4, 1\)": lambda: mxir.Nvfp4Tensor(
            w.data, w.scales, np.ones(4, "f4")
        ),
        "global_scale must be an array of float32": lambda: mxir.Nvfp4Tensor(w.data, w.scales, "1"),
        "Nvfp4Tensor can only be multiplied with an array": lambda: mxir.gemm(w, w.T),
        "has blocks of 16": lambda: mxir.quantize(np.ones((2, 32)), "nvfp4", block_size=32),
        "must be finite": lambda: mxir.quantize(np.array([[1, np.nan]]), "nvfp4"),
        "range of float32": lambda: mxir.quantize(np.array([[1, -1e39]]), "nvfp4"),
    }
    for message, call in refused.items():
        with pytest.raises(mxir.Error, match=message):
            call()


def test_on_a_gpu(hip, rng):
    (w, values), x = weights(rng, (24, 64)), random(rng, (3, 64), "f2")
    on_gpu = w.to("hip")
    for _ in range(2):  # the second is a repeated call
        y = mxir.gemm(hip.array(x), on_gpu.T, out_dtype="f32")
        assert relative_error(y.numpy(), exact(x) @ values.T) < 2e-6
    assert np.array_equal(on_gpu.to("cpu").dequantize(), w.dequantize())


@pytest.mark.slow
def test_an_export(rng, tmp_path):
    (w, values), x = weights(rng, (24, 1024)), random(rng, (3, 1024), "f2")
    operands = gather_operands(x, w.T, None, 1, None, None, None, Options(None, "f32"), False)
    cases, targets = [Case("a layer", operands)], [TARGETS["gfx1201"]]
    write_export(tmp_path, *build_export(cases, targets, "kernels", mxir.Simulator(), print))
    kernels = mxir.load(tmp_path, device="sim")
    assert list(kernels) == ["gemm_f16_nvfp4_f32"]
    for left in (x, x[::-1]):  # the second needs the general kernel
        assert relative_error(kernels(left, w.T), exact(left) @ values.T) < 2e-6
