"""The rules of the ops that move tiles between arrays and registers."""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import (
    array_type,
    attribute_of,
    element_of,
    is_tensor,
    lds_type,
    shape_of,
    tile_type,
    to_type,
)
from mxir.dialects.elements import F32, F64, I1, I32, I64, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import scalar_type
from mxir.dialects.rules import (
    has_encodings,
    require_only_attributes,
    require_same_element,
    require_same_encoding,
    verifies,
)
from mxir.dialects.support.bindings import producer, users
from mxir.dialects.types import TileType, shape_text

_MASKABLE = ("mx.load", "mx.gather", "mx.store", "mx.scatter")


@verifies("mx.guard")
def _guard(op: ir.Operation) -> None:
    if not producer(op.operands[0], "mx.guard", *ops.VIEWS):
        array_type(op.operands[0].type)
    condition = op.operands[1].type
    if (scalar_type(condition) if is_tensor(condition) else condition) != to_type(I1):
        raise Error(f"needs an i1, or a tile of them, not {condition}")
    if is_tensor(op.operands[1].type) or queries.masks_of(op):
        for user in users(op.results[0]):
            if user.name not in (*_MASKABLE, "mx.guard"):
                raise Error(
                    f"has a mask, which only loads and stores of tiles take, not {user.name}"
                )


@verifies("mx.load", "mx.store", "mx.lds_copy")
def _at_origin(op: ir.Operation) -> None:
    value, memref, *origin = _tile_and_operands(op)
    tile = lds_type(value.type) if op.name == "mx.lds_copy" else tile_type(value.type)
    rank = len(shape_of(memref.type))
    if op.name == "mx.lds_copy" and is_tensor(origin[0].type):
        rows = tile_type(origin[0].type)
        if len(tile.shape) != 2 or (rows.element, rows.shape) != (I32, (tile.shape[0], 1)):
            raise Error("needs a buffer of rank 2, and an i32 for each of its rows, as mx.gather")
    elif op.name == "mx.lds_copy" and origin[0].type != to_type("index"):
        raise Error(f"needs an index, or a tile of rows, not {origin[0].type}")
    if len(origin) != rank:
        raise Error(f"needs {rank} indices, one for each axis, but has {len(origin)}")
    if len(tile.shape) > rank:
        raise Error(f"has a tile of rank {len(tile.shape)} but an array of rank {rank}")


@verifies("mx.gather", "mx.scatter")
def _by_indices(op: ir.Operation) -> None:
    value, memref, rows, columns, *batch = _tile_and_operands(op)
    tile, indices = tile_type(value.type), tile_type(rows.type)
    rank, is_by_element = len(shape_of(memref.type)), is_tensor(columns.type)
    if columns.type not in (rows.type, to_type("index"), to_type(I32)):
        raise Error(
            f"needs its columns to be an index, or a tile like its rows, not {columns.type}"
        )
    if is_by_element:
        is_alike = not has_encodings(op) or indices.layout == tile.layout
        if (indices.element, indices.shape) != (I32, tile.shape) or not is_alike:
            raise Error(
                f"needs its rows and columns to be i32 tiles in the layout of its result, {tile}, "
                f"not {indices}"
            )
        if "edges" in op.attributes:
            raise Error("checks each element's indices, so it takes no edges")
        if len(batch) != max(rank - 2, 0) or tile.element.bits < 8:
            raise Error(
                "needs an array of whole bytes, and an index for each axis before its last two"
            )
        return
    if len(tile.shape) != 2 or (indices.element, indices.shape) != (I32, (tile.shape[0], 1)):
        raise Error(
            f"needs a tile of rank 2, and an i32 for each of its rows in a tile of one column; "
            f"it has {shape_text(tile.shape)} and {shape_text(indices.shape)}x{indices.element}"
        )
    if len(batch) != rank - 2:
        raise Error("needs a matrix, and an index for each axis before its last two")
    _require_alike(tile, indices)


def _tile_and_operands(op: ir.Operation) -> list[ir.Value]:
    """Checks what all accesses share. The tile, or a copy's buffer, comes first."""
    is_store = op.name in ops.STORES
    values = [*(() if is_store else op.results), *op.operands]
    array_type(queries.array_of(op).type)
    require_only_attributes(op, "atomic" if is_store else "edges")
    require_same_element(values[1].type, values[0].type)
    if is_store:
        _require_atomic(op, element_of(values[0].type))
    else:
        edges = queries.edges_of(op)
        is_list = isinstance(edges, tuple) and len(edges) == len(shape_of(values[0].type))
        if not is_list or not all(isinstance(e, str) and e in ops.EDGES for e in edges):
            raise Error('needs edges to hold "zero", "any" or "none" for each axis of the tile')
    for mask in (tile_type(x.type) for x in queries.masks_of(op)):
        tile = tile_type(values[0].type)
        if mask.shape != tile.shape:
            raise Error(f"has a {shape_text(mask.shape)} mask on a {shape_text(tile.shape)} tile")
        _require_alike(tile, mask)
    return values


def _require_alike(tile: TileType, companion: TileType) -> None:
    """Each lane must hold the masks and the row numbers of its own elements."""
    if tile.encoding and companion.encoding:
        require_same_encoding(tile, companion)
        if companion.layout != TileType(companion.shape, tile.element, tile.encoding).layout:
            raise Error(f"needs one layout for {tile} and {companion}; state k_width")


def _require_atomic(op: ir.Operation, element: Element) -> None:
    kind = attribute_of(op, "atomic")
    if kind is None and op.results:
        raise Error("has a result, which only an atomic one can give")
    if kind is None:
        return
    if not isinstance(kind, str) or kind not in ops.ATOMICS:
        raise Error(f"has the atomic '{kind}'; choose from {', '.join(ops.ATOMICS)}")
    require_atomic_element(element)


def require_atomic_element(element: Element) -> None:
    if element not in (I32, I64, F32, F64):
        raise Error(f"cannot update {element} atomically; use i32, i64, f32 or f64")
