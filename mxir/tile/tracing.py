"""From a Python function to a kernel's IR."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.elements import Element, element_named
from mxir.dialects.errors import Diagnostic, Error, IRError
from mxir.dialects.expr import create
from mxir.dialects.support.bindings import diagnosed, mlir_context
from mxir.dialects.support.text import print_module
from mxir.dialects.types import ArrayType
from mxir.dialects.verify import verify
from mxir.formats.quantised import Quantised
from mxir.tile.arrays import Array
from mxir.tile.ownership import new_kernel
from mxir.tile.values import Value
from mxir.tile.weights import Weights, parameters_like


@dataclass(frozen=True)
class Source:
    """A kernel's IR, for `mxir.compile`."""

    mlir: str


def kernel(
    **parameters: ArrayType | Element | Quantised | str,
) -> Callable[[Callable[..., None]], Source]:
    """Name a type for each parameter: `array(...)`, `matrix(...)`, an element's, or "index".

    A quantised tensor stands for any like it. A function with `**others` gets the rest there, and
    the kernel takes those last.
    """

    def trace(function: Callable[..., None]) -> Source:
        if not hasattr(function, "__code__"):
            raise Error(f"a kernel is made from a def or a lambda, not {function!r}")
        declared = inspect.signature(function).parameters.values()
        names = [x.name for x in declared if x.kind is not x.VAR_KEYWORD]
        positional = sum(x.kind <= x.POSITIONAL_OR_KEYWORD for x in declared)
        if len(names) < len(declared):
            names += [name for name in parameters if name not in names]
        if set(names) != set(parameters):
            raise Error(
                f"{function.__name__} takes {names}, but types are given for {list(parameters)}"
            )
        expanded = [_types_of(name, parameters[name]) for name in names]
        types = {name: type_ for own in expanded for name, type_ in own.items()}
        code = function.__code__
        with mlir_context(), ir.Location.file(code.co_filename, code.co_firstlineno, 1):
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                _, entry = ops.kernel_function(function.__name__.strip("<>"), types)
            with ir.InsertionPoint(entry), new_kernel():
                values = iter(entry.arguments)
                arguments = [
                    (name, _argument(parameters[name], [next(values) for _ in own]))
                    for name, own in zip(names, expanded, strict=True)
                ]
                function(*(x for _, x in arguments[:positional]), **dict(arguments[positional:]))
                create("func.return")
            _verify(module.operation)
            return Source(print_module(module.operation, locations=True))

    return trace


def _verify(module: ir.Operation) -> None:
    try:
        with diagnosed():
            module.verify()
    except IRError as error:
        if "does not dominate" not in error.diagnostics[0].message:
            raise
        advice = Diagnostic(
            "a value leaves a loop or a branch only by being returned", None, "note"
        )
        raise IRError([*error.diagnostics, advice]) from None
    verify(module)


def _types_of(name: str, given: object) -> Mapping[str, ArrayType | Element | str]:
    """Those of the parameters in the IR."""
    if isinstance(given, Quantised):
        return parameters_like(name, given)
    if isinstance(given, str):
        return {name: given if given == "index" else element_named(given)}
    if not isinstance(given, ArrayType | Element):
        raise Error(
            f"the type of {name} must be tile.matrix(...), tile.array(...), a quantised "
            f"tensor or a name such as 'f32', not {type(given).__name__}"
        )
    return {name: given}


def _argument(given: object, values: Sequence[ir.Value]) -> Array | Weights | Value:
    if isinstance(given, Quantised):
        return Weights(given, values)
    return Array(values[0]) if isinstance(given, ArrayType) else Value(values[0])
