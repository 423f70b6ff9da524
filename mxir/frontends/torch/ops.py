"""GEMMs as PyTorch's custom ops, which its compiler keeps whole and its autograd knows.

Each op takes its operands, and then the same epilogue.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxir.devices import tensors
from mxir.devices.memory import Memory
from mxir.dialects.errors import Error
from mxir.formats.checkpoints import records
from mxir.formats.format import Format
from mxir.formats.mx import MxTensor
from mxir.formats.packing import Order
from mxir.formats.quantised import Quantised
from mxir.formats.scaled import ScaledTensor
from mxir.formats.table import FORMATS, tensor_class
from mxir.frontends.torch.derivatives import register_derivatives
from mxir.frontends.torch.epilogue import EPILOGUE_SCHEMA, Epilogue
from mxir.ops.gemm import plans
from mxir.ops.gemm.precision import DType, choose_types, dtype_named, long_name

STORED_PARTS = ("codes", "scales", "zero_points", "g_idx", "permutation")
"""What `gemm_stored` takes, for the orders and the indices that a class's own op cannot state."""

_Kind = tuple[Sequence[int], DType | Format]  # the shape and the type of an operand


def _define(
    name: str,
    schema: str,
    operands: Callable[..., tuple[Any, Any]],
    kinds: Callable[..., tuple[_Kind, _Kind]],
) -> None:
    """From the arguments in `schema`, `operands` makes A and B, and `kinds` describes them."""
    count = schema.count(",") + 1

    def run(*arguments: Any) -> Tensor:
        epilogue = Epilogue(*arguments[count:])._asdict()
        with torch.no_grad():  # or `gemm` would come back to the op
            return plans.gemm(*operands(*arguments[:count]), **epilogue)

    def shape(*arguments: Any) -> Tensor:
        return _empty_result(arguments[0], *kinds(*arguments[:count]), Epilogue(*arguments[count:]))

    op = torch.library.custom_op(
        f"mxir::{name}", run, mutates_args=(), schema=f"({schema}, {EPILOGUE_SCHEMA}) -> Tensor"
    )
    op.register_fake(shape)
    register_derivatives(name, count)


def _empty_result(like: Tensor, a: _Kind, b: _Kind, epilogue: Epilogue) -> Tensor:
    (a_shape, a_type), (b_shape, b_type) = a, b
    k = b_shape[-2] if len(b_shape) > 1 else b_shape[0]
    torch._check(a_shape[-1] == k, lambda: f"K is {a_shape[-1]} in a but {k} in b")
    c, bias = (None if x is None else tensors.numpy_type(x.dtype) for x in epilogue[:2])
    _, dtype = choose_types(a_type, b_type, c, bias, epilogue.out_dtype, epilogue.compute_dtype)
    batch = torch.broadcast_shapes(a_shape[:-2], b_shape[:-2])
    shape = (*batch, *a_shape[-2:-1], *b_shape[1:][-1:])
    return like.new_empty(shape, dtype=tensors.torch_type(dtype))


def weights_of(
    cls: Any, parts: Sequence[Any], k: int, options: Any, order: Order | None = None
) -> Quantised:
    """Checking its parts takes longer than many kernels run, so on a GPU it is done once."""
    if not all(x is None or (x.is_cuda and not x.is_neg()) for x in parts):
        return records.assembled(cls, parts, k, options, order).T
    memories = (None if x is None else tensors.describe(x, 0) for x in parts)
    places = tuple(x and (x.address, x.layout) for x in memories)
    options = tuple(tuple(x) if isinstance(x, list) else x for x in options)
    return _weights_at(cls, places, k, options, order)


@functools.lru_cache(maxsize=4096)
def _weights_at(cls: Any, places: Any, k: int, options: Any, order: Order | None) -> Quantised:
    """It keeps no tensor alive: only a call with a tensor in the same place finds it again."""
    views = [x and Memory(x[0], x[1], owner=None).view() for x in places]
    return records.assembled(cls, views, k, options, order).T


def _dense(x: Tensor) -> _Kind:
    return x.shape, tensors.numpy_type(x.dtype)


def _quantised(
    cls: type[Quantised], parts: Sequence[Any], k: int, options: Any, is_right: bool = True
) -> _Kind:
    *batch, rows = cls._rows_in(*parts[:2])
    return (*batch, *((k, rows) if is_right else (rows, k))), cls._format_for(*options)


def part_count(cls: type[Quantised]) -> int:
    """How many of the class's parts its op takes."""
    return cls._OP[1].count("Tensor")


def _define_for_weights(cls: type[Quantised]) -> None:
    (name, schema), count = cls._OP, part_count(cls)
    _define(
        name,
        f"Tensor a, {schema}",
        lambda a, *b: (a, weights_of(cls, b[:count], a.shape[-1], b[count:])),
        lambda a, *b: (_dense(a), _quantised(cls, b[:count], a.shape[-1], b[count:])),
    )


@functools.lru_cache(maxsize=256)
def parsed(record: str) -> tuple[type[Quantised], list[Any], Order | None]:
    layout = json.loads(record)
    return *records.class_and_options(layout), records.order_of(layout)


def _stored_operands(a: Tensor, *b: Any) -> tuple[Tensor, Quantised]:
    cls, options, order = parsed(b[-1])
    return a, weights_of(cls, b[: len(cls._PARTS)], a.shape[-1], options, order)


def _stored_kinds(a: Tensor, *b: Any) -> tuple[_Kind, _Kind]:
    cls, options, _ = parsed(b[-1])
    return _dense(a), _quantised(cls, b, a.shape[-1], options)


_define("gemm", "Tensor a, Tensor b", lambda a, b: (a, b), lambda a, b: (_dense(a), _dense(b)))
for _class in dict.fromkeys(map(tensor_class, FORMATS.values())):
    _define_for_weights(_class)
_define(
    "gemm_stored",
    "Tensor a, Tensor data, Tensor? scales, Tensor? zero_points, Tensor? g_idx, "
    "Tensor? permutation, str record",
    _stored_operands,
    _stored_kinds,
)
_define(
    "gemm_mx_mx",
    "Tensor a_data, Tensor a_scales, str a_format, Tensor data, Tensor scales, str format, int k",
    lambda *x: (MxTensor(x[0], x[1], x[2], x[6]), weights_of(MxTensor, x[3:5], x[6], x[5:6])),
    lambda *x: (
        _quantised(MxTensor, x[:2], x[6], x[2:3], is_right=False),
        _quantised(MxTensor, x[3:5], x[6], x[5:6]),
    ),
)
_define(
    "gemm_scaled_scaled",
    "Tensor a_data, Tensor a_scales, int[]? a_block, Tensor data, Tensor scales, int[]? block",
    lambda *x: (ScaledTensor(*x[:3]), weights_of(ScaledTensor, x[3:5], x[0].shape[-1], x[5:6])),
    lambda *x: (
        _quantised(ScaledTensor, x[:2], x[0].shape[-1], x[2:3], is_right=False),
        _quantised(ScaledTensor, x[3:5], x[3].shape[-1], x[5:6]),
    ),
)


def gemm(a: Any, b: Any, out: Any, stream: Any, *epilogue: Any) -> Tensor:
    """`mxir.gemm` as one of the ops. `epilogue` is in their order."""
    given = Epilogue(*epilogue)
    if isinstance(b, MxTensor) and isinstance(a, MxTensor):
        op, arrays = torch.ops.mxir.gemm_mx_mx, [a.data, a.scales, b.data, b.scales]
        operands = [a.data, a.scales, a.format, b.data, b.scales, b.format, b.k]
    elif isinstance(b, ScaledTensor) and isinstance(a, ScaledTensor):
        op, arrays = torch.ops.mxir.gemm_scaled_scaled, [a.data, a.scales, b.data, b.scales]
        operands = [a.data, a.scales, a.block, b.data, b.scales, b.block]
    elif isinstance(b, Quantised) and not b._format.order.label:
        parts, count = list(b._parts().values()), part_count(type(b))
        op, operands = getattr(torch.ops.mxir, b._OP[0]), [a, *parts[:count], *b._options()]
        # The op has no place for any further part, so `b` itself then fails the check below.
        unplaced = [b for x in parts[count:] if x is not None]
        arrays = [a, *(x for x in parts[:count] if x is not None), *unplaced]
    else:
        op, arrays, operands = torch.ops.mxir.gemm, [a, b], [a, b]
    if not (
        all(isinstance(x, Tensor) for x in arrays)
        and all(x is None or isinstance(x, Tensor) for x in (given.c, given.bias, out))
        and all(x is None or isinstance(x, (int, float)) for x in (given.alpha, given.beta))
        and all(
            x is None or isinstance(x, str) for x in (given.activation, given.target, given.device)
        )
        and stream is None
    ):
        raise Error(
            "under torch.compile, and for a gradient, gemm takes only what its ops do: "
            "tensors, real numbers and names, and no stream, g_idx or repacked weights. "
            "mxir.torch.Linear takes such weights. "
            "If you need no gradient, use torch.no_grad()"
        )
    if isinstance(b, Quantised):
        b._require_side("b")
        if a.shape[-1] != b._k:
            raise Error(f"K is {a.shape[-1]} in a but {b._k} in b")
    if isinstance(a, Quantised):
        a._require_side("a")
    out_dtype, compute_dtype = torch_type(given.out_dtype), torch_type(given.compute_dtype)
    out_dtype = out_dtype if out is None else out.dtype
    # PyTorch 2.6 traces neither `_replace` nor a slice of a named tuple.
    result = op(*operands, *epilogue[:5], out_dtype, compute_dtype, given.target, given.device)
    if out is not None and out.shape != result.shape:
        raise Error(f"out has the shape {out.shape}, but the product has {result.shape}")
    return result if out is None else out.copy_(result)


def torch_type(dtype: Any) -> torch.dtype | None:
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype
    if torch.compiler.is_dynamo_compiling():
        return tensors.torch_type_named(long_name(dtype))
    return tensors.torch_type(dtype_named(dtype))
