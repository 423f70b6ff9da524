"""How a GEMM's workgroups lie in the grid, and which tile each computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.expr import Expr
from mxir.dialects.signature import GRID_WIDTH, WORKGROUPS, size_variable
from mxir.dialects.support.bindings import producer
from mxir.lowering.gemm.schedule import Schedule


class Count(NamedTuple):
    """A number that the kernel knows, and the host too if it follows from the arguments' sizes."""

    value: Expr
    text: str | None  # for the launch description

    def tiles(self, length: int) -> Count:
        text = self.text and f"ceil_div({self.text}, {length})"
        return Count((self.value - 1) // length + 1, text)


def sizes_of(array: ir.Value) -> list[Count]:
    argument = array
    while guard := producer(argument, "mx.guard"):
        argument = guard.operands[0]
    number = None if producer(argument) else ir.BlockArgument(argument).arg_number
    return [
        Count(ops.size(array, axis), None if number is None else size_variable(number, axis))
        for axis in range(ir.MemRefType(array.type).rank)
    ]


def for_own_tile(
    output: ir.Value, schedule: Schedule, compute: Callable[[list[Expr]], None]
) -> None:
    """Call `compute` with the origin of this workgroup's tile."""
    *batch, m, n = sizes_of(output)
    height, width, _ = schedule.tile

    def at_place(place: list[Expr]) -> None:
        compute([*place[:-2], place[-2] * height, place[-1] * width])

    for_own_place([*batch, m.tiles(height), n.tiles(width)], schedule, at_place)


def for_own_place(
    counts: Sequence[Count], schedule: Schedule, compute: Callable[[list[Expr]], None]
) -> None:
    """There is a workgroup for each place among so many matrices, rows and columns of tiles. Call
    `compute` with this one's. See `Schedule.workgroup_of`."""
    texts = [count.text for count in counts if count.text]
    if len(texts) == len(counts):
        function = ir.InsertionPoint.current.block.owner.operation
        ops.set_attribute(function, WORKGROUPS, " * ".join(texts))
    *batch_sizes, rows, columns = (count.value for count in counts)
    count = math.prod(batch_sizes, start=rows * columns)
    x, y = (ops.grid_id("gpu.block_id", axis) for axis in "xy")
    number = x * ((count - 1) // GRID_WIDTH + 1) + y

    def locate_and_compute() -> None:
        batch: list[Expr] = []
        remaining, within = number // (rows * columns), number % (rows * columns)
        for size in reversed(batch_sizes):
            batch.insert(0, remaining % size)
            remaining //= size
        within = within if batch else number
        if schedule.dies > 1:
            # Each XCD gets a run of consecutive tiles. Those left over stay as they are.
            share = rows * columns // schedule.dies
            dealt = within % schedule.dies * share + within // schedule.dies
            within = dealt.where(within < share * schedule.dies, within)

        def in_groups() -> list[ir.Value]:
            first_row = within // (columns * schedule.group_rows) * schedule.group_rows
            height = (rows - first_row).minimum(schedule.group_rows)
            in_group = within - first_row * columns
            return [(first_row + in_group % height).value, (in_group // height).value]

        # The divisions come before the first load, which a skinny GEMM would notice.
        row, column = map(Expr, ops.when(rows > 1, in_groups, [ops.index(0), within.value]))
        compute([*batch, row, column])

    ops.when(number < count, locate_and_compute)
