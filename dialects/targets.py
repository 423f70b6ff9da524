"""The chips that mxir compiles for. Passes ask a target for a property, never for its name.

Register files and LDS sizes are LLVM 22's. The groups of lanes that LDS serves together were
measured on a W7900 and an RX 9070 XT (nod-ai/amd-shark-ai, docs/empirical-lds); the other chips
are taken to follow their family.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mxir.dialects.errors import Error

LaneGroups = tuple[tuple[int, ...], ...]


def _runs_of(length: int) -> LaneGroups:
    return tuple(tuple(range(start, start + length)) for start in range(0, 32, length))


@dataclass(frozen=True)
class Target:
    name: str
    wmma_version: int
    b128_lane_groups: LaneGroups
    compute_units: int = 1  # of the largest card; it only steers the choice of a schedule
    simds_per_compute_unit: int = 2
    vgprs_per_simd: int = 1536
    vgpr_granule: int = 24
    max_waves_per_simd: int = 16
    wave_size: int = 32
    max_workgroup_size: int = 1024
    lds_bytes: int = 64 * 1024
    lds_banks: int = 32
    # A 32-bit format, and a range check in bytes.
    buffer_flags: int = 0x31027000
    # An access of up to 16 bytes to memory needs no more alignment than this.
    wide_access_alignment: int = 4

    def lds_lane_groups(self, access_bytes: int) -> LaneGroups:
        """The lanes that LDS serves together. Only lanes of one group can conflict."""
        if access_bytes > 8:
            return self.b128_lane_groups
        return _runs_of(16 if access_bytes > 4 else 32)

    def waves_per_simd(self, vgprs: int) -> int:
        granules = max(1, -(-vgprs // self.vgpr_granule))
        return min(self.max_waves_per_simd, self.vgprs_per_simd // (granules * self.vgpr_granule))


_RDNA3 = Target(
    name="gfx1100",
    wmma_version=1,
    b128_lane_groups=(
        (0, 1, 2, 3, 20, 21, 22, 23),
        (4, 5, 6, 7, 16, 17, 18, 19),
        (8, 9, 10, 11, 28, 29, 30, 31),
        (12, 13, 14, 15, 24, 25, 26, 27),
    ),
)
_SMALL_RDNA3 = replace(_RDNA3, vgprs_per_simd=1024, vgpr_granule=16)
_RDNA4 = Target(name="gfx1200", wmma_version=2, b128_lane_groups=_runs_of(8))

TARGETS = {
    name: replace(family, name=name, compute_units=compute_units)
    for name, family, compute_units in (
        ("gfx1100", _RDNA3, 96),
        ("gfx1101", _RDNA3, 60),
        ("gfx1102", _SMALL_RDNA3, 32),
        ("gfx1103", _SMALL_RDNA3, 12),
        ("gfx1150", _SMALL_RDNA3, 16),
        ("gfx1151", _RDNA3, 40),
        ("gfx1152", _SMALL_RDNA3, 8),
        ("gfx1153", _SMALL_RDNA3, 2),
        ("gfx1200", _RDNA4, 32),
        ("gfx1201", _RDNA4, 64),
    )
}
DEFAULT_TARGET = "gfx1201"


def target_named(name: object) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise Error(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
