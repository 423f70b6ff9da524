"""Put a barrier before each LDS access that could race with an earlier one.

A read must wait for earlier writes to its bytes, and a write for earlier reads and writes.
Barriers that are there already count, and each new one goes as late as it can. A copy writes at
some time between its start and the `mx.lds_wait` for it, which this pass does not place.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of
from mxir.dialects.support.bindings import at, blocks, body, children, owner, walk
from mxir.lowering.transforms.allocation import share_bytes


class _Access(NamedTuple):
    buffer: ir.Value
    slot: ops.Slot | None
    is_write: bool
    extent: tuple[range, ...]

    @classmethod
    def of(cls, op: ir.Operation) -> _Access:
        shape = (*op.results, *op.operands)[0].type.shape
        origin = attribute_of(op, "at", (0,) * len(shape))
        extent = tuple(range(start, start + n) for start, n in zip(origin, shape, strict=True))
        return cls(*ops.place_of(op), op.name != "mx.lds_load", extent)

    def in_any_slot(self) -> _Access:
        return self._replace(slot=None)

    def conflicts_with(self, other: _Access) -> bool:
        if not (self.is_write or other.is_write):
            return False
        if self.buffer != other.buffer:
            return share_bytes(owner(self.buffer), owner(other.buffer))
        if self.slot and other.slot and self.slot[0] == other.slot[0] and self.slot != other.slot:
            return False
        return all(
            first.start < second.stop and second.start < first.stop
            for first, second in zip(self.extent, other.extent, strict=True)
        )


# The LDS accesses that some wave may still be making.
Pending = frozenset[_Access]


def place_barriers(function: ir.Operation) -> None:
    copies = frozenset(_Access.of(op).in_any_slot() for op in walk(function, "mx.lds_copy"))
    _Placer(copies).visit(body(function), frozenset())


def _is_in_loading_loop(op: ir.Operation) -> bool:
    """There a barrier that also ordered the stores around the loop would wait for its prefetch."""
    while op.parent is not None and op.name not in ("scf.for", "scf.while"):
        op = op.parent
    return op.parent is not None and not walk(op, *ops.WRITES_MEMORY)


@dataclass
class _Placer:
    copies: Pending  # the function's copies, any of which a wait may complete
    # What each loop was last visited with. Without it, each level of a nest doubles the visits.
    settled: dict[ir.Operation, Pending] = field(default_factory=dict)

    def visit(self, block: ir.Block, pending: Pending) -> Pending:
        for op in children(block):
            if op.name == "mx.barrier" and "half" not in op.attributes:
                pending = frozenset()
            elif op.name == "mx.lds_wait":
                pending |= self.copies
            elif op.name in ops.LDS_ACCESSES:
                access = _Access.of(op)
                if any(map(access.conflicts_with, pending)):
                    with ir.InsertionPoint(op), at(op):
                        ops.barrier(lds_only=_is_in_loading_loop(op))
                    pending = frozenset()
                pending |= {access}
            elif op.name == "scf.if":
                taken, *other = (self.visit(branch, pending) for branch in blocks(op))
                pending = taken | (other[0] if other else pending)
            elif blocks(op) and walk(op, *ops.LDS_ACCESSES, "mx.lds_wait"):
                pending = self._visit_loop(op, pending)
        return pending

    def _visit_loop(self, loop: ir.Operation, pending: Pending) -> Pending:
        """Its blocks may run any number of times, each after whatever an earlier one left."""
        settled = self.settled
        while loop not in settled or not pending <= settled[loop]:
            settled[loop] = pending = pending | settled.get(loop, frozenset())
            pending = pending.union(*(self.visit(block, pending) for block in blocks(loop)))
            # In the next iteration, the same SSA value is another stage, and so another slot.
            pending = frozenset(map(_Access.in_any_slot, pending)) | settled[loop]
        return settled[loop]
