"""Give a function's tiles the encodings that were chosen for them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import is_tensor, tile_type, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Distributed, DotOperand, Linear
from mxir.dialects.support.bindings import at, blocks, body, children, erase, producer, users, walk
from mxir.dialects.support.bindings import replace as replace_op
from mxir.dialects.types import MAX_REGISTERS, TileType, shape_text
from mxir.lowering.transforms.layouts.choice import Choice
from mxir.lowering.transforms.layouts.uses import (
    ACCESSES,
    Node,
    Relation,
    Use,
    defined_by,
    inputs_of,
    is_open,
    rematerialisable,
    tile_of,
    uses_in,
)
from mxir.lowering.transforms.layouts.widening import widen_dots

Wish = tuple[Use, Distributed | None]
"""The encoding in which an op gets an operand; `None` for the one that it has."""


def choose_layouts(function: ir.Operation, target: Target) -> None:
    with at(function):
        if len(blocks(function)) > 1:
            raise Error("must have one block; write its control flow with scf")
        for op in walk(function):
            with at(op):
                for value in filter(is_open, defined_by(op)):
                    _require_room(tile_type(value.type), target)
        widen_dots(function, target)
        _Rewrite(function, target).run()


def has_open_tiles(function: ir.Operation) -> bool:
    has_any = any(is_open(value) for op in walk(function) for value in defined_by(op))
    return has_any and not queries.is_graph_level(function)


def _require_room(tile: TileType, target: Target) -> None:
    if math.prod(tile.shape) > (limit := MAX_REGISTERS * target.max_workgroup_size):
        raise Error(f"has a {shape_text(tile.shape)} tile, and the limit is {limit} elements")


class _Rewrite:
    def __init__(self, function: ir.Operation, target: Target) -> None:
        self._function, self._ops = function, walk(function)
        self._tiles = {x: op for op in self._ops for x in defined_by(op) if is_tensor(x.type)}
        self._rematerialised = rematerialisable(function)
        self._uses = {op: uses_in(op) for op in self._ops}
        uses = [use for op in self._ops for use in self._uses[op]]
        nodes: list[Node] = [*self._tiles, *(use.anchor for use in uses)]
        self._choice = Choice(function, nodes, uses, self._rematerialised, target)
        # For each tile, the encodings in which it is wanted, and the value for each once it exists.
        self._versions: dict[ir.Value, dict[Distributed, ir.Value | None]] = defaultdict(dict)

    def run(self) -> None:
        """Users come first in the planning, since they say which copies of a tile to make."""
        plans = []  # not by op, whose hash changes with its types
        for op in reversed(self._ops):
            with at(op):
                plans.append((op, self._plan(op)))
        for value, op in self._tiles.items():
            if is_open(value) and value not in self._rematerialised:
                with at(op):
                    value.set_type(to_type(self._choice.tile(value)))
        for op, copies in reversed(plans):
            with at(op):
                for encoding, wishes in copies:
                    self._build(op, encoding, wishes)
        self._erase_leftovers()
        self._update_signature()

    def _is_rematerialised(self, op: ir.Operation) -> bool:
        return len(op.results) == 1 and op.results[0] in self._rematerialised

    def _plan(self, op: ir.Operation) -> list[tuple[Distributed | None, list[Wish]]]:
        """Each copy of `op` by its result's encoding, or `op` itself under `None`."""
        uses = self._uses[op]
        if not self._is_rematerialised(op):
            return [(None, [self._wish(use, None) for use in uses])] if uses else []
        tile, versions = tile_of(op.results[0]), self._versions[op.results[0]]
        # An operand's encoding means other layouts for other shapes and types, so only an op that
        # takes no tile is built in it.
        encodings = dict.fromkeys(
            Linear.of(replace(tile, encoding=x).layout) if uses and isinstance(x, DotOperand) else x
            for x in versions
        )
        return [(x, [self._wish(use, x) for use in uses]) for x in encodings]

    def _wish(self, use: Use, of_result: Distributed | None) -> Wish:
        is_copied = use.value in self._rematerialised
        if use.op.name == "mx.convert_layout" and not is_copied:
            return use, None
        if of_result:
            anchor = replace(tile_of(use.anchor), encoding=of_result)
        else:
            anchor = self._choice.tile(use.anchor)
        wanted = self._choice.wanted(use, anchor)
        if not is_copied:
            held = self._choice.tile(use.value)
            needs_only_layout = use.relation in (Relation.TRANSPOSED, Relation.COARSENED)
            if held.encoding == wanted or (
                needs_only_layout and held.layout == replace(held, encoding=wanted).layout
            ):
                return use, None
        self._versions[use.value][wanted] = None
        return use, wanted

    def _build(self, op: ir.Operation, encoding: Distributed | None, wishes: list[Wish]) -> None:
        inputs, count = inputs_of(op), len(op.operands)
        for use, wanted in wishes:
            inputs[use.index] = self._version(use.value, wanted) if wanted else use.value
        with ir.InsertionPoint(op):
            if masks := inputs[count:]:
                inputs[inputs.index(queries.array_operand(op))] = _masked(op, masks)
            if encoding:
                self._versions[op.results[0]][encoding] = _copy(op, inputs[:count], encoding)
                return
        for index, value in enumerate(inputs[:count]):
            op.operands[index] = value

    def _version(self, value: ir.Value, encoding: Distributed) -> ir.Value:
        """A conversion follows the definition, so it serves every user and stays out of loops."""
        versions = self._versions[value]
        if (version := versions[encoding]) is not None:
            return version
        source, tile = value, replace(tile_type(value.type), encoding=encoding)
        if value in self._rematerialised:
            built = versions[Linear.of(tile.layout)]
            assert built is not None
            source = built
        if op := producer(source):
            place = ir.InsertionPoint.after(op)
        else:
            place = ir.InsertionPoint.at_block_begin(ir.BlockArgument(source).owner)
        with place:
            if op and op.name == "mx.convert_layout":  # one conversion does for two
                version = _copy(op, list(op.operands), encoding)
            else:
                version = ops.convert_layout(source, encoding)
        versions[encoding] = version
        return version

    def _erase_leftovers(self) -> None:
        for op in reversed(walk(self._function)):
            is_conversion = op.name == "mx.convert_layout"
            is_replaced = is_conversion or op.name == "mx.guard" or self._is_rematerialised(op)
            if is_conversion and op.operands[0].type == op.results[0].type:
                replace_op(op, [op.operands[0]])
            elif is_replaced and not users(op.results[0]):
                erase(op)

    def _update_signature(self) -> None:
        entry = body(self._function)
        inputs, end = [argument.type for argument in entry.arguments], children(entry)[-1]
        type_ = ir.FunctionType.get(inputs, [value.type for value in end.operands])
        self._function.attributes["function_type"] = ir.TypeAttr.get(type_)
        ops.set_attribute(self._function, ops.WAVES, self._choice.waves)


def _copy(op: ir.Operation, operands: Sequence[ir.Value], encoding: Distributed) -> ir.Value:
    type_ = to_type(replace(tile_type(op.results[0].type), encoding=encoding))
    copy = ops.retyped_copy(op, operands, [type_])
    if op.name == "arith.constant":
        elements = op.attributes["value"]
        if not isinstance(elements, ir.DenseElementsAttr) or not elements.is_splat:
            raise Error("must have one value in all the elements of a tile")
        copy.attributes["value"] = ir.DenseElementsAttr.get_splat(type_, elements.get_splat_value())
    return copy.results[0]


def _masked(access: ir.Operation, masks: Sequence[ir.Value]) -> ir.Value:
    """Its array behind guards of its own, since another access may want other encodings."""
    assert access.name in ACCESSES
    guards, remaining = queries.guards_of(access), list(masks)
    array = guards[-1].operands[0]
    for guard in reversed(guards):
        condition = guard.operands[1]
        array = ops.guard(array, Expr(remaining.pop() if is_tensor(condition.type) else condition))
    return array
