"""Running a suite, into the report's JSON."""

from __future__ import annotations

import dataclasses
import platform
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from mxir.bench import summary, timing, torch_calls
from mxir.bench.bundle import Bundle
from mxir.bench.ops import OPS
from mxir.bench.problem import Contender, Entry, Json, Setting, label_of
from mxir.bench.read import READS, Bytes
from mxir.bench.timing import Measurement
from mxir.devices.gpu import identity
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.gpu.graphs import new_stream
from mxir.dialects.errors import Error

Job = tuple[Contender, Any]  # and its problem

_FIELDS_OF_A_PROBLEM = ("op", "series", "shape", "m", "flops", "streamed_bytes", "stored_bytes")


def run_suite(
    bundle: Bundle,
    entries: Sequence[Entry],
    gpu: Gpu | None,
    with_torch: bool,
    progress: Callable[[str], None],
) -> Json:
    """Without a GPU, the rows have only counts."""
    with_torch = with_torch and gpu is not None and torch_calls.is_usable(gpu)
    jobs = {entry: _jobs(entry, entries, with_torch) if gpu else [] for entry in entries}
    machine = _machine(bundle, gpu, with_torch)
    measured: dict[Job, Measurement] = {}
    if gpu:
        with new_stream(gpu) as stream:
            setting = Setting(gpu, stream, bundle.folder, bundle.exported(gpu), bundle.workspaces)
            groups = _by_weights([job for listed in jobs.values() for _, job in listed])
            for number, (contender, problems) in enumerate(groups, 1):
                progress(f"[{number}/{len(groups)}] {contender.name}: {_subject(problems[0])}")
                keys = ((contender, problem) for problem in problems)
                measured.update(zip(keys, _measure(contender, problems, setting), strict=True))
                if with_torch:
                    torch_calls.release_memory()
    rows = [_row(x, bundle, [(name, measured[job]) for name, job in jobs[x]]) for x in entries]
    return {
        "machine": machine,
        "means": summary.means(rows),
        "steps": summary.steps(rows),
        "rows": rows,
    }


def _jobs(entry: Entry, entries: Sequence[Entry], with_torch: bool) -> list[tuple[str, Job]]:
    """By the names of their columns. mxir's own comes first."""
    problem, baseline = entry.problem, entry.baseline
    jobs: list[Job] = [(problem.contender(), problem)]
    if not entry.is_boundary:
        jobs += [(read, Bytes(problem.streamed_bytes)) for read in READS if problem.is_beside_read]
        jobs += OPS[problem.op].torch_peers(problem) if with_torch else []
    named = [(job[0].name, job) for job in jobs]
    if baseline and any(x.problem == baseline for x in entries):
        named.append((baseline.series, (baseline.contender(), baseline)))
    return named


def _by_weights(jobs: Sequence[Job]) -> list[tuple[Contender, list[Any]]]:
    groups: dict[tuple[Contender, object], list[Any]] = {}
    for contender, problem in dict.fromkeys(jobs):
        groups.setdefault((contender, problem.weights_key()), []).append(problem)
    return [(contender, problems) for (contender, _), problems in groups.items()]


def _subject(problem: Any) -> str:
    if isinstance(problem, Bytes):
        return f"{problem.streamed_bytes} bytes"
    return f"{problem.series} {problem.shape}"


def _measure(contender: Contender, problems: list[Any], setting: Setting) -> list[Measurement]:
    """What fails belongs in the report, and must not cost it the other rows."""
    try:
        return timing.measure(contender, problems, setting)
    except (Error, RuntimeError, MemoryError) as error:
        failure = str(error).partition("\n")[0] or type(error).__name__
    if len(problems) == 1:
        return [Measurement(failure=failure)]
    return [_measure(contender, [problem], setting)[0] for problem in problems]


def _row(entry: Entry, bundle: Bundle, measured: Sequence[tuple[str, Measurement]]) -> Json:
    problem, best = entry.problem, {}
    for name, _ in measured:
        rivals = (x for other, x in measured if other == name)
        best[name] = dataclasses.asdict(min(rivals, key=lambda x: x.microseconds or np.inf))
    return {
        "label": label_of(problem),
        **{name: getattr(problem, name) for name in _FIELDS_OF_A_PROBLEM},
        "baseline": entry.baseline and label_of(entry.baseline),
        "is_boundary": entry.is_boundary,
        "counts": bundle.counts[problem],
        "mxir": best.pop("mxir", None),
        "peers": best,
    }


def _machine(bundle: Bundle, gpu: Gpu | None, with_torch: bool) -> Json:
    toolchain = bundle.toolchain
    return {
        "card": gpu and identity.card_name(gpu),
        "chip": bundle.target,
        "driver": gpu and identity.driver_versions(gpu),
        "system": platform.platform(),
        "mxir": metadata.version("mxir"),
        "compiler": f"mxir {toolchain['mxir']}, MLIR {toolchain['mlir']}, {toolchain['clang']}",
        "schedules": "the tuning file's, where it has one" if bundle.is_tuned else "the defaults",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "torch": torch_calls.version() if with_torch else None,
    }
