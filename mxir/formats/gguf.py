"""Weights in GGUF's blocks, as a file of llama.cpp holds them."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterable
from typing import Any

from mxir.devices.memory import gpu_holding
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named
from mxir.formats.format import Format
from mxir.formats.gguf_types import GGUF_TYPES
from mxir.formats.packing import Order
from mxir.formats.parts import byte_rows, kept
from mxir.formats.planar import padded, planar_copy, planar_format, planar_parts
from mxir.formats.quantised import Quantised


class GgufTensor(Quantised):
    """`[..., rows, K]` in one of GGUF's types, which docs/gguf.md lists.

    data: uint8 `[..., rows, bytes]`, whole blocks along K, as the gguf package gives them.
    type: a name such as "Q4_K", or a member of `gguf.GGMLQuantizationType`.
    k:    by default all the weights that `data` holds.
    """

    _PARTS = ("data",)
    _OPTIONS = ("type",)
    _OP = "gemm_gguf", "Tensor data, str type"

    def __init__(self, data: Any, type: str | enum.Enum, k: int | None = None) -> None:
        self.type = _name_of(type)
        row, rows = GGUF_TYPES[self.type], byte_rows("data", data)
        (size, weights), length = row.records["codes"], rows.shape[-1]
        if k is None and length % size:
            raise Error(f"{self.type} has blocks of {size} bytes, but a row of data has {length}")
        k = length // size * weights if k is None else k
        used = int(k) // weights * size if isinstance(k, numbers.Integral) else -1
        if used < 0 or k % weights or length not in (used, padded(used)):
            raise Error(
                f"rows of {length} bytes cannot hold K = {k!r} weights of {self.type}, "
                f"which has {weights} in each block of {size} bytes"
            )
        self.data, self.k = kept(data, rows), int(k)
        super().__init__(row, rows.shape[-2], self.k, {"codes": rows[..., :used]})

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        return GGUF_TYPES[_name_of(*options)]

    @classmethod
    def _rows_in(cls, data: Any, scales: Any = None) -> tuple[int, ...]:
        return tuple(data.shape[:-1])

    def _with_parts(self, parts: Iterable[Any], order: Order) -> GgufTensor:
        [data] = parts
        twin, row = type(self)(data, self.type, self.k), GGUF_TYPES[self.type]
        if order != row.order:
            arrays = planar_parts(row, twin._arrays["codes"], self.k)
            Quantised.__init__(twin, planar_format(row), twin._rows, self.k, arrays)
        twin._is_transposed = self._is_transposed
        return twin

    def repack(self, target: str) -> GgufTensor:
        """The same weights, with a copy of `data` in the order that `target` unpacks fastest."""
        target_named(target)
        row = GGUF_TYPES[self.type]
        if self._format != row:
            return self
        if gpu := gpu_holding(self._arrays.values()):
            return self.to("cpu").repack(target).to(gpu)
        data = planar_copy(row, self._arrays["codes"], self.k)
        return self._with_parts([data], planar_format(row).order)

    def __repr__(self) -> str:
        return f"<GgufTensor of {self.type}, shape {self.shape}>"


def _name_of(type_: object) -> str:
    name = type_.name if isinstance(type_, enum.Enum) else type_
    if not isinstance(name, str) or name.upper() not in GGUF_TYPES:
        raise Error(f"cannot take GGUF's type {name!r}; choose from {', '.join(GGUF_TYPES)}")
    return name.upper()
