"""How a skinny product brings each lane the scales, offsets and zero points of its own codes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, is_tile
from mxir.dialects.elements import F16, F32, U8
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked, Distributed, DotOperand, Linear
from mxir.lowering.gemm import distribution
from mxir.lowering.gemm.operands import Fetch, KSlice, Operand
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.windows import Window, is_untiled

_LONGEST_RUN = 8  # of the scales that one lane decodes
_MX_RUN = 2  # they share a conversion; with more, each load of a byte would touch too many lines


@dataclass(frozen=True)
class BlockScales:
    """Each `fetch` method gives a tile for an iteration, and `of_step` the part for one dot."""

    b: Operand
    codes: DotOperand  # their encoding in one dot
    step: int  # the K of that dot, for each wave
    schedule: Schedule

    def fetch_scales(self, fetch: Fetch) -> ir.Value:
        return fetch(lambda slice_: slice_.scales(self.b, self._window(slice_)))

    def fetch_pairs(self, fetch: Fetch, bias: int) -> ir.Value:
        """Scales and offsets as the halves of integers, so that one read from LDS gets both.

        The offsets make up for codes that are too large by `bias`.
        """
        scales = Expr(self.fetch_scales(fetch))
        offsets = Expr(fetch(lambda slice_: slice_.offsets(self.b, self._window(slice_))))
        are_halves = element_of(scales.type) == element_of(offsets.type) == F16 and not bias
        element = F16 if are_halves else F32
        scales, offsets = (ops.convert(x, element) for x in (scales, offsets))
        low, high = (
            x.cast("arith.bitcast", f"i{element.bits}").cast("arith.extui", f"i{2 * element.bits}")
            for x in (scales, scales.apply("math.fma", -bias, offsets) if bias else offsets)
        )
        return (low | high << element.bits).value

    def fetch_zero_points(self, fetch: Fetch) -> ir.Value | None:
        """With a whole byte for each."""
        stored = self.b.zero_points
        if stored is None or not is_untiled(stored):
            return stored
        tile = fetch(lambda slice_: self._window(slice_).tile_of(stored))
        return ops.convert(Expr(tile), U8).value if element_of(tile.type).bits < 8 else tile

    def of_step(self, value: ir.Value, start: int) -> ir.Value:
        """For the dot that starts at this K of the iteration."""
        if not is_tile(value.type):
            return value
        shape = self.schedule.k_waves * self.step // self._run, self.schedule.tile[1]
        return ops.convert_part(value, self._encoding, shape, (start // self._run, 0))

    @property
    def _run(self) -> int:
        """The K under one scale."""
        return min(self.step, self.b.block)

    @property
    def _encoding(self) -> Distributed:
        if self._run < self.step and self.codes.k_width != self._run:  # lanes share each block
            shape = self.schedule.k_waves * self.step, self.schedule.tile[1]
            return Linear.of(self.codes.layout(shape, self.b.code).coarsened(0, self._run))
        k_width = 1 if self._run < self.step else None
        return replace(self.codes, k_width=k_width, k_run=self.step // self._run)

    def _window(self, slice_: KSlice) -> Window:
        schedule, b = self.schedule, self.b
        m, n, depth = schedule.tile
        # LDS lets the lanes share their loads of scales. That pays unless they have very few, and
        # descriptors spare each load its own address and mask.
        has_few_scales = m <= INSTRUCTION_SIZE and depth == schedule.k_waves * self.step
        is_direct = schedule.direct_b or (has_few_scales and slice_.target.buffer_flags is not None)
        shared = self._spread((depth // self._run, n), slice_.target)
        encoding = self._encoding if is_direct else shared
        return slice_.window(b).over_blocks(b.k_axis, b.block, self._run, encoding)

    def _spread(self, shape: tuple[int, int], target: Target) -> Blocked:
        """A lane that decodes scales takes neighbours, which come from the same dwords."""
        share = math.prod(shape) // (self.schedule.wave_count * target.wave_size)
        b = self.b
        longest = _LONGEST_RUN if b.has_decoded_scales else _MX_RUN if b.has_mx_scales else 1
        run = max(1, min(share, shape[0], longest))
        runs = distribution.blocks_first((shape[0] // run, shape[1]), 1, self.schedule, target)
        return replace(runs, per_lane=(run, 1))


def unpaired(pairs: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The scales and the offsets."""
    bits = element_of(pairs.type).bits // 2
    low, high = (
        (Expr(pairs) >> shift).cast("arith.trunci", f"i{bits}").cast("arith.bitcast", f"f{bits}")
        for shift in (0, bits)
    )
    return low.value, high.value
