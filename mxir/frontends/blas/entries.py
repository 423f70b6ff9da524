"""Finding the calls in a log as people paste it, and cutting each into named words.

    $ HIP_VISIBLE_DEVICES=0 ./rocblas-bench -f gemm -m 64 \\
          --transposeA T | tee out.txt

is one bench entry with the fields {"function": "gemm", "m": "64", "trans_a": "T"}.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mxir.dialects.errors import Error
from mxir.frontends.blas.names import BENCH_NAMES, POINTERS, PROFILE_NAMES, SIGNATURES

Words = list[tuple[str, str]]
"""Names and their values. A bare flag has the value ""."""

_ALIASES = {
    **{word: name for names in (BENCH_NAMES, PROFILE_NAMES) for name, word in names.items()},
    **{f"size{name}": name for name in "mnk"},
    "f": "function",
    "r": "precision",
    "batch": "batch_count",
}

# A dash that a word processor has changed starts an entry too, which is then refused, not lost.
_START = re.compile(
    r"(?=[rhf])(?:"  # several times faster than trying each branch at each character
    r"(?P<bench>(?:rocblas|hipblaslt)-bench)(?:\.exe)?[\"']?(?=\s+(?:[-\u2013\u2014]+\w|\\))"
    r"|(?P<profile>rocblas_function[\"']?\s*:|function[\"']?\s*:\s*[\"']?matmul\b)"
    r"|(?P<trace>rocblas_\w{1,64},(?=\S| [NTC],| \d)))"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_COMMENT = re.compile(r"^\s*#|\s#\s")
_UNIQ_COUNT = re.compile(r" +([0-9]{1,9}) (?:\S*|- \{ ?)")
_SHELL_TAIL = re.compile(r"[#;`]|(?<![<>])[|&](?!>)")
# A command goes on after a redirect. A `>` before a flag is the prompt of a continued line.
_REDIRECT = re.compile(
    r"(?:(?<=\s)[12]|&)?(?:>&-|>[>|&]?|<)\s*"
    r"""(?:(?!-)(?:"[^"]*"|'[^']*'|\([^()]*\)|\\ |[^\s<>])+)?"""
)
_FLAG = re.compile(r"--?(?!inf$|nan$)([A-Za-z][\w-]*)(?:=(.*))?")
_WRAPPED_FIELDS = re.compile(r"\s*(?:\w+\s*:|\})")
_ADDRESS = re.compile(r",0x[0-9a-fA-F]+")
_TRACE_WORD = re.compile(r",\s*(\([^()]*\)|[^,]*)")
_TYPED_FUNCTION = re.compile(r"([hsdcz])(gemm(?:_batched|_strided_batched)?)")
_NO_QUOTES = str.maketrans("", "", "\"'")


@dataclass
class Entry:
    line: int
    kind: str  # bench, trace or profile
    parts: list[str]  # one from each line that it takes
    is_comment: bool
    repeats: int | None  # the count that `uniq -c` put before it

    def goes_on_in(self, line: str) -> bool:
        last = self.parts[-1]
        if self.kind == "bench":
            return last.endswith("\\") or _is_only_flags(line)
        return self.kind == "profile" and "}" not in last and bool(_WRAPPED_FIELDS.match(line))

    def text(self) -> str:
        """Without what differs between two calls of one problem."""
        if self.kind == "bench":
            return _command_in(self.parts)
        return _ADDRESS.sub(",0x", " ".join(self.parts))


def _command_in(lines: list[str]) -> str:
    command = " ".join(_SHELL_TAIL.split(line, 1)[0].removesuffix("\\") for line in lines)
    return _REDIRECT.sub(" ", command) if ">" in command or "<" in command else command


def _is_only_flags(line: str) -> bool:
    """Such a line is the rest of a command that an editor or a mail program has wrapped."""
    try:
        return line.lstrip().startswith("-") and bool(_flag_words(_command_in([line]).split()))
    except Error:
        return False


def find_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """Whatever else the lines hold is some program's output."""
    entry = None
    for number, physical_line in enumerate(lines, 1):
        # A progress bar returns to the start of its line, and a call may be logged in between.
        for line in _COLOUR.sub("", physical_line).split("\r"):
            if not (line := line.rstrip()):
                continue
            starts = list(_START.finditer(line))
            if entry and not starts and entry.goes_on_in(line):
                entry.parts.append(line)
                continue
            if entry:
                yield entry
            found = _entries_in(line, number, starts)
            entry = found.pop() if found else None
            yield from found
    if entry:
        yield entry


def _entries_in(line: str, number: int, starts: list[re.Match[str]]) -> list[Entry]:
    entries, previous, is_comment = [], 0, False
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        before, kind = line[previous : start.start()], str(start.lastgroup)
        text = line[start.start() : following.start() if following else None].removesuffix("./")
        if kind == "profile" and "{" in before:
            text = before[before.rindex("{") :] + text
        is_comment = is_comment or bool(_COMMENT.search(before))
        count = _UNIQ_COUNT.fullmatch(before)
        entries.append(Entry(number, kind, [text], is_comment, int(count[1]) if count else None))
        previous = start.start()
    return entries


def split_words(kind: str, text: str) -> Words:
    """The function is among them: `matmul` for hipBLASLt, and else as rocblas-bench names it."""
    split = {"bench": _bench_words, "trace": _trace_words, "profile": _profile_words}[kind]
    return [(_ALIASES.get(name, name), value) for name, value in split(text.translate(_NO_QUOTES))]


def _flag_words(tokens: list[str]) -> Words:
    words: Words = []
    for token in tokens:
        if flag := _FLAG.fullmatch(token):
            words.append((flag[1], flag[2] or ""))
        elif words and not words[-1][1]:
            words[-1] = (words[-1][0], token)
        else:
            raise Error(f"cannot read {token[:40]!r}, where a flag should be")
    return words


def _bench_words(text: str) -> Words:
    program, *tokens = text.rstrip(", ").split()
    words = _flag_words(tokens)
    if program.startswith("hipblaslt") and not {"f", "function"} & {name for name, _ in words}:
        words.append(("function", "matmul"))
    return words


def _function_words(c_name: str) -> Words:
    name = c_name.strip().removeprefix("rocblas_").removesuffix("_64")
    typed = _TYPED_FUNCTION.fullmatch(name)
    return [("function", typed[2]), ("precision", typed[1])] if typed else [("function", name)]


def _trace_words(text: str) -> Words:
    words = _function_words(text.partition(",")[0])
    signature = SIGNATURES.get(words[0][1])
    if signature is None:
        return words
    values = [value.strip() for value in _TRACE_WORD.findall(text)]
    given = [value for value in values if "=" not in value and not value.startswith("atomics_")]
    if len(given) != len(signature):
        raise Error(f"{words[0][1]} has {len(signature)} arguments, but {len(given)} are logged")
    words += [word for word in zip(signature, given, strict=True) if word[0] not in POINTERS]
    return words + [(x.partition("=")[0], x.partition("=")[2]) for x in values if "=" in x]


def _profile_words(text: str) -> Words:
    fields, closing, _ = text.partition("}")
    if not closing or not fields.startswith("{"):
        raise Error("the entry is not whole: it must lie between { and }")
    words: Words = []
    for field in fields[1:].split(","):
        name, colon, value = (part.strip() for part in field.partition(":"))
        if name and not colon:
            raise Error(f"cannot read {name[:40]!r}, where 'name: value' should be")
        if name:
            words += _function_words(value) if name == "rocblas_function" else [(name, value)]
    return words
