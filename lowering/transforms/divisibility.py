"""Which power of two is known to divide an index. It decides how wide an access may be."""

from __future__ import annotations

import math

from mlir import ir

from mxir.dialects.attributes import array_type, attribute_of
from mxir.dialects.support.bindings import producer

_ENOUGH = 1 << 8
_MAX_DEPTH = 8

# Ops whose result is a sum of multiples of these operands, or one of them.
_COMBINING = {
    **dict.fromkeys(("addi", "subi", "ori", "xori", "remui", "remsi"), slice(None)),
    **dict.fromkeys(
        ("minsi", "minui", "maxsi", "maxui", "index_cast", "index_castui"), slice(None)
    ),
    "select": slice(1, None),
}


def known_divisor(value: ir.Value, depth: int = _MAX_DEPTH) -> int:
    def of(operand: ir.Value) -> int:
        return known_divisor(operand, depth - 1)

    op = producer(value)
    if depth == 0:
        return 1
    if op is None:
        loop = ir.BlockArgument(value).owner.owner.operation
        is_counter = loop.name == "scf.for" and ir.BlockArgument(value).arg_number == 0
        return math.gcd(of(loop.operands[0]), of(loop.operands[2])) if is_counter else 1
    if op.name == "memref.dim":
        return _divisor_of_size(*op.operands)
    name = op.name.removeprefix("arith.")
    if name == "constant":
        return math.gcd(attribute_of(op, "value"), _ENOUGH)
    if name == "muli":
        return math.gcd(of(op.operands[0]) * of(op.operands[1]), _ENOUGH)
    if name == "shli":
        amount = producer(op.operands[1], "arith.constant")
        shift = min(max(attribute_of(amount, "value"), 0), 8) if amount else 0
        return math.gcd(of(op.operands[0]) << shift, _ENOUGH)
    if name == "andi":
        return max(map(of, op.operands))
    if name in _COMBINING:
        return math.gcd(*map(of, list(op.operands)[_COMBINING[name]]))
    return 1


def _divisor_of_size(array: ir.Value, axis: ir.Value) -> int:
    """What an argument promises."""
    number = producer(axis, "arith.constant")
    if producer(array) or not number:
        return 1
    type_ = array_type(array.type)
    return type_.promises.multiple if attribute_of(number, "value") == type_.contiguous_axis else 1
