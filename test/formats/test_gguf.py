"""Products with GGUF's blocks and with NF4, against the libraries that define them."""

import itertools

import numpy as np
import pytest
from chips import CHIPS
from gguf_blocks import HALVES, oracle, random_blocks, random_bytes, sizes
from support import exact, poisoned, random, relative_error, run_page

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.exports.building import build_export
from mxir.exports.manifest import write_export
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.operands import Options, gather_operands

slow = pytest.mark.slow

# Of rounding each weight once, with room for the accumulator.
ERRORS = {"float16": 3e-4, "bfloat16": 2.4e-3, "float32": 2e-6}


def weights(rng, name, *shape, is_repacked=False):
    data = random_blocks(rng, name, *shape)
    w = mxir.GgufTensor(data, name)
    return w.repack("gfx1201") if is_repacked else w, exact(oracle(data, name))


def check_product(rng, w, values, m, dtype, **options):
    x, out = random(rng, (m, w.k), dtype), poisoned((m, len(values)), "f4")
    bias = random(rng, len(values), dtype)
    arguments = {"alpha": -2, "bias": bias, "out": out}
    mxir.plan(x, w.T, **arguments, **options)(x, w.T, **arguments)
    assert relative_error(out, -2 * exact(x) @ values.T + exact(bias)) < ERRORS[dtype]


def decoded_by_a_kernel(w, dtype, chip):
    identity = np.eye(w.k, dtype=dtype)
    return mxir.gemm(identity, w.T, out=poisoned((w.k, w.shape[0]), dtype), target=chip).T


@pytest.mark.parametrize(
    ("name", "is_repacked"),
    [
        pytest.param(name, is_repacked, marks=() if name == "Q4_K" else slow)
        for name in HALVES
        for is_repacked in (False, True)
    ],
)
def test_a_kernel_decodes_random_bytes_exactly_as_gguf_does(rng, name, is_repacked):
    data = random_bytes(rng, name, 40, 512)
    blocks = data.reshape(-1, sizes(name)[1])
    # The identity's zeros would spread an infinity or a NaN along its row.
    is_finite = np.isfinite(oracle(blocks, name)).all(1)
    blocks[~is_finite] = blocks[is_finite][0]
    w = mxir.GgufTensor(data, name)
    got = decoded_by_a_kernel(w.repack("gfx1201") if is_repacked else w, "f4", "gfx1201")
    np.testing.assert_array_equal(got, oracle(data, name))


@slow
@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q6_K", "IQ4_XS"])
def test_a_weight_is_rounded_to_f16_once(rng, name):
    w, values = weights(rng, name, 40, 512)
    errors = np.abs(exact(decoded_by_a_kernel(w, "f2", "gfx1100")) - values)
    assert np.all(errors <= np.maximum(2.0 ** (np.frexp(values)[1] - 12), 2.0**-25) * 1.001)


@slow
def test_mxfp4_has_subnormal_scales_and_no_nan():
    data = np.full((4, 17), 0x91, "uint8")  # 0.5 and -0.5
    data[:, 0] = 0, 1, 2, 255
    got = decoded_by_a_kernel(mxir.GgufTensor(data, "MXFP4"), "f4", "gfx1201")
    assert got[:, 0].tolist() == [2.0**-128, 2.0**-127, 2.0**-126, 2.0**127]
    np.testing.assert_array_equal(got, oracle(data, "MXFP4"))


def _spread_cases():
    """Each type at each kind of M. The orders, the chips and the types of A take turns."""
    chips = itertools.cycle([*CHIPS, "sm_90", "gfx1201"])
    dtypes = itertools.cycle(["float16", "bfloat16"] * 2 + ["float16"])
    orders = itertools.cycle([False, True])
    for name, m in itertools.product(HALVES, (1, 7, 70)):
        yield name, next(orders), m, next(chips), next(dtypes)


@slow
@pytest.mark.parametrize(("name", "is_repacked", "m", "chip", "dtype"), list(_spread_cases()))
def test_gemv_skinny_and_tiled_products(rng, name, is_repacked, m, chip, dtype):
    # Three superblocks, or an odd number of blocks, so that K ends within a tile.
    k = 768 if sizes(name)[0] == 256 else 1120
    w, values = weights(rng, name, 75, k, is_repacked=is_repacked)
    check_product(rng, w, values, m, dtype, target=chip)


@pytest.mark.parametrize(
    ("name", "m", "chip"), [("Q6_K", 1, "gfx1100"), ("Q4_1", 9, "gfx1201"), ("Q4_K", 1, "sm_90")]
)
def test_rows_that_start_at_odd_addresses(rng, name, m, chip):
    w, values = weights(rng, name, 21, 1280)
    room = np.zeros((21, w.data.shape[1] + 3), "uint8")
    room[:, 1:-2] = w.data
    check_product(rng, mxir.GgufTensor(room[:, 1:-2], name), values, m, "float16", target=chip)


@slow
@pytest.mark.parametrize("chip", ["gfx1201", "sm_90"])
@pytest.mark.parametrize("layout", ["column-major", "reversed", "one row"])
def test_any_strides(rng, chip, layout):
    w, values = weights(rng, "Q5_0", 19, 224)
    data, values = {
        "column-major": (np.asfortranarray(w.data), values),
        "reversed": (w.data[::-1], values[::-1]),
        "one row": (np.broadcast_to(w.data[0], w.data.shape), np.tile(values[0], (19, 1))),
    }[layout]
    check_product(rng, mxir.GgufTensor(data, "Q5_0"), values, 5, "float16", target=chip)


@slow
@pytest.mark.parametrize(
    ("chip", "name", "is_repacked", "fields"),
    [
        ("gfx1100", "Q6_K", False, {"tile": (256, 128, 64), "waves": (4, 2), "stagger": 4}),
        ("gfx1201", "Q4_K", False, {"tile": (32, 32, 16), "waves": (2, 2), "split_k": 2}),
        ("gfx1201", "Q3_K", False, {"tile": (16, 48, 64), "waves": (1, 1), "prefetch": 0}),
        ("gfx1201", "Q5_K", True, {"tile": (16, 16, 128), "waves": (1, 1), "direct_b": True}),
        ("gfx950", "Q4_K", True, {"tile": (1, 16, 256), "waves": (1, 2)}),
        (
            "sm_90",
            "Q4_K",
            True,
            {"tile": (8, 32, 1024), "waves": (1, 1), "k_waves": 4, "direct_a": True},
        ),
        ("sm_90", "Q2_K", True, {"tile": (8, 32, 512), "waves": (1, 1), "k_waves": 4}),
        ("sm_90", "Q4_K", False, {"tile": (128, 128, 64), "waves": (1, 4), "lds_buffers": 3}),
    ],
)
def test_other_schedules(rng, chip, name, is_repacked, fields):
    w, values = weights(rng, name, 150, 1280, is_repacked=is_repacked)
    check_product(rng, w, values, 20, "float16", target=chip, schedule=mxir.Schedule(**fields))


@slow
@pytest.mark.parametrize(("chip", "dtype"), [("gfx1201", "bfloat16"), ("gfx942", "float16")])
def test_offsets_on_the_sums_round_no_weight(rng, chip, dtype):
    (w, values), x = weights(rng, "Q4_K", 40, 768, is_repacked=True), random(rng, (9, 768), dtype)
    y = mxir.gemm(x, w.T, out_dtype="f32", target=chip)
    assert relative_error(y, exact(x) @ values.T) < 1e-5


@slow
def test_experts_on_either_side(rng):
    (w, values), x = weights(rng, "Q4_K", 2, 19, 256), random(rng, (256, 21), "f2")
    left = mxir.gemm(w, x, out_dtype="f32", target="gfx1201")
    right = mxir.gemm(x.T, w.repack("gfx1201").T, out_dtype="f32", target="gfx1201")
    one = mxir.gemm(w[1], x, out_dtype="f32", target="gfx1201")
    for y, expected in ((left, values), (right.mT, values), (one, values[1])):
        assert relative_error(y, expected @ exact(x)) < ERRORS["float16"]


@slow
def test_a_nan_scale_reaches_only_its_own_column(rng):
    w, _ = weights(rng, "Q4_0", 20, 96)
    w.data[7, :2] = 0xFF  # right after the end of row 6, which lies within a tile
    for m in (1, 5, 40):
        y = mxir.gemm(random(rng, (m, 96), "f2"), w.T, target="gfx1201")
        assert np.array_equal(np.isnan(y), np.tile(np.arange(20) == 7, (m, 1)))


@pytest.mark.parametrize(
    ("table", "block", "m", "chip", "dtype"),
    [
        ("nf4", 64, 1, "gfx1201", "float32"),
        pytest.param("nf4", 64, 1, "gfx1100", "bfloat16", marks=slow),
        pytest.param("nf4", 2, 7, "gfx1201", "float16", marks=slow),
        pytest.param("fp4", 16, 70, "gfx1100", "float16", marks=slow),
        ("nf4", 128, 7, "sm_90", "float16"),
        ("fp4", 64, 7, "gfx950", "bfloat16"),
    ],
)
def test_nf4(rng, table, block, m, chip, dtype):
    """test_nf4.py holds `dequantize` against bitsandbytes."""
    data, scales = random(rng, (75, 320), "uint8"), random(rng, (75, 640 // block), "f4")
    w = mxir.Nf4Tensor(data, scales, block_size=block, table=table)
    check_product(rng, w, exact(w.dequantize()), m, dtype, target=chip)


def test_narrow_loads_are_reported():
    x, w = np.zeros((1, 256), "f2"), mxir.GgufTensor(np.zeros((16, 144), "uint8"), "Q4_0")

    def notes(weights):
        return mxir.plan(x, weights.T, target="gfx1250").kernels[0].report.notes

    assert "b has blocks that are not aligned, so the kernel's loads are narrow" in notes(w)
    assert not notes(w.repack("gfx1250"))


@slow
@pytest.mark.parametrize(
    ("name", "cycles", "instructions"),
    [
        ("Q4_0", {"gfx1100": 33.5, "gfx1201": 17.5}, 1.6),
        ("Q4_K", {"gfx1100": 35, "gfx1201": 19}, 2.4),
        ("Q6_K", {"gfx1100": 36, "gfx1201": 20}, 4),
    ],
)
def test_counts(rng, radeon, name, cycles, instructions):
    w = mxir.GgufTensor(random_bytes(rng, name, 4096, 4096), name)
    [tiled] = mxir.plan(np.zeros((4096, 4096), "f2"), w.T, target=radeon).kernels
    gemv = mxir.plan(np.zeros((1, 4096), "f2"), w.repack(radeon).T, target=radeon).kernels[0]
    _, n, depth = gemv.schedule.tile
    assert tiled.report.loop.cyc <= cycles[radeon]
    assert gemv.report.loop.valu <= instructions * n * depth / (32 * gemv.schedule.wave_count)
    assert tiled.report.scratch_bytes == gemv.report.scratch_bytes == 0


@slow
def test_on_a_gpu(hip, rng):
    (w, values), x = weights(rng, "Q6_K", 24, 256), random(rng, (3, 256), "f2")
    for on_gpu in (w.to("hip"), w.to("hip").repack("gfx1201")):
        for _ in range(2):  # the second is a repeated call
            y = mxir.gemm(hip.array(x), on_gpu.T, out_dtype="f32")
            assert relative_error(y.numpy(), exact(x) @ values.T) < ERRORS["float16"]
        assert np.array_equal(on_gpu.to("cpu").dequantize(), w.dequantize())


@slow
def test_an_export_tells_types_of_one_size_apart(rng, tmp_path):
    (w, values), x = weights(rng, "Q4_0", 24, 1024), random(rng, (3, 1024), "f2")
    operands = gather_operands(x, w.T, None, 1, None, None, None, Options(None, "f32"), False)
    cases, targets = [Case("a layer", operands)], [TARGETS["gfx1201"]]
    write_export(tmp_path, *build_export(cases, targets, "kernels", mxir.Simulator(), print))
    kernels = mxir.load(tmp_path, device="sim")
    assert relative_error(kernels(x, w.T), exact(x) @ values.T) < ERRORS["float16"]
    with pytest.raises(mxir.Error):
        kernels(x, mxir.GgufTensor(w.data, "IQ4_NL").T)


@slow
def test_the_manual(tmp_path):
    run_page("docs/gguf.md", tmp_path)
