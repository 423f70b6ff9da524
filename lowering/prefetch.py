"""Start each trip's loads one trip early, so that the matrix instructions hide their latency.

    for k:                         tile = load(first k)
      tile = load(k)               for k:
      lds_store(tile)       =>       lds_store(tile)
      ...                            tile = load(k + step)    # guarded: nothing past the last trip
                                     ...

The new load follows the old tile's last use, so both can share their registers.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.bindings import at, body, children, erase, error_at, producer, replace, walk
from mxir.dialects.expr import Expr, create

_WRITES_MEMORY = ("mx.store", "memref.store", "llvm.store", "func.call")
_LOADS = ("mx.load", "mx.gather")
_RECOMPUTABLE = ("mx.guard", "memref.dim", "mx.iota", "mx.broadcast")


def prefetch(function: ir.Operation) -> None:
    # Inner loops first: rebuilding a loop moves what lies inside it.
    for loop in reversed(walk(function, "scf.for")):
        if ops.PREFETCH in loop.attributes:
            for store in walk(loop, *_WRITES_MEMORY):
                raise error_at(store, f"could write what a loop with {ops.PREFETCH} loads early")
            del loop.attributes[ops.PREFETCH]
            with at(loop):
                _pipeline(loop)


def _pipeline(loop: ir.Operation) -> None:
    old_body = children(body(loop))
    loads = [op for op in old_body if op.name in _LOADS and _is_predictable(op, body(loop))]
    if not loads:
        return
    start, stop, step, *initial = loop.operands

    def load_for(counter: Expr) -> list[ir.Value]:
        copies = {body(loop).arguments[0]: counter.value}
        is_trip = counter < Expr(stop)
        return [_early_copy(load, is_trip, copies, body(loop)) for load in loads]

    with ir.InsertionPoint(loop):
        place = children(loop.block).index(loop)
        first = load_for(Expr(start))
        prologue = children(loop.block)[place : children(loop.block).index(loop)]
        new_loop = ops.empty_loop(start, stop, step, [*initial, *first])
    for name in loop.attributes:
        new_loop.attributes[name] = loop.attributes[name]
    with ir.InsertionPoint(body(new_loop)):
        following = load_for(Expr(body(new_loop).arguments[0]) + Expr(step))
    early = children(body(new_loop))

    for op in old_body:
        body(new_loop).append(op)
    arguments = list(body(new_loop).arguments)
    for old, new in zip(body(loop).arguments, arguments, strict=False):
        old.replace_all_uses_with(new)
    for load, carried in zip(loads, arguments[-len(loads) :], strict=True):
        replace(load, [carried])
    *trip, old_yield = children(body(new_loop))
    with ir.InsertionPoint(old_yield):
        create("scf.yield", [*old_yield.operands, *following])
    erase(old_yield)

    stores = [op for op in trip if op.name == "mx.lds_store"]
    for op in reversed(early) if stores else ():
        op.move_after(stores[-1])
    replace(loop, list(new_loop.results)[: len(initial)])
    _hoist_above_dots(prologue)


def _defined_in(block: ir.Block, value: ir.Value) -> bool:
    op = producer(value)
    return (op.block if op else value.owner) == block


def _is_predictable(op: ir.Operation, trip: ir.Block) -> bool:
    """Whether `op`'s operands follow from the counter and from values outside the loop."""
    pending, seen = list(op.operands), {trip.arguments[0]}
    while pending:
        value = pending.pop()
        if value in seen or not _defined_in(trip, value):
            continue
        seen.add(value)
        source = producer(value)
        if not source or not (source.name in _RECOMPUTABLE or ops.is_elementwise(source)):
            return False
        pending += source.operands
    return True


def _early_copy(
    load: ir.Operation, is_trip: Expr, copies: dict[ir.Value, ir.Value], trip: ir.Block
) -> ir.Value:
    def needs_copy(value: ir.Value) -> bool:
        return value not in copies and _defined_in(trip, value)

    def copy(value: ir.Value) -> ir.Value:
        pending = [value]  # a chain of index arithmetic may be too long for recursion
        while pending:
            if needs_copy(last := pending.pop()) and (source := producer(last)):
                if missing := list(filter(needs_copy, source.operands)):
                    pending += [last, *reversed(missing)]
                    continue
                operands = [copies.get(operand, operand) for operand in source.operands]
                twin = ops.retyped_copy(source, operands, source.results.types)
                copies.update(zip(source.results, twin.results, strict=True))
        return copies.get(value, value)

    with at(load):
        array, *origin = map(copy, load.operands)
        operands = [ops.guard(array, is_trip), *origin]
        return ops.retyped_copy(load, operands, load.results.types).results[0]


def _hoist_above_dots(prologue: list[ir.Operation]) -> None:
    """Let dots that come just before the loop hide the first trip's loads."""
    siblings, first_dot = children(prologue[0].block), None
    needed, moving = {operand for op in prologue for operand in op.operands}, prologue[::-1]
    for op in reversed(siblings[: siblings.index(prologue[0])]):
        is_needed = any(result in needed for result in op.results)
        if op.name in ("mx.dot", "mx.scaled_dot", "mx.lds_load") and not is_needed:
            first_dot = op
        elif op.name not in _RECOMPUTABLE and not ops.is_elementwise(op):
            break
        elif is_needed:
            needed.update(op.operands)
            moving.append(op)
    for op in reversed(moving):
        if first_dot and first_dot.is_before_in_block(op):
            op.move_before(first_dot)
