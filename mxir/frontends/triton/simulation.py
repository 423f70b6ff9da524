"""Launches of Triton's kernels on tensors in the host's memory."""

from __future__ import annotations

import contextlib
import functools
import gc
import struct
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mxir.compiler.analysis.loop_counts import LoopCounts, count_main_loop
from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments, Region, bounds_of, scalar_bytes
from mxir.devices.simulator.families import family_of
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error, Position
from mxir.dialects.hardware.targets import TARGETS
from mxir.dialects.signature import Signature
from mxir.frontends.triton import internals
from mxir.frontends.triton.importer import IMPLICIT_BYTES, Imported, import_kernel
from mxir.frontends.triton.llvm_text import GLOBAL

_FAMILIES = ("RDNA3", "RDNA4", "gfx942")
CHIPS = {
    chip: target
    for target in reversed(TARGETS.values())
    for chip in target.chips
    if family_of(chip).name in _FAMILIES
}


@dataclass(frozen=True)
class SimulatedKernel:
    """One specialisation of a Triton function."""

    name: str
    target: str
    waves: int
    lds_bytes: int
    asm: str = field(repr=False)

    @property
    def loop(self) -> LoopCounts | None:
        """The counts of the main loop in Triton's assembly, if it has a loop."""
        return count_main_loop(self.asm, CHIPS[self.target])


class Simulation:
    """What the launches in one `simulate` block have shown."""

    def __init__(self, chip: str, simulator: Simulator, library_folder: Path) -> None:
        self._chip, self._simulator, self._library_folder = chip, simulator, library_folder
        self.kernels: list[SimulatedKernel] = []
        """Each that was launched, once, in the order of their first launches."""
        self.bank_conflicts: Counter[Position | None] = simulator.bank_conflicts
        """The cycles that conflicts added in all launches, by the position in Triton's source."""

    def _launch(
        self,
        compiled: internals.Compiled,
        grid: tuple[int, int, int],
        values: list[tuple[str, Any]],
    ) -> None:
        if min(grid) < 0 or max(grid) >= 1 << 31:
            raise Error(f"a grid's sizes are from 0 to 2^31 - 1, not {grid}")
        imported, kernel = _imported(compiled, self._chip, self._library_folder)
        facts = SimulatedKernel(
            compiled.name, self._chip, compiled.waves, compiled.lds_bytes, compiled.asm
        )
        if facts not in self.kernels:
            self.kernels.append(facts)

        packed, regions = [], []
        for parameter, (name, value) in zip(imported.parameters, values, strict=True):
            if parameter.type != GLOBAL:
                packed.append(_scalar(name, parameter.type, value))
            elif value is None or isinstance(value, int):
                packed.append(struct.pack("Q", value or 0))
            else:
                regions.append(Region(name, *_span(name, value), parameter.is_written))
                packed.append(struct.pack("Q", regions[-1].begin))
        if imported.makes_pointers or any(type(x) is int and x >> 32 for _, x in values):
            regions += _arrays_pointed_to([value for _, value in values])

        lanes = compiled.waves * family_of(self._chip).wave_size
        implicit = struct.pack("3I3H", *grid, lanes, 1, 1).ljust(IMPLICIT_BYTES, b"\0")
        constants = np.frombuffer(implicit + imported.tables, np.uint8).copy()
        regions.append(Region("its constants", *bounds_of(constants), is_written=False))
        packed.append(struct.pack("Q", regions[-1].begin))
        if min(grid):
            self._simulator.run(kernel, grid, Arguments(tuple(packed), tuple(regions)))


@contextlib.contextmanager
def simulate(
    target: str,
    *,
    all_configs: bool = False,
    check: bool = True,
    wave_order: str | int = "ascending",
) -> Iterator[Simulation]:
    """Compile every Triton kernel that is launched in the block for `target`, and simulate it.

    all_configs: an autotuned kernel runs all its configurations, not only the first that fits.
    check, wave_order: as for `mxir.Simulator`.
    """
    if not isinstance(target, str) or target not in CHIPS:
        raise Error(
            f"Triton's kernels are simulated for {', '.join(sorted(CHIPS))}, not {target!r}"
        )
    simulator = Simulator(check=check, wave_order=wave_order)
    simulation = Simulation(target, simulator, internals.require_triton())
    with internals.diverted(target, family_of(target), simulation._launch, all_configs):
        yield simulation


@functools.lru_cache(maxsize=128)
def _imported(compiled: internals.Compiled, chip: str, folder: Path) -> tuple[Imported, Kernel]:
    imported = import_kernel(compiled.llvm_ir, compiled.lds_bytes, folder)
    signature = Signature(chip, compiled.waves, ())
    return imported, Kernel(compiled.name, b"", signature, imported.lowered)


def _scalar(name: str, type_: str, value: Any) -> bytes:
    if type_.startswith("i"):  # LLVM's integers have no sign
        return struct.pack("Q", int(value) % (1 << 64))
    return scalar_bytes(name, element_named(type_), value)


def _span(name: str, tensor: Any) -> tuple[int, int]:
    """The address of a tensor's first element, and that past its last."""
    if not all(hasattr(tensor, x) for x in ("device", "shape", "stride", "element_size")):
        raise Error(f"{name} must be a PyTorch tensor, not {type(tensor).__name__}")
    if str(tensor.device) != "cpu":
        raise Error(f"{name} is on {tensor.device}, but the simulator needs it on the CPU")
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    begin = tensor.data_ptr()
    return begin, begin + (last + 1) * tensor.element_size() * (0 not in tensor.shape)


def _arrays_pointed_to(values: Sequence[Any]) -> list[Region]:
    """The storage of each live tensor whose address is an argument, or an element of one."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    addresses = [np.array([x for x in values if type(x) is int and x > 0], np.uint64)]
    for tensor in values:
        if isinstance(tensor, torch.Tensor) and tensor.dtype in (torch.int64, torch.uint64):
            addresses.append(tensor.numpy().ravel().astype(np.uint64))
    known, spans = np.unique(np.concatenate(addresses)), set()
    for tensor in gc.get_objects():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu:
            with contextlib.suppress(RuntimeError):  # a sparse tensor has no storage
                storage = tensor.untyped_storage()
                spans.add((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
    return [
        Region("a tensor that an argument points to", *span, is_written=True)
        for span in sorted(spans)
        if np.diff(known.searchsorted(np.array(span, np.uint64)))
    ]
