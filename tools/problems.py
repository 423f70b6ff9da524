"""The problems that a command line names: by sizes, or in a checkpoint, model, graph or log."""

from __future__ import annotations

import argparse
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mxir.dialects.errors import Error, escaped
from mxir.frontends.blas.replay import blank_operands
from mxir.ops.attention.cases import Case as AttentionCase
from mxir.ops.experts.exporting import Case as ExpertsCase
from mxir.ops.gemm.cases import Case, RefusalError
from mxir.ops.gemm.operands import Operands, gather_operands
from mxir.ops.gemm.precision import dtype_named, short_name
from mxir.tools import graph, onnx, replay
from mxir.tools.attention_sizes import (
    ATTENTION_OPTIONS,
    SIZES,
    add_attention_options,
    stated_attention,
)
from mxir.tools.console import progress
from mxir.tools.sizes import (
    WEIGHTS_OPTIONS,
    add_type_options,
    flag_of,
    repacked_for,
    stated_gemm,
    stated_sizes,
    stated_weights,
)

_SIZES = re.compile(r"[-0-9x×,]*[0-9]", re.I)  # noqa: RUF001
_ENDINGS = {
    **dict.fromkeys((".gguf", ".safetensors", ".safetensors.index.json"), "checkpoint"),
    ".onnx": "onnx",
    ".json": "graph",
}
_ONLY_WITH_SIZES = (
    *("n", "k", "type", "out_type", "compute_type", "layout", "activation"),
    *WEIGHTS_OPTIONS,
)
PROBLEM_OPTIONS = (
    *_ONLY_WITH_SIZES,
    "m",
    "format",
    "narrow",
    "attention",
    "no_attention",
    *ATTENTION_OPTIONS,
)
AnyCase = Case | AttentionCase | ExpertsCase
_OPTIONS_OF_FILES = {"onnx": ("m",), "checkpoint": ("m", "type", *WEIGHTS_OPTIONS[:-1])}


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("problems").add_argument
    add(
        "problem",
        nargs="*",
        metavar="M N K | FILE",
        help="sizes, A.npy B.npy, or any number of checkpoints (.gguf, .safetensors or a "
        "model's folder), ONNX models (.onnx), hipDNN graphs (.json) and rocBLAS or hipBLASLt "
        "logs; - is standard input",
    )
    add("--format", choices=list(_READERS), help="of the files, whatever their names")
    add(
        "-m",
        type=onnx.row_counts,
        metavar="M,...",
        help=f"with -n and -k, or for a model (default: {onnx.DEFAULT_ROWS})",
    )
    for size in "nk":
        add(f"-{size}", type=int, help=f"{size.upper()}, in place of the positional form")
    add_type_options(add)
    add("--narrow", action="store_true", help="allow f16 for a model's f32 activations")
    add = parser.add_argument_group("attention").add_argument
    add("--attention", action="store_true", help=f"the sizes are {SIZES}")
    add_attention_options(add)
    add("--no-attention", action="store_true", help="export only the GEMMs of a checkpoint")
    parser.set_defaults(keeps_type=False)  # whether a result of f16 or bf16 is the default
    parser.set_defaults(takes_every_m=False)  # as an export does, with the lookups of embeddings


def read_problems(arguments: argparse.Namespace) -> list[AnyCase]:
    """At least one. What a log holds that mxir cannot do is named on standard error."""
    words = arguments.problem
    cases: list[AnyCase]
    of_gemms = [x for x in (*_ONLY_WITH_SIZES, "m", "format", "narrow") if x != "type"]
    for name in of_gemms if arguments.attention else ATTENTION_OPTIONS:
        if (value := getattr(arguments, name)) is not None and value is not False:
            negation = "does not go" if arguments.attention else "goes"
            arguments.usage_error(f"{flag_of(name)} {negation} with --attention")
    if arguments.attention:
        return [stated_attention(arguments).case(takes_any_lengths=arguments.takes_every_m)]
    is_direct = all(_SIZES.fullmatch(word) or word.lower().endswith(".npy") for word in words)
    if not words or (is_direct and not arguments.format):
        cases = list(_of_sizes(arguments))
    else:
        formats = [arguments.format or _format_of(word) for word in words]
        allowed = {name for format_ in formats for name in _OPTIONS_OF_FILES.get(format_, ())}
        for name in (*_ONLY_WITH_SIZES, "m"):
            value = getattr(arguments, name)
            if name not in allowed and value is not None and value is not False:
                arguments.usage_error(
                    f"{flag_of(name)} goes with sizes; a file states its own problems"
                )
        files = zip(words, formats, strict=True)
        cases = [case for name, format_ in files for case in _READERS[format_](name, arguments)]
    if not cases:
        raise Error("there is no problem that needs a kernel")
    return cases


def _format_of(name: str) -> str:
    if os.path.isdir(name):  # noqa: PTH112 (Path raises on a name that is too long)
        return "checkpoint"
    return next((x for ending, x in _ENDINGS.items() if name.lower().endswith(ending)), "log")


def _of_sizes(arguments: argparse.Namespace) -> Iterator[Case]:
    for m in arguments.m or [None]:
        sizes = stated_sizes(arguments, m)
        x = _stated(arguments, sizes)
        if x.d.size:
            label = f"{x.m}x{x.n}x{x.k} {short_name(x.a.dtype)}->{short_name(x.d.dtype)}"
            label += f", weights of {weights}" if (weights := stated_weights(arguments)) else ""
            with_m = functools.partial(_with_m, arguments, x) if sizes else None
            yield Case(label, x, with_m=with_m)


def _with_m(arguments: argparse.Namespace, like: Operands, m: int) -> Operands:
    return _stated(arguments, [m, like.n, like.k])


def _stated(arguments: argparse.Namespace, sizes: list[int] | None) -> Operands:
    a, b, options = stated_gemm(arguments, sizes, arguments.keeps_type)
    return gather_operands(a, b, None, 1, None, None, None, options, allocate=False)


def _of_model(name: str, arguments: argparse.Namespace) -> Iterator[Case]:
    from mxir.frontends.onnx.survey import cases_of  # the other inputs work without ONNX

    rows = arguments.m or onnx.row_counts(onnx.DEFAULT_ROWS)
    return cases_of(*onnx.read_model(name), rows, arguments.narrow)


def _of_checkpoint(name: str, arguments: argparse.Namespace) -> Iterator[AnyCase]:
    from mxir.formats.checkpoints.weights import read_weights
    from mxir.frontends.checkpoints import cases_of
    from mxir.frontends.model_attention import attentions_of
    from mxir.frontends.model_experts import mixtures_of

    weights, chip = read_weights(name), repacked_for(arguments)
    stated = stated_weights(arguments, alone=["repack"])

    def prepare(matrix: Any) -> Any:
        if stated and isinstance(matrix, np.ndarray):
            parts = stated.blank_parts(len(matrix), matrix.shape[1], matrix.dtype)
            return stated.tensor(parts, matrix.shape[1], chip)
        return matrix.repack(chip) if arguments.repack and hasattr(matrix, "repack") else matrix

    dtype = dtype_named(arguments.type or weights.dtype)
    rows = arguments.m or ([1] if arguments.takes_every_m else onnx.row_counts(onnx.DEFAULT_ROWS))
    cases = cases_of(weights, dtype, rows, prepare)
    yield from (x for x in cases if arguments.takes_every_m or x.with_m)
    if arguments.takes_every_m and not arguments.no_attention:
        try:
            attentions = attentions_of(weights, short_name(dtype))
            yield from [x.case(takes_any_lengths=True) for x in attentions]
        except Error as error:
            progress(f"skipped the attention of {escaped(name)}: {error}")
    try:
        yield from list(mixtures_of(weights, dtype)) if arguments.takes_every_m else ()
    except Error as error:
        progress(f"skipped the experts of {escaped(name)}: {error}")


def _of_graph(name: str, arguments: argparse.Namespace) -> Iterator[Case]:
    matmul = graph.read_graph(name)
    if operands := blank_operands(matmul.call):
        yield Case(f"{matmul.label}: {replay.summary(matmul.call)}", operands)


def _of_log(name: str, arguments: argparse.Namespace) -> Iterator[Case]:
    log = replay.read_calls(name)
    for call, tally in log.problems.items():
        label = f"line {tally.lines[0]}: {replay.summary(call)}"
        try:
            if operands := blank_operands(call):
                yield Case(
                    label + ", as its transpose" * call.is_bias_per_row, operands, tally.calls
                )
        except RefusalError as error:
            log.skipped.setdefault(str(error), []).extend(tally.lines)
    for reason, lines in log.skipped.items():
        progress(f"skipped {replay.lines_text(sorted(lines))}: {reason}")


_READERS: dict[str, Callable[[str, argparse.Namespace], Iterator[AnyCase]]] = {
    "checkpoint": _of_checkpoint,
    "onnx": _of_model,
    "graph": _of_graph,
    "log": _of_log,
}
