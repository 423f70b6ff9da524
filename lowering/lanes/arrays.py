"""An array as a kernel gets it: an address, sizes and strides."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects.attributes import to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.layout import log2
from mxir.dialects.support.bindings import producer
from mxir.dialects.types import ArrayType
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.registers import Registers

_POINTER = "!llvm.ptr<1>"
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
    guards: tuple[Expr, ...] = ()  # it is empty unless all hold; the last changes most often
    checks_batch: bool = True  # the indices of a tile along the axes that it lacks

    @classmethod
    def from_arguments(
        cls, type_: ArrayType, number: int, arguments: Iterator[ir.Value], checks_batch: bool
    ) -> Array:
        def values(constants: Sequence[int | None], name: str) -> list[Expr]:
            return [Expr(next(arguments)) if c is None else Expr.of(name, c) for c in constants]

        address = next(arguments)
        sizes, strides = values(type_.shape, "i32"), values(type_.strides, "i64")
        return cls(type_, number, address, sizes, strides, checks_batch=checks_batch)

    @property
    def enabled(self) -> Expr | None:
        return all_of(self.guards)

    def has(self, indices: Sequence[Expr]) -> Expr | None:
        """Whether these leading indices lie inside it."""
        return all_of(map(Expr.below, indices, self.sizes))

    def as_matrix(self) -> Array:
        """A vector becomes one row."""
        if len(self.sizes) > 1:
            return self
        type_ = replace(self.type, shape=(1, *self.type.shape), strides=(0, *self.type.strides))
        sizes, strides = [Expr.of("i32", 1), *self.sizes], [Expr.of("i64", 0), *self.strides]
        return replace(self, type=type_, sizes=sizes, strides=strides)

    def bytes_of(self, elements: Expr) -> Expr:
        count, size = self.type.element.per_bytes
        # Only the 64-bit offsets can be negative.
        shift = "arith.shrsi" if elements.type == to_type("i64") else "arith.shrui"
        return (elements.apply(shift, log2(count)) if count > 1 else elements) * size

    def address_of(self, indices: Sequence[Expr]) -> ir.Value:
        """Where the part of the array with these leading indices starts."""
        terms = [widened(i) * stride for i, stride in zip(indices, self.strides, strict=False)]
        return advance(self.address, self.bytes_of(total(terms))) if terms else self.address

    def around_tile(self, at: Sequence[Expr], shape: Sequence[int]) -> tuple[Array, list[Expr]]:
        """The part of the array that holds a tile, and the tile's indices in that part.

        Of an array that is too large to be compact, it is the compact rows from the tile's first.
        """
        type_, axis, rows = self.type, self.type.strided_axis, self.type.promises.compact_rows
        if type_.is_compact or not type_.has_compact_tiles(shape) or len(shape) != 2:
            return self, list(at)
        assert axis is not None
        assert rows is not None
        first, sizes, indices = at[axis], list(self.sizes), list(at)
        sizes[axis] = (sizes[axis] - first).minimum(rows).where(first.below(sizes[axis]), 0)
        indices[axis] = Expr.of("i32", 0)
        part = replace(
            type_,
            shape=tuple(None if x == axis else size for x, size in enumerate(type_.shape)),
            promises=replace(type_.promises, compact=True),
        )
        address = advance(self.address, self.bytes_of(widened(first) * self.strides[axis]))
        return replace(self, type=part, address=address, sizes=sizes), indices


def widened(index: Expr) -> Expr:
    return index.cast("arith.extui", "i64")


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)


def all_of(conditions: Iterable[Expr | None]) -> Expr | None:
    present = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, present) if present else None


def advance(pointer: ir.Value, offset: Expr | int) -> ir.Value:
    """`pointer` plus a number of bytes."""
    dynamic, raw = ([offset.value], _DYNAMIC_INDEX) if isinstance(offset, Expr) else ([], offset)
    flags = ir.IntegerAttr.get(to_type("i32"), 0)
    return llvm.GEPOp(pointer.type, pointer, dynamic, [raw], to_type("i8"), flags).result


@lowers("mx.guard")
def _guard(
    converter: Converter, op: ir.Operation, array: Array, condition: Registers | ir.Value
) -> Array:
    if isinstance(condition, Registers):  # its access looks for a mask itself
        return array
    return replace(array, guards=(*array.guards, Expr(condition)))


@lowers("memref.dim")
def _size(converter: Converter, op: ir.Operation, array: object, _: ir.Value) -> ir.Value:
    axis = producer(op.operands[1], "arith.constant")
    number = ir.IntegerAttr(axis.attributes["value"]).value if axis else -1
    if not isinstance(array, Array) or not 0 <= number < len(array.sizes):
        raise Error("needs an array and a constant number of one of its axes")
    size = array.sizes[number]
    return (size if array.enabled is None else size.where(array.enabled, 0)).value
