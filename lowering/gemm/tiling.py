"""From the graph level to the tile level: each workgroup computes one tile of what is written.

    mx.write(truncf(mx.matmul(mx.read(a), mx.read(b))), d)

becomes

    acc = mx.dot(last tile of a along K, last tile of b, 0)
    for k in the other tiles: acc = mx.dot(tile of a, tile of b, acc)
    mx.store(truncf(acc), d)

The last tile goes first because only it needs masks: the loop never meets the end of K, and what
it reads past the end of M or N reaches only accumulators that are never stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, shape_of, tile_type, to_type
from mxir.dialects.elements import F32, I32, I64, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Matrix, wave_count
from mxir.dialects.support.bindings import at, body, children, erase, error_at, producer, walk
from mxir.dialects.types import TileType
from mxir.lowering.gemm.distribution import stored_result, vector_result
from mxir.lowering.gemm.groups import Rows, for_own_rows
from mxir.lowering.gemm.products import multiply
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.windows import Window, array_behind, is_untiled
from mxir.lowering.gemm.workgroups import for_own_place, for_own_tile, sizes_of

MAX_GRAPH_OPS = 200  # tiling recurses along their chains

_MOST_SUMS = 32  # that a lane finishes at a time
_TILEABLE = (*ops.GRAPH_OPS, "mx.broadcast", "mx.dequantize", "mx.reduce")


def tile_function(function: ir.Operation, target: Target) -> None:
    graph = _graph_of(function)
    writes = [op for op in graph if op.name in ops.WRITES]
    with at(function):
        fields = attribute_of(function, ops.SCHEDULE)
        if not isinstance(fields, dict):
            raise Error(f"needs {ops.SCHEDULE} = #mx.schedule<{{tile = [...], waves = [...]}}>")
        if not writes:
            raise Error("computes untiled tensors but has no mx.write")
        schedule = Schedule.from_fields(fields)
    matmuls = [op for op in graph if op.name == "mx.matmul"]
    for op in (*matmuls, *writes):
        if shape_of((*op.results, *op.operands)[0].type) != shape_of(writes[0].operands[0].type):
            raise error_at(op, "must have the shape of the function's first mx.write")
        if op.name in ops.WRITES[1:] and (writes != [op] or not matmuls or schedule.split_k > 1):
            raise error_at(op, "must be the only write of a function with matmuls and no split_k")
    tiler = _Tiler(matmuls, writes, schedule, target)
    with ir.InsertionPoint(children(body(function))[-1]), at((matmuls or writes)[0]):
        if writes[0].name == "mx.write_groups":
            for_own_rows(tiler.output, writes[0].operands[2], schedule, target, tiler.write_group)
        elif writes[0].name == "mx.write_chosen":
            m, n = sizes_of(tiler.output)
            for_own_place([m, n.tiles(schedule.tile[1])], schedule, tiler.write_chosen)
        else:
            for_own_tile(tiler.output, schedule, tiler.write)
    for op in reversed(graph):
        erase(op)


def _graph_of(function: ir.Operation) -> list[ir.Operation]:
    """The ops on untiled tensors, once it is clear that they can be tiled."""
    graph = [op for op in walk(function) if any(map(is_untiled, (*op.operands, *op.results)))]
    if len(graph) > MAX_GRAPH_OPS:
        raise error_at(function, f"has more than {MAX_GRAPH_OPS} ops on untiled tensors")
    has_written = False
    for op in graph:
        if not (op.name in _TILEABLE or ops.is_elementwise(op)) or len(op.results) > 1:
            raise error_at(op, "cannot be tiled")
        if op.block != body(function):
            raise error_at(op, "must lie directly in its function to be tiled")
        if any(is_untiled(value) and not producer(value) for value in op.operands):
            raise error_at(op, "needs operands that come from mx.read")
        if op.name == "mx.read" and has_written:
            raise error_at(op, "must come before every mx.write, as tiles are written last")
        has_written |= op.name in ops.WRITES
    return graph


@dataclass(frozen=True)
class _Tiler:
    matmuls: Sequence[ir.Operation]
    writes: Sequence[ir.Operation]
    schedule: Schedule
    target: Target

    @property
    def output(self) -> ir.Value:
        return self.writes[0].operands[1]

    def write(self, origin: list[Expr]) -> None:
        for window in self._strips(origin):
            # The loads come before the first store, as an output may also be an input.
            tiles = [window.tile_of(op.operands[0]) for op in self.writes]
            for op, tile in zip(self.writes, tiles, strict=True):
                array = op.operands[1]
                with at(op):
                    tile = _for_storing(tile, array, self.schedule, self.target)
                    ops.store(tile, array, window.origin)

    def write_group(self, rows: Rows, column: Expr) -> None:
        value, _, ends, clears = self.writes[0].operands

        def compute(height: int) -> None:
            tiler = replace(self, schedule=replace(self.schedule, tile=(height, *others)))
            for window in tiler._strips([rows.group, rows.first, column]):
                self._store_rows(window.tile_of(value), window.origin[1:], rows.end)

        def clear() -> None:
            zeros = self._zeros(array_type(self.output.type).element)
            for down, right in self.schedule.piece_offsets:
                ops.store(zeros, self.output, [rows.first + down, column + right])

        is_group, (height, *others) = rows.group < ops.size(ends, 0), self.schedule.tile
        if tail := attribute_of(self.writes[0], "tail"):
            is_short = rows.end - rows.first <= tail
            ops.when(is_group & is_short, lambda: compute(tail))
            ops.when(is_group & (is_short ^ 1), lambda: compute(height))
        else:
            ops.when(is_group, lambda: compute(height))
        ops.when((is_group ^ 1) & Expr(clears), clear)

    def write_chosen(self, place: list[Expr]) -> None:
        """Only the first row of a tile counts."""
        value, _, choices, *weights = self.writes[0].operands
        row, column = place[0], place[1] * self.schedule.tile[1]
        matrices = ops.size(array_behind(self.matmuls[0].operands[1]), 0)
        if self.schedule.piece.tile[0] != self.schedule.tile[0]:
            raise error_at(self.writes[0], "needs a tile whose M is a power of two")

        def if_chosen(
            number: Expr,
            then: Callable[[Expr], list[ir.Value] | None],
            otherwise: Sequence[ir.Value] = (),
        ) -> list[ir.Value]:
            choice = ops.convert(_element_at(choices, number), I64)
            is_there = choice.below(matrices.cast("arith.index_cast", I64))
            return ops.when(is_there, lambda: then(Expr(ops.index(choice))), otherwise)

        def write_row(matrix: Expr) -> None:
            for window in self._strips([matrix, Expr.of("index", 0), column], has_one_row=True):
                self._store_rows(window.tile_of(value), [row, window.origin[-1]], row + 1)

        def add(number: Expr, totals: list[ir.Value]) -> list[ir.Value]:
            def plus_term(matrix: Expr) -> list[ir.Value]:
                weight = ops.convert(_element_at(weights[0], number), F32)
                factor, sums = Expr(ops.broadcast(weight.value, zeros.type)), []
                strips = self._strips([matrix, number, column], has_one_row=True)
                for window, total in zip(strips, totals, strict=True):
                    term = ops.convert(Expr(window.tile_of(value)), F32).value
                    term = ops.convert_layout(term, tile_type(zeros.type).encoding)
                    sums.append((Expr(total) + factor * Expr(term)).value)
                return sums

            return if_chosen(number, plus_term, totals)

        if not weights:
            if_chosen(row, write_row)
            return
        zeros, offsets = self._zeros(F32, self._strip_height), self.schedule.piece_offsets
        totals = ops.loop(0, ops.size(choices, 0), 1, [zeros] * len(offsets), add)
        for (_, right), total in zip(offsets, totals, strict=True):
            rounded = ops.convert(Expr(total), array_type(self.output.type).element)
            self._store_rows(rounded.value, [row, column + right], row + 1)

    def _strips(self, origin: list[Expr], has_one_row: bool = False) -> Iterator[Window]:
        """Multiplies the tile. Each window is on a part of it, and knows the products there."""
        schedule, matmuls, output = self.schedule, self.matmuls, array_type(self.output.type)
        *batch, row, column = origin
        offsets, (m, n, _) = schedule.piece_offsets, schedule.piece.tile
        # Pieces in one row or column must have the same value for it, to share their operand.
        rows = {down: row + down if down else row for down, _ in offsets}
        columns = {right: column + right if right else column for _, right in offsets}
        origins = [[*batch, rows[down], columns[right]] for down, right in offsets]
        pieces = multiply(matmuls, origins, output, schedule, self.target) if matmuls else []
        for (*_, top, left), products in itertools.zip_longest(origins, pieces, fillvalue=[]):
            encoding = tile_type(products[0].type).encoding if products else None
            encoding = encoding or vector_result(schedule.piece, output, self.target)
            # An epilogue that worked on all of a large tile at once would spill.
            sums_a_lane = m * n // (self.target.wave_size * wave_count(encoding))
            is_large = isinstance(encoding, Matrix) and sums_a_lane > _MOST_SUMS
            height = self._strip_height if is_large or has_one_row else m
            for down in range(0, height if has_one_row else m, height):
                window = Window([*batch, top + down, left], (height, n), encoding)
                for op, product in zip(matmuls, products, strict=True):
                    window.known[op.results[0]] = (
                        product
                        if height == m
                        else ops.convert_part(product, encoding, window.shape, (down, 0))
                    )
                yield window

    @property
    def _strip_height(self) -> int:
        return min(INSTRUCTION_SIZE * self.schedule.waves[0], self.schedule.piece.tile[0])

    def _zeros(self, element: Element, height: int | None = None) -> ir.Value:
        m, n, _ = self.schedule.piece.tile
        shape = height or m, n
        encoding = stored_result(shape, array_type(self.output.type), self.schedule, self.target)
        return constant(to_type(TileType(shape, element, encoding)), 0)

    def _store_rows(self, tile: ir.Value, origin: Sequence[Expr], end: Expr) -> None:
        """Those before row `end` of the output."""
        tile = _for_storing(tile, self.output, self.schedule, self.target)
        type_ = tile_type(tile.type)
        count = (end - origin[0]).cast("arith.index_cast", I32)
        rows = ops.iota(type_.shape, type_.encoding, 0)
        mask = rows < Expr(ops.broadcast(count.value, rows.type))
        with at(self.writes[0]):
            ops.store(tile, ops.guard(self.output, mask), origin)


def _element_at(vector: ir.Value, index: Expr) -> Expr:
    return Expr(emit("memref.load", [vector, index.value], ir.MemRefType(vector.type).element_type))


def _for_storing(tile: ir.Value, array: ir.Value, schedule: Schedule, target: Target) -> ir.Value:
    """Without descriptors each store takes a branch, so it pays to coalesce them through LDS."""
    type_, output = tile_type(tile.type), array_type(array.type)
    if target.buffer_flags is not None or not isinstance(type_.encoding, Matrix):
        return tile
    # Elements of 64 bits make wide stores as they lie.
    if output.contiguous_axis is None or output.element.bits > 32:
        return tile
    rows, columns = type_.shape
    return ops.convert_layout(tile, stored_result((rows, columns), output, schedule, target))
