"""What the simulator knows of each family of chips. None of it comes from the compiler's tables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mxir.dialects.errors import Error


@dataclass(frozen=True)
class Family:
    name: str  # in capitals, a member of the runtime's `enum family`
    chips: str  # a pattern
    wave_size: int
    lds_kib: int
    ops: tuple[str, ...]  # patterns for those that only some families have, without `rocdl.`
    has_fnuz: bool = False
    load_alignment: int = 1  # that a wide load through a descriptor needs

    def has(self, op: str) -> bool:
        return any(re.fullmatch(pattern, op) for pattern in self.ops)


_FP8_PAIR = "(fp8|bf8)[._](fp8|bf8)"
_RDNA = (
    "wmma.(f32|f16).16x16x16.f16",
    "wmma.(f32|bf16).16x16x16.bf16",
    "wmma.i32.16x16x16.iu[48]",
    "permlanex?16",
)
_FP8_CONVERSIONS = ("cvt(.pk)?.f32.(fp8|bf8)", "cvt.pk.(fp8|bf8).f32", "cvt.pkrtz")
_GENERAL = ("update.dpp|ds.swizzle|ds.permute|readlane|ballot|mbcnt.(lo|hi)", "trig.preop|s.setreg")
_CDNA = (
    *_GENERAL,
    *_FP8_CONVERSIONS,
    "mfma.f64.16x16x4f64",
    "mfma.(f32.4x4x(1f32|4f16|4bf16.1k)|i32.4x4x4i8)",
    "mfma.f32.(16x16x4|32x32x2)f32",
    "mfma.f32.(16x16x16|32x32x8)(f16|bf16.1k)",
    f"mfma.f32.(16x16x32|32x32x16).{_FP8_PAIR}",
    "mfma.i32.(16x16x32|32x32x16).i8",
    "raw.ptr.buffer.load.lds of 4 bytes",
    "s.waitcnt|(wait.)?asyncmark",
)
_RDNA3_OPS = (*_RDNA, *_GENERAL, "wmma.(f16.16x16x16.f16|bf16.16x16x16.bf16).tied", "cvt.pkrtz")
_GFX942_OPS = (*_CDNA, "mfma.f32.(16x16x8|32x32x4).xf32")
_RDNA4_OPS = (
    *_GENERAL,
    "wave.id|s.barrier.(signal|wait)",
    *_FP8_CONVERSIONS,
    *_RDNA,
    "wmma.i32.16x16x32.iu4",
    f"wmma.f32.16x16x16.{_FP8_PAIR}",
    "global.load.tr.b(64|128)",
)
_CDNA4_OPS = (
    *_CDNA,
    "mfma.f32.(16x16x32|32x32x16).b?f16",
    "mfma.i32.(16x16x64|32x32x32).i8",
    "mfma.scale.f32.(16x16x128|32x32x64).f8f6f4",
    "raw.ptr.buffer.load.lds of (12|16) bytes",
    "ds.read.tr(8|16).b64",
    "cvt.scalef32.pk.b?f16.(fp4|fp8|bf8)",
)
_GFX1250_OPS = (
    *_FP8_CONVERSIONS,
    "wmma.f32.16x16x4.f32",
    "wmma.(f32|f16).16x16x32.f16",
    "wmma.(f32|bf16).16x16x32.bf16",
    f"wmma.(f32|f16).16x16x(64|128).{_FP8_PAIR}",
    "wmma.i32.16x16x64.iu8",
    "wmma.scale.f32.16x16x128.f8f6f4",
    "global.load.tr.b(64|128)",
    "ds.load.tr16.b128",
    "ballot",
)
_SM_90_OPS = (
    r"nvvm\.(barrier0|shfl.sync|vote.sync|prmt|mma.sync|ldmatrix|convert.f8x2.to.f16x2)",
    r"nvvm\.dot.accumulate.2way",
    r"nvvm\.cp.async.(shared.global|commit.group|wait.group)",
    r"nvvm\.read.ptx.sreg.(tid|ctaid).[xyz]",
    "llvm.inline_asm",
)

FAMILIES = (
    Family("RDNA3", "gfx11(..|-generic)", wave_size=32, lds_kib=64, ops=_RDNA3_OPS),
    Family("RDNA4", "gfx12(0.|-generic)", wave_size=32, lds_kib=64, ops=_RDNA4_OPS),
    Family("gfx942", "gfx942", wave_size=64, lds_kib=64, ops=_GFX942_OPS, has_fnuz=True),
    Family("gfx950", "gfx950", wave_size=64, lds_kib=160, ops=_CDNA4_OPS),
    Family("gfx1250", "gfx1250", wave_size=32, lds_kib=320, ops=_GFX1250_OPS, load_alignment=4),
    Family("sm_90", "sm_90", wave_size=32, lds_kib=227, ops=_SM_90_OPS),
)


def family_of(chip: str) -> Family:
    for family in FAMILIES:
        if re.fullmatch(family.chips, chip):
            return family
    raise Error(f"the simulator does not know {chip}")
