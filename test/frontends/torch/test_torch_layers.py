"""`mxir.torch.Linear` in an `nn.Linear`'s place: what a swap keeps, and what a state records."""

import copy
import importlib.util
import io
import logging
import pickle
import runpy

import numpy as np
import pytest
from support import ROOT, needs

import mxir

HAS_TORCH = importlib.util.find_spec("torch") is not None
pytestmark = needs(HAS_TORCH, "torch")
if HAS_TORCH:
    import torch
    from torch import nn
    from torch.nn.utils import parametrizations, prune

    from mxir.torch import Linear, replace_linears

VERSION_1 = ROOT / "test/data/torch_v1"
RECIPE = runpy.run_path(str(VERSION_1 / "make.py"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(7)


def quantised(format_, k=32, **options):
    return Linear(nn.Linear(k, 4), format_, **options)


def ignore(*arguments):
    pass


ATTACHMENTS = {
    "forward hook": (lambda x: x.register_forward_hook(lambda _, __, y: y + 100), "has hooks"),
    "pre-hook": (lambda x: x.register_forward_pre_hook(ignore), "has hooks"),
    "backward hook": (lambda x: x.register_full_backward_hook(ignore), "has hooks"),
    "state hook": (lambda x: x.register_state_dict_post_hook(ignore), "has hooks"),
    "load hook": (lambda x: x.register_load_state_dict_pre_hook(ignore), "has hooks"),
    "own forward": (lambda x: setattr(x, "forward", torch.neg), "its own forward"),
    "name of ours": (lambda x: x.register_buffer("scales", torch.ones(1)), "its own scales"),
    "pruning": (lambda x: prune.l1_unstructured(x, "weight", 0.5), "weight is pruned"),
    "pruned bias": (lambda x: prune.l1_unstructured(x, "bias", 0.5), "bias is pruned"),
    "weight norm": (lambda x: parametrizations.weight_norm(x), "weight is pruned, normalised"),
    "spectral norm": (lambda x: nn.utils.spectral_norm(x), "weight is pruned, normalised"),
}


@pytest.mark.parametrize("format_", [None, "int8"])
@pytest.mark.parametrize("name", ATTACHMENTS)
def test_a_layer_that_would_lose_something_is_left_and_named(name, format_, caplog):
    attach, reason = ATTACHMENTS[name]
    model = nn.ModuleDict({"plain": nn.Linear(32, 4), "special": (special := nn.Linear(32, 4))})
    attach(special)
    assert replace_linears(model, format_) == 1
    assert model["special"] is special and isinstance(model["plain"], Linear)
    [record] = caplog.records
    assert record.levelname == "WARNING" and reason in record.message.split("left special: ")[1]
    with pytest.raises(mxir.Error, match=reason):
        Linear(special)


@pytest.mark.parametrize("name", ["pruning", "weight norm"])
def test_a_computed_weight_is_quantised_on_request_as_it_now_is(name):
    linear, x = nn.Linear(32, 4), torch.randn(2, 32)
    ATTACHMENTS[name][0](linear)
    linear.load_state_dict({key: 2 * value for key, value in linear.state_dict().items()})
    layer = Linear(linear, "int8")
    torch.testing.assert_close(layer(x), linear(x), atol=0.05, rtol=0)
    assert layer.state_dict().keys() == {"codes", "scales", "bias", "weight"}


def test_what_was_added_to_a_layer_comes_along():
    model = nn.Sequential(linear := nn.Linear(32, 4)).eval()
    linear.tag, linear.gain, linear.child = "q", nn.Parameter(torch.ones(1)), nn.Linear(32, 4)
    linear.register_buffer("seen", torch.ones(1), persistent=False)
    assert replace_linears(model, "int4") == 2
    layer = model[0]
    assert layer.tag == "q" and layer.gain is linear.gain and layer.seen is linear.seen
    assert isinstance(layer.child, Linear) and type(linear.child) is nn.Linear
    assert not layer.training and "seen" not in layer.state_dict()


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Embedding(4, 32), *(nn.Linear(32, 4) for _ in range(5)))
    model[1].weight, flat = model[0].weight, torch.randn(14, 32)
    for layer, start in zip(model[2:], (0, 2, 6, 10), strict=True):  # the first two overlap
        layer.weight = nn.Parameter(flat[start : start + 4])
    assert replace_linears(model, "int4") == 2
    assert [isinstance(layer, Linear) for layer in model[1:]] == [False] * 3 + [True] * 2
    assert replace_linears(model) == 3 and model[1].weight is model[0].weight


def test_a_filter_and_the_share_of_the_parameters(caplog):
    model = nn.ModuleDict({"body": nn.Linear(32, 6), "head": nn.Linear(32, 2)})
    with caplog.at_level(logging.INFO, "mxir"):
        assert replace_linears(model, "int4", filter=lambda layer, name: name != "head") == 1
    [record] = caplog.records
    assert record.levelname == "INFO" and record.message.splitlines() == [
        "replace_linears swapped 1 of 2 linear layers, with 75.0% of the model's 264 parameters",
        "  left head: the filter rejects it",
    ]
    with pytest.raises(mxir.Error, match="filter must be a function"):
        replace_linears(model, filter=["head"])


@pytest.mark.parametrize("format_", ["int4", "mxfp4"])
@pytest.mark.slow
def test_the_surface_of_nn_linear(format_):
    linear, x = nn.Linear(32, 4).half(), torch.randn(2, 32).half()
    layer = Linear(linear, format_)
    weight, values = layer.weight, mxir.quantize(linear.weight, format_).dequantize()
    assert isinstance(layer, nn.Linear) and torch.equal(layer(input=x), layer(x=x))
    assert (weight.shape, weight.dtype, weight.device) == ((4, 32), torch.float16, x.device)
    np.testing.assert_array_equal(weight.detach().numpy(), values.astype("float16"))
    assert torch.equal(weight.T[3], weight.clone()[:, 3]) and "tensor(" in repr(weight)
    assert torch.equal(torch.func.functional_call(layer, layer.state_dict(), x), layer(x))
    exported = torch.export.export(layer, (x,)).module()
    assert torch.equal(exported(x), layer(x))
    assert layer.bfloat16().weight.dtype == torch.bfloat16
    layer.reset_parameters()
    assert 0 < np.abs(layer.weight.float().numpy() - values).max() < 0.4


def test_a_write_to_a_quantised_weight_is_refused():
    layer = quantised("int4")
    for write in (
        lambda: layer.weight.data.add_(1),
        lambda: layer.weight[0].zero_(),
        lambda: layer.weight.__setitem__(0, 1),
        lambda: layer.weight.chunk(2)[1].zero_(),
        lambda: torch.zeros(4, 32, out=layer.weight),
        lambda: nn.init.normal_(layer.weight),
        lambda: layer.weight.requires_grad_(),
        lambda: setattr(layer.weight, "requires_grad", True),
        lambda: setattr(layer.weight, "data", torch.zeros(4, 32)),
        lambda: setattr(layer, "weight", nn.Parameter(torch.zeros(4, 32))),
        lambda: setattr(layer, "weight", quantised("int4").weight),
    ):
        with pytest.raises(mxir.Error, match="cannot be changed or trained"):
            write()
    layer.weight.requires_grad = False


def test_pytorchs_encoder_layer_calls_its_quantised_layers():
    model = nn.TransformerEncoderLayer(32, 2, 32, batch_first=True).eval()
    x = torch.randn(1, 2, 32)
    with torch.no_grad():
        expected = model(x)
        assert replace_linears(model, "int8") == 2
        assert 0 < (model(x) - expected).abs().max() < 0.02


def test_a_cast_does_not_erase_tiny_scales():
    linear = nn.Linear(32, 4)
    nn.init.constant_(linear.weight, 1.1e-5)
    layer, loaded = Linear(linear, "int8"), quantised("int8").half()
    assert loaded.scales.dtype == torch.float16
    loaded.load_state_dict(layer.state_dict())
    for weight in (loaded.weight, layer.half().weight, layer.double().weight):
        assert (weight.double() / 1.1e-5 - 1).abs().max() < 0.01


@pytest.mark.parametrize(
    ("format_", "options"), [("int4", {"symmetric": False}), ("mxfp6", {}), (None, {})]
)
@pytest.mark.slow
def test_building_on_the_meta_device(format_, options):
    model, x = nn.Sequential(nn.Linear(40, 4)).half(), torch.randn(2, 40).half()
    replace_linears(model, format_, **options)
    with torch.device("meta"):
        empty = nn.Sequential(nn.Linear(40, 4))
        assert replace_linears(empty, format_, **options) == 1
        assert empty(torch.empty(2, 40)).shape == (2, 4) and empty[0].weight.is_meta
    filled = copy.deepcopy(empty).half().to_empty(device="cpu")
    filled.load_state_dict(model.state_dict())
    empty.load_state_dict(model.state_dict(), assign=True)
    for loaded in (filled, empty):
        assert torch.equal(loaded(x), model(x)) and loaded[0].weight.dtype == torch.float16


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        ({"format_": "mxint8"}, {"format_": "mxfp8"}),
        ({"format_": "e2m3"}, {"format_": "e3m2"}),
        ({"format_": "int4", "k": 16}, {"format_": "int8", "k": 16, "block_size": 16}),
        ({"format_": "int4", "k": 30}, {"format_": "int4"}),
        ({"format_": "int4", "symmetric": False}, {"format_": "int4"}),
    ],
)
def test_a_state_of_another_format_is_refused(saved, given):
    layer = quantised(**given)
    codes = layer.codes.clone()
    with pytest.raises(RuntimeError, match=r"it was saved with format=.*, but has format="):
        layer.load_state_dict(quantised(**saved).state_dict(), strict=False)
    assert torch.equal(layer.codes, codes)


def test_the_record_of_the_format():
    state = quantised("mxfp8").state_dict()
    text = b'{"format": "mx_e4m3", "in_features": 32, "dtype": "float32"}'
    assert state["weight"].numpy().tobytes() == text
    quantised("e4m3", rounding="up").load_state_dict(state)
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        nn.Linear(32, 4).load_state_dict(state, strict=False)
    with pytest.raises(RuntimeError, match="record of its format is damaged"):
        quantised("mxfp8").load_state_dict(state | {"weight": state["weight"][:9]})


@pytest.mark.filterwarnings("ignore:the state does not record its format")
@pytest.mark.parametrize("name", RECIPE["FORMATS"])
@pytest.mark.slow
def test_states_and_models_of_version_1_compute_the_same(name):
    saved = torch.load(VERSION_1 / "models.pt", weights_only=False)[name]
    (format_, options), loaded = RECIPE["FORMATS"][name], RECIPE["build"]()
    replace_linears(loaded, format_, **options)
    torch.save(loaded, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.load_state_dict(saved["state"])
    for model in (loaded, saved["model"]):
        torch.testing.assert_close(model(torch.arange(5)), saved["output"], atol=2e-3, rtol=2e-3)
        assert model[1].weight.dtype == torch.float16
    loaded.load_state_dict(saved["model"].state_dict())


def test_a_state_of_version_1_warns_where_its_format_could_be_another():
    layer = quantised("mxfp8")
    with pytest.warns(UserWarning, match="does not record its format, and is taken to be mxfp8"):
        layer.load_state_dict({k: x for k, x in layer.state_dict().items() if k != "weight"})


@pytest.mark.slow
def test_tensors_of_version_1_compute_the_same():
    x, tensors, products = pickle.loads((VERSION_1 / "tensors.pickle").read_bytes())
    for tensor, product in zip(tensors, products, strict=True):
        np.testing.assert_allclose(mxir.gemm(x, tensor, out_dtype="float32"), product, atol=1e-4)
        np.testing.assert_allclose(x @ tensor.T.dequantize().T, product, atol=1e-4)
