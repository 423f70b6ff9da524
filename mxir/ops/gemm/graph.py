"""A GEMM as graph-level IR: one kernel, or two where K is split."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of
from mxir.dialects.elements import I32, Element
from mxir.dialects.expr import Expr, create, emit, with_element
from mxir.dialects.support.bindings import mlir_context
from mxir.dialects.support.text import print_module
from mxir.formats.decoding import read_dequantized, with_unit
from mxir.formats.format import Format
from mxir.lowering.gemm.operands import may_be_padded
from mxir.ops.gemm.problem import Problem
from mxir.ops.gemm.specs import KernelSpec, Step

# A number is a list of one real value, or of a real and an imaginary one.
Number = list[Expr]


def graph_text(spec: KernelSpec) -> str:
    problem, parameters = spec.problem, spec.parameters

    def parts(name: str) -> list[str]:
        return [f"{name}.real", f"{name}.imag"] if problem.is_complex and name != "k" else [name]

    with mlir_context():
        module = ir.Module.create()
        ops.set_attribute(module.operation, ops.TARGET, problem.target.name)
        types = {part: type_ for name, type_ in parameters for part in parts(name)}
        with ir.InsertionPoint(module.body):
            function, entry = ops.kernel_function(spec.step.value, types)
        ops.set_attribute(function, ops.SCHEDULE, spec.schedule)
        values = dict(zip(types, entry.arguments, strict=True))
        arguments = {name: [values[part] for part in parts(name)] for name, _ in parameters}
        with ir.InsertionPoint(entry):
            Graph(problem, arguments).build(spec.step, spec.schedule.split_k)
            create("func.return")
        return print_module(module.operation)


def _times(x: Number, y: Number) -> Number:
    if len(x) == 1:
        return [x[0] * y[0]]
    return [x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]]


def _plus(x: Number, y: Number) -> Number:
    return [first + second for first, second in zip(x, y, strict=True)]


def _is_nonzero(x: Number) -> Expr:
    return (x[0] != 0) | (x[1] != 0) if len(x) > 1 else x[0] != 0


def _saturated(x: Expr, element: Element) -> Expr:
    """Finite values stay finite in `element`, as in hipBLASLt and PyTorch."""
    largest = float(ml_dtypes.finfo(element.dtype).max)
    return x.minimum(largest).maximum(-largest).where((x < math.inf) & (x > -math.inf), x)


def rounded(x: Expr, element: Element) -> Expr:
    is_fp8 = element.is_float and element.bits == 8
    return ops.convert(_saturated(x, element) if is_fp8 else x, element)


def sigmoid_times(x: Expr, factor: Expr | float) -> Expr:
    return factor / (1 + (-x).apply("math.exp"))


ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "relu": lambda x: x.maximum(0),
    "sigmoid": lambda x: sigmoid_times(x, 1),
    "silu": lambda x: sigmoid_times(x, x),
    # The tanh form, as in hipBLASLt: (1 + tanh(u)) / 2 is sigmoid(2u).
    "gelu": lambda x: sigmoid_times(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x), x),
}


@dataclass
class Graph:
    problem: Problem
    arguments: dict[str, list[ir.Value]]

    def build(self, step: Step, parts: int) -> None:
        if step is Step.GATHER:
            (name, [source]), (_, [order]), (_, [copy]) = self.arguments.items()
            ops.write(ops.take(ops.read(source), ops.read(order), -1 if name == "a" else -2), copy)
            return
        if "k" in self.arguments:
            k = Expr(self.arguments["k"][0]).cast("arith.index_cast", "index")
        else:
            k = ops.size(self.arguments["a"][0], -1)
        # With K = 0, alpha counts as 0: it is not read, and an infinite one makes no NaN.
        alpha = self._scalar("alpha", is_used=k != 0)
        if step is Step.SUM:
            product = [Expr(ops.sum_of_parts(ops.read(x))) for x in self.arguments["workspace"]]
        else:
            product = self.product(k, _is_nonzero(alpha), parts)
        if step is Step.PARTS:
            self._write(product, "workspace")
        else:
            self._write(self.epilogue(product, alpha), "d")

    def _scalar(self, name: str, is_used: Expr | None = None) -> Number:
        def read(argument: ir.Value) -> Expr:
            if not isinstance(argument.type, ir.MemRefType):
                return Expr(argument) if is_used is None else Expr(argument).where(is_used, 0)
            array = argument if is_used is None else ops.guard(argument, is_used)
            loaded = emit("memref.load", [array, ops.index(0)], argument.type.element_type)
            return ops.convert(Expr(loaded), self.problem.epilogue)

        return [read(argument) for argument in self.arguments[name]]

    def _read(self, name: str, element: Element, is_used: Expr | None = None) -> Number:
        arrays = (x if is_used is None else ops.guard(x, is_used) for x in self.arguments[name])
        return [ops.convert(Expr(ops.read(array)), element) for array in arrays]

    def _write(self, number: Number, name: str) -> None:
        for part, array in zip(number, self.arguments[name], strict=True):
            ops.write(rounded(part, element_of(array.type)).value, array)

    def operand(self, name: str, element: Element, format_: Format | None, is_used: Expr) -> Number:
        if format_ is None:
            return self._read(name, element, is_used)
        arrays = {
            key.partition(".")[2] or "codes": ops.guard(array, is_used)
            for key, [array] in self.arguments.items()
            if key.partition(".")[0] == name and key not in self.problem.row_scales
        }
        values = read_dequantized(format_, arrays, element, k_axis=-1 if name == "a" else -2)
        return [Expr(values)]

    def product(self, k: Expr, is_used: Expr, parts: int, depth: Expr | None = None) -> Number:
        problem = self.problem
        a = self.operand("a", problem.a, problem.dequantised[0], is_used)
        b = self.operand("b", problem.b, problem.dequantised[1], is_used)
        # A's array shows K, unless its codes are padded to whole bytes or blocks.
        code = problem.formats[0] and problem.formats[0].code
        depth = k.where(is_used, 0) if code and may_be_padded(code) else depth

        def matmul(x: Expr, y: Expr) -> Expr:
            return Expr(ops.matmul(x.value, y.value, problem.accumulator, parts, depth))

        if not self.problem.is_complex:
            return [matmul(a[0], b[0])]
        (rr, ri), (ir_, ii) = ([matmul(x, y) for y in b] for x in a)
        conjugate_a, conjugate_b = self.problem.conjugated
        return [
            rr + ii if conjugate_a != conjugate_b else rr - ii,
            (-ri if conjugate_b else ri) + (-ir_ if conjugate_a else ir_),
        ]

    def _row_scales(self, name: str, is_used: Expr) -> Expr:
        """A scale for each row of A, or each column of B, repeated to the result's shape."""
        [scales] = self._read(name, self.problem.epilogue, is_used)
        if format_ := self.problem.dequantised[name.startswith("b.")]:
            scales = with_unit(format_, scales)
        first = ops.broadcast(Expr.of(I32, 0).value, with_element(scales.type, I32))
        return Expr(ops.take(scales.value, first, -1 if name.startswith("a.") else -2))

    def epilogue(self, product: Number, alpha: Number) -> Number:
        element = self.problem.epilogue
        product = [ops.convert(part, element) for part in product]

        def everywhere(scalar: Number) -> Number:
            return [Expr(ops.broadcast(part.value, product[0].type)) for part in scalar]

        for name in self.problem.row_scales:
            product = [product[0] * self._row_scales(name, _is_nonzero(alpha))]
        total = _times(everywhere(alpha), product)
        if "c" in self.arguments:
            beta = self._scalar("beta")
            total = _plus(
                total, _times(everywhere(beta), self._read("c", element, _is_nonzero(beta)))
            )
        if "bias" in self.arguments:
            total = _plus(total, self._read("bias", element))
        activation = self.problem.activation
        return [ACTIVATIONS[activation](total[0])] if activation else total
