"""What layers with a quantised weight have in common: its parts as buffers, and their state."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mxir.devices import tensors
from mxir.dialects.errors import Error
from mxir.formats.checkpoints.records import layout_of, saved_names
from mxir.formats.packing import pack
from mxir.formats.quantised import Quantised
from mxir.frontends.torch import ops
from mxir.frontends.torch.derivatives import dequantised
from mxir.frontends.torch.record import is_record, read_record, write_record
from mxir.frontends.torch.weight import ReadOnlyWeight, refuse_write

_SCALE_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_OF_THE_WEIGHT = (
    *("format", "target", "_op", "_part_names", "_op_options", "_options"),
    *("_record", "_dtype", "_buffers"),
)


def parts_of(tensor: Quantised) -> dict[str, Any]:
    """By the names of their buffers."""
    parts = dict(zip(saved_names(type(tensor)), tensor._parts().values(), strict=True))
    format_, codes = tensor._format, parts["codes"]
    if format_.code.bits < 8 and getattr(codes.dtype, "name", None) == format_.code.dtype:
        parts["codes"] = pack(codes.view(np.uint8), format_.code.bits)  # PyTorch lacks the type
    return parts


def as_tensor(array: Any, device: Any = None) -> Tensor:
    """NumPy's arrays are copied, since they may be a file's pages. Others are shared."""
    if not isinstance(array, np.ndarray):
        return (array.detach() if isinstance(array, Tensor) else torch.from_dlpack(array)).to(
            device
        )
    if device is not None and torch.device(device).type == "meta":
        return torch.empty(array.shape, dtype=tensors.torch_type(array.dtype), device=device)
    return tensors.copy_beside(torch.empty(0, device=device or "cpu"), array)


class WeightHolder(nn.Module):  # type: ignore[misc]
    """With `format = None` it is an ordinary module, whose `weight` is a parameter."""

    format: str | None
    target: str | None
    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None
    _part_names: tuple[str, ...]
    _op_options: dict[str, Any]
    _options: dict[str, Any] | None  # of `quantize`, if the layer itself quantised its weight
    _is_borrower = False  # its buffers are another layer's, which saves them

    @property
    def _weight_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _hold(self, tensor: Quantised, parts: dict[str, Tensor | None], dtype: torch.dtype) -> None:
        """`tensor` gives the format, and `parts` become the buffers."""
        self._record, self._dtype = layout_of(tensor), dtype
        if "order" in self._record or "indices" in self._record:
            self._op, self._part_names = "gemm_stored", ops.STORED_PARTS
            self._op_options = {"record": json.dumps(self._record)}
        else:
            self._op, self._part_names = tensor._OP[0], (*parts,)[: ops.part_count(type(tensor))]
            self._op_options = dict(zip(tensor._OPTIONS, tensor._options(), strict=True))
        for name in ("zero_points", *self._part_names):  # every quantised layer has the first
            self.register_buffer(name, parts.get(name))

    def _take_weight_of(self, other: WeightHolder) -> None:
        """The two then have one dictionary of buffers, so `to` and loading keep them tied."""
        self.__dict__.update({name: vars(other)[name] for name in _OF_THE_WEIGHT})

    def _parts(self) -> list[Any]:
        return [getattr(self, name) for name in self._part_names]

    def _op_and_arguments(self, parts: Sequence[Any]) -> tuple[Any, list[Any]]:
        return getattr(torch.ops.mxir, self._op), [*parts, *self._op_options.values()]

    def _values_of(self, parts: Sequence[Any]) -> Tensor:
        dtype = self._dtype if self._dtype in _SCALE_TYPES else torch.float32
        like = self.codes.new_empty(self._weight_shape[1], dtype=dtype)
        op, arguments = self._op_and_arguments(parts)
        return dequantised(op, like, arguments, target=self.target).T.contiguous().to(self._dtype)

    # Its `weight`.

    def __getattr__(self, name: str) -> Any:
        if name != "weight" or self.format is None:
            return super().__getattr__(name)
        if torch.compiler.is_compiling():  # which removes the product if only its type is used
            return self._dequantised()
        return ReadOnlyWeight(self._dequantised, self._weight_shape, self._dtype, self.codes.device)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight" or self.format is None:
            super().__setattr__(name, value)
        elif is_record(value):  # as in `functional_call(layer, layer.state_dict(), x)`
            read_record(value, self._record)
        elif not isinstance(value, ReadOnlyWeight) or value.read != self._dequantised:
            refuse_write()

    def _dequantised(self) -> Tensor:
        return self._values_of(self._parts())

    @property
    def _may_cast_scales(self) -> bool:
        """Those that it made in its weight's type follow that type. Others stay exact."""
        return self._options is not None and self._op == "gemm_nbits"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> WeightHolder:
        """What `to`, `half` and the like call."""
        if self.format is None:
            return super()._apply(fn, recurse)
        dtype = fn(self.codes.new_empty(0, dtype=self._dtype)).dtype
        before = dict(zip(self._part_names, self._parts(), strict=True))
        exact = {
            name: x
            for name, x in before.items()
            if x is not None and x.is_floating_point() and not self._may_cast_scales
        }
        integers = {1: torch.int8, 2: torch.int16, 4: torch.int32}  # which no cast touches
        self._buffers.update({name: x.view(integers[x.itemsize]) for name, x in exact.items()})
        try:
            super()._apply(fn, recurse)
        finally:
            self._buffers.update({x: self._buffers[x].view(exact[x].dtype) for x in exact})
        self._dtype = dtype
        if self._may_cast_scales and not _survives(before["scales"], self.scales.dtype):
            self.scales = before["scales"].to(self.scales.device)
        return self

    # Its saved state.

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._is_borrower:
            for name in self._part_names:
                destination.pop(prefix + name, None)
        elif self.format is not None:
            destination[prefix + "weight"] = write_record(self._record, self._dtype)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        if self._is_borrower:
            state |= {prefix + name: x for name, x in self._buffers.items() if x is not None}
        elif self.format is not None:
            *_, errors = rest
            try:
                dtype = self._take_record(state, prefix)
            except Error as error:
                errors.append(f"cannot load the quantised layer '{prefix[:-1]}': {error}")
                return
            if metadata.get("assign_to_params_buffers"):
                self._dtype = dtype
            else:
                self._make_room_for(state, prefix)
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _make_room_for(self, state: dict[str, Any], prefix: str) -> None:
        """Copying a part into a buffer of another type would change its meaning or round it."""
        for name, own in zip(self._part_names, self._parts(), strict=True):
            saved = state.get(prefix + name)
            if own is None or not isinstance(saved, Tensor) or saved.dtype == own.dtype:
                continue
            if not self._may_cast_scales and saved.shape == own.shape:
                setattr(self, name, torch.empty_like(own, dtype=saved.dtype))
            elif name == "scales" and not _survives(saved, own.dtype):
                self.scales = own.float()

    def _take_record(self, state: dict[str, Any], prefix: str) -> torch.dtype:
        """Check the state's record and remove it. Gives the type of the weight that was saved."""
        if is_record(state.get(prefix + "weight")):
            return read_record(state.pop(prefix + "weight"), self._record)
        # Only MX formats of 6 and 8 bits have the same shapes as one another.
        if prefix + "codes" in state and self._op_options.get("format") not in (None, "e2m1"):
            warnings.warn(
                f"the state does not record its format, and is taken to be {self.format}",
                stacklevel=1,
            )
        return float_type(state.get(prefix + "bias"), state.get(prefix + "scales")) or self._dtype


def _survives(scales: Tensor, dtype: torch.dtype) -> bool:
    """Whether no scale loses more in that type than bf16 would round off. f16 erases tiny ones."""
    if scales.dtype == dtype or not scales.is_floating_point():
        return True
    if dtype not in _SCALE_TYPES:
        return False
    return scales.is_meta or torch.allclose(scales.to(dtype).float(), scales.float(), 2**-8, 0)


def float_type(*values: Any) -> torch.dtype | None:
    return next((x.dtype for x in values if isinstance(x, Tensor) and x.is_floating_point()), None)
