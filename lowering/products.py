"""The loop along K that gives a workgroup its tile of each matmul.

There are three ways to add one trip's share to the sums: a dot, a scaled dot for each block of
scales, or, for a single row, partial sums in each lane that meet after the loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import array_type, attribute_of, element_of, to_type
from mxir.dialects.bindings import at, producer
from mxir.dialects.elements import E8M0, F16, F32, Element
from mxir.dialects.encodings import Blocked, Wmma
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.targets import Target
from mxir.dialects.types import ArrayType, TileType
from mxir.lowering import distribution
from mxir.lowering.multiplier import MX_BLOCK, Factor, Multiplier, multiplier_for
from mxir.lowering.schedule import Schedule
from mxir.lowering.windows import Window, array_behind, is_whole_operand


def _dequantize_behind(operand: ir.Value) -> ir.Operation | None:
    return producer(operand, "mx.dequantize")


def _factor(operand: ir.Value) -> Factor:
    op = _dequantize_behind(operand)
    is_mx = op is not None and (element_of(op.operands[1].type), attribute_of(op, "block")) == (
        E8M0,
        MX_BLOCK,
    )
    if (
        op
        and is_mx
        and is_whole_operand(op.operands[1])
        and not element_of(op.operands[0].type).is_unsigned
    ):
        return Factor(element_of(op.operands[0].type), is_mx=True)
    return Factor(element_of(operand.type))


@dataclass(frozen=True, eq=False)
class _Trip:
    """One tile along K."""

    schedule: Schedule
    target: Target
    origin: Sequence[Expr]  # of the result's tile
    k: Expr
    end: Expr | None  # of K, if this is the tile that may reach it

    def window(self, operand: ir.Value, index: int, encoding: Blocked | None = None) -> Window:
        """On A (`index` 0) or B, by default in the encoding that loads it best."""
        array = array_behind(operand)
        *batch, row, column = self.origin[-ir.MemRefType(array.type).rank :]
        (m, n, depth), k_edge = self.schedule.tile, "none" if self.end is None else "zero"
        if index == 0:
            origin, shape, edges = [row, self.k], (m, depth), ("any", k_edge)
        else:
            origin, shape, edges = [self.k, column], (depth, n), (k_edge, "any")
        op = _dequantize_behind(operand)
        if op and attribute_of(op, "axis") != -1 - index:
            raise Error(f"needs the blocks of {'AB'[index]} to lie along K")
        code = element_of(op.operands[0].type) if op else None
        encoding = encoding or distribution.loaded_operand(
            shape, 1 - index, array_type(array.type), self.schedule, self.target, code
        )
        return Window([*batch, *origin], shape, encoding, edges)

    def values(self, operand: ir.Value, index: int, element: Element, window: Window) -> ir.Value:
        """The operand's tile, scales included, with zeros past the end of K."""
        op = _dequantize_behind(operand)
        if op is None:
            return ops.convert(Expr(window.tile_of(operand)), element).value
        with at(op):
            narrowest = min(element, element_of(operand.type), key=lambda x: x.bits)
            tile = ops.convert(Expr(window.dequantized(op, to_type(narrowest))), element)
        # Codes past the end may be anything, and so may become infinite when they are scaled.
        code = element_of(op.operands[0].type)
        if self.end is not None and (code.is_unsigned or code.bits < 8):
            tile = tile.where(window.positions(-1 - index) < window.everywhere(self.end), 0)
        return tile.value

    def unscaled(self, operand: ir.Value, element: Element, window: Window) -> ir.Value:
        op = _dequantize_behind(operand)
        if op and not element_of(op.operands[0].type).is_float:
            return window.dequantized(op, to_type(element), is_scaled=False)
        return ops.convert(Expr(window.tile_of(op.operands[0] if op else operand)), element).value


def multiply(
    matmuls: Sequence[ir.Operation],
    origin: Sequence[Expr],
    output: ArrayType,
    schedule: Schedule,
    target: Target,
) -> list[ir.Value]:
    """All the matmuls share one loop, and each tile that they have in common."""
    multipliers = []
    for op in matmuls:
        with at(op):
            a, b = map(_factor, op.operands[:2])
            multipliers.append(multiplier_for(a, b, element_of(op.results[0].type), target))
    way: _Dots | _RowDots
    if schedule.tile[0] == 1:
        way = _RowDots(matmuls, schedule, target)
    else:
        uses_matrix_cores = any(how.uses_matrix_cores for how in multipliers)
        distribute = distribution.matrix_result if uses_matrix_cores else distribution.vector_result
        way = _Dots(matmuls, multipliers, distribute(schedule, output, target), schedule)

    end, first, last = _k_range(matmuls[0], origin, schedule)
    sums = ops.loop(
        first,
        last,
        schedule.tile[2],
        way.add(_Trip(schedule, target, origin, last, end), way.zeros()),
        lambda k, sums: way.add(_Trip(schedule, target, origin, k, None), sums),
        prefetch=schedule.prefetch > 0,
    )
    return [ops.reduce(parts, 0, "add") for parts in sums] if schedule.tile[0] == 1 else sums


def _k_range(
    matmul: ir.Operation, origin: Sequence[Expr], schedule: Schedule
) -> tuple[Expr, Expr | int, Expr]:
    """K, and where this workgroup's first and last tiles along it start."""
    depth, a = schedule.tile[2], array_behind(matmul.operands[0])
    is_split = len(origin) > ir.MemRefType(a.type).rank
    parts = ir.ShapedType(matmul.results[0].type).shape[0] if is_split else 1
    if parts != schedule.split_k:
        raise Error(f"cuts K into {parts} parts, but its schedule has split_k = {schedule.split_k}")
    if len(matmul.operands) == 2 and _dequantize_behind(matmul.operands[0]):
        raise Error("needs K as its third operand, since A's codes do not show it")
    end = Expr(matmul.operands[2]) if len(matmul.operands) > 2 else ops.size(a, -1)
    last = (end - 1).maximum(0) // depth
    if not is_split:
        return end, 0, last * depth
    share = last // parts + 1
    # A part with nothing to do gets the one tile past the end, which is all zeros.
    first = (origin[0] * share).minimum(last + 1)
    return end, first * depth, (first + share - 1).minimum(last).maximum(first) * depth


@dataclass(frozen=True)
class _Dots:
    matmuls: Sequence[ir.Operation]
    multipliers: Sequence[Multiplier]
    encoding: Wmma | Blocked
    schedule: Schedule

    def zeros(self) -> list[ir.Value]:
        types = (
            TileType(self.schedule.tile[:2], how.accumulator, self.encoding)
            for how in self.multipliers
        )
        return [constant(to_type(type_), 0) for type_ in types]

    def add(self, trip: _Trip, sums: list[ir.Value]) -> list[ir.Value]:
        uses = [
            [(op.operands[0], 0, how.a), (op.operands[1], 1, how.b)]
            for op, how in zip(self.matmuls, self.multipliers, strict=True)
        ]
        if any(how.scales_sums for how in self.multipliers):
            return [self._add_scaled(trip, pair, c) for pair, c in zip(uses, sums, strict=True)]

        def operand(value: ir.Value, index: int, element: Element) -> ir.Value:
            encoding = distribution.dot_operand(
                index, self.encoding, element, self.schedule.tile[2]
            )
            return ops.convert_layout(
                trip.values(value, index, element, trip.window(value, index)), encoding
            )

        tiles = {use: operand(*use) for use in dict.fromkeys(use for pair in uses for use in pair)}
        return [ops.dot(tiles[a], tiles[b], c) for (a, b), c in zip(uses, sums, strict=True)]

    def _add_scaled(
        self, trip: _Trip, uses: list[tuple[ir.Value, int, Element]], sums: ir.Value
    ) -> ir.Value:
        m, n, depth = self.schedule.tile
        if depth < MX_BLOCK:
            raise Error(f"scales its sums, so the tile's K must be at least {MX_BLOCK}")
        sides = []
        for value, index, element in uses:
            window, op = trip.window(value, index), _dequantize_behind(value)
            if op and _factor(value).is_mx:
                scales = self._scales(
                    op.operands[1], window.over_blocks(-1 - index, MX_BLOCK, MX_BLOCK), trip, index
                )
                sides.append((trip.unscaled(value, element, window), scales))
            else:
                sides.append(
                    (trip.values(value, index, element, window), constant(to_type(F32), 1))
                )

        for block in range(depth // MX_BLOCK):
            operands, factors = [], []
            for (_, index, element), (tile, scales), size, step in zip(
                uses, sides, (m, n), (1, -1), strict=True
            ):
                encoding = distribution.dot_operand(index, self.encoding, element, MX_BLOCK)
                operands.append(
                    ops.convert_part(
                        tile, encoding, (size, MX_BLOCK)[::step], (0, block * MX_BLOCK)[::step]
                    )
                )
                if isinstance(scales.type, ir.ShapedType):
                    scales = ops.convert_part(
                        scales, self.encoding, (size, 1)[::step], (0, block)[::step]
                    )
                factors.append(scales)
            sums = emit("mx.scaled_dot", [*operands, sums, *factors], sums.type)
        return sums

    def _scales(self, scales: ir.Value, window: Window, trip: _Trip, index: int) -> ir.Value:
        """Widened once for the workgroup, on their way into LDS."""
        encoding = distribution.one_row_a_lane(window.shape, index, self.schedule, trip.target)
        return ops.convert(Expr(replace(window, encoding=encoding).tile_of(scales)), F32).value


class _RowDots:
    """Lanes lie along K, so each byte of B goes from memory to the one lane that needs it."""

    def __init__(self, matmuls: Sequence[ir.Operation], schedule: Schedule, target: Target) -> None:
        self._a, self._b = matmuls[0].operands[:2]
        is_float = all(
            element_of(x.type).is_float and element_of(x.type).bits <= 32
            for x in (self._a, self._b)
        )
        if (
            len(matmuls) > 1
            or element_of(matmuls[0].results[0].type) != F32
            or not is_float
            or _dequantize_behind(self._a)
        ):
            raise Error("has a tile of one row, which needs one real product in f32 and a plain A")
        op = self._dequantize = _dequantize_behind(self._b)
        stored = element_of((op.operands[0] if op else self._b).type)
        self._encoding = distribution.along_k(schedule, stored, target)
        self._run = min(
            self._encoding.per_lane[0], attribute_of(op, "block") if op else schedule.tile[2]
        )
        # Scaling each run's sum saves an instruction a weight. It needs exact f16 values, and MX
        # scales could bring a sum with a wider A back from overflow.
        self._scales_sums = (
            op is not None
            and self._run > 1
            and is_whole_operand(op.operands[1])
            and not any(element_of(x.type).is_float for x in op.operands[2:])
            and (stored.is_unsigned or element_of(self._a.type) == F16)
        )
        self._run = self._run if self._scales_sums else self._encoding.per_lane[0]
        shape = (schedule.tile[2] // self._run, schedule.tile[1])
        self._sums = to_type(TileType(shape, F32, self._encoding.coarsened(0, self._run)))

    def zeros(self) -> list[ir.Value]:
        return [constant(self._sums, 0)]

    def add(self, trip: _Trip, sums: list[ir.Value]) -> list[ir.Value]:
        def widened(value: ir.Value) -> Element:
            return F16 if element_of(value.type).bits < 16 else element_of(value.type)

        window = trip.window(self._b, 1, self._encoding)
        row = trip.values(
            self._a, 0, widened(self._a), trip.window(self._a, 0, self._encoding.transposed())
        )
        op = self._dequantize
        if not op or not self._scales_sums:
            matrix = trip.values(self._b, 1, widened(self._b), window)
            return [(Expr(emit("mx.partial_dot", [row, matrix], self._sums)) + Expr(sums[0])).value]
        parts = Expr(emit("mx.partial_dot", [row, trip.unscaled(self._b, F16, window)], self._sums))
        scales = window.over_blocks(-2, attribute_of(op, "block"), self._run).tile_of(
            op.operands[1]
        )
        return [parts.apply("math.fma", ops.convert(Expr(scales), F32), Expr(sums[0])).value]
