"""Kernels with no encodings: one source for every chip, right, and with the loop that an expert's
encodings would give."""

import itertools
import re

import numpy as np
import open_kernels
import pytest
from chips import FAMILIES, RADEON
from open_kernels import ALIGNED, conversions
from support import aligned, exact, poisoned, random, relative_error

import mxir

FLOORS = {"gfx1100": 32, "gfx1201": 16}

on_each_family = pytest.mark.parametrize("chip", FAMILIES)


@pytest.mark.slow
@on_each_family
def test_gemm(chip, rng):
    kernel = mxir.compile(open_kernels.gemm(32, 32, 32), target=chip)
    a, b = random(rng, (50, 105), "f2"), random(rng, (105, 37), "f2")
    d = poisoned((50, 37), "f4")
    mxir.launch(kernel, (2, 2), a, b, d)
    is_stored = np.arange(50) % 32 < 26
    assert np.isnan(d[~is_stored]).all()
    assert relative_error(d[is_stored], (exact(a) @ exact(b))[is_stored]) < 1e-6


def _large_gemms():
    for chip, column_major, promises in itertools.product(
        RADEON, itertools.product((False, True), repeat=2), (ALIGNED, {})
    ):
        is_quick = column_major == (False, False) and promises
        name = "".join("rc"[x] for x in column_major) + ("-aligned" if promises else "")
        marks = () if is_quick else pytest.mark.slow
        yield pytest.param(chip, column_major, promises, id=f"{chip}-{name}", marks=marks)


@pytest.mark.parametrize(("chip", "column_major", "promises"), list(_large_gemms()))
def test_a_large_gemm_is_near_the_floor(chip, column_major, promises):
    source = open_kernels.gemm(256, 128, 64, column_major, **promises)
    report = mxir.compile(source, target=chip, waves=8).report
    assert report.loop.mat == 64 and report.loop.cyc <= 1.03 * FLOORS[chip]
    assert (report.spills, report.bank_conflicts) == (0, 0)
    # Only where both operands are contiguous along K does no tile cross the end of a row.
    is_clear = bool(promises) or column_major == (False, True)
    assert bool(report.notes) != is_clear
    assert all("promise a multiple of 8" in note for note in report.notes)


def causal_attention(q, k, v):
    scores = exact(q) @ exact(k).mT / np.sqrt(q.shape[-1])
    scores = np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ exact(v)


@pytest.mark.parametrize(
    ("chip", "m", "waves"),
    [
        *((chip, 64, None) for chip in FAMILIES),
        ("gfx942", 64, 2),  # on the 32x32 instructions
        ("gfx950", 64, 2),
        pytest.param("gfx1201", 32, 4, marks=pytest.mark.slow),  # a row lies on two waves
    ],
)
def test_attention(chip, m, waves, rng):
    kernel = mxir.compile(open_kernels.attention(m, 32, 32), target=chip, waves=waves)
    q, k, v = (aligned(random(rng, (2, 150, 32), "f2")) for _ in range(3))
    o = aligned(poisoned(q.shape, "f2"))
    mxir.launch(kernel, (-(-150 // m), 2), q, k, v, o)
    assert relative_error(o, causal_attention(q, k, v)) < 1e-3


@on_each_family
def test_attention_converts_only_the_operands_of_its_dots(chip):
    # RDNA3 wants each operand in both halves of the wave.
    probabilities = ("f16", (128, 64), "waves" if chip == "gfx1100" else "lanes", 1)
    step = [("f16", (128, 64), "lds", 1), ("f16", (64, 128), "lds", 1), probabilities]
    found = conversions(open_kernels.attention(128, 64, 128), chip)
    assert sorted(found) == sorted([("f16", (128, 128), "lds", 0), *step, *step])


@pytest.mark.slow
@pytest.mark.parametrize("chip", FAMILIES)
def test_attention_prefetches_its_keys_and_values(chip):
    report = mxir.compile(open_kernels.attention(128, 64, 64), target=chip).report
    assert (report.spills or 0, report.bank_conflicts, report.notes) == (0, 0, ())
    assert report.loop.mem == 64  # keys and values alone
    assert chip == "sm_90" or report.loop.cover >= 128


@pytest.mark.slow
def test_the_stores_around_a_loop_do_not_stall_its_prefetch(radeon):
    report = mxir.compile(open_kernels.grouped_gemm(128, 128, 64), target=radeon).report
    assert report.loop.cover >= 512 and report.loop.cyc <= 1.03 * FLOORS[radeon]


@on_each_family
@pytest.mark.parametrize(
    ("rows", "width", "promises"),
    [(8, 64, {}), pytest.param(1, 1024, ALIGNED, marks=pytest.mark.slow)],
)
def test_softmax(chip, rows, width, promises, rng):
    source = open_kernels.softmax(rows, width, **promises)
    x = aligned(random(rng, (rows + 1, width - 8), "f4") * 5)
    y = aligned(poisoned(x.shape, "f2"))
    mxir.launch(mxir.compile(source, target=chip), 2, x, y)
    weights = np.exp(exact(x))
    assert relative_error(y, weights / weights.sum(1, keepdims=True)) < 1e-3
    assert conversions(source, chip) == []


def test_softmax_keeps_each_row_to_one_wave_and_its_accesses_wide(radeon):
    kernel = mxir.compile(open_kernels.softmax(8, 512, **ALIGNED), target=radeon)
    assert kernel.report.lds_bytes == 0
    assert set(re.findall(r"buffer_(?:load|store)_(\w+)", kernel.asm)) == {"b128"}


@on_each_family
def test_grouped_gemm(chip, rng):
    source = open_kernels.grouped_gemm(32, 32, 64)
    x, w = aligned(random(rng, (70, 72), "f2")), aligned(random(rng, (3, 40, 72), "f2")).mT
    order, ends = rng.permutation(70).astype("i4"), np.array([37, 37, 66], "i4")
    y = aligned(poisoned((70, 40), "f2"))
    kernel = mxir.compile(source, target=chip)
    mxir.launch(kernel, (3, 2), x, w, order, ends, y)
    for expert, rows in enumerate(np.split(order, ends)[:-1]):
        assert relative_error(y[rows], exact(x[rows]) @ exact(w[expert])) < 1e-3
    assert np.isnan(y[order[66:]]).all()
    moved = [found[:2] for found in conversions(source, chip) if found[2] != "lanes"]
    assert moved == [("f16", (32, 64)), ("f16", (64, 32))]
    if chip in RADEON:
        assert set(re.findall(r"buffer_load_(\w+)", kernel.asm)) == {"b128"}
