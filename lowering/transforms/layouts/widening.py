"""Rewrite the dots that the chip has no instruction for, so that one source serves every chip.

Operands are only ever widened, which is exact, and each rewrite leaves a remark.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, is_tensor, tile_type, to_type
from mxir.dialects.elements import BF16, E8M0, F16, F32, F64, I8, I8_CODE_DIVISOR, I32, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.instructions import MX_BLOCK, instructions_for
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import matrix_encoding
from mxir.dialects.remarks import remark
from mxir.dialects.rules import has_encodings
from mxir.dialects.support.bindings import at, walk
from mxir.dialects.support.bindings import replace as replace_op
from mxir.dialects.types import shape_text
from mxir.lowering.transforms.layouts.dots import Dot
from mxir.lowering.transforms.layouts.uses import is_open, scales_vary_along_k

_EXACT_DEPTH = 256  # so many products of bytes add up exactly in f32


def widen_dots(function: ir.Operation, target: Target) -> None:
    for op in walk(function, "mx.scaled_dot"):
        with at(op):
            if not has_encodings(op):
                _require_fitting_scales(op)
    # Each step leaves dots that the next may have to rewrite again.
    steps = ("mx.scaled_dot", _by_blocks), ("mx.scaled_dot", _scaled_after), ("mx.dot", _widened)
    for name, rewrite in steps:
        for op in (x for x in walk(function, name) if is_open(x.results[0])):
            with ir.InsertionPoint(op), at(op):
                if (result := rewrite(Dot(op, target), target)) is not None:
                    replace_op(op, [result])


def _require_fitting_scales(op: ir.Operation) -> None:
    a, b, c = (tile_type(x.type) for x in op.operands[:3])
    if len(c.shape) != 2 or c.element != F32:
        raise Error("needs operands of rank 2, and an f32 accumulator")
    for side, (operand, scales) in enumerate(zip((a, b), op.operands[3:], strict=True)):
        shape = tile_type(scales.type).shape if is_tensor(scales.type) else (1, 1)
        rows, depth = operand.shape[side], operand.shape[1 - side]
        fits = len(shape) == 2 and shape[side] == rows and shape[1 - side] * MX_BLOCK <= depth
        if not fits and shape not in ((1, 1), ((rows, 1), (1, rows))[side]):
            raise Error(
                f"cannot scale the {shape_text(operand.shape)} of {'AB'[side]} by "
                f"{shape_text(shape)}; each scale serves {MX_BLOCK} or more values along K"
            )


def _no_instruction(dot: Dot, target: Target) -> str:
    shape = shape_text((*dot.c.shape[-2:], dot.a.shape[-1]))
    types = f"{dot.a.element} x {dot.b.element} into {dot.c.element}"
    return f"has no instruction on {target.name} for {shape} of {types}"


def _widened(dot: Dot, target: Target) -> ir.Value | None:
    if dot.instruction:
        return None
    given = dot.a.element, dot.b.element, dot.c.element
    for operand, total in _wider_types(dot):
        if has_instruction := _has_instruction(dot, operand, total, target):
            break
        if operand == total:
            break
    else:
        raise Error(
            f"{_no_instruction(dot, target)}; convert its operands and accumulator to floats"
        )
    way = f"multiplies {operand} into {total}" + ("" if has_instruction else " with vector FMAs")
    remark(dot.op, f"{_no_instruction(dot, target)}, so it {way}")
    if given == (operand, operand, total):
        return None
    a, b, c = map(Expr, dot.op.operands)
    a, b = (ops.convert(Expr(_opened(x.value)), operand) for x in (a, b))
    if total.is_float == dot.c.element.is_float:
        product = ops.dot(a.value, b.value, ops.convert(c, total).value)
        return ops.convert(Expr(product), dot.c.element).value
    zeros, depth = constant(to_type(replace(dot.c, element=total)), 0), dot.a.shape[-1]
    for start in range(0, depth, _EXACT_DEPTH):
        left, right = (_along_k(x.value, i, start, _EXACT_DEPTH) for i, x in enumerate((a, b)))
        c += ops.convert(Expr(ops.dot(left, right, zeros)), dot.c.element)
    return c.value


def _along_k(tile: ir.Value, side: int, start: int, length: int) -> ir.Value:
    """A part of A, or with `side` 1 of B, or of their scales."""
    shape = list(tile_type(tile.type).shape)
    if shape[-1 - side] <= length:
        return tile
    origin = [0] * len(shape)
    shape[-1 - side], origin[-1 - side] = length, start
    return ops.convert_part(tile, None, tuple(shape), origin)


def _opened(tile: ir.Value) -> ir.Value:
    return tile if is_open(tile) else ops.convert_layout(tile, None)


def _wider_types(dot: Dot) -> Iterator[tuple[Element, Element]]:
    """Types that hold both operands, each with its accumulator's, fastest first."""
    operands, total = {dot.a.element, dot.b.element}, dot.c.element
    if not total.is_float:
        if total != I32 or any(x.is_float or x.bits > 8 for x in operands):
            return
        if all(x == I8 or x.bits < 8 for x in operands):
            yield I8, I32
        yield from ((F16, F32), (F32, F32))
    elif all(x.bits <= (max(32, total.bits) if x.is_float else 8) for x in operands):
        wide = {x for x in operands if x.bits > 8 or x == E8M0}
        if total != F64:
            yield from ((half, F32) for half in (F16, BF16) if wide <= {half})
        yield (F64, F64) if total == F64 else (F32, F32)


def _has_instruction(dot: Dot, operand: Element, total: Element, target: Target) -> bool:
    problem = (*dot.c.shape[-2:], dot.a.shape[-1])
    rows = instructions_for(target.generation, operand, operand, total)
    usual = matrix_encoding(target.generation, (1, 1), total).instructions
    return any(row in usual and all(map(int.__ge__, problem, row.shape)) for row in rows)


def _by_blocks(dot: Dot, target: Target) -> ir.Value | None:
    """Without scaled instructions, each block along K gets a dot whose result is scaled."""
    depth = dot.a.shape[-1]
    a, b, accumulator, *scales = dot.op.operands
    if not scales_vary_along_k(dot.op):
        return None
    counts = [
        tile_type(x.type).shape[-1 - i] if is_tensor(x.type) else 0 for i, x in enumerate(scales)
    ]
    are_e8m0 = all(element_of(x.type) == E8M0 for x in scales)
    if dot.instruction and are_e8m0 and set(counts) <= {0, depth // MX_BLOCK}:
        return None
    block = depth // max(counts)
    remark(dot.op, f"has no scaled instruction on {target.name}, so it scales each block's sum")
    for start in range(0, depth, block):
        factors = [
            _along_k(x, side, start * count // depth, 1) if count > 1 else x
            for side, (x, count) in enumerate(zip(scales, counts, strict=True))
        ]
        parts = _along_k(a, 0, start, block), _along_k(b, 1, start, block)
        accumulator = emit("mx.scaled_dot", [*parts, accumulator, *factors], accumulator.type)
    return accumulator


def _scaled_after(dot: Dot, target: Target) -> ir.Value | None:
    """A scaled dot that fits no instruction becomes a plain one, which can be widened."""
    if dot.instruction:
        return None
    a, b, accumulator, *scales = dot.op.operands
    tile = to_type(dot.c)
    factors = []
    for operand, scale in zip((dot.a, dot.b), scales, strict=True):
        factor = ops.convert(Expr(_opened(scale) if is_tensor(scale.type) else scale), F32)
        factor = factor * (1 / I8_CODE_DIVISOR) if operand.element == I8 else factor
        factors.append(Expr(ops.broadcast(factor.value, tile)))
    product = Expr(ops.dot(a, b, constant(tile, 0)))
    return product.apply("math.fma", factors[0] * factors[1], Expr(accumulator)).value
