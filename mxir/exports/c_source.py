"""The C header and source of an export, made from its manifest.

Only numbers, identifiers and mxir's own words get into them. Labels, which quote users, do not.
"""

from __future__ import annotations

import re
import string
import textwrap
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import resources

from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named, target_serving
from mxir.exports.manifest import Json
from mxir.exports.ops import entries_in
from mxir.runtime.expressions import in_c
from mxir.runtime.launches import POINTERS, WORKSPACE
from mxir.runtime.variants import MAX_QUIET_DISTANCE

_LINE_LENGTH = 100
_FLOATS = {"f32": "float", "f64": "double"}
_VARIABLE_PREFIX = "v_"  # so that no kernel's argument hides a name of the C
_WORKSPACE = "void *workspace_data, size_t workspace_size"
# Our own parameters, what may be a macro or a type, and the keywords of C and C++.
_TAKEN = re.compile(
    r"""kernels|problem|stream|[A-Z][A-Z0-9_]{2,}|errno|linux|unix|std(in|out|err)|hip[A-Z]\w*
    |(u?int\d+|size|w?char\d*)_t|(and|not|or|xor)(_eq)?|align(as|of)|asm|auto|bit(and|or)|bool|case
    |catch|char|co_(await|return|yield)|compl|concept|const(eval|expr|init)?|\w+_cast|decltype
    |default|delete|do|double|enum|explicit|export|extern|false|float|friend|goto|inline|int|long
    |mutable|namespace|new|noexcept|nullptr|operator|private|protected|public|register|requires
    |restrict|short|signed|sizeof|static(_assert)?|struct|switch|template|this|thread_local|throw
    |true|type(def|id|name|of)|union|unsigned|using|virtual|void|volatile""",
    re.VERBOSE,
)


def require_c_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise Error(f"the name must be a letter, then up to 63 letters, digits or _, not {name!r}")


def c_files(name: str, manifest: Json, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """For the targets that HIP runs. If there are none, there is no C."""
    require_c_name(name)
    kernels = {key: x for key, x in manifest["kernels"].items() if x["runtime"] == "hip"}
    if not kernels:
        return {}
    targets = list(dict.fromkeys(kernel["target"] for kernel in kernels.values()))
    chips = list(dict.fromkeys(chip for x in targets for chip in target_named(x).chips))
    alignment = manifest["workspace_alignment"]
    entries, variants = [], 0
    for _, key, fields in entries_in(manifest):
        entry = _Entry(name, key, fields, targets, chips, list(kernels), alignment, variants)
        entries += [entry] * bool(entry.variants)
        variants += len(entry.variants)
    _require_distinct(name, [entry.key for entry in entries])
    users = dict.fromkeys(kernels, 0)
    for entry in entries:
        for target, _, variant in entry.variants:
            for launch in variant["launches"]:
                users[launch["kernel"]] |= entry.chips_of(target)
    rows = (
        f'  {{{users[key]:#x}u, "{x["code"]}", "{x["symbol"]}", '
        f"{len(files[x['code']])}, {zlib.crc32(files[x['code']]):#x}u, {x['workgroup']}}},"
        for key, x in kernels.items()
    )
    arguments = max(len(launch["arguments"]) for x in entries for launch in x.launches)
    return {
        f"{name}.h": _filled(
            "template.h",
            name=name,
            guard=f"MXIR_EXPORT_{name}_H",
            targets=", ".join(targets),
            alignment=alignment,
            declarations=_text(line for x in entries for line in x.declarations()),
        ),
        f"{name}.c": _filled(
            "template.c",
            name=name,
            chips=", ".join(f'"{chip}"' for chip in chips),
            code="\n".join(rows),
            variants=variants,
            max_quiet_distance=MAX_QUIET_DISTANCE,
            argument_bytes=8 * max(arguments, 1),
            extents=max(1, *(len(x.fields["extents"]) for x in entries)),
            definitions=_text(line for x in entries for line in x.definitions()).rstrip(),
        ),
    }


def _require_distinct(prefix: str, keys: list[str]) -> None:
    derived = (f"{key}_{suffix}" for key in keys for suffix in ("problem", "choose", "dispatch"))
    taken = {"open", "close", "kernels", "choice", *derived}
    if key := next((x for x in keys if x in taken), None):
        raise Error(f"the C already has a {prefix}_{key}; give the kernel {key} another name")


def _filled(template: str, **fields: object) -> bytes:
    text = resources.files("mxir.exports").joinpath(template).read_text("utf-8")
    return string.Template(text).substitute(fields).encode()


def _text(lines: Iterable[str]) -> str:
    """A long line goes on with a deeper indent, after a comma, an `&&`, an `||` or a `PUSH`."""
    text = []
    for line in lines:
        first, *pieces = re.split(r"(?<=,) |(?<=&&) |(?<=\|\|) |(?<=\)) (?=PUSH|return)", line)
        text.append(first)
        for piece in pieces:
            if len(text[-1]) + len(piece) < _LINE_LENGTH:
                text[-1] += f" {piece}"
            else:
                text.append(" " * (len(line) - len(line.lstrip()) + 4) + piece)
    return "\n".join(text) + "\n"


def _c(text: str) -> str:
    return in_c(text, _VARIABLE_PREFIX)


def _all_of(conditions: Iterable[str]) -> str:
    return " && ".join(f"({_c(x)})" if " or " in x else _c(x) for x in conditions) or "1"


def _public(name: str) -> str:
    """As a member of a problem, or a parameter."""
    return f"{name}_" if _TAKEN.fullmatch(name) else name


def _c_type(type_: str) -> str:
    """A scalar that C has no type for is passed as its bits."""
    if type_ in POINTERS:
        return "int64_t"
    element = element_named(type_)
    is_signed = not element.is_float and not element.is_unsigned and element.bits >= 8
    return _FLOATS.get(type_, f"{'' if is_signed else 'u'}int{max(element.bits, 8)}_t")


@dataclass(frozen=True)
class _Entry:
    prefix: str
    key: str
    fields: Json
    targets: list[str]
    chips: list[str]
    kernels: list[str]
    alignment: int
    first_variant: int  # among those of all entries

    @property
    def name(self) -> str:
        return f"{self.prefix}_{self.key}"

    @property
    def chooses(self) -> bool:
        """Otherwise it is a single kernel, with no workspace."""
        return bool(self.fields["extents"])

    @property
    def variants(self) -> list[tuple[str, int, Json]]:
        """Each with its target, and its number among that target's."""
        return [
            (target, number, variant)
            for target in self.targets
            for number, variant in enumerate(self.fields["variants"].get(target, ()))
        ]

    def chips_of(self, target: str) -> int:
        """A bit for each chip on which it runs that target's variants."""
        serving = (target_serving(chip, self.fields["variants"]) for chip in self.chips)
        return sum(1 << number for number, x in enumerate(serving) if x == target)

    @property
    def launches(self) -> list[Json]:
        return [launch for _, _, variant in self.variants for launch in variant["launches"]]

    def _function(self, suffix: str, *parameters: str) -> str:
        first = f"const {self.prefix}_kernels *kernels, const {self.name}_problem *problem"
        return f"hipError_t {self.name}{suffix}({', '.join([first, *parameters])})"

    def _scalars(self, spelling: Callable[[str], str]) -> list[str]:
        return [f"{_c_type(x)} {spelling(name)}" for name, x in self.fields["scalars"].items()]

    def _public_functions(self) -> Iterator[tuple[str, str]]:
        """The signature of each, and what it passes on."""
        scalars = [_public(name) for name in self.fields["scalars"]]
        parameters, passed = self._scalars(_public), "NULL, 0"
        if self.chooses:
            choose = self._function("_choose", f"{self.prefix}_choice *choice")
            yield choose, f"{'0, ' * len(scalars)}NULL, 0, NULL, choice"
            parameters, passed = [*parameters, _WORKSPACE], "workspace_data, workspace_size"
        run = self._function("", *parameters, "hipStream_t stream")
        yield run, ", ".join([*scalars, passed, "stream, NULL"])

    def declarations(self) -> Iterator[str]:
        entry = self.fields
        pairs = (pair for launch in self.launches for pair in launch["arguments"])
        written = {text.partition(" ")[0] for type_, text in pairs if type_ == "out"}
        summary = textwrap.wrap(
            f"/* {entry['summary']} */", _LINE_LENGTH - 1, subsequent_indent=" * "
        )
        yield from ("", *summary, "typedef struct {")
        yield f"  int64_t {', '.join(map(_public, entry['sizes']))};"
        for name, shape in entry["shapes"].items():
            data = f"{'const ' * (name not in written)}void *data"
            remarks = [f"{entry['types'][name]} [{', '.join(shape)}]", entry["remarks"].get(name)]
            yield f"  /* {', '.join(filter(None, remarks))} */"
            yield f"  struct {{ {data}; int64_t strides[{len(shape)}]; }} {_public(name)};"
        yield f"}} {self.name}_problem;"
        yield from (f"{signature};" for signature, _ in self._public_functions())

    def definitions(self) -> Iterator[str]:
        """One function chooses, and unless it is given `choice`, launches."""
        rest = _WORKSPACE, "hipStream_t stream", f"{self.prefix}_choice *choice"
        yield from ("", f"static {self._function('_dispatch', *self._scalars(_c), *rest)} {{")
        for part in (self._variables(), self._search(), self._launches()):
            yield from (f"  {line}" for line in part)
        yield "}"
        for signature, passed in self._public_functions():
            yield from ("", f"{signature} {{")
            yield from ["  if (!choice) return hipErrorInvalidValue;"] * passed.endswith("choice")
            yield from (f"  return {self.name}_dispatch(kernels, problem, {passed});", "}")

    def _variables(self) -> Iterator[str]:
        sizes, extents = self.fields["sizes"], self.fields["extents"].values()
        yield "if (!kernels || !problem) return hipErrorInvalidValue;"
        yield f"const int64_t {', '.join(f'{_c(x)} = problem->{_public(x)}' for x in sizes)};"
        is_bad = " || ".join(f"!is_size({_c(x)})" for x in sizes)
        yield f"if ({is_bad}) return hipErrorInvalidValue;"
        listed = ", ".join(map(_c, extents)) or "0"
        yield f"search best = {{{len(extents)}, {{{listed}}}, 0, -1, {{0, -1, 0}}}};"
        yield "if (choice) *choice = best.choice;"
        yield f"if ({_c(self.fields['is_empty'])}) return hipSuccess;"
        for name, shape in self.fields["shapes"].items():
            yield f"const int64_t {_c(name)} = (int64_t)(uintptr_t)problem->{_public(name)}.data;"
            for axis, size in enumerate(shape):
                stride = f"{_c(f'{size} > 1')} ? problem->{_public(name)}.strides[{axis}] : 0"
                yield f"const int64_t {_c(f'{name}_stride{axis}')} = {stride};"
        yield f"if (!({_all_of(self.fields['requires'])})) return hipErrorInvalidValue;"

    def _search(self) -> Iterator[str]:
        for case, (target, number, variant) in enumerate(self.variants):
            is_served = f"(kernels->chip & {self.chips_of(target):#x}u)"
            yield f"/* {target}: {variant['schedule']} */"
            yield f"if ({is_served} && {_all_of(variant['requires'])}) {{"
            boxes = variant["sizes"]
            if bounds := [x for box in boxes for axis in self.fields["extents"] for x in box[axis]]:
                yield f"  static const int32_t boxes[] = {{{', '.join(map(str, bounds))}}};"
            sizes = f"{len(boxes)}, {'boxes' if boxes else 'NULL'}"
            yield f"  consider(&best, {case}, {number}, {_c(variant['workspace'])}, {sizes});"
            yield "}"
        yield "if (best.launches < 0) return hipErrorInvalidValue;"
        yield from ("if (choice) {", "  *choice = best.choice;", "  return hipSuccess;", "}")

    def _launches(self) -> Iterator[str]:
        for name, shape in self.fields["shapes"].items():
            has_elements = _all_of(f"{size} > 0" for size in shape)
            yield f"if (!{_c(name)} && {has_elements}) return hipErrorInvalidValue;"
        workspace = _c(WORKSPACE)
        yield f"const int64_t {workspace} = (int64_t)(uintptr_t)workspace_data;"
        yield (
            f"if (best.choice.workspace_size && (!{workspace} || {workspace} % {self.alignment} || "
            "workspace_size < best.choice.workspace_size)) return hipErrorInvalidValue;"
        )
        yield f'warn_if_slow(kernels, "{self.name}", {self.first_variant}, &best);'
        yield from ("arguments list = {0, {0}};", "hipError_t status = hipSuccess;")
        yield "switch (best.launches) {"
        for case, (_, _, variant) in enumerate(self.variants):
            yield f"case {case}:"
            for number, launch in enumerate(variant["launches"]):
                yield from ["  if (status != hipSuccess) break;"] * bool(number)
                yield "  " + " ".join(f"PUSH({_c_type(x)},{_c(y)})" for x, y in launch["arguments"])
                index, grid = self.kernels.index(launch["kernel"]), map(_c, launch["grid"])
                yield f"  status = launch(kernels, {index}, {', '.join(grid)}, &list, stream);"
            yield "  break;"
        yield from ("}", "return status;")
