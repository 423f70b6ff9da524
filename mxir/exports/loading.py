"""`mxir.load`: running an export. On a GPU it needs neither MLIR nor clang."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import is_installed
from mxir.devices.device import Device, find_gpu, resolve
from mxir.devices.foreign import untraced
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.memory import gpu_holding
from mxir.dialects.errors import Error, escaped
from mxir.dialects.hardware.targets import DEFAULT_TARGET, Target, target_named, target_serving
from mxir.dialects.signature import Signature
from mxir.exports.manifest import FILE_NAME, Json, read_listed, read_manifest
from mxir.exports.ops import OPS, entries_in
from mxir.runtime.launches import Description
from mxir.runtime.variants import Exported, Variant

_logger = logging.getLogger("mxir")


def load(
    folder: str | os.PathLike[str], *, target: str | None = None, device: Device | str | None = None
) -> Export:
    """What is in a folder that `mxir export` wrote. docs/export.md has the rules."""
    opened = Folder(folder)
    return opened.entries(*opened.resolve(device, target))


class Folder:
    """An export that has been read and checked, for all its targets."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise Error(f"an export is named by the path of a folder, not {type(folder).__name__}")
        self.folder = Path(folder)
        self._path = self.folder.absolute()  # the simulator's files are read later
        self._manifest = manifest = read_manifest(self.folder)
        with _well_formed(self.folder):
            listed = manifest["kernels"]
            self._code = {
                n: read_listed(self.folder, manifest, x["code"]) for n, x in listed.items()
            }
            self._targets = list(dict.fromkeys(x["target"] for x in listed.values()))
        self._loaded: dict[tuple[str, bool], Export] = {}
        self._has_announced = False

    def resolve(
        self,
        device: Device | str | None,
        target: str | None,
        arrays: Iterable[object] = (),
        may_copy: bool = True,
    ) -> tuple[Device, Target]:
        """Like the function of that name, but among the devices that it has kernels for."""
        targets, arrays = self._targets, list(arrays)
        has = f"{self.folder} has kernels for {', '.join(targets)}"
        if target is not None and not (isinstance(target, str) and target_serving(target, targets)):
            raise Error(f"{has}, but not for {target}")
        if target is None and device is None and not gpu_holding(arrays):
            gpus = filter(None, map(find_gpu, [*targets, None] if may_copy else []))
            device = next(gpus, None) or "sim"
            if may_copy and device == "sim":
                self._announce_simulation()
        runner, chip = resolve(device, target, arrays, may_copy)
        if isinstance(runner, Gpu):
            if not target_serving(chip.name, targets):
                raise Error(f"{has}, but the GPU is {runner}")
            return runner, chip
        if not is_installed("mlir") or not is_installed("ziglang"):
            raise Error(
                f"there is no GPU to run {self.folder} on, and the simulator needs MLIR's bindings "
                "and the ziglang package, which a full install of mxir has"
            )
        default = target_serving(DEFAULT_TARGET, targets) or targets[0]
        return resolve(runner, target or default)

    def _announce_simulation(self) -> None:
        if not self._has_announced:
            self._has_announced, name = True, escaped(str(self.folder))
            _logger.warning("mxir: there is no GPU; simulating the kernels of %s", name)

    def entries(self, device: Device, chip: Target) -> Export:
        """They are bound to the first device that asks, and take others like it as an argument."""
        key = chip.name, isinstance(device, Gpu)
        if key not in self._loaded:
            with _well_formed(self.folder):
                self._loaded[key] = self._load(device, chip.name)
        return self._loaded[key]

    def _load(self, device: Device, chip: str) -> Export:
        listed = self._manifest["kernels"]
        listed = {n: x for n, x in listed.items() if target_serving(chip, [x["target"]])}
        lowered = {} if isinstance(device, Gpu) else _lowered(self._path, self._manifest, listed)
        kernels = {
            name: Kernel(x["symbol"], self._code[name], _signature(x), lowered.get(name, ""))
            for name, x in listed.items()
        }
        entries = {
            name: op.load(name, fields, _variants(fields["variants"][target], kernels), device)
            for op, name, fields in entries_in(self._manifest)
            if (target := target_serving(chip, fields["variants"]))
        }
        if not entries:
            raise LookupError(f"it has no {' and no '.join(OPS)}")
        return Export(entries, target_serving(chip, self._targets) or chip)


def _signature(fields: Json) -> Signature:
    target = target_named(fields["target"])
    return Signature(target.name, fields["workgroup"] // target.wave_size, ())


def _variants(listed: Iterable[Json], kernels: Mapping[str, Kernel]) -> list[Variant]:
    return [Variant(Description.from_fields(x, kernels), x["sizes"], x["schedule"]) for x in listed]


@contextlib.contextmanager
def _well_formed(folder: Path) -> Iterator[None]:
    """Past its checksum, a manifest is wrong only if some other program wrote it."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"{folder / FILE_NAME} is not as mxir writes it: {error!r}") from None


def _lowered(folder: Path, manifest: Json, kernels: Json) -> dict[str, str]:
    """What the simulator runs, for each kernel."""
    import lzma  # some builds of Python lack it, and a GPU does without

    texts: dict[str, str] = {}
    for name in {kernel["simulation"] for kernel in kernels.values()}:
        texts |= json.loads(lzma.decompress(read_listed(folder, manifest, name)))
    return texts


class Export(Mapping[str, Exported]):
    """The GEMMs and kernels of an export, by name. Calling it calls the one that takes the call."""

    def __init__(self, entries: Mapping[str, Exported], target: str) -> None:
        self._entries, self.target = entries, target

    def __getitem__(self, name: str) -> Exported:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<export for {self.target} of {', '.join(self)}>"

    @untraced
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        fitting = list(self._entries)
        if len(fitting) > 1:
            misfits = {name: x.misfit(*arguments, **options) for name, x in self._entries.items()}
            least = min((x for x in misfits.values() if x is not None), default=-1)
            fitting = [name for name in fitting if misfits[name] == least]
        if len(fitting) != 1:
            names = fitting or list(self)
            noun = self[names[0]].noun
            count = f"several {noun}s take" if fitting else f"no {noun} takes"
            raise Error(f"{count} these operands; call one by its name: {', '.join(names)}")
        return self._entries[fitting[0]](*arguments, **options)
