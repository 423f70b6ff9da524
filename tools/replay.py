"""Compile and check every GEMM in a rocBLAS or hipBLASLt log.

The log may hold bench lines, trace lines and profile entries, among any other output.

examples:
  ROCBLAS_LAYER=2 ./my_program 2> gemms.log; mxir replay gemms.log --target gfx1100
  echo 'hipblaslt-bench -m 4096 -n 16 -k 4096 --transA T' | mxir replay - --json
"""

from __future__ import annotations

import argparse
import io
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.formats.mx import CODES
from mxir.frontends.blas.call import Call, Matrix
from mxir.frontends.blas.reader import Log, Tally, read_log
from mxir.frontends.blas.replay import Replayed, blank_operands, replay
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.cases import RefusalError
from mxir.ops.gemm.checking import Checker, device_name, how_it_ran
from mxir.ops.gemm.precision import short_name
from mxir.ops.gemm.tuning import stopwatch
from mxir.tools.console import (
    add_device_options,
    add_toolchain_options,
    chosen_device,
    kernels_as_json,
    progress,
)

_LINES_PER_REPORT = 250_000
_LINES_LISTED = 12  # for each reason in the text; the JSON has all


@dataclass(frozen=True)
class _Row:
    call: Call
    tally: Tally
    replayed: Replayed | None
    error: str | None = None
    seconds: float | None = None  # on a GPU

    @property
    def passed(self) -> bool:
        return self.error is None and (self.replayed is None or self.replayed.verdict.passed)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="a file, or - for standard input")
    add_device_options(parser)
    add_toolchain_options(parser)


def run(arguments: argparse.Namespace) -> int:
    (device, target), log, rows = chosen_device(arguments), read_calls(arguments.log), []
    for number, (call, tally) in enumerate(log.problems.items(), 1):
        progress(f"[{number}/{len(log.problems)}] {summary(call)}")
        try:
            replayed = replay(call, target, device)
            rows.append(_Row(call, tally, replayed, seconds=_time(call, replayed, target, device)))
        except RefusalError as error:
            log.skipped.setdefault(str(error), []).extend(tally.lines)
        except Error as error:
            rows.append(_Row(call, tally, None, str(error)))
    skipped = sorted((sorted(lines), reason) for reason, lines in log.skipped.items())
    print((_as_json if arguments.json else _as_text)(device, target, rows, skipped))
    if not rows:
        raise Error(f"no call in {arguments.log} could be replayed")
    if failures := sum(not row.passed for row in rows):
        raise Error(f"{failures} of {len(rows)} problems failed")
    return 0


def _time(call: Call, replayed: Replayed | None, target: Target, device: Checker) -> float | None:
    if not (isinstance(device, Gpu) and replayed and replayed.verdict.passed):
        return None
    operands = blank_operands(call)
    assert operands is not None
    return stopwatch(operands, target, device)(replayed.plan.schedule)


def read_calls(name: str) -> Log:
    source = sys.stdin.fileno() if name == "-" else name
    try:
        with open(source, "rb", closefd=name != "-") as file:
            if _is_binary(file.peek()):
                raise Error(f"{name} is binary or UTF-16; a log must be UTF-8 text")
            # Other output in the log may be in any encoding. Lines are numbered as grep does.
            with io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="\n") as lines:
                log = read_log(_with_progress(lines), have_newlines=True)
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror}") from None
    if not log.problems and not log.skipped:
        raise Error(f"{name} has no rocBLAS or hipBLASLt call; a log must be UTF-8 text")
    return log


def _is_binary(head: bytes) -> bool:
    """A NUL among calls is only some program's output."""
    if b"\0" not in head:
        return False
    log = read_log(head.decode(errors="replace").split("\n"))
    return not log.problems and not log.skipped


def _with_progress(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number % _LINES_PER_REPORT == 0:
            progress(f"read {number} lines...")
        yield line


def _times(numbers: Iterable[int]) -> str:
    return "x".join(map(str, numbers))


def summary(call: Call) -> str:
    """As in `64x32x16 TN f16->f32 batch=4`. What is left out is dense or at its default."""
    a, b, d = (_type_name(call, name) for name in "abd")
    letters = [
        "N" if matrix.strides[-2] == 1 else "T" if matrix.strides[-1] == 1 else "S"
        for matrix in (call.a, call.b)
    ]
    for index, is_conjugated in enumerate((call.conjugate_a, call.conjugate_b)):
        if is_conjugated:
            letters[index] = "C" if letters[index] == "T" else f"{letters[index]}*"
    words = [
        _times((call.m, call.n, call.k)),
        "".join(letters),
        f"{a}->{d}" if a == b else f"{a}*{b}->{d}",
    ]
    details: dict[str, object] = {
        "c": call.c and call.c.dtype != call.d.dtype and short_name(call.c.dtype),
        "compute": call.compute.itemsize < 4 and short_name(call.compute),
        "batch": _times(call.batch),
        "alpha": call.alpha != 1 and _scalar(call.alpha),
        "beta": call.beta != 0 and _scalar(call.beta),
        "bias": call.bias and short_name(call.bias.dtype),
        "activation": call.activation,
    }
    for name, matrix in call.matrices().items():
        is_implied = name.endswith("_scales") and not call.has_mx_scales(name[0])
        if not is_implied and not _is_dense(matrix, call.shape(name)):
            details[f"{name}.strides"] = ",".join(map(str, matrix.strides))
        details[f"{name}.offset"] = matrix.offset and str(matrix.offset)
    if call.d.strides[-2] != 1 and not details.get("d.strides"):
        details["d"] = "T"
    return " ".join(words + [f"{name}={value}" for name, value in details.items() if value])


def _type_name(call: Call, name: str) -> str:
    dtype = call.matrices()[name].dtype
    if call.has_mx_scales(name):
        return next(f"mx-{short}" for short, code in CODES.items() if code.dtype == dtype.name)
    if scales := call.scales_of(name):
        return f"{'vector' if any(scales.strides) else 'scalar'}-{short_name(dtype)}"
    return short_name(dtype)


def _scalar(value: complex) -> str:
    return f"{value if value.imag else value.real:g}"


def _is_dense(matrix: Matrix, shape: tuple[int, ...]) -> bool:
    axes = list(zip(matrix.strides, shape, strict=True))
    expected = 1
    for stride, size in (*sorted(axes[-2:]), *reversed(axes[:-2])):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def _schedule(schedule: Schedule) -> str:
    split = f" split_k={schedule.split_k}" * (schedule.split_k > 1)
    k_waves = f" k_waves={schedule.k_waves}" * (schedule.k_waves > 1)
    return f"tile={_times(schedule.tile)} waves={_times(schedule.waves)}{k_waves}{split}"


def _result(row: _Row) -> str:
    if row.replayed is None:
        return "ok, nothing to launch" if row.passed else "FAILED"
    verdict = row.replayed.verdict
    outcome = "ok" if verdict.passed else f"FAILED in {verdict.wrong_elements} elements"
    extent = f"{verdict.checked_tiles} of {verdict.tiles} tiles" if verdict.is_sample else "in full"
    return f"{outcome}, error {verdict.relative_error:.0e}, {extent}"


def _notes(row: _Row) -> list[str]:
    kernels = row.replayed.plan.kernels if row.replayed else ()
    return [*row.tally.notes, *(note for kernel in kernels for note in kernel.report.notes)]


def lines_text(lines: list[int]) -> str:
    listed, rest = ", ".join(map(str, lines[:_LINES_LISTED])), len(lines) - _LINES_LISTED
    return f"line{'s' * (len(lines) > 1)} {listed}" + f" and {rest} more" * (rest > 0)


def _as_text(
    device: Checker, target: Target, rows: list[_Row], skipped: list[tuple[list[int], str]]
) -> str:
    cells = [["line", "problem", "calls", "schedule", "us", "result"]] * bool(rows)
    notes: dict[str, list[int]] = {}
    for row in rows:
        line = row.tally.lines[0]
        schedule = _schedule(row.replayed.plan.schedule) if row.replayed else "-"
        time = "-" if row.seconds is None else f"{row.seconds * 1e6:.1f}"
        cells.append(
            [str(line), summary(row.call), str(row.tally.calls), schedule, time, _result(row)]
        )
        for note in filter(None, (row.error, *_notes(row))):
            notes.setdefault(note, []).append(line)
    sides = "><><><"
    if not isinstance(device, Gpu):
        cells, sides = [[*cell[:-2], cell[-1]] for cell in cells], "><><<"
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = ["  ".join(map("{:{}{}}".format, cell, sides, widths)).rstrip() for cell in cells]
    passed, lines = sum(row.passed for row in rows), sum(len(lines) for lines, _ in skipped)
    totals = f"{passed} passed, {len(rows) - passed} failed, {lines} skipped"
    sections = [
        table,
        [f"note on {lines_text(lines)}: {note}" for note, lines in notes.items()],
        [f"skipped {lines_text(lines)}: {reason}" for lines, reason in skipped],
        [f"{target.name}, {how_it_ran(device)}: {totals}"],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _as_json(
    device: Checker, target: Target, rows: list[_Row], skipped: list[tuple[list[int], str]]
) -> str:
    reasons = sorted((line, reason) for lines, reason in skipped for line in lines)
    report = {
        "target": target.name,
        "device": device_name(device),
        "problems": [_json_row(row) for row in rows],
        "skipped": [{"line": line, "reason": reason} for line, reason in reasons],
    }
    return json.dumps(report, indent=2)


def _json_row(row: _Row) -> dict[str, Any]:
    call, replayed = row.call, row.replayed
    problem: dict[str, Any] = {
        "summary": summary(call),
        **{name: getattr(call, name) for name in ("batch", "m", "n", "k", "activation")},
        **{name: getattr(call, name) for name in ("conjugate_a", "conjugate_b")},
        # As text, since JSON has neither complex numbers nor infinities.
        **{name: _exactly(getattr(call, name)) for name in ("alpha", "beta")},
        "compute_type": short_name(call.compute),
    }
    for name, matrix in call.matrices().items():
        problem |= {f"{name}_type": _type_name(call, name), f"{name}_strides": matrix.strides}
    check: dict[str, Any] = {"passed": row.passed, "error": row.error}
    if replayed:
        check |= replayed.verdict.as_dict()
    kernels = replayed.plan.kernels if replayed else ()
    return {
        "line": row.tally.lines[0],
        "problem": problem,
        "calls": row.tally.calls,
        "schedule": replayed.plan.schedule.fields() if replayed else None,
        "kernels": kernels_as_json(kernels),
        "check": check,
        "seconds": row.seconds,
        "notes": _notes(row),
    }


def _exactly(value: complex) -> str:
    return str(value if value.imag else float(value.real)).strip("()")
