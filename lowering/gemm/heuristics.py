"""The schedule that a problem gets when its user names none."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import replace

from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.layout import log2
from mxir.dialects.types import MAX_SIZE
from mxir.lowering.gemm.multiplier import Scaling
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule, ceil_div
from mxir.lowering.gemm.streaming import can_stream, streaming_schedule
from mxir.lowering.gemm.workload import LEAST_COST_OF_A_LOAD, MAX_SPLIT, Workload, lds_bytes

Tiling = tuple[tuple[int, int], tuple[int, int]]  # the tile's M and N, and the waves along them

# From the most reuse to the most workgroups.
_MATRIX_TILINGS: list[Tiling] = [((256, 256), (2, 4)), ((256, 128), (4, 2)), ((128, 64), (2, 2))]
# For the few rows of tiles in which a power of two would waste up to half of its work.
_UNEVEN_TILINGS: list[Tiling] = [((192, 128), (2, 4)), ((96, 64), (2, 2))]
_MOST_UNEVEN_ROWS = 384
# Scales and products take registers too.
_SCALING_TILINGS: list[Tiling] = [((256, 128), (4, 2)), ((128, 128), (2, 4))]
_VECTOR_TILINGS: list[Tiling] = [((128, 128), (4, 2))]
_UNALIGNED_TILINGS: list[Tiling] = [((128, 256), (4, 4)), ((128, 128), (2, 4))]
_SMALL_SIDE = 64
_LOADED_BITS_A_CYCLE = 512  # by a compute unit

_LINE_BITS = 1024  # of the cache
_STAGGER = 32
_LEAST_K_OF_A_STAGGER = 1024  # shorter rows of 16 bits are less than 2048 bytes apart
_LEAST_K_OF_A_SPLIT = 512  # a shorter part would not pay for its way through the workspace

# Any M is planned for as the next of these, or else as the last. So they bound the ranges of M that
# the schedules serve.
_ENDS_OF_M = (
    1,
    8,
    16,
    24,
    *range(32, 160, 16),
    *range(160, 1024, 32),
    *range(1024, 32768 + 1, 128),
)

SUMMING_SCHEDULE = Schedule(tile=(16, 64, 16), waves=(1, 4))
"""For the kernel that adds up the parts of a split."""


def choose_schedule(work: Workload, target: Target) -> Schedule:
    end = _ENDS_OF_M[min(bisect.bisect_left(_ENDS_OF_M, work.m), len(_ENDS_OF_M) - 1)]
    return _choose(replace(work, m=end), target)


def schedules_by_m(work: Workload, target: Target) -> list[tuple[range, Schedule]]:
    """Each schedule that `work` gets with some M in place of its own, and the M that it serves."""
    served: list[tuple[range, Schedule]] = []
    for schedule, ends in itertools.groupby(
        _ENDS_OF_M, lambda m: _choose(replace(work, m=m), target)
    ):
        last = max(ends)
        first = served[-1][0].stop if served else 1
        served.append((range(first, (MAX_SIZE if last == _ENDS_OF_M[-1] else last) + 1), schedule))
    return served


def _choose(work: Workload, target: Target) -> Schedule:
    if can_stream(work, target):
        return streaming_schedule(work, target)
    small = _fitted(_small_schedule(work), work, target)
    schedule = _large_schedule(work, target) or _split(small, work, target)
    is_long = work.k // schedule.split_k >= _LEAST_K_OF_A_STAGGER and schedule.tile[0] > 1
    # That layout is reported to suffer most, and only there does a stagger cost next to nothing.
    staggers = is_long and target.staggers and all(work.along_k)
    return replace(schedule, stagger=_STAGGER) if staggers else schedule


def _simds(target: Target) -> int:
    return target.compute_units * target.simds_per_compute_unit


def _large_schedule(work: Workload, target: Target) -> Schedule | None:
    """The cheapest of the large tiles that the problem fills, and that keep the chip busy."""
    tilings = [
        _fitted(Schedule((*tile, _depth(work)), waves, dies=target.dies), work, target)
        for tile, waves in _large_tilings(work, target)
        if 2 * work.m > tile[0] and 2 * work.n > tile[1]
    ]
    busy = [x for x in tilings if work.workgroups(x) * x.wave_count >= 1.5 * _simds(target)]
    if not busy:
        return None
    best = min(busy, key=lambda x: work.cost(x, target, _cost_of_a_load(work, target)))
    return _sparing_lds(best, work, target)


def _split(schedule: Schedule, work: Workload, target: Target) -> Schedule:
    """Along a long K, if the chip would have too few waves."""
    simds, (m, n, depth) = _simds(target), schedule.tile
    # A skinny problem is bound by memory, and needs every wave that it can get to keep that busy.
    is_skinny, waves = m <= INSTRUCTION_SIZE, work.workgroups(schedule) * schedule.wave_count
    if waves > (2 * simds - 1 if is_skinny else simds):
        return schedule
    # Counted for one row of tiles, so that problems which differ only in M share their kernels.
    in_a_row = max(1, replace(work, m=1).workgroups(schedule) * schedule.wave_count)
    useful = 2 * ceil_div(2 * simds, in_a_row) - 1
    parts = 1 << log2(max(1, min(useful, work.k // _LEAST_K_OF_A_SPLIT, MAX_SPLIT)))
    # Quantised weights take so little time that a second launch would count.
    if is_skinny and work.code_bits and parts > 1 and waves >= simds:
        how = work.multiplier
        can_share_k = how.scaling is Scaling.OPERANDS or work.keeps_codes_packed
        if m == 1 or not (how.uses_matrix_cores and can_share_k):
            return schedule
        columns = min(n, 2 * INSTRUCTION_SIZE)
        shared = Schedule((m, columns, 2 * depth), (1, columns // INSTRUCTION_SIZE), k_waves=2)
        return _fitted(shared, work, target)
    return replace(schedule, split_k=parts)


def _sparing_lds(schedule: Schedule, work: Workload, target: Target) -> Schedule:
    """Scaled instructions outrun LDS. Where one wave may take all of a SIMD's registers, four
    large waves read less of it than eight.
    """
    is_scaled = work.multiplier.scaling is Scaling.INSTRUCTION
    has_room = target.max_vgprs >= 1024 and not work.has_register_pressure
    # Such waves unroll so far that more work would pass the limit on a module's tile ops.
    is_short = schedule.tile[2] == _least_depth(work) and not work.has_activation
    return replace(schedule, waves=(2, 2)) if is_scaled and has_room and is_short else schedule


def _cost_of_a_load(work: Workload, target: Target) -> float:
    """Of one element of A or B, in multiply-adds."""
    row = work.multiplier.instruction
    rate = math.prod(row.shape) / row.cycles * target.simds_per_compute_unit if row else 0
    return max(LEAST_COST_OF_A_LOAD, rate * work.stored_bits / _LOADED_BITS_A_CYCLE)


def _large_tilings(work: Workload, target: Target) -> list[Tiling]:
    """Narrow loads need a register for each element, and leave too few for a large tile unless it
    is shallow and they share their addresses."""
    how = work.multiplier
    if not work.has_wide_loads:
        return _UNALIGNED_TILINGS if work.has_unaligned_rows and target.predicates_loads else []
    if not how.uses_matrix_cores:
        return _VECTOR_TILINGS if work.products * how.accumulator.bits <= 32 else []
    if how.scaling is Scaling.ACCUMULATOR:
        has_room = (
            work.is_weight_only and work.has_unshared_lanes and not work.has_register_pressure
        )
        return _SCALING_TILINGS if has_room else _SCALING_TILINGS[1:]
    # The accumulator may take half of the registers that leave room for two waves on a SIMD.
    bits_a_wave = 32 * target.wave_size * min(target.max_vgprs, target.vgprs_per_simd // 2) // 2
    bits_a_wave //= 1 + work.has_register_pressure
    is_uneven = work.m <= _MOST_UNEVEN_ROWS and all(work.along_k)
    return [
        (tile, waves)
        for tile, waves in _MATRIX_TILINGS + _UNEVEN_TILINGS * is_uneven
        if math.prod(tile) * work.products * how.accumulator.bits <= math.prod(waves) * bits_a_wave
    ]


def _fitted(schedule: Schedule, work: Workload, target: Target) -> Schedule:
    """As deep as LDS allows, and then with as many buffers."""
    m, n, depth = schedule.tile
    if m == 1:
        return schedule
    while (
        lds_bytes(schedule, work, target) > target.lds_bytes
        and depth > _least_depth(work) * schedule.k_waves
    ):
        schedule = replace(schedule, tile=(m, n, depth := depth // 2))
    # Two iterations of a skinny tile keep enough in flight, and leave room for more workgroups.
    is_skinny = m <= INSTRUCTION_SIZE and n <= _SMALL_SIDE
    most = min(target.lds_buffers, 2) if is_skinny else target.lds_buffers
    rings = (replace(schedule, lds_buffers=count) for count in range(most, 1, -1))
    return next((x for x in rings if lds_bytes(x, work, target) <= target.lds_bytes), schedule)


def _small_schedule(work: Workload) -> Schedule:
    how = work.multiplier
    if work.m == 1 and work.is_weight_only and work.has_wide_loads:
        # Prefetching would spend an instruction on moving each register; more waves do as well.
        return Schedule((1, 32, 512), waves=(1, 4), prefetch=0)
    largest = _SMALL_SIDE // (2 if work.products * how.accumulator.bits > 64 else 1)
    m, n = (next((side for side in (16, 32) if size <= side), largest) for size in (work.m, work.n))
    if min(m, n) > INSTRUCTION_SIZE:
        return Schedule((m, n, _depth(work)), waves=(2, 2))
    waves = (m // INSTRUCTION_SIZE, n // INSTRUCTION_SIZE)
    if not work.code_bits or not work.has_wide_loads or how.scaling is Scaling.INSTRUCTION:
        # A skinny problem is bound by memory, so each iteration keeps twice as much in flight.
        return Schedule((m, n, _depth(work) * (1 + work.has_wide_loads)), waves)

    line_of_codes = 1 << log2(_LINE_BITS // work.code_bits)
    depth = min(line_of_codes, 4096 // how.a.bits)
    if not work.keeps_codes_packed:
        n = min(n, 32)  # the weights lie in LDS widened
        return Schedule((m, n, depth), (waves[0], n // INSTRUCTION_SIZE))
    return Schedule((m, n, depth), waves)


def _least_depth(work: Workload) -> int:
    instruction = work.multiplier.instruction
    return max(INSTRUCTION_SIZE, instruction.k if instruction else 0)


def _depth(work: Workload) -> int:
    how = work.multiplier
    row_bits = _LINE_BITS if how.uses_matrix_cores else _LINE_BITS // 2
    depth = 1 << log2(row_bits // max(work.stored_bits, how.a.bits, how.b.bits))
    return max(_least_depth(work), depth if work.has_wide_loads else min(depth, 32))
