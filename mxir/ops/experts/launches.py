"""From an op's kernels to the description of their launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mxir.compiler.kernel import Kernel
from mxir.dialects.types import ArrayType
from mxir.ops.experts.kernels import SUMMED_COLUMNS, SortSpec, Spec, SumSpec
from mxir.ops.experts.operands import Operands
from mxir.ops.experts.products import PAIRS, ProductSpec, Routing, intermediates
from mxir.ops.gemm.launches import limits_on_k, padded, shapes_of, variable_of
from mxir.runtime.describing import Binding, View, describe_launches
from mxir.runtime.expressions import divided_up, substituted
from mxir.runtime.launches import WORKSPACE, Condition, Description, KernelLaunch


def shapes_in(specs: Sequence[Spec]) -> dict[str, list[str]]:
    """Of the arrays that the products take, as they are stored, and of those of the routing."""
    shapes = {"ends": ["groups"], "experts": ["m", "top"], "weights": ["m", "top"]}
    shapes["out"] = ["m", "k"]  # unless a product writes it
    for spec in (spec for spec in specs if isinstance(spec, ProductSpec)):
        product = spec.product
        sizes = {"batch0": "groups", "m": product.rows, "n": product.columns, "k": product.depth}
        for weights, problem in zip(product.weights, spec.problems, strict=True):
            stored = shapes_of(problem)
            for name in (name for name, _ in problem.parameters if variable_of(name) in stored):
                shape = [substituted(size, sizes) for size in stored[variable_of(name)]]
                if name == "bias":
                    del shape[-2]
                is_shared = name.partition(".")[0] in ("a", "d")
                own = variable_of(product.name_of(name, weights))
                shapes[own] = shape[-2:] if is_shared else shape
        if product.result == "out":
            shapes["out"] = ["m", product.columns]
    return shapes


def description_of(
    operands: Operands, specs: Sequence[Spec], kernels: Sequence[Kernel]
) -> Description:
    views = {name: _view(name, shape) for name, shape in shapes_in(specs).items()}
    workspace = ""
    for name, (shape, element) in intermediates(operands).items():
        strides, size = padded([f"({x})" if " " in x else x for x in shape], element.bits // 8)
        views[name] = View(WORKSPACE, shape, strides, workspace, label=name)
        workspace = f"{workspace} + {size}" if workspace else size

    launches: list[KernelLaunch] = []
    conditions: dict[str, Condition] = {}
    for spec, kernel in zip(specs, kernels, strict=True):
        names = [parameter.name for parameter in kernel.signature.parameters]
        grid = None
        if isinstance(spec, SortSpec):
            grid = "(groups + 1)", "1", "1"
        elif isinstance(spec, SumSpec):
            grid = "m", divided_up("k", SUMMED_COLUMNS), "1"
        bindings = [
            _binding(spec, name, views) if isinstance(spec, ProductSpec) else views[name]
            for name in names
        ]
        described = describe_launches([(kernel, bindings)], grid=grid)
        launches += described.launches
        for condition in (*_own_conditions(spec, kernel, bindings), *described.conditions):
            conditions.setdefault(condition.text, condition)
    return Description(tuple(conditions.values()), tuple(launches), workspace or "0")


def _view(name: str, shape: Sequence[str]) -> View:
    strides = [f"{name}_stride{axis}" for axis in range(len(shape))]
    return View(name, shape, strides, is_empty=" or ".join(f"{size} == 0" for size in shape))


def _binding(spec: ProductSpec, name: str, views: dict[str, View]) -> Binding:
    """How a product's kernel sees an array: with each row of x in the matrix of every expert."""
    product = spec.product
    if name in ("k", "clears"):
        return product.depth if name == "k" else "clears" if product.result == "out" else "0"
    view, operand = views[variable_of(name)], name.partition(".")[0]
    shape, strides = view.shape, view.strides
    rows = PAIRS if product.routing is Routing.GATHERED else product.rows
    if name.endswith(".bias"):
        shape, strides = [*shape[:-1], rows, shape[-1]], [*strides[:-1], "0", strides[-1]]
    elif name.endswith(".permutation"):
        shape, strides = [*shape[:-2], rows, shape[-2]], [*strides[:-2], "0", strides[-2]]
    elif name in ("experts", "weights"):
        shape, strides = shape[1:], strides[1:]
    elif name == "order":
        shape, strides = ["groups", *shape, product.depth], ["0", *strides, "0"]
    elif operand == product.source and product.routing is not Routing.NONE:
        shape, strides = ["groups", *shape], ["0", *strides]
    return replace(view, shape=shape, strides=strides)


def _own_conditions(spec: Spec, kernel: Kernel, bindings: Sequence[Binding]) -> Iterator[Condition]:
    """Those that `describe_launches` cannot know."""
    for parameter, view in zip(kernel.signature.parameters, bindings, strict=True):
        if isinstance(view, View) and view.array == WORKSPACE:
            assert isinstance(parameter.type, ArrayType)
            if (multiple := parameter.type.promises.multiple) > 1:
                need = f"the kernel needs {view.label} to have a multiple of {multiple} columns"
                yield Condition(f"{view.shape[-1]} % {multiple} == 0", need)
    if isinstance(spec, ProductSpec):
        if spec.product.routing is Routing.SPREAD:
            yield Condition("m == 1", "the kernels are for a single token")
        for problem in spec.problems:
            for limit in limits_on_k(problem):
                yield limit._replace(text=substituted(limit.text, {"k": spec.product.depth}))
