"""The encodings of a dot's accumulator and operands, from the chip's table of instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from mxir.dialects.attributes import tile_type
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import Instruction, instructions_for
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import (
    Blocked,
    Distributed,
    DotOperand,
    Matrix,
    MatrixEncoding,
    matrix_encoding,
)
from mxir.dialects.types import ArrayType, TileType
from mxir.dialects.verify_dots import instruction_for_dot, scaled_dot_types
from mxir.lowering.transforms.layouts import distribution
from mxir.lowering.transforms.layouts.uses import scales_vary_along_k


class Dot:
    """An `mx.dot` or an `mx.scaled_dot`."""

    def __init__(self, op: ir.Operation, target: Target) -> None:
        self.op, self._target = op, target
        self.a, self.b, self.c = (tile_type(x.type) for x in op.operands[:3])
        self._is_scaled = scales_vary_along_k(op)
        self.plain = matrix_encoding(target.generation, (1,) * len(self.c.shape), self.c.element)
        self.instruction = self.instruction_in(self.plain)

    @property
    def kind(self) -> MatrixEncoding | None:
        """Dots of one kind can accumulate in one encoding."""
        return self.plain if self.instruction else None

    def _multiplied(self, encoding: Matrix) -> tuple[TileType, TileType, TileType]:
        """The types that its instructions see."""
        # One instruction's worth, since a single wave might not hold all of the tile.
        shape = (*[1] * (encoding.rank - 2), *(min(size, 32) for size in self.c.shape[-2:]))
        c = TileType(shape, self.c.element, encoding)
        if self.op.name == "mx.scaled_dot" and not self._is_scaled:
            return scaled_dot_types(self.a, self.b, c)
        return self.a, self.b, c

    def instruction_in(self, encoding: Matrix) -> Instruction | None:
        try:
            return instruction_for_dot(*self._multiplied(encoding), self._is_scaled)
        except Error:
            return None

    def can_use(self, encoding: Distributed) -> bool:
        if encoding.rank != len(self.c.shape):
            return False
        if isinstance(encoding, Matrix):
            return self.instruction_in(encoding) is not None
        return isinstance(encoding, Blocked) and self.instruction is None

    def operands(self, parent: Distributed, held: Sequence[TileType | None]) -> list[DotOperand]:
        """For A and B, given how they are `held` now. A run along K that their author gave, or
        with which one of them stays in its lanes, is kept."""
        if not isinstance(parent, MatrixEncoding | Blocked):
            raise Error(f"cannot accumulate in {parent}")
        if isinstance(parent, Blocked):
            return [DotOperand(index, parent) for index in (0, 1)]
        a, b, _ = self._multiplied(parent)
        depth, flat = a.shape[-1], replace(parent, waves=parent.waves[-2:])
        in_order = self._is_scaled or a.element.bits != b.element.bits
        best = [
            replace(distribution.dot_operand(i, flat, x.element, depth, in_order), parent=parent)
            for i, x in enumerate((a, b))
        ]
        if (a, b) != (self.a, self.b):  # widening must not change the layout
            width = replace(a, encoding=best[0]).layout.run_length(-1)
            best = [replace(operand, k_width=operand.k_width or width) for operand in best]
        for index, tile in enumerate(held):
            given = tile.encoding if tile else None
            if isinstance(given, DotOperand) and (given.index, given.parent) == (index, parent):
                other = best[1 - index] if in_order else replace(given, index=1 - index)
                return [given, other][:: -1 if index else 1]
        for index, tile in enumerate(held):
            if tile and tile.encoding == parent and not in_order:
                width = tile.layout.run_length(-1 - index)
                kept = [replace(operand, k_width=width) for operand in best]
                if _stays_in_lanes(tile, kept[index]):
                    return kept
        return best


def _stays_in_lanes(tile: TileType, operand: DotOperand) -> bool:
    try:
        return tile.layout.stays_in_lanes(replace(tile, encoding=operand).layout)
    except Error:  # K is too short for such runs
        return False


def accumulator_encoding(
    dots: Sequence[Dot],
    waves: int,
    inner_axis: int | None,
    is_chained: bool,
    output: ArrayType | None,
    target: Target,
) -> Distributed:
    """One for all of `dots`. Along `inner_axis`, -2 or -1, their results are reduced, or with
    `is_chained` multiplied again. So a wave keeps to itself along it, and a lane where it can."""
    shape = tuple(map(min, zip(*(dot.c.shape for dot in dots), strict=True)))
    column_major = bool(output and distribution.is_column_major(output))
    if (instruction := dots[0].instruction) is None:
        line = distribution.LANES_PER_CACHE_LINE
        lanes = (target.wave_size // line, line)[:: -1 if column_major else 1]
        counts = _wave_counts(shape, lanes, waves, inner_axis)
        return distribution.vector_accumulator(shape, counts, column_major, target)

    plain = dots[0].plain
    if inner_axis is None:
        encoding = distribution.facing(plain, output)
    else:
        lanes_along = [sum(1 for x in instruction.d.lanes if x[axis]) for axis in (-2, -1)]
        encoding = replace(plain, transposed=lanes_along[inner_axis] > min(lanes_along))
    # Narrow tiles and mixed types may suit only the instruction's own orientation.
    encoding = encoding if all(dot.can_use(encoding) for dot in dots) else plain
    if is_chained and inner_axis:
        encoding = _with_largest_instruction(encoding, dots, shape[-3 - inner_axis] // waves)
    one_wave = encoding.instructions[0].d.shape[:: -1 if encoding.transposed else 1]
    return replace(encoding, waves=_wave_counts(shape, one_wave, waves, inner_axis))


def _with_largest_instruction(
    encoding: MatrixEncoding, dots: Sequence[Dot], rows_a_wave: int
) -> MatrixEncoding:
    """Between chained dots, vector work competes for issue slots. A larger instruction that is as
    fast takes fewer of them, and spreads a row over fewer lanes."""
    first = dots[0]
    assert first.instruction is not None
    rate = math.prod(first.instruction.shape) / first.instruction.cycles
    for row in instructions_for(
        encoding.generation, first.a.element, first.b.element, first.c.element
    ):
        is_larger = first.instruction.shape[0] < row.shape[0] <= rows_a_wave
        if is_larger and math.prod(row.shape) / row.cycles >= rate:
            larger = replace(encoding, instr_shape=row.shape)
            if all(dot.can_use(larger) for dot in dots):
                return larger
    return encoding


def _wave_counts(
    shape: tuple[int, ...], one_wave: Sequence[int], waves: int, inner_axis: int | None
) -> tuple[int, ...]:
    """Halves a batch first, and then the longer side: square shares read the fewest operands."""
    share, least = list(shape), [1] * (len(shape) - 2) + list(one_wave)
    counts = [1] * len(shape)
    while math.prod(counts) < waves:
        divisible = [x for x in range(-len(shape), 0) if share[x] > least[x]]
        axis = max(divisible, key=lambda x: (x < -2, x != inner_axis, share[x]), default=-2)
        share[axis], counts[axis] = share[axis] // 2, counts[axis] * 2
    return tuple(counts)
