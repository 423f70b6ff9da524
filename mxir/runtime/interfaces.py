"""From the arguments that a caller passes to the views of them that a kernel takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mxir.devices.arguments import address_of, overlaps, overlaps_itself
from mxir.dialects.errors import Error
from mxir.dialects.signature import Interface, Source
from mxir.runtime.describing import Binding, View, conditions_on, view_of
from mxir.runtime.expressions import product
from mxir.runtime.launches import Array, Condition


class Views:
    def __init__(self, interface: Interface, variables: Sequence[str]) -> None:
        """Each argument has one of `variables`."""
        self._interface, self._variables = interface, variables
        self._names = [argument.name for argument in interface.arguments]
        self._places: dict[str, tuple[int, int]] = {}  # the first argument and axis of each name
        for source in interface.sources:
            for axis, name in enumerate(source.axes):
                self._places.setdefault(name, (source.argument, axis))

    def bindings(self) -> list[Binding]:
        """One for each parameter of the kernel."""
        bindings: list[Binding] = []
        for source in self._interface.sources:
            variable, label = self._variables[source.argument], self._names[source.argument]
            shape = [self._size(group.split()) for group in source.view]
            strides = [self._stride(source, group.split()) for group in source.view]
            view = View(variable, shape, strides, is_empty=f"{product(*shape)} == 0", label=label)
            bindings.append(view if shape else variable)
        return bindings

    def _size(self, names: Sequence[str]) -> str:
        places = (self._places[name] for name in names)
        return product(*(f"{self._variables[number]}_size{axis}" for number, axis in places))

    def _stride(self, source: Source, names: Sequence[str]) -> str:
        """Along the last of `names` that is longer than 1, or else 0."""
        terms = []
        for place, name in enumerate(names):
            for axis, group in enumerate(x.split() for x in source.axes):
                if name in group:
                    stride = f"{self._variables[source.argument]}_stride{axis}"
                    inner = self._size(group[group.index(name) + 1 :])
                    tests = [f"({self._size([x])} <= 1)" for x in names[place + 1 :]]
                    tests += [f"({self._size([name])} > 1)"] * (len(group) > 1)
                    terms.append(product(*tests, inner, stride))
        return f"({' + '.join(terms)})" if len(terms) > 1 else next(iter(terms), "0")

    def conditions(self) -> Iterator[Condition]:
        """That the arguments have their types, agree on their sizes, and can be seen so."""
        for variable, argument in zip(self._variables, self._interface.arguments, strict=True):
            if view := view_of(variable, argument.type):
                yield from conditions_on(argument, view)
        for needs in (self._size_needs, self._stride_needs):
            for source in self._interface.sources:
                for text, need in needs(source):
                    reason = f"the kernel needs {self._names[source.argument]} to {need}"
                    yield Condition(text, reason, self._variables[source.argument])

    def _size_needs(self, source: Source) -> Iterator[tuple[str, str]]:
        for axis, names in enumerate(x.split() for x in source.axes):
            places = [self._places[name] for name in names]
            if places != [(source.argument, axis)]:
                text = f"{self._variables[source.argument]}_size{axis} == {self._size(names)}"
                others = " times ".join(f"axis {y} of {self._names[x]}" for x, y in places)
                yield text, f"have an axis {axis} as long as {others or 1}"

    def _stride_needs(self, source: Source) -> Iterator[tuple[str, str]]:
        for names in (group.split() for group in source.view):
            for place in range(1, len(names)):
                outer, inner = names[place - 1 : place], names[place:]
                is_single = f"{self._size(outer)} <= 1 or {self._size(inner)} <= 1"
                span = product(self._size(inner), self._stride(source, inner))
                text = f"{is_single} or {self._stride(source, outer)} == {span}"
                yield text, "be dense across the axes that it takes as one"

    def require_no_overlap(self, arrays: Mapping[str, Array]) -> None:
        """An output may be another array only if each element is read where it is written."""
        sources = [x for x in self._interface.sources if x.axes]
        for output in (x for x in sources if self._interface.arguments[x.argument].is_written):
            written, name = arrays[self._variables[output.argument]], self._names[output.argument]
            if overlaps_itself(written):
                raise Error(f"{name} is written, but overlaps itself")
            for other in (x for x in sources if x != output):
                array = arrays[self._variables[other.argument]]
                is_in_step = other.axes == output.axes and _layout(array) == _layout(written)
                is_read = not self._interface.arguments[other.argument].is_written
                if overlaps(written, array) and not (is_in_step and is_read):
                    raise Error(f"{name} is written, but overlaps {self._names[other.argument]}")


def _layout(array: Array) -> tuple[object, ...]:
    return address_of(array), array.itemsize, array.shape, array.strides
