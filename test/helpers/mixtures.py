"""Random experts, and what they compute, in float64 and one token at a time."""

import numpy as np
from gguf_blocks import random_blocks
from scaled_tensors import scaled_tensor
from support import exact, random

import mxir

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


def weights_of(rng, format_, shape, dtype, chip=None):
    """`[..., K, N]`. A dense one is contiguous along K, or as "rows" along N."""
    *batch, k, n = shape
    values = (rng.standard_normal((*batch, n, k)) / np.sqrt(max(k, 1))).astype("f4")
    if format_ in ("dense", "rows"):
        return values.astype(dtype).mT if format_ == "dense" else values.mT.astype(dtype, "C")
    if format_.endswith("_repacked"):
        return weights_of(rng, format_.removesuffix("_repacked"), shape, dtype).T.repack(chip).T
    if format_.startswith("Q"):
        return mxir.GgufTensor(random_blocks(rng, format_, *batch, n, k), format_).T
    if format_ == "nf4":
        scales = rng.uniform(0.05, 0.1, (*batch, n, k // 64)).astype("f4")
        return mxir.Nf4Tensor(random(rng, (*batch, n, k // 2), "u1"), scales).T
    if format_ == "fp8_blocks":
        return scaled_tensor(rng, values.shape, "e4m3", (16, 32))[0].T
    if format_ in ("g_idx", "permutation"):
        w = mxir.quantize(values, "int4", symmetric=False)
        order = rng.permuted(np.broadcast_to(np.arange(k, dtype="i4"), (*batch, k)), axis=-1)
        order = order // 32 if format_ == "g_idx" else order
        return mxir.NBitsTensor(w.data, w.scales, w.zero_points, **{format_: order}, k=k).T
    return mxir.quantize(values, format_).T


def values_of(w):
    return exact(w if isinstance(w, np.ndarray) else w.dequantize())


def grouped(x, w, ends, bias=None, activation=None):
    x, w = values_of(x), values_of(w)
    result = np.zeros((len(x), w.shape[-1]), x.dtype)
    for expert, rows in enumerate(map(slice, [0, *ends], ends)):
        total = x[rows] @ w[expert] + (0 if bias is None else exact(bias[expert]))
        result[rows] = ACTIVATIONS[activation](total)
    return result


def gated(gate, up, activation="silu", limit=None):
    if limit:
        gate, up = np.minimum(gate, limit), np.clip(up, -limit, limit)
    if activation == "gpt_oss":
        return gate / (1 + np.exp(-1.702 * gate)) * (up + 1)
    return ACTIVATIONS[activation](gate) * up


def mixture(x, gate, up, down, experts, weights, biases=(None,) * 3, **options):
    matrices, result = [values_of(w) for w in (gate, up, down)], np.zeros(x.shape)

    def layer(number, expert, row):
        bias = biases[number]
        return row @ matrices[number][expert] + (0 if bias is None else exact(bias[expert]))

    for (token, place), expert in np.ndenumerate(experts):
        if 0 <= expert < len(matrices[0]):
            row = exact(x[token])
            hidden = gated(layer(0, expert, row), layer(1, expert, row), **options)
            result[token] += float(weights[token, place]) * layer(2, expert, hidden)
    return result


def random_mixture(rng, tokens, dtype, format_="dense", count=5, top=2, k=64, h=96, chip=None):
    """The positional arguments of `mxir.moe`."""
    shapes = (count, k, h), (count, k, h), (count, h, k)
    matrices = [weights_of(rng, format_, shape, dtype, chip) for shape in shapes]
    experts = rng.integers(0, count, (tokens, top), "i4")
    return [random(rng, (tokens, k), dtype), *matrices, experts, random(rng, (tokens, top), "f4")]
