"""Copies from memory straight to LDS, and the wait for them.

The lanes write consecutive pieces of LDS, so each works back from its place there, through the
swizzle, to the piece of the array that belongs in it.
"""

from __future__ import annotations

import functools
import math
import operator

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of
from mxir.dialects.elements import I32
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.layout import Coordinate, log2
from mxir.dialects.types import ACCESS_BITS
from mxir.lowering.lanes.arrays import Array, all_of
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.lds import Buffer
from mxir.lowering.lanes.registers import Registers
from mxir.lowering.lanes.transports import Place, transport_for
from mxir.lowering.transforms.divisibility import known_divisor
from mxir.lowering.transforms.pipelining.copies import copied_rows, obstacle_to_copy

# Without descriptors a mask costs work in every iteration, so in a large tile the lanes past the
# end read its first row instead. In a small one they could be most, and would queue for that row.
_MOST_MASKED_ROWS = 128


@lowers("mx.lds_copy")
def _copy(
    converter: Converter,
    op: ir.Operation,
    buffer: Buffer,
    array: Array,
    first: Registers | ir.Value,
    *others: ir.Value,
) -> None:
    type_, target, edges = buffer.type, converter.target, queries.edges_of(op)
    reason = obstacle_to_copy(array.type, op.operands[2:], edges, type_, converter.waves, target)
    if reason:
        raise Error(reason)
    if isinstance(first, Registers):
        encoding = copied_rows(type_, converter.waves, target)
        if first.layout != encoding.layout(first.layout.shape, I32):
            raise Error(f"needs its rows in the encoding {encoding}")
        column, *batch = map(Expr, others)
        indices, edges = [*batch, Expr.of(I32, 0), column], ("zero", edges[1])
    else:
        array, indices = array.around_tile([Expr(x) for x in (first, *others)], type_.shape)
    source = transport_for(target, array, indices, edges)
    source.state_promises(type_.shape)
    piece = ACCESS_BITS // type_.element.bits
    bases = [type_.coordinate(piece << bit) for bit in range(log2(converter.threads))]
    lane = [converter.thread_offset([basis[axis] for basis in bases]) for axis in (0, 1)]

    def is_large(axis: int) -> bool:
        # A tile that may start at any row is one of a group's, and seldom reaches the end.
        is_of_group = known_divisor(op.operands[axis - 2]) == 1
        return type_.shape[axis] << is_of_group > _MOST_MASKED_ROWS

    def stepped(offset: Coordinate) -> Place:
        """A lane keeps one offset for all its pieces, and the rest lies in uniform registers."""
        bits = [functools.reduce(operator.or_, (basis[x] for basis in bases)) for x in (0, 1)]
        own = [lane[x] ^ offset[x] & bits[x] for x in (0, 1)]
        steps = [Expr.of(I32, offset[x] & ~bits[x]) for x in (0, 1)]
        are_inside = (own[x] < source.sizes[x] - source.origin[x] - steps[x] for x in source.masked)
        distance, common = (array.bytes_of(source.elements_to(x)) for x in (own, steps))
        return Place(distance, all_of(are_inside), common=common)

    def place(position: int) -> Place:
        at = list(map(Expr.__xor__, lane, type_.coordinate(position)))
        if isinstance(first, Registers):
            row = Expr(first.scalar(first.layout.register_at[type_.coordinate(position)[0], 0]))
            is_inside = row.below(source.sizes[0])
            mask: Expr | None = is_inside
            if target.buffer_flags is None and queries.edges_of(op)[0] == "any":
                row, mask = row.where(is_inside, 0), None  # a mask would keep each row alive
            return Place(array.bytes_of(source.elements_to([row, at[1]])), mask)
        if target.buffer_flags is None and "any" not in edges:
            return stepped(type_.coordinate(position))
        room = source.room_at_any_edges(at)
        masks = {x: at[x] < source.sizes[x] - source.origin[x] for x in source.masked}
        for axis in [x for x in masks if target.buffer_flags is None and is_large(x)]:
            at[axis] = at[axis].where(masks.pop(axis), 0)
        distance = array.bytes_of(source.elements_to(at))
        return source.wanted_part(Place(distance, all_of(masks.values())), room, piece)

    positions = range(0, math.prod(type_.shape), piece * converter.threads)
    emitter().copy(converter, source, list(map(place, positions)), buffer.address, type_)


@lowers("mx.lds_wait")
def _wait(converter: Converter, op: ir.Operation) -> None:
    emitter().wait_for_copies(attribute_of(op, "pending", 0))
