"""`mx.write_groups` and `mx.write_chosen`: tiles whose matrix and rows come from memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, tile_type, to_type
from mxir.dialects.elements import F32, I32, I64, Element
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.support.bindings import at, error_at, producer
from mxir.dialects.types import TileType
from mxir.lowering.gemm.distribution import stored_result
from mxir.lowering.gemm.groups import Rows
from mxir.lowering.gemm.tiler import Tiler, for_storing
from mxir.lowering.gemm.windows import array_behind


class RoutedTiler(Tiler):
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
        array = array_behind(self.matmuls[0].operands[1])
        field = producer(array, "mx.field")  # it has no sizes of its own
        matrices = ops.size(field.operands[0] if field else array, 0)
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

    def _zeros(self, element: Element, height: int | None = None) -> ir.Value:
        m, n, _ = self.schedule.piece.tile
        shape = height or m, n
        encoding = stored_result(shape, array_type(self.output.type), self.schedule, self.target)
        return constant(to_type(TileType(shape, element, encoding)), 0)

    def _store_rows(self, tile: ir.Value, origin: Sequence[Expr], end: Expr) -> None:
        """Those before row `end` of the output."""
        tile = for_storing(tile, self.output, self.schedule, self.target)
        type_ = tile_type(tile.type)
        count = (end - origin[0]).cast("arith.index_cast", I32)
        rows = ops.iota(type_.shape, type_.encoding, 0)
        mask = rows < Expr(ops.broadcast(count.value, rows.type))
        with at(self.writes[0]):
            ops.store(tile, ops.guard(self.output, mask), origin)


def _element_at(vector: ir.Value, index: Expr) -> Expr:
    return Expr(emit("memref.load", [vector, index.value], ir.MemRefType(vector.type).element_type))
