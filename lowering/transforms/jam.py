"""Unroll-and-jam: code is repeated for other inputs, and what they do not affect is shared.

    b = mx.load(k, column)                    b  = mx.load(k, column)
    a = mx.load(row, k)             =>        a  = mx.load(row, k);  a2 = mx.load(row2, k)
    c = mx.dot(a, b, c)                       c  = mx.dot(a, b, c);  c2 = mx.dot(a2, b, c2)

Each copy directly follows its original, so a shared value lives no longer than it did.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

from mlir import ir

from mxir.dialects.support.bindings import children, replace, walk


def unroll_and_jam(
    build: Callable[[], Sequence[ir.Value]], inputs: Sequence[Sequence[ir.Value]]
) -> list[list[ir.Value]]:
    """Build ops that use `inputs[0]` and write no memory, and give their results for each of
    `inputs`. An op gets one copy for each other combination of operands."""
    block = ir.InsertionPoint.current.block
    earlier = set(children(block))
    results = build()
    mappings = [dict(zip(inputs[0], own, strict=True)) for own in inputs]
    for op in [op for op in children(block) if op not in earlier] if inputs[1:] else ():
        used = [operand for inner in walk(op) for operand in inner.operands]
        copies, last = {tuple(used): op}, op
        for mapping in mappings[1:]:
            operands = tuple(mapping.get(x, x) for x in used)
            if operands not in copies:
                copies[operands] = last = _copy_after(last, op, mapping)
            mapping.update(zip(op.results, copies[operands].results, strict=True))
    return [[mapping.get(x, x) for x in results] for mapping in mappings]


def jam(builds: Sequence[Callable[[], Sequence[ir.Value]]]) -> list[list[ir.Value]]:
    """Build several runs of ops that write no memory, interleave them, and give their results.

    An op that repeats the first run's at the same place is dropped.
    """
    block = ir.InsertionPoint.current.block
    results, runs = [], []
    for build in builds:
        earlier = set(children(block))
        results.append(list(build()))
        runs.append([op for op in children(block) if op not in earlier])
    shared: dict[ir.Value, ir.Value] = {}
    for first, *others in zip(*runs, strict=False):
        last = first
        for op in others:
            if _repeats(op, first):
                shared.update(zip(op.results, first.results, strict=True))
                replace(op, list(first.results))
            else:
                op.move_after(last)
                last = op
    return [[shared.get(x, x) for x in values] for values in results]


def _repeats(op: ir.Operation, original: ir.Operation) -> bool:
    inner: dict[ir.Value, ir.Value] = {}
    for x, y in zip_longest(walk(op), walk(original)):
        if x is None or y is None or _form(x) != _form(y):
            return False
        if [inner.get(operand, operand) for operand in x.operands] != list(y.operands):
            return False
        inner.update(zip(x.results, y.results, strict=True))
    return True


def _form(op: ir.Operation) -> object:
    return op.name, {name: op.attributes[name] for name in op.attributes}, list(op.results.types)


def _copy_after(
    place: ir.Operation, op: ir.Operation, mapping: dict[ir.Value, ir.Value]
) -> ir.Operation:
    copy = op.clone(ir.InsertionPoint.after(place)).operation
    for inner in walk(copy):
        for number, operand in enumerate(inner.operands):
            inner.operands[number] = mapping.get(operand, operand)
    return copy
