"""The loop without masks, for causal f16 with 32 heads and 4096 keys."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import mxir

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("chip", "d", "figure", "most"),
    [
        ("gfx1201", 128, "cyc", 18.8),
        ("gfx1201", 64, "cyc", 21),
        ("gfx1100", 128, "cyc", 36.5),
        ("gfx1100", 64, "cyc", 38.5),
        ("gfx950", 128, "other", 8),
        ("gfx950", 64, "other", 12),
    ],
)
def test_the_main_loop(chip, d, figure, most):
    x = np.zeros((1, 32, 4096, d), "f2")
    [kernel] = mxir.plan_attention(x, x, x, causal=True, target=chip).kernels
    report = kernel.report
    assert getattr(report.loop, figure) <= most
    assert report.loop.cover >= 256
    assert (report.spills, report.bank_conflicts) == (0, 0)
    assert (chip == "gfx950") == ("32x32x16" in kernel.asm)


def test_bf16_costs_what_f16_does(radeon):
    arrays = (np.zeros((1, 32, 4096, 64), dtype) for dtype in ("f2", bfloat16))
    plans = (mxir.plan_attention(x, x, x, causal=True, target=radeon) for x in arrays)
    f16, bf16 = (plan.kernels[0].report.loop.cyc for plan in plans)
    assert bf16 <= 1.02 * f16


@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201", "gfx950"])
def test_pages_stay_in_scalar_registers(chip):
    """A vector load of one would end the prefetch, and a descriptor from it would need a loop."""
    q, k = np.zeros((4, 32, 1, 128), bfloat16), np.zeros((9, 8, 16, 128), bfloat16)
    indices = {"pages": np.zeros((4, 256), "i4"), "lengths": np.zeros(4, "i4")}
    kernel = mxir.plan_attention(q, k, k, **indices, target=chip).kernels[0]
    assert kernel.report.loop.cover >= 256
    assert (kernel.report.spills, kernel.asm.count("Inner Loop Header")) == (0, 3)
