"""The rules of the dots, which also say which instruction each one issues."""

from __future__ import annotations

import math
from dataclasses import replace

from mlir import ir

from mxir.dialects.attributes import element_of, is_tile, tile_type, to_type
from mxir.dialects.elements import BF16, BYTE_CODES, E8M0, F16, F32, F64, I8, I32, MX_CODES
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import MX_BLOCK, Instruction, instructions_for
from mxir.dialects.layouts.encodings import DotOperand, Matrix, MatrixEncoding
from mxir.dialects.rules import (
    has_encodings,
    require_only_attributes,
    require_product_shapes,
    verifies,
)
from mxir.dialects.types import TileType, shape_text

MAX_INSTRUCTIONS_PER_DOT = 4096


@verifies("mx.dot")
def _dot(op: ir.Operation) -> None:
    a, b, c, d = (tile_type(value.type) for value in (*op.operands, *op.results))
    require_only_attributes(op)
    if c != d:
        raise Error(f"needs its accumulator and its result to have one type, not {c} and {d}")
    if has_encodings(op):
        _require_multipliable(a, b, c)
    else:
        require_product_shapes(a.shape, b.shape, c.shape)


@verifies("mx.scaled_dot")
def _scaled_dot(op: ir.Operation) -> None:
    a, b, c = (tile_type(value.type) for value in op.operands[:3])
    require_only_attributes(op)
    if not has_encodings(op):
        require_product_shapes(a.shape, b.shape, c.shape)
        return
    if not isinstance(c.encoding, Matrix) or c.element != F32 or len(a.shape) != 2:
        raise Error(
            "needs operands of rank 2, and an f32 accumulator with a #mx.wmma, #mx.mfma or "
            "#mx.mma encoding"
        )
    if has_block_scales(op):
        _require_block_scales(op, a, b, c)
    else:
        _require_accumulator_scales(op, a, b, c)


def _require_accumulator_scales(op: ir.Operation, a: TileType, b: TileType, c: TileType) -> None:
    widened = scaled_dot_types(a, b, c)
    _require_multipliable(*widened)
    if [tile.layout for tile in widened[:2]] != [a.layout, b.layout]:
        raise Error("widens an operand, which changes its default k_width; state k_width")
    *parts, m, n = c.shape
    for name, scales, shape in (
        ("A", op.operands[3].type, (*parts, m, 1)),
        ("B", op.operands[4].type, (*parts, 1, n)),
    ):
        element = element_of(scales)
        allowed = (TileType(x, element, c.encoding) for x in (shape, (*parts, 1, 1)))
        if element not in (F32, E8M0) or (
            isinstance(scales, ir.ShapedType) and tile_type(scales) not in allowed
        ):
            raise Error(
                f"needs the scales of {name} to be f32 or f8E8M0FNU, as a scalar or as a "
                f"{shape_text(shape)} tile in the encoding of C, {c.encoding}, not {scales}"
            )


def has_block_scales(scaled_dot: ir.Operation) -> bool:
    """Whether the instruction itself applies the scales, one for each block along K."""
    tiles = (tile_type(scales.type) for scales in scaled_dot.operands[3:] if is_tile(scales.type))
    return any(isinstance(tile.encoding, DotOperand) for tile in tiles)


def _require_block_scales(op: ir.Operation, a: TileType, b: TileType, c: TileType) -> None:
    _require_multipliable(a, b, c, is_scaled=True)
    assert isinstance(c.encoding, MatrixEncoding)
    if len(c.shape) != 2:
        raise Error("cannot split K among waves where the instruction takes the scales")
    (m, n), blocks = c.shape, a.shape[1] // MX_BLOCK
    for index, shape in enumerate([(m, blocks), (blocks, n)]):
        found = op.operands[3 + index].type
        wanted = TileType(shape, E8M0, DotOperand(index, c.encoding))
        if tile_type(found) != wanted if is_tile(found) else found != to_type(E8M0):
            raise Error(f"needs the scales of {'AB'[index]} to be one f8E8M0FNU, or a {wanted}")


def scaled_dot_types(a: TileType, b: TileType, c: TileType) -> tuple[TileType, TileType, TileType]:
    """Of A, B and their product before it is scaled: its own if the chip can, else 16-bit ones."""
    assert isinstance(c.encoding, Matrix)
    product = I32 if a.element == b.element == I8 else F32
    rows = instructions_for(c.encoding.generation, a.element, b.element, product)
    if any(_run_depth(a) % row.k == 0 for row in rows):
        return a, b, replace(c, element=product)
    wide = BF16 if BF16 in (a.element, b.element) else F16
    codes = (*MX_CODES, *BYTE_CODES)
    first, second = (replace(x, element=wide) if x.element in codes else x for x in (a, b))
    return first, second, c


def _require_multipliable(a: TileType, b: TileType, c: TileType, is_scaled: bool = False) -> None:
    if isinstance(c.encoding, DotOperand):
        raise Error(
            "needs a #mx.wmma, #mx.mfma, #mx.mma or #mx.blocked encoding on its accumulator"
        )
    for index, operand in enumerate((a, b)):
        encoding = operand.encoding
        if not isinstance(encoding, DotOperand) or encoding.index != index:
            raise Error(
                f"needs a #mx.dot_operand encoding with index = {index} on {'AB'[index]}, "
                f"whose parent is {c.encoding}, not {encoding}"
            )
        if encoding.parent != c.encoding:
            raise Error(
                f"needs the parent of {'AB'[index]}'s encoding to be that of C, {c.encoding}, "
                f"not {encoding.parent}"
            )
    assert isinstance(a.encoding, DotOperand) and isinstance(b.encoding, DotOperand)
    parts, run = a.encoding.k_parts, a.encoding.k_run
    if run != b.encoding.k_run:
        raise Error(f"has k_run {run} on A but {b.encoding.k_run} on B")
    if run and (a.shape[-1] % (run * parts) or c.shape[:-2] not in ((), (parts,))):
        raise Error(f"needs whole runs of K, and one partial sum, for each of its {parts} waves")
    if run and not isinstance(c.encoding, Matrix):
        raise Error("has a k_run, which needs matrix instructions")
    require_product_shapes(a.shape, b.shape, c.shape[-len(a.shape) :])
    if isinstance(c.encoding, Matrix):
        instruction = instruction_for_dot(a, b, c, is_scaled)
        a_run, b_run = a.layout.run_length(-1), b.layout.run_length(-2)
        if is_scaled or a.element.bits != b.element.bits:
            # K cannot be permuted: scales, or an operand of another width, would not line up.
            runs = instruction.a.run_length(1), instruction.b.run_length(0)
            first, second = runs[:: -1 if c.encoding.transposed else 1]
            if (a_run, b_run) != (first, second):
                raise Error(f"needs k_width {first} on A and {second} on B")
        elif a_run != b_run:
            raise Error(f"has k_width {a_run} on A but {b_run} on B")
        steps = a.shape[-1] // parts // instruction.k
        count = c.layout.register_count // instruction.d.register_count * steps
    elif a.element == b.element == c.element and c.element in (F32, F64):
        count = c.layout.register_count * a.shape[-1]
    else:
        raise Error("uses vector FMAs under a #mx.blocked encoding, so it needs all f32 or all f64")
    if count > MAX_INSTRUCTIONS_PER_DOT:
        raise Error(
            f"would take {count} instructions, and the limit is {MAX_INSTRUCTIONS_PER_DOT}; "
            "use a loop"
        )


@verifies("mx.partial_dot")
def _partial_dot(op: ir.Operation) -> None:
    row, matrix, partial_sums = (tile_type(value.type) for value in (*op.operands, *op.results))
    require_only_attributes(op)
    if partial_sums.element != F32 or not {row.element, matrix.element} <= {F16, BF16, F32}:
        raise Error("needs f16, bf16 or f32 operands, and an f32 result")
    k, n = matrix.shape[0], matrix.shape[-1]
    if (
        len(matrix.shape) != 2
        or row.shape != (1, k)
        or partial_sums.shape[1:] != (n,)
        or partial_sums.shape[0] > k
    ):
        shapes = (shape_text(tile.shape) for tile in (row, matrix, partial_sums))
        raise Error("cannot multiply {} by {} into the partial sums {}".format(*shapes))
    run = k // partial_sums.shape[0]
    if (
        run > matrix.layout.run_length(0)
        or row.layout.sliced(0).threads != matrix.layout.sliced(1).threads
        or partial_sums.layout.threads != matrix.layout.coarsened(0, run).threads
    ):
        raise Error("needs each lane to hold all the operands of its own partial sums")


def _run_depth(a: TileType) -> int:
    """The K that a wave takes in one piece."""
    return min(a.shape[-1], getattr(a.encoding, "k_run", None) or a.shape[-1])


def instruction_for_dot(
    a: TileType, b: TileType, c: TileType, is_scaled: bool = False
) -> Instruction:
    """The instruction that a dot of these tiles issues."""
    parent = c.encoding
    assert isinstance(parent, Matrix)
    first, second = (b, a) if parent.transposed else (a, b)
    rows = instructions_for(parent.generation, first.element, second.element, c.element)
    if rows and not parent.holds(rows[0]):
        raise Error(f"needs sum_bits = {c.element.bits} in the encoding of its accumulator")
    rows = [
        row
        for row in rows
        if row in parent.instructions
        and parent.instr_shape in (None, row.shape)
        and (row.scales or not is_scaled)
    ]
    if not rows:
        shape = f"{shape_text(parent.instr_shape)} " if parent.instr_shape else ""
        raise Error(
            f"has no {shape}{'scaled ' * is_scaled}instruction for {a.element} x {b.element} "
            f"into {c.element} on {parent.generation}"
        )
    problem = (*c.shape[-2:], _run_depth(a))
    for row in rows:
        steps = (*row.d.shape[:: -1 if parent.transposed else 1], row.k)
        if all(size % step == 0 for size, step in zip(problem, steps, strict=True)):
            return row
    smallest = min((row.shape for row in rows), key=math.prod)
    raise Error(f"is {shape_text(problem)}, less than its instruction's {shape_text(smallest)}")
