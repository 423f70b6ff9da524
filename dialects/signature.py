"""How a lowered kernel is called.

An array becomes its address, then each size that its type leaves open as an i32, then each such
stride as an i64, in elements. A scalar stays as it is, and an index becomes an i32. The lowered
function keeps its signature in builtin attributes, so that it can be read without the dialect.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mxir.dialects.elements import Element, element_named
from mxir.dialects.errors import Error
from mxir.dialects.support.records import Record
from mxir.dialects.types import ArrayType, Global

SIGNATURE = "mxir.signature"
MATRIX_INSTRUCTIONS = "mxir.matrix_instructions"
BANK_CONFLICTS = "mxir.bank_conflicts"
NOTES = "mxir.notes"
WORKGROUPS = "mxir.workgroups"
INTERFACE = "mxir.interface"
ANY_TARGET = "mxir.any_target"  # its promises, and perhaps its schedule, are still to be chosen

GRID_WIDTH = 1 << 20
"""The most workgroups along the first axis of a kernel's own grid. More fold into the second, and
workgroup (x, y) has the number `x * height + y`."""

_OPEN = "?"


def size_variable(parameter: int, axis: int) -> str:
    """What stands for a size of an array in `Signature.workgroups`."""
    return f"argument{parameter}_size{axis}"


@dataclass(frozen=True)
class Parameter:
    name: str
    type: ArrayType | Element
    is_written: bool = False

    def fields(self) -> dict[str, object]:
        if isinstance(self.type, Element):
            return {"name": self.name, "element": self.type.name}
        return {
            "name": self.name,
            "element": self.type.element.name,
            "shape": [_OPEN if size is None else size for size in self.type.shape],
            "strides": [_OPEN if stride is None else stride for stride in self.type.strides],
            "promises": self.type.promises.fields(),
            "written": self.is_written,
        }

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Parameter:
        element = element_named(fields["element"])
        if "shape" not in fields:
            return cls(fields["name"], element)
        shape, strides = (
            tuple(None if number == _OPEN else int(number) for number in fields[key])
            for key in ("shape", "strides")
        )
        array = ArrayType(shape, element, strides, Global.from_fields(fields["promises"]))
        return cls(fields["name"], array, fields["written"])


@dataclass(frozen=True)
class Source(Record):
    """The argument that a parameter is a view of, with the axes of both named as in einsum.

    `axes = ["k", "m"], view = ["m", "k"]` transposes it, `["n"]` to `["m", "n"]` broadcasts it, and
    `["b", "m"]` to `["b m"]` merges two axes. An axis with no name has the length 1.
    """

    argument: int
    axes: tuple[str, ...] = ()
    view: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interface:
    """What the caller passes, where a kernel takes views of that: a source for each parameter."""

    arguments: tuple[Parameter, ...]
    sources: tuple[Source, ...]

    def fields(self) -> dict[str, object]:
        return {name: [x.fields() for x in items] for name, items in vars(self).items()}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Interface:
        try:
            arguments = tuple(map(Parameter.from_fields, fields["arguments"]))
            sources = tuple(map(Source.from_fields, fields["sources"]))
            types = [dict(enumerate(arguments))[x.argument].type for x in sources]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Error(f"has a damaged {INTERFACE}") from None
        ranks = [len(x.shape) if isinstance(x, ArrayType) else 0 for x in types]
        named = {name for x in sources for name in x.axes}
        viewed = {name for x in sources for name in " ".join(x.view).split()}
        if ranks != [len(x.axes) for x in sources] or not viewed <= named:
            raise Error(f"needs {INTERFACE} to name each axis that its views use")
        return cls(arguments, sources)


@dataclass(frozen=True)
class Signature:
    target: str
    waves: int
    parameters: tuple[Parameter, ...]
    workgroups: str | None = None  # an expression for their count, if the kernel has its own grid
    interface: Interface | None = None

    def __post_init__(self) -> None:
        ranks = [len(x.type.shape) if isinstance(x.type, ArrayType) else 0 for x in self.parameters]
        if self.interface and ranks != [len(x.view) for x in self.interface.sources]:
            raise Error(f"needs {INTERFACE} to have a view for each parameter, of its rank")

    def fields(self) -> dict[str, object]:
        parameters = [parameter.fields() for parameter in self.parameters]
        own_grid = {} if self.workgroups is None else {"workgroups": self.workgroups}
        interface = {"interface": self.interface.fields()} if self.interface else {}
        fields = {"target": self.target, "waves": self.waves, "parameters": parameters}
        return {**fields, **own_grid, **interface}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Signature:
        try:
            parameters = tuple(map(Parameter.from_fields, fields["parameters"]))
            workgroups = str(fields["workgroups"]) if "workgroups" in fields else None
            views = Interface.from_fields(fields["interface"]) if "interface" in fields else None
            return cls(fields["target"], int(fields["waves"]), parameters, workgroups, views)
        except (LookupError, TypeError, ValueError):
            raise Error(f"has a damaged {SIGNATURE}") from None
