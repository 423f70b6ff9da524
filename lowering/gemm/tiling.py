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

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, shape_of
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.support.bindings import at, body, children, erase, error_at, producer, walk
from mxir.lowering.gemm.groups import for_own_rows
from mxir.lowering.gemm.routed_writes import RoutedTiler
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.gemm.windows import is_untiled
from mxir.lowering.gemm.workgroups import for_own_place, for_own_tile, sizes_of

MAX_GRAPH_OPS = 200  # tiling recurses along their chains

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
    tiler = RoutedTiler(matmuls, writes, schedule, target)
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
        if not (op.name in _TILEABLE or queries.is_elementwise(op)) or len(op.results) > 1:
            raise error_at(op, "cannot be tiled")
        if op.block != body(function):
            raise error_at(op, "must lie directly in its function to be tiled")
        if any(is_untiled(value) and not producer(value) for value in op.operands):
            raise error_at(op, "needs operands that come from mx.read")
        if op.name == "mx.read" and has_written:
            raise error_at(op, "must come before every mx.write, as tiles are written last")
        has_written |= op.name in ops.WRITES
    return graph
