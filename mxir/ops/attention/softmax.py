"""The online softmax, which takes a row's scores a block at a time.

A row keeps a `peak`, the `total` of its weights `exp(score - peak)`, and the `sums` of the values
times those weights. Any peak gives the same quotient, as long as nothing overflows. So it follows
the scores only once they pass it by a margin, and most blocks need not rescale the sums.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mxir import tile
from mxir.tile import Value

LOG2_E = math.log2(math.e)
LOWEST = float(np.finfo(np.float32).min)  # not -inf, so that two peaks never differ by NaN

_MARGIN_BITS = 8  # weights stay under 2^8, which f16 holds


class State(NamedTuple):
    peak: Value
    total: Value  # it may have several columns, which `settled` adds up
    sums: Sequence[Value]  # one tile for each part of the head

    def flat(self) -> tuple[Value, ...]:
        """As a loop carries it."""
        return self.peak, self.total, *self.sums

    @classmethod
    def from_flat(cls, values: Sequence[Value]) -> State:
        return cls(values[0], values[1], values[2:])

    def spread(self, width: int) -> State:
        """With so many columns of totals. Adding to those needs no exchange between lanes."""
        return self._replace(total=self.total.where(tile.iota((1, width), 1) == 0, 0))

    def settled(self) -> State:
        return self._replace(total=_folded(self.total, 1))

    def results(self) -> list[Value]:
        """Zeros for a row in which no key took part."""
        inverse = 1 / self.total
        return [(x * inverse).where(self.total != 0, 0) for x in self.sums]


@dataclass(frozen=True)
class Softmax:
    """With `is_binary`, peaks are logarithms to base 2, and a weight takes one FMA and one `exp2`.
    Scores to which a mask is added stay natural, since its lowest number would overflow."""

    is_binary: bool

    def weight(self, difference: Value) -> Value:
        return tile.exp2(difference) if self.is_binary else tile.exp(difference)

    def start(self, rows: int, widths: Sequence[int], sinks: Value | None) -> State:
        """A sink is a first key, whose value is zero."""
        sums = [tile.full((rows, width), 0, "f32") for width in widths]
        if sinks is None:
            return State(tile.full((rows, 1), LOWEST, "f32"), tile.full((rows, 1), 0, "f32"), sums)
        peak = (sinks * LOG2_E if self.is_binary else sinks).maximum(LOWEST)
        return State(peak, tile.full((rows, 1), 1, "f32").where(sinks != -math.inf, 0), sums)

    def rebased(self, state: State, peak: Value) -> State:
        decay = self.weight(state.peak - peak)
        return State(peak, state.total * decay, [x * decay for x in state.sums])

    def advance(
        self, state: State, scores: Sequence[Value], factor: Value | None, rescales_first: bool
    ) -> tuple[State, list[Value]]:
        """The state with these `scores` times `factor` in its total, and their weights.

        With `rescales_first`, no branch parts the weights from the next dot, so the two overlap.
        """

        def scaled(x: Value) -> Value:
            return x if factor is None else x * factor

        def rescaled(peak: Value, has_grown: Value) -> list[Value]:
            pairs = zip(self.rebased(state, peak).flat()[1:], state.flat()[1:], strict=True)
            return [new.where(has_grown, old, rarely=True) for new, old in pairs]

        highest = scaled(functools.reduce(Value.maxnum, scores).reduce(1, "maxnum"))
        margin = _MARGIN_BITS if self.is_binary else _MARGIN_BITS / LOG2_E
        has_grown = highest > state.peak + margin
        peak = highest.where(has_grown, state.peak, rarely=True)
        first = rescaled(highest, has_grown) if rescales_first else None
        weights = [self.weight(scaled(x) - peak) for x in scores]
        added = _folded(functools.reduce(operator.add, weights), state.total.shape[1])
        total, *sums = first or rescaled(peak, peak > state.peak)
        return State(peak, total + added, sums), weights


def _folded(x: Value, width: int) -> Value:
    """Column j is the sum of the columns j, j + width, ..."""
    if width == 1:
        return x.reduce(1)
    parts = (x[:, first : first + width] for first in range(0, x.shape[1], width))
    return functools.reduce(operator.add, parts)
