"""Quantised weights of any format and size, without a model."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxir.bench import families
from mxir.bench.families import Family, Parts
from mxir.bench.problem import Array
from mxir.dialects.errors import Error
from mxir.formats.format import Format
from mxir.formats.gguf_types import GGUF_TYPES
from mxir.formats.quantised import Quantised
from mxir.formats.quantisers import quantize
from mxir.formats.table import FORMATS, tensor_class
from mxir.ops.gemm.operands import Operands

_LEVELS = {None: 0, "f16": 2, "bf16": 3}  # of accuracy, in MatMulNBits


def name_of(row: Format) -> str:
    """As `mxir.quantize` takes it, if it does."""
    return (*row.quantiser_names, row.name)[0]


ROWS_BY_NAME = {name: row for row in FORMATS.values() for name in (*row.quantiser_names, row.name)}


@dataclass(frozen=True)
class Weights:
    """A row of the table, with the choices that a tensor makes. It may also describe an A."""

    format: str
    block: int  # along K; 0 for whole rows
    is_repacked: bool = False
    has_zero_points: bool = False
    narrowed: str | None = None  # what f32 activations may be rounded to
    block_rows: int = 1
    has_desc_act: bool = False  # a `g_idx` that is not in order

    def __str__(self) -> str:
        block = f"/{self._block_text}" if self.block and self._row.name not in _GGUF_NAMES else ""
        traits = (
            " asymmetric" * self.has_zero_points
            + " desc_act" * self.has_desc_act
            + " repacked" * self.is_repacked
        )
        narrowing = f" narrowing to {self.narrowed}" if self.narrowed else ""
        return f"{self.format}{block}{traits}{narrowing}"

    @property
    def _block_text(self) -> str:
        return f"{self.block_rows}x" * (self.block_rows != 1) + str(self.block)

    @classmethod
    def of(cls, operands: Operands, name: str = "b") -> Weights | None:
        """Those of "a" or "b", if it is quantised."""
        if (format_ := operands.formats.get(name)) is None:
            return None
        row = FORMATS[format_.name]
        return cls(
            name_of(row),
            format_.block,
            format_.order != row.order,
            f"{name}.zero_points" in operands.extras,
            format_.narrowed.name if format_.narrowed and operands.a.itemsize > 2 else None,
            format_.block_rows,
            f"{name}.permutation" in operands.extras,
        )

    @property
    def _row(self) -> Format:
        return ROWS_BY_NAME[self.format]

    @property
    def bits(self) -> int:
        return _family(self).bits

    @property
    def can_repack(self) -> bool:
        return hasattr(tensor_class(self._row), "repack")

    def stored_bytes(self, n: int, k: int, dtype: np.dtype[Any]) -> int:
        """Codes, scales and zero points."""
        layouts = _family(self).layouts(n, k, dtype).values()
        return sum(math.prod(shape) * np.dtype(type_).itemsize for shape, type_ in layouts)

    def blank_parts(self, n: int, k: int, dtype: np.dtype[Any]) -> Parts:
        """Zeros, which take no memory until they are touched. `dtype` is the activations'."""
        layouts = _family(self).layouts(n, k, dtype)
        try:
            return {name: np.zeros(*layout) for name, layout in layouts.items()}
        except (MemoryError, ValueError):
            raise Error(f"there is no memory for {n}x{k} weights of {self}") from None

    def random_parts(
        self, n: int, k: int, dtype: np.dtype[Any], generator: np.random.Generator
    ) -> Parts:
        """Scaled so that a product with standard normal activations stays near 1."""
        parts = self.blank_parts(n, k, dtype)
        _family(self).fill(parts, max(k, 1), generator)
        return parts

    def tensor(self, parts: Parts, k: int, chip: str) -> Quantised:
        return self._ordered(_family(self).tensor(parts, k), chip)

    def _ordered(self, tensor: Any, chip: str) -> Quantised:
        if self.is_repacked and not self.can_repack:
            raise Error(f"weights of the format {self.format} have no repacked order")
        return tensor.repack(chip) if self.is_repacked else tensor

    def quantised(self, rows: Array, chip: str) -> Quantised:
        """The user's own values."""
        if not self._row.quantiser_names or self.has_desc_act:
            raise Error(f"mxir cannot quantise to {self}; give sizes, for random weights")
        block: Any = self.block if self.block_rows == 1 else (self.block_rows, self.block)
        block = None if self._row.is_scaled and not self.block else block
        options = {"block_size": block, "symmetric": not self.has_zero_points}
        return self._ordered(quantize(rows, self.format, **options), chip)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        """Some rows, in float64."""
        return _family(self).values(parts, rows, k)


_GGUF_NAMES = {row.name: name for name, row in GGUF_TYPES.items()}


@functools.cache
def _family(x: Weights) -> Family:
    """It also says what is wrong with the choices."""
    row, kind = x._row, tensor_class(x._row).__name__
    if kind != "NBitsTensor" and (x.has_zero_points or x.has_desc_act):
        raise Error(f"only integers have zero points or desc_act, and {x.format} is none")
    if x.block_rows != 1 and not row.is_scaled:
        raise Error(f"the blocks of {x.format} lie within one row, so cannot be {x._block_text}")
    if kind == "NBitsTensor":
        tensor_class(row)._format_for(row.code.bits, x.block, 0)
        traits = x.has_zero_points, x.has_desc_act, _LEVELS[x.narrowed]
        return families.Integers(row.code.bits, x.block, *traits)
    if kind == "ScaledTensor":
        block = (x.block_rows, x.block) if (x.block_rows, x.block) != (1, 0) else None
        tensor_class(row)._format_for(block)
        return families.Scaled(row.code.dtype, block)
    if kind == "Nf4Tensor":
        table = row.name.removeprefix("bnb_")
        tensor_class(row)._format_for(x.block, table)
        return families.Bitsandbytes(table, x.block)
    if x.block != row.block:
        raise Error(f"{x.format} has a scale for blocks of {row.block}, not of {x.block}")
    if kind == "GgufTensor":
        return families.Gguf(_GGUF_NAMES[row.name])
    if kind == "MxTensor":
        return families.Mx(row.name.removeprefix("mx_"), row.code.dtype)
    if kind == "Nvfp4Tensor":
        return families.Nvfp4()
    raise Error(f"there are no random weights of the format {x.format}")
