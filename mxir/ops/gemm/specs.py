"""Which kernels a GEMM has under a schedule, and what each of them takes."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from mxir.dialects.elements import I32, Element
from mxir.dialects.types import ArrayType, Global
from mxir.lowering.gemm.heuristics import SUMMING_SCHEDULE
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.problem import Problem
from mxir.runtime.launches import WORKSPACE_ALIGNMENT


class Step(enum.Enum):
    """Which of the work a kernel does. The value is its name."""

    WHOLE = "gemm"
    PARTS = "gemm_parts"  # multiplies each part of K, into the workspace
    SUM = "gemm_sum"  # adds the parts up, and finishes
    GATHER = "gemm_gather"  # copies an operand into the workspace, in the other's order along K


@dataclass(frozen=True)
class KernelSpec:
    problem: Problem
    step: Step
    schedule: Schedule
    parameters: tuple[tuple[str, ArrayType | Element], ...]


def kernel_specs(
    problem: Problem, schedule: Schedule, is_workspace_compact: bool
) -> list[KernelSpec]:
    """The one that multiplies comes first, and the last knows the whole problem."""
    if problem.gathered:
        name, copy = problem.gathered
        [order] = (x for x in problem.parameters if x[0].endswith(".permutation"))
        # It sees both as the operand lies, with one permutation repeated for all its rows.
        rank, k_axis = len(copy.shape), -1 if name == "a" else -2
        strides = [None] * (rank - 2) + [0, 0]
        strides[k_axis] = problem.array(order[0]).strides[-3 - k_axis]
        repeated = replace(problem.array(order[0]), strides=tuple(strides), promises=Global())
        parameters = (name, problem.array(name)), (order[0], repeated), ("workspace", copy)
        gather = KernelSpec(problem, Step.GATHER, SUMMING_SCHEDULE, parameters)
        return [*kernel_specs(problem.after_gather, schedule, is_workspace_compact), gather]
    if schedule.split_k == 1:
        return [KernelSpec(problem, Step.WHOLE, schedule, problem.parameters)]
    rank, element = len(problem.array("d").shape), problem.accumulator
    promises = Global(WORKSPACE_ALIGNMENT, compact=is_workspace_compact)

    def workspace(parts: int | None) -> tuple[str, ArrayType]:
        return "workspace", ArrayType(
            (parts, *[None] * rank), element, (*[None] * rank, 1), promises
        )

    of_product = ("a", "b", "k")
    multiplied = [x for x in problem.parameters if x[0].partition(".")[0] in (*of_product, "alpha")]
    finished = [x for x in problem.parameters if x[0].partition(".")[0] not in of_product]
    finished += [x for x in problem.parameters if x[0] in problem.row_scales]
    return [
        KernelSpec(
            replace(problem, parameters=tuple(multiplied), activation=None),
            Step.PARTS,
            schedule,
            (*multiplied, workspace(schedule.split_k)),
        ),
        KernelSpec(problem, Step.SUM, SUMMING_SCHEDULE, (*finished, ("k", I32), workspace(None))),
    ]
