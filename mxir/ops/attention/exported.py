"""An attention of a loaded export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields as fields_of
from typing import Any, ClassVar

from mxir.devices.device import Device, require_streams
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.ops.attention.calls import Kind, gather
from mxir.ops.attention.launches import sizes_of, values_of
from mxir.ops.attention.operands import ARRAYS, Operands, Options, check_indices
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.exported_ops import ExportedOp
from mxir.runtime.launches import Json, Values
from mxir.runtime.variants import Variant

_FIXED_SIZES = {"d": "D", "dv": "Dv", "page_size": "pages of"}


def fixed_sizes(operands: Operands) -> dict[str, int]:
    """Those that all kernels of an entry are specialised on."""
    return {name: x for name, x in sizes_of(operands).items() if name in _FIXED_SIZES}


class ExportedAttention(ExportedOp):
    """Called like `mxir.attention`, with the arguments that it was exported for."""

    noun: ClassVar[str] = "attention"

    def __init__(
        self, name: str, fields: Json, variants: Sequence[Variant], device: Device
    ) -> None:
        super().__init__(name, fields, variants, device)
        self._kind = Kind(*(fields[x.name] for x in fields_of(Kind)))
        self._sizes, self._caller = fields["fixed_sizes"], Caller()

    @untraced
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        call, chosen = self._call_of(*arguments, **options)

        def execute(call: Call) -> running.Queued | None:
            operands, workspace = gather(call, chosen, allocate=True)
            check_indices(operands)
            return self._execute(operands, workspace, call.stream, call.scratch)

        self._caller(call, execute, chosen)
        call.refuse_derivatives()
        return call.result

    def misfit(self, *arguments: Any, **options: Any) -> int | None:
        try:
            self._require_fit(gather(*self._call_of(*arguments, **options), allocate=False)[0])
        except (Error, TypeError):
            return None
        return 0

    def _call_of(
        self, q: Any, k: Any, v: Any, *, stream: object = None, **others: Any
    ) -> tuple[Call, Options]:
        require_streams(self._device, stream)
        out = others.get("out")
        arrays = [others.pop(name, None) for name in (*ARRAYS[3:], "workspace")]
        return Call((q, k, v, *arrays), stream, out, q), Options(**others).checked()

    def _misfits(self, operands: Operands) -> Iterator[str]:
        for name, own, given in self._kind.differences(Kind.of(operands)):
            yield f"{self._name} takes {own} as {name}, but was given {given}"
        for name, size in fixed_sizes(operands).items():
            if (own_size := self._sizes.get(name, size)) != size:
                yield f"{self._name} takes {_FIXED_SIZES[name]} {own_size}, not {size}"

    def _values(self, operands: Operands) -> Values | None:
        return values_of(operands) if operands.out.size else None

    @staticmethod
    def _summary(operands: Operands) -> str:
        return f"{operands.q.dtype} heads of {operands.q.shape[3]}"
