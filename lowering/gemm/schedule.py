"""How a matmul is spread over workgroups and waves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from mxir.dialects.errors import Error
from mxir.dialects.layouts.encodings import require_powers_of_two
from mxir.dialects.support.records import Attribute

INSTRUCTION_SIZE = 16


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@dataclass(frozen=True)
class Schedule(Attribute):
    """The choices that decide a kernel's speed but not its result, rounding aside.

    tile:       M, N and K that one workgroup multiplies in an iteration. With an M of 1,
                lanes lie along K and use vector instructions. An M of 8 needs an instruction of
                that size. They are powers of two, but M and N may be three times one.
    waves:      how many waves share the tile along M and along N.
    prefetch:   how many iterations ahead the loads run, 0 or 1.
    group_rows: workgroups go down this many rows of tiles before they move right, so that those
                which run together share their operands in the cache.
    split_k:    into how many parts K is cut. Each gets workgroups of its own, and a second kernel
                adds up their partial sums.
    lds_buffers: how many tiles of each operand LDS holds. With two or more, an iteration needs
                one barrier instead of two, and a chip that can loads straight into LDS.
    dies:       the chip deals workgroups out in turn to this many dies, each with its own L2 cache.
                Those of one die then get neighbouring tiles.
    stagger:    workgroups start at this many different iterations along K, so that under a
                stride that is a power of two they do not all load from one channel of memory.
    cu_mode:    keeps a workgroup on one compute unit, where the chip would spread it over a pair.
    ping_pong:  half of the waves multiply while the other half read LDS, and then they swap.
    k_waves:    the workgroup has this many sets of `waves`, which share out the tile's K and add up
                their accumulators at the end. Unlike `split_k` it needs no second kernel.
    direct_a, direct_b: the operand skips LDS, and each wave loads what it multiplies.
    """

    mnemonic: ClassVar[str] = "schedule"
    tile: tuple[int, ...]
    waves: tuple[int, ...]
    prefetch: int = 1
    group_rows: int = 8
    split_k: int = 1
    lds_buffers: int = 1
    dies: int = 1
    stagger: int = 1
    cu_mode: bool = False
    ping_pong: bool = False
    k_waves: int = 1
    direct_a: bool = False
    direct_b: bool = False

    def check(self) -> None:
        if len(self.tile) != 3 or len(self.waves) != 2:
            raise Error("a schedule's tile is [M, N, K], and its waves are [M, N]")
        if any(side % 3 == 0 and side > 0 for side in self.tile[:2]):
            self._check_piece()
            return
        require_powers_of_two("tile", self.tile)
        require_powers_of_two("waves", self.waves)
        require_powers_of_two("k_waves", (self.k_waves,))
        is_row = self.tile[0] == self.waves[0] == 1
        is_half = (self.tile[0], self.waves[0]) == (INSTRUCTION_SIZE // 2, 1)
        exempt = "MN" if is_row else "M" if is_half else ""
        for axis, size, waves in zip("MNK", self.tile, (*self.waves, self.k_waves), strict=True):
            if size < INSTRUCTION_SIZE * waves and axis not in exempt:
                raise Error(
                    f"the tile's {axis} is {size}, but must be at least "
                    f"{INSTRUCTION_SIZE * waves}: {INSTRUCTION_SIZE} for each wave along it"
                )
        if self.prefetch not in (0, 1):
            raise Error(f"prefetch must be 0 or 1, not {self.prefetch}")
        if self.lds_buffers > 1 and not self.prefetch:
            raise Error("more than one LDS buffer needs prefetch = 1")
        if self.ping_pong and (self.lds_buffers < 3 or self.wave_count == 1):
            raise Error("ping_pong needs at least 3 LDS buffers and 2 waves")
        limits = {"group_rows": 64, "split_k": 1024, "lds_buffers": 8, "dies": 64, "stagger": 64}
        for name, limit in limits.items():
            if not 1 <= getattr(self, name) <= limit:
                raise Error(f"{name} must lie between 1 and {limit}, not {getattr(self, name)}")

    def _check_piece(self) -> None:
        try:
            if self.piece.tile[0] == 1 or len(self.piece.piece_offsets) > 1:
                raise Error("M and N must be powers of two from 8")
        except Error as error:
            raise Error(f"in a piece of the tile {list(self.tile)}, {error}") from None

    @property
    def piece(self) -> Schedule:
        """Layouts need powers of two, so a side of three times one makes three pieces of a tile."""
        m, n = (side // 3 if side % 3 == 0 else side for side in self.tile[:2])
        return replace(self, tile=(m, n, self.tile[2]))

    @property
    def piece_offsets(self) -> list[tuple[int, int]]:
        (m, n, _), (rows, columns, _) = self.tile, self.piece.tile
        return [(row, column) for row in range(0, m, rows) for column in range(0, n, columns)]

    def fields(self) -> dict[str, object]:
        """Without those of the rarer fields that have their defaults."""
        rare: tuple[str, ...] = ("lds_buffers", "dies", "stagger", "cu_mode", "ping_pong")
        rare += ("k_waves", "direct_a", "direct_b")
        unstated = [name for name in rare if getattr(self, name) == getattr(Schedule, name)]
        return {name: x for name, x in super().fields().items() if name not in unstated}

    def summary(self) -> str:
        fields = (
            (name, "x".join(map(str, value)) if isinstance(value, tuple) else value)
            for name, value in self.fields().items()
        )
        return ", ".join(f"{name} {value}" for name, value in fields)

    @property
    def wave_count(self) -> int:
        return self.waves[0] * self.waves[1] * self.k_waves

    def is_direct(self, operand: int) -> bool:
        return (self.direct_a, self.direct_b)[operand]

    def tile_counts(self, m: int, n: int) -> tuple[int, int]:
        return ceil_div(m, self.tile[0]), ceil_div(n, self.tile[1])

    def workgroup_of(self, m: int, n: int, row: int, column: int) -> int:
        """Which of a matrix's workgroups computes the tile in this row and column of tiles."""
        rows, columns = self.tile_counts(m, n)
        first_row = row - row % self.group_rows
        height = min(self.group_rows, rows - first_row)
        place = first_row * columns + column * height + row - first_row
        share = rows * columns // self.dies
        return place % share * self.dies + place // share if place < share * self.dies else place
