"""One iteration of a product in which no two waves need the same weight.

The codes then stay packed in LDS, or skip it, and the lane that multiplies one also dequantises it.
Where two lanes would both do so, integers for bf16 are centred on their way into LDS instead.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of, element_of, is_tile, to_type
from mxir.dialects.elements import BF16, E2M1, E8M0, F16, F32, U4, U8
from mxir.dialects.expr import Expr, constant, emit
from mxir.dialects.hardware.instructions import RDNA3, RDNA4
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import DotOperand, MatrixEncoding, matrix_encoding
from mxir.dialects.types import TileType
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.multiplier import Multiplier, Scaling
from mxir.lowering.gemm.operands import Fetch, KSlice, Operand
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.windows import Window, is_untiled

_MOST_SCALED_ACCUMULATORS = 32 * 32  # of a wave; their products take as many registers again
_LONGEST_UNPACKED_STEP = 64  # a longer one holds so much of A and B that it spills


def _in_whole_bytes(tile: ir.Value) -> ir.Value:
    return ops.convert(Expr(tile), U8).value if element_of(tile.type).bits < 8 else tile


@dataclass(frozen=True)
class CodeDots:
    """B's codes and scales stay apart until they reach the lane that multiplies them."""

    a: Operand
    b: Operand
    how: Multiplier
    accumulator: MatrixEncoding
    k_width: int | None  # `None` if the codes are centred on their way into LDS
    step: int  # the K that a wave multiplies while no lane changes its scale
    schedule: Schedule

    @classmethod
    def if_possible(
        cls, a: Operand, b: Operand, how: Multiplier, schedule: Schedule, target: Target
    ) -> CodeDots | None:
        is_integer = b.scales is not None and b.code.is_unsigned and b.has_small_zero_points
        is_byte = b.has_byte_codes and (b.scales is not None or b.has_unit_scale)
        if a.dequantize or not (is_integer or is_byte or (b.has_mx_scales and b.code.bits != 6)):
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
        run = distribution.run_of_codes(accumulator, b.code, how.b, step, target)
        if run is None:
            # Rounding each scaled weight to bf16 would take longer than the matrix instructions.
            pays = is_bf16_int4 and step >= how.instruction.k
            step = min(step, _LONGEST_UNPACKED_STEP)
            return cls(a, b, how, accumulator, None, step, schedule) if pays else None
        lanes = 1 << sum(1 for k, _ in how.instruction.b.lanes if k)
        builds_tables = b.code == E2M1 and how.scaling is Scaling.OPERANDS
        if is_skinny and builds_tables and how.instruction.k < step <= depth // lanes:
            run, step = step, step * lanes  # so that each table serves a whole block
        return cls(a, b, how, accumulator, run, step, schedule)

    def zeros(self) -> list[ir.Value]:
        shape = distribution.accumulator_shape(self.schedule)
        return [constant(to_type(TileType(shape, F32, self.accumulator)), 0)]

    @property
    def _scales_accumulator(self) -> bool:
        """That rounds no weight, and takes fewer instructions while a wave has few rows."""
        if self.b.has_mx_scales or self.b.has_unit_scale:
            return self.how.scaling is Scaling.ACCUMULATOR
        (m, n, _), waves = self.schedule.tile, self.schedule.waves
        rows, columns = m // waves[0], n // waves[1]
        return rows <= INSTRUCTION_SIZE or rows * columns <= _MOST_SCALED_ACCUMULATORS

    def add(self, fetch: Fetch, accumulators: list[ir.Value]) -> list[ir.Value]:
        """Past the end of K, A is zero, and B's values are finite."""
        schedule, b, element = self.schedule, self.b, self.how.b
        assert b.dequantize is not None
        (m, n, depth), parts = schedule.tile, schedule.k_waves
        lhs, rhs = (DotOperand(x, self.accumulator, self.k_width, self.step) for x in (0, 1))
        run = min(self.step, b.block)  # the K under one scale
        per_step = replace(rhs, k_width=1 if run < self.step else None, k_run=self.step // run)

        # LDS lets the lanes share their loads of scales, which pays unless they have very few.
        has_few_scales = m <= INSTRUCTION_SIZE and depth == parts * self.step

        def blocks(slice_: KSlice) -> Window:
            spread = distribution.blocks_first((depth // run, n), 1, schedule, slice_.target)
            encoding = per_step if schedule.direct_b or has_few_scales else spread
            return slice_.window(b).over_blocks(b.k_axis, b.block, run, encoding)

        direct = lhs if schedule.direct_a else None, rhs if schedule.direct_b else None
        activations = fetch(lambda slice_: slice_.values(self.a, self.how.a, direct[0]))
        is_packed = self.k_width is not None
        codes = fetch(lambda x: x.codes(b, direct[1]) if is_packed else x.unscaled(b, element))
        # Signed codes times a power of two are exact in bf16, so nothing is spent on rounding.
        one = constant(to_type(E8M0 if b.has_byte_codes and element == BF16 else element), 1)
        scales = one if b.has_unit_scale else fetch(lambda x: x.scales(b, blocks(x)))
        shares_scales = m <= INSTRUCTION_SIZE and self.accumulator.transposed
        if shares_scales and self._scales_accumulator and element_of(scales.type) != F16:
            scales = ops.convert(Expr(scales), F32).value  # once for all the lanes that share one
        stored = b.dequantize.operands[2:]
        zero_points = next(iter(stored), None)
        if is_packed and stored and is_untiled(stored[0]):
            zero_points = _in_whole_bytes(fetch(lambda slice_: blocks(slice_).tile_of(stored[0])))

        [total], span = accumulators, parts * self.step

        def of_step(value: ir.Value, start: int) -> ir.Value:
            if not is_tile(value.type):
                return value
            return ops.convert_part(value, per_step, (span // run, n), (start // run, 0))

        for start in range(0, depth, span):
            scale = of_step(scales, start)
            values = ops.convert_part(codes, rhs, (span, n), (start, 0))
            if is_packed:
                values = ops.dequantize(
                    values,
                    one if self._scales_accumulator else scale,
                    zero_points
                    and ops.convert(
                        Expr(of_step(zero_points, start)), element_of(stored[0].type)
                    ).value,
                    element,
                    b.k_axis,
                    interleaved=attribute_of(b.dequantize, "interleaved", False),
                )
            x = ops.convert_part(activations, lhs, (m, span), (0, start))
            if self._scales_accumulator:
                shape = (*distribution.accumulator_shape(schedule)[:-2], 1, n)
                scale = ops.convert_layout(
                    ops.convert(Expr(scale), F32).value, self.accumulator, shape
                )
                factors = constant(to_type(F32), 1), scale
                total = emit("mx.scaled_dot", [x, values, total, *factors], total.type)
            else:
                total = ops.dot(x, values, total)
        return [total]
