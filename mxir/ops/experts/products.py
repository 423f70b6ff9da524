"""The products that an op is made of, and what the kernel of each is specialised on.

GEMM sees one as a batch with a matrix for each expert, all with the same rows. Its kernel then
computes only those rows of each matrix that are wanted.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mxir.dialects.elements import F32, I32, Element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ArrayType, Global
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.experts.operands import Operands, types_of
from mxir.ops.gemm import operands as gemm
from mxir.ops.gemm.problem import Problem, describe
from mxir.runtime.expressions import evaluate
from mxir.runtime.launches import WORKSPACE_ALIGNMENT

PAIRS = "m * top"
"""Of a token and one of its experts."""

INDICES = ArrayType((None,), I32, (1,), Global(compact=True))


class Routing(enum.Enum):
    """Which rows meet which expert."""

    NONE = enum.auto()  # there is one matrix
    SORTED = enum.auto()  # as `ends` says
    GATHERED = enum.auto()  # the same, once the rows are in the `order` given
    SPREAD = enum.auto()  # the only row meets each of `experts`
    SUMMED = enum.auto()  # row j meets `experts[j]`, and the results are added with `weights`


@dataclass(frozen=True)
class Product:
    """`source` is `rows` x `depth`, and each of `weights` gives it `columns`.

    Sizes are expressions, and the other names are those of arrays. Two weights are a gate and up.
    """

    name: str
    routing: Routing
    source: str
    weights: tuple[str, ...]
    result: str
    rows: str = "m"
    depth: str = "k"
    columns: str = "n"

    def name_of(self, parameter: str, weights: str) -> str:
        """From GEMM's name for it, such as "b.scales"."""
        names = {"a": self.source, "b": weights, "bias": f"{weights}.bias", "d": self.result}
        side, dot, part = parameter.partition(".")
        return names[side] + dot + part


def products_of(operands: Operands) -> list[Product]:
    gated = "gate", "up"
    if operands.options.op == "grouped_gemm":
        return [Product("grouped_gemm", Routing.SORTED, "x", ("w",), "out")]
    if operands.options.op == "gated_gemm":
        return [Product("gated_gemm", Routing.NONE, "x", gated, "out")]
    if operands.sizes["m"] == 1:
        return [
            Product("moe_up", Routing.SPREAD, "x", gated, "hidden"),
            Product("moe_down", Routing.SUMMED, "hidden", ("down",), "out", PAIRS, "n", "k"),
        ]
    return [
        Product("moe_up", Routing.GATHERED, "x", gated, "hidden"),
        Product("moe_down", Routing.SORTED, "hidden", ("down",), "terms", PAIRS, "n", "k"),
    ]


def intermediates(operands: Operands) -> dict[str, tuple[list[str], Element]]:
    """The shape and the type of each array in the workspace."""
    if operands.options.op != "moe":
        return {}
    hidden = {"hidden": ([PAIRS, "n"], operands.element("x"))}
    if operands.sizes["m"] == 1:
        return hidden
    routing = {"ends": (["groups"], I32), "order": ([PAIRS], I32), "places": ([PAIRS], I32)}
    return routing | hidden | {"terms": ([PAIRS, "k"], F32)}


def gemm_operands(operands: Operands, product: Product, weights: str) -> gemm.Operands:
    batch = () if product.routing is Routing.NONE else (operands.sizes["groups"],)
    named: dict[str, gemm.Array] = {}
    for side, name in (("a", product.source), ("b", weights), ("d", product.result)):
        parts = operands.parts(name) or {"": _placeholder(operands, name)}
        named |= {side + part: array for part, array in parts.items()}
    if "b.bias" in named:
        bias = named.pop("b.bias")[..., None, :]
        named["bias"] = np.broadcast_to(bias, (*batch, *named["d"].shape), subok=True)
    named = {k: np.broadcast_to(x, (*batch, *x.shape[-2:]), subok=True) for k, x in named.items()}
    sides = ("a", product.source), ("b", weights)
    return gemm.Operands(
        a=named["a"],
        b=named["b"],
        c=None,
        bias=named.get("bias"),
        d=named["d"],
        alpha=1,
        beta=0,
        compute=types_of(operands, weights, None)[0],
        options=gemm.Options(operands.options.activation if weights == "w" else None),
        result=named["d"],
        k=operands.sizes[product.depth],
        formats={side: operands.formats[name] for side, name in sides if name in operands.formats},
        extras={name: array for name, array in named.items() if "." in name},
        repeated_rows=("bias",),
    )


def _placeholder(operands: Operands, name: str) -> gemm.Array:
    """Of a matrix in the workspace, whose rows are aligned."""
    shape, element = intermediates(operands)[name]
    (rows, columns), dtype = (evaluate(x, operands.sizes) for x in shape), np.dtype(element.dtype)
    padding = -columns % (WORKSPACE_ALIGNMENT // dtype.itemsize)
    return gemm.placeholder((max(rows, 2), max(columns + padding, 1)), dtype)[:, :columns]


@dataclass(frozen=True)
class ProductSpec:
    product: Product
    problems: tuple[Problem, ...]  # one for each of its weights
    schedule: Schedule
    tail: int | None  # the rows of a flatter tile, for what is left of a group
    gating: tuple[str, float | None] | None  # the activation and the limit
    choices: tuple[tuple[str, Element], ...]  # the types of "experts" and "weights", if it has them

    @property
    def target(self) -> Target:
        return self.problems[0].target

    @property
    def parameters(self) -> dict[str, ArrayType | Element]:
        product, types = self.product, dict(self._arrays())
        if product.routing is not Routing.NONE:
            d = self.problems[0].array("d")
            types[product.result] = replace(d, shape=d.shape[1:], strides=d.strides[1:])
        if product.routing in (Routing.SORTED, Routing.GATHERED):
            ends = INDICES if product.result != "out" else ArrayType((None,), I32, (None,))
            types |= {"ends": ends, "clears": I32}
        if product.routing is Routing.GATHERED:
            types["order"] = ArrayType((None,) * 3, I32, (0, 1, 0), Global(compact=True))
        types |= {name: ArrayType((None,), element, (None,)) for name, element in self.choices}
        return types | {"k": I32}

    def _arrays(self) -> Iterator[tuple[str, ArrayType | Element]]:
        for weights, problem in zip(self.product.weights, self.problems, strict=True):
            for name, type_ in problem.parameters:
                if name == "b.permutation":  # it lies as x does, with the same numbers in each row
                    rank = len(problem.array(name).shape)
                    type_ = ArrayType((None,) * rank, I32, (None, 0, None)[-rank:])
                if isinstance(type_, ArrayType):
                    yield self.product.name_of(name, weights), type_

    @property
    def notes(self) -> tuple[str, ...]:
        notes: list[str] = []
        for weights, problem in zip(self.product.weights, self.problems, strict=True):
            for note in problem.notes():
                first, rest = note.split(" ", 1)
                is_array = first in ("a", "b", "d")
                notes.append(f"{self.product.name_of(first, weights)} {rest}" if is_array else note)
            if is_permuted(problem):
                notes.append(f"{weights} has a permutation of K, so the kernel is on a slow path")
        return tuple(dict.fromkeys(notes))


def problem_of(operands: gemm.Operands, target: Target) -> Problem:
    """Each expert has its own permutation, so no one copy of x would be in order for all."""
    return replace(describe(operands, target), gathered=None)


def is_permuted(problem: Problem) -> bool:
    return "b.permutation" in dict(problem.parameters)
