"""Kernels of mxir's own that belong to no GEMM's launches, such as a quantiser of activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from mxir.compiler.kernel import Kernel
from mxir.devices.device import Device
from mxir.dialects.hardware.targets import Target
from mxir.runtime import in_use, running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.kernels import Launcher, launcher_for

_LAUNCHES = Caller()


@dataclass(frozen=True)
class BuiltinKernel:
    """It comes from the export in use, or else is compiled at its first launch."""

    name: str  # that of its function. It states all that the kernel is specialised on.
    build: Callable[[str], Kernel] = field(compare=False)  # given the target's name

    def launch(
        self,
        grid: int | tuple[int, ...],
        *operands: object,
        target: str | None = None,
        device: Device | str | None = None,
        stream: object = None,
    ) -> None:
        """As `mxir.launch` does, but with the device and the target of `mxir.gemm`."""
        counts = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]

        def execute(call: Call) -> running.Queued | None:
            views = call.views()
            export, runner, chip = in_use.destination(device, target, stream, views, call.may_copy)
            launcher = self._exported(export, runner, chip) if export else _compiled(self, chip)
            values = launcher.values(counts, views)
            return running.run(runner, launcher.description, values, stream=call.stream)

        call = Call(operands, stream, model=operands[0])
        _LAUNCHES(call, execute, (self.name, counts, target, device, in_use.chosen))

    def _exported(self, export: in_use.OpenExport, device: Device, chip: Target) -> Launcher:
        launcher = export.entries(device, chip).get(self.name)
        if not isinstance(launcher, Launcher):
            raise in_use.lacking(export, chip, f"kernel {self.name}")
        return launcher


@functools.lru_cache(maxsize=256)
def _compiled(kernel: BuiltinKernel, chip: Target) -> Launcher:
    return launcher_for(kernel.build(chip.name), has_own_grid=False)
