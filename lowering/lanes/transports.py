"""The two ways to reach memory.

A compact array goes through a buffer descriptor that starts at the tile and ends with the matrix.
A lane's offsets then never change as the tile moves, and hardware clips what would leave the array.
A larger array does the same with the rows around the tile, if it promises that those are compact.
Any other array, and any on a chip without descriptors, gets 64-bit addresses and relies on masks.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.annotations import promise_room, with_wanted_bytes
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ACCESS_BYTES, MAX_SIZE
from mxir.lowering.lanes.arrays import Array, advance, all_of, total, widened
from mxir.lowering.lanes.emitter import optional_ops
from mxir.lowering.lanes.registers import bits_of

_PAST_ANY_BUFFER = 0x8000_0000
_MOST_PREDICATED_LOADS = 4  # where one branch could serve them all


class Place(NamedTuple):
    distance: Expr  # in bytes, from the origin
    mask: Expr | None
    wanted_bytes: Expr | None = None  # of a load, if it may take more than matters
    beyond: int = 0  # further bytes; inside the array whatever the mask says, unless predicated
    common: Expr | None = None  # further bytes of a copy, which are the same for all lanes

    def wanted_if(self, condition: Expr | None) -> Place:
        if condition is None:
            return self
        count = Expr.of("i32", ACCESS_BYTES) if self.wanted_bytes is None else self.wanted_bytes
        return self._replace(wanted_bytes=count.where(condition, 0))

    def annotated(self, offset: Expr) -> Expr:
        return offset if self.wanted_bytes is None else with_wanted_bytes(offset, self.wanted_bytes)

    def distance_or_zero(self) -> Expr:
        """A masked lane can read at the origin, which is there."""
        distance = self.distance if self.mask is None else self.distance.where(self.mask, 0)
        return self.wanted_if(self.mask).annotated(distance)


@dataclass(frozen=True, eq=False)
class Transport:
    """Reaches the last axes of an array, from `origin` on."""

    target: Target
    array: Array
    batch: Sequence[Expr]  # the indices along the other axes
    origin: Sequence[Expr]
    edges: Sequence[str]
    is_predicated: bool = False  # each load has a condition of its own, and masked lanes skip it
    has_user_mask: bool = False
    has_copies: bool = True  # several lanes may hold one element

    @property
    def masked(self) -> list[int]:
        """The axes along which only masks keep the lanes inside."""
        return [axis for axis, edge in enumerate(self.edges) if edge != "none"]

    @functools.cached_property
    def is_valid(self) -> Expr | None:
        """Whether the origin lies inside the array. One below zero counts as past the end."""
        has_batch = self.array.has(self.batch) if self.array.checks_batch else None
        return all_of([has_batch, *(self.origin[x].below(self.sizes[x]) for x in self.masked)])

    @property
    def gives_zeros(self) -> bool:
        """Whether it matters what a load gives where its mask does not hold."""
        return "zero" in self.edges or self.has_user_mask

    @property
    def offset_type(self) -> str:
        return "i32" if len(self.edges) <= 2 and self.array.type.is_compact else "i64"

    @property
    def wide_load_alignment(self) -> int:
        return self.target.wide_access_alignment

    @property
    def sizes(self) -> list[Expr]:
        return self.array.sizes[len(self.batch) :]

    @functools.cached_property
    def strides(self) -> list[Expr]:
        return [
            x.cast("arith.trunci", self.offset_type) for x in self.array.strides[len(self.batch) :]
        ]

    @property
    def overruns_rows(self) -> bool:
        """Whether pieces may go on past the end of the contiguous axis."""
        strides = self.array.type.strides[len(self.batch) :]
        return ("any", 1) in zip(self.edges, strides, strict=True)

    def elements_to(self, indices: Iterable[Expr]) -> Expr:
        wide = (index.cast("arith.extui", self.offset_type) for index in indices)
        return total(map(operator.mul, wide, self.strides))

    def state_promises(self, shape: Sequence[int]) -> None:
        """Lets the simulator check the "none" edges of a tile of this shape.

        Pieces that run past the end of a row need a row after the tile's last. Without them, the
        tile may end with the array.
        """
        enabled = self.array.enabled
        for axis in (x for x, edge in enumerate(self.edges) if edge == "none"):
            origin, size = self.origin[axis], self.sizes[axis]
            if enabled is not None:
                origin, size = origin.where(enabled, 0), size.where(enabled, MAX_SIZE)
            promise_room(origin, size, shape[axis] + self.overruns_rows)

    def room_at_any_edges(self, at: Sequence[Expr]) -> dict[int, Expr]:
        """How far the array goes on from a place in the tile, by axis. Only annotations use it."""
        # Masks subtract in the other order. If LLVM saw common terms, it would move theirs here.
        axes = (x for x, edge in enumerate(self.edges) if edge == "any")
        return {x: self.sizes[x] - at[x] - self.origin[x] for x in axes}

    def wanted_part(self, place: Place, room: Mapping[int, Expr], length: int) -> Place:
        """Tells the simulator where a piece of `length` elements passes an "any" edge, given the
        `room` at its start."""
        axis = self.array.type.contiguous_axis
        along = room.get(axis - len(self.batch)) if axis is not None and length > 1 else None
        if along is not None:
            place = place._replace(wanted_bytes=self.array.bytes_of(along.minimum(length)))
        return place.wanted_if(all_of(left > 0 for left in room.values()))

    def load(self, type_: ir.Type, places: Iterable[Place]) -> list[ir.Value]:
        """See `gives_zeros`."""
        raise NotImplementedError

    def store(self, values: Iterable[ir.Value], places: Iterable[Place]) -> None:
        raise NotImplementedError


class Descriptor(Transport):
    @property
    def wide_load_alignment(self) -> int:
        return 1 if self.target.has_unaligned_buffer_loads else super().wide_load_alignment

    @functools.cached_property
    def sliding(self) -> int | None:
        """An axis whose origin goes into the scalar offset, so that a loop keeps its descriptor.

        Sources differ on whether hardware checks that offset. So the tile must keep away from the
        end of this axis, and masks guard the other, which they can only if no piece lies along it.
        """
        strides = self.array.type.strides[-2:]
        if len(self.edges) != 2 or strides.count(1) != 1:
            return None
        axis = strides.index(1)
        return axis if self.edges[axis] == "none" else None

    @property
    def masked(self) -> list[int]:
        return [x for x in super().masked if self.edges[x] == "zero" or self.sliding is not None]

    def load(self, type_: ir.Type, places: Iterable[Place]) -> list[ir.Value]:
        return [optional_ops().buffer_load(self.operands(place), type_) for place in places]

    def store(self, values: Iterable[ir.Value], places: Iterable[Place]) -> None:
        for value, place in zip(values, places, strict=True):
            optional_ops().buffer_store(value, self.operands(place))

    def operands(self, place: Place) -> list[ir.Value]:
        distance, mask = place.distance + place.beyond, place.mask
        offset = distance if mask is None else distance.where(mask, _PAST_ANY_BUFFER)
        return [self._descriptor, place.annotated(offset).value, self._scalar_offset, self._zero]

    @functools.cached_property
    def _zero(self) -> ir.Value:
        return Expr.of("i32", 0).value

    @functools.cached_property
    def _scalar_offset(self) -> ir.Value:
        if self.sliding is None:
            return self._zero
        return self.array.bytes_of(self.origin[self.sliding] * self.strides[self.sliding]).value

    def _padded(self, extent: Expr) -> Expr:
        """Some chips may drop the last whole dword from a load that crosses the end, and where rows
        are 4 bytes apart it holds the last row but one. So the descriptor also takes the rest of
        the array's last dword, which is aligned and therefore cannot fault."""
        type_ = self.array.type
        is_ragged = type_.promises.multiple * type_.element.bits % 32 != 0
        may_cross = self.overruns_rows and "none" in self.edges and type_.promises.align >= 4
        if self.target.clips_by_dword or not (is_ragged and may_cross):
            return extent
        return (extent + 3) & -4

    @functools.cached_property
    def _descriptor(self) -> ir.Value:
        # The last guard comes last, so that a loop is left with as little as possible.
        *steady, changing = self.array.guards or (None,)
        is_live = all_of([*(size > 0 for size in self.sizes), *steady, self.is_valid])
        assert is_live is not None
        span = self.elements_to(size - 1 for size in self.sizes) + 1
        extent = self._padded(self.array.bytes_of(span)).where(is_live, 0)
        origin = (x * 0 if axis == self.sliding else x for axis, x in enumerate(self.origin))
        skipped = self.array.bytes_of(self.elements_to(origin)).apply("arith.minui", extent)
        left = extent - skipped
        assert self.target.buffer_flags is not None
        start = advance(self.array.address_of(self.batch), widened(skipped))
        size = widened(left if changing is None else left.where(changing, 0))
        return optional_ops().descriptor(start, size, self.target.buffer_flags)


class Pointers(Transport):
    @functools.cached_property
    def is_live(self) -> Expr | None:
        return all_of([self.array.enabled, self.is_valid])

    def corner(self) -> ir.Value:
        skipped = self.array.bytes_of(self.elements_to(self.origin))
        return self.address(self.array.address_of(self.batch), skipped)

    def address(self, corner: ir.Value, distance: Expr) -> ir.Value:
        return advance(corner, widened(distance))

    def load(self, type_: ir.Type, places: Iterable[Place]) -> list[ir.Value]:
        corner, zero, wanted = self.corner(), Expr.of(type_, 0), list(places)

        def load_one(place: Place) -> ir.Value:
            start = advance(corner, place.beyond) if place.beyond else corner
            address = self.address(start, place.distance_or_zero())
            value = Expr(llvm.load(type_, address, alignment=self._alignment(type_)))
            if place.mask is not None and self.gives_zeros:
                value = value.where(place.mask, zero)
            return value.value

        def load_all() -> list[ir.Value]:
            return list(map(load_one, wanted))

        def load_if_wanted(place: Place) -> ir.Value:
            condition = all_of([self.is_live, place.mask])
            assert condition is not None
            start = advance(corner, place.beyond) if place.beyond else corner
            address = self.address(start, place.annotated(place.distance))
            alignment = self._alignment(type_)
            skipped = zero.value if self._skips_to_zero(type_) else llvm.mlir_undef(type_)
            return ops.when(
                condition, lambda: [llvm.load(type_, address, alignment=alignment)], [skipped]
            )[0]

        # A select would wait for its load, and one branch around all would wait for earlier loads.
        # A chip that predicates turns a branch around a single load into none.
        is_small = self.is_live is not None and len(wanted) <= _MOST_PREDICATED_LOADS
        pays = self.target.predicates_loads and (self.gives_zeros or is_small)
        if self.is_predicated or pays:
            return list(map(load_if_wanted, wanted))
        if self.is_live is None:
            return load_all()
        return ops.when(self.is_live, load_all, [zero.value] * len(wanted))

    def _skips_to_zero(self, type_: ir.Type) -> bool:
        """Zeros take registers early, which delays loads. But copies of an element must agree, and
        an undefined byte takes instructions to widen."""
        is_needed = self.has_copies or bits_of(type_) == 8
        return self.gives_zeros or (is_needed and not self.is_predicated)

    def store(self, values: Iterable[ir.Value], places: Iterable[Place]) -> None:
        for value, (address, condition) in zip(values, self.targets(places), strict=True):
            ops.when(condition, functools.partial(self._store_one, value, address))

    def targets(self, places: Iterable[Place]) -> Iterator[tuple[ir.Value, Expr]]:
        """The address of each place of a store, and whether this lane may write there."""
        corner = self.corner()
        for place in places:
            condition = all_of([self.is_live, place.mask])
            assert condition is not None
            yield self.address(corner, place.distance + place.beyond), condition

    def _store_one(self, value: ir.Value, address: ir.Value) -> None:
        llvm.store(value, address, alignment=self._alignment(value.type))

    def _alignment(self, type_: ir.Type) -> int:
        return math.gcd(bits_of(type_) // 8, self.target.wide_access_alignment)


def transport_for(
    target: Target,
    array: Array,
    indices: Sequence[Expr],
    edges: Sequence[str],
    is_atomic: bool = False,
) -> Transport:
    """For a tile that starts at `indices`, and has these `edges` along its axes."""
    rank = len(edges)
    is_clipped = rank <= 2 and array.type.is_compact and target.buffer_flags is not None
    return (Descriptor if is_clipped and not is_atomic else Pointers)(
        target, array, indices[:-rank], indices[-rank:], edges
    )
