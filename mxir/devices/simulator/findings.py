"""What the simulator finds wrong with a kernel, in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mxir.devices.arguments import Region
from mxir.devices.simulator import abi
from mxir.dialects.errors import Error, Position

_RACE = "{who} {verb} LDS address {address:#x}, which wave {other} {other_verb} at {other_site}"
_NO_BARRIER = ", with no fenced barrier in between"
_MESSAGES = {
    "load-outside": "{who} loads {other} bytes from address {address:#x}, outside every array{near}",
    "store-outside": "{who} stores {other} bytes to address {address:#x}, outside every array{near}",
    "store-to-input": "{who} stores to address {address:#x}, in an array that is only read{near}",
    "outside-lds": "{who} accesses {other} bytes at LDS address {address:#x}, outside the kernel's LDS",
    "misaligned": "{who} accesses address {address:#x}, which must be aligned to {other} bytes",
    "bad-descriptor": "{who} uses a buffer descriptor (flags {other:#x}) that is no plain range of bytes",
    "clipped-by-scalar-offset": "{who} leaves a buffer by its scalar offset, which hardware may not check",
    "inactive-lanes": "{who} is inactive at a matrix instruction, which needs every lane",
    "unequal-half-waves": "{who} and lane {other} hold different operands, but RDNA3 needs them equal",
    "read-after-write": _RACE.replace("{verb}", "reads").replace("{other_verb}", "writes") + _NO_BARRIER,
    "write-after-read": _RACE.replace("{verb}", "overwrites").replace("{other_verb}", "reads") + _NO_BARRIER,
    "write-after-write": _RACE.replace("{verb}", "overwrites").replace("{other_verb}", "writes") + _NO_BARRIER,
    "never-written": "{who} reads LDS address {address:#x}, which nothing has written",
    "barrier-not-reached": "wave {wave} of workgroup {workgroup} waits at a barrier that wave {other} does not reach",
    "two-workgroups": "{who} stores to address {address:#x}{near}, and so does workgroup {other_workgroup}",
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
        return "\n".join(map(str, self.findings))


def describe(
    raw: abi.Finding,
    kernel: str,
    grid: tuple[int, int, int],
    positions: Sequence[Position | None],
    regions: Sequence[Region],
) -> Finding:
    def workgroup(number: int) -> tuple[int, int, int]:
        return number // (grid[1] * grid[2]), number // grid[2] % grid[1], number % grid[2]

    def distance(region: Region) -> int:
        return max(region.begin - raw.address, raw.address - region.end + 1, 0)  # type: ignore[no-any-return]

    nearest = min(regions, key=distance, default=None)
    near = ""
    if nearest:
        near = f" (byte {raw.address - nearest.begin} of the {nearest.end - nearest.begin} of {nearest.name})"
    kind = raw.kind.decode()
    message = _MESSAGES[kind].format(
        who=f"lane {raw.lane} of wave {raw.wave} of workgroup {workgroup(raw.workgroup)}",
        wave=raw.wave,
        workgroup=workgroup(raw.workgroup),
        address=raw.address,
        near=near,
        other=raw.other,
        other_site=positions[raw.other_site] or "an unknown place",
        other_workgroup=workgroup(raw.other),
    )
    return Finding(kind, kernel, positions[raw.site], message)
