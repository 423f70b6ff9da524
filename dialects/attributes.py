"""Between MLIR's attributes and types and their plain Python forms."""

from __future__ import annotations

import functools
from typing import Any

from mlir import ir

from mxir.dialects.elements import Element, element_named
from mxir.dialects.errors import Error
from mxir.dialects.layouts.encodings import (
    Blocked,
    Distributed,
    DotOperand,
    Linear,
    Mfma,
    Mma,
    Shared,
    Wmma,
)
from mxir.dialects.support.records import Attribute, attribute_text
from mxir.dialects.types import ArrayType, Global, LdsType, TileType

MAX_ATTRIBUTE_LENGTH = 4096

_RECORDS: dict[str, type[Attribute]] = {
    record.mnemonic: record
    for record in (Blocked, Wmma, Mfma, Mma, DotOperand, Linear, Shared, Global)
}
_cached = functools.lru_cache(maxsize=4096)


def to_attribute(value: object) -> ir.Attribute:
    return value if isinstance(value, ir.Attribute) else _parse_attribute(attribute_text(value))


def i32_attribute(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(to_type("i32"), number)


def to_type(value: ir.Type | TileType | ArrayType | LdsType | Element | str) -> ir.Type:
    return value if isinstance(value, ir.Type) else _parse_type(str(value))


@_cached
def _parse_attribute(text: str) -> ir.Attribute:
    return ir.Attribute.parse(text)


@_cached
def _parse_type(text: str) -> ir.Type:
    return ir.Type.parse(text)


def from_attribute(attribute: ir.Attribute) -> Any:
    """The Python value of an attribute. One with no Python form comes back as it is.

    An `#mx` attribute that belongs to a later layer comes back as the dictionary of its fields.
    """
    attribute = attribute.maybe_downcast()
    if isinstance(attribute, ir.BoolAttr | ir.TypeAttr):
        return attribute.value
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.IntegerAttr):
        return int(str(attribute).partition(" ")[0])  # `.value` aborts past 64 bits
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(from_attribute(attribute[i]) for i in range(len(attribute)))
    if isinstance(attribute, ir.DictAttr):
        entries = (attribute[i] for i in range(len(attribute)))
        return {entry.name: from_attribute(entry.attr) for entry in entries}
    text = str(attribute)
    return _from_dialect_attribute(text) if text.startswith("#mx.") else attribute


@_cached
def _from_dialect_attribute(text: str) -> Any:
    # The bindings give no access to an IRDL attribute's parameter, except through its text.
    mnemonic, _, parameter = text.removeprefix("#mx.").partition("<")
    if len(text) > MAX_ATTRIBUTE_LENGTH:
        raise Error(f"has a #mx.{mnemonic} of more than {MAX_ATTRIBUTE_LENGTH} characters")
    fields = from_attribute(_parse_attribute(parameter[:-1]))
    try:
        return _RECORDS[mnemonic].from_fields(fields) if mnemonic in _RECORDS else fields
    except Error as error:
        raise Error(f"has a bad #mx.{mnemonic}: {error}") from None


def attribute_of(op: ir.Operation, name: str, default: Any = None) -> Any:
    return from_attribute(op.attributes[name]) if name in op.attributes else default


@_cached
def element_of(type_: ir.Type) -> Element:
    """The type of a scalar, or of the elements of a shaped type."""
    return element_named(str(type_.element_type if isinstance(type_, ir.ShapedType) else type_))


def shape_of(type_: ir.Type) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in ir.ShapedType(type_).shape)


def is_tensor(type_: ir.Type) -> bool:
    """At the tile level, whether it is a tile, with or without an encoding."""
    return isinstance(type_, ir.RankedTensorType)


@_cached
def is_tile(type_: ir.Type) -> bool:
    """Whether it is a tile that has its encoding, as all do after `mx-choose-layouts`."""
    return isinstance(type_, ir.RankedTensorType) and type_.encoding is not None


@_cached
def is_lds(type_: ir.Type) -> bool:
    return isinstance(type_, ir.MemRefType) and str(type_.memory_space).startswith("#mx.shared")


def _static_shape(type_: ir.ShapedType) -> tuple[int, ...]:
    if not type_.has_static_shape:
        raise Error("needs a tile of constant shape")
    return tuple(type_.shape)


@_cached
def tile_type(type_: ir.Type) -> TileType:
    encoding = type_.encoding if isinstance(type_, ir.RankedTensorType) else None
    if encoding is None and is_tensor(type_):
        return TileType(_static_shape(ir.ShapedType(type_)), element_of(type_))
    decoded = None if encoding is None else from_attribute(encoding)
    if not isinstance(decoded, Distributed):
        raise Error(
            "needs a tensor with a #mx.blocked, #mx.wmma, #mx.mfma, #mx.mma, #mx.dot_operand or "
            f"#mx.linear encoding, not {type_}"
        )
    return TileType(_static_shape(ir.ShapedType(type_)), element_of(type_), decoded)


@_cached
def lds_type(type_: ir.Type) -> LdsType:
    if not is_lds(type_):
        raise Error(f"needs a memref in #mx.shared memory, not {type_}")
    memref = ir.MemRefType(type_)
    assert memref.memory_space is not None
    if memref != ir.MemRefType.get(memref.shape, memref.element_type, None, memref.memory_space):
        raise Error("needs an LDS buffer without strides: its #mx.shared encoding lays it out")
    return LdsType(_static_shape(memref), element_of(memref), from_attribute(memref.memory_space))


@_cached
def array_type(type_: ir.Type) -> ArrayType:
    space = type_.memory_space if isinstance(type_, ir.MemRefType) else None
    promises = Global() if space is None else from_attribute(space)
    if not isinstance(type_, ir.MemRefType) or not isinstance(promises, Global):
        raise Error(f"needs a memref in plain or #mx.global memory, not {type_}")
    shape, layout = shape_of(type_), type_.layout.maybe_downcast()
    strides: list[int | None] = []
    if isinstance(layout, ir.StridedLayoutAttr) and layout.offset == 0:
        dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
        strides = [None if stride == dynamic else stride for stride in layout.strides]
    elif type_ == ir.MemRefType.get(type_.shape, type_.element_type, None, space):
        stride: int | None = 1
        for size in reversed(shape):
            strides.insert(0, stride)
            stride = None if stride is None or size is None else stride * size
    else:
        raise Error(f"needs an array that is row-major, or strided with no offset, not {type_}")
    return ArrayType(shape, element_of(type_), tuple(strides), promises)
