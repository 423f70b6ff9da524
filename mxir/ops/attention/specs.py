"""What attention's kernels are specialised on. Lengths, counts of heads and strides are not."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mxir.devices.arguments import address_of
from mxir.dialects.elements import F32, I8, I32, Element, element_named
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ACCESS_BYTES, ArrayType, Global
from mxir.lowering.attention.heuristics import Workload, combining, default_schedule
from mxir.lowering.attention.schedule import AttentionSchedule
from mxir.ops.attention.operands import HEAD_MULTIPLE, Operands
from mxir.runtime.addressing import with_span
from mxir.runtime.launches import Array

Parameters = tuple[tuple[str, ArrayType | Element], ...]

STATE = ("peaks", "totals", "sums")
"""The parameters through which each split of the keys hands its softmax to the second kernel."""


@dataclass(frozen=True)
class AttentionSpec:
    """With packed heads, q and out are [batch, Lq, heads, D], so that a matrix has a row for each
    head. So is a mask that differs between heads."""

    target: Target
    schedule: AttentionSchedule
    parameters: Parameters  # in the kernel's order
    causal: bool
    has_mask_by_head: bool = False
    notes: tuple[str, ...] = ()

    @property
    def waves(self) -> int:
        return self.schedule.waves

    def array(self, name: str) -> ArrayType:
        type_ = dict(self.parameters)[name]
        assert isinstance(type_, ArrayType)
        return type_

    @property
    def has_raw_scores(self) -> bool:
        """Whether nothing but the scale lies between the first dot and the softmax."""
        names = dict(self.parameters)
        is_added = "mask" in names and self.array("mask").element.is_float
        return not is_added and "softcap" not in names


@dataclass(frozen=True)
class CombineSpec:
    target: Target
    parameters: Parameters
    has_raw_scores: bool
    tile: tuple[int, int]  # the splits and the columns that it takes at once
    waves: int
    notes: tuple[str, ...] = ()


Specs = tuple[AttentionSpec] | tuple[AttentionSpec, CombineSpec]


def workload_of(operands: Operands) -> Workload:
    batch, heads, queries, d = operands.q.shape
    window, mask = operands.options.window, operands.mask
    return Workload(
        batch=max(batch, 1),
        heads=max(heads, 1),
        kv_heads=max(operands.k.shape[1], 1),
        queries=max(queries, 1),
        keys=operands.keys if window is None else min(operands.keys, window + queries),
        d=d,
        dv=operands.v.shape[3],
        can_pack_heads=mask is None or not (_varies(mask, 1) and _varies(mask, 2)),
        page_size=None if operands.pages is None else operands.k.shape[2],
        has_full_mask=mask is not None and _varies(mask, 2),
        is_plain=all(x is None for x in (operands.lengths, mask, operands.options.softcap)),
        is_aligned=all(
            _heads_type(x).promises.align == ACCESS_BYTES for x in (operands.k, operands.v)
        ),
    )


def specs_for(
    operands: Operands, target: Target, schedule: AttentionSchedule | None = None
) -> Specs:
    work, options = workload_of(operands), operands.options
    schedule = default_schedule(work, target) if schedule is None else schedule
    if not isinstance(schedule, AttentionSchedule):
        raise Error(f"schedule must be an mxir.AttentionSchedule, not {type(schedule).__name__}")
    if schedule.packs_heads and not work.can_pack_heads:
        raise Error("packs_heads needs a mask that is the same for all heads, or for all queries")

    def by_row(array: Array) -> Array:
        return array.swapaxes(1, 2) if schedule.packs_heads else array

    types: dict[str, ArrayType | Element] = {
        "q": _heads_type(by_row(operands.q)),
        "k": _heads_type(operands.k, work.page_size),
        "v": _heads_type(operands.v, work.page_size),
        "scale": F32,
    }
    state = _state_types(work.dv)
    types |= state if schedule.workgroups else {"out": _heads_type(by_row(operands.out))}
    mask, is_by_head = operands.mask, False
    if mask is not None:
        is_by_head = schedule.packs_heads and _varies(mask, 1)
        types["mask"] = _mask_type(mask, is_by_head, schedule.packs_heads)
    for name in ("sinks", "lengths", "pages"):
        if (array := getattr(operands, name)) is not None:
            unknown = (None,) * array.ndim
            types[name] = ArrayType(unknown, element_named(array.dtype.name), unknown)
    types |= {} if options.window is None else {"window": I32}
    types |= {} if options.softcap is None else {"softcap": F32}
    notes = tuple(_notes(types))
    first = AttentionSpec(target, schedule, tuple(types.items()), options.causal, is_by_head, notes)
    if not schedule.workgroups:
        return (first,)
    combined: Parameters = (*state.items(), ("out", _heads_type(operands.out)), ("group", I32))
    shape = combining(work, schedule)
    return first, CombineSpec(target, combined, first.has_raw_scores, *shape)


def _varies(array: Array, axis: int) -> bool:
    return array.shape[axis] > 1 and array.strides[axis] != 0


def _heads_type(array: Array, rows: int | None = None) -> ArrayType:
    """Of q, k, v or out. An axis of length 1 changes nothing, so a cache can start with one key."""
    element, shape = element_named(array.dtype.name), (None, None, rows, array.shape[3])
    if array.size and array.strides[3] != array.itemsize:
        type_ = ArrayType(shape, element, (None,) * 4)
    else:
        steps = (x for x, size in zip(array.strides, array.shape[:3], strict=False) if size > 1)
        align = math.gcd(address_of(array), *steps, ACCESS_BYTES) if array.size else ACCESS_BYTES
        type_ = ArrayType(shape, element, (None, None, None, 1), Global(align, HEAD_MULTIPLE))
    is_repeated = any(array.shape[x] > 1 and not array.strides[x] for x in (2, 3))
    return type_ if is_repeated and array.size else with_span(type_, array)


def _mask_type(mask: Array, is_by_head: bool, packs_heads: bool) -> ArrayType:
    """It promises no alignment, since that would change as a cache grows."""
    mask = mask.swapaxes(1, 2) if is_by_head else mask
    element = I8 if mask.dtype == bool else element_named(mask.dtype.name)
    is_dense = mask.shape[3] <= 1 or mask.strides[3] == mask.itemsize
    columns = 1 if is_dense else None if _varies(mask, 3) else 0
    strides = None, 0 if packs_heads else None, None if _varies(mask, 2) else 0, columns
    return with_span(ArrayType((None,) * 4, element, strides), mask)


def _state_types(dv: int) -> dict[str, ArrayType]:
    """[matrices, rows, splits, 1 or Dv], where a matrix has the rows of a head or of a group."""
    strides, wide = (None, None, None, 1), Global(ACCESS_BYTES, HEAD_MULTIPLE, compact=True)
    column = ArrayType((None, None, None, 1), F32, strides, Global(compact=True))
    sums = ArrayType((None, None, None, dv), F32, strides, wide)
    return dict(zip(STATE, (column, column, sums), strict=True))


def _notes(types: dict[str, ArrayType | Element]) -> Iterator[str]:
    for name in ("q", "k", "v", "out"):
        if not isinstance(type_ := types.get(name), ArrayType):
            continue
        if type_.strides[3] != 1:
            yield f"{name} is not contiguous along its last axis, so its accesses are narrow"
        elif type_.promises.align < ACCESS_BYTES:
            yield f"{name} is not aligned to {ACCESS_BYTES} bytes, so its accesses may be narrow"


def as_compiled(spec: AttentionSpec | CombineSpec) -> AttentionSpec | CombineSpec:
    """The number of splits is only a launch's business."""
    if isinstance(spec, CombineSpec):
        return spec
    workgroups = min(spec.schedule.workgroups, 1)
    return replace(spec, schedule=replace(spec.schedule, workgroups=workgroups))
