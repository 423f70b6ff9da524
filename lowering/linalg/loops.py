"""The loops that a whole function shares once it is fused, and the lengths that its types state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from mxir.dialects.attributes import shape_of
from mxir.dialects.errors import Error
from mxir.lowering.linalg.terms import Axes

_MAX_VISITS = 1024  # transposes can make their number grow exponentially with the function

Groups = Sequence[Sequence[int]]
"""Of a reshape: the axes that each axis of the collapsed type stands for."""


class Loops:
    def __init__(self) -> None:
        self._lengths: dict[str, int | None] = {}
        self._parts: dict[str, str] = {}  # of the loops that a reshape has split
        self._visits = 0

    def new(self, length: int | None = None) -> str:
        name = f"d{len(self._lengths)}"
        self._lengths[name] = length
        return name

    def along(self, *axes: str) -> list[str]:
        """Outermost first: the loops that have no parts, and that may be longer than 1."""
        found = []
        for loop in " ".join(axes).split():
            if self._lengths[loop] != 1:
                found += self.along(self._parts[loop]) if loop in self._parts else [loop]
        return found

    def length(self, axis: str) -> int | None:
        lengths = [self._lengths[loop] for loop in axis.split()]
        return None if None in lengths else math.prod(x or 0 for x in lengths)

    def run_along(self, axes: Axes, type_: ir.Type) -> None:
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise Error(f"needs more than {_MAX_VISITS} values for each element of a result")
        for axis, length in zip(axes, shape_of(type_), strict=True):
            known = self.length(axis)
            if known is None and axis in self._lengths:
                self._lengths[axis] = length
            elif None not in (known, length) and known != length:
                raise Error(f"needs an axis of length {known} where {type_} has {length}")

    def expanded(self, groups: Groups, type_: ir.Type, axes: Axes) -> Axes:
        """The axes of `type_`, from those of its collapsed form."""
        lengths = shape_of(type_)
        found = [""] * len(lengths)
        for group, axis in zip(groups, axes, strict=True):
            long_axes, loops = [x for x in group if lengths[x] != 1], self.along(axis)
            if len(long_axes) == 1:
                loops = [" ".join(loops)]
            elif len(loops) == 1 and long_axes:
                self._parts[loops[0]] = " ".join(self.new(lengths[x]) for x in long_axes)
                loops = self._parts[loops[0]].split()
            if loops and len(loops) != len(long_axes):
                raise Error("cuts an axis at other places than another reshape does")
            for place, loop in zip(long_axes, loops, strict=False):
                found[place] = loop
        return tuple(found)


def collapsed(groups: Groups, axes: Axes) -> Axes:
    return tuple(" ".join(axes[axis] for axis in group).strip() for group in groups)
