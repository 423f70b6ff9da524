"""The default pipeline against one that optimises nothing, on random tile kernels."""

import os

import numpy as np
import pytest
from chips import CHIPS
from mlir import ir
from support import aligned, poisoned
from tile_programs import INPUT_SHAPE, OUTPUTS, SHAPE, SIDE, random_kernel

import mxir
from mxir.dialects import ops
from mxir.dialects.support.bindings import walk

pytestmark = pytest.mark.slow

TARGETS = [*CHIPS, "sm_90"]
PROGRAMS = int(os.environ.get("MXIR_TEST_PROGRAMS", 24))


def barrier_before_each_access(module):
    for access in walk(module, *ops.LDS_ACCESSES):
        with ir.InsertionPoint(access), access.location:
            ops.barrier()


PLAIN = [
    mxir.default_pipeline()["mx-choose-layouts"],
    barrier_before_each_access,
    *mxir.default_pipeline()["convert-mx-to-rocdl":],
]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_no_pass_changes_a_result(seed, capsys):
    """Every other program of a chip also leaves all its encodings to the passes."""
    chip, has_encodings = TARGETS[seed % len(TARGETS)], seed // len(TARGETS) % 2 == 0
    kernels = (
        mxir.compile(random_kernel(seed, chip), target=chip, pipeline=PLAIN),
        mxir.compile(random_kernel(seed, chip, has_encodings), target=chip),
    )
    rng = np.random.default_rng(seed)
    x = aligned(rng.integers(-3, 4, INPUT_SHAPE).astype("float16"))
    numbers = rng.permutation(np.arange(-4, SIDE + 4, dtype="int32"))[:SIDE, None].copy()

    def run(kernel, n):
        y = aligned(poisoned((OUTPUTS * SIDE, SIDE), "float32"))
        sums = aligned(np.zeros(SHAPE, "float32"))
        mxir.launch(kernel, 1, x, y, sums, numbers, n, device=mxir.Simulator(wave_order=seed))
        return y, sums, capsys.readouterr().out

    for n in (0, SIDE, 3 * SIDE):
        plain, optimised = (run(kernel, n) for kernel in kernels)
        assert np.isfinite(plain[0]).any()
        np.testing.assert_equal(optimised, plain)
