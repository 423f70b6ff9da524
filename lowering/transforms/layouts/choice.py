"""One encoding for each group of tiles.

The strongest claims come first: the author's, then those of dots, then those of the largest tiles.
Each group hands its choice on through transpositions and reshapes, and to its scales.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, element_of
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked, Distributed, DotOperand, wave_count
from mxir.dialects.layouts.layout import is_power_of_two
from mxir.dialects.support.bindings import at, producer
from mxir.dialects.types import ACCESS_BITS, TileType
from mxir.lowering.transforms.layouts import distribution
from mxir.lowering.transforms.layouts.dots import Dot, accumulator_encoding
from mxir.lowering.transforms.layouts.groups import Access, Group, Groups
from mxir.lowering.transforms.layouts.uses import Node, Relation, Use, is_thin, tile_of
from mxir.lowering.transforms.pipelining.analysis import loop_depth

# Of the accumulators, or else of the largest tile. The rest is for operands and prefetching.
_ELEMENTS_A_LANE = 96
_USUAL_WAVES = (4, 8)
_MOST_WAVES = 16


class Choice:
    def __init__(
        self,
        function: ir.Operation,
        nodes: Sequence[Node],
        uses: Sequence[Use],
        rematerialised: Collection[ir.Value],
        target: Target,
    ) -> None:
        self._target, self._rematerialised = target, rematerialised
        self._groups = Groups(function, uses, rematerialised, target)
        # The uses that join a group to others, without asking for the same encoding.
        self._links: dict[Group, list[Use]] = defaultdict(list)
        for use in uses:
            if use.value not in rematerialised and (
                _converts(use) or use.relation != Relation.SAME
            ):
                for group in {self._groups[use.value], self._groups[use.anchor]}:
                    self._links[group].append(use)

        groups = list(dict.fromkeys(self._groups[x] for x in nodes if x not in rematerialised))
        self.waves = self._wave_count(function, groups)
        groups.sort(key=lambda x: (not x.encoding, not x.dots, -x.size, not x.accesses))
        for group in groups:
            with at(group.dots[0].op if group.dots else function):
                group.encoding = group.encoding or self._choose(group)
                self._hand_on(group)

    def tile(self, node: Node) -> TileType:
        """With the encoding of its group."""
        return replace(tile_of(node), encoding=self._groups[node].encoding)

    def wanted(self, use: Use, anchor: TileType) -> Distributed:
        """For an operand, where its anchor has that type."""
        if use.relation is not Relation.DOT_OPERAND:
            return use.relation.apply(anchor, tile_of(use.value).shape)
        assert anchor.encoding is not None
        held = [None if x in self._rematerialised else self.tile(x) for x in use.op.operands[:2]]
        operands = Dot(use.op, self._target).operands(anchor.encoding, held)
        if use.index < 2:
            return operands[use.index]
        return DotOperand(use.index - 3, operands[0].parent)  # of scales

    def _wave_count(self, function: ir.Operation, groups: Sequence[Group]) -> int:
        given = (wave_count(group.encoding) for group in groups if group.encoding)
        waves = attribute_of(function, ops.WAVES, next(given, None))
        if waves is None:
            return _default_waves(groups, self._target)
        limit = self._target.max_workgroup_size // self._target.wave_size
        if type(waves) is not int or not is_power_of_two(waves) or waves > limit:
            raise Error(
                f"needs {ops.WAVES} to be a power of two up to {limit} on {self._target.name}, "
                f"not {waves}"
            )
        return waves

    def _hand_on(self, first: Group) -> None:
        pending = [first]
        while pending:
            group = pending.pop()
            for use in self._links[group]:
                is_forward = self._groups[use.value] is group
                near, far = (use.value, use.anchor) if is_forward else (use.anchor, use.value)
                other, shape = self._groups[far], tile_of(far).shape
                is_related = use.relation in (Relation.TRANSPOSED, Relation.RESHAPED) or (
                    use.relation is Relation.COARSENED and not is_forward
                )
                if not is_related or other.is_bound or other.size > math.prod(shape):
                    continue
                # Between two accesses of a size, a conversion is what lets both be wide.
                is_rival = (
                    other.accesses and other.size >= group.size and not is_thin(other.largest)
                )
                if is_rival and (other.has_codes or isinstance(group.encoding, Blocked)):
                    continue
                other.encoding = use.relation.apply(self.tile(near), shape)
                pending.append(other)

    def _choose(self, group: Group) -> Distributed:
        reductions = [op for op in group.users if op.name == "mx.reduce"]
        if group.dots:
            return self._for_dots(group, reductions)
        shape = group.largest.shape
        access = max(group.accesses, key=_claim, default=None)
        decoding = next((op for op in group.users if op.name == "mx.dequantize"), None)
        k_axis = attribute_of(decoding, "axis") if decoding else self._k_axis(group)
        if access and k_axis and len(shape) == 2 and not is_thin(access.tile):
            element = access.tile.element
            code = element_of(decoding.operands[0].type) if decoding else None
            if element.bits < 8 and k_axis == access.fast_axis:
                code = element
            if code or element.bits >= 8:
                rows, columns = shape
                target = self._target_for(access)
                loaded = distribution.loaded_operand(
                    (rows, columns), k_axis % 2, access.array, self.waves, target, code
                )
                return loaded if k_axis == access.fast_axis else self._for_banks(group, loaded)
        reduced = {attribute_of(op, "axis") for op in reductions}
        if access and (is_thin(group.largest) or not is_thin(access.tile)):
            axis, element, run = access.fast_axis, access.tile.element, self._run(access)
        else:
            axis = shape.index(max(shape)) if is_thin(group.largest) else k_axis or -1
            element = group.largest.element
            run = element.fitting(ACCESS_BITS) if element.bits > 1 else 1
        return distribution.coalesced(shape, axis, element, run, reduced, self.waves, self._target)

    def _for_dots(self, group: Group, reductions: Sequence[ir.Operation]) -> Distributed:
        rank, depth = len(group.largest.shape), max(loop_depth(dot.op) for dot in group.dots)
        chained_axis = self._k_axis(group, through_transpositions=False)
        # A reduction after the loop is not worth more reads of operands within it.
        axes = (attribute_of(op, "axis") - rank for op in reductions if loop_depth(op) >= depth)
        inner_axis = chained_axis or next((axis for axis in axes if axis >= -2), None)
        matrices = (x for x in group.accesses if not is_thin(x.tile))
        access = max(matrices, key=lambda x: x.op.name in ops.STORES, default=None)
        output = access.array if access else None
        return accumulator_encoding(
            group.dots, self.waves, inner_axis, chained_axis is not None, output, self._target
        )

    def _k_axis(self, group: Group, through_transpositions: bool = True) -> int | None:
        """From the end, if a tile of the group becomes the operand of a dot."""
        for use in (x for x in self._links[group] if self._groups[x.value] is group):
            if use.relation is Relation.DOT_OPERAND and use.index < 2:
                return -1 - use.index
            user = self._groups[use.anchor]
            if isinstance(user.encoding, DotOperand):
                return -1 - user.encoding.index
            is_followed = use.relation is Relation.TRANSPOSED and through_transpositions
            if is_followed and (axis := self._k_axis(user, through_transpositions=False)):
                return -3 - axis
        return None

    def _for_banks(self, group: Group, loaded: Blocked) -> Blocked:
        for use in self._links[group]:
            is_operand = use.relation is Relation.DOT_OPERAND and self._groups[use.value] is group
            if is_operand and self._groups[use.anchor].encoding:
                read = replace(tile_of(use.value), encoding=self.wanted(use, self.tile(use.anchor)))
                return distribution.for_transposing_reads(loaded, read, self._target)
        return loaded

    def _run(self, access: Access) -> int:
        """How many elements one access can move. A lane holds no more in a row, so that where
        accesses are narrow, those of neighbouring lanes are still next to each other."""
        array, element = access.array, access.tile.element
        widest, axis = element.fitting(ACCESS_BITS), array.contiguous_axis
        if axis is None or axis - len(array.shape) != access.fast_axis:
            return 1
        aligned_bits = max(8 * array.promises.align, element.bits)
        if aligned_bits < 8 * self._target.wide_access_alignment:
            widest = min(widest, element.fitting(aligned_bits))
        if _edges(access)[access.fast_axis] == "none":
            return widest
        return math.gcd(widest, array.shape[axis] or array.promises.multiple)

    def _target_for(self, access: Access) -> Target:
        """A transposing load takes no masks: clearing what it read would be vector work."""
        is_plain = access.op.name == "mx.load" and not queries.masks_of(access.op)
        if is_plain and _edges(access)[access.fast_axis] != "zero":
            return self._target
        return replace(self._target, memory_transposers=())


def _converts(use: Use) -> bool:
    return use.op.name == "mx.convert_layout"


def _edges(access: Access) -> tuple[str, ...]:
    is_load = access.op.name in ops.LOADS
    return queries.edges_of(access.op) if is_load else ("zero",) * len(access.tile.shape)


def _claim(access: Access) -> tuple[int, ...]:
    """Of a group's accesses, the one with the greatest decides."""
    return (
        math.prod(access.tile.shape),
        loop_depth(access.op),
        -access.tile.element.bits,
        -_edges(access).count("zero"),
    )


def _default_waves(groups: Sequence[Group], target: Target) -> int:
    """Four, or more for the sake of registers, but none that would only hold copies."""
    dots = [dot for group in groups for dot in group.dots]
    largest = max((group.size for group in groups), default=1)
    accumulators: Counter[ir.Block] = Counter()
    for dot in (dot for dot in dots if not producer(dot.op.operands[2], *ops.DOTS)):
        accumulators[dot.op.block] += math.prod(dot.c.shape)
    needed = max([largest, *accumulators.values()]) / (target.wave_size * _ELEMENTS_A_LANE)
    waves = next((x for x in _USUAL_WAVES if needed <= x), max(_USUAL_WAVES))
    waves = _MOST_WAVES if needed > 2 * waves else waves
    results = (
        math.prod(dot.c.shape) // math.prod(dot.instruction.d.shape)
        for dot in dots
        if dot.instruction
    )
    busy = max(results, default=largest // target.wave_size)
    return next(x for x in (1, 2, *_USUAL_WAVES, _MOST_WAVES) if x >= min(waves, max(busy, needed)))
