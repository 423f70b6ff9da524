"""Search the schedules of some GEMMs or an attention, and save the best for mxir to use.

They are timed if there is a GPU of the target, and otherwise ranked by a model.

examples:
  mxir tune 512 3584 18944 --type bf16 --target gfx1100
  mxir tune model.onnx -m 1,512 -o model-tuning.json
  mxir tune rocblas.log
  mxir tune --attention 1 32/8 1 8192 128 --type bf16
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import fcntl
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxir.compiler.analysis.cards import Card, card_for
from mxir.devices.device import Device, find_gpu, resolve
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET, Target
from mxir.ops.attention.cases import Case as AttentionCase
from mxir.ops.attention.tuning import AttentionSpace
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.tuning import GemmSpace
from mxir.tools.console import add_toolchain_options, count, output_file, progress
from mxir.tools.problems import AnyCase, add_problem_arguments, read_problems
from mxir.tuning.file import Section, Winner, default_path
from mxir.tuning.search import DEFAULT_TRIALS, Search, Space, Trial
from mxir.tuning.workers import Compiler, compiler

_TIME = "time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    add = parser.add_argument
    add("--target", metavar="CHIP", help=f"(default: the GPU's, else {DEFAULT_TARGET})")
    add("--device", help="hip, hip:N or cuda to time, sim for the model (default: a GPU, if any)")
    add("--card", help="for the model (default: the first with the target's chip)")
    add("-o", "--output", metavar="FILE", help="to add to (default: the one that mxir.gemm reads)")
    add("--force", action="store_true", help="tune again what the file already holds")
    add(
        "--trials",
        type=count,
        default=DEFAULT_TRIALS,
        metavar="N",
        help="the most schedules to compile for a problem (default: %(default)s)",
    )
    add("-j", "--jobs", type=count, metavar="N", help="compilations at once (default: the cores)")
    add("--json", action="store_true", help="print the report as JSON")
    add_toolchain_options(parser)


def run(arguments: argparse.Namespace) -> int:
    device, target = resolve(
        arguments.device or find_gpu(arguments.target) or "sim", arguments.target
    )
    arguments.target = target.name
    card, cases, path = card_for(target, arguments.card), read_problems(arguments), _path(arguments)
    for space in (GemmSpace, AttentionSpace):  # a bad file must show before the search
        _save(path, space.section, {})
    outcomes = []
    with compiler(arguments.jobs or len(os.sched_getaffinity(0))) as compile_:
        tuner = _Tuner(target, card, device, compile_, path, arguments.trials, arguments.force)
        if isinstance(device, Gpu):
            progress(f"timing schedules on {device}")
        else:
            progress(f"timing nothing: schedules are ranked by a {tuner.ranked_by}")
        for number, case in enumerate(cases, 1):
            progress(f"[{number}/{len(cases)}] {case.label}")
            outcomes.append(tuner.tune(case))
            if not arguments.json:
                print(outcomes[-1], flush=True)
    if arguments.json:
        heading = {"target": target.name, "ranked_by": tuner.ranked_by, "file": str(path)}
        print(json.dumps({**heading, "problems": [x.fields() for x in outcomes]}, indent=2))
    else:
        is_read = (usual := default_path()) and usual.resolve() == path.resolve()
        print(f"file       {path}" + "; name it in MXIR_TUNING_FILE to use it" * (not is_read))
    if failures := sum(outcome.status == "failed" for outcome in outcomes):
        raise Error(f"{failures} of the {len(cases)} problems could not be tuned")
    return 0


def _path(arguments: argparse.Namespace) -> Path:
    path = Path(arguments.output) if arguments.output else default_path()
    if path is None or arguments.output == "-" or (path.exists() and not path.is_file()):
        raise Error("name a plain file for the winners, with -o or in MXIR_TUNING_FILE")
    return path


def _save(path: Path, section: Section, winners: dict[Any, Winner]) -> None:
    """Under a lock on its folder, as another search may be adding to the same file."""
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(path.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None
        text = section.text_with(path, winners)
        with output_file(str(path)) as file:
            file.write(text.encode())


@dataclass(frozen=True)
class _Outcome:
    problem: str
    status: str  # "tuned", "skipped" or "failed"
    detail: str
    trials: dict[str, Trial] = dataclasses.field(default_factory=dict)

    def fields(self) -> dict[str, Any]:
        trials = {
            name: {
                "schedule": trial.schedule.fields(),
                "bound": dataclasses.asdict(trial.bound),
                "seconds": trial.seconds,
            }
            for name, trial in self.trials.items()
        }
        return {"problem": self.problem, "status": self.status, "detail": self.detail, **trials}

    def __str__(self) -> str:
        rows = [("problem", self.problem)]
        for name, trial in self.trials.items():
            if name == "default" or trial is not self.trials["default"]:
                rows += [(name, trial.schedule.summary()), ("  bound", str(trial.bound))]
                rows += [("  time", f"{trial.seconds * 1e6:.1f} us")] if trial.seconds else []
        return "\n".join(
            f"{label:<11}{text}" for label, text in (*rows, (self.status, self.detail))
        )


@dataclass
class _Tuner:
    target: Target
    card: Card
    device: Device
    compile: Compiler
    path: Path
    trials: int
    force: bool

    @property
    def ranked_by(self) -> str:
        return _TIME if isinstance(self.device, Gpu) else f"model of the {self.card.name}"

    def tune(self, case: AnyCase) -> _Outcome:
        try:
            space = self._space(case)
            saved = space.section.winners(self.path).get(space.key())
            if saved and not self.force and saved.ranked_by in (self.ranked_by, _TIME):
                return _Outcome(
                    case.label, "skipped", f"the file has it, ranked by {saved.ranked_by}"
                )
            search = self._search(space)
        except Error as error:
            return _Outcome(case.label, "failed", str(error))
        default, winner = search.default, search.winner
        saved = Winner(None if winner is default else winner.schedule, self.ranked_by)
        _save(self.path, space.section, {space.key(): saved})
        if winner is default:
            detail = f"the default stays, after {len(search.tried)} tried"
        else:
            gain, measure = 1 - winner.cost / default.cost, "time" if winner.seconds else "bound"
            detail = f"the {measure} is {gain:.0%} lower, after {len(search.tried)} tried"
        trials = {"default": default, "winner": winner}
        return _Outcome(case.label, "tuned", f"{detail}; it agrees with NumPy", trials)

    def _space(self, case: AnyCase) -> Space:
        if isinstance(case, AttentionCase):
            return AttentionSpace(case, self.target, self.card)
        assert isinstance(case, Case)  # only an export takes a checkpoint's experts
        return GemmSpace(case.operands, self.target, self.card)

    def _search(self, space: Space) -> Search:
        gpu = self.device if isinstance(self.device, Gpu) else None
        search = Search(space, self.compile, space.stopwatch(gpu) if gpu else None)
        for _ in search.rounds(self.trials):
            progress(f"  {len(search.tried)} tried; the best: {search.best.schedule.summary()}")
        schedule = search.winner.schedule
        if wrong := space.wrong_elements(schedule, gpu or Simulator(check=True)):
            raise Error(
                f"not saved: with {schedule.summary()}, {wrong} elements differ from NumPy's"
            )
        return search
