"""A suite as an export: its kernels, and under "bench" in the manifest what else a run needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mxir.bench import read
from mxir.bench.ops import OPS
from mxir.bench.problem import Entry, Json, Problem, label_of
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.exports.loading import load
from mxir.exports.manifest import read_manifest, write_export
from mxir.exports.ops import entries_in
from mxir.tuning.file import default_path, has_winners

_VERSION = 1


def write_bundle(
    folder: Path,
    entries: Sequence[Entry],
    target: Target,
    jobs: int,
    progress: Callable[[str], None],
) -> None:
    from mxir.exports.building import build_export

    cases = [case for entry in entries for case in entry.problem.cases(target.name)]
    progress(f"compiling for {len(entries)} problems on {target.name}...")
    subjects = [*cases, *read.compiled(target.name)]
    contents, files = build_export(subjects, [target], "mxir", None, lambda _: None, jobs=jobs)
    contents["bench"] = {
        "version": _VERSION,
        "target": target.name,
        "is_tuned": has_winners(default_path()),
        "entries": [
            _entry_fields(entry) | {"counts": entry.problem.counts(target)} for entry in entries
        ],
    }
    write_export(folder, contents, files)


def _entry_fields(entry: Entry) -> Json:
    return {
        "op": entry.problem.op,
        "problem": entry.problem.fields(),
        "baseline": entry.baseline and entry.baseline.fields(),
        "baseline_op": entry.baseline and entry.baseline.op,
        "is_boundary": entry.is_boundary,
    }


def _entry_from(fields: Json) -> Entry:
    baseline = fields["baseline"] and OPS[fields["baseline_op"]].parse(fields["baseline"])
    return Entry(OPS[fields["op"]].parse(fields["problem"]), baseline, fields["is_boundary"])


@dataclass(frozen=True)
class Bundle:
    folder: Path
    target: str
    toolchain: Json
    is_tuned: bool  # a tuning file may have chosen schedules
    entries: list[Entry]
    counts: dict[Problem, Json]
    _entry_names: dict[str, str]  # by the problem's label

    def exported(self, gpu: Gpu) -> dict[str, Callable[..., object]]:
        export = load(self.folder, device=gpu)
        return dict(export) | {label: export[name] for label, name in self._entry_names.items()}

    @property
    def workspaces(self) -> dict[str, int]:
        return {label_of(problem): counts["workspace"] for problem, counts in self.counts.items()}


def read_bundle(folder: Path) -> Bundle:
    manifest = read_manifest(folder)
    if "bench" not in manifest:
        raise Error(f"{folder} holds no suite; mxir bench --save writes one")
    if (bench := manifest["bench"])["version"] != _VERSION:
        raise Error(f"{folder} holds the suite of another release; save it again")
    entries = [_entry_from(fields) for fields in bench["entries"]]
    return Bundle(
        folder,
        bench["target"],
        manifest["toolchain"],
        bench["is_tuned"],
        entries,
        {entry.problem: x["counts"] for entry, x in zip(entries, bench["entries"], strict=True)},
        {
            x["label"]: name
            for _, name, fields in entries_in(manifest)
            for x in fields.get("problems", ())
        },
    )
