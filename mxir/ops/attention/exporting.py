"""From cases and targets to the attentions of an export."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import MAX_SIZE
from mxir.lowering.attention.schedule import INSTRUCTION_SIZE, AttentionSchedule
from mxir.ops.attention import checking
from mxir.ops.attention.calls import Kind
from mxir.ops.attention.cases import Case, Stated
from mxir.ops.attention.exported import fixed_sizes
from mxir.ops.attention.kernels import compile_spec
from mxir.ops.attention.launches import description_of, shapes_of, sizes_of, values_of
from mxir.ops.attention.plans import AttentionPlan
from mxir.ops.attention.specs import Specs, as_compiled, specs_for
from mxir.ops.attention.tuning_file import tuned_specs
from mxir.runtime.launches import Array, Description, Json
from mxir.runtime.variants import Candidate, Entry, Interface, by_name
from mxir.tuning.builds import BuildOf

_Box = dict[str, list[int]]

# Each size stands for those above the one before it, and the last for all that are larger too.
_PROBED = {
    "batch": [2**x for x in range(10)],
    "queries": [4**x for x in range(8)],
    "keys": [2**x for x in range(6, 16)],
}
_GENERAL = AttentionSchedule((INSTRUCTION_SIZE, INSTRUCTION_SIZE), waves=1, prefetch=False)


def attention_entries(cases: Sequence[Case], targets: Sequence[Target]) -> Iterator[Entry]:
    """Cases of one kind and head size are one entry, whatever their other sizes."""
    for name, group in by_name(cases, _kind_fields, _name).items():
        candidates = [x for target in targets for x in _candidates(group, target)]
        problems = [{"label": case.label, **sizes_of(case.operands)} for case in group]
        details = _kind_fields(group[0]) | {"problems": problems}
        yield Entry(name, _interface(group[0]), details, candidates)


def _kind_fields(case: Case) -> Json:
    return asdict(Kind.of(case.operands)) | {"fixed_sizes": fixed_sizes(case.operands)}


def _name(case: Case) -> str:
    x = case.stated
    traits = [name for name in ("causal", "window", "softcap", "mask", "sinks") if getattr(x, name)]
    traits += ["lengths"] * x.lengths + ["paged"] * bool(x.page_size)
    return "_".join(["attention", x.dtype, f"d{x.d}", *traits])


def _interface(case: Case) -> Interface:
    operands, is_paged = case.operands, bool(case.stated.page_size)
    arrays, fixed = operands.arrays(), fixed_sizes(operands).items()
    shapes = {name: shape for name, shape in shapes_of(is_paged).items() if name in arrays}
    aligned = [f"{name} % {x.itemsize} == 0" for name, x in arrays.items() if x.itemsize > 1]
    unrepeated = [f"{x} <= 1 or out_stride{axis} != 0" for axis, x in enumerate(shapes["out"])]
    keys = shapes_of(is_paged)["mask"][-1]
    return Interface(
        summary=f"out = {'causal ' * case.stated.causal}attention of q, k and v, where "
        f"{', '.join(f'{name} is {size}' for name, size in fixed)}. out must overlap nothing.",
        sizes=list(sizes_of(operands)),
        types={name: x.dtype.name for name, x in arrays.items()},
        shapes=shapes,
        scalars=dict.fromkeys(values_of(operands).scalars, "f32"),
        requires=aligned + unrepeated,
        extents={"batch": "batch", "heads": "heads", "queries": "queries", "keys": keys},
        is_empty="batch == 0 or heads == 0 or queries == 0",
        remarks={"mask": "with a stride of 0 where it is repeated"} if "mask" in arrays else {},
    )


def _candidates(cases: Sequence[Case], target: Target) -> Iterator[Candidate]:
    """Named sizes come first, since they may be tuned and lie inside the boxes of others."""
    named: dict[Specs, tuple[Stated, list[_Box]]] = {}
    swept: dict[Specs, tuple[Stated, list[_Box]]] = {}
    for case in cases:
        stated, specs = case.stated, tuned_specs(case.operands, target)
        cells = list(_cells(stated, target)) if case.takes_any_lengths else []
        for its_specs, example, box in cells:
            swept.setdefault(its_specs, (example, []))[1].append(box)
        point = {x: [getattr(stated, x)] * 2 for x in ("batch", "heads", "queries")}
        point["keys"] = [case.operands.keys] * 2
        if not any(x == specs and _holds(box, point) for x, _, box in cells):
            named.setdefault(specs, (stated, []))[1].append(point)
    for specs, (example, boxes) in (*named.items(), *swept.items()):
        yield _candidate(specs, example, _merged(boxes), target)
    rest = replace(cases[0].stated, batch=2, heads=4, kv_heads=2, queries=19, keys=37)
    rest = replace(rest, mask="bool") if rest.mask == "padding" else rest
    general = specs_for(rest.random(arrange=_scattered), target, _GENERAL)
    yield _candidate(general, rest, [], target, _scattered)


def _cells(like: Stated, target: Target) -> Iterator[tuple[Specs, Stated, _Box]]:
    def ranges(sizes: list[int]) -> list[tuple[int, list[int]]]:
        ends = zip([0, *sizes], [*sizes[:-1], MAX_SIZE], strict=False)
        return [(size, [low + 1, high]) for size, (low, high) in zip(sizes, ends, strict=True)]

    for cell in itertools.product(*map(ranges, _PROBED.values())):
        (batch, batches), (queries, rows), (keys, columns) = cell
        example = replace(like, batch=batch, queries=queries, keys=keys)
        box = {"batch": batches, "heads": [like.heads] * 2, "queries": rows, "keys": columns}
        yield specs_for(example.operands(), target), example, box


def _holds(outer: _Box, inner: _Box) -> bool:
    return all(outer[x][0] <= inner[x][0] and inner[x][1] <= outer[x][1] for x in outer)


def _merged(boxes: list[_Box]) -> list[_Box]:
    """Those that adjoin along one axis, and agree along the others, become one."""
    for axis in reversed(_PROBED):
        merged: list[_Box] = []
        for box in sorted(boxes, key=lambda x: ([x[y] for y in x if y != axis], x[axis])):
            last = merged[-1] if merged else box
            if merged and last | {axis: box[axis]} == box and last[axis][1] + 1 >= box[axis][0]:
                merged[-1] = last | {axis: [last[axis][0], box[axis][1]]}
            else:
                merged.append(box)
        boxes = merged
    return boxes


def _scattered(array: Array) -> Array:
    """A copy whose layout promises nothing."""
    spaced = np.empty([2 * size for size in array.shape], array.dtype)
    copy = spaced[(slice(None, None, -2),) * array.ndim]
    copy[...] = array
    return copy


def _candidate(
    specs: Specs,
    example: Stated,
    boxes: list[_Box],
    target: Target,
    arrange: Callable[[Array], Array] | None = None,
) -> Candidate:
    builds, schedule = [BuildOf(compile_spec, as_compiled(x)) for x in specs], specs[0].schedule

    def describe() -> Description:
        return description_of(specs, tuple(build() for build in builds))

    check = functools.partial(_check, example, schedule, target, arrange)
    return Candidate(target, boxes, schedule.summary(), describe, check, builds)


def _check(
    example: Stated,
    schedule: AttentionSchedule,
    target: Target,
    arrange: Callable[[Array], Array] | None,
    simulator: Simulator,
) -> Json:
    layouts = example.random(arrange=arrange) if arrange else example.operands()
    plan = AttentionPlan(layouts, target, simulator, schedule)
    example = replace(example, keys=max(example.keys, 2 * schedule.tile[1] + 5))
    verdict = checking.check(plan, example, checking.SHORT_RUN_LIMIT, arrange or np.asarray)
    if verdict.wrong_elements:
        raise Error(f"{verdict.wrong_elements} elements differ from NumPy's")
    return {"on": "simulator", "against": "numpy", **sizes_of(verdict.checked.operands())}
