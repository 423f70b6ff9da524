"""What the simulator finds wrong with a kernel, in words."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mxir.devices.arguments import Region
from mxir.devices.simulator import abi
from mxir.dialects.errors import Error, Position, escaped

if TYPE_CHECKING:
    from mxir.devices.simulator.library import Library


def _race(verb: str, other_verb: str) -> str:
    return (
        f"{{who}} {verb} LDS address {{address:#x}}, which wave {{other}} {other_verb} at "
        "{other_site}, with no fenced barrier in between"
    )


def _array_race(verb: str, other_verb: str) -> str:
    return (
        f"{{wave}} {verb} {{place}}, which wave {{other}} {other_verb} at {{other_site}}, "
        "with no barrier in between that orders memory"
    )


def _too_early(verb: str) -> str:
    return (
        f"{{who}} {verb} LDS address {{address:#x}} before wave {{other}} has waited for the "
        "copy to it that starts at {other_site}"
    )


_MESSAGES = {
    "load-outside": "{who} loads {other} bytes from {place}, outside every array",
    "store-outside": "{who} stores {other} bytes to {place}, outside every array",
    "store-to-input": "{who} stores to {place}, in an array that is only read",
    "outside-lds": "{who} accesses {other} bytes at LDS address {address:#x}, outside its LDS",
    "misaligned": "{who} accesses address {address:#x}, which must be aligned to {other} bytes",
    "bad-descriptor": "{who} uses a descriptor (flags {other:#x}) that is no plain range of bytes",
    "clipped-by-scalar-offset": "{who} counts on hardware to range-check a scalar offset",
    "crosses-descriptor-end": (
        "{who} accesses {other} bytes at {place} across a descriptor's end; "
        "sources differ on whether gfx1250 keeps the last dword before it"
    ),
    "inactive-lanes": "{who} is inactive at an instruction that needs every lane",
    "unequal-half-waves": "{who} and lane {other} hold different operands; RDNA3 needs them equal",
    "divergent-lds-base": "{who} and lane {other} name different places in LDS for one copy",
    "oversized-copy": "{who} reads {other} bytes for a copy that is shorter",
    "read-before-wait": _too_early("reads"),
    "write-before-wait": _too_early("overwrites"),
    "read-after-write": _race("reads", "writes"),
    "write-after-read": _race("overwrites", "reads"),
    "write-after-write": _race("overwrites", "writes"),
    "never-written": "{who} reads LDS address {address:#x}, which nothing has written",
    "barrier-not-reached": "{wave} waits at a barrier that wave {other} does not reach",
    "two-workgroups": "{who} stores to {place}, and so does workgroup {other_workgroup}",
    "load-across-workgroups": (
        "workgroup {workgroup} loads {place}, which workgroup {other_workgroup} stores to at "
        "{other_site}; nothing orders the two"
    ),
    "load-after-store": _array_race("loads", "stores to"),
    "store-after-load": _array_race("stores to", "loads"),
    "store-after-store": _array_race("stores to", "stores another value to"),
    "atomic-across-workgroups": (
        "workgroup {workgroup} accesses {place}, which workgroup {other_workgroup} updates "
        "atomically at {other_site}; nothing orders the two"
    ),
    "atomic-across-waves": _array_race("accesses", "updates atomically"),
    "deadlock": "{wave} keeps polling {place}, and no workgroup that runs changes it",
    "assertion": "an assertion fails{element} in workgroup {workgroup}: {text}",
    "false-promise": (
        "{wave} loads a tile from index {other} of an axis of {address} elements, "
        'which does not keep away from its edges as "none" promises'
    ),
}


@dataclass(frozen=True)
class Finding:
    kind: str
    kernel: str
    position: Position | None
    message: str

    def __str__(self) -> str:
        where = f"{self.position}: " if self.position else ""
        return f"{where}in kernel {self.kernel}, {self.message} [{self.kind}]"


class SimulationError(Error):
    """A kernel did something wrong in the simulator. `findings` has each fault once."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = tuple(findings)

    def __str__(self) -> str:
        return escaped("\n".join(map(str, self.findings)))


def workgroup_at(number: int, grid: tuple[int, int, int]) -> tuple[int, int, int]:
    return number // (grid[1] * grid[2]), number // grid[2] % grid[1], number % grid[2]


def describe(
    raw: abi.Finding,
    kernel: str,
    grid: tuple[int, int, int],
    library: Library,
    regions: Sequence[Region],
) -> Finding:
    positions, subject = library.positions, library.subjects[raw.site]
    workgroup, element = functools.partial(workgroup_at, grid=grid), ""
    if subject and subject.shape:
        element = f" at element {np.stack(np.unravel_index(raw.address, subject.shape)).tolist()}"

    def distance(region: Region) -> int:
        return max(region.begin - raw.address, raw.address - region.end + 1, 0)

    place = f"address {raw.address:#x}"
    if near := min(regions, key=distance, default=None):
        size = near.end - near.begin
        place += f" (byte {raw.address - near.begin} of {near.name}, which has {size})"
    wave, kind = f"wave {raw.wave} of workgroup {workgroup(raw.workgroup)}", raw.kind.decode()
    message = _MESSAGES[kind].format(
        who=f"lane {raw.lane} of {wave}",
        wave=wave,
        workgroup=workgroup(raw.workgroup),
        address=raw.address,
        place=place,
        other=raw.other,
        other_site=positions[raw.other_site] or "an unknown place",
        other_workgroup=workgroup(raw.other),
        element=element,
        text=subject and subject.text,
    )
    return Finding(kind, kernel, positions[raw.site], message)
