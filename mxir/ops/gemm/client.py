"""What the compiler asks of GEMM. A hit in the cache loads this, so the model loads only later."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mxir.lowering.gemm.schedule import Schedule

if TYPE_CHECKING:
    from mlir import ir

    from mxir.compiler.analysis.demand import OpDemand, Usage
    from mxir.dialects.hardware.targets import Target
    from mxir.dialects.signature import Signature

schedule_from = Schedule.from_fields


def specialise(function: ir.Operation, target: Target) -> None:
    from mxir.ops.gemm import defaults

    defaults.specialise(function, target)


def demand_of(schedule: Schedule, signature: Signature, usage: Usage) -> OpDemand | None:
    from mxir.ops.gemm.demand import Demand

    return Demand.of(schedule, signature, usage)
