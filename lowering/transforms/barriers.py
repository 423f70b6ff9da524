"""Put a barrier before each LDS access that could race with an earlier one.

A read must wait for earlier writes to its bytes, and a write for earlier reads and writes.
Barriers that are there already count, and each new one goes as late as it can. A copy writes at
some time between its start and the `mx.lds_wait` for it, which this pass does not place.

Races through arrays are the author's concern, except those that only copies make. All waves load
or store a scalar, and several may load one small tile. So a store to that array waits for such a
load, and such a load for the store of a scalar.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, is_tile, tile_type
from mxir.dialects.support.bindings import at, blocks, body, children, owner, walk
from mxir.lowering.transforms.allocation import share_bytes


class _Access(NamedTuple):
    buffer: ir.Value
    slot: queries.Slot | None
    is_write: bool
    extent: tuple[range, ...]

    @classmethod
    def of(cls, op: ir.Operation) -> _Access:
        shape = (*op.results, *op.operands)[0].type.shape
        origin = attribute_of(op, "at", (0,) * len(shape))
        extent = tuple(range(start, start + n) for start, n in zip(origin, shape, strict=True))
        return cls(*queries.place_of(op), op.name != "mx.lds_load", extent)

    @classmethod
    def of_array(cls, op: ir.Operation) -> _Access:
        return cls(queries.array_of(op), None, op.name in ops.STORES, extent=())

    @property
    def is_in_lds(self) -> bool:
        return bool(self.extent)

    def in_any_slot(self) -> _Access:
        return self._replace(slot=None)

    def conflicts_with(self, other: _Access) -> bool:
        if not (self.is_write or other.is_write):
            return False
        if not (self.is_in_lds and other.is_in_lds):
            return self.buffer == other.buffer and self.is_write != other.is_write
        if self.buffer != other.buffer:
            return share_bytes(owner(self.buffer), owner(other.buffer))
        if self.slot and other.slot and self.slot[0] == other.slot[0] and self.slot != other.slot:
            return False
        return all(
            first.start < second.stop and second.start < first.stop
            for first, second in zip(self.extent, other.extent, strict=True)
        )


# The accesses that some wave may still be making.
Pending = frozenset[_Access]


def place_barriers(function: ir.Operation) -> None:
    copies = frozenset(_Access.of(op).in_any_slot() for op in walk(function, "mx.lds_copy"))
    _Placer(copies, _racing_array_accesses(function)).visit(body(function), frozenset())


def _racing_array_accesses(function: ir.Operation) -> set[ir.Operation]:
    """The loads that several waves repeat from an array that is also stored to, and its stores."""
    stores = walk(function, *ops.STORES)
    stored = set(map(queries.array_of, stores))
    loads = [
        x for x in walk(function, *ops.LOADS) if queries.array_of(x) in stored and _is_repeated(x)
    ]
    if not loads or queries.may_diverge(function):  # not every lane may come to a barrier
        return set()
    loaded = set(map(queries.array_of, loads))
    return {*loads, *(x for x in stores if queries.array_of(x) in loaded)}


def _is_repeated(load: ir.Operation) -> bool:
    if not is_tile(load.result.type):
        return load.name == "memref.load"
    has_copies = not all(map(any, tile_type(load.result.type).layout.waves))
    return has_copies and not queries.is_only_stored(load.result)


def _is_in_loading_loop(op: ir.Operation) -> bool:
    """There a barrier that also ordered the stores around the loop would wait for its prefetch."""
    while op.parent is not None and op.name not in ("scf.for", "scf.while"):
        op = op.parent
    return op.parent is not None and not walk(op, *ops.WRITES_MEMORY)


def _after_barrier(pending: Pending, lds_only: bool) -> Pending:
    return frozenset(x for x in pending if lds_only and not x.is_in_lds)


@dataclass
class _Placer:
    copies: Pending  # the function's copies, any of which a wait may complete
    array_accesses: set[ir.Operation]  # those that need ordering
    # What each loop was last visited with. Without it, each level of a nest doubles the visits.
    settled: dict[ir.Operation, Pending] = field(default_factory=dict)

    def visit(self, block: ir.Block, pending: Pending) -> Pending:
        for op in children(block):
            if op.name == "mx.barrier" and "half" not in op.attributes:
                pending = _after_barrier(pending, attribute_of(op, "lds_only", False))
            elif op.name == "mx.lds_wait":
                pending |= self.copies
            elif op.name in ops.LDS_ACCESSES or op in self.array_accesses:
                access = _Access.of(op) if op.name in ops.LDS_ACCESSES else _Access.of_array(op)
                if any(map(access.conflicts_with, pending)):
                    lds_only = _is_in_loading_loop(op)
                    with ir.InsertionPoint(op), at(op):
                        ops.barrier(lds_only=lds_only)
                    pending = _after_barrier(pending, lds_only)
                if op.name not in ops.STORES or op.name == "memref.store":
                    pending |= {access}
            elif op.name == "scf.if":
                taken, *other = (self.visit(branch, pending) for branch in blocks(op))
                pending = taken | (other[0] if other else pending)
            elif blocks(op) and (self.array_accesses or walk(op, *ops.LDS_ACCESSES, "mx.lds_wait")):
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
