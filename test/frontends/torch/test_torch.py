"""Tensors, the custom ops and `Linear`. CPU tensors are simulated."""

import copy
import importlib.util
import runpy

import numpy as np
import pytest
from support import ROOT, needs, run_page

import mxir
from mxir.devices.foreign import as_numpy

HAS_TORCH = importlib.util.find_spec("torch") is not None
pytestmark = needs(HAS_TORCH, "torch")
if HAS_TORCH:
    import torch

    import mxir.torch

M, N, K = 5, 16, 64


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(7)


def half(*shape):
    return torch.randn(shape).half()


def assert_close(got, expected, dtype):
    assert type(got) is torch.Tensor and got.dtype == dtype and got.shape == expected.shape
    error = torch.linalg.norm(got.double() - expected) / torch.linalg.norm(expected.double())
    assert error < 4 * torch.finfo(dtype).eps


def values(weight):
    return torch.from_numpy(weight.dequantize().copy()).double()


def test_gemm_takes_and_returns_tensors():
    a, b = half(M, K).bfloat16(), half(N, K).bfloat16().T
    expected, out = a.double() @ b.double(), torch.full((M, 2 * N), torch.nan)
    assert_close(mxir.gemm(a, b, out_dtype=torch.float32), expected, torch.float32)
    view = out[:, N:]
    assert mxir.plan(a, b, out=view)(a, b, out=view) is view
    assert_close(out[:, N:], expected, torch.float32)
    assert out[:, :N].isnan().all()


def test_a_conjugated_view_counts_with_its_values():
    a = torch.randn(4, 4, dtype=torch.complex64)
    assert torch.allclose(mxir.gemm(a.mH, a), a.mH @ a, atol=1e-5)
    with pytest.raises(mxir.Error, match="out is read-only"):
        mxir.gemm(a, a, out=torch.empty_like(a).conj())


@pytest.mark.slow
def test_autograd_notices_that_out_was_written():
    x, w, saved = half(M, K), half(N, K), half(M, N)
    learned = half(M, N).requires_grad_()
    loss = (learned * saved).sum()
    mxir.gemm(x, w.T, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
        mxir.gemm(x, w.T, out=learned)
    with torch.inference_mode():
        assert torch.equal(mxir.gemm(x, w.T, out=half(M, N)), saved)


def test_a_gradient_changes_no_name_of_a_type():
    x, w = half(M, K).requires_grad_(), half(N, K)
    assert mxir.gemm(x, w.T, out_dtype="f2", compute_dtype="f4").dtype == torch.float16


def test_refusals():
    a, learned = half(4, 4), half(4, 4).requires_grad_()
    for message, arguments in {
        "on the device 'meta'": {"b": a.to("meta")},
        "sparse_coo has no plain memory": {"b": a.to_sparse()},
        "cannot use torch.complex32": {"b": torch.view_as_complex(half(4, 4, 2))},
        "use torch.no_grad": {"b": learned, "alpha": torch.ones(1)},
    }.items():
        with pytest.raises(mxir.Error, match=message):
            mxir.gemm(**{"a": a, "b": a, **arguments})


def op_cases():
    x, w = half(M, K).requires_grad_(), half(N, K)
    int4, mx = mxir.quantize(w, "int4"), mxir.quantize(w, "mxfp4")
    parts = mx.data, mx.scales, "e2m1"
    return {
        "gemm": (x, w.T),
        "gemm_nbits": (x, int4.data, int4.scales, None, 4, 32, 0),
        "gemm_mx": (x, *parts),
        "gemm_mx_mx": (*parts, *parts, K),
    }


@pytest.mark.parametrize("name", ["gemm", "gemm_nbits", "gemm_mx", "gemm_mx_mx"])
@pytest.mark.slow
def test_opcheck(name):
    results = torch.library.opcheck(getattr(torch.ops.mxir, name), op_cases()[name])
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_compile_keeps_each_gemm_as_one_op():
    x, w = half(M, K), half(N, K)
    int4, mx, graphs = mxir.quantize(w, "int4"), mxir.quantize(w, "mxfp4"), []

    def products(x):
        pairs = (x, w.T), (x, int4.T), (x, mx.T), (mx, mx.T)
        return [mxir.gemm(a, b, alpha=2, target="gfx1201") for a, b in pairs]

    compiled = torch.compile(products, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert all(map(torch.equal, compiled(x), products(x)))
    ops = [str(node.target) for node in graphs[0].graph.nodes if "mxir" in str(node.target)]
    assert ops == ["mxir.gemm", "mxir.gemm_nbits", "mxir.gemm_mx", "mxir.gemm_mx_mx"]


@pytest.mark.parametrize("format_", ["int4", "mxfp4"])
def test_a_transposed_operand_leaves_compiled_code_whole(format_):
    w = mxir.quantize(half(N, K), format_)
    _, twin = torch.compile(lambda x: (x + 1, w.T), fullgraph=True, backend="eager")(half(1))
    assert vars(twin).keys() == vars(w).keys() and twin.shape == (K, N)


def test_under_compile_a_plan_breaks_the_graph_and_out_is_written():
    x, w, out = half(M, K), half(N, K), half(M, N)
    plan = mxir.plan(x, w.T)
    both = torch.compile(lambda x: plan(x, w.T) + mxir.gemm(x, w.T, out=out), backend="eager")
    assert torch.equal(both(x), 2 * out) and torch.equal(out, plan(x, w.T))


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "activation"),
    [
        ((2, 4, 4), (4, 4), "gelu"),
        ((4, 4), (4, 4), "silu"),
        ((4,), (4, 4), "relu"),
        ((4, 4), (4,), "sigmoid"),
    ],
)
@pytest.mark.slow
def test_gradients(a_shape, b_shape, activation):
    a, b = (torch.randn(shape, requires_grad=True) for shape in (a_shape, b_shape))
    c = torch.randn((a @ b).shape[-2:], requires_grad=True)
    bias = torch.randn(b_shape[1:] or 1, requires_grad=True)
    function = getattr(torch.nn.functional, activation)
    options = {"approximate": "tanh"} if activation == "gelu" else {}
    theirs = function(0.5 * a @ b - 2 * c + bias, **options)
    ours = mxir.gemm(a, b, c, alpha=0.5, beta=-2, bias=bias, activation=activation)
    seed = torch.randn_like(theirs)
    got, expected = (torch.autograd.grad(d, (a, b, c, bias), seed) for d in (ours, theirs))
    torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("format_", [None, "int4", "mxfp4"])
def test_linear(format_):
    linear, x = torch.nn.Linear(K, N, bias=False).half(), half(1, M, K).requires_grad_()
    layer = mxir.torch.Linear(linear, format_)
    weight = values(mxir.quantize(linear.weight, format_)) if format_ else linear.weight.double()
    restored = mxir.torch.Linear(torch.nn.Linear(K, N, bias=False).half(), format_)
    restored.load_state_dict(copy.deepcopy(layer).state_dict())
    y = torch.compile(restored, fullgraph=True, backend="aot_eager")(x)
    assert_close(y, x.double() @ weight.T, torch.float16)
    y.backward(seed := torch.randn_like(y))
    assert_close(x.grad, seed.double() @ weight, torch.float16)
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(layer(x.float()), y)
    with pytest.raises(mxir.Error, match="takes 64 features, not 63"):
        layer(x[..., 1:])


def test_replacing_keeps_shared_layers_shared_and_refuses_as_a_whole():
    shared, broken = torch.nn.Linear(K, K), torch.nn.Linear(K, K)
    model = torch.nn.Sequential(shared, torch.nn.Sequential(shared), broken)
    with torch.no_grad():
        broken.weight[0, 0] = torch.inf
    with pytest.raises(mxir.Error, match="must be finite"):
        mxir.torch.replace_linears(model, "int4")
    assert model[0] is shared
    assert mxir.torch.replace_linears(model) == 2
    assert model[0] is model[1][0] and model[0].weight is shared.weight
    assert model[0].bias is shared.bias and isinstance(model[2], mxir.torch.Linear)


@pytest.fixture
def on_gpu(hip, monkeypatch):
    """Makes tensors that say what PyTorch's on ROCm say, in the stand-in's memory."""
    stream = hip.stream()
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda gpu: stream, raising=False)

    class RocmTensor(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda, is_cpu, current_stream = True, False, stream

        def __new__(cls, host):
            tensor = host.as_subclass(cls)
            tensor.memory = hip.array(as_numpy(host))
            return tensor

        def __init__(self, host):
            pass

        def data_ptr(self):
            return self.memory.address

        def get_device(self):
            return 0

        def detach(self):
            return self

        def new_empty(self, shape, dtype):
            return RocmTensor(torch.zeros(shape, dtype=dtype))

    return RocmTensor


def test_gpu_tensors_use_pytorchs_stream_and_allocator(hip, on_gpu):
    a, w = half(M, 2048), half(N, 2048)
    mx = mxir.quantize(w, "mxfp4")
    x, data, scales = map(on_gpu, (a, mx.data, mx.scales))
    for _ in range(2):
        for d, weight in (
            (mxir.gemm(x, on_gpu(w.T)), w.double()),
            (torch.ops.mxir.gemm_mx(x, data, scales, "e2m1"), values(mx)),
        ):
            assert_close(torch.from_numpy(d.memory.get()), a.double() @ weight.T, torch.float16)
    assert [launch.stream for launch in hip.launches] == [x.current_stream] * 8  # K is split
    assert not {"hipMalloc", "hipMemcpyAsync", "hipStreamSynchronize"} & {*hip.calls}


@pytest.mark.slow
def test_gpu_tensors_in_the_ops_of_wrapped_layers(hip, on_gpu):
    a, w = half(3, 64), half(N, 64)
    integers, g_idx = mxir.quantize(w, "int4"), (torch.randperm(64) // 32).int()
    shuffled = mxir.NBitsTensor(integers.data, integers.scales, None, g_idx, k=64)
    for tensor in (shuffled.repack("gfx1201"), mxir.quantize(w, "fp8", block_size=(16, 32))):
        layer = mxir.torch.Linear(tensor)
        op, arguments = layer._op_and_arguments(
            [x if x is None else on_gpu(x) for x in layer._parts()]
        )
        op(on_gpu(a), *arguments)
        hip.calls.clear()
        d = op(on_gpu(a), *arguments)
        assert not {"hipMemcpyAsync", "hipStreamSynchronize"} & {*hip.calls}
        assert_close(torch.from_numpy(d.memory.get()), a.double() @ values(tensor).T, torch.float16)


@needs(HAS_TORCH and torch.__version__ >= "2.9", "the DLPack 1 of torch 2.9")
def test_dlpack_is_read_as_pytorch_writes_it(hip):
    class Exporter:
        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, stream, max_version=None):
            return tensor.__dlpack__(max_version=max_version)

    for name in (
        "bfloat16",
        "complex64",
        "int8",
        "float8_e4m3fnuz",
        "float8_e8m0fnu",
        "float4_e2m1fn_x2",
    ):
        tensor = torch.empty(3, 4, 6, dtype=getattr(torch, name))[1:, :, 1::2].mT
        through, direct = as_numpy(Exporter()), as_numpy(tensor)
        assert through.dtype == direct.dtype == ("uint8" if "x2" in name else name)
        assert (through.shape, through.strides) == (direct.shape, direct.strides)
        assert through.ctypes.data == direct.ctypes.data == tensor.data_ptr()


def test_cpu_tensors_go_to_a_gpu_only_on_request(hip):
    a, b = half(M, K), half(N, K).T
    simulated = mxir.gemm(a, b)
    assert not hip.launches
    assert torch.equal(mxir.gemm(a, b, device="hip"), simulated) and hip.launches
    assert isinstance(mxir.gemm(a.numpy(), b), np.ndarray)


def test_the_manual(tmp_path):
    run_page("docs/pytorch.md", tmp_path)


@needs(importlib.util.find_spec("transformers"), "transformers")
@pytest.mark.slow
def test_the_example():
    example = runpy.run_path(str(ROOT / "examples/torch_minilm.py"))
    try:
        model, tokens = example["load"]()
    except OSError as error:
        pytest.skip(str(error))
    del model.encoder.layer[2:]
    layers, cosine = example["compare"](model, tokens, "int8")
    assert layers == 12 and 0.999 < cosine < 1
