"""What Triton compiles gives NumPy's results in the simulator, with no finding."""

import math
import runpy
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch
import triton_programs as programs
import triton_twins
from support import ROOT
from triton.tools.tensor_descriptor import TensorDescriptor

import mxir

pytestmark = pytest.mark.slow
triton_kernels = SimpleNamespace(**runpy.run_path(str(ROOT / "bench/triton_kernels.py")))


@pytest.fixture(params=["gfx1100", "gfx1201", "gfx942"])
def chip(request):
    with mxir.triton.simulate(request.param):
        yield request.param


def tensor(array):
    """A copy. PyTorch takes NumPy's narrow types only as integers."""
    bits = torch.tensor(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def poisoned(*shape, dtype=torch.float32):
    return torch.full(shape, math.nan if dtype.is_floating_point else -77, dtype=dtype)


def agree(found, expected, tolerance=1e-5):
    scale = np.abs(expected).max()
    np.testing.assert_allclose(found.double().numpy(), expected, rtol=0, atol=tolerance * scale)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_softmax(chip, rng):
    x, y = rng.normal(0, 3, (13, 150)).astype("f4"), poisoned(13, 150)
    triton_twins.softmax[(2,)](tensor(x), y, 13, 150, 150, 150)
    agree(y, softmax(x))


def test_layer_norm(chip, rng):
    x, gain, y = rng.normal(2, 3, (3, 300)).astype("f2"), rng.random(300, "f4"), poisoned(3, 300)
    programs.layer_norm[(3,)](tensor(x), tensor(gain), y, 300, 512)
    x = x.astype("f8")
    agree(y, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain)


def test_attention(chip, rng):
    q, k, v = rng.normal(size=(3, 2, 100, 64)).astype("f2")
    o = poisoned(2, 100, 64)
    triton_twins.attention[(2, 2)](*map(tensor, (q, k, v)), o, math.log2(math.e) / 8, 100, 6400, 64)
    scores = np.where(np.tri(100), q.astype("f8") @ k.mT / 8, -np.inf)
    agree(o, softmax(scores) @ v, 2e-3)


def test_grouped_gemm(chip, rng):
    x, w = rng.normal(size=(90, 48)).astype("f2"), rng.normal(size=(3, 48, 80)).astype("f2")
    experts, y = rng.choice([0, 2], 90, p=[0.8, 0.2]), poisoned(90, 80)
    order, ends = np.argsort(experts).astype("i4"), np.bincount(experts).cumsum().astype("i4")
    inputs = map(tensor, (x, w, order, ends))
    triton_twins.grouped_gemm[(3, 2)](*inputs, y, 80, 48, 48, 48 * 80, 80, 80)
    agree(y, np.einsum("mk,mkn->mn", x.astype("f8"), w[experts]))


def test_histogram(chip, rng):
    x, counts = rng.integers(0, 32, 1300, "i4"), torch.zeros(32, dtype=torch.int32)
    programs.histogram[(3,)](tensor(x), counts, 1300, 32)
    assert counts.tolist() == np.bincount(x).tolist()


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("float16", "rc"), ("bfloat16", "cr"), ("int8", "rr"), ("float32", "cc"), ("fp8", "rc")],
)
def test_the_benchmarks_dense_gemm(chip, dtype, layout, rng):
    is_ragged = dtype != "fp8"  # the kernel's padding is an integer, which Triton makes no fp8 of
    m, n, k = (48, 80, 80) if is_ragged else (64, 96, 96)
    dtype = {"fp8": "float8_e4m3fn" + "uz" * (chip == "gfx942")}.get(dtype, dtype)
    a, b = (rng.normal(1, 20, shape).astype(dtype) for shape in ((m, k), (k, n)))
    stored = [x if order == "r" else x.T for x, order in zip((a, b), layout, strict=True)]
    d = poisoned(m, n, dtype=torch.int32 if dtype == "int8" else torch.float32)
    sizes = (m, n, k, *(x.shape[1] for x in stored), 32, 32, 32)
    triton_kernels.dense[(6,)](*map(tensor, stored), d, *sizes, layout, is_ragged)
    if (chip, dtype) == ("gfx942", "float32"):  # Triton's default there is TF32
        a, b = ((x.view("i4") & -1 << 13).view("f4") for x in (a, b))
    agree(d, a.astype("f8") @ b.astype("f8"))


@pytest.mark.parametrize(
    ("dtype", "m", "n"),
    [("float16", 4, 64), ("bfloat16", 64, 8), ("int8", 8, 64), ("float32", 64, 4)],
)
def test_narrow_dots_on_gfx942(dtype, m, n, rng, monkeypatch):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    a, b = (rng.normal(1, 20, (rows, 128)).astype(dtype) for rows in (m, n))
    d = poisoned(m, n, dtype=torch.int32 if dtype == "int8" else torch.float32)
    with mxir.triton.simulate("gfx942") as simulation:
        sizes = (m, n, 128, 128, 128, m, n, 64)
        triton_kernels.dense[(1,)](tensor(a), tensor(b), d, *sizes, "rc", False)
    assert "_4x4x" in simulation.kernels[0].asm
    agree(d, a.astype("f8") @ b.astype("f8").T)


def test_ping_pong_on_gfx942(rng):
    a, b, d = *rng.normal(size=(2, 256, 256)).astype("f2"), poisoned(256, 256)
    with mxir.triton.simulate("gfx942") as simulation:
        sizes, options = (256,) * 7, {"num_warps": 8, "matrix_instr_nonkdim": 16}
        triton_kernels.dense[(1,)](tensor(a), tensor(b), d, *sizes, 64, "rc", False, **options)
    assert "s_setprio" in simulation.kernels[0].asm
    agree(d, a.astype("f8") @ b.T)


@pytest.mark.parametrize(
    ("code", "method"),
    [("e2m1", "dot_scaled"), ("e4m3", "dot_scaled"), ("e2m1", "widen"), ("e4m3", "scale products")],
)
def test_the_benchmarks_microscaled_gemm(chip, code, method, rng):
    dtype = ml_dtypes.float4_e2m1fn if code == "e2m1" else ml_dtypes.float8_e4m3fn
    values, scales = rng.normal(0, 2, (2, 32, 96)).astype(dtype), rng.integers(124, 129, (2, 32, 3))
    bits = values.view("u1")
    codes = bits[..., ::2] | bits[..., 1::2] << 4 if code == "e2m1" else values
    inputs = [tensor(x) for pair in zip(codes, scales.astype("u1"), strict=True) for x in pair]
    d, sizes = poisoned(32, 32), (32, 32, 96, codes.shape[2], 3, 32, 32, 32)
    triton_kernels.microscaled[(1,)](*inputs, d, *sizes, code, method)
    a, b = values.astype("f8") * np.exp2(scales - 127).repeat(32, 2)
    agree(d, a @ b.T)


@pytest.mark.parametrize(("m", "is_repacked"), [(16, False), (1, True)])
def test_the_benchmarks_int4_gemm(chip, m, is_repacked, rng):
    a, scales = rng.normal(size=(m, 128)).astype("f2"), rng.random((16, 4)).astype("f2")
    codes, d = rng.integers(0, 16, (16, 128), "u1"), poisoned(m, 16)
    stored = codes.reshape(16, -1, 4, 2).mT.reshape(16, -1) if is_repacked else codes
    stored = (stored[:, ::2] | stored[:, 1::2] << 4).view("u4" if is_repacked else "u1")
    inputs = map(tensor, (a, stored, scales))
    triton_kernels.int4_weights[(1,)](*inputs, d, m, 16, 128, stored.shape[1], 4, m, 16, 64)
    agree(d, a @ ((codes - 8.0) * scales.repeat(32, 1)).T, 1e-3)


def test_scans_and_sorting(chip, rng):
    x = rng.permutation(1024).reshape(8, 128).astype("i4")
    sums, best, ordered = (poisoned(*x, dtype=torch.int32) for x in ((8, 128), (8,), (128,)))
    programs.scans[(1,)](tensor(x), sums, best, ordered)
    assert sums.tolist() == x.cumsum(1)[::-1].cumsum(0)[::-1].tolist()
    assert best.tolist() == x.argmax(1).tolist()
    assert ordered.tolist() == sorted(x[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-14)])
def test_maths(chip, dtype, tolerance, rng):
    x = rng.uniform(0.01, 5, 128).astype(dtype)
    x[:2] = 1e-30, 2e4 if dtype == "f8" else 9
    y = poisoned(10, 128, dtype=tensor(x).dtype)
    programs.maths[(1,)](tensor(x), y)
    angles, x = (x * x.dtype.type(1e5)).astype("f8"), x.astype("f8")
    bessel = np.cos(x[:, None] * np.sin(np.linspace(0, np.pi, 30000, endpoint=False))).mean(1)
    with np.errstate(over="ignore"):
        expected = [np.exp(x), np.log(x), np.sin(angles), np.sqrt(x), [*map(math.erf, x)]]
        expected += [np.tanh(x), x**x, bessel, np.arctan(x), np.log1p(x)]
    np.testing.assert_allclose(y.numpy(), expected, rtol=tolerance, atol=tolerance * 10)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_both_ways(chip, name, rng):
    name = (
        {"float8_e4m3fn": "float8_e4m3fnuz", "float8_e5m2": "float8_e5m2fnuz"}[name]
        if chip == "gfx942"
        else name
    )
    every = np.arange(256, dtype="u1").view(name).astype("f4")
    steps = np.unique(every[np.isfinite(every)])
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.resize(
        np.concatenate([steps, ties, *(np.nextafter(ties, x) for x in (-1e9, 1e9))]), 1024
    )
    narrow, wide = tensor(np.full(1024, 3, name)), poisoned(1024)
    programs.convert[(1,)](tensor(x.astype("f4")), narrow)
    programs.convert[(1,)](narrow, wide)
    assert wide.tolist() == narrow.float().tolist() == x.astype(name).astype("f4").tolist()


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float16", "bfloat16"])
def test_atomics(chip, dtype, rng):
    x = rng.integers(-30, 30, (6, 16)).astype(dtype)
    y = tensor(np.tile(x[0], (6, 1)))
    programs.atomics[(5,)](tensor(x[1:]), y)
    updates = [np.add, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
    count = 6 if "int" in dtype else 3 if dtype == "float32" else 1
    assert y[:count].tolist() == [update.reduce(x).tolist() for update in updates[:count]]


def test_gluon(chip, rng):
    x, y = rng.random((32, 32), "f4"), poisoned(32, 32)
    programs.transpose[(1,)](tensor(x), y, 64 if chip == "gfx942" else 32, True)
    agree(y, x.T, 0)


def test_tuples_wide_scalars_descriptors_and_calls(chip):
    steps, total = poisoned(2, dtype=torch.int32), poisoned(1, dtype=torch.int64)
    rows = TensorDescriptor.from_tensor(torch.arange(48, dtype=torch.int32).view(3, 16), [1, 16])
    programs.arguments[(1, 2)]((steps, total), (26, -(1 << 40), -3), None, rows)
    assert steps.tolist() == [2010, 2111]
    assert total.item() == -(1 << 40) - 3 + sum(range(16, 32))


def test_a_table_of_pointers(chip):
    sources, y = [torch.rand(64), torch.rand(100)[20:84]], poisoned(2, 64)
    programs.follow[(2,)](torch.tensor([x.data_ptr() for x in sources]), y)
    assert torch.equal(y, torch.stack(sources))
