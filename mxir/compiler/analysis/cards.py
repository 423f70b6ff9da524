"""The cards of the roofline model.

Compute units, clocks and bandwidths are those of ROCm's table of GPU specifications, and of press
reports for some clocks. NVIDIA's cards are the SXM ones, at their highest clock.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target


@dataclass(frozen=True)
class Card:
    name: str
    chip: str
    compute_units: int
    gigahertz: float
    gigabytes_per_second: float
    lds_bytes_per_cycle: int = 128  # for one compute unit
    l2_bytes_per_cycle: int = 32  # likewise; an assumption on every card
    unconfirmed: str = ""  # which of its other figures have no good source
    # Known only where timings have shown them. docs/tuning.md says what they do.
    line_bytes: int = 0
    stalls_to_load: bool = False
    call_cycles: int = 0  # the fixed cost of a call
    sustained: float = 1  # the share of the matrix unit's peak that a long kernel keeps up
    channel_period: int = 0  # addresses this many bytes apart fall on the same channel of L2

    @property
    def memory_bytes_per_cycle(self) -> float:
        return self.gigabytes_per_second / self.gigahertz


# From measurements of one chip of each family, which its other cards borrow.
_RDNA3: dict[str, Any] = {"call_cycles": 22_000, "sustained": 0.76, "channel_period": 2048}
_RDNA4: dict[str, Any] = {"call_cycles": 36_000, "sustained": 0.58}
_CDNA: dict[str, Any] = {"call_cycles": 15_000}
_HOPPER: dict[str, Any] = {"call_cycles": 3_000, "line_bytes": 128, "stalls_to_load": True}

CARDS = (
    Card("RX 7900 XTX", "gfx1100", 96, 2.5, 960, **_RDNA3),
    Card("Radeon 8060S", "gfx1151", 40, 2.9, 256, unconfirmed="clock and bandwidth", **_RDNA3),
    Card("RX 9060 XT", "gfx1200", 32, 3.13, 320, **_RDNA4),
    Card("RX 9070 XT", "gfx1201", 64, 2.97, 640, **_RDNA4),
    Card("MI300X", "gfx942", 304, 2.1, 5300, 128, 64, **_CDNA),
    Card("MI355X", "gfx950", 256, 2.4, 8000, 256, 64, **_CDNA),
    Card("MI455X", "gfx1250", 256, 2.4, 23300, 256, 64, "clock and bandwidths", **_CDNA),
    Card("H100", "sm_90", 132, 1.98, 3350, 128, 64, **_HOPPER),
    Card("H200", "sm_90", 132, 1.98, 4800, 128, 64, **_HOPPER),
)


def card_for(target: Target, name: str | None = None) -> Card:
    """A chip with no card in the table gets the first one, scaled to its compute units."""
    first, units = CARDS[0], target.compute_units
    scaled = replace(
        first,
        name=target.name,
        chip=target.name,
        compute_units=units,
        gigabytes_per_second=first.gigabytes_per_second * units / first.compute_units,
        unconfirmed="bandwidth",
    )
    cards = [card for card in CARDS if card.chip in target.chips] or [scaled]
    for card in cards:
        if name is None or _plain(name) == _plain(card.name):
            return card
    known = " or ".join(repr(card.name) for card in cards)
    raise Error(f"{name!r} is not a known card with the chip {target.name}; use {known}")


def _plain(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).lower()))
