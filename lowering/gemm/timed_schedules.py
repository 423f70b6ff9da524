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
    _timed((8, 16, 256), (1, 1, 4), 4, 100, 119, 138, 157),
    _timed((16, 32, 256), (1, 1, 4), 4, 175, 241),
    _timed((32, 32, 256), (1, 1, 4), 4, 184),
    _timed((32, 48, 256), (1, 1, 4), 4, 226),
    _timed((32, 64, 128), (1, 2, 2), 4, 333, 489),
    _timed((48, 64, 128), (1, 2, 2), 4, 371, 619),
    _timed((64, 32, 256), (1, 1, 4), 4, 258),
    _timed((64, 64, 128), (1, 1, 4), 3, 467, 674),
    _timed((64, 64, 128), (1, 2, 2), 4, 404),
    _timed((64, 96, 128), (1, 2, 2), 4, 557),
    _timed((64, 128, 64), (1, 2, 2), 4, 688, 1133),
    _timed((64, 192, 64), (1, 4, 1), 3, 1012, 1636),
    _timed((96, 64, 128), (1, 2, 2), 4, 516),
    _timed((96, 128, 64), (2, 2, 1), 3, 1054, 1630),
    _timed((128, 96, 64), (2, 2, 1), 3, 960, 1548),
    _timed((128, 96, 128), (2, 2, 2), 4, 912),
    _timed((128, 128, 64), (2, 2, 1), 3, 1082, 1966),
    _timed((128, 128, 64), (2, 2, 1), 5, 1053),
)

# A wave that dequantises takes all of the tile's rows, so that no other repeats its work.
QUANTISED = (
    _timed((8, 16, 512), (1, 1, 4), 4, 75, 109, 143, 178),
    _timed((8, 16, 1024), (1, 1, 8), 3, 54, 97, 139),
    _timed((8, 32, 512), (1, 1, 4), 3, 132, 170, 208, 247),
    _timed((16, 16, 512), (1, 1, 4), 4, 124, 126),
    _timed((16, 32, 512), (1, 1, 4), 2, 176, 209, 241, 273),
    _timed((16, 32, 512), (1, 1, 4), 3, 142, 192, 242),
    _timed((16, 32, 512), (1, 1, 4), 4, 141, 199),
    _timed((24, 32, 512), (1, 1, 4), 3, 159, 216),
    _timed((24, 64, 256), (1, 2, 2), 3, 262, 366, 470),
    _timed((32, 32, 512), (1, 1, 4), 2, 198, 253),
    _timed((32, 48, 512), (1, 1, 4), 2, 229, 323),
    _timed((32, 64, 512), (1, 2, 4), 3, 239),
    _timed((32, 128, 512), (1, 4, 4), 3, 392),
    _timed((48, 64, 512), (1, 2, 4), 3, 315),
    _timed((48, 128, 256), (1, 4, 1), 2, 552, 951),
    _timed((64, 64, 256), (1, 2, 2), 2, 399, 655),
    _timed((64, 64, 256), (1, 2, 2), 4, 388),
    _timed((64, 64, 512), (1, 2, 4), 2, 398),
    _timed((64, 96, 256), (1, 2, 2), 2, 554, 899),
    _timed((64, 96, 512), (1, 2, 4), 2, 525),
    _timed((64, 128, 256), (1, 4, 1), 2, 651, 1156),
    _timed((64, 128, 256), (1, 4, 2), 3, 632),
    _timed((96, 64, 256), (1, 2, 2), 2, 508, 905),
    _timed((96, 128, 128), (1, 4, 1), 2, 928, 1663),
    _timed((96, 128, 256), (1, 4, 2), 3, 877),
    _timed((128, 128, 128), (1, 4, 1), 2, 1131, 2069),
    _timed((128, 128, 256), (1, 4, 2), 2, 1121),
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
