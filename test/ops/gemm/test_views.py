"""Arrays as they come: any strides, any alignment, any size, and never a copy."""

import mmap
import re

import numpy as np
import pytest
from chips import CHIPS
from hypothesis import given, settings
from hypothesis import strategies as st
from support import exact, poisoned, random, relative_error, sparse

import mxir
from mxir import tile
from mxir.ops.gemm.operands import strided

GUARD = 0x6B


@st.composite
def views(draw, shape, dtype, may_repeat):
    """A view into a buffer full of guard bytes, and that buffer."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, -3])) for _ in shape]
    padding = [draw(st.sampled_from([0, 0, 1, 8])) for _ in shape]
    offset = draw(st.sampled_from([8, 8, 9]))
    room = [n * abs(step) + pad for n, step, pad in zip(shape, steps, padding, strict=True)]
    count = int(np.prod(room))
    buffer = np.full((count + 2 * offset) * np.dtype(dtype).itemsize, GUARD, np.uint8)
    dense = buffer.view(dtype)[offset : offset + count].reshape([room[axis] for axis in order])
    view = dense.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(slice(n) for n in shape)]
    if may_repeat and draw(st.integers(0, 5)) == 0:
        axis = draw(st.integers(0, len(shape) - 1))
        view = strided(view, shape, [0 if i == axis else s for i, s in enumerate(view.strides)])
    return view, buffer


TYPES = [
    ("float16", "float32"),
    ("float16", "float16"),
    ("bfloat16", "bfloat16"),
    ("int8", "int32"),
    ("uint4", "int32"),
    ("float8_e5m2", "float32"),
    ("float32", "float32"),
    ("float64", "float64"),
    ("complex64", "complex64"),
]
RESULTS = {"float16": "f32", "int8": "i32"}
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "int32": 0, "float64": 1e-13}


@settings(max_examples=40)
@given(st.data())
@pytest.mark.slow
def test_any_views(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    dtype, result = TYPES[rng.integers(len(TYPES))]
    m, n, k = (int(rng.choice([1, 2, 7, 16, 17, 40, 64, 67, 136])) for _ in range(3))
    k = int(rng.choice([k, k, k, 0, 1100]))
    batch = [(), (), (3,), (2, 2)][rng.integers(4)]
    alpha, beta = rng.choice([1, -2, 3, 3, 0]), rng.choice([1, -1, 2, 0])

    def filled(shape, dtype):
        view, _ = data.draw(views(shape, dtype, may_repeat=True))
        view[...] = random(rng, shape, dtype)
        return view

    a, b = filled((*batch, m, k), dtype), filled((*batch, k, n), dtype)
    out, buffer = data.draw(views((*batch, m, n), result, may_repeat=False))
    out[...] = poisoned(out.shape, result)
    c = [None, out, filled(out.shape, result)][rng.integers(3)]
    bias = filled((n,), result) if rng.integers(2) else None
    expected = alpha * (exact(a) @ exact(b)) + (0 if bias is None else exact(bias))
    if c is not None and beta:
        c[...] = random(rng, c.shape, result)
        expected += beta * exact(c)

    scalars = {"alpha": alpha, "beta": None if c is None else beta}
    mxir.gemm(a, b, c, **scalars, bias=bias, out=out, target=str(rng.choice(CHIPS)))
    expected = exact(expected.astype(result)) if result == "int32" else expected
    assert relative_error(out, expected) <= TOLERANCES.get(result, 1e-5)
    out[...] = np.full(out.itemsize, GUARD, np.uint8).view(result)
    assert (buffer == GUARD).all()


@pytest.mark.parametrize("layout", ["rc", "rr", "cr"])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.slow
def test_padded_rows_that_end_inside_a_dword(rng, target, dtype, layout):
    """Wide loads lose the last bytes of such an array, unless its last tile is read narrowly."""

    def padded(rows, columns, order):
        if order == "c":
            return padded(columns, rows, "r").T
        return random(rng, (rows, columns + 15 & ~15), dtype)[:, :columns]

    a, b = padded(67, 259, layout[0]), padded(259, 69, layout[1])
    plan = mxir.plan(a, b, out_dtype="i32" if dtype == "int8" else "f32", target=target)
    assert re.search("buffer_load_(b64|b128|dwordx)", plan.kernels[0].asm)
    for k in (259, 256):
        x, y = a[:, :k], b[:k]
        assert relative_error(plan(x, y), exact(x) @ exact(y)) < 1e-6


@pytest.mark.parametrize(
    ("dtype", "columns"), [("i1", 2), ("i1", 7), ("f2", 1), ("f2", 3), ("f4", 3)]
)
def test_short_rows_do_not_depend_on_how_gfx1250_clips_a_wide_load(rng, dtype, columns):
    """Pieces of the last rows along K cross the descriptor's end."""
    pitch = -(-columns * np.dtype(dtype).itemsize // 4) * 4 // np.dtype(dtype).itemsize
    a, b = random(rng, (257, pitch), dtype)[:, :columns].T, random(rng, (257, 16), dtype)
    result = mxir.gemm(a, b, out_dtype="i32" if dtype == "i1" else "f32", target="gfx1250")
    assert relative_error(result, exact(a) @ exact(b)) < 1e-6


def test_dwords_without_masks_are_not_merged_across_the_end_on_gfx1250():
    @tile.kernel(x=tile.matrix("f32"), y=tile.matrix("f32"))
    def copy(x, y):
        runs = tile.Blocked((1, 4), (8, 4), (1, 1), (1, 0))
        y.store(x.load((0, 0), (8, 16), runs, ("any", "any")), (0, 0))

    assert "buffer_load_b128" in mxir.compile(copy, target="gfx1201").asm
    loads = re.findall(r"buffer_load_\w+", mxir.compile(copy, target="gfx1250").asm)
    assert loads == ["buffer_load_b32"] * 4


@pytest.mark.parametrize(("start", "pitch"), [(0, 72), (2, 72), (4, 72), (0, 68)])
def test_rdna4_transposes_only_what_is_aligned_to_16_bytes(rng, start, pitch):
    a, b = random(rng, (64, 200), "f2"), random(rng, (200, pitch), "f2")[:, start:][:, :64]
    plan = mxir.plan(a, b, out_dtype="f32", target="gfx1201")
    assert ("global_load_tr" in plan.kernels[0].asm) == ((start, pitch) == (0, 72))
    assert relative_error(plan(a, b), exact(a) @ exact(b)) < 1e-6


@pytest.mark.parametrize("stride", [2**29 + 8, 2**32 + 8, -(2**31) - 1])
def test_strides_past_32_bits(rng, target, stride):
    a, b = sparse((5, 40), (stride, 1), "float16"), sparse((40, 3), (1, stride), "float16")
    c, out = sparse((5, 3), (1, stride), "float32"), sparse((5, 3), (stride, 1), "float32")
    for array in (a, b, c):
        array[...] = random(rng, array.shape, array.dtype)
    out[...] = np.nan
    mxir.gemm(a, b, c, out=out, target=target)
    assert relative_error(out, exact(a) @ exact(b) + c) < 1e-6


def test_an_operand_of_more_than_4_gib_along_k(rng):
    a, b = sparse((20, 150), (1, 2**24), "float16"), sparse((150, 24), (2**24, 1), "float16")
    for array in (a, b):
        array[...] = random(rng, array.shape, array.dtype)
    assert (
        relative_error(mxir.gemm(a, b, out_dtype="f32", device="sim"), exact(a) @ exact(b)) < 1e-6
    )


def dense(rng, shape, dtype, order="r"):
    """Without padding, and one element past an aligned address."""
    if order == "c":
        return dense(rng, shape[::-1], dtype).T
    return random(rng, shape[0] * shape[1] + 1, dtype)[1:].reshape(shape)


@pytest.mark.parametrize("layout", ["rc", "cr"])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.slow
def test_rows_that_are_aligned_only_to_an_element(rng, target, dtype, layout):
    def operands(m, n, k):
        return dense(rng, (m, k), dtype, layout[0]), dense(rng, (k, n), dtype, layout[1])

    plan = mxir.plan(*operands(67, 69, 259), out_dtype=RESULTS[dtype], target=target)
    is_wide = bool(re.search("buffer_load_(b64|b128|dwordx)", plan.kernels[0].asm))
    assert is_wide == (target != "gfx1250")
    assert is_wide != any("not aligned to 4 bytes" in x for x in plan.kernels[0].notes)
    # With one row past a tile along K, a wide load comes closest to the array's end.
    for sizes in ((67, 69, 259), (5, 5, 257), (17, 6, 256)):
        a, b = operands(*sizes)
        assert relative_error(plan(a, b), exact(a) @ exact(b)) < 1e-6


@pytest.mark.parametrize(("columns", "pitch"), [(1, 2), (2, 2), (3, 3), (5, 1)])
def test_rows_of_bytes_that_are_less_than_a_dword_apart(rng, columns, pitch):
    a, apart = dense(rng, (16, 257), "int8"), dense(rng, (257, 5), "int8")
    b = strided(random(rng, 256 * pitch + columns, "int8"), (257, columns), (pitch, 1))
    plan = mxir.plan(a, b, device="sim")
    assert "b has rows less than 4 bytes apart" in plan.kernels[0].notes[0]
    assert (plan(a, b) == exact(a) @ exact(b)).all()
    with pytest.raises(mxir.Error, match="needs b to have a stride of at least 4 bytes"):
        mxir.plan(a, apart, device="sim")(a, b)


@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_unaligned_rows_get_a_large_tile_on_sm_90(rng, layout):
    orders = [{"r": "C", "c": "F"}[x] for x in layout]
    large = map(np.zeros, [(4001, 4003), (4003, 3999)], ["f2"] * 2, orders)
    plan = mxir.plan(*large, target="sm_90", device="sim")
    assert min(plan.schedule.tile[:2]) >= 128
    a, b = dense(rng, (131, 99), "f2", layout[0]), dense(rng, (99, 67), "f2", layout[1])
    out = poisoned((131, 67), "f2")
    assert relative_error(plan(a, b, out=out), exact(a) @ exact(b)) < 1e-3


def spread(values, pitch, order="r"):
    """A copy whose rows or columns are `pitch` elements apart."""
    array = sparse(values.shape, (pitch, 1) if order == "r" else (1, pitch), values.dtype)
    array[...] = values
    return array


@pytest.mark.parametrize("pitch", [2**21 - 4096, 2**21 - 4095])
@pytest.mark.slow
def test_matrices_past_4_gib_go_through_descriptors(rng, target, pitch):
    """B is that large along N and along K, and so is the result along N."""
    for order, (k, n) in {"c": (131, 1100), "r": (1100, 19)}.items():
        a, b = random(rng, (17, k), "f2"), spread(random(rng, (k, n), "f2"), pitch, order)
        out = spread(poisoned((17, n), "f4"), pitch // 2, "c")
        plan = mxir.plan(a, b, out=out, target=target)
        assert not re.search("global_(load|store)", plan.kernels[0].asm)
        assert relative_error(plan(a, b, out=out), exact(a) @ exact(b)) < 1e-6


@pytest.mark.parametrize("m", [1, 16, 70])
@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201", "sm_90"])
@pytest.mark.slow
def test_weights_of_more_than_2_to_the_32_codes(rng, chip, m):
    a, weights = random(rng, (m, 576), "f2"), mxir.quantize(random(rng, (1100, 576), "f4"), "mxfp4")
    far = mxir.MxTensor(spread(weights.data, 2**21 - 4096), spread(weights.scales, 2**21), "e2m1")
    plan = mxir.plan(a, far.T, out_dtype="f32", target=chip, device="sim")
    assert not any("slow" in note for note in plan.kernels[0].notes)
    assert relative_error(plan(a, far.T), exact(a) @ exact(weights.dequantize()).T) < 1e-5


def test_a_plan_for_a_huge_matrix_refuses_rows_too_far_apart(rng):
    a, values = random(rng, (3, 40), "f2"), random(rng, (40, 600), "f2")
    plan = mxir.plan(a, spread(values, 2**21 - 8, "c"), device="sim")
    assert relative_error(plan(a, values.copy("F")), exact(a) @ exact(values)) < 1e-3
    for b in (spread(values, 2**21, "c"), values.copy("F")[:, ::-1]):
        with pytest.raises(mxir.Error, match="needs b to span less than 2 GiB in 513 steps"):
            plan(a, b)


@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("n", "k"), [(3999, 4003), (128256, 16384)], ids=["unaligned", "past 2 GiB"]
)
@pytest.mark.slow
def test_awkward_operands_keep_the_matrix_cores_busy(rng, chip, n, k):
    a, b = sparse((4001, k), (k, 1), "f2"), sparse((k, n), (n, 1), "f2")
    plan = mxir.plan(a, b, target=chip, device="sim")
    report = plan.kernels[0].report
    assert (report.spills, report.notes) == (0, ())
    assert report.loop.cyc <= 1.05 * {"gfx1100": 32, "gfx1201": 16}[chip]
    assert report.loop.other <= 4
    a, b = random(rng, (35, 192 + k % 8), "f2"), random(rng, (192 + k % 8, 136 + n % 8), "f2")
    assert relative_error(plan(a, b), exact(a) @ exact(b)) < 1e-3


def test_a_kernel_on_a_slow_path_says_so():
    x = np.zeros((40, 80), "f2")
    plan = mxir.plan(x[:, ::2], x[::-1], out=np.zeros_like(x)[::-1], device="sim")
    causes = ["a has no contiguous axis", "b has a negative stride", "d has a negative stride"]
    assert [note.split(",")[0] for note in plan.kernels[0].notes] == causes


def test_a_matrix_just_under_2_gib_and_batches_far_apart(rng):
    pitch = 2**29 - 64
    a, b = sparse((2, 3, 40), (2**33, pitch, 1), "float16"), random(rng, (2, 40, 8), "float16")
    out = sparse((2, 3, 8), (2**32, pitch // 2, 1), "float32")
    a[...], out[...] = random(rng, a.shape, a.dtype), np.nan
    plan = mxir.plan(a, b, out=out, device="sim")
    assert "global_load" not in plan.kernels[0].asm
    assert relative_error(plan(a, b, out=out), exact(a) @ exact(b)) < 1e-6


def test_zero_scalars_read_nothing(target):
    """The arrays lie in pages that may not be read at all."""
    pages = mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, prot=0)
    unreadable = np.frombuffer(pages, "float16", 80 * 80).reshape(80, 80)
    ones = np.ones((80, 80), "float16")
    for zero in (0, np.zeros(1, "float32")):
        assert (
            mxir.gemm(unreadable, unreadable, ones, alpha=zero, beta=3, target=target) == 3
        ).all()
        assert (mxir.gemm(ones, ones, unreadable, beta=zero, target=target) == 80).all()
    alpha = np.frombuffer(pages, "float32", 1)
    assert (mxir.gemm(ones[:, :0], ones[:0], ones, alpha=alpha, beta=2, target=target) == 2).all()
