"""Read what an exchange between lanes does. runtime/lanes.c executes it."""

from __future__ import annotations

from collections.abc import Sequence

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator.families import Family
from mxir.devices.simulator.operands import bytes_of, immediate, vector_of
from mxir.dialects.attributes import to_type
from mxir.dialects.errors import Error

LANE_OPS = (
    *("update.dpp", "permlane16", "permlanex16", "ds.swizzle", "ds.permute", "readlane"),
    *("ballot", "mbcnt.lo", "mbcnt.hi", "wave.id"),
)
_ROW_CONTROLS = {*range(0x100), *range(0x101, 0x130), 0x140, 0x141, *range(0x150, 0x160)}
_CDNA_CONTROLS = _ROW_CONTROLS | {0x130, 0x134, 0x138, 0x13C, 0x142, 0x143}
_RDNA_CONTROLS = _ROW_CONTROLS | {*range(0x160, 0x170)}


def read_lane_op(
    name: str, operands: Sequence[ir.Value], family: Family
) -> tuple[str, Sequence[ir.Value], int]:
    """The handler, its operands, and the `offset` of its site."""
    if operands and bytes_of(operands[0].type) > 8:
        raise Error(f"moves {operands[0].type} between lanes; the simulator knows up to 8 bytes")
    if name == "update.dpp" or name.startswith("permlane"):
        kept, value, *modifiers = operands
        i32 = to_type("i32")
        how = vector_of(
            "vector<4xi32>", [x if x.type == i32 else llvm.zext(i32, x) for x in modifiers]
        )
        if name != "update.dpp":
            return "permlane", [value, kept, how], 16 * (name == "permlanex16")
        control = immediate(modifiers[0], "its control")
        if control not in (_CDNA_CONTROLS if family.wave_size == 64 else _RDNA_CONTROLS):
            raise Error(f"has the DPP control {control:#x}, which {family.name} lacks")
        return "dpp", [value, kept, how], 0
    if name == "ds.swizzle":
        if (pattern := immediate(operands[1], "its pattern") & 0xFFFF) >= 0xC000:
            raise Error(
                "is a ds.swizzle that rotates or reverses, which the simulator does not model"
            )
        return "swizzle", operands[:1], pattern
    if name == "ds.permute":
        return "push", operands[::-1], 0
    if name.startswith("mbcnt"):
        return "lanes_below", operands, 32 * name.endswith("hi")
    return {"readlane": "read_lane", "ballot": "ballot", "wave.id": "wave_id"}[name], operands, 0
