"""The schedule for a chip whose asynchronous copies keep several tiles in flight.

Its waves share out K where a tile is too small for them all. So even a small problem has a tile for
each compute unit, in one launch. The choice is the schedule whose busiest compute unit ends first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.layout import log2
from mxir.lowering.gemm.multiplier import Scaling
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule, ceil_div
from mxir.lowering.gemm.timed_schedules import DECODED, DENSE, QUANTISED, Timed
from mxir.lowering.gemm.workload import MAX_SPLIT, Workload, lds_bytes

_LINE = 64  # elements of 16 bits in a cache line
_TALL = 64  # rows of a tile that may serve any M
_RESERVED_LDS = 1024  # bytes that the driver adds to a workgroup's
_LONG_BLOCK_BITS = 512
_MOST_SCALED_ACCUMULATORS = 64  # of a lane; each block's product takes as many registers again
_MOST_CODES_A_WAVE = 2048  # that it decodes in an iteration

_TIMED_K = 64  # that the table's cycles are for
_K_OF_THE_ENDS = 340  # a prologue and an epilogue take as long as so much K
_CYCLES_OF_SHORT_BLOCKS = 0.6  # that their scales add for each column


def can_stream(work: Workload, target: Target) -> bool:
    is_dense = work.code_bits is None and work.products == 1
    is_copied = work.has_wide_loads and (is_dense or work.keeps_codes_packed)
    return target.lds_buffers > 2 and is_copied and work.multiplier.uses_matrix_cores


def streaming_schedule(work: Workload, target: Target) -> Schedule:
    rows = [x for x in _candidates(work) if _suits(x.schedule, work, target)]
    # No tile is taller than it need be, nor so flat that many rows of tiles load each weight again.
    heights = sorted({x.schedule.tile[0] for x in rows})
    tallest = next((m for m in heights if m >= work.m), heights[-1])
    flattest = min(max(INSTRUCTION_SIZE, min(work.m // 4, _TALL)), tallest)
    rows = [x for x in rows if flattest <= x.schedule.tile[0] <= tallest]
    best = min(rows, key=lambda x: _cycles(x, work, target)).schedule
    # A second launch pays only if most of the chip would be idle.
    idle = target.compute_units // max(1, work.workgroups(best))
    parts = min(idle, work.k // best.tile[2] // 2, MAX_SPLIT) if idle > 2 else 1
    return replace(best, split_k=1 << log2(max(1, parts)))


def _candidates(work: Workload) -> Sequence[Timed]:
    if not work.code_bits:
        return DENSE
    if (work.has_offsets or work.has_code_fields) and work.m <= DECODED[0].schedule.tile[0]:
        return DECODED if work.code_bits == 4 else DECODED[:1]
    if not work.has_code_fields:
        return QUANTISED
    # These codes wait in registers, with a byte each.
    return [x._replace(schedule=_shallower(x.schedule)) for x in QUANTISED]


def _shallower(schedule: Schedule) -> Schedule:
    m, n, depth = schedule.tile
    deepest = _MOST_CODES_A_WAVE * schedule.wave_count // n
    return replace(schedule, tile=(m, n, min(depth, 1 << log2(deepest))), lds_buffers=2)


def _suits(schedule: Schedule, work: Workload, target: Target) -> bool:
    m, n, _ = schedule.tile
    # An operand whose rows lie across K needs them as long as a cache line.
    has_short_rows = len(schedule.piece_offsets) > 1 or (not work.along_k[1] and n < _LINE)
    if has_short_rows and not all(work.along_k):
        return False
    accumulators = m * n // (math.prod(schedule.waves) * target.wave_size)
    if work.multiplier.scaling is Scaling.ACCUMULATOR and accumulators > _MOST_SCALED_ACCUMULATORS:
        return False
    return lds_bytes(schedule, work, target) <= target.lds_bytes


def _cycles(timed: Timed, work: Workload, target: Target) -> float:
    """Of the compute unit that gets the most workgroups."""
    schedule, (_, n, depth) = timed.schedule, timed.schedule.tile
    lds = lds_bytes(schedule, work, target) + _RESERVED_LDS
    resident = min(len(timed.cycles), (target.lds_bytes + _RESERVED_LDS) // lds)
    workgroups = work.rounds(schedule, target)
    full, rest = divmod(workgroups, resident)
    cycles: float = full * timed.cycles[resident - 1] + (timed.cycles[rest - 1] if rest else 0)
    if work.code_bits and work.block_bits < _LONG_BLOCK_BITS:
        # The fewer waves a SIMD has, the less of that work is hidden.
        exposed = (
            ceil_div(workgroups, resident) * target.simds_per_compute_unit / schedule.wave_count
        )
        cycles += (workgroups + exposed) * n * _CYCLES_OF_SHORT_BLOCKS
    return cycles * (ceil_div(work.k, depth) * depth + _K_OF_THE_ENDS) / _TIMED_K
