"""Two scaled tensors under PyTorch's compiler and its autograd."""

import pytest

import mxir

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def operands():
    x, weights = (torch.randn(rows, 256, generator=torch.manual_seed(rows)) for rows in (3, 40))
    w = mxir.quantize(weights, "fp8", block_size=(16, 128))
    expected = mxir.quantize(x, "fp8").dequantize().astype(float) @ w.dequantize().T
    return x, w, torch.from_numpy(expected).float()


def test_a_compiled_function_quantises_and_multiplies():
    import mxir.torch

    x, w, expected = operands()

    def product(x):
        return mxir.gemm(mxir.quantize(x, "fp8", target="gfx1201"), w.T, target="gfx1201")

    torch.testing.assert_close(torch.compile(product, backend="aot_eager")(x), expected)


def test_only_the_bias_has_a_gradient():
    (x, w, expected), bias = operands(), torch.zeros(40, requires_grad=True)
    a = mxir.quantize(x, "fp8")
    result = mxir.gemm(a, w.T, bias=bias, target="gfx1201")
    torch.testing.assert_close(result.detach(), expected)
    result.sum().backward()
    assert (bias.grad == 3).all()
    a = mxir.ScaledTensor(a.codes, a.scales.requires_grad_())
    with pytest.raises(mxir.Error, match="can have no derivative"):
        mxir.gemm(a, w.T, target="gfx1201").sum().backward()
