"""Dense GEMM against NumPy: shapes, layouts, types, ranks and the epilogue."""

import math

import ml_dtypes
import numpy as np
import pytest
from support import exact, poisoned, random, relative_error

import mxir
from mxir.dialects.hardware.targets import TARGETS

BF16 = np.dtype(ml_dtypes.bfloat16)
FP8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def multiply(a, b, dtype="float32", schedule=None, **options):
    out = poisoned(np.matmul(np.empty(a.shape, bool), np.empty(b.shape, bool)).shape, dtype)
    assert mxir.plan(a, b, out=out, schedule=schedule, **options)(a, b, out=out) is out
    return out


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (17, 33, 5), (129, 257, 131), (512, 384, 1024)], ids=str
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_shapes(rng, target, dtype, shape):
    m, n, k = shape
    a, b = random(rng, (m, k), dtype), random(rng, (k, n), dtype, "c")
    assert relative_error(multiply(a, b, target=target), exact(a) @ exact(b)) < 1e-5


@pytest.mark.parametrize("layout", ["rc", "rr", "cr", "cc"])
@pytest.mark.slow
def test_layouts_on_the_schedule_of_large_problems(rng, target, layout):
    large = np.empty((4096, 4096), "float16")
    schedule = mxir.plan(large, large.T, target=target, out_dtype="float32").schedule
    assert schedule.tile[:2] in ((256, 128), (256, 256))
    a, b = (
        random(rng, (296, 200), "float16", layout[0]),
        random(rng, (200, 136), "float16", layout[1]),
    )
    assert (
        relative_error(multiply(a, b, schedule=schedule, target=target), exact(a) @ exact(b)) < 1e-5
    )


@pytest.mark.parametrize(("order", "compute"), [("r", "float32"), ("c", "float16")])
@pytest.mark.slow
def test_the_epilogue_of_a_large_tile_in_place(rng, target, order, compute):
    a, b = random(rng, (300, 40), "float16"), random(rng, (40, 130), "float16")
    c, bias = random(rng, (300, 130), "float32", order), random(rng, 130, "float16")
    expected = exact(a) @ exact(b) - 3 * c + bias
    schedule = mxir.Schedule(tile=(256, 128, 32), waves=(4, 2))
    options = {"bias": bias, "out": c}
    mxir.plan(a, b, c, beta=-3, compute_dtype=compute, schedule=schedule, target=target, **options)(
        a, b, c, **options
    )
    assert relative_error(c, expected) < (1e-6 if compute == "float32" else 1e-3)


@pytest.mark.parametrize("chip", TARGETS)
def test_every_chip(rng, chip):
    a, b = random(rng, (24, 72), "float16"), random(rng, (72, 16), "float16", "c")
    plan = mxir.plan(a, b, out_dtype="float32", target=chip)
    assert relative_error(plan(a, b, out=poisoned((24, 16), "float32")), exact(a) @ exact(b)) < 1e-5
    start, name = (b"\x7fELF", "amdgcn-amd-amdhsa--") if "gfx" in chip else (b"//", ".target ")
    assert plan.kernels[0].hsaco.startswith(start)
    assert f"{name}{chip}".encode() in plan.kernels[0].hsaco


@pytest.mark.parametrize("result", ["float16", "bfloat16", "float8_e4m3fn", "float64"])
def test_the_result_is_rounded_once_to_nearest_even(rng, target, result):
    """Sums of these small integers are exact in f32, so only the last rounding is left."""
    a, b, c = (
        rng.integers(0, 16, shape).astype("float16") for shape in ((40, 96), (96, 48), (40, 48))
    )
    out = poisoned((40, 48), result)
    mxir.gemm(a, b, c, alpha=2.0**-5, beta=2.0**-3, out=out, target=target)
    expected = (exact(a) @ exact(b) / 32 + exact(c) / 8).astype(result)
    np.testing.assert_array_equal(exact(out), exact(expected))


@pytest.mark.parametrize(
    ("dtype", "layout", "tolerance"),
    [
        ("float32", "rc", 1e-6),
        ("float32", "cr", 1e-6),
        ("float64", "rr", 1e-14),
        ("complex64", "cc", 1e-6),
        ("complex128", "rr", 1e-14),
    ],
)
@pytest.mark.slow
def test_wide_types(rng, target, dtype, layout, tolerance):
    a, b = random(rng, (70, 37), dtype, layout[0]), random(rng, (37, 90), dtype, layout[1])
    c, bias = random(rng, (70, 90), dtype), random(rng, 90, dtype)
    alpha, beta = (0.5 - 2j, 1 + 0.25j) if "complex" in dtype else (0.5, -2)
    plan = mxir.plan(a, b, c, alpha=alpha, beta=beta, bias=bias, target=target)
    out = plan(a, b, c, bias=bias, out=poisoned((70, 90), dtype))
    assert relative_error(out, alpha * exact(a) @ exact(b) + beta * exact(c) + bias) < tolerance
    report = plan.kernels[0].report
    has_instruction = target in ("gfx942", "gfx950") or (target == "gfx1250" and tolerance > 1e-9)
    assert (report.matrix_instructions > 0) == has_instruction != ("vector FMAs" in str(report))
    assert report.lds_bytes > 0


@pytest.mark.parametrize(
    ("types", "layout"),
    [
        ("int8 int8", "rc"),
        ("uint8 int8", "rr"),
        ("int8 uint8", "cr"),
        ("int4 int4", "rc"),
        ("uint4 int4", "cr"),
        ("int8 int4", "rr"),
    ],
)
@pytest.mark.slow
def test_integer_sums_are_exact(rng, target, types, layout):
    a_type, b_type = types.split()
    a, b = random(rng, (68, 300), a_type, layout[0]), random(rng, (300, 44), b_type, layout[1])
    np.testing.assert_array_equal(multiply(a, b, "int32", target=target), exact(a) @ exact(b))


def test_the_integer_epilogue_wraps(rng):
    a, b = random(rng, (20, 33), "int8"), random(rng, (33, 18), "int8")
    c, bias = random(rng, (20, 18), "int32"), random(rng, 18, "int32")
    d = mxir.gemm(a, b, c, alpha=-3, beta=2**30 + 1, bias=bias, activation="relu", device="sim")
    expected = (-3 * exact(a) @ exact(b) + (2**30 + 1) * exact(c) + bias).astype("int32")
    np.testing.assert_array_equal(d, np.maximum(expected, 0), strict=True)


@pytest.mark.parametrize(("a_type", "b_type"), list(zip(FP8, FP8[1:] + FP8[:1], strict=True)))
@pytest.mark.slow
def test_fp8(rng, target, a_type, b_type):
    a, b = random(rng, (33, 144), a_type), random(rng, (144, 48), b_type)
    plan = mxir.plan(a, b, target=target)
    d = plan(a, b)
    assert d.dtype == np.float32
    assert relative_error(d, exact(a) @ exact(b)) < 1e-6
    is_native = (a_type + b_type).count("fnuz") == {"gfx1100": None, "gfx942": 2}.get(target, 0)
    assert ("widens" in str(plan.kernels[0].report)) != is_native


def test_f16_sums(rng, target):
    a, b = random(rng, (70, 160), "float16"), random(rng, (160, 72), "float16")
    plan = mxir.plan(a, b, compute_dtype="float16", target=target)
    [kernel], error = plan.kernels, relative_error(plan(a, b), exact(a) @ exact(b))
    if target in ("gfx942", "gfx950"):
        assert "sums in f32" in str(kernel.report)
        assert error < 3e-4
    else:
        assert "v_wmma_f16_16x16x" in kernel.asm
        assert 3e-4 < error < 2e-3


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-5), ("float64", 1e-13)])
def test_bias_and_activation(rng, activation, dtype, tolerance):
    a, b, bias = random(rng, (20, 24), dtype), random(rng, (24, 32), dtype), random(rng, 32, dtype)
    bias[:3] = [np.nan, 1000, -1000]
    out = poisoned((20, 32), np.promote_types(dtype, "float32"))
    plan = mxir.plan(a, b, alpha=0.5, bias=bias, activation=activation, out=out, device="sim")
    assert len(plan.kernels) == 1
    with np.errstate(invalid="ignore"):
        expected = ACTIVATIONS[activation](0.5 * exact(a) @ exact(b) + bias)
    np.testing.assert_allclose(
        plan(a, b, bias=bias, out=out), expected, rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize(
    "shapes",
    [
        ((8,), (8,)),
        ((8,), (8, 5)),
        ((5, 8), (8,)),
        ((3, 5, 8), (8,)),
        ((8,), (3, 8, 5)),
        ((3, 5, 8), (8, 6)),
        ((5, 8), (3, 8, 6)),
        ((2, 3, 5, 8), (2, 3, 8, 6)),
        ((2, 1, 5, 8), (3, 8, 6)),
        ((2, 3, 1, 8), (2, 1, 8, 6)),
        ((0, 5, 8), (8, 6)),
    ],
    ids=str,
)
def test_ranks_follow_numpy(rng, shapes):
    a, b = (random(rng, shape, "float16") for shape in shapes)
    expected = np.asarray(exact(a) @ exact(b))
    c = random(rng, expected.shape[-1:], "float32")
    d = mxir.gemm(a, b, c, device="sim")
    assert (d.shape, d.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(d, expected + c, atol=1e-5)


@pytest.mark.parametrize(
    ("a", "c", "out_dtype", "expected"),
    [
        ("bfloat16", None, None, "bfloat16"),
        ("float16", "float32", None, "float32"),
        ("float16", "float32", BF16, "bfloat16"),
        ("uint8", None, None, "int32"),
    ],
)
def test_the_type_of_the_result(a, c, out_dtype, expected):
    empty = np.empty((0, 0), a)
    assert (
        mxir.gemm(empty, empty, c and empty.astype(c), out_dtype=out_dtype, device="sim").dtype
        == expected
    )


@pytest.mark.parametrize(
    "shape", [(1, 200, 136), (16, 200, 136), (200, 1, 136), (9, 9, 4100)], ids=str
)
def test_thin_problems_get_thin_tiles(rng, target, shape):
    m, n, k = shape
    a, b = random(rng, (m, k), "float16"), random(rng, (k, n), "float16", "c")
    plan = mxir.plan(a, b, out_dtype="float32", target=target)
    assert min(plan.schedule.tile[:2]) == 16
    assert (len(plan.kernels), plan.workspace_size > 0) == ((2, True) if k > 4000 else (1, False))
    assert relative_error(plan(a, b, out=poisoned((m, n), "float32")), exact(a) @ exact(b)) < 1e-5


@pytest.mark.parametrize(
    ("dtype", "result"), [("float16", "float32"), ("int8", "int32"), ("complex64", "complex64")]
)
def test_a_split_with_a_batch_an_epilogue_and_empty_parts(rng, dtype, result, pytestconfig):
    schedule = mxir.Schedule(tile=(32, 32, 32), waves=(2, 2), split_k=3)
    c, bias = random(rng, (2, 35, 21), result), random(rng, 21, result)
    for k in (201, 99, 33, 0):
        a, b = random(rng, (2, 35, k), dtype), random(rng, (2, k, 21), dtype)
        if k == 201:
            plan = mxir.plan(a, b, c, alpha=2, beta=-1, bias=bias, schedule=schedule, device="sim")
        workspace = np.full(plan.workspace_size, 0xFF, np.uint8)
        d = plan(a, b, c, bias=bias, workspace=workspace, out=poisoned(c.shape, result))
        expected = (2 * exact(a) @ exact(b) - exact(c) + bias).astype(result)
        assert relative_error(d, exact(expected)) <= (0 if dtype == "int8" else 1e-6)
        assert (workspace != 0xFF).any() == (pytestconfig.getoption("device") == "sim")


def test_a_split_gives_the_same_bits_in_any_order_of_waves(rng):
    a, b = random(rng, (20, 5000), "float16"), random(rng, (5000, 24), "float16")
    orders = ("ascending", "descending", 1)
    results = [
        mxir.gemm(a, b, out_dtype="f32", device=mxir.Simulator(wave_order=x)) for x in orders
    ]
    assert len({d.tobytes() for d in results}) == 1
    assert relative_error(results[0], exact(a) @ exact(b)) < 1e-5
