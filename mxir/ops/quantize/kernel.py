"""The quantiser as tile-level IR. `scaled_codes` in formats/rounding.py gives the same bits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, to_type
from mxir.dialects.elements import F32, I8, I32, Element
from mxir.dialects.expr import Expr, constant, create
from mxir.dialects.support.bindings import mlir_context
from mxir.dialects.support.text import print_module
from mxir.dialects.types import ArrayType, TileType
from mxir.formats.rounding import largest_code, scale_range


@dataclass(frozen=True)
class Source:
    mlir: str


def quantiser_source(
    name: str, parameters: Mapping[str, ArrayType], block: int | None, tile: TileType
) -> Source:
    """The parameters are x, the codes and the scales. A workgroup holds one `tile` of f32."""
    with mlir_context():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            _, entry = ops.kernel_function(name, parameters)
        with ir.InsertionPoint(entry):
            _quantise(tile, block, *entry.arguments)
            create("func.return")
        return Source(print_module(module.operation))


def _quantise(
    tile: TileType, block: int | None, x: ir.Value, codes: ir.Value, scales: ir.Value
) -> None:
    (height, width), blocks, code = tile.shape, ops.size(scales, 1), element_of(codes.type)
    workgroup = ops.grid_id("gpu.block_id", "x")
    row, number = workgroup // blocks * height, workgroup % blocks
    start = number * (block or 0)

    def load(column: Expr) -> Expr:
        return ops.convert(Expr(ops.load(x, (row, column), tile.shape, tile.encoding)), F32)

    def store_scale(magnitudes: Expr) -> Expr:
        scale = _scale_for(Expr(ops.reduce(magnitudes.value, 1, "max")), code)
        ops.store(scale.value, scales, (row, number))
        return Expr(ops.broadcast(scale.value, tile))

    def store_codes(values: Expr, scale: Expr, column: Expr) -> list[ir.Value]:
        ops.store(_nearest(values / scale, code).value, codes, (row, column))
        return []

    if block == width:
        values = load(start)
        store_codes(values, store_scale(_magnitudes(values)), start)
        return

    # A longer block is read twice; the second time it comes from the cache.
    def find_largest(column: Expr, found: list[ir.Value]) -> list[ir.Value]:
        return [_magnitudes(load(column)).maximum(Expr(found[0])).value]

    k = ops.size(x, 1)
    stop = start + (k - start).minimum(block) if block else k
    zeros = constant(to_type(replace(tile, element=I32)), 0)
    scale = store_scale(Expr(ops.loop(start, stop, width, [zeros], find_largest)[0]))
    ops.loop(start, stop, width, [], lambda column, _: store_codes(load(column), scale, column))


def _magnitudes(values: Expr) -> Expr:
    """As integers, which have the same order, with NaN above infinity."""
    return values.cast("arith.bitcast", I32) & 0x7FFFFFFF


def _scale_for(magnitude: Expr, code: Element) -> Expr:
    amax, (least, most) = magnitude.cast("arith.bitcast", F32), scale_range(code)
    scale = (amax / largest_code(code)).maximum(least).minimum(most)
    return scale.where(amax < math.inf, math.nan)


def _nearest(values: Expr, code: Element) -> Expr:
    largest = largest_code(code)
    values = values.where(values == values, 0)
    values = values.apply("arith.minnumf", largest).apply("arith.maxnumf", -largest)
    return ops.convert(values.apply("math.roundeven") if code == I8 else values, code)
