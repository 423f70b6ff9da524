"""Read the text of LLVM IR, as any recent LLVM prints it.

Triton's LLVM is newer than MLIR's here, which reads neither its text nor its bitcode. What changes
between releases is mostly attributes and flags. They only promise things, so this skips them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from mxir.dialects.errors import Error, Position

_T = TypeVar("_T")
_TOKEN = re.compile(r'[%@!c]?"[^"]*"|[%@!#]?[-+\w.$]+|;.*|\S')
_FLOATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_TYPE_START = re.compile(rf"i\d+|ptr|void|{'|'.join(_FLOATS)}|[<\[{{]")
_VALUE_START = re.compile(
    r"[-+%@<\[{\d].*|f0x.*|true|false|null|poison|undef|zeroinitializer|splat"
    r"|getelementptr|ptrtoint|inttoptr|addrspacecast|bitcast|trunc|add|sub|xor"
)
_CLOSERS = {"(": ")", "<": ">", "[": "]", "{": "}"}
GLOBAL = "!llvm.ptr<1>"


class Line:
    """The tokens of one instruction or definition, and a place among them."""

    def __init__(self, tokens: list[str], place: int = 0) -> None:
        self.tokens, self._place = tokens, place

    def peek(self) -> str:
        return self.tokens[self._place] if self._place < len(self.tokens) else ""

    def take(self, expected: str = "") -> str:
        token = self.peek()
        if not token or token != (expected or token):
            raise Error(f"cannot read this LLVM IR: {' '.join(self.tokens)[:200]}")
        self._place += 1
        return token

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def after(self, token: str, distance: int = 1) -> str:
        """What follows a keyword anywhere in the line, or nothing."""
        return self.tokens[self.tokens.index(token) + distance] if token in self.tokens else ""

    def skip_until(self, is_wanted: Callable[[str], object]) -> list[str]:
        """Pass over attributes and flags, with their arguments. Gives their names."""
        skipped = []
        while not is_wanted(self.peek()):
            skipped.append(self.take())
            if skipped[-1] == "align":
                self.take()
            elif self.accept("("):
                self.skip_until(")".__eq__)
                self.take()
        return skipped

    def skip_to_type(self) -> list[str]:
        return self.skip_until(_TYPE_START.fullmatch)

    def is_before_type(self) -> bool:
        """Whether a type follows the next token."""
        return bool(_TYPE_START.fullmatch(self.tokens[self._place + 1]))

    def skip_to_value(self) -> list[str]:
        return self.skip_until(_VALUE_START.fullmatch)

    def list_of(self, item: Callable[[], _T], opener: str) -> list[_T]:
        self.take(opener)
        items = []
        while not self.accept(_CLOSERS[opener]):
            items.append(item())
            self.accept(",")
        return items

    def type(self) -> str:
        """The next type, as MLIR spells it. Flat and constant addresses count as global."""
        self.skip_to_type()
        if self.peek() == "{":
            return f"!llvm.struct<({', '.join(self.list_of(self.type, '{'))})>"
        token = self.take()
        if token in "<[":
            count, _, element, _ = self.take(), self.take("x"), self.type(), self.take()
            return f"{'vector' if token == '<' else '!llvm.array'}<{count} x {element}>"
        if token == "ptr":
            [space] = self.list_of(self.take, "(") if self.accept("addrspace") else "0"
            return GLOBAL if space in ("0", "4") else f"!llvm.ptr<{space}>"
        return _FLOATS.get(token, token)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    is_written: bool  # through it, as far as LLVM can tell


@dataclass
class Function:
    parameters: list[Parameter]
    blocks: dict[str, list[list[str]]] = field(default_factory=dict)  # the tokens of each line

    def successors(self, label: str) -> list[str]:
        tokens = self.blocks[label][-1]
        return [tokens[place + 1] for place, token in enumerate(tokens) if token == "label"]


class Module:
    def __init__(self, text: str) -> None:
        self.functions: dict[str, Function] = {}
        self.definitions: dict[str, list[str]] = {}  # of globals and of metadata
        lines = _lines(text)
        for tokens in lines:
            if tokens[0] == "define":
                place = next(i for i, token in enumerate(tokens) if token.startswith("@"))
                self.functions[tokens[place]] = _function(Line(tokens, place + 1), lines)
                if "amdgpu_kernel" in tokens:
                    self.kernel = self.functions[tokens[place]]
            elif tokens[0].startswith(("@", "!")):
                self.definitions[tokens[0]] = tokens

    def positions(self, location: str) -> Iterator[Position]:
        """Where a `DILocation` is, and then the calls through which it was inlined."""
        while location:
            if line := int(self._field(location, "line") or 0):
                file = self._field(self._field(location, "scope"), "file")
                path = Path(*(string(self._field(file, x)) for x in ("directory", "filename")))
                yield Position(str(path), line, int(self._field(location, "column") or 0))
            location = self._field(location, "inlinedAt")

    def _field(self, node: str, name: str) -> str:
        return Line(self.definitions[node]).after(name, 2)


def string(token: str) -> str:
    """The value of a quoted token, in which a backslash starts a byte in hexadecimal."""
    quoted = token.partition('"')[2][:-1].encode()
    data = re.sub(
        rb"\\(\\|..)", lambda x: b"\\" if x[1] == b"\\" else bytes([int(x[1], 16)]), quoted
    )
    return data.decode(errors="surrogateescape")


def _lines(text: str) -> Iterator[list[str]]:
    """Only a `switch` spans several."""
    tokens: list[str] = []
    for line in text.split("\n"):
        tokens += [token for token in _TOKEN.findall(line) if token[0] != ";"]
        if tokens and (tokens[0] != "switch" or "]" in tokens):
            yield tokens
            tokens = []


def _function(header: Line, lines: Iterator[list[str]]) -> Function:
    def parameter() -> Parameter:
        type_, attributes = header.type(), header.skip_to_value()
        return Parameter(header.take(), type_, not {"readonly", "readnone"} & {*attributes})

    function = Function(header.list_of(parameter, "("))
    # An entry block without a name takes the first number that the parameters have left.
    label = f"%{sum(x.name[1:].isdigit() for x in function.parameters)}"
    while (tokens := next(lines)) != ["}"]:
        if tokens[1:] == [":"]:
            label = f"%{tokens[0]}"
        elif not tokens[0].startswith("#dbg"):
            function.blocks.setdefault(label, []).append(tokens)
    return function
