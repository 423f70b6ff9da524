"""A GEMM as a problem of the benchmark, and mxir's calls of it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mxir.bench.gemm_data import Layout, Reference, blank_array, poisoned_array, results_for
from mxir.bench.problem import Json, Setting, Trial, counts_of, label_of
from mxir.bench.weights import Weights
from mxir.devices.device import resolve
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.gpu.graphs import captured
from mxir.devices.gpu_array import GpuArray
from mxir.dialects.hardware.targets import Target, target_named
from mxir.formats.quantised import Quantised
from mxir.lowering.gemm.heuristics import schedules_by_m
from mxir.ops.gemm.cases import Case, RefusalError
from mxir.ops.gemm.operands import Operands, Options, gather_operands
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.precision import dtype_named, short_name
from mxir.ops.gemm.problem import describe

Strides = tuple[int, ...]


@dataclass(frozen=True)
class Gemm:
    """`a @ b`, where B is the weights. Types go by their short names."""

    op: ClassVar[str] = "gemm"
    is_beside_read: ClassVar[bool] = True

    m: int
    n: int
    k: int
    a: str | Weights
    b: str | Weights
    d: str
    batch: tuple[int, ...] = ()
    # Of A, B and D, in elements. By default A and D are row-major, and B is column-major.
    strides: tuple[Strides, Strides, Strides] | None = None

    @classmethod
    def of(cls, operands: Operands) -> Gemm:
        """The product alone, without its epilogue."""
        weights, arrays = Weights.of(operands), (operands.a, operands.b, operands.d)
        if operands.formats and (not weights or operands.batch > 1):
            raise RefusalError("only a single matrix of weights, and its A, can be quantised here")
        if any(step < 0 for array in arrays for step in array.strides):
            raise RefusalError("a stride is negative")
        if not operands.k:
            raise RefusalError("there is no product to time")
        a, b, d = (short_name(x.dtype) for x in arrays)
        sizes = operands.m, operands.n, operands.k
        batch = () if weights else operands.d.shape[:-2]
        plain = cls(*sizes, Weights.of(operands, "a") or a, weights or b, d, batch)
        given = [
            tuple(step // x.itemsize for step in x.strides[-2 - len(plain.batch) :]) for x in arrays
        ]
        for name in operands.formats:
            given["ab".index(name)] = plain.layout(name).strides
        is_plain = all(
            plain.layout(x).is_like(steps) for x, steps in zip("abd", given, strict=True)
        )
        return plain if is_plain else replace(plain, strides=(given[0], given[1], given[2]))

    @classmethod
    def from_fields(cls, fields: Json) -> Gemm:
        strides = fields["strides"]
        values: Json = {
            **{x: Weights(**fields[x]) for x in "ab" if not isinstance(fields[x], str)},
            "batch": tuple(fields["batch"]),
            "strides": strides and tuple(map(tuple, strides)),
        }
        return cls(**fields | values)

    def fields(self) -> Json:
        return dataclasses.asdict(self)

    @property
    def series(self) -> str:
        return f"{self.a} x {self.b}" + f" -> {self.d}" * (self.d != self.a)

    @property
    def shape(self) -> str:
        words = [f"{self.n}x{self.k}"]
        if self.batch:
            words.append(f"batch={'x'.join(map(str, self.batch))}")
        if self.strides:
            words.append(f"strides={';'.join(','.join(map(str, x)) for x in self.strides)}")
        return " ".join(words)

    @property
    def flops(self) -> int:
        products = 4 if self.layout("a").dtype.kind == "c" else 1
        return 2 * products * math.prod((*self.batch, self.m, self.n, self.k))

    @property
    def streamed_bytes(self) -> int:
        if isinstance(self.b, Weights):
            return math.ceil(self.n * self.k * self.b.bits / 8)
        return self.layout("b").distinct_bytes

    @property
    def stored_bytes(self) -> int:
        if isinstance(self.b, Weights):
            return self.b.stored_bytes(self.n, self.k, self.layout("b").dtype)
        return self.streamed_bytes

    def with_m(self, m: int) -> Gemm:
        return replace(self, m=m)

    def weights_key(self) -> Gemm:
        return self.with_m(1)

    def layout(self, name: str) -> Layout:
        """Of "a", "b" or "d". A quantised operand has that of its values."""
        rows, columns = {"a": (self.m, self.k), "b": (self.k, self.n), "d": (self.m, self.n)}[name]
        types, shape = (getattr(self, name), self.a, self.d), (*self.batch, rows, columns)
        dtype = dtype_named(next(x for x in types if isinstance(x, str)))
        if self.strides:
            return Layout(dtype, shape, self.strides["abd".index(name)])
        outer = (math.prod(shape[axis + 1 :]) for axis in range(len(self.batch)))
        return Layout(dtype, shape, (*outer, *((1, rows) if name == "b" else (columns, 1))))

    def blank_operands(self, chip: str) -> tuple[Any, Any]:
        return _blank(self, "a", chip), _blank_weights(self.with_m(1), chip)

    def case(self, chip: str) -> Case:
        (a, b), d = self.blank_operands(chip), blank_array(self.layout("d"))
        operands = gather_operands(a, b, None, 1, None, None, d, Options(), allocate=False)
        return Case(label_of(self), operands)

    def cases(self, chip: str) -> list[Case]:
        return [self.case(chip)]

    def counts(self, target: Target) -> Json:
        x = self.case(target.name).operands
        plan = Plan(x, target, resolve("sim", target.name)[0])
        bound = plan.product.report.bound(x.m, x.n, x.k, batch=x.batch)
        return counts_of(plan, bound, plan.product)

    def changes_of_schedule(self, chip: str) -> list[int]:
        """Each M that has another schedule than M - 1."""
        operands, target = self.case(chip).operands, target_named(chip)
        served = schedules_by_m(describe(operands, target).workload(operands), target)
        return [rows.start for rows, _ in served[1:]]

    def contender(self) -> _Exported:
        return _Exported()


@functools.cache  # repacking takes time, and each M would repeat it
def _blank_weights(like: Gemm, chip: str) -> Any:
    return _blank(like, "b", chip)


def _blank(like: Gemm, name: str, chip: str) -> Any:
    type_, layout = getattr(like, name), like.layout(name)
    if not isinstance(type_, Weights):
        return blank_array(layout)
    parts = type_.blank_parts(like.m if name == "a" else like.n, like.k, layout.dtype)
    return _operand(like, name, parts, chip)


def _operand(like: Gemm, name: str, data: Any, chip: str) -> Any:
    """A or B, from its array or its parts."""
    if not isinstance(type_ := getattr(like, name), Weights):
        return data
    tensor = type_.tensor(data, like.k, chip)
    return tensor.T if name == "b" else tensor


def _uploaded(operand: Any, gpu: Gpu) -> Any:
    return operand.to(gpu) if isinstance(operand, Quantised) else GpuArray(operand, gpu)


@dataclass(frozen=True)
class _Exported:
    name: str = "mxir"

    def hold(self, like: Gemm, copies: int, setting: Setting) -> Callable[[Gemm], Trial]:
        gpu, stream, reference = setting.gpu, setting.stream, Reference(like)
        b = _operand(like, "b", reference.b, gpu.chip)
        held = [_uploaded(b, gpu) for _ in range(copies)]

        def trial(problem: Gemm) -> Trial:
            label, layout = label_of(problem), problem.layout("d")
            host, check = reference.activations(problem)
            a = _uploaded(_operand(problem, "a", host, gpu.chip), gpu)
            poison = poisoned_array(layout)
            results = [GpuArray(poison, gpu) for _ in range(results_for(layout))]
            size = setting.workspaces[label]
            workspace = GpuArray(np.empty(size, np.uint8), gpu) if size else None
            gemm = functools.partial(setting.exported[label], a, workspace=workspace, stream=stream)
            return Trial(
                lambda number: gemm(held[number % copies], out=results[number % len(results)]),
                functools.partial(captured, gpu, stream),
                [result.numpy for result in results],
                check,
            )

        return trial
