"""One of these ops in a loaded export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from mxir.devices.device import Device, require_streams
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.ops.experts.calls import differences, gather, in_order, new_call, options_of, type_text
from mxir.ops.experts.operands import Operands
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.exported_ops import ExportedOp
from mxir.runtime.launches import Json, Values
from mxir.runtime.variants import Variant


class ExportedExperts(ExportedOp):
    """Called like the plans that it was made of. Threads may share it."""

    noun: ClassVar[str] = "product of experts"

    def __init__(
        self, name: str, fields: Json, variants: Sequence[Variant], device: Device
    ) -> None:
        super().__init__(name, fields, variants, device)
        self._kind, self._caller = fields, Caller()
        self._options = options_of(fields, fields["interleaved"])

    @untraced
    def __call__(
        self,
        *arrays: Any,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        **named: Any,
    ) -> Any:
        require_streams(self._device, stream)
        call = new_call(in_order(self._options.op, arrays, named), out, workspace, stream)
        self._caller(call, self._make_call)
        call.refuse_derivatives()
        return call.result

    def misfit(
        self,
        *arrays: Any,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        **named: Any,
    ) -> int | None:
        try:
            call = new_call(in_order(self._options.op, arrays, named), out, None, stream)
            self._require_fit(gather(call, self._options, is_planned=True)[0])
        except Error:
            return None
        return 0

    def _make_call(self, call: Call) -> running.Queued | None:
        return self._execute(*gather(call, self._options), call.stream, call.scratch)

    def _misfits(self, operands: Operands) -> Iterator[str]:
        for name, wanted, found in differences(self._kind, operands.kind):
            yield f"{self._name} has {wanted} as {name}, not {found}"

    def _values(self, operands: Operands) -> Values | None:
        return operands.values

    @staticmethod
    def _summary(operands: Operands) -> str:
        kind = operands.kind
        x, weights = (
            type_text(kind, name) for name in ("x", "w" if "w" in kind["types"] else "up")
        )
        return f"a {kind['op']} of {x} x {weights}"
