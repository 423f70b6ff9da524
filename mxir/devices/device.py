"""Choosing a device, and launching a kernel on it."""

from __future__ import annotations

import functools
import logging
import numbers
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments, bind
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.targets import DEFAULT_TARGET, Target, target_named

Grid = tuple[int, int, int]

_MAX_LANES_PER_AXIS = 2**32 - 1
_MAX_GRID_HEIGHT = 2**16 - 1


@runtime_checkable
class Device(Protocol):
    def run(self, kernel: Kernel, grid: Grid, arguments: Arguments) -> None: ...


def resolve_device(device: Device | str | None, stream: object = None) -> Device:
    if stream is not None:
        raise Error("the simulator has no streams; leave stream out")
    if isinstance(device, Device) and not isinstance(device, type):
        return device
    name = "sim" if device is None else device if isinstance(device, str) else None
    if name == "sim":
        return Simulator()
    if name in ("hip", "cuda"):
        raise Error(f"this release cannot launch on '{device}'; use device='sim'")
    raise Error(f"unknown device {device!r}; use 'sim' or an mxir.Simulator")


def resolve_target(target: str | None, device: Device | str | None) -> Target:
    if target is None and device is None:
        _announce_default()
    return target_named(DEFAULT_TARGET if target is None else target)


@functools.cache
def _announce_default() -> None:
    logging.getLogger("mxir").warning(
        "mxir: no target or device given; simulating %s", DEFAULT_TARGET
    )


def launch(
    kernel: Kernel, grid: int | Sequence[int], *operands: object, device: Device | str | None = None
) -> None:
    """Run `kernel` on a grid of workgroups, with an array or a number for each of its arguments."""
    if not isinstance(kernel, Kernel):
        raise Error(f"launch needs a kernel from mxir.compile, not {type(kernel).__name__}")
    runner, arguments = resolve_device(device), bind(kernel.signature, operands)
    sizes = list(grid) if isinstance(grid, Sequence) else [grid]
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(n, numbers.Integral) and n >= 0 for n in sizes
    ):
        raise Error(f"a grid is one to three counts of workgroups, not {grid!r}")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    lanes = kernel.signature.waves * target_named(kernel.signature.target).wave_size
    if x * lanes > _MAX_LANES_PER_AXIS or max(y, z) > _MAX_GRID_HEIGHT or x * y * z >= 2**32:
        raise Error(
            f"the grid {x}x{y}x{z} is past the launch limits: fewer than 2^32 lanes along x, "
            "fewer than 2^16 workgroups along y and z, and fewer than 2^32 workgroups in all"
        )
    if x * y * z:
        runner.run(kernel, (x, y, z), arguments)
