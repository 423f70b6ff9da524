"""For each class of tensor: its arrays, random contents for them, and their values.

The values come from the format's definition, and by none of mxir's code.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from mxir.bench.gguf_blocks import BLOCK_TYPES
from mxir.bench.problem import Array
from mxir.dialects.errors import Error
from mxir.formats.gguf import GgufTensor
from mxir.formats.mx import MxTensor
from mxir.formats.nbits import NBitsTensor
from mxir.formats.nf4 import Nf4Tensor
from mxir.formats.nvfp4 import Nvfp4Tensor
from mxir.formats.scaled import ScaledTensor

Parts = dict[str, Array]  # as the tensor's constructor names them
Layouts = dict[str, tuple[tuple[int, ...], Any]]  # the shape and the type of each

_E8M0_BIAS = 127
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_BITSANDBYTES_TABLES = {
    "nf4": np.array(_NF4),
    "fp4": np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel(),
}


class Family(Protocol):
    @property
    def bits(self) -> int:
        """Of a code."""

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        """`dtype` is the activations'."""

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        """So that a product with standard normal activations stays near 1."""

    def tensor(self, parts: Parts, k: int) -> Any: ...

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        """Those rows, in float64."""


@dataclass(frozen=True)
class Integers:
    bits: int
    block: int
    has_zero_points: bool
    has_desc_act: bool
    accuracy_level: int

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        blocks = math.ceil(k / self.block)
        layouts: Layouts = {
            "data": ((n, blocks, self.block * self.bits // 8), np.uint8),
            "scales": ((n, blocks), dtype),
        }
        if self.has_zero_points:
            layouts["zero_points"] = ((n, math.ceil(blocks * self.bits / 8)), np.uint8)
        return layouts

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        for name, part in parts.items():
            if name == "scales":
                part[...] = generator.uniform(2, 6, part.shape) / 2**self.bits / math.sqrt(k)
            else:
                _fill_with_bytes(part, generator)

    def _groups(self, k: int) -> Array:
        groups = np.arange(k, dtype=np.int32) // self.block
        return np.random.default_rng(k).permutation(groups) if self.has_desc_act else groups

    def tensor(self, parts: Parts, k: int) -> Any:
        arrays = parts["data"], parts["scales"], parts.get("zero_points")
        tensor = NBitsTensor(
            *arrays,
            g_idx=self._groups(k) if self.has_desc_act else None,
            k=k,
            bits=self.bits,
            block_size=self.block,
            accuracy_level=self.accuracy_level,
        )
        return tensor.sorted_by_group() if self.has_desc_act else tensor

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        scales, groups = parts["scales"][rows].astype(float), self._groups(k)
        zeros = np.full(scales.shape, 2.0 ** (self.bits - 1))
        if self.has_zero_points:
            zeros = _bit_fields(parts["zero_points"][rows], self.bits, scales.shape[1])
        codes = _bit_fields(parts["data"][rows].reshape(len(rows), -1), self.bits, k).astype(float)
        return (codes - zeros[:, groups]) * scales[:, groups]


@dataclass(frozen=True)
class Mx:
    format: str
    code: str  # as NumPy names it

    @property
    def bits(self) -> int:
        return 8 if self.code == "int8" else int(ml_dtypes.finfo(self.code).bits)

    def _values_by_code(self) -> Array:
        return _values_by_code(self.code, self.bits) / (64 if self.code == "int8" else 1)

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        return _byte_layouts(n, k, self.bits, 32)

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        deviation = _fill_with_codes(parts["data"], self._values_by_code(), generator)
        middle = _E8M0_BIAS - round(math.log2(deviation * math.sqrt(k)))
        parts["scales"][...] = generator.integers(middle - 2, middle + 2, parts["scales"].shape)

    def tensor(self, parts: Parts, k: int) -> Any:
        return MxTensor(parts["data"], parts["scales"], format=self.format, k=k)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        scales = np.exp2(parts["scales"][rows].astype(float) - _E8M0_BIAS)
        codes = _bit_fields(parts["data"][rows], self.bits, k)
        return self._values_by_code()[codes] * scales[:, np.arange(k) // 32]


@dataclass(frozen=True)
class Nvfp4:
    bits: int = 4

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        return _byte_layouts(n, k, self.bits, 16) | {"global_scale": ((1,), np.float32)}

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        _fill_with_bytes(parts["data"], generator)
        scales = generator.uniform(50, 400, parts["scales"].shape)
        parts["scales"][...] = scales.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
        parts["global_scale"][...] = 1 / (700 * math.sqrt(k))

    def tensor(self, parts: Parts, k: int) -> Any:
        return Nvfp4Tensor(**parts, k=k)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        codes = _values_by_code("float4_e2m1fn", 4)[_bit_fields(parts["data"][rows], 4, k)]
        scales = _values_by_code("float8_e4m3fn", 8)[parts["scales"][rows]] * parts["global_scale"]
        return codes * scales[:, np.arange(k) // 16]


@dataclass(frozen=True)
class Scaled:
    code: str  # as NumPy names it
    block: tuple[int, int] | None
    bits: int = 8

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        scales = (-(-n // self.block[0]), -(-k // self.block[1])) if self.block else (n, 1)
        return {"data": ((n, k), self.code), "scales": (scales, np.float32)}

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        codes, scales = parts["data"].view(np.uint8), parts["scales"]
        deviation = _fill_with_codes(codes, _values_by_code(self.code, 8), generator)
        scales[...] = generator.uniform(0.5, 1.5, scales.shape) / (deviation * math.sqrt(k))

    def tensor(self, parts: Parts, k: int) -> Any:
        return ScaledTensor(parts["data"], parts["scales"], self.block)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        down, across = self.block or (1, k)
        scales = parts["scales"][np.ix_(rows // down, np.arange(k) // across)]
        return parts["data"][rows].astype(float) * scales


@dataclass(frozen=True)
class Bitsandbytes:
    table: str
    block: int
    bits: int = 4

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        _require_whole_blocks(self.table, k, self.block)
        return {"data": ((n, k // 2), np.uint8), "scales": ((n, k // self.block), np.float32)}

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        _fill_with_bytes(parts["data"], generator)
        parts["scales"][...] = generator.uniform(1, 3, parts["scales"].shape) / math.sqrt(k)

    def tensor(self, parts: Parts, k: int) -> Any:
        return Nf4Tensor(parts["data"], parts["scales"], block_size=self.block, table=self.table)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        codes = _bit_fields(parts["data"][rows], 4, k)[:, np.arange(k) ^ 1]  # the high half first
        scales = parts["scales"][rows][:, np.arange(k) // self.block]
        return _BITSANDBYTES_TABLES[self.table][codes] * scales


@dataclass(frozen=True)
class Gguf:
    type: str

    @property
    def bits(self) -> int:
        return BLOCK_TYPES[self.type].bits

    def layouts(self, n: int, k: int, dtype: np.dtype[Any]) -> Layouts:
        weights, size, *_ = BLOCK_TYPES[self.type]
        _require_whole_blocks(self.type, k, weights)
        return {"data": ((n, k // weights * size), np.uint8)}

    def fill(self, parts: Parts, k: int, generator: np.random.Generator) -> None:
        size = BLOCK_TYPES[self.type].size
        sample = np.empty((64, size), np.uint8)
        self._fill_blocks(sample, 1, generator)
        scale = 1 / (BLOCK_TYPES[self.type].decode(sample).std() * math.sqrt(k))
        self._fill_blocks(parts["data"].reshape(-1, size), scale, generator)

    def _fill_blocks(self, blocks: Array, scale: float, generator: np.random.Generator) -> None:
        _fill_with_bytes(blocks, generator)
        count, halves = len(blocks), BLOCK_TYPES[self.type].halves
        if not halves:
            blocks[:, 0] = generator.integers(-2, 2, count) + _E8M0_BIAS + round(math.log2(scale))
        signed = scale * generator.choice([-1, 1], (count, 1))
        for byte, multiple in halves.items():
            factors = multiple * signed * generator.uniform(0.5, 1.5, (count, 1))
            blocks[:, byte : byte + 2] = factors.astype("<f2").view(np.uint8)

    def tensor(self, parts: Parts, k: int) -> Any:
        return GgufTensor(parts["data"], self.type, k)

    def values(self, parts: Parts, rows: Array, k: int) -> Array:
        _, size, _, decode, _ = BLOCK_TYPES[self.type]
        return decode(parts["data"][rows].reshape(-1, size)).reshape(len(rows), k)


def _require_whole_blocks(name: str, k: int, block: int) -> None:
    if k % block:
        raise Error(f"{name} has whole blocks of {block} weights, which K = {k} does not fill")


def _byte_layouts(n: int, k: int, bits: int, block: int) -> Layouts:
    return {
        "data": ((n, math.ceil(k * bits / 8)), np.uint8),
        "scales": ((n, math.ceil(k / block)), np.uint8),
    }


def _values_by_code(dtype: str, bits: int) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(2**bits, dtype=np.uint8).view(dtype).astype(float)


def _fill_with_bytes(part: Array, generator: np.random.Generator) -> None:
    random = generator.bit_generator.random_raw(part.size // 8 + 1).view(np.uint8)
    part[...] = random[: part.size].reshape(part.shape)


def _fill_with_codes(data: Array, values: Array, generator: np.random.Generator) -> float:
    """With finite ones. It gives their standard deviation."""
    _fill_with_bytes(data, generator)
    if not (is_finite := np.isfinite(values)).all():  # only codes of 8 bits have NaNs
        data[~is_finite[data]] = 0
    return float(values[is_finite].std())


def _bit_fields(packed: Array, bits: int, count: int) -> Array:
    """The first `count` numbers along the last axis, lowest bits first."""
    byte, shift = np.divmod(np.arange(count) * bits, 8)
    following = np.minimum(byte + 1, packed.shape[-1] - 1)
    pairs = packed[..., byte] | packed[..., following].astype(np.uint16) << 8
    return pairs >> shift.astype(np.uint16) & (1 << bits) - 1
