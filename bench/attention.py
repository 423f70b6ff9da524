"""Attention's kernels for a case: mxir's, and Triton's in each configuration that is tried."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bench.cases import RADEON, SIZE, AttentionCase
from bench.listings import Listing
from mxir.compiler.analysis.cards import card_for
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.hardware.targets import target_named
from mxir.ops.attention.cases import Stated
from mxir.ops.attention.demand import Demand
from mxir.ops.attention.plans import AttentionPlan

# Rows, keys, waves and stages.
_ON_RADEON = [(64, 32, 4, 2), (64, 64, 4, 1), *((128, n, 8, x) for n in (32, 64) for x in (1, 2))]
_ON_INSTINCT = [(128, 32, 4, 2), (128, 64, 4, 1), (128, 64, 4, 2)]


def own_listing(case: AttentionCase) -> Listing:
    target = target_named(case.chip)
    operands = Stated(1, case.heads, case.heads, SIZE, SIZE, case.d, case.d, causal=True).operands()
    plan = AttentionPlan(operands, target, Simulator())
    kernel, schedule = plan.kernels[0], plan.schedule
    demand = Demand.of(schedule, kernel.report, operands)
    limit = demand.bound(target, card_for(target), operands).resource if demand else ""
    return Listing("mxir", schedule.tile, schedule.waves, kernel.asm, kernel.report, limit)


def triton_listings(case: AttentionCase) -> Iterator[Listing]:
    for rows, keys, waves, stages in _ON_RADEON if case.chip in RADEON else _ON_INSTINCT:
        kernel = build(case, rows, keys, waves, stages)
        if kernel.metadata.shared <= target_named(case.chip).lds_bytes:
            yield Listing("Triton", (rows, keys), waves, kernel.asm["amdgcn"])


def build(case: AttentionCase, rows: int, keys: int, waves: int, stages: int) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from bench.triton_attention import causal_attention

    constants = {"tile_rows": rows, "tile_keys": keys, "d": case.d}
    types = [*["*fp16"] * 4, "fp32", *["i32"] * 4, *["constexpr"] * len(constants)]
    aligned = [["tt.divisibility", 16]]
    hints = {"*fp16": [*aligned, ["tt.pointer_range", 32]], "i32": aligned}
    source = ASTSource(
        causal_attention,
        dict(zip(causal_attention.arg_names, types, strict=True)),
        constants,
        {(place,): hints[x] for place, x in enumerate(types) if x in hints},
    )
    target = GPUTarget("hip", case.chip, target_named(case.chip).wave_size)
    options = {"num_warps": waves, "num_stages": stages, "enable_fp_fusion": True}
    return triton.compile(source, target, options)
