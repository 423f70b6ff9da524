"""From problems and kernels to the contents of an export, and `mxir.export`."""

from __future__ import annotations

import json
import lzma
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import find_toolchain
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target, target_named
from mxir.exports.c_source import c_files
from mxir.exports.manifest import Json, sha256, write_export
from mxir.exports.ops import OPS, is_compiled
from mxir.runtime.launches import WORKSPACE_ALIGNMENT
from mxir.runtime.variants import Candidate, Interface
from mxir.tuning.workers import compiler

_SUFFIXES = {"hip": "hsaco", "cuda": "ptx"}
_KERNELS_WORTH_A_PROCESS = 12


def export(kernels: object, folder: str | os.PathLike[str], *, name: str = "mxir") -> None:
    """Write kernels from `mxir.compile`, or plans for experts, to a folder for `mxir.load`, with C
    that launches them.

    `name` is that of the C files, and their prefix. docs/export.md has the rules.
    """
    is_several = isinstance(kernels, Iterable) and not isinstance(kernels, str)
    listed = list(kernels) if is_several else [kernels]  # type: ignore[call-overload]
    if not listed or not all(map(is_compiled, listed)):
        found = next((type(x).__name__ for x in listed if not is_compiled(x)), "none")
        raise Error(f"export needs kernels from mxir.compile, not {found}, or plans for experts")
    if not isinstance(folder, str | os.PathLike):
        raise Error(f"export needs the path of a folder, not {type(folder).__name__}")
    write_export(Path(folder), *build_export(listed, [], name, Simulator(), lambda line: None))


def build_export(
    subjects: Sequence[object],
    targets: Sequence[Target],
    c_name: str,
    simulator: Simulator | None,
    progress: Callable[[str], None],
    schedule: object = None,
    jobs: int = 1,
) -> tuple[Json, dict[str, bytes]]:
    """The manifest's contents, and the other files. Without a simulator, nothing is checked.

    A subject is an op's problem, which is compiled for each of `targets`, or a compiled kernel.
    """
    builder, work, names = _Builder(simulator), [], set()
    sections: dict[str, Json] = {}
    for key, op in OPS.items():
        for entry in op.entries(subjects, targets, schedule):
            if entry.name in names:
                raise Error(f"two entries of the export are named {entry.name}")
            names.add(entry.name)
            fields: Json = entry.details | asdict(entry.interface) | {"variants": {}}
            sections.setdefault(key, {})[entry.name] = fields
            work += [(entry, fields["variants"], x) for x in entry.candidates]
    _compile_ahead([candidate for _, _, candidate in work], jobs, progress)
    for number, (entry, variants, candidate) in enumerate(work, 1):
        subject = f"{entry.name} on {candidate.target.name}, {candidate.schedule}"
        progress(f"[{number}/{len(work)}] {subject}")
        try:
            variant = builder.variant_fields(candidate, entry.interface)
        except Error as error:
            raise Error(f"{subject}: {error}") from None
        variants.setdefault(candidate.target.name, []).append(variant)
    contents = {
        "toolchain": _toolchain_fields(),
        "workspace_alignment": WORKSPACE_ALIGNMENT,
        "kernels": builder.kernels,
        **sections,
    }
    # A target's kernels are much alike, so together they compress to half the size.
    packed = {name: lzma.compress(json.dumps(x).encode()) for name, x in builder.lowered.items()}
    return contents, builder.files | packed | c_files(c_name, contents, builder.files)


def _compile_ahead(
    candidates: Sequence[Candidate], jobs: int, progress: Callable[[str], None]
) -> None:
    """Into the cache. A kernel that fails here fails again in its turn, with its message."""
    builds = dict.fromkeys(build for candidate in candidates for build in candidate.builds)
    if (jobs := min(jobs, len(builds) // _KERNELS_WORTH_A_PROCESS)) > 1:
        progress(f"compiling {len(builds)} kernels in {jobs} processes...")
        with compiler(jobs) as compile_:
            list(compile_(builds))


def _toolchain_fields() -> Json:
    """Versions without paths, which would differ from one machine to the next."""
    toolchain = find_toolchain()
    return {
        "mxir": metadata.version("mxir"),
        "mlir": metadata.version("xtc-mlir-python-bindings"),
        "clang": toolchain.clang.version,
        "lld": toolchain.lld.version,
    }


@dataclass
class _Builder:
    simulator: Simulator | None
    kernels: Json = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    lowered: dict[str, dict[str, str]] = field(default_factory=dict)  # by file, then by kernel

    def variant_fields(self, candidate: Candidate, interface: Interface) -> Json:
        # Where there is no other variant to try, an unmet condition is the caller's error.
        fields = candidate.describe().fields(self._add, with_reasons=not interface.extents)
        return {
            "sizes": candidate.boxes,
            "schedule": candidate.schedule,
            "checked": self.simulator and candidate.check(self.simulator),
            **fields,
        }

    def _add(self, kernel: Kernel) -> str:
        target = target_named(kernel.signature.target)
        name = f"{target.name}-{kernel.name}-{sha256(kernel.hsaco)[:12]}"
        if name not in self.kernels:
            entry: Json = {
                "target": target.name,
                "runtime": target.runtime,
                "code": f"{name}.{_SUFFIXES[target.runtime]}",
                "symbol": kernel.name,
                "workgroup": kernel.signature.waves * target.wave_size,
                "simulation": f"{target.name}-simulation.json.xz",
                "notes": list(kernel.notes),
            }
            self.kernels[name] = entry
            self.files[entry["code"]] = kernel.hsaco
            self.lowered.setdefault(entry["simulation"], {})[name] = kernel.lowered
        return name
