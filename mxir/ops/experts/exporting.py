"""From plans to the entries of an export."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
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
    """A plan, or what makes one for each target of the export, given `target=`."""

    plan: ExpertsPlan | Callable[..., ExpertsPlan]
    label: str = ""


_Planned = tuple[ExpertsPlan, str]


def experts_entries(subjects: Sequence[object], targets: Sequence[Target]) -> Iterator[Entry]:
    """Plans of one kind are one entry, whatever their sizes, layouts and targets."""
    planned = [(x, "") for x in subjects if isinstance(x, ExpertsPlan)]
    for plan, label in (x for x in subjects if isinstance(x, Case)):
        plans = [plan] if isinstance(plan, ExpertsPlan) else [plan(target=x.name) for x in targets]
        planned += [(x, label) for x in plans]
    for name, group in by_name(planned, _details, _stem).items():
        problems = {label or str(x._sizes): x._sizes for x, label in group}
        fields = [{"label": label, **sizes} for label, sizes in problems.items()]
        candidates = [_candidate(plan) for plan, _ in group]
        details = _details(group[0]) | {"problems": fields}
        yield Entry(name, _interface(group[0][0]), details, candidates)


def _details(planned: _Planned) -> Json:
    return planned[0]._kind | {"interleaved": planned[0]._options.interleaved}


def _stem(planned: _Planned) -> str:
    kind = planned[0]._kind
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
