"""IR as text: parsing it, and printing it with its encodings named at the top."""

from __future__ import annotations

import io
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from mlir import ir

from mxir.dialects.bindings import diagnosed, walk
from mxir.dialects.errors import Error, IRError, Position
from mxir.dialects.verify import verify

_UNNAMED = "-"  # what MLIR calls text that it parses from memory
_STRING = r'"(?:[^"\\\n]|\\.)*"'
# A dialect attribute with no other inside it, or a string, in which nothing is an attribute.
_INNERMOST = re.compile(rf"{_STRING}|#mx\.(\w+)<\{{(?:(?!#mx\.)[^{{}}\"])*\}}>")


def read_source(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def read_stream(stream: BinaryIO, name: str) -> str:
    try:
        return io.TextIOWrapper(stream, "utf-8-sig").read()
    except UnicodeDecodeError:
        raise Error(f"{name} is not UTF-8 text") from None


def parse(text: str, filename: str = "<string>") -> ir.Module:
    """A verified module whose locations name `filename`. Needs `mlir_context()`."""

    def renamed(position: Position | None) -> Position | None:
        is_unnamed = position is not None and position.file == _UNNAMED
        return replace(position, file=filename) if position and is_unnamed else position

    try:
        with diagnosed():
            module = ir.Module.parse(text.removeprefix("\ufeff"))
    except IRError as error:
        raise IRError(
            [replace(d, position=renamed(d.position)) for d in error.diagnostics]
        ) from None
    for op in walk(module.operation):
        place = op.location
        if place.is_a_file() and place.filename == _UNNAMED:
            op.location = ir.Location.file(filename, place.start_line, place.start_col)
    verify(module.operation)
    return module


def print_module(module: ir.Operation, generic: bool = False, locations: bool = False) -> str:
    """Text that parses back."""
    text = module.get_asm(print_generic_op_form=generic, enable_debug_info=locations)
    assert isinstance(text, str)
    aliases: dict[str, str] = {}
    counts: Counter[str] = Counter()

    def name(match: re.Match[str]) -> str:
        mnemonic = match[1]
        if mnemonic is None:
            return match[0]
        if match[0] not in aliases:
            aliases[match[0]] = f"#{mnemonic}{counts[mnemonic] or ''}"
            counts[mnemonic] += 1
        return aliases[match[0]]

    while "#mx." in text and (named := _INNERMOST.sub(name, text)) != text:
        text = named
    header = "".join(f"{alias} = {full.replace(' : i64', '')}\n" for full, alias in aliases.items())
    return header + text.rstrip("\n") + "\n"
