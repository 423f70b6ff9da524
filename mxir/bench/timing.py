"""Checking and timing the calls of one contender.

As in a model, no call finds its weights in a cache: each has a copy of its own. The calls are one
graph, so the host's time is not counted.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxir.bench.problem import Array, Contender, Setting, Trial

BYTES_OF_COPIES = 512 << 20  # twice the largest cache, the MI300X's
MOST_CALLS = 256  # in a graph
REPLAYS = 9

# A graph does at least this much work, so that its own launch does not show.
_LEAST_BYTES, _FLOPS_OF_A_BYTE = 2 << 30, 128


@dataclass(frozen=True)
class Measurement:
    microseconds: float | None = None  # of a call, if all is well
    error: float | None = None
    failure: str | None = None
    spread: float | None = None  # from the fastest replay to the slowest, over their median
    calls: int = 0  # in the graph
    may_be_cached: bool = False  # the weights are too small for their copies to exceed the caches


def measure(contender: Contender, problems: Sequence[Any], setting: Setting) -> list[Measurement]:
    """The problems share their weights."""
    size = problems[0].streamed_bytes
    copies = min(math.ceil(BYTES_OF_COPIES / size), MOST_CALLS)
    trial_of, measurements = contender.hold(problems[0], copies, setting), []
    for problem in problems:
        rounds = math.ceil(_LEAST_BYTES / copies / max(size, problem.flops / _FLOPS_OF_A_BYTE))
        calls = copies * min(rounds, MOST_CALLS // copies)
        may_be_cached = copies * size < BYTES_OF_COPIES
        trial, is_peer = trial_of(problem), contender.name != "mxir"
        measurements.append(_measured(trial, calls, may_be_cached, is_peer, setting))
    return measurements


def _measured(
    trial: Trial, calls: int, may_be_cached: bool, is_peer: bool, setting: Setting
) -> Measurement:
    """Only mxir promises the same bits in every call."""
    trial.call(0)
    first = trial.results[0]()
    error, is_right = trial.check(first)
    if not is_right:
        return Measurement(error=error, failure="differs from the reference")
    with trial.capture(lambda: [trial.call(number) for number in range(calls)]) as replay:
        seconds = setting.gpu.time(replay, REPLAYS, setting.stream)
    results = (download() for download in trial.results[:calls])
    if not all(_same_bits(x, first) or (is_peer and trial.check(x).is_right) for x in results):
        return Measurement(error=error, failure="gives other bits when it is repeated")
    if not (median := statistics.median(seconds)) > 0:
        return Measurement(error=error, failure="the GPU's events give it no time")
    spread = (max(seconds) - min(seconds)) / median
    return Measurement(1e6 * median / calls, error, None, spread, calls, may_be_cached)


def _same_bits(x: Array, y: Array) -> bool:
    if x.dtype.kind == "c":
        return _same_bits(x.real, y.real) and _same_bits(x.imag, y.imag)
    return np.array_equal(x.view(f"u{x.itemsize}"), y.view(f"u{y.itemsize}"))
