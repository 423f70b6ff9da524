"""Write a tile kernel in Python. The function runs once, and each call in it adds an op.

    BLOCKED = tile.Blocked(per_lane=(1, 4), lanes=(4, 8), waves=(4, 1), order=(1, 0))

    @tile.kernel(x=tile.matrix("f32"), y=tile.matrix("f32"))
    def double(x: tile.Array, y: tile.Array) -> None:
        origin = (tile.workgroup_id(0) * 16, tile.workgroup_id(1) * 32)
        y.store(2 * x.load(origin, (16, 32), BLOCKED), origin)

    mxir.launch(mxir.compile(double, target="gfx1201"), (2, 2), x, y)

Errors and the simulator's findings name the line of Python that made the op.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ParamSpec, TypeVar

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, is_tensor, lds_type, tile_type, to_type
from mxir.dialects.elements import element_named
from mxir.dialects.errors import Diagnostic, Error, IRError
from mxir.dialects.expr import Expr, constant, create
from mxir.dialects.layouts.encodings import (
    Blocked,
    Distributed,
    DotOperand,
    Mfma,
    Mma,
    Shared,
    Wmma,
)
from mxir.dialects.support.bindings import diagnosed, mlir_context, position_of
from mxir.dialects.support.text import print_module
from mxir.dialects.types import ArrayType, Global, LdsType, TileType
from mxir.dialects.verify import verify

__all__ = [
    "Array",
    "Blocked",
    "Buffer",
    "DotOperand",
    "Mfma",
    "Mma",
    "Shared",
    "Source",
    "Value",
    "Wmma",
    "array",
    "barrier",
    "dot",
    "full",
    "iota",
    "kernel",
    "loop",
    "matrix",
    "thread_id",
    "when",
    "workgroup_id",
]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Carried = TypeVar("Carried", "Value", "tuple[Value, ...]")

_PACKAGE = str(Path(__file__).parent)


def _located(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Give the ops that `build` makes, and its errors, the place of the user's call."""

    @functools.wraps(build)
    def located(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if ir.Context.current is None:
            raise Error(f"{build.__name__} works only inside a function under @tile.kernel")
        frame = inspect.currentframe()
        while frame and frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        assert frame is not None
        location = ir.Location.file(frame.f_code.co_filename, frame.f_lineno, 1)
        with location:
            try:
                return build(*arguments, **keywords)
            except IRError:
                raise
            except Error as error:
                raise IRError([Diagnostic(str(error), position_of(location))]) from None

    return located


class Value(Expr):
    """A scalar or a tile. Operators work by element, and stretch scalars and axes of length 1."""

    __slots__ = ()

    _arith = _located(Expr._arith)
    _compare = _located(Expr._compare)
    apply = _located(Expr.apply)

    @property
    def shape(self) -> tuple[int, ...]:
        return tile_type(self.type).shape if is_tensor(self.type) else ()

    def operands(self, *others: Expr | float) -> list[ir.Value]:
        values = [self, *(Value(other.value) for other in others if isinstance(other, Expr))]
        tiles = [value for value in values if value.shape]
        if not tiles:
            return super().operands(*others)
        shape = tuple(map(max, zip(*(tile.shape for tile in tiles), strict=False)))
        first = next((tile for tile in tiles if tile_type(tile.type).encoding), tiles[0])
        common = replace(
            tile_type(tiles[0].type), shape=shape, encoding=tile_type(first.type).encoding
        )

        def stretched(x: Expr | float) -> ir.Value:
            if not isinstance(x, Expr):
                return constant(to_type(common), x)
            x = Expr(ops.conform(x.value, first.type))
            own = (
                tile_type(x.type)
                if is_tensor(x.type)
                else replace(common, element=element_of(x.type))
            )
            result = to_type(replace(own, shape=shape))
            return x.value if x.type == result else ops.broadcast(x.value, result)

        return [stretched(x) for x in (self, *others)]

    @_located
    def where(self, condition: Expr, otherwise: Expr | float) -> Value:
        """This value where `condition` holds, else `otherwise`."""
        chosen, other, mask = map(Value, self.operands(otherwise, condition))
        return Expr.where(chosen, mask, other)

    @_located
    def astype(self, element: str) -> Value:
        """Floats round to nearest even, or towards zero into integers; integers wrap."""
        value = (
            self.cast("arith.index_cast", "i32") if isinstance(self.type, ir.IndexType) else self
        )
        if element == "index":
            return Value(ops.convert(value, element_named("i32")).value).cast(
                "arith.index_cast", element
            )
        return Value(ops.convert(value, element_named(element)).value)

    @_located
    def convert(self, encoding: Distributed) -> Value:
        """The same tile, held as `encoding` says."""
        return Value(ops.convert_layout(self.value, encoding))

    @_located
    def reduce(self, axis: int, kind: str = "add") -> Value:
        """Combine along `axis`, which stays with length 1. `kind` is add, mul, min or max."""
        if not -len(self.shape) <= axis < len(self.shape):
            raise Error(f"a tile of the shape {self.shape} has no axis {axis}")
        return Value(ops.reduce(self.value, axis % len(self.shape), kind))


def _held(tile: object) -> ir.Value:
    if not isinstance(tile, Value) or not tile.shape:
        raise Error(f"expected a tile, not {tile!r}; tile.full makes one from a scalar")
    return tile.value


@dataclass(frozen=True)
class Array:
    """An argument of the kernel that lies in memory."""

    _value: ir.Value

    @_located
    def size(self, axis: int) -> Value:
        return Value(ops.size(self._value, axis).value)

    @_located
    def load(
        self,
        origin: Sequence[Value | int],
        shape: Sequence[int],
        encoding: Distributed | None = None,
        edges: Sequence[str] | None = None,
    ) -> Value:
        """The tile that starts at `origin`. What lies past the end is zero by default.

        An origin below zero puts all of the tile outside.
        """
        return Value(ops.load(self._value, origin, tuple(shape), encoding, edges))

    @_located
    def store(self, tile: Value, origin: Sequence[Value | int]) -> None:
        """What lies outside the array is dropped."""
        ops.store(_held(tile), self._value, origin)


class Buffer:
    """A tile in LDS."""

    @_located
    def __init__(self, shape: Sequence[int], element: str, encoding: Shared) -> None:
        self._value = ops.lds_alloc(LdsType(tuple(shape), element_named(element), encoding))

    @_located
    def load(
        self,
        encoding: Distributed | None = None,
        shape: Sequence[int] | None = None,
        at: Sequence[int] | None = None,
    ) -> Value:
        """All of the buffer, or the part of that `shape` which starts `at` a multiple of it."""
        buffer = lds_type(self._value.type)
        tile = TileType(tuple(shape or buffer.shape), buffer.element, encoding)
        return Value(ops.lds_load(self._value, tile, at))

    @_located
    def store(self, tile: Value, at: Sequence[int] | None = None) -> None:
        ops.lds_store(_held(tile), self._value, at)


def array(
    element: str,
    shape: Sequence[int | None],
    strides: Sequence[int | None],
    *,
    align: int = 1,
    multiple: int = 1,
    compact: bool = False,
) -> ArrayType:
    """The type of an argument. `None` leaves a size or a stride, in elements, open until launch."""
    if len(shape) != len(strides):
        raise Error(f"an array of {len(shape)} axes needs {len(shape)} strides, not {len(strides)}")
    promises = Global(align, multiple, compact)
    return ArrayType(tuple(shape), element_named(element), tuple(strides), promises)


def matrix(
    element: str, *, column_major: bool = False, align: int = 1, multiple: int = 1
) -> ArrayType:
    """A matrix of any size under 2 GiB, with contiguous rows or columns."""
    strides = (1, None) if column_major else (None, 1)
    return array(element, (None, None), strides, align=align, multiple=multiple, compact=True)


@_located
def workgroup_id(axis: int = 0) -> Value:
    if axis not in (0, 1, 2):
        raise Error(f"a grid has the axes 0, 1 and 2, not {axis}")
    return Value(ops.grid_id("gpu.block_id", "xyz"[axis]).value)


@_located
def thread_id() -> Value:
    """The lane's number in its workgroup. Branching on it splits a tile's lanes."""
    return Value(ops.grid_id("gpu.thread_id", "x").value)


@_located
def full(
    shape: Sequence[int], number: Value | float, element: str, encoding: Distributed | None = None
) -> Value:
    type_ = to_type(TileType(tuple(shape), element_named(element), encoding))
    return Value(
        ops.broadcast(number.value, type_) if isinstance(number, Value) else constant(type_, number)
    )


@_located
def iota(shape: Sequence[int], axis: int, encoding: Distributed | None = None) -> Value:
    """Each element's index along `axis`, as i32."""
    if not -len(shape) <= axis < len(shape):
        raise Error(f"a tile of the shape {tuple(shape)} has no axis {axis}")
    return Value(ops.iota(tuple(shape), encoding, axis % len(shape)).value)


@_located
def dot(a: Value, b: Value, c: Value) -> Value:
    """`a @ b + c`, where `c` is the accumulator."""
    return Value(ops.dot(_held(a), _held(b), _held(c)))


@_located
def barrier() -> None:
    ops.barrier()


@_located
def loop(
    start: Value | int,
    stop: Value | int,
    step: Value | int,
    trip: Callable[[Value, Carried], Carried],
    initial: Carried,
    *,
    prefetch: bool = False,
) -> Carried:
    """`for i in range(start, stop, step): carried = trip(i, carried)`, for a positive step.

    `trip` builds one iteration. With `prefetch` the loop is software-pipelined.
    """

    def wrapped(values: Sequence[ir.Value]) -> Carried:
        return Value(values[0]) if isinstance(initial, Value) else tuple(map(Value, values))

    def unwrapped(carried: Carried) -> list[ir.Value]:
        return [carried.value] if isinstance(carried, Value) else [x.value for x in carried or ()]

    def body(counter: Expr, values: list[ir.Value]) -> list[ir.Value]:
        results = unwrapped(trip(Value(counter.value), wrapped(values)))
        return [*map(ops.conform, results, (x.type for x in values)), *results[len(values) :]]

    return wrapped(ops.loop(start, stop, step, unwrapped(initial), body, prefetch))


@_located
def when(condition: Value, then: Callable[[], object]) -> None:
    """Run the ops that `then` makes only where the scalar `condition` holds."""

    def body() -> None:
        then()

    ops.when(condition, body)


@dataclass(frozen=True)
class Source:
    """A kernel's IR, for `mxir.compile`."""

    mlir: str


def kernel(**parameters: ArrayType | str) -> Callable[[Callable[..., None]], Source]:
    """Name a type for each parameter: `array(...)`, `matrix(...)`, an element's, or "index"."""

    def trace(function: Callable[..., None]) -> Source:
        names = list(inspect.signature(function).parameters)
        if set(names) != set(parameters):
            raise Error(
                f"{function.__name__} takes {names}, but types are given for {list(parameters)}"
            )
        types = {
            name: element_named(x) if isinstance(x := parameters[name], str) and x != "index" else x
            for name in names
        }
        code = function.__code__
        with mlir_context(), ir.Location.file(code.co_filename, code.co_firstlineno, 1):
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                _, entry = ops.kernel_function(function.__name__, types)
            with ir.InsertionPoint(entry):
                function(
                    *(
                        Array(x) if isinstance(x.type, ir.MemRefType) else Value(x)
                        for x in entry.arguments
                    )
                )
                create("func.return")
            with diagnosed():
                module.operation.verify()
            verify(module.operation)
            return Source(print_module(module.operation, locations=True))

    return trace
