"""The matrix instructions, and where each keeps its operands.

Lane maps and cycles are those of AMD's matrix instruction calculator, for waves of 32 lanes.
"""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.elements import BF16, E4M3, E5M2, F16, F32, I4, I8, I32, U4, U8, Element
from mxir.dialects.layout import Layout

# The layouts of A and of D. On RDNA3, lanes 16 to 31 of A hold a copy of lanes 0 to 15.
_RDNA3_OPERAND = Layout(
    shape=(16, 16),
    registers=((0, 1), (0, 2), (0, 4), (0, 8)),
    lanes=((1, 0), (2, 0), (4, 0), (8, 0), (0, 0)),
)
_RDNA3_RESULT = Layout(
    shape=(16, 16),
    registers=((2, 0), (4, 0), (8, 0)),
    lanes=((0, 1), (0, 2), (0, 4), (0, 8), (1, 0)),
)
_RDNA4_16_BIT = Layout(
    shape=(16, 16),
    registers=((0, 1), (0, 2), (0, 8)),
    lanes=((1, 0), (2, 0), (4, 0), (8, 0), (0, 4)),
)
_RDNA4_NARROW = Layout(
    shape=(16, 16),
    registers=((0, 1), (0, 2), (0, 4)),
    lanes=((1, 0), (2, 0), (4, 0), (8, 0), (0, 8)),
)
_RDNA4_LONG = Layout(
    shape=(16, 32),
    registers=((0, 1), (0, 2), (0, 4), (0, 8)),
    lanes=((1, 0), (2, 0), (4, 0), (8, 0), (0, 16)),
)
_RDNA4_RESULT = Layout(
    shape=(16, 16),
    registers=((1, 0), (2, 0), (4, 0)),
    lanes=((0, 1), (0, 2), (0, 4), (0, 8), (8, 0)),
)
RESULT_LAYOUTS = {1: _RDNA3_RESULT, 2: _RDNA4_RESULT}


@dataclass(frozen=True)
class Instruction:
    version: int
    op: str  # in the ROCDL dialect
    a_types: tuple[Element, ...]
    b_types: tuple[Element, ...]
    accumulator: Element
    a: Layout
    cycles: int  # for which one SIMD's matrix unit is busy

    @property
    def b(self) -> Layout:
        return self.a.transposed()

    @property
    def d(self) -> Layout:
        return RESULT_LAYOUTS[self.version]

    @property
    def shape(self) -> tuple[int, ...]:
        """M, N and K."""
        return (*self.d.shape, self.k)

    @property
    def k(self) -> int:
        return self.a.shape[1]

    @property
    def mnemonic(self) -> str:
        return "v_" + self.op.replace(".", "_")

    @property
    def uses_half_registers(self) -> bool:
        """Whether each result takes one half of a 32-bit register, which a flag selects."""
        return self.version == 1 and self.accumulator.bits == 16


_IU8, _IU4 = (I8, U8), (I4, U4)

INSTRUCTIONS = (
    Instruction(1, "wmma.f32.16x16x16.f16", (F16,), (F16,), F32, _RDNA3_OPERAND, cycles=32),
    Instruction(1, "wmma.f32.16x16x16.bf16", (BF16,), (BF16,), F32, _RDNA3_OPERAND, cycles=32),
    Instruction(1, "wmma.f16.16x16x16.f16", (F16,), (F16,), F16, _RDNA3_OPERAND, cycles=32),
    Instruction(1, "wmma.bf16.16x16x16.bf16", (BF16,), (BF16,), BF16, _RDNA3_OPERAND, cycles=32),
    Instruction(1, "wmma.i32.16x16x16.iu8", _IU8, _IU8, I32, _RDNA3_OPERAND, cycles=32),
    Instruction(1, "wmma.i32.16x16x16.iu4", _IU4, _IU4, I32, _RDNA3_OPERAND, cycles=16),
    Instruction(2, "wmma.f32.16x16x16.f16", (F16,), (F16,), F32, _RDNA4_16_BIT, cycles=16),
    Instruction(2, "wmma.f32.16x16x16.bf16", (BF16,), (BF16,), F32, _RDNA4_16_BIT, cycles=16),
    Instruction(2, "wmma.f16.16x16x16.f16", (F16,), (F16,), F16, _RDNA4_16_BIT, cycles=16),
    Instruction(2, "wmma.bf16.16x16x16.bf16", (BF16,), (BF16,), BF16, _RDNA4_16_BIT, cycles=16),
    Instruction(2, "wmma.i32.16x16x16.iu8", _IU8, _IU8, I32, _RDNA4_NARROW, cycles=8),
    Instruction(2, "wmma.i32.16x16x16.iu4", _IU4, _IU4, I32, _RDNA4_NARROW, cycles=8),
    Instruction(2, "wmma.i32.16x16x32.iu4", _IU4, _IU4, I32, _RDNA4_LONG, cycles=8),
    Instruction(2, "wmma.f32.16x16x16.fp8_fp8", (E4M3,), (E4M3,), F32, _RDNA4_NARROW, cycles=8),
    Instruction(2, "wmma.f32.16x16x16.fp8_bf8", (E4M3,), (E5M2,), F32, _RDNA4_NARROW, cycles=8),
    Instruction(2, "wmma.f32.16x16x16.bf8_fp8", (E5M2,), (E4M3,), F32, _RDNA4_NARROW, cycles=8),
    Instruction(2, "wmma.f32.16x16x16.bf8_bf8", (E5M2,), (E5M2,), F32, _RDNA4_NARROW, cycles=8),
)


def instructions_of(version: int) -> list[Instruction]:
    """The instructions of one WMMA version, those with the most work per cycle first."""
    rows = (row for row in INSTRUCTIONS if row.version == version)
    return sorted(rows, key=lambda row: row.cycles / row.k)


def instructions_for(version: int, a: Element, b: Element, result: Element) -> list[Instruction]:
    """Those that multiply `a` by `b` into `result`, fastest first."""
    return [
        row
        for row in instructions_of(version)
        if a in row.a_types and b in row.b_types and result == row.accumulator
    ]
