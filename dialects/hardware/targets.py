"""The chips that mxir compiles for. Passes ask a target for a property, never for its name.

Register files and LDS sizes are LLVM 22's. The groups of lanes that LDS serves together were
measured on a W7900, an RX 9070 XT, an MI300X and an MI350X (nod-ai/amd-shark-ai,
docs/empirical-lds); the other RDNA chips are taken to follow their family. gfx1250's are a guess,
on which only speed depends.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace

from mxir.dialects.elements import BF16, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16, Element
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import (
    CDNA3,
    CDNA4,
    CDNA5,
    HOPPER,
    RDNA3,
    RDNA4,
    Generation,
)
from mxir.dialects.hardware.transposers import (
    DS_LOAD_TR16,
    DS_READ_TR8,
    DS_READ_TR16,
    GLOBAL_LOAD_TR16,
    LDMATRIX,
    LDMATRIX_TRANS,
    Transposer,
)
from mxir.dialects.layouts.layout import Layout
from mxir.dialects.types import ArrayType

LaneGroups = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Target:
    name: str
    generation: Generation
    runtime: str = "hip"  # or "cuda"
    operand_types: tuple[Element, ...] = ()  # beside quantised weights, if it does not take all
    b128_lane_groups: LaneGroups = ()  # of the first 32 lanes, unless they are plain runs
    compute_units: int = 1  # of the largest card; it only steers the choice of a schedule
    dies: int = 1  # each has an L2 cache, and they take turns with the workgroups
    pairs_compute_units: bool = True  # by default, a workgroup spreads over two
    simds_per_compute_unit: int = 2
    vgprs_per_simd: int = 1536
    vgpr_granule: int = 24
    max_vgprs: int = 256  # of one wave, with its AGPRs
    max_waves_per_simd: int = 16
    wave_size: int = 32
    max_workgroup_size: int = 1024
    lds_bytes: int = 64 * 1024  # of one workgroup
    lds_banks: int = 32
    # For each operand. A second costs a few vector instructions, and a third needs a wait that
    # leaves some copies in flight.
    lds_buffers: int = 1
    # Of a buffer descriptor, if it has them: a 32-bit format, and a range check in bytes.
    buffer_flags: int | None = 0x31027000
    # Whether a wide access that crosses a descriptor's end is known to keep all dwords before it.
    clips_by_dword: bool = True
    # An access of up to 16 bytes to memory needs no more alignment than this.
    wide_access_alignment: int = 4
    has_unaligned_buffer_loads: bool = True  # a load through a descriptor needs none at all
    overlaps_vector_work: bool = False  # with the work of the matrix unit
    predicates_loads: bool = False  # so a load under a lane's condition costs no branch
    # Rows a multiple of 2048 bytes apart are reported to collide in its L2 cache.
    staggers: bool = False
    dot2_types: tuple[Element, ...] = (F16,)
    has_bf16_math: bool = False
    rounds_to_bf16: bool = False  # from f32, in one instruction
    has_scaled_conversions: bool = False  # from fp8 and fp4
    widens: tuple[Element, ...] = ()  # the kinds of fp8 that an instruction converts, two at once
    copies_to_lds: bool = False  # 16 bytes a lane from memory, past the registers
    pads_lds: bool = True  # else its buffers are swizzled, to fill it or for the sake of copies
    lds_transposers: tuple[Transposer, ...] = ()
    memory_transposers: tuple[Transposer, ...] = ()
    members: tuple[str, ...] = ()  # of a generic target, whose code runs on all these chips

    @property
    def chips(self) -> tuple[str, ...]:
        """Those that run its code."""
        return self.members or (self.name,)

    @property
    def code_object_version(self) -> int:
        """Version 5 loads on ROCm 5.7 and later, but cannot name a generic target."""
        return 6 if self.members else 5

    def require_wave(self, layout: Layout) -> None:
        if (lanes := 1 << len(layout.lanes)) != self.wave_size:
            raise Error(f"has a tile on {lanes} lanes, but a wave has {self.wave_size}")

    def transposers_for(self, array: ArrayType) -> list[Transposer]:
        """The transposing loads from memory that suit it. No descriptor clips them, so its rows
        must be whole pieces."""
        return [
            transposer
            for transposer in self.memory_transposers
            if array.is_compact
            and transposer.alignment <= array.promises.align
            and transposer.element_bits == array.element.bits
            and transposer.length <= array.promises.multiple
        ]

    def lds_lane_groups(self, access_bytes: int) -> LaneGroups:
        """The lanes that LDS serves together. Only lanes of one group can conflict."""
        halves = range(0, self.wave_size, 32)
        if access_bytes > 8 and self.b128_lane_groups:
            return tuple(
                tuple(h + x for x in group) for h in halves for group in self.b128_lane_groups
            )
        dwords = 4 if access_bytes > 8 else 2 if access_bytes > 4 else 1
        run = min(self.wave_size, self.lds_banks // dwords)
        return tuple(tuple(range(start, start + run)) for start in range(0, self.wave_size, run))

    def waves_per_simd(self, vgprs: int) -> int:
        granules = max(1, -(-vgprs // self.vgpr_granule))
        return min(self.max_waves_per_simd, self.vgprs_per_simd // (granules * self.vgpr_granule))


_RDNA3 = Target(
    name="gfx1100",
    generation=RDNA3,
    dot2_types=(F16, BF16),
    staggers=True,
    b128_lane_groups=(
        (0, 1, 2, 3, 20, 21, 22, 23),
        (4, 5, 6, 7, 16, 17, 18, 19),
        (8, 9, 10, 11, 28, 29, 30, 31),
        (12, 13, 14, 15, 24, 25, 26, 27),
    ),
)
_SMALL_RDNA3 = replace(_RDNA3, vgprs_per_simd=1024, vgpr_granule=16)
_RDNA4 = Target(
    name="gfx1200",
    generation=RDNA4,
    dot2_types=(F16, BF16),
    staggers=True,
    widens=(E4M3, E5M2),
    memory_transposers=(GLOBAL_LOAD_TR16,),
)
_CDNA3 = Target(
    name="gfx942",
    generation=CDNA3,
    b128_lane_groups=_RDNA3.b128_lane_groups,
    dies=8,
    pairs_compute_units=False,
    simds_per_compute_unit=4,
    vgprs_per_simd=512,
    vgpr_granule=8,
    max_vgprs=512,
    max_waves_per_simd=8,
    wave_size=64,
    lds_buffers=2,
    buffer_flags=0x00027000,
    overlaps_vector_work=True,
    widens=(E4M3_FNUZ, E5M2_FNUZ),
    pads_lds=False,
)
_CDNA4 = replace(
    _CDNA3,
    generation=CDNA4,
    b128_lane_groups=(
        (0, 1, 2, 3, 12, 13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 27),
        (4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 18, 19, 28, 29, 30, 31),
    ),
    lds_bytes=160 * 1024,
    lds_banks=64,
    rounds_to_bf16=True,
    has_scaled_conversions=True,
    widens=(E4M3, E5M2),
    copies_to_lds=True,
    lds_transposers=(DS_READ_TR16, DS_READ_TR8),
)
_CDNA5 = Target(
    name="gfx1250",
    generation=CDNA5,
    pairs_compute_units=False,
    simds_per_compute_unit=4,
    vgprs_per_simd=1024,
    vgpr_granule=16,
    max_vgprs=1024,
    lds_bytes=320 * 1024,
    lds_banks=64,
    lds_buffers=2,
    buffer_flags=0,
    clips_by_dword=False,  # the manual says that it does, but AMD's emulator drops one more
    has_unaligned_buffer_loads=False,
    overlaps_vector_work=True,
    rounds_to_bf16=True,
    widens=(E4M3, E5M2),
    dot2_types=(),
    lds_transposers=(DS_LOAD_TR16,),
)
_HOPPER = Target(
    name="sm_90",
    generation=HOPPER,
    runtime="cuda",
    operand_types=(F16, BF16),
    pairs_compute_units=False,
    simds_per_compute_unit=4,
    vgprs_per_simd=512,
    vgpr_granule=8,
    lds_bytes=227 * 1024,
    lds_buffers=3,
    buffer_flags=None,
    wide_access_alignment=16,
    has_unaligned_buffer_loads=False,
    overlaps_vector_work=True,
    dot2_types=(),
    predicates_loads=True,
    has_bf16_math=True,
    rounds_to_bf16=True,
    widens=(E4M3,),
    copies_to_lds=True,
    pads_lds=False,
    lds_transposers=(LDMATRIX, LDMATRIX_TRANS),
)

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
        ("gfx942", _CDNA3, 304),
        ("gfx950", _CDNA4, 256),
        ("gfx1250", _CDNA5, 256),
        ("sm_90", _HOPPER, 132),
    )
}


def _generic(name: str, least: Target) -> Target:
    """Its code must fit the least of its chips, and fill the largest."""
    chips = [chip for chip in TARGETS.values() if chip.generation == least.generation]
    units = max(chip.compute_units for chip in chips)
    return replace(least, name=name, compute_units=units, members=tuple(x.name for x in chips))


TARGETS |= {
    name: _generic(name, least)
    for name, least in (("gfx11-generic", _SMALL_RDNA3), ("gfx12-generic", _RDNA4))
}
DEFAULT_TARGET = "gfx1201"


def target_serving(name: str, targets: Container[str]) -> str | None:
    """Which of `targets` has the code for a chip: its own, or else its generic target."""
    generic = (x.name for x in TARGETS.values() if name in x.members)
    return next((x for x in (name, *generic) if x in targets), None)


def target_named(name: object) -> Target:
    if name == "gfx1250-strict":
        raise Error(
            "gfx1250-strict is not supported: it is the target of gfx1250's early silicon (A0), "
            "which LLVM 22 does not know, and code for gfx1250 is not safe there"
        )
    if not isinstance(name, str) or name not in TARGETS:
        raise Error(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name]
