"""`mxir.attention` and `mxir.plan_attention`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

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
from mxir.runtime.plans import BasePlan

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
        asked, where = (device, target, stream), (None, call.stream, call.scratch)
        export, runner, chip = in_use.destination(*asked, operands.arrays().values(), call.may_copy)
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


class AttentionPlan(BasePlan[AttentionSchedule]):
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
        description = description_of(specs, tuple(compile_spec(spec, passes) for spec in specs))
        super().__init__(description, specs[0].schedule, sizes_of(operands), device)
        self._kind, self._options = Kind.of(operands), operands.options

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
        if unknown := options.keys() - vars(self._options):
            raise Error(f"attention has no argument {min(unknown)!r}")
        chosen = replace(self._options, **options).checked() if options else self._options

        def execute(call: Call) -> running.Queued | None:
            operands, memory = gather(call, chosen, allocate=True)
            check_indices(operands)
            return self.execute(operands, memory, call.stream, call.scratch)

        call = Call((q, k, v, mask, sinks, lengths, pages, out, workspace), stream, out, q)
        return self._call(call, execute, chosen)

    def execute(self, operands: Operands, *where: Any) -> running.Queued | None:
        """Not public: `Operands` is not. It trusts the indices as little as those on a GPU."""
        if difference := next(Kind.of(operands).differences(self._kind), None):
            raise Error("{} is {}, but was {} when the plan was made".format(*difference))
        return self._run(values_of(operands), *where) if operands.out.size else None

    def time(self, operands: Operands, repeats: int = 20) -> float:
        """The median seconds of a call on the plan's GPU. Not public."""
        return self._time(values_of(operands), repeats)
