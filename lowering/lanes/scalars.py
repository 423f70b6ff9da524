"""Scalars from and to arrays, and out of tiles. An index outside its array touches no memory."""

from __future__ import annotations

from collections.abc import Sequence

import mlir.dialects.arith as arith
import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant
from mxir.dialects.layouts.layout import Layout, log2
from mxir.dialects.support.bindings import users
from mxir.dialects.verify_memory import require_atomic_element
from mxir.lowering.lanes import atomics
from mxir.lowering.lanes.arrays import Array, all_of
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.exchange import by_dwords
from mxir.lowering.lanes.registers import Registers, lane_type, splat


def _element(array: object, indices: Sequence[ir.Value]) -> tuple[Array, list[Expr], Expr]:
    """The array and the indices, and whether that element is there."""
    if not isinstance(array, Array) or array.type.element.bits < 8:
        raise Error("needs an array whose elements are whole bytes")
    at = [Expr(index) for index in indices]
    is_there = all_of([array.enabled, array.has(at)])
    assert is_there is not None
    return array, at, is_there


@lowers("memref.load")
def _load(converter: Converter, op: ir.Operation, source: object, *indices: ir.Value) -> ir.Value:
    array, at, is_there = _element(source, indices)
    type_, size = lane_type(array.type.element), array.type.element.bits // 8

    def load() -> list[ir.Value]:
        is_invariant = op in converter.invariant_loads
        return [llvm.load(type_, array.address_of(at), alignment=size, invariant=is_invariant)]

    return ops.when(is_there, load, [constant(type_, 0)])[0]


@lowers("memref.store")
def _store(
    converter: Converter, op: ir.Operation, value: ir.Value, target: object, *indices: ir.Value
) -> None:
    """Every lane stores it, so that each can load it again without a barrier."""
    array, at, is_there = _element(target, indices)
    converter.written.add(array.argument)

    def store() -> None:
        llvm.store(value, array.address_of(at), alignment=array.type.element.bits // 8)

    ops.when(is_there, store)


@lowers("memref.atomic_rmw")
def _update(
    converter: Converter, op: ir.Operation, value: ir.Value, target: object, *indices: ir.Value
) -> ir.Value:
    """Once for the workgroup, unless its lanes may differ: then once for each that comes here."""
    array, at, is_there = _element(target, indices)
    name = arith.AtomicRMWKind(attribute_of(op, "kind")).name
    kind = next((kind for kind, names in ops.ATOMICS.items() if name in names), None)
    if kind is None:
        known = ", ".join(name for names in ops.ATOMICS.values() for name in names)
        raise Error(f"has the kind {name}; choose from {known}")
    require_atomic_element(array.type.element)
    converter.written.add(array.argument)
    if converter.is_divergent(op):
        return atomics.update(kind, value, array.address_of(at), is_there)

    is_first = converter.thread() == 0
    previous = atomics.update(kind, value, array.address_of(at), is_there & is_first)
    if not users(op.results[0]):
        return previous
    lanes, waves = (((0,),) * log2(n) for n in (converter.target.wave_size, converter.waves))
    held = Registers(Layout((1,), (), lanes, waves), [((0,), splat(previous, 1))])
    return _extract(converter, op, atomics.with_copies(converter, held))


@lowers("tensor.extract")
def _extract(converter: Converter, op: ir.Operation, tile: Registers, *_: ir.Value) -> ir.Value:
    """Every lane has a copy of a tile's only element."""
    return by_dwords(tile.scalar(0), emitter().uniform)
