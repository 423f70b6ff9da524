"""For a kernel that was converted from linalg: what `mxir.gemm` would choose for its arrays.

They are taken to be new allocations of the function's types. An open size counts as large for the
schedule, and as odd for the promises, so that those hold at any size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, element_of, to_type
from mxir.dialects.elements import Element
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.remarks import remark
from mxir.dialects.signature import INTERFACE, Interface
from mxir.dialects.support.bindings import at, body, walk
from mxir.dialects.types import ArrayType, Global
from mxir.lowering.gemm.heuristics import choose_schedule
from mxir.lowering.gemm.windows import array_behind
from mxir.ops.gemm.operands import Array, Operands, Options, strided
from mxir.ops.gemm.problem import describe
from mxir.runtime.addressing import addressing_class
from mxir.runtime.describing import View
from mxir.runtime.expressions import evaluate
from mxir.runtime.interfaces import Views
from mxir.runtime.launches import Values

LARGE_SIZE = 4096
_ODD_SIZE = 3  # bytes of a row, too: fewer than any promise about its pitch needs


def specialise(function: ir.Operation, target: Target) -> None:
    """Whatever promises or schedule the function states, it keeps."""
    parameters, interface = list(body(function).arguments), _interface_of(function)
    [matmul], [write, *_] = walk(function, "mx.matmul"), walk(function, "mx.write")
    a, b, d = *map(array_behind, matmul.operands), write.operands[1]
    odd, large = (_views(parameters, interface, size) for size in (_ODD_SIZE, LARGE_SIZE))
    with at(matmul):
        accumulator = element_of(matmul.result.type)
        problem = describe(_operands(odd[a], odd[b], odd[d], accumulator), target)
        roles = {a: "a", b: "b", d: "d"}
        for parameter, array in odd.items():
            if array_type(parameter.type).promises == Global():
                role = roles.get(parameter)
                type_ = problem.array(role) if role else addressing_class(array, target)
                parameter.set_type(to_type(type_))
        function_type = ir.FunctionType.get([x.type for x in parameters], [])
        function.attributes["function_type"] = ir.TypeAttr.get(function_type)

        first, second = (element_of(x.type) for x in matmul.operands)
        types = tuple((role, array_type(x.type)) for x, role in roles.items())
        problem = replace(problem, parameters=types, a=first, b=second)
        for note in problem.notes():
            remark(matmul, f"falls back: {note}")
        if ops.SCHEDULE not in function.attributes:
            work = problem.workload(_operands(large[a], large[b], large[d], accumulator))
            schedule = choose_schedule(work, target)
            if schedule.split_k > 1:
                reason = f"mxir.gemm would cut its K into {schedule.split_k} parts"
                remark(matmul, f"leaves the chip partly idle: {reason}, which takes two kernels")
            ops.set_attribute(function, ops.SCHEDULE, replace(schedule, split_k=1))


def _interface_of(function: ir.Operation) -> Interface:
    interface = Interface.from_fields(attribute_of(function, INTERFACE))
    types = [argument.type for argument in body(function).arguments]
    ranks = [x.rank if isinstance(x, ir.MemRefType) else 0 for x in types]
    is_whole = len(walk(function, "mx.matmul")) == 1 and walk(function, "mx.write")
    is_plain = not walk(function, "mx.guard", "mx.dequantize")
    if ranks != [len(x.view) for x in interface.sources] or not (is_whole and is_plain):
        raise Error("has changed since it was converted; convert it for a target, then edit it")
    return interface


def _views(
    parameters: Sequence[ir.Value], interface: Interface, open_size: int
) -> dict[ir.Value, Array]:
    """Placeholders for the arrays that a launch would give to the kernel."""
    variables = [f"argument{number}" for number in range(len(interface.arguments))]
    sizes: dict[str, int] = {}
    arrays = {}
    for variable, argument in zip(variables, interface.arguments, strict=True):
        if isinstance(type_ := argument.type, ArrayType):
            shape = [size or open_size for size in type_.shape]
            dense = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            strides = [x if y is None else y for x, y in zip(dense, type_.strides, strict=True)]
            arrays[variable] = _placeholder(shape, strides, type_.element)
            sizes |= {f"{variable}_size{axis}": size for axis, size in enumerate(shape)}
    values = Values(sizes, arrays, {}).variables
    return {
        parameter: _placeholder(
            [evaluate(size, values) for size in view.shape],
            [evaluate(stride, values) for stride in view.strides],
            element_of(parameter.type),
        )
        for parameter, view in zip(parameters, Views(interface, variables).bindings(), strict=True)
        if isinstance(view, View)
    }


def _placeholder(shape: Sequence[int], strides: Sequence[int], element: Element) -> Array:
    first = np.empty(1, element.dtype)
    return strided(first, shape, [stride * first.itemsize for stride in strides])


def _operands(a: Array, b: Array, d: Array, accumulator: Element) -> Operands:
    return Operands(
        a=a,
        b=b,
        c=None,
        bias=None,
        d=d,
        alpha=1,
        beta=0,
        compute=np.dtype(accumulator.dtype),
        options=Options(),
        result=d,
        k=a.shape[-1],
        formats={},
        extras={},
        repeated_rows=(),
    )
