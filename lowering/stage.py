"""Send the operands of dots through LDS buffers of their own.

    a = mx.convert_layout(loaded)            mx.lds_store(loaded, buffer)
    d = mx.dot(a, b, c)               =>     d0 = mx.dot(mx.lds_load(buffer) {at = [0, 0]}, .., c)
                                             d  = mx.dot(mx.lds_load(buffer) {at = [0, 16]}, .., d0)

Reading one slice of K at a time keeps few operands in registers. Barriers come later.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import tile_type, to_type
from mxir.dialects.banks import best_buffer
from mxir.dialects.bindings import ancestor_in, at, body, erase, users, walk
from mxir.dialects.bindings import replace as replace_op
from mxir.dialects.encodings import Blocked, DotOperand
from mxir.dialects.targets import Target
from mxir.dialects.types import ACCESS_BITS, LdsType, TileType
from mxir.dialects.verify import instruction_for_dot


def stage_through_lds(function: ir.Operation, target: Target) -> None:
    conversions = [op for op in walk(function, "mx.convert_layout") if _is_staged(op)]
    buffers = _Buffers(body(function))
    staged: dict[ir.Value, ir.Value] = {}
    for op in conversions:
        source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
        assert isinstance(result.encoding, DotOperand)
        with at(op):
            buffer = best_buffer(
                result.element, result.encoding.k_axis, source.layout, result.layout, target
            )
            staged[op.results[0]] = buffers.reserve(buffer, op)
            with ir.InsertionPoint(op):
                ops.lds_store(op.operands[0], staged[op.results[0]])
    for dot in walk(function, "mx.dot"):
        if any(operand in staged for operand in dot.operands):
            with ir.InsertionPoint(dot), at(dot):
                result_value = _dot_from_lds(dot, staged)
            replace_op(dot, [result_value])
    for op in conversions:
        erase(op)


def _is_staged(conversion: ir.Operation) -> bool:
    source, result = tile_type(conversion.operands[0].type), tile_type(conversion.results[0].type)
    readers = users(conversion.results[0])
    return (
        isinstance(source.encoding, Blocked)
        and isinstance(result.encoding, DotOperand)
        and all(
            t.layout.run_length(result.encoding.k_axis) * t.element.bits >= 8
            for t in (source, result)
        )
        and bool(readers)
        and all(reader.name == "mx.dot" for reader in readers)
    )


@dataclass
class _Buffers:
    """Hands out buffers, and takes each back after the last dot that reads it."""

    entry: ir.Block
    holders: dict[ir.Value, ir.Operation] = field(default_factory=dict)

    def reserve(self, type_: LdsType, conversion: ir.Operation) -> ir.Value:
        for buffer, holder in self.holders.items():
            if buffer.type == to_type(type_) and not _is_read_after(holder, conversion):
                self.holders[buffer] = conversion
                return buffer
        with ir.InsertionPoint.at_block_begin(self.entry):
            buffer = ops.lds_alloc(type_)
        self.holders[buffer] = conversion
        return buffer


def _is_read_after(conversion: ir.Operation, later: ir.Operation) -> bool:
    block, enclosing = conversion.block, later
    while enclosing.block != block:
        if enclosing.parent is None or enclosing.parent.name == "func.func":
            return False
        enclosing = enclosing.parent
    readers = (ancestor_in(block, reader) for reader in users(conversion.results[0]))
    return not all(reader.is_before_in_block(enclosing) for reader in readers)


def _dot_from_lds(dot: ir.Operation, staged: dict[ir.Value, ir.Value]) -> ir.Value:
    a, b, sums = dot.operands
    types = [tile_type(operand.type) for operand in dot.operands]
    depth = types[0].shape[-1]
    step = min(depth, _slice_depth(*types)) if a in staged and b in staged else depth

    def slice_of(operand: ir.Value, type_: TileType, start: int) -> ir.Value:
        if operand not in staged:
            return operand
        assert isinstance(type_.encoding, DotOperand)
        is_k = [axis == type_.encoding.k_axis for axis in range(len(type_.shape))]
        shape = tuple(step if k else size for k, size in zip(is_k, type_.shape, strict=True))
        return ops.lds_load(staged[operand], replace(type_, shape=shape), [start * k for k in is_k])

    for start in range(0, depth, step):
        sums = ops.dot(slice_of(a, types[0], start), slice_of(b, types[1], start), sums)
    return sums


def _slice_depth(a: TileType, b: TileType, c: TileType) -> int:
    """The least K that whole instructions and full-width reads cover, in the tile's own order."""
    if isinstance(c.encoding, Blocked):
        return ACCESS_BITS // a.element.bits
    lanes_along_k = 1 << sum(1 for basis in a.layout.lanes if basis[-1])
    widths = (getattr(tile.encoding, "k_width", None) or 1 for tile in (a, b))
    return max(instruction_for_dot(a, b, c).k, *(width * lanes_along_k for width in widths))
