"""Questions that the passes ask about ops and functions. Nothing here builds or changes IR."""

from __future__ import annotations

from mlir import ir

from mxir.dialects.attributes import (
    attribute_of,
    element_of,
    is_tensor,
    lds_type,
    to_type,
)
from mxir.dialects.elements import I32
from mxir.dialects.ops import GRAPH_OPS, LANE_LEVEL, STORES, VIEWS
from mxir.dialects.support.bindings import blocks, producer, users, walk
from mxir.dialects.types import ACCESS_BYTES

Slot = tuple[ir.Value, int]  # of a ring: the stage, and how far ahead of it


def is_elementwise(op: ir.Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) or op.name == "tensor.bitcast"


def is_only_stored(tile: ir.Value) -> bool:
    """Whether nothing but stores depend on it, element by element."""
    pending = [tile]
    seen: set[ir.Operation] = set()
    while pending:
        for op in set(users(pending.pop())) - seen:
            if op.name not in ("mx.store", "mx.convert_layout") and not is_elementwise(op):
                return False
            seen.add(op)
            pending += op.results
    return True


def is_graph_level(function: ir.Operation) -> bool:
    """Whether its tensors without an encoding are untiled operands. Otherwise they are tiles."""
    if walk(function, *GRAPH_OPS):
        return True
    inputs = (x.type for block in blocks(function) for x in block.arguments)
    return any(is_tensor(x) and not ir.ShapedType(x).has_static_shape for x in inputs)


def may_diverge(function: ir.Operation) -> bool:
    """Whether a scalar may differ between lanes, so that they branch or address apart."""
    return bool(divergent_ops(function))


def divergent_ops(function: ir.Operation) -> set[ir.Operation]:
    """Those that make or take such a scalar, as far as uses can tell."""
    sources = ("gpu.thread_id", "gpu.subgroup_id", *LANE_LEVEL)
    pending = [op for op in walk(function) if op.name.startswith(sources)]
    found = set(pending)
    while pending:
        op = pending.pop()
        values = [*op.results, *(x for block in blocks(op) for x in block.arguments)]
        reached = {user for value in values if not is_tensor(value.type) for user in users(value)}
        if op.name in ("scf.yield", "scf.condition") and op.parent is not None:
            reached.add(op.parent)
        pending += reached - found
        found |= reached
    return found


def zero_points_and_offsets(dequantize: ir.Operation) -> tuple[ir.Value | None, ir.Value | None]:
    """Its third operand, if it has one, is the one or the other."""
    third = next(iter(dequantize.operands[2:]), None)
    return (None, third) if attribute_of(dequantize, "offsets", False) else (third, None)


def zero_point_limit(dequantize: ir.Operation) -> int | None:
    """The greatest that its zero points can be, if they are known to be integers from 0 to 255.

    A code less such a zero point is exact in f16 and in bf16.
    """
    zero_points, _ = zero_points_and_offsets(dequantize)
    if zero_points is None:
        return 0
    if (element := element_of(zero_points.type)).is_unsigned:
        return (1 << element.bits) - 1
    number = producer(zero_points, "arith.constant") if zero_points.type == to_type(I32) else None
    value = attribute_of(number, "value") if number else -1
    return value if 0 <= value < 256 else None


def edges_of(load: ir.Operation) -> tuple[str, ...]:
    """Of an `mx.load`, an `mx.gather` of rows or an `mx.lds_copy`."""
    rank = ir.ShapedType((load.results or load.operands)[0].type).rank
    return attribute_of(load, "edges", ("zero",) * rank)


def array_operand(access: ir.Operation) -> ir.Value:
    """The array, or the view of one, that a load, a store or a copy names."""
    return access.operands[access.name in (*STORES, "mx.lds_copy")]


def array_of(access: ir.Operation) -> ir.Value:
    """The argument that a load, a store or a copy touches, behind any guards and views."""
    array = array_operand(access)
    while derived := producer(array, "mx.guard", "mx.field", *VIEWS):
        array = derived.operands[0]
    return array


def guards_of(access: ir.Operation) -> list[ir.Operation]:
    """The `mx.guard` ops between it and its array or view."""
    guards, array = [], array_operand(access)
    while guarded := producer(array, "mx.guard"):
        guards.append(guarded)
        array = guarded.operands[0]
    return guards


def masks_of(access: ir.Operation) -> list[ir.Value]:
    """The tiles of i1 that say which elements it touches."""
    return [x.operands[1] for x in guards_of(access) if is_tensor(x.operands[1].type)]


def lds_bytes(alloc: ir.Operation, slots: int | None = None) -> int:
    """What an `mx.lds_alloc` takes, or would with that many slots. Each starts on 16 bytes."""
    pieces = -(-lds_type(alloc.result.type).bytes // ACCESS_BYTES)
    return (slots or attribute_of(alloc, "slots", 1)) * pieces * ACCESS_BYTES


def place_of(access: ir.Operation) -> tuple[ir.Value, Slot | None]:
    """The buffer or the ring that an access to LDS touches, and the slot if it names one."""
    buffer = access.operands[0 if access.name == "mx.lds_copy" else -1]
    if slot := producer(buffer, "mx.lds_slot"):
        return slot.operands[0], (slot.operands[1], attribute_of(slot, "ahead"))
    return buffer, None


def part_origin(access: ir.Operation) -> tuple[int, ...]:
    """Where the part starts that an access to LDS, or a conversion, takes."""
    rank = ir.ShapedType(access.operands[-1].type).rank
    return attribute_of(access, "at", (0,) * rank)
