"""Asynchronous copies: a loop's tiles go from memory straight to a ring in LDS, where the chip can.

    for k:                                    for k:
      tile = mx.load(k)                         mx.lds_wait
      multiply(this slot)             =>        mx.lds_copy(k, a later slot)
      mx.lds_store(tile, a later slot)          multiply(this slot)

If the ring is filled two or more iterations ahead, the copies are not urgent. They then go after
the iteration's last read of LDS, where the remaining dots hide their address arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, is_tensor, lds_type, tile_type
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked, wave_count
from mxir.dialects.remarks import remark
from mxir.dialects.support.bindings import at, children, erase, producer, replace, users, walk
from mxir.dialects.types import ACCESS_BITS, ArrayType, LdsType
from mxir.lowering.transforms.divisibility import known_divisor
from mxir.lowering.transforms.pipelining.analysis import (
    LOADS,
    LoopAnalysis,
    arrays_stored_in,
    is_pure,
)
from mxir.lowering.transforms.views import viewed_type


class _Transfer(NamedTuple):
    """A load whose tile goes only to a slot of a ring, and fills it."""

    load: ir.Operation
    slot: ir.Operation
    store: ir.Operation

    @classmethod
    def ending_in(cls, store: ir.Operation) -> _Transfer | None:
        if store.name != "mx.lds_store":
            return None
        tile, buffer = store.operands
        load, slot = producer(tile, "mx.load", "mx.gather"), producer(buffer, "mx.lds_slot")
        if not load or not slot or load.block != store.block:
            return None
        is_whole = tile_type(tile.type).shape == lds_type(buffer.type).shape
        return (
            cls(load, slot, store) if is_whole and users(tile) == users(buffer) == [store] else None
        )

    @property
    def ring(self) -> ir.Value:
        return self.slot.operands[0]

    @property
    def bytes(self) -> int:
        return lds_type(self.ring.type).bytes

    @property
    def stage(self) -> ir.Value:
        return self.slot.operands[1]

    @property
    def ahead(self) -> int:
        return attribute_of(self.slot, "ahead", 0)

    @property
    def waves(self) -> int:
        encoding = tile_type(self.load.result.type).encoding
        assert encoding is not None
        return wave_count(encoding)

    @property
    def edges(self) -> Sequence[str]:
        """A copy cannot have "any" beside "zero", but zeros do where any value would."""
        edges = queries.edges_of(self.load)
        return ["zero"] * len(edges) if set(edges) == {"any", "zero"} else edges

    def obstacle(self, target: Target) -> str | None:
        if queries.masks_of(self.load):
            return "takes no mask"
        array, *origin = self.load.operands
        buffer = lds_type(self.ring.type)
        return obstacle_to_copy(viewed_type(array), origin, self.edges, buffer, self.waves, target)

    def copy_after(self, op: ir.Operation, target: Target) -> None:
        array, *origin = self.load.operands
        if self.load.name == "mx.gather":
            encoding = copied_rows(lds_type(self.ring.type), self.waves, target)
            with _right_after(origin[0]), at(self.load):  # so that it stays outside the loop
                origin[0] = ops.convert_layout(origin[0], encoding)
        with ir.InsertionPoint.after(op), at(self.load):
            copy = ops.lds_copy(array, origin, self.slot.result, self.edges)
        self.slot.move_before(copy)
        erase(self.store)
        erase(self.load)


def _right_after(value: ir.Value) -> ir.InsertionPoint:
    if op := producer(value):
        return ir.InsertionPoint.after(op)
    return ir.InsertionPoint.at_block_begin(ir.BlockArgument(value).owner)


def copy_to_lds(function: ir.Operation, target: Target) -> None:
    if not target.copies_to_lds:
        return
    may_diverge, stored = queries.may_diverge(function), arrays_stored_in(function)
    for store in walk(function, "mx.lds_store"):
        _fold_transposition(store)
    for loop in walk(function, "scf.for"):
        analysis = LoopAnalysis(loop)
        rings = filter(None, map(analysis.ring, analysis.buffers))
        fills = [ring.fill for ring in rings if analysis.increment(ring.stage) == 1]
        if not (transfers := _transfers(fills)):
            continue
        possible = [x for x in transfers if not x.obstacle(target)]
        # Beside a copy, a small tile such as one of scales is not worth a remark.
        least = max((x.bytes for x in possible), default=0) // 4
        if left := next((x for x in transfers if x not in possible and x.bytes >= least), None):
            remark(left.load, f"is no asynchronous copy, which {left.obstacle(target)}")
        if not possible:
            continue
        if may_diverge:  # every lane must take part in a copy
            remark(loop, "gets no asynchronous copies, since its function's lanes may branch apart")
        elif walk(loop, *ops.WRITES_MEMORY):
            remark(loop, "gets no asynchronous copies, which its stores to memory could overtake")
        elif stored is None or any(queries.array_of(x.load) in stored for x in possible):
            # A lane may load its own stores without a barrier, but it copies other elements.
            remark(loop, "gets no asynchronous copies, since its function stores to what it loads")
        else:
            with at(loop):
                _start_copies(analysis, possible, target)


def _fold_transposition(store: ir.Operation) -> None:
    """A tile that is transposed on its way to a ring is one of the transposed array."""
    turn = producer(store.operands[0], "mx.transpose")
    load = turn and producer(turn.operands[0], "mx.load")
    if not turn or not load or not producer(store.operands[1], "mx.lds_slot"):
        return
    array, *batch, row, column = load.operands
    is_field = producer([load, *queries.guards_of(load)][-1].operands[0], "mx.field")
    if users(load.result) != [turn] or queries.masks_of(load) or is_field:
        return
    *edges, down, across = queries.edges_of(load)
    tile, axes = tile_type(turn.result.type), [*range(len(batch)), len(batch) + 1, len(batch)]
    with ir.InsertionPoint(load), at(load):
        view, origin = ops.transposed_view(array, axes), [*map(Expr, (*batch, column, row))]
        turned = ops.load(view, origin, tile.shape, tile.encoding, [*edges, across, down])
    replace(turn, [turned])
    erase(load)


def _transfers(candidates: Sequence[ir.Operation]) -> list[_Transfer]:
    """The transfers whose store is among these ops of one block, in the order of their loads."""
    found = {x.load: x for x in map(_Transfer.ending_in, candidates) if x}
    return [found[op] for op in children(candidates[0].block) if op in found] if found else []


def _start_copies(analysis: LoopAnalysis, transfers: list[_Transfer], target: Target) -> None:
    loop, lead = analysis.loop, min(transfer.ahead for transfer in transfers)
    last_read = _last_read(analysis.body)
    with ir.InsertionPoint.at_block_begin(analysis.body):
        ops.lds_wait(pending=min((lead - 1) * len(transfers), ops.MAX_PENDING))
    with ir.InsertionPoint.after(loop):
        ops.lds_wait()
    for transfer in _in_prologue(analysis, transfers, lead, target):
        transfer.copy_after(transfer.load, target)

    for transfer in reversed(transfers):
        if lead > 1 and last_read and transfer.load.is_before_in_block(last_read):
            transfer.copy_after(last_read, target)
        else:
            transfer.copy_after(transfer.load, target)


def _last_read(block: ir.Block) -> ir.Operation | None:
    """Of LDS. Where dots are chained, as in attention, it is the last that the first ones need."""
    last, before_chain = None, None
    from_dots: set[ir.Value] = set()
    for op in children(block):
        if op.name in ops.DOTS and from_dots.intersection(op.operands[:2]):
            return before_chain
        if op.name == "mx.lds_load":
            last = op
        elif op.name in ops.DOTS:
            before_chain = last
        if op.name in ops.DOTS or from_dots.intersection(op.operands):
            from_dots.update(op.results)
    return last


def _in_prologue(
    analysis: LoopAnalysis, transfers: list[_Transfer], lead: int, target: Target
) -> list[_Transfer]:
    """The prologue's transfers, if they can become copies too.

    The loop's wait counts copies, so they must come in the number and order in which earlier
    iterations would have issued them.
    """
    loop, siblings = analysis.loop, children(analysis.loop.block)
    before = [*takewhile(_only_fills, reversed(siblings[: siblings.index(loop)]))][::-1]
    initial = dict(
        zip(analysis.body.arguments, [loop.operands[0], *loop.operands[3:]], strict=True)
    )
    stages = {transfer.ring: initial[transfer.stage] for transfer in transfers}
    first = [
        x
        for x in _transfers(before)
        if (x.ring, x.stage) in stages.items() and x.load in before and not x.obstacle(target)
    ]
    own = [*takewhile(lambda x: not x.ahead, first)]
    later = [x for x in first if x.ahead]
    if [x.ahead for x in later] != [ahead for ahead in range(1, lead) for _ in transfers]:
        return []
    first = own + later
    # Any other store to those rings must keep to the first iteration's slot.
    stores = {op for op in before if op.name == "mx.lds_store"} - {x.store for x in first}
    places = map(queries.place_of, stores)
    is_clear = all(ring not in stages or slot == (stages[ring], 0) for ring, slot in places)
    return first if is_clear else []


def _only_fills(op: ir.Operation) -> bool:
    return op.name in (*LOADS, "mx.lds_slot", "mx.lds_store") or is_pure(op)


def copied_rows(buffer: LdsType, waves: int, target: Target) -> Blocked:
    """The encoding in which each lane has the numbers of the rows that it copies pieces of."""
    pieces = buffer.shape[1] * buffer.element.bits // ACCESS_BITS
    lanes = min(pieces, target.wave_size)
    across = min(pieces // lanes, waves)
    return Blocked((1, 1), (target.wave_size // lanes, lanes), (waves // across, across), (1, 0))


def obstacle_to_copy(
    array: ArrayType,
    origin: Sequence[ir.Value],
    edges: Sequence[str],
    buffer: LdsType,
    waves: int,
    target: Target,
) -> str | None:
    """Why the chip cannot copy such a tile in whole pieces of 16 bytes, if it cannot.

    `origin` is that of an `mx.load`, or the indices of an `mx.gather`.
    """
    shared, bits = buffer.encoding, buffer.element.bits
    axis, piece = shared.order[0] - len(buffer.shape), ACCESS_BITS // bits
    if not target.copies_to_lds:
        return f"cannot run on {target.name}, which has no loads that go straight to LDS"
    if is_tensor(origin[0].type):
        if is_tensor(origin[1].type) or axis != -1 or not array.is_compact:
            return "gathers only whole rows, of a compact array into the rows of its buffer"
        origin, edges = origin[:2], ("any", edges[1])  # a row that is outside gives zeros anyway
    if len(buffer.shape) != 2 or bits == 6 or ("any" in edges and "none" not in edges):
        return 'needs a buffer of rank 2 without 6-bit elements, and "none" beside an "any" edge'
    is_compact = array.has_compact_tiles(buffer.shape)
    if not is_compact or array.strides[axis] != 1 or 0 in array.strides[-2:]:
        return "needs a compact array that is contiguous along the rows of its buffer"
    if array.promises.align < ACCESS_BITS // 8 or known_divisor(origin[axis]) % piece:
        return "needs its array and its origin to be aligned to 16 bytes"
    is_cut = edges[axis] != "none" and array.promises.multiple % piece
    if is_cut and (edges[axis] == "zero" or target.buffer_flags is None):
        return "needs rows that are whole pieces of 16 bytes"
    # Through a descriptor, the lanes of a wave fill LDS without gaps.
    if shared.padding and target.buffer_flags is not None:
        return "needs a buffer without padding"
    if math.gcd(shared.run_length, buffer.shape[axis]) % piece:
        return "needs a buffer whose swizzle and padding keep 16 bytes together"
    if math.prod(buffer.shape) % (piece * waves * target.wave_size):
        return "needs a buffer with a multiple of 16 bytes for each lane"
    return None
