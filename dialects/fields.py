"""Bit fields of the records that fill a row of bytes, as `mx.field` describes them.

GGUF's Q4_0 has records of 18 bytes: an f16, and 16 bytes whose low nibbles are codes 0 to 15 and
whose high nibbles are codes 16 to 31. Those codes are

    Field(record=18, planes=(Plane(bits=4, offset=16, strides=(8, 16, 32, 64, 4)),))

Code 19 is 0b10011, so it starts at bit 16 + 8 + 16 + 4 of its record. Like a layout, a field is
given by what each single bit of an index adds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mxir.dialects.elements import Element
from mxir.dialects.errors import Error
from mxir.dialects.layouts.layout import log2
from mxir.dialects.types import ArrayType

MAX_RECORD = 1 << 16
MAX_INDEX_BITS = 8
MAX_PLANES = 8


def bytes_and_bits(distance: int) -> tuple[int, int]:
    """A distance in bits, as whole bytes and what is left. Both have its sign."""
    whole = math.trunc(distance / 8)
    return whole, distance - 8 * whole


class Plane(NamedTuple):
    """Some consecutive bits of each element. They lie within one byte, or fill whole ones."""

    bits: int
    offset: int  # of element 0, in bits from the start of the record
    strides: tuple[int, ...]  # what each bit of an element's index adds to that, lowest first

    def starts(self) -> list[int]:
        """Of all the elements of a record, in order."""
        starts = [self.offset]
        for stride in self.strides:
            starts += [start + stride for start in starts]
        return starts


@dataclass(frozen=True)
class Field:
    record: int  # in bytes
    planes: tuple[Plane, ...]  # an element's lowest bits first
    flip: int = 0  # is XORed into each element; a signed number's top bit makes it unsigned

    @property
    def count(self) -> int:
        """Of the elements in one record."""
        return 1 << len(self.planes[0].strides)

    @property
    def bits(self) -> int:
        return sum(plane.bits for plane in self.planes)

    def repeated(self, times: int) -> Field:
        """With each element that many times in a row."""
        zeros = (0,) * log2(times)
        return replace(
            self, planes=tuple(x._replace(strides=zeros + x.strides) for x in self.planes)
        )

    @classmethod
    def from_attributes(cls, record: Any, planes: Any, flip: Any) -> Field:
        if type(record) is not int or not 1 <= record <= MAX_RECORD:
            raise Error(f"needs 'record' to be a number of bytes from 1 to {MAX_RECORD}")
        is_list = isinstance(planes, tuple) and 1 <= len(planes) <= MAX_PLANES
        if not is_list or not all(map(_is_plane, planes)):
            raise Error(f"needs 'planes' to hold 1 to {MAX_PLANES} of [bits, offset, [strides]]")
        field = cls(record, tuple(Plane(*plane) for plane in planes), flip)
        lengths = {len(plane.strides) for plane in field.planes}
        if len(lengths) > 1 or max(lengths) > MAX_INDEX_BITS:
            raise Error(f"needs the same number of strides in each plane, {MAX_INDEX_BITS} at most")
        for plane in field.planes:
            _require_place(plane, record)
        if type(flip) is not int or not 0 <= flip < 1 << field.bits:
            raise Error(f"needs 'flip' to be an unsigned integer of {field.bits} bits")
        return field


def field_view(bytes_: ArrayType, axis: int, element: Element) -> ArrayType:
    """The type of an `mx.field`. Its stride of 1 only says along which axis the field runs."""
    is_along = [number == axis for number in range(-len(bytes_.shape), 0)]
    shape = tuple(None if x else size for x, size in zip(is_along, bytes_.shape, strict=True))
    return ArrayType(shape, element, tuple(1 if x else None for x in is_along))


def _is_plane(plane: Any) -> bool:
    is_triple = isinstance(plane, tuple) and len(plane) == 3 and isinstance(plane[2], tuple)
    return is_triple and all(type(x) is int for x in (*plane[:2], *plane[2])) and plane[0] > 0


def _require_place(plane: Plane, record: int) -> None:
    if min(plane.strides, default=0) <= -8:
        raise Error("cannot have a stride that goes back by a byte or more")
    starts = plane.starts()
    if min(starts) < 0 or max(starts) + plane.bits > 8 * record:
        raise Error(f"has a plane that leaves its record of {record} bytes")
    inside = tuple(bytes_and_bits(stride)[1] for stride in plane.strides)
    shifts = Plane(plane.bits, plane.offset % 8, inside).starts()
    room = max(0, 8 - plane.bits) if plane.bits < 8 or plane.bits % 8 == 0 else -1
    if min(shifts) < 0 or max(shifts) > room:
        raise Error("needs each plane to stay within a byte, or to fill whole bytes")
