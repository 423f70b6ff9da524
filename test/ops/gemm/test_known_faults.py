"""Kinds of fault that other GEMM implementations have shipped, each on an input that exposes it."""

import numpy as np
import pytest
from chips import CHIPS
from support import exact, poisoned, random, relative_error, sparse

import mxir
from mxir import tile
from mxir.dialects import ops
from mxir.ops.gemm.operands import strided

NAN = np.nan


@pytest.fixture(params=[*CHIPS, "gfx1151", "gfx1200"])
def target(request):
    return request.param


def half(values):
    return np.array(values, "float16")


def gemm(a, b, c=None, dtype="float32", schedule=None, **options):
    out = poisoned((len(a), b.shape[1]), dtype)
    return mxir.plan(a, b, c, out=out, schedule=schedule, **options)(a, b, c, out=out)


def test_nan_does_not_pass_a_zero_scalar(target):
    assert gemm(half([[2]]), half([[3]]), np.float32([[NAN]]), beta=0, target=target) == 6
    assert gemm(half([[NAN]]), half([[3]]), np.float32([[5]]), alpha=0, beta=2, target=target) == 10


@pytest.mark.parametrize("alpha", [1, np.inf])
def test_k_of_zero_still_scales_c(target, alpha):
    a, b = np.empty((1, 0), "float16"), np.empty((0, 1), "float16")
    assert gemm(a, b, np.float32([[3]]), alpha=alpha, beta=2, target=target) == 6


def test_strides_are_not_guessed_from_shapes(target):
    memory = np.full(8, -1, "float32")
    mxir.gemm(
        half([[1, 2], [3, 4]]),
        half([[5, 6], [7, 8]]),
        out=strided(memory, (2, 2), (8, 20)),
        target=target,
    )
    assert memory.tolist() == [19, -1, 43, -1, -1, 22, -1, 50]


def test_offsets_do_not_wrap_at_32_bits(target):
    out = sparse((3, 1), (2**29, 1), "float32")
    out[...] = NAN
    mxir.gemm(half([[1], [2], [3]]), half([[1]]), out=out, target=target)
    assert out.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(("target", "dies"), [("gfx1201", 1), ("gfx942", 8)])
@pytest.mark.slow
def test_more_than_65536_tiles(target, dies):
    schedule = mxir.Schedule(tile=(16, 16, 16), waves=(1, 1), dies=dies)
    b = (np.arange(65536 * 16 + 1) % 2039).astype("float16")[None]
    np.testing.assert_array_equal(gemm(half([[2]]), b, schedule=schedule, target=target), 2.0 * b)


def test_loads_stop_at_the_end_of_a_row(target):
    a, b = np.full((16, 20), NAN, "float16"), np.full((8, 20), NAN, "float16")
    a[:, :17] = b[:, :17] = 1
    assert (gemm(a[:, :17], b[:, :17].T, target=target) == 17).all()


def test_unused_halves_of_accumulators_are_no_results(target):
    p = np.arange(256, dtype="float16").reshape(16, 16)
    a, b = np.hstack([p, p]), np.vstack([np.eye(16, dtype="float16")] * 2)
    np.testing.assert_array_equal(gemm(a, b, compute_dtype="float16", target=target), 2 * p)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((-2, "int8"), (3, "int8"), -96),
        ((254, "uint8"), (-3, "int8"), -12192),
        ((-8, "int4"), (7, "int4"), -896),
    ],
)
@pytest.mark.slow
def test_signs_of_integers(target, a, b, expected):
    assert (
        gemm(np.full((1, 16), *a), np.full((16, 1), *b), dtype="int32", target=target) == expected
    )


@pytest.mark.parametrize("order", ["ascending", "descending", 5])
def test_lds_is_read_before_it_is_overwritten(target, order):
    schedule = mxir.Schedule(tile=(64, 64, 32), waves=(2, 2))
    a, b = np.tile(np.repeat(half([1, 2, 4]), 32), (64, 1)), np.ones((96, 64), "float16")
    device = mxir.Simulator(check=True, wave_order=order)
    assert (gemm(a, b, schedule=schedule, target=target, device=device) == 7 * 32).all()


def test_a_split_keeps_its_partial_sums_wide(target):
    a, b = np.zeros((1, 1024), "bfloat16"), np.ones((1024, 1), "bfloat16")
    a[0, [0, 1, 1023]] = [256, 1, -256]
    schedule = mxir.Schedule(tile=(16, 16, 32), waves=(1, 1), split_k=4)
    assert gemm(a, b, dtype="bfloat16", schedule=schedule, target=target) == 1


def test_a_missing_instruction_is_worked_around(target):
    a = np.full((1, 16), 0x38, np.uint8).view("float8_e4m3fn")
    assert gemm(a, a.T, target=target) == 16


@pytest.mark.parametrize(
    ("dtype", "largest", "infinity"),
    [
        ("float8_e4m3fn", 448, NAN),
        ("float8_e4m3fnuz", 240, NAN),
        ("float8_e5m2", 57344, np.inf),
        ("float8_e5m2fnuz", 57344, NAN),
    ],
)
@pytest.mark.slow
def test_a_finite_sum_saturates_an_fp8_result(radeon, dtype, largest, infinity):
    got = gemm(
        half([[512], [-512], [0.25], [np.inf], [NAN]]), half([[512]]), None, dtype, target=radeon
    )
    np.testing.assert_array_equal(exact(got).ravel(), [largest, -largest, 128, infinity, NAN])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.slow
def test_one_row_rounds_no_weight_with_float_zero_points(rng, radeon, dtype):
    data, x = random(rng, (40, 8, 16), "uint8"), random(rng, (1, 256), dtype)
    w = mxir.NBitsTensor(data, *(random(rng, (40, 8), dtype) for _ in range(2)), k=256)
    assert relative_error(gemm(x, w.T, target=radeon), exact(x) @ exact(w.dequantize()).T) < 1e-6


def test_a_live_buffer_of_lds_is_not_reused():
    accumulator, blocked = tile.Wmma(2, (1, 1)), tile.Blocked((1, 8), (16, 2), (1, 1), (1, 0))
    lhs, rhs = (tile.DotOperand(index, accumulator) for index in (0, 1))

    @tile.kernel(x=tile.matrix("f16"), y=tile.matrix("f32"), n="index")
    def kernel(x, y, n):
        ones, identity = x.load((0, 0), (16, 16), blocked), x.load((32, 0), (16, 16), rhs)

        def add_tens(_, total):
            return tile.dot(x.load((16, 0), (16, 16), blocked).convert(lhs), identity, total)

        total = tile.loop(0, n, 1, add_tens, tile.full((16, 16), 0, "f32", accumulator))
        part = tile.Value(ops.convert_part(ones.value, lhs, (16, 16), (0, 0)))
        y.store(tile.dot(part, identity, total), (0, 0))

    x = half(np.vstack([np.full((16, 16), 1), np.full((16, 16), 10), np.eye(16)]))
    mxir.launch(mxir.compile(kernel, target="gfx1201"), 1, x, y := poisoned((16, 16), "float32"), 1)
    assert (y == 11).all()


def test_buffers_that_are_never_live_together_share_lds(rng):
    rows = tile.Blocked((1, 4), (4, 8), (4, 1), (1, 0))
    columns = tile.Blocked((4, 1), (8, 4), (1, 4), (0, 1))

    @tile.kernel(x=tile.matrix("f32"), y=tile.matrix("f32"))
    def kernel(x, y):
        for top, shape in ((0, (64, 128)), (64, (128, 64)), (192, (256, 32))):
            buffer = tile.Buffer(shape, "f32", tile.Shared((1, 0)))
            buffer.store(x.load((top, 0), shape, rows))
            y.store(buffer.load(columns), (top, 0))

    compiled = mxir.compile(kernel, target="gfx1201")
    assert compiled.report.lds_bytes == 32768
    x = random(rng, (448, 32), "float32")
    mxir.launch(compiled, 1, x, y := poisoned(x.shape, "float32"))
    np.testing.assert_array_equal(y, x)
