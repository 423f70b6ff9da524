"""The file in which `mxir tune` keeps its winners. Every later release must open version 1."""

from __future__ import annotations

import functools
import json
import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxir.compiler.folders import user_folder
from mxir.dialects.errors import Error
from mxir.dialects.support.records import Record
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.precision import short_name
from mxir.ops.gemm.problem import PRODUCT_OPERANDS, Problem

FORMAT, VERSION = "mxir tuning", 1

_MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Key(Record):
    """What decides a GEMM's main loop. Its epilogue and the type of its result do not."""

    target: str
    a: str
    b: str
    compute: str
    layout: str  # "r" or "c" for each of A and B; "-" if neither axis is contiguous
    aligned: bool  # both have aligned rows and span less than 2 GiB
    batch: int
    m: int
    n: int
    k: int

    def check(self) -> None:
        if not re.fullmatch("[rc-]{2}", self.layout):
            raise Error(f"layout must be two of r, c and -, not {reprlib.repr(self.layout)}")

    @classmethod
    def of(cls, operands: Operands, problem: Problem) -> Key:
        def type_of(name: str) -> str:
            if (format_ := operands.formats.get(name)) is None:
                return short_name(getattr(operands, name).dtype)
            text = f"{format_.code} {format_.blocks_text}"
            text += f", {format_.order.label}" * bool(format_.order.label)
            return text + f", to {format_.narrowed}" * bool(format_.narrowed)

        def order_of(name: str) -> str:
            rows, columns = problem.array(name).strides[-2:]
            return "r" if columns in (1, 2) else "c" if rows in (1, 2) else "-"  # 2 if complex

        return cls(
            problem.target.name,
            type_of("a"),
            type_of("b"),
            short_name(operands.compute),
            "".join(map(order_of, PRODUCT_OPERANDS)),
            all(map(problem.is_aligned, PRODUCT_OPERANDS)),
            *(operands.batch, operands.m, operands.n, operands.k),
        )


@dataclass(frozen=True)
class Winner:
    schedule: Schedule | None  # `None` leaves the choice to mxir, whose default nothing beat
    ranked_by: str  # "time", or "model of" and the name of a card


def default_path() -> Path | None:
    chosen = os.environ.get("MXIR_TUNING_FILE")
    if chosen is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None  # noqa: PTH111 (it never raises)
    folder = user_folder("config")
    return folder / "tuning.json" if folder else None


def read_winners(path: Path) -> Mapping[Key, Winner]:
    """None, if there is no such file. It is parsed again only when it has changed."""
    try:
        status = path.stat()
        return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise Error(f"cannot read the tuning file {path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"cannot use the tuning file {path}: {error}") from None


def file_text(winners: Mapping[Key, Winner]) -> str:
    """Sorted, and with a line for each entry, so that two versions merge well."""
    entries = (
        {
            **key.fields(),
            "schedule": winner.schedule and winner.schedule.fields(),
            "ranked_by": winner.ranked_by,
        }
        for key, winner in sorted(winners.items(), key=lambda x: tuple(x[0].fields().values()))
    )
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "entries": [\n{lines}\n]}}\n'


@functools.lru_cache(maxsize=1)
def _read(path: Path, identity: object) -> dict[Key, Winner]:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise Error(f"it is longer than {_MAX_BYTES >> 20} MiB")
    if not content.strip():
        return {}
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Error(f'it lacks "format": "{FORMAT}"')
    if (version := document.get("version")) != VERSION:
        raise Error(f"its version is {reprlib.repr(version)}, and this mxir reads {VERSION}")
    if not isinstance(entries := document.get("entries"), list):
        raise Error('it lacks a list of "entries"')
    return dict(_entry(fields, number) for number, fields in enumerate(entries, 1))


def _entry(fields: Any, number: int) -> tuple[Key, Winner]:
    try:
        if not isinstance(fields, dict) or not isinstance(fields.get("schedule", 0), dict | None):
            raise Error('must be an object whose "schedule" is an object or null')
        schedule, ranked_by = fields.pop("schedule"), str(fields.pop("ranked_by", ""))
        winner = Winner(None if schedule is None else Schedule.from_fields(schedule), ranked_by)
        return Key.from_fields(fields), winner
    except Error as error:
        raise Error(f"entry {number}: {error}") from None
