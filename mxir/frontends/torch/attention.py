"""Attention as a custom op, which PyTorch's compiler keeps whole. It has no derivative."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from mxir.devices import tensors
from mxir.dialects.errors import Error
from mxir.ops.attention import plans

_SCHEMA = (
    "(Tensor q, Tensor k, Tensor v, Tensor? mask=None, Tensor? sinks=None, Tensor? lengths=None, "
    "Tensor? pages=None, bool causal=False, float? scale=None, SymInt? window=None, "
    "float? softcap=None, bool transposed=False, str? target=None, str? device=None) -> Tensor"
)
_NO_DERIVATIVE = (
    "mxir's attention is forward only, and has no derivative; "
    "train with PyTorch's scaled_dot_product_attention, or detach its operands"
)


class _Arguments(NamedTuple):
    """PyTorch leaves out those at the end that have their defaults."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None = None
    sinks: Tensor | None = None
    lengths: Tensor | None = None
    pages: Tensor | None = None
    causal: bool = False
    scale: float | None = None
    window: int | None = None
    softcap: float | None = None
    transposed: bool = False
    target: str | None = None
    device: str | None = None


def _empty_result(*arguments: Any) -> Tensor:
    given = _Arguments(*arguments)
    for name, x in zip("qkv", arguments, strict=False):
        if x.ndim != 4:
            raise Error(f"{name} must have 4 axes, but has the shape {tuple(x.shape)}")
    batch, heads, queries, _ = given.q.shape
    inner = (queries, heads) if given.transposed else (heads, queries)
    return given.q.new_empty((batch, *inner, given.v.shape[-1]))


def _run(*arguments: Any) -> Tensor:
    result, named = _empty_result(*arguments), _Arguments(*arguments)._asdict()
    out = result.transpose(1, 2) if named.pop("transposed") else result
    with torch.no_grad():  # or `attention` would come back to the op
        plans.attention(**named, out=out)
    return result


def _refuse(gradient: Tensor, operand: Tensor) -> NoReturn:
    raise Error(_NO_DERIVATIVE)


def _keep_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Their shapes alone, since a cache is written again before any backward pass."""
    ctx.kinds = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The compiler traces this even if nobody calls it, so only running it may raise."""
    return tuple(
        torch.ops.mxir.attention_backward(gradient, gradient.new_empty(kind[0], dtype=kind[1]))
        if is_needed
        else None
        for kind, is_needed in zip(ctx.kinds, ctx.needs_input_grad, strict=False)
    )


_op = torch.library.custom_op("mxir::attention", _run, mutates_args=(), schema=_SCHEMA)
_op.register_fake(_empty_result)
_op.register_autograd(_backward, setup_context=_keep_operands)
torch.library.custom_op(
    "mxir::attention_backward",
    _refuse,
    mutates_args=(),
    schema="(Tensor gradient, Tensor operand) -> Tensor",
).register_fake(lambda gradient, operand: torch.empty_like(operand))


def attention(arrays: tuple[Any, ...], options: tuple[Any, ...], out: Any, *where: Any) -> Tensor:
    """`mxir.attention` as the op. The tuples are in its order, and the stream comes last."""
    target, device, stream = where
    if not (
        all(x is None or isinstance(x, Tensor) for x in (*arrays, out))
        and all(x is None or isinstance(x, str) for x in (target, device))
        and stream is None
    ):
        raise Error(
            "under torch.compile, and where a gradient is recorded, attention takes only what its "
            "op does: tensors, numbers and names, and no stream"
        )
    if not torch.compiler.is_compiling() and tensors.has_tangent(
        [x for x in arrays if x is not None]
    ):
        raise Error(_NO_DERIVATIVE)
    result = torch.ops.mxir.attention(*arrays, *options, False, target, device)
    if out is not None and (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Error(f"out is {out.dtype} {out.shape}, but the result {result.dtype} {result.shape}")
    return result if out is None else out.copy_(result)
