"""Loads and stores of tiles.

A tile moves in pieces: runs of up to 128 bits along the array's contiguous axis. A compact array
goes through a buffer descriptor that starts at the tile and ends with the matrix. A lane's offsets
then never change as the tile moves, and hardware clips what would leave the array. Any other array
gets 64-bit addresses and a mask on every piece.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import tile_type, to_type
from mxir.dialects.bindings import producer
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, create, emit
from mxir.dialects.layout import Coordinate
from mxir.dialects.types import ACCESS_BITS, ArrayType, TileType
from mxir.lowering.divisibility import known_divisor
from mxir.lowering.rocdl.converter import Converter, lowers
from mxir.lowering.rocdl.registers import Group, Registers, bitcast, lane_type, vector_of, words

_POINTER = "!llvm.ptr<1>"
_DESCRIPTOR = "!llvm.ptr<8>"
_PAST_ANY_BUFFER = 0x8000_0000
_DYNAMIC_INDEX = -(2**31)


def argument_types(array: ArrayType) -> list[ir.Type]:
    names = [_POINTER] + ["i32"] * array.shape.count(None) + ["i64"] * array.strides.count(None)
    return [to_type(name) for name in names]


@dataclass(frozen=True, eq=False)
class Array:
    type: ArrayType
    argument: int
    address: ir.Value
    sizes: list[Expr]
    strides: list[Expr]
    enabled: Expr | None = None

    @classmethod
    def from_arguments(cls, type_: ArrayType, number: int, arguments: Iterator[ir.Value]) -> Array:
        def values(constants: Sequence[int | None], name: str) -> list[Expr]:
            return [Expr(next(arguments)) if c is None else _integer(name, c) for c in constants]

        address = next(arguments)
        return cls(type_, number, address, values(type_.shape, "i32"), values(type_.strides, "i64"))

    def bytes_of(self, elements: Expr) -> Expr:
        bits = self.type.element.bits
        return elements * (bits // 8) if bits >= 8 else elements >> 1

    def address_of(self, indices: Sequence[Expr]) -> ir.Value:
        """Where the part of the array with these leading indices starts."""
        terms = [_widened(i) * stride for i, stride in zip(indices, self.strides, strict=False)]
        return advance(self.address, self.bytes_of(_sum(terms))) if terms else self.address


def _integer(type_: str, number: int) -> Expr:
    return Expr.of(type_, number)


def _widened(index: Expr) -> Expr:
    return index.cast("arith.extui", "i64")


def _sum(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)


def _all(conditions: Iterable[Expr | None]) -> Expr | None:
    present = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, present) if present else None


def advance(pointer: ir.Value, offset: Expr | int) -> ir.Value:
    """`pointer` plus a number of bytes."""
    dynamic, raw = ([offset.value], _DYNAMIC_INDEX) if isinstance(offset, Expr) else ([], offset)
    flags = ir.IntegerAttr.get(to_type("i32"), 0)
    return llvm.GEPOp(pointer.type, pointer, dynamic, [raw], to_type("i8"), flags).result


@lowers("mx.guard")
def _guard(converter: Converter, op: ir.Operation, array: Array, condition: ir.Value) -> Array:
    return replace(array, enabled=_all([array.enabled, Expr(condition)]))


@lowers("memref.dim")
def _size(converter: Converter, op: ir.Operation, array: object, _: ir.Value) -> ir.Value:
    axis = producer(op.operands[1], "arith.constant")
    number = ir.IntegerAttr(axis.attributes["value"]).value if axis else -1
    if not isinstance(array, Array) or not 0 <= number < len(array.sizes):
        raise Error("needs an array and a constant number of one of its axes")
    size = array.sizes[number]
    return (size if array.enabled is None else size.where(array.enabled, 0)).value


@lowers("memref.load")
def _load_scalar(converter: Converter, op: ir.Operation, array: object, *at: ir.Value) -> ir.Value:
    if not isinstance(array, Array) or array.type.element.bits < 8:
        raise Error("needs an array whose elements are whole bytes")
    type_ = lane_type(array.type.element)

    def load() -> list[ir.Value]:
        address = array.address_of([Expr(index) for index in at])
        return [llvm.load(type_, address, alignment=array.type.element.bits // 8)]

    return (
        load() if array.enabled is None else ops.when(array.enabled, load, [constant(type_, 0)])
    )[0]


@lowers("mx.load")
def _load(converter: Converter, op: ir.Operation, array: Array, *origin: ir.Value) -> Registers:
    tile = tile_type(op.results[0].type)
    access = _plan(converter, op, tile, array, origin, ops.edges_of(op))
    type_ = vector_of(len(access.pieces[0]), lane_type(tile.element))
    vectors = (bitcast(piece, type_) for piece in access.load())
    return Registers(tile.layout, zip(access.pieces, vectors, strict=True))


@lowers("mx.store")
def _store(
    converter: Converter, op: ir.Operation, values: Registers, array: Array, *origin: ir.Value
) -> None:
    tile = tile_type(op.operands[0].type)
    converter.written.add(array.argument)
    access = _plan(converter, op, tile, array, origin, ("zero",) * len(tile.shape))
    # Of the lanes that hold copies of an element, only the first stores it.
    copies = sum(1 << bit for bit, basis in enumerate(tile.layout.threads) if not any(basis))
    is_first = (converter.thread() & copies) == 0 if copies else None
    access.store((bitcast(values.take(p), access.piece_type) for p in access.pieces), is_first)


def _plan(
    converter: Converter,
    op: ir.Operation,
    tile: TileType,
    array: Array,
    origin: Sequence[ir.Value],
    edges: Sequence[str],
) -> _Buffer | _Pointers:
    rank = len(tile.shape)
    leading = len(origin) - rank
    is_buffer = rank <= 2 and array.type.is_compact
    axis = array.type.contiguous_axis
    length = 1
    if axis is not None and axis >= leading:
        divisor = known_divisor(op.operands[len(op.operands) - len(origin) + axis])
        length = _piece_length(converter, tile, array.type, divisor)
        # The last dword of an array is lost unless all of it is there. A tile that keeps away
        # from the last row or the last column never needs it.
        is_clear = any(
            edge == "none" and stride != 0
            for edge, stride in zip(edges, array.type.strides[leading:], strict=True)
        )
        edge = edges[axis - leading]
        if edge != "none" and not (edge == "any" and is_buffer and is_clear):
            size = array.type.shape[axis]
            length = math.gcd(length, divisor, size or array.type.promises.multiple)
    if length * tile.element.bits < 8:
        raise Error(f"would move part of a byte; a lane needs aligned pairs of {tile.element}")

    indices = [Expr(index) for index in origin]
    return (_Buffer if is_buffer else _Pointers)(
        converter=converter,
        array=array,
        tile=tile,
        pieces=tile.layout.runs((axis or 0) - leading if length > 1 else 0, length),
        start=array.address_of(indices[:leading]),
        origin=indices[leading:],
        sizes=array.sizes[leading:],
        strides=array.strides[leading:],
        masked=[edge == "zero" or (edge == "any" and not is_buffer) for edge in edges],
    )


def _piece_length(converter: Converter, tile: TileType, array: ArrayType, divisor: int) -> int:
    """The longest run that a lane holds, and whose address is aligned well enough."""
    assert array.contiguous_axis is not None
    bits = tile.element.bits
    held = tile.layout.run_length(array.contiguous_axis - len(array.shape))
    aligned_bits = math.gcd(max(8 * array.promises.align, bits), divisor * bits)
    is_wide = aligned_bits >= 8 * converter.target.wide_access_alignment
    return min(held, (ACCESS_BITS if is_wide else aligned_bits) // bits)


@dataclass(eq=False)
class _Access:
    """The axes here are the tile's, which are the array's last ones."""

    converter: Converter
    array: Array
    tile: TileType
    pieces: list[Group]
    start: ir.Value
    origin: list[Expr]
    sizes: list[Expr]
    strides: list[Expr]
    masked: list[bool]

    def __post_init__(self) -> None:
        threads, axes = self.tile.layout.threads, range(len(self.origin))
        self.lane = [self.converter.thread_offset([b[axis] for b in threads]) for axis in axes]
        self.piece_type = words(len(self.pieces[0]) * self.tile.element.bits)
        # How far the array goes on, from the first element of this lane.
        self._room = {
            axis: self.sizes[axis] - self.origin[axis] - self.lane[axis]
            for axis in axes
            if self.masked[axis]
        }
        self._is_inside = functools.cache(lambda axis, step: self._room[axis] > step)

    def offsets(self) -> Iterator[Coordinate]:
        return (self.tile.layout.register_offsets[piece[0]] for piece in self.pieces)

    def mask(self, offset: Coordinate) -> Expr | None:
        return _all(self._is_inside(axis, offset[axis]) for axis in self._room)

    def origin_is_valid(self) -> Expr | None:
        """An origin below zero counts as past the end."""
        inside = (self.origin[axis].below(self.sizes[axis]) for axis in self._room)
        return _all([self.array.enabled, *inside])

    def byte_offsets(self, strides: Sequence[Expr], lane: Sequence[Expr]) -> Iterator[Expr]:
        """Each piece's distance from the tile's origin. The constant part is added last, so that
        it can become the instruction's immediate."""
        known = self.array.type.strides[-len(strides) :]
        first = _sum(map(operator.mul, lane, strides))

        @functools.cache
        def variable_part(steps: Coordinate) -> Expr:
            terms = (stride * step for stride, step in zip(strides, steps, strict=True) if step)
            return self.array.bytes_of(_sum([first, *terms]))

        for offset in self.offsets():
            pairs = list(zip(offset, known, strict=True))
            fixed = sum(step for step, stride in pairs if stride == 1) * self.tile.element.bits // 8
            yield variable_part(tuple(step * (stride != 1) for step, stride in pairs)) + fixed


class _Buffer(_Access):
    def load(self) -> list[ir.Value]:
        name = "rocdl.raw.ptr.buffer.load"
        return [emit(name, operands, self.piece_type) for operands in self._operands(None)]

    def store(self, values: Iterable[ir.Value], condition: Expr | None) -> None:
        for value, operands in zip(values, self._operands(condition), strict=True):
            create("rocdl.raw.ptr.buffer.store", [value, *operands])

    def _operands(self, condition: Expr | None) -> Iterator[list[ir.Value]]:
        strides = [stride.cast("arith.trunci", "i32") for stride in self.strides]
        descriptor, zero = self._descriptor(strides), _integer("i32", 0).value
        for offset, distance in zip(
            self.offsets(), self.byte_offsets(strides, self.lane), strict=True
        ):
            mask = _all([condition, self.mask(offset)])
            place = distance if mask is None else distance.where(mask, _PAST_ANY_BUFFER)
            yield [descriptor, place.value, zero, zero]

    def _descriptor(self, strides: Sequence[Expr]) -> ir.Value:
        last = _sum((size - 1) * stride for size, stride in zip(self.sizes, strides, strict=True))
        is_live = _all([*(size > 0 for size in self.sizes), self.origin_is_valid()])
        assert is_live is not None
        extent = self.array.bytes_of(last + 1).where(is_live, 0)
        skipped = self.array.bytes_of(_sum(map(operator.mul, self.origin, strides)))
        skipped = skipped.apply("arith.minui", extent)
        operands = [
            advance(self.start, _widened(skipped)),
            _integer("i16", 0).value,
            _widened(extent - skipped).value,
            _integer("i32", self.converter.target.buffer_flags).value,
        ]
        return emit("rocdl.make.buffer.rsrc", operands, to_type(_DESCRIPTOR))


class _Pointers(_Access):
    def load(self) -> list[ir.Value]:
        zero = Expr.of(self.piece_type, 0)

        def load_pieces() -> list[ir.Value]:
            corner, values = self._corner(), []
            for offset, distance in self._places():
                mask = self.mask(offset)
                # A masked lane reads the tile's first piece, which is there, and drops it.
                address = advance(corner, distance if mask is None else distance.where(mask, 0))
                value = Expr(llvm.load(self.piece_type, address, alignment=self._alignment()))
                values.append((value if mask is None else value.where(mask, zero)).value)
            return values

        is_valid = self.origin_is_valid()
        if is_valid is None:
            return load_pieces()
        return ops.when(is_valid, load_pieces, [zero.value] * len(self.pieces))

    def store(self, values: Iterable[ir.Value], condition: Expr | None) -> None:
        corner, is_valid = self._corner(), _all([condition, self.origin_is_valid()])
        for value, (offset, distance) in zip(values, self._places(), strict=True):
            mask = _all([is_valid, self.mask(offset)])
            assert mask is not None
            address = advance(corner, distance)
            ops.when(mask, functools.partial(self._store_piece, value, address))

    def _store_piece(self, value: ir.Value, address: ir.Value) -> None:
        llvm.store(value, address, alignment=self._alignment())

    def _corner(self) -> ir.Value:
        elements = _sum(_widened(i) * s for i, s in zip(self.origin, self.strides, strict=True))
        return advance(self.start, self.array.bytes_of(elements))

    def _places(self) -> Iterator[tuple[Coordinate, Expr]]:
        distances = self.byte_offsets(self.strides, [_widened(index) for index in self.lane])
        return zip(self.offsets(), distances, strict=True)

    def _alignment(self) -> int:
        piece_bytes = len(self.pieces[0]) * self.tile.element.bits // 8
        return min(piece_bytes, self.converter.target.wide_access_alignment)
