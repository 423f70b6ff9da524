"""Pickling a quantised tensor, and moving it to a GPU."""

import pickle

import numpy as np
import pytest
from support import random

import mxir
from mxir.devices.arguments import address_of
from mxir.devices.foreign import as_numpy
from mxir.dialects.hardware.targets import TARGETS
from mxir.ops.gemm.operands import Options, gather_operands
from mxir.ops.gemm.problem import describe


def with_g_idx(rng):
    w = mxir.quantize(random(rng, (64, 256), "f2"), "int4")
    return mxir.NBitsTensor(w.data, w.scales, None, rng.integers(0, 8, 256, "i4"), k=256)


TENSORS = {
    "blocks": lambda rng: mxir.GgufTensor(random(rng, (64, 210), "u1"), "Q6_K"),
    "repacked blocks": lambda rng: TENSORS["blocks"](rng).repack("gfx1201"),
    "one scale": lambda rng: mxir.ScaledTensor(random(rng, (64, 256), "i1"), 0.5),
    "g_idx": with_g_idx,
}


def problem_of(b):
    a = np.empty((3, 256), "f2")
    operands = gather_operands(a, b, None, 1, None, None, None, Options(), allocate=False)
    return describe(operands, TARGETS["gfx1201"])


@pytest.mark.parametrize("kind", TENSORS)
def test_a_pickle_holds_each_part_once_and_gets_the_same_kernel(rng, kind):
    w = TENSORS[kind](rng).T
    pickled = pickle.dumps(w)
    assert len(pickled) < sum(x.nbytes for x in w._parts().values() if x is not None) + 1000
    twin = pickle.loads(pickled)
    np.testing.assert_array_equal(twin.dequantize(), w.dequantize())
    assert problem_of(twin) == problem_of(w)


def test_a_part_is_aligned_on_a_gpu_wherever_it_lay_in_its_file(hip, rng):
    codes = random(rng, 2 + 8 * 64, "i1")[2:].reshape(8, 64)
    w = mxir.ScaledTensor(codes, 0.5).to("hip")
    assert address_of(as_numpy(w.codes)) % 16 == 0 != address_of(codes) % 16
    np.testing.assert_array_equal(w.dequantize(), codes / 2)


def test_the_simulator_is_not_offered_as_a_place(rng):
    with pytest.raises(mxir.Error, match="unknown device 'sim'; use 'hip', 'cuda', or a numbered"):
        TENSORS["one scale"](rng).to("sim")
