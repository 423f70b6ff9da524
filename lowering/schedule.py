"""How a matmul is spread over workgroups and waves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from mxir.dialects.encodings import require_powers_of_two
from mxir.dialects.errors import Error
from mxir.dialects.records import Attribute

INSTRUCTION_SIZE = 16

GRID_WIDTH = 1 << 20
"""The most workgroups along the grid's first axis; a larger launch folds into the second."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True)
class Schedule(Attribute):
    """The choices that decide a kernel's speed but not its result, rounding aside.

    tile:       M, N and K that one workgroup multiplies in a trip of its loop. With an M of 1,
                lanes lie along K and use vector instructions.
    waves:      how many waves share the tile along M and along N.
    prefetch:   how many trips ahead the loads run, 0 or 1.
    group_rows: workgroups go down this many rows of tiles before they move right, so that those
                which run together share their operands in the cache.
    split_k:    into how many parts K is cut. Each gets workgroups of its own, and a second kernel
                adds up their sums.
    """

    mnemonic: ClassVar[str] = "schedule"
    tile: tuple[int, ...]
    waves: tuple[int, ...]
    prefetch: int = 1
    group_rows: int = 8
    split_k: int = 1

    def check(self) -> None:
        if len(self.tile) != 3 or len(self.waves) != 2:
            raise Error("a schedule's tile is [M, N, K], and its waves are [M, N]")
        require_powers_of_two("tile", self.tile)
        require_powers_of_two("waves", self.waves)
        is_row = self.tile[0] == self.waves[0] == 1
        for axis, size, waves in zip("MNK", self.tile, (*self.waves, 1), strict=True):
            if size < INSTRUCTION_SIZE * waves and not (is_row and axis != "K"):
                raise Error(
                    f"the tile's {axis} is {size}, but must be at least "
                    f"{INSTRUCTION_SIZE * waves}: {INSTRUCTION_SIZE} for each wave along it"
                )
        if self.prefetch not in (0, 1):
            raise Error(f"prefetch must be 0 or 1, not {self.prefetch}")
        for name, limit in (("group_rows", 64), ("split_k", 1024)):
            if not 1 <= getattr(self, name) <= limit:
                raise Error(f"{name} must lie between 1 and {limit}, not {getattr(self, name)}")

    def summary(self) -> str:
        fields = (
            (name, "x".join(map(str, value)) if isinstance(value, tuple) else value)
            for name, value in self.fields().items()
        )
        return ", ".join(f"{name} {value}" for name, value in fields)

    def tile_counts(self, m: int, n: int) -> tuple[int, int]:
        return ceil_div(m, self.tile[0]), ceil_div(n, self.tile[1])

    def workgroup_of(self, m: int, n: int, row: int, column: int) -> int:
        """Which workgroup computes the tile in this row and column of tiles."""
        rows, columns = self.tile_counts(m, n)
        first_row = row - row % self.group_rows
        return (
            first_row * columns + column * min(self.group_rows, rows - first_row) + row - first_row
        )


def grid_for(workgroups: int) -> tuple[int, int, int]:
    """A grid within the launch limits. Workgroup (x, y) has the number `x * height + y`."""
    height = ceil_div(workgroups, GRID_WIDTH)
    return ceil_div(workgroups, height), height, 1
