"""The default kernels' main loops, counted in their assembly."""

import re
from collections import Counter

import numpy as np
import pytest

import mxir
from mxir.compiler.analysis.loop_counts import LoopCounts, count_main_loop, main_loop
from mxir.dialects.hardware.targets import target_named
from mxir.ops.gemm.operands import placeholder
from mxir.ops.gemm.precision import dtype_named

# The best of Triton's and IREE's figures, from docs/counts.md: other, lds, mem and bar. gfx1201's
# `other` is 1.67 there, and may be 1.8 here for the scalar work of the stagger.
PEERS = {"gfx1100": (2.45, 608, 96, 2), "gfx1201": (1.8, 352, 96, 2)}
FLOOR = {"gfx1100": 32, "gfx1201": 16}


def kernel_for(target, dtype, layout="rc"):
    a, b = (placeholder((4096, 4096), dtype_named(dtype), order == "c") for order in layout)
    [kernel] = mxir.plan(a, b, target=target).kernels
    assert (kernel.report.spills, kernel.counts["mxir.bank_conflicts"]) == (0, 0)
    return kernel


@pytest.mark.parametrize("dtype", ["f16", "bf16", "i8"])
def test_with_k_contiguous_the_vector_unit_is_idle(radeon, dtype):
    kernel = kernel_for(radeon, dtype)
    loop = kernel.report.loop
    assert loop.valu == 0
    assert loop.cover >= 1024
    assert all(np.array([loop.other + 0.01, loop.lds, loop.mem, loop.bar]) <= PEERS[radeon])
    reads = {
        line.mnemonic
        for line in main_loop(kernel.asm)
        if re.match("(ds|buffer)_load", line.mnemonic)
    }
    assert reads == {"buffer_load_b128", "ds_load_b128"}


def test_edges_and_the_remainder_of_k_stay_outside_the_loop(radeon):
    def work(kernel):
        lines = main_loop(kernel.asm)
        return Counter(line.mnemonic for line in lines if not line.mnemonic.startswith("s_"))

    a, b = (placeholder((rows, 4104), dtype_named("f16"))[:, :4099] for rows in (4095, 4097))
    [ragged] = mxir.plan(a, b.T, target=radeon).kernels
    assert work(ragged) == work(kernel_for(radeon, "f16"))
    assert ragged.report.loop.other < PEERS[radeon][0]


def test_fp8_is_native_on_rdna4():
    assert kernel_for("gfx1201", "e4m3").report.loop.cyc == 8


@pytest.mark.parametrize("layout", ["rr", "cr", "cc"])
def test_other_layouts_stay_at_the_floor(radeon, layout):
    loop = kernel_for(radeon, "f16", layout).report.loop
    assert loop.cyc == FLOOR[radeon]
    assert loop.mem == 96  # all the loads are in the loop that is counted
    assert loop.cover >= 1024


def test_the_f32_loop_is_mostly_fmas(radeon):
    loop = kernel_for(radeon, "f32").report.loop
    assert loop.fma >= 0.85 * loop.valu > 0


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.slow
def test_a_full_epilogue_does_not_spill(target, dtype):
    a, c = (placeholder((4096, 4096), dtype_named(name)) for name in ("f16", dtype))
    [kernel] = mxir.plan(a, a.T, c, bias=c[0], activation="gelu", target=target).kernels
    assert kernel.report.spills == 0
    assert kernel.report.loop.valu <= (0 if target in FLOOR else 16)


def test_counts_on_a_listing_worked_out_by_hand():
    listing = """
.LBB0_1:
\tv_mov_b32_e32 v0, 0
\ts_cbranch_scc1 .LBB0_1
.LBB0_2:                      ; the one with matrix instructions
\tbuffer_load_b128 v[0:3], v9, s[0:3], null offen
\tv_wmma_f32_16x16x16_f16 v[8:15], v[0:3], v[4:7], v[8:15]
\tbuffer_load_u16 v4, v9, s[0:3], null offen
\tv_wmma_i32_16x16x32_iu4 v[8:15], v[0:1], v[4:5], v[8:15]
\ts_wait_loadcnt 0x1
\tds_store_2addr_b64 v7, v[0:1], v[2:3] offset1:1
\tv_dual_fmac_f32 v1, v2, v3 :: v_dual_fmac_f32 v4, v5, v6
\tv_perm_b32 v1, v2, v3, 0x5040100
\tv_wmma_f32_16x16x16_f16 v[8:15], v[0:3], v[4:7], v[8:15]
\ts_barrier_signal -1
\ts_barrier_wait -1
\ts_cbranch_vccnz .LBB0_2
"""
    assert count_main_loop(listing, target_named("gfx1201")) == LoopCounts(
        mat=3, valu=2, fma=1, other=3.0, cyc=10.5, lds=128, mem=144, cover=24, bar=16
    )
