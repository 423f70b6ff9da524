"""Arrays in memory, views of them, and buffers in LDS."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any, TypeGuard

import mlir.dialects.arith as arith
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, lds_type, shape_of, to_type
from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error
from mxir.dialects.expr import create, emit
from mxir.dialects.layouts.encodings import Distributed, Shared
from mxir.dialects.types import ArrayType, Global, LdsType, TileType
from mxir.tile.locations import located
from mxir.tile.ownership import Owned
from mxir.tile.values import Value, flag, held, iota, stretched, tile_shape

Index = Value | int
Key = Index | slice | tuple[Index | slice, ...]


class Array:
    """An argument of the kernel that lies in memory, or a view of one.

    A tile lies along the array's last axes, from an `origin` with an index for each axis. In place
    of either of the last two indices may stand a tile of them, to gather or scatter.
    """

    __iter__ = None
    _value = Owned[ir.Value]()

    def __init__(
        self, value: ir.Value, sizes: Sequence[Value] = (), is_there: Value | None = None
    ) -> None:
        """A view knows its `sizes`, and whether the indices that made it lie inside."""
        self._value, self._sizes, self._is_there = value, sizes, is_there
        self._shape, self.element = shape_of(value.type), element_of(value.type).name
        self._rank = len(self._shape)

    def __repr__(self) -> str:
        return f"Array(shape={self._shape}, element={self.element!r})"

    @located
    def size(self, axis: int) -> Value:
        if axis not in range(-self._rank, self._rank):
            raise Error(f"{self!r} has no axis {axis!r}")
        size = self._size(axis)
        return size if self._is_there is None else size.where(self._is_there, 0)

    def _size(self, axis: int) -> Value:
        return self._sizes[axis] if self._sizes else Value(ops.size(self._value, axis).value)

    @located
    def load(
        self,
        origin: Sequence[Index],
        shape: Sequence[int],
        encoding: Distributed | None = None,
        edges: Sequence[str] | None = None,
        *,
        mask: Value | None = None,
        fill: Value | float | None = None,
    ) -> Value:
        """The tile at `origin`, with `fill` or zero outside the array and where `mask` is false.

        An origin below zero puts all of the tile outside.
        """
        origin, shape = self._origin(origin), tile_shape(shape, encoding)
        place = _Place(self, origin, shape, encoding)
        array = place.masked(mask)
        if place.rows is None:
            loaded = ops.load(array, origin, place.shape, encoding, edges)
        elif place.is_by_element:
            if edges is not None:
                raise Error("a gather of single elements checks each, so it takes no edges")
            loaded = ops.gather(array, place.rows, place.columns, place.batch)
        else:
            loaded = ops.gather_rows(array, place.rows, place.columns, shape[1], place.batch, edges)
        if fill is None:
            return Value(loaded)
        is_inside = place.is_inside()
        return Value(loaded).where(is_inside if mask is None else is_inside & mask, fill)

    @located
    def store(self, tile: Value, origin: Sequence[Index], *, mask: Value | None = None) -> None:
        """What lies outside the array, or where `mask` is false, is dropped."""
        held(tile)
        self._write(self._converted(tile), self._origin(origin), mask)

    @located
    def atomic_add(
        self, value: Value | float, origin: Sequence[Index], *, mask: Value | None = None
    ) -> Value:
        """As `store`, also of a scalar. Gives what was there, or zero where it is dropped."""
        return self._update("add", value, origin, mask)

    @located
    def atomic_min(
        self, value: Value | float, origin: Sequence[Index], *, mask: Value | None = None
    ) -> Value:
        return self._update("min", value, origin, mask)

    @located
    def atomic_max(
        self, value: Value | float, origin: Sequence[Index], *, mask: Value | None = None
    ) -> Value:
        return self._update("max", value, origin, mask)

    def _update(
        self, kind: str, number: Value | float, origin: Sequence[Index], mask: Value | None
    ) -> Value:
        value, origin = self._converted(number), self._origin(origin)
        for indices in (x for x in origin if _is_tile(x) and not value.shape):
            value = stretched(value, indices.shape, indices.encoding)
        if value.shape:
            return Value(self._write(value, origin, mask, kind).result)
        array = self._value if mask is None else ops.guard(self._value, _scalar_flag(mask))
        operands = [value.value, array, *map(ops.index, origin)]
        code = arith.AtomicRMWKind[ops.ATOMICS[kind][value.is_float]]
        return Value(emit("memref.atomic_rmw", operands, value.type, kind=int(code)))

    def _write(
        self, tile: Value, origin: Sequence[Index], mask: Value | None, atomic: str | None = None
    ) -> ir.Operation:
        place = _Place(self, origin, tile.shape, tile.encoding)
        array = place.masked(mask)
        if place.rows is None:
            return ops.store(tile.value, array, origin, atomic)
        return ops.scatter(tile.value, array, place.rows, place.columns, place.batch, atomic)

    def _converted(self, number: Value | float) -> Value:
        """Floats are rounded to an array of floats, and integers wrap into one of integers."""
        value = Value.of(self.element, number)
        if value.is_float != element_named(self.element).is_float:
            raise Error(f"cannot store {value!r} in {self!r}; convert it with astype")
        return value.astype(self.element)

    def _origin(self, origin: Sequence[Index] | Index) -> Sequence[Index]:
        """A vector's only index may stand alone."""
        indices = tuple(origin) if isinstance(origin, Iterable) else (origin,)
        if len(indices) != self._rank:
            raise Error(f"needs {self._rank} indices, one for each axis, but has {len(indices)}")
        return indices

    @staticmethod
    def _indices(keys: Sequence[Any]) -> list[ir.Value]:
        if any(map(_is_tile, keys)):
            raise Error("[] takes scalars; a tile of indices goes in the origin of load or store")
        return list(map(ops.index, keys))

    @located
    def __getitem__(self, key: Key) -> Any:
        """A view, clipped to this array; or with an index for each axis, that element."""
        keys = self._keys(key)
        if not any(isinstance(x, slice) for x in keys):
            operands = [self._value, *self._indices(keys)]
            return Value(emit("memref.load", operands, to_type(self.element)))
        slices: list[ops.Slice] = []
        sizes, is_there = [], self._is_there
        for axis, part in enumerate(keys):
            size = self._size(axis)
            if isinstance(part, slice):
                start, length, step = self._clipped(part, size)
                is_whole = part.start is part.stop is part.step is None
                known = self._shape[axis] if is_whole else None
                slices.append(
                    ops.Slice(0 if is_whole else start.value, known or length.value, step)
                )
                sizes.append(length)
            else:
                slices.append(ops.Slice(ops.index(part), 1, 1, is_kept=False))
                is_inside = Value(ops.index(part)).below(size)
                is_there = is_inside if is_there is None else is_there & is_inside
        return Array(ops.subview(self._value, slices), tuple(sizes), is_there)

    @located
    def __setitem__(self, key: Index | tuple[Index, ...], number: Value | float) -> None:
        """Store one element."""
        keys, value = self._keys(key), self._converted(number)
        if value.shape or any(isinstance(x, slice) for x in keys):
            raise Error("can assign only a scalar to one element; use store for a tile")
        create("memref.store", [value.value, self._value, *self._indices(keys)])

    def _keys(self, key: Key) -> list[Index | slice]:
        """One for each axis. Python's negative numbers count from the end."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > self._rank or any(isinstance(x, NoneType | EllipsisType) for x in keys):
            raise Error(f"{self!r} takes an index or a slice for each of its first axes")
        given = [x if not _is_negative(x) else self._size(n) + x for n, x in enumerate(keys)]
        return given + [slice(None)] * (self._rank - len(keys))

    @staticmethod
    def _clipped(part: slice, size: Value) -> tuple[Value, Value, int]:
        """Its start, its length and its step."""

        def bound(x: Index) -> Value:
            return (size + x).maximum(0) if _is_negative(x) else Value(ops.index(x))

        step = 1 if part.step is None else part.step
        if not isinstance(step, int) or step < 1:
            raise Error(f"the step of a view must be a positive constant, not {step!r}")
        start = bound(0 if part.start is None else part.start)
        length = size if part.stop is None else bound(part.stop).minimum(size)
        if part.start is not None or part.stop is not None:
            length = (length - start).where((start >= 0) & (start < length), 0)
        count = length if step == 1 else (length + (step - 1)).apply("arith.divui", step)
        return start, count, step

    @property
    @located
    def T(self) -> Array:  # noqa: N802
        """The view with the last two axes exchanged."""
        if self._rank < 2:
            raise Error(f"{self!r} has no two axes to exchange")
        axes = [*range(self._rank - 2), self._rank - 1, self._rank - 2]
        sizes = tuple(map(self._size, axes))
        return Array(ops.transposed_view(self._value, axes), sizes, self._is_there)


class _Place:
    """Where a tile lies in an array. With tiles of indices, `rows` is not `None`."""

    def __init__(
        self,
        array: Array,
        origin: Sequence[Index],
        shape: tuple[int, ...],
        encoding: Distributed | None,
    ) -> None:
        self._array, self._origin, self.shape, self._encoding = array, origin, shape, encoding
        self.batch, self.rows, self.is_by_element = origin[:-2], None, False
        if not any(map(_is_tile, origin)):
            return
        if any(map(_is_tile, self.batch)):
            raise Error("only the last two indices may be tiles")
        rows, columns = (0, *origin)[-2:]
        is_run = len(shape) == 2 and not _is_tile(columns)
        if is_run and _is_tile(rows) and rows.shape in (shape[:1], (shape[0], 1)):
            self.rows = self._stretched(rows if rows.shape[1:] else rows[:, None], (shape[0], 1))
            self.columns = Value(ops.index(columns))
        else:
            self.is_by_element = True
            self.rows, self.columns = self._along(rows, -2), self._along(columns, -1)

    def _stretched(self, x: Value, shape: tuple[int, ...]) -> Value:
        if x.is_float:
            raise Error(f"indices must be integers, not {x!r}")
        return stretched(x.astype("i32"), shape, self._encoding)

    def _along(self, index: Index, axis: int) -> Value:
        """Each element's index along one of the array's last axes."""
        if _is_tile(index):
            return self._stretched(index, self.shape)
        start = Value(ops.index(index))
        if axis < -min(len(self.shape), self._array._rank):
            return self._stretched(start, self.shape)
        return (iota(self.shape, axis, self._encoding) + start).where(start >= 0, -1)

    def masked(self, mask: Value | None) -> ir.Value:
        if mask is None:
            return self._array._value
        mask = flag(mask)
        condition = stretched(mask, self.shape, self._encoding) if mask.shape else mask
        return ops.guard(self._array._value, condition)

    def is_inside(self) -> Value:
        conditions = []
        for axis in range(-self._array._rank, 0):
            index, size = self._origin[axis], self._array.size(axis)
            if _is_tile(index):
                assert self.rows is not None
                conditions.append((self.rows if axis == -2 else self.columns).below(size))
                continue
            start = Value(ops.index(index))
            room = (size - start).where(start.below(size), 0)
            is_spanned = axis >= -len(self.shape)
            conditions.append(
                iota(self.shape, axis, self._encoding) < room if is_spanned else room > 0
            )
        return functools.reduce(operator.and_, conditions)


def _is_tile(x: object) -> TypeGuard[Value]:
    return isinstance(x, Value) and bool(x.shape)


def _is_negative(x: object) -> TypeGuard[int]:
    return isinstance(x, numbers.Integral) and int(x) < 0


def _scalar_flag(mask: Value) -> Value:
    if flag(mask).shape:
        raise Error(f"a scalar takes a scalar mask, not {mask!r}")
    return flag(mask)


class Buffer:
    """A tile in LDS."""

    _value = Owned[ir.Value]()

    @located
    def __init__(self, shape: Sequence[int], element: str, encoding: Shared) -> None:
        if not isinstance(encoding, Shared):
            raise Error(f"a buffer needs an encoding of tile.Shared(...), not {encoding!r}")
        self._value = ops.lds_alloc(LdsType(tile_shape(shape), element_named(element), encoding))

    @located
    def load(
        self,
        encoding: Distributed | None = None,
        shape: Sequence[int] | None = None,
        at: Sequence[int] | None = None,
    ) -> Value:
        """All of the buffer, or the part of that `shape` which starts `at` a multiple of it."""
        buffer = lds_type(self._value.type)
        tile = TileType(tile_shape(shape or buffer.shape, encoding), buffer.element, encoding)
        return Value(ops.lds_load(self._value, tile, at))

    @located
    def store(self, tile: Value, at: Sequence[int] | None = None) -> None:
        ops.lds_store(held(tile), self._value, at)


@located
def barrier() -> None:
    ops.barrier()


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
    for given in (shape, strides):
        is_sequence = isinstance(given, Iterable)
        if not is_sequence or not all(isinstance(x, numbers.Integral | None) for x in given):
            raise Error(f"an array needs an integer or None for each axis, not {given!r}")
    if any(map(_is_negative, shape)):
        raise Error(f"the shape {tuple(shape)} has a negative size; None leaves one open")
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
