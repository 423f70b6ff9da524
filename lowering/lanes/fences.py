"""Which barriers must also order accesses to arrays, and which loads no store can affect.

    store(tile, y)                      for k:
    barrier        # orders memory        tile = load(a)
    load(y)                               barrier    # LDS alone, or it would wait for that load
                                        store(acc, d)

A barrier orders memory if an array is stored on one side of it and accessed on the other. Two
arguments may also be one array. That is allowed for, except in and ahead of a loop that only loads,
where it would cost every GEMM its prefetch.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of
from mxir.dialects.support.bindings import body, children, walk

_LOADS = (*ops.LOADS, "mx.lds_copy")


def barriers_that_order_memory(function: ir.Operation) -> set[ir.Operation]:
    events = walk(function, "mx.barrier", *ops.STORES, *_LOADS)
    # The first and the last event that may run before and after each one.
    reach = {op: (place, place) for place, op in enumerate(events)}
    in_loading_loop: dict[ir.Operation, bool] = {}
    for loop in walk(function, "scf.for", "scf.while"):  # the outer ones come first
        if inside := walk(loop, "mx.barrier", *ops.STORES, *_LOADS):
            reach |= dict.fromkeys(inside, (reach[inside[0]][0], reach[inside[-1]][1]))
            only_loads = not any(op.name in ops.STORES for op in inside)
            in_loading_loop |= dict.fromkeys(inside, only_loads)

    accessed: dict[ir.Value, range] = {}
    stored: dict[ir.Value, range] = {}
    for op in events:
        if op.name != "mx.barrier":
            array, (first, last) = queries.array_of(op), reach[op]
            for spans in (accessed, stored)[: 1 + (op.name in ops.STORES)]:
                spans[array] = range(spans[array].start if array in spans else first, last + 1)

    def separates(place: int, earlier: range, later: range) -> bool:
        return earlier.start <= place < later.stop

    def orders_memory(place: int, barrier: ir.Operation) -> bool:
        if attribute_of(barrier, "lds_only"):
            return False
        if any(
            separates(place, span, accessed[array]) or separates(place, accessed[array], span)
            for array, span in stored.items()
        ):
            return True
        if in_loading_loop.get(barrier) or "half" in barrier.attributes:
            return False
        following = (events[x].name for x in range(place + 1, len(events)))
        precedes_store = next((x for x in following if x not in _LOADS), None) in ops.STORES
        sources = (accessed if precedes_store else stored).values()
        return any(separates(place, x, y) for x in sources for y in accessed.values())

    barriers = ((place, op) for place, op in enumerate(events) if op.name == "mx.barrier")
    return {op for place, op in barriers if orders_memory(place, op)}


def invariant_loads(function: ir.Operation) -> set[ir.Operation]:
    """The loads of scalars in loops that end before the function's first store.

    Unless LLVM is told, it makes vector loads of them, and waiting for those ends any prefetch.
    """
    found: set[ir.Operation] = set()
    for op in children(body(function)):
        if walk(op, *ops.WRITES_MEMORY):
            break
        if op.name in ("scf.for", "scf.while"):
            found.update(walk(op, "memref.load"))
    return found
