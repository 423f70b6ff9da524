"""A kernel of any compiler, as the one counter sees it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from bench.cases import AttentionCase, Case
from mxir.compiler.analysis.loop_counts import LoopCounts, count_main_loop, main_loop
from mxir.compiler.analysis.report import Report, metadata
from mxir.dialects.hardware.targets import target_named


@dataclass(frozen=True)
class Listing:
    compiler: str
    tile: tuple[int, ...]
    waves: int
    assembly: str
    report: Report | None = None  # only mxir has one
    limit: str = ""  # in its roofline model


@dataclass(frozen=True)
class Row:
    case: Case | AttentionCase
    listing: Listing
    loop: LoopCounts

    @property
    def vgprs(self) -> int:
        return metadata(self.listing.assembly, "vgpr_count")

    @property
    def spills(self) -> int:
        return metadata(self.listing.assembly, "vgpr_spill_count")

    @property
    def floor(self) -> float:
        """`cyc` if the loop held nothing but its matrix instructions."""
        line = next(line for line in main_loop(self.listing.assembly) if line.is_matrix)
        instruction = line.instruction(target_named(self.case.chip))
        return instruction.cycles * 16**3 / math.prod(instruction.shape)

    @property
    def valu_per_product(self) -> float:
        """For a loop without matrix instructions."""
        lanes = self.listing.waves * target_named(self.case.chip).wave_size
        return self.loop.valu * lanes / math.prod(self.listing.tile)

    @property
    def cost(self) -> tuple[float, ...]:
        """`cyc` bounds the speed only where vector and matrix instructions cannot overlap."""
        if self.loop.cyc is None or self.loop.other is None:
            return math.inf, self.valu_per_product
        is_overlapped = target_named(self.case.chip).overlaps_vector_work
        return (
            (self.loop.other, self.loop.cyc) if is_overlapped else (self.loop.cyc, self.loop.other)
        )


def best_rows(case: Case | AttentionCase, listings: Iterable[Listing]) -> list[Row]:
    """One for each compiler."""
    rows: dict[str, list[Row]] = {}
    for listing in listings:
        if loop := count_main_loop(listing.assembly, target_named(case.chip)):
            rows.setdefault(listing.compiler, []).append(Row(case, listing, loop))
    return [min(tried, key=lambda row: row.cost) for tried in rows.values()]
