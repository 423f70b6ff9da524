"""Put a barrier before each LDS access that could race with an earlier one.

A read must wait for earlier writes to its buffer, and a write for earlier reads and writes.
Barriers that are there already count, and each new one goes as late as it can.
"""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.bindings import at, blocks, body, children, walk

_ACCESSES = ("mx.lds_load", "mx.lds_store")


class _Access(NamedTuple):
    buffer: ir.Value
    is_write: bool
    extent: tuple[range, ...]


# The LDS accesses that some wave may still be making.
Pending = frozenset[_Access]


def place_barriers(function: ir.Operation) -> None:
    _visit(body(function), frozenset(), {})


def _visit(block: ir.Block, pending: Pending, settled: dict[ir.Operation, Pending]) -> Pending:
    for op in children(block):
        if op.name == "mx.barrier":
            pending = frozenset()
        elif op.name in _ACCESSES:
            access = _Access(op.operands[-1], op.name == "mx.lds_store", _extent(op))
            if any(_conflict(earlier, access) for earlier in pending):
                with ir.InsertionPoint(op), at(op):
                    ops.barrier()
                pending = frozenset()
            pending |= {access}
        elif op.name == "scf.if":
            branches = [_visit(branch, pending, settled) for branch in blocks(op)]
            pending = pending.union(*branches) if len(branches) == 1 else branches[0] | branches[1]
        elif blocks(op) and walk(op, *_ACCESSES):
            pending = _visit_loop(op, pending, settled)
    return pending


def _visit_loop(
    loop: ir.Operation, pending: Pending, settled: dict[ir.Operation, Pending]
) -> Pending:
    """Its blocks may run any number of times, each after whatever an earlier one left.

    `settled` keeps what each loop is ready for, or each level of a nest would double the visits.
    """
    while loop not in settled or not pending <= settled[loop]:
        settled[loop] = pending = pending | settled.get(loop, frozenset())
        pending = pending.union(*(_visit(block, pending, settled) for block in blocks(loop)))
    return settled[loop]


def _conflict(earlier: _Access, later: _Access) -> bool:
    if not (earlier.is_write or later.is_write) or earlier.buffer != later.buffer:
        return False
    return all(
        first.start < second.stop and second.start < first.stop
        for first, second in zip(earlier.extent, later.extent, strict=True)
    )


def _extent(access: ir.Operation) -> tuple[range, ...]:
    shape = ir.ShapedType((*access.results, *access.operands)[0].type).shape
    return tuple(range(at, at + n) for at, n in zip(ops.part_origin(access), shape, strict=True))
