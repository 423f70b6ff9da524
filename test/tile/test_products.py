"""Scaled dots, quantised weights, and the options of a pipelined loop."""

import ml_dtypes
import numpy as np
import pytest
from chips import CHIPS
from support import aligned, poisoned, random, relative_error
from tile_runs import launched, on_each_transport, on_every_family, type_of

import mxir
from mxir import tile
from mxir.formats.table import FORMATS

pytestmark = pytest.mark.slow

FAMILIES = [*CHIPS, "sm_90"]


@on_every_family
@pytest.mark.parametrize(
    "shapes", [((1, 1), (1, 1)), ((32, 1), (1, 32)), ((32, 4), (4, 32))], ids=str
)
def test_scaled_dots(rng, chip, shapes):
    def function(a, b, a_scales, b_scales, d):
        arrays = zip((a_scales, b_scales), shapes, strict=True)
        scales = (x[0, 0] if shape == (1, 1) else x.load((0, 0), shape) for x, shape in arrays)
        operands = a.load((0, 0), (32, 128)), b.load((0, 0), (128, 32))
        d.store(tile.scaled_dot(*operands, tile.full((32, 32), 1, "f32"), *scales), (0, 0))

    a, b = (aligned(random(rng, (32, 128), ml_dtypes.float8_e4m3fn)) for _ in range(2))
    scales = [(2.0 ** rng.integers(-3, 4, x)).astype(ml_dtypes.float8_e8m0fnu) for x in shapes]
    d = poisoned((32, 32), "float32")
    launched(function, chip, a, b.T, *scales, d)
    left = a.astype(float) * scales[0].astype(float).repeat(128 // shapes[0][1], 1)
    right = b.T.astype(float) * scales[1].astype(float).repeat(128 // shapes[1][0], 0)
    assert relative_error(d, left @ right + 1) < 1e-6


@on_every_family
def test_dequantising_codes_that_the_kernel_has_loaded(rng, chip):
    def function(codes, scales, y):
        tiles = codes.load((0, 0), (32, 64)), scales.load((0, 0), (32, 4))
        y.store(tile.dequantize(*tiles, "f32", axis=1, zero_points=100), (0, 0))

    codes, scales = aligned(random(rng, (32, 64), "uint8")), random(rng, (32, 4), "float16")
    launched(function, chip, codes, scales, y := poisoned((32, 64), "float32"))
    np.testing.assert_array_equal(y, (codes - np.float32(100)) * scales.repeat(16, 1))


def weights_of(rng, name, shape):
    row, values = FORMATS[name], random(rng, shape, "float32")
    if row.tensor.endswith("GgufTensor"):
        size, count = row.records["codes"]
        # Without this bit, no byte is part of a large or infinite scale.
        data = random(rng, (*shape[:-1], shape[-1] // count * size), "uint8")
        data &= 0x7F if name.endswith("mxfp4") else 0xBF
        return mxir.GgufTensor(data, name.removeprefix("gguf_").upper())
    if row.tensor.endswith("Nf4Tensor"):
        data = random(rng, (*shape[:-1], shape[-1] // 2), "uint8")
        return mxir.Nf4Tensor(data, values[..., ::64].copy(), table=name.removeprefix("bnb_"))
    return mxir.quantize(values, row.quantiser_names[0])


def check_weights(rng, chip, weights):
    """Dequantises the second expert, and multiplies by it."""

    @tile.kernel(
        x=tile.matrix("f16"), w=weights, wt=weights.T, y=tile.matrix("f32"), d=tile.matrix("f32")
    )
    def function(x, w, wt, y, d):
        def step(k, acc):
            y.store(w.load((1, 0, k), (32, 64), "f32"), (0, k))
            return tile.dot(x.load((0, k), (16, 64)), wt.load((1, k, 0), (64, 32), "f16"), acc)

        d.store(
            tile.loop(0, wt.size(1), 64, step, tile.full((16, 32), 0, "f32"), prefetch=True), (0, 0)
        )

    expected = weights.dequantize()[1]
    rows, k = expected.shape
    x, y = random(rng, (16, k), "float16"), poisoned((32, k + -k % 64), "float32")
    d = poisoned((16, rows), "float32")
    mxir.launch(mxir.compile(function, target=chip), 1, x, weights, weights.T, y, d)
    np.testing.assert_allclose(
        y,
        np.pad(expected, ((0, 32 - rows), (0, -k % 64))),
        rtol=1e-6,
        atol=1e-6 * abs(expected).max(),
    )
    assert relative_error(d, x.astype(float) @ expected.astype("float16").T) < 1e-3


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_of_the_table(rng, name):
    chip = FAMILIES[list(FORMATS).index(name) % len(FAMILIES)]
    check_weights(rng, chip, weights_of(rng, name, (2, 27, 512)))


@on_each_transport
def test_a_last_block_that_k_cuts_short(rng, chip):
    values = random(rng, (2, 27, 200), "float32") + 1
    check_weights(rng, chip, mxir.quantize(values, "int4", symmetric=False))


def test_a_repeated_call_on_a_gpu_follows_the_weights(rng, hip):
    tensors = [weights_of(rng, "int4", (32, 64)) for _ in range(2)]

    @tile.kernel(w=tensors[0], y=tile.matrix("f32"))
    def function(w, y):
        y.store(w.load((0, 0), (32, 64), "f32"), (0, 0))

    kernel, y = mxir.compile(function), mxir.GpuArray(poisoned((32, 64), "float32"), "hip")
    for weights, on_gpu in [(x, x.to("hip")) for x in tensors]:
        mxir.launch(kernel, 1, on_gpu, y)
        np.testing.assert_array_equal(y.numpy(), weights.dequantize())


def test_a_launch_refuses_another_format(rng):
    q4_0, iq4_nl = (weights_of(rng, name, (32, 64)) for name in ("q4_0", "iq4_nl"))

    @tile.kernel(w=q4_0, y=tile.matrix("f32"))
    def function(w, y):
        y.store(w.load((0, 0), (32, 64), "f32"), (0, 0))

    with pytest.raises(
        mxir.Error, match=r"takes w.q4_0_32.codes.* the GgufTensor has iq4_nl_32.codes"
    ):
        mxir.launch(mxir.compile(function), 1, iq4_nl, np.zeros((32, 64), "float32"))


@on_every_family
@pytest.mark.parametrize(
    "options", [{"lds_buffers": 2}, {"lds_buffers": 3, "ping_pong": True}], ids=str
)
def test_the_options_of_a_pipelined_loop(rng, chip, options):
    a, b = (aligned(rng.integers(-3, 4, (64, 200)).astype("float16")) for _ in range(2))
    d = poisoned((64, 64), "float32")

    @tile.kernel(a=type_of(a), b=type_of(b.T), d=type_of(d))
    def gemm(a, b, d):
        def step(k, acc):
            return tile.dot(a.load((0, k), (64, 32)), b.load((k, 0), (32, 64)), acc)

        zeros = tile.full((64, 64), 0, "f32")
        d.store(tile.loop(0, a.size(1), 32, step, zeros, prefetch=True, **options), (0, 0))

    if chip == "sm_90" and "ping_pong" in options:
        with pytest.raises(mxir.IRError, match="only AMD's chips"):
            mxir.compile(gemm, target=chip, waves=4)
        return
    mxir.launch(kernel := mxir.compile(gemm, target=chip, waves=4), 1, a, b.T, d)
    np.testing.assert_array_equal(d, a @ b.T)
    assert kernel.report.lds_bytes >= options["lds_buffers"] * 2 * 64 * 32 * 2
    assert ("s_setprio" in kernel.asm) == ("ping_pong" in options)


def test_bytes_with_float_scales_are_integers(rng):
    def function(codes, scales, y):
        bytes_, rows = codes.load((0, 0), (32, 32)), scales.load((0, 0), (32, 1))
        weights = tile.dequantize(bytes_, rows, "f32")
        y.store(tile.scaled_dot(bytes_, bytes_, weights, rows.astype("f32"), 0.5), (0, 0))

    codes, y = rng.integers(-128, 128, (32, 32), "int8"), np.empty((32, 32), "float32")
    scales = rng.choice([0.25, 1, 2048], (32, 1)).astype("float16")
    launched(function, "gfx1201", codes, scales, y)
    weights = codes * scales.astype(float)
    np.testing.assert_array_equal(y, weights @ codes * 0.5 + weights)
