"""`GgufTensor` on the host, against the gguf package."""

import pickle

import gguf
import numpy as np
import pytest
from gguf_blocks import HALVES, oracle, random_bytes

import mxir
from mxir.formats.gguf_types import GGUF_TYPES
from mxir.runtime.expressions import evaluate


def test_the_tests_know_every_type():
    assert set(HALVES) == set(GGUF_TYPES)


@pytest.mark.parametrize("name", HALVES)
def test_random_bytes_have_the_values_that_gguf_gives(rng, name):
    data = random_bytes(rng, name, 2, 33, 768)
    data.flags.writeable = False
    w, expected = mxir.GgufTensor(data, name), oracle(data, name)
    assert w.data is data
    repacked = w.repack("gfx1201")
    assert 0 <= repacked.data.shape[-1] - data.shape[-1] < 16
    assert repacked.repack("gfx1100") is repacked
    for x in (w, repacked):
        assert x.shape == expected.shape
        np.testing.assert_array_equal(x.dequantize(), expected)
        for copy in (x.T[1], x[1].T.to("cpu"), pickle.loads(pickle.dumps(x[1].T))):
            assert copy._format == x._format
            np.testing.assert_array_equal(copy.dequantize(), expected[1].T)
        for part, array in x._arrays.items():
            texts = x._format.part_shape(part, array.dtype, "n", "k")
            assert tuple(evaluate(text, {"n": 33, "k": 768}) for text in texts) == array.shape[1:]


def test_an_export_tells_every_type_and_order_apart(rng):
    tensors = [mxir.GgufTensor(random_bytes(rng, name, 1, 256), name) for name in HALVES]
    formats = [x._format for w in tensors for x in (w, w.repack("gfx1201"))]
    assert len({str(x.manifest_fields()) for x in formats}) == len(formats)
    assert len(set(map(str, formats))) == len(set(map(repr, formats))) == len(formats)


@pytest.mark.parametrize("type_", ["q4_k", gguf.GGMLQuantizationType.Q4_K])
def test_a_type_may_be_spelt_as_people_have_it(type_):
    w = mxir.GgufTensor(np.zeros((3, 288), "uint8"), type_)
    assert (w.type, w.shape) == ("Q4_K", (3, 512))


@pytest.mark.parametrize("shape", [(0, 144), (3, 0)])
def test_a_tensor_may_be_empty(shape):
    w = mxir.GgufTensor(np.zeros(shape, "uint8"), "Q4_K").repack("gfx1201")
    assert w.dequantize().shape == (shape[0], shape[1] // 144 * 256)


@pytest.mark.parametrize(
    ("data", "type_", "k", "message"),
    [
        (np.zeros((2, 144), "uint8"), "Q4_K_M", None, "type 'Q4_K_M'; choose from Q4_0, "),
        (np.zeros((2, 66), "uint8"), gguf.GGMLQuantizationType.IQ2_XXS, None, "type 'IQ2_XXS'"),
        (np.zeros((2, 144), "uint8"), 12, None, "type 12"),
        (np.zeros((2, 143), "uint8"), "Q4_K", None, "blocks of 144 bytes, but a row .* has 143"),
        (np.zeros((2, 144), "uint8"), "Q4_K", 512, "cannot hold K = 512"),
        (np.zeros((2, 144), "uint8"), "Q4_K", 300, "cannot hold K = 300"),
        (np.zeros((2, 144), "uint8"), "Q4_K", "256", "cannot hold K = '256'"),
        (np.zeros(144, "uint8"), "Q4_K", None, "data must have rows"),
        (np.zeros((2, 144), "int8"), "Q4_K", None, "array of uint8, not int8"),
    ],
)
def test_bad_arguments_are_refused(data, type_, k, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.GgufTensor(data, type_, k)
