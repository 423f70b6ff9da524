"""Check and time kernels on a GPU, beside PyTorch's and a streaming read, and write a report.

By default it takes five layers of Llama 3 at many batch sizes. Without a GPU it gives counts.

examples:
  mxir bench --quick
  mxir bench --layers 5120x5120,27648x5120 --weights int4 --block-size 64 --repack -m 1,8
  mxir bench --all-formats
  mxir bench --attention
  mxir bench --experts
  mxir bench --model
  mxir bench gemms.log -o gemms.md
  mxir bench --target gfx1151 --save suite; mxir bench --from suite
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from mxir.devices.device import find_gpu, gpu_named, resolve
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET, TARGETS, target_named
from mxir.dialects.types import MAX_SIZE
from mxir.exports.manifest import earlier_files
from mxir.ops.attention.cases import Case as AttentionCase
from mxir.ops.gemm.cases import Case, RefusalError
from mxir.ops.gemm.precision import dtype_named, short_name
from mxir.tools.console import add_toolchain_options, count, output_file, progress
from mxir.tools.problems import PROBLEM_OPTIONS, add_problem_arguments, read_problems
from mxir.tools.sizes import WEIGHTS_OPTIONS, flag_of, stated_activations, stated_weights

if TYPE_CHECKING:
    from mxir.bench.problem import Entry

_LAYER = re.compile(r"([0-9]{1,10})[x×]([0-9]{1,10})", re.I)  # noqa: RUF001
_OF_LAYERS = ("layers", "quick", "all_formats", "experts", "model")
_WITH_LAYERS = ("m", "type", *WEIGHTS_OPTIONS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    add = parser.add_argument
    add("--layers", type=_layers, metavar="NxK,...", help="a model's sizes, in place of Llama's")
    add("--quick", action="store_true", help="fewer layers, formats and batch sizes")
    add("--all-formats", action="store_true", help="every format of weights, on one layer")
    add("--experts", action="store_true", help="a layer of gpt-oss-20b's experts, in MXFP4")
    add("--model", action="store_true", help="Llama 3 8B with int4 weights; it needs PyTorch")
    add("--only", type=_pattern, metavar="REGEX", help="problems, such as 'int4.* M=(1|16)$'")
    add("--no-torch", action="store_true", help="do not time PyTorch's kernels")
    add("--target", metavar="CHIP", help=f"(default: the GPU's, else {DEFAULT_TARGET})")
    add("--device", help="hip, hip:N or cuda, or sim for counts alone (default: a GPU, if any)")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--save", type=Path, metavar="FOLDER", help="export the suite, and run nothing")
    where("--from", type=Path, metavar="FOLDER", dest="saved", help="run one; needs no compiler")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("mxir-bench.md"),
        metavar="FILE",
        help="for the report; its JSON goes beside it (default: %(default)s)",
    )
    add("-j", "--jobs", type=count, metavar="N", help="compilations at once (default: the cores)")
    add_toolchain_options(parser)


def _layers(text: str) -> list[tuple[int, int]]:
    found = [_LAYER.fullmatch(word.strip()) for word in text.split(",")]
    layers = [(int(x[1]), int(x[2])) for x in found if x]
    if len(layers) < len(found) or not all(0 < size <= MAX_SIZE for x in layers for size in x):
        raise argparse.ArgumentTypeError(f"expected NxK, as in 4096x4096,6144x4096; found {text!r}")
    return layers


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def run(arguments: argparse.Namespace) -> int:
    # The other commands need not wait for these.
    from mxir.bench import markdown
    from mxir.bench.bundle import read_bundle
    from mxir.bench.running import run_suite

    if arguments.save:
        earlier_files(arguments.save)  # refuses before the long work
        arguments.target = arguments.target or _target(_gpu(arguments), None)
        _save(arguments, arguments.save)
        print(f"{arguments.save}: run it with mxir bench --from, on a {arguments.target}")
        return 0
    paths = _report_paths(arguments.output)
    with contextlib.ExitStack() as stack:
        if arguments.saved:
            for name in ("problem", *_OF_LAYERS, "target", *PROBLEM_OPTIONS):
                if getattr(arguments, name):
                    arguments.usage_error(f"{flag_of(name)} goes with --save; --from has its suite")
            bundle = read_bundle(arguments.saved)
            arguments.target = bundle.target
            _target(gpu := _gpu(arguments), bundle.target)
        else:
            arguments.target = _target(gpu := _gpu(arguments), arguments.target)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mxir-")))
            _save(arguments, folder)
            bundle = read_bundle(folder)
        entries = _chosen(bundle.entries, arguments.only)
        report = run_suite(bundle, entries, gpu, not arguments.no_torch, progress)
    texts = markdown.whole(report), json.dumps(report, indent=1) + "\n"
    print(markdown.overview(report))
    for path, text in zip(paths, texts, strict=True):
        with output_file(str(path)) as file:
            file.write(text.encode())
    progress(f"wrote {paths[0]} and {paths[1]}")
    if failed := markdown.failures(report):
        raise Error(f"{len(failed)} of the {len(entries)} problems failed")
    return 0


def _report_paths(path: Path) -> tuple[Path, Path]:
    if not path.name or str(path) == "-" or path.is_dir():
        raise Error(f"-o needs the name of a file, such as report.md, not {path}")
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise Error(f"cannot write {path}: {path.parent} is no folder that can be written to")
    if path.suffix.lower() == ".json":
        return path.with_suffix(".md"), path
    stem = path.stem if path.suffix.lower() == ".md" else path.name
    return path, path.with_name(f"{stem}.json")


def _gpu(arguments: argparse.Namespace) -> Gpu | None:
    if arguments.device:
        return None if arguments.device == "sim" else gpu_named(arguments.device, arguments.target)
    if arguments.target:
        return find_gpu(arguments.target)
    return next(filter(None, map(find_gpu, (None, *TARGETS))), None)


def _target(gpu: Gpu | None, name: str | None) -> str:
    return resolve(gpu or "sim", name)[1].name if gpu else target_named(name or DEFAULT_TARGET).name


def _save(arguments: argparse.Namespace, folder: Path) -> None:
    from mxir.bench.bundle import write_bundle

    target, jobs = target_named(arguments.target), arguments.jobs or len(os.sched_getaffinity(0))
    has_sizes = arguments.problem or arguments.n is not None or arguments.k is not None
    if has_sizes:
        entries = _of_problems(arguments)
    else:
        is_named = arguments.attention or arguments.experts or arguments.model
        entries = _of_named_suites(arguments) if is_named else _of_layers(arguments)
    write_bundle(folder, _chosen(entries, arguments.only), target, jobs, progress)


def _of_named_suites(arguments: argparse.Namespace) -> list[Entry]:
    from mxir.bench import suites
    from mxir.bench.problem import Entry

    suite = "--model" if arguments.model else "--experts" if arguments.experts else "--attention"
    for name in (*_OF_LAYERS, *PROBLEM_OPTIONS):
        if getattr(arguments, name) and name not in ("attention", "experts", "model"):
            arguments.usage_error(f"{flag_of(name)} does not go with the suite of {suite}")
    problems = [*suites.ATTENTION * arguments.attention, *suites.MODEL * arguments.model]
    return [*map(Entry, problems), *suites.of_experts() * arguments.experts]


def _of_layers(arguments: argparse.Namespace) -> list[Entry]:
    from mxir.bench import suites

    for name in PROBLEM_OPTIONS:
        if getattr(arguments, name) and name not in _WITH_LAYERS:
            arguments.usage_error(f"{flag_of(name)} goes with sizes or a file, not with layers")
    is_quick, weights = arguments.quick, stated_weights(arguments)
    series = suites.QUICK_SERIES if is_quick else suites.SERIES
    layers = arguments.layers or (suites.QUICK_LAYERS if is_quick else suites.LAYERS)
    if (dtype := dtype_named(arguments.type or "f16")).itemsize == 1:
        arguments.usage_error("a layer's result has the type of A; for 8 bits, give sizes: M N K")
    target = target_named(arguments.target)
    if arguments.all_formats:
        if weights or is_quick:
            arguments.usage_error("--all-formats goes with neither --weights nor --quick")
        return suites.of_layers(
            arguments.layers or [suites.LAYER_OF_ALL_FORMATS],
            suites.every_format(short_name(dtype), target),
            arguments.m or suites.QUICK_ROWS,
        )
    stated = [suites.Series(short_name(dtype), weights, stated_activations(arguments))]
    is_stated = bool(weights or arguments.type)
    rows = arguments.m or (suites.QUICK_ROWS if is_quick else None)
    entries = suites.of_layers(layers, stated if is_stated else series, rows)
    if not rows:
        entries += suites.boundaries(entries, arguments.target)
    if not (is_quick or is_stated):
        of_checkpoints = suites.of_layers(
            arguments.layers or suites.QUICK_LAYERS,
            suites.checkpoint_series(target),
            rows or suites.CHECKPOINT_ROWS,
        )
        listed = {entry.problem for entry in entries}
        entries += [entry for entry in of_checkpoints if entry.problem not in listed]
    return entries + [suites.UNALIGNED] * (not (rows or is_stated or arguments.layers))


def _of_problems(arguments: argparse.Namespace) -> list[Entry]:
    from mxir.bench.attention import Attention
    from mxir.bench.gemm import Gemm
    from mxir.bench.problem import Entry

    for name in _OF_LAYERS:
        if getattr(arguments, name):
            arguments.usage_error(f"{flag_of(name)} does not go with sizes or a file")
    for name in ("activation", "compute_type"):
        if getattr(arguments, name):
            arguments.usage_error(f"only plain products are timed; mxir gemm takes {flag_of(name)}")
    arguments.keeps_type = True
    entries = []
    for case in read_problems(arguments):
        try:
            if isinstance(case, Case):
                entries.append(Entry(Gemm.of(case.operands)))
            elif isinstance(case, AttentionCase):
                entries.append(Entry(Attention.of(case.stated)))
        except RefusalError as error:
            progress(f"skipped {case.label}: {error}")
    return entries


def _chosen(entries: list[Entry], pattern: re.Pattern[str] | None) -> list[Entry]:
    from mxir.bench.problem import label_of

    if not entries:
        raise Error("there is no problem that can be timed")
    chosen = [x for x in entries if not pattern or pattern.search(label_of(x.problem))]
    if not chosen:
        raise Error(f"--only matches no problem; they read as '{label_of(entries[0].problem)}'")
    return list(dict.fromkeys(chosen))
