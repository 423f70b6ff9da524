"""Scaled tensors of random bytes, with values that a decoder written here gives them."""

import numpy as np

import mxir
from mxir.ops.gemm.precision import dtype_named

# The bits of the mantissa, the bias, and the codes that are no finite number.
_FP8 = {
    "e4m3": (3, 7, (0x7F, 0xFF)),
    "e5m2": (2, 15, (*range(0x7C, 0x80), *range(0xFC, 0x100))),
    "e4m3fnuz": (3, 8, (0x80,)),
    "e5m2fnuz": (2, 16, (0x80,)),
}
CODES = (*_FP8, "i8")


def random_codes(rng, shape, code):
    """Every finite code is as likely as any other. Gives them and their values."""
    if code == "i8":
        codes = rng.integers(-128, 128, shape, "i1")
        return codes, codes.astype(float)
    bits, bias, special = _FP8[code]
    bytes_ = rng.choice(np.setdiff1d(np.arange(256), special), shape)
    exponent, mantissa = (bytes_ & 0x7F) >> bits, bytes_ & (1 << bits) - 1
    sizes = np.ldexp(mantissa + (exponent > 0) * 2.0**bits, np.maximum(exponent, 1) - bias - bits)
    return bytes_.astype("u1").view(dtype_named(code)), np.where(bytes_ >> 7, -sizes, sizes)


def scaled_tensor(rng, shape, code, scaling, scale_type="f32"):
    """`scaling` is "tensor", "row" or a block. With `None` it is a plain array."""
    codes, values = random_codes(rng, shape, code)
    if scaling is None:
        return codes, values
    *batch, rows, k = shape
    block = None if isinstance(scaling, str) else scaling
    height, width = block or (1, max(k, 1))
    counts = (
        () if scaling == "tensor" else (*batch, -(-rows // height), -(-k // width) if block else 1)
    )
    size = 1 / np.abs(values).max(initial=1)
    if scale_type == "e8m0":
        exponents = rng.integers(-3, 3, counts) + round(np.log2(size))
        scales, factors = np.asarray(exponents + 127, "u1"), 2.0**exponents
    else:
        factors = size * rng.uniform(0.25, 4, counts) * rng.choice([-1, 1], counts)
        scales = np.asarray(factors, dtype_named(scale_type))
        factors = scales.astype(float)
    if counts:
        factors = factors.repeat(height, -2)[..., :rows, :].repeat(width, -1)[..., :k]
    return mxir.ScaledTensor(codes, scales, block), values * factors
