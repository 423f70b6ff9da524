import importlib.util

import numpy as np
import pytest
from mixtures import gated, grouped, mixture, random_mixture
from support import needs, relative_error

import mxir

pytestmark = [pytest.mark.slow, needs(importlib.util.find_spec("torch"), "PyTorch")]


@pytest.fixture(autouse=True)
def _imported():
    global torch
    import torch

    import mxir.torch  # noqa: F401


def compiled(function, fullgraph=True):
    return torch.compile(function, fullgraph=fullgraph, backend="aot_eager")


def test_the_functions_compile_into_one_graph(rng):
    arrays = x, gate, up, *_ = random_mixture(rng, 37, "f2")
    tensors, ends = list(map(torch.from_numpy, arrays)), np.int32([3, 3, 20, 21, 30])

    def layers(x, gate, up, *others):
        products = mxir.grouped_gemm(x, gate, others[-1], out=x.new_full((37, 96), 5))
        return mxir.moe(x, gate, up, *others[:-1]), mxir.gated_gemm(x, gate[0], up[0]), products

    got = [y.numpy() for y in compiled(layers)(*tensors, torch.from_numpy(ends))]
    assert relative_error(got[0], mixture(*arrays)) < 2e-3
    assert relative_error(got[1], gated(x @ gate[0].astype(float), x @ up[0].astype(float))) < 2e-3
    assert relative_error(got[2][:30], grouped(x, gate, ends)[:30]) < 2e-3
    assert (got[2][30:] == 5).all()
    arguments = tensors[0], [tensors[1]], "", torch.from_numpy(ends)
    torch.library.opcheck(torch.ops.mxir.grouped_gemm, arguments, test_utils="test_faketensor")


def test_a_gradient_is_refused_and_never_zero(rng):
    x, w, *_ = random_mixture(rng, 9, "f2", "mxfp4")
    ends, stored = np.int32([3, 3, 5, 8, 9]), w.T
    held = mxir.MxTensor(*map(torch.from_numpy, (stored.data, stored.scales)), "e2m1").T
    y = mxir.grouped_gemm(torch.from_numpy(x).requires_grad_(), held, torch.from_numpy(ends))
    assert relative_error(y.detach().numpy(), grouped(x, w, ends)) < 2e-3
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()
