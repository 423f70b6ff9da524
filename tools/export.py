"""Write kernels to a folder, with a manifest and C that launches them through HIP.

Each GEMM of the export takes any sizes and strides, and is fastest at those that you name.
A file named *.mlir is a kernel of your own.

examples:
  mxir export 4096 4096 4096 --type f16 --out-type f16 --target gfx1100,gfx1201 -o kernels
  mxir export model-Q4_K_M.gguf --target gfx11-generic,gfx12-generic -o kernels
  mxir export model_q4.onnx --narrow --name model -o kernels
  mxir export gemms.log matmul.json --target gfx942 -o kernels
  mxir export --attention 1 32/8 4096 4096 128 --causal -o kernels
  mxir export softmax.mlir -o kernels
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.hardware.targets import DEFAULT_TARGET, TARGETS, target_named
from mxir.dialects.types import MAX_SIZE
from mxir.ops.gemm.precision import dtype_named
from mxir.runtime.builtin import BuiltinKernel
from mxir.tools.console import add_check_options, add_toolchain_options, count, progress
from mxir.tools.problems import PROBLEM_OPTIONS, add_problem_arguments, read_problems
from mxir.tools.sizes import stated_activations

_BOXES_LISTED = 2  # for each variant in the text; the JSON has all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_problem_arguments(parser)
    parser.set_defaults(takes_every_m=True)
    add("-o", "--output", required=True, type=Path, metavar="FOLDER", help="for the export")
    add(
        "--target",
        action="append",
        metavar="CHIP,...",
        help=f"any of {', '.join(TARGETS)} (default: a kernel's own, or {DEFAULT_TARGET})",
    )
    add("--name", default="mxir", help="of the C files, and their prefix (default: %(default)s)")
    add("--no-check", action="store_true", help="do not run the kernels in the simulator")
    add("-j", "--jobs", type=count, metavar="N", help="compilations at once (default: the cores)")
    add_check_options(parser)
    add_toolchain_options(parser)


def run(arguments: argparse.Namespace) -> int:
    # The other commands need not wait for these.
    from mxir import compile
    from mxir.exports.building import build_export
    from mxir.exports.c_source import require_c_name
    from mxir.exports.manifest import earlier_files, read_manifest, write_export

    names = sorted({x.strip() for text in arguments.target or () for x in text.split(",")})
    targets, folder = [target_named(name) for name in names], arguments.output
    require_c_name(arguments.name)
    earlier_files(folder)  # refuses before the long work
    sources = [x for x in arguments.problem if x.lower().endswith(".mlir") and not arguments.format]
    arguments.problem = [word for word in arguments.problem if word not in sources]
    stated = (getattr(arguments, name) for name in PROBLEM_OPTIONS)
    cases = read_problems(arguments) if arguments.problem or not sources or any(stated) else []
    kernels = [compile(Path(x), target=name) for x in sources for name in names or [None]]
    chips = sorted({kernel.signature.target for kernel in kernels}) or [DEFAULT_TARGET]
    targets = targets or [target_named(name) for name in chips]
    simulator = None if arguments.no_check else Simulator(check=arguments.check_races)
    quantisers = [x.build(target.name) for x in _quantisers(arguments) for target in targets]
    subjects = [*cases, *kernels, *quantisers]
    jobs = arguments.jobs or len(os.sched_getaffinity(0))
    built = build_export(subjects, targets, arguments.name, simulator, progress, jobs=jobs)
    write_export(folder, *built)
    manifest = read_manifest(folder)
    print(json.dumps(manifest, indent=2) if arguments.json else _as_text(manifest, folder))
    return 0


def _quantisers(arguments: argparse.Namespace) -> list[BuiltinKernel]:
    """What `mxir.quantize` runs on a GPU to make the A of `--quantize-a`."""
    from mxir.ops.quantize.specs import SOURCES, quantiser_kernels

    activations, source = stated_activations(arguments), dtype_named(arguments.type or "f16").name
    if not (activations and arguments.quantize_a.is_scaled and source in SOURCES):
        return []
    return quantiser_kernels(SOURCES[source], arguments.quantize_a.code, activations.block or None)


def _as_text(manifest: dict[str, Any], folder: Path) -> str:
    from mxir.exports.manifest import FILE_NAME
    from mxir.exports.ops import entries_in

    lines, checks, noted = [], [], []
    for _, name, entry in entries_in(manifest):
        lines += [name, *(f"  for {problem['label']}" for problem in entry.get("problems", ()))]
        for target, variants in entry["variants"].items():
            for variant in variants:
                sizes = f"{_sizes(variant['sizes'])}: " if entry["extents"] else ""
                lines.append(f"  {target}  {sizes}{variant['schedule']}")
                checks.append(variant["checked"])
                if variant["sizes"] or not entry["extents"]:  # the general one is known to be slow
                    noted += [manifest["kernels"][x["kernel"]] for x in variant["launches"]]
        lines.append("")
    notes = dict.fromkeys(note for x in noted for note in x["notes"])
    size = sum((folder / name).stat().st_size for name in (FILE_NAME, *manifest["files"]))
    outcome = f"{'' if all(checks) else 'some '}checked in the simulator"
    kernels = len(manifest["kernels"])
    lines += [f"note: {note}" for note in notes]
    lines.append(
        f"{folder}: {kernels} kernel{'s' * (kernels > 1)}, "
        f"{outcome if any(checks) else 'not checked'}; {size} bytes in all"
    )
    return "\n".join(lines)


def _sizes(boxes: list[dict[str, Any]]) -> str:
    def extent(low: int, high: int) -> str:
        return str(low) if low == high else f"({low}..{'' if high == MAX_SIZE else high})"

    has_ranges = any(box["batch"][0] < box["batch"][1] for box in boxes)

    def text(box: dict[str, Any]) -> str:
        batch, *others = (extent(*bounds) for bounds in box.values())
        return "x".join(others) + f" in a batch of {batch}" * has_ranges

    listed = list(map(text, boxes[:_BOXES_LISTED]))
    rest = len(boxes) - _BOXES_LISTED
    return ", ".join(listed) + f" and {rest} more" * (rest > 0) if boxes else "any other layout"
