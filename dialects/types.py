"""The dialect's three kinds of shaped value, as plain Python. Each prints as its MLIR type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from mxir.dialects.elements import I1, Element
from mxir.dialects.errors import Error
from mxir.dialects.layouts.encodings import Distributed, Shared, require_powers_of_two
from mxir.dialects.layouts.layout import Coordinate, Layout, log2, unflattened
from mxir.dialects.layouts.linear_map import LinearMap
from mxir.dialects.support.records import Attribute

ACCESS_BITS = 128
"""The most that a lane moves with one load or store."""

ACCESS_BYTES = ACCESS_BITS // 8

MAX_REGISTERS = 2048
"""The most elements of one tile that a lane may hold."""

MAX_SIZE = 2**31 - 1
"""The longest axis of an array. Indices are 32 bits wide in a kernel."""

COMPACT_BYTES = 2**31
"""A matrix that spans less than this can be reached through a buffer descriptor."""


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


def _require_tile_shape(shape: tuple[int, ...], encoding: Distributed | Shared | None) -> None:
    require_powers_of_two("the shape of a tile", shape)
    if encoding is None and not 1 <= len(shape) <= 3:
        raise Error(f"a tile has 1 to 3 axes, not {len(shape)}")
    if encoding is not None and len(shape) != encoding.rank:
        raise Error(f"a tile of rank {len(shape)} has an encoding of rank {encoding.rank}")


@dataclass(frozen=True)
class TileType:
    """A tile in the registers of a workgroup. With no encoding, `mx-choose-layouts` picks one."""

    shape: tuple[int, ...]
    element: Element
    encoding: Distributed | None = None

    def __post_init__(self) -> None:
        _require_tile_shape(self.shape, self.encoding)
        if self.encoding and self.layout.register_count > MAX_REGISTERS:
            raise Error(
                f"a lane would hold {self.layout.register_count} elements of a "
                f"{shape_text(self.shape)} tile, and the limit is {MAX_REGISTERS}"
            )

    @cached_property
    def layout(self) -> Layout:
        if self.encoding is None:
            raise Error(f"needs an encoding on {self}; mx-choose-layouts gives it one")
        return self.encoding.layout(self.shape, self.element)

    def __str__(self) -> str:
        encoding = f", {self.encoding}" if self.encoding else ""
        return f"tensor<{shape_text(self.shape)}x{self.element}{encoding}>"


@dataclass(frozen=True)
class LdsType:
    """A tile in LDS."""

    shape: tuple[int, ...]
    element: Element
    encoding: Shared

    def __post_init__(self) -> None:
        _require_tile_shape(self.shape, self.encoding)
        columns = self.shape[self.encoding.order[0]]
        if any(mask >= columns for mask in self.encoding.swizzle):
            raise Error(f"swizzle {list(self.encoding.swizzle)} leaves a row of {columns} elements")

    @property
    def element_bits(self) -> int:
        """16 codes of 6 bits lie packed at the start of 16 bytes, so that they stay aligned."""
        return 8 if self.element.bits == 6 else self.element.bits

    @property
    def bytes(self) -> int:
        elements = self.encoding.padded(math.prod(self.shape) - 1) + 1
        return -(-elements * self.element_bits // 8)

    def position(self, coordinate: Coordinate) -> int:
        return self.encoding.position(self.shape, coordinate)

    def coordinate(self, position: int) -> Coordinate:
        """The inverse of `position`."""
        return unflattened(self.shape, self._elements(position))

    @cached_property
    def _elements(self) -> LinearMap:
        bases = (unflattened(self.shape, 1 << bit) for bit in range(log2(math.prod(self.shape))))
        return LinearMap(tuple(map(self.position, bases))).inverse()

    def byte_offset(self, coordinate: Coordinate) -> int:
        return self.encoding.padded(self.position(coordinate)) * self.element_bits // 8

    def access_length(self, layout: Layout) -> int:
        """How many elements a lane moves at once between this buffer and a tile in `layout`."""
        held = layout.run_length(self.encoding.order[0])
        return math.gcd(held, self.encoding.run_length, ACCESS_BITS // self.element_bits)

    def __str__(self) -> str:
        return f"memref<{shape_text(self.shape)}x{self.element}, {self.encoding}>"


@dataclass(frozen=True)
class Global(Attribute):
    """What a kernel may assume about an array. A launch refuses an array that breaks it.

    `align` is in bytes, and divides the address and every stride but the contiguous one.
    `multiple` divides the length of the contiguous axis. `compact` says that the last two axes
    span less than 2 GiB and 2^31 elements, and that their open strides are positive.

    Here a row lies along the contiguous axis. `compact_rows` says of a larger array that any so
    many consecutive rows are compact. Rows start at least `min_pitch` bytes apart.
    """

    mnemonic: ClassVar[str] = "global"
    align: int = 1
    multiple: int = 1
    compact: bool = False
    compact_rows: int | None = None
    min_pitch: int | None = None

    def check(self) -> None:
        for name in ("compact_rows", "min_pitch"):
            if (value := getattr(self, name)) is not None and not 1 <= value <= MAX_SIZE:
                raise Error(f"{name} must lie between 1 and 2^31 - 1, not {value}")
        require_powers_of_two("align", (self.align,))
        require_powers_of_two("multiple", (self.multiple,))


@dataclass(frozen=True)
class ArrayType:
    """An array in memory. Sizes and strides that are `None` are arguments of the kernel."""

    shape: tuple[int | None, ...]
    element: Element
    strides: tuple[int | None, ...]  # in elements
    promises: Global = Global()

    def __post_init__(self) -> None:
        if self.element == I1:
            raise Error("an array cannot hold i1; use i8")
        if not self.shape or any(size is not None and size > MAX_SIZE for size in self.shape):
            raise Error("an array needs at least one axis, and none longer than 2^31 - 1")
        if self.element.bits < 8 and self.contiguous_axis is None:
            raise Error(f"an array of packed {self.element} needs a stride of 1 on a last axis")
        if (self.promises.compact_rows or self.promises.min_pitch) and self.strided_axis is None:
            raise Error("compact_rows and min_pitch need a matrix with a contiguous axis")

    @property
    def matrix_axes(self) -> range:
        """The last two axes, or the only one."""
        return range(len(self.shape))[-2:]

    @property
    def contiguous_axis(self) -> int | None:
        return next((axis for axis in reversed(self.matrix_axes) if self.strides[axis] == 1), None)

    @property
    def strided_axis(self) -> int | None:
        """Of the last two axes, the one that goes from each contiguous row to the next."""
        others = [axis for axis in self.matrix_axes if axis != self.contiguous_axis]
        return others[0] if len(others) == 1 and self.contiguous_axis is not None else None

    def has_compact_tiles(self, shape: Sequence[int]) -> bool:
        """Whether 32-bit offsets reach all of such a tile, and the row after it."""
        rows, axis = self.promises.compact_rows, self.strided_axis
        if self.is_compact or rows is None or axis is None:
            return self.is_compact
        return (1, *shape)[axis - len(self.shape)] < rows

    @property
    def is_compact(self) -> bool:
        """Whether `compact` is promised, or evident from constant sizes and strides."""
        sizes, strides = self.shape[-2:], self.strides[-2:]
        if any(stride is not None and stride < 0 for stride in strides):
            return False
        known = [(n - 1) * step for n, step in zip(sizes, strides, strict=True) if n and step]
        if None in sizes or None in strides:
            return self.promises.compact
        return (sum(known) + 1) * max(self.element.bits, 8) < 8 * COMPACT_BYTES

    def __str__(self) -> str:
        strides = ", ".join("?" if stride is None else str(stride) for stride in self.strides)
        space = "" if self.promises == Global() else f", {self.promises}"
        return f"memref<{shape_text(self.shape)}x{self.element}, strided<[{strides}]>{space}>"
