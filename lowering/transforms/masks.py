"""Over how many neighbouring elements a mask is known to be the same, so that accesses stay wide.

`iota(axis=0) < n` is the same along all of a row, and `iota(axis=1) + 64 * i < 200` in runs of 8.
"""

from __future__ import annotations

import functools
import math

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of, is_tensor, shape_of
from mxir.dialects.support.bindings import producer
from mxir.lowering.transforms.divisibility import known_divisor

_ENOUGH = 1 << 8
_MAX_DEPTH = 16
# By arith.cmpi's predicate, the operand that may count up: that of `<` or `>=`, signed or not.
_COUNTING_SIDE = {2: 0, 5: 0, 6: 0, 9: 0, 3: 1, 4: 1, 7: 1, 8: 1}


def uniform_run(mask: ir.Value, axis: int) -> int:
    """A power of two. Each aligned run of that many elements along `axis` has one value."""

    def source_of(tile: ir.Value) -> ir.Value:
        """Looks through the ops that leave each element at its place along the axis."""
        while op := producer(tile, "mx.broadcast", "tensor.splat", "mx.convert_layout"):
            if (
                op.name == "mx.convert_layout"
                and len({shape_of(x.type) for x in (tile, *op.operands)}) > 1
            ):
                break
            tile = op.operands[0]
        return tile

    @functools.cache
    def uniform(value: ir.Value, depth: int) -> int:
        op = producer(value := source_of(value))
        if not is_tensor(value.type) or shape_of(value.type)[axis] == 1:
            return _ENOUGH
        if op is None or depth == 0:
            return 1
        if op.name == "mx.iota":
            return 1 if counting(value, depth) > 1 else _ENOUGH
        if not ops.is_elementwise(op):
            return 1
        run = math.gcd(_ENOUGH, *(uniform(x, depth - 1) for x in op.operands))
        side = (
            _COUNTING_SIDE.get(attribute_of(op, "predicate")) if op.name == "arith.cmpi" else None
        )
        if side is None:
            return run
        return max(run, min(counting(op.operands[side], depth), multiple(op.operands[1 - side])))

    def counting(value: ir.Value, depth: int) -> int:
        """Each aligned run of this many elements counts up from a multiple of its length."""
        op = producer(value := source_of(value), "mx.iota", "arith.addi", "arith.subi")
        if op is None or depth == 0 or not is_tensor(value.type):
            return 1
        if op.name == "mx.iota":
            shape = shape_of(value.type)
            return shape[axis] or 1 if attribute_of(op, "axis") == axis % len(shape) else 1
        first, second = op.operands
        if op.name == "arith.addi" and multiple(first) > 1:
            first, second = second, first
        return min(counting(first, depth - 1), multiple(second))

    def multiple(value: ir.Value) -> int:
        """What divides it, if it is one number."""
        if not is_tensor((value := source_of(value)).type):
            return known_divisor(value)
        op = producer(value, "arith.constant")
        number = op.attributes["value"] if op else None
        if not isinstance(number, ir.DenseElementsAttr) or not number.is_splat:
            return 1
        return math.gcd(ir.IntegerAttr(number.get_splat_value()).value, _ENOUGH)

    return uniform(mask, _MAX_DEPTH)
