"""The file in which `mxir tune` keeps its winners. Every later release must open version 1.

Each op has a list of its own in it. Lists that a release does not know are kept as they are.
"""

from __future__ import annotations

import functools
import json
import logging
import os
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mxir.compiler.clients import Schedule
from mxir.compiler.folders import user_folder
from mxir.dialects.errors import Error
from mxir.dialects.support.records import Record
from mxir.tuning.builds import Build

FORMAT, VERSION = "mxir tuning", 1

_MAX_BYTES = 16 << 20
_Lists = dict[str, list[Any]]
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True)
class Winner:
    schedule: Schedule | None  # `None` leaves the choice to mxir, whose default nothing beat
    ranked_by: str  # "time", or "model of" and the name of a card


@dataclass(frozen=True)
class Section:
    """An op's list in the file."""

    name: str
    key: type[Record]  # what decides which schedule is best
    schedule: type[Record]

    def winners(self, path: Path | None) -> Mapping[Any, Winner]:
        """None, if there is no such file. It is parsed again only when it has changed."""
        return _parsed(path, functools.partial(_winners, self)) or {}

    def text_with(self, path: Path | None, added: Mapping[Any, Winner]) -> str:
        """The file with these too. Sorted, and with a line for each, two versions merge well."""
        winners = {**self.winners(path), **added}
        entries = [
            {
                **key.fields(),
                "schedule": x.schedule and x.schedule.fields(),
                "ranked_by": x.ranked_by,
            }
            for key, x in sorted(winners.items(), key=lambda x: tuple(x[0].fields().values()))
        ]
        lists = {"entries": [], **(_parsed(path, _lists) or {}), self.name: entries}
        texts = (
            f"{json.dumps(name)}: [\n" + ",\n".join(f"  {json.dumps(x)}" for x in listed) + "\n]"
            for name, listed in lists.items()
            if listed or name == "entries"
        )
        return f'{{"format": "{FORMAT}", "version": {VERSION}, {", ".join(texts)}}}\n'

    def tuned(self, key: Callable[[], Record], builder: Callable[[Any], Build]) -> Schedule | None:
        """The schedule that the user's file has for a problem, if it still compiles."""
        winners = self.winners(path := default_path())
        winner = winners.get(key()) if winners else None
        if not winner or not winner.schedule:
            return None
        return winner.schedule if _fits(winner.schedule, builder(winner.schedule), path) else None


def default_path() -> Path | None:
    chosen = os.environ.get("MXIR_TUNING_FILE")
    if chosen is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None  # noqa: PTH111 (it never raises)
    folder = user_folder("config")
    return folder / "tuning.json" if folder else None


def has_winners(path: Path | None) -> bool:
    return any((_parsed(path, _lists) or {}).values())


@functools.lru_cache(maxsize=256)
def _fits(schedule: Schedule, build: Build, path: Path) -> bool:
    """It may have been chosen by another release, for another epilogue, or by hand."""
    try:
        build()
    except Error as error:
        logging.getLogger("mxir").warning(
            "mxir: using the default in place of %s from %s; mxir tune --force replaces that. %s",
            *(schedule.summary(), path, error),
        )
        return False
    return True


def _parsed(path: Path | None, parse: Callable[[Path, object], _Parsed]) -> _Parsed | None:
    if path is None:
        return None
    try:
        status = path.stat()
        return parse(path, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Error(f"cannot read the tuning file {path}: {error.strerror}") from None
    except Error as error:
        raise Error(f"cannot use the tuning file {path}: {error}") from None


@functools.lru_cache(maxsize=1)
def _lists(path: Path, identity: object) -> _Lists:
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
    if not isinstance(document.get("entries"), list):
        raise Error('it lacks a list of "entries"')
    return {name: listed for name, listed in document.items() if isinstance(listed, list)}


@functools.lru_cache(maxsize=8)
def _winners(section: Section, path: Path, identity: object) -> dict[Record, Winner]:
    listed = _lists(path, identity).get(section.name, ())
    return dict(_entry(section, fields, number) for number, fields in enumerate(listed, 1))


def _entry(section: Section, given: Any, number: int) -> tuple[Record, Winner]:
    try:
        if not isinstance(given, dict) or not isinstance(given.get("schedule", 0), dict | None):
            raise Error('must be an object whose "schedule" is an object or null')
        fields = dict(given)
        schedule, ranked_by = fields.pop("schedule"), str(fields.pop("ranked_by", ""))
        schedule = None if schedule is None else section.schedule.from_fields(schedule)
        return section.key.from_fields(fields), Winner(schedule, ranked_by)
    except Error as error:
        where = f' of "{section.name}"' * (section.name != "entries")
        raise Error(f"entry {number}{where}: {error}") from None
