"""From the arguments of a call to a GEMM's operands, and which calls one set of kernels takes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from mxir.dialects.elements import element_named
from mxir.formats.quantised import Quantised
from mxir.ops.gemm import hooks
from mxir.ops.gemm.launches import arrays_of
from mxir.ops.gemm.operands import Operands, Options, gather_operands
from mxir.runtime.calls import Call
from mxir.runtime.launches import Json
from mxir.runtime.running import Queued, Scratch

Execute = Callable[[Operands, Any, int, Scratch], Queued | None]
"""Takes the operands, the workspace, the stream and where to get scratch memory."""

# `os.environ.get` would take a tenth of a repeated call on a GPU.
_getenv = ctypes.PyDLL(None).getenv
_getenv.restype = ctypes.c_char_p

_TRAITS = {"packed_along": "packed along", "interleaved": "repacked", "narrowed": "narrowing to"}


def is_logging() -> bool:
    return _getenv(b"MXIR_LAYER") not in (None, b"", b"0")


def model_of(a: Any, b: Any) -> Any:
    """The array whose kind the result has."""
    if not isinstance(a, Quantised):
        return a
    return a.data if isinstance(b, Quantised) else b


def gather(call: Call, options: Options, allocate: bool) -> tuple[Operands, Any]:
    """The checked operands, and the workspace."""
    a, b, c, alpha, beta, bias, out, workspace = call.views()
    new = call.new_result if allocate else False
    return gather_operands(a, b, c, alpha, beta, bias, out, options, new), workspace


def make_call(call: Call, options: Options, execute: Execute) -> Queued | None:
    operands, workspace = gather(call, options, allocate=True)
    if is_logging():
        hooks.log(operands, call.stream)
    return execute(operands, workspace, call.stream, call.scratch)


@dataclass(frozen=True)
class Kind:
    """All of a GEMM but its sizes and layouts. A plan has one, and so has an exported GEMM."""

    types: dict[str, str]  # of the arrays
    formats: dict[str, Json]
    compute: str
    activation: str | None
    conjugate: list[bool]
    batch_axes: int

    @classmethod
    def of(cls, operands: Operands) -> Kind:
        options, is_complex = operands.options, operands.compute.kind == "c"
        return cls(
            {name: array.dtype.name for name, array in arrays_of(operands).items()},
            {name: format_.manifest_fields() for name, format_ in operands.formats.items()},
            operands.compute.name,
            options.activation,
            [is_complex and options.conjugate_a, is_complex and options.conjugate_b],
            operands.d.ndim - 2,
        )

    @classmethod
    def from_fields(cls, entry: Json) -> Kind:
        return cls(*(entry[field.name] for field in fields(cls)))

    @property
    def options(self) -> Options:
        return Options(self.activation, self.types["d"], self.compute, *self.conjugate)

    def type_text(self, name: str) -> str | None:
        """`None` if there is no such array."""
        if name not in self.formats:
            return self.types.get(name)
        traits = dict(self.formats[name])
        code, block = element_named(traits.pop("code")), traits.pop("block")
        if "name" in traits:
            text = f"{traits['name'].upper()} with a scale for each {block}"
            return ", ".join(filter(None, (text, traits["order"])))
        rows = traits.pop("block_rows", None)
        blocks = f"in blocks of {f'{rows}x' if rows else ''}{block}" if block else "scaled by row"
        words = (
            _TRAITS.get(key, key) + f" {value}" * (value is not True)
            for key, value in traits.items()
            if value
        )
        return ", ".join([f"{code} codes {blocks} in {self.types[name]}", *words])

    def first_difference(self, other: Kind) -> str | None:
        """The name of an array that only one of the two has, or whose types differ."""
        return next(
            (
                name
                for name in self.types | other.types
                if self.types.get(name) != other.types.get(name)
                or self.formats.get(name) != other.formats.get(name)
            ),
            None,
        )

    def has_axes_for(self, operands: Operands) -> bool:
        return all(size == 1 for size in operands.d.shape[: -2 - self.batch_axes])
