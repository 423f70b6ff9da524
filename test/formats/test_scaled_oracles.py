"""Scaled tensors and the quantiser's kernel, against the libraries that make such checkpoints."""

import importlib.util

import numpy as np
import pytest
from scaled_tensors import random_codes
from support import exact, needs, random, relative_error

import mxir

pytestmark = [
    pytest.mark.slow,
    needs(importlib.util.find_spec("compressed_tensors"), "compressed-tensors and transformers"),
]


def as_tensor(codes):
    import torch

    dtype = getattr(torch, codes.dtype.name)
    return torch.from_numpy(codes.view("u1")).view(dtype)


def check_weights(rng, w, theirs):
    np.testing.assert_array_equal(w.dequantize(), theirs.numpy())
    x = random(rng, (5, w.k), "f4")
    assert (
        relative_error(mxir.gemm(x, w.T, target="gfx1201"), exact(x) @ exact(theirs.numpy()).T)
        < 1e-6
    )


@pytest.mark.parametrize(
    ("code", "strategy", "shape", "block"),
    [
        ("e4m3", {"strategy": "tensor"}, (1,), None),
        ("i8", {"strategy": "channel"}, (200, 1), None),
        ("i8", {"strategy": "group", "group_size": 64}, (200, 5), (1, 64)),
        ("e4m3", {"strategy": "block", "block_structure": [128, 128]}, (2, 3), (128, 128)),
    ],
)
def test_compressed_tensors_dequantises_alike(rng, code, strategy, shape, block):
    import torch
    from compressed_tensors.quantization import QuantizationArgs
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    codes = as_tensor(random_codes(rng, (200, 320), code)[0])
    scales = torch.from_numpy(random(rng, shape, "f4"))
    rule = QuantizationArgs(num_bits=8, type="int" if code == "i8" else "float", **strategy)
    check_weights(
        rng, mxir.ScaledTensor(codes, scales, block), dequantize(codes, scales, args=rule)
    )


@pytest.mark.parametrize("scale_type", ["f4", "u1"])
def test_transformers_dequantises_blocks_alike(rng, scale_type):
    import torch
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    codes = as_tensor(random_codes(rng, (256, 384), "e4m3")[0])
    scales = torch.from_numpy(rng.uniform(120, 130, (2, 3)).astype(scale_type))
    theirs = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    check_weights(rng, mxir.ScaledTensor(codes, scales, (128, 128)), theirs)


@pytest.mark.parametrize("block", [None, 128])
def test_compressed_tensors_quantises_activations_alike(rng, block):
    import torch
    from compressed_tensors.quantization import QuantizationArgs
    from compressed_tensors.quantization.lifecycle.forward import quantize
    from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp

    x = torch.from_numpy(random(rng, (2, 9, 384), "f4"))
    strategy = {"strategy": "group", "group_size": block} if block else {"strategy": "token"}
    rule = QuantizationArgs(num_bits=8, type="float", dynamic=True, **strategy)
    scales, zero_points = compute_dynamic_scales_and_zp(x, rule, module=None)
    codes = quantize(x, scales, zero_points, rule, dtype=torch.float8_e4m3fn)
    ours = mxir.quantize(x, "fp8", block_size=block, target="gfx1201")
    assert torch.equal(ours.scales, scales)
    assert torch.equal(ours.codes.float(), codes.float())
