"""Dots on the matrix cores: an instruction for each repeat of the encoding, chained along K."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import tile_type, to_type
from mxir.dialects.elements import F32, I8_CODE_DIVISOR
from mxir.dialects.expr import Expr, constant
from mxir.dialects.hardware.instructions import Instruction
from mxir.dialects.layouts.encodings import DotOperand, Matrix
from mxir.dialects.layouts.layout import Coordinate, Layout, log2, span
from mxir.dialects.types import TileType
from mxir.dialects.verify_dots import has_block_scales, instruction_for_dot, scaled_dot_types
from mxir.lowering.lanes import codes, six_bits
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.dequantize import PerBlock
from mxir.lowering.lanes.emitter import Operand, emitter
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    natural_groups,
    shuffle,
    splat,
    vector_of,
    words,
)
from mxir.lowering.lanes.vector_dots import multiply_add


@lowers("mx.dot")
def _dot(
    converter: Converter, op: ir.Operation, a: Registers, b: Registers, c: Registers
) -> Registers:
    c_type = tile_type(op.results[0].type)
    if not isinstance(c_type.encoding, Matrix):
        return multiply_add(a, b, c, c_type)
    return _on_matrix_cores(converter, op, a, b, c)


def _on_matrix_cores(
    converter: Converter,
    op: ir.Operation,
    a: Registers,
    b: Registers,
    c: Registers,
    scales: Sequence[Registers | ir.Value] = (),
) -> Registers:
    a_type, b_type, c_type = (tile_type(operand.type) for operand in op.operands[:3])
    instruction = instruction_for_dot(a_type, b_type, c_type, is_scaled=bool(scales))
    product = _Product(converter, instruction, (a, b), (a_type, b_type, c_type), scales)

    results = instruction.d.register_count
    groups = natural_groups(c_type)
    is_tied = len(groups[0]) > results
    accumulators = [c.take(group) for group in groups]
    if instruction.uses_half_registers and not is_tied:
        accumulators = [
            shuffle(low, low, [slot // 2 for slot in range(2 * results)]) for low in accumulators
        ]
    accumulators = [
        bitcast(vector, to_type(instruction.operand_type(2))) for vector in accumulators
    ]

    # K is the outer loop, so that no instruction has to wait for the one before it.
    for step in range(product.steps):
        for number, group in enumerate(groups):
            for half in range(len(group) // results):
                corner = c_type.layout.register_offsets[group[half]]
                accumulators[number] = product.add(
                    accumulators[number], corner, step, half if is_tied else None
                )
    # Left to mix this dot with the next, LLVM fills the registers with early reads from LDS, and
    # then spills. That pays only where few waves share a SIMD, and no read feeds two instructions.
    run = getattr(a_type.encoding, "k_width", None) or 0
    shares_reads = run > 1 << len(instruction.a.registers_along(1))
    if shares_reads or not converter.target.overlaps_vector_work:
        emitter().pin_order()

    if instruction.uses_half_registers and not is_tied:
        accumulators = [shuffle(both, both, range(0, 2 * results, 2)) for both in accumulators]
    sum_type = vector_of(len(groups[0]), to_type(c_type.element))
    return Registers(
        c_type.layout, zip(groups, (bitcast(s, sum_type) for s in accumulators), strict=True)
    )


@lowers("mx.scaled_dot")
def _scaled_dot(
    converter: Converter,
    op: ir.Operation,
    a: Registers,
    b: Registers,
    c: Registers,
    *scales: Registers | ir.Value,
) -> Registers:
    """Unless the instruction takes the scales, each result is scaled as soon as it is there."""
    if has_block_scales(op):
        return _on_matrix_cores(converter, op, a, b, c, scales)
    *given, c_type = (tile_type(operand.type) for operand in op.operands[:3])
    types = scaled_dot_types(given[0], given[1], c_type)
    instruction, sum_ = instruction_for_dot(*types), types[2].element
    values = [
        x if old == new else codes.widened(x, old.element, new.element, converter.target)
        for x, old, new in zip((a, b), given, types[:2], strict=True)
    ]
    unscaled = _Product(converter, instruction, values, types)
    a_scales, b_scales = (
        PerBlock(x, v.type, c.layout) for x, v in zip(scales, op.operands[3:], strict=True)
    )

    def factors_of(group: Group) -> Expr:
        first, second = (x.vector(group, F32) for x in (a_scales, b_scales))
        if sum_ == F32:
            return first * second
        return first * (1 / I8_CODE_DIVISOR) * (second * (1 / I8_CODE_DIVISOR))

    accumulators = []
    for groups in _diagonal_pairs(c_type):
        products = [constant(vector_of(len(group), sum_.name), 0) for group in groups]
        for step in range(unscaled.steps):
            for number, group in enumerate(groups):
                corner = c.layout.register_offsets[group[0]]
                products[number] = unscaled.add(products[number], corner, step)
        factors = [factors_of(group) for group in groups]
        for group, product, factor in zip(groups, products, factors, strict=True):
            value = ops.convert(Expr(product), F32)
            accumulators.append((group, value.apply("math.fma", factor, Expr(c.take(group))).value))
    emitter().pin_order()  # see _on_matrix_cores
    return Registers(c.layout, accumulators)


def _diagonal_pairs(tile: TileType) -> list[list[Group]]:
    """The results of single instructions, two at a time that share neither row nor column.

    Two vector instructions issue together only if their operands lie in different registers.
    """
    groups = {group[0]: group for group in natural_groups(tile)}
    repeats = [basis for bit, basis in enumerate(tile.layout.registers) if 1 << bit in groups]
    diagonal = [next((b for b in repeats if b[axis]), None) for axis in (-2, -1)]
    step = sum(tile.layout.register_bits([basis for basis in diagonal if basis]))
    pairs = (sorted({first, first ^ step}) for first in groups if first <= first ^ step)
    return [[groups[first] for first in pair] for pair in pairs]


class _Product:
    """A and B, and perhaps their scales, cut into what single instructions take."""

    def __init__(
        self,
        converter: Converter,
        instruction: Instruction,
        values: Sequence[Registers],
        types: Sequence[TileType],
        scales: Sequence[Registers | ir.Value] = (),
    ) -> None:
        self._converter, self._instruction = converter, instruction
        self._values, self._types, self._scales = values, types, scales
        assert isinstance(types[2].encoding, Matrix)
        self._order = (1, 0) if types[2].encoding.transposed else (0, 1)
        self._operand = functools.cache(self._take_operand)
        assert isinstance(types[0].encoding, DotOperand)
        self.steps = types[0].shape[-1] // types[0].encoding.k_parts // instruction.k

    def add(
        self, accumulator: ir.Value, corner: Coordinate, step: int, tied_half: int | None = None
    ) -> ir.Value:
        """To the result that starts at `corner`, add the products of its `step` along K."""
        corner = corner[-len(self._types[0].shape) :]
        starts = (*corner[:-1], 0), (*corner[:-2], 0, corner[-1])
        a, b = (self._operand(index, starts[index], step) for index in self._order)
        self._converter.matrix_instructions += 1
        return emitter().multiply(self._instruction, a, b, accumulator, tied_half)

    def _take_operand(self, index: int, start: Coordinate, step: int) -> Operand:
        instruction, place = self._instruction, self._order.index(index)
        values, element = self._values[index], self._types[index].element

        def taken(layout: Layout, count: int) -> list[int]:
            """One instruction takes a tile's first registers, and further steps count along K."""
            later = [basis for basis in layout.registers[log2(count) :] if basis[-1 - index]]
            first = layout.register_at[start] | span(layout.register_bits(later))[step]
            return [first | register for register in range(count)]

        registers = taken(values.layout, (instruction.a, instruction.b)[place].register_count)
        vector = six_bits.packed(values, registers) if element.bits == 6 else values.take(registers)
        vector = bitcast(vector, to_type(instruction.operand_type(place)))
        if not self._scales:
            return Operand(vector, element)
        scales = self._scales[index]
        assert instruction.scales is not None
        if isinstance(scales, Registers):
            held = scales.take(taken(scales.layout, instruction.scales.register_count))
        else:
            held = splat(scales, instruction.scales.register_count)
        dword = Expr(bitcast(held, words(bits_of(held.type)))).cast("arith.extui", "i32")
        return Operand(vector, element, dword.value)
