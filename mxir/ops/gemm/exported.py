"""A GEMM of a loaded export. It launches what the manifest says, whatever today's kernels take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from mxir.devices.device import Device, require_streams
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.ops.gemm.calls import Kind, gather, is_logging, make_call, model_of
from mxir.ops.gemm.launches import values_of
from mxir.ops.gemm.operands import Operands
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.expressions import evaluate
from mxir.runtime.in_use import OpenExport, lacking
from mxir.runtime.launches import Json
from mxir.runtime.variants import Variant, choose


class ExportedGemm:
    """Called like a plan, but with operands of any sizes and strides. Threads may share it."""

    noun: ClassVar[str] = "GEMM"

    def __init__(
        self, name: str, fields: Json, variants: Sequence[Variant], device: Device
    ) -> None:
        self._name, self._variants, self._device = name, variants, device
        self._kind, self._requires = Kind.from_fields(fields), fields["requires"]
        self._options, self._caller = self._kind.options, Caller(is_logging)

    def __repr__(self) -> str:
        return f"<exported {self._name}>"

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
        """Why it cannot compute these."""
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

    def _require_fit(self, operands: Operands) -> None:
        if reason := next(self._misfits(operands), None):
            raise Error(reason)

    def _execute(self, operands: Operands, *where: Any) -> running.Queued | None:
        self._require_fit(operands)
        return self._run(self._device, operands, *where) if operands.d.size else None

    def _run(self, device: Device, operands: Operands, *where: Any) -> running.Queued | None:
        values = values_of(operands, self._kind.batch_axes)
        extents = {name: getattr(operands, name) for name in ("batch", "m", "n", "k")}
        variant = choose(self._name, self._variants, values.variables, extents)
        if variant is None or not all(evaluate(x, values.variables) for x in self._requires):
            raise Error(f"no kernel of {self._name} takes these operands; they are past its limits")
        return running.run(device, variant.description, values, *where)


def _array_kind(kind: Kind, name: str) -> tuple[str | None, Json | None]:
    return kind.types.get(name), kind.formats.get(name)


def run_exported(
    export: OpenExport, device: Device, chip: Target, operands: Operands, *where: Any
) -> running.Queued | None:
    """A call of `mxir.gemm`, by the fastest of the export's GEMMs that takes it."""
    gemms = [x for x in export.entries(device, chip).values() if isinstance(x, ExportedGemm)]
    misfits = {x: list(x._misfits(operands)) for x in gemms}
    best = min(gemms, key=lambda x: (len(misfits[x]), x._kind.batch_axes), default=None)
    if best is None or misfits[best]:
        a, b, d = map(Kind.of(operands).type_text, "abd")
        nearest = f"; the nearest is no fit, as {misfits[best][0]}" if best else ""
        sizes = f"{operands.m}x{operands.n}x{operands.k}"
        raise lacking(export, chip, f"GEMM for {sizes} of {a} x {b} -> {d}{nearest}")
    return best._run(device, operands, *where)
