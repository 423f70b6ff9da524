"""Software pipelining: each load that follows from the counter runs ahead of its iteration.

A tile that goes to LDS is stored there ahead of time too, and never goes round the loop:

                                     lds_store(load(first k))             # the prologue
    for k:                           for k:
      lds_store(load(k))     =>        tile = load(k + step)
      c = dot(lds_load(), c)           c = dot(lds_load(), c)
                                       lds_store(tile)

`mx.lds_buffers = n` multi-buffers it: the buffer becomes a ring of n slots, filled n - 1
iterations ahead. Any other load runs one iteration ahead, and the loop carries its tile in
registers. Loads past the last iteration are guarded, so the loop needs no epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, lds_type, shape_of
from mxir.dialects.expr import Expr, create
from mxir.dialects.hardware.targets import Target
from mxir.dialects.remarks import remark
from mxir.dialects.support.bindings import (
    at,
    blocks,
    body,
    children,
    erase,
    owner,
    replace,
    users,
    walk,
)
from mxir.lowering.transforms.allocation import bytes_reserved_during
from mxir.lowering.transforms.pipelining.analysis import LOADS, BufferUse, LoopAnalysis, is_pure
from mxir.lowering.transforms.pipelining.iteration import Iteration


def prefetch(function: ir.Operation, target: Target | None) -> None:
    # A schedule is followed to the letter, and refused later if its buffers do not fit.
    room = target.lds_bytes if target and ops.SCHEDULE not in function.attributes else None
    # Inner loops first: rebuilding a loop moves what lies inside it.
    for loop in reversed(walk(function, "scf.for", "scf.while")):
        slots, is_marked = attribute_of(loop, ops.LDS_BUFFERS, 1), ops.PREFETCH in loop.attributes
        for name in {ops.PREFETCH, ops.LDS_BUFFERS}.intersection(loop.attributes):
            del loop.attributes[name]
        if is_marked and loop.name == "scf.while":
            remark(loop, "is not software-pipelined: it has no counter; use scf.for")
        elif is_marked:
            with at(loop):
                _pipeline(LoopAnalysis(loop), slots, room, function)
        elif slots != 1:
            remark(loop, f"is not multi-buffered: {ops.LDS_BUFFERS} needs {ops.PREFETCH}")


def _pipeline(analysis: LoopAnalysis, slots: int, room: int | None, function: ir.Operation) -> None:
    if not analysis.loads and walk(analysis.loop, *LOADS):
        remark(analysis.loop, "prefetches nothing: its loads lie in inner loops; mark those")
    for load in analysis.loads:
        if reason := analysis.obstacle(load.result):
            remark(load, f"is not prefetched: it {reason}")
    obstacles = {buffer: _obstacle(analysis, buffer, function) for buffer in analysis.buffers}
    staged = [buffer for buffer, reason in obstacles.items() if reason is None]
    if slots > 1:
        for buffer, reason in obstacles.items():
            # No remark for a tile that the loop computes: nobody expects that to run ahead.
            if reason and _is_fed_by_load(analysis, analysis.buffers[buffer]):
                remark(analysis.buffers[buffer].writes[0], f"is not multi-buffered: {reason}")
        if not staged:
            remark(
                analysis.loop, "is not multi-buffered: it has no buffer that can be filled ahead"
            )
    slots = _slots_that_fit(analysis.loop, function, staged, slots, room) if staged else 1
    if slots < 2 and not (slots and _can_refill_in_place(analysis)):
        staged, slots = [], 1
    _Expansion(analysis, staged, slots).run()


def _obstacle(analysis: LoopAnalysis, buffer: ir.Value, function: ir.Operation) -> str | None:
    """Why the loop cannot fill this buffer ahead of time, if it cannot."""
    use = analysis.buffers[buffer]
    if not use.reads or not use.writes:
        return "the loop does not both fill and read its buffer"
    if any(op.name == "mx.lds_slot" for op in users(buffer)):
        return "its buffer is a ring already"
    if "offset" in owner(buffer).attributes:
        return "its buffer has an offset, so it may be accessed under another name"
    if any(op.name != "mx.lds_store" or op.block != analysis.body for op in use.writes):
        return "its buffer is filled under a branch, in an inner loop or by a copy"
    if reason := analysis.obstacle(*(store.operands[0] for store in use.writes)):
        return f"its tile {reason}"
    position = {op: number for number, op in enumerate(walk(function))}
    if position[use.writes[-1]] > position[use.reads[0]]:
        return "an iteration reads its buffer before it has filled it"

    # The loop will get a buffer of its own, so no data may pass in or out through this one.
    others = set(users(buffer)) - {*use.reads, *use.writes}
    overwrites = [op for op in others if _overwrites(op)]

    def may_see_loop(read: ir.Operation) -> bool:
        earlier = (position[x] for x in overwrites if x.block == read.block)
        start = max((x for x in earlier if x < position[read]), default=None)
        return start is None or start < position[analysis.loop] < position[read]

    if any(may_see_loop(op) for op in others if op.name == "mx.lds_load"):
        return "its buffer may be read after the loop"
    if others and not any(map(_overwrites, use.writes)):
        return "part of its buffer may be filled before the loop"
    return None


def _overwrites(op: ir.Operation) -> bool:
    return op.name == "mx.lds_store" and len({shape_of(x.type) for x in op.operands}) == 1


def _is_fed_by_load(analysis: LoopAnalysis, use: BufferUse) -> bool:
    """Whether a tile from memory reaches it without passing through LDS or a dot."""
    pending, seen = [store.operands[0] for store in use.writes], set()
    while pending:
        if (value := pending.pop()) in analysis.order and value not in seen:
            seen.add(value)
            if (op := owner(value)).name in LOADS:
                return True
            pending += analysis.inputs(value) if is_pure(op) or op.name == "scf.if" else []
    return False


def _slots_that_fit(
    loop: ir.Operation,
    function: ir.Operation,
    staged: Sequence[ir.Value],
    wanted: int,
    room: int | None,
) -> int:
    """0 if there is no room even for one new copy of each staged buffer."""
    if room is None:
        return wanted
    reserved = bytes_reserved_during(loop, function, staged)
    per_slot = sum(queries.lds_bytes(owner(buffer), 1) for buffer in staged)
    slots = max(0, min(wanted, (room - reserved) // per_slot))
    if max(slots, 1) < wanted:
        lack = f"they need {reserved + wanted * per_slot} bytes of LDS, and a workgroup has {room}"
        remark(loop, f"gets {max(slots, 1)} of its {wanted} LDS buffers: {lack}")
    return slots


def _can_refill_in_place(analysis: LoopAnalysis) -> bool:
    """Whether the loop may refill its single buffers at the end of each iteration.

    That keeps them live throughout the loop, which costs no LDS only if they are all live together
    anyway. It also moves their stores to the other side of any barrier that the author has placed.
    """
    accesses = walk(analysis.loop, *ops.LDS_ACCESSES)
    uses = analysis.buffers.values()
    first_writes = [accesses.index(use.writes[0]) for use in uses if use.writes]
    last_reads = [accesses.index(use.reads[-1]) for use in uses if use.reads]
    are_live_together = max(first_writes, default=-1) < min(last_reads, default=0)
    return are_live_together and not walk(analysis.loop, "mx.barrier")


class _Expansion:
    """Builds the prologue and the pipelined loop.

    That loop carries the old one's values, then the tiles prefetched into registers, and last, if
    it is multi-buffered, the stage: the number of iterations done, which selects each ring's slot.
    """

    def __init__(self, analysis: LoopAnalysis, staged: Sequence[ir.Value], slots: int) -> None:
        self._analysis, self._staged, self._slots = analysis, staged, slots
        self._lead = max(1, slots - 1)
        self._stores = [x for x in walk(analysis.loop, "mx.lds_store") if x.operands[1] in staged]
        self._tiles = [store.operands[0] for store in self._stores]
        self._rings: dict[ir.Value, ir.Value] = {}

    def run(self) -> None:
        analysis, loop = self._analysis, self._analysis.loop
        carried = _loads_for_registers(analysis, self._stores)
        if not carried and not self._stores:
            return
        with ir.InsertionPoint(loop):
            initial = [*loop.operands[3:], *self._prologue(carried)]
            start, stop, step = loop.operands[:3]
            pipelined = ops.empty_loop(start, stop, step, initial)
        for name in loop.attributes:
            pipelined.attributes[name] = loop.attributes[name]
        with ir.InsertionPoint(body(pipelined)):
            self._steady_state(body(pipelined), carried)
        replace(loop, list(pipelined.results)[: len(loop.results)])
        _erase_unused(body(pipelined))
        for buffer in self._staged:
            if not users(buffer):
                erase(owner(buffer))

    def _prologue(self, carried: Sequence[ir.Value]) -> list[ir.Value]:
        stage = ops.index(0)
        for buffer in self._staged:
            with at(owner(buffer)):
                self._rings[buffer] = ops.lds_alloc(lds_type(buffer.type), self._slots)
        first = Iteration(self._analysis, 0)
        later = [Iteration(self._analysis, ahead) for ahead in range(1, self._lead)]
        # All stages' loads are in flight together, so the prologue waits for memory only once.
        for iteration in [first, *later] if later else []:
            iteration.start_loads(self._tiles)
        tiles = [first.value(value) for value in carried]
        for store in self._stores:
            self._store(store, first.value(store.operands[0]), stage, 0)
        for ahead, iteration in enumerate(later, 1):
            self._fill(iteration, stage, ahead)
        return [*tiles, stage] if self._slots > 1 else tiles

    def _steady_state(self, block: ir.Block, carried: Sequence[ir.Value]) -> None:
        """Everything is copied from the old loop before anything in it changes."""
        analysis, (counter, *arguments) = self._analysis, block.arguments
        *old_ops, old_yield = children(analysis.body)
        stage = block.arguments[-1]

        filled = Iteration(analysis, self._lead, counter)
        filled.start_loads(self._tiles)
        slots = {buffer: self._slot(buffer, stage, 0) for buffer in self._staged}
        start = len(block.operations)
        following = filled if self._lead == 1 else Iteration(analysis, 1, counter)
        next_tiles = [following.value(value) for value in carried]
        end = len(block.operations)
        self._fill(filled, stage, self._lead)
        next_stage = [(Expr(stage) + 1).value] if self._slots > 1 else []
        create("scf.yield", [*old_yield.operands, *next_tiles, *next_stage])

        new_ops = children(block)
        for op in old_ops:
            op.move_before(new_ops[end])
        for old, new in zip(analysis.body.arguments, block.arguments, strict=False):
            old.replace_all_uses_with(new)
        for old, new in zip(carried, arguments[len(old_yield.operands) :], strict=False):
            old.replace_all_uses_with(new)
        for buffer, slot in slots.items():
            for read in analysis.buffers[buffer].reads:
                read.operands[0] = slot
        erase(old_yield)
        # A tile's next load follows its store to LDS, so that both can share their registers.
        stores = [op for op in old_ops if op.name == "mx.lds_store" and op not in self._stores]
        for op in reversed(new_ops[start:end]) if stores else ():
            op.move_after(stores[-1])
        for store in self._stores:
            erase(store)

    def _fill(self, iteration: Iteration, stage: ir.Value, ahead: int) -> None:
        """Stores the tile that was loaded last first: loads return in order, so one wait does."""
        stores = sorted(self._stores, key=lambda x: self._analysis.order.get(x.operands[0], -1))
        tiles = {store: iteration.value(store.operands[0]) for store in stores}
        for buffer in dict.fromkeys(store.operands[1] for store in reversed(stores)):
            for store in self._analysis.buffers[buffer].writes:  # these may overlap
                self._store(store, tiles[store], stage, ahead)

    def _store(self, store: ir.Operation, tile: ir.Value, stage: ir.Value, ahead: int) -> None:
        with at(store):
            slot = self._slot(store.operands[1], stage, ahead)
            ops.retyped_copy(store, [tile, slot], [])

    def _slot(self, buffer: ir.Value, stage: ir.Value, ahead: int) -> ir.Value:
        ring = self._rings[buffer]
        return ops.lds_slot(ring, Expr(stage), ahead) if self._slots > 1 else ring


def _loads_for_registers(analysis: LoopAnalysis, stores: Sequence[ir.Operation]) -> list[ir.Value]:
    """The results of the loads that can run ahead, and that serve more than those stores."""

    def only_computes(op: ir.Operation) -> bool:
        if op.name == "scf.yield" and op.parent is not None and op.parent.name == "scf.if":
            return all(result in analysis.order for result in op.parent.results)
        return (is_pure(op) or op.name in LOADS) and op.results[0] in analysis.order

    users_ = (op for op in walk(analysis.loop)[1:] if op not in stores and not only_computes(op))
    pending, needed = [operand for op in users_ for operand in op.operands], set()
    early = [x for x in analysis.order if analysis.is_loaded(x) and not analysis.obstacle(x)]
    while pending:
        if (value := pending.pop()) in analysis.order and value not in needed:
            needed.add(value)
            pending += () if value in early else analysis.inputs(value)
    return [value for value in early if value in needed]


def _erase_unused(block: ir.Block) -> None:
    """Upstream passes never remove an op of an IRDL dialect."""
    for op in reversed(children(block)):
        for branch in blocks(op) if op.name == "scf.if" else ():
            _erase_unused(branch)
        has_no_effect = (is_pure(x) or x.name in (*LOADS, "scf.if", "scf.yield") for x in walk(op))
        if op.results and not any(map(users, op.results)) and all(has_no_effect):
            erase(op)
