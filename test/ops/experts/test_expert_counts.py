"""The main loops of grouped products, against the plain GEMM's with the same tile."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import mxir

pytestmark = pytest.mark.slow
EXPERTS, TOP, SIZE = 32, 4, 2880


def blank_weights(format_):
    rows = EXPERTS, SIZE
    if format_ == "dense":
        return np.zeros((*rows, SIZE), bfloat16).mT
    codes, scales = np.zeros((*rows, SIZE // 2), "u1"), np.zeros((*rows, SIZE // 32), "u1")
    return mxir.MxTensor(codes, scales, "e2m1").T


def kernels_of(chip, format_, tokens):
    """Each with the plain GEMM's kernel. A dense gate and up are held to a tile twice as wide."""
    w, x = blank_weights(format_), np.zeros((tokens * TOP, SIZE), bfloat16)
    [grouped] = mxir.plan_grouped_gemm(x, w, np.zeros(EXPERTS, "i4"), target=chip).kernels
    routing = np.zeros((tokens, TOP), "i4"), np.zeros((tokens, TOP), "f4")
    gathered = mxir.plan_moe(x[:tokens], w, w, w, *routing, target=chip).kernels[1]
    for kernel, products in ((grouped, 1), (gathered, 1 + (format_ == "dense"))):
        m, n, k = kernel.schedule.tile
        schedule = replace(kernel.schedule, tile=(m, products * n, k))
        yield kernel, mxir.plan(x, w[0], target=chip, schedule=schedule).kernels[0]


@pytest.mark.parametrize(("format_", "tokens"), [("dense", 4096), ("mxfp4", 64)])
def test_cyc_is_that_of_the_plain_gemm(radeon, format_, tokens):
    for kernel, plain in kernels_of(radeon, format_, tokens):
        assert kernel.report.loop.cyc <= 1.02 * plain.report.loop.cyc, kernel.name
        assert kernel.report.spills == 0


def test_gathered_rows_are_asynchronous_copies():
    for kernel, plain in kernels_of("sm_90", "dense", 256):
        assert not kernel.report.notes
        tiled = mxir.default_pipeline()[:"mx-place-barriers"].run(kernel.mlir)
        loop = tiled[tiled.rindex("scf.for") :].partition("scf.yield")[0]
        assert "mx.lds_copy" in loop
        assert "mx.gather" not in loop
        assert "mx.load" not in loop
        assert kernel.report.loop.mem == plain.report.loop.mem


def test_the_gate_and_up_share_a_tile_of_x_when_their_sums_are_scaled():
    w, x = blank_weights("mxfp4"), np.zeros((4096, SIZE), "f2")
    [gated] = mxir.plan_gated_gemm(x, w[0], w[1], target="gfx950").kernels
    [plain] = mxir.plan(x, w[0], target="gfx950", schedule=gated.schedule).kernels
    assert gated.report.lds_bytes < 1.5 * plain.report.lds_bytes
