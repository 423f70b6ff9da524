"""Send the operands of dots through LDS buffers of their own.

    a = mx.convert_layout(loaded)            mx.lds_store(loaded, buffer)
    d = mx.dot(a, b, c)               =>     d0 = mx.dot(mx.lds_load(buffer) {at = [0, 0]}, .., c)
                                             d  = mx.dot(mx.lds_load(buffer) {at = [0, 16]}, .., d0)

Reading one slice of K at a time keeps few operands in registers. Each tile gets its own buffer;
allocation.py lets those share LDS that are never live together. Barriers come later.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, tile_type
from mxir.dialects.hardware.targets import Target
from mxir.dialects.hardware.transposers import transposer_for
from mxir.dialects.layouts.banks import best_buffer
from mxir.dialects.layouts.encodings import Blocked, DotOperand, Shared
from mxir.dialects.support.bindings import at, children, erase, producer, users, walk
from mxir.dialects.support.bindings import replace as replace_op
from mxir.dialects.types import ACCESS_BITS, LdsType, TileType
from mxir.dialects.verify_dots import instruction_for_dot
from mxir.lowering.transforms.pipelining.analysis import loop_depth

_DOTS = {"mx.dot", "mx.scaled_dot"}


def stage_through_lds(function: ir.Operation, target: Target) -> None:
    groups: dict[object, list[ir.Operation]] = {}
    for op in filter(_is_staged, walk(function, "mx.convert_layout")):
        with at(op):
            for value in (*op.operands, *op.results):
                target.require_wave(tile_type(value.type).layout)
        # The parts of one tile share a buffer.
        groups.setdefault((op.operands[0], op.block) if _is_part(op) else op, []).append(op)

    growth = _growth(function, groups.values(), target)
    staged: dict[ir.Value, ir.Value] = {}
    for group in groups.values():
        with at(group[0]):
            buffer = _store(group, growth, target)
        staged.update(dict.fromkeys((op.results[0] for op in group), buffer))

    conversions = [op for group in groups.values() for op in group]
    for op in (op for op in conversions if _is_read_at_once(op, target)):
        [result] = op.results
        with ir.InsertionPoint(op), at(op):
            part = ops.lds_load(staged.pop(result), tile_type(result.type), queries.part_origin(op))
        result.replace_all_uses_with(part)
    for dots in _sharing_operands(walk(function, "mx.dot"), staged):
        with ir.InsertionPoint(dots[0]), at(dots[0]):
            accumulators = _dots_from_lds(dots, staged)
        for dot, accumulator in zip(dots, accumulators, strict=True):
            replace_op(dot, [accumulator])
    for op in conversions:
        erase(op)


def _bytes(conversion: ir.Operation) -> int:
    tile = tile_type(conversion.operands[0].type)
    return LdsType(tile.shape, tile.element, Shared(tuple(range(len(tile.shape))))).bytes


def _growth(function: ir.Operation, groups: Iterable[list[ir.Operation]], target: Target) -> float:
    """By how much the buffers that one block fills could grow, and still fit into LDS."""
    needs: Counter[ir.Block] = Counter()
    for group in groups:
        needs[group[0].block] += _bytes(group[0])
    slots = (attribute_of(loop, ops.LDS_BUFFERS, 1) for loop in walk(function, "scf.for"))
    return target.lds_bytes / (max(slots, default=1) * max(needs.values(), default=1))


def _is_part(conversion: ir.Operation) -> bool:
    return "at" in conversion.attributes


def _is_read_at_once(conversion: ir.Operation, target: Target) -> bool:
    """Rather than slice by slice, as dots need it. An operand that a loop never changes stays in
    registers, if it leaves enough of them free."""
    readers, tile = users(conversion.result), tile_type(conversion.result.type)
    if _is_part(conversion) or any(reader.name != "mx.dot" for reader in readers):
        return True
    is_reused = any(loop_depth(reader) > loop_depth(conversion) for reader in readers)
    budget, vgprs = min(target.max_vgprs, target.vgprs_per_simd // 2), _vgprs(tile)
    if not is_reused or vgprs > budget // 4:
        return False
    return vgprs + _vgprs_kept_by(readers[0].block, target) <= budget * 3 // 4


def _vgprs_kept_by(loop_body: ir.Block, target: Target) -> int:
    """Its accumulators, of which those in one chain of dots are the same, and its prefetch."""
    dots = (x for x in children(loop_body) if x.name == "mx.dot")
    kept = [x for x in dots if not producer(x.operands[2], "mx.dot")]
    kept += [x for x in children(loop_body) if x.name == "mx.load" and not target.copies_to_lds]
    return sum(_vgprs(tile_type(x.result.type)) for x in kept)


def _vgprs(tile: TileType) -> int:
    return tile.layout.register_count * tile.element.bits // 32


def _row_axis(source: Blocked, read: TileType) -> int:
    """Along K for the operand of a dot. Otherwise along the part's longest side, if a lane has
    neighbours there."""
    if isinstance(read.encoding, DotOperand):
        return read.encoding.k_axis
    longest = read.shape.index(max(read.shape))
    return longest if read.layout.run_length(longest) > 1 else source.order[0]


def _is_staged(conversion: ir.Operation) -> bool:
    source, result = tile_type(conversion.operands[0].type), tile_type(conversion.results[0].type)
    if not isinstance(source.encoding, Blocked):
        return False
    readers = {reader.name for reader in users(conversion.results[0])}
    feeds_dots = isinstance(result.encoding, DotOperand) and set() < readers <= _DOTS
    moves_part = _is_part(conversion) and source.layout.threads != result.layout.threads
    axis, bits = _row_axis(source.encoding, result), source.element.bits
    run = min(tile.layout.run_length(axis) for tile in (source, result))
    is_storable = bits > 1 and run * bits >= (96 if bits == 6 else 8)
    return is_storable and (feeds_dots or moves_part)


def _store(group: list[ir.Operation], growth: float, target: Target) -> ir.Value:
    """Put the tile that these conversions read into a buffer."""
    first, tile = group[0], group[0].operands[0]
    source, read = tile_type(tile.type), tile_type(first.results[0].type)
    assert isinstance(source.encoding, Blocked)
    axis = source.encoding.order[0]
    # A chip that can transpose as it reads keeps the tile the way it came.
    if not transposer_for(target.lds_transposers, read.element, read.layout, axis):
        axis = _row_axis(source.encoding, read)
    type_ = best_buffer(
        read.element, axis, source.layout, read.layout, target, int(growth * _bytes(first))
    )
    following = first
    if _is_part(first):
        # Parts are read as they are needed, so their store comes early, to share a barrier.
        maker, siblings = producer(tile), children(first.block)
        following = siblings[siblings.index(maker) + 1] if maker in siblings else first
    with ir.InsertionPoint(following):
        buffer = ops.lds_alloc(type_)
        ops.lds_store(tile, buffer)
    return buffer


def _sharing_operands(
    dots: Iterable[ir.Operation], staged: dict[ir.Value, ir.Value]
) -> list[list[ir.Operation]]:
    """The dots with a staged operand, in runs of independent neighbours that have one in common."""

    def joins(run: list[ir.Operation], dot: ir.Operation) -> bool:
        pairs = list(zip(run[0].operands, dot.operands, strict=True))
        is_alike = all(x.type == y.type and (x in staged) == (y in staged) for x, y in pairs)
        shared = {x for other in run for x in other.operands if x in staged}
        if not is_alike or shared.isdisjoint(dot.operands):
            return False
        is_next = (run[-1], dot) in pairwise(children(dot.block))
        return is_next and not any(other.result in dot.operands for other in run)

    runs: list[list[ir.Operation]] = []
    for dot in (dot for dot in dots if any(operand in staged for operand in dot.operands)):
        if runs and joins(runs[-1], dot):
            runs[-1].append(dot)
        else:
            runs.append([dot])
    return runs


def _dots_from_lds(dots: list[ir.Operation], staged: dict[ir.Value, ir.Value]) -> list[ir.Value]:
    """They go through K together, so that each slice of a common operand is read once."""
    a, b, _ = dots[0].operands
    types = [tile_type(operand.type) for operand in dots[0].operands]
    depth = types[0].shape[-1]
    step = min(depth, _slice_depth(*types)) if a in staged and b in staged else depth

    @functools.cache
    def slice_of(operand: ir.Value, start: int) -> ir.Value:
        if operand not in staged:
            return operand
        type_ = tile_type(operand.type)
        assert isinstance(type_.encoding, DotOperand)
        is_k = [axis == type_.encoding.k_axis for axis in range(len(type_.shape))]
        shape = tuple(step if k else size for k, size in zip(is_k, type_.shape, strict=True))
        return ops.lds_load(staged[operand], replace(type_, shape=shape), [start * k for k in is_k])

    accumulators = [dot.operands[2] for dot in dots]
    for start in range(0, depth, step):
        accumulators = [
            ops.dot(slice_of(dot.operands[0], start), slice_of(dot.operands[1], start), total)
            for dot, total in zip(dots, accumulators, strict=True)
        ]
    return accumulators


def _slice_depth(a: TileType, b: TileType, c: TileType) -> int:
    """The least K that whole instructions and full-width reads cover, in the tile's own order."""
    if isinstance(c.encoding, Blocked):
        return ACCESS_BITS // a.element.bits
    if isinstance(a.encoding, DotOperand) and a.encoding.k_run:
        return a.encoding.k_run * a.encoding.k_parts
    lanes_along_k = 1 << sum(1 for basis in a.layout.lanes if basis[-1])
    widths = (getattr(tile.encoding, "k_width", None) or 1 for tile in (a, b))
    return max(instruction_for_dot(a, b, c).k, *(width * lanes_along_k for width in widths))
