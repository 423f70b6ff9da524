"""`Nf4Tensor`, against bitsandbytes."""

import numpy as np
import pytest

import mxir


def quantised_by_bitsandbytes(rng, shape, blocksize, quant_type, is_nested):
    """With random bytes for codes; and the values that the library gives them."""
    import torch
    from bitsandbytes import functional

    weights = torch.from_numpy(rng.standard_normal(shape, "f4"))
    codes, state = functional.quantize_4bit(
        weights, blocksize=blocksize, quant_type=quant_type, compress_statistics=is_nested
    )
    codes = torch.from_numpy(rng.integers(0, 256, codes.shape, "uint8"))
    nested = {}
    if is_nested:
        nested = {
            "nested_absmax": state.state2.absmax,
            "nested_quant_map": state.state2.code,
            "nested_offset": float(state.offset),
            "nested_blocksize": state.state2.blocksize,
        }
    w = mxir.Nf4Tensor.from_bitsandbytes(
        codes, state.absmax, shape, blocksize, quant_type, **nested
    )
    return w, functional.dequantize_4bit(codes, state).numpy().reshape(shape)


@pytest.mark.slow
@pytest.mark.parametrize("quant_type", ["nf4", "fp4"])
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("k", "blocksize"), [(512, 64), (384, 128), (96, 64), (70, 64)])
def test_random_bytes_have_the_values_that_bitsandbytes_gives(
    rng, quant_type, is_nested, k, blocksize
):
    w, expected = quantised_by_bitsandbytes(rng, (64, k), blocksize, quant_type, is_nested)
    np.testing.assert_array_equal(w.dequantize(), expected)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        (((2, 64), (2, 2)), {"table": "af4"}, "table must be 'nf4' or 'fp4', not 'af4'"),
        (((2, 64), (2, 2)), {"block_size": 48}, "power of two from 2 to 2\\^20, not 48"),
        (((2, 64), (2, 2)), {"k": 127}, "hold K = 128 codes, not 127"),
        (((2, 48), (2, 2)), {}, "K = 96 must be a multiple of block_size = 64"),
        (((2, 64), (4,)), {}, r"scales must have the shape \(2, 2\)"),
    ],
)
def test_bad_arguments_are_refused(shapes, options, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.Nf4Tensor(np.zeros(shapes[0], "uint8"), np.zeros(shapes[1], "f4"), **options)


@pytest.mark.parametrize(
    ("sizes", "shape", "message"),
    [
        ((63, 2), (2, 64), "weight must have 64 elements, not 63"),
        ((64, 3), (2, 64), "absmax must have 2 elements, not 3"),
        ((63, 2), (2, 63), "an even K"),
    ],
)
def test_parts_that_disagree_with_the_shape_are_refused(sizes, shape, message):
    weight, absmax = np.zeros((sizes[0], 1), "uint8"), np.zeros(sizes[1], "f4")
    with pytest.raises(mxir.Error, match=message):
        mxir.Nf4Tensor.from_bitsandbytes(weight, absmax, shape)
