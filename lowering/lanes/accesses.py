"""Where each lane's elements of a tile lie in an array, in pieces: runs of up to 128 bits along
the contiguous axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import tile_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.layout import Coordinate
from mxir.dialects.remarks import remark
from mxir.dialects.types import ACCESS_BITS
from mxir.lowering.lanes.arrays import Array, all_of, total
from mxir.lowering.lanes.converter import Converter
from mxir.lowering.lanes.registers import Group, Registers, words
from mxir.lowering.lanes.transports import Descriptor, Place, Transport, transport_for
from mxir.lowering.transforms.divisibility import known_divisor
from mxir.lowering.transforms.masks import uniform_run

_FEW_LOADS = 8  # of a lane; so many can each keep an address in registers


def access_of(
    converter: Converter, op: ir.Operation, array: Array, indices: Sequence[Registers | ir.Value]
) -> Access:
    """Of a load, a store, a gather or a scatter, whose operands after the array are `indices`."""
    tiles = [x for x in indices if isinstance(x, Registers)]
    scalars = [Expr(x) for x in indices if not isinstance(x, Registers)]
    if len(tiles) == 2:
        return _Elements(converter, op, array, scalars, tiles)
    if tiles:
        column, *batch = scalars
        return _Runs(converter, op, array, [*batch, Expr.of("i32", 0), column], tiles[0])
    return _Runs(converter, op, array, scalars)


class Access:
    transport: Transport
    pieces: list[Group]
    piece_type: ir.Type

    def __init__(self, converter: Converter, op: ir.Operation) -> None:
        self._converter, self._op, self._is_load = converter, op, op.name in ops.LOADS
        self.tile = tile_type((op.results if self._is_load else op.operands)[0].type)
        self._masks = queries.masks_of(op)

    def places(self, condition: Expr | None = None) -> Iterator[Place]:
        """One for each piece. It is masked unless `condition` holds."""
        raise NotImplementedError

    def _transport(self, array: Array, origin: Sequence[Expr], edges: Sequence[str]) -> Transport:
        is_atomic = "atomic" in self._op.attributes
        transport = transport_for(self._converter.target, array, origin, edges, is_atomic)
        return replace(
            transport, has_user_mask=bool(self._masks), has_copies=self.tile.layout.has_copies
        )

    def _user_masks(self, register: int) -> list[Expr]:
        return [Expr(self._converter.lowered[mask].scalar(register)) for mask in self._masks]


class _Elements(Access):
    """Each element has a row and a column of its own."""

    def __init__(
        self,
        converter: Converter,
        op: ir.Operation,
        array: Array,
        batch: Sequence[Expr],
        indices: Sequence[Registers],
    ) -> None:
        super().__init__(converter, op)
        corner = [*batch, *[Expr.of("i32", 0)] * 2]
        self.transport = self._transport(array.as_matrix(), corner, ("zero", "zero"))
        self.pieces = [(register,) for register in range(self.tile.layout.register_count)]
        self.piece_type, self._indices = words(self.tile.element.bits), indices

    def places(self, condition: Expr | None = None) -> Iterator[Place]:
        transport = self.transport
        for [register] in self.pieces:
            indices = [Expr(held.scalar(register)) for held in self._indices]
            distance = transport.array.bytes_of(transport.elements_to(indices))
            are_inside = map(Expr.below, indices, transport.sizes)
            yield Place(distance, all_of([condition, *are_inside, *self._user_masks(register)]))


class _Runs(Access):
    """Consecutive columns of consecutive rows, or of the `rows` with these numbers.

    The axes here are the tile's, which are the array's last ones.
    """

    def __init__(
        self,
        converter: Converter,
        op: ir.Operation,
        array: Array,
        indices: Sequence[Expr],
        rows: Registers | None = None,
    ) -> None:
        super().__init__(converter, op)
        tile, target, is_load = self.tile, converter.target, self._is_load
        rank = len(tile.shape)
        edges = queries.edges_of(op) if is_load else ("zero",) * rank
        if rows:
            origin, edges = list(indices), ("zero", edges[1])
        else:
            array, origin = array.around_tile(indices, tile.shape)
        self._array, self._edges, self._rows = array, edges, rows
        self._known_strides = array.type.strides[-rank:]
        self.transport = self._transport(array, origin, edges)
        self._wide_alignment = (
            self.transport.wide_load_alignment if is_load else target.wide_access_alignment
        )

        # Counted from the end, an axis is the same in the tile, the array and the op's operands.
        contiguous = array.type.contiguous_axis
        axis = -rank - 1 if contiguous is None else contiguous - len(indices)
        if axis < -rank or (rows and axis == -2) or "atomic" in op.attributes:
            length = 1
        else:
            # In a gather or a scatter, the batch's indices follow the column.
            first = op.operands[1 - len(indices) if rows else axis]
            length = self._allowed_length(axis, first)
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

    def _allowed_length(self, axis: int, origin: ir.Value) -> int:
        """With a remark if the origin or a mask allows less than the array's promises would."""
        possible = self._piece_length(axis, ACCESS_BITS)
        aligned = self._piece_length(axis, known_divisor(origin))
        length = math.gcd(aligned, *(uniform_run(mask, axis) for mask in self._masks))
        is_written_by_hand = self._array.checks_batch
        if length < possible and is_written_by_hand:
            bits = self.tile.element.bits
            cause = (
                f"its origin along the contiguous axis is not evidently a multiple of {possible}"
                if length == aligned
                else f"its mask is not evidently the same for each run of {possible} elements"
            )
            remark(
                self._op, f"moves {length * bits} bits at a time, not {possible * bits}: {cause}"
            )
        return length

    def _piece_length(self, axis: int, divisor: int) -> int:
        """The longest run that a lane holds, is aligned well enough, and that no edge can cut."""
        array, element = self._array.type, self.tile.element
        aligned_bits = math.gcd(max(8 * array.promises.align, element.bits), divisor * element.bits)
        widest = element.fitting(ACCESS_BITS)
        needed = math.gcd(widest * element.bits, 8 * self._wide_alignment)
        if aligned_bits < needed:
            widest = element.fitting(aligned_bits)
        length = max(1, min(self.tile.layout.run_length(axis), widest))
        if self._edges[axis] == "none" or (self._edges[axis] == "any" and self._is_clear):
            return length
        multiple = max(array.promises.multiple, element.per_bytes[0])
        return math.gcd(length, divisor, array.shape[axis] or multiple)

    def places(self, condition: Expr | None = None) -> Iterator[Place]:
        layout, transport = self.tile.layout, self.transport
        axes = range(len(layout.shape))
        lane = [self._converter.thread_offset([b[axis] for b in layout.threads]) for axis in axes]
        if self._rows:
            lane[0] = Expr.of("i32", 0)
        first = transport.elements_to(lane)
        # How far the array goes on, from the first element of this lane.
        room = {x: transport.sizes[x] - transport.origin[x] - lane[x] for x in transport.masked}
        room_at_any_edges = transport.room_at_any_edges(lane)

        def is_gathered(axis: int) -> bool:
            return axis == 0 and self._rows is not None

        @functools.cache
        def row(step: int) -> Expr:
            assert self._rows is not None
            return Expr(self._rows.scalar(self._rows.layout.register_at[step, 0]))

        @functools.cache
        def is_inside(axis: int, step: int) -> Expr:
            return row(step).below(transport.sizes[0]) if is_gathered(axis) else room[axis] > step

        def elements_along(axis: int, step: int) -> Expr:
            stride = transport.strides[axis]
            return stride * (
                row(step).cast("arith.extui", stride.type) if is_gathered(axis) else step
            )

        @functools.cache
        def variable_part(steps: Coordinate) -> Expr:
            terms = (elements_along(x, steps[x]) for x in axes if steps[x] or is_gathered(x))
            return self._array.bytes_of(total([first, *terms]))

        is_inside_rows = ("none", 1) in zip(self._edges, self._known_strides, strict=True)
        is_inside_rows &= self._known_strides.count(1) == 1
        fixed_axes = [x for x in axes if self._known_strides[x] == 1 and not is_gathered(x)]
        for piece in self.pieces:
            offset = layout.register_offsets[piece[0]]
            # The constant part is added last, so that it can become the instruction's immediate.
            fixed = sum(offset[x] for x in fixed_axes) * self.tile.element.bits // 8
            distance = variable_part(tuple(offset[x] * (x not in fixed_axes) for x in axes))
            are_inside = (is_inside(x, offset[x]) for x in room)
            mask = all_of([condition, *are_inside, *self._user_masks(piece[0])])
            left = {x: elements - offset[x] for x, elements in room_at_any_edges.items()}
            place = (
                Place(distance, mask, beyond=fixed)
                if is_inside_rows or transport.is_predicated
                else Place(distance + fixed, mask)
            )
            yield transport.wanted_part(place, left, len(piece))
