"""Compile a GEMM, run it in the simulator or on a GPU, check it against NumPy, and report on it.

examples:
  mxir gemm 1024 1024 1024
  mxir gemm 4096x4096x4096 --type bf16 --layout rr --target gfx1100 --emit asm
  mxir gemm 1 4096 4096 --weights int4 --block-size 128 --repack --device hip
  mxir gemm a.npy b.npy --out-type f32 -o d.npy
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
from typing import Any

import numpy as np

from mxir.bench.weights import Weights
from mxir.compiler.analysis.roofline import Bound
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.checking import (
    FULL_RUN_LIMIT,
    Checker,
    Verdict,
    device_name,
    fill_randomly,
    how_it_ran,
    run_and_check,
)
from mxir.ops.gemm.kernels import compile_spec, spec_text
from mxir.ops.gemm.operands import Array, Operands, gather_operands
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.precision import dtype_named, short_name
from mxir.ops.gemm.scheduling import specs_for
from mxir.tools.console import (
    add_device_options,
    add_toolchain_options,
    chosen_device,
    kernels_as_json,
    output_file,
    progress,
)
from mxir.tools.kernels import add_kernel_options, emit, kernel_lines, stated_schedule
from mxir.tools.sizes import (
    add_type_options,
    stated_activations,
    stated_gemm,
    stated_sizes,
    stated_weights,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "problem",
        nargs="*",
        metavar="M N K | A.npy B.npy",
        help="sizes for random data, or two files",
    )
    for size in "mnk":
        add(f"-{size}", type=int, help=f"{size.upper()}, in place of the positional form")
    add_type_options(add)
    add_device_options(parser)
    add_kernel_options(parser, "tile=128x128x32,waves=2x2")
    add("-o", "--output", metavar="FILE", help="for the stage, or for the result as .npy")
    add("--seed", type=int, default=0, help="of the random data")
    add_toolchain_options(parser)


def run(arguments: argparse.Namespace) -> int:
    (device, target), schedule = chosen_device(arguments), stated_schedule(arguments, Schedule)
    sizes, arguments.target = stated_sizes(arguments, arguments.m), target.name
    if arguments.output == "-" and not arguments.emit:
        arguments.usage_error("the result needs a file; standard output takes the report")
    a, b, options = stated_gemm(arguments, sizes)

    def operands_for(a: Array, b: Array, allocate: bool) -> Operands:
        return gather_operands(a, b, None, 1, None, None, None, options, allocate)

    planned = operands_for(a, b, allocate=False)
    specs = specs_for(planned, target, schedule)
    if arguments.emit:
        return emit(specs, spec_text, compile_spec, arguments, "K is")

    if sizes:
        a, b = _random_like(a, b, arguments, target)
    operands = operands_for(a, b, allocate=True)
    # A result that goes to a file has to be computed in full.
    limit = math.inf if arguments.output else FULL_RUN_LIMIT
    if min(limit, operands.d.size * operands.k) > FULL_RUN_LIMIT:
        progress("checking every workgroup, to write the whole result...")
    plan, verdict = run_and_check(operands, target, device, schedule, limit)
    if arguments.output and verdict.passed:
        with output_file(arguments.output) as file:
            np.save(file, operands.result)
    is_timed = isinstance(device, Gpu) and verdict.passed and operands.d.size
    seconds = plan.time(operands) if is_timed else None
    show = _as_json if arguments.json else _as_text
    print(show(operands, device, target, plan, verdict, seconds))
    if not verdict.passed:
        raise Error(f"{verdict.wrong_elements} elements differ from NumPy's")
    return 0


def _random_like(a: Any, b: Any, arguments: argparse.Namespace, target: Target) -> tuple[Any, Any]:
    activations, weights = stated_activations(arguments), stated_weights(arguments)
    (m, k), n, dtype = a.shape, b.shape[1], dtype_named(arguments.type or "f16")
    size = (a.data if activations else a).nbytes + (b.data if weights else b).nbytes
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > memory:
        raise Error(
            f"A and B would take {size} bytes, but there are only {memory}; --emit needs none"
        )
    if (m + n) * k > 2**27:
        progress("making random operands...")
    generator = np.random.default_rng(abs(arguments.seed))

    def random(like: Any, format_: Weights | None, rows: int) -> Any:
        if format_:
            return format_.tensor(format_.random_parts(rows, k, dtype, generator), k, target.name)
        fill_randomly(array := np.empty_like(like), generator)
        return array

    a, b = random(a, activations, m), random(b, weights, n)
    return a, b.T if weights else b


def _problem(operands: Operands) -> dict[str, Any]:
    def order(array: Array, default: str) -> str:
        """A single row or column has no stride to tell by, and counts as the default."""
        if min(array.shape[-2:]) <= 1:
            return default
        return "c" if array.strides[-1] > array.strides[-2] else "r"

    return {
        **{name: getattr(operands, name) for name in ("batch", "m", "n", "k")},
        **{f"{name}_type": short_name(getattr(operands, name).dtype) for name in "abd"},
        **{f"{name}_type": str(Weights.of(operands, name)) for name in operands.formats},
        "layout": order(operands.a, "r") + order(operands.b, "c"),
    }


def _bound(operands: Operands, plan: Plan) -> Bound | None:
    report = plan.product.report
    if not (report.demand and operands.k and operands.d.size):
        return None
    return report.bound(operands.m, operands.n, operands.k, batch=operands.batch)


def _as_json(
    operands: Operands,
    device: Checker,
    target: Target,
    plan: Plan,
    verdict: Verdict,
    seconds: float | None,
) -> str:
    report = {
        "problem": _problem(operands),
        "target": target.name,
        "device": device_name(device),
        "kernels": kernels_as_json(plan.kernels),
        "bound": dataclasses.asdict(bound) if (bound := _bound(operands, plan)) else None,
        "check": verdict.as_dict(),
        "seconds": seconds,
    }
    return json.dumps(report, indent=2)


def _as_text(
    operands: Operands,
    device: Checker,
    target: Target,
    plan: Plan,
    verdict: Verdict,
    seconds: float | None,
) -> str:
    problem = _problem(operands)
    summary = "{m}x{n}x{k}, {a_type} x {b_type} -> {d_type}, layout {layout}".format(**problem)
    heading = f"problem    {summary}" + f", batch of {operands.batch}" * (operands.batch != 1)
    lines = [heading, *report_lines(device, target, plan, verdict)]
    if bound := _bound(operands, plan):
        lines.insert(-2, f"bound      {bound}")
    if seconds is not None:
        lines.append(f"time       {seconds * 1e6:.1f} us, the median of calls on the same operands")
    return "\n".join(lines)


def report_lines(device: Checker, target: Target, plan: Plan, verdict: Verdict) -> list[str]:
    lines = list(kernel_lines(plan.kernels, target))
    if verdict.is_sample:
        extent = (
            f"a sample of {verdict.checked_tiles} of the {verdict.tiles} workgroups, edges included"
        )
    else:
        extent = "every workgroup"
    outcome = "agrees with NumPy" if verdict.passed else "DIFFERS from NumPy"
    lines += [
        f"simulated  {extent}"
        if device_name(device) == "sim"
        else f"checked    {extent}, {how_it_ran(device)}",
        f"result     {outcome}, relative error {verdict.relative_error:.1e}",
    ]
    return lines
