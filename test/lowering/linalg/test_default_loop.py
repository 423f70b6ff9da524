"""A linalg matmul gets the schedule and the main loop that `mxir.gemm` gives to such arrays."""

from dataclasses import replace

import numpy as np
import pytest
from linalg_text import contraction, layer

import mxir
from mxir.dialects.elements import element_named
from mxir.ops.gemm.operands import placeholder

LAYER = {"b": 8, "m": 2048, "n": 11008, "k": 4096}


def planned(formula, sizes, elements, target):
    def array(axes, order, element):
        shape = [sizes[x] for x in "b" * ("b" in axes) + order]
        dtype = np.dtype(element_named(element).dtype)
        return placeholder(shape, dtype, column_major=not axes.endswith(order))

    a, b, c = map(array, formula.split(","), ("mk", "kn", "mn"), elements)
    return mxir.plan(a, b, c, target=target).kernels[0]


def assert_same_loop(loop, expected):
    """The code around a loop can make LLVM add or spare an instruction or two in it."""
    assert (
        loop.mat
        and replace(loop, valu=expected.valu, other=expected.other, cyc=expected.cyc) == expected
    )
    assert loop.valu <= expected.valu + 2 * bool(expected.valu)
    assert round((loop.other - expected.other) * loop.mat) <= 2


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("chip", "formula", "element", "sizes"),
    [
        ("gfx1201", "mk,kn,mn", "f16", {"m": 256, "n": 512, "k": 256}),
        slow("gfx1100", "mk,nk,mn", "f16", LAYER),
        slow("gfx1100", "mk,kn,mn", "i8", LAYER | {"n": 4099}),
        slow("gfx1201", "bmk,kn,bmn", "bf16", LAYER),
        slow("gfx942", "bkm,bkn,bmn", "f16", LAYER),
        slow("gfx950", "mk,nk,mn", "bf16", LAYER),
        slow("gfx1250", "mk,kn,nm", "f16", LAYER | {"m": 256}),
        slow("sm_90", "mk,nk,mn", "f16", LAYER | {"m": 16}),
    ],
)
def test_static_shapes(chip, formula, element, sizes):
    elements = (element, element, "i32" if element == "i8" else "f32")
    kernel = mxir.compile(contraction(formula, sizes, elements), target=chip)
    expected = planned(formula, sizes, elements, chip)
    assert_same_loop(kernel.report.loop, expected.report.loop)
    assert (kernel.schedule, kernel.notes) == (expected.schedule, ()) and not kernel.report.spills


@pytest.mark.slow
def test_an_open_m_counts_as_large_and_an_epilogue_stays_out_of_the_loop():
    elements = ("f16", "f16", "f32", "f16")
    text = layer("mk,nk,mn", {"n": 4096, "k": 4096}, elements, bias="n")
    kernel = mxir.compile(text, target="gfx1201")
    expected = planned("mk,nk,mn", dict.fromkeys("mnk", 4096), elements, "gfx1201")
    assert kernel.schedule == expected.schedule
    assert_same_loop(kernel.report.loop, expected.report.loop)


@pytest.mark.slow
def test_a_schedule_that_waits_for_its_target_reaches_the_kernel():
    text = contraction("mk,kn,mn", {"m": 16, "n": 64, "k": 8192})
    graph = mxir.default_pipeline()[:"mx-tile"].run(text)
    kernel = mxir.compile(graph, target="gfx1100")
    assert "mx.schedule" not in graph and kernel.schedule.tile[0] == 16
    assert "would cut its K into 16 parts" in kernel.notes[0] and kernel.schedule.split_k == 1
    assert kernel.report.bound(16, 64, 8192)
