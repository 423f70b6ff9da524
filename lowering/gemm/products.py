"""The loop along K that gives a workgroup its tile of each matmul.

dots.py, skinny.py and gemv.py each have one way for an iteration to add to the accumulator.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, shape_of, tile_type
from mxir.dialects.elements import F32
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.banks import best_buffer
from mxir.dialects.layouts.encodings import Blocked
from mxir.dialects.support.bindings import at, body, owner, producer, walk
from mxir.dialects.types import ArrayType
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.dots import TileDots
from mxir.lowering.gemm.gemv import RowDots
from mxir.lowering.gemm.multiplier import Multiplier, multiplier_for
from mxir.lowering.gemm.operands import Fetch, KSlice, Operand, may_be_padded
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.gemm.skinny import CodeDots
from mxir.lowering.gemm.windows import array_behind, is_taken_along
from mxir.lowering.transforms.jam import jam, unroll_and_jam

Way = TileDots | CodeDots | RowDots


def multiply(
    matmuls: Sequence[ir.Operation],
    origins: Sequence[Sequence[Expr]],
    output: ArrayType,
    whole: Schedule,
    target: Target,
) -> list[list[ir.Value]]:
    """For the piece of the tile at each of `origins`, the result of each matmul.

    They all share one loop, and each tile that they have in common.
    """
    pairs = [(Operand(op.operands[0], 0), Operand(op.operands[1], 1)) for op in matmuls]
    schedule, multipliers = whole.piece, []
    for op, (a, b) in zip(matmuls, pairs, strict=True):
        with at(op):
            if shape_of(a.value.type)[-1] != shape_of(pairs[0][0].value.type)[-1]:
                raise Error("must have the K of the function's first mx.matmul")
            if op.operands[2:] and list(op.operands[2:]) != list(matmuls[0].operands[2:]):
                raise Error("states another K than the function's first mx.matmul")
            if len(op.operands) == 2 and any(is_taken_along(x.codes, x.k_axis) for x in (a, b)):
                raise Error("needs K as its third operand, since an mx.take reorders K")
            accumulator = element_of(op.results[0].type)
            multipliers.append(multiplier_for(a.factor, b.factor, accumulator, target))
    ways = _ways(pairs, multipliers, output, whole, target)
    if schedule.k_waves > 1 and not all(how.uses_matrix_cores for how in multipliers):
        raise Error("has k_waves in its schedule, which needs matrix instructions")

    def result(op: ir.Operation, total: ir.Value) -> ir.Value:
        if isinstance(way := ways[matmuls.index(op) % len(ways)], RowDots):
            return way.result(total)
        if schedule.k_waves > 1:
            total = _sum_over_waves(total, output, schedule, target)
        if isinstance(way, CodeDots):
            total = way.result(total)
        return ops.convert(Expr(total), element_of(op.results[0].type)).value

    pieces = _loop_along_k(ways, matmuls[0], origins, whole, target)
    results = [list(map(result, matmuls, accumulators)) for accumulators in pieces]
    return list(map(_in_one_encoding, results))


def _in_one_encoding(tiles: list[ir.Value]) -> list[ir.Value]:
    """In a GEMV, codes of different widths lie differently among the lanes."""
    first = tile_type(tiles[0].type).encoding
    return [
        x if tile_type(x.type).encoding == first else ops.convert_layout(x, first) for x in tiles
    ]


def _ways(
    pairs: Sequence[tuple[Operand, Operand]],
    multipliers: Sequence[Multiplier],
    output: ArrayType,
    whole: Schedule,
    target: Target,
) -> Sequence[Way]:
    """One for each product, or one for them all."""
    schedule = whole.piece
    if schedule.tile[0] == 1:
        if any(how.accumulator != F32 for how in multipliers) or any(
            a.dequantize for a, _ in pairs
        ):
            raise Error("has a tile of one row, which needs real products in f32 and a plain A")
        if schedule.k_waves > 1:
            raise Error("has a tile of one row, whose lanes share out K already; drop k_waves")
        return [RowDots(a, b, schedule, target) for a, b in pairs]
    skinny = [
        way
        for (a, b), how in zip(pairs, multipliers, strict=True)
        if (way := CodeDots.if_possible(a, b, how, whole, target))
    ]
    if len(skinny) == len(pairs) and len({way.accumulator for way in skinny}) == 1:
        return skinny
    if any(how.uses_matrix_cores for how in multipliers):
        encoding = distribution.matrix_result(schedule, output, multipliers[0].accumulator, target)
        return [TileDots(pairs, multipliers, encoding, schedule, target)]
    blocked = distribution.vector_result(schedule, output, target)
    return [TileDots(pairs, multipliers, blocked, schedule, target)]


def _sum_over_waves(
    parts: ir.Value, output: ArrayType, schedule: Schedule, target: Target
) -> ir.Value:
    """Through a buffer of its own, which can take the place of the loop's."""
    held, (m, n, _) = tile_type(parts.type), schedule.tile
    flat = distribution.stored_result((m, n), output, schedule, target)
    order = (*(axis + 1 for axis in flat.order), 0)
    gathered = Blocked(
        (schedule.k_waves, *flat.per_lane), (1, *flat.lanes), (1, *flat.waves), order
    )
    wanted = replace(held, encoding=gathered)
    room = target.lds_bytes // 2
    buffer = ops.lds_alloc(
        best_buffer(held.element, order[0], held.layout, wanted.layout, target, room)
    )
    ops.lds_store(parts, buffer)
    return ops.convert_layout(ops.reduce(ops.lds_load(buffer, wanted), 0, "add"), flat, (m, n))


def _loop_along_k(
    ways: Sequence[Way],
    matmul: ir.Operation,
    origins: Sequence[Sequence[Expr]],
    schedule: Schedule,
    target: Target,
) -> list[list[ir.Value]]:
    """Each piece's accumulators. The last slice of K, which alone needs masks, goes first."""
    origin, depth = origins[0], schedule.tile[2]
    end, first, last = _k_range(matmul, origin, schedule)
    staggered = _staggering(origin, first, last, schedule)
    masked = KSlice(schedule.piece, target, origin, last, end, is_cut=len(matmul.operands) > 2)
    # The pipeliner moves the loads of the first iteration, and so their branch, out of a loop that
    # goes through LDS. All slices then share one copy of the dots. Other loops are peeled here.
    is_peeled = not schedule.prefetch or isinstance(ways[0], RowDots)
    start = Expr.of("index", first) - (0 if is_peeled else depth)

    def add(fetch: Fetch, accumulators: list[ir.Value]) -> list[ir.Value]:
        pieces = _shared_out(accumulators, len(origins))
        inputs = [[*(x.value for x in at), *own] for at, own in zip(origins, pieces, strict=True)]
        by_way = zip(ways, _shared_out(pieces[0], len(ways)), strict=True)
        builds = [functools.partial(way.add, fetch, own) for way, own in by_way]
        return [*chain(*unroll_and_jam(lambda: [*chain(*jam(builds))], inputs))]

    def iteration(k: Expr, accumulators: list[ir.Value]) -> list[ir.Value]:
        inner = KSlice(schedule.piece, target, origin, staggered(k), None)
        if is_peeled:
            return add(lambda load: load(inner), accumulators)
        is_first = k == start
        return add(
            lambda load: ops.branch(is_first, lambda: load(masked), lambda: load(inner)),
            accumulators,
        )

    zeros = [zero for _ in origins for way in ways for zero in way.zeros()]
    accumulators = ops.loop(
        start,
        last,
        depth,
        add(lambda load: load(masked), zeros) if is_peeled else zeros,
        iteration,
        prefetch=schedule.prefetch > 0,
        lds_buffers=schedule.lds_buffers,
        ping_pong=schedule.ping_pong,
    )
    _hoist_row_numbers(owner(accumulators[0]))
    return _shared_out(accumulators, len(origins))


def _shared_out(values: list[ir.Value], parts: int) -> list[list[ir.Value]]:
    count = len(values) // parts
    return [values[start : start + count] for start in range(0, len(values), count)]


def _hoist_row_numbers(loop: ir.Operation) -> None:
    """Gathered rows are the same all along K, so the loop need not load their numbers."""
    inside = set(walk(loop))
    for gather in walk(loop, "mx.gather"):
        load = producer(gather.operands[1], "mx.load")
        if load is None or load not in inside:
            continue
        makers = [op for op in map(producer, load.operands) if op and op in inside]
        is_invariant = all(op.name == "arith.constant" for op in makers)
        if is_invariant and set(load.operands).isdisjoint(body(loop).arguments):
            for op in (*makers, load):
                op.move_before(loop)
                inside.discard(op)


def _k_range(
    matmul: ir.Operation, origin: Sequence[Expr], schedule: Schedule
) -> tuple[Expr, Expr | int, Expr]:
    """K, and where this workgroup's first and last tiles along it start."""
    depth, a = schedule.tile[2], array_behind(matmul.operands[0])
    is_split = len(origin) > ir.MemRefType(a.type).rank
    parts = ir.ShapedType(matmul.results[0].type).shape[0] if is_split else 1
    if parts != schedule.split_k:
        raise Error(f"cuts K into {parts} parts, but its schedule has split_k = {schedule.split_k}")
    left = Operand(matmul.operands[0], 0)
    if len(matmul.operands) == 2 and left.dequantize and may_be_padded(left.code):
        raise Error("needs K as its third operand, since A's codes do not show it")
    end = Expr(matmul.operands[2]) if len(matmul.operands) > 2 else ops.size(a, -1)
    last = (end - 1).maximum(0) // depth
    if not is_split:
        return end, 0, last * depth
    share = last // parts + 1
    # A part with nothing to do gets the one tile past the end, which is all zeros.
    first = (origin[0] * share).minimum(last + 1)
    return end, first * depth, (first + share - 1).minimum(last).maximum(first) * depth


def _staggering(
    origin: Sequence[Expr], first: Expr | int, last: Expr, schedule: Schedule
) -> Callable[[Expr], Expr]:
    """From the loop's counter to its tile's place along K: a few iterations on, wrapping around."""
    if schedule.stagger == 1:
        return lambda k: k
    m, n, depth = schedule.tile
    length = last - first
    iterations = (origin[-2] // m + origin[-1] // n) % schedule.stagger
    lead = iterations % (length // depth).maximum(1) * depth
    return lambda k: k + lead.where(k < last - lead, lead - length)
