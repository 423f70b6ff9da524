"""What lane-level code tells the simulator: facts about its tiles, and what to print and assert.

Each annotation is a call of `llvm.expect` with an attribute. LLVM drops the call in its first pass,
and with it whatever only the call needed, so the machine code pays nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

import mlir.dialects.llvm as llvm

from mxir.dialects.attributes import to_attribute
from mxir.dialects.expr import Expr, emit
from mxir.dialects.support.records import Record

PROMISED_ROOM = "mxir.promised_room"
WANTED_BYTES = "mxir.wanted_bytes"
PRINTED = "mxir.printed"
ASSERTED = "mxir.asserted"
REPLICATED = "mxir.replicated"  # on another compiler's kernel, whose waves may load what they drop


@dataclass(frozen=True)
class Subject(Record):
    """What one op prints or asserts. Each of its annotations holds one element."""

    number: int  # of the op in its kernel
    text: str  # the label or the message
    shape: tuple[int, ...] = ()
    element: str | None = None


def _annotate(name: str, value: object, first: Expr, second: Expr) -> None:
    # Unlike `llvm.intr.expect`, this op stays in MLIR although nothing uses its result.
    call = llvm.CallIntrinsicOp(first.type, "llvm.expect", [first.value, second.value], [], [])
    call.attributes[name] = to_attribute(value)


def observe(name: str, subject: Subject, bits: Expr, position: Expr) -> None:
    """Print or assert the element at this row-major `position`, or none if that is negative."""
    wide = bits.cast("arith.extui", "i64"), position.cast("arith.extsi", "i64")
    _annotate(name, subject.fields(), *wide)


def promise_room(origin: Expr, size: Expr, room: int) -> None:
    """An axis of `size` elements has at least `room` of them from `origin` on."""
    _annotate(PROMISED_ROOM, room, origin, size)


def with_wanted_bytes(offset: Expr, count: Expr) -> Expr:
    """`offset`, for a load of which only the first `count` bytes can matter. The rest, such as what
    lies past an edge, may be written by another wave."""
    operands = [offset.value, count.cast("arith.extui", offset.type).value]
    return Expr(emit("llvm.intr.expect", operands, offset.type, **{WANTED_BYTES: True}))
