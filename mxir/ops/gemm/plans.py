"""`mxir.gemm` and `mxir.plan`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.devices.device import Device, require_streams, resolve
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.formats.quantised import Quantised
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.pipeline import Pass, Pipeline, default_pipeline
from mxir.ops.gemm import hooks
from mxir.ops.gemm.calls import Kind, gather, is_logging, make_call, model_of
from mxir.ops.gemm.exported import run_exported
from mxir.ops.gemm.kernels import compile_spec
from mxir.ops.gemm.launches import description_of, sizes_of, values_of
from mxir.ops.gemm.operands import Operands, Options
from mxir.ops.gemm.problem import SCALARS
from mxir.ops.gemm.scheduling import specs_for
from mxir.runtime import in_use, running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.plans import ADVICE, BasePlan

_AS_PLANNED: Any = object()
_GEMMS = Caller(is_logging)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """`activation(alpha * a @ b + beta * c + bias)`, with `numpy.matmul`'s ranks and batches.

    The arrays are used as they are, whatever their strides. docs/gemm.md has the rules.
    """
    first = a.data if isinstance(a, Quantised) else a
    if hasattr(first, "requires_grad") and "torch" in sys.modules:
        from mxir.devices import tensors

        left = a._parts().values() if isinstance(a, Quantised) else (a,)
        right = b._parts().values() if isinstance(b, Quantised) else (b,)
        if tensors.is_recorded((*left, *right, c, bias, alpha, beta, out)):
            epilogue = c, bias, alpha, beta, activation, out_dtype, compute_dtype, target, device
            return hooks.record(a, b, out, stream, *epilogue)

    def execute(call: Call) -> running.Queued | None:
        def plan_and_run(operands: Operands, *where: Any) -> running.Queued | None:
            asked = device, target, stream
            export, runner, chip = in_use.destination(*asked, operands.arrays(), call.may_copy)
            if not operands.d.size:
                return None
            if export:
                return run_exported(export, runner, chip, operands, *where)
            return Plan(operands, chip, runner).execute(operands, *where)

        return make_call(call, Options(activation, out_dtype, compute_dtype), plan_and_run)

    call = Call((a, b, c, alpha, beta, bias, out, None), stream, out, model_of(a, b))
    setting = activation, out_dtype, compute_dtype, target, device, in_use.chosen
    return _GEMMS(call, execute, setting)


@untraced
def plan(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    compute_dtype: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
    schedule: Schedule | None = None,
    pipeline: Iterable[Pass] | None = None,
) -> Plan:
    """Compile what `gemm` would run for these arguments. No element of them is read."""
    options = Options(activation, out_dtype, compute_dtype)
    call = Call((a, b, c, alpha, beta, bias, out, None), stream, out, model_of(a, b))
    operands, _ = gather(call, options, allocate=False)
    runner, chip = resolve(device, target, operands.arrays(), call.may_copy)
    require_streams(runner, stream)
    return Plan(operands, chip, runner, schedule, pipeline)


class Plan(BasePlan[Schedule]):
    """Compiled kernels for one kind of GEMM. It never changes, so threads may share it.

    It takes operands of any sizes whose types, contiguous axes and alignment its kernels allow.
    """

    def __init__(
        self,
        operands: Operands,
        target: Target,
        device: Device,
        schedule: Schedule | None = None,
        pipeline: Iterable[Pass] | None = None,
    ) -> None:
        passes = default_pipeline() if pipeline is None else Pipeline(pipeline)
        specs = tuple(specs_for(operands, target, schedule))
        kernels = tuple(compile_spec(spec, passes) for spec in specs)
        self._product, self._kind = kernels[0], Kind.of(operands)
        self._alpha, self._beta = operands.alpha, None if operands.c is None else operands.beta
        self._options, sizes = self._kind.options, sizes_of(operands, self._kind.batch_axes)
        super().__init__(
            description_of(specs, kernels), specs[0].schedule, sizes, device, is_logging
        )

    @property
    def product(self) -> Kernel:
        """The kernel that multiplies. Not public."""
        return self._product

    @untraced
    def __call__(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: Any = _AS_PLANNED,
        beta: Any = _AS_PLANNED,
        bias: Any = None,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
    ) -> Any:
        if stream is not None:
            require_streams(self._device, stream)
        if ("c" in self._kind.types) != (c is not None):
            raise Error(f"the plan was made {'without' if c is not None else 'with'} c")
        alpha = self._alpha if alpha is _AS_PLANNED else alpha
        beta = self._beta if beta is _AS_PLANNED else beta
        call = Call((a, b, c, alpha, beta, bias, out, workspace), stream, out, model_of(a, b))
        return self._call(call, self._make_call)

    def _make_call(self, call: Call) -> running.Queued | None:
        return make_call(call, self._options, self.execute)

    def execute(self, operands: Operands, *where: Any) -> running.Queued | None:
        """Not public: `Operands` is not."""
        given = Kind.of(operands)
        if name := self._kind.first_difference(given):
            planned, found = (_argument_text(kind, name) for kind in (self._kind, given))
            name = "out" if name == "d" else name.replace("_", ".", 1)
            raise Error(f"{name} is {found}, but was {planned} when the plan was made")
        if not operands.d.size:
            return None
        if not self._kind.has_axes_for(operands):
            raise Error(
                f"the plan has {self._kind.batch_axes} batch axes, but the operands need "
                f"{given.batch_axes}; {ADVICE}"
            )
        return self._run(values_of(operands, self._kind.batch_axes), *where)

    def time(self, operands: Operands, repeats: int = 20) -> float:
        """The median seconds of a call on the plan's GPU. Not public."""
        return self._time(values_of(operands, self._kind.batch_axes), repeats)


def _argument_text(kind: Kind, name: str) -> str:
    if text := kind.type_text(name):
        return text if name in kind.formats else f"an array of {text}"
    return "a number" if name in SCALARS else "missing"
