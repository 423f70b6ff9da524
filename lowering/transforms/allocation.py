"""Let buffers that are never live at the same time share bytes of LDS.

    a = lds_alloc()                  a = lds_alloc() {offset = 0}
    store(a); load(a)        =>      store(a); load(a)
    b = lds_alloc()                  b = lds_alloc() {offset = 0}
    store(b); load(b)                store(b); load(b)      # barriers.py puts a barrier first

A buffer is live from its first access to its last. If an access lies in a loop that does not also
hold the `mx.lds_alloc`, the buffer is live throughout that loop.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, tile_type
from mxir.dialects.support.bindings import owner, walk

_PADDING_ALLOWANCE = 1.25


def allocate_lds(function: ir.Operation) -> None:
    if _is_planned_by_hand(function):
        return
    lifetimes = _lifetimes(function, walk(function, *ops.LDS_ACCESSES))
    placed: dict[ir.Operation, range] = {}
    for alloc in sorted(lifetimes, key=queries.lds_bytes, reverse=True):
        taken = [x for other, x in placed.items() if _meet(lifetimes[alloc], lifetimes[other])]
        placed[alloc] = _first_gap(taken, queries.lds_bytes(alloc))

    # A buffer that shares no byte stays a global of its own, so LLVM may reorder its accesses.
    sharing = [x for x in placed if any(x != y and _meet(placed[x], placed[y]) for y in placed)]
    apart = [placed[alloc] for alloc in placed if alloc not in sharing]
    for alloc in sharing:
        start = placed[alloc].start
        ops.set_attribute(alloc, "offset", start - sum(len(x) for x in apart if x.start < start))


def bytes_reserved_during(
    loop: ir.Operation, function: ir.Operation, replaced: Collection[ir.Value]
) -> int:
    """The LDS that stays in use while the loop runs, once it has new buffers for the `replaced`."""
    in_loop = set(walk(loop, *ops.LDS_ACCESSES))
    accesses = walk(function, *ops.LDS_ACCESSES)
    remaining = [
        op for op in accesses if op not in in_loop or queries.place_of(op)[0] not in replaced
    ]
    start, shares_nothing = walk(function).index(loop), _is_planned_by_hand(function)
    during = range(start, start + len(walk(loop)))
    lifetimes = _lifetimes(function, remaining)
    live = [alloc for alloc, x in lifetimes.items() if shares_nothing or _meet(x, during)]
    exchanges = map(_exchanged_bytes, walk(function, "mx.convert_layout", "mx.reduce"))
    return sum(map(queries.lds_bytes, live)) + int(max(exchanges, default=0) * _PADDING_ALLOWANCE)


def _exchanged_bytes(op: ir.Operation) -> int:
    """What it passes between waves. The lowering gives all such ops one more buffer."""
    source, result = (tile_type(value.type) for value in (op.operands[0], op.result))
    bases = zip(source.layout.waves, result.layout.waves, strict=False)
    crossings = sum(any(old) and old != new for old, new in bases)
    count = (
        math.prod(result.shape) << crossings if op.name == "mx.reduce" else math.prod(source.shape)
    )
    return count * max(1, source.element.bits // 8) if crossings else 0


def _is_planned_by_hand(function: ir.Operation) -> bool:
    """Whether its author places buffers, or lets half of the waves run ahead of the rest."""
    has_offsets = any("offset" in op.attributes for op in walk(function, "mx.lds_alloc"))
    return has_offsets or any("half" in op.attributes for op in walk(function, "mx.barrier"))


def share_bytes(*allocs: ir.Operation) -> bool:
    if not all("offset" in alloc.attributes for alloc in allocs):
        return False
    starts = [attribute_of(alloc, "offset") for alloc in allocs]
    return _meet(
        *(range(x, x + queries.lds_bytes(op)) for x, op in zip(starts, allocs, strict=True))
    )


def _meet(*ranges: range) -> bool:
    return max(x.start for x in ranges) < min(x.stop for x in ranges)


def _first_gap(taken: list[range], size: int) -> range:
    start = 0
    for other in sorted(taken, key=lambda x: x.start):
        if start + size <= other.start:
            break
        start = max(start, other.stop)
    return range(start, start + size)


def _lifetimes(
    function: ir.Operation, accesses: Iterable[ir.Operation]
) -> dict[ir.Operation, range]:
    """For each `mx.lds_alloc`, in positions of ops in the function's text."""
    position = {op: number for number, op in enumerate(walk(function))}
    waits = [op for op in walk(function, "mx.lds_wait") if not attribute_of(op, "pending")]
    divergent = queries.divergent_ops(function)
    spans: dict[ir.Operation, set[ir.Operation]] = {}
    for access in accesses:
        alloc = owner(queries.place_of(access)[0])
        ancestors, around_alloc = _ancestors(access), _ancestors(alloc)
        nest = [access, *(op for op in ancestors if op not in around_alloc)]
        span = spans.setdefault(alloc, set())
        span.update(op for op in nest if op.name != "scf.if")
        if access.name == "mx.lds_copy":  # it writes until a wait that is sure to follow
            following = (
                wait
                for op in nest
                for wait in waits
                if wait.block == op.block and op.is_before_in_block(wait)
            )
            span.add(next(following, function))
        if divergent.intersection(ancestors):  # sharing would need a barrier that lanes could skip
            span.add(function)
    return {
        alloc: range(min(map(position.__getitem__, span)), max(_end(x, position) for x in span))
        for alloc, span in spans.items()
    }


def _end(op: ir.Operation, position: dict[ir.Operation, int]) -> int:
    while op.regions and (last := [block for region in op.regions for block in region.blocks]):
        op = last[-1].operations[-1].operation
    return position[op] + 1


def _ancestors(op: ir.Operation) -> list[ir.Operation]:
    return [op.parent, *_ancestors(op.parent)] if op.parent else []
