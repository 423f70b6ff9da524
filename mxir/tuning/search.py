"""Compile the most promising schedules, a few at a time, until none is left that might win.

The promise of a schedule is what the roofline model says of counts that are scaled from the best
kernel so far. Which schedules there are, and how counts scale, is the op's to say.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from mxir.compiler.analysis.demand import OpDemand
from mxir.compiler.analysis.report import Report
from mxir.compiler.analysis.roofline import Bound
from mxir.compiler.clients import Schedule
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.support.records import Record
from mxir.tuning.builds import Build
from mxir.tuning.file import Section
from mxir.tuning.workers import Compiler

DEFAULT_TRIALS = 48

_OF_EACH_KIND = 4  # of move, in a round
_LEAST_GAIN = 1.02  # below this, a difference is noise in the clock or in the model
_DOUBT = 1.5  # a schedule that the model finds this much worse may still win against the clock

Move = Iterable[OpDemand]
"""The estimated demands of some schedules, of which a round tries at most the best."""


class Space(Protocol):
    """The schedules of one problem on one card."""

    section: ClassVar[Section]

    def key(self) -> Record:
        """Of its entry in the tuning file."""

    def stopwatch(self, gpu: Gpu) -> Callable[[Schedule], float]:
        """It gives the seconds of a call."""

    def wrong_elements(self, schedule: Schedule, device: Simulator | Gpu) -> int:
        """On random data, against the op's reference."""

    def starting_points(self) -> list[Schedule]:
        """The default first."""

    def builder(self, schedule: Schedule) -> Build: ...

    def demand(self, schedule: Schedule, report: Report) -> OpDemand | None: ...

    def bound(self, demand: Any) -> Bound: ...

    def moves(self, ranked: Sequence[Any], tried: set[Schedule]) -> Iterable[Iterable[Move]]:
        """By kind, from the demands of the compiled kernels, which come best first."""


@dataclass(frozen=True)
class Trial:
    demand: OpDemand
    bound: Bound
    seconds: float | None

    @property
    def schedule(self) -> Schedule:
        return self.demand.schedule

    @property
    def cost(self) -> float:
        return self.bound.cycles if self.seconds is None else self.seconds


@dataclass
class Search:
    space: Space
    compile: Compiler
    time: Callable[[Schedule], float] | None = None  # without it, the model ranks the schedules
    trials: list[Trial] = field(default_factory=list)  # the default first
    tried: set[Schedule] = field(default_factory=set)  # with those that were refused

    @property
    def default(self) -> Trial:
        return self.trials[0]

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.cost)

    @property
    def winner(self) -> Trial:
        return self.best if self.best.cost * _LEAST_GAIN < self.default.cost else self.default

    def rounds(self, limit: int = DEFAULT_TRIALS) -> Iterator[None]:
        """Try at most `limit` schedules, and yield after each round."""
        schedules = self.space.starting_points()
        # If the default is refused, the problem is at fault, and the user must see why.
        self.space.builder(schedules[0])()
        while schedules := schedules[: limit - len(self.tried)]:
            self._try(schedules)
            yield
            schedules = self._most_promising()

    def _try(self, schedules: list[Schedule]) -> None:
        self.tried.update(schedules)
        reports = list(self.compile([self.space.builder(schedule) for schedule in schedules]))
        for schedule, report in zip(schedules, reports, strict=True):
            if report and (demand := self.space.demand(schedule, report)):
                seconds = self.time(schedule) if self.time else None
                self.trials.append(Trial(demand, self.space.bound(demand), seconds))

    def _most_promising(self) -> list[Schedule]:
        ranked = [trial.demand for trial in sorted(self.trials, key=lambda trial: trial.cost)]
        lowest = min(trial.bound.cycles for trial in self.trials)
        cutoff = lowest * _DOUBT if self.time else lowest / _LEAST_GAIN
        chosen = []
        for moves in self.space.moves(ranked, self.tried):
            bests = sorted(filter(None, map(self._best_of, moves)), key=_promise)
            chosen += [x.schedule for x in bests if x.bound.cycles < cutoff][:_OF_EACH_KIND]
        return list(dict.fromkeys(chosen))

    def _best_of(self, move: Move) -> Trial | None:
        new = (x for x in move if x.schedule not in self.tried)
        return min((Trial(x, self.space.bound(x), None) for x in new), key=_promise, default=None)


def _promise(estimate: Trial) -> tuple[int, float]:
    """Between nearly equal cycles, the schedule that leaves more room to spare."""
    bound = estimate.bound
    return round(math.log(bound.cycles, _LEAST_GAIN)), bound.cycles * sum(bound.busy.values())
