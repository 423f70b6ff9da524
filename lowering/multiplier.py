"""How a chip multiplies two types: natively, after an exact widening, or with vector FMAs."""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.elements import BF16, E2M1, E4M3, F16, F32, F64, I8, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.instructions import instructions_for
from mxir.dialects.targets import Target

MX_BLOCK = 32


@dataclass(frozen=True)
class Factor:
    element: Element  # of the codes, if it is MX
    is_mx: bool = False

    def __str__(self) -> str:
        return f"MX {self.element}" if self.is_mx else str(self.element)


@dataclass(frozen=True)
class Multiplier:
    a: Element  # as the dot takes them
    b: Element
    accumulator: Element
    uses_matrix_cores: bool
    scales_sums: bool = False  # MX scales go on each block's sum, not on the operands


def multiplier_for(a: Factor, b: Factor, accumulator: Element, target: Target) -> Multiplier:
    for first, second, scales_sums in _candidates(a, b):
        if instructions_for(target.wmma_version, first, second, accumulator):
            return Multiplier(first, second, accumulator, True, scales_sums)
    fits = (x.is_mx or (x.element.is_float and x.element.bits <= accumulator.bits) for x in (a, b))
    if accumulator in (F32, F64) and all(fits):
        return Multiplier(accumulator, accumulator, accumulator, uses_matrix_cores=False)
    raise Error(f"cannot multiply {a} by {b} into {accumulator}")


def _candidates(a: Factor, b: Factor) -> list[tuple[Element, Element, bool]]:
    """The pairs of types that hold both operands exactly, fastest first."""
    if not a.is_mx and not b.is_mx:
        return [(a.element, b.element, False), (_widened(a.element), _widened(b.element), False)]
    plain = [x.element for x in (a, b) if not x.is_mx and x.element.bits > 8]
    if plain:
        # bf16 has f32's range, so it can hold scaled codes. f16 cannot.
        return [(plain[0], plain[0], plain[0] == F16)]
    first, second = (E4M3 if x.element == E2M1 else x.element for x in (a, b))
    return [(first, second, True), (BF16, BF16, False)]


def _widened(element: Element) -> Element:
    """The next type that has matrix instructions on every chip, and holds every value."""
    if element.is_float:
        return F16 if element.bits <= 8 else element
    return (U8 if element.is_unsigned else I8) if element.bits < 8 else element
