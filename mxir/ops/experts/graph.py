"""A product as graph-level IR: GEMM's own graph for each of its weights, and then another write."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of
from mxir.dialects.elements import I1, Element
from mxir.dialects.expr import Expr, create
from mxir.dialects.support.bindings import mlir_context
from mxir.dialects.support.text import print_module
from mxir.formats.format import Format
from mxir.ops.experts.operands import GPT_OSS, GPT_OSS_SLOPE
from mxir.ops.experts.products import ProductSpec, Routing, is_permuted
from mxir.ops.gemm.graph import ACTIVATIONS, Graph, Number, rounded, sigmoid_times
from mxir.ops.gemm.problem import Problem
from mxir.tile import fastmath


def graph_text(spec: ProductSpec) -> str:
    with mlir_context():
        module = ir.Module.create()
        ops.set_attribute(module.operation, ops.TARGET, spec.target.name)
        with ir.InsertionPoint(module.body):
            function, entry = ops.kernel_function(spec.product.name, spec.parameters)
        ops.set_attribute(function, ops.SCHEDULE, spec.schedule)
        with ir.InsertionPoint(entry):
            _build(spec, dict(zip(spec.parameters, entry.arguments, strict=True)))
            create("func.return")
        return print_module(module.operation)


def _build(spec: ProductSpec, arguments: dict[str, ir.Value]) -> None:
    product, k = spec.product, Expr(arguments["k"]).cast("arith.index_cast", "index")

    def product_with(weights: str, problem: Problem) -> Expr:
        names = (name for name, _ in problem.parameters if name not in ("alpha", "k"))
        own = {name: [arguments[product.name_of(name, weights)]] for name in names}
        graph = _Graph(problem, own, arguments.get("order"), rows)
        total = graph.product(k, is_used, parts=1, depth=depth)
        return graph.epilogue(total, [Expr.of(problem.epilogue, 1)])[0]

    rows: dict[Element, Number] = {}
    is_used, depth = Expr.of(I1, 1), k if any(map(is_permuted, spec.problems)) else None
    value, *up = map(product_with, product.weights, spec.problems)
    if spec.gating:
        element = spec.problems[0].epilogue
        # An exact division would take a tenth of a large tile's time. f16 and bf16 hide the error.
        is_narrow = spec.problems[0].array("a").element.bits <= 16
        with fastmath("afn") if is_narrow else contextlib.nullcontext():
            value = _gated(value, ops.convert(up[0], element), *spec.gating)

    output, routing = arguments[product.result], product.routing
    if routing is Routing.SUMMED:
        create("mx.write_chosen", [value.value, output, arguments["experts"], arguments["weights"]])
        return
    result = rounded(value, element_of(output.type)).value
    if routing is Routing.NONE:
        ops.write(result, output)
    elif routing is Routing.SPREAD:
        create("mx.write_chosen", [result, output, arguments["experts"]])
    else:
        clears = (Expr(arguments["clears"]) != 0).value
        create("mx.write_groups", [result, output, arguments["ends"], clears], tail=spec.tail)


def _gated(gate: Expr, up: Expr, activation: str, limit: float | None) -> Expr:
    if limit is not None:
        gate, up = gate.minimum(limit), up.minimum(limit).maximum(-limit)
    if activation == GPT_OSS:
        return sigmoid_times(gate * GPT_OSS_SLOPE, gate) * (up + 1)
    return ACTIVATIONS[activation](gate) * up


@dataclass
class _Graph(Graph):
    order: ir.Value | None  # of A's rows
    shared: dict[Element, Number]  # A as the gate has read it, so that up loads it no second time

    def operand(self, name: str, element: Element, format_: Format | None, is_used: Expr) -> Number:
        if name == "b" or format_:
            return super().operand(name, element, format_, is_used)
        if element not in self.shared:
            rows = ops.read(self.arguments["a"][0])
            rows = ops.take(rows, ops.read(self.order), -2) if self.order else rows
            self.shared[element] = [ops.convert(Expr(rows), element)]
        if not is_permuted(self.problem):
            return self.shared[element]
        [rows_], [permutation] = self.shared[element], self.arguments["b.permutation"]
        return [Expr(ops.take(rows_.value, ops.read(permutation), -1))]
