"""Kernels for sm_90, in the simulator."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from lanes import findings, lane_kernel, run, with_constants
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu
from support import PTXAS, exact, needs, poisoned, random, relative_error

import mxir

pytestmark = pytest.mark.slow

ON = {"target": "sm_90", "device": "sim"}


def ring(buffers):
    return mxir.Schedule((64, 64, 32), (2, 2), lds_buffers=buffers)


def assert_right(a, b, dense_b=None, tolerance=1e-6, **options):
    out = poisoned((a.shape[0], b.shape[1]), "f4")
    plan = mxir.plan(a, b, out=out, **ON, **options)
    plan(a, b, out=out)
    assert relative_error(out, exact(a) @ exact(b if dense_b is None else dense_b)) < tolerance
    return plan.kernels[0]


@pytest.mark.parametrize(
    ("layout", "dtype"), [("rc", "f2"), ("rr", bfloat16), ("cr", "f2"), ("cc", bfloat16)]
)
def test_layouts_with_an_epilogue(rng, layout, dtype):
    a, b = random(rng, (72, 200), dtype, layout[0]), random(rng, (200, 136), dtype, layout[1])
    c, bias, out = random(rng, (72, 136), "f4"), random(rng, 136, "f4"), poisoned((72, 136), "f4")
    mxir.gemm(a, b, c, alpha=0.125, beta=-2, bias=bias, activation="silu", out=out, **ON)
    x = exact(a) @ exact(b) / 8 - 2 * c + bias
    assert relative_error(out, x / (1 + np.exp(-x))) < 1e-6


@pytest.mark.parametrize(("m", "n", "k"), [(37, 51, 67), (1, 70, 130), (66, 34, 100)])
def test_unaligned_rows(rng, m, n, k):
    assert_right(random(rng, (m, k), "f2"), random(rng, (k, n), "f2", "c"))


@pytest.mark.parametrize("buffers", [2, 3, 4])
def test_rings_of_copies(rng, buffers):
    for k in (32, 72, 264):
        a, b = random(rng, (70, k), "f2"), random(rng, (k, 88), "f2")
        kernel = assert_right(a, b, schedule=ring(buffers))
    assert "cp.async" in kernel.asm
    assert kernel.report.demand.step.covered == buffers - 1


def test_split(rng):
    a, b = random(rng, (40, 520), bfloat16), random(rng, (520, 72), bfloat16, "c")
    assert_right(a, b, schedule=replace(ring(3), split_k=3))


@pytest.mark.parametrize("m", [1, 16, 80])
@pytest.mark.parametrize("dtype", ["f2", bfloat16])
@pytest.mark.parametrize("is_repacked", [False, True])
def test_int4(rng, m, dtype, is_repacked):
    is_symmetric = is_repacked == (dtype == "f2")  # otherwise it has zero points
    w = mxir.quantize(random(rng, (72, 640), dtype), "int4", block_size=128, symmetric=is_symmetric)
    b = (w.repack("sm_90") if is_repacked else w).T
    assert_right(random(rng, (m, 640), dtype), b, w.dequantize().T, 5e-4 if dtype == "f2" else 4e-3)


@pytest.mark.parametrize(
    ("m", "dtype", "format_"),
    [(1, bfloat16, "mxfp4"), (16, "f2", "mxfp4"), (80, bfloat16, "mxfp4"), (16, "f2", "mxfp8")],
)
def test_mx_weights(rng, m, dtype, format_):
    w = mxir.quantize(random(rng, (72, 320), "f4"), format_)
    assert_right(random(rng, (m, 320), dtype), w.T, w.dequantize().T)


@pytest.mark.parametrize("m", [8, 80])
@pytest.mark.parametrize("scale_type", [float8_e8m0fnu, float8_e4m3fn])
def test_every_e2m1_code_under_every_scale(rng, m, scale_type):
    """Each row of A picks one weight, over 8 so that the largest stay finite."""
    codes, block = rng.integers(0, 16, (256, 512), "u1"), 32 if scale_type is float8_e8m0fnu else 16
    scales = np.arange(256, dtype="u1")[:, None].repeat(512 // block, 1)
    parts = codes[:, ::2] | codes[:, 1::2] << 4, scales
    w = mxir.MxTensor(*parts, "e2m1") if block == 32 else mxir.Nvfp4Tensor(*parts, 1.0)
    x = (np.eye(512)[picked := rng.choice(512, m)] / 8).astype(bfloat16)
    weights = exact(codes.view(float4_e2m1fn)) * exact(scales.view(scale_type))[:, :1]
    got = mxir.gemm(x, w.T, out_dtype="f4", **ON)
    np.testing.assert_array_equal(got, weights.T[picked] / 8)


@pytest.mark.parametrize(("k", "cuts_a_piece"), [(200, False), (203, True)])
def test_the_tile_at_the_end_of_k_is_a_copy_unless_it_cuts_a_piece(rng, k, cuts_a_piece):
    a, b = (random(rng, (rows, 208), "f2") for rows in (70, 72))
    a[:, k:] = b[:, k:] = np.nan
    kernel = assert_right(a[:, :k], b[:, :k].T, schedule=ring(3))
    assert (b"ld.global" in kernel.hsaco) == cuts_a_piece


@pytest.mark.parametrize(("m", "k"), [(1, 512), (16, 96), (80, 320), (81, 384)])
def test_fp6_weights_come_in_pieces_of_12_bytes(rng, m, k):
    w = mxir.quantize(random(rng, (72, k), "f4"), "mxfp6")
    assert_right(random(rng, (m, k), "f2", "c"), w.T, w.dequantize().T)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "c8", float8_e4m3fn])
def test_other_types_are_refused(dtype):
    a = np.zeros((32, 32), dtype)
    with pytest.raises(mxir.Error, match=r"sm_90.*f16.*bf16"):
        mxir.gemm(a, a, **ON)


@pytest.mark.parametrize("wait", ["", "nvvm.cp.async.wait.group 3"])
def test_a_missing_or_lenient_wait_is_found(rng, wait):
    a, b = random(rng, (64, 256), "f2"), random(rng, (256, 64), "f2")
    kernel = mxir.plan(a, b, schedule=ring(3), **ON).kernels[0]
    broken, count = re.subn(r"nvvm.cp.async.wait.group 2.*", wait, kernel.lowered)
    assert count

    class Breaking:
        def run(self, kernel, *launch):
            mxir.Simulator().run(replace(kernel, lowered=broken), *launch)

    found = findings(mxir.plan(a, b, schedule=ring(3), target="sm_90", device=Breaking()), a, b)
    assert "read-before-wait" in {finding.kind for finding in found}


def lanes(body):
    """Each lane has its 16 bytes of x at %from, of y at %to, and of LDS at %row."""
    pointers = "".join(
        f"%{name} = llvm.getelementptr %{base}[%lane] : (!llvm.ptr<{n}>, i32) -> !llvm.ptr<{n}>, i128 "
        for name, base, n in (("from", "x", 1), ("to", "y", 1), ("row", "lds", 3))
    )
    return lane_kernel(with_constants(pointers + body), "sm_90", words=128, lds_bytes=512)


COPY = "nvvm.cp.async.shared.global %row, {}, 16, cache = cg, {} : !llvm.ptr<3>, !llvm.ptr<1>, i32 "
COMMIT, WAIT = "nvvm.cp.async.commit.group ", "nvvm.cp.async.wait.group 0 "
SHOW = (
    "%v = llvm.load %row : !llvm.ptr<3> -> vector<4xi32> "
    "llvm.store %v, %to : vector<4xi32>, !llvm.ptr<1>"
)


def test_a_short_copy_fills_with_zeros():
    y = run(lanes(COPY.format("%from", "%c8") + COMMIT + WAIT + SHOW))
    assert np.array_equal(y, np.arange(100, 228) * np.tile([1, 1, 0, 0], 32))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (COPY.format("%from", "%c16") + WAIT, "read-before-wait"),
        (COPY.format("%from", "%c20") + COMMIT + WAIT, "oversized-copy"),
        (COPY.format("%mine", "%c16") + COMMIT + WAIT, "misaligned"),
    ],
)
def test_faulty_copies(body, kind):
    assert [finding.kind for finding in findings(run, lanes(body + SHOW))] == [kind]


def test_shuffles_and_byte_permutes():
    x = np.random.default_rng(0).integers(0, 2**32, (32, 4), "u4")
    kernel = lanes("""%all = arith.constant -1 : i32
        %v = llvm.load %from : !llvm.ptr<1> -> i32
        %w = nvvm.shfl.sync idx %all, %v, %v, %c31 : i32 -> i32
        %r = nvvm.prmt #nvvm.permute_mode<default> %c58119, %v, %w : i32
        llvm.store %r, %mine : i32, !llvm.ptr<1>""")
    low, high = x[:, 0], x[x[:, 0] % 32, 0]
    # The selectors are 0xE307: the sign of byte 6, and bytes 3, 0 and 7.
    wanted = (high >> 23 & 1) * 255 << 24 | low >> 24 << 16 | (low & 255) << 8 | high >> 24
    assert np.array_equal(run(kernel, x).view("u4")[:32], wanted)


@pytest.mark.parametrize("voter", [None, 0, 19])
def test_votes(voter):
    x = np.zeros((32, 4), "u4")
    x[:, 0] = 85 * (np.arange(32) == voter)
    kernel = lanes("""%all = arith.constant -1 : i32
        %v = llvm.load %from : !llvm.ptr<1> -> i32
        %flag = arith.cmpi eq, %v, %c85 : i32
        %any = nvvm.vote.sync any %all, %flag -> i1
        %r = arith.extui %any : i1 to i32
        llvm.store %r, %mine : i32, !llvm.ptr<1>""")
    assert run(kernel, x).view("u4")[:32].tolist() == [voter is not None] * 32


def test_lop3():
    table = (0xF0 & ~0xCC | 0xCC & ~0xAA) & 255  # the function, on the manual's three constants
    kernel = lanes(f"""%v = llvm.load %from : !llvm.ptr<1> -> i32
        %r = llvm.inline_asm "lop3.b32 $0, $1, $2, $3, {table:#x};", "=r,r,r,r" %v, %lane, %c85
            : (i32, i32, i32) -> i32
        llvm.store %r, %mine : i32, !llvm.ptr<1>""")
    a, b = np.arange(100, 228, 4), np.arange(32)
    assert np.array_equal(run(kernel)[:32], a & ~b | b & ~85)


def test_dot_products_of_halves_and_bytes():
    x = np.random.default_rng(1).integers(0, 2**32, (32, 4), "u4")
    kernel = lanes("""%a = llvm.load %from : !llvm.ptr<1> -> vector<2xi16>
        %next = llvm.getelementptr %from[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i32
        %b = llvm.load %next : !llvm.ptr<1> -> vector<4xi8>
        %r = nvvm.dot.accumulate.2way %a <unsigned>, %b <unsigned>, %lane {b_hi = false}
            : vector<2xi16>, vector<4xi8>
        llvm.store %r, %mine : i32, !llvm.ptr<1>""")
    products = x.view("u2")[:, :2].astype("u4") * x.view("u1")[:, 4:6]
    assert np.array_equal(run(kernel, x).view("u4")[:32], products.sum(axis=1) + np.arange(32))


@pytest.fixture(scope="module")
def large():
    a = np.empty((4096, 4096), "f2")
    schedule = mxir.Schedule((256, 128, 64), (4, 2), lds_buffers=3)
    return mxir.plan(a, a.T, schedule=schedule, **ON).kernels[0]


def test_the_report_counts_ptx_and_invents_no_registers(large):
    report, loop = large.report, large.report.loop
    assert large.hsaco == large.asm.encode()
    assert (report.vgprs, report.sgprs, report.spills, report.occupancy) == (None,) * 4
    assert "not known" in str(report)
    assert (
        report.lds_bytes == (3 * (256 + 128) * 64 + 64 * 128) * 2
    )  # three tiles, and a strip of D
    # A wave has 64 tiles of 16x16x16. It reads 64 rows of A and of B, and loads an eighth of all.
    assert (loop.mat, loop.lds, loop.mem, loop.bar, loop.cover) == (128, 256, 96, 1, None)
    assert report.bound(4096, 4096, 4096, card="H200").card == "H200"


def test_the_bound_has_what_timings_have_shown(large):
    def cycles(depth, buffers, order="c"):
        a = np.empty((4096, 4096), "f2")
        schedule = mxir.Schedule((256, 128, depth), (4, 2), lds_buffers=buffers)
        plan = mxir.plan(*((a, a.T) if order == "c" else (a.T, a)), schedule=schedule, **ON)
        return plan.kernels[0].report.bound(4096, 4096, 4096).cycles

    best = large.report.bound(4096, 4096, 4096).cycles
    assert cycles(64, 2) > 1.05 * best  # with no trip to spare, the dots do not hide the copies
    assert cycles(32, 3) > 1.05 * cycles(32, 3, "r")  # rows of half a cache line


@needs(PTXAS, "Triton's ptxas")
def test_nvidias_assembler_needs_about_the_registers_that_the_bound_assumes(large, tmp_path):
    (tmp_path / "k.ptx").write_bytes(large.hsaco)
    command = [PTXAS, "-v", "-arch=sm_90a", "k.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    used = int(re.search(r"Used (\d+) registers", log)[1])
    assert large.report.demand.footprint.vgprs == pytest.approx(used, rel=0.2)


def test_a_name_that_ptx_cannot_spell(large):
    with pytest.raises(mxir.Error, match=r"PTX cannot name a kernel 'my\.gemm'"):
        mxir.compile(large.lowered.replace("@gemm(", "@my.gemm("))


@pytest.mark.slow
def test_tiles_are_copied_into_padded_buffers_too(rng):
    a, w = (
        random(rng, (5, 2176), "float16"),
        mxir.quantize(random(rng, (20, 2176), "float16"), "fp8"),
    )
    schedule = mxir.Schedule((8, 16, 512), (1, 1), k_waves=4, lds_buffers=4)
    plan = mxir.plan(a, w.T, out_dtype="float32", target="sm_90", schedule=schedule)
    assert relative_error(plan(a, w.T), exact(a) @ exact(w.dequantize()).T) < 1e-5
    loop = plan.kernels[0].asm.split("Inner Loop Header")[1].split("cp.async.wait_group 0")[0]
    assert loop.count("cp.async.cg") == 8
