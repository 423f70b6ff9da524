"""`grouped_gemm`, `gated_gemm` and `moe` as PyTorch's custom ops. They have no derivative.

Weights are a list of tensors and a record. Dense ones are `[w]` and "". Quantised ones are the
parts of `[..., N, K]`, and the JSON that a layer saves.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxir.devices import tensors
from mxir.dialects.errors import Error
from mxir.formats.checkpoints.records import layout_of
from mxir.formats.quantised import Quantised
from mxir.frontends.torch import ops
from mxir.ops.experts import plans
from mxir.ops.experts.operands import Options
from mxir.ops.gemm.precision import choose_types

Weights = tuple[list[Any], str]

_WHERE = "str? target=None, str? device=None"
_GATING = (
    'str activation="silu", float? limit=None, bool interleaved=False, '
    "Tensor? gate_bias=None, Tensor? up_bias=None"
)


def _weights(parts: Sequence[Any], record: str) -> Any:
    if not record:
        return parts[0] if parts else None
    cls, options, order = ops.parsed(record)
    k = json.loads(record)["in_features"]
    return ops.weights_of(cls, parts[: len(cls._PARTS)], k, options, order)


def _columns_and_type(parts: Sequence[Any], record: str) -> tuple[int, Any]:
    if not record:
        return parts[0].shape[-1], tensors.numpy_type(parts[0].dtype)
    cls, options, _ = ops.parsed(record)
    return cls._rows_in(*[*parts, None][:2])[-1], cls._format_for(*options)


def _define(name: str, weights: str, others: str, shape: Callable[..., Tensor]) -> None:
    """Its arguments are x, each of `weights`, and `others`, named as the function names them."""
    pairs = ", ".join(f"Tensor?[] {x}, str {x}_record" for x in weights.split())
    names = [x.split()[1].partition("=")[0] for x in f"{others}, {_WHERE}".split(", ")]
    count = 2 * len(weights.split())

    def run(x: Tensor, *arguments: Any) -> Tensor:
        matrices = map(_weights, arguments[:count:2], arguments[1:count:2])
        with torch.no_grad():  # or the function would come back to the op
            named = dict(zip(names, arguments[count:], strict=False))
            return getattr(plans, name)(x, *matrices, **named)

    schema = f"(Tensor x, {pairs}, {others}, {_WHERE}) -> Tensor"
    op = torch.library.custom_op(f"mxir::{name}", run, mutates_args=(), schema=schema)
    op.register_fake(shape)


def _grouped_shape(x: Tensor, w: Any, record: str, ends: Tensor, *options: Any) -> Tensor:
    columns, stored = _columns_and_type(w, record)
    out_dtype = options[2] if len(options) > 2 else None
    _, dtype = choose_types(tensors.numpy_type(x.dtype), stored, None, None, out_dtype, None)
    return x.new_empty((x.shape[0], columns), dtype=tensors.torch_type(dtype))


def _gated_shape(x: Tensor, gate: Any, record: str, up: Any, *others: Any) -> Tensor:
    columns, _ = _columns_and_type(gate, record)
    return x.new_empty((x.shape[0], columns if up else columns // 2))


_define(
    "grouped_gemm",
    "w",
    "Tensor ends, Tensor? bias=None, str? activation=None, ScalarType? out_dtype=None",
    _grouped_shape,
)
_define("gated_gemm", "gate up", _GATING, _gated_shape)
_define(
    "moe",
    "gate up down",
    f"Tensor experts, Tensor weights, {_GATING}, Tensor? down_bias=None",
    lambda x, *others: x.new_empty(x.shape),
)


def call(
    options: Options, arrays: Sequence[Any], out: Any, target: Any, device: Any, stream: Any
) -> Tensor:
    """One of the three functions as its op."""
    count = {"grouped_gemm": 1, "gated_gemm": 2, "moe": 3}[options.op]
    x, others = arrays[0], arrays[1 + count :]
    weights = [item for w in arrays[1 : 1 + count] for item in _as_arguments(w)]
    given = [x, *others, out, *(part for parts in weights[::2] for part in parts)]
    are_tensors = all(x is None or isinstance(x, Tensor) for x in given)
    if not are_tensors or stream is not None or not (device is None or isinstance(device, str)):
        raise Error(
            f"under torch.compile, and beside a tensor that needs a gradient, {options.op} takes "
            "only tensors and names, and no stream or quantised x. Use torch.no_grad()"
        )
    gating = options.activation, options.limit, options.interleaved
    if options.op == "grouped_gemm":
        out_dtype = ops.torch_type(options.out_dtype) if out is None else out.dtype
        rest = [*others, options.activation, out_dtype]
    else:
        rest = [*others[:2], *gating, *others[2:]] if options.op == "moe" else [*gating, *others]
    result = getattr(torch.ops.mxir, options.op)(x, *weights, *rest, target, device)
    if out is None:
        return result
    if out.shape != result.shape:
        raise Error(f"out has the shape {out.shape}, but the result has {result.shape}")
    if options.op == "grouped_gemm":  # the rows past the last end keep their values
        rows = torch.arange(out.shape[0], device=out.device)[:, None]
        result = torch.where(rows < others[0][-1:].sum(), result, out)
    return out.copy_(result)


def _as_arguments(w: Any) -> Weights:
    if not isinstance(w, Quantised):
        return [] if w is None else [w], ""
    return list(w._parts().values()), _record_of(w)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _record_of(w: Quantised) -> str:
    w._require_side("b")
    return json.dumps(layout_of(w))
