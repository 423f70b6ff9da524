"""Tiles with a side of three times a power of two."""

import numpy as np
import pytest
from chips import CHIPS
from support import exact, poisoned, random, relative_error

import mxir
from mxir.lowering.gemm.timed_schedules import DENSE, QUANTISED

SCHEDULES = {
    "both": mxir.Schedule((96, 48, 64), (2, 1), stagger=2),
    "columns": mxir.Schedule((16, 96, 128), (1, 2), k_waves=2, lds_buffers=2),
    "peeled and split": mxir.Schedule((48, 32, 64), (1, 2), prefetch=0, split_k=2),
}


def check(rng, chip, schedule, kind, sizes, dtype="float16"):
    plan = None
    for m, n, k in sizes:
        a, b = random(rng, (m, k), dtype), random(rng, (n, k), dtype)
        b = b if kind == "dense" else mxir.quantize(b, kind)
        values = exact(b if kind == "dense" else b.dequantize())
        bias, out = random(rng, (n,), "float32"), poisoned((m, n), "float32")
        plan = plan or mxir.plan(a, b.T, bias=bias, out=out, target=chip, schedule=schedule)
        got = plan(a, b.T, bias=bias, out=out)
        assert relative_error(got, exact(a) @ values.T + bias) < 4e-4


@pytest.mark.parametrize("chip", [*CHIPS, "sm_90"])
@pytest.mark.parametrize("kind", ["dense", "int4"])
@pytest.mark.parametrize("case", SCHEDULES)
@pytest.mark.slow
def test_pieces_that_are_full_cut_or_past_the_end(rng, chip, kind, case):
    check(rng, chip, SCHEDULES[case], kind, [(133, 136, 640), (5, 8, 256)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "schedule"),
    [("dense", x.schedule) for x in DENSE] + [("mxfp4", x.schedule) for x in QUANTISED],
    ids=lambda x: x if isinstance(x, str) else x.summary(),
)
def test_each_timed_schedule(rng, kind, schedule):
    m, n, k = schedule.tile
    check(rng, "sm_90", schedule, kind, [(m + 3, n + 8, 4 * k + 128)], "bfloat16")


def test_the_pieces_share_the_other_operand():
    a, b = np.zeros((256, 512), "float16"), np.zeros((256, 512), "float16")
    loops = [
        mxir.plan(a, b.T, target="gfx1201", schedule=mxir.Schedule((m, 128, 64), (2, 4)))
        .kernels[0]
        .report.loop
        for m in (64, 192, 256)
    ]
    assert loops[0].lds > loops[1].lds > loops[2].lds
    assert loops[0].mem > loops[1].mem > loops[2].mem


@pytest.mark.parametrize(
    ("tile", "message"),
    [
        ((48, 64, 64), r"in a piece of the tile \[48, 64, 64\], the tile's M is 16"),
        ((288, 64, 64), "powers of two"),
        ((160, 64, 64), "powers of two"),
        ((64, 64, 96), "powers of two"),
    ],
)
def test_other_sides_are_refused(tile, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.Schedule(tile, (2, 2))
