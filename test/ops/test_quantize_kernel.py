"""The kernel that quantises activations, against the rule worked out here in float64."""

import numpy as np
import pytest
from scaled_tensors import CODES
from support import aligned, exact, poisoned, random, relative_error

import mxir
from mxir.devices import copies
from mxir.ops.gemm.precision import dtype_named

LARGEST = {"e4m3": 448, "e5m2": 57344, "e4m3fnuz": 240, "e5m2fnuz": 57344, "i8": 127}


def name_of(code):
    return "scaled_int8" if code == "i8" else f"scaled_{code}"


def activations(rng, shape, dtype):
    """Rows of very different sizes, with values that become subnormal codes."""
    sizes = 2.0 ** rng.integers(-6, 6, (*shape[:-1], 1)) * 2.0 ** rng.integers(-14, 1, shape)
    return aligned((rng.standard_normal(shape) * sizes).astype(dtype))


def check(x, got, code, block):
    """Each scale is its block's, and no finite code lies nearer to a value than its own."""
    k, width = x.shape[-1], block or x.shape[-1]
    amax = np.maximum.reduceat(np.abs(exact(x)), np.arange(0, k, width), -1)
    np.testing.assert_allclose(got.scales, np.maximum(amax / LARGEST[code], 2.0**-126), 1e-7)
    ideal = exact(x) / exact(got.scales).repeat(width, -1)[..., :k]
    grid = np.arange(256, dtype="u1").view(dtype_named(code)).astype(float)
    grid = np.unique(grid[np.isfinite(grid)])
    above = np.clip(np.searchsorted(grid, ideal), 1, len(grid) - 1)
    least = np.minimum(abs(grid[above] - ideal), abs(grid[above - 1] - ideal))
    assert np.all(abs(got.codes.astype(float) - ideal) <= least + 2e-7 * abs(ideal))
    host = mxir.quantize(x, name_of(code), block_size=block)
    assert (got.codes.tobytes(), got.scales.tobytes()) == (
        host.codes.tobytes(),
        host.scales.tobytes(),
    )


def quantised(x, code, block, target):
    """Into poisoned arrays."""
    blocks = -(-x.shape[-1] // block) if block else 1
    codes = aligned(np.full(x.shape, 0x55, "u1")).view(dtype_named(code))
    out = mxir.ScaledTensor(codes, poisoned((*x.shape[:-1], blocks), "f4"), block and (1, block))
    assert mxir.quantize(x, name_of(code), block_size=block, out=out, target=target) is out
    return out


@pytest.mark.parametrize(
    ("chip", "dtype", "code", "block", "shape"),
    [
        ("gfx1201", "f2", "e4m3", 128, (19, 400)),
        ("gfx1100", "bfloat16", "i8", None, (2, 2, 2208)),
        ("gfx942", "f4", "e4m3fnuz", None, (3, 4144)),
        ("gfx942", "bfloat16", "e5m2fnuz", 16, (130, 48)),
        ("gfx950", "f2", "e5m2", 1024, (3, 2064)),
        ("gfx1250", "f2", "i8", 128, (3, 144)),
        ("gfx1250", "f4", "e4m3", 4096, (2, 6401)),
        ("sm_90", "bfloat16", "e4m3", None, (3, 2064)),
        ("sm_90", "f2", "i8", 32, (3, 77)),
    ],
)
def test_codes_and_scales(rng, chip, dtype, code, block, shape):
    x = activations(rng, shape, dtype)
    check(x, quantised(x, code, block, chip), code, block)


@pytest.mark.slow
def test_any_strides_and_empty_arrays(rng):
    x = activations(rng, (3, 6, 90), "f2")
    for view in (x[:, :4], x[::-1, :, ::2], x.mT):
        check(view, quantised(view, "e4m3", 32, "gfx1201"), "e4m3", 32)
    for view in (x[:, :0], x[..., :0]):
        got, host = mxir.quantize(view, "fp8", device="sim"), mxir.quantize(view, "fp8")
        assert got.shape == view.shape
        np.testing.assert_array_equal(got.scales, host.scales)


@pytest.mark.slow
@pytest.mark.parametrize("code", CODES)
def test_the_ends_of_the_range(code):
    x = np.zeros((6, 16), "f4")
    x[1:, :2] = [[1e-44, 0], [np.finfo("f4").max, -1], [np.inf, 1], [np.nan, 1], [-0.0, -3]]
    for got in (quantised(aligned(x), code, None, "gfx1201"), mxir.quantize(x, name_of(code))):
        values = got.dequantize()
        assert not values[:2].any()
        np.testing.assert_allclose(values[[2, 5], [0, 1]], [x[2, 0], -3], rtol=1e-6)
        assert np.isnan(values[3:5]).all()


def test_refusals(rng):
    x = random(rng, (4, 64), "f4")
    out = mxir.quantize(x, "fp8")
    before = out.codes.copy()
    for message, (format_, options) in {
        "are for the kernel": ("int4", {"device": "sim"}),
        "in blocks of one row": ("fp8", {"block_size": (2, 32), "target": "gfx1201"}),
        "is symmetric": ("fp8", {"symmetric": False}),
        "two powers of two": ("fp8", {"block_size": 48}),
        "with f8E4M3FN codes in blocks of 1x32": ("fp8", {"block_size": 32, "out": out}),
        r"float32 of the shape \(4, 1\)": ("fp8", {"out": mxir.ScaledTensor(out.codes, 1.0)}),
        "must overlap neither": ("fp8", {"out": mxir.ScaledTensor(out.codes, x[:, :1])}),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            mxir.quantize(x, format_, **options)
    assert out.codes.tobytes() == before.tobytes()


@pytest.mark.slow
def test_a_graph_holds_the_quantiser_and_the_product(rng, hip):
    weights, stream = mxir.quantize(random(rng, (24, 256), "f2"), "fp8"), hip.stream()
    w, out = weights.to("hip"), mxir.GpuArray(poisoned((2, 3, 24), "f4"))
    x = mxir.GpuArray(random(rng, (2, 3, 256), "f2"))
    codes = mxir.quantize(x, "fp8", block_size=128, stream=stream)
    assert isinstance(codes.data, mxir.GpuArray)
    with hip.captures.of(stream) as graph:
        mxir.quantize(x, "fp8", block_size=128, out=codes, stream=stream)
        mxir.gemm(codes, w.T, out=out, stream=stream)
        with pytest.raises(mxir.Error, match="pass out"):
            mxir.quantize(x, "fp8", stream=stream)
    fresh = random(rng, (2, 3, 256), "f2")
    hip.wait()
    with (view := x._memory.view()).gpu.selected():
        copies._send(view, fresh, 0)
    hip.wait()
    hip.replay(graph, stream)
    hip.wait()
    expected = exact(mxir.quantize(fresh, "fp8", block_size=128).dequantize())
    assert relative_error(out.numpy(), expected @ weights.dequantize().T) < 1e-6


@pytest.mark.slow
def test_repeated_calls_on_a_gpu_write_their_own_results(rng, hip):
    inputs = [activations(rng, (2, 64), "f2") for _ in range(3)]
    results = [mxir.quantize(mxir.GpuArray(x), "scaled_int8") for x in inputs]
    for x, got in zip(inputs, results, strict=True):
        check(x, got.to("cpu"), "i8", None)
