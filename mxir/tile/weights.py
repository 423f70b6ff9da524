"""Quantised tensors as arguments of a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.elements import Element, element_named
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET, target_named
from mxir.dialects.types import ArrayType
from mxir.formats.decoding import load_dequantized
from mxir.formats.quantised import Quantised
from mxir.runtime.addressing import addressing_class, as_packed
from mxir.runtime.weights import arguments_of, is_ragged
from mxir.tile.locations import located
from mxir.tile.ownership import Owned
from mxir.tile.values import Value, iota, tile_shape


def parameters_like(name: str, model: Quantised) -> dict[str, ArrayType | Element | str]:
    """They serve any tensor of its format that is as well aligned, whatever its sizes."""
    format_, k_axis = model._format, -2 if model._is_transposed else -1
    *arrays, (k, _) = arguments_of(model).items()
    types: dict[str, ArrayType | Element | str] = {}
    for part, array in arrays:
        type_ = addressing_class(array, target_named(DEFAULT_TARGET), prefers_aligned=True)
        is_packed = part.endswith(".codes") and format_.packed_along == "k"
        types[part] = as_packed(type_, array, k_axis, format_.code) if is_packed else type_
    return {f"{name}.{part}": type_ for part, type_ in (types | {k: "index"}).items()}


class Weights:
    """A quantised tensor in memory, of which a kernel loads dequantised tiles."""

    _arrays = Owned[dict[str, ir.Value]]()

    def __init__(self, model: Quantised, arguments: Sequence[ir.Value]) -> None:
        *arrays, k = arguments
        self._model, self._k = model, Value(k)
        self._arrays = dict(zip(model._arrays, arrays, strict=True))
        self._k_axis = -2 if model._is_transposed else -1

    def __repr__(self) -> str:
        return f"Weights({self._model._format})"

    @located
    def size(self, axis: int) -> Value:
        if not -(rank := self._model.ndim) <= axis < rank:
            raise Error(f"{self!r} has no axis {axis}")
        if axis % rank == rank + self._k_axis:
            return self._k
        return Value(ops.size(self._arrays["codes"], axis).value)

    @located
    def load(self, origin: Sequence[Value | int], shape: Sequence[int], element: str) -> Value:
        """As `Array.load`. Along K, `origin` must evidently be a multiple of `shape`."""
        if len(shape := tile_shape(shape)) != 2:
            raise Error(f"a tile of weights has two axes, not {len(shape)}")
        at, axis = [Value(ops.index(x)) for x in origin], self._k_axis
        format_, wanted = self._model._format, element_named(element)
        tile = Value(
            load_dequantized(format_, self._arrays, at, (shape[0], shape[1]), wanted, axis)
        )
        if is_ragged(self._model):
            return tile.where(iota(shape, axis) < self._k - at[axis], 0)
        return tile
