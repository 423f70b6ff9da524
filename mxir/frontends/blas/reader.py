"""From the lines of a log to its distinct problems."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mxir.dialects.errors import Error
from mxir.frontends.blas.call import Call
from mxir.frontends.blas.entries import find_entries, split_words
from mxir.frontends.blas.fields import Reading, interpret
from mxir.frontends.blas.names import scalar_class


@dataclass
class Tally:
    """Where and how often a log states one problem."""

    lines: list[int] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # by the kind of entry
    notes: dict[str, None] = field(default_factory=dict)  # a set that keeps its order

    @property
    def calls(self) -> int:
        """With several layers on, each logs the same calls."""
        return max(self.counts.values())


@dataclass(frozen=True)
class Log:
    problems: dict[Call, Tally]  # in the order of their first lines
    skipped: dict[str, list[int]]  # the lines, by the reason


def read_log(lines: Iterable[str]) -> Log:
    log = Log(defaultdict(Tally), defaultdict(list))
    for entry in find_entries(lines):
        reading = "commented out" if entry.is_comment else _read(entry.kind, entry.text())
        if isinstance(reading, str):
            log.skipped[reading].append(entry.line)
            continue
        tally = log.problems[reading.call]
        tally.lines.append(entry.line)
        tally.counts[entry.kind] += reading.count * (entry.repeats or 1)
        tally.notes.update(dict.fromkeys(reading.notes))
        if entry.repeats:
            tally.notes["the number before the entry is read as a count, as from uniq -c"] = None
    _drop_profiled_twins(log.problems)
    for tally in log.problems.values():
        if len(tally.counts) > 1:
            counts = ", ".join(f"{count} in the {kind}" for kind, count in tally.counts.items())
            tally.notes[f"taken as the same calls: {counts}"] = None
    return Log(dict(log.problems), dict(log.skipped))


@functools.lru_cache(maxsize=1 << 14)
def _read(kind: str, text: str) -> Reading | str:
    try:
        return interpret(kind, split_words(kind, text))
    except Error as error:
        return str(error)


def _drop_profiled_twins(problems: dict[Call, Tally]) -> None:
    """A profile blurs alpha and beta, so its entry may repeat a problem that has the true ones."""
    for call in [call for call, tally in problems.items() if set(tally.counts) != {"profile"}]:
        alpha, beta = scalar_class(call.alpha), scalar_class(call.beta)
        if 2 in (alpha, beta):
            twin = replace(call, alpha=alpha, beta=beta)
            if twin in problems and set(problems[twin].counts) == {"profile"}:
                problems[call].lines += problems.pop(twin).lines
