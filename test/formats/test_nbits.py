"""Integer-quantised weights, against the formula worked out here code by code."""

import re

import numpy as np
import pytest
from chips import CHIPS
from support import exact, poisoned, random, relative_error

import mxir
from mxir.compiler.analysis.loop_counts import main_loop
from mxir.dialects.hardware.targets import target_named
from mxir.ops.gemm.operands import placeholder
from mxir.ops.gemm.precision import dtype_named


def number_at(rows, position, bits):
    return rows[:, position * bits // 8] >> position * bits % 8 & (1 << bits) - 1


def weights(rng, n, k, bits=4, block=32, dtype="float16", zero_points=None, g_idx=False, **options):
    """A tensor of random bytes, padding included, and its values."""
    blocks = -(-k // block)
    data = random(rng, (n, blocks, block * bits // 8), "uint8")
    scales = random(rng, (n, blocks), dtype)
    groups = rng.integers(0, blocks, k, "i4") if g_idx else np.arange(k) // block
    given, centres = None, 1 << bits - 1
    if zero_points == "packed":
        given = random(rng, (n, -(-blocks * bits // 8)), "uint8")
        centres = number_at(given, groups, bits)
    elif zero_points == "float":
        given = rng.uniform(0, 1 << bits, (n, blocks)).astype(dtype)
        centres = exact(given)[:, groups]
    codes = number_at(data.reshape(n, -1), np.arange(k), bits).astype(float)
    tensor = mxir.NBitsTensor(
        data, scales, given, groups if g_idx else None, k=k, bits=bits, block_size=block, **options
    )
    return tensor, (codes - centres) * exact(scales)[:, groups]


TOLERANCES = {"float16": 4e-4, "bfloat16": 3e-3, "float32": 1e-6}


@pytest.mark.parametrize(
    ("m", "k", "options"),
    [
        (1, 1100, {}),
        (1, 600, {"bits": 2, "block": 16, "zero_points": "packed"}),
        (1, 1030, {"bits": 8, "block": 128, "zero_points": "float", "dtype": "bfloat16"}),
        (1, 1500, {"block": 1024, "zero_points": "packed", "dtype": "float32"}),
        (9, 328, {"block": 16, "zero_points": "packed"}),
        (16, 392, {"bits": 8, "block": 256, "dtype": "bfloat16"}),
        (3, 77, {"bits": 2, "g_idx": True, "zero_points": "packed"}),
        (70, 200, {"block": 64, "zero_points": "float"}),
        (70, 133, {"bits": 2, "dtype": "float32"}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_schedule(rng, target, m, k, options):
    w, values = weights(rng, 75, k, **options)
    dtype = options.get("dtype", "float16")
    x, bias = random(rng, (m, k), dtype), random(rng, 75, dtype)
    np.testing.assert_allclose(w.dequantize(), values, rtol=1e-6)
    out = poisoned((m, 75), "float32")
    plan = mxir.plan(x, w.T, bias=bias, out=out, target=target)
    assert plan.schedule.tile[0] == {1: 1, 70: 64}.get(m, 16)
    assert (
        relative_error(plan(x, w.T, bias=bias, out=out), exact(x) @ values.T + exact(bias))
        < TOLERANCES[dtype]
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.slow
def test_the_large_tile_rounds_each_weight_once(rng, target, dtype):
    w, values = weights(rng, 136, 200, dtype=dtype, zero_points="packed")
    schedule = mxir.Schedule(tile=(256, 128, 64), waves=(4, 2))
    identity = np.eye(200, dtype=dtype)
    d = mxir.plan(identity, w.T, schedule=schedule, target=target)(identity, w.T)
    np.testing.assert_array_equal(exact(d), exact(values.T.astype(dtype)), strict=True)


@pytest.mark.parametrize(("m", "bits"), [(1, 4), (5, 4), (5, 2), (40, 8)])
@pytest.mark.slow
def test_repacking_changes_the_bytes_and_not_the_values(rng, m, bits):
    w, values = weights(rng, 40, 296, bits, zero_points="packed")
    repacked, x = w.repack("gfx1201"), random(rng, (m, 296), "float16")
    assert not np.array_equal(repacked.data, w.data)
    np.testing.assert_array_equal(repacked.repack("gfx1100").dequantize(), w.dequantize())
    assert (
        relative_error(mxir.gemm(x, repacked.T, out_dtype="f32", device="sim"), exact(x) @ values.T)
        < 4e-4
    )
    with pytest.raises(mxir.Error, match="repacked"):
        mxir.plan(x, w.T, device="sim")(x, repacked.T)


@pytest.mark.parametrize(
    ("level", "instruction", "least", "most"),
    [(1, None, 0, 1e-6), (2, "f16", 1e-5, 6e-4), (4, "bf16", 6e-4, 5e-3)],
)
def test_f32_is_narrowed_only_where_that_is_allowed(rng, level, instruction, least, most):
    w, values = weights(rng, 48, 128, dtype="float32", accuracy_level=level)
    x = random(rng, (2, 20, 128), "float32")
    plan = mxir.plan(x, w.T, device="sim")
    assert set(re.findall(r"v_wmma_f32_16x16x16_(\w+)", plan.kernels[0].asm)) == {instruction} - {
        None
    }
    y = plan(x, w.T)
    assert y.dtype == np.float32
    assert least <= relative_error(y, exact(x) @ values.T) < most


@pytest.mark.slow
def test_weights_on_the_left_as_views_and_with_a_vector(rng):
    w, values = weights(rng, 50, 96, zero_points="packed")
    x = random(rng, 96, "float16")
    assert relative_error(mxir.gemm(w, x, device="sim"), values @ exact(x)) < 1e-3
    # Every other row, backwards, with the bytes of a row far apart.
    data = np.asfortranarray(w.data.reshape(50, -1))[::-2].reshape(25, 3, 16)
    view = mxir.NBitsTensor(data, w.scales[::-2], w.zero_points[::-2], k=96)
    assert relative_error(mxir.gemm(x, view.T, device="sim"), values[::-2] @ exact(x)) < 1e-3


def test_padding_that_would_overflow_does_not_count(target):
    data = np.zeros((1, 1, 16), "uint8")
    data[0, 0, 0] = 0x89
    w = mxir.NBitsTensor(data, np.float16([60000]), k=2)
    assert mxir.gemm(np.ones((2, 2), "float16"), w.T, target=target).tolist() == [[60000]] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.slow
def test_any_nan_in_a_scale_survives_rounding_to_bf16(dtype):
    size = np.dtype(dtype).itemsize
    scales = np.full((2, 1), (1 << 8 * size - 1) - 1, f"u{size}").view(dtype)
    w = mxir.NBitsTensor(np.full((2, 1, 16), 0x99, "uint8"), scales, k=32)
    assert np.isnan(mxir.gemm(np.ones((2, 32), "bfloat16"), w.T, device="sim")).all()


def test_empty_sizes():
    w = mxir.NBitsTensor(np.empty((3, 0, 16), "uint8"), np.empty(0, "float16"), k=0)
    bias = np.float16([1, 2, 3])
    assert (
        mxir.gemm(np.empty((2, 0), "float16"), w.T, bias=bias, device="sim").tolist()
        == [[1, 2, 3]] * 2
    )
    assert mxir.gemm(np.empty((0, 0), "float16"), w.T, device="sim").shape == (0, 3)


@pytest.mark.parametrize("chip", [*CHIPS, "gfx1151", "gfx1200"])
@pytest.mark.slow
def test_known_faults(chip):
    def product(byte, n, k, block, zero_points=None, bias=None):
        data = np.full((n, k // block, block // 2), byte, "uint8")
        w = mxir.NBitsTensor(
            data, np.ones((n, k // block), "float16"), zero_points, k=k, block_size=block
        )
        out = poisoned((1, n), "float32")
        return mxir.gemm(np.ones((1, k), "float16"), w.T, bias=bias, out=out, target=chip)[
            0
        ].tolist()

    assert product(0x99, 1, 512, 512) == [512]
    padded_rows = np.uint8([[0x21, 0xF3], [0x54, 0xF6]])
    assert (
        product(0x88, 2, 48, 16, padded_rows)
        == product(0x88, 2, 48, 16, padded_rows.ravel())
        == [288, 144]
    )
    assert product(0x55, 1, 16, 16, np.uint8([3]), np.float16([100])) == [132]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantize_stays_within_a_step(rng, bits, symmetric):
    x = random(rng, (9, 100), "float32") + 0.5
    x[0], x[1] = 0, -3
    w = mxir.quantize(x, f"int{bits}", block_size=64, symmetric=symmetric)
    assert (w.shape, w.T.shape, w.data.shape, w.zero_points is None) == (
        (9, 100),
        (100, 9),
        (9, 2, 8 * bits),
        symmetric,
    )
    steps = np.abs(w.scales).repeat(64, axis=1)[:, :100]
    errors = np.abs(w.dequantize() - x)
    assert (errors <= steps * (1.001 if symmetric else 0.501)).all()
    assert np.median(errors[2:] / steps[2:]) < 0.3
    assert steps.max() <= 2 * np.abs(x).max() / ((1 << bits) - 1)


GOOD = {"data": np.zeros((6, 3, 16), "uint8"), "scales": np.ones((6, 3), "float16"), "k": 70}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 3}, "bits must be 2, 4 or 8, not 3"),
        ({"block_size": 24}, "power of two from 16"),
        ({"block_size": 8}, "power of two from 16"),
        ({"k": 97}, r"shape \(N, 4, 16\).* not \(6, 3, 16\)"),
        ({"k": -1}, "k must be a whole number"),
        ({"data": np.zeros((6, 48), "uint8")}, r"not \(6, 48\)"),
        ({"data": np.zeros((6, 3, 16), "int8")}, "array of uint8, not int8"),
        ({"scales": np.ones((3, 6), "float16")}, r"scales must have the shape \(6, 3\) or \(18,\)"),
        ({"scales": np.ones((6, 3))}, "not float64"),
        (
            {"zero_points": np.zeros(9, "uint8")},
            r"zero_points must have the shape \(6, 2\) or \(12,\)",
        ),
        ({"g_idx": np.zeros(71, "int32")}, r"g_idx must have the shape \(70,\) or \(96,\)"),
        ({"g_idx": np.arange(70, dtype="int32")}, r"from 0 to 2, but g_idx\[3\] is 3"),
        ({"accuracy_level": 5}, "accuracy_level must be"),
    ],
)
def test_bad_tensors(change, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.NBitsTensor(**{**GOOD, **change})


def test_bad_products():
    w, x = mxir.NBitsTensor(**GOOD), np.ones((2, 70), "float16")
    for message, call in {
        r"pass its \.T": lambda: mxir.gemm(x[:, :6], w),
        "K is 69 in a but 70 in b": lambda: mxir.gemm(x[:, 1:], w.T),
        "only be multiplied with an array of floats": lambda: mxir.gemm(w, w.T),
        "a must be one of float16, bfloat16, float32, not int8": lambda: mxir.gemm(
            x.astype("int8"), w.T
        ),
        "compute_dtype must be float32": lambda: mxir.gemm(x, w.T, compute_dtype="f16"),
        "out overlaps b.scales": lambda: mxir.gemm(x, w.T, out=w.scales.reshape(3, 6)[:2]),
        "must be finite": lambda: mxir.quantize(x * np.nan, "int4"),
        "unknown format 'int3'": lambda: mxir.quantize(x, "int3"),
        "must be a matrix": lambda: mxir.quantize(x[0], "int4"),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            call()


@pytest.mark.parametrize("m", [1, 16, 4096])
def test_main_loops(radeon, m):
    w = mxir.NBitsTensor(
        placeholder((4096, 128, 16), dtype_named("u8")),
        placeholder((4096, 128), dtype_named("f16")),
        k=4096,
    )
    plan = mxir.plan(placeholder((m, 4096), dtype_named("f16")), w.T, target=radeon)
    kernel, schedule, chip = plan.kernels[0], plan.schedule, target_named(radeon)
    loop = kernel.report.loop
    weights_a_lane = schedule.tile[1] * schedule.tile[2] // (32 * kernel.report.waves)
    assert kernel.report.spills == 0
    if m == 1:
        assert loop.valu <= 2 * weights_a_lane
    else:
        assert loop.cyc <= {16: (52, 34), 4096: (33.5, 17.5)}[m][radeon == "gfx1201"]
    if m == 4096:
        assert loop.mem <= 80
        assert loop.cover >= 1024
    else:
        waves = 4096 // schedule.tile[1] * schedule.split_k * kernel.report.waves
        assert waves >= 2 * chip.compute_units * chip.simds_per_compute_unit
        # Besides those of 128 bits, there is only a load for each scale.
        loads = [line.mnemonic for line in main_loop(kernel.asm) if "buffer_load" in line.mnemonic]
        assert len(loads) - loads.count("buffer_load_b128") == weights_a_lane // 32
