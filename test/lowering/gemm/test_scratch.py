"""No default kernel uses scratch memory, which LLVM takes for vectors of packed elements."""

import numpy as np
import pytest

import mxir


def nbits(k, bits, block=32, **parts):
    blocks = -(-k // block)
    data, scales = np.zeros((100, blocks, block * bits // 8), "u1"), np.zeros((100, blocks), "f2")
    zero_points = np.zeros((100, -(-blocks * bits // 8)), "u1")
    return mxir.NBitsTensor(data, scales, zero_points, k=k, bits=bits, block_size=block, **parts).T


def mxfp4(order="C"):
    data = np.zeros((4096, 2048), "u1", order)
    return mxir.MxTensor(data, np.zeros((4096, 128), "u1"), "e2m1")


OPERANDS = {
    "MXFP4": lambda: (mxfp4(), mxfp4().T),
    "MXFP4 across its rows": lambda: (np.zeros((50, 4096), "bfloat16"), mxfp4("F").T),
    "int2": lambda: (
        np.zeros((1, 1100), "f2"),
        mxir.quantize(np.ones((100, 1100), "f2"), "int2").T,
    ),
    "zero points": lambda: (np.zeros((1, 1024), "f4"), nbits(1024, 4, 16)),
    "g_idx": lambda: (np.zeros((50, 1024), "f2"), nbits(1024, 4, g_idx=np.zeros(1024, "i4"))),
    "dense i4": lambda: (np.zeros((7, 1024), "int4"), np.zeros((1024, 100), "int4")),
    "unaligned u4": lambda: (np.zeros((7, 1001), "uint4", "F"), np.zeros((1001, 100), "uint4")),
}


@pytest.mark.parametrize("case", OPERANDS)
@pytest.mark.slow
def test_packed_elements_stay_in_registers(target, case):
    kernels = mxir.plan(*OPERANDS[case](), target=target).kernels
    assert [kernel.report.scratch_bytes for kernel in kernels] == [0] * len(kernels)
