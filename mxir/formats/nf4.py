"""bitsandbytes' weights of 4 bits, whose codes are looked up in a table."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.devices.memory import on_host
from mxir.dialects.errors import Error
from mxir.dialects.fields import Field
from mxir.dialects.layouts.layout import is_power_of_two, log2
from mxir.formats.format import Format
from mxir.formats.nbits import MAX_BLOCK
from mxir.formats.packing import Array
from mxir.formats.parts import byte_rows, kept, typed
from mxir.formats.quantised import Quantised
from mxir.formats.table import FORMATS

_ROWS = {"nf4": FORMATS["nf4"], "fp4": FORMATS["bnb_fp4"]}


class Nf4Tensor(Quantised):
    """`W[..., n, k] = table[code[..., n, k]] * scales[..., n, k // block_size]`.

    data:   uint8 `[..., rows, K / 2]`, high nibble first.
    scales: float32 `[..., rows, K / block_size]`.
    table:  "nf4", or bitsandbytes' "fp4".
    """

    _OPTIONS = ("block_size", "table")
    _OP = "gemm_nf4", "Tensor data, Tensor scales, int block_size, str table"

    def __init__(
        self,
        data: Any,
        scales: Any,
        *,
        k: int | None = None,
        block_size: int = 64,
        table: str = "nf4",
    ) -> None:
        format_ = self._format_for(block_size, table)
        codes, factors = byte_rows("data", data), typed("scales", scales, "float32")
        self.k, self.block_size, self.table = 2 * codes.shape[-1], format_.block, table
        if k is not None and k != self.k:
            raise Error(f"rows of {codes.shape[-1]} bytes hold K = {self.k} codes, not {k!r}")
        if self.k % self.block_size:
            raise Error(f"K = {self.k} must be a multiple of block_size = {self.block_size}")
        if factors.shape != (expected := (*codes.shape[:-1], self.k // self.block_size)):
            raise Error(
                f"scales must have the shape {expected} for K = {self.k}, not {factors.shape}"
            )
        self.data, self.scales = kept(data, codes), kept(scales, factors)
        super().__init__(format_, codes.shape[-2], self.k, {"codes": codes, "scales": factors})

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        block_size, table = options
        if not isinstance(table, str) or table not in _ROWS:
            raise Error(f"table must be 'nf4' or 'fp4', not {table!r}")
        return _chosen_format(_block_size(block_size), table)

    @classmethod
    def from_bitsandbytes(
        cls,
        weight: Any,
        absmax: Any,
        shape: Sequence[int],
        blocksize: int = 64,
        quant_type: str = "nf4",
        *,
        nested_absmax: Any = None,
        nested_quant_map: Any = None,
        nested_offset: float = 0,
        nested_blocksize: int = 256,
    ) -> Nf4Tensor:
        """From a layer's tensors and its `quant_state`, whose names these are, on the host.

        Their blocks run over the flattened weight, so they may cross rows.
        """
        count, blocksize = math.prod(shape), _block_size(blocksize)
        if len(shape) < 2 or shape[-1] % 2:
            raise Error(f"shape must be that of a matrix with an even K, not {tuple(shape)}")
        codes = _flat("weight", weight, "uint8", count // 2)
        blocks = -(-count // blocksize)
        if nested_absmax is None:
            scales = _flat("absmax", absmax, "float32", blocks)
        else:
            span = _block_size(nested_blocksize)
            table = _flat("nested_quant_map", nested_quant_map, "float32", 256)
            outer = _flat("nested_absmax", nested_absmax, "float32", -(-blocks // span))
            scales = table[_flat("absmax", absmax, "uint8", blocks)]
            scales = scales * outer[np.arange(blocks) // span] + np.float32(nested_offset)
        if (block := math.gcd(blocksize, shape[-1])) != blocksize:
            scales = scales[np.arange(count // block) // (blocksize // block)]
        return cls(
            codes.reshape(*shape[:-1], shape[-1] // 2),
            scales.reshape(*shape[:-1], shape[-1] // block),
            block_size=block,
            table=quant_type,
        )

    def __repr__(self) -> str:
        return f"<Nf4Tensor of {self.table}, shape {self.shape}>"


@functools.cache
def _chosen_format(block_size: int, table: str) -> Format:
    """A row is whole records, so a record is no longer than a block."""
    row = _ROWS[table].with_block(block_size)
    assert row.code_field is not None
    [plane], count = row.code_field.planes, min(block_size, row.code_field.count)
    planes = (plane._replace(strides=plane.strides[: log2(count)]),)
    return replace(row, code_field=Field(count // 2, planes))


def _block_size(value: object) -> int:
    size = int(value) if isinstance(value, numbers.Integral) else 0
    if not is_power_of_two(size) or not 2 <= size <= MAX_BLOCK:
        raise Error(f"a block's size must be a power of two from 2 to 2^20, not {value!r}")
    return size


def _flat(name: str, value: Any, dtype: str, size: int) -> Array:
    array = on_host(typed(name, value, dtype))
    if array.size != size:
        raise Error(f"{name} must have {size} elements, not {array.size}")
    return array.reshape(-1)
