"""What a tensor or a memref holds, as a way to make the term for any of its elements.

Named ops have a body and indexing maps just as `linalg.generic` has, so nothing here knows them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import mlir.dialects.linalg as linalg
from mlir import ir

from mxir.dialects.attributes import shape_of
from mxir.dialects.errors import Error
from mxir.dialects.support.bindings import at, body, children, error_at, position_of, producer
from mxir.lowering.linalg.loops import Loops
from mxir.lowering.linalg.terms import Apply, Axes, Constant, Sum, Term, is_zero

Picks = tuple[int | None, ...]
"""For each axis, the number of the loop or of the other axis that it follows, or `None` for 0."""


@dataclass(eq=False)
class Tensor:
    op: ir.Operation
    type: ir.Type
    loops: Loops
    make: Callable[[Axes], Term | None]  # `None` where nothing has been written
    _terms: dict[Axes, Term | None] = field(default_factory=dict)

    def element(self, axes: Axes) -> Term | None:
        if axes not in self._terms:
            with at(self.op):
                self.loops.run_along(axes, self.type)
                self._terms[axes] = self.make(axes)
        return self._terms[axes]

    def rearranged(self, op: ir.Operation, type_: ir.Type, own: Callable[[Axes], Axes]) -> Tensor:
        """As a tensor of `type_`. `own` maps the axes of that to its own."""
        return Tensor(op, type_, self.loops, lambda axes: self.element(own(axes)))


def element_at(operand: Tensor | Term, axes: Axes) -> Term:
    term = operand.element(axes) if isinstance(operand, Tensor) else operand
    if term is None:
        raise Error("reads a tensor that holds nothing yet; linalg.fill it first")
    return term


def picked(picks: Picks, axes: Sequence[str]) -> Axes:
    return tuple("" if pick is None else axes[pick] for pick in picks)


def picks_of(map_: ir.AffineMap) -> Picks:
    results = [map_.results[number] for number in range(len(map_.results))]
    zero = ir.AffineConstantExpr.get(0)
    dimensions: list[ir.AffineExpr] = [
        ir.AffineDimExpr.get(number) for number in range(map_.n_dims)
    ]
    picks = tuple(dimensions.index(x) if x in dimensions else None for x in results)
    followed = [pick for pick in picks if pick is not None]
    if len(set(followed)) + results.count(zero) < len(results):
        raise Error(
            f"has the indexing map {map_}; a map may only permute its dimensions, leave some out, "
            "or give 0 for an axis of length 1"
        )
    return picks


def indexing_maps(op: ir.Operation) -> list[ir.AffineMap]:
    """One for each operand of a structured op, and none for any other op."""
    maps = linalg.get_indexing_maps(op)  # type: ignore[attr-defined]
    return [ir.AffineMapAttr(map_).value for map_ in maps or ()]


def is_arithmetic(op: ir.Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) and len(op.results) == 1


def is_scalar_op(op: ir.Operation) -> bool:
    is_shaped = any(isinstance(x.type, ir.ShapedType) for x in (*op.operands, *op.results))
    return is_arithmetic(op) and not is_shaped


def scalar_term(op: ir.Operation, operands: Sequence[Term]) -> Term:
    is_constant = op.name == "arith.constant"
    return Constant(op, op.attributes["value"]) if is_constant else Apply(op, tuple(operands))


class Structured:
    """A structured op, with what its operands held when it ran."""

    def __init__(
        self, op: ir.Operation, operands: Sequence[Tensor | Term], outer: Callable[[ir.Value], Term]
    ) -> None:
        """`outer` gives the scalars that its body takes from the function."""
        self.op, self.operands, self.outer = op, operands, outer
        maps = indexing_maps(op)
        self.picks, self.loop_count = [picks_of(map_) for map_ in maps], maps[0].n_dims
        *self.steps, end = children(body(op))
        self.yielded, self.first_output = list(end.operands), len(operands) - len(end.operands)
        for step in self.steps:
            if position_of(step.location) is None:  # as in the body of a named op
                step.location = op.location
            if not is_scalar_op(step):
                raise error_at(step, "cannot be fused; a body may hold arith and math on scalars")
        for operand, picks in zip(op.operands, self.picks, strict=True):
            lengths = shape_of(operand.type) if picks else ()
            if any(x is None and n != 1 for x, n in zip(picks, lengths, strict=True)):
                raise Error(f"may index {operand.type} with 0 only along an axis of length 1")
        kept = set.intersection(*(set(picks) for picks in self.picks[self.first_output :]))
        self.reduced = [number for number in range(self.loop_count) if number not in kept]
        self.factors = self._factors() if self.reduced else []

    def _factors(self) -> list[ir.Value]:
        total = producer(self.yielded[0], "arith.addf", "arith.addi")
        output = body(self.op).arguments[self.first_output]
        added = [x for x in total.operands if x != output] if total else []
        product = producer(added[0], "arith.mulf", "arith.muli") if len(added) == 1 else None
        if not product or len(self.yielded) > 1:
            raise Error("is a reduction but no matmul: its body must yield out + a * b")
        return list(product.operands)

    def element(self, loops: Loops, number: int, axes: Axes) -> Term | None:
        """Of its output with that number."""
        given = dict(zip(self.picks[self.first_output + number], axes, strict=True))
        names = [given[x] if x in given else loops.new() for x in range(self.loop_count)]
        if not self.reduced:
            return self._terms(names, [self.yielded[number]])[0]
        output = body(self.op).arguments[self.first_output]
        a, b, initial = self._terms(names, [*self.factors, output])
        along = picked(tuple(self.reduced), names)
        return Sum(self.op, a, b, None if is_zero(initial) else initial, along, output.type)

    def _terms(self, names: Sequence[str], wanted: Sequence[ir.Value]) -> list[Term]:
        """Only what they need is read: most bodies leave their output's old value unused."""
        needed = set(wanted)
        for step in reversed(self.steps):
            needed |= set(step.operands) if step.result in needed else set()
        terms: dict[ir.Value, Term] = {}
        for argument, operand, picks in zip(
            body(self.op).arguments, self.operands, self.picks, strict=True
        ):
            if argument in needed:
                terms[argument] = element_at(operand, picked(picks, names))

        def term_of(value: ir.Value) -> Term:
            return terms[value] if value in terms else self.outer(value)

        for step in (x for x in self.steps if x.result in needed):
            terms[step.result] = scalar_term(step, [term_of(x) for x in step.operands])
        return [term_of(value) for value in wanted]
