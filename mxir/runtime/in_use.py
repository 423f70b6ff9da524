"""The export that stands in for the compiler, if `mxir.use_export` or `MXIR_EXPORT` names one."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

from mxir.devices.device import Device, require_streams, resolve
from mxir.dialects.errors import Error
from mxir.runtime import hooks

if TYPE_CHECKING:
    from pathlib import Path

    from mxir.dialects.hardware.targets import Target
    from mxir.runtime.variants import Exported

VARIABLE = "MXIR_EXPORT"


class OpenExport(Protocol):
    folder: Path

    def resolve(
        self,
        device: Device | str | None,
        target: str | None,
        arrays: Iterable[object] = (),
        may_copy: bool = True,
    ) -> tuple[Device, Target]:
        """Like the function of that name, but among the devices that it has kernels for."""

    def entries(self, device: Device, chip: Target) -> Mapping[str, Exported]: ...


chosen: OpenExport | None = None


def use_export(folder: str | os.PathLike[str] | None) -> None:
    """From now on `mxir.gemm` and the layers run the kernels in `folder`, and compile nothing.

    `None` goes back to `MXIR_EXPORT`, or else to compiling. docs/export.md has the rules.
    """
    global chosen
    chosen = None if folder is None else hooks.open_export(folder)


def export_in_use() -> OpenExport | None:
    if chosen or not (folder := os.environ.get(VARIABLE)):
        return chosen
    return _named_by_variable(folder)


def destination(
    device: Device | str | None,
    target: str | None,
    stream: object,
    arrays: Iterable[object],
    may_copy: bool,
) -> tuple[OpenExport | None, Device, Target]:
    """Where a call of an op's own function gets its kernels, and where it runs them."""
    export = export_in_use()
    runner, chip = (export.resolve if export else resolve)(device, target, arrays, may_copy)
    require_streams(runner, stream)
    return export, runner, chip


@functools.lru_cache(1)
def _named_by_variable(folder: str) -> OpenExport:
    path = os.path.expanduser(folder)  # noqa: PTH111 (Path raises on an unknown user)
    try:
        return hooks.open_export(path)
    except Error as error:
        raise Error(f"{VARIABLE}: {error}") from None


def lacking(export: OpenExport, chip: Target, what: str) -> Error:
    return Error(
        f"mxir compiles nothing while the export {export.folder} is in use, and for {chip.name} "
        f"that has no {what}. Export it too, with mxir export"
    )
