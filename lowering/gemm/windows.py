"""Computing one tile of an untiled operand from tiles of whatever it is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import array_type, attribute_of, element_of, to_type
from mxir.dialects.elements import I32
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.layouts.encodings import Blocked, Distributed
from mxir.dialects.layouts.layout import log2
from mxir.dialects.support.bindings import at, error_at, producer
from mxir.dialects.types import TileType
from mxir.dialects.verify_quantised import field_of, table_of

# The padding along K must stay zero on its way to the dot.
_ZERO_PRESERVING = (
    *(f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "trunci", "negf", "sitofp")),
    *("arith.bitcast", "tensor.bitcast", "mx.unpack"),
)


def is_untiled(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.encoding is None


def array_behind(operand: ir.Value) -> ir.Value:
    """The array that an operand of a matmul, or its codes, come from."""
    op = producer(operand, "mx.dequantize")
    op = producer(op.operands[0] if op else operand)
    while op and op.name in (*_ZERO_PRESERVING, "mx.take"):
        op = producer(op.operands[0])
    assert op is not None
    if op.name != "mx.read":
        raise error_at(
            op,
            "cannot be fused into an operand of mx.matmul; "
            "only casts, mx.take and mx.dequantize can",
        )
    return op.operands[0]


def is_taken_along(operand: ir.Value, axis: int) -> bool:
    """Whether an `mx.take` along that axis lies between it and its array."""
    while op := producer(operand, *_ZERO_PRESERVING, "mx.take"):
        if op.name == "mx.take" and attribute_of(op, "axis") == axis:
            return True
        operand = op.operands[0]
    return False


class _Runs(NamedTuple):
    """A window over blocks, as a plain one over a value that has each element `repeats` times."""

    axis: int
    start: Expr
    repeats: int
    edges: Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Window:
    """A tile's place. Along an axis in `indices`, that tile says where each element comes from."""

    origin: Sequence[Expr]
    shape: tuple[int, ...]
    encoding: Distributed
    edges: Sequence[str] | None = None
    indices: dict[int, Expr] = field(default_factory=dict)  # by axis, -2 or -1
    runs: _Runs | None = None
    known: dict[ir.Value, ir.Value] = field(default_factory=dict, init=False)

    def type_for(self, value: ir.Value) -> ir.Type:
        return to_type(TileType(self.shape, element_of(value.type), self.encoding))

    def tile_of(self, value: ir.Value) -> ir.Value:
        if not is_untiled(value):
            return value
        if value not in self.known:
            op = producer(value)
            assert op is not None
            with at(op):
                self.known[value] = self._compute(op, self.type_for(value))
        return self.known[value]

    def everywhere(self, index: Expr) -> Expr:
        type_ = TileType(self.shape, I32, self.encoding)
        return Expr(ops.broadcast(index.cast("arith.index_cast", I32).value, type_))

    def positions(self, axis: int) -> Expr:
        """Each element's index along `axis`."""
        if axis in self.indices:
            return self.indices[axis]
        return ops.iota(self.shape, self.encoding, axis % 2) + self.everywhere(self.origin[axis])

    def through(self, axis: int, indices: Expr) -> Window:
        return replace(self, indices={**self.indices, axis: indices}, runs=None)

    def over_blocks(
        self, axis: int, block: int, run: int | None = None, encoding: Distributed | None = None
    ) -> Window:
        """The window on a value that each `block` elements along `axis` share.

        It has one element for each `run` of this window's: by default the longest that never
        leaves a block, and that leaves each lane with what its own elements need.
        """
        if not isinstance(self.encoding, Blocked) or self.indices:
            raise Error("can only be fused into an operand of mx.matmul")
        depth = self.shape[axis]
        run = run or (depth if depth <= block else min(block, self.encoding.per_lane[axis]))
        shape, origin = list(self.shape), list(self.origin)
        shape[axis], origin[axis] = depth // run, origin[axis] // block
        # The last block may also be that of a tile which keeps away from the end.
        edges = self.edges and ["any" if edge == "none" else edge for edge in self.edges]
        if encoding and depth >= block:
            edges = self.edges
        window = Window(origin, tuple(shape), encoding or self.encoding.coarsened(axis, run), edges)
        if run not in (block, depth):
            steps = ops.iota(window.shape, window.encoding, axis % 2) >> log2(block // run)
            window = window.through(axis, steps + window.everywhere(origin[axis]))
        return replace(window, runs=_Runs(axis, self.origin[axis] // run, block // run, self.edges))

    def dequantized(self, op: ir.Operation, element: ir.Type, is_scaled: bool = True) -> ir.Value:
        axis = attribute_of(op, "axis")
        blocks = self.over_blocks(axis, attribute_of(op, "block"))
        codes, scales = op.operands[:2]
        zero_points, offsets = queries.zero_points_and_offsets(op)
        return ops.dequantize(
            self.tile_of(codes),
            blocks.tile_of(scales) if is_scaled else constant(element, 1),
            zero_points and blocks.tile_of(zero_points),
            element_of(element),
            axis,
            interleaved=attribute_of(op, "interleaved", False),
            offsets=blocks.tile_of(offsets) if offsets and is_scaled else None,
            table=table_of(op),
        )

    def _compute(self, op: ir.Operation, type_: ir.Type) -> ir.Value:
        if op.name == "mx.read":
            return self._loaded(op.operands[0])
        if op.name == "mx.take":
            if not self.indices and (rows := self._taken_rows(op)):
                return rows
            indices = Expr(self.tile_of(op.operands[1]))
            return self.through(attribute_of(op, "axis"), indices).tile_of(op.operands[0])
        if op.name == "mx.repeat":
            return self._repeated(op, type_)
        if op.name == "mx.unpack":
            return self._unpacked(op)
        if op.name == "mx.dequantize":
            return self.dequantized(op, ir.ShapedType(type_).element_type)
        if op.name == "mx.reduce":
            return self._sum_of_parts(op.operands[0], type_)
        if op.name == "mx.matmul":
            raise Error("can only be fused with the ops that work on each element of its result")
        if op.name == "arith.constant":
            elements = op.attributes["value"]
            if not isinstance(elements, ir.DenseElementsAttr) or not elements.is_splat:
                raise Error("must have one value in all its elements to be tiled")
            splat = ir.DenseElementsAttr.get_splat(type_, elements.get_splat_value())
            return emit("arith.constant", [], type_, value=splat)
        return ops.retyped_copy(op, list(map(self.tile_of, op.operands)), [type_]).results[0]

    def _taken_rows(self, take: ir.Operation) -> ir.Value | None:
        """Of A. If all of a row has one index, its loads stay wide."""
        if not self.edges or self.edges[-1] == "any":
            return None
        source, indices = (producer(x, "mx.read") for x in take.operands)
        if not source or not indices or attribute_of(take, "axis") != -2:
            return None
        array, numbers = source.operands[0], indices.operands[0]
        if array_type(numbers.type).strides[-1] != 0 or producer(array, "mx.field"):
            return None
        *batch, row, column = self.origin
        rows = Expr(ops.load(numbers, [*batch, row, 0], (self.shape[0], 1), self.encoding))
        return ops.gather_rows(array, rows, column, self.shape[1], batch, self.edges)

    def _loaded(self, array: ir.Value) -> ir.Value:
        view = producer(array, "mx.field")
        if view and (tile := self._of_field(view)):
            return tile
        if self.indices:
            return ops.gather(array, self.positions(-2), self.positions(-1), self.origin[:-2])
        return ops.load(array, self.origin, self.shape, self.encoding, self.edges)

    def _of_field(self, view: ir.Operation) -> ir.Value | None:
        """A field can repeat its own elements, so that a window over blocks needs no gather."""
        axis, array, origin = attribute_of(view, "axis"), view.results[0], list(self.origin)
        runs = self.runs if self.runs and self.runs.axis == axis else None
        if self.indices and not runs:
            return None
        if runs and runs.repeats > 1:
            with ir.InsertionPoint(view):
                repeated = field_of(view).repeated(runs.repeats)
                array = ops.field(view.operands[0], axis, repeated, element_of(array.type))
        # The mask changes nothing, and shows what divides the index.
        origin[axis] = (runs.start if runs else origin[axis]) & -self.shape[axis]
        return ops.load(array, origin, self.shape, self.encoding, (runs or self).edges)

    def within_repeat(self, op: ir.Operation) -> Window | None:
        """The window on an `mx.repeat`'s source, if one element along its axis serves this one."""
        axis, count = attribute_of(op, "axis"), attribute_of(op, "count")
        if self.indices or count % self.shape[axis]:
            return None
        shape, origin = list(self.shape), list(self.origin)
        shape[axis], origin[axis] = 1, origin[axis] // count
        return replace(self, origin=origin, shape=tuple(shape), runs=None)

    def _repeated(self, op: ir.Operation, type_: ir.Type) -> ir.Value:
        if line := self.within_repeat(op):
            return ops.broadcast(line.tile_of(op.operands[0]), type_)
        axis = attribute_of(op, "axis")
        indices = self.positions(axis) >> log2(attribute_of(op, "count"))
        return self.through(axis, indices).tile_of(op.operands[0])

    def _unpacked(self, op: ir.Operation) -> ir.Value:
        """Each element from the byte that it starts in, and from the next if it may go on there."""
        axis, element = attribute_of(op, "axis"), element_of(op.results[0].type)
        count, size = element.per_bytes
        index = self.positions(axis)
        bit = (index & count - 1) * element.bits
        first = (index >> log2(count)) * size + (bit >> 3)

        def byte(number: int) -> Expr:
            tile = Expr(self.through(axis, first + number).tile_of(op.operands[0]))
            return tile.cast("tensor.bitcast", "i8").cast("arith.extui", I32)

        bits = byte(0) | byte(1) << 8 if 8 % element.bits else byte(0)
        return (
            (bits >> (bit & 7))
            .cast("arith.trunci", f"i{element.bits}")
            .cast("tensor.bitcast", element)
            .value
        )

    def _sum_of_parts(self, parts: ir.Value, type_: ir.Type) -> ir.Value:
        def add(part: Expr, carried: list[ir.Value]) -> list[ir.Value]:
            window = replace(self, origin=[part, *self.origin])
            return [(Expr(carried[0]) + Expr(window.tile_of(parts))).value]

        return ops.loop(0, ops.size(array_behind(parts), 0), 1, [constant(type_, 0)], add)[0]
