"""LDS bank conflicts, derived from a tile's layout and the buffer's encoding."""

from __future__ import annotations

from collections import Counter

from mxir.dialects.layout import Layout
from mxir.dialects.targets import Target
from mxir.dialects.types import LdsType


def conflict_cycles(buffer: LdsType, layout: Layout, target: Target) -> int:
    """The cycles that conflicts add when one wave moves its part of a tile to or from `buffer`.

    A bank serves one dword a cycle to a group of lanes; lanes that want the same dword share it.
    Every access of a wave is the first one shifted or XORed, so the first stands for all.
    """
    length = buffer.access_length(layout)
    access_bytes = max(1, length * buffer.element.bits // 8)
    extra = 0
    for group in target.lds_lane_groups(access_bytes):
        starts = {buffer.byte_offset(layout.element(0, lane)) for lane in group}
        dwords = {(start + byte) // 4 for start in starts for byte in range(0, access_bytes, 4)}
        extra += max(Counter(dword % target.lds_banks for dword in dwords).values()) - 1
    return extra * (layout.register_count // length)
