"""What all quantised operands have in common: codes, and scales that blocks of them share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from mxir.devices.arguments import address_of
from mxir.devices.foreign import as_numpy
from mxir.devices.memory import GpuView, Memory, on_host
from mxir.dialects.elements import Element
from mxir.dialects.errors import Error
from mxir.dialects.types import ACCESS_BYTES
from mxir.formats.experts import checked_index, indexed
from mxir.formats.format import Format as Format  # old pickles look for it here
from mxir.formats.groups import in_column_order
from mxir.formats.packing import Array, Interleaved, Order
from mxir.formats.table import FORMATS, MX_FORMATS
from mxir.formats.values import values_of as values_of

AnyQuantised = TypeVar("AnyQuantised", bound="Quantised")


class Quantised:
    """Rows of K values, or with `.T` columns. Its arrays are the user's own, not copies."""

    __array_ufunc__ = None  # NumPy must not take it for a scalar
    # A subclass is built as `cls(*parts, k=k, **options)`, and keeps each under the same name.
    _PARTS: ClassVar[tuple[str, ...]] = ("data", "scales")
    _OPTIONS: ClassVar[tuple[str, ...]] = ()
    # The parts whose leading axes broadcast, each with the number of its axes after those. Every
    # other part starts with all of the tensor's leading axes.
    _BROADCASTS: ClassVar[tuple[tuple[str, int], ...]] = ()
    # PyTorch's op for it, and the arguments between `a` and the epilogue: parts, then options.
    _OP: ClassVar[tuple[str, str]]
    _STATE = ("_format", "_rows", "_k", "_arrays", "_batch", "_is_transposed", "_placement", "k")
    data: Any

    def __init__(self, format_: Format, rows: int, k: int, arrays: Mapping[str, Array]) -> None:
        """`arrays` are the format's parts, in the shapes that `Format.part_shape` gives."""
        self._format, self._rows, self._k, self._arrays = format_, rows, k, dict(arrays)
        self._batch, self._is_transposed = arrays["codes"].shape[:-2], False
        self._placement = _placement(format_, rows, k, self._arrays)

    def _on_gpu(self) -> tuple[Hashable, list[Memory]] | None:
        """If it is all on a GPU: a key for everything but its addresses, and its memory."""
        if self._placement is None:
            return None
        text, memories = self._placement
        key = text, memories[0].layout[0], self._is_transposed, self._format.order.label
        return key, memories

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        """Its row of the table, given `_OPTIONS`."""
        raise NotImplementedError

    @classmethod
    def _rows_in(cls, data: Any, scales: Any) -> tuple[int, ...]:
        """The batch axes and the number of rows, from shapes alone."""
        return tuple(scales.shape[:-1])

    @classmethod
    def _quantize(
        cls, row: Format, values: Array, block_size: int | None, symmetric: bool, rounding: str
    ) -> Quantised:
        raise NotImplementedError

    @classmethod
    def _build(cls, parts: Sequence[Any], k: int, options: Sequence[Any]) -> Quantised:
        make: Callable[..., Quantised] = cls
        return make(*parts, k=k, **dict(zip(cls._OPTIONS, options, strict=True)))

    def _parts(self) -> dict[str, Any]:
        """The arrays that it was made of, by their names in the constructor."""
        return {name: getattr(self, name) for name in self._PARTS}

    def _options(self) -> list[Any]:
        return [getattr(self, name) for name in self._OPTIONS]

    def _with_parts(self: AnyQuantised, parts: Iterable[Any], order: Order) -> AnyQuantised:
        twin = self._build([*parts], self._k, self._options())
        assert isinstance(twin, type(self))
        twin._format, twin._is_transposed = replace(twin._format, order=order), self._is_transposed
        return twin

    def to(self: AnyQuantised, device: Any) -> AnyQuantised:
        """The same tensor with its arrays copied to a GPU, or with "cpu" as NumPy's."""
        from mxir.devices.gpu_array import GpuArray

        if str(device) == "cpu":
            return self._converted(lambda part: on_host(as_numpy(part)))
        return self._converted(lambda part: GpuArray(_aligned(part), device))

    def _converted(self: AnyQuantised, convert: Callable[[Any], Any]) -> AnyQuantised:
        parts = (None if x is None else convert(x) for x in self._parts().values())
        return self._with_parts(parts, self._format.order)

    def __getitem__(self: AnyQuantised, index: Any) -> AnyQuantised:
        """One expert, or a slice of them, with views of the same arrays."""
        entries, own_axes = checked_index(index, self._batch), dict(self._BROADCASTS)
        parts = (
            None if x is None else indexed(x, entries, self._batch, own_axes.get(name))
            for name, x in self._parts().items()
        )
        return self._with_parts(parts, self._format.order)

    @property
    def shape(self) -> tuple[int, ...]:
        matrix = (self._k, self._rows) if self._is_transposed else (self._rows, self._k)
        return (*self._batch, *matrix)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self: AnyQuantised) -> AnyQuantised:  # noqa: N802
        """With its last two axes exchanged, as the right-hand side of a product needs it."""
        twin = self._copy()
        twin._is_transposed = not self._is_transposed
        return twin

    def _copy(self: AnyQuantised) -> AnyQuantised:
        twin, torch = object.__new__(type(self)), sys.modules.get("torch")
        if not (torch and torch.compiler.is_dynamo_compiling()):
            vars(twin).update(vars(self))
            return twin
        # PyTorch 2.6 cannot trace `vars`.
        for name in (*self._STATE, *self._PARTS, *self._OPTIONS):
            setattr(twin, name, getattr(self, name))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Not its views of the parts, each of which would come back as a dense copy."""
        arguments = [*self._parts().values()], self._k, self._options()
        return {"arguments": arguments, "order": self._format.order, "T": self._is_transposed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "arguments" in state:
            parts, k, options = state["arguments"]
            twin = self._build(parts, k, options)._with_parts(parts, state["order"])
            vars(self).update(vars(twin), _is_transposed=state["T"])
            return
        vars(self).update(state)  # version 0.1 pickled every attribute
        if "name" not in vars(self._format):
            self._format = _upgraded(**vars(self._format))

    def _require_side(self, name: str) -> None:
        if self._is_transposed != (name == "b"):
            advice = "pass its .T" if name == "b" else "pass it without .T"
            raise Error(f"the blocks of {name} must lie along K; {advice}")

    def dequantize(self) -> Array:
        """The values, as float32 on the host."""
        arrays = {name: on_host(array) for name, array in self._arrays.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            values = values_of(self._format, arrays, self._rows, self._k).astype(np.float32)
        values = in_column_order(values, arrays.get("permutation"))
        return values.mT if self._is_transposed else values

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._format.code}, shape {self.shape}>"


def _aligned(part: Any) -> Any:
    """A copy on a GPU keeps the alignment of its source, and a file may give a part very little."""
    is_dense = type(part) is np.ndarray and part.flags.forc
    return part.copy("K") if is_dense and address_of(part) % ACCESS_BYTES else part


def _upgraded(code: Element, block: int, is_interleaved: bool, **choices: Any) -> Format:
    """From the fields with which version 0.1 pickled a format."""
    row = FORMATS[f"int{code.bits}"] if code.is_unsigned else MX_FORMATS[code]
    order = Interleaved() if is_interleaved else Order()
    return replace(row.with_block(block), order=order, **choices)


def _placement(
    format_: Format, rows: int, k: int, arrays: Mapping[str, Array]
) -> tuple[str, list[Memory]] | None:
    views = [array for array in arrays.values() if isinstance(array, GpuView)]
    if len(views) < len(arrays):
        return None
    # As text, since a string remembers its hash.
    layouts = [
        (x.gpu, x.dtype.name, x.shape, x.strides, address_of(x) % ACCESS_BYTES) for x in views
    ]
    return repr((format_, rows, k, [*arrays], layouts)), [view.memory for view in views]


def operand_parts(name: str, tensor: Quantised) -> tuple[Format, dict[str, Array]]:
    """The format and arrays of operand "a" or "b", each lying as the operand does."""
    tensor._require_side(name)
    return tensor._format, {k: x.mT if name == "b" else x for k, x in tensor._arrays.items()}
