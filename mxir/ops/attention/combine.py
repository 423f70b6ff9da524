"""The kernel that combines the splits of the keys, in a fixed order.

A workgroup takes some columns of one row. Each row of its tiles keeps a softmax over every so
many splits, and those are combined at the end.
"""

from __future__ import annotations

from mxir import tile
from mxir.ops.attention.softmax import LOWEST, Softmax, State
from mxir.ops.attention.specs import CombineSpec
from mxir.tile import Array, Value


def combine_source(spec: CombineSpec) -> tile.Source:
    softmax, (height, width) = Softmax(is_binary=spec.has_raw_scores), spec.tile

    def combine_attention(
        peaks: Array, totals: Array, sums: Array, out: Array, group: Value
    ) -> None:
        matrix, row = tile.workgroup_id(0) // sums.size(1), tile.workgroup_id(0) % sums.size(1)
        column = tile.workgroup_id(1) * width

        def part_at(split: Value | int) -> State:
            peak, total = (x.load((matrix, row, split, 0), (height, 1)) for x in (peaks, totals))
            is_there = tile.iota((height, 1), 0) < sums.size(2) - split
            part = sums.load((matrix, row, split, column), (height, width))
            return State(peak.where(is_there, LOWEST), total, [part])

        def add(split: Value, carried: tuple[Value, ...]) -> tuple[Value, ...]:
            old, new = State.from_flat(carried), part_at(split)
            peak = old.peak.maxnum(new.peak)
            old, new = (softmax.rebased(x, peak) for x in (old, new))
            return peak, old.total + new.total, old.sums[0] + new.sums[0]

        with tile.fastmath():
            state = State.from_flat(tile.loop(height, sums.size(2), height, add, part_at(0).flat()))
            state = softmax.rebased(state, state.peak.reduce(0, "maxnum"))
            [result] = State(state.peak, state.total.reduce(0), [state.sums[0].reduce(0)]).results()
        heads = group.astype("index")
        head = matrix * heads + row % heads
        out.store(result, (head // out.size(1), head % out.size(1), row // heads, column))

    return tile.kernel(**dict(spec.parameters))(combine_attention)
