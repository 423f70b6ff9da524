"""The entries of an export, and the choice among the variants of one.

An op joins exports by making `Entry`s from its problems and an `Exported` from a manifest's fields.
exports/ops.py lists the ops that do.
"""

from __future__ import annotations

import itertools
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from mxir.dialects.hardware.targets import Target
from mxir.runtime.launches import Description, Json

if TYPE_CHECKING:
    from mxir.compiler.kernel import Kernel
    from mxir.devices.simulator.simulator import Simulator

Box = Mapping[str, Sequence[int]]
"""The least and the most of each extent."""

MAX_QUIET_DISTANCE = 2  # sizes any further from those of their kernel get a warning

_Case = TypeVar("_Case")


@dataclass(frozen=True)
class Interface:
    """How an entry is called. Its C is made from this and the descriptions of its variants."""

    summary: str  # for the C header, so it holds no word of the user's
    sizes: list[str]
    types: dict[str, str]  # of the arrays
    shapes: dict[str, list[str]]
    scalars: dict[str, str]  # their types
    requires: list[str]  # what no variant does without
    # The expressions that boxes bound, starting with "batch". Without any, there is one variant.
    extents: dict[str, str] = field(default_factory=dict)
    is_empty: str = "0"  # whether a call has nothing to do
    remarks: dict[str, str] = field(default_factory=dict)  # on arrays, for the C header


@dataclass(frozen=True)
class Candidate:
    """A variant that is yet to be compiled."""

    target: Target
    boxes: Sequence[Box]
    schedule: str
    describe: Callable[[], Description]
    check: Callable[[Simulator], Json | None]  # raises, or says what it ran
    # Each compiles one of its kernels into the cache, and can be sent to another process.
    builds: Sequence[Callable[[], Kernel]] = ()


@dataclass(frozen=True)
class Entry:
    name: str  # an identifier
    interface: Interface
    details: Json  # whatever else the op wants back when it is loaded
    candidates: Sequence[Candidate]  # of equally near ones, the first is chosen


def by_name(
    cases: Sequence[_Case], kind_of: Callable[[_Case], Json], stem_of: Callable[[_Case], str]
) -> dict[str, list[_Case]]:
    """Cases of one kind make one entry. Its name gets into C, so holds no word of the user's."""
    groups: dict[str, list[_Case]] = {}
    for case in cases:
        groups.setdefault(json.dumps(kind_of(case)), []).append(case)
    named: dict[str, list[_Case]] = {}
    for group in groups.values():
        stem = stem_of(group[0])
        names = (f"{stem}_{number}" if number > 1 else stem for number in itertools.count(1))
        named[next(name for name in names if name not in named)] = group
    return named


class Exported(Protocol):
    """A loaded entry."""

    noun: ClassVar[str]

    def __call__(self, *arguments: Any, **options: Any) -> Any: ...

    def misfit(self, *arguments: Any, **options: Any) -> int | None:
        """`None` if it cannot take this call. Of the entries that can, the lowest gets it."""


@dataclass(eq=False)
class Variant:
    description: Description
    boxes: Sequence[Box]  # none for the general variant
    schedule: str = ""
    has_warned: bool = False


def choose(
    name: str, variants: Sequence[Variant], variables: Mapping[str, int], extents: Mapping[str, int]
) -> Variant | None:
    """Of those whose conditions hold, the first with the nearest box. The C does the same."""
    sizes = {axis: max(size, 1) for axis, size in extents.items()}

    def distance(box: Box) -> float:
        return math.prod(max(box[axis][0] / x, x / box[axis][1], 1) for axis, x in sizes.items())

    def nearest(variant: Variant) -> float:
        return min(map(distance, variant.boxes), default=math.inf)

    ranked = sorted(variants, key=nearest)
    chosen = next((x for x in ranked if not x.description.first_unmet(variables)), None)
    is_far = chosen and all(extents.values()) and nearest(chosen) > MAX_QUIET_DISTANCE
    if chosen and is_far and not chosen.has_warned:
        chosen.has_warned = True
        _warn(name, chosen, sizes, min(chosen.boxes, key=distance, default=None))
    return chosen


def _warn(name: str, variant: Variant, sizes: Mapping[str, int], box: Box | None) -> None:
    logger = logging.getLogger("mxir")
    if box is None:
        logger.warning(
            "mxir: %s was not exported for these strides or this alignment, "
            "so it runs its slow, general kernel",
            name,
        )
        return
    meant = {axis: min(max(box[axis][0], x), box[axis][1]) for axis, x in sizes.items()}
    is_batched = max(sizes["batch"], meant["batch"]) > 1

    def text(sizes: Mapping[str, int]) -> str:
        batch, *others = map(str, sizes.values())
        return "x".join(others) + f" in a batch of {batch}" * is_batched

    logger.warning(
        "mxir: the export has no kernel for %s, so it runs that of %s (%s), which may be slow; "
        "export these sizes too",
        *(text(sizes), text(meant), variant.schedule),
    )
