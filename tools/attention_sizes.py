"""An attention as a command line states it."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import Any

from mxir.dialects.errors import Error
from mxir.ops.attention.cases import MASKS, Stated
from mxir.ops.gemm.precision import dtype_named, short_name

SIZES = "BATCH HEADS[/KV_HEADS] QUERIES KEYS D[/DV]"
ATTENTION_OPTIONS = ("causal", "window", "softcap", "mask", "sinks", "lengths", "page_size")

_NUMBER = "([0-9]{1,10})"
_PAIR = f"{_NUMBER}(?:/{_NUMBER})?"
_SIZES = re.compile(r"[\sx×,]+".join((_NUMBER, _PAIR, _NUMBER, _NUMBER, _PAIR)), re.I)  # noqa: RUF001


def add_attention_options(add: Callable[..., object]) -> None:
    """`add` is a parser's or a group's `add_argument`."""
    add("--causal", action="store_true", help="a query sees no later key; the last sees all")
    add("--window", type=int, metavar="N", help="a query sees so many keys; implies --causal")
    add("--softcap", type=float, metavar="C", help="scores become C * tanh(score / C)")
    add("--mask", choices=MASKS, help="booleans for each key, for each score, or floats to add")
    add("--sinks", action="store_true", help="each head has one more score, with no value")
    add("--lengths", action="store_true", help="each sequence has a length of its own")
    add("--page-size", type=int, metavar="N", help="K and V are in pages of so many keys")


def stated_attention(arguments: argparse.Namespace) -> Stated:
    words = " ".join(arguments.problem).strip()
    if not (found := _SIZES.fullmatch(words)):
        arguments.usage_error(f"expected {SIZES}, as in 1 32/8 4096 4096 128; found {words!r}")
    assert found
    batch, heads, kv_heads, queries, keys, d, dv = found.groups()
    sizes = [int(x) for x in (batch, heads, kv_heads or heads, queries, keys, d, dv or d)]
    if not all(sizes) or (arguments.page_size is not None and arguments.page_size < 1):
        raise Error("every size must be at least 1")
    if (dtype := short_name(dtype_named(arguments.type or "f16"))) not in ("f16", "bf16"):
        raise Error(f"attention takes f16 or bf16, not {dtype}")
    options = {name: getattr(arguments, name) for name in ATTENTION_OPTIONS}
    options["causal"] |= arguments.window is not None
    fields: list[Any] = [*sizes, dtype]
    return Stated(*fields, **options)
