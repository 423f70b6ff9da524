"""What a view keeps of its array's promises.

Upstream's ops hand the memory space on unchanged, although a slice that starts at column 3 is not
aligned as its array is. So passes ask `viewed_type`, and not the view's own type.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, shape_of
from mxir.dialects.errors import Error
from mxir.dialects.ops import Slice
from mxir.dialects.support.bindings import at, producer
from mxir.dialects.types import ArrayType
from mxir.lowering.transforms.divisibility import known_divisor


def viewed_type(array: ir.Value) -> ArrayType:
    """Of an argument, or of what guards and views have made of one."""
    chain = []
    while op := producer(array, "mx.guard", *ops.VIEWS):
        chain.append(op)
        array = op.operands[0]
    type_ = array_type(array.type)
    for op in reversed(chain):
        with at(op):
            if op.name == "memref.subview":
                type_ = _sliced(type_, slices_of(op))
            elif op.name == "memref.transpose":
                type_ = _with_axes(type_, permutation_of(op))
    return type_


def permutation_of(transpose: ir.Operation) -> list[int]:
    results = ir.AffineMapAttr(transpose.attributes["permutation"]).value.results
    return [ir.AffineDimExpr(result).position for result in results]


def slices_of(subview: ir.Operation) -> list[Slice]:
    operands, dynamic = iter(subview.operands[1:]), ir.ShapedType.get_dynamic_size()
    lists = (subview.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    starts, sizes, steps = (
        [next(operands) if x == dynamic else x for x in ir.DenseI64ArrayAttr(numbers)]
        for numbers in lists
    )
    if not all(isinstance(step, int) and step > 0 for step in steps):
        raise Error("needs constant, positive strides")
    # An axis of length 1 may be dropped. Of several in a row, it does not matter which.
    left, slices = list(shape_of(subview.results[0].type)), []
    for start, size, step in zip(starts, sizes, steps, strict=True):
        is_kept = not isinstance(size, int) or size != 1 or left[:1] == [1]
        slices.append(Slice(start, size, step, is_kept))
        del left[:is_kept]
    return slices


def _sliced(array: ArrayType, slices: Sequence[Slice]) -> ArrayType:
    promises, axis, bits = array.promises, array.contiguous_axis, array.element.bits
    if axis is not None:
        start, size = (_divisor(x) for x in slices[axis][:2])
        if start * bits % 8:
            raise Error(f"may start within a byte of its packed {array.element}")
        promises = replace(
            promises,
            align=math.gcd(promises.align, start * bits // 8),
            multiple=math.gcd(array.shape[axis] or promises.multiple, start, size),
        )
    # A slice is clipped to its array, so only a whole axis keeps a constant size.
    shape = [
        size if all(isinstance(n, int) for n in x[:2]) and x[:3] == (0, size, 1) else None
        for size, x in zip(array.shape, slices, strict=True)
    ]
    promises = replace(promises, compact=array.is_compact)
    sliced = replace(array, shape=tuple(shape), promises=promises)
    kept = [axis for axis, x in enumerate(slices) if x.is_kept]
    return _with_axes(sliced, kept, [x.step for x in slices])


def _with_axes(array: ArrayType, axes: Sequence[int], steps: Sequence[int] = ()) -> ArrayType:
    """These of its axes, in this order, taken in these steps."""
    steps = steps or [1] * len(array.shape)
    strides = [x and x * step for x, step in zip(array.strides, steps, strict=True)]
    view = ArrayType(
        tuple(array.shape[x] for x in axes), array.element, tuple(strides[x] for x in axes)
    )
    matrix, promises = set(axes[-2:]), array.promises
    contiguous = None if view.contiguous_axis is None else axes[view.contiguous_axis]
    if contiguous != array.contiguous_axis:
        promises = replace(promises, align=1, multiple=1)
    if contiguous != array.contiguous_axis or matrix != set(array.matrix_axes) or max(steps) > 1:
        promises = replace(promises, compact_rows=None, min_pitch=None)
    is_compact = array.is_compact and matrix <= set(array.matrix_axes)
    return replace(view, promises=replace(promises, compact=is_compact))


def _divisor(number: ir.Value | int) -> int:
    return math.gcd(number, 256) if isinstance(number, int) else known_divisor(number)
