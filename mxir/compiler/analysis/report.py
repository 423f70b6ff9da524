"""What a compiled kernel needs of the chip."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any

from mxir.compiler import ptx
from mxir.compiler.analysis.cards import card_for
from mxir.compiler.analysis.check import faults_in
from mxir.compiler.analysis.demand import Footprint, OpDemand, Usage
from mxir.compiler.analysis.loop_counts import LoopCounts, count_main_loop
from mxir.compiler.analysis.machine_code import Fault
from mxir.compiler.analysis.roofline import Bound
from mxir.compiler.clients import Schedule, client_for
from mxir.compiler.toolchain import Toolchain
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target, target_named
from mxir.dialects.signature import BANK_CONFLICTS, MATRIX_INSTRUCTIONS, Signature

_REGISTER_BYTES = 4
_PASSING_REGISTERS = 40  # an assumption, for the values that live only within an iteration


@dataclass(frozen=True)
class Report:
    """Everything here is counted in the IR or the assembly. Nothing is timed.

    PTX has no registers of the chip's, so for it they, the spills, the scratch and the occupancy
    are `None`.
    """

    target: str
    schedule: Schedule | None
    waves: int
    vgprs: int | None
    sgprs: int | None
    spills: int | None  # of VGPRs
    lds_bytes: int
    matrix_instructions: int  # in the code of one wave, each loop counted once
    loop: LoopCounts | None
    clang: str
    lld: str
    notes: tuple[str, ...] = ()
    occupancy: float | None = 0  # the waves that a SIMD holds at once, as registers and LDS allow
    bank_conflicts: int | None = None  # extra LDS cycles of one wave in one iteration of its loops
    demand: OpDemand | None = field(default=None, repr=False)  # not public
    scratch_bytes: int | None = 0  # of a lane: spills, and arrays that LLVM left in memory
    faults: tuple[Fault, ...] = ()  # that the static check finds in the machine code
    usage: Usage | None = field(default=None, repr=False, compare=False)  # not public

    def bound(self, *sizes: int, card: str | None = None, **named_sizes: int) -> Bound:
        """What limits a problem of these sizes on a card, by the roofline model of docs/tuning.md.

        The sizes are the op's. For a GEMM they are `m, n, k, *, batch=1`.
        """
        if self.demand is None:
            raise Error("only an op's first kernel has a bound, which covers a second one too")
        target = target_named(self.target)
        return self.demand.bound(target, card_for(target, card), *sizes, **named_sizes)

    def as_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, usage=None))
        return {name: x for name, x in fields.items() if name not in ("demand", "usage")}

    def __str__(self) -> str:
        rows = [("target", self.target), ("toolchain", f"{self.clang}, {self.lld}")]
        if self.schedule:
            rows.append(("schedule", self.schedule.summary()))
        registers = (
            f"{self.vgprs} VGPRs, {self.sgprs} SGPRs, {self.spills} spills, "
            f"{self.scratch_bytes} bytes of scratch"
        )
        unknown = "not known before the driver compiles the PTX"
        rows += [
            ("registers", unknown if self.vgprs is None else registers),
            ("workgroup", f"{self.waves} waves, {self.lds_bytes} bytes of LDS"),
            (
                "occupancy",
                unknown if self.occupancy is None else f"{self.occupancy:g} waves a SIMD",
            ),
            ("code", f"{self.matrix_instructions} matrix instructions a wave"),
        ]
        if self.loop:
            counts = dataclasses.asdict(self.loop).items()
            rows.append(("main loop", ", ".join(f"{k} {v:g}" for k, v in counts if v is not None)))
        if self.bank_conflicts is not None:
            rows.append(("conflicts", f"{self.bank_conflicts} extra LDS cycles an iteration"))
        rows += [("fault", str(fault)) for fault in self.faults]
        rows += [("note", note) for note in self.notes]
        return "\n".join(f"{label:<11}{text}" for label, text in rows)


def metadata(assembly: str, key: str) -> int:
    found = re.search(rf"^\s+\.{key}:\s+(\d+)$", assembly, re.M)
    if not found:
        raise Error("LLVM made no kernel: the function needs a name, a body and rocdl.kernel")
    return int(found[1])


def _guessed(assembly: str, target: Target, waves: int) -> tuple[int, int]:
    """The registers and spills that the roofline model takes PTX to need."""
    wanted = max(map(ptx.carried_registers, ptx.inner_loops(assembly)), default=0)
    most = min(
        target.max_vgprs, target.vgprs_per_simd // -(-waves // target.simds_per_compute_unit)
    )
    return min(wanted + _PASSING_REGISTERS, most), max(0, wanted - most)


def report_on(
    assembly: str,
    signature: Signature,
    toolchain: Toolchain,
    counts: dict[str, int],
    schedule: Schedule | None,
    notes: tuple[str, ...],
) -> Report:
    target, waves = target_named(signature.target), signature.waves
    if is_virtual := target.runtime == "cuda":
        lds_bytes, (vgprs, spills) = ptx.shared_bytes(assembly), _guessed(assembly, target, waves)
        scratch_bytes = 0
    else:
        vgprs, spills = metadata(assembly, "vgpr_count"), metadata(assembly, "vgpr_spill_count")
        lds_bytes = metadata(assembly, "group_segment_fixed_size")
        scratch_bytes = metadata(assembly, "private_segment_fixed_size")
    units = 2 if ".amdhsa_workgroup_processor_mode 1" in assembly else 1
    in_memory = max(spills, scratch_bytes // _REGISTER_BYTES)
    footprint = Footprint(waves, vgprs, in_memory, lds_bytes, units)
    resident = footprint.resident_workgroups(target)
    loop, conflicts = count_main_loop(assembly, target), counts.get(BANK_CONFLICTS)

    usage = Usage(footprint, assembly, target, loop.cover, conflicts or 0) if loop else None
    demand = None
    if schedule and usage:
        demand = client_for(schedule.mnemonic).demand_of(schedule, signature, usage)
    return Report(
        target=target.name,
        schedule=schedule,
        waves=waves,
        vgprs=None if is_virtual else vgprs,
        sgprs=None if is_virtual else metadata(assembly, "sgpr_count"),
        spills=None if is_virtual else spills,
        lds_bytes=lds_bytes,
        matrix_instructions=counts.get(MATRIX_INSTRUCTIONS, 0),
        loop=loop,
        clang=str(toolchain.clang),
        lld=str(toolchain.lld),
        notes=notes,
        occupancy=None
        if is_virtual
        else resident * waves / (units * target.simds_per_compute_unit),
        bank_conflicts=conflicts,
        demand=demand,
        scratch_bytes=None if is_virtual else scratch_bytes,
        faults=faults_in(assembly, target),
        usage=usage,
    )
