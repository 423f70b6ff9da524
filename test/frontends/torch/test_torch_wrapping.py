"""`mxir.torch.Linear` around a tensor that is already quantised."""

import copy
import io

import numpy as np
import pytest
from checkpoints import SAMPLES, named, save
from gguf_blocks import random_blocks
from support import random, relative_error

import mxir

torch = pytest.importorskip("torch")
Linear = mxir.torch.Linear
N, K = 24, 256
READ = [
    "gptq desc_act",
    "awq",
    "float-quantized channel",
    "tensor fp8",
    "int-quantized channel",
    "block fp8",
    "mxfp4",
    "nvfp4",
    "nf4",
]
KINDS = [*READ, "Q4_K", "Q6_K repacked", "int4 repacked", "uneven groups", "unpacked fp4"]


def tensor_of(kind, folder, seed=0):
    rng = np.random.default_rng(seed)
    if kind in READ:
        parts, config, _ = SAMPLES[kind](rng, N, K)
        return mxir.read_weights(save(folder / str(seed), named("up", parts), config))["up.weight"]
    if kind.startswith("Q"):
        tensor = mxir.GgufTensor(random_blocks(rng, kind[:4], N, K), kind[:4])
    elif kind == "unpacked fp4":
        codes = random(rng, (N, K), "float4_e2m1fn")
        tensor = mxir.MxTensor(codes, rng.integers(120, 128, (N, 8), "uint8"), "e2m1")
    else:
        tensor = mxir.quantize(random(rng, (N, K), "f4"), "int4")
    if kind == "uneven groups":
        return mxir.NBitsTensor(tensor.data, tensor.scales, None, rng.integers(0, 8, K, "i4"), k=K)
    return tensor.repack("gfx1201") if "repacked" in kind else tensor


def pickled(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def same_buffers(a, b):
    return all(
        x.dtype == y.dtype
        and torch.equal(x.reshape(-1).view(torch.uint8), y.reshape(-1).view(torch.uint8))
        for x, y in zip(a.buffers(), b.buffers(), strict=True)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_casts_states_and_pickles_keep_every_bit(kind, tmp_path):
    from safetensors.torch import save_file

    tensor = tensor_of(kind, tmp_path)
    layer = Linear(tensor, bias=np.ones(N, "f2"))
    assert (layer.weight.shape, layer.weight.dtype) == ((N, K), torch.float16)
    cast = copy.deepcopy(layer).bfloat16().to("cpu", torch.float64)
    assert (cast.weight.dtype, cast.bias.dtype) == (torch.float64, torch.float64)
    assert same_buffers(cast, layer) and same_buffers(pickled(layer), layer)

    other = Linear(tensor_of(kind, tmp_path, seed=1), bias=torch.zeros(N))
    assert not same_buffers(other, layer)
    empty = copy.deepcopy(other).to("meta")
    assert empty(torch.empty(2, 3, K, device="meta", dtype=torch.half)).shape == (2, 3, N)
    other.load_state_dict(layer.state_dict())
    empty.load_state_dict(layer.state_dict(), assign=True)
    assert same_buffers(other, layer) and same_buffers(empty, layer)

    save_file(layer.state_dict(), tmp_path / "layer.safetensors")
    weights = mxir.read_weights(tmp_path / "layer.safetensors")
    assert sorted(weights) == ["bias", "weight"]
    np.testing.assert_array_equal(weights["weight"].dequantize(), tensor.dequantize())


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    ["gptq desc_act", "tensor fp8", "block fp8", "nf4", "Q4_K", "Q6_K repacked", "int4 repacked"],
)
def test_it_computes_and_compiles(kind, tmp_path):
    torch.manual_seed(0)
    tensor, x, bias = tensor_of(kind, tmp_path), torch.randn(1, 3, K).half(), torch.randn(N).half()
    layer = Linear(tensor, bias=bias, target="gfx1201")
    y = layer(x).detach()
    assert (
        relative_error(y.numpy(), x.double().numpy() @ tensor.dequantize().T + bias.numpy()) < 2e-3
    )
    torch.compiler.reset()
    assert torch.equal(torch.compile(pickled(layer), fullgraph=True, backend="aot_eager")(x), y)


@pytest.mark.slow
def test_the_gradient_through_sorted_groups(tmp_path):
    tensor, x = tensor_of("gptq desc_act", tmp_path), torch.randn(3, K).half().requires_grad_()
    layer = Linear(tensor, target="gfx1201")
    assert layer.permutation is not None and layer.g_idx is None
    layer(x).sum().backward()
    assert relative_error(x.grad[0].numpy(), tensor.dequantize().sum(0)) < 2e-3


def test_a_state_of_another_format_or_order_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    blocks, integers = (
        random_blocks(rng, "Q4_0", N, K),
        mxir.quantize(random(rng, (N, K), "f2"), "int4"),
    )
    for saved, given in (
        (mxir.GgufTensor(blocks, "Q4_0"), mxir.GgufTensor(blocks, "IQ4_NL")),
        (integers, integers.repack("gfx1201")),
        (tensor_of("tensor fp8", tmp_path), tensor_of("int-quantized channel", tmp_path, 1)),
    ):
        with pytest.raises(RuntimeError, match="it was saved with format="):
            Linear(given).load_state_dict(Linear(saved).state_dict())


def test_tensors_and_a_parameter_are_shared():
    tensor, bias = mxir.quantize(torch.randn(N, K), "int4"), torch.nn.Parameter(torch.ones(N))
    layer = Linear(tensor, bias=bias)
    assert layer.codes.data_ptr() == tensor.data.data_ptr() and layer.bias is bias


def test_what_cannot_be_wrapped():
    tensor = mxir.quantize(np.ones((2, N, K), "f2"), "int4")
    for wrap, message in (
        (lambda: Linear(tensor), r"w\[expert\]"),
        (lambda: Linear(tensor[0].T), "without .T"),
        (lambda: Linear(tensor[0], "int8"), "takes only the keywords"),
        (lambda: Linear(tensor[0], bias=torch.ones(3)), "bias must be 24 floats"),
        (lambda: Linear(tensor[0], bias=True), "bias must be a tensor"),
        (lambda: Linear(tensor[0], dtype="f16"), "dtype must be"),
        (lambda: Linear(tensor[0]).reset_parameters(), "cannot be changed"),
    ):
        with pytest.raises(mxir.Error, match=message):
            wrap()


@pytest.mark.parametrize("block_size", [None, (16, 32)])
def test_a_layer_quantises_to_fp8_on_the_meta_device_too(block_size):
    layer = Linear(torch.nn.Linear(K, N), "fp8", block_size=block_size).half()
    assert (layer.codes.dtype, layer.scales.dtype) == (torch.float8_e4m3fn, torch.float32)
    empty = Linear(torch.nn.Linear(K, N, device="meta"), "fp8", block_size=block_size)
    empty.load_state_dict(layer.state_dict(), assign=True)
    assert same_buffers(empty, layer)
