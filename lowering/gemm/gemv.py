"""One iteration of a GEMV, on vector instructions.

It is bound by the bytes of its weights, and then by the instructions spent on each. So the scales
go on the partial sums where they can.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.elements import BF16, E2M1, E8M0, F16, F32, I32, U4, Element
from mxir.dialects.expr import Expr, constant, emit, with_element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked
from mxir.dialects.types import ACCESS_BITS, TileType
from mxir.lowering.gemm.operands import Fetch, KSlice, Operand
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.gemm.windows import Window
from mxir.lowering.lanes.codes import NIBBLE_BIASES
from mxir.lowering.transforms.layouts import distribution

# A block's sum of bf16 times e2m1 codes cannot overflow f32 at this fraction of its size.
_HEADROOM = 2.0**-8


class RowDots:
    """Lanes lie along K, so each byte of B goes from memory to the one lane that needs it."""

    def __init__(self, a: Operand, b: Operand, schedule: Schedule, target: Target) -> None:
        self._a, self._b = a, b
        self._encoding = _along_k(schedule, b.code, target)
        has_bf16_dots = a.element == BF16 and BF16 in target.dot2_types
        self._has_headroom = has_bf16_dots and b.has_mx_scales and b.code == E2M1
        # Scaling each run's sum saves an instruction a weight. It needs values that are exact in
        # f16, and an MX scale could have brought a sum with a wider A back from overflow.
        has_wide_range = not (b.code.is_unsigned or b.has_byte_codes or b.is_nvfp4)
        is_safe = not has_wide_range or a.element == F16 or self._has_headroom
        self._scales_partial_sums = b.has_block_scales and b.block > 1 and is_safe
        # A table is looked up in any type at the same cost, and its entries may need all of f32.
        is_looked_up = bool(b.table) or (b.is_nvfp4 and has_bf16_dots)
        self._unscaled_element = a.element if is_looked_up and a.element.bits >= 16 else F16
        self._is_biased = self._scales_partial_sums and has_bf16_dots and _may_be_biased(b)

        held = self._encoding.per_lane[0]
        self._run = min(held, b.block) if self._scales_partial_sums else held
        shape = (schedule.tile[2] // self._run, schedule.tile[1])
        self._accumulator = to_type(TileType(shape, F32, self._encoding.coarsened(0, self._run)))

    def zeros(self) -> list[ir.Value]:
        return [constant(self._accumulator, 0)]

    def add(self, fetch: Fetch, accumulators: list[ir.Value]) -> list[ir.Value]:
        a, b, total, encoding = self._a, self._b, Expr(accumulators[0]), self._encoding
        a_element, b_element = (F16 if x.element.bits < 16 else x.element for x in (a, b))
        row = fetch(lambda slice_: slice_.values(a, a_element, encoding.transposed()))

        def row_times(matrix: ir.Value) -> Expr:
            return Expr(emit("mx.partial_dot", [row, matrix], self._accumulator))

        def weights(slice_: KSlice) -> ir.Value:
            if b.has_unit_scale:
                return slice_.unscaled(b, F16, encoding)
            return slice_.values(b, F32 if b.dequantize else b_element, encoding, is_rounded=False)

        def blocks(slice_: KSlice) -> Window:
            return slice_.window(b, encoding).over_blocks(b.k_axis, b.block, self._run)

        def plus(total: Expr, sums: Expr, factors: ir.Value) -> Expr:
            return sums.apply("math.fma", ops.convert(Expr(factors), F32), total)

        if not self._scales_partial_sums:
            return [(row_times(fetch(weights)) + total).value]
        unscaled = fetch(self._unscaled)
        parts = row_times(unscaled)
        if self._is_biased:
            assert b.dequantize is not None
            excess = NIBBLE_BIASES[BF16] + (queries.zero_point_limit(b.dequantize) or 0)
            parts = parts - row_times(constant(unscaled.type, excess))
        if b.offsets:
            sums_of_row = row_times(constant(with_element(unscaled.type, a_element), 1))
            total = plus(total, sums_of_row, fetch(lambda x: x.offsets(b, blocks(x))))
        return [plus(total, parts, fetch(lambda x: x.scales(b, blocks(x)))).value]

    def result(self, accumulator: ir.Value) -> ir.Value:
        total = Expr(ops.reduce(accumulator, 0, "add"))
        return (total * (1 / _HEADROOM) if self._has_headroom else total).value

    def _unscaled(self, slice_: KSlice) -> ir.Value:
        b = self._b
        if self._is_biased:
            one, zero_point = constant(to_type(BF16), 1), Expr.of(I32, -NIBBLE_BIASES[BF16]).value
            codes = slice_.codes(b, self._encoding)
            return ops.dequantize(codes, one, zero_point, BF16, b.k_axis, interleaved=True)
        if self._has_headroom:
            scale = constant(to_type(E8M0), _HEADROOM)
            return ops.dequantize(slice_.codes(b, self._encoding), scale, None, BF16, b.k_axis)
        return slice_.unscaled(b, self._unscaled_element, self._encoding)


def _may_be_biased(b: Operand) -> bool:
    """Whether the zero point may be taken from each run's sum, since RDNA cannot subtract in bf16.

    That costs about three bits of the f32 sum, so it is only for those who repack for speed.
    """
    assert b.dequantize is not None
    has_one_zero_point = b.zero_points is None or b.zero_points.type == to_type(I32)
    is_repacked = attribute_of(b.dequantize, "interleaved", False)
    limit = queries.zero_point_limit(b.dequantize) or 0
    return b.code == U4 and is_repacked and has_one_zero_point and limit < 16 and not b.table


def _along_k(schedule: Schedule, stored: Element, target: Target) -> Blocked:
    """B for a single row of A. The more lanes lie along K, the more columns share a lane's A."""
    _, n, depth = schedule.tile
    run = min(
        distribution.code_run(stored) if stored.bits <= 8 else stored.fitting(ACCESS_BITS), depth
    )
    lanes = min(2 * distribution.LANES_PER_CACHE_LINE, depth // run)
    columns = max(1, n // (schedule.waves[1] * target.wave_size // lanes))
    return Blocked(
        (run, columns), (lanes, target.wave_size // lanes), (1, schedule.waves[1]), (0, 1)
    )
