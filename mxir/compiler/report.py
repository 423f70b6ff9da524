"""What a compiled kernel needs of the chip."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from mxir.compiler.loop_counts import LoopCounts, count_main_loop
from mxir.compiler.toolchain import Toolchain
from mxir.dialects.errors import Error
from mxir.dialects.targets import Target
from mxir.lowering.schedule import Schedule


@dataclass(frozen=True)
class Report:
    """Everything here is counted in the IR or the assembly. Nothing is timed."""

    target: str
    schedule: Schedule | None
    waves: int
    vgprs: int
    sgprs: int
    spills: int  # of VGPRs
    lds_bytes: int
    matrix_instructions: int  # in the code of one wave, each loop counted once
    loop: LoopCounts | None
    clang: str
    lld: str
    notes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        rows = [("target", self.target), ("toolchain", f"{self.clang}, {self.lld}")]
        if self.schedule:
            rows.append(("schedule", self.schedule.summary()))
        rows += [
            ("registers", f"{self.vgprs} VGPRs, {self.sgprs} SGPRs, {self.spills} spills"),
            ("workgroup", f"{self.waves} waves, {self.lds_bytes} bytes of LDS"),
            ("code", f"{self.matrix_instructions} matrix instructions a wave"),
        ]
        if self.loop:
            counts = dataclasses.asdict(self.loop).items()
            rows.append(("main loop", ", ".join(f"{k} {v:g}" for k, v in counts if v is not None)))
        rows += [("note", note) for note in self.notes]
        return "\n".join(f"{label:<11}{text}" for label, text in rows)


def report_on(
    assembly: str,
    target: Target,
    toolchain: Toolchain,
    waves: int,
    matrix_instructions: int,
    schedule: Schedule | None,
    notes: tuple[str, ...],
) -> Report:
    def metadata(key: str) -> int:
        found = re.search(rf"^\s+\.{key}:\s+(\d+)$", assembly, re.M)
        if not found:
            raise Error("LLVM made no kernel: the function needs a name, a body and rocdl.kernel")
        return int(found[1])

    return Report(
        target=target.name,
        schedule=schedule,
        waves=waves,
        vgprs=metadata("vgpr_count"),
        sgprs=metadata("sgpr_count"),
        spills=metadata("vgpr_spill_count"),
        lds_bytes=metadata("group_segment_fixed_size"),
        matrix_instructions=matrix_instructions,
        loop=count_main_loop(assembly, target),
        clang=str(toolchain.clang),
        lld=str(toolchain.lld),
        notes=notes,
    )
