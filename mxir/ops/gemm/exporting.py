"""From cases and targets to the GEMMs of an export."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.calls import Kind
from mxir.ops.gemm.cases import Case, check_on_random_data, with_memory
from mxir.ops.gemm.exported import extents_of
from mxir.ops.gemm.kernels import compile_spec
from mxir.ops.gemm.launches import arrays_of, description_of, shapes_of, size_names, values_of
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.precision import short_name
from mxir.ops.gemm.problem import describe
from mxir.ops.gemm.selection import Selection, general_selection, selections_for
from mxir.runtime.launches import Description, Json
from mxir.runtime.variants import Candidate, Entry, Interface, by_name
from mxir.tuning.builds import BuildOf

_REPEATED_ALONG = {"bias": "m", "a_g_idx": "m", "b_g_idx": "n"}


def gemm_entries(
    cases: Sequence[Case], targets: Sequence[Target], schedule: Schedule | None
) -> Iterator[Entry]:
    """Cases of one kind are one GEMM, whatever their sizes and strides."""
    for name, group in by_name(cases, lambda x: asdict(Kind.of(x.operands)), _gemm_name).items():
        like = group[0].operands
        problems = [{"label": case.label, **_layout_fields(case.operands)} for case in group]
        candidates = [
            _candidate(selection, target)
            for target in targets
            for selection in (
                *selections_for(group, target, schedule),
                general_selection(like, target),
            )
        ]
        details = asdict(Kind.of(like)) | {"problems": problems}
        yield Entry(name, _interface(like, targets[0]), details, candidates)


def _gemm_name(case: Case) -> str:
    operands = case.operands

    def type_name(name: str) -> str:
        format_ = operands.formats.get(name)
        return format_.identifier if format_ else short_name(getattr(operands, name).dtype)

    traits = {
        "batched": operands.d.ndim > 2,
        "c": operands.c is not None,
        "bias": operands.bias is not None,
        operands.options.activation or "": bool(operands.options.activation),
    }
    return "_".join(["gemm", *map(type_name, "abd"), *(x for x in traits if traits[x])])


def _interface(like: Operands, target: Target) -> Interface:
    kind, problem = Kind.of(like), describe(like, target)
    sizes, shapes = size_names(kind.batch_axes), shapes_of(problem)
    parts = ("_real", "_imag") if problem.is_complex else ("",)
    scalars = [x + part for x in ("alpha", "beta")[: 1 + (like.c is not None)] for part in parts]
    aligned = [
        f"{name} % {x.itemsize} == 0" for name, x in arrays_of(like).items() if x.itemsize > 1
    ]
    unrepeated = [f"{size} <= 1 or d_stride{axis} != 0" for axis, size in enumerate(shapes["d"])]
    return Interface(
        summary=_summary(kind),
        sizes=sizes,
        types=kind.types,
        shapes=shapes,
        scalars=dict.fromkeys(scalars, problem.epilogue.name),
        requires=aligned + unrepeated,
        extents=extents_of(kind.batch_axes),
        is_empty=" or ".join(f"{size} == 0" for size in shapes["d"]),
        remarks={
            n: f"with a stride of 0 along {x}" for n, x in _REPEATED_ALONG.items() if n in shapes
        },
    )


def _summary(kind: Kind) -> str:
    total = (
        "alpha * a x b" + " + beta * c" * ("c" in kind.types) + " + bias" * ("bias" in kind.types)
    )
    total = f"{kind.activation}({total})" if kind.activation else total
    facts = [f"d = {total}, accumulated in {kind.compute}."]
    facts += [f"Conjugates {x}." for x, is_so in zip("ab", kind.conjugate, strict=True) if is_so]
    facts += [f"{name} holds {kind.type_text(name)}." for name in kind.formats]
    facts += ["d may be c itself, but must overlap nothing else."] * ("c" in kind.types)
    return " ".join(facts)


def _layout_fields(operands: Operands) -> Json:
    values = values_of(operands, operands.d.ndim - 2)
    strides = {
        name: [values.variables[f"{name}_stride{axis}"] for axis in range(array.ndim)]
        for name, array in values.arrays.items()
    }
    return {**values.sizes, "strides": strides}


def _candidate(selection: Selection, target: Target) -> Candidate:
    builds = [BuildOf(compile_spec, spec) for spec in selection.specs]

    def describe_it() -> Description:
        return description_of(selection.specs, tuple(build() for build in builds))

    schedule, check = selection.specs[0].schedule, functools.partial(_check, selection, target)
    return Candidate(target, selection.boxes, schedule.summary(), describe_it, check, builds)


def _check(selection: Selection, target: Target, simulator: Simulator) -> Json:
    """No error figure: its last digits depend on the host's BLAS, and an export must not."""
    operands = with_memory(selection.example)
    _, verdict = check_on_random_data(operands, target, simulator, selection.specs[0].schedule)
    if not verdict.passed:
        raise Error(f"{verdict.wrong_elements} elements differ from NumPy's")
    return {
        "on": "simulator",
        "against": "numpy",
        **{name: getattr(operands, name) for name in ("batch", "m", "n", "k")},
        "tiles": verdict.checked_tiles,
        "of_tiles": verdict.tiles,
    }
