"""A GEMM as a command line states it: by its sizes and types, or by two files."""

from __future__ import annotations

import argparse
import functools
import re
from collections.abc import Callable, Container
from typing import Any

from mxir.bench.weights import ROWS_BY_NAME, Weights, name_of
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET
from mxir.formats.format import Format
from mxir.formats.table import FORMATS
from mxir.ops.gemm.operands import Array, Options, placeholder
from mxir.ops.gemm.precision import DType, dtype_named
from mxir.tools.console import progress
from mxir.tools.npy import load_array

WEIGHTS_OPTIONS = ("weights", "block_size", "repack", "asymmetric", "desc_act", "quantize_a")

_INTEGER_WEIGHTS = re.compile(r"u?int[248]|[iu][24]|q\d\w*|w\da\d+|nf4", re.I)
_MX_WEIGHTS = re.compile(r"mx\w+|fp[46]|e2m[13]|e3m2|float[46]_\w+", re.I)


def add_type_options(add: Callable[..., object]) -> None:
    """`add` is a parser's or a group's `add_argument`."""
    add(
        "--type",
        "--dtype",
        type=_operand_type,
        help="of A, and without --weights of B too (default: f16, or that of the files)",
    )
    names = ", ".join(map(name_of, FORMATS.values()))
    add("--weights", type=_format, metavar="FORMAT", help=f"B is quantised: {names}")
    add(
        "--block-size",
        "--block",
        type=_block,
        metavar="N",
        help="of --weights, along K, or ROWSxK for fp8 and scaled_* (default: the format's own)",
    )
    add("--asymmetric", action="store_true", help="integer weights have zero points")
    add("--desc-act", action="store_true", help="integer weights have a g_idx that is out of order")
    add(
        "--quantize-a",
        type=_format,
        metavar="FORMAT",
        help="from --type to fp8, scaled_* or mx*, in the weights' blocks along K",
    )
    add("--repack", action="store_true", help="the weights have been repacked for the target")
    add(
        "--out-type",
        "--out-dtype",
        help="of the result (default: f32 for dense random f16 or bf16, else as mxir.gemm)",
    )
    add("--compute-type", help="of the accumulator")
    add(
        "--layout",
        choices=("rc", "rr", "cr", "cc"),
        help="row- or column-major, for A and B (default: rc)",
    )
    add("--activation", help="relu, gelu, silu or sigmoid")


def _operand_type(name: str) -> str:
    """People also give the name of a format of weights, and must not get another GEMM unawares."""
    if _INTEGER_WEIGHTS.fullmatch(name) or _MX_WEIGHTS.fullmatch(name):
        progress(
            f"note: --type {name} is the type of both A and B, with no scales. "
            "For quantised weights with float activations, use --weights FORMAT"
        )
    return name


def _format(name: str) -> Format:
    if name.lower() not in ROWS_BY_NAME:
        known = ", ".join(ROWS_BY_NAME)
        raise argparse.ArgumentTypeError(f"unknown format {name!r}; choose from {known}")
    return ROWS_BY_NAME[name.lower()]


def _block(text: str) -> tuple[int, int]:
    """Its rows, and its length along K."""
    if not (found := re.fullmatch(r"\s*(?:([0-9]{1,9})[x×,])?([-+]?[0-9]{1,20})\s*", text, re.I)):  # noqa: RUF001
        raise argparse.ArgumentTypeError(f"expected a size such as 64 or 128x128, not {text!r}")
    return int(found[1] or 1), int(found[2])


def flag_of(name: str) -> str:
    """An argument as the user types it."""
    if name == "problem":
        return "a problem"
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def stated_weights(arguments: argparse.Namespace, alone: Container[str] = ()) -> Weights | None:
    """`alone` are the options that mean something without `--weights`."""
    if arguments.weights is None:
        if any(getattr(arguments, name) for name in WEIGHTS_OPTIONS if name not in alone):
            *others, last = map(flag_of, WEIGHTS_OPTIONS[1:])
            arguments.usage_error(f"{', '.join(others)} and {last} go with --weights")
        return None
    row: Format = arguments.weights
    rows, block = arguments.block_size or (1, row.block)
    traits = {"has_zero_points": arguments.asymmetric, "has_desc_act": arguments.desc_act}
    return Weights(name_of(row), block, arguments.repack, block_rows=rows, **traits)


def stated_activations(arguments: argparse.Namespace) -> Weights | None:
    row, weights = arguments.quantize_a, stated_weights(arguments)
    if row is None or weights is None:
        return None
    return Weights(name_of(row), weights.block if row.is_scaled else row.block)


def repacked_for(arguments: argparse.Namespace) -> str:
    """The chip. `mxir export` takes a list of them."""
    texts = arguments.target or DEFAULT_TARGET
    names = {x.strip() for x in (texts if isinstance(texts, str) else ",".join(texts)).split(",")}
    if len(names) > 1 and arguments.repack:
        arguments.usage_error("--repack takes one --target, since each has an order of its own")
    return min(names)


def stated_sizes(arguments: argparse.Namespace, m: int | None) -> list[int] | None:
    """M, N and K, or `None` for two files."""
    flags, words = [m, arguments.n, arguments.k], arguments.problem
    is_numeric = [bool(re.fullmatch(r"-?[0-9]{1,20}([x×,]-?[0-9]{1,20})*", w, re.I)) for w in words]  # noqa: RUF001
    if flags == [None] * 3 and len(words) == 2 and not all(is_numeric):
        return None
    sizes = [int(n) for word in words for n in re.findall(r"-?[0-9]+", word)]
    sizes += [flag for flag in flags if flag is not None]
    if len(sizes) != 3 or not all(is_numeric) or (words and flags != [None] * 3):
        arguments.usage_error("give three sizes, M N K, or two files, A.npy B.npy")
    if not all(0 <= size < 2**31 for size in sizes):
        raise Error(f"M, N and K must lie between 0 and 2^31 - 1, but are {sizes}")
    return sizes


def stated_gemm(
    arguments: argparse.Namespace, sizes: list[int] | None, keeps_type: bool = False
) -> tuple[Any, Any, Options]:
    """A and B are placeholders of these sizes, or else the files. They may be quantised."""
    a: Any
    b: Any
    a, b = _placeholders(sizes, arguments) if sizes else _files(arguments)
    if weights := stated_weights(arguments):
        if (arguments.layout or "rc")[1] != "c":
            arguments.usage_error("quantised weights lie along K, so --layout must be rc or cc")
        chip = repacked_for(arguments)
        if sizes:
            b = _blank_weights(weights, sizes[1], sizes[2], a.dtype, chip)
        elif b.ndim != 2:
            raise Error(f"--weights needs a matrix as B, but it has the shape {b.shape}")
        else:
            b = weights.quantised(b.T, chip).T
    is_half = sizes is not None and a.itemsize == 2 and not (weights or keeps_type)
    out_type = arguments.out_type or ("f32" if is_half else None)
    if activations := stated_activations(arguments):
        if (arguments.layout or "rc") != "rc":
            arguments.usage_error("quantised activations lie along K, so --layout must be rc")
        out_type = out_type or a.dtype
        if sizes:
            a = activations.tensor(
                activations.blank_parts(len(a), sizes[2], a.dtype), sizes[2], chip
            )
        else:
            a = activations.quantised(a, chip)
    return a, b, Options(arguments.activation, out_type, arguments.compute_type)


@functools.lru_cache(1)  # an export asks for many M, and repacking takes time
def _blank_weights(weights: Weights, n: int, k: int, dtype: DType, chip: str) -> Any:
    return weights.tensor(weights.blank_parts(n, k, dtype), k, chip).T


def _placeholders(sizes: list[int], arguments: argparse.Namespace) -> tuple[Array, Array]:
    (m, n, k), dtype = sizes, dtype_named(arguments.type or "f16")
    a_order, b_order = arguments.layout or "rc"
    return placeholder((m, k), dtype, a_order == "c"), placeholder((k, n), dtype, b_order == "c")


def _files(arguments: argparse.Namespace) -> tuple[Array, Array]:
    if arguments.layout:
        arguments.usage_error("--layout is for random data; a file states its own")
    dtype = dtype_named(arguments.type) if arguments.type else None
    a, b = (load_array(name, dtype) for name in arguments.problem)
    return a, b
