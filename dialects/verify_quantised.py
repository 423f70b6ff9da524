"""The rules of `mx.dequantize`, and of the ops that fetch its operands."""

from __future__ import annotations

from mlir import ir

from mxir.dialects.attributes import array_type, attribute_of, element_of, tile_type
from mxir.dialects.elements import (
    BF16,
    BYTE_CODES,
    E4M3,
    E8M0,
    F16,
    F32,
    I8,
    I32,
    INTEGER_CODES,
    MX_CODES,
    U4,
    U8,
)
from mxir.dialects.errors import Error
from mxir.dialects.fields import Field, field_view
from mxir.dialects.layouts.encodings import require_powers_of_two
from mxir.dialects.rules import (
    has_encodings,
    require_only_attributes,
    require_same_element,
    untiled_shape,
    verifies,
)
from mxir.dialects.support.bindings import users
from mxir.dialects.types import TileType

_FLOATS = (F16, BF16, F32)
_TABLE_ENTRIES = 16
_DEQUANTIZE_OPTIONS = ("interleaved", "offsets", "table")


def field_of(op: ir.Operation) -> Field:
    """That of an `mx.field`."""
    record, planes = (attribute_of(op, name) for name in ("record", "planes"))
    return Field.from_attributes(record, planes, attribute_of(op, "flip", 0))


def table_of(op: ir.Operation) -> tuple[float, ...]:
    """That of an `mx.dequantize`, which is empty if it has none."""
    if "table" not in op.attributes:
        return ()
    table = op.attributes["table"]
    if not isinstance(table, ir.DenseF32ArrayAttr) or len(table) != _TABLE_ENTRIES:
        raise Error(f"needs 'table' to be an array<f32> of {_TABLE_ENTRIES} entries")
    return tuple(table[number] for number in range(_TABLE_ENTRIES))


def _axis(op: ir.Operation) -> int:
    axis = attribute_of(op, "axis")
    if type(axis) is not int or axis not in (-2, -1):
        raise Error("needs 'axis' to be -2 or -1")
    return axis


def _require_untiled(op: ir.Operation) -> None:
    shaped = (v.type for v in (*op.operands, *op.results) if isinstance(v.type, ir.ShapedType))
    if len({len(untiled_shape(type_)) for type_ in shaped}) != 1:
        raise Error("needs operands of one rank")


@verifies("mx.unpack")
def _unpack(op: ir.Operation) -> None:
    require_only_attributes(op, "axis")
    _axis(op)
    _require_untiled(op)
    if element_of(op.operands[0].type) not in (I8, U8) or element_of(
        op.results[0].type
    ).bits not in (2, 4, 6):
        raise Error("turns bytes into elements of 2, 4 or 6 bits")


@verifies("mx.field")
def _field(op: ir.Operation) -> None:
    require_only_attributes(op, "axis", "record", "planes", "flip")
    axis, field = _axis(op), field_of(op)
    bytes_, view = (array_type(x.type) for x in (*op.operands, *op.results))
    if bytes_.element not in (I8, U8) or len(bytes_.shape) < 2:
        raise Error("needs a matrix of bytes, or a batch of them")
    is_whole = len(field.planes) == 1 and field.bits == view.element.bits <= 32
    if not (field.bits <= view.element.bits == 8 or (is_whole and field.bits >= 8)):
        raise Error("gives bytes, or elements of 16 or 32 bits that are one whole plane each")
    if view != (expected := field_view(bytes_, axis, view.element)):
        raise Error(f"must give {expected}")
    pending = list(op.results)
    while pending:
        for user in users(pending.pop()):
            if user.name not in ("mx.read", "mx.load", "mx.guard"):
                raise Error(f"can be read, loaded or guarded, but is used by '{user.name}'")
            pending += user.results if user.name == "mx.guard" else ()


@verifies("mx.take")
def _take(op: ir.Operation) -> None:
    require_only_attributes(op, "axis")
    _axis(op)
    _require_untiled(op)
    require_same_element(op.operands[0].type, op.results[0].type)
    if element_of(op.operands[1].type) != I32:
        raise Error("needs i32 indices")


def _require_dequantisable(op: ir.Operation) -> None:
    code, scale, *third = (element_of(value.type) for value in op.operands)
    if type(has_offsets := attribute_of(op, "offsets", False)) is not bool:
        raise Error("needs 'offsets' to be true or false")
    zero_point = [] if has_offsets else third
    _axis(op)
    is_interleaved = attribute_of(op, "interleaved", False)
    if code not in (*INTEGER_CODES, *MX_CODES, *BYTE_CODES):
        raise Error(f"cannot take codes of {code}")
    if scale not in (*_FLOATS, E8M0, E4M3) or element_of(op.results[0].type) not in _FLOATS:
        raise Error(
            "needs its scales and its result to be f16, bf16 or f32; scales may be f8E8M0FNU "
            "or f8E4M3FN"
        )
    if (zero_point or is_interleaved) and code not in INTEGER_CODES:
        raise Error("has zero points or interleaving, which only unsigned codes can have")
    if zero_point and zero_point[0] not in (*_FLOATS, *INTEGER_CODES, I32):
        raise Error(f"cannot take zero points of {zero_point[0]}")
    if has_offsets and (code not in INTEGER_CODES or not third or third[0] not in _FLOATS):
        raise Error("has offsets, so needs unsigned codes and a third operand of f16, bf16 or f32")
    if table_of(op) and (code not in (U4, U8) or third):
        raise Error("has a table, so needs codes of ui4 or ui8 and no third operand")
    if type(is_interleaved) is not bool:
        raise Error("needs 'interleaved' to be true or false")


@verifies("mx.dequantize", untiled=True)
def _untiled_dequantize(op: ir.Operation) -> None:
    _require_dequantisable(op)
    require_only_attributes(op, "axis", "block", *_DEQUANTIZE_OPTIONS)
    _require_untiled(op)
    if type(block := attribute_of(op, "block")) is not int:
        raise Error("needs 'block', the number of codes that share a scale")
    require_powers_of_two("block", (block,))


@verifies("mx.repeat")
def _repeat(op: ir.Operation) -> None:
    require_only_attributes(op, "axis", "count")
    _axis(op)
    _require_untiled(op)
    require_same_element(op.operands[0].type, op.results[0].type)
    if type(count := attribute_of(op, "count")) is not int:
        raise Error("needs 'count', the number of copies of each element")
    require_powers_of_two("count", (count,))


@verifies("mx.dequantize")
def _dequantize(op: ir.Operation) -> None:
    _require_dequantisable(op)
    require_only_attributes(op, "axis", "short_scales", *_DEQUANTIZE_OPTIONS)
    if type(attribute_of(op, "short_scales", False)) is not bool:
        raise Error("needs 'short_scales' to be true or false")
    if not has_encodings(op):
        return
    axis, is_interleaved = _axis(op), attribute_of(op, "interleaved", False)
    codes, values = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    if len(codes.shape) != 2 or codes.layout != values.layout:
        raise Error(f"needs its codes and its result in one layout of rank 2: {codes}, {values}")
    if is_interleaved and codes.layout.run_length(axis) * codes.element.bits < 32:
        raise Error("needs each lane to hold whole dwords of interleaved codes")
    for shared in list(op.operands)[1:]:
        if isinstance(shared.type, ir.ShapedType) and not _serves(
            tile_type(shared.type), codes, axis
        ):
            raise Error(
                "needs each lane to hold the scales and zero points of its own codes, "
                f"but has a {tile_type(shared.type)} for a {codes}"
            )


def _serves(shared: TileType, codes: TileType, axis: int) -> bool:
    if len(shared.shape) != 2 or shared.shape[axis] > codes.shape[axis]:
        return False
    needed = codes.layout.coarsened(axis, codes.shape[axis] // shared.shape[axis])
    return (shared.shape, shared.layout.threads) == (needed.shape, needed.threads)
