"""LDS buffers, the accesses to them, and the barrier."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import lds_type, tile_type, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, create
from mxir.dialects.layout import Coordinate, Layout, log2
from mxir.dialects.types import LdsType
from mxir.lowering.rocdl.arrays import advance
from mxir.lowering.rocdl.converter import Converter, lowers, pin_order
from mxir.lowering.rocdl.registers import Group, Registers, bitcast, lane_type, vector_of, words

ADDRESS_SPACE = 3
ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Buffer:
    type: LdsType
    address: ir.Value

    @classmethod
    def in_global(cls, converter: Converter, type_: LdsType, name: str) -> Buffer:
        """At the start of the function's global `name`, which grows to hold it."""
        symbol = f"{converter.name}.{name}"
        converter.lds_bytes[symbol] = max(converter.lds_bytes.get(symbol, 0), type_.bytes)
        return cls(type_, llvm.mlir_addressof(to_type(f"!llvm.ptr<{ADDRESS_SPACE}>"), symbol))

    def load(self, converter: Converter, layout: Layout, origin: Coordinate) -> Registers:
        vectors = []
        for piece, address, bits in self._pieces(converter, layout, origin):
            value = llvm.load(words(bits), address, alignment=bits // 8)
            vectors.append(
                (piece, bitcast(value, vector_of(len(piece), lane_type(self.type.element))))
            )
        return Registers(layout, vectors)

    def store(self, converter: Converter, values: Registers, origin: Coordinate) -> None:
        for piece, address, bits in self._pieces(converter, values.layout, origin):
            llvm.store(bitcast(values.take(piece), words(bits)), address, alignment=bits // 8)

    def _pieces(
        self, converter: Converter, layout: Layout, origin: Coordinate
    ) -> Iterator[tuple[Group, ir.Value, int]]:
        """The registers, address and width of each access."""
        shared, element_bits = self.type.encoding, self.type.element.bits
        length = self.type.access_length(layout)
        if length * element_bits < 8:
            raise Error(
                f"would move part of a byte; a lane needs aligned pairs of {self.type.element}"
            )
        bases = [self.type.position(basis) for basis in layout.threads]
        lane_position, lane_bits = (
            converter.thread_offset(bases),
            functools.reduce(operator.or_, bases),
        )

        # A swizzle lets a register change bits that also depend on the lane. Those need an address
        # of their own; the rest is a constant that the instruction adds.
        @functools.cache
        def base(flipped: int) -> ir.Value:
            elements: Expr = shared.padded(lane_position ^ flipped)
            count, size = self.type.element.per_bytes
            return advance(self.address, (elements >> log2(count)) * size)

        for piece in layout.runs(shared.order[0], length):
            position = self.type.position(layout.register_offsets[piece[0]]) ^ self.type.position(
                origin
            )
            offset = shared.padded(position & ~lane_bits) * element_bits // 8
            yield piece, advance(base(position & lane_bits), offset), length * element_bits


@lowers("mx.lds_alloc")
def _allocate(converter: Converter, op: ir.Operation) -> Buffer:
    type_, target = lds_type(op.results[0].type), converter.target
    if type_.bytes > target.lds_bytes:
        raise Error(
            f"needs {type_.bytes} bytes of LDS, "
            f"but a workgroup on {target.name} has {target.lds_bytes}"
        )
    return Buffer.in_global(converter, type_, f"lds{len(converter.lds_bytes)}")


@lowers("mx.lds_load")
def _load(converter: Converter, op: ir.Operation, buffer: Buffer) -> Registers:
    return buffer.load(converter, tile_type(op.results[0].type).layout, ops.part_origin(op))


@lowers("mx.lds_store")
def _store(converter: Converter, op: ir.Operation, values: Registers, buffer: Buffer) -> None:
    buffer.store(converter, values, ops.part_origin(op))


@lowers("mx.barrier")
def _barrier(converter: Converter, op: ir.Operation) -> None:
    barrier()


def barrier() -> None:
    """The fences name LDS alone: a plain one would also wait for the loads that are prefetching.

    LLVM's scheduler would move matrix instructions across, and so undo the overlap, if the
    barrier did not pin them.
    """

    def fence(ordering: llvm.AtomicOrdering) -> None:
        op = llvm.FenceOp(ordering, syncscope="workgroup")
        only_lds = '#llvm.mmra_tag<"amdgpu-synchronize-as":"local">'
        op.attributes["llvm.mmra"] = ir.Attribute.parse(only_lds)

    pin_order()
    fence(llvm.AtomicOrdering.release)
    create("rocdl.s.barrier")
    fence(llvm.AtomicOrdering.acquire)
    pin_order()
