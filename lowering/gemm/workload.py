"""What the heuristics know of a GEMM, and their estimates of what a schedule asks of the chip."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.multiplier import Multiplier, Scaling
from mxir.lowering.gemm.schedule import Schedule, ceil_div

LEAST_COST_OF_A_LOAD = 32
"""Of one element of A or B on its way through LDS, in multiply-adds."""

MAX_SPLIT = 32


@dataclass(frozen=True)
class Workload:
    batch: int
    m: int
    n: int
    k: int
    multiplier: Multiplier
    stored_bits: int  # of an element of the wider operand, in memory
    products: int  # that one loop accumulates: four for complex numbers
    tiles: int  # of each operand in one iteration: two for complex numbers and for halves of bytes
    has_wide_loads: bool
    code_bits: int | None = None  # of the narrower quantised operand, if there is one
    is_weight_only: bool = False  # B is quantised, and A is not
    # Of the codes in one of B's blocks, if a lane can dequantise them for a matrix instruction.
    block_bits: int = 0
    along_k: tuple[bool, ...] = (True, True)  # whether K is the contiguous axis of A, and of B
    has_activation: bool = False
    has_unaligned_rows: bool = False  # of dense operands, and nothing else rules out wide loads
    has_register_pressure: bool = False  # filling LDS, or the epilogue, takes unusually many
    has_offsets: bool = False  # beside B's scales
    has_code_fields: bool = False  # B's codes are decoded on their way into LDS, so never copied

    @property
    def has_unshared_lanes(self) -> bool:
        """RDNA3 holds each element of an operand in two lanes."""
        instruction = self.multiplier.instruction
        return instruction is not None and all(map(any, instruction.b.lanes))

    @property
    def keeps_codes_packed(self) -> bool:
        """Under a schedule with one wave along M. Each lane needs a whole dword of a block."""
        return self.has_unshared_lanes and self.block_bits >= 32

    def workgroups(self, schedule: Schedule) -> int:
        return math.prod((self.batch, *schedule.tile_counts(self.m, self.n)))

    def rounds(self, schedule: Schedule, target: Target) -> int:
        """The workgroups of the compute unit, or the pair of them, that gets the most."""
        places = ceil_div(target.compute_units, 1 + target.pairs_compute_units)
        return max(1, ceil_div(self.workgroups(schedule), places))

    def cost(self, schedule: Schedule, target: Target, cost_of_a_load: float) -> float:
        """That compute unit's work for each step along K, in multiply-adds."""
        m, n, _ = schedule.tile
        return self.rounds(schedule, target) * (m * n + cost_of_a_load * (m + n))


def lds_bytes(schedule: Schedule, work: Workload, target: Target) -> int:
    """An estimate: padding adds about 16 bytes to a row, or more if there is room."""
    how, depth, padding = work.multiplier, schedule.tile[2], 16 * target.pads_lds
    bits = [8 if x.bits == 6 else x.bits for x in (how.a, how.b)]
    scales = [0 if how.scaling is Scaling.OPERANDS else 4 * depth // MX_BLOCK + padding] * 2
    if work.keeps_codes_packed and work.code_bits and schedule.waves[0] == 1:
        blocks = ceil_div(depth * work.code_bits, work.block_bits)
        # An f32 scale, and an f32 offset or a zero point.
        bits[1], scales = work.code_bits, [0, (8 if work.has_offsets else 5) * blocks]
    bits[0] *= not schedule.direct_a
    rows = (depth * x // 8 + padding + extra for x, extra in zip(bits, scales, strict=True))
    return schedule.lds_buffers * work.tiles * sum(map(operator.mul, rows, schedule.tile))
