"""`arith` and `math` ops, on scalars and on each vector of a tile, and other ops within a lane."""

from __future__ import annotations

import functools
import re

import numpy as np
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of, element_of, is_tile, tile_type, to_type
from mxir.dialects.elements import E4M3_FNUZ, E5M2_FNUZ, F32, I6, MX_CODES, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit, scalar_type
from mxir.lowering.lanes import codes, functions, small_floats
from mxir.lowering.lanes.converter import ELEMENTWISE, Converter, lowered_type, lowers
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    from_low_bits,
    from_scalars,
    is_packed,
    lane_type,
    natural_groups,
    scalars_of,
    shuffle,
    splat,
    to_bytes,
    vector_of,
    words,
)

# Whether each takes its integer to be signed.
_WIDENING = {"arith.extsi": True, "arith.sitofp": True, "arith.extui": False, "arith.uitofp": False}


def _is_small_float(type_: ir.Type) -> bool:
    return isinstance(scalar := scalar_type(type_), ir.FloatType) and scalar.width <= 8


@lowers("arith.constant")
def _constant(converter: Converter, op: ir.Operation) -> Registers | ir.Value:
    type_, value = op.results[0].type, op.attributes["value"]
    if not is_tile(type_):
        return _scalar_constant(value, type_)
    if not isinstance(value, ir.DenseElementsAttr) or not value.is_splat:
        raise Error("must have one value in all the elements of a tile")
    return _filled(_scalar_constant(value.get_splat_value(), scalar_type(type_)), type_)


def _scalar_constant(value: ir.Attribute, type_: ir.Type) -> ir.Value:
    lowered = lowered_type(type_)
    if lowered == type_:
        return emit("arith.constant", [], type_, value=value)
    if isinstance(type_, ir.FloatType):
        import ml_dtypes  # takes longer than all the passes together

        dtype = getattr(ml_dtypes, element_of(type_).dtype)
        return constant(lowered, np.array(ir.FloatAttr(value).value, dtype).view(np.uint8).item())
    return constant(lowered, ir.IntegerAttr(value).value)


def _filled(scalar: ir.Value, type_: ir.Type) -> Registers:
    tile = tile_type(type_)
    vector = splat(scalar, len(natural_groups(tile)[0]))
    return Registers.build(tile, lambda group: vector)


@lowers("mx.broadcast", "tensor.splat")
def _broadcast(converter: Converter, op: ir.Operation, source: Registers | ir.Value) -> Registers:
    lowered_type(op.results[0].type)  # refuses an untiled tensor
    if not isinstance(source, Registers):
        return _filled(source, op.results[0].type)
    tile, shape = tile_type(op.results[0].type), source.layout.shape
    sources = [
        source.layout.register_at[tuple(x % size for x, size in zip(offset, shape, strict=True))]
        for offset in tile.layout.register_offsets
    ]
    return Registers.build(tile, lambda group: source.take([sources[r] for r in group]))


@lowers("mx.iota")
def _iota(converter: Converter, op: ir.Operation) -> Registers:
    tile, axis = tile_type(op.results[0].type), attribute_of(op, "axis")
    first = converter.thread_offset([basis[axis] for basis in tile.layout.threads])
    offsets = tile.layout.register_offsets
    return Registers.build(
        tile, lambda group: from_scalars([(first + offsets[r][axis]).value for r in group])
    )


@lowers("mx.transpose")
def _transpose(converter: Converter, op: ir.Operation, values: Registers) -> Registers:
    return Registers(values.layout.transposed(), values.vectors)


@lowers(ELEMENTWISE)
def _elementwise(
    converter: Converter, op: ir.Operation, *operands: Registers | ir.Value
) -> list[Registers] | list[ir.Value]:
    types = [lowered_type(result.type) for result in op.results]
    if not is_tile(op.results[0].type):
        return _apply(op, operands, types)  # type: ignore[arg-type]
    tiles = [tile_type(result.type) for result in op.results]
    groups = natural_groups(tiles[0])
    if op.name in ("arith.trunci", "arith.extf") and isinstance(values := operands[0], Registers):
        source, result = element_of(op.operands[0].type), tiles[0].element
        if source.bits >= 8 and is_packed(vector_of(len(groups[0]), lane_type(result))):
            bytes_ = values.map(lambda vector: Expr(vector).cast("arith.trunci", "i8").value)
            return [Registers.build(tiles[0], functools.partial(_low_bits, bytes_, result))]
        if op.name == "arith.extf" and source in (*MX_CODES, E4M3_FNUZ, E5M2_FNUZ):
            return [codes.widened(values, source, result, converter.target)]
    types = [vector_of(len(groups[0]), lowered_type(scalar_type(r.type))) for r in op.results]
    rows = [
        _apply(op, [x.take(group) if isinstance(x, Registers) else x for x in operands], types)
        for group in groups
    ]
    return [
        Registers(tile.layout, zip(groups, column, strict=True))
        for tile, column in zip(tiles, zip(*rows, strict=True), strict=True)
    ]


def _low_bits(bytes_: Registers, element: Element, group: Group) -> ir.Value:
    count = 8 // element.bits
    parts = [bytes_.take(group[place::count]) for place in range(count)]
    return from_low_bits(parts, lane_type(element))


def _select_packed(conditions: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    element, [length] = scalar_type(chosen.type), ir.VectorType(chosen.type).shape
    flags, count = Expr(conditions).cast("arith.extsi", "i8").value, 8 // bits_of(element)
    parts = [shuffle(flags, flags, range(place, length, count)) for place in range(count)]
    x, y, mask = (
        Expr(bitcast(value, words(bits_of(chosen.type))))
        for value in (chosen, other, from_low_bits(parts, element))
    )
    return bitcast(((x ^ y) & mask ^ y).value, chosen.type)


def _apply(op: ir.Operation, operands: list[ir.Value], types: list[ir.Type]) -> list[ir.Value]:
    """`op` on values of one lane, giving results of `types`."""
    name, first = op.name, Expr(operands[0])
    if name in ("arith.bitcast", "tensor.bitcast"):
        return [bitcast(first.value, types[0])]
    if name == "arith.trunci" and scalar_type(op.results[0].type) == to_type(I6):
        return [(first.cast(name, "i8") & 0x3F).value]
    if name != "arith.select" and any(
        scalar_type(v.type) == to_type(I6) for v in (*op.operands, *op.results)
    ):
        raise Error("cannot compute on i6, which only holds the bits of a 6-bit float")
    if name == "arith.select" and isinstance(first.type, ir.VectorType) and is_packed(types[0]):
        return [_select_packed(*operands)]
    if name in _WIDENING and _is_small_float(op.results[0].type):
        # `canonicalize` makes this of a conversion through f32.
        whole = to_bytes(first.value, _WIDENING[name]) if is_packed(first.type) else first.value
        result = element_of(op.results[0].type)
        return [small_floats.narrow(Expr(whole).cast(name, F32), F32, result).value]
    if name in _WIDENING and is_packed(first.type) and bits_of(scalar_type(types[0])) >= 8:
        bytes_ = Expr(to_bytes(first.value, is_signed=_WIDENING[name]))
        return [bytes_.cast(name, scalar_type(types[0])).value]
    if name in ("arith.index_cast", "arith.index_castui"):
        is_narrowing = bits_of(scalar_type(types[0])) < bits_of(scalar_type(first.type))
        widening = "arith.extui" if name.endswith("ui") else "arith.extsi"
        return [
            first.cast("arith.trunci" if is_narrowing else widening, scalar_type(types[0])).value
        ]
    if name != "arith.select" and any(_is_small_float(v.type) for v in (*op.operands, *op.results)):
        return [_convert_small_float(op, first).value]
    if name.startswith("math.") and (
        expanded := functions.expand(name, list(map(Expr, operands)), _may_approximate(op))
    ):
        return [result.value for result in expanded]
    if _is_single(types[0]):
        # LLVM 22 never finishes selecting a masked vector<1xi8> that is widened to i64.
        scalars = [scalars_of(x)[0] if _is_single(x.type) else x for x in operands]
        copy = ops.retyped_copy(op, scalars, [scalar_type(type_) for type_ in types])
        return [splat(result, 1) for result in copy.results]
    return list(ops.retyped_copy(op, operands, types).results)


def _may_approximate(op: ir.Operation) -> bool:
    return re.search(r"[<,](afn|fast)\b", str(attribute_of(op, "fastmath"))) is not None


def _is_single(type_: ir.Type) -> bool:
    return isinstance(type_, ir.VectorType) and type_.shape == [1]


def _convert_small_float(op: ir.Operation, value: Expr) -> Expr:
    source, result = element_of(op.operands[0].type), element_of(op.results[0].type)
    if op.name == "arith.extf":
        return small_floats.widen(value, source, result)
    if op.name == "arith.truncf" and "roundingmode" not in op.attributes:
        return small_floats.narrow(value, source, result)
    raise Error("cannot compute on 8-bit floats; convert them with arith.extf and arith.truncf")
