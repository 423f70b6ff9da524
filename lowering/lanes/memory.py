"""Loads, stores, gathers and scatters of tiles."""

from __future__ import annotations

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of
from mxir.dialects.errors import Error
from mxir.lowering.lanes import atomics, six_bits
from mxir.lowering.lanes.accesses import access_of
from mxir.lowering.lanes.arrays import Array
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.fields import FieldView, load_field
from mxir.lowering.lanes.registers import Registers, bitcast, lane_type, vector_of
from mxir.lowering.lanes.transposing import load_transposing


@lowers("mx.load", "mx.gather")
def _load(
    converter: Converter, op: ir.Operation, array: Array, *indices: Registers | ir.Value
) -> Registers:
    origin = [index for index in indices if not isinstance(index, Registers)]
    is_plain = op.name == "mx.load" and not queries.masks_of(op)
    if isinstance(array, FieldView) and not is_plain:
        raise Error("cannot mask the elements of an mx.field")
    if isinstance(array, FieldView):
        return load_field(converter, op, array, origin)
    if is_plain and (transposed := load_transposing(converter, op, array, origin)):
        return transposed
    access = access_of(converter, op, array, indices)
    tile = access.tile
    type_ = vector_of(len(access.pieces[0]), lane_type(tile.element))
    access.transport.state_promises(tile.shape)
    # A wave that holds copies stores none, so it may as well load what another is replacing.
    is_spare = not all(map(any, tile.layout.waves)) and queries.is_only_stored(op.results[0])
    is_wanted = converter.is_first_holder(tile.layout) if is_spare else None
    places = (place.wanted_if(is_wanted) for place in access.places())
    loaded = dict(zip(access.pieces, access.transport.load(access.piece_type, places), strict=True))
    if tile.element.bits == 6:
        return Registers(tile.layout, six_bits.Pieces(loaded))
    return Registers(tile.layout, ((piece, bitcast(x, type_)) for piece, x in loaded.items()))


@lowers("mx.store", "mx.scatter")
def _store(
    converter: Converter,
    op: ir.Operation,
    values: Registers,
    array: Array,
    *indices: Registers | ir.Value,
) -> Registers | None:
    if array.type.element.bits == 6:
        raise Error("cannot pack 6-bit elements")
    converter.written.add(array.argument)
    access = access_of(converter, op, array, indices)
    places = access.places(converter.is_first_holder(access.tile.layout))
    if kind := attribute_of(op, "atomic"):
        return atomics.update_tile(converter, op, kind, values, access.transport, places)
    pieces = (bitcast(values.take(piece), access.piece_type) for piece in access.pieces)
    access.transport.store(pieces, places)
    return None
