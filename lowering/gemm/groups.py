"""How a workgroup of a grouped GEMM finds its group and its rows.

The host does not know the groups, so it launches a slot for each row of tiles that any groups could
need. Group g, which starts at row s, has the slots from min(s, s // height + g) on: that leaves
room for all tiles of the groups before it. With tiles of 4 rows:

    ends    5, 5, 14        slot    0    1    2    3    4     5
                            group   0    0    -    2    2     2
                            rows    0-3  4    -    5-8  9-12  13

So no workgroup needs a prefix sum, and T rows never take more than T slots.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.elements import I32
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Linear
from mxir.dialects.layouts.layout import log2
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.gemm.workgroups import Count, for_own_place, sizes_of

_ENDS_AT_A_TIME = 128


class Rows(NamedTuple):
    """Those of a tile. The rows after the last group count as one more."""

    group: Expr
    first: Expr
    end: Expr  # of the group


def for_own_rows(
    output: ir.Value,
    ends: ir.Value,
    schedule: Schedule,
    target: Target,
    compute: Callable[[Rows, Expr], None],
) -> None:
    """Call `compute` with this workgroup's rows and its first column, unless its slot is spare."""
    (m, n), [groups], (height, width, _) = sizes_of(output), sizes_of(ends), schedule.tile
    by_tiles = f"{m.text} // {height} + {groups.text} + 1"
    least = f"({by_tiles} - ({m.text} < {by_tiles}) * ({by_tiles} - {m.text}))"
    slots = Count(_first_slot(m.value, groups.value + 1, height), m.text and groups.text and least)

    def at_place(place: list[Expr]) -> None:
        group, start, end = _group_of(place[0], ends, m.value, schedule, target)
        tiles_before = place[0] - _first_slot(start, group, height)
        rows = Rows(group, start + tiles_before * height, end)
        is_used = tiles_before.below((end - start + (height - 1)) // height)
        ops.when(is_used, lambda: compute(rows, place[1] * width))

    for_own_place([slots, n.tiles(width)], schedule, at_place)


def _first_slot(start: Expr, group: Expr, height: int) -> Expr:
    return start.apply("arith.minui", start.apply("arith.divui", height) + group)


def _group_of(
    slot: Expr, ends: ir.Value, m: Expr, schedule: Schedule, target: Target
) -> tuple[Expr, Expr, Expr]:
    """Its number, start and end. Each wave finds them by itself, so that none waits for another.

    An end counts as the greatest so far, from 0 to `m`. So whatever the ends are, groups lie inside
    the matrix and do not overlap.
    """
    lanes = tuple((1 << bit,) for bit in range(log2(target.wave_size)))
    encoding = Linear(lanes, waves=((0,),) * log2(schedule.wave_count))
    shape, groups = (_ENDS_AT_A_TIME,), ops.size(ends, 0)

    def as_i32(index: Expr) -> Expr:
        return index.cast("arith.index_cast", I32)

    def search(first: Expr, found: list[ir.Value]) -> list[ir.Value]:
        stored = Expr(ops.load(ends, [first], shape, encoding))

        def everywhere(scalar: Expr) -> Expr:
            return Expr(ops.broadcast(as_i32(scalar).value, stored.type))

        def reduced(tile: Expr, kind: str) -> Expr:
            return ops.extract(ops.reduce(tile.value, 0, kind))

        group, start, end = map(Expr, found)
        numbers = ops.iota(shape, encoding, 0) + everywhere(first)
        own = stored.maximum(0).minimum(everywhere(m))
        ends_later = _first_slot(own, numbers + 1, schedule.tile[0]) > everywhere(slot)
        group = group.minimum(reduced(numbers.where(ends_later, everywhere(group)), "min"))
        start = start.maximum(reduced(own.where(numbers < everywhere(group), 0), "max"))
        end = end.maximum(reduced(own.where(numbers <= everywhere(group), 0), "max"))
        return [group.value, start.value, end.value]

    zero = Expr.of(I32, 0).value
    found = ops.loop(0, groups, _ENDS_AT_A_TIME, [as_i32(groups).value, zero, zero], search)
    group, start, end = (Expr(ops.index(Expr(x))) for x in found)
    return group, start, end.where(group < groups, m)
