"""Which racing loads matter, in a kernel whose waves may hold copies of one tensor.

Given fewer elements than lanes, Triton has every wave load them and only the first store them. So
an update in place races with the other waves' loads, and those waves drop what they loaded. A race
counts only if the loading wave executed a store that the load's value can reach.
"""

from __future__ import annotations

import ctypes
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from mlir import ir

from mxir.devices.simulator import abi
from mxir.dialects.attributes import attribute_of
from mxir.dialects.errors import Position
from mxir.dialects.support.bindings import mlir_context, position_of, walk

if TYPE_CHECKING:
    from mxir.devices.simulator.library import Library


def races_that_matter(
    lowered: str, library: Library, tables: Sequence[ctypes.Array[abi.Suspect]]
) -> Iterator[abi.Finding]:
    """From each worker's table, which has a row for each site."""
    storers: dict[Position | None, int] = defaultdict(int)
    for table in tables:
        for position, row in zip(library.positions, table, strict=True):
            storers[position] |= row.storers
    for table in tables:
        for position, row in zip(library.positions, table, strict=True):
            if row.loaders:
                stores = _stores_reached(lowered, position)
                if stores is None or any(storers[x] & row.loaders for x in stores):
                    yield row.finding


def _name(op: ir.Operation) -> str:
    return attribute_of(op, "intrin", op.name)


@functools.lru_cache(maxsize=256)
def _stores_reached(lowered: str, position: Position | None) -> set[Position | None] | None:
    """Of the loads at `position`. `None` if their values can decide a branch."""
    with mlir_context():
        module = ir.Module.parse(lowered)
        accesses = walk(module.operation, "llvm.load", "llvm.call_intrinsic")
        loads = [x for x in accesses if "load" in _name(x) and position_of(x.location) == position]
        pending = [value for op in loads for value in op.results]
        seen, stores = set(pending), set()
        while pending:
            for use in pending.pop().uses:
                op, place = use.owner.operation, use.operand_number
                reached = list(op.results)
                if op.successors:
                    if (place := place - (op.name == "llvm.cond_br")) < 0:
                        return None
                    reached = [[x for block in op.successors for x in block.arguments][place]]
                elif any(word in _name(op) for word in ("store", "atomic", "cmpxchg")):
                    stores.add(position_of(op.location))
                pending += [value for value in reached if value not in seen]
                seen.update(reached)
        return stores
