"""LDS buffers, the accesses to them, and the barrier."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of, lds_type, tile_type, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.banks import conflict_cycles, transposing_read
from mxir.dialects.layouts.layout import Coordinate, Layout, log2
from mxir.dialects.support.bindings import owner
from mxir.dialects.types import LdsType
from mxir.lowering.lanes import six_bits
from mxir.lowering.lanes.arrays import advance
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.registers import (
    Group,
    OnDemand,
    Registers,
    bitcast,
    lane_type,
    vector_of,
    words,
)

ADDRESS_SPACE = 3
ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Buffer:
    type: LdsType
    address: ir.Value

    @classmethod
    def in_global(
        cls, converter: Converter, type_: LdsType, name: str, slots: int = 1, offset: int = 0
    ) -> Buffer:
        """`offset` bytes into the function's global `name`, which grows to hold it."""
        symbol = f"{converter.name}.{name}"
        end = offset + (slots - 1) * aligned(type_.bytes) + type_.bytes
        converter.lds_bytes[symbol] = max(converter.lds_bytes.get(symbol, 0), end)
        start = llvm.mlir_addressof(to_type(f"!llvm.ptr<{ADDRESS_SPACE}>"), symbol)
        return cls(type_, advance(start, offset) if offset else start)

    def load(self, converter: Converter, layout: Layout, origin: Coordinate) -> Registers:
        """Each read is made where its registers are first taken."""
        converter.count_conflicts(conflict_cycles(self.type, layout, converter.target, True))
        element, location = self.type.element, ir.Location.current or ir.Location.unknown()
        transposer, addressed, length = None, layout, self.type.access_length(layout)
        if transposing := transposing_read(self.type, layout, converter.target):
            (transposer, addressed), length = transposing, transposing[0].length
        addresses = dict(self._pieces(converter, addressed, origin, length))

        def read(piece: Group) -> ir.Value:
            with location:
                if transposer:
                    return emitter().load_transposed(transposer, addresses[piece])
                type_ = words(length * element.bits)
                return emitter().load_lds(addresses[piece], type_, self._alignment(length))

        if element.bits == 6:
            return Registers(layout, six_bits.Pieces(OnDemand(addresses, read)))
        type_ = vector_of(length, lane_type(element))
        return Registers(layout, OnDemand(addresses, lambda piece: bitcast(read(piece), type_)))

    def store(self, converter: Converter, values: Registers, origin: Coordinate) -> None:
        layout = values.layout
        converter.count_conflicts(conflict_cycles(self.type, layout, converter.target, False))
        length, bits = self.type.access_length(layout), self.type.element.bits
        # Loads return in order, so one wait serves all stores if the youngest piece goes first.
        for piece, address in [*self._pieces(converter, layout, origin, length)][::-1]:
            held = six_bits.packed(values, piece) if bits == 6 else values.take(piece)
            bare = bitcast(held, words(length * bits))
            emitter().store_lds(bare, address, self._alignment(length))

    def _alignment(self, length: int) -> int:
        return length * self.type.element_bits // 8

    def _pieces(
        self, converter: Converter, layout: Layout, origin: Coordinate, length: int
    ) -> Iterator[tuple[Group, ir.Value]]:
        """The registers and the address of each access."""
        shared, element, bits = self.type.encoding, self.type.element, self.type.element_bits
        if length < (least := six_bits.PIECE if element.bits == 6 else element.per_bytes[0]):
            runs = "pairs" if least == 2 else f"runs of {least}"
            raise Error(f"would move part of a byte; a lane needs aligned {runs} of {element}")
        bases = [self.type.position(basis) for basis in layout.threads]
        lane_position = converter.thread_offset(bases)
        lane_bits = functools.reduce(operator.or_, bases)

        # A swizzle lets a register change bits that also depend on the lane. Those need an address
        # of their own; the rest is a constant that the instruction adds.
        @functools.cache
        def base(flipped: int) -> ir.Value:
            elements: Expr = shared.padded(lane_position ^ flipped)
            offset = elements * (bits // 8) if bits >= 8 else elements >> log2(8 // bits)
            return advance(self.address, offset)

        start = self.type.position(origin)
        for piece in layout.runs(shared.order[0], length):
            position = self.type.position(layout.register_offsets[piece[0]]) ^ start
            offset = shared.padded(position & ~lane_bits) * bits // 8
            yield piece, advance(base(position & lane_bits), offset)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@lowers("mx.lds_alloc")
def _allocate(converter: Converter, op: ir.Operation) -> Buffer:
    type_, target = lds_type(op.results[0].type), converter.target
    if type_.bytes > target.lds_bytes:
        raise Error(
            f"needs {type_.bytes} bytes of LDS, "
            f"but a workgroup on {target.name} has {target.lds_bytes}"
        )
    offset = attribute_of(op, "offset")
    name = f"lds{len(converter.lds_bytes)}" if offset is None else "shared"
    return Buffer.in_global(converter, type_, name, attribute_of(op, "slots", 1), offset or 0)


@lowers("mx.lds_slot")
def _slot(converter: Converter, op: ir.Operation, ring: Buffer, turn: ir.Value) -> Buffer:
    slots = attribute_of(owner(op.operands[0]), "slots", 1)
    number = (Expr(turn) + attribute_of(op, "ahead")).apply("arith.remui", slots)
    return Buffer(ring.type, advance(ring.address, number * aligned(ring.type.bytes)))


@lowers("mx.lds_load")
def _load(converter: Converter, op: ir.Operation, buffer: Buffer) -> Registers:
    converter.unread.append(op.results[0])
    return buffer.load(converter, tile_type(op.results[0].type).layout, queries.part_origin(op))


@lowers("mx.lds_store")
def _store(converter: Converter, op: ir.Operation, values: Registers, buffer: Buffer) -> None:
    buffer.store(converter, values, queries.part_origin(op))


@lowers("mx.barrier")
def _barrier(converter: Converter, op: ir.Operation) -> None:
    half, priority = attribute_of(op, "half"), attribute_of(op, "priority")
    orders_memory = op in converter.memory_barriers
    if half is None:
        emitter().barrier(orders_memory)
    elif converter.waves < 2:
        raise Error("is for half of the waves, but the workgroup has only one")
    else:
        emitter().barrier_of_half(converter, half, orders_memory)
    if priority is not None:
        emitter().set_priority(priority)
