"""Dots on the matrix cores: an instruction for each repeat of the encoding, chained along K."""

from __future__ import annotations

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects.attributes import tile_type, to_type
from mxir.dialects.elements import BF16, F16, F32, Element
from mxir.dialects.encodings import Wmma
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.instructions import Instruction
from mxir.dialects.layout import Coordinate, span
from mxir.dialects.types import TileType
from mxir.dialects.verify_dots import instruction_for_dot, scaled_dot_operands
from mxir.lowering.rocdl import codes
from mxir.lowering.rocdl.converter import Converter, lowers, pin_order
from mxir.lowering.rocdl.dequantize import PerBlock
from mxir.lowering.rocdl.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    natural_groups,
    shuffle,
    vector_of,
    words,
)
from mxir.lowering.rocdl.vector_dots import multiply_add


@lowers("mx.dot")
def _dot(
    converter: Converter, op: ir.Operation, a: Registers, b: Registers, c: Registers
) -> Registers:
    a_type, b_type, c_type = (tile_type(operand.type) for operand in op.operands)
    if not isinstance(c_type.encoding, Wmma):
        return multiply_add(a, b, c, c_type)
    instruction = instruction_for_dot(a_type, b_type, c_type)
    a_operands, b_operands = (
        _Operands(a, a_type, -1, instruction),
        _Operands(b, b_type, -2, instruction),
    )
    order = -1 if c_type.encoding.transposed else 1
    elements = (a_type.element, b_type.element)[::order]

    results = instruction.d.register_count
    groups = natural_groups(c_type)
    is_tied = len(groups[0]) > results
    sums = [_as_operand(c.take(group), c_type.element, is_sum=True) for group in groups]
    if instruction.uses_half_registers and not is_tied:
        sums = [shuffle(low, low, [slot // 2 for slot in range(2 * results)]) for low in sums]

    # K is the outer loop, so that no instruction has to wait for the one before it.
    for step in range(a_type.shape[-1] // instruction.k):
        for number, group in enumerate(groups):
            for half in range(len(group) // results):
                corner = c_type.layout.register_offsets[group[half]]
                operands = (a_operands.at(corner, step), b_operands.at(corner, step))[::order]
                tied_half = half if is_tied else None
                sums[number] = _issue(instruction, operands, elements, sums[number], tied_half)
                converter.matrix_instructions += 1
    if (getattr(a_type.encoding, "k_width", None) or 0) > instruction.a.register_count:
        # One read from LDS feeds several instructions. If LLVM mixed this dot with the next, it
        # would keep half-used reads alive, and spill.
        pin_order()

    if instruction.uses_half_registers and not is_tied:
        sums = [shuffle(both, both, range(0, 2 * results, 2)) for both in sums]
    sum_type = vector_of(len(groups[0]), to_type(c_type.element))
    return Registers(c_type.layout, zip(groups, (bitcast(s, sum_type) for s in sums), strict=True))


@lowers("mx.scaled_dot")
def _scaled_dot(
    converter: Converter,
    op: ir.Operation,
    a: Registers,
    b: Registers,
    c: Registers,
    *scales: Registers | ir.Value,
) -> Registers:
    """No chip here scales in its instructions, so each result is scaled as soon as it is there."""
    *given, c_type = (tile_type(operand.type) for operand in op.operands[:3])
    assert isinstance(c_type.encoding, Wmma)
    types = scaled_dot_operands(given[0], given[1], c_type)
    instruction = instruction_for_dot(*types, c_type)
    sides = [
        _Operands(
            x if old == new else codes.widened(x, old.element, new.element),
            new,
            k_axis,
            instruction,
        )
        for x, old, new, k_axis in zip((a, b), given, types, (-1, -2), strict=True)
    ]
    order = -1 if c_type.encoding.transposed else 1
    elements = tuple(type_.element for type_ in types)[::order]
    a_scales, b_scales = (
        PerBlock(x, v.type, c.layout) for x, v in zip(scales, op.operands[3:], strict=True)
    )

    sums = []
    for groups in _diagonal_pairs(c_type):
        products = [constant(vector_of(len(group), "f32"), 0) for group in groups]
        for step in range(types[0].shape[-1] // instruction.k):
            for number, group in enumerate(groups):
                corner = c.layout.register_offsets[group[0]]
                operands = tuple(side.at(corner, step) for side in sides)[::order]
                products[number] = _issue(instruction, operands, elements, products[number], None)
                converter.matrix_instructions += 1
        factors = [a_scales.vector(group, F32) * b_scales.vector(group, F32) for group in groups]
        for group, product, factor in zip(groups, products, factors, strict=True):
            sums.append((group, Expr(product).apply("math.fma", factor, Expr(c.take(group))).value))
    pin_order()  # see _dot
    return Registers(c.layout, sums)


def _diagonal_pairs(tile: TileType) -> list[list[Group]]:
    """The results of single instructions, two at a time that share neither row nor column.

    Two vector instructions issue together only if their operands lie in different registers.
    """
    groups = {group[0]: group for group in natural_groups(tile)}
    repeats = [basis for bit, basis in enumerate(tile.layout.registers) if 1 << bit in groups]
    diagonal = [next((b for b in repeats if b[axis]), None) for axis in (0, 1)]
    step = sum(tile.layout.register_bits([basis for basis in diagonal if basis]))
    pairs = (sorted({first, first ^ step}) for first in groups if first <= first ^ step)
    return [[groups[first] for first in pair] for pair in pairs]


class _Operands:
    """A or B, cut into the vectors that single instructions take."""

    def __init__(self, values: Registers, tile: TileType, k_axis: int, instruction: Instruction):
        self._values, self._element, self._k_axis = values, tile.element, k_axis
        self._length = instruction.a.register_count
        layout = tile.layout
        self._along_k = span(layout.register_bits(layout.registers_along(k_axis)))
        self._taken: dict[tuple[int, int], ir.Value] = {}

    def at(self, corner: Coordinate, step: int) -> ir.Value:
        """The operand of the result that starts at `corner`, in its `step` along K."""
        start = list(corner)
        start[self._k_axis] = 0
        first = self._values.layout.register_at[tuple(start)]
        if (first, step) not in self._taken:
            run = self._along_k[step * self._length : (step + 1) * self._length]
            vector = self._values.take([first | register for register in run])
            self._taken[first, step] = _as_operand(vector, self._element)
        return self._taken[first, step]


def _as_operand(vector: ir.Value, element: Element, is_sum: bool = False) -> ir.Value:
    """The intrinsics take bf16 as i16, and anything narrower packed into dwords."""
    if element == BF16:
        return bitcast(vector, vector_of(ir.VectorType(vector.type).shape[0], "i16"))
    return vector if is_sum or element == F16 else bitcast(vector, words(bits_of(vector.type)))


def _issue(
    instruction: Instruction,
    operands: tuple[ir.Value, ...],
    elements: tuple[Element, ...],
    sums: ir.Value,
    tied_half: int | None,
) -> ir.Value:
    if tied_half is not None:
        # ROCDL has no op for the form that keeps the other half of each register.
        arguments = [*operands, sums, constant(to_type("i1"), tied_half)]
        return llvm.call_intrinsic(
            sums.type, f"llvm.amdgcn.{instruction.op}.tied", arguments, [], []
        )
    flags = {}
    if not instruction.accumulator.is_float:
        flags = {"signA": not elements[0].is_unsigned, "signB": not elements[1].is_unsigned}
    return emit(f"rocdl.{instruction.op}", [*operands, sums], sums.type, **flags)
