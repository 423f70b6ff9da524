"""How the encoding of each tile operand follows from that of its user.

By default an op takes its operands in the encoding of its result. Only the exceptions have a rule.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import is_tensor, is_tile, tile_type
from mxir.dialects.layouts.encodings import Blocked, Distributed, Linear
from mxir.dialects.support.bindings import blocks, body, walk
from mxir.dialects.types import TileType
from mxir.lowering.transforms.pipelining.analysis import arrays_stored_in

Node = ir.Value | tuple[ir.Operation, int]
"""What gets an encoding: a tile, or the operand with that number of an op that gives no tile."""

ACCESSES = ("mx.load", "mx.gather", "mx.store", "mx.scatter")

_COMPUTED = ("mx.iota", "mx.broadcast", "tensor.splat", "mx.convert_layout", "mx.transpose")


class Relation(enum.Enum):
    """What an operand's layout is of its anchor's."""

    SAME = enum.auto()
    TRANSPOSED = enum.auto()
    RESHAPED = enum.auto()
    COARSENED = enum.auto()  # one element for each block
    DOT_OPERAND = enum.auto()

    def apply(self, tile: TileType, shape: tuple[int, ...]) -> Distributed:
        """The encoding for the tile of this `shape` that is so related to `tile`."""
        assert tile.encoding is not None
        assert self is not Relation.DOT_OPERAND
        if self is Relation.SAME:
            return tile.encoding
        if self is Relation.RESHAPED:
            return Linear.of(tile.layout.reshaped(shape))
        if self is Relation.TRANSPOSED:
            if isinstance(tile.encoding, Blocked):
                return tile.encoding.transposed()
            return Linear.of(tile.layout.transposed())
        layout = tile.layout
        for axis, (size, blocks_) in enumerate(zip(tile.shape, shape, strict=False)):
            layout = layout.coarsened(axis, max(1, size // blocks_))
        return Linear.of(layout)


@dataclass(frozen=True)
class Use:
    op: ir.Operation
    index: int  # among `inputs_of(op)`
    value: ir.Value
    anchor: Node
    relation: Relation = Relation.SAME


def is_open(value: ir.Value) -> bool:
    return is_tensor(value.type) and not is_tile(value.type)


def is_thin(tile: TileType) -> bool:
    """Whether it is a single row or column, which costs little to convert or to load again."""
    return max(tile.shape) == math.prod(tile.shape)


def tile_of(node: Node) -> TileType:
    return tile_type((node[0].operands[node[1]] if isinstance(node, tuple) else node).type)


def inputs_of(op: ir.Operation) -> list[ir.Value]:
    """Its operands, and then the masks of an access."""
    return [*op.operands, *(queries.masks_of(op) if op.name in ACCESSES else ())]


def defined_by(op: ir.Operation) -> list[ir.Value]:
    return [*op.results, *(argument for block in blocks(op) for argument in block.arguments)]


def anchor_of(op: ir.Operation, index: int = 0) -> Node:
    if op.results and is_tensor(op.results[0].type):
        return op.results[0]
    index = 0 if op.name in ACCESSES else index
    return op.operands[index] if is_tile(op.operands[index].type) else (op, index)


def uses_in(op: ir.Operation) -> list[Use]:
    """None, if its author has given all its tiles their encodings."""
    inputs = inputs_of(op)
    if op.name == "mx.guard" or not any(map(is_open, (*inputs, *op.results))):
        return []
    tiles = (Use(op, i, x, anchor_of(op, i)) for i, x in enumerate(inputs) if is_tensor(x.type))
    return list(map(_RULES.get(op.name, lambda use: use), tiles))


def joined_by(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The pairs of values that must have one encoding, since nothing can convert between them."""
    if op.name == "scf.for":
        yield from zip(op.results, body(op).arguments[1:], strict=True)
    elif op.name == "scf.while":
        yield from zip(op.results, body(op, 1).arguments, strict=True)
    elif queries.is_elementwise(op):
        yield from ((op.results[0], result) for result in op.results[1:])


def rematerialisable(function: ir.Operation) -> set[ir.Value]:
    """The tiles that cost less to make again, in each encoding that a user wants, than to convert:
    iotas, splats, reads of LDS, single rows or columns from memory, and what is made of those."""
    stored, found = arrays_stored_in(function), set[ir.Value]()
    for op in walk(function):
        if len(op.results) != 1 or not is_open(op.results[0]):
            continue
        if op.name == "mx.load":
            is_constant = stored is not None and queries.array_of(op) not in stored
            is_cheap = is_constant and is_thin(tile_type(op.results[0].type))
        else:
            is_cheap = op.name in (*_COMPUTED, "mx.lds_load") or queries.is_elementwise(op)
        if is_cheap and all(x in found for x in inputs_of(op) if is_tensor(x.type)):
            found.add(op.results[0])
    return found


def scales_vary_along_k(dot: ir.Operation) -> bool:
    """By the shapes of those of A and B, since they may have no encodings yet."""
    sides = enumerate(dot.operands[3:])
    return any(is_tensor(x.type) and tile_type(x.type).shape[-1 - side] > 1 for side, x in sides)


def _of_dot(use: Use) -> Use:
    is_operand = use.index < 2 or (use.index > 2 and scales_vary_along_k(use.op))
    return replace(use, relation=Relation.DOT_OPERAND) if is_operand else use


def _of_conversion(use: Use) -> Use:
    is_same = "at" in use.op.attributes or tile_of(use.value).shape == tile_of(use.anchor).shape
    return use if is_same else replace(use, relation=Relation.RESHAPED)


def _of_yield(use: Use) -> Use:
    parent = use.op.parent
    assert parent is not None
    targets = body(parent).arguments if parent.name == "scf.while" else parent.results
    return replace(use, anchor=targets[use.index])


def _of_condition(use: Use) -> Use:
    assert use.op.parent is not None
    return replace(use, anchor=use.op.parent.results[use.index - 1])


_RULES: dict[str, Callable[[Use], Use]] = {
    "mx.dot": _of_dot,
    "mx.scaled_dot": _of_dot,
    "mx.convert_layout": _of_conversion,
    "mx.transpose": lambda use: replace(use, relation=Relation.TRANSPOSED),
    "mx.dequantize": lambda use: replace(use, relation=Relation.COARSENED) if use.index else use,
    "scf.for": lambda use: replace(use, anchor=use.op.results[use.index - 3]),
    "scf.while": lambda use: replace(use, anchor=body(use.op).arguments[use.index]),
    "scf.yield": _of_yield,
    "scf.condition": _of_condition,
}
