"""Take the edge checks of loads out of a software-pipelined loop.

                                  while iterations are left:
    for k:                          end = the next iteration whose tiles may cross an edge
      tile = load(k)       =>       for k in start..end:
      multiply(tile)                  tile = load(k) if k == start else load(k) {edges = "none"}
                                      multiply(tile)
                                    start = end

The pipeliner then moves each run's first load, with its checks, into the prologue. What stays in
the loop needs no masks, and makes 128-bit accesses whatever the array promises about its length.
The iterations keep their order, and share one copy of the loop's body. Usually there is one run,
and a second for a last tile that is not whole.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, tile_type
from mxir.dialects.expr import Expr, create
from mxir.dialects.remarks import remark
from mxir.dialects.support.bindings import at, children, erase, producer, walk
from mxir.dialects.types import ACCESS_BITS, MAX_SIZE
from mxir.lowering.transforms.divisibility import known_divisor
from mxir.lowering.transforms.pipelining.analysis import LoopAnalysis, is_pure
from mxir.lowering.transforms.pipelining.iteration import Iteration
from mxir.lowering.transforms.views import viewed_type


class _Check(NamedTuple):
    """That a load's tile lies inside its array along one axis."""

    load: ir.Operation
    axis: int  # from the end
    origin: ir.Value
    extent: int
    advance: int  # of the origin in each iteration


def hoist_edge_checks(function: ir.Operation) -> None:
    if queries.may_diverge(function):  # all lanes must agree on where a run ends
        return
    for loop in reversed(walk(function, "scf.for")):
        is_plain = isinstance(loop.operands[0].type, ir.IndexType)
        if ops.PREFETCH in loop.attributes and is_plain and "unsignedCmp" not in loop.attributes:
            with at(loop):
                analysis = LoopAnalysis(loop)
                if checks := _checks(analysis):
                    _split(analysis, checks)


def _constant(value: ir.Value) -> int | None:
    op = producer(value, "arith.constant")
    return attribute_of(op, "value") if op else None


def _slopes(analysis: LoopAnalysis) -> dict[ir.Value, int | None]:
    """For the loop's values, the constant that each iteration adds, if there is one. Any value
    from outside has the slope 0."""
    slopes: dict[ir.Value, int | None] = dict.fromkeys(analysis.body.arguments)
    slopes[analysis.counter] = analysis.increment(analysis.counter)
    for value in analysis.order:
        op = producer(value)
        assert op is not None
        inputs = [slopes.get(operand, 0) for operand in op.operands]
        known = [slope for slope in inputs if slope is not None]
        slopes[value] = None
        if is_pure(op) and op.block == analysis.body and known == inputs:
            slopes[value] = _slope(op, known) if any(known) else 0
    return slopes


def _slope(op: ir.Operation, inputs: Sequence[int]) -> int | None:
    if op.name in ("arith.addi", "arith.subi"):
        return inputs[0] + inputs[1] if op.name == "arith.addi" else inputs[0] - inputs[1]
    if op.name == "arith.index_cast":
        is_whole = all(str(x.type) in ("index", "i32") for x in (*op.operands, *op.results))
        return inputs[0] if is_whole else None
    if op.name == "arith.muli":
        factor = _constant(op.operands[bool(inputs[0])])
        return None if factor is None else sum(inputs) * factor
    return None


def _checks(analysis: LoopAnalysis) -> list[_Check]:
    """Those that cost the loop something. A check that is sure to pass is dropped here."""
    if (analysis.increment(analysis.counter) or 0) <= 0:
        return []
    slopes, checks = _slopes(analysis), []
    for load in children(analysis.body):
        if load.name not in ("mx.load", "mx.gather") or analysis.obstacle(load.result):
            continue
        if producer(_unguarded(load), "mx.field"):  # it has no size along its records
            continue
        tile, array = tile_type(load.result.type), viewed_type(queries.array_operand(load))
        edges = list(queries.edges_of(load))
        contiguous = None if (x := array.contiguous_axis) is None else x - len(array.shape)
        # Pieces that run past the end of a row need a row after the tile's last.
        overruns = any(edges[x] == "any" for x in range(-len(edges), 0) if x == contiguous)
        for axis, origin in _origins(load).items():
            extent, size = tile.shape[axis] + overruns, array.shape[axis]
            start, advance = _constant(origin), slopes.get(origin, 0)
            if edges[axis] != "zero" or slopes.get(_unguarded(load), 0) != 0:
                continue
            if size is not None and start is not None:
                if 0 <= start <= size - extent:
                    edges[axis] = "none"
                    ops.set_attribute(load, "edges", edges)
                continue
            # A mask that never changes is free, unless an edge could fall within an access.
            run = tile.layout.run_length(axis) if tile.encoding else tile.shape[axis]
            piece = min(run, tile.element.fitting(ACCESS_BITS))
            is_cut = (size or array.promises.multiple) % piece and not known_divisor(origin) % piece
            is_costly = advance != 0 or (axis == contiguous and is_cut)
            if is_costly and advance is not None and 0 <= advance <= MAX_SIZE:
                checks.append(_Check(load, axis, origin, extent, advance))
            if is_costly and advance == 0:
                remark(
                    load,
                    "keeps its loop from prefetching in a workgroup whose tile crosses the end of "
                    f"the contiguous axis; promise a multiple of {piece} to avoid that",
                )
    return checks


def _origins(load: ir.Operation) -> dict[int, ir.Value]:
    """Where its tile starts, by axis from the end. A gather of rows has only a first column."""
    if load.name == "mx.gather":
        return {} if isinstance(load.operands[2].type, ir.ShapedType) else {-1: load.operands[2]}
    rank = len(tile_type(load.result.type).shape)
    return {axis: load.operands[axis] for axis in range(-rank, 0)}


def _unguarded(load: ir.Operation) -> ir.Value:
    guards = queries.guards_of(load)
    return guards[-1].operands[0] if guards else queries.array_operand(load)


def _iterations_inside(check: _Check, following: Iteration) -> Expr:
    """For how many iterations, from `following` on, the check is sure to pass."""
    origin = Expr(ops.index(Expr(following.value(check.origin))))
    last = ops.size(following.value(_unguarded(check.load)), check.axis) - check.extent
    count = (last - origin) // check.advance + 1 if check.advance else Expr.of("index", MAX_SIZE)
    return count.where((origin >= 0) & (origin <= last), 0)


def _split(analysis: LoopAnalysis, checks: Sequence[_Check]) -> None:
    """The outer loop counts iterations, so that the counter keeps its known divisor."""
    loop = analysis.loop
    start, stop, step = map(Expr, loop.operands[:3])
    with ir.InsertionPoint(loop):
        total = ((stop - start - 1) // step + 1).where(start < stop, 0)
        initial = [ops.index(0), *loop.operands[3:]]
        types = [value.type for value in initial]
        outer = ir.Operation.create("scf.while", types, initial, regions=2).operation
    for result, replacement in zip(loop.results, outer.results[1:], strict=True):
        result.replace_all_uses_with(replacement)
    test, run = (region.blocks.append(*types) for region in outer.regions)
    with ir.InsertionPoint(test):
        create("scf.condition", [Expr(test.arguments[0]).below(total).value, *test.arguments])
    with ir.InsertionPoint(run):
        done, *carried = run.arguments
        first = start + Expr(done) * step
        following = Iteration(analysis, 1, first.value)
        counts = (_iterations_inside(check, following) for check in checks)
        left = total - Expr(done) - 1
        unchecked = functools.reduce(lambda x, y: x.apply("arith.minui", y), counts, left)
        end = Expr(done) + unchecked + 1
        bounds = [first.value, stop.where(end == total, start + end * step).value, step.value]
        loop.move_before(create("scf.yield", [end.value, *loop.results]))
    for index, value in enumerate([*bounds, *carried]):
        loop.operands[index] = value

    with ir.InsertionPoint.at_block_begin(analysis.body):
        is_first = Expr(analysis.counter) == first
    inside = {check.load: list(queries.edges_of(check.load)) for check in checks}
    for check in checks:
        inside[check.load][check.axis] = "none"
    for load, edges in inside.items():
        with ir.InsertionPoint(load), at(load):
            _unchecked_unless(is_first, load, edges)


def _unchecked_unless(condition: Expr, load: ir.Operation, edges: Sequence[str]) -> None:
    def copy(edges: Sequence[str]) -> ir.Value:
        op = ops.retyped_copy(load, list(load.operands), [load.result.type])
        ops.set_attribute(op, "edges", edges)
        return op.result

    tile = ops.branch(condition, lambda: copy(queries.edges_of(load)), lambda: copy(edges))
    load.result.replace_all_uses_with(tile)
    erase(load)
