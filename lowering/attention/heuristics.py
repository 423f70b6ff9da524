"""The default schedule of attention.

It does not depend on the number of keys, except for whether they are split. So a cache that grows
needs at most three kernels: one that does not split them, one that does, and the combining one.
"""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.schedule import INSTRUCTION_SIZE, AttentionSchedule

MAX_DECODED_QUERIES = 16
LEAST_KEYS_A_SPLIT = 128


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


def default_schedule(work: Workload, target: Target) -> AttentionSchedule:
    is_decoding = work.queries <= MAX_DECODED_QUERIES
    group = work.heads // work.kv_heads if is_decoding and work.can_pack_heads else 1
    rows, width = work.queries * group, max(work.d, work.dv)
    if is_decoding:
        waves = next((x for x in (1, 2) if rows <= x * INSTRUCTION_SIZE), 4)
        tile = waves * INSTRUCTION_SIZE, 32 if target.copies_to_lds else 16
    else:
        waves, tile = (8, (128, 64)) if width <= 128 else (4, (64, 32))
    tiles = work.batch * work.heads // group * -(-rows // tile[0])
    wanted = target.compute_units * max(1, 4 // waves)
    is_split = 2 * tiles <= wanted and work.keys > LEAST_KEYS_A_SPLIT
    return AttentionSchedule(
        tile,
        waves,
        lds_buffers=2 if target.copies_to_lds else 1,
        packs_heads=group > 1,
        workgroups=wanted if is_split else 0,
    )
