"""`mxir.grouped_gemm`, `mxir.gated_gemm` and `mxir.moe`, and their plans.

docs/experts.md has the rules.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from mxir.devices.device import Device, require_streams, resolve
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.formats.quantised import Quantised
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.experts import hooks
from mxir.ops.experts.calls import differences, gather, in_order, new_call, options_of
from mxir.ops.experts.exported import ExportedExperts
from mxir.ops.experts.kernels import compile_spec, specs_for
from mxir.ops.experts.launches import description_of, shapes_in
from mxir.ops.experts.operands import Operands, Options
from mxir.ops.experts.products import ProductSpec
from mxir.runtime import in_use, running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.plans import BasePlan

_CALLS = Caller()


def grouped_gemm(
    x: Any,
    w: Any,
    ends: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """Rows `ends[e - 1]` to `ends[e] - 1` of the result are `activation(x @ w[e] + bias[e])`."""
    options = Options("grouped_gemm", activation, out_dtype=out_dtype)
    return _call(options, (x, w, ends, bias), out, target, device, stream)


def plan_grouped_gemm(
    x: Any,
    w: Any,
    ends: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
    schedule: Schedule | None = None,
) -> ExpertsPlan:
    """Compile what `grouped_gemm` would run for these arguments. No element of them is read."""
    options = Options("grouped_gemm", activation, out_dtype=out_dtype)
    return _plan(options, (x, w, ends, bias), out, target, device, stream, schedule)


def gated_gemm(
    x: Any,
    gate: Any,
    up: Any,
    *,
    activation: str = "silu",
    limit: float | None = None,
    interleaved: bool = False,
    gate_bias: Any = None,
    up_bias: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """`activation(x @ gate) * (x @ up)` in one launch: the first half of a gated MLP."""
    options = Options("gated_gemm", activation, limit, interleaved)
    return _call(options, (x, gate, up, gate_bias, up_bias), out, target, device, stream)


def plan_gated_gemm(
    x: Any,
    gate: Any,
    up: Any,
    *,
    activation: str = "silu",
    limit: float | None = None,
    interleaved: bool = False,
    gate_bias: Any = None,
    up_bias: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
    schedule: Schedule | None = None,
) -> ExpertsPlan:
    """Compile what `gated_gemm` would run for these arguments. No element of them is read."""
    options = Options("gated_gemm", activation, limit, interleaved)
    return _plan(options, (x, gate, up, gate_bias, up_bias), out, target, device, stream, schedule)


def moe(
    x: Any,
    gate: Any,
    up: Any,
    down: Any,
    experts: Any,
    weights: Any,
    activation: str = "silu",
    *,
    limit: float | None = None,
    interleaved: bool = False,
    gate_bias: Any = None,
    up_bias: Any = None,
    down_bias: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """Token `t` goes through the gated MLP of each `experts[t, j]`, and the results are added up
    with `weights[t, j]`."""
    arrays = x, gate, up, down, experts, weights, gate_bias, up_bias, down_bias
    options = Options("moe", activation, limit, interleaved)
    return _call(options, arrays, out, target, device, stream)


def plan_moe(
    x: Any,
    gate: Any,
    up: Any,
    down: Any,
    experts: Any,
    weights: Any,
    activation: str = "silu",
    *,
    limit: float | None = None,
    interleaved: bool = False,
    gate_bias: Any = None,
    up_bias: Any = None,
    down_bias: Any = None,
    out: Any = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> ExpertsPlan:
    """Compile what `moe` would run for these arguments. No element of them is read."""
    arrays = x, gate, up, down, experts, weights, gate_bias, up_bias, down_bias
    options = Options("moe", activation, limit, interleaved)
    return _plan(options, arrays, out, target, device, stream, None)


def _call(
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    target: str | None,
    device: Device | str | None,
    stream: object,
) -> Any:
    first = arrays[0].data if isinstance(arrays[0], Quantised) else arrays[0]
    if hasattr(first, "requires_grad") and "torch" in sys.modules:
        from mxir.devices import tensors

        if tensors.is_recorded((first, *arrays[1:], out)):
            return hooks.record(options, arrays, out, target, device, stream)
    return _run(options, arrays, out, target, device, stream)


@untraced
def _run(
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    target: str | None,
    device: Device | str | None,
    stream: object,
) -> Any:
    def execute(call: Call) -> running.Queued | None:
        operands, _ = gather(call, options)
        asked, where = (device, target, stream), (None, call.stream, call.scratch)
        export, runner, chip = in_use.destination(*asked, operands.arrays.values(), call.may_copy)
        if not operands.values:
            return None
        if export:
            return ExportedExperts.run_in(export, runner, chip, operands, *where)
        return ExpertsPlan(operands, chip, runner)._execute(operands, *where)

    setting = options, target, device, in_use.chosen
    return _CALLS(new_call(arrays, out, None, stream), execute, setting)


@untraced
def _plan(
    options: Options,
    arrays: Sequence[Any],
    out: Any,
    target: str | None,
    device: Device | str | None,
    stream: object,
    schedule: Schedule | None,
) -> ExpertsPlan:
    call = new_call(arrays, out, None, stream)
    operands, _ = gather(call, options, is_planned=True)
    runner, chip = resolve(device, target, operands.arrays.values(), call.may_copy)
    require_streams(runner, stream)
    return ExpertsPlan(operands, chip, runner, schedule)


class ExpertsPlan(BasePlan[Schedule]):
    """Compiled kernels for one kind of call. It never changes, so threads may share it.

    It takes its function's arrays, of any sizes whose types and layouts its kernels allow.
    """

    def __init__(
        self, operands: Operands, target: Target, device: Device, schedule: Schedule | None = None
    ) -> None:
        specs = specs_for(operands, target, schedule)
        description = description_of(operands, specs, tuple(map(compile_spec, specs)))
        first = next(spec for spec in specs if isinstance(spec, ProductSpec))
        super().__init__(description, first.schedule, operands.sizes, device)
        self._kind, self._sizes, self._shapes = operands.kind, operands.sizes, shapes_in(specs)
        self._options = options_of(self._kind, operands.options.interleaved)
        self._target = target

    @untraced
    def __call__(
        self,
        *arrays: Any,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        **named: Any,
    ) -> Any:
        if stream is not None:
            require_streams(self._device, stream)
        call = new_call(in_order(self._options.op, arrays, named), out, workspace, stream)
        return self._call(call, self._make_call)

    def _make_call(self, call: Call) -> running.Queued | None:
        operands, workspace = gather(call, self._options)
        for name, planned, found in differences(self._kind, operands.kind):
            raise Error(f"{name} is {found}, but was {planned} when the plan was made")
        return self._execute(operands, workspace, call.stream, call.scratch)

    def _execute(self, operands: Operands, *where: Any) -> running.Queued | None:
        values = operands.values
        return self._run(values, *where) if values else None
