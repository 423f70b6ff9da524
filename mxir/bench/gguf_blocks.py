"""GGUF's blocks, decoded from their definitions and with none of mxir's tables.

Each function takes blocks as `[count, bytes]`, and gives `[count, weights]` in float64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mxir.bench.problem import Array

_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
_I32, _I256 = np.arange(32), np.arange(256)  # a weight's place in its block


def _bits(blocks: Array, byte: Array, first: Array | int, count: int) -> Array:
    return blocks[:, byte].astype(int) >> first & (1 << count) - 1


def _half(blocks: Array, byte: int) -> Array:
    return blocks[:, byte : byte + 2].copy().view("<f2").astype(float)


def _nibbles(blocks: Array, start: int, i: Array = _I32) -> Array:
    """In each run of 32, the first 16 are the low halves of its bytes."""
    return _bits(blocks, start + 16 * (i // 32) + i % 16, 4 * (i // 16 % 2), 4)


def _five_bits(blocks: Array, start: int) -> Array:
    return _nibbles(blocks, start + 4) + 16 * _bits(blocks, start + _I32 // 8, _I32 % 8, 1)


def _pairs(blocks: Array, start: int) -> Array:
    return _bits(blocks, start + 32 * (_I256 // 128) + _I256 % 32, 2 * (_I256 // 32 % 4), 2)


def _single_bits(blocks: Array, start: int) -> Array:
    return _bits(blocks, start + _I256 % 32, _I256 // 32, 1)


def _q2_k(x: Array) -> Array:
    scales, mins = (_bits(x, _I256 // 16, first, 4) for first in (0, 4))
    return _half(x, 80) * scales * _pairs(x, 16) - _half(x, 82) * mins


def _q3_k(x: Array) -> Array:
    j = _I256 // 16
    scales = _bits(x, 96 + j % 8, 4 * (j // 8), 4) + 16 * _bits(x, 104 + j % 4, 2 * (j // 4), 2)
    return _half(x, 108) * (scales - 32) * (_pairs(x, 32) + 4 * _single_bits(x, 0) - 4)


def _with_mins(x: Array, start: int, high: Array | int) -> Array:
    """Q4_K, and with a fifth bit Q5_K."""
    j = _I256 // 32

    def six_bits(first_four: int, nibble: int) -> Array:
        top = _bits(x, first_four + j % 4, 6, 2)
        later = _bits(x, 12 + j % 4, 4 * nibble, 4) + 16 * top
        return np.where(j < 4, _bits(x, first_four + j % 4, 0, 6), later)

    codes = _bits(x, start + 32 * (_I256 // 64) + _I256 % 32, 4 * (j % 2), 4) + 16 * high
    return _half(x, 0) * six_bits(4, 0) * codes - _half(x, 2) * six_bits(8, 1)


def _q6_k(x: Array) -> Array:
    low = _bits(x, 64 * (_I256 // 128) + _I256 % 64, 4 * (_I256 // 64 % 2), 4)
    return _half(x, 208) * x.view(np.int8)[:, 192 + _I256 // 16] * (low + 16 * _pairs(x, 128) - 32)


def _iq4_xs(x: Array) -> Array:
    j = _I256 // 32
    scales = _bits(x, 4 + j // 2, 4 * (j % 2), 4) + 16 * _bits(x, 2 + j // 4, 2 * (j % 4), 2)
    return _half(x, 0) * (scales - 32) * _IQ4[_nibbles(x, 8, _I256)]


class BlockType(NamedTuple):
    weights: int
    size: int  # in bytes
    bits: int  # of a code
    decode: Callable[[Array], Array]
    # The byte of each f16, and the multiple of the first that centres random codes on 0.
    # Without any, the first byte is an exponent.
    halves: dict[int, float]


BLOCK_TYPES = {
    "Q4_0": BlockType(32, 18, 4, lambda x: _half(x, 0) * (_nibbles(x, 2) - 8), {0: 1}),
    "Q4_1": BlockType(
        32, 20, 4, lambda x: _half(x, 0) * _nibbles(x, 4) + _half(x, 2), {0: 1, 2: -8}
    ),
    "Q5_0": BlockType(32, 22, 5, lambda x: _half(x, 0) * (_five_bits(x, 2) - 16), {0: 1}),
    "Q5_1": BlockType(
        32, 24, 5, lambda x: _half(x, 0) * _five_bits(x, 4) + _half(x, 2), {0: 1, 2: -16}
    ),
    "Q8_0": BlockType(32, 34, 8, lambda x: _half(x, 0) * x[:, 2:].view(np.int8), {0: 1}),
    "IQ4_NL": BlockType(32, 18, 4, lambda x: _half(x, 0) * _IQ4[_nibbles(x, 2)], {0: 1}),
    "MXFP4": BlockType(
        32, 17, 4, lambda x: 2 ** (x[:, :1].astype(float) - 127) * _E2M1[_nibbles(x, 1)], {}
    ),
    "Q2_K": BlockType(256, 84, 2, _q2_k, {80: 1, 82: 1.5}),
    "Q3_K": BlockType(256, 110, 3, _q3_k, {108: 1}),
    "Q4_K": BlockType(256, 144, 4, lambda x: _with_mins(x, 16, 0), {0: 1, 2: 8}),
    "Q5_K": BlockType(256, 176, 5, lambda x: _with_mins(x, 48, _single_bits(x, 16)), {0: 1, 2: 16}),
    "Q6_K": BlockType(256, 210, 6, _q6_k, {208: 1}),
    "IQ4_XS": BlockType(256, 136, 4, _iq4_xs, {0: 1}),
}
