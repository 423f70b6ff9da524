"""Integer weights whose groups are out of order, as those of GPTQ's `desc_act` are."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from support import exact, poisoned, random, relative_error

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.exports.building import build_export
from mxir.exports.manifest import write_export
from mxir.ops.gemm import tuning
from mxir.ops.gemm.cases import Case
from mxir.ops.gemm.operands import Options, gather_operands


def shuffled(rng, shape, bits=4, block=32):
    """Random bytes, and their values by the definition. Each expert has its own groups."""
    *rows, k = shape
    blocks, per_byte = -(-k // block), 8 // bits
    data = random(rng, (*rows, blocks, block // per_byte), "u1")
    scales = random(rng, (*rows, blocks), "f2") / 2**bits
    zero_points = random(rng, (*rows, -(-blocks // per_byte)), "u1")
    g_idx = rng.permuted(
        np.broadcast_to(np.arange(k, dtype="i4") // block, (*rows[:-1], k)), axis=-1
    )

    def unpacked(bytes_):
        fields = bytes_[..., None] >> np.arange(0, 8, bits) & 2**bits - 1
        return fields.reshape(*rows, -1).astype(float)

    zero, scale = (
        np.take_along_axis(x, g_idx[..., None, :], -1) for x in (unpacked(zero_points), scales)
    )
    w = mxir.NBitsTensor(data, scales, zero_points, g_idx, k=k, bits=bits, block_size=block)
    return w, (unpacked(data)[..., :k] - zero) * scale


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_sorting_keeps_the_matrix(rng, bits):
    w, values = shuffled(rng, (2, 7, 77), bits)
    for fast in (w.sorted_by_group(), w.repack("gfx1100"), w.T.sorted_by_group().T):
        assert fast.g_idx is None and fast.permutation.shape == (2, 77)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(fast)).dequantize(), values)
        np.testing.assert_array_equal(fast[1].dequantize(), values[1])


def test_groups_that_need_no_sorting_or_allow_none(rng):
    w, _ = shuffled(rng, (7, 64))
    in_order = mxir.NBitsTensor(w.data, w.scales, None, np.sort(w.g_idx), k=64).sorted_by_group()
    assert in_order.g_idx is in_order.permutation is None
    assert np.shares_memory(in_order.data, w.data)
    uneven = mxir.NBitsTensor(w.data, w.scales, None, (np.arange(64) > 9).astype("i4"), k=64)
    assert uneven.sorted_by_group() is uneven


def test_bad_permutations(rng):
    w, order = shuffled(rng, (7, 64))[0], np.arange(64, dtype="i4")
    for message, (g_idx, permutation) in {
        "each number from 0 to 63 once": (None, order // 2),
        r"the shape \(64,\), not \(63,\)": (None, order[:63]),
        "pass only one of them": (w.g_idx, order),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            mxir.NBitsTensor(w.data, w.scales, None, g_idx, permutation, k=64)


def check_product(rng, target, m, k, dtype="f2"):
    w, values = shuffled(rng, (75, k))
    x, out = random(rng, (m, k), dtype), poisoned((m, 75), "f4")
    fast = w.sorted_by_group().T
    plan = mxir.plan(x, fast, out=out, target=target)
    plan(x, fast, out=out)
    assert relative_error(out, exact(x) @ values.T) < (5e-4 if dtype == "f2" else 4e-3)
    plain = mxir.NBitsTensor(w.data, w.scales, w.zero_points, k=k)
    assert plan.schedule == mxir.plan(x, plain.T, out=out, target=target).schedule
    assert plan.kernels[0].name == "gemm_gather" and plan.kernels[1] is plan.product
    assert not any(kernel.report.notes for kernel in plan.kernels)


def test_a_gemv(rng):
    check_product(rng, "gfx1100", 1, 2048)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "m", "k", "dtype"),
    [
        ("gfx1201", 9, 1312, "bfloat16"),
        ("gfx1100", 70, 200, "f2"),
        ("gfx942", 70, 96, "f2"),
        ("gfx950", 1, 520, "f2"),
        ("gfx1250", 9, 256, "f2"),
        ("sm_90", 20, 256, "f2"),
    ],
)
def test_every_m_and_chip(rng, chip, m, k, dtype):
    check_product(rng, chip, m, k, dtype)


@pytest.mark.slow
def test_experts_odd_sizes_and_either_side(rng):
    w, values = shuffled(rng, (2, 19, 77))
    x, fast = random(rng, (5, 77), "f4", "c"), w.repack("gfx1201")
    expected = exact(x) @ values.mT
    assert relative_error(mxir.gemm(x, fast.T, target="gfx1201"), expected) < 1e-6
    assert relative_error(mxir.gemm(fast, x.T, target="gfx1201"), expected.mT) < 1e-6


@pytest.mark.slow
def test_an_export_gathers_too(rng, tmp_path):
    w, values = shuffled(rng, (40, 128))
    x, fast = random(rng, (20, 128), "f2"), w.sorted_by_group().T
    operands = gather_operands(x, fast, None, 1, None, None, None, Options(), allocate=False)
    cases, targets = [Case("a layer", operands)], [TARGETS["gfx1201"]]
    write_export(tmp_path, *build_export(cases, targets, "kernels", mxir.Simulator(), print))
    export = mxir.load(tmp_path, device="sim")
    for given in (x, x[::-3]):
        assert relative_error(export(given, fast), exact(given) @ values.T) < 1e-3


def test_a_timed_product_gathers_through_a_real_permutation(rng, monkeypatch):
    x, fast = random(rng, (3, 64), "f2"), shuffled(rng, (8, 64))[0].sorted_by_group().T
    operands = gather_operands(x, fast, None, 1, None, None, None, Options(), allocate=False)
    monkeypatch.setattr(tuning, "Plan", lambda *_: SimpleNamespace(time=lambda timed: timed))
    timed = tuning.stopwatch(operands, TARGETS["gfx1201"], None)(None)
    assert sorted(timed.extras["b.permutation"].ravel()) == [*range(64)]
