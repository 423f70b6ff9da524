"""How attention is spread over workgroups and waves."""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.errors import Error
from mxir.dialects.layouts.encodings import require_powers_of_two
from mxir.dialects.support.records import Record

INSTRUCTION_SIZE = 16
MAX_TILE = 256
MAX_BUFFERS = 8
MAX_WORKGROUPS = 1 << 16


@dataclass(frozen=True)
class AttentionSchedule(Record):
    """The choices that decide attention's speed but not its result, rounding aside.

    tile:        the rows of a workgroup, and the keys of an iteration: powers of two from 16.
    waves:       of a workgroup. They share out the rows.
    prefetch:    whether the next keys and values load while these are multiplied.
    lds_buffers: how many tiles of keys, and of values, LDS holds.
    packs_heads: a workgroup's rows are the queries of all heads of a group, which so share each
                 load of K and V. Otherwise they are those of one head.
    workgroups:  unless it is 0, the keys are split until there are up to so many workgroups, and
                 a second kernel combines their results.
    """

    tile: tuple[int, ...]
    waves: int
    prefetch: bool = True
    lds_buffers: int = 1
    packs_heads: bool = False
    workgroups: int = 0

    def check(self) -> None:
        if len(self.tile) != 2 or not all(INSTRUCTION_SIZE <= x <= MAX_TILE for x in self.tile):
            raise Error(
                f"the tile is [rows, keys], each from {INSTRUCTION_SIZE} to {MAX_TILE}, "
                f"not {list(self.tile)}"
            )
        require_powers_of_two("tile", self.tile)
        require_powers_of_two("waves", (self.waves,))
        if not 1 <= self.lds_buffers <= MAX_BUFFERS:
            raise Error(f"lds_buffers must be from 1 to {MAX_BUFFERS}, not {self.lds_buffers}")
        if self.lds_buffers > 1 and not self.prefetch:
            raise Error("several lds_buffers need prefetch")
        if not 0 <= self.workgroups <= MAX_WORKGROUPS:
            raise Error(f"workgroups must be from 0 to {MAX_WORKGROUPS}, not {self.workgroups}")

    def summary(self) -> str:
        rows, keys = self.tile
        traits = {
            f"{rows} rows by {keys} keys": True,
            f"{self.waves} wave{'s' * (self.waves > 1)}": True,
            "no prefetch": not self.prefetch,
            f"{self.lds_buffers} LDS buffers": self.lds_buffers > 1,
            "packed heads": self.packs_heads,
            f"keys split for {self.workgroups} workgroups": self.workgroups,
        }
        return ", ".join(text for text, holds in traits.items() if holds)
