"""Leading axes of experts, which every quantised tensor may have."""

import numpy as np
import pytest
from support import random

import mxir
from mxir.formats.table import BY_QUANTISER_NAME

NAMES = sorted({row.quantiser_names[0] for row in BY_QUANTISER_NAME.values()})
INDICES = [1, -1, np.int64(0), (1, 2), slice(1, None), (slice(None), 1), (0, slice(0, 3, 2))]


@pytest.mark.parametrize("name", NAMES)
def test_an_expert_is_a_view_with_its_values(rng, name):
    w = mxir.quantize(random(rng, (2, 3, 5, 256), "f4"), name)
    values = w.dequantize()
    assert values.shape == w.shape == (2, 3, 5, 256)
    for index in INDICES:
        np.testing.assert_array_equal(w[index].dequantize(), values[index])
        np.testing.assert_array_equal(w.T[index].dequantize(), values[index].mT)
        assert np.shares_memory(w[index].data, w.data)
    assert [expert.shape for expert in w] == [(3, 5, 256)] * 2


def test_parts_that_experts_share_or_own(rng):
    values = random(rng, (3, 5, 64), "f4")
    integers, floats = (
        mxir.quantize(values, "int4", symmetric=False),
        mxir.quantize(values, "nvfp4"),
    )
    parts = integers.data, integers.scales.reshape(3, -1), integers.zero_points
    codes = random(rng, (3, 5, 64), "i1")
    for w in (
        *(mxir.NBitsTensor(*parts, rng.integers(0, 2, x, "i4"), k=64) for x in (64, (3, 64))),
        *(
            mxir.Nvfp4Tensor(floats.data, floats.scales, random(rng, shape, "f4"))
            for shape in ((1,), (5, 1), (1, 5, 1), (3, 1, 1))
        ),
        *(mxir.ScaledTensor(codes, random(rng, x, "f4")) for x in ((), (3, 1, 1), (3, 5, 1))),
        mxir.ScaledTensor(codes, random(rng, (3, 2, 2), "f4"), (4, 32)),
        integers.repack("gfx1201"),
    ):
        for index in (2, slice(1, 3)):
            np.testing.assert_array_equal(w[index].dequantize(), w.dequantize()[index])


@pytest.mark.parametrize("m", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_a_batch_of_integer_experts(rng, m):
    weights, x = random(rng, (3, 40, 96), "f2"), random(rng, (3, m, 96), "f2")
    w = mxir.quantize(weights, "int4", symmetric=False)
    each = np.stack([mxir.quantize(x, "int4", symmetric=False).dequantize() for x in weights])
    y = mxir.gemm(x, w.T, out=np.full((3, m, 40), np.nan, "f4"), target="gfx1201")
    np.testing.assert_allclose(y, x.astype(float) @ each.mT, atol=0.03)


def test_bad_indices(rng):
    w = mxir.quantize(random(rng, (2, 5, 32), "f4"), "int4")
    for index, message in (
        (2, "expert 2 is out of range for an axis of 2"),
        ((0, 1), "this one has 1, not 2"),
        *((x, "an integer or an ascending slice") for x in ([0], 0.5, None, slice(None, None, -1))),
    ):
        with pytest.raises(mxir.Error, match=message):
            w[index]


@pytest.mark.slow
def test_repeated_calls_on_a_gpu_tell_experts_apart(rng, hip):
    w, x = mxir.quantize(random(rng, (3, 16, 64), "f2"), "int4"), random(rng, (1, 64), "f2")
    on_gpu, given = w.to("hip"), mxir.GpuArray(x)
    for expert in (0, 1, 2, 1):
        y = mxir.gemm(given, on_gpu[expert].T, out_dtype="f32").numpy()
        np.testing.assert_allclose(y, x.astype(float) @ w.dequantize()[expert].T, atol=1e-4)
