"""Scaled fp8 and int8, on random bytes, against a decoder written from the types' definitions."""

import numpy as np
import pytest
from chips import CHIPS
from scaled_tensors import CODES, scaled_tensor
from support import exact, poisoned, random, relative_error, run_page

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.exports.building import build_export
from mxir.exports.manifest import write_export
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.operands import Options, gather_operands
from mxir.ops.gemm.precision import dtype_named

TOKENS, SQUARES = (1, 128), (128, 128)  # the blocks of DeepSeek's activations and weights
SCALINGS = ("tensor", "row", TOKENS, SQUARES, (32, 32), (2, 16), (16, 256))
SCALE_TYPES = ("f32", "f16", "bf16", "e8m0")
EVERY_CHIP = (*CHIPS, "sm_90")


def operand(rng, shape, kind):
    """`kind` is a float type, or the arguments of `scaled_tensor`."""
    if isinstance(kind, str):
        return (x := random(rng, shape, dtype_named(kind))), exact(x)
    return scaled_tensor(rng, shape, *kind)


def check_product(rng, chip, sizes, a_kind, b_kind, batch=(), schedule=None):
    m, n, k = sizes
    (a, a_values), (b, b_values) = (
        operand(rng, (*batch, m, k), a_kind),
        operand(rng, (*batch, n, k), b_kind),
    )
    b, bias = b.mT if isinstance(b, np.ndarray) else b.T, random(rng, n, "f4")
    options = {"alpha": -2, "bias": bias, "out": poisoned((*batch, m, n), "f4")}
    got = mxir.plan(a, b, target=chip, schedule=schedule, **options)(a, b, **options)
    # Only weights in blocks are ever rounded, and only to the type of 16-bit activations.
    kinds = a_kind, b_kind
    has_blocks = any(isinstance(x[1], tuple) for x in kinds)
    rounding = has_blocks * max({"f16": 2.0**-11, "bf16": 2.0**-8}.get(x, 0) for x in kinds)
    allowed = 2 * (rounding + 2e-6) * abs(a_values) @ abs(b_values).mT + 1e-6 * abs(bias)
    assert np.all(abs(got - (-2 * a_values @ b_values.mT + bias)) <= allowed)


@pytest.mark.parametrize("code", CODES)
def test_values(rng, code):
    for scaling in SCALINGS:
        for scale_type in SCALE_TYPES:
            w, values = scaled_tensor(rng, (2, 130, 140), code, scaling, scale_type)
            np.testing.assert_array_equal(w.T.dequantize(), values.astype("f4").mT)


@pytest.mark.parametrize(
    ("chip", "sizes", "a", "b"),
    [
        ("gfx1201", (70, 140, 300), ("e4m3", TOKENS), ("e4m3", SQUARES)),
        ("gfx1100", (20, 40, 150), ("i8", "row"), ("i8", "tensor")),
        ("gfx1100", (1, 140, 560), "f16", ("e4m3", SQUARES)),
    ],
)
def test_the_usual_products(rng, chip, sizes, a, b):
    check_product(rng, chip, sizes, a, b)


@pytest.mark.slow
@pytest.mark.parametrize("chip", EVERY_CHIP)
@pytest.mark.parametrize("m", [1, 9, 70])
def test_16_bit_activations(rng, chip, m):
    turn = EVERY_CHIP.index(chip) + m
    scaling = ("row", SQUARES, (32, 32))[turn % 3]
    check_product(rng, chip, (m, 140, 1168), ("f16", "bf16")[turn % 2], (CODES[turn % 5], scaling))


@pytest.mark.slow
def test_lanes_meet_again_after_choosing_between_scales(rng):
    """Its loop has a branch whose two sides differ only in the arguments of one block."""
    check_product(rng, "sm_90", (1, 128, 128), "f16", ("e4m3", SQUARES))


@pytest.mark.slow
@pytest.mark.parametrize("chip", EVERY_CHIP)
@pytest.mark.parametrize("scalings", [("row", "row"), (TOKENS, SQUARES)], ids=["rows", "blocks"])
def test_two_scaled_operands(rng, chip, scalings):
    for code in ("e4m3fnuz" if chip == "gfx942" else "e4m3", "i8"):
        check_product(rng, chip, (40, 140, 400), *((code, x) for x in scalings))


def random_product(rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    scaled = [(pick(CODES), pick(SCALINGS), pick(SCALE_TYPES)) for _ in range(2)]
    other = pick([scaled[1], scaled[1], (pick(CODES), None), "f16", "bf16", "f32"])
    chip = pick(CHIPS if other == "f32" else EVERY_CHIP)
    sizes = pick([1, 3, 16, 33, 140]), pick([1, 20, 131]), pick([0, 7, 128, 301, 2064])
    return chip, sizes, *pick([(other, scaled[0]), (scaled[0], other)]), pick([(), (), (2,)])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(12), 40, 55])
def test_a_random_product(seed):
    rng = np.random.default_rng(seed)
    check_product(rng, *random_product(rng))


@pytest.mark.slow
@pytest.mark.parametrize(
    "schedule",
    [
        mxir.Schedule((128, 128, 128), (2, 4)),
        mxir.Schedule((32, 256, 64), (1, 4), split_k=3),
        mxir.Schedule((64, 96, 256), (2, 2), prefetch=0),
    ],
    ids=mxir.Schedule.summary,
)
def test_tiles_that_lie_across_blocks(rng, schedule):
    check_product(
        rng, "gfx1201", (150, 270, 400), ("e4m3", TOKENS), ("e5m2", SQUARES), (), schedule
    )


@pytest.mark.slow
def test_beside_mx_and_with_any_strides(rng):
    w, values = scaled_tensor(rng, (40, 96), "e4m3", (16, 32))
    x = mxir.quantize(random(rng, (20, 96), "f4"), "mxfp4")
    assert relative_error(mxir.gemm(x, w.T), exact(x.dequantize()) @ values.T) < 1e-6
    x = random(rng, (20, 96), "f2")
    for scales, block in ((w.scales[::-1], w.block), (random(rng, (40, 1), "f4"), None)):
        turned = mxir.ScaledTensor(np.asfortranarray(w.codes), scales, block)
        got = mxir.gemm(x, turned.T, out_dtype="f32")
        assert relative_error(got, exact(x) @ turned.dequantize().T) < 5e-4


@pytest.mark.slow
def test_integers_never_overflow_their_accumulator():
    x = mxir.ScaledTensor(np.full((1, 2**17), -128, "i1"), 0.5)
    assert mxir.gemm(x, x.T, target="gfx1201") == 2.0**29
    short = mxir.ScaledTensor(x.codes[:, :64], 0.5)
    with pytest.raises(mxir.Error, match="could overflow; make a new plan"):
        mxir.plan(short, short.T, target="gfx1201")(x, x.T)


@pytest.mark.slow
@pytest.mark.parametrize("m", [1, 20])
def test_a_nan_reaches_only_the_results_that_it_touches(rng, m):
    w, _ = scaled_tensor(rng, (40, 272), "e4m3", (16, 128))
    w.codes[3, 271], w.scales[2, 0] = np.nan, np.nan
    x = random(rng, (m, 272), "f2")
    for a in (x, mxir.quantize(x, "fp8")):
        is_nan = np.isnan(mxir.gemm(a, w.T, target="gfx1201"))
        assert (is_nan == np.isin(np.arange(40), [3, *range(32, 40)])).all()


@pytest.mark.slow
def test_the_types_of_the_result(rng):
    (a, a_values), (b, b_values) = (scaled_tensor(rng, (20, 64), "i8", "row") for _ in "ab")
    assert mxir.gemm(a, b.T).dtype == np.float32
    assert mxir.gemm(random(rng, (1, 64), "bfloat16"), b.T).dtype.name == "bfloat16"
    for name, error in (("bf16", 4e-3), ("f64", 1e-7), ("e4m3", 7e-2)):
        got = mxir.gemm(a, b.T, out_dtype=name)
        assert got.dtype == dtype_named(name)
        assert relative_error(got, a_values @ b_values.T) < error


def large(code, scaling):
    codes = np.zeros((4096, 4096), dtype_named(code))
    if scaling is None:
        return codes
    block = None if scaling == "row" else scaling
    rows, k = block or (1, 4096)
    return mxir.ScaledTensor(codes, np.zeros((4096 // rows, 4096 // k), "f4"), block)


@pytest.mark.slow
@pytest.mark.parametrize("code", ["e4m3", "i8"])
def test_scales_of_rows_cost_the_loop_nothing(radeon, code):
    plain, scaled = (
        mxir.plan(x, x.T, target=radeon).kernels[0].report
        for x in (large(code, None), large(code, "row"))
    )
    assert (scaled.loop.cyc, scaled.loop.mat, scaled.spills) == (plain.loop.cyc, plain.loop.mat, 0)


@pytest.mark.slow
def test_blocks_stay_on_the_fp8_instruction():
    plan = mxir.plan(large("e4m3", TOKENS), large("e4m3", SQUARES).T, target="gfx1201")
    [kernel] = plan.kernels
    assert "v_wmma_f32_16x16x16_fp8_fp8" in kernel.asm
    assert kernel.report.loop.cyc <= 9.5 and not kernel.report.spills


@pytest.mark.slow
def test_an_export(rng, tmp_path):
    a, a_values = scaled_tensor(rng, (20, 272), "e4m3", "row")
    b, b_values = scaled_tensor(rng, (140, 272), "e4m3", SQUARES)
    operands = gather_operands(a, b.T, None, 1, None, None, None, Options(), allocate=False)
    cases, targets = [Case("a layer", operands)], [TARGETS["gfx1201"]]
    write_export(tmp_path, *build_export(cases, targets, "kernels", mxir.Simulator(), print))
    kernels = mxir.load(tmp_path, device="sim")
    backwards = mxir.ScaledTensor(a.codes[::-1], a.scales[::-1])  # it needs the general kernel
    assert relative_error(kernels(a, b.T), a_values @ b_values.T) < 1e-6
    assert relative_error(kernels(backwards, b.T), a_values[::-1] @ b_values.T) < 1e-6
    with pytest.raises(mxir.Error, match="in blocks of 128x128"):
        kernels(a, scaled_tensor(rng, (140, 272), "e4m3", TOKENS)[0].T)


@pytest.mark.parametrize("block", [None, (1, 32), (16, 64)])
def test_the_hosts_quantiser_gives_each_block_the_largest_code(rng, block):
    x = random(rng, (2, 40, 100), "f4")
    w = mxir.quantize(x, "scaled_int8", block_size=block)
    rows, k = block or (1, 100)
    for expert, i, j in np.ndindex(w.scales.shape):
        place = expert, slice(i * rows, (i + 1) * rows), slice(j * k, (j + 1) * k)
        assert abs(w.codes[place]).max() == 127
        assert abs(w.dequantize()[place] - x[place]).max() <= 0.5001 * w.scales[expert, i, j]


@pytest.mark.slow
def test_the_manual(tmp_path):
    run_page("docs/scaled.md", tmp_path)


def test_refusals(rng):
    w, _ = scaled_tensor(rng, (6, 64), "e4m3", "row")
    for message, call in {
        "codes must be an array of float8_e4m3fn or": lambda: mxir.ScaledTensor(
            w.codes.view("u1"), 1.0
        ),
        "codes must have rows": lambda: mxir.ScaledTensor(w.codes[0], 1.0),
        "scales must be an array of float32": lambda: mxir.ScaledTensor(w.codes, np.ones((6, 1))),
        r"or \(6, 1\) for its rows, not \(6,\)": lambda: mxir.ScaledTensor(w.codes, w.scales[:, 0]),
        r"the shape \(2, 2\) for blocks of \(4, 32\)": lambda: mxir.ScaledTensor(
            w.codes, 1.0, (4, 32)
        ),
        "scales is too large for float32": lambda: mxir.ScaledTensor(w.codes, 1e39),
        "block must be two powers of two": lambda: mxir.ScaledTensor(w.codes, w.scales, 128),
        "pass its .T": lambda: mxir.gemm(w.T.dequantize(), w),
        "the result must be one of float16": lambda: mxir.gemm(w, w.T, out_dtype="i32"),
        "NBitsTensor can only be": lambda: mxir.gemm(w, mxir.quantize(w.dequantize(), "int4").T),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            call()
