"""Compile an attention, run it in the simulator or on a GPU, check it, and report on it.

examples:
  mxir attention 1 32/8 4096 4096 128 --causal
  mxir attention 16 64/8 1 8192 64 --type bf16 --window 128 --sinks --lengths --page-size 16
  mxir attention 1 16 1024 1024 192/128 --target gfx950 --emit asm
"""

from __future__ import annotations

import argparse
import dataclasses
import json

from mxir.compiler.analysis.cards import card_for
from mxir.devices.gpu.gpu import Gpu
from mxir.dialects.errors import Error
from mxir.lowering.attention.schedule import AttentionSchedule
from mxir.ops.attention import checking
from mxir.ops.attention.demand import Demand
from mxir.ops.attention.kernels import compile_spec, spec_text
from mxir.ops.attention.plans import AttentionPlan
from mxir.ops.attention.specs import specs_for
from mxir.ops.attention.tuning_file import tuned_specs
from mxir.ops.gemm.checking import device_name, how_it_ran
from mxir.tools.attention_sizes import SIZES, add_attention_options, stated_attention
from mxir.tools.console import (
    add_device_options,
    add_toolchain_options,
    chosen_device,
    kernels_as_json,
)
from mxir.tools.kernels import add_kernel_options, emit, kernel_lines, stated_schedule


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", nargs="*", metavar="SIZE", help=SIZES)
    add("--type", "--dtype", help="f16 (the default) or bf16")
    add_attention_options(add)
    add_device_options(parser)
    add_kernel_options(parser, "tile=128x64,waves=8")
    add("-o", "--output", metavar="FILE", help="for the stage")
    add_toolchain_options(parser)


def run(arguments: argparse.Namespace) -> int:
    stated, (device, target) = stated_attention(arguments), chosen_device(arguments)
    schedule, operands = stated_schedule(arguments, AttentionSchedule), stated.operands()
    if arguments.emit:
        specs = specs_for(operands, target, schedule) if schedule else tuned_specs(operands, target)
        return emit(specs, spec_text, compile_spec, arguments)
    if arguments.output:
        arguments.usage_error("-o goes with --emit")

    plan = AttentionPlan(operands, target, device, schedule)
    verdict = checking.check(plan, stated, checking.FULL_RUN_LIMIT)
    is_timed = isinstance(device, Gpu) and not verdict.wrong_elements
    seconds = plan.time(stated.random()) if is_timed else None
    demand = Demand.of(plan.schedule, plan.kernels[0].report, operands)
    bound = demand and demand.bound(target, card_for(target), operands)
    if arguments.json:
        report = {
            "problem": dataclasses.asdict(stated),
            "target": target.name,
            "device": device_name(device),
            "schedule": plan.schedule.fields(),
            "workspace": plan.workspace_size,
            "kernels": kernels_as_json(plan.kernels),
            "bound": bound and dataclasses.asdict(bound),
            "check": {"passed": not verdict.wrong_elements, **dataclasses.asdict(verdict)},
            "seconds": seconds,
        }
        print(json.dumps(report, indent=2))
    else:
        extent = "all of it" if verdict.checked == stated else f"the same code on {verdict.checked}"
        outcome = "DIFFERS from" if verdict.wrong_elements else "agrees with"
        print(f"problem    {stated}", f"schedule   {plan.schedule.summary()}", sep="\n")
        print(*kernel_lines(plan.kernels, target), sep="\n")
        rows = {
            "workspace": plan.workspace_size and f"{plan.workspace_size} bytes",
            "bound": bound,
            "checked": f"{extent}, {how_it_ran(device)}",
            "result": f"{outcome} NumPy, relative error {verdict.relative_error:.1e}",
            "time": seconds and f"{seconds * 1e6:.1f} us, the median of calls on the same operands",
        }
        print(*(f"{label:<11}{text}" for label, text in rows.items() if text), sep="\n")
    if verdict.wrong_elements:
        raise Error(f"{verdict.wrong_elements} elements differ from NumPy's")
    return 0
