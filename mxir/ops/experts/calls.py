"""From the arguments of a call to operands, and which calls one set of kernels takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mxir.dialects.errors import Error
from mxir.formats.quantised import Quantised
from mxir.ops.experts.operands import Operands, Options, of_gated_gemm, of_grouped_gemm, of_moe
from mxir.ops.gemm.operands import placeholder
from mxir.runtime.calls import Call
from mxir.runtime.launches import Json


class Arrays(NamedTuple):
    """Those that an op takes, before `out`."""

    positional: tuple[str, ...]
    optional: tuple[str, ...]
    gather: Callable[..., Operands]


OPS = {
    "grouped_gemm": Arrays(("x", "w", "ends"), ("bias",), of_grouped_gemm),
    "gated_gemm": Arrays(("x", "gate", "up"), ("gate_bias", "up_bias"), of_gated_gemm),
    "moe": Arrays(
        ("x", "gate", "up", "down", "experts", "weights"),
        ("gate_bias", "up_bias", "down_bias"),
        of_moe,
    ),
}


def new_call(arrays: Sequence[Any], out: Any, workspace: Any, stream: object) -> Call:
    x = arrays[0]
    return Call((*arrays, out, workspace), stream, out, x.data if isinstance(x, Quantised) else x)


def in_order(op: str, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """The arrays of a call of a plan, or of an export's entry."""
    positional, optional, _ = OPS[op]
    names = (*positional[len(arrays) :], *optional)
    if len(arrays) > len(positional) or not set(named) <= set(names):
        by_name = ", ".join((*optional, "out", "workspace", "stream"))
        raise Error(f"{op} takes {', '.join(positional)} here, and by name {by_name}")
    return [*arrays, *map(named.get, names)]


def gather(call: Call, options: Options, is_planned: bool = False) -> tuple[Operands, Any]:
    """The checked operands, and the workspace."""
    *arrays, workspace = call.views()
    operands = OPS[options.op].gather(
        options, placeholder if is_planned else call.new_result, *arrays
    )
    if not is_planned:
        operands.require_valid_indices()
    return operands, workspace


def options_of(kind: Json, interleaved: bool) -> Options:
    return Options(kind["op"], kind["activation"], kind["limit"], interleaved, kind["types"]["out"])


def differences(wanted: Json, given: Json) -> Iterator[tuple[str, object, object]]:
    """Between two kinds: what differs, and its value in each."""
    for name in ("op", "activation", "limit"):
        if wanted[name] != given[name]:
            yield name, wanted[name] or "none", given[name] or "none"
    for name in wanted["types"] | given["types"]:
        first, second = (type_text(kind, name) for kind in (wanted, given))
        if first != second:
            yield name, first, second


def type_text(kind: Json, name: str) -> str:
    traits = ", ".join(
        f"{key} {x}" for key, x in sorted(kind["formats"].get(name, {}).items()) if x
    )
    return str(kind["types"].get(name, "none")) + f" ({traits})" * bool(traits)
