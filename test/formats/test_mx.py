"""MX operands, against values decoded here with ml_dtypes."""

import gfloat
import gfloat.formats
import numpy as np
import pytest
from chips import CHIPS, RADEON, accumulator_encoding
from hypothesis import given, settings
from hypothesis import strategies as st
from mx_tensors import FORMATS, decoded, large, packed, tensor
from support import exact, poisoned, random, relative_error

import mxir
from mxir import tile
from mxir.ops.gemm.precision import dtype_named


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("other", "chip"),
    [
        ("float16", "gfx1100"),
        ("bfloat16", "gfx1201"),
        ("float32", "gfx1201"),
        ("e4m3", "gfx1201"),
        ("bfloat16", "gfx950"),
        ("e4m3", "gfx950"),
        ("e4m3", "gfx1250"),
    ],
)
@pytest.mark.slow
def test_every_code(name, other, chip):
    """Each row of the weights holds one code, at a different place, under a different scale."""
    count = 1 << FORMATS[name][1]
    codes, rows = np.zeros((count, 64), "uint8"), np.arange(count)
    codes[rows, rows * 7 % 64] = rows
    scales = (rows[:, None] * 37 % 180 + [40, 41]).astype("uint8")
    w = mxir.MxTensor(packed(codes, FORMATS[name][1]), scales, name)
    expected = decoded(codes, scales, name)
    np.testing.assert_array_equal(w.dequantize(), expected)
    if other in FORMATS:
        ones = mxir.MxTensor(np.full((2, 64), 0x38, "uint8"), np.full((2, 2), 127, "uint8"), other)
    else:
        ones = np.ones((2, 64), other)
    d = mxir.gemm(ones, w.T, out=poisoned((2, count), "float32"), target=chip)
    np.testing.assert_array_equal(d, [expected.sum(1)] * 2)


@settings(max_examples=15)
@given(st.integers(0, 2**32))
@pytest.mark.slow
def test_any_pairing_shape_and_layout(seed):
    rng = np.random.default_rng([seed, 6])
    m, n, k = (
        int(rng.choice(sizes))
        for sizes in ([1, 1, 5, 16, 70], [1, 24, 67], [1, 31, 96, 203, 320, 1088])
    )
    batch = [(), (), (2,)][rng.integers(3)]
    plain_side = rng.choice(["a", "a", "b", "neither", "neither"])

    def operand(side, rows):
        shape = (*batch[: rng.integers(2)], rows, k)
        if side == plain_side:
            x = random(
                rng, shape, rng.choice(["float16", "bfloat16", "float32"]), rng.choice(list("rrc"))
            )
            return x, exact(x)
        return tensor(
            rng,
            shape,
            str(rng.choice(list(FORMATS))),
            rng.choice(["packed", "packed", "bytes", "column-major", "padded"]),
        )

    (a, a_values), (b, b_values) = operand("a", m), operand("b", n)
    product = a_values @ b_values.mT
    c, bias, out = (
        random(rng, product.shape, "float32"),
        random(rng, n, "float32"),
        poisoned(product.shape, "float32"),
    )
    b = b.mT if plain_side == "b" else b.T
    mxir.gemm(
        a,
        b,
        c,
        alpha=0.5,
        beta=-2,
        bias=bias,
        out=out,
        target=str(rng.choice(CHIPS)),
    )
    bound = 1e-6 * (np.abs(a_values) @ np.abs(b_values.mT) + 10)
    assert (np.abs(out - (0.5 * product - 2 * c + bias)) <= bound).all()


@pytest.mark.parametrize(
    ("a_name", "b_name", "on_rdna3", "on_rdna4"),
    [
        ("e4m3", "e4m3", 39, 14),
        ("e2m1", "e2m1", 37, 18),
        ("bf16", "e2m1", 33.5, 17.5),
        ("f16", "e2m1", 39, 23),
        ("e2m3", "e5m2", 43, 29),
    ],
)
@pytest.mark.slow
def test_the_large_kernels_are_tight_and_right(rng, target, a_name, b_name, on_rdna3, on_rdna4):
    plan = mxir.plan(large(a_name), large(b_name).T, out_dtype="float32", target=target)
    [kernel] = plan.kernels
    assert (kernel.report.spills, plan.workspace_size) == (0, 0)
    if target in RADEON:
        assert kernel.report.loop.cyc <= (on_rdna3 if target == "gfx1100" else on_rdna4)
        assert kernel.report.loop.cover >= 512

    x = None if a_name in FORMATS else random(rng, (270, 352), dtype_named(a_name))
    a, a_values = tensor(rng, (270, 352), a_name) if x is None else (x, exact(x))
    b, b_values = tensor(rng, (136, 352), b_name)
    assert (
        relative_error(plan(a, b.T, out=poisoned((270, 136), "float32")), a_values @ b_values.T)
        < 1e-6
    )


@pytest.mark.parametrize("k", [1, 2, 31])
@pytest.mark.slow
def test_codes_past_k_in_the_last_byte_do_not_count(target, k):
    data = np.full((2, 16), 0x22, "uint8")[:, : (k + 1) // 2]
    w = mxir.MxTensor(data, np.full((2, 1), 127, "uint8"), "e2m1", k=k)
    assert (mxir.gemm(w, w.T, target=target) == k).all()


@pytest.mark.parametrize("m", [1, 9, 40])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.slow
def test_weights_keep_their_range_and_activations_their_bits(rng, target, m, dtype):
    w, values = tensor(rng, (40, 544), "e2m1")
    exponents = rng.choice([-100, -40, 0, 40, 90], (40, 1))
    w.scales[...] = w.scales + exponents
    x = random(rng, (m, 544), dtype)
    plan = mxir.plan(x, w.T, out_dtype="float32", target=target)
    assert plan.schedule.tile[0] == {1: 1, 9: 16, 40: 64}[m]
    assert relative_error(exact(plan(x, w.T)) * 2.0**-exponents.T, exact(x) @ values.T) < 1e-6


@pytest.mark.parametrize(("a_name", "b_name"), [("e4m3", "e2m1"), ("e5m2", "int8")])
@pytest.mark.slow
def test_nan_reaches_exactly_the_outputs_that_it_touches(rng, target, a_name, b_name):
    a, b = tensor(rng, (40, 100), a_name)[0], tensor(rng, (40, 100), b_name)[0]
    a.data[3, 99], a.scales[17, 1], b.scales[33, 3] = 0x7F, 0xFF, 0xFF
    b.data[33] = 0
    expected = np.zeros((40, 40), bool)
    expected[[3, 17]] = expected[:, 33] = True
    np.testing.assert_array_equal(np.isnan(mxir.gemm(a, b.T, target=target)), expected)


@pytest.mark.parametrize("chip", [*CHIPS, "gfx1151", "gfx1200"])
@pytest.mark.slow
def test_known_faults(chip):
    def product(name, byte, k, a_scales, b_scales):
        def operand(scales):
            data = np.full((1, k * FORMATS[name][1] // 8), byte, "uint8")
            return mxir.MxTensor(data, np.uint8([[*scales, 0xFF]])[:, :-1], name)

        return mxir.gemm(
            operand(a_scales), operand(b_scales).T, out=poisoned((1, 1), "float32"), target=chip
        )

    assert product("e4m3", 0x38, 32, [1], [253]) == 32
    assert product("e4m3", 0x38, 32, [0], [254]) == (0 if chip.startswith("gfx11") else 32)
    assert product("e4m3", 0x40, 32, [0], [253]) == 64  # 2 x 2^-127 is normal
    assert product("e2m1", 0x22, 96, [127, 128, 129], [127] * 3) == 224


@pytest.mark.parametrize(
    ("a_type", "b_type"), [("f8E4M3FN", "f8E5M2"), ("f4E2M1FN", "bf16"), ("i8", "f16")]
)
@pytest.mark.slow
def test_a_scaled_dot_at_the_tile_level(rng, target, a_type, b_type):
    acc, k_width = accumulator_encoding(target, (2, 1)), None if target in RADEON else 8
    a, b = (
        f"tensor<32x32x{a_type}, {tile.DotOperand(0, acc, k_width)}>",
        f"tensor<32x32x{b_type}, {tile.DotOperand(1, acc, k_width)}>",
    )
    c, scales = f"tensor<32x32xf32, {acc}>", f"tensor<32x1xf8E8M0FNU, {acc}>"
    arrays = [
        f"memref<32x32x{a_type}>",
        f"memref<32x32x{b_type}>",
        "memref<32x32xf32>",
        "memref<32x1xf8E8M0FNU>",
    ]
    loads = "\n".join(
        f'%t{i} = "mx.load"(%m{i}, %o, %o) : ({array}, index, index) -> {type_}'
        for i, (array, type_) in enumerate(zip(arrays, (a, b, c, scales), strict=True))
    )
    kernel = mxir.compile(
        f"""func.func @f({", ".join(f"%m{i}: {x}" for i, x in enumerate(arrays))}, %s: f32) attributes {{mx.kernel}} {{
          %o = arith.constant 0 : index
          {loads}
          %d = "mx.scaled_dot"(%t0, %t1, %t2, %t3, %s) : ({a}, {b}, {c}, {scales}, f32) -> {c}
          "mx.store"(%d, %m2, %o, %o) : ({c}, memref<32x32xf32>, index, index) -> ()
          return
        }}""",
        target=target,
    )
    name = {"f8E4M3FN": "e4m3", "f4E2M1FN": "e2m1", "i8": "int8"}[a_type]
    x, values = tensor(rng, (32, 32), name)
    y, d = (
        random(rng, (32, 32), dtype_named(b_type.replace("f8E5M2", "e5m2"))),
        random(rng, (32, 32), "float32"),
    )
    expected = values @ exact(y) * 3 + d
    codes = x.data if name == "e2m1" else x.data.view(FORMATS[name][0])
    mxir.launch(kernel, 1, codes, y, d, x.scales.view("float8_e8m0fnu"), 3)
    assert relative_error(d, expected) < 1e-6


@pytest.mark.parametrize("name", FORMATS)
def test_the_floor_rule_matches_gfloat_bit_for_bit(rng, name):
    bits = FORMATS[name][1]
    form = getattr(
        gfloat.formats, "format_info_mxint8" if name == "int8" else f"format_info_mxfp{bits}_{name}"
    )
    x = rng.standard_normal((40, 32)) * 2.0 ** rng.integers(-135, 120, (40, 1))
    x[:10] = rng.integers(-256, 256, (10, 32)) / 8  # ties
    x[10], x[11, 0], x[12, 0] = 0, -(2 - 2.0**-9) * 2.0**125, 2.0**127
    x = x.astype("float32")
    w = mxir.quantize(x, "mxint8" if name == "int8" else name)
    for row, data, [scale] in zip(exact(x), w.data, w.scales, strict=True):
        factor = gfloat.compute_scale_amax(form.etype.emax, row)
        expected = np.uint8(list(gfloat.encode_block(form, factor, row / factor)))
        assert (scale, data.tolist()) == (expected[0], packed(expected[1:], bits).tolist())


def test_rounding_up_never_clips_and_short_and_special_blocks(rng):
    x = np.float32([[5], [6], [6.5], [7], [0], [np.nan]])
    assert mxir.quantize(x, "mxfp4").scales.ravel().tolist() == [127, 127, 127, 127, 0, 0xFF]
    assert mxir.quantize(x, "mxfp4", rounding="up").scales.ravel().tolist() == [
        127,
        127,
        128,
        128,
        0,
        0xFF,
    ]
    x = random(rng, (2, 5, 45), "bfloat16")
    w = mxir.quantize(x, "mxfp6", rounding="up")
    assert (w.shape, w.T.shape, w.data.shape, w.scales.shape) == (
        (2, 5, 45),
        (2, 45, 5),
        (2, 5, 34),
        (2, 5, 2),
    )
    assert relative_error(w.T.dequantize(), exact(x.mT)) < 0.05


def test_other_producers_layouts(rng):
    w, values = tensor(rng, (3, 8, 96), "e2m1")
    gpt_oss = mxir.MxTensor(w.data.reshape(3, 8, 3, 16), w.scales, "e2m1")
    torchao = mxir.MxTensor(w.data, w.scales.view("float8_e8m0fnu"), "e2m1")
    for view in (gpt_oss, torchao):
        assert np.shares_memory(view.data, w.data)
        assert np.shares_memory(view.scales, w.scales)
        np.testing.assert_array_equal(view.dequantize(), values)

    codes = rng.integers(0, 16, (8, 3, 32), "uint8")
    blocks = np.concatenate([w.scales[0, ..., None], codes[..., :16] | codes[..., 16:] << 4], -1)
    converted = mxir.MxTensor.from_gguf(blocks.reshape(8, 51))
    np.testing.assert_array_equal(
        converted.dequantize(), decoded(codes.reshape(8, 96), w.scales[0], "e2m1")
    )


def test_the_type_of_the_result(rng):
    w, x = tensor(rng, (0, 32), "e4m3")[0], np.empty((0, 32), "bfloat16")
    types = [mxir.gemm(a, b, device="sim").dtype for a, b in ((x, w.T), (w, x.T), (w, w.T))]
    assert types == ["bfloat16", "float32", "float32"]


def test_refusals():
    data, scales = np.zeros((4, 32), "uint8"), np.zeros((4, 2), "uint8")
    for message, call in {
        "unknown MX format 'e4m4'": lambda: mxir.MxTensor(data, scales, "e4m4"),
        r"scales must have the shape \(4, 1\) for K = 32": lambda: mxir.MxTensor(
            data, scales, "e4m3"
        ),
        "rows of 32 bytes cannot hold K = 62": lambda: mxir.MxTensor(data, scales, "e2m1", k=62),
        "uint8 or float4_e2m1fn, not float8_e5m2": lambda: mxir.MxTensor(
            data.view("float8_e5m2"), scales, "e2m1"
        ),
        "data must have rows": lambda: mxir.MxTensor(data[0], scales, "e2m1"),
        "blocks of 17 bytes": lambda: mxir.MxTensor.from_gguf(data),
        "rounding must be 'floor' or 'up'": lambda: mxir.quantize(data, "mxfp8", rounding="ceil"),
        "has blocks of 32": lambda: mxir.quantize(data, "mxfp8", block_size=64),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            call()
