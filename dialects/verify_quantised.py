"""The rules of `mx.dequantize`, and of the ops that fetch its operands."""

from __future__ import annotations

from mlir import ir

from mxir.dialects.attributes import attribute_of, element_of, tile_type
from mxir.dialects.elements import (
    BF16,
    BYTE_CODES,
    E8M0,
    F16,
    F32,
    I8,
    I32,
    INTEGER_CODES,
    MX_CODES,
    U8,
)
from mxir.dialects.errors import Error
from mxir.dialects.layouts.encodings import require_powers_of_two
from mxir.dialects.rules import (
    has_encodings,
    require_only_attributes,
    require_same_element,
    untiled_shape,
    verifies,
)
from mxir.dialects.types import TileType

_FLOATS = (F16, BF16, F32)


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


@verifies("mx.take")
def _take(op: ir.Operation) -> None:
    require_only_attributes(op, "axis")
    _axis(op)
    _require_untiled(op)
    require_same_element(op.operands[0].type, op.results[0].type)
    if element_of(op.operands[1].type) != I32:
        raise Error("needs i32 indices")


def _require_dequantisable(op: ir.Operation) -> None:
    code, scale, *zero_point = (element_of(value.type) for value in op.operands)
    _axis(op)
    is_interleaved = attribute_of(op, "interleaved", False)
    if code not in (*INTEGER_CODES, *MX_CODES, *BYTE_CODES):
        raise Error(f"cannot take codes of {code}")
    if scale not in (*_FLOATS, E8M0) or element_of(op.results[0].type) not in _FLOATS:
        raise Error(
            "needs its scales and its result to be f16, bf16 or f32; scales may be f8E8M0FNU"
        )
    if (zero_point or is_interleaved) and code not in INTEGER_CODES:
        raise Error("has zero points or interleaving, which only unsigned codes can have")
    if zero_point and zero_point[0] not in (*_FLOATS, *INTEGER_CODES, I32):
        raise Error(f"cannot take zero points of {zero_point[0]}")
    if type(is_interleaved) is not bool:
        raise Error("needs 'interleaved' to be true or false")


@verifies("mx.dequantize", untiled=True)
def _untiled_dequantize(op: ir.Operation) -> None:
    _require_dequantisable(op)
    require_only_attributes(op, "axis", "block", "interleaved")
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
    require_only_attributes(op, "axis", "interleaved")
    if not has_encodings(op):
        return
    axis, is_interleaved = _axis(op), attribute_of(op, "interleaved", False)
    codes, values = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    if len(codes.shape) != 2 or codes.layout != values.layout:
        raise Error("needs its codes and its result in one layout of rank 2")
    if is_interleaved and codes.layout.run_length(axis) * codes.element.bits < 32:
        raise Error("needs each lane to hold whole dwords of interleaved codes")
    for shared in list(op.operands)[1:]:
        if isinstance(shared.type, ir.ShapedType) and not _serves(
            tile_type(shared.type), codes, axis
        ):
            raise Error("needs each lane to hold the scales and zero points of its own codes")


def _serves(shared: TileType, codes: TileType, axis: int) -> bool:
    if len(shared.shape) != 2 or shared.shape[axis] > codes.shape[axis]:
        return False
    needed = codes.layout.coarsened(axis, codes.shape[axis] // shared.shape[axis])
    return (shared.shape, shared.layout.threads) == (needed.shape, needed.threads)
