"""`mxir.launch`: any kernel, with an array or a number for each of its parameters."""

from __future__ import annotations

import functools
import keyword
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import require_aligned
from mxir.devices.device import Device, require_streams, resolve
from mxir.devices.foreign import untraced
from mxir.dialects.errors import Error
from mxir.dialects.signature import Parameter
from mxir.dialects.types import ACCESS_BYTES, ArrayType
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.describing import describe_launches, stored_dtype
from mxir.runtime.describing import view_of as view_of
from mxir.runtime.interfaces import Views
from mxir.runtime.launches import WORKSPACE, Description, Values
from mxir.runtime.weights import with_parts

GRID = ("grid0", "grid1", "grid2")

_RESERVED = (WORKSPACE, "ceil_div", *GRID, *keyword.kwlist)


@untraced
def launch(
    kernel: Kernel,
    grid: int | Sequence[int] | None,
    *operands: object,
    device: Device | str | None = None,
    stream: object = None,
) -> None:
    """Run `kernel` on a grid of workgroups, with an array or a number for each of its arguments.

    A kernel that mxir has tiled knows its own grid, so `grid` may then be `None`.
    """
    if not isinstance(kernel, Kernel):
        raise Error(f"launch needs a kernel from mxir.compile, not {type(kernel).__name__}")
    launcher_for(kernel, grid is None).launch(grid, operands, device, stream)


@functools.lru_cache(maxsize=256)
def launcher_for(kernel: Kernel, has_own_grid: bool) -> Launcher:
    interface, grid = kernel.signature.interface, None if has_own_grid else GRID
    if interface is None:
        parameters = _by_variable(kernel.signature.parameters)
        bindings = [view_of(name, x.type) or name for name, x in parameters.items()]
        return Launcher(parameters, describe_launches([(kernel, bindings)], grid=grid))
    parameters = _by_variable(interface.arguments)
    views = Views(interface, list(parameters))
    description = describe_launches([(kernel, views.bindings())], grid=grid)
    conditions = (*views.conditions(), *description.conditions)
    return Launcher(parameters, replace(description, conditions=conditions), views)


def _by_variable(parameters: Sequence[Parameter]) -> dict[str, Parameter]:
    """A name may be any text. Its variable is the nearest identifier, or else has its number."""

    def identifier(name: str) -> str:
        word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        return f"{word}_" if word in _RESERVED else word

    names = [identifier(parameter.name) for parameter in parameters]
    stems = [re.sub(r"_(size|stride)[0-9]+$", "", name) for name in names]
    is_usable = all(x.isidentifier() for x in names) and all(
        names.count(name) == 1 and (stem == name or stem not in names)
        for name, stem in zip(names, stems, strict=True)
    )
    numbered = [f"argument_{number}" for number in range(len(parameters))]
    return dict(zip(names if is_usable else numbered, parameters, strict=True))


class Launcher:
    """Calls one kernel by its description, and remembers the calls on a GPU."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        description: Description,
        views: Views | None = None,
    ) -> None:
        """`parameters` go by their variables. With `views`, they are those of an interface."""
        self._views = views
        self.parameters, self.description, self._caller = parameters, description, Caller()
        taken = (
            description.launches[0].kernel.signature.parameters if views else parameters.values()
        )
        arrays = (x.type for x in taken if isinstance(x.type, ArrayType))
        self._alignment = max([ACCESS_BYTES, *(x.promises.align for x in arrays)])

    def launch(self, grid: Any, operands: Sequence[object], device: Any, stream: object) -> None:
        counts = () if grid is None else _counts(grid)

        def execute(call: Call) -> running.Queued | None:
            views = with_parts([x.name for x in self.parameters.values()], call.views())
            runner = self._runner(device, views)
            require_streams(runner, stream)
            values = self.values(counts, views)
            return running.run(runner, self.description, values, stream=call.stream)

        call = Call(operands, stream, alignment=self._alignment)
        self._caller(call, execute, (counts, device))

    def _runner(self, device: Any, views: Sequence[object]) -> Device:
        return resolve(device, self.description.launches[0].kernel.signature.target, views)[0]

    def values(self, grid: Sequence[int], operands: Sequence[object]) -> Values:
        if len(operands) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters.values())
            raise Error(
                f"the kernel takes {len(self.parameters)} arguments ({names}), not {len(operands)}"
            )
        sizes, arrays, scalars = dict(zip(GRID, grid, strict=False)), {}, {}
        for (name, parameter), operand in zip(self.parameters.items(), operands, strict=True):
            if isinstance(parameter.type, ArrayType):
                given = _signless(operand, parameter.type) if self._views else operand
                arrays[name] = array = _checked(parameter.name, parameter.type, given)
                sizes |= {f"{name}_size{axis}": size for axis, size in enumerate(array.shape)}
            else:
                scalars[name] = operand
        if self._views:
            self._views.require_no_overlap(arrays)
        return Values(sizes, arrays, scalars, keeps_layout=True)


def _counts(grid: Any) -> tuple[int, ...]:
    """The first tests are the quick ones, since a repeated call comes through here."""
    if type(grid) is int and grid >= 0:
        return grid, 1, 1
    counts = grid if type(grid) is tuple or isinstance(grid, Sequence) else (grid,)
    if not 1 <= len(counts) <= 3 or not all(
        (type(n) is int or isinstance(n, numbers.Integral)) and int(n) >= 0 for n in counts
    ):
        raise Error(f"a grid is one to three counts of workgroups, not {grid!r}")
    return (*map(int, counts), 1, 1)[:3]


def _signless(operand: object, type_: ArrayType) -> object:
    """Upstream's integers have no sign; the ops on them do."""
    if isinstance(operand, np.ndarray) and operand.dtype.name == f"u{type_.element.dtype}":
        return operand.view(type_.element.dtype)
    return operand


def _checked(name: str, type_: ArrayType, array: object) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} must be a NumPy array, not {type(array).__name__}")
    if array.dtype != (dtype := stored_dtype(type_.element)):
        raise Error(f"the kernel needs {name} to hold {dtype}, not {array.dtype}")
    if array.ndim != len(type_.shape):
        raise Error(f"the kernel needs {name} to have {len(type_.shape)} axes, not {array.ndim}")
    require_aligned(name, array)
    return array
