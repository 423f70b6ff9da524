"""What a function of linalg ops writes, as one term for each of its outputs.

Its ops run in order on symbolic contents, so temporaries, copies and the order of fills leave no
trace, and a function on tensors gives the same terms as its bufferised form.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from mlir import ir

from mxir.dialects.attributes import attribute_of, shape_of
from mxir.dialects.errors import Error
from mxir.dialects.ops import NAME
from mxir.dialects.support.bindings import at, blocks, body, children, error_at, owner, walk
from mxir.lowering.linalg.loops import Loops, collapsed
from mxir.lowering.linalg.tensors import (
    Structured,
    Tensor,
    element_at,
    indexing_maps,
    is_arithmetic,
    is_scalar_op,
    picked,
    picks_of,
    scalar_term,
)
from mxir.lowering.linalg.terms import Axes, Constant, Read, Term

MAX_OPS = 256  # terms are made by recursion along their chains

_ACCEPTED = (
    "a function may hold one linalg contraction, elementwise ops, fills, copies, "
    "transposes, broadcasts, and casts, expansions and collapses of shapes"
)


@dataclass(frozen=True)
class Trace:
    types: list[ir.Type]  # of the function's arguments, and then of its results that are new
    names: list[str]
    outputs: dict[int, Term]  # by their places in `types`
    axes: Axes  # of every output
    loops: Loops


class _View(NamedTuple):
    source: ir.Value
    to_source: Callable[[Axes], Axes]
    from_source: Callable[[Axes], Axes]


def trace(function: ir.Operation) -> Trace:
    if len(blocks(function)) > 1:
        raise Error(f"has branches, but {_ACCEPTED}")
    if len(walk(function)) > MAX_OPS:
        raise Error(f"has more than {MAX_OPS} ops, which is too many to fuse")
    tracer = _Tracer(function)
    *steps, end = children(body(function))
    for op in steps:
        with at(op):
            tracer.run(op)
    with at(end):
        return tracer.finish(end)


class _Tracer:
    def __init__(self, function: ir.Operation) -> None:
        self.function, self.loops = function, Loops()
        self.arguments: list[ir.Value] = list(body(function).arguments)
        self.scalars: dict[ir.Value, Term] = {}
        self.contents: dict[ir.Value, Tensor] = {}  # of tensors, and of memrefs that are no views
        self.views: dict[ir.Value, _View] = {}
        self.destinations: dict[ir.Value, int] = {}  # the argument behind a chain of `outs`
        self.attributes = attribute_of(function, "arg_attrs", [{}] * len(self.arguments))
        for number, argument in enumerate(self.arguments):
            read = cache(partial(Read, function, number))
            if not isinstance(argument.type, ir.ShapedType):
                self.scalars[argument] = read(())
                continue
            if not argument.type.has_rank or not argument.type.rank:
                raise Error(f"takes {argument.type}, but needs arrays with axes, or plain scalars")
            self.contents[argument] = Tensor(function, argument.type, self.loops, read)
            if self.attributes[number].get("bufferization.writable", True):
                self.destinations[argument] = number
        self.inputs = dict(self.contents)

    def run(self, op: ir.Operation) -> None:
        if any(isinstance(x.type, ir.ShapedType) and not x.type.has_rank for x in op.results):
            raise Error("needs a result of known rank")
        if indexing_maps(op):
            self._structured(op)
        elif is_scalar_op(op):
            if all(x in self.scalars for x in op.operands):  # or else it works out a size
                self.scalars[op.result] = scalar_term(op, [self.scalars[x] for x in op.operands])
        elif op.name in _RULES:
            _RULES[op.name](self, op)
        elif is_arithmetic(op) and isinstance(op.result.type, ir.RankedTensorType):
            self._elementwise(op)
        else:
            raise Error(f"cannot be converted; {_ACCEPTED}")

    def finish(self, end: ir.Operation) -> Trace:
        types = [argument.type for argument in self.arguments]
        names = [str(x.get(NAME, f"argument {n}")) for n, x in enumerate(self.attributes)]
        written = {
            number: self.contents[argument]
            for number, argument in enumerate(self.arguments)
            if self.contents.get(argument) is not self.inputs.get(argument)
        }
        for place, result in enumerate(end.operands):
            if not isinstance(result.type, ir.ShapedType):
                raise Error(f"gives {result.type}, but a kernel can give only tensors or memrefs")
            if isinstance(result.type, ir.MemRefType) and result in self.inputs:
                continue
            number = self.destinations.get(result)
            if number is None or number in written:
                number = len(types)
                types.append(result.type)
                names.append(f"result {place}")
            written[number] = self._read(result)
        if not written:
            raise Error("ends a function that has no result and writes to none of its arguments")
        axes = tuple(self.loops.new() for _ in shape_of(types[min(written)]))
        outputs = {}
        for number, tensor in sorted(written.items()):
            if len(shape_of(types[number])) != len(axes):
                raise Error("ends a function whose outputs differ in rank; they need one shape")
            self.loops.run_along(axes, types[number])
            if (term := tensor.element(axes)) is None:
                raise Error("ends a function with an output that holds nothing")
            outputs[number] = term
        return Trace(types, names, outputs, axes, self.loops)

    def _scalar(self, value: ir.Value) -> Term:
        if value not in self.scalars:
            raise error_at(owner(value), "gives a size, which may only be that of a new tensor")
        return self.scalars[value]

    def _operand(self, value: ir.Value) -> Tensor | Term:
        return self._read(value) if isinstance(value.type, ir.ShapedType) else self._scalar(value)

    def _read(self, value: ir.Value) -> Tensor:
        if value not in self.views:
            return self.contents[value]
        source, to_source, _ = self.views[value]
        return self._read(source).rearranged(owner(value), value.type, to_source)

    def _write(self, memref: ir.Value, tensor: Tensor) -> None:
        while memref in self.views:
            source, _, from_source = self.views[memref]
            memref, tensor = source, tensor.rearranged(owner(memref), source.type, from_source)
        self.contents[memref] = tensor

    def _put(self, op: ir.Operation, number: int, destination: ir.Value, tensor: Tensor) -> None:
        """A memref changes. For a tensor, `op` has a result of that number."""
        if isinstance(destination.type, ir.MemRefType):
            self._write(destination, tensor)
            return
        self.contents[op.results[number]] = tensor
        if destination in self.destinations:
            self.destinations[op.results[number]] = self.destinations[destination]

    def _structured(self, op: ir.Operation) -> None:
        values = list(op.operands)
        structured = Structured(op, list(map(self._operand, values)), self._scalar)
        for number, output in enumerate(values[structured.first_output :]):
            make = partial(structured.element, self.loops, number)
            self._put(op, number, output, Tensor(op, output.type, self.loops, make))

    def _elementwise(self, op: ir.Operation) -> None:
        """An `arith` or `math` op on tensors."""
        operands = list(map(self._operand, op.operands))

        def make(axes: Axes) -> Term:
            return scalar_term(op, [element_at(operand, axes) for operand in operands])

        self.contents[op.result] = Tensor(op, op.result.type, self.loops, make)

    def _allocate(self, op: ir.Operation) -> None:
        copied = [x for x in op.operands if isinstance(x.type, ir.ShapedType)]
        empty = Tensor(op, op.result.type, self.loops, lambda _: None)
        self.contents[op.result] = self._read(copied[0]) if copied else empty

    def _constant(self, op: ir.Operation) -> None:
        if op.name == "memref.get_global":  # a constant, once it is bufferised
            assert self.function.parent is not None
            table = ir.SymbolTable(self.function.parent)
            stated = table[ir.FlatSymbolRefAttr(op.attributes["name"]).value].attributes
            is_fixed = "constant" in stated and "initial_value" in stated
            elements = stated["initial_value"] if is_fixed else None
        else:
            elements = op.attributes["value"]
        if not isinstance(elements, ir.DenseElementsAttr) or not elements.is_splat:
            raise Error(
                "must be a constant with one value in all its elements; pass others as an argument"
            )
        term = Constant(op, elements.get_splat_value())
        self.contents[op.result] = Tensor(op, op.result.type, self.loops, lambda _: term)

    def _splat(self, op: ir.Operation) -> None:
        term = self._scalar(op.operands[0])
        self.contents[op.result] = Tensor(op, op.result.type, self.loops, lambda _: term)

    def _copy(self, op: ir.Operation) -> None:
        self._put(op, 0, op.operands[1], self._read(op.operands[0]))

    def _change_kind(self, op: ir.Operation) -> None:
        self.contents[op.result] = self._read(op.operands[0])

    def _cast(self, op: ir.Operation) -> None:
        self.views[op.result] = _View(op.operands[0], tuple, tuple)

    def _transpose(self, op: ir.Operation) -> None:
        order = picks_of(ir.AffineMapAttr(op.attributes["permutation"]).value)
        inverse = tuple(map(order.index, range(len(order))))
        self.views[op.result] = _View(
            op.operands[0], partial(picked, inverse), partial(picked, order)
        )

    def _expand(self, op: ir.Operation) -> None:
        groups = attribute_of(op, "reassociation")
        expanded = partial(self.loops.expanded, groups, op.result.type)
        self.views[op.result] = _View(op.operands[0], partial(collapsed, groups), expanded)

    def _collapse(self, op: ir.Operation) -> None:
        groups = attribute_of(op, "reassociation")
        expanded = partial(self.loops.expanded, groups, op.operands[0].type)
        self.views[op.result] = _View(op.operands[0], expanded, partial(collapsed, groups))

    def _ignore(self, op: ir.Operation) -> None:
        """A launch has its sizes from its arrays, and no temporary is ever allocated."""


_RULES: dict[str, Callable[[_Tracer, ir.Operation], None]] = {
    name: rule
    for rule, names in (
        (_Tracer._allocate, "tensor.empty memref.alloc memref.alloca bufferization.alloc_tensor"),
        (_Tracer._constant, "arith.constant memref.get_global"),
        (_Tracer._splat, "tensor.splat"),
        (_Tracer._copy, "memref.copy bufferization.materialize_in_destination"),
        (_Tracer._change_kind, "bufferization.to_tensor bufferization.to_buffer"),
        (_Tracer._cast, "tensor.cast memref.cast memref.assume_alignment"),
        (_Tracer._transpose, "memref.transpose"),
        (_Tracer._expand, "tensor.expand_shape memref.expand_shape"),
        (_Tracer._collapse, "tensor.collapse_shape memref.collapse_shape"),
        (_Tracer._ignore, "tensor.dim memref.dim memref.dealloc"),
    )
    for name in names.split()
}
