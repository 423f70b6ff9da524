"""From the signatures of kernels to the description of their launches.

An op says which expressions stand for each parameter. The arguments of the code object, the grid
and the conditions that the parameters' types promise all follow from that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.dialects.elements import Element
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named
from mxir.dialects.signature import GRID_WIDTH, Parameter, size_variable
from mxir.dialects.types import COMPACT_BYTES, MAX_SIZE, ArrayType, shape_text
from mxir.runtime.expressions import divided_up, evaluate, product, substituted, variables_in
from mxir.runtime.launches import WORKSPACE, Argument, Condition, Description, KernelLaunch

_MAX_LANES_PER_AXIS = 2**32 - 1
_MAX_GRID_HEIGHT = 2**16 - 1
_COMPACT = "span less than 2 GiB, with positive strides"


@dataclass(frozen=True)
class View:
    """What a kernel takes as one array. It counts bytes where the kernel's elements are packed."""

    array: str
    shape: Sequence[str]
    strides: Sequence[str]
    offset: str = ""  # in bytes from the array's address, as for an imaginary part
    is_empty: str = ""  # an expression, unless it is never empty. Any layout will do then.
    label: str = ""  # for messages, in place of the parameter's name

    @property
    def address(self) -> str:
        return f"{self.array} + {self.offset}" if self.offset else self.array


Binding = View | str
"""For a scalar parameter, the name of a scalar or an expression in the sizes."""


def view_of(name: str, type_: object) -> View | None:
    """An array whose every size and stride is a variable of its own."""
    if not isinstance(type_, ArrayType):
        return None
    axes = range(len(type_.shape))
    shape, strides = ([f"{name}_{kind}{axis}" for axis in axes] for kind in ("size", "stride"))
    return View(name, shape, strides, is_empty=f"{product(*shape)} == 0")


def conditions_on(parameter: Parameter, view: View) -> Iterator[Condition]:
    """Under which `view` has the parameter's type."""
    return _Array(parameter, view).conditions()


def stored_dtype(element: Element) -> np.dtype:
    """Elements under a byte come packed, as uint8."""
    return np.dtype("uint8" if element.bits < 8 else element.dtype)


def describe_launches(
    kernels: Iterable[tuple[Kernel, Sequence[Binding]]],
    workspace: str = "0",
    grid: Sequence[str] | None = None,
) -> Description:
    """Each kernel has a binding for each parameter. Without `grid`, it has its own."""
    conditions: dict[str, Condition] = {}
    launches = []
    for kernel, bindings in kernels:
        arguments: list[Argument] = []
        required: list[Condition] = []
        sizes: dict[str, str] = {}
        pairs = zip(kernel.signature.parameters, bindings, strict=True)
        for number, (parameter, binding) in enumerate(pairs):
            if isinstance(binding, str):
                assert isinstance(parameter.type, Element)
                arguments.append(Argument(parameter.type.name, binding, parameter.name))
                continue
            array = _Array(parameter, binding)
            arguments += array.arguments()
            required += array.conditions()
            sizes |= {size_variable(number, axis): x for axis, x in enumerate(array.shape)}
        counts, limits = _own_grid(kernel, sizes) if grid is None else _given_grid(kernel, grid)
        launches.append(KernelLaunch(kernel, counts, tuple(arguments)))
        for condition in (*required, *limits):
            if variables_in(condition.text) or not evaluate(condition.text, {}):
                conditions.setdefault(condition.text, condition)
    return Description(tuple(conditions.values()), tuple(launches), workspace)


_LimitedGrid = tuple[tuple[str, ...], list[Condition]]


def _own_grid(kernel: Kernel, sizes: Mapping[str, str]) -> _LimitedGrid:
    if kernel.signature.workgroups is None:
        raise Error(f"the kernel {kernel.name} has no grid of its own, so it must be given one")
    count = substituted(kernel.signature.workgroups, sizes)
    height = divided_up(count, GRID_WIDTH)
    reason = "the problem needs {} workgroups, and the limit is 2^31 - 1"
    limit = Condition(f"{count} <= {MAX_SIZE}", reason, shown=(count,))
    return (divided_up(count, height), height, "1"), [limit]


def _given_grid(kernel: Kernel, grid: Sequence[str]) -> _LimitedGrid:
    x, y, z = grid
    lanes = kernel.signature.waves * target_named(kernel.signature.target).wave_size
    reason = (
        "the grid {} is past the launch limits: fewer than 2^32 lanes along x, "
        "fewer than 2^16 workgroups along y and z, and fewer than 2^32 workgroups in all"
    )
    limits = (
        f"{product(x, lanes)} <= {_MAX_LANES_PER_AXIS}",
        f"{y} <= {_MAX_GRID_HEIGHT}",
        f"{z} <= {_MAX_GRID_HEIGHT}",
        f"{product(x, y, z)} < {2**32}",
    )
    return (x, y, z), [Condition(text, reason, shown=(x, y, z)) for text in limits]


class _Array:
    """An array parameter and its view. `shape` and `strides` are in the kernel's elements."""

    def __init__(self, parameter: Parameter, view: View) -> None:
        assert isinstance(parameter.type, ArrayType)
        self.parameter = replace(parameter, name=view.label or parameter.name)
        self.type, self.view = parameter.type, view
        element = self.type.element
        self.itemsize = stored_dtype(element).itemsize
        count, self.unit = element.per_bytes if element.bits < 8 else (1, 1)
        self.shape, self.strides = list(view.shape), list(view.strides)
        for axis in range(len(self.shape)):
            scaled = self.shape if axis == self.type.contiguous_axis else self.strides
            scaled[axis] = product(scaled[axis] + f" // {self.unit}" * (self.unit > 1), count)

    def arguments(self) -> list[Argument]:
        """dialects/signature.py has the rule."""
        sizes = zip(self.shape, self.type.shape, strict=True)
        strides = zip(self.strides, self.type.strides, strict=True)
        pairs = [
            ("out" if self.parameter.is_written else "in", self.view.address),
            *(("i32", text) for text, fixed in sizes if fixed is None),
            *(("i64", text) for text, fixed in strides if fixed is None),
        ]
        return [Argument(*pair, self.parameter.name) for pair in pairs]

    def conditions(self) -> Iterator[Condition]:
        # The workspace's address is not known when a variant is chosen, and an op lays it out to
        # keep its promises. Only its span depends on the call.
        is_workspace = self.view.array == WORKSPACE
        layout = [*(() if is_workspace else self._layout_needs()), *self._span_needs()]
        unless_empty = f"{self.view.is_empty} or " if self.view.is_empty else ""
        needs = [*self._size_needs(), *((unless_empty + text, need) for text, need in layout)]
        for text, need in needs:
            reason = f"the kernel needs {self.parameter.name} to {need}"
            yield Condition(text, reason, "" if is_workspace else self.view.array)

    def _size_needs(self) -> Iterator[tuple[str, str]]:
        for size, fixed in zip(self.shape, self.type.shape, strict=True):
            if fixed is None:
                yield f"{size} <= {MAX_SIZE}", "have no axis longer than 2^31 - 1"
            else:
                yield f"{size} == {fixed}", f"be {shape_text(self.type.shape)}"

    def _layout_needs(self) -> Iterator[tuple[str, str]]:
        """The stride of an axis of length 1 means nothing, and its variable is 0."""
        view, promises, contiguous = self.view, self.type.promises, self.type.contiguous_axis
        steps = [x for axis, x in enumerate(view.strides) if axis != contiguous]
        if self.unit > 1 and contiguous is not None:
            whole = f"have rows that are whole numbers of {self.type.element} apart and long"
            yield from (
                (f"{x} % {self.unit} == 0", whole) for x in (view.shape[contiguous], *steps)
            )
        for axis, fixed in enumerate(self.type.strides):
            if fixed is not None:
                text = f"{view.shape[axis]} <= 1 or {self.strides[axis]} == {fixed}"
                yield text, f"have a stride of {fixed} elements along axis {axis}"
        if promises.align > self.itemsize:
            aligned = f"have its address and strides aligned to {promises.align} bytes"
            address = f"({view.address})" if view.offset else view.address
            yield f"{address} % {promises.align} == 0", aligned
            yield from ((f"{x} % {promises.align // self.itemsize} == 0", aligned) for x in steps)
        if promises.multiple > 1 and contiguous is not None:
            need = f"have a multiple of {promises.multiple} elements along axis {contiguous}"
            yield f"{self.shape[contiguous]} % {promises.multiple} == 0", need
        for axis in self.type.matrix_axes if promises.compact else ():
            if self.type.strides[axis] is None:
                yield f"{view.shape[axis]} <= 1 or {view.strides[axis]} > 0", _COMPACT
        if (strided := self.type.strided_axis) is not None and contiguous is not None:
            yield from self._row_needs(strided, contiguous)

    def _row_needs(self, strided: int, contiguous: int) -> Iterator[tuple[str, str]]:
        view, promises = self.view, self.type.promises
        is_single, pitch = f"{view.shape[strided]} <= 1", view.strides[strided]
        if promises.min_pitch:
            need = f"have a stride of at least {promises.min_pitch} bytes along axis {strided}"
            yield f"{is_single} or {promises.min_pitch} <= {product(pitch, self.itemsize)}", need
        if rows := promises.compact_rows:
            need = f"span less than 2 GiB in {rows} steps along axis {strided}, going forwards"
            yield f"{is_single} or {pitch} > 0", need
            yield f"{product(pitch, rows - 1)} + {view.shape[contiguous]} < {self._limit}", need

    @property
    def _limit(self) -> int:
        """A compact span is shorter, in the view's elements."""
        return COMPACT_BYTES * min(self.type.element.bits, 8) // 8 // self.itemsize

    def _span_needs(self) -> Iterator[tuple[str, str]]:
        if self.type.promises.compact:
            shape, strides = self.view.shape, self.view.strides
            steps = (product(f"({shape[x]} - 1)", strides[x]) for x in self.type.matrix_axes)
            yield f"{' + '.join(steps)} < {self._limit - 1}", _COMPACT
