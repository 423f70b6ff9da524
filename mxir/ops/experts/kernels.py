"""Which kernels an op has, and compiling each of them once."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from mxir.compiler.cache import cached_kernel
from mxir.compiler.driver import compile_kernel
from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import Toolchain, find_toolchain
from mxir.dialects.elements import Element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ArrayType
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.experts.operands import Operands
from mxir.ops.experts.products import ProductSpec, Routing, products_of
from mxir.ops.experts.scheduling import spec_for
from mxir.runtime.addressing import addressing_class

SUMMED_COLUMNS = 1024  # by one workgroup


@dataclass(frozen=True)
class SortSpec:
    target: Target
    index: Element


@dataclass(frozen=True)
class SumSpec:
    target: Target
    terms: ArrayType
    weight: Element
    out: ArrayType


Spec = ProductSpec | SortSpec | SumSpec


def specs_for(
    operands: Operands, target: Target, schedule: Schedule | None = None
) -> tuple[Spec, ...]:
    """In the order of their launches."""
    products = [spec_for(operands, x, target, schedule) for x in products_of(operands)]
    if products[0].product.routing is not Routing.GATHERED:
        return tuple(products)
    index, weight = operands.element("experts"), operands.element("weights")
    terms, out = products[1].parameters["terms"], addressing_class(operands.arrays["out"], target)
    assert isinstance(terms, ArrayType)
    return SortSpec(target, index), *products, SumSpec(target, terms, weight, out)


def compile_spec(spec: Spec) -> Kernel:
    return _compile_once(spec, find_toolchain())


@functools.lru_cache(maxsize=256)
def _compile_once(spec: Spec, toolchain: Toolchain) -> Kernel:
    return cached_kernel(repr(spec), toolchain, lambda: _compile(spec))


def _compile(spec: Spec) -> Kernel:
    # These load MLIR, which a hit in the cache does without.
    from mxir.ops.experts.graph import graph_text
    from mxir.ops.experts.routing import sorting_source, summing_source

    if isinstance(spec, ProductSpec):
        filename = f"{spec.product.name}.mlir"
        return compile_kernel(graph_text(spec), filename=filename, notes=spec.notes)
    source = (
        sorting_source(spec.index)
        if isinstance(spec, SortSpec)
        else summing_source(spec.terms, spec.weight, spec.out, SUMMED_COLUMNS)
    )
    return compile_kernel(source.mlir, target=spec.target.name, waves=4)
