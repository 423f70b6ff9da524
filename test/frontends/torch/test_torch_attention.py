"""`torch.ops.mxir.attention`."""

import pytest

import mxir

torch = pytest.importorskip("torch")
pytest.importorskip("mxir.torch")
pytestmark = pytest.mark.slow


def operands(keys=20):
    generator = torch.Generator().manual_seed(keys)
    shapes = (1, 4, 3, 16), (1, 2, keys, 16), (1, 2, keys, 16)
    return [torch.randn(shape, generator=generator).half() for shape in shapes]


def expected(q, k, v):
    seen = torch.ones(3, k.shape[2], dtype=bool).tril(k.shape[2] - 3)
    doubles = (x.detach().double() for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*doubles, seen, enable_gqa=True)


def attend(q, k, v):
    return mxir.attention(q, k, v, causal=True, target="gfx1201") * 2


def test_the_compiler_keeps_the_op_and_one_graph_serves_a_growing_cache():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compiled = torch.compile(attend, backend=backend, fullgraph=True, dynamic=True)
    for keys in (20, 21, 37):
        arrays = operands(keys)
        torch.testing.assert_close(
            compiled(*arrays).double(), 2 * expected(*arrays), atol=4e-3, rtol=0
        )
    [graph] = graphs
    assert sum("mxir.attention" in str(node.target) for node in graph.graph.nodes) == 1


@pytest.mark.parametrize("transposed", [False, True])
def test_the_op_passes_pytorchs_checks(transposed):
    options = {"causal": True, "transposed": transposed}
    checks = ("test_schema", "test_faketensor", "test_aot_dispatch_dynamic")
    torch.library.opcheck(torch.ops.mxir.attention, operands(), options, test_utils=checks)
    result = torch.ops.mxir.attention(*operands(), **options)
    assert result.is_contiguous()
    result = result.transpose(1, 2) if transposed else result
    torch.testing.assert_close(result.double(), expected(*operands()), atol=2e-3, rtol=0)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_only_asking_for_a_gradient_is_an_error(is_compiled):
    q, k, v = operands()
    function = torch.compile(attend, backend="aot_eager", fullgraph=True) if is_compiled else attend
    result = function(q, k.requires_grad_(), v)
    torch.testing.assert_close(result.double(), 2 * expected(q, k, v), atol=4e-3, rtol=0)
    with pytest.raises(mxir.Error, match="forward only"):
        result.sum().backward()
    assert k.grad is None


def test_a_tangent_is_an_error():
    q, k, v = operands()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(q, torch.ones_like(q))
        with pytest.raises(mxir.Error, match="forward only"):
            attend(dual, k, v)
