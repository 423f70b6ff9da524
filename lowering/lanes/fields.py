"""`mx.field`, a view of the bit fields in an array's records, and loads from it.

A load fetches the bytes that hold a lane's elements, in pieces as wide as they lie together. The
shifts and masks come where the tile is first used, so that they do not wait for a prefetch.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of, tile_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.fields import Field, Plane, bytes_and_bits
from mxir.dialects.layouts.layout import Layout, log2
from mxir.dialects.types import ACCESS_BYTES
from mxir.dialects.verify_quantised import field_of
from mxir.lowering.lanes.arrays import Array, all_of, total
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.registers import (
    Group,
    OnDemand,
    Registers,
    bitcast,
    dword_of,
    dwords_of,
    lane_type,
    vector_of,
    words,
)
from mxir.lowering.lanes.transports import Place, transport_for
from mxir.lowering.transforms.divisibility import known_divisor

_Byte = tuple[int, int]  # its row, and its place along that, both from those of the lane's first


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldView(Array):
    """Its address, sizes and strides remain those of the bytes."""

    field: Field
    axis: int


@lowers("mx.field")
def _view(converter: Converter, op: ir.Operation, array: Array) -> FieldView:
    return FieldView(**vars(array), field=field_of(op), axis=attribute_of(op, "axis"))


def load_field(
    converter: Converter, op: ir.Operation, view: FieldView, origin: Sequence[ir.Value]
) -> Registers:
    tile, field = tile_type(op.results[0].type), view.field
    if len(tile.shape) != 2:
        raise Error("needs a tile of rank 2 to load from mx.field")
    multiple = min(tile.shape[view.axis], field.count)
    if known_divisor(op.operands[view.axis]) % multiple:
        raise Error(f"needs an index along its field that is evidently a multiple of {multiple}")
    array, indices = view.around_tile([Expr(x) for x in origin], tile.shape)
    tiled = _TileOfRecords(converter, tile.layout, view, array, indices, queries.edges_of(op))
    planes = [_LoadedPlane(tiled, plane) for plane in field.planes]
    size = tile.element.bits // 8

    def decode(group: Group) -> ir.Value:
        word, low = Expr.of("i32", 0), 0
        for plane, described in zip(planes, field.planes, strict=True):
            word = functools.reduce(operator.or_, plane.terms(group, low), word)
            low += described.bits
        word ^= sum(field.flip << 8 * size * place for place in range(len(group)))
        bits = word.cast("arith.trunci", words(8 * size * len(group)))
        return bitcast(bits.value, vector_of(len(group), lane_type(tile.element)))

    length = min(tile.layout.run_length(view.axis), 4) if size == 1 else 1
    return Registers(tile.layout, _WhereUsed(tile.layout.runs(view.axis, length), decode))


class _WhereUsed(OnDemand):
    """Vectors that are made once in each block that uses them, since none may dominate the rest."""

    def __init__(self, groups: Iterable[Group], make: Callable[[Group], ir.Value]) -> None:
        super().__init__(groups, make)
        self._in_block = functools.cache(lambda group, block: make(group))

    def __getitem__(self, group: Group) -> ir.Value:
        return self._in_block(group, ir.InsertionPoint.current.block)


def _weighted(index: Expr, weights: Mapping[int, int]) -> Expr:
    """The sum of the weights of those bits that are set in `index`."""
    runs: list[list[int]] = []  # of bits whose weights double, and so take one multiplication
    for bit in sorted(filter(weights.get, weights)):
        if runs and runs[-1][-1] == bit - 1 and weights[bit] == 2 * weights[bit - 1]:
            runs[-1].append(bit)
        else:
            runs.append([bit])
    terms = ((index >> run[0] & (1 << len(run)) - 1) * weights[run[0]] for run in runs)
    return total([Expr.of("i32", 0), *terms])


class _TileOfRecords:
    """Where a tile lies. An element's index along the field is the sum of three parts with no bit
    in common: the tile's origin, the lane's first element, and a constant for its register."""

    def __init__(
        self,
        converter: Converter,
        layout: Layout,
        view: FieldView,
        array: Array,
        indices: Sequence[Expr],
        edges: Sequence[str],
    ) -> None:
        self.target, self.layout, self.field = converter.target, layout, view.field
        self.array, self.indices = array, indices
        self.along = view.axis % 2
        self.across = 1 - self.along
        self.lane = [converter.thread_offset([b[axis] for b in layout.threads]) for axis in (0, 1)]
        self.lane_bits = [log2(b[self.along]) for b in layout.threads if b[self.along]]
        self.origin_bits = range(log2(layout.shape[self.along]), log2(view.field.count))
        # Inside the field's axis, a lane past the last row can read that row and needs no mask.
        self.is_masked = edges[self.along] != "none" or edges[self.across] == "zero"
        self.edges = ("zero", "zero") if self.is_masked else tuple(edges)


class _LoadedPlane:
    def __init__(self, tile: _TileOfRecords, plane: Plane) -> None:
        self._tile, self._plane, field = tile, plane, tile.field
        self._width = -(-plane.bits // 8)
        records = range(log2(field.count), log2(tile.layout.shape[tile.along]))
        steps = [*map(bytes_and_bits, plane.strides)]
        steps += [(field.record << number, 0) for number in range(len(records))]
        self._byte_steps, self._bit_steps = ([x[side] for x in steps] for side in (0, 1))
        self._bytes = self._load()

    def _place_of(self, register: int) -> tuple[_Byte, int]:
        """The first byte of that element, and its shift there, but for the parts that vary."""
        tile, (byte, shift) = self._tile, divmod(self._plane.offset, 8)
        offset = tile.layout.register_offsets[register]
        bits = [bit for bit in range(len(self._byte_steps)) if offset[tile.along] >> bit & 1]
        byte += sum(self._byte_steps[bit] for bit in bits)
        return (offset[tile.across], byte), shift + sum(self._bit_steps[bit] for bit in bits)

    def _varying(self, steps: Sequence[int]) -> tuple[Expr, Expr]:
        """The origin's part of a sum of steps, within its record, and the lane's part."""
        tile = self._tile
        return (
            _weighted(tile.indices[tile.along - 2], {x: steps[x] for x in tile.origin_bits}),
            _weighted(tile.lane[tile.along], {x: steps[x] for x in tile.lane_bits}),
        )

    def _pieces(self, wide_alignment: int) -> Iterator[tuple[_Byte, int]]:
        """The first byte and the size of each load. None takes a byte that it does not need."""
        tile, record = self._tile, self._tile.field.record
        firsts = (self._place_of(x)[0] for x in range(tile.layout.register_count))
        needed = {(row, byte + more) for row, byte in firsts for more in range(self._width)}
        varying = (self._byte_steps[bit] for bit in (*tile.origin_bits, *tile.lane_bits))
        alignment = math.gcd(tile.array.type.promises.align, record, *varying)
        widest = ACCESS_BYTES if tile.array.type.strides[tile.along - 2] == 1 else 1

        def fits(row: int, byte: int, size: int) -> bool:
            is_aligned = math.gcd(alignment, byte) >= min(size, wide_alignment)
            is_in_record = byte % record + size <= record
            return (
                is_aligned and is_in_record and all((row, byte + x) in needed for x in range(size))
            )

        for row, byte in sorted(needed):
            if (row, byte) in needed:
                sizes = (widest >> halvings for halvings in range(log2(widest) + 1))
                size = next(x for x in sizes if fits(row, byte, x))
                needed -= {(row, byte + more) for more in range(size)}
                yield (row, byte), size

    def _load(self) -> dict[_Byte, tuple[ir.Value, int]]:
        """The piece that holds each byte, and its place there."""
        tile, field = self._tile, self._tile.field
        along, across, count_bits = tile.along, tile.across, log2(field.count)
        within_record, lane_bytes = self._varying(self._byte_steps)
        first_record = tile.indices[along - 2].apply("arith.shrsi", count_bits) * field.record
        origin = list(tile.indices)
        origin[along - 2] = first_record + within_record
        transport = transport_for(tile.target, tile.array, origin, tile.edges)
        transport = replace(transport, has_copies=tile.layout.has_copies)
        pieces = list(self._pieces(transport.wide_load_alignment))
        extent = list(tile.layout.shape)
        extent[along] = max(byte + size for (_, byte), size in pieces)
        extent[along] += sum(self._byte_steps[bit] for bit in tile.lane_bits)
        transport.state_promises(extent)

        rows_left = transport.sizes[across] - transport.origin[across]
        lane_records = (tile.lane[along] >> count_bits) * field.record
        bytes_left = transport.sizes[along] - first_record - lane_records
        is_contiguous = tile.array.type.strides[along - 2] == 1

        @functools.cache
        def distance(row: int, byte: int) -> Expr:
            index = tile.lane[across] + row
            if tile.edges[across] == "any":
                index = index.apply("arith.minui", rows_left - 1)
            return transport.elements_to((index, lane_bytes + byte)[:: 1 if along else -1])

        def place(row: int, byte: int) -> Place:
            if not tile.is_masked:
                steps = 0 if is_contiguous else byte
                return Place(distance(row, steps), None, beyond=byte - steps)
            end = (byte // field.record + 1) * field.record
            mask = all_of([rows_left - tile.lane[across] > row, bytes_left >= end])
            return Place(distance(row, byte), mask)

        found: dict[_Byte, tuple[ir.Value, int]] = {}
        for size in sorted({size for _, size in pieces}, reverse=True):
            starts = [start for start, own in pieces if own == size]
            loaded = transport.load(words(8 * size), (place(*start) for start in starts))
            for (row, byte), piece in zip(starts, loaded, strict=True):
                found |= {(row, byte + more): (piece, more) for more in range(size)}
        return found

    def terms(self, group: Group, low: int) -> Iterator[Expr]:
        """Dwords whose OR has this plane of each element in a byte of its own, from bit `low` on.
        An element of several bytes comes alone."""
        places = [self._place_of(register) for register in group]
        word = _joined(
            [self._bytes[row, byte + x] for (row, byte), _ in places for x in range(self._width)]
        )
        if self._plane.bits >= 8:
            spare = 4 - len(group) * self._width
            yield word & (1 << 32 - 8 * spare) - 1 if spare else word
            return
        varies = any(self._bit_steps[x] for x in (*self._tile.origin_bits, *self._tile.lane_bits))
        for shift in sorted({shift for _, shift in places}):
            chosen = (number for number, (_, own) in enumerate(places) if own == shift)
            mask = sum((1 << self._plane.bits) - 1 << low + 8 * number for number in chosen)
            if varies:  # a rotation is one instruction, whichever way the bits must go
                amount = total(self._varying(self._bit_steps)) + (shift - low) & 31
                yield (word >> amount | word << (-amount & 31) if low else word >> amount) & mask
            else:
                yield (word >> shift - low if shift >= low else word << low - shift) & mask


def _joined(wanted: Sequence[tuple[ir.Value, int]]) -> Expr:
    """A dword that starts with these bytes of these pieces."""

    @functools.cache
    def dwords(piece: ir.Value) -> list[ir.Value]:
        if isinstance(piece.type, ir.VectorType):
            return dwords_of(piece)
        return [Expr(piece).cast("arith.extui", "i32").value]

    bytes_ = [(dwords(piece)[byte // 4], byte % 4) for piece, byte in wanted]
    dword, first = bytes_[0]
    if bytes_ == [(dword, first + number) for number in range(len(bytes_))]:
        return Expr(dword) >> 8 * first
    return Expr(dword_of(bytes_ * (4 // len(bytes_))))
