"""What the commands that compile one op's problem share: its schedule, stages and report."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.dialects.support.records import AnyRecord
from mxir.lowering.pipeline import Pipeline, default_pipeline
from mxir.tools.console import output_file, progress

_STAGES_BEFORE = {"tile": "convert-mx-to-rocdl", "rocdl": "convert-scf-to-cf"}
_COMPILED_STAGES = {"llvm": "llvm_ir", "asm": "asm", "hsaco": "hsaco"}
_FIELD = re.compile(r"\s*(\w+)[= ]([0-9]{1,9}(?:x[0-9]{1,9})*|true|false)\s*", re.I)


def add_kernel_options(parser: argparse.ArgumentParser, example: str) -> None:
    add, stages = parser.add_argument, ["mlir", *_STAGES_BEFORE, *_COMPILED_STAGES]
    add("--schedule", metavar="FIELDS", help=f"such as {example}")
    add("--emit", choices=stages, help="write this stage instead of running")
    add("--kernel", type=int, default=0, metavar="N", help="which to emit where a split makes two")
    parser.set_defaults(schedule_example=example)


def stated_schedule(arguments: argparse.Namespace, kind: type[AnyRecord]) -> AnyRecord | None:
    if arguments.schedule is None:
        return None
    fields: dict[str, Any] = {}
    for entry in arguments.schedule.split(","):
        if not (found := _FIELD.fullmatch(entry)):
            example = arguments.schedule_example
            raise Error(f"cannot read '{entry}' in --schedule; write it as in {example}")
        name, text = found[1], found[2].lower()
        numbers = [text == "true"] if text.isalpha() else [*map(int, text.split("x"))]
        fields[name] = numbers if len(numbers) > 1 else numbers[0]
        if isinstance(getattr(kind, name, None), bool) and fields[name] in (0, 1):
            fields[name] = bool(fields[name])
    return kind.from_fields(fields)


def emit(
    specs: Sequence[Any],
    text_of: Callable[[Any], str],
    compile_spec: Callable[[Any, Pipeline], Kernel],
    arguments: argparse.Namespace,
    what_is_split: str = "the keys are",
) -> int:
    if not 0 <= arguments.kernel < len(specs):
        raise Error(f"there is no kernel {arguments.kernel}; the problem has {len(specs)}")
    if len(specs) > 1:
        progress(
            f"{what_is_split} split, so there are two kernels; this is --kernel {arguments.kernel}"
        )
    spec, name, pipeline = specs[arguments.kernel], arguments.emit, default_pipeline()
    if name in _COMPILED_STAGES:
        stage = getattr(compile_spec(spec, pipeline), _COMPILED_STAGES[name])
    else:
        stage = text_of(spec)
        stage = pipeline[: _STAGES_BEFORE[name]].run(stage) if name in _STAGES_BEFORE else stage
    with output_file(arguments.output) as file:
        if isinstance(stage, bytes) and file.isatty():
            raise Error("a code object is binary; name a file with -o")
        file.write(stage if isinstance(stage, bytes) else stage.encode())
    return 0


def kernel_lines(kernels: Sequence[Kernel], target: Target) -> Iterator[str]:
    dialect, code = ("NVVM", "PTX") if target.runtime == "cuda" else ("ROCDL", "code object")
    road = f"mx dialect -> {dialect} -> LLVM IR -> {target.name} {code}"
    for kernel in kernels:
        yield f"kernel     {kernel.name}: {road} of {len(kernel.hsaco)} bytes"
        yield str(kernel.report)
