"""Put a barrier before each LDS access that could race with an earlier one.

A read must wait for earlier writes to its buffer, and a write for earlier reads and writes.
Barriers that are there already count, and each new one goes as late as it can.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.bindings import at, blocks, body, children, walk

_ACCESSES = ("mx.lds_load", "mx.lds_store")

# The LDS accesses that some wave may still be making.
Pending = frozenset[ir.Operation]


def place_barriers(function: ir.Operation) -> None:
    _visit(body(function), frozenset())


def _visit(block: ir.Block, pending: Pending) -> Pending:
    for op in children(block):
        if op.name == "mx.barrier":
            pending = frozenset()
        elif op.name in _ACCESSES:
            if any(_conflict(earlier, op) for earlier in pending):
                with ir.InsertionPoint(op), at(op):
                    ops.barrier()
                pending = frozenset()
            pending |= {op}
        elif op.name == "scf.if":
            branches = [_visit(branch, pending) for branch in blocks(op)]
            pending = pending.union(*branches) if len(branches) == 1 else branches[0] | branches[1]
        elif blocks(op):
            pending = _visit_loop(op, pending)
    return pending


def _visit_loop(loop: ir.Operation, pending: Pending) -> Pending:
    """Its blocks may run any number of times, each after whatever an earlier one left."""
    if not walk(loop, *_ACCESSES):
        return pending
    while True:
        after = pending.union(*(_visit(block, pending) for block in blocks(loop)))
        if after == pending:
            return pending
        pending = after


def _conflict(earlier: ir.Operation, later: ir.Operation) -> bool:
    if earlier.operands[-1] != later.operands[-1] or earlier.name == later.name == "mx.lds_load":
        return False
    return all(
        first.start < second.stop and second.start < first.stop
        for first, second in zip(_extent(earlier), _extent(later), strict=True)
    )


def _extent(access: ir.Operation) -> list[range]:
    shape = ir.ShapedType((*access.results, *access.operands)[0].type).shape
    return [range(at, at + size) for at, size in zip(ops.lds_origin(access), shape, strict=True)]
