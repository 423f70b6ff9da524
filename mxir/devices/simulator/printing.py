"""What a kernel has printed, as text. Its lanes leave single elements, which become tiles again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mxir.devices.simulator.findings import workgroup_at
from mxir.dialects.elements import element_named
from mxir.dialects.errors import escaped

if TYPE_CHECKING:
    from mxir.devices.simulator.library import Library
    from mxir.dialects.annotations import Subject

MAX_ELEMENTS = 1 << 20
"""That one thread of the host keeps in a launch."""


def lines(
    elements: np.ndarray, total: int, library: Library, grid: tuple[int, int, int]
) -> Iterator[str]:
    """By workgroup, and in each in the order of its program, however its waves ran."""
    seen: Counter[tuple[int, int, int]] = Counter()
    prints: dict[tuple[int, int, int], tuple[int, dict[int, int]]] = {}
    for workgroup, bits, site, position in elements.tolist():
        subject = library.subjects[site]
        assert subject is not None
        seen[workgroup, subject.number, position] += 1
        key = workgroup, subject.number, seen[workgroup, subject.number, position]
        prints.setdefault(key, (site, {}))[1][position] = bits
        if position == 0:  # always the first wave's, so that wave gives the order
            prints[key] = prints.pop(key)

    for (workgroup, _, _), (site, found) in sorted(prints.items(), key=lambda x: x[0][0]):
        subject, place = library.subjects[site], library.positions[site]
        assert subject is not None
        words = [f"{place}:" if place else "", f"workgroup {workgroup_at(workgroup, grid)}:"]
        heading, text = " ".join(filter(None, [*words, subject.text])), _text(subject, found)
        yield escaped(("\n" if "\n" in text else " ").join(filter(None, [heading, text])))
    if total > len(elements):
        yield f"{total - len(elements)} more elements are not shown; print in fewer workgroups"


def _text(subject: Subject, found: dict[int, int]) -> str:
    """A lane that did not come to the print leaves a gap."""
    if subject.element is None:
        return ""
    dtype = np.dtype(element_named(subject.element).dtype)
    positions = range(math.prod(subject.shape))
    bits = np.array([found.get(x, 0) for x in positions], f"u{dtype.itemsize}")
    values, gaps = bits.view(dtype).reshape(subject.shape), [x not in found for x in positions]
    return str(np.ma.array(values, mask=gaps) if any(gaps) else values[()])
