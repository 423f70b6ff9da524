"""A product's schedule: what GEMM would choose for a batch of typical groups, in one launch."""

from __future__ import annotations

import math
from dataclasses import replace

from mxir.dialects.elements import F32
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.lowering.gemm.heuristics import choose_schedule
from mxir.lowering.gemm.multiplier import Scaling
from mxir.lowering.gemm.schedule import INSTRUCTION_SIZE, Schedule
from mxir.lowering.gemm.workload import Workload, lds_bytes
from mxir.ops.experts.operands import Operands
from mxir.ops.experts.products import (
    Product,
    ProductSpec,
    Routing,
    gemm_operands,
    is_permuted,
    problem_of,
)
from mxir.runtime.expressions import evaluate

_NARROW_GEMV = Schedule((1, 16, 512), waves=(1, 4), prefetch=0)
_TALL = 64  # rows of a tile that is worth a flatter one beside it
_LARGEST_WITH_A_TAIL = 256 * 128  # two loops of a larger tile could pass the limit on tile ops


def spec_for(
    operands: Operands, product: Product, target: Target, schedule: Schedule | None
) -> ProductSpec:
    sides = [gemm_operands(operands, product, name) for name in product.weights]
    problems = tuple(problem_of(side, target) for side in sides)
    works = [problem.workload(side) for problem, side in zip(problems, sides, strict=True)]
    groups, rows = _typical_groups(operands, product)
    work = replace(
        max(works, key=lambda x: x.code_bits or x.stored_bits),
        batch=groups,
        m=rows,
        has_wide_loads=all(x.has_wide_loads for x in works) and not any(map(is_permuted, problems)),
    )
    if len({(x.multiplier, x.keeps_codes_packed) for x in works}) > 1:
        work = replace(work, block_bits=0)
    if schedule is None:
        schedule = _gated(work, target) if len(problems) > 1 else _unsplit(work, target)
    elif not isinstance(schedule, Schedule):
        raise Error(f"schedule must be an mxir.Schedule, not {type(schedule).__name__}")
    elif schedule.split_k > 1:
        raise Error(f"{product.name} is one launch, so its schedule needs split_k = 1")

    options, routing = operands.options, product.routing
    gating = (options.activation or "", options.limit) if len(problems) > 1 else None
    names = {Routing.SPREAD: ["experts"], Routing.SUMMED: ["experts", "weights"]}.get(routing, [])
    choices = tuple((name, operands.element(name)) for name in names)
    has_groups = routing in (Routing.SORTED, Routing.GATHERED)
    tail = _tail(schedule, work, len(problems)) if has_groups else None
    return ProductSpec(product, problems, schedule, tail, gating, choices)


def _typical_groups(operands: Operands, product: Product) -> tuple[int, int]:
    """How many groups have rows if those fall at random, and how many rows most stay under."""
    sizes, routing = operands.sizes, product.routing
    if routing is Routing.NONE:
        return 1, sizes["m"]
    if routing in (Routing.SPREAD, Routing.SUMMED):
        return max(1, sizes["top"]) if routing is Routing.SPREAD else 1, 1
    rows = max(1, sizes["m"] * sizes["top"] if "top" in sizes else evaluate(product.rows, sizes))
    groups = max(1, sizes["groups"])
    used = groups * (1 - (1 - 1 / groups) ** rows)
    # What a large group has over the mean goes into a flatter tile.
    spread = math.sqrt(rows / groups) if rows < 2 * _TALL * groups and groups > 1 else 0
    return round(used), max(1, min(rows, int(rows / used + spread)))


def _unsplit(work: Workload, target: Target) -> Schedule:
    schedule = choose_schedule(work, target)
    # Without a split, only narrower tiles give a single row enough workgroups.
    is_real = work.multiplier.accumulator == F32 and work.multiplier.a.bits >= 16
    suits_gemv = is_real and work.has_wide_loads and work.along_k[1] and not work.code_bits
    is_gemv = schedule.tile[0] == 1 or (work.m == 1 and suits_gemv and target.lds_buffers <= 2)
    return _NARROW_GEMV if is_gemv and schedule.split_k > 1 else replace(schedule, split_k=1)


def _gated(work: Workload, target: Target) -> Schedule:
    """The gate and up share out the columns of a tile that would suit both side by side."""
    both = _unsplit(replace(work, n=2 * work.n, has_activation=True), target)
    (m, n, depth), columns = both.tile, both.piece.tile[1]
    if m == 1 or columns >= 2 * INSTRUCTION_SIZE * both.waves[1]:
        return replace(both, tile=(m, n // 2, depth))
    # Each takes the narrowest tile that these waves can have, so the two may need more LDS.
    while lds_bytes(replace(both, tile=(m, 2 * columns, depth)), work, target) > target.lds_bytes:
        depth //= 2
    return replace(both, tile=(m, columns, depth))


def _tail(schedule: Schedule, work: Workload, products: int) -> int | None:
    """A group's last tile is half empty on average, and often has only a few rows."""
    (m, n, _), rows = schedule.tile, schedule.piece.tile[0]
    tail = m // 2 if rows == m else rows
    is_simple = work.multiplier.scaling is Scaling.OPERANDS and work.has_wide_loads
    fits = tail >= INSTRUCTION_SIZE * schedule.waves[0] and m * n * products <= _LARGEST_WITH_A_TAIL
    return tail if m >= _TALL and is_simple and fits else None
