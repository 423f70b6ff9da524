"""Which schedule, and so which kernels, a GEMM gets."""

from __future__ import annotations

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import COMPACT_BYTES, MAX_SIZE
from mxir.lowering.gemm.heuristics import choose_schedule
from mxir.lowering.gemm.schedule import Schedule, ceil_div
from mxir.ops.gemm.kernels import compile_spec
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.problem import Problem, describe
from mxir.ops.gemm.specs import KernelSpec, kernel_specs
from mxir.ops.gemm.tuning_file import GEMMS, Key
from mxir.runtime.launches import WORKSPACE_ALIGNMENT
from mxir.tuning.builds import Build, BuildOf
from mxir.tuning.file import default_path


def specs_for(operands: Operands, target: Target, schedule: Schedule | None) -> list[KernelSpec]:
    problem = describe(operands, target)
    if schedule is None:
        schedule = _tuned(operands, problem) or choose_schedule(problem.workload(operands), target)
    elif not isinstance(schedule, Schedule):
        raise Error(f"schedule must be an mxir.Schedule, not {type(schedule).__name__}")
    return _specs(operands, problem, schedule)


def _specs(operands: Operands, problem: Problem, schedule: Schedule) -> list[KernelSpec]:
    is_compact = operands.m * workspace_row_bytes(operands.n, problem) < COMPACT_BYTES
    return kernel_specs(problem, schedule, is_workspace_compact=is_compact)


def workspace_row_bytes(n: int, problem: Problem) -> int:
    return ceil_div(n * problem.accumulator.bits // 8, WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT


def tuned_sizes(like: Operands, target: Target) -> list[int]:
    """Each M at which the tuning file may have a schedule for operands that differ only in M."""
    keys, others = GEMMS.winners(default_path()), (target.name, like.batch, like.n, like.k)
    return sorted(
        {x.m for x in keys if (x.target, x.batch, x.n, x.k) == others and 0 < x.m <= MAX_SIZE}
    )


def _tuned(operands: Operands, problem: Problem) -> Schedule | None:
    def builder(schedule: Schedule) -> Build:
        return BuildOf(compile_spec, _specs(operands, problem, schedule)[0])

    return GEMMS.tuned(lambda: Key.of(operands, problem), builder)
