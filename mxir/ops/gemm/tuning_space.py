"""The schedules worth trying, and what each would probably ask of the chip if it were compiled."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from mxir.compiler.analysis.demand import Footprint, Step
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.ops.gemm.demand import Demand, Sizes

_SIDES = (16, 32, 48, 64, 96, 128, 192, 256, 512)
_DEPTHS = (16, 32, 64, 128, 256, 512)
_GEMV_SIDES, _GEMV_DEPTHS = (4, 8, 16, 32, 64), (256, 512, 1024, 2048)
_WAVES = (1, 2, 4, 8)
_MOST_WAVES = 16
_SPLITS = (1, 2, 3, 4, 6, 8, 16, 32)
_LEAST_ROW_BITS = 512  # a shorter row of a tile wastes cache lines, which the model cannot see
_SPARE_VGPRS = 48  # for addresses, and the operands of a few instructions


def is_gemv(schedule: Schedule) -> bool:
    """Such kernels use no matrix instruction, and say little about those that do."""
    return schedule.tile[0] == 1


def starting_points(default: Schedule, sizes: Sizes) -> list[Schedule]:
    """One of each kind that might suit the problem."""
    if sizes.m > 1:
        return [default]
    other = Schedule((16, 64, 128), (1, 4)) if is_gemv(default) else Schedule((1, 32, 512), (1, 4))
    return [default, other]


def tilings(known: Demand, sizes: Sizes) -> Iterator[Schedule]:
    """Other tiles and waves. No tile is twice as large as the problem needs."""

    def up_to(size: int, sides: tuple[int, ...]) -> list[int]:
        return [side for side in sides if side < 2 * size or side == sides[0]]

    like, bits = known.schedule, max(known.values.a, known.values.b)
    depths = tuple(depth for depth in _DEPTHS if depth * bits >= _LEAST_ROW_BITS)
    axes = ((1,), _GEMV_SIDES, _GEMV_DEPTHS) if is_gemv(like) else (_SIDES, _SIDES, depths)
    least = 1 if is_gemv(like) else INSTRUCTION_SIZE
    for tile in itertools.product(*map(up_to, (sizes.m, sizes.n, sizes.k), axes)):
        for waves in itertools.product(_WAVES, _WAVES):
            is_filled = tile[0] >= least * waves[0] and tile[1] >= least * waves[1]
            # Where waves share out K, those that M and N can spare join them.
            k_waves = max(1, like.wave_count // math.prod(waves)) if like.k_waves > 1 else 1
            if is_filled and math.prod(waves) <= _MOST_WAVES:
                with contextlib.suppress(Error):  # the other fields may rule it out
                    yield replace(like, tile=tile, waves=waves, k_waves=k_waves)


def forms_of(tiling: Schedule, sizes: Sizes, target: Target) -> Iterator[Schedule]:
    """With one LDS buffer too, and each split of K that helps and leaves a few iterations."""
    tiles = sizes.batch * math.prod(tiling.tile_counts(sizes.m, sizes.n))
    most = min(sizes.k // (4 * tiling.tile[2]), 16 * target.compute_units // tiles)
    for buffers in sorted({1, tiling.lds_buffers}, reverse=True):
        for parts in _SPLITS:
            if parts == 1 or parts <= most:
                with contextlib.suppress(Error):  # ping-pong needs its buffers
                    yield replace(tiling, lds_buffers=buffers, split_k=parts)


def variations(schedule: Schedule, target: Target) -> Iterator[Schedule]:
    """With one choice changed. A field not named here stays as it is."""
    choices: dict[str, Iterable[Any]] = {
        "stagger": (1, 8, 32),
        "cu_mode": (False, target.pairs_compute_units),
        "lds_buffers": (1,) if is_gemv(schedule) else range(1, max(3, target.lds_buffers) + 1),
        "ping_pong": (False,),
        "dies": (1, target.dies),
        "group_rows": (1, 4, 8, 16, 32),
        "split_k": _SPLITS,
        "prefetch": (0, 1),
        "direct_a": (False, not is_gemv(schedule) and schedule.waves[1] == 1),
        "direct_b": (False, not is_gemv(schedule) and schedule.waves[0] == 1),
    }
    for name, values in choices.items():
        for value in dict.fromkeys(values):
            with contextlib.suppress(Error):  # some fields rule each other out
                yield replace(schedule, **{name: value})
    if is_gemv(schedule):
        return
    m, n, depth = schedule.tile
    for k_waves in (schedule.k_waves // 2, schedule.k_waves * 2):
        if 0 < k_waves * math.prod(schedule.waves) <= _MOST_WAVES:
            tile = (m, n, depth // schedule.k_waves * k_waves)  # each wave keeps its share
            yield replace(schedule, tile=tile, k_waves=k_waves)
    if target.overlaps_vector_work and target.runtime == "hip":
        for tile in ((m, n, depth), (m, n, depth // 2)):  # a third buffer may not fit otherwise
            with contextlib.suppress(Error):
                yield replace(schedule, tile=tile, lds_buffers=3, prefetch=1, ping_pong=True)


def estimate(
    known: Demand, schedule: Schedule, target: Target, accumulator_bits: int
) -> Demand | None:
    """The counts of a compiled kernel, scaled optimistically. `None` if it cannot fit the chip."""
    old, new = (_Shares(known, x, target, accumulator_bits) for x in (known.schedule, schedule))
    lds_bytes = round(known.footprint.lds_bytes * _ratio(new.staged_bytes, old.staged_bytes))
    is_retiled = _distribution(schedule) != _distribution(known.schedule)
    vgprs = new.vgprs if is_retiled else known.footprint.vgprs
    waves = _wave_count(known, schedule)
    units = 2 if target.pairs_compute_units and not schedule.cu_mode else 1
    slots = target.waves_per_simd(vgprs) * target.simds_per_compute_unit * units
    is_launchable = waves <= slots and waves * target.wave_size <= target.max_workgroup_size
    if lds_bytes > target.lds_bytes or vgprs > target.max_vgprs or not is_launchable:
        return None
    if not is_retiled and _pipelining(schedule) == _pipelining(known.schedule):
        footprint = replace(known.footprint, compute_units=units)  # the loop is the same
        return replace(known, schedule=schedule, footprint=footprint)

    step, work, loads = known.step, new.products / old.products, new.loaded / old.loaded
    # Vector work goes with the products, or with what is loaded of A or of B.
    vector = min(work, new.of_a / old.of_a, new.of_b / old.of_b) if step.matrix_cycles else work
    scaled = Step(
        matrix_cycles=step.matrix_cycles * work,
        vector_instructions=step.vector_instructions * vector,
        other_instructions=step.other_instructions * min(work, loads),
        lds_bytes=step.lds_bytes * _ratio(new.through_lds, old.through_lds),
        conflict_cycles=0,
        loaded_bytes=step.loaded_bytes * loads,
        scratch_accesses=0,
        barriers=step.barriers and (1 if schedule.lds_buffers > 1 else 2),
        covered=schedule.prefetch * max(1, step.covered),
    )
    return Demand(schedule, known.values, scaled, Footprint(waves, vgprs, 0, lds_bytes, units))


def _wave_count(known: Demand, schedule: Schedule) -> int:
    """Scaled from the compiled kernel's, which may have more than its schedule names."""
    return known.footprint.waves * schedule.wave_count // known.schedule.wave_count


def _ratio(new: float, old: float) -> float:
    """A kernel whose operands skip LDS has no count to scale."""
    return new / old if old else 0


def _distribution(schedule: Schedule) -> tuple[object, ...]:
    return schedule.tile, schedule.waves, schedule.k_waves, schedule.direct_a, schedule.direct_b


def _pipelining(schedule: Schedule) -> tuple[int, ...]:
    return schedule.prefetch, schedule.lds_buffers, schedule.ping_pong


class _Shares:
    """What falls to one wave in one iteration. Only the ratios between two schedules matter."""

    def __init__(
        self, known: Demand, schedule: Schedule, target: Target, accumulator_bits: int
    ) -> None:
        (m, n, k), waves, values = schedule.tile, _wave_count(known, schedule), known.values
        self.products = m * n * k / waves
        self.of_a, self.of_b = m * k / waves, n * k / waves
        self.loaded = self.of_a * values.a + self.of_b * values.b
        staged = [(x, schedule.waves[i]) for i, x in enumerate((m, n)) if not schedule.is_direct(i)]
        self.staged_bytes = sum(side for side, _ in staged) * k * schedule.lds_buffers
        self.through_lds = sum(
            side * k / waves + side / along * k / schedule.k_waves for side, along in staged
        )

        accumulators = m * n * schedule.k_waves / waves
        bits = accumulators * accumulator_bits * values.products + self.loaded
        self.vgprs = round(bits / 32 / target.wave_size) + _SPARE_VGPRS
