"""One iteration of a product in which no two waves need the same weight.

The codes then stay packed in LDS, or skip it, and the lane that multiplies one also dequantises it.
Where two lanes would both do so, integers for bf16 are centred on their way into LDS instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of, element_of, to_type
from mxir.dialects.elements import BF16, E2M1, E8M0, F16, F32, I32, U4
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.instructions import RDNA3, RDNA4
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import DotOperand, MatrixEncoding, matrix_encoding
from mxir.dialects.types import TileType
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.block_scales import BlockScales, unpaired
from mxir.lowering.gemm.multiplier import Multiplier, Scaling
from mxir.lowering.gemm.operands import Fetch, Operand
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.lanes.codes import NIBBLE_BIASES
from mxir.lowering.lanes.dequantize import multiplies_e2m1_in_bf16

_MOST_SCALED_ACCUMULATORS = 32 * 32  # of a wave; their products take as many registers again
_LONGEST_UNPACKED_STEP = 64  # a longer one holds so much of A and B that it spills
_HEADROOM = 16  # divided by this, every E8M0 scale is short, and bf16 still holds every weight


def _scales_e2m1(b: Operand, how: Multiplier) -> bool:
    return (b.code, how.b, how.scaling) == (E2M1, BF16, Scaling.OPERANDS)


def _takes_short_scales(b: Operand, how: Multiplier, target: Target) -> bool:
    """With these, e2m1 takes one FMA for each pair of weights, in place of two products."""
    is_multiplied = _scales_e2m1(b, how) and multiplies_e2m1_in_bf16(target)
    return is_multiplied and (b.has_mx_scales or b.is_nvfp4)


@dataclass(frozen=True)
class CodeDots:
    """B's codes and scales stay apart until they reach the lane that multiplies them."""

    a: Operand
    b: Operand
    how: Multiplier
    accumulator: MatrixEncoding
    k_width: int | None  # `None` if the codes are centred on their way into LDS
    step: int  # the K that a wave multiplies while no lane changes its scale
    whole: Schedule
    target: Target

    @classmethod
    def if_possible(
        cls, a: Operand, b: Operand, how: Multiplier, whole: Schedule, target: Target
    ) -> CodeDots | None:
        schedule = whole.piece
        has_codes = b.code.is_unsigned or b.has_byte_codes or b.has_mx_scales or b.is_nvfp4
        has_scales = b.has_block_scales or b.has_unit_scale
        if a.dequantize or not (has_codes and has_scales) or b.code.bits == 6:
            return None
        if not how.instruction or (how.b.bits, how.accumulator) != (16, F32):
            return None
        if schedule.waves[0] > 1 and not schedule.direct_b:  # each weight would be unpacked again
            return None
        depth = schedule.tile[2] // schedule.k_waves
        step, is_skinny = min(b.block, depth), schedule.tile[0] <= INSTRUCTION_SIZE
        is_bf16_int4 = is_skinny and (b.code, how.b) == (U4, BF16) and not schedule.direct_b
        # If one operand's registers interleave two rows, it must be the one that is computed.
        is_interleaved = bool(how.instruction.a.registers_along(0))
        # RDNA issues two FMAs together, but only if they read different scales.
        pairs_fmas = is_bf16_int4 and step < depth and target.generation in (RDNA3, RDNA4)
        accumulator = replace(
            matrix_encoding(target.generation, distribution.accumulator_waves(schedule), F32),
            transposed=is_interleaved or pairs_fmas,
        )

        def run_in(length: int) -> int | None:
            return distribution.run_of_codes(accumulator, b.code, how.b, length, target)

        run, lanes = run_in(step), 1 << sum(1 for k, _ in how.instruction.b.lanes if k)
        builds_tables = _scales_e2m1(b, how) and not multiplies_e2m1_in_bf16(target)
        # A lane with a whole block fills a dword sooner, and builds one table for all of it.
        wants_block = b.is_nvfp4 or (is_skinny and builds_tables and how.instruction.k < step)
        has_block = step * lanes <= depth and step * b.code.bits % 32 == 0 and run_in(step * lanes)
        if has_block and (wants_block or run is None):
            run, step = step, step * lanes
        elif _takes_short_scales(b, how, target) and b.has_mx_scales and 2 * step <= depth:
            # Each scale then serves two dwords of a lane. With four, the reads of A would conflict.
            run, step = run_in(2 * step), 2 * step
        elif run is None:
            # Rounding each scaled weight to bf16 would take longer than the matrix instructions.
            are_bytes = is_skinny and how.b == BF16 and b.has_byte_codes and b.has_block_scales
            pays = is_bf16_int4 or (are_bytes and not schedule.direct_b)
            if not pays or step < how.instruction.k:
                return None
            step = min(step, _LONGEST_UNPACKED_STEP)
        return cls(a, b, how, accumulator, run, step, whole, target)

    @property
    def schedule(self) -> Schedule:
        """Of one piece of the tile, for which an iteration is built."""
        return self.whole.piece

    def zeros(self) -> list[ir.Value]:
        shape = distribution.accumulator_shape(self.schedule)
        return [constant(to_type(TileType(shape, F32, self.accumulator)), 0)]

    @property
    def _scales_accumulator(self) -> bool:
        """That rounds no weight, and takes fewer instructions while a wave has few rows."""
        b = self.b
        if self.step > b.block or b.is_nvfp4:
            return False
        if b.has_mx_scales or b.has_unit_scale:
            return self.how.scaling is Scaling.ACCUMULATOR
        # Offsets need a second matrix instruction, which takes longer than rounding to f16.
        if b.offsets and self.how.b == F16 and not self.target.overlaps_vector_work:
            return False
        (m, n, _), waves = self.whole.tile, self.whole.waves
        rows, columns = m // waves[0], n // waves[1]
        return rows <= INSTRUCTION_SIZE or rows * columns <= _MOST_SCALED_ACCUMULATORS

    @property
    def _bias(self) -> int:
        """What each code may be too large by, since the offsets can take that away again."""
        has_nibbles = self.k_width is not None and self.b.code == U4
        is_biased = has_nibbles and self.b.offsets is not None and self._scales_accumulator
        return NIBBLE_BIASES[self.how.b] if is_biased else 0

    @property
    def _has_short_scales(self) -> bool:
        return _takes_short_scales(self.b, self.how, self.target)

    def _fetch_scales(self, blocks: BlockScales, fetch: Fetch) -> ir.Value:
        if self.b.offsets:
            return blocks.fetch_pairs(fetch, self._bias)
        scales = blocks.fetch_scales(fetch)
        are_shared = self.schedule.tile[0] <= INSTRUCTION_SIZE and self.accumulator.transposed
        if are_shared and self._scales_accumulator and element_of(scales.type) != F16:
            return ops.convert(Expr(scales), F32).value  # once for all the lanes that share one
        if self._has_short_scales:
            return (ops.convert(Expr(scales), BF16) * (1 / _HEADROOM)).value
        return scales

    def result(self, total: ir.Value) -> ir.Value:
        return (Expr(total) * _HEADROOM).value if self._has_short_scales else total

    def add(self, fetch: Fetch, accumulators: list[ir.Value]) -> list[ir.Value]:
        """Past the end of K, A is zero, and B's values are finite."""
        schedule, b, element = self.schedule, self.b, self.how.b
        assert b.dequantize is not None
        lhs, rhs = (DotOperand(x, self.accumulator, self.k_width, self.step) for x in (0, 1))
        blocks = BlockScales(b, rhs, self.step, schedule)
        direct = lhs if schedule.direct_a else None, rhs if schedule.direct_b else None
        activations = fetch(lambda slice_: slice_.values(self.a, self.how.a, direct[0]))
        is_packed = self.k_width is not None
        codes = fetch(lambda x: x.codes(b, direct[1]) if is_packed else x.unscaled(b, element))
        # Signed codes times a power of two are exact in bf16, so nothing is spent on rounding.
        one = constant(to_type(E8M0 if b.has_byte_codes and element == BF16 else element), 1)
        scales = one if b.has_unit_scale else self._fetch_scales(blocks, fetch)
        zero_points = blocks.fetch_zero_points(fetch) if is_packed else None

        [total], (m, n, depth) = accumulators, schedule.tile
        span, on_sums = schedule.k_waves * self.step, self._scales_accumulator
        for start in range(0, depth, span):
            scale = blocks.of_step(scales, start)
            scale, offset = unpaired(scale) if b.offsets else (scale, None)
            values = ops.convert_part(codes, rhs, (span, n), (start, 0))
            if is_packed:
                zero_point = Expr.of(I32, -self._bias).value if self._bias else None
                if zero_points and b.zero_points:
                    held = Expr(blocks.of_step(zero_points, start))
                    zero_point = ops.convert(held, element_of(b.zero_points.type)).value
                values = ops.dequantize(
                    values,
                    one if on_sums else scale,
                    zero_point,
                    element,
                    b.k_axis,
                    interleaved=attribute_of(b.dequantize, "interleaved", False),
                    offsets=None if on_sums else offset,
                    table=b.table,
                    short_scales=self._has_short_scales,
                )
            x = ops.convert_part(activations, lhs, (m, span), (0, start))
            if not on_sums:
                total = ops.dot(x, values, total)
                continue
            if offset:
                total = self._add_scaled(x, constant(values.type, 1), offset, total)
            total = self._add_scaled(x, values, scale, total)
        return [total]

    def _add_scaled(self, a: ir.Value, b: ir.Value, scale: ir.Value, total: ir.Value) -> ir.Value:
        shape = (*distribution.accumulator_shape(self.schedule)[:-2], 1, self.schedule.tile[1])
        scale = ops.convert_layout(ops.convert(Expr(scale), F32).value, self.accumulator, shape)
        return emit("mx.scaled_dot", [a, b, total, constant(to_type(F32), 1), scale], total.type)
