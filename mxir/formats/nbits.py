"""Weights of 2, 4 or 8 bits, as ONNX's MatMulNBits stores them."""

from __future__ import annotations

import functools
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.devices.foreign import as_numpy
from mxir.devices.memory import gpu_holding, on_host
from mxir.dialects.elements import BF16, F16, F32
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named
from mxir.dialects.layouts.layout import is_power_of_two
from mxir.dialects.types import MAX_SIZE
from mxir.formats.format import Format
from mxir.formats.groups import group_order, permuted_codes
from mxir.formats.packing import Array, Interleaved, Order, pack
from mxir.formats.parts import kept, reshaped, typed
from mxir.formats.quantised import Quantised
from mxir.formats.rounding import by_blocks, integer_blocks, largest_value
from mxir.formats.table import FORMATS

MAX_BLOCK = 1 << 20

_FLOATS = ("float32", "float16", "bfloat16")
# Level 4 allows int8 blocks, which have f32's range; f16 does not.
_NARROWED = (None, None, F16, BF16, BF16)


class NBitsTensor(Quantised):
    """`W[n, k] = (q[n, k] - zero_points[n, g]) * scales[n, g]`.

    `g` is `k // block_size`, or `g_idx[k]`. The arguments are MatMulNBits' inputs and attributes;
    docs/quantised.md has their shapes. With a `permutation`, column `k` of that formula is the
    matrix's column `permutation[k]`.
    """

    _PARTS = ("data", "scales", "zero_points", "g_idx", "permutation")
    _OPTIONS = ("bits", "block_size", "accuracy_level")
    _BROADCASTS = (("g_idx", 1), ("permutation", 1))
    _OP = (
        "gemm_nbits",
        "Tensor data, Tensor scales, Tensor? zero_points, int bits, int block_size, "
        "int accuracy_level",
    )
    permutation: Any = None  # older pickles have none

    def __init__(
        self,
        data: Any,
        scales: Any,
        zero_points: Any = None,
        g_idx: Any = None,
        permutation: Any = None,
        *,
        k: int,
        bits: int = 4,
        block_size: int = 32,
        accuracy_level: int = 0,
    ) -> None:
        format_ = self._format_for(bits, block_size, accuracy_level)
        k, bits, block_size = _integer("k", k, MAX_SIZE), int(bits), int(block_size)
        (_, blocks), blob = format_.part_shape("scales", None, 0, k), block_size * bits // 8
        codes = typed("data", data, "uint8")
        if codes.ndim < 3 or codes.shape[-2:] != (blocks, blob):
            raise Error(
                f"data must have the shape (N, {blocks}, {blob}) for K = {k}, {bits} bits and "
                f"blocks of {block_size}, after any axes of experts, not {codes.shape}"
            )
        *batch, rows = codes.shape[:-2]
        arrays = {
            # A copy if its blocks lie apart.
            "codes": reshaped("data", codes, *batch, rows, blocks * blob),
            "scales": _by_rows("scales", typed("scales", scales, *_FLOATS), *batch, rows, blocks),
        }
        self.data = kept(data, arrays["codes"].reshape(codes.shape))
        self.scales = kept(scales, arrays["scales"])

        self.zero_points = self.g_idx = self.permutation = None
        if zero_points is not None:
            given = typed("zero_points", zero_points, "uint8", *_FLOATS)
            shape = format_.part_shape("zero_points", given.dtype, rows, k)
            arrays["zero_points"] = _by_rows("zero_points", given, *batch, *shape)
            self.zero_points = kept(zero_points, arrays["zero_points"])
        if g_idx is not None:
            indices = _group_indices(g_idx, tuple(batch), k, blocks, block_size)
            arrays["g_idx"] = np.broadcast_to(indices[..., None, :k], (*batch, rows, k), subok=True)
            self.g_idx = kept(g_idx, indices)
        if permutation is not None:
            if g_idx is not None:
                raise Error("a permutation takes the place of g_idx; pass only one of them")
            order = _permutation(permutation, tuple(batch), k)
            arrays["permutation"] = np.broadcast_to(order[..., None, :], (*batch, 1, k), subok=True)
            self.permutation = kept(permutation, order)

        self.k, self.bits, self.block_size = k, bits, block_size
        self.accuracy_level = int(accuracy_level)
        super().__init__(format_, rows, k, arrays)

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        bits, block_size, accuracy_level = options
        require_layout(bits, block_size)
        level = _integer("accuracy_level", accuracy_level, len(_NARROWED) - 1)
        return _chosen_format(int(bits), int(block_size), level)

    @classmethod
    def _rows_in(cls, data: Any, scales: Any) -> tuple[int, ...]:
        return tuple(data.shape[:-2])

    @classmethod
    def _quantize(
        cls, row: Format, values: Array, block_size: int | None, symmetric: bool, rounding: str
    ) -> NBitsTensor:
        bits, block = row.code.bits, row.block if block_size is None else block_size
        require_layout(bits, block)
        scale_type = {"float16": F16, "bfloat16": BF16}.get(values.dtype.name, F32)
        limit = largest_value(values.dtype)

        def quantize_rows(blocks: Array) -> list[Array]:
            if not np.abs(blocks).max(initial=0) <= limit:
                raise Error("x must be finite, and within the range of float32, to become integers")
            codes, scales, zero_points = integer_blocks(blocks, bits, symmetric, scale_type, limit)
            return [pack(codes, bits), scales.astype(scale_type.dtype), pack(zero_points, bits)]

        parts = by_blocks(values, int(block), quantize_rows)
        data, scales, zero_points = (x.reshape(*values.shape[:-1], *x.shape[1:]) for x in parts)
        given = None if symmetric else zero_points
        return cls(data, scales, given, k=values.shape[-1], bits=bits, block_size=block)

    def repack(self, target: str) -> NBitsTensor:
        """The same weights, with a copy of `data` in the order that `target` unpacks fastest."""
        target_named(target)
        order = Interleaved()
        if self._format.order == order:
            return self.sorted_by_group()
        if gpu := gpu_holding(self._arrays.values()):
            return self.to("cpu").repack(target).to(gpu)
        return self.sorted_by_group()._in_order(order)

    def sorted_by_group(self) -> NBitsTensor:
        """The same weights with no `g_idx`, which keeps a product from the fast kernels.

        That needs every group to fill its block. Other tensors come back as they are.
        """
        if self.g_idx is None:
            return self
        if gpu := gpu_holding(self._arrays.values()):
            moved = self.to("cpu")
            result = moved.sorted_by_group()
            return self if result is moved else result.to(gpu)
        permutation = group_order(as_numpy(self.g_idx)[..., : self.k], self.block_size)
        if permutation is None:
            return self
        parts, order = self._parts() | {"g_idx": None}, self._format.order
        if (permutation != np.arange(self.k)).any():
            codes = order.restore(self._arrays, self.bits)["codes"]
            arrays = {"codes": permuted_codes(codes, permutation, self.bits)}
            data = order.arrange(arrays, self.bits)["codes"].reshape(as_numpy(self.data).shape)
            parts |= {"data": data, "permutation": permutation}
        return self._with_parts(parts.values(), order)

    def _in_order(self, order: Order) -> NBitsTensor:
        """Parts that neither order moves stay the user's own arrays."""
        arrays = order.arrange(self._format.order.restore(self._arrays, self.bits), self.bits)
        moved = {name: x for name, x in arrays.items() if x is not self._arrays[name]}
        if "codes" in moved:
            moved["data"] = moved.pop("codes").reshape(as_numpy(self.data).shape)
        return self._with_parts((self._parts() | moved).values(), order)


@functools.cache
def _chosen_format(bits: int, block_size: int, accuracy_level: int) -> Format:
    return replace(FORMATS[f"int{bits}"].with_block(block_size), narrowed=_NARROWED[accuracy_level])


def require_layout(bits: object, block_size: object) -> None:
    if not isinstance(bits, numbers.Integral) or bits not in (2, 4, 8):
        raise Error(f"bits must be 2, 4 or 8, not {bits!r}")
    size = int(block_size) if isinstance(block_size, numbers.Integral) else 0
    if not is_power_of_two(size) or not 16 <= size <= MAX_BLOCK:
        raise Error(f"block_size must be a power of two from 16 to 2^20, not {block_size!r}")


def _integer(name: str, value: object, limit: int) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= limit:
        raise Error(f"{name} must be a whole number from 0 to {limit}, not {value!r}")
    return int(value)


def _by_rows(name: str, array: Array, *shape: int) -> Array:
    flat = (*shape[:-2], shape[-2] * shape[-1])
    if array.shape not in (shape, flat):
        raise Error(f"{name} must have the shape {shape} or {flat}, not {array.shape}")
    return array.reshape(shape)


def _group_indices(
    g_idx: Any, batch: tuple[int, ...], k: int, blocks: int, block_size: int
) -> Array:
    indices = typed("g_idx", g_idx, "int32")
    lengths = (k,), (blocks * block_size,)
    if indices.shape[-1:] not in lengths or indices.shape[:-1] not in ((), batch):
        experts = f", alone or after {batch}" if batch else ""
        raise Error(
            f"g_idx must have the shape {lengths[0]} or {lengths[1]}{experts}, not {indices.shape}"
        )
    values = on_host(indices).ravel()
    for place in np.flatnonzero((values < 0) | (values >= blocks))[:1]:
        raise Error(
            f"g_idx must hold values from 0 to {blocks - 1}, but g_idx[{place}] is {values[place]}"
        )
    return indices


def _permutation(permutation: Any, batch: tuple[int, ...], k: int) -> Array:
    order = typed("permutation", permutation, "int32")
    if order.shape not in ((k,), (*batch, k)):
        raise Error(f"permutation must have the shape {(*batch, k)}, not {order.shape}")
    if (np.sort(on_host(order)) != np.arange(k)).any():
        raise Error(f"permutation must hold each number from 0 to {k - 1} once")
    return order
