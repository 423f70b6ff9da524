"""One GEMM, as the tuner's search sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

import numpy as np

from mxir.compiler.analysis.cards import Card
from mxir.compiler.analysis.demand import OpDemand
from mxir.compiler.analysis.report import Report
from mxir.compiler.analysis.roofline import Bound
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.heuristics import choose_schedule
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm import tuning_space as space
from mxir.ops.gemm.cases import check_on_random_data, make_valid, with_memory
from mxir.ops.gemm.checking import Checker, fill_randomly
from mxir.ops.gemm.demand import Demand, Sizes
from mxir.ops.gemm.kernels import compile_spec
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.problem import PRODUCT_OPERANDS, describe
from mxir.ops.gemm.scheduling import specs_for
from mxir.ops.gemm.tuning_file import GEMMS, Key
from mxir.tuning.builds import Build, BuildOf
from mxir.tuning.file import Section
from mxir.tuning.search import Move


class GemmSpace:
    section: ClassVar[Section] = GEMMS

    def __init__(self, operands: Operands, target: Target, card: Card) -> None:
        self._operands, self._target, self._card = operands, target, card
        self._problem = describe(operands, target)
        a, b = (max(map(abs, x.strides[-2:])) for x in (operands.a, operands.b))
        self._sizes = Sizes(operands.batch, operands.m, operands.n, operands.k, (a, b))

    def starting_points(self) -> list[Schedule]:
        default = choose_schedule(self._problem.workload(self._operands), self._target)
        return space.starting_points(default, self._sizes)

    def builder(self, schedule: Schedule) -> Build:
        first = specs_for(self._operands, self._target, schedule)[0]
        return BuildOf(compile_spec, first)

    def demand(self, schedule: Schedule, report: Report) -> OpDemand | None:
        return report.demand

    def bound(self, demand: Demand) -> Bound:
        return demand.bound_for(self._sizes, self._target, self._card)

    def moves(self, ranked: Sequence[Demand], tried: set[Schedule]) -> list[list[Move]]:
        """Other tilings, and one field changed, from the best GEMV and the best matrix kernel."""
        leaders = {space.is_gemv(x.schedule): x for x in reversed(ranked)}.values()
        seen = {(x.tile, x.waves) for x in tried}
        tilings = [
            self._estimates(known, space.forms_of(tiling, self._sizes, self._target))
            for known in leaders
            for tiling in space.tilings(known, self._sizes)
            if (tiling.tile, tiling.waves) not in seen
        ]
        variations = [
            self._estimates(known, [variation])
            for known in leaders
            for variation in space.variations(known.schedule, self._target)
        ]
        return [tilings, variations]

    def _estimates(self, known: Demand, schedules: Iterable[Schedule]) -> Move:
        bits = self._problem.accumulator.bits
        return filter(None, (space.estimate(known, x, self._target, bits) for x in schedules))

    def key(self) -> Key:
        return Key.of(self._operands, self._problem)

    def stopwatch(self, gpu: Gpu) -> Callable[[Schedule], float]:
        return stopwatch(self._operands, self._target, gpu)

    def wrong_elements(self, schedule: Schedule, device: Checker) -> int:
        operands = with_memory(self._operands)
        return check_on_random_data(operands, self._target, device, schedule)[1].wrong_elements


def stopwatch(layouts: Operands, target: Target, gpu: Gpu) -> Callable[[Schedule], float]:
    """The data are random, since a chip that multiplies zeros draws less power and runs faster."""
    operands, generator = with_memory(layouts), np.random.default_rng(0)
    inputs = operands.inputs().items()
    parts = [(name, x) for name, x in inputs if name.partition(".")[0] in PRODUCT_OPERANDS]
    for _, array in parts:
        fill_randomly(array, generator)
    make_valid(operands, parts)
    return lambda schedule: Plan(operands, target, gpu, schedule).time(operands)
