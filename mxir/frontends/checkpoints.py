"""The GEMMs of a checkpoint's layers, to be exported, tuned or timed. No weight is read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from mxir.dialects.errors import escaped
from mxir.formats.checkpoints.layers import FLOATS
from mxir.formats.checkpoints.weights import Weights
from mxir.formats.quantised import Quantised
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.operands import Array, Operands, Options, gather_operands, placeholder
from mxir.ops.gemm.precision import DType, short_name
from mxir.ops.gemm.selection import CaseOfAnyN

_EMBEDDINGS = ("token_embd.weight", "embed_tokens.weight")
_ODD_TOKENS = 31  # the kernels for these assume nothing of their number


def cases_of(
    weights: Weights, dtype: DType, rows: Sequence[int], prepare: Callable[[Any], Any]
) -> Iterator[Case]:
    """Layers that are alike give one case for each of `rows`. `prepare` makes the `[N, K]` that
    is multiplied from what is stored. A float matrix takes the activations' type first."""
    for names, stored in _alike(weights, dtype):
        weight, has_bias = prepare(stored), weights.bias_of(names[0]) is not None
        (n, k), others = weight.shape, f" and {len(names) - 1} more" * (len(names) > 1)
        kind = weight._format if isinstance(weight, Quantised) else short_name(dtype)
        label, types = f"{escaped(names[0])}{others}", f"{short_name(dtype)} x {kind}"
        with_m = functools.partial(_operands, weight, dtype, has_bias)
        for m in rows:
            yield Case(f"{label}: {m}x{n}x{k} {types}", with_m(m), len(names), with_m)
        has_own_rows = isinstance(stored, Quantised) and stored._format.block_rows == 1
        if has_own_rows and any(name.endswith(_EMBEDDINGS) for name in names):
            yield CaseOfAnyN(f"{label}: the rows of any tokens", _lookup(stored, dtype))


def _alike(weights: Weights, dtype: DType) -> list[tuple[list[str], Any]]:
    """The names of the matrices of each kind, and one that is like them."""
    found: dict[Hashable, tuple[list[str], Any]] = {}
    quantised = set(weights.quantised)
    for name in weights:
        if name not in quantised and not name.endswith("weight"):
            continue
        outline = weights.outline(name)
        is_float = name not in quantised and outline.dtype.name in FLOATS and outline.ndim == 2
        if 0 in outline.shape or not (is_float or name in quantised):
            continue
        matrix: Any = placeholder(outline.shape, dtype) if is_float else _one_expert(outline)
        key = matrix.shape, weights.bias_of(name) is None, None if is_float else storage_of(matrix)
        if key not in found:
            found[key] = [], matrix if is_float else blank(matrix)
        found[key][0].append(name)
    return list(found.values())


def _one_expert(tensor: Quantised) -> Quantised:
    return tensor[(0,) * (tensor.ndim - 2)] if tensor.ndim > 2 else tensor


def storage_of(tensor: Quantised) -> Hashable:
    parts = ((name, x.shape, x.dtype) for name, x in tensor._parts().items() if x is not None)
    return tensor._format, *parts


def blank(
    tensor: Quantised, reshape: Callable[[tuple[int, ...]], tuple[int, ...]] = tuple
) -> Quantised:
    """Its parts are dense and aligned, as a layer's are. Indices keep their values."""

    def zeroed(part: Array) -> Array:
        return part.copy() if part.dtype == np.int32 else np.zeros(reshape(part.shape), part.dtype)

    return tensor._converted(zeroed)


def _lookup(table: Quantised, dtype: DType) -> Operands:
    """A quantised embedding multiplies the identity with the rows of its tokens."""
    rows, k = table.shape
    tokens = blank(table, lambda x: (_ODD_TOKENS, *x[1:]) if x[:1] == (rows,) else x)
    return _operands(tokens, dtype, False, k)


def _operands(weight: Any, dtype: DType, has_bias: bool, m: int) -> Operands:
    n, k = weight.shape
    a, bias = placeholder((m, k), dtype), np.zeros(n, dtype) if has_bias else None
    return gather_operands(a, weight.T, None, 1, None, bias, None, Options(), allocate=False)
