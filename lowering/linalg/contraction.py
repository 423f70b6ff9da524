"""The matmul in a traced function: the arrays that it multiplies, and its M, N and K."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from mlir import ir

from mxir.dialects.attributes import element_of
from mxir.dialects.elements import BF16, F16, F32, F64, I8, I32, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.support.bindings import at, error_at
from mxir.lowering.linalg.terms import Apply, Axes, Read, Sum, Term, subterms
from mxir.lowering.linalg.tracing import Trace

_SIGNED_CASTS = ("arith.extsi", "arith.sitofp")
_UNSIGNED_CASTS = ("arith.extui", "arith.uitofp")


@dataclass(frozen=True)
class Factor:
    read: Read
    stored: Element  # in memory, with the sign that its cast gives it
    multiplied: Element


@dataclass(frozen=True)
class Contraction:
    """Each of M, N and K is any number of loops that run through memory as one."""

    sum: Sum
    a: Factor
    b: Factor
    accumulator: Element
    batch: Axes
    m: Axes
    n: Axes
    k: Axes

    def view(self, rows: Axes, columns: Axes) -> tuple[str, ...]:
        return (*self.batch, " ".join(rows), " ".join(columns))


def contraction_of(trace: Trace) -> Contraction:
    terms = subterms(trace.outputs.values())
    sums = [term for term in terms if isinstance(term, Sum)]
    if not sums:
        raise Error("needs an output that depends on a linalg.matmul, batch_matmul or contract")
    if len(sums) > 1:
        raise error_at(sums[1].op, "is a second matmul, or a second use of one; a kernel has one")
    with at(sums[0].op):
        a, b, accumulator = _types(sums[0], trace)
        arrays = [(x.argument, x.axes) for x in terms if isinstance(x, Read)]
        arrays += [(number, trace.axes) for number in trace.outputs]
        along = trace.loops.along
        layouts = [(along(*axes), _is_row_major(trace.types[x])) for x, axes in arrays]
        kept, of_a, of_b = (along(*x) for x in (trace.axes, a.read.axes, b.read.axes))
        m = _merged([x for x in kept if x in of_a and x not in of_b], layouts)
        n = _merged([x for x in kept if x in of_b and x not in of_a], layouts)
        reduced = along(*sums[0].loops)
        if not set(reduced) <= set(of_a) & set(of_b):
            raise Error("must sum along axes that both of its operands have")
        k = _merged([x for x in of_a if x in reduced], layouts)
        if len(k) < len(reduced):
            raise Error("needs the axes that it sums along to be neighbours, in one order")
        whole_axes = [along(axis) for _, axes in arrays for axis in axes]
        if not all([loop] in whole_axes for loop in (*kept, *k)):
            raise Error("has a dimension that is no axis of any array, but only part of one")
    batch = tuple(x for x in kept if x not in (*m, *n))
    return Contraction(sums[0], a, b, accumulator, batch, m, n, k)


def _is_row_major(type_: ir.Type) -> bool:
    return not isinstance(type_, ir.MemRefType) or isinstance(type_.layout, ir.AffineMapAttr)


def _merged(loops: list[str], layouts: list[tuple[list[str], bool]]) -> Axes:
    """The last loops that each array steps through as one, unless it has none of them."""

    def are_one(outer: str, inner: str) -> bool:
        return all(
            (is_row_major and (outer, inner) in pairwise(axes)) or not {outer, inner} & set(axes)
            for axes, is_row_major in layouts
        )

    first = max(0, len(loops) - 1)
    while first and are_one(loops[first - 1], loops[first]):
        first -= 1
    return tuple(loops[first:])


def _types(sum_: Sum, trace: Trace) -> tuple[Factor, Factor, Element]:
    """Widening is exact, so it is left to the matrix instruction. As in `mxir.gemm`, a narrow
    result is accumulated in 32 bits and rounded or wrapped once."""
    a, b = (_factor(term, trace) for term in (sum_.a, sum_.b))
    result = element_of(sum_.type)
    if not result.is_float:
        if a.stored.bits > 8 or b.stored.bits > 8 or result.bits > 32:
            raise Error(f"multiplies {a.stored} by {b.stored} into {result}, not i8 by i8 into i32")
        return a, b, I32
    # Any float of 16 bits or more holds every byte exactly.
    floats = [x.multiplied for x in (a, b) if x.multiplied in (F16, BF16, F32, F64)]
    a, b = (
        x if x.multiplied.is_float else Factor(x.read, x.stored, next(iter(floats), F16))
        for x in (a, b)
    )
    return a, b, F64 if result == F64 else F32


def _factor(term: Term, trace: Trace) -> Factor:
    casts: list[ir.Operation] = []
    while isinstance(term, Apply) and len(term.operands) == 1:
        casts.insert(0, term.op)
        term = term.operands[0]
    advice = (
        "cannot be fused into an operand of a matmul, which must be an argument or a cast of one"
    )
    if not isinstance(term, Read) or not term.axes:
        raise error_at(term.op, advice)
    stored = element_of(trace.types[term.argument])
    if stored == I8 and casts and casts[0].name in _UNSIGNED_CASTS:
        stored = U8
    multiplied = stored
    for cast in casts:
        result, is_first = element_of(cast.result.type), cast == casts[0]
        is_integer = cast.name in _SIGNED_CASTS or (cast.name in _UNSIGNED_CASTS and is_first)
        if cast.name == "arith.truncf" and is_first and "roundingmode" not in cast.attributes:
            multiplied = result
        elif cast.name != "arith.extf" and not (is_integer and result.bits > 8):
            raise error_at(cast, advice)
        elif is_integer and result.is_float and stored.bits > 8:
            raise error_at(cast, f"makes an operand of a matmul from {stored}, but only i8 will do")
    return Factor(term, stored, multiplied)
