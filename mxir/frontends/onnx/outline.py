"""Parsing an .onnx file without the weights that lie in it.

Protobuf's parser holds the whole file, and then a copy of every weight. So the file is first
rewritten on the level of its fields: each large tensor becomes external data within the same file.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

INLINE_FIELD = "mxir.inline_field"
"""The key of external data that stands in for `location`. Its value names the tensor's field."""

_SMALL = 1024  # bytes; a field up to this size is copied unseen
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # wire types
_PAYLOADS = {
    TensorProto.DESCRIPTOR.fields_by_name[name].number: name
    for name in (f"{kind}_data" for kind in ("raw", "float", "int32", "int64", "double", "uint64"))
}


@dataclass(frozen=True)
class _Field:
    number: int
    start: int  # of its tag
    content: int
    stop: int

    @property
    def is_large(self) -> bool:
        return self.stop - self.content > _SMALL


def read_outline(file: BinaryIO) -> ModelProto:
    """Raises `DecodeError`."""
    size = file.seek(0, os.SEEK_END)
    try:
        return ModelProto.FromString(_message(file, ModelProto.DESCRIPTOR, 0, size))
    except RecursionError:
        raise DecodeError("its messages are nested too deeply") from None


def _message(file: BinaryIO, descriptor: Any, start: int, stop: int) -> bytes:
    outline = bytearray()
    for field in _fields(file, start, stop):
        inner = getattr(descriptor.fields_by_number.get(field.number), "message_type", None)
        if inner is None or not field.is_large:
            outline += _copy(file, field)
            continue
        if inner is TensorProto.DESCRIPTOR:
            content = _tensor(file, field.content, field.stop)
        else:
            content = _message(file, inner, field.content, field.stop)
        outline += _encode(field.number << 3 | _DELIMITED) + _encode(len(content)) + content
    return bytes(outline)


def _tensor(file: BinaryIO, start: int, stop: int) -> bytes:
    fields = list(_fields(file, start, stop))
    payloads = [field for field in fields if field.number in _PAYLOADS]
    if len(payloads) != 1 or not payloads[0].is_large:
        return b"".join(_copy(file, field) for field in fields)
    (payload,), reference = payloads, TensorProto(data_location=TensorProto.EXTERNAL)
    name = _PAYLOADS[payload.number]
    # A typed field keeps its tag, which makes it a message that protobuf can parse.
    offset = payload.content if name == "raw_data" else payload.start
    for key, value in {
        INLINE_FIELD: name,
        "offset": offset,
        "length": payload.stop - offset,
    }.items():
        reference.external_data.add(key=key, value=str(value))
    kept = (_copy(file, field) for field in fields if field is not payload)
    return b"".join(kept) + reference.SerializeToString()


def _fields(file: BinaryIO, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        file.seek(start)
        number, wire_type = divmod(_decode(file), 8)
        if not number or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError(f"expected a protobuf field at byte {start}, found other data")
        if wire_type == _VARINT:
            _decode(file)
        size = _decode(file) if wire_type == _DELIMITED else _FIXED_SIZES.get(wire_type, 0)
        field = _Field(number, start, file.tell(), file.tell() + size)
        if field.stop > stop:
            raise DecodeError(
                f"expected the field at byte {start} to have {size} bytes, "
                f"found only {max(stop - field.content, 0)}"
            )
        yield field
        start = field.stop


def _copy(file: BinaryIO, field: _Field) -> bytes:
    file.seek(field.start)
    return file.read(field.stop - field.start)


def _decode(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError(f"expected the end of a number by byte {file.tell()}, found none")


def _encode(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _encode(number >> 7)
