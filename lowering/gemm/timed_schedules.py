"""The schedules that streaming.py chooses from, and how long an H100 takes for each.

The cycles are for 64 of K, with one workgroup on a compute unit, then two, and so on for as many as
fit. They are a least-squares fit of `streaming._cycles` to the times of each schedule on nine
layers, at every M that is a multiple of its rows. The weights were bf16, or int4 in blocks of 128.
A schedule is here if it was the fastest on some layers, or keeps one more row from costing much.
"""

from __future__ import annotations

from typing import NamedTuple

from mxir.lowering.gemm.schedule import Schedule


class Timed(NamedTuple):
    schedule: Schedule
    cycles: tuple[int, ...]


def _timed(tile: tuple[int, ...], waves: tuple[int, ...], lds_buffers: int, *cycles: int) -> Timed:
    """`waves` lie along M, N and K."""
    return Timed(Schedule(tile, waves[:2], k_waves=waves[2], lds_buffers=lds_buffers), cycles)


DENSE = (
    _timed((8, 16, 256), (1, 1, 4), 4, 90, 110, 130, 150),
    _timed((16, 32, 256), (1, 1, 4), 4, 175, 240),
    _timed((32, 32, 256), (1, 1, 4), 4, 184),
    _timed((32, 48, 256), (1, 1, 4), 4, 226),
    _timed((32, 64, 128), (1, 2, 2), 4, 333, 490),
    _timed((48, 64, 128), (1, 2, 2), 4, 372, 620),
    _timed((48, 96, 128), (1, 2, 2), 4, 468),
    _timed((64, 32, 256), (1, 1, 4), 4, 259),
    _timed((64, 64, 128), (1, 1, 4), 3, 468, 675),
    _timed((64, 64, 128), (1, 2, 2), 4, 405),
    _timed((64, 96, 128), (1, 2, 2), 4, 558),
    _timed((64, 128, 64), (1, 2, 2), 4, 690, 1135),
    _timed((64, 192, 64), (1, 4, 1), 3, 1014, 1639),
    _timed((96, 64, 128), (1, 2, 2), 4, 517),
    _timed((96, 96, 64), (2, 2, 1), 4, 792, 1397),
    _timed((96, 128, 64), (2, 2, 1), 3, 1056, 1633),
    _timed((96, 192, 64), (1, 4, 1), 3, 1233, 2154),
    _timed((128, 96, 64), (2, 2, 1), 3, 962, 1551),
    _timed((128, 96, 128), (2, 2, 2), 4, 914),
    _timed((128, 128, 64), (2, 2, 1), 3, 1085, 1970),
    _timed((128, 128, 64), (2, 2, 1), 5, 1055),
)

# A wave that dequantises takes all of the tile's rows, so that no other repeats its work.
QUANTISED = (
    _timed((8, 16, 512), (1, 1, 4), 4, 75, 110, 144, 179),
    _timed((8, 16, 1024), (1, 1, 8), 3, 55, 97, 140),
    _timed((8, 32, 512), (1, 1, 4), 3, 132, 171, 209, 248),
    _timed((16, 16, 512), (1, 1, 4), 4, 125, 127),
    _timed((16, 32, 512), (1, 1, 4), 2, 177, 210, 242, 274),
    _timed((16, 32, 512), (1, 1, 4), 3, 143, 193, 243),
    _timed((16, 32, 512), (1, 1, 4), 4, 141, 200),
    _timed((24, 32, 512), (1, 1, 4), 3, 160, 217),
    _timed((24, 64, 256), (1, 2, 2), 3, 263, 368, 472),
    _timed((32, 32, 512), (1, 1, 4), 2, 220, 254),
    _timed((32, 48, 512), (1, 1, 4), 2, 230, 324),
    _timed((32, 64, 512), (1, 2, 4), 3, 240),
    _timed((32, 128, 512), (1, 4, 4), 3, 393),
    _timed((48, 64, 512), (1, 2, 4), 3, 316),
    _timed((48, 96, 256), (1, 2, 2), 2, 494, 742),
    _timed((48, 96, 512), (1, 2, 4), 2, 459),
    _timed((48, 128, 256), (1, 4, 1), 2, 554, 954),
    _timed((64, 64, 256), (1, 2, 2), 2, 401, 656),
    _timed((64, 64, 256), (1, 2, 2), 4, 390),
    _timed((64, 64, 512), (1, 2, 4), 2, 399),
    _timed((64, 96, 256), (1, 2, 2), 3, 535),
    _timed((64, 96, 256), (1, 2, 2), 2, 556, 901),
    _timed((64, 96, 512), (1, 2, 4), 2, 526),
    _timed((64, 128, 256), (1, 4, 1), 2, 653, 1159),
    _timed((64, 128, 256), (1, 4, 2), 3, 633),
    _timed((96, 64, 256), (1, 2, 2), 2, 510, 906),
    _timed((96, 128, 128), (1, 4, 1), 2, 930, 1667),
    _timed((96, 128, 256), (1, 4, 2), 3, 879),
    _timed((128, 128, 128), (1, 4, 1), 2, 1134, 2074),
    _timed((128, 128, 256), (1, 4, 2), 2, 1124),
)

# For up to 8 rows and weights that take longer to decode, as timed with repacked Q4_K on five
# layers. Their scales wait for memory once an iteration, so iterations are long, and A skips LDS to
# leave room for several workgroups.
DECODED = (
    Timed(Schedule((8, 16, 1024), (1, 1), k_waves=8, lds_buffers=2, direct_a=True), (70, 130, 175)),
    Timed(
        Schedule((8, 32, 1024), (1, 1), k_waves=4, lds_buffers=2, direct_a=True),
        (170, 210, 280, 350),
    ),
)
