"""Loads and stores of tiles, in pieces: runs of up to 128 bits along the contiguous axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import tile_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.layout import Coordinate
from mxir.dialects.support.bindings import users
from mxir.dialects.types import ACCESS_BITS, TileType
from mxir.lowering.lanes import six_bits
from mxir.lowering.lanes.arrays import Array, all_of, total
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.fields import FieldView, load_field
from mxir.lowering.lanes.registers import (
    Registers,
    bitcast,
    lane_type,
    vector_of,
    words,
)
from mxir.lowering.lanes.transports import Descriptor, Place, transport_for
from mxir.lowering.lanes.transposing import load_transposing
from mxir.lowering.transforms.divisibility import known_divisor

_FEW_LOADS = 8  # of a lane; so many can each keep an address in registers


@lowers("mx.load")
def _load(converter: Converter, op: ir.Operation, array: Array, *origin: ir.Value) -> Registers:
    tile = tile_type(op.results[0].type)
    if isinstance(array, FieldView):
        return load_field(converter, op, array, origin)
    if transposed := load_transposing(converter, op, array, origin):
        return transposed
    access = _Access(converter, op, tile, array, origin, ops.edges_of(op))
    type_ = vector_of(len(access.pieces[0]), lane_type(tile.element))
    access.transport.state_promises(tile.shape)
    # A wave that holds copies stores none, so it may as well load what another is replacing.
    is_spare = not all(map(any, tile.layout.waves)) and _is_only_stored(op.results[0])
    is_wanted = _is_first_holder(converter, tile) if is_spare else None
    places = (place.wanted_if(is_wanted) for place in access.places())
    loaded = dict(zip(access.pieces, access.transport.load(access.piece_type, places), strict=True))
    if tile.element.bits == 6:
        return Registers(tile.layout, six_bits.Pieces(loaded))
    return Registers(tile.layout, ((piece, bitcast(x, type_)) for piece, x in loaded.items()))


@lowers("mx.store")
def _store(
    converter: Converter, op: ir.Operation, values: Registers, array: Array, *origin: ir.Value
) -> None:
    tile = tile_type(op.operands[0].type)
    if tile.element.bits == 6:
        raise Error("cannot pack 6-bit elements")
    converter.written.add(array.argument)
    access = _Access(converter, op, tile, array, origin, ("zero",) * len(tile.shape))
    is_first = _is_first_holder(converter, tile)
    pieces = (bitcast(values.take(piece), access.piece_type) for piece in access.pieces)
    access.transport.store(pieces, access.places(is_first))


def _is_first_holder(converter: Converter, tile: TileType) -> Expr | None:
    """Of the lanes that hold copies of an element, only the first stores it."""
    copies = sum(1 << bit for bit, basis in enumerate(tile.layout.threads) if not any(basis))
    return (converter.thread() & copies) == 0 if copies else None


def _is_only_stored(tile: ir.Value) -> bool:
    """Whether nothing but stores depend on it, element by element."""
    pending = [tile]
    seen: set[ir.Operation] = set()
    while pending:
        for op in set(users(pending.pop())) - seen:
            if op.name not in ("mx.store", "mx.convert_layout") and not ops.is_elementwise(op):
                return False
            seen.add(op)
            pending += op.results
    return True


@lowers("mx.gather")
def _gather(
    converter: Converter,
    op: ir.Operation,
    array: Array,
    rows: Registers,
    columns: Registers,
    *batch: ir.Value,
) -> Registers:
    tile, sizes = tile_type(op.results[0].type), array.sizes[-2:]
    corner = [*map(Expr, batch), *[Expr.of("i32", 0)] * 2]
    transport = transport_for(converter.target, array, corner, ("zero", "zero"))

    def place(register: int) -> Place:
        indices = [Expr(held.scalar(register)) for held in (rows, columns)]
        distance = array.bytes_of(transport.elements_to(indices))
        return Place(distance, all_of(map(Expr.below, indices, sizes)))

    registers, type_ = range(tile.layout.register_count), vector_of(1, lane_type(tile.element))
    values = transport.load(words(tile.element.bits), map(place, registers))
    return Registers(tile.layout, (((r,), bitcast(x, type_)) for r, x in enumerate(values)))


class _Access:
    """The axes here are the tile's, which are the array's last ones."""

    def __init__(
        self,
        converter: Converter,
        op: ir.Operation,
        tile: TileType,
        array: Array,
        indices: Sequence[ir.Value],
        edges: Sequence[str],
    ) -> None:
        array, origin = array.around_tile([Expr(x) for x in indices], tile.shape)
        self._converter, self._tile, self._array, self._edges = converter, tile, array, edges
        rank = len(tile.shape)
        self._known_strides = array.type.strides[-rank:]
        self.transport = transport_for(converter.target, array, origin, edges)

        is_load, target = op.name == "mx.load", converter.target
        self._wide_alignment = (
            self.transport.wide_load_alignment if is_load else target.wide_access_alignment
        )

        # Counted from the end, an axis is the same in the tile, the array and the op's operands.
        contiguous = array.type.contiguous_axis
        axis = -rank - 1 if contiguous is None else contiguous - len(indices)
        length = 1 if axis < -rank else self._piece_length(axis, known_divisor(op.operands[axis]))
        bits = length * tile.element.bits
        if bits not in (8, 16, 32, 64, 96, 128):
            raise Error(
                f"would move part of a byte; a lane needs longer aligned runs of {tile.element}"
            )
        self.pieces, self.piece_type = tile.layout.runs(axis, length), words(bits)

        # LLVM merges neighbouring dwords that have no masks of their own, and the merged load could
        # cross the descriptor's end with elements that matter.
        is_unmasked = axis >= -rank and edges[axis] == "any" and not self._is_clear
        has_neighbours = is_unmasked and length < 1 << len(tile.layout.registers_along(axis % rank))
        if has_neighbours and 32 <= bits < ACCESS_BITS and not target.clips_by_dword:
            masked = ["zero" if x == axis % rank else edge for x, edge in enumerate(edges)]
            self.transport = replace(self.transport, edges=masked)

        # Under a predicate a row needs one address, and its elements are immediate offsets.
        is_masked = bool(self.transport.masked)
        if target.predicates_loads and is_masked and bits < 32:
            self.transport = replace(self.transport, is_predicated=len(self.pieces) > _FEW_LOADS)

    @property
    def _is_clear(self) -> bool:
        """A descriptor loses an array's last dword unless all of it is there. A tile that keeps
        away from the last row or the last column never needs it.

        A load counts its dwords from its own start. So one may pass the end of an unaligned row by
        all but one element, and the next row must end at least that much later.
        """
        type_ = self._array.type
        pitch = max(type_.promises.align, type_.promises.min_pitch or 1, type_.element.bits // 8)
        if pitch < 4 - type_.element.bits // 8:
            return False
        edges = zip(self._edges, self._known_strides, strict=True)
        is_clipped = isinstance(self.transport, Descriptor)
        return is_clipped and any(edge == "none" and step != 0 for edge, step in edges)

    def _piece_length(self, axis: int, divisor: int) -> int:
        """The longest run that a lane holds, is aligned well enough, and that no edge can cut."""
        array, element = self._array.type, self._tile.element
        aligned_bits = math.gcd(max(8 * array.promises.align, element.bits), divisor * element.bits)
        widest = element.fitting(ACCESS_BITS)
        needed = math.gcd(widest * element.bits, 8 * self._wide_alignment)
        if aligned_bits < needed:
            widest = element.fitting(aligned_bits)
        length = max(1, min(self._tile.layout.run_length(axis), widest))
        if self._edges[axis] == "none" or (self._edges[axis] == "any" and self._is_clear):
            return length
        multiple = max(array.promises.multiple, element.per_bytes[0])
        return math.gcd(length, divisor, array.shape[axis] or multiple)

    def places(self, condition: Expr | None = None) -> Iterator[Place]:
        layout, transport = self._tile.layout, self.transport
        axes = range(len(layout.shape))
        lane = [self._converter.thread_offset([b[axis] for b in layout.threads]) for axis in axes]
        first = transport.elements_to(lane)
        # How far the array goes on, from the first element of this lane.
        room = {x: transport.sizes[x] - transport.origin[x] - lane[x] for x in transport.masked}
        room_at_any_edges = transport.room_at_any_edges(lane)
        is_inside = functools.cache(lambda axis, step: room[axis] > step)

        @functools.cache
        def variable_part(steps: Coordinate) -> Expr:
            terms = (transport.strides[axis] * steps[axis] for axis in axes if steps[axis])
            return self._array.bytes_of(total([first, *terms]))

        is_inside_rows = ("none", 1) in zip(self._edges, self._known_strides, strict=True)
        is_inside_rows &= self._known_strides.count(1) == 1
        for piece in self.pieces:
            offset = layout.register_offsets[piece[0]]
            # The constant part is added last, so that it can become the instruction's immediate.
            steps = list(zip(offset, self._known_strides, strict=True))
            fixed = (
                sum(step for step, stride in steps if stride == 1) * self._tile.element.bits // 8
            )
            distance = variable_part(tuple(step * (stride != 1) for step, stride in steps))
            mask = all_of([condition, *(is_inside(x, offset[x]) for x in room)])
            left = {x: elements - offset[x] for x, elements in room_at_any_edges.items()}
            place = (
                Place(distance, mask, beyond=fixed)
                if is_inside_rows or transport.is_predicated
                else Place(distance + fixed, mask)
            )
            yield transport.wanted_part(place, left, len(piece))
