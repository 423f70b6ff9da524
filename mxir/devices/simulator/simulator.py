"""The simulator as a device."""

from __future__ import annotations

import ctypes
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments, Region, address_of
from mxir.devices.pages import blank_pages
from mxir.devices.simulator import abi, printing
from mxir.devices.simulator.findings import Finding, SimulationError, describe
from mxir.dialects.errors import Error, Position
from mxir.dialects.support.forking import fork_safe_lock

# Every plan makes a simulator, so what only a run needs is imported then.
if TYPE_CHECKING:
    from mxir.devices.simulator.library import Library

# The other findings that the same fault can cause at the same place, in another order of waves.
_SYMPTOMS = {
    "read-after-write": ("never-written",),
    "read-before-wait": ("never-written", "read-after-write"),
    "write-before-wait": ("write-after-write",),
    "atomic-across-waves": ("store-after-store",),
    "atomic-across-workgroups": ("store-after-store",),
}
_MAX_RESIDENT = 512  # workgroups that wait for each other


class Simulator:
    """Runs kernels on the host's cores, lane by lane.

    check:      also look for races and count LDS bank conflicts.
    wave_order: "ascending", "descending", or the seed of a shuffle. A right kernel gives the same
                result in any order.
    """

    def __init__(self, *, check: bool = False, wave_order: str | int = "ascending") -> None:
        if not isinstance(wave_order, int) and wave_order not in ("ascending", "descending"):
            raise Error(f"wave_order is 'ascending', 'descending' or a seed, not {wave_order!r}")
        self._check, self._wave_order = check, wave_order
        self._lock = fork_safe_lock()
        self.bank_conflicts: Counter[Position | None] = Counter()
        """The cycles that conflicts added in all checked runs so far, by the access's location."""

    def run(
        self,
        kernel: Kernel,
        grid: tuple[int, int, int],
        arguments: Arguments,
        workgroups: Sequence[int] | None = None,
    ) -> None:
        """Run all of the grid, or only the `workgroups` with these numbers (z counts fastest)."""
        from mxir.devices.simulator.library import library_for

        library, waves = library_for(kernel), kernel.signature.waves
        if not 1 <= waves <= abi.MAX_WAVES:
            raise Error(f"a workgroup has 1 to {abi.MAX_WAVES} waves, not {waves}")
        packed = np.frombuffer(
            b"".join(v.ljust(abi.ARGUMENT_BYTES, b"\0") for v in arguments.values), "u1"
        )
        chosen = None if workgroups is None else np.array(workgroups, np.uint64)
        regions = (abi.Region * len(arguments.regions))(
            *(abi.Region(x.begin, x.end, x.is_written) for x in arguments.regions)
        )
        shadows = _Shadows(arguments.regions if self._check else (), library)
        released = blank_pages(4 * math.prod(grid)) if library.takes_turns else None
        launch = abi.Launch(
            kernel=library.entry,
            arguments=address_of(packed),
            sites=ctypes.addressof(library.sites),
            regions=ctypes.addressof(regions),
            region_count=len(regions),
            shadows=ctypes.addressof(shadows.table),
            shadow_count=len(shadows.table),
            granule_bits=library.granule_bytes.bit_length() - 1,
            chosen=None if chosen is None else address_of(chosen),
            released=None if released is None else address_of(released),
            takes_turns=library.takes_turns,
            workgroup_count=math.prod(grid) if chosen is None else len(chosen),
            grid=grid,
            waves=waves,
            lds_bytes=library.lds_bytes,
            stack_bytes=library.stack_bytes,
            is_checking=self._check,
            wave_order=self._ordered(waves),
        )
        threads = max(1, min(len(os.sched_getaffinity(0)), launch.workgroup_count))
        workers = [_Worker(library, waves) for _ in range(1 if library.takes_turns else threads)]
        _run_interruptibly(library, launch, workers)

        if total := sum(worker.state.printed_count for worker in workers):
            elements = np.concatenate([worker.printed for worker in workers])
            for line in printing.lines(elements, total, library, grid):
                print(line)
        with self._lock:
            for worker in workers:
                for site in np.flatnonzero(worker.conflict_cycles):
                    self.bank_conflicts[library.positions[site]] += int(
                        worker.conflict_cycles[site]
                    )
        raw = [f for w in workers for f in w.state.findings[: w.state.finding_count]]
        if library.is_replicated:
            from mxir.devices.simulator.replicas import races_that_matter

            raw += races_that_matter(kernel.lowered, library, [w.suspects for w in workers])
        findings: dict[tuple[str, Position | None], Finding] = {}
        for found in sorted(raw, key=lambda found: found.workgroup):
            finding = describe(found, kernel.name, grid, library, arguments.regions)
            findings.setdefault((finding.kind, finding.position), finding)
        for kind, position in list(findings):
            for symptom in _SYMPTOMS.get(kind, ()):
                findings.pop((symptom, position), None)
        if findings:
            raise SimulationError(list(findings.values()))

    def _ordered(self, waves: int) -> tuple[int, ...]:
        if isinstance(self._wave_order, int):
            import random

            return tuple(random.Random(self._wave_order).sample(range(waves), waves))
        return tuple(range(waves))[:: 1 if self._wave_order == "ascending" else -1]


class _Shadows:
    """Who has loaded, stored and updated what. Written arrays that overlap share their records."""

    def __init__(self, regions: Sequence[Region], library: Library) -> None:
        granule_bytes, kinds = library.granule_bytes, 2 + library.has_atomics
        spans: list[tuple[int, int]] = []
        for begin, end in sorted((x.begin, x.end) for x in regions if x.is_written):
            if spans and begin < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            elif begin < end:
                spans.append((begin, end))
        # A span may start and end within a granule.
        sizes = (((end - begin) // granule_bytes + 2) * abi.TOUCHES_BYTES for begin, end in spans)
        self._pages = [[blank_pages(size) for _ in range(kinds)] for size in sizes]
        self.table = (abi.Shadow * len(spans))(
            *(
                abi.Shadow(*span, *map(address_of, pages))
                for span, pages in zip(spans, self._pages, strict=True)
            )
        )


class _Worker:
    def __init__(self, library: Library, waves: int) -> None:
        self._stacks = blank_pages(waves * library.family.wave_size * library.stack_bytes)
        self._workgroup = blank_pages(library.workgroup_bytes)
        self.conflict_cycles = np.zeros(len(library.sites), np.uint64)
        room = printing.MAX_ELEMENTS if "print" in library.handlers else 0
        self._printed = np.empty(room, abi.Printed)
        arrays: list[np.ndarray] = [
            self._stacks,
            self._workgroup,
            self.conflict_cycles,
            self._printed,
        ]
        self.state = abi.Worker(*map(address_of, arrays), printed_room=room)
        self.suspects = (abi.Suspect * (len(library.sites) * library.is_replicated))()
        self.state.suspects = ctypes.addressof(self.suspects) if self.suspects else None

    @property
    def printed(self) -> np.ndarray:
        return self._printed[: self.state.printed_count]


def _take_turns(library: Library, launch: abi.Launch, workers: list[_Worker]) -> None:
    """Each worker runs until it waits for another workgroup. Then more workgroups start."""
    running = list(workers)
    while running and not launch.must_stop:
        for worker in running:
            library.run(ctypes.byref(launch), ctypes.byref(worker.state))
        running = [worker for worker in running if worker.state.is_paused]
        for _ in range(
            min(
                len(running),
                _MAX_RESIDENT - len(running),
                launch.workgroup_count - launch.next_workgroup,
            )
        ):
            workers.append(_Worker(library, launch.waves))
            running.append(workers[-1])


def _run_interruptibly(library: Library, launch: abi.Launch, workers: list[_Worker]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            runs = [
                pool.submit(_take_turns, library, launch, workers)
                if library.takes_turns
                else pool.submit(library.run, ctypes.byref(launch), ctypes.byref(w.state))
                for w in list(workers)
            ]
            for run in runs:
                run.result()
        finally:
            launch.must_stop = abi.INTERRUPTED
