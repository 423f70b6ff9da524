"""From the graph level to the tile level: each workgroup computes one tile of what is written.

    mx.write(truncf(mx.matmul(mx.read(a), mx.read(b))), d)

becomes

    sums = mx.dot(last tile of a along K, last tile of b, 0)
    for k in the other tiles: sums = mx.dot(tile of a, tile of b, sums)
    mx.store(truncf(sums), d)

The last tile goes first because only it needs masks: the loop never meets the end of K, and what
it reads past the end of M or N reaches only sums that are never stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, element_of, shape_of, to_type
from mxir.dialects.bindings import at, body, children, erase, error_at, producer, walk
from mxir.dialects.elements import Element
from mxir.dialects.encodings import Blocked, Distributed, Wmma
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.targets import Target
from mxir.dialects.types import TileType
from mxir.lowering import distribution
from mxir.lowering.multiplier import Multiplier, multiplier_for
from mxir.lowering.schedule import GRID_WIDTH, Schedule

MAX_GRAPH_OPS = 200  # tiling recurses along their chains

# The padding along K must stay zero on its way to the dot.
_ZERO_PRESERVING = (
    *(f"arith.{name}" for name in ("extf", "truncf", "extsi", "extui", "trunci", "negf", "sitofp")),
    "tensor.bitcast",
)


def tile_function(function: ir.Operation, target: Target) -> None:
    graph = _graph_of(function)
    writes = [op for op in graph if op.name == "mx.write"]
    with at(function):
        fields = attribute_of(function, ops.SCHEDULE)
        if not isinstance(fields, dict):
            raise Error(f"needs {ops.SCHEDULE} = #mx.schedule<{{tile = [...], waves = [...]}}>")
        if not writes:
            raise Error("computes whole operands but has no mx.write")
        schedule = Schedule.from_fields(fields)
    matmuls = [op for op in graph if op.name == "mx.matmul"]
    for op in (*matmuls, *writes):
        if shape_of((*op.results, *op.operands)[0].type) != shape_of(writes[0].operands[0].type):
            raise error_at(op, "must have the shape of the function's first mx.write")
    with ir.InsertionPoint(children(body(function))[-1]), at((matmuls or writes)[0]):
        _for_own_tile(
            writes[0].operands[1],
            schedule,
            lambda origin: _Workgroup(schedule, target, origin).compute(matmuls, writes),
        )
    for op in reversed(graph):
        erase(op)


def _is_whole_operand(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.encoding is None


def _graph_of(function: ir.Operation) -> list[ir.Operation]:
    """The ops on whole operands, once it is clear that they can be tiled."""
    graph = [
        op for op in walk(function) if any(map(_is_whole_operand, (*op.operands, *op.results)))
    ]
    if len(graph) > MAX_GRAPH_OPS:
        raise error_at(function, f"has more than {MAX_GRAPH_OPS} ops on whole operands")
    has_written = False
    for op in graph:
        is_known = op.name in (*ops.GRAPH_OPS, "mx.broadcast", "mx.reduce") or ops.is_elementwise(
            op
        )
        if not is_known or len(op.results) > 1:
            raise error_at(op, "cannot be tiled")
        if op.block != body(function):
            raise error_at(op, "must lie directly in its function to be tiled")
        if any(_is_whole_operand(value) and not producer(value) for value in op.operands):
            raise error_at(op, "needs operands that come from mx.read")
        if op.name == "mx.read" and has_written:
            raise error_at(op, "must come before every mx.write, as tiles are written last")
        has_written |= op.name == "mx.write"
    return graph


def _for_own_tile(
    output: ir.Value, schedule: Schedule, compute: Callable[[list[Expr]], None]
) -> None:
    """Call `compute` with the origin of this workgroup's tile. See `Schedule.workgroup_of`."""
    *batch_sizes, m, n = (ops.size(output, axis) for axis in range(ir.MemRefType(output.type).rank))
    rows, columns = (m - 1) // schedule.tile[0] + 1, (n - 1) // schedule.tile[1] + 1
    count = math.prod(batch_sizes, start=rows * columns)
    number = ops.grid_id("gpu.block_id", "x") * ((count - 1) // GRID_WIDTH + 1) + ops.grid_id(
        "gpu.block_id", "y"
    )

    def locate_and_compute() -> None:
        batch: list[Expr] = []
        remaining, within = number // (rows * columns), number % (rows * columns)
        for size in reversed(batch_sizes):
            batch.insert(0, remaining % size)
            remaining //= size
        within = within if batch else number
        first_row = within // (columns * schedule.group_rows) * schedule.group_rows
        height = (rows - first_row).minimum(schedule.group_rows)
        in_group = within - first_row * columns
        row, column = first_row + in_group % height, in_group // height
        compute([*batch, row * schedule.tile[0], column * schedule.tile[1]])

    ops.when(number < count, locate_and_compute)


def _array_behind(operand: ir.Value) -> ir.Value:
    op = producer(operand)
    assert op is not None
    if op.name == "mx.read":
        return op.operands[0]
    if op.name not in _ZERO_PRESERVING:
        raise error_at(op, "cannot be fused into an operand of mx.matmul; only casts can")
    return _array_behind(op.operands[0])


@dataclass
class _Window:
    """One tile's place. `tile_of` computes that tile of any whole operand from its producers."""

    origin: list[Expr]
    shape: tuple[int, ...]
    encoding: Distributed
    edges: Sequence[str] | None = None
    known: dict[ir.Value, ir.Value] = field(default_factory=dict)

    def type_for(self, value: ir.Value) -> ir.Type:
        return to_type(TileType(self.shape, element_of(value.type), self.encoding))

    def tile_of(self, value: ir.Value) -> ir.Value:
        if not _is_whole_operand(value):
            return value
        if value not in self.known:
            op = producer(value)
            assert op is not None
            with at(op):
                self.known[value] = self._compute(op, self.type_for(value))
        return self.known[value]

    def _compute(self, op: ir.Operation, type_: ir.Type) -> ir.Value:
        if op.name == "mx.read":
            return ops.load(op.operands[0], self.origin, self.shape, self.encoding, self.edges)
        if op.name == "mx.reduce":
            return self._sum_of_parts(op.operands[0], type_)
        if op.name == "mx.matmul":
            raise Error("cannot be fused into mx.reduce")
        if op.name == "arith.constant":
            elements = op.attributes["value"]
            if not isinstance(elements, ir.DenseElementsAttr) or not elements.is_splat:
                raise Error("must have one value in all its elements to be tiled")
            splat = ir.DenseElementsAttr.get_splat(type_, elements.get_splat_value())
            return emit("arith.constant", [], type_, value=splat)
        return ops.retyped_copy(op, list(map(self.tile_of, op.operands)), [type_]).results[0]

    def _sum_of_parts(self, parts: ir.Value, type_: ir.Type) -> ir.Value:
        def add(part: Expr, sums: list[ir.Value]) -> list[ir.Value]:
            window = _Window([part, *self.origin], self.shape, self.encoding)
            return [(Expr(sums[0]) + Expr(window.tile_of(parts))).value]

        return ops.loop(0, ops.size(_array_behind(parts), 0), 1, [constant(type_, 0)], add)[0]


@dataclass
class _Workgroup:
    schedule: Schedule
    target: Target
    origin: list[Expr]

    def compute(self, matmuls: Sequence[ir.Operation], writes: Sequence[ir.Operation]) -> None:
        output = array_type(writes[0].operands[1].type)
        uses_matrix_cores = any(self._multiplier(op).uses_matrix_cores for op in matmuls)
        distribute = distribution.matrix_result if uses_matrix_cores else distribution.vector_result
        encoding = distribute(self.schedule, output, self.target)
        window = _Window(self.origin, self.schedule.tile[:2], encoding)
        if matmuls:
            zeros = [constant(window.type_for(op.results[0]), 0) for op in matmuls]
            products = self._multiply(matmuls, encoding, zeros)
            window.known.update(zip((op.results[0] for op in matmuls), products, strict=True))

        # Every load comes before the first store, as an output may also be an input.
        tiles = [window.tile_of(op.operands[0]) for op in writes]
        for op, tile in zip(writes, tiles, strict=True):
            with at(op):
                ops.store(tile, op.operands[1], self.origin)

    def _multiplier(self, matmul: ir.Operation) -> Multiplier:
        a, b, product = (element_of(value.type) for value in (*matmul.operands, *matmul.results))
        with at(matmul):
            return multiplier_for(a, b, product, self.target)

    def _multiply(
        self, matmuls: Sequence[ir.Operation], encoding: Wmma | Blocked, zeros: list[ir.Value]
    ) -> list[ir.Value]:
        """All the function's matmuls share one loop, and each tile that they have in common."""
        uses = [
            [(op.operands[0], 0, how.a), (op.operands[1], 1, how.b)]
            for op, how in zip(matmuls, map(self._multiplier, matmuls), strict=True)
        ]

        def add_products(k: Expr, sums: list[ir.Value], k_edge: str) -> list[ir.Value]:
            needed = dict.fromkeys(use for pair in uses for use in pair)
            tiles = {use: self._operand(*use, encoding, k, k_edge) for use in needed}
            return [ops.dot(tiles[a], tiles[b], c) for (a, b), c in zip(uses, sums, strict=True)]

        first, last = self._k_range(matmuls[0])
        return ops.loop(
            first,
            last,
            self.schedule.tile[2],
            add_products(last, zeros, "zero"),
            lambda k, sums: add_products(k, sums, "none"),
            prefetch=self.schedule.prefetch > 0,
        )

    def _k_range(self, matmul: ir.Operation) -> tuple[Expr | int, Expr]:
        """Where this workgroup's first and last tiles along K start."""
        depth, a = self.schedule.tile[2], _array_behind(matmul.operands[0])
        is_split = len(self.origin) > ir.MemRefType(a.type).rank
        parts = ir.ShapedType(matmul.results[0].type).shape[0] if is_split else 1
        if parts != self.schedule.split_k:
            raise Error(
                f"cuts K into {parts} parts, but its schedule has split_k = {self.schedule.split_k}"
            )
        last = (ops.size(a, -1) - 1).maximum(0) // depth
        if not is_split:
            return 0, last * depth
        share = last // parts + 1
        # A part with nothing to do gets the one tile past the end, which is all zeros.
        first = (self.origin[0] * share).minimum(last + 1)
        return first * depth, (first + share - 1).minimum(last).maximum(first) * depth

    def _operand(
        self,
        value: ir.Value,
        index: int,
        element: Element,
        parent: Wmma | Blocked,
        k: Expr,
        k_edge: str,
    ) -> ir.Value:
        """The tile of A or B at `k`, ready for the dot."""
        array = _array_behind(value)
        *batch, row, column = self.origin[-ir.MemRefType(array.type).rank :]
        m, n, depth = self.schedule.tile
        encoding = distribution.dot_operand(index, parent, element, depth)
        if index == 0:
            origin, shape, edges = [row, k], (m, depth), ("any", k_edge)
        else:
            origin, shape, edges = [k, column], (depth, n), (k_edge, "any")
        blocked = distribution.loaded_operand(
            shape, encoding.k_axis, array_type(array.type), self.schedule, self.target
        )
        tile = _Window([*batch, *origin], shape, blocked, edges).tile_of(value)
        return ops.convert_layout(ops.convert(Expr(tile), element).value, encoding)
