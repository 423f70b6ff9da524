"""Which kernels an exported GEMM needs, and for which sizes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mxir.devices.arguments import bounds_of
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import COMPACT_BYTES, MAX_SIZE, ArrayType
from mxir.lowering.gemm.heuristics import schedules_by_m
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.cases import Case, with_arrays
from mxir.ops.gemm.launches import shapes_of, size_names, variable_of
from mxir.ops.gemm.operands import Array, Operands, strided
from mxir.ops.gemm.problem import describe, named_operands
from mxir.ops.gemm.scheduling import specs_for, tuned_sizes, workspace_row_bytes
from mxir.ops.gemm.specs import KernelSpec
from mxir.runtime.addressing import as_stored
from mxir.runtime.expressions import evaluate

Specs = tuple[KernelSpec, ...]
Box = dict[str, list[int]]  # the least and the most of the batch, M, N and K
WithM = Callable[[int], Operands]

_ALIGNED_ROWS = 16
_LARGEST_M = 32768  # an array that passes 2 GiB only beyond it gets the general kernel there


class CaseOfAnyN(Case):
    """Its kernels serve every N at its M and K."""


@dataclass
class Selection:
    specs: Specs
    example: Operands  # with which they are checked
    boxes: list[Box] = field(default_factory=list)


def selections_for(
    cases: Sequence[Case], target: Target, schedule: Schedule | None = None
) -> list[Selection]:
    """For cases of one GEMM. Those that assume more about their operands come first."""
    found: dict[Specs, Selection] = {}

    def add(operands: Operands, specs: Specs, low: int, high: int) -> None:
        boxes = found.setdefault(specs, Selection(specs, operands)).boxes
        fixed = _all_but_m(operands)
        alike = [x["m"] for x in boxes if x == x | fixed]
        if adjoining := next((x for x in alike if x[0] <= low <= x[1] + 1), None):
            adjoining[1] = max(adjoining[1], high)
        else:
            boxes.append({"batch": fixed["batch"], "m": [low, high]} | fixed)

    def add_range(operands: Operands, specs: Specs, served: range) -> None:
        """Without each M that has a tuned schedule."""
        fixed = _all_but_m(operands)
        rivals = (x for x, own in points if own != specs and own[-1].problem == specs[-1].problem)
        gaps = sorted(x.m for x in rivals if _all_but_m(x) == fixed and x.m in served)
        for before, after in itertools.pairwise([served.start - 1, *gaps, served.stop]):
            if after - before > 1:
                add(operands, specs, before + 1, after - 1)

    cases = [case for case in cases if case.operands.k]  # any kernel serves the others
    sweeps = list(dict.fromkeys(case.with_m for case in cases if case.with_m))
    tuned = [with_m(m) for with_m in sweeps for m in tuned_sizes(with_m(1), target)]
    named = [case.operands for case in cases]
    points = [(x, tuple(specs_for(x, target, schedule))) for x in (*named, *tuned)]
    for operands, specs in points:
        found.setdefault(specs, Selection(specs, operands))
    for with_m in sweeps:
        for served, example, its_schedule in _ranges_of_m(
            functools.cache(with_m), target, schedule
        ):
            add_range(example, tuple(specs_for(example, target, its_schedule)), served)
    for operands, specs in points:
        add(operands, specs, operands.m, operands.m)
    for case, (_, specs) in zip(cases, points, strict=False):
        if isinstance(case, CaseOfAnyN):
            m, fixed = [case.operands.m] * 2, _all_but_m(case.operands)
            found[specs].boxes.append(
                {"batch": fixed["batch"], "m": m} | fixed | {"n": [1, MAX_SIZE]}
            )
    return sorted(found.values(), key=lambda x: (-_assumptions(x), x.boxes[0]["m"]))


def _all_but_m(operands: Operands) -> Box:
    return {name: [getattr(operands, name)] * 2 for name in ("batch", "n", "k")}


def _assumptions(selection: Selection) -> int:
    arrays = [x for _, x in selection.specs[-1].problem.parameters if isinstance(x, ArrayType)]
    promises = [x.promises for x in arrays]
    fixed = sum(stride is not None for x in arrays for stride in x.strides)
    return fixed + sum((x.align > 1) + (x.multiple > 1) + x.compact for x in promises)


def _ranges_of_m(
    with_m: WithM, target: Target, schedule: Schedule | None
) -> Iterator[tuple[range, Operands, Schedule]]:
    """Ranges that share their kernels, each with an example and its untuned schedule.

    The heuristics state them for one class of problem, which holds from one of `_ends_of_classes`
    to the next. Where M decides an alignment, as in a column-major A, only aligned values count.
    """
    aligned, unaligned = (describe(with_m(_ALIGNED_ROWS - x), target) for x in (0, 1))
    step, start = 1 if aligned == unaligned else _ALIGNED_ROWS, 1
    for end in (*_ends_of_classes(with_m, target), MAX_SIZE):
        like = with_m(start + -start % step)
        workload = describe(like, target).workload(like)
        stated = [(range(MAX_SIZE + 1), schedule)] if schedule else schedules_by_m(workload, target)
        for served, its_schedule in stated:
            first, last = start + -start % step, min(served[-1], end)
            if first <= last:  # else the next range takes these few over
                example = with_m(first if last == MAX_SIZE else last - last % step)
                yield range(start, last + 1), example, its_schedule
                start = last + 1


def _ends_of_classes(with_m: WithM, target: Target) -> list[int]:
    """A single row may have a class of its own, and each array stops being compact at some M."""
    low, high = with_m(_ALIGNED_ROWS), with_m(2 * _ALIGNED_ROWS)
    problem = describe(low, target)
    ends = {1, (COMPACT_BYTES - 1) // workspace_row_bytes(low.n, problem)}
    for name, type_ in problem.parameters:
        if isinstance(type_, ArrayType):
            span, longer = (_matrix_bytes(named_operands(x)[name]) for x in (low, high))
            spare = COMPACT_BYTES * min(type_.element.bits, 8) // 8 - 1 - span
            if longer > span:
                ends.add(low.m + spare * (high.m - low.m) // (longer - span))
    return sorted(end for end in ends if 0 < end < _LARGEST_M)


def _matrix_bytes(array: Array) -> int:
    begin, end = bounds_of(as_stored(array)[(0,) * (array.ndim - 2)])
    return end - begin


def general_selection(like: Operands, target: Target) -> Selection:
    """For any sizes, strides and alignment: the kernels of operands that promise nothing."""
    batch_axes, shapes = like.d.ndim - 2, shapes_of(describe(like, target))
    formats = like.formats.values()
    records = [weights for format_ in formats for _, weights in format_.records.values()]
    k = 8 * max([32, *(format_.block for format_ in formats)]) + 5
    k += -k % max(records, default=1)  # a row has whole records
    sizes = dict(zip(size_names(batch_axes), [*[2] * batch_axes, 67, 70, k], strict=True))
    repeated = {"bias": [-2], "a.g_idx": [-2], "b.g_idx": [-1]}

    def scattered(name: str, array: Array) -> Array:
        shape = [evaluate(text, sizes) for text in shapes[variable_of(name)]]
        strides = [-2 * array.itemsize * int(np.prod(shape[x + 1 :])) for x in range(len(shape))]
        for axis in repeated.get(name, ()):
            strides[axis] = 0
        return strided(np.empty(1, array.dtype), shape, strides)

    example = replace(with_arrays(like, scattered), k=k, repeated_rows=("bias",), alpha=1.0)
    return Selection(tuple(specs_for(example, target, None)), example)
