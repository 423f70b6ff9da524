"""A suite as an export: its kernels, and under "bench" in the manifest what else a run needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mxir.bench import read
from mxir.bench.gemm import Gemm
from mxir.bench.problem import Entry, Json, Problem, label_of
from mxir.compiler.analysis.cards import card_for
from mxir.devices.device import resolve
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.exports.loading import load
from mxir.exports.manifest import read_manifest, write_export
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.tuning_file import default_path, read_winners

_OPS = {op.op: op for op in (Gemm,)}
_VERSION = 1


def write_bundle(
    folder: Path,
    entries: Sequence[Entry],
    target: Target,
    jobs: int,
    progress: Callable[[str], None],
) -> None:
    from mxir.exports.building import build_export

    cases = [entry.problem.case(target.name) for entry in entries]
    progress(f"compiling for {len(cases)} problems on {target.name}...")
    subjects = [*cases, *read.compiled(target.name)]
    contents, files = build_export(subjects, [target], "mxir", None, lambda _: None, jobs=jobs)
    tuning_file = default_path()
    contents["bench"] = {
        "version": _VERSION,
        "target": target.name,
        "is_tuned": bool(tuning_file and read_winners(tuning_file)),
        "entries": [
            _entry_fields(entry) | {"counts": _counts(case.operands, target)}
            for entry, case in zip(entries, cases, strict=True)
        ],
    }
    write_export(folder, contents, files)


def _entry_fields(entry: Entry) -> Json:
    return {
        "op": entry.problem.op,
        "problem": entry.problem.fields(),
        "baseline": entry.baseline and entry.baseline.fields(),
        "is_boundary": entry.is_boundary,
    }


def _entry_from(fields: Json) -> Entry:
    parse, baseline = _OPS[fields["op"]].from_fields, fields["baseline"]
    return Entry(parse(fields["problem"]), baseline and parse(baseline), fields["is_boundary"])


def _counts(operands: Operands, target: Target) -> Json:
    """What the compiler knows. Nothing in it is timed."""
    plan, card = Plan(operands, target, resolve("sim", target.name)[0]), card_for(target)
    report = plan.kernels[0].report
    bound = report.bound(operands.m, operands.n, operands.k, batch=operands.batch)
    return {
        "schedule": plan.schedule.summary(),
        "launches": len(plan.kernels),
        "workspace": plan.workspace_size,
        "vgprs": report.vgprs,
        "spills": report.spills,
        "lds_bytes": report.lds_bytes,
        "cyc": report.loop and report.loop.cyc,
        "other": report.loop and report.loop.other,
        "roofline": {"card": card.name, "resource": bound.resource, "cycles": bound.cycles},
        "notes": [note for kernel in plan.kernels for note in kernel.report.notes],
    }


@dataclass(frozen=True)
class Bundle:
    folder: Path
    target: str
    toolchain: Json
    is_tuned: bool  # a tuning file may have chosen schedules
    entries: list[Entry]
    counts: dict[Problem, Json]
    _gemm_names: dict[str, str]  # by the problem's label

    def exported(self, gpu: Gpu) -> dict[str, Callable[..., object]]:
        export = load(self.folder, device=gpu)
        return dict(export) | {label: export[name] for label, name in self._gemm_names.items()}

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
            for name, gemm in manifest["gemms"].items()
            for x in gemm.get("problems", ())
        },
    )
