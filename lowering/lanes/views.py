"""Views of arrays. A slice is clipped to its array, so that no view reaches outside it."""

from __future__ import annotations

from dataclasses import replace

from mlir import ir

from mxir.dialects.expr import Expr
from mxir.dialects.support.bindings import producer
from mxir.lowering.lanes.arrays import Array
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.transforms.views import permutation_of, slices_of, viewed_type


@lowers("memref.cast")
def _cast(converter: Converter, op: ir.Operation, array: Array) -> Array:
    """Folding constants into a view leaves one behind."""
    return array


@lowers("memref.transpose")
def _transpose(converter: Converter, op: ir.Operation, array: Array) -> Array:
    axes = permutation_of(op)
    sizes, strides = ([numbers[x] for x in axes] for numbers in (array.sizes, array.strides))
    return replace(array, type=viewed_type(op.results[0]), sizes=sizes, strides=strides)


@lowers("memref.subview")
def _subview(converter: Converter, op: ir.Operation, array: Array, *_: ir.Value) -> Array:
    def lowered(number: ir.Value | int) -> Expr:
        return (
            Expr.of("i32", number) if isinstance(number, int) else Expr(converter.lowered[number])
        )

    starts, sizes, strides, guards = [], [], [], []
    for part, size, stride in zip(slices_of(op), array.sizes, array.strides, strict=True):
        starts.append(start := lowered(part.start))
        if not part.is_kept:
            guards.append(start.below(size))
            continue
        room = (size - start - 1).apply("arith.divui", part.step) + 1
        clipped = lowered(part.size).maximum(0).minimum(room.where(start.below(size), 0))
        is_clamp = producer(size.value, "arith.constant") and not isinstance(part.size, int)
        if is_clamp and converter.target.buffer_flags is not None and not converter.divergent:
            # LLVM clamps between constants in a vector register, which no descriptor can take.
            clipped = Expr(emitter().uniform(clipped.value))
        sizes.append(clipped)
        strides.append(stride * part.step)
    return replace(
        array,
        type=viewed_type(op.results[0]),
        address=array.address_of(starts),
        sizes=sizes,
        strides=strides,
        guards=(*array.guards, *guards),
    )
