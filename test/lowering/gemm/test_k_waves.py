"""Waves that share out K, and operands that skip LDS."""

import numpy as np
import pytest
from chips import CHIPS
from support import exact, poisoned, random, relative_error

import mxir

DIRECT = {"direct_a": True, "direct_b": True}
SCHEDULES = {
    "through LDS": mxir.Schedule((32, 32, 256), (1, 2), k_waves=2),
    "a ring": mxir.Schedule((16, 32, 256), (1, 1), k_waves=4, lds_buffers=2, stagger=2),
    "B direct": mxir.Schedule((16, 64, 128), (1, 2), direct_b=True),
    "both direct": mxir.Schedule((16, 16, 512), (1, 1), k_waves=4, split_k=2, **DIRECT),
}


def weights(rng, kind, n, k):
    dense = random(rng, (n, k), "float16")
    if kind == "dense":
        return dense, exact(dense)
    w = mxir.quantize(
        dense, "int4", block_size=128 if kind == "int4" else 32, symmetric=kind == "int4"
    )
    return w, exact(w.dequantize())


@pytest.mark.parametrize("chip", [*CHIPS, "sm_90"])
@pytest.mark.parametrize("kind", ["dense", "int4", "int4 with zero points"])
@pytest.mark.parametrize("case", SCHEDULES)
@pytest.mark.slow
def test_any_number_of_iterations(rng, chip, kind, case):
    if chip == "gfx1100" and kind != "dense" and SCHEDULES[case].direct_b:
        with pytest.raises(mxir.Error, match="cannot let this quantised operand skip LDS"):
            w, _ = weights(rng, kind, 72, 256)
            mxir.plan(np.zeros((21, 256), "float16"), w.T, target=chip, schedule=SCHEDULES[case])
        return
    plan = None
    for k in (1152, 256):
        a, (b, values) = random(rng, (21, k), "float16"), weights(rng, kind, 72, k)
        out = poisoned((21, 72), "float32")
        plan = plan or mxir.plan(a, b.T, out=out, target=chip, schedule=SCHEDULES[case])
        assert relative_error(plan(a, b.T, out=out), exact(a) @ values.T) < 4e-4


@pytest.mark.parametrize("dtype", ["int8", "complex64"])
def test_other_types_and_an_epilogue(rng, dtype):
    a, b = random(rng, (21, 300), dtype), random(rng, (300, 40), dtype, "c")
    c = (
        random(rng, (21, 40), "int32" if dtype == "int8" else dtype) // 4
        if dtype == "int8"
        else None
    )
    schedule = mxir.Schedule((16, 32, 128), (1, 2), k_waves=2)
    got = mxir.plan(a, b, c, target="gfx942", schedule=schedule)(a, b, c)
    assert relative_error(got, exact(a) @ exact(b) + (0 if c is None else c)) < 1e-6


@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201", "sm_90"])
@pytest.mark.parametrize("format_", ["int4", "mxfp4"])
@pytest.mark.slow
def test_few_rows_times_a_wide_layer_take_one_launch(chip, format_):
    w = mxir.quantize(np.ones((1, 4096), "float16"), format_)
    parts = (np.zeros((3072, *x.shape[1:]), x.dtype) for x in (w.data, w.scales))
    w = mxir.NBitsTensor(*parts, k=4096) if format_ == "int4" else mxir.MxTensor(*parts, "e2m1")
    for m in (1, 16):
        assert len(mxir.plan(np.zeros((m, 4096), "float16"), w.T, target=chip).kernels) == 1


@pytest.mark.parametrize(
    ("dtype", "tile", "message"),
    [("float64", (16, 16, 64), "needs matrix instructions"), ("float16", (1, 16, 64), "one row")],
)
def test_refusals(dtype, tile, message):
    a = np.zeros((16, 64), dtype)
    with pytest.raises(mxir.Error, match=message):
        mxir.plan(a, a.T, target="gfx1201", schedule=mxir.Schedule(tile, (1, 1), k_waves=2))
