"""Choosing a device."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import Arguments
from mxir.devices.gpu import finding
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.gpu.runtime import Grid as Grid
from mxir.devices.memory import gpu_holding
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET, TARGETS, Target, target_named


@runtime_checkable
class Device(Protocol):
    def run(self, kernel: Kernel, grid: Grid, arguments: Arguments) -> None: ...


def resolve(
    device: Device | str | None,
    target: str | None,
    arrays: Iterable[object] = (),
    may_copy: bool = True,
) -> tuple[Device, Target]:
    """What the arguments `device` and `target` come to, for a call with these arrays."""
    chip, holder = None if target is None else target_named(target), gpu_holding(arrays)
    runner: Device
    if holder and (device is None or (isinstance(device, str) and device == holder.runtime.name)):
        runner = holder
    elif device is None:
        runner = (find_gpu(target) if may_copy else None) or _simulator()
        if not isinstance(runner, Gpu) and target is None:
            _announce_default()
    elif isinstance(device, Device) and not isinstance(device, type):
        runner = device
    else:
        is_simulated = isinstance(device, str) and device == "sim"
        runner = _simulator() if is_simulated else gpu_named(device, target)
    if holder and runner is not holder:
        raise Error(f"an array is on {holder}, but the device is {device!r}")
    if not isinstance(runner, Gpu):
        return runner, chip or target_named(DEFAULT_TARGET)
    if chip and runner.chip not in chip.chips:
        raise Error(f"the target is {target}, but the GPU is {runner}")
    try:
        return runner, chip or target_named(runner.chip)
    except Error as error:
        raise Error(f"mxir has no target for {runner}: {error}") from None


def _simulator() -> Device:
    from mxir.devices.simulator.simulator import Simulator

    return Simulator()


def find_gpu(target: str | None = None) -> Gpu | None:
    """A GPU of this target, or any of AMD's; the current one if that will do."""
    runtime = TARGETS[target].runtime if target in TARGETS else "hip"
    return _best(finding.present(runtime), target)


def _best(gpus: Iterable[Gpu], target: str | None) -> Gpu | None:
    chips = TARGETS if target is None else TARGETS[target].chips if target in TARGETS else ()
    fitting = [gpu for gpu in gpus if gpu.chip in chips]
    return min(fitting, key=lambda gpu: gpu.index != gpu.runtime.current(), default=None)


def gpu_named(
    device: object, target: str | None = None, others: str = "'sim' or an mxir.Simulator"
) -> Gpu:
    """From "hip", which is as `find_gpu` chooses, or from "hip:1". The caller takes `others`."""
    if isinstance(device, Gpu):
        return device
    names = finding.RUNTIMES.values()
    found = isinstance(device, str) and re.fullmatch(r"(\w+)(?::([0-9]{1,9}))?", device)
    if not found or found[1] not in names:
        known = ", ".join(f"'{name}'" for name in names)
        raise Error(f"unknown device {device!r}; use {known}, {others}")
    if found[2]:
        return finding.gpu_numbered(found[1], int(found[2]))
    gpus = finding.gpus_of(found[1])
    return _best(gpus, target) or gpus[max(0, gpus[0].runtime.current())]


def gpu_for(device: Device, arrays: Iterable[object]) -> Gpu | None:
    """Where kernels for `device` run: on any GPU of its chip that holds the arrays."""
    holder = gpu_holding(arrays)
    if not isinstance(device, Gpu):
        if holder:
            raise Error(f"an array is on {holder}, but the simulator needs it on the host")
        return None
    if holder and holder.chip != device.chip:
        raise Error(f"an array is on {holder}, but the kernels are for {device.chip}")
    return holder or device


def require_streams(device: Device, stream: object) -> None:
    if stream is not None and not isinstance(device, Gpu):
        raise Error("the simulator has no streams; leave stream out")


@functools.cache
def _announce_default() -> None:
    logging.getLogger("mxir").warning(
        "mxir: no target or device given; simulating %s", DEFAULT_TARGET
    )
