"""Loops and branches. Their bodies are functions, which give one value or a tuple."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.tile.locations import located
from mxir.tile.values import Value, flag, scalar

Carried = Any
"""A value or a number, or a tuple of them."""


@located
def loop(
    start: Value | int,
    stop: Value | int,
    step: Value | int,
    trip: Callable[[Value, Carried], Carried],
    initial: Carried = (),
    *,
    prefetch: bool = False,
    lds_buffers: int = 1,
    ping_pong: bool = False,
) -> Carried:
    """`for i in range(start, stop, step): carried = trip(i, carried)`, for a positive step.

    `trip` builds one iteration. With `prefetch` the loop is software-pipelined: its loads run
    ahead, into so many `lds_buffers` for each operand of a dot.
    """
    if isinstance(step, int) and step < 1:
        raise Error(f"the step of a loop must be positive, not {step}")
    if (lds_buffers != 1 or ping_pong) and not prefetch:
        raise Error("lds_buffers and ping_pong say how a loop prefetches; give it prefetch=True")
    _require_functions(trip)

    def iteration(counter: Expr, values: list[ir.Value]) -> list[ir.Value]:
        return _like(trip(Value(counter.value), _shaped_as(initial, values)), values)

    first = [scalar(x).value for x in _each(initial)]
    options = prefetch, lds_buffers, ping_pong
    return _shaped_as(initial, ops.loop(start, stop, step, first, iteration, *options))


@located
def while_loop(
    condition: Callable[[Carried], Value], body: Callable[[Carried], Carried], initial: Carried = ()
) -> Carried:
    """`while condition(carried): carried = body(carried)`."""
    _require_functions(condition, body)
    results = ops.while_loop(
        [scalar(x).value for x in _each(initial)],
        lambda values: _decision(condition(_shaped_as(initial, values))),
        lambda values: _like(body(_shaped_as(initial, values)), values),
    )
    return _shaped_as(initial, results)


@located
def when(
    condition: Value, then: Callable[[], Carried], otherwise: Callable[[], Carried] | None = None
) -> Carried:
    """Run the ops that `then` makes where the scalar `condition` holds, else those of `otherwise`.

    With both, it gives the values of the one that ran.
    """
    _require_functions(then, *([] if otherwise is None else [otherwise]))
    sides = ops.Branches(_decision(condition))
    with sides.then:
        first = then()
    if otherwise is None:
        sides.finish([], None)
        return None
    with sides.otherwise:
        second = otherwise()
    # A number takes its type from the other side, and an open encoding from a given one.
    pairs = zip(_each(first), [*_each(second), *_each(first)], strict=False)
    with sides.then:
        models = [scalar(max(pair, key=_definiteness)).value for pair in pairs]
        results = _like(first, models)
    with sides.otherwise:
        others = _like(second, models)
    chosen = sides.finish(results, others)
    return None if first is None else _shaped_as(first, chosen)


def _require_functions(*bodies: object) -> None:
    for body in (x for x in bodies if not callable(x)):
        raise Error(f"expected a function that makes the ops, such as a lambda, not {body!r}")


def _definiteness(x: object) -> tuple[bool, ...]:
    return isinstance(x, Value), isinstance(x, Value) and bool(x.encoding), isinstance(x, float)


def _decision(condition: Value) -> Value:
    if (value := flag(condition)).shape:
        raise Error(f"can branch only on a scalar, not on {value!r}; reduce it, or use where")
    return value


def _each(carried: Carried) -> Sequence[Any]:
    return () if carried is None else carried if isinstance(carried, tuple | list) else [carried]


def _shaped_as(model: Carried, values: Sequence[ir.Value]) -> Carried:
    return tuple(map(Value, values)) if _each(model) is model or not values else Value(values[0])


def _like(carried: Carried, models: Sequence[ir.Value]) -> list[ir.Value]:
    """What a body gives, in the types that it must have. With no models, it is ignored."""
    if len(given := _each(carried) if models else ()) != len(models):
        count = f"{len(models)} value{'s' * (len(models) > 1)}"
        raise Error(f"the body must return {count}, not {len(given)}")
    values = []
    for x, model in zip(given, map(Value, models), strict=True):
        value = x if isinstance(x, Value) else Value.of(model.type, x)
        if {value.element, model.element} == {"index", "i32"}:
            value = value.astype(model.element)
        if (value := Value(ops.conform(value.value, model.type))).type != model.type:
            raise Error(f"the body must return a {model!r}, not a {value!r}")
        values.append(value.value)
    return values
