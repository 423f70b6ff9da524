"""How a chip multiplies two types: natively, after an exact widening, or with vector FMAs."""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.elements import F16, F32, F64, I8, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.instructions import instructions_for
from mxir.dialects.targets import Target


@dataclass(frozen=True)
class Multiplier:
    a: Element  # as the dot takes them
    b: Element
    accumulator: Element
    uses_matrix_cores: bool


def multiplier_for(a: Element, b: Element, accumulator: Element, target: Target) -> Multiplier:
    for pair in ((a, b), (_widened(a), _widened(b))):
        if instructions_for(target.wmma_version, *pair, accumulator):
            return Multiplier(*pair, accumulator, uses_matrix_cores=True)
    if accumulator in (F32, F64) and all(x.is_float and x.bits <= accumulator.bits for x in (a, b)):
        return Multiplier(accumulator, accumulator, accumulator, uses_matrix_cores=False)
    raise Error(f"cannot multiply {a} by {b} into {accumulator}")


def _widened(element: Element) -> Element:
    """The next type that has matrix instructions on every chip, and holds every value."""
    if element.is_float:
        return F16 if element.bits == 8 else element
    return (U8 if element.is_unsigned else I8) if element.bits == 4 else element
