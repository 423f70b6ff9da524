"""Over how many neighbouring elements a mask is known to be the same, so that accesses stay wide.

`iota(axis=0) < n` is the same along all of a row, and `iota(axis=1) + 64 * i < 200` in runs of 8.
"""

from __future__ import annotations

import functools
import math

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of, is_tensor, shape_of
from mxir.dialects.support.bindings import producer
from mxir.lowering.transforms.divisibility import known_divisor

_ENOUGH = 1 << 8
_MAX_DEPTH = 16
_MOVES = ("mx.broadcast", "tensor.splat", "mx.convert_layout", "mx.transpose")
# By arith.cmpi's predicate, the operand that may count up: that of `<` or `>=`, signed or not.
_COUNTING_SIDE = {2: 0, 5: 0, 6: 0, 9: 0, 3: 1, 4: 1, 7: 1, 8: 1}


def uniform_run(mask: ir.Value, axis: int) -> int:
    """A power of two. Each aligned run of that many elements along `axis`, which counts from the
    end, has one value."""

    @functools.cache
    def uniform(value: ir.Value, axis: int, depth: int) -> int:
        value, axis = _source(value, axis)
        if _is_single(value, axis):
            return _ENOUGH
        if (op := producer(value)) is None or depth == 0:
            return 1
        if op.name == "mx.iota":
            return 1 if counting(value, axis, depth) > 1 else _ENOUGH
        if not queries.is_elementwise(op):
            return 1
        run = math.gcd(_ENOUGH, *(uniform(x, axis, depth - 1) for x in op.operands))
        side = (
            _COUNTING_SIDE.get(attribute_of(op, "predicate")) if op.name == "arith.cmpi" else None
        )
        if side is None:
            return run
        counter, bound = op.operands[side], op.operands[1 - side]
        return max(run, min(counting(counter, axis, depth), multiple(bound)))

    def counting(value: ir.Value, axis: int, depth: int) -> int:
        """Each aligned run of this many elements counts up from a multiple of its length."""
        value, axis = _source(value, axis)
        op = producer(value, "mx.iota", "arith.addi", "arith.subi")
        if op is None or depth == 0 or _is_single(value, axis):
            return 1
        if op.name == "mx.iota":
            shape = shape_of(value.type)
            return shape[axis] or 1 if attribute_of(op, "axis") == axis % len(shape) else 1
        first, second = op.operands
        if op.name == "arith.addi" and multiple(first) > 1:
            first, second = second, first
        return min(counting(first, axis, depth - 1), multiple(second))

    def multiple(value: ir.Value) -> int:
        """What divides it, if it is one number."""
        while op := producer(value, *_MOVES):
            value = op.operands[0]
        if not is_tensor(value.type):
            return known_divisor(value)
        op = producer(value, "arith.constant")
        number = op.attributes["value"] if op else None
        if not isinstance(number, ir.DenseElementsAttr) or not number.is_splat:
            return 1
        return math.gcd(ir.IntegerAttr(number.get_splat_value()).value, _ENOUGH)

    return uniform(mask, axis, _MAX_DEPTH)


def _is_single(value: ir.Value, axis: int) -> bool:
    return not is_tensor(value.type) or shape_of(value.type)[axis] == 1


def _source(tile: ir.Value, axis: int) -> tuple[ir.Value, int]:
    """Follows an axis through the ops that keep the order of its elements."""
    while not _is_single(tile, axis) and (op := producer(tile, *_MOVES)):
        if op.name == "mx.transpose":
            axis = {-1: -2, -2: -1}.get(axis, axis)
        elif op.name == "mx.convert_layout":
            if "at" in op.attributes:
                break
            # It may add or drop axes of length 1.
            before, after = (_long_axes(x) for x in (op.operands[0], tile))
            axis = before[after.index(axis)]
        tile = op.operands[0]
    return tile, axis


def _long_axes(tile: ir.Value) -> list[int]:
    shape = shape_of(tile.type)
    return [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
