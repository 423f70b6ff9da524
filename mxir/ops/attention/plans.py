"""`mxir.attention` and `mxir.plan_attention`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.devices.device import Device, require_streams, resolve
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.schedule import AttentionSchedule
from mxir.lowering.pipeline import Pass, Pipeline, default_pipeline
from mxir.ops.attention import hooks
from mxir.ops.attention.calls import Kind, gather
from mxir.ops.attention.exported import ExportedAttention
from mxir.ops.attention.kernels import compile_spec
from mxir.ops.attention.launches import description_of, sizes_of, values_of
from mxir.ops.attention.operands import Operands, Options, check_indices
from mxir.ops.attention.specs import specs_for
from mxir.ops.attention.tuning_file import tuned_specs
from mxir.runtime import in_use, running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.expressions import evaluate
from mxir.runtime.launches import UnmetConditionError

_CALLS = Caller()


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    lengths: Any = None,
    pages: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v`, on arrays of `[batch, heads, length, D]` with any strides.

    The last query stands at the last key. docs/attention.md has the rules.
    """
    arrays = q, k, v, mask, sinks, lengths, pages
    if hasattr(q, "requires_grad") and "torch" in sys.modules:
        from mxir.devices import tensors

        if tensors.is_recorded((*arrays, out)):
            return hooks.record(
                arrays, (causal, scale, window, softcap), out, target, device, stream
            )
    return _attention(arrays, Options(causal, scale, window, softcap), out, target, device, stream)


@untraced
def _attention(
    arrays: tuple[Any, ...],
    given: Options,
    out: Any,
    target: str | None,
    device: Device | str | None,
    stream: object,
) -> Any:
    options = given.checked()

    def execute(call: Call) -> running.Queued | None:
        operands, _ = gather(call, options, allocate=True)
        export, where = in_use.export_in_use(), (None, call.stream, call.scratch)
        choose = export.resolve if export else resolve
        runner, chip = choose(device, target, operands.arrays().values(), call.may_copy)
        require_streams(runner, stream)
        check_indices(operands)
        if not operands.out.size:
            return None
        if export:
            return ExportedAttention.run_in(export, runner, chip, operands, *where)
        return AttentionPlan(operands, chip, runner).execute(operands, *where)

    call = Call((*arrays, out, None), stream, out, arrays[0])
    return _CALLS(call, execute, (options, target, device, in_use.chosen))


@untraced
def plan_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Any = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    lengths: Any = None,
    pages: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
    schedule: AttentionSchedule | None = None,
    pipeline: Iterable[Pass] | None = None,
) -> AttentionPlan:
    """Compile what `attention` would run for these arguments. No element of them is read."""
    call = Call((q, k, v, mask, sinks, lengths, pages, out, None), stream, out, q)
    operands, _ = gather(call, Options(causal, scale, window, softcap), allocate=False)
    runner, chip = resolve(device, target, operands.arrays().values(), call.may_copy)
    require_streams(runner, stream)
    return AttentionPlan(operands, chip, runner, schedule, pipeline)


class AttentionPlan:
    """Compiled kernels for one kind of attention. It never changes, so threads may share it.

    It takes any batch, heads and lengths, with the planned head sizes, types and alignment.
    """

    def __init__(
        self,
        operands: Operands,
        target: Target,
        device: Device,
        schedule: AttentionSchedule | None = None,
        pipeline: Iterable[Pass] | None = None,
    ) -> None:
        passes = default_pipeline() if pipeline is None else Pipeline(pipeline)
        is_open = schedule is None
        specs = tuned_specs(operands, target) if is_open else specs_for(operands, target, schedule)
        self._kernels = tuple(compile_spec(spec, passes) for spec in specs)
        self._schedule, self._description = specs[0].schedule, description_of(specs, self._kernels)
        self._device, self._caller = device, Caller()
        self._kind, self._options = Kind.of(operands), operands.options
        self._workspace_size = evaluate(self._description.workspace, sizes_of(operands))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The one that attends, and if it splits the keys, the one that combines its results."""
        return self._kernels

    @property
    def schedule(self) -> AttentionSchedule:
        return self._schedule

    @property
    def workspace_size(self) -> int:
        """The bytes of scratch memory that a call with the planned sizes needs."""
        return self._workspace_size

    @untraced
    def __call__(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        mask: Any = None,
        sinks: Any = None,
        lengths: Any = None,
        pages: Any = None,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        **options: Any,
    ) -> Any:
        """`options` may give other values for the planned `scale`, `window` and `softcap`."""
        if stream is not None:
            require_streams(self._device, stream)
        chosen = replace(self._options, **options).checked() if options else self._options

        def execute(call: Call) -> running.Queued | None:
            operands, memory = gather(call, chosen, allocate=True)
            check_indices(operands)
            return self.execute(operands, memory, call.stream, call.scratch)

        call = Call((q, k, v, mask, sinks, lengths, pages, out, workspace), stream, out, q)
        self._caller(call, execute, chosen)
        call.refuse_derivatives()
        return call.result

    def execute(
        self,
        operands: Operands,
        workspace: Any = None,
        stream: int = 0,
        scratch: running.Scratch = running.default_scratch,
    ) -> running.Queued | None:
        """Not public: `Operands` is not. It trusts the indices as little as those on a GPU."""
        if difference := next(Kind.of(operands).differences(self._kind), None):
            raise Error("{} is {}, but was {} when the plan was made".format(*difference))
        if not operands.out.size:
            return None
        values = values_of(operands)
        try:
            return running.run(self._device, self._description, values, workspace, stream, scratch)
        except UnmetConditionError as error:
            raise Error(f"{error}; make a new plan for these operands") from None

    def time(self, operands: Operands, repeats: int = 20) -> float:
        """The median seconds of a call on the plan's GPU. Not public."""
        return running.time(self._device, self._description, values_of(operands), repeats)
