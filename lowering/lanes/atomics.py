"""Atomic updates of arrays. Of the lanes that hold an element, only the first makes one."""

from __future__ import annotations

import math
from collections.abc import Iterable

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.expr import Expr, constant, with_element
from mxir.dialects.layouts.layout import Bases, Layout, steps
from mxir.dialects.support.bindings import users
from mxir.lowering.lanes.converter import Converter
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.exchange import reduced
from mxir.lowering.lanes.registers import Registers, bitcast, bits_of, splat
from mxir.lowering.lanes.transports import Place, Pointers, Transport


def update(kind: str, value: ir.Value, address: ir.Value, condition: Expr) -> ir.Value:
    """What was there before, or zero where `condition` does not hold."""
    operation = llvm.AtomicBinOp[f"f{kind}" if Expr(value).is_float else kind]

    def make() -> list[ir.Value]:
        relaxed, size = llvm.AtomicOrdering.monotonic, bits_of(value.type) // 8
        op = llvm.AtomicRMWOp(operation, address, value, relaxed, alignment=size).operation
        emitter().mark_atomic(op)
        return list(op.results)

    return ops.when(condition, make, [constant(value.type, 0)])[0]


def update_tile(
    converter: Converter,
    op: ir.Operation,
    kind: str,
    values: Registers,
    transport: Transport,
    places: Iterable[Place],
) -> Registers:
    """`places` has one for each register."""
    assert isinstance(transport, Pointers)
    previous = [
        ((register,), splat(update(kind, values.scalar(register), *target), 1))
        for register, target in enumerate(transport.targets(places))
    ]
    held = Registers(values.layout, previous)
    return with_copies(converter, held) if any(map(users, op.results)) else held


def with_copies(converter: Converter, values: Registers) -> Registers:
    """From the first holder of each element to the others, which have zeros.

    The copies count as the rows of a matrix with a column for each element, whose bits are ORed.
    """
    held, element = values.layout, values.element
    count = 1 << sum(not any(basis) for basis in held.threads)
    if count == 1:
        return values
    strides = [math.prod(held.shape[axis + 1 :]) for axis in range(len(held.shape))]
    rows = iter(steps(2, 0, 1, count))

    def flattened(bases: Bases) -> Bases:
        columns = (sum(map(int.__mul__, basis, strides)) for basis in bases)
        return tuple((0, column) if column else next(rows) for column in columns)

    matrix = Layout(
        (count, math.prod(held.shape)), *map(flattened, (held.registers, held.lanes, held.waves))
    )

    def retyped(registers: Registers, type_: ir.Type | str) -> Registers:
        return registers.map(lambda x: bitcast(x, with_element(x.type, type_)))

    bits = Registers(matrix, retyped(values, f"i{bits_of(element)}").vectors)
    shared = reduced(converter, bits, 0, Expr.__or__, matrix.coarsened(0, count))
    return Registers(held, retyped(shared, element).vectors)
