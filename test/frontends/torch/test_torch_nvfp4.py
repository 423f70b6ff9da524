"""NVFP4 in PyTorch, and against compressed-tensors."""

import numpy as np
import pytest
from support import relative_error

import mxir

torch = pytest.importorskip("torch")
Linear = mxir.torch.Linear


@pytest.mark.slow
def test_a_layer_computes_traces_and_reloads():
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 16), torch.randn(5, 64).half().requires_grad_()
    values = torch.from_numpy(mxir.quantize(linear.weight, "nvfp4").dequantize())
    layer = Linear(linear, "nvfp4", target="gfx1201").half()
    assert layer.global_scale.dtype == torch.float32  # f16 would round it
    y = layer(x)
    torch.testing.assert_close(y, (x.float() @ values.T + layer.bias).half())
    y.sum().backward()
    torch.testing.assert_close(x.grad.float(), values.sum(0).expand(5, 64), atol=2e-3, rtol=2e-3)
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(x), y)

    empty = Linear(torch.nn.Linear(64, 16, device="meta"), "nvfp4", target="gfx1201")
    empty.load_state_dict(layer.state_dict(), assign=True)
    assert torch.equal(empty(x), y)
    with pytest.raises(RuntimeError, match="saved with format=nvfp4"):
        Linear(linear, "mxfp4").load_state_dict(layer.state_dict())

    w = mxir.quantize(values, "nvfp4")
    product = torch.compile(
        lambda x: mxir.gemm(x, w.T, bias=layer.bias, target="gfx1201"),
        backend="eager",
        fullgraph=True,
    )
    torch.testing.assert_close(product(x), y)


def test_compressed_tensors_reads_and_writes_the_same_bytes():
    nvfp4 = pytest.importorskip("compressed_tensors.compressors.nvfp4.base")
    from compressed_tensors.quantization import preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    torch.manual_seed(0)
    weight, x = torch.randn(24, 128), torch.randn(5, 128).half()
    scheme, blocks = preset_name_to_scheme("NVFP4A16", ["Linear"]), weight.view(24, 8, 16)
    reciprocal = generate_gparam(weight.min(), weight.max())
    scales, _ = calculate_qparams(blocks.amin(-1), blocks.amax(-1), scheme.weights, reciprocal)
    state = {"weight": weight, "weight_scale": scales, "weight_global_scale": reciprocal}
    state = nvfp4.NVFP4PackedCompressor.compress(state, scheme)
    values = nvfp4.NVFP4PackedCompressor.decompress(state, scheme)["weight"].double().numpy()

    w = mxir.Nvfp4Tensor(state["weight_packed"], state["weight_scale"], 1 / reciprocal)
    np.testing.assert_allclose(w.dequantize(), values, rtol=2**-8)  # it rounds to bf16
    y = mxir.gemm(x, w.T, out_dtype=torch.float32, target="gfx1201")
    assert relative_error(y.numpy(), x.double().numpy() @ values.T) < 2**-8
    ours = mxir.quantize(weight, "nvfp4")
    assert torch.equal(ours.scales, state["weight_scale"].view(torch.uint8))
    np.testing.assert_allclose(ours.dequantize(), w.dequantize(), rtol=1e-6)
