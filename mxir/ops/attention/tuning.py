"""One attention, as the tuner's search sees it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from mxir.compiler.analysis.cards import Card
from mxir.compiler.analysis.report import Report
from mxir.compiler.analysis.roofline import Bound
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.schedule import INSTRUCTION_SIZE, AttentionSchedule
from mxir.ops.attention import checking
from mxir.ops.attention.cases import Case
from mxir.ops.attention.demand import Demand
from mxir.ops.attention.kernels import compile_spec
from mxir.ops.attention.plans import AttentionPlan
from mxir.ops.attention.specs import as_compiled, specs_for, workload_of
from mxir.ops.attention.tuning_file import ATTENTIONS, Key
from mxir.tuning.builds import Build, BuildOf
from mxir.tuning.file import Section
from mxir.tuning.search import Move

_KEYS, _WAVES, _ROWS_OF_A_WAVE = (16, 32, 64, 128), (1, 2, 4, 8), (16, 32)
_WORKGROUPS_OF_A_UNIT = (0, 1, 2, 4, 8, 16)


class AttentionSpace:
    section: ClassVar[Section] = ATTENTIONS

    def __init__(self, case: Case, target: Target, card: Card) -> None:
        self._stated, self._operands = case.stated, case.operands
        self._target, self._card = target, card

    def key(self) -> Key:
        return Key.of(self._operands, self._target)

    def stopwatch(self, gpu: Gpu) -> Callable[[AttentionSchedule], float]:
        operands = self._stated.random()
        return lambda schedule: AttentionPlan(operands, self._target, gpu, schedule).time(operands)

    def wrong_elements(self, schedule: AttentionSchedule, device: Simulator | Gpu) -> int:
        plan = AttentionPlan(self._operands, self._target, device, schedule)
        return checking.check(plan, self._stated, checking.SHORT_RUN_LIMIT).wrong_elements

    def starting_points(self) -> list[AttentionSchedule]:
        return [specs_for(self._operands, self._target)[0].schedule]

    def builder(self, schedule: AttentionSchedule) -> Build:
        return BuildOf(
            compile_spec, as_compiled(specs_for(self._operands, self._target, schedule)[0])
        )

    def demand(self, schedule: AttentionSchedule, report: Report) -> Demand | None:
        return Demand.of(schedule, report, self._operands)

    def bound(self, demand: Demand) -> Bound:
        return demand.bound(self._target, self._card, self._operands)

    def moves(self, ranked: Sequence[Demand], tried: set[AttentionSchedule]) -> list[list[Move]]:
        """Other tilings of the best kernel, and one of its other fields changed."""
        best = ranked[0]
        kinds = self._tilings(best.schedule), self._variations(best.schedule)
        return [[self._estimate(best, changes) for changes in kind] for kind in kinds]

    def _tilings(self, like: AttentionSchedule) -> Iterator[dict[str, Any]]:
        x = workload_of(self._operands)
        needed = x.queries * (x.heads // x.kv_heads if like.packs_heads else 1)
        for waves, rows, keys in itertools.product(_WAVES, _ROWS_OF_A_WAVE, _KEYS):
            if waves * rows < 2 * max(needed, INSTRUCTION_SIZE):
                yield {"tile": (waves * rows, keys), "waves": waves}

    def _variations(self, like: AttentionSchedule) -> Iterator[dict[str, Any]]:
        x = workload_of(self._operands)
        choices: dict[str, list[Any]] = {
            "workgroups": [count * self._target.compute_units for count in _WORKGROUPS_OF_A_UNIT],
            "lds_buffers": [1, 2, 3],
            "prefetch": [False, True],
            "packs_heads": [False, x.can_pack_heads and x.heads > x.kv_heads],
        }
        for name, values in choices.items():
            yield from ({name: value} for value in values if value != getattr(like, name))

    def _estimate(self, known: Demand, changes: dict[str, Any]) -> Iterator[Demand]:
        """The counts of a compiled kernel, scaled. Nothing, if the schedule cannot be."""
        with contextlib.suppress(Error):
            old, new = known.schedule, replace(known.schedule, **changes)
            keys = new.tile[1] / old.tile[1]
            loads = keys * old.waves / new.waves
            work = math.prod(new.tile) / math.prod(old.tile) * old.waves / new.waves
            step = replace(
                known.step,
                matrix_cycles=known.step.matrix_cycles * work,
                vector_instructions=known.step.vector_instructions * min(work, max(work / keys, 1)),
                other_instructions=known.step.other_instructions * min(work, keys),
                lds_bytes=known.step.lds_bytes * keys,
                loaded_bytes=known.step.loaded_bytes * loads,
                scratch_accesses=0,
                covered=new.prefetch * max(1, known.step.covered),
            )
            lds_bytes = round(known.footprint.lds_bytes * keys * new.lds_buffers / old.lds_buffers)
            footprint = replace(known.footprint, waves=new.waves, spills=0, lds_bytes=lds_bytes)
            if lds_bytes <= self._target.lds_bytes:
                yield Demand(new, step, footprint)
