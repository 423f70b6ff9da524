"""LDS bank conflicts, derived from a tile's layout and the buffer's encoding."""

from __future__ import annotations

import functools
from collections import Counter

from mxir.dialects.elements import Element
from mxir.dialects.encodings import Shared
from mxir.dialects.layout import Layout, log2
from mxir.dialects.targets import Target
from mxir.dialects.types import ACCESS_BITS, LdsType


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


@functools.lru_cache(maxsize=1024)
def best_buffer(
    element: Element, axis: int, written: Layout, read: Layout, target: Target
) -> LdsType:
    """The buffer with rows along `axis` that the fewest conflicts slow down.

    Padding comes before swizzling, because it lets one address register serve every access.
    """
    shape = written.shape
    order = (axis, *(other for other in reversed(range(len(shape))) if other != axis))
    row, piece = shape[axis], ACCESS_BITS // element.bits
    candidates = [Shared(order, padding=((row, piece),))]
    # Lanes that each hold several rows start that many rows apart.
    for layout in (written, read) if len(order) > 1 else ():
        interval = row * layout.run_length(order[1])
        candidates.append(Shared(order, padding=((row, piece), (interval, piece))))

    all_banks = target.lds_banks * 32 // element.bits
    masks = [piece << bit for bit in range(log2(min(row, all_banks) // piece))]
    swizzle = (*[0] * max(0, log2(all_banks // row)), *masks)
    if masks:
        candidates += [Shared(order, swizzle=swizzle), Shared(order, swizzle=(*swizzle, *masks))]

    def conflicts(buffer: LdsType) -> int:
        return sum(conflict_cycles(buffer, layout, target) for layout in (written, read))

    return min((LdsType(shape, element, shared) for shared in candidates), key=conflicts)
