"""Scalars and tiles, and what can be computed from them by element."""

from __future__ import annotations

import contextlib
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, is_tensor, tile_type, to_type
from mxir.dialects.elements import I32, element_named
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, emit, scalar_type
from mxir.dialects.layouts.encodings import Distributed
from mxir.dialects.layouts.layout import is_power_of_two, log2
from mxir.dialects.support.bindings import children, mlir_context, owner, walk
from mxir.dialects.types import MAX_SIZE, TileType, shape_text
from mxir.tile.locations import located
from mxir.tile.ownership import Owned

_FASTMATH_FLAGS = ("afn", "arcp", "contract", "fast", "ninf", "nnan", "nsz", "reassoc")
# On an i1 these would wrap, or take true for -1.
_COUNTING = ("addi", "subi", "minsi", "maxsi", "<", ">")


class Value(Expr):
    """A scalar or a tile. Operators work by element, and stretch their operands as NumPy's do."""

    value = Owned[ir.Value]()
    __iter__ = None
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to it

    def __init__(self, value: ir.Value) -> None:
        # A debugger may show it after its op is gone. Types outlive ops.
        self.value, self._type = value, value.type

    @property
    def type(self) -> ir.Type:
        return self._type

    @property
    def shape(self) -> tuple[int, ...]:
        return tile_type(self.type).shape if is_tensor(self.type) else ()

    @property
    def element(self) -> str:
        return str(scalar_type(self.type))

    @property
    def encoding(self) -> Distributed | None:
        """`None` for a scalar, and for a tile whose encoding the compiler will choose."""
        return tile_type(self.type).encoding if self.shape else None

    def __repr__(self) -> str:
        with mlir_context():
            encoding = f", encoding={self.encoding!r}" if self.shape else ""
            return f"Value(shape={self.shape}, element={self.element!r}{encoding})"

    @located
    def __bool__(self) -> bool:
        raise Error(
            f"Python cannot branch on {self!r}, which only the kernel will know; use tile.when "
            "or .where for if, & | ~ for and, or and not, and .minimum or .maximum"
        )

    @located
    def __index__(self) -> int:
        raise Error(
            f"Python needs a number in place of {self!r}, which only the kernel will know; "
            "use tile.loop for a range"
        )

    @located
    def __floordiv__(self, other: Expr | int) -> Value:
        """As in Python, also for an index: a user's may be negative."""
        if (shift := self._shift_for(other)) is not None:
            return self._arith("shrsi -", shift, neutral=0)
        return self._arith("floordivsi -", other)

    @located
    def __mod__(self, other: Expr | int) -> Value:
        if (shift := self._shift_for(other)) is not None:
            return self & (1 << shift) - 1
        return self - self // other * other

    def _shift_for(self, divisor: object) -> int | None:
        """LLVM takes ten instructions to round down a quotient that one shift gives."""
        is_wide = self.element in ("index", "i32", "i64")
        if (
            is_wide
            and isinstance(divisor, int)
            and divisor <= MAX_SIZE
            and is_power_of_two(divisor)
        ):
            return log2(divisor)
        return None

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.apply("math.absf" if self.is_float else "math.absi")

    @located
    def apply(self, name: str, *others: Expr | float) -> Value:
        # MLIR ends the process if it is asked for an op of no dialect.
        if not isinstance(name, str) or not self.type.context.is_registered_operation(name):
            raise Error(f"there is no op {name!r}; name one in full, such as 'math.erf'")
        return super().apply(name, *others)

    @located
    def _arith(
        self, names: str, other: Expr | float, neutral: int | None = None, swap: bool = False
    ) -> Value:
        first, second = _for_operator(names, self, other)
        return Expr._arith(first, names, second, neutral, swap)

    @located
    def _compare(self, predicate: str, other: Expr | float) -> Value:
        first, second = _for_operator(predicate, self, other)
        return Expr._compare(first, predicate, second)

    def operands(self, *others: Expr | float) -> list[ir.Value]:
        given = [self, *(Value(x.value) for x in others if isinstance(x, Expr))]
        shape, encoding = _common_shape(given), _common_encoding(given)
        # An index goes with any integer, and no tile holds one.
        integers = (x.element for x in given if not x.is_float and x.element not in ("index", "i1"))
        index = next(integers, "i32" if shape else "index")
        own = index if self.element == "index" else self.element

        def operand(x: Expr | float) -> Value:
            if not isinstance(x, Expr):
                return full(shape, x, own, encoding) if shape else Value.of(own, x)
            x = Value(x.value)
            x = x.astype(index) if x.element == "index" else x
            return stretched(x, shape, encoding) if shape else x

        return [operand(x).value for x in (self, *others)]

    @located
    def where(self, condition: Expr, otherwise: Expr | float, *, rarely: bool = False) -> Value:
        """This value where `condition` holds, else `otherwise`.

        With `rarely`, a wave that chooses no element of this tile skips computing it.
        """
        _require_one_element(self, otherwise)
        chosen, other, mask = map(Value, self.operands(otherwise, flag(condition)))
        result = Expr.where(chosen, mask, other)
        if rarely:
            owner(result.value).attributes[ops.RARE] = ir.UnitAttr.get()
        return result

    @located
    def astype(self, element: str) -> Value:
        """Floats round to nearest even, or towards zero into integers; integers wrap."""
        if not isinstance(element, str):  # NumPy's int64 would compare equal to "i8"
            raise Error(f"name an element type with a string such as 'f32', not {element!r}")
        if element == self.element:
            return self
        value = self.cast("arith.index_cast", I32) if self.element == "index" else self
        if element == "index":
            return Value(ops.index(ops.convert(value, I32)))
        return Value(ops.convert(value, element_named(element)).value)

    @located
    def bitcast(self, element: str) -> Value:
        """The same bits, as another type of their width."""
        wanted = element_named(element)
        if wanted.bits != element_of(self.type).bits:
            raise Error(f"{self.element} and {wanted} differ in width")
        return self.cast("tensor.bitcast" if self.shape else "arith.bitcast", wanted)

    @located
    def convert(self, encoding: Distributed | None) -> Value:
        """The same tile, held as `encoding` says."""
        return Value(ops.convert_layout(held(self), encoding, tile_shape(self.shape, encoding)))

    @located
    def reduce(self, axis: int | None = None, kind: str = "add") -> Value:
        """Combine along `axis`, which stays with length 1, or all elements into a scalar.

        `kind` is add, mul, min, max, minnum or maxnum. A mask counts as i32.
        """
        rank = len(self.shape)
        if axis is not None and axis not in range(-rank, rank):
            raise Error(f"a tile of the shape {self.shape} has no axis {axis!r}")
        tile = held(_counted(self))
        if axis is not None:
            return Value(ops.reduce(tile, axis % rank, kind))
        for each in reversed(range(rank)):
            tile = ops.reduce(tile, each, kind)
        return Value(tile)[(0,) * rank]

    @property
    @located
    def T(self) -> Value:  # noqa: N802
        """With its last two axes exchanged."""
        if len(self.shape) < 2:
            raise Error(f"{self!r} has no two axes to exchange")
        return Value(ops.transpose(self.value))

    @located
    def __getitem__(self, key: int | slice | tuple[int | slice | None, ...] | None) -> Value:
        """A part, as in NumPy, with constant bounds. It must start at a multiple of its length."""
        tile, keys = held(self), key if isinstance(key, tuple) else (key,)
        if (missing := len(self.shape) - sum(x is not None for x in keys)) < 0:
            raise Error(f"{self!r} has only {len(self.shape)} axes")
        keys += (slice(None),) * missing
        parts = list(map(_part, (x for x in keys if x is not None), self.shape))
        if (sizes := tuple(map(len, parts))) != self.shape:
            tile = ops.convert_part(tile, self.encoding, sizes, [part.start for part in parts])
        lengths = iter(sizes)
        axes = [(x, 1 if x is None else next(lengths)) for x in keys]
        shape = tuple(length for x, length in axes if x is None or isinstance(x, slice))
        if not shape:
            zeros = [ops.index(0)] * len(sizes)
            return Value(emit("tensor.extract", [tile, *zeros], scalar_type(self.type)))
        return Value(tile if shape == sizes else ops.convert_layout(tile, None, shape))


def _counted(x: Value) -> Value:
    return x.astype("i32") if x.element == "i1" else x


def _for_operator(name: str, first: Value, second: Expr | float) -> tuple[Value, Expr | float]:
    if name.startswith(_COUNTING):
        first, second = _counted(first), _counted(second) if isinstance(second, Value) else second
    _require_one_element(first, second)
    if first.element.startswith("ui"):
        raise Error(f"operators take no unsigned type; convert {first!r} with astype")
    if name.startswith("- ") and not first.is_float:
        raise Error(f"/ needs floats, not {first!r}; use //, or convert it with astype")
    return first, second


def _require_one_element(first: Value, second: object) -> None:
    """An index goes with any integer."""
    if not isinstance(second, Value) or first.element == second.element:
        return
    if first.is_float or second.is_float or "index" not in (first.element, second.element):
        raise Error(f"needs one element type in {first!r} and {second!r}; convert one with astype")


def _part(key: int | slice, size: int) -> range:
    try:
        taken = range(size)[key]
    except (IndexError, TypeError, ValueError, Error):
        raise Error(f"a tile's axis of {size} takes constants within it, not {key!r}") from None
    part = range(taken, taken + 1) if isinstance(taken, int) else taken
    if part.step != 1 or not is_power_of_two(len(part)) or part.start % len(part):
        raise Error(
            f"a part of a tile is a run of 2^n that starts at a multiple of 2^n, not {key!r}"
        )
    return part


def _common_shape(values: Sequence[Value]) -> tuple[int, ...]:
    axes = itertools.zip_longest(*(x.shape[::-1] for x in values), fillvalue=1)
    return tuple(map(max, axes))[::-1]


def _common_encoding(values: Sequence[Value]) -> Distributed | None:
    rank = max(len(x.shape) for x in values)
    encoded = [x for x in values if x.encoding and len(x.shape) == rank]
    for first, other in itertools.pairwise(encoded):
        if other.encoding != first.encoding:
            raise Error(f"needs the same encoding on {first!r} and {other!r}; convert one of them")
    return encoded[0].encoding if encoded else None


def tile_shape(shape: Sequence[int] | int, encoding: object = None) -> tuple[int, ...]:
    """As the user gave it, with the encoding that goes with it. A number stands for one axis."""
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise Error(f"the shape of a tile must hold Python's integers, not {shape!r}")
    if not isinstance(encoding, Distributed | None):
        raise Error(f"expected an encoding, such as tile.Blocked(...), not {encoding!r}")
    return tuple(map(int, sizes))


def stretched(x: Value, shape: tuple[int, ...], encoding: Distributed | None) -> Value:
    """A scalar or a tile as one of this shape. An open encoding gives way to a given one."""
    if x.element == "index":
        x = x.astype("i32")
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if len(x.shape) > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise Error(f"cannot stretch a {shape_text(x.shape)} tile to {shape_text(shape)}")
    wanted = TileType(shape, element_of(x.type), encoding)
    if not x.shape:
        return Value(ops.broadcast(x.value, wanted))
    value = ops.conform(x[(None,) * (len(shape) - len(x.shape))].value, to_type(wanted))
    result = replace(tile_type(value.type), shape=shape)
    return Value(value if value.type == to_type(result) else ops.broadcast(value, result))


def held(tile: object) -> ir.Value:
    if not isinstance(tile, Value) or not tile.shape:
        raise Error(f"expected a tile, as an array's load or tile.full gives, not {tile!r}")
    return tile.value


def scalar(number: Any) -> Value:
    """A value as it is. Python's numbers are i1, i32 and f32."""
    if isinstance(number, Value):
        return number
    if isinstance(number, numbers.Integral):
        return Value.of("i1" if isinstance(number, bool) else "i32", int(number))
    return Value.of("f32", number)


def flag(condition: object) -> Value:
    if (value := scalar(condition)).element != "i1":
        raise Error(f"expected a condition, such as a comparison gives, not {value!r}")
    return value


@located
def workgroup_id(axis: int = 0) -> Value:
    if axis not in (0, 1, 2):
        raise Error(f"a grid has the axes 0, 1 and 2, not {axis}")
    return Value(ops.grid_id("gpu.block_id", "xyz"[axis]).value)


@located
def thread_id() -> Value:
    """The lane's number in its workgroup. Branching on it splits a tile's lanes."""
    return Value(ops.grid_id("gpu.thread_id", "x").value)


@located
def full(
    shape: Sequence[int], number: Value | float, element: str, encoding: Distributed | None = None
) -> Value:
    shape = tile_shape(shape, encoding)
    if isinstance(number, Value):
        return stretched(number.astype(element), shape, encoding)
    return Value.of(to_type(TileType(shape, element_named(element), encoding)), number)


@located
def iota(shape: Sequence[int], axis: int, encoding: Distributed | None = None) -> Value:
    """Each element's index along `axis`, as i32."""
    shape = tile_shape(shape, encoding)
    if axis not in range(-len(shape), len(shape)):
        raise Error(f"a tile of the shape {shape} has no axis {axis!r}")
    return Value(ops.iota(shape, encoding, axis % len(shape)).value)


@located
def fastmath(*flags: str) -> contextlib.AbstractContextManager[None]:
    """Give LLVM's flags to the float ops made in a `with` block, unless an inner one has.

    Those by default, afn, arcp and contract, cost some accuracy but keep infinities and NaNs.
    """
    if unknown := [x for x in flags if x not in _FASTMATH_FLAGS]:
        raise Error(f"{unknown[0]!r} is no fastmath flag; choose from {', '.join(_FASTMATH_FLAGS)}")
    return _marking(",".join(flags or _FASTMATH_FLAGS[:3]))


@contextlib.contextmanager
def _marking(flags: str) -> Iterator[None]:
    block = ir.InsertionPoint.current.block
    start = len(block.operations)
    yield
    none, wanted = (ir.Attribute.parse(f"#arith.fastmath<{x}>") for x in ("none", flags))
    for op in (inner for outer in children(block)[start:] for inner in walk(outer)):
        if "fastmath" in op.attributes and op.attributes["fastmath"] == none:
            op.attributes["fastmath"] = wanted
