"""fp8 or int8 codes with a float scale for the tensor, for each row or for each block."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.dialects.elements import BF16, E8M0, F16, F32
from mxir.dialects.errors import Error
from mxir.dialects.layouts.layout import is_power_of_two
from mxir.formats.format import Format, Scales
from mxir.formats.nbits import MAX_BLOCK
from mxir.formats.packing import Array
from mxir.formats.parts import kept, number_as_array, typed
from mxir.formats.quantised import Quantised
from mxir.formats.rounding import scaled_codes
from mxir.formats.table import SCALED_FORMATS

Block = tuple[int, int]
"""How many rows, and how many codes along K, share a scale."""

MIN_BLOCK = 16  # along K: the depth of a matrix instruction

_SCALE_TYPES = (F32.dtype, F16.dtype, BF16.dtype, E8M0.dtype, "uint8")


class ScaledTensor(Quantised):
    """`W[..., n, k] = codes[..., n, k] * scales[..., n // block[0], k // block[1]]`.

    codes:  fp8 or int8 `[..., rows, K]`.
    scales: a number, or f32, f16, bf16 or e8m0. With no `block` they broadcast to
            `[..., rows, 1]`, and else are `[..., ceil(rows / block[0]), ceil(K / block[1])]`.
    """

    _OPTIONS = ("block",)
    _BROADCASTS = (("scales", 2),)
    _OP = "gemm_scaled", "Tensor data, Tensor scales, int[]? block"

    def __init__(self, codes: Any, scales: Any, block: Sequence[int] | None = None) -> None:
        data = typed("codes", codes, *SCALED_FORMATS)
        if data.ndim < 2:
            raise Error(f"codes must have rows, but have the shape {data.shape}")
        if isinstance(scales, np.generic) and scales.dtype.name in _SCALE_TYPES:
            scales = np.array(scales)
        scales = number_as_array("scales", scales)
        given = typed("scales", scales, *_SCALE_TYPES)
        self.block, (*batch, rows, self.k) = checked_block(block), data.shape
        format_ = scaled_format(SCALED_FORMATS[data.dtype.name], self.block)
        shape = (*batch, *format_.part_shape("scales", given.dtype, rows, self.k))
        spread = _broadcast_scales(given, shape, self.block)
        self.data, self.scales = kept(codes, data), kept(scales, given)
        is_bytes = given.dtype == np.uint8
        arrays = {"codes": data, "scales": spread.view(E8M0.dtype) if is_bytes else spread}
        super().__init__(format_, rows, self.k, arrays)

    @property
    def codes(self) -> Any:
        return self.data

    @classmethod
    def _build(cls, parts: Sequence[Any], k: int, options: Sequence[Any]) -> ScaledTensor:
        return cls(*parts, *options)

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        """The type of the codes makes no difference to what they may be multiplied with."""
        return scaled_format(SCALED_FORMATS["int8"], checked_block(*options))

    @classmethod
    def _rows_in(cls, data: Any, scales: Any) -> tuple[int, ...]:
        return tuple(data.shape[:-1])

    @classmethod
    def _quantize(
        cls, row: Format, values: Array, block_size: Any, symmetric: bool, rounding: str
    ) -> ScaledTensor:
        block = quantiser_block(row, block_size, symmetric)
        return cls(*scaled_codes(values, row.code, block), block)


def quantiser_block(row: Format, block_size: Any, symmetric: bool) -> Block | None:
    if not symmetric:
        raise Error(f"{row.quantiser_names[0]} is symmetric")
    return checked_block(
        (1, block_size) if isinstance(block_size, numbers.Integral) else block_size
    )


def checked_block(block: Any) -> Block | None:
    if block is None:
        return None
    sizes = tuple(block) if isinstance(block, Sequence | np.ndarray) else ()
    is_pair = len(sizes) == 2 and all(isinstance(x, numbers.Integral) for x in sizes)
    rows, k = map(int, sizes) if is_pair else (0, 0)
    if not all(is_power_of_two(x) and x <= MAX_BLOCK for x in (rows, k)) or k < MIN_BLOCK:
        raise Error(
            f"block must be two powers of two up to 2^20, for the rows and for K, and at least "
            f"{MIN_BLOCK} along K, not {block!r}"
        )
    return rows, k


@functools.cache
def scaled_format(row: Format, block: Block | None) -> Format:
    if block is None:
        return row
    return replace(row, scales=(Scales("scales", None, block[1], rows=block[0]),))


def _broadcast_scales(scales: Array, shape: tuple[int, ...], block: Block | None) -> Array:
    """One scale for many blocks would more likely be a mistake, so only experts share those."""
    try:
        if block is None or scales.shape[-2:] == shape[-2:]:
            return np.broadcast_to(scales, shape, subok=True)
    except ValueError:
        pass
    if block:
        raise Error(f"scales must have the shape {shape} for blocks of {block}, not {scales.shape}")
    raise Error(
        f"scales must have the shape () for the tensor or {shape} for its rows, not "
        f"{scales.shape}; scales of blocks need the argument block"
    )
