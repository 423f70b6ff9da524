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
from collections.abc import Sequence

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, shape_of, tile_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Matrix, wave_count
from mxir.dialects.support.bindings import at, body, children, erase, error_at, producer, walk
from mxir.lowering.gemm.distribution import stored_result, vector_result
from mxir.lowering.gemm.products import multiply
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.windows import Window, is_untiled
from mxir.lowering.gemm.workgroups import for_own_tile

MAX_GRAPH_OPS = 200  # tiling recurses along their chains

_MOST_SUMS = 32  # that a lane finishes at a time
_TILEABLE = (*ops.GRAPH_OPS, "mx.broadcast", "mx.dequantize", "mx.reduce")


def tile_function(function: ir.Operation, target: Target) -> None:
    graph = _graph_of(function)
    writes = [op for op in graph if op.name == "mx.write"]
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
    with ir.InsertionPoint(children(body(function))[-1]), at((matmuls or writes)[0]):
        for_own_tile(
            writes[0].operands[1],
            schedule,
            lambda origin: _compute(matmuls, writes, schedule, target, origin),
        )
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
        has_written |= op.name == "mx.write"
    return graph


def _compute(
    matmuls: Sequence[ir.Operation],
    writes: Sequence[ir.Operation],
    schedule: Schedule,
    target: Target,
    origin: list[Expr],
) -> None:
    output = array_type(writes[0].operands[1].type)
    *batch, row, column = origin
    offsets = schedule.piece_offsets
    # Pieces in one row or column must have the same value for it, to share their operand.
    rows = {down: row + down if down else row for down, _ in offsets}
    columns = {right: column + right if right else column for _, right in offsets}
    origins = [[*batch, rows[down], columns[right]] for down, right in offsets]
    pieces = multiply(matmuls, origins, output, schedule, target) if matmuls else []
    for at_piece, products in itertools.zip_longest(origins, pieces, fillvalue=[]):
        known = {op.results[0]: x for op, x in zip(matmuls, products, strict=True)}
        _write(writes, known, schedule.piece, target, at_piece)


def _write(
    writes: Sequence[ir.Operation],
    products: dict[ir.Value, ir.Value],
    schedule: Schedule,
    target: Target,
    origin: Sequence[Expr],
) -> None:
    """The epilogue of one piece. `products` has its tile of each matmul's result."""
    output = array_type(writes[0].operands[1].type)
    encoding = (
        tile_type(next(iter(products.values())).type).encoding
        if products
        else vector_result(schedule, output, target)
    )
    m, n = schedule.tile[:2]
    # An epilogue that worked on all of a large tile at once would spill.
    sums_a_lane = m * n // (target.wave_size * wave_count(encoding))
    is_large = isinstance(encoding, Matrix) and sums_a_lane > _MOST_SUMS
    height = INSTRUCTION_SIZE * schedule.waves[0] if is_large else m
    for top in range(0, m, height):
        window = Window([*origin[:-2], origin[-2] + top, origin[-1]], (height, n), encoding)
        for result, product in products.items():
            strip = (
                product
                if height == m
                else ops.convert_part(product, encoding, window.shape, (top, 0))
            )
            window.known[result] = strip
        # The loads come before the first store, as an output may also be an input.
        tiles = [window.tile_of(op.operands[0]) for op in writes]
        for op, tile in zip(writes, tiles, strict=True):
            array = op.operands[1]
            with at(op):
                ops.store(_for_storing(tile, array, schedule, target), array, window.origin)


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
