"""Run attention's kernels on random data, and hold the result against NumPy's in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from mxir.ops.attention.cases import Stated
from mxir.ops.attention.operands import Operands
from mxir.ops.attention.plans import AttentionPlan
from mxir.ops.attention.reference import reference
from mxir.runtime.launches import Array

FULL_RUN_LIMIT = 2**31
"""Multiply-adds, padding included. A larger problem is checked at smaller sizes."""

SHORT_RUN_LIMIT = 2**26  # for each check of an export, which has many


@dataclass(frozen=True)
class Verdict:
    checked: Stated
    wrong_elements: int
    relative_error: float  # in the Frobenius norm


def check(
    plan: AttentionPlan,
    stated: Stated,
    limit: float,
    arrange: Callable[[Array], Array] = np.asarray,
) -> Verdict:
    """The kernels take any lengths, so the very same ones run where the problem has to shrink."""
    rows, keys = plan.schedule.tile

    def work(x: Stated) -> int:
        return x.batch * x.heads * max(x.queries, 16) * max(x.keys, keys) * (x.d + x.dv)

    for checked in _shrinking(stated, rows + 3, 2 * keys + 5):
        if work(checked) <= limit:
            break
    operands = checked.random(arrange=arrange)
    plan.execute(operands)
    return Verdict(checked, *_compared(operands))


def _shrinking(x: Stated, least_queries: int, least_keys: int) -> Iterator[Stated]:
    """Down to a few tiles with ragged edges, in two groups of two heads."""
    group = x.heads // x.kv_heads
    yield x
    yield (x := replace(x, batch=min(x.batch, 2)))
    yield (x := replace(x, kv_heads=min(x.kv_heads, 2), heads=min(x.kv_heads, 2) * group))
    yield (x := replace(x, heads=x.kv_heads * min(group, 2 if x.queries > 16 else 16)))
    while x.queries > least_queries or x.keys > least_keys:
        queries = max(min(x.queries, least_queries), x.queries // 2)
        keys = max(min(x.keys, max(least_keys, queries)), x.keys // 2)
        if (queries, keys) == (x.queries, x.keys):
            return
        window = x.window and max(1, x.window * keys // x.keys)
        yield (x := replace(x, queries=queries, keys=keys, window=window))


def _compared(operands: Operands) -> tuple[int, float]:
    """The probabilities and the result are each rounded once, to the operands' type."""
    expected, magnitudes = reference(operands), reference(replace(operands, v=abs(operands.v)))
    with np.errstate(invalid="ignore"):
        distances = abs(operands.out.astype(np.float64) - expected)
    epsilon = float(ml_dtypes.finfo(operands.out.dtype).eps)
    wrong = np.count_nonzero(~(distances <= epsilon * (abs(expected) + magnitudes)))
    error = np.linalg.norm(np.nan_to_num(distances)) / (np.linalg.norm(expected) or 1)
    return int(wrong), float(error)
