"""How a chip multiplies two types: natively, after an exact widening, or with vector FMAs."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from mxir.dialects.elements import BF16, E2M1, E4M3, F16, F32, F64, I8, I32, U8, Element
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import MX_BLOCK, Instruction, instructions_for
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE


@dataclass(frozen=True)
class Factor:
    element: Element  # of the codes, if it has scales
    has_mx_scales: bool = False
    block: int | None = None  # the K under one scale, where scales are ordinary floats

    @property
    def scaled_depth(self) -> int | None:
        """The K under one scale of either kind."""
        return MX_BLOCK if self.has_mx_scales else self.block

    def __str__(self) -> str:
        kind = "MX " if self.has_mx_scales else "block-scaled " if self.block else ""
        return f"{kind}{self.element}"


class Scaling(enum.Enum):
    """Where the scales of blocks go."""

    OPERANDS = enum.auto()  # or there are none
    ACCUMULATOR = enum.auto()  # after each block
    INSTRUCTION = enum.auto()


@dataclass(frozen=True)
class Multiplier:
    a: Element  # as the dot takes them
    b: Element
    accumulator: Element
    instruction: Instruction | None  # the fastest; with none, the dot uses vector FMAs
    scaling: Scaling = Scaling.OPERANDS
    block: int = MX_BLOCK  # the K over which neither operand changes its scale

    @property
    def uses_matrix_cores(self) -> bool:
        return self.instruction is not None


def multiplier_for(a: Factor, b: Factor, accumulator: Element, target: Target) -> Multiplier:
    plain = {x.element for x in (a, b) if not x.has_mx_scales}
    has_blocks = bool(a.block or b.block) and max(a.element.bits, b.element.bits) <= 8
    if target.operand_types and not (has_blocks or (plain and plain <= set(target.operand_types))):
        names = " or ".join(map(str, target.operand_types))
        raise Error(
            f"cannot multiply {a} by {b} on {target.name}, which takes {names}, "
            "alone or with quantised weights"
        )
    block = min(filter(None, (a.scaled_depth, b.scaled_depth)), default=MX_BLOCK)
    # A chip that cannot sum in 16 bits sums in f32, and rounds once.
    for element in [accumulator, *[F32] * (accumulator in (F16, BF16))]:
        for first, second, scaling in _candidates(a, b):
            # A block's sum of integers becomes a float as it is scaled. MX blocks are too short.
            is_integer = has_blocks and first == second == I8 and element == F32
            sum_ = I32 if is_integer else element
            for row in instructions_for(target.generation, first, second, sum_):
                if _can_scale(row, scaling, block):
                    return Multiplier(first, second, element, row, scaling, block)
    fits = (
        x.scaled_depth or (x.element.is_float and x.element.bits <= accumulator.bits)
        for x in (a, b)
    )
    if accumulator in (F32, F64) and (has_blocks or all(fits)):
        rows = instructions_for(target.generation, accumulator, accumulator, accumulator)
        return Multiplier(accumulator, accumulator, accumulator, next(iter(rows), None))
    raise Error(f"cannot multiply {a} by {b} into {accumulator}")


def _can_scale(instruction: Instruction, scaling: Scaling, block: int) -> bool:
    if scaling is Scaling.INSTRUCTION:
        return instruction.scales is not None
    # A larger instruction may be shallow enough, but the accumulator is not laid out for it.
    is_within_block = instruction.k <= block and instruction.shape[0] == INSTRUCTION_SIZE
    return scaling is Scaling.OPERANDS or is_within_block


def _candidates(a: Factor, b: Factor) -> list[tuple[Element, Element, Scaling]]:
    """The pairs of types that hold both operands exactly, fastest first."""
    if a.block or b.block:
        pairs = [(a.element, b.element), (F16, F16)]
        are_bytes = max(a.element.bits, b.element.bits) <= 8
        is_native = a.element.bits == b.element.bits
        return [(x, y, Scaling.ACCUMULATOR) for x, y in pairs[not is_native :] if are_bytes]
    if not a.has_mx_scales and not b.has_mx_scales:
        wide = _widened(a.element), _widened(b.element)
        signed = (I8 if x == U8 else x for x in wide)
        return [(x, y, Scaling.OPERANDS) for x, y in ((a.element, b.element), wide, signed)]
    plain = [x.element for x in (a, b) if not x.has_mx_scales and x.element.bits > 8]
    if plain:
        # bf16 has f32's range, so it can hold scaled codes. f16 cannot.
        return [(plain[0], plain[0], Scaling.ACCUMULATOR if plain[0] == F16 else Scaling.OPERANDS)]
    first, second = (E4M3 if x.element == E2M1 else x.element for x in (a, b))
    return [
        (a.element, b.element, Scaling.INSTRUCTION),
        (first, second, Scaling.ACCUMULATOR),
        (BF16, BF16, Scaling.OPERANDS),
    ]


def _widened(element: Element) -> Element:
    """The next type that has matrix instructions on most chips, and holds every value."""
    if element.is_float:
        return F16 if element.bits <= 8 else element
    return (U8 if element.is_unsigned else I8) if element.bits < 8 else element
