"""What a kernel's main loop asks of one wave, counted in its assembly. Counts, not times."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from mxir.compiler import ptx
from mxir.compiler.analysis.machine_code import matrix_instruction
from mxir.dialects.hardware.instructions import Instruction
from mxir.dialects.hardware.targets import Target

_TILE = 16 * 16 * 16
_LINE = re.compile(
    r"^(?:(\.LBB\w+):|\t((?:[sv]|ds|buffer|global|flat|scratch|tensor)_\w+)([^;\n]*))", re.M
)
LOADS = ("buffer_load", "global_load", "flat_load")


class _Line(NamedTuple):
    mnemonic: str
    operands: str

    @property
    def is_matrix(self) -> bool:
        return self.mnemonic.startswith(("v_wmma", "v_mfma", "mma."))

    @property
    def bytes_per_lane(self) -> int:
        if named := re.search(r"(byte|short|dword)(?:x(\d))?", self.mnemonic):
            return {"byte": 1, "short": 2, "dword": 4}[named[1]] * int(named[2] or 1)
        width = re.search(r"_[biu](\d+)", self.mnemonic)
        is_pair = re.search("2addr|read2|write2", self.mnemonic)
        return (int(width[1]) // 8 if width else 4) * (2 if is_pair else 1)

    def instruction(self, target: Target) -> Instruction:
        row = matrix_instruction(self.mnemonic, self.operands, target.generation)
        assert row is not None  # `count_main_loop` gives up on any other loop
        return row

    @property
    def loads_left_in_flight(self) -> int | None:
        """For a wait on loads from memory, how many of the youngest it does not wait for."""
        if self.mnemonic.startswith("s_wait_loadcnt"):
            return int(self.operands, 0) >> (8 if self.mnemonic.endswith("dscnt") else 0)
        count = re.search(r"vmcnt\((\d+)\)", self.operands)
        return int(count[1]) if count and self.mnemonic == "s_waitcnt" else None


@dataclass(frozen=True)
class LoopCounts:
    """A tile is 16x16x16 multiply-adds. Figures per tile are `None` without matrix instructions."""

    mat: int  # matrix instructions
    valu: int  # other vector ALU instructions
    fma: int  # those of them that multiply and add
    other: float | None  # instructions of every other kind, per matrix instruction
    cyc: float | None  # matrix cycles and vector instructions per tile
    lds: float | None  # bytes moved to and from LDS, per tile
    mem: float | None  # bytes loaded from memory, per tile
    cover: int | None  # the fewest matrix cycles between a load from memory and the wait for it
    bar: float | None  # barriers per 64 tiles


def count_main_loop(assembly: str, target: Target) -> LoopCounts | None:
    loop = main_loop(assembly)
    if not loop or any(x.is_matrix and not matrix_instruction(*x, target.generation) for x in loop):
        return None
    issued = [line.instruction(target) for line in loop if line.is_matrix]
    tiles = sum(row.shape[0] * row.shape[1] * row.k for row in issued) / _TILE

    def matching(pattern: str) -> list[_Line]:
        return [line for line in loop if re.match(pattern, line.mnemonic)]

    def per_tile(amount: float) -> float | None:
        return round(amount / tiles, 2) if tiles else None

    def moved(pattern: str) -> float | None:
        return per_tile(target.wave_size * sum(line.bytes_per_lane for line in matching(pattern)))

    valu = sum(not line.is_matrix for line in matching("v_"))
    return LoopCounts(
        mat=len(issued),
        valu=valu,
        fma=len(matching(r"v_(dual_|pk_)?(fma|dot)")),
        other=round(len(loop) / len(issued) - 1, 2) if issued else None,
        cyc=per_tile(sum(row.cycles for row in issued) + valu),
        lds=moved("ds_(load|store|read|write)"),
        mem=moved("|".join(LOADS)),
        cover=_cover(loop, target) if issued else None,
        bar=per_tile(64 * len(matching("s_barrier(_wait)?$"))),
    )


def main_loop(assembly: str) -> list[_Line]:
    """Of the innermost loops, the one with the most matrix instructions, or else the longest.

    Of two with equally many, the shorter counts: the other has the masks of the edges.
    """

    def rank(loop: list[_Line]) -> tuple[int, int]:
        count = sum(line.is_matrix for line in loop)
        return count, -len(loop) if count else len(loop)

    loops = _inner_loops(assembly)
    if ptx.is_ptx(assembly):
        # A move only gives a virtual register another name.
        inner = ptx.inner_loops(assembly)
        loops = [[_Line(*x) for x in loop if not x[0].startswith("v_mov")] for loop in inner]
    return max(loops, key=rank, default=[])


def _inner_loops(assembly: str) -> list[list[_Line]]:
    lines: list[_Line] = []
    label_at: dict[str, int] = {}
    end_of: dict[int, int] = {}
    for label, mnemonic, operands in _LINE.findall(assembly):
        if label:
            label_at[label] = len(lines)
            continue
        lines.append(_Line(mnemonic, operands.strip()))
        if "branch" in mnemonic and operands.strip() in label_at:
            end_of.setdefault(label_at[operands.strip()], len(lines))
    ranges = [range(start, end) for start, end in end_of.items()]
    ranges = [r for r in ranges if any(lines[i].is_matrix for i in r)] or ranges
    innermost = [
        r for r in ranges if not any(r.start < s.start and s.stop <= r.stop for s in ranges)
    ]
    return [lines[r.start : r.stop] for r in innermost]


def _cover(loop: list[_Line], target: Target) -> int | None:
    now, hidden = 0, []
    issued_at: deque[int] = deque()
    timed = [(line, line.instruction(target).cycles if line.is_matrix else 0) for line in loop]
    for line, cycles in timed * 4:  # a load may be waited for some iterations later
        now += cycles
        if line.mnemonic.startswith(LOADS) and "async" not in line.mnemonic:
            issued_at.append(now)
        elif (left := line.loads_left_in_flight) is not None:
            hidden += [now - issued_at.popleft() for _ in range(len(issued_at) - left)]
    return min(hidden, default=None)
