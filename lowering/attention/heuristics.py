"""The default schedule of attention.

It does not depend on the number of keys, except for whether they are split. So a cache that grows
needs at most three kernels: one that does not split them, one that does, and the combining one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mxir.dialects.hardware.instructions import CDNA5, RDNA3
from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.schedule import INSTRUCTION_SIZE, AttentionSchedule

MAX_DECODED_QUERIES = 16
LEAST_KEYS_A_SPLIT = 128

_WAVES = 4
_FILLED = 0.7  # with workgroups for this share of the chip, a split costs more than it gains
_ELEMENT_BYTES = 2


@dataclass(frozen=True)
class Workload:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int  # the most that a workgroup can see
    d: int
    dv: int
    can_pack_heads: bool = True
    page_size: int | None = None
    has_full_mask: bool = False  # it differs between queries, so it takes a tile of registers
    is_plain: bool = True  # it has no lengths, mask or soft cap, which each take some registers
    is_aligned: bool = True  # K and V can be loaded 16 bytes at a time

    @property
    def width(self) -> int:
        """The larger head size, as a power of two from 64."""
        return max(64, 1 << (max(self.d, self.dv) - 1).bit_length())


def default_schedule(work: Workload, target: Target) -> AttentionSchedule:
    is_decoding = work.queries <= MAX_DECODED_QUERIES
    group = work.heads // work.kv_heads if is_decoding and work.can_pack_heads else 1
    rows = work.queries * group
    schedule = _for_few_rows(work, rows, target) if rows <= 64 else _for_many_rows(work, target)
    schedule = replace(schedule, packs_heads=group > 1)
    if not work.is_aligned:  # narrow loads would take all the registers
        schedule = replace(schedule, tile=(schedule.tile[0], INSTRUCTION_SIZE), prefetch=False)
    elif target.copies_to_lds:
        schedule = replace(schedule, lds_buffers=_buffers(work, schedule, target))

    filling = target.compute_units * max(1, _WAVES // schedule.waves)
    if _tiles(work, schedule) >= _FILLED * filling or work.keys <= LEAST_KEYS_A_SPLIT:
        return schedule
    return replace(schedule, workgroups=filling * (2 if schedule.waves > 1 else 1))


def combining(work: Workload, schedule: AttentionSchedule) -> tuple[tuple[int, int], int]:
    """The second kernel's tile of splits by columns, and its waves. Few splits leave many rows."""
    most_splits = schedule.workgroups // _tiles(work, schedule)
    if most_splits > 16:
        return (64, 32), _WAVES
    return ((16, 128), _WAVES) if most_splits > 8 else ((8, 128), 1)


def rescales_first(dv: int, target: Target) -> bool:
    """That takes more registers, which with wide heads would halve the waves on an Instinct."""
    return dv <= 64 or target.wave_size < 64


def spreads_totals(schedule: AttentionSchedule, target: Target) -> bool:
    """Only in NVIDIA's layout do 16 columns of totals take a lane few enough registers."""
    has_whole_rows = schedule.tile[0] >= INSTRUCTION_SIZE * schedule.waves
    return has_whole_rows and target.generation.kind == "mma"


def _tiles(work: Workload, schedule: AttentionSchedule) -> int:
    group = work.heads // work.kv_heads if schedule.packs_heads else 1
    return max(1, work.batch * work.heads // group * -(-work.queries * group // schedule.tile[0]))


def _for_few_rows(work: Workload, rows: int, target: Target) -> AttentionSchedule:
    """Memory bounds these, so a workgroup should have many bytes on their way."""
    height = max(INSTRUCTION_SIZE, 1 << (rows - 1).bit_length())
    keys = 64 if work.width <= 128 else 32
    if height == INSTRUCTION_SIZE and (work.page_size or keys) >= keys:
        return AttentionSchedule((height, keys), _WAVES)  # the waves share out the keys
    waves = height // INSTRUCTION_SIZE
    is_roomy = target.copies_to_lds and work.width <= 128
    is_cramped = not target.copies_to_lds and work.width > 128 * waves
    return AttentionSchedule((height, 32 if is_roomy else 16), waves, prefetch=not is_cramped)


def _for_many_rows(work: Workload, target: Target) -> AttentionSchedule:
    """Registers bound these. Each read of K or V from LDS should serve as many rows as they allow,
    and an iteration should take as many keys as then fit."""
    if work.width > 128:
        keys = 32 if target.wave_size == 64 or target.generation == CDNA5 else 16
        return AttentionSchedule((64, keys), _WAVES)
    if target.copies_to_lds or target.wave_size == 64:
        waves, scores = _WAVES, 8192 if target.copies_to_lds and target.wave_size == 64 else 4096
    elif target.generation == RDNA3:  # both halves of a wave hold each operand
        waves, scores = 2 * _WAVES, 4096 if work.is_plain or work.d <= 96 else 2048
    else:
        waves, scores = 2 * _WAVES, 8192
    keys = scores // work.width
    return AttentionSchedule((128, max(16, keys // 4) if work.has_full_mask else keys), waves)


def _buffers(work: Workload, schedule: AttentionSchedule, target: Target) -> int:
    """As many as the chip can use, while two workgroups share a compute unit."""
    rows, keys = schedule.tile
    row_bytes = work.width * _ELEMENT_BYTES
    room = target.lds_bytes * schedule.waves // (2 * _WAVES) - rows * row_bytes
    return max(2, min(target.lds_buffers, room // (2 * keys * row_bytes)))
