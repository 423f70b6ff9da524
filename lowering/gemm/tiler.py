"""One workgroup's tile of a graph: its products, and then its epilogue a strip at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, tile_type
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Matrix, wave_count
from mxir.dialects.support.bindings import at
from mxir.lowering.gemm.distribution import stored_result, vector_result
from mxir.lowering.gemm.products import multiply
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.windows import Window

_MOST_SUMS = 32  # that a lane finishes at a time


@dataclass(frozen=True)
class Tiler:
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
                    tile = for_storing(tile, array, self.schedule, self.target)
                    ops.store(tile, array, window.origin)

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
        for (*_, top, left), products in zip(origins, pieces or [[]] * len(origins), strict=True):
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


def for_storing(tile: ir.Value, array: ir.Value, schedule: Schedule, target: Target) -> ir.Value:
    """Without descriptors each store takes a branch, so it pays to coalesce them through LDS."""
    type_, output = tile_type(tile.type), array_type(array.type)
    if target.buffer_flags is not None or not isinstance(type_.encoding, Matrix):
        return tile
    # Elements of 64 bits make wide stores as they lie.
    if output.contiguous_axis is None or output.element.bits > 32:
        return tile
    rows, columns = type_.shape
    return ops.convert_layout(tile, stored_result((rows, columns), output, schedule, target))
