"""From plans to the entries of an export."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mxir.dialects.errors import Error
from mxir.ops.experts.plans import ExpertsPlan
from mxir.ops.gemm.precision import short_name
from mxir.runtime.launches import Json
from mxir.runtime.variants import Candidate, Entry, Interface, by_name

_SUMMARIES = {
    "grouped_gemm": "Rows ends[e - 1] to ends[e] - 1 of out are those of x times w[e]. "
    "The rows after them become zero unless clears is 0.",
    "gated_gemm": "out = activation(x times gate) * (x times up).",
    "moe": "Row t of out is the sum of weights[t][j] times the gated MLP experts[t][j] of x[t].",
}


class Case(NamedTuple):
    plan: ExpertsPlan
    label: str = ""


def experts_entries(subjects: Sequence[object]) -> Iterator[Entry]:
    """Plans of one kind are one entry, whatever their sizes, layouts and targets."""
    cases = [Case(x) if isinstance(x, ExpertsPlan) else x for x in subjects]
    own = [case for case in cases if isinstance(case, Case)]
    for name, group in by_name(own, _details, _stem).items():
        details = _details(group[0]) | {
            "problems": [{"label": label, **plan._sizes} for plan, label in group]
        }
        candidates = [_candidate(plan) for plan, _ in group]
        yield Entry(name, _interface(group[0].plan), details, candidates)


def _details(case: Case) -> Json:
    return case.plan._kind | {"interleaved": case.plan._options.interleaved}


def _stem(case: Case) -> str:
    kind = case.plan._kind
    return f"{kind['op']}_{short_name(np.dtype(kind['types']['x']))}"


def _extents(plan: ExpertsPlan) -> dict[str, str]:
    return {"batch": "groups" if "groups" in plan._sizes else "1", "m": "m", "n": "n", "k": "k"}


def _interface(plan: ExpertsPlan) -> Interface:
    kind, types = plan._kind, plan._kind["types"]
    shapes, sizes = {name: plan._shapes[name] for name in types}, map(np.dtype, types.values())
    aligned = [f"{x} % {y.itemsize} == 0" for x, y in zip(types, sizes, strict=True)]
    unrepeated = [f"{x} <= 1 or out_stride{axis} != 0" for axis, x in enumerate(shapes["out"])]
    activation = f" The activation is {kind['activation']}." if kind["activation"] else ""
    return Interface(
        summary=_SUMMARIES[kind["op"]] + activation,
        sizes=list(plan._sizes),
        types=types,
        shapes=shapes,
        scalars={},
        requires=aligned + unrepeated,
        extents=_extents(plan),
        is_empty=" or ".join(f"{size} == 0" for size in shapes["out"]),
    )


def _candidate(plan: ExpertsPlan) -> Candidate:
    box = {axis: [max(1, plan._sizes.get(size, 1))] * 2 for axis, size in _extents(plan).items()}
    check = functools.partial(_check, plan)
    return Candidate(plan._target, [box], plan.schedule.summary(), lambda: plan._description, check)


def _check(plan: ExpertsPlan, simulator: object) -> None:
    """A plan keeps no operands to simulate, but its machine code can be checked."""
    for report in (kernel.report for kernel in plan.kernels):
        if report.faults:
            raise Error(f"{report.clang} wrote faulty machine code: {report.faults[0]}")
