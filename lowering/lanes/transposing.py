"""`mx.load` of a tile whose lanes hold runs across the array's rows, on a chip that has a load
for that.

It takes plain addresses and needs all lanes. So a lane whose piece lies outside reads the tile's
first one instead, and the elements that must be zero are cleared afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import tile_type, to_type
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.transposers import transposer_for
from mxir.dialects.layouts.layout import Layout
from mxir.lowering.lanes.arrays import Array, all_of
from mxir.lowering.lanes.converter import Converter, anchored
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    from_scalars,
    lane_type,
    vector_of,
)
from mxir.lowering.lanes.transports import Place, Pointers
from mxir.lowering.transforms.divisibility import known_divisor


def _likely(condition: Expr) -> Expr:
    """Keeps the loads in line with the rest of a loop."""
    return condition.apply("llvm.intr.expect", 1)


def load_transposing(
    converter: Converter, op: ir.Operation, array: Array, indices: Sequence[ir.Value]
) -> Registers | None:
    """`None` if no such load serves."""
    tile, edges = tile_type(op.results[0].type), queries.edges_of(op)
    contiguous = array.type.contiguous_axis
    if contiguous is None or len(tile.shape) != 2:
        return None
    axis, choices = contiguous - len(indices), converter.target.transposers_for(array.type)
    found = transposer_for(choices, tile.element, tile.layout, axis)
    if not found or known_divisor(op.operands[axis]) % found[0].length:
        return None
    transposer, addressed = found
    *batch, row, column = map(Expr, indices)
    source = Pointers(converter.target, array, batch, (row, column), edges)
    source.state_promises(tile.shape)

    def positions(layout: Layout, register: int, axes: Sequence[int] = (0, 1)) -> list[Expr]:
        lanes = (converter.thread_offset([basis[x] for basis in layout.threads]) for x in axes)
        offset = layout.register_offsets[register]
        return [lane + offset[x] for lane, x in zip(lanes, axes, strict=True)]

    def is_inside(layout: Layout, register: int, *kinds: str) -> Expr | None:
        axes = [x for x in (0, 1) if edges[x] in kinds]
        places = zip(axes, positions(layout, register, axes), strict=True)
        return all_of(place < source.sizes[x] - source.origin[x] for x, place in places)

    def load_piece(corner: ir.Value, piece: Group) -> ir.Value:
        distance = array.bytes_of(source.elements_to(positions(addressed, piece[0])))
        place = Place(distance, is_inside(addressed, piece[0], "zero", "any"))
        # Only a widening next to the load becomes part of it; any other costs vector instructions.
        address = source.address(corner, anchored(place.distance_or_zero()))
        return emit(transposer.op, [address], to_type(transposer.result_type))

    def load_all() -> list[ir.Value]:
        corner = source.corner()
        return [load_piece(corner, piece) for piece in pieces]

    pieces, type_ = addressed.runs(axis, transposer.length), to_type(transposer.result_type)
    is_live = source.is_live
    nothing = constant(type_, 0) if "zero" in edges else emit("llvm.mlir.undef", [], type_)
    if is_live is None:
        loaded = load_all()
    else:
        loaded = ops.when(_likely(is_live), load_all, [nothing] * len(pieces))

    def cleared(piece: Group, vector: ir.Value) -> ir.Value:
        value = Expr(bitcast(vector, vector_of(len(piece), lane_type(tile.element))))
        masks = [is_inside(tile.layout, register, "zero") for register in piece]
        flags = [mask.value for mask in masks if mask is not None]
        return value.where(Expr(from_scalars(flags)), 0).value if flags else value.value

    return Registers(tile.layout, zip(pieces, map(cleared, pieces, loaded), strict=True))
