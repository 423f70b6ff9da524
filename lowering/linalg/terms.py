"""One element of a tensor, as an expression in the elements of the function's arguments.

With `d0` and `d1` for its place, an element of `relu(a @ b + bias)` is

    Apply(maximumf, Apply(addf, Sum(Read(a, d0 d2), Read(b, d2 d1), over d2), Read(bias, d1)), 0)

Terms compare by identity, so that a value which is used twice is computed once.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from mxir.dialects.attributes import from_attribute

Axes = tuple[str, ...]
"""The loops that run along each axis: "d0", or "d0 d1" after a reshape, or "" at a length of 1."""

_CASTS = tuple(f"arith.{x}" for x in ("extf", "truncf", "extsi", "extui", "sitofp", "uitofp"))


@dataclass(frozen=True, eq=False)
class Term:
    op: ir.Operation  # where errors point


@dataclass(frozen=True, eq=False)
class Read(Term):
    """An element of an array, or with no axes a scalar argument."""

    argument: int
    axes: Axes


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: ir.Attribute


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """`op`, of `arith` or `math`, on other operands."""

    operands: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Sum(Term):
    """`initial` plus the products of `a` and `b` along some loops."""

    a: Term
    b: Term
    initial: Term | None  # unless it is zero
    loops: Axes
    type: ir.Type


def is_zero(term: Term) -> bool:
    while isinstance(term, Apply) and term.op.name in _CASTS:
        term = term.operands[0]
    number = from_attribute(term.value) if isinstance(term, Constant) else None
    return bool((number.value if isinstance(number, ir.FloatAttr) else number) == 0)


def subterms(roots: Iterable[Term], into_factors: bool = True) -> list[Term]:
    """Each once, after its operands."""
    found: dict[Term, None] = {}

    def visit(term: Term | None) -> None:
        if term is None or term in found:
            return
        if isinstance(term, Sum):
            operands = [term.a, term.b, term.initial] if into_factors else [term.initial]
        else:
            operands = list(term.operands) if isinstance(term, Apply) else []
        for operand in operands:
            visit(operand)
        found[term] = None

    for root in roots:
        visit(root)
    return list(found)
