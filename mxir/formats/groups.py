"""Sorting the columns of integer weights by their group, as GPTQ's `desc_act` calls for.

With blocks of 2, `g_idx = [1, 0, 0, 1]` becomes `permutation = [1, 2, 0, 3]`: the stored column 0
is the matrix's column 1. The stored columns then lie in ordinary blocks.
"""

from __future__ import annotations

import numpy as np

from mxir.formats.packing import Array

_CHUNK = 1 << 22  # codes at a time


def group_order(g_idx: Array, block: int) -> Array | None:
    """The permutation for each row of `g_idx`, unless some group would not fill its block."""
    order = np.argsort(g_idx, kind="stable").astype(np.int32)
    is_even = np.take_along_axis(g_idx, order, -1) == np.arange(g_idx.shape[-1]) // block
    return order if is_even.all() else None


def permuted_codes(codes: Array, permutation: Array, bits: int) -> Array:
    """`codes` are packed, `[..., rows, bytes]`. What pads a row past K becomes zero."""
    *batch, rows, length = codes.shape
    per_byte, result = 8 // bits, np.zeros(codes.shape, np.uint8)
    step = max(1, _CHUNK // max(1, length * per_byte))
    for expert in np.ndindex(*batch):
        order = np.broadcast_to(permutation, (*batch, permutation.shape[-1]))[expert]
        for start in range(0, rows, step):
            source, target = (x[expert][start : start + step] for x in (codes, result))
            for place in range(per_byte):
                bytes_, places = np.divmod(order[place::per_byte], per_byte)
                chosen = source.take(bytes_, 1) >> (places * bits).astype(np.uint8)
                target[:, : len(bytes_)] |= (chosen & (1 << bits) - 1) << place * bits
    return result


def in_column_order(values: Array, permutation: Array | None) -> Array:
    """Stored columns back where the matrix has them. `permutation` is `[..., 1, K]`."""
    if permutation is None:
        return values
    return np.take_along_axis(values, np.argsort(permutation), -1)
