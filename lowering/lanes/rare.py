"""Selects marked `mx.rare` become a branch, which a wave takes if it chooses any element.

    y = x * decay                               z = if any(grown):
    z = select(grown, y, x) {mx.rare}    =>           select(grown, x * decay, x)
                                                    else: x

The elementwise ops that only the chosen sides need move into the branch. Selects on one condition
share a branch, unless the result of one is needed before the last.

A row's maximum that only the branch and its condition need moves too, with its exchanges between
lanes. It is the maximum of one of the lanes, so the wave can decide from each lane's own.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, is_tile, tile_type
from mxir.dialects.expr import Expr, emit
from mxir.dialects.support.bindings import at, children, producer, users
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.registers import pack

if TYPE_CHECKING:
    from mxir.lowering.lanes.converter import Converter

_EXTREMES = ("min", "max", "minnum", "maxnum")


@dataclass(eq=False)
class Branch:
    condition: ir.Value  # a tile, before it is stretched
    selects: list[ir.Operation] = field(default_factory=list)
    body: list[ir.Operation] = field(default_factory=list)  # in order, with the selects

    @property
    def reduces(self) -> bool:
        return any(op.name == "mx.reduce" for op in self.body)

    def can_take(self, op: ir.Operation) -> bool:
        if any(select.operands[2] in op.results for select in self.selects):
            return False
        if op.name != "mx.reduce":
            return True
        axis, waves = attribute_of(op, "axis"), tile_type(op.operands[0].type).layout.waves
        is_alike = tile_type(op.result.type).shape == tile_type(self.condition.type).shape
        is_local = attribute_of(op, "kind") in _EXTREMES and not any(x[axis] for x in waves)
        return is_alike and is_local and not self.reduces

    def _deciding_ops(self) -> list[ir.Operation]:
        """Those of the body that the condition needs."""
        needed, found = {self.condition}, list[ir.Operation]()
        for op in reversed(self.body):
            if needed.intersection(op.results):
                needed.update(op.operands)
                found.insert(0, op)
        return found

    def convert(self, converter: Converter) -> None:
        def packed(values: list[ir.Value]) -> list[ir.Value]:
            return [pack(converter.lowered[x], tile_type(x.type)) for x in values]

        def convert(body: list[ir.Operation]) -> None:
            for op in body:
                with at(op):
                    converter.convert_op(op)

        def chosen() -> list[ir.Value]:
            convert(self.body)
            return packed(results)

        converter.reduces_within_lanes = True
        convert(self._deciding_ops())
        converter.reduces_within_lanes = False
        held, results = converter.lowered[self.condition], [x.result for x in self.selects]
        flags = (Expr(held.scalar(x)) for x in range(held.layout.register_count))
        is_taken = functools.reduce(operator.or_, flags)
        if self.reduces:  # otherwise the lanes may branch apart
            is_taken = emitter().in_any_lane(is_taken, converter.target)
        unlikely = Expr(emit("llvm.intr.expect", is_taken.operands(0), is_taken.type))
        others = packed([select.operands[2] for select in self.selects])
        converter.bind(results, ops.when(unlikely, chosen, others))


def _condition(op: ir.Operation) -> ir.Value | None:
    """Of a rare select of tiles."""
    if op.name != "arith.select" or ops.RARE not in op.attributes:
        return None
    stretch = producer(op.operands[0], "mx.broadcast", "tensor.splat")
    condition = (stretch or op).operands[0]
    return condition if is_tile(condition.type) else None


def rare_branches(block: ir.Block) -> dict[ir.Operation, Branch]:
    """The branch of each op of the block that lies in one. It stands at its last op."""
    branches: dict[ir.Operation, Branch] = {}
    latest: Branch | None = None

    def follows(user: ir.Operation, branch: Branch) -> bool:
        return user.block == block and branch.body[-1].is_before_in_block(user)

    for op in reversed(children(block)):
        if (condition := _condition(op)) is not None:
            is_alike = latest is not None and latest.condition == condition
            if not (latest and is_alike and all(follows(x, latest) for x in users(op.result))):
                latest = Branch(condition)
            latest.selects.append(op)
            branch: Branch | None = latest
        elif branches and (queries.is_elementwise(op) or op.name in ("mx.broadcast", "mx.reduce")):
            served = {branches.get(user) for result in op.results for user in users(result)}
            branch = served.pop() if len(served) == 1 else None
        else:
            continue
        if branch and branch.can_take(op):
            branches[op] = branch
            branch.body.insert(0, op)
    return branches
