"""A GEMM's names in a launch description: what its kernels take, and what a call gives them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.devices.memory import GpuView
from mxir.dialects.types import ArrayType
from mxir.ops.gemm.operands import Array, Operands, Scalar
from mxir.ops.gemm.problem import MAX_INTEGER_K, PRODUCT_OPERANDS, SCALARS, Problem, named_operands
from mxir.ops.gemm.specs import KernelSpec
from mxir.runtime.describing import Binding, View, describe_launches, stored_dtype
from mxir.runtime.expressions import divided_up, product, variables_in
from mxir.runtime.launches import WORKSPACE, WORKSPACE_ALIGNMENT, Condition, Description, Values


def size_names(batch_axes: int) -> list[str]:
    return [*(f"batch{axis}" for axis in range(batch_axes)), "m", "n", "k"]


def variable_of(name: str) -> str:
    """Of a parameter such as "b.scales" or "a.real"."""
    return name.replace(".", "_")


def arrays_of(operands: Operands) -> dict[str, Array]:
    named = named_operands(operands).items()
    return {variable_of(name): x for name, x in named if isinstance(x, np.ndarray)}


def sizes_of(operands: Operands, batch_axes: int) -> dict[str, int]:
    """Batch axes of length 1 come or go at the front."""
    sizes = [*[1] * batch_axes, *operands.d.shape, operands.k][-batch_axes - 3 :]
    return dict(zip(size_names(batch_axes), sizes, strict=True))


def values_of(operands: Operands, batch_axes: int) -> Values:
    spare = operands.d.ndim - 2 - batch_axes
    index = (0,) * spare + (None,) * -spare
    arrays = {name: x if name in SCALARS else x[index] for name, x in arrays_of(operands).items()}
    scalars: dict[str, float] = {}
    for name in SCALARS:
        if name not in arrays:
            x = getattr(operands, name)
            scalars |= {name: x.real, f"{name}_real": x.real, f"{name}_imag": x.imag}
    return Values(sizes_of(operands, batch_axes), arrays, scalars, set(_unread(operands)))


def _unread(operands: Operands) -> Iterator[str]:
    """The result, and what a K or a scalar of 0 keeps the kernel from reading."""

    def is_zero(scalar: Scalar) -> bool:
        return not isinstance(scalar, GpuView) and not scalar

    yield "d"
    if not operands.k:
        yield "alpha"
    if not operands.k or is_zero(operands.alpha):
        yield from (*PRODUCT_OPERANDS, *map(variable_of, operands.extras))
    if is_zero(operands.beta):
        yield "c"


def shapes_of(problem: Problem) -> dict[str, list[str]]:
    """Of each array, as it is stored: in bytes where codes are packed."""
    batch = size_names(len(problem.array("d").shape) - 2)[:-3]
    formats = dict(zip(PRODUCT_OPERANDS, problem.formats, strict=True))

    def shape(name: str, type_: ArrayType) -> list[str]:
        side, _, part = name.partition(".")
        if side not in PRODUCT_OPERANDS:
            return ["1"] if name in SCALARS else [*batch, "m", "n"]
        rows, k = "m" if side == "a" else "n", "k"
        if format_ := formats[side]:
            shape = format_.part_shape(part or "codes", stored_dtype(type_.element), rows, k)
            rows, k = ("1", k) if part == "permutation" else shape
        return [*batch, rows, k] if side == "a" else [*batch, k, rows]

    return {variable_of(n): shape(n, x) for n, x in problem.parameters if isinstance(x, ArrayType)}


@functools.lru_cache(maxsize=256)
def description_of(specs: tuple[KernelSpec, ...], kernels: tuple[Kernel, ...]) -> Description:
    problem, split_k = specs[-1].problem, specs[0].schedule.split_k
    views, workspace = _operand_views(problem), "0"
    if split_k > 1:
        partial_sums, workspace = _workspace_views(problem, split_k)
        views |= partial_sums

    def launch(kernel: Kernel, views: dict[str, View]) -> tuple[Kernel, list[Binding]]:
        names = (variable_of(parameter.name) for parameter in kernel.signature.parameters)
        return kernel, [views.get(name, name) for name in names]

    launches = []
    if problem.gathered:
        name, order = (
            problem.gathered[0],
            f"{'b' if problem.gathered[0] == 'a' else 'a'}_permutation",
        )
        copy, workspace = _gathered_view(problem, offset=workspace)
        repeated = _as_shaped(views[order], copy.shape, name)
        launches.append(launch(kernels[-1], views | {order: repeated, WORKSPACE: copy}))
        views, kernels = views | {name: copy}, kernels[:-1]
    launches += [launch(kernel, views) for kernel in kernels]
    description = describe_launches(launches, workspace)
    return replace(description, conditions=(*description.conditions, *limits_on_k(problem)))


def limits_on_k(problem: Problem) -> Iterator[Condition]:
    """Those that no parameter's type states."""
    if any(problem.formats) and not problem.accumulator.is_float:
        reason = f"the kernel sums in i32, which a K over {MAX_INTEGER_K} could overflow"
        yield Condition(f"k <= {MAX_INTEGER_K}", reason)
    if problem.gathered and (multiple := problem.gathered[1].promises.multiple) > 1:
        yield Condition(
            f"k % {multiple} == 0", f"the kernel needs K to be a multiple of {multiple}"
        )


def _offsets(problem: Problem, name: str, imaginary: str) -> dict[str, str]:
    """The kernels take a complex array as two real ones."""
    return {f"{name}_real": "", f"{name}_imag": imaginary} if problem.is_complex else {name: ""}


def _operand_views(problem: Problem) -> dict[str, View]:
    views, types = {}, {variable_of(name): x for name, x in problem.parameters}
    for name, shape in shapes_of(problem).items():
        type_ = types[name]
        assert isinstance(type_, ArrayType)
        strides = [product(f"{name}_stride{x}", 1 + problem.is_complex) for x in range(len(shape))]
        is_empty = "k == 0" if any("k" in variables_in(size) for size in shape) else ""
        for part, offset in _offsets(problem, name, str(type_.element.bits // 8)).items():
            views[part] = View(name, shape, strides, offset, is_empty)
    return views


def padded(shape: list[str], itemsize: int) -> tuple[list[str], str]:
    """The strides and the bytes of an array that is dense but for aligning each row."""
    step = WORKSPACE_ALIGNMENT // itemsize
    padded = [*shape[:-1], product(divided_up(shape[-1], step), step)]
    strides = [product(f"({size} > 1)", *padded[axis + 1 :]) for axis, size in enumerate(shape)]
    return [*strides[:-1], "1"], product(*padded, itemsize)


def _workspace_views(problem: Problem, split_k: int) -> tuple[dict[str, View], str]:
    """The partial sums, and their size in bytes."""
    shape = [str(split_k), *shapes_of(problem)["d"]]
    strides, size = padded(shape, problem.accumulator.bits // 8)
    offsets = _offsets(problem, WORKSPACE, size)
    views = {part: View(WORKSPACE, shape, strides, offset) for part, offset in offsets.items()}
    return views, product(size, len(offsets))


def _gathered_view(problem: Problem, offset: str) -> tuple[View, str]:
    """The copy of the gathered operand, and where it ends in the workspace."""
    assert problem.gathered is not None
    name, type_ = problem.gathered
    shape = shapes_of(problem)[name]
    strides, size = padded(_k_last(shape, name), type_.element.bits // 8)
    return View(WORKSPACE, shape, _k_last(strides, name), offset), f"{offset} + {size}"


def _k_last(axes: Sequence[str], name: str) -> list[str]:
    """Of operand "a" or "b". It is its own inverse."""
    return [*axes] if name == "a" else [*axes[:-2], axes[-1], axes[-2]]


def _as_shaped(permutation: View, shape: Sequence[str], name: str) -> View:
    """The other operand's permutation, repeated for each row of operand `name`."""
    *batch, _, along_k = _k_last(permutation.strides, "b" if name == "a" else "a")
    return replace(permutation, shape=shape, strides=_k_last([*batch, "0", along_k], name))
