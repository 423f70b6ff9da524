"""A GEMM of a loaded export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from mxir.devices.device import Device, require_streams
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.ops.gemm.calls import Kind, gather, is_logging, make_call, model_of
from mxir.ops.gemm.launches import size_names, values_of
from mxir.ops.gemm.operands import Operands
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.exported_ops import ExportedOp
from mxir.runtime.expressions import product
from mxir.runtime.launches import Json, Values
from mxir.runtime.variants import Variant


def extents_of(batch_axes: int) -> dict[str, str]:
    return {"batch": product(*size_names(batch_axes)[:-3]), "m": "m", "n": "n", "k": "k"}


class ExportedGemm(ExportedOp):
    """Called like a plan, but with operands of any sizes and strides. Threads may share it."""

    noun: ClassVar[str] = "GEMM"

    def __init__(
        self, name: str, fields: Json, variants: Sequence[Variant], device: Device
    ) -> None:
        self._kind = Kind.from_fields(fields)
        older = {"extents": extents_of(self._kind.batch_axes)}  # which the first exports lack
        super().__init__(name, older | fields, variants, device)
        self._options, self._caller = self._kind.options, Caller(is_logging)

    @untraced
    def __call__(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: Any = 1,
        beta: Any = None,
        bias: Any = None,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
    ) -> Any:
        require_streams(self._device, stream)
        call = Call((a, b, c, alpha, beta, bias, out, workspace), stream, out, model_of(a, b))
        self._caller(call, self._make_call)
        call.refuse_derivatives()
        return call.result

    def misfit(
        self, a: Any = None, b: Any = None, c: Any = None, *more: Any, **options: Any
    ) -> int | None:
        """Its batch axes, since the GEMM with the fewest is the fastest."""
        given = (options.get("alpha", 1), *map(options.get, ("beta", "bias", "out")), None)
        call = Call((a, b, c, *given), options.get("stream"), model=model_of(a, b))
        try:
            self._require_fit(gather(call, self._options, allocate=False)[0])
        except Error:
            return None
        return None if more else self._kind.batch_axes

    def _make_call(self, call: Call) -> running.Queued | None:
        return make_call(call, self._options, self._execute)

    def _misfits(self, operands: Operands) -> Iterator[str]:
        own, given = self._kind, Kind.of(operands)
        for name in own.types | given.types:
            if _array_kind(own, name) != _array_kind(given, name):
                wanted, found = (kind.type_text(name) or "none" for kind in (own, given))
                yield f"{self._name} takes {wanted} as {name}, but was given {found}"
        for name in ("compute", "activation", "conjugate"):
            if (wanted := getattr(own, name)) != (found := getattr(given, name)):
                yield f"{self._name} has {wanted or 'none'} as {name}, not {found or 'none'}"
        if not own.has_axes_for(operands):
            yield (
                f"{self._name} takes {own.batch_axes} batch axes, "
                f"but these operands need {given.batch_axes}"
            )

    def _values(self, operands: Operands) -> Values | None:
        return values_of(operands, self._kind.batch_axes) if operands.d.size else None

    @staticmethod
    def _summary(operands: Operands) -> str:
        a, b, d = map(Kind.of(operands).type_text, "abd")
        return f"{operands.m}x{operands.n}x{operands.k} of {a} x {b} -> {d}"

    @property
    def _rank(self) -> int:
        return self._kind.batch_axes


def _array_kind(kind: Kind, name: str) -> tuple[str | None, Json | None]:
    return kind.types.get(name), kind.formats.get(name)


run_exported = ExportedGemm.run_in
