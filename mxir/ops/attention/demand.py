"""Attention's side of the roofline model: from a kernel's counts and a problem to a `Work`."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mxir.compiler.analysis.cards import Card
from mxir.compiler.analysis.demand import Footprint, Step
from mxir.compiler.analysis.report import Report
from mxir.compiler.analysis.roofline import Bound, Stream, Work, bound_of
from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.heuristics import LEAST_KEYS_A_SPLIT
from mxir.lowering.attention.schedule import AttentionSchedule
from mxir.ops.attention.operands import Operands
from mxir.ops.attention.specs import workload_of

_F32_BYTES = 4


@dataclass(frozen=True)
class Demand:
    schedule: AttentionSchedule
    step: Step  # for one block of keys that needs no mask
    footprint: Footprint

    @classmethod
    def of(cls, schedule: AttentionSchedule, report: Report, operands: Operands) -> Demand | None:
        if not (usage := report.usage):
            return None
        # Heads are padded to whole instructions, which must not count as unrolling.
        width = sum(-(-x.shape[3] // 16) * 16 for x in (operands.k, operands.v))
        products = math.prod(schedule.tile) * width / schedule.waves
        step = usage.step(products, schedule.lds_buffers - 1, schedule.prefetch)
        return cls(schedule, step, usage.footprint)

    def bound(self, target: Target, card: Card, /, operands: Operands) -> Bound:
        """Every sequence is taken to be full, and K and V to come from memory once."""
        x, (rows, keys), size = workload_of(operands), self.schedule.tile, operands.q.itemsize
        group = x.heads // x.kv_heads if self.schedule.packs_heads else 1
        tiles = x.batch * x.heads // group * -(-x.queries * group // rows)
        splits = max(1, min(self.schedule.workgroups // tiles, -(-x.keys // LEAST_KEYS_A_SPLIT)))
        seen, own = float(operands.keys), min(x.queries, max(1, rows // group))
        if operands.options.causal:
            seen = max(seen / 2, seen - (x.queries - own) / 2)
            seen = min(seen, (operands.options.window or seen) + own)
        results = x.batch * x.heads * x.queries * x.dv
        partial = splits * results * _F32_BYTES * bool(self.schedule.workgroups)
        cached = x.batch * x.kv_heads * x.keys * (x.d + x.dv)
        work = Work(
            workgroups=tiles * splits,
            iterations=max(1, math.ceil(seen / splits / keys)),
            accumulator=rows * x.dv,
            streams=tuple(Stream(keys * d * size, d * size, d * size, None) for d in (x.d, x.dv)),
            memory_bytes=(operands.q.size + cached) * size + (partial or results * size),
            lds_buffers=self.schedule.lds_buffers,
            second_kernel_bytes=partial and partial + results * size,
        )
        return bound_of(work, self.step, self.footprint, target, card)
