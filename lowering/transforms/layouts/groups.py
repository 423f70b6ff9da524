"""The groups of tiles that share one encoding.

Each tile starts alone. Each use then merges its operand's group with its user's, unless the two
have reasons to differ, and so becomes a conversion. Masks and packed codes go first, since they
convert worst; single rows and columns go last, since they convert best.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of, is_tensor, tile_type
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Distributed, DotOperand
from mxir.dialects.support.bindings import at, walk
from mxir.dialects.types import ArrayType, TileType
from mxir.lowering.transforms.layouts.distribution import is_column_major
from mxir.lowering.transforms.layouts.dots import Dot
from mxir.lowering.transforms.layouts.uses import (
    ACCESSES,
    Node,
    Relation,
    Use,
    anchor_of,
    is_thin,
    joined_by,
    tile_of,
)
from mxir.lowering.transforms.views import viewed_type


@dataclass(frozen=True)
class Access:
    op: ir.Operation
    tile: TileType
    array: ArrayType

    @property
    def fast_axis(self) -> int:
        """The tile's axis along which its elements lie closest in memory, from the end."""
        if is_thin(self.tile):
            return self.tile.shape.index(max(self.tile.shape)) - len(self.tile.shape)
        return -2 if is_column_major(self.array) else -1


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    largest: TileType
    encoding: Distributed | None  # until the choice, only the author's
    dots: list[Dot] = field(default_factory=list)  # that accumulate in it
    accesses: list[Access] = field(default_factory=list)
    users: list[ir.Operation] = field(default_factory=list)  # reductions and dequantisations
    fast_axis: int | None = None  # that of its accesses, other than thin ones
    has_codes: bool = False  # so each lane needs runs along that axis

    @property
    def size(self) -> int:
        return math.prod(self.largest.shape)

    @property
    def is_bound(self) -> bool:
        """Whether its encoding will not be one that is made for its accesses."""
        return bool(self.encoding or self.dots)

    def absorb(self, other: Group) -> None:
        self.nodes += other.nodes
        self.largest = other.largest if other.size > self.size else self.largest
        self.encoding = self.encoding or other.encoding
        self.dots += other.dots
        self.accesses += other.accesses
        self.users += other.users
        self.fast_axis = self.fast_axis or other.fast_axis
        self.has_codes |= other.has_codes


class Groups:
    def __init__(
        self,
        function: ir.Operation,
        uses: Sequence[Use],
        rematerialised: Collection[ir.Value],
        target: Target,
    ) -> None:
        self._groups: dict[Node, Group] = {}
        self._target = target
        for op in walk(function):
            with at(op):
                if not any(result in rematerialised for result in op.results):
                    self._note(op)
        ties = [x for x in uses if x.relation is Relation.SAME and x.value not in rematerialised]
        for use in sorted(ties, key=_urgency):
            self._merge_if_possible(use)
        # A dot whose operand is another's result finds it in its own registers if they agree.
        for use in uses:
            if use.relation is Relation.DOT_OPERAND and use.value not in rematerialised:
                source, user = self[use.value], self[use.anchor]
                if source.dots and _can_share(source, user):
                    self._merge(source, user)

    def __getitem__(self, node: Node) -> Group:
        if node not in self._groups:
            tile = tile_of(node)
            self._groups[node] = Group([node], tile, tile.encoding)
        return self._groups[node]

    def _note(self, op: ir.Operation) -> None:
        for first, second in joined_by(op):
            if is_tensor(first.type):
                self._merge(self[first], self[second])
        if op.name in ("mx.dot", "mx.scaled_dot"):
            dot, group = Dot(op, self._target), self[op.results[0]]
            group.dots.append(dot)
            for operand in (tile_type(x.type).encoding for x in op.operands[:2]):
                if isinstance(operand, DotOperand) and dot.can_use(operand.parent):
                    group.encoding = group.encoding or operand.parent
        elif op.name in ACCESSES:
            node = anchor_of(op)
            access, group = (
                Access(op, tile_of(node), viewed_type(queries.array_operand(op))),
                self[node],
            )
            group.accesses.append(access)
            group.fast_axis = None if is_thin(access.tile) else access.fast_axis
            group.has_codes = access.tile.element.bits < 8
        elif op.name in ("mx.reduce", "mx.dequantize"):
            self[op.results[0]].users.append(op)
            self[op.results[0]].has_codes = attribute_of(op, "interleaved", False)

    def _merge_if_possible(self, use: Use) -> None:
        first, second, tile = self[use.value], self[use.anchor], tile_of(use.value)
        if not _can_share(first, second):
            return
        # A tile that meets a dot's result moves to or from memory in that layout. But a row's sum
        # is no reason for all the tile that it came from to do so.
        for bound, other in ((first, second), (second, first)):
            has_own_needs = other.has_codes or (other.fast_axis and is_thin(tile))
            if bound.is_bound and not other.is_bound and has_own_needs:
                return
        are_crossed = {first.fast_axis, second.fast_axis} == {-2, -1}
        fits_lds = math.prod(tile.shape) * tile.element.bits <= 8 * self._target.lds_bytes // 2
        if first.is_bound or second.is_bound or not (are_crossed and fits_lds):
            self._merge(first, second)

    def _merge(self, first: Group, second: Group) -> None:
        if first is not second:
            small, large = sorted((second, first), key=lambda group: len(group.nodes))
            self._groups.update(dict.fromkeys(small.nodes, large))
            large.absorb(small)


def _urgency(use: Use) -> int:
    tile = tile_of(use.value)
    if use.op.name == "mx.reduce" or (tile.element.bits < 8 and not is_thin(tile)):
        return 0
    return 2 if is_thin(tile) else 1


def _can_share(first: Group, second: Group) -> bool:
    """Whether one encoding can serve the dots of both, and be what their author gave."""
    given = {group.encoding for group in (first, second) if group.encoding}
    if first is second or len(given) > 1 or any(isinstance(x, DotOperand) for x in given):
        return False
    if given:
        [encoding] = given
        dots = (dot for group in (first, second) if not group.encoding for dot in group.dots)
        return all(dot.can_use(encoding) for dot in dots)
    return len({dot.kind for dot in first.dots[:1] + second.dots[:1]}) < 2
