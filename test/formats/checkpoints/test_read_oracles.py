"""`read_weights` against the libraries that define each layout."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest
from checkpoints import block_fp8, compressed, fp4_codes, named, save
from support import needs

import mxir

pytestmark = pytest.mark.slow


def needs_package(name):
    return needs(importlib.util.find_spec(name) is not None, name)


@pytest.fixture(autouse=True)
def _imported():
    """Only here, since it takes seconds that every process would pay for collecting the tests."""
    global torch, rng
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(18)
    torch.manual_seed(18)


def read(folder, parts, config):
    """`parts` are PyTorch's, and its writer saves them."""
    from safetensors.torch import save_file

    tensors = {name: x.contiguous() for name, x in named("up", parts).items()}
    save_file(tensors, save(folder, {}, config) / "model.safetensors")
    return torch.from_numpy(mxir.read_weights(folder)["up.weight"].dequantize())


def random_words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


@pytest.mark.parametrize("desc_act", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptq_against_auto_round(version, bits, desc_act, tmp_path):
    name = "qlinear_torch_zp" if version == "gptq" else "qlinear_torch"
    module = pytest.importorskip(f"auto_round_extension.torch.{name}")
    layer = module.QuantLinear(bits, 32, 128, 64, bias=False)
    layer.qweight, layer.qzeros = random_words(4 * bits, 64), random_words(4, 2 * bits)
    layer.scales = torch.randn(4, 64)
    parts = {name: getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
    if desc_act:
        layer.g_idx = parts["g_idx"] = (torch.randperm(128) // 32).int()
    config = {"quant_method": "gptq", "bits": bits, "group_size": 32, "checkpoint_format": version}
    torch.testing.assert_close(read(tmp_path, parts, config), layer(torch.eye(128)).T)


def test_awq_against_autoawq(tmp_path):
    if not (spec := importlib.util.find_spec("awq")):
        pytest.skip("needs autoawq")
    # Importing the whole package needs an old transformers.
    decode = runpy.run_path(Path(spec.origin).parent / "utils/packing_utils.py")["dequantize_gemm"]
    parts = {"qweight": random_words(128, 3), "qzeros": random_words(2, 3)}
    parts["scales"] = torch.randn(2, 24)
    config = {"quant_method": "awq", "bits": 4, "group_size": 64}
    assert torch.equal(read(tmp_path, parts, config), decode(*parts.values(), 4, 64).T)


@needs_package("compressed_tensors")
@pytest.mark.parametrize(
    ("preset", "change"),
    [
        ("W4A16", {}),
        ("W4A16", {"symmetric": False, "group_size": 32}),
        ("W4A16", {"symmetric": False, "num_bits": 2}),
        ("W4A16", {"symmetric": False, "strategy": "tensor", "group_size": None}),
        ("W8A16", {"symmetric": False, "strategy": "channel", "group_size": None}),
        ("W8A8", {}),
        ("W8A8", {"symmetric": False}),
        ("W4A8", {}),
        ("FP8", {}),
        ("FP8_DYNAMIC", {}),
        ("FP8_BLOCK", {}),
        ("MXFP4", {}),
        ("MXFP8", {}),
        ("NVFP4", {}),
    ],
    ids=str,
)
def test_compressed_tensors_against_its_compressors(preset, change, tmp_path):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.format import infer_module_format
    from compressed_tensors.quantization import QuantizationArgs, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = preset_name_to_scheme(preset, ["Linear"]).model_copy()
    fields = scheme.weights.model_dump() | change
    scheme.weights = weights = QuantizationArgs(**fields)
    n, k = 136, 256
    shapes = {"tensor": (1,), "channel": (n, 1), "block": (2, 2)}
    shape = shapes.get(weights.strategy) or (n, k // weights.group_size)
    state = {"weight": torch.randn(n, k)}
    if preset == "NVFP4":
        state["weight_global_scale"] = torch.tensor([700.0])
    low, high = -1 - torch.rand(shape), 1 + 2 * torch.rand(shape)
    found = calculate_qparams(low, high, weights, state.get("weight_global_scale"))
    state["weight_scale"], state["weight_zero_point"] = found

    format_ = infer_module_format(torch.nn.Linear, scheme).value
    compressor = BaseCompressor.get_value_from_registry(format_)
    with torch.compiler.set_stance("force_eager"):
        parts = compressor.compress(state, scheme)
        expected = compressor.decompress(parts, scheme)["weight"]
    got = read(tmp_path, parts, compressed(format_, **weights.model_dump(mode="json")))
    rounding = 2**-7 if expected.dtype == torch.bfloat16 else 1e-6
    torch.testing.assert_close(got, expected.float(), rtol=rounding, atol=0)


@needs_package("bitsandbytes")
@pytest.mark.parametrize(
    ("k", "options"),
    [
        (128, {"quant_type": "nf4"}),
        (96, {"quant_type": "nf4", "compress_statistics": True}),
        (128, {"quant_type": "fp4", "blocksize": 128}),
        (128, {"quant_type": "nf4", "quant_storage": "bfloat16"}),
    ],
    ids=str,
)
def test_bitsandbytes_against_itself(k, options, tmp_path):
    from bitsandbytes import functional

    storage = getattr(torch, options.get("quant_storage", "uint8"))
    codes, state = functional.quantize_4bit(
        torch.randn(201, k), **options | {"quant_storage": storage}
    )
    parts = {"weight": codes} | named("weight", state.as_dict(packed=True))
    expected = functional.dequantize_4bit(codes, state)
    torch.testing.assert_close(read(tmp_path, parts, None), expected, rtol=2e-7, atol=0)


def test_nvfp4_against_modelopt(tmp_path):
    module = pytest.importorskip("modelopt.torch.quantization.qtensor")
    tensor, scales, global_scale = module.NVFP4QTensor.quantize(torch.randn(24, 64), 16)
    parts = {
        "weight": tensor._quantized_data,
        "weight_scale": scales,
        "weight_scale_2": global_scale,
    }
    expected = tensor.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    convert = pytest.importorskip("modelopt.torch.export.convert_hf_config")
    own = {"producer": {}, "quantization": {"quant_algo": "NVFP4", "group_size": 16}}
    got = read(tmp_path, parts, convert.convert_hf_quant_config_format(own))
    torch.testing.assert_close(got, expected, rtol=3e-7, atol=0)


@needs_package("transformers")
def test_block_fp8_against_transformers(tmp_path):
    from safetensors.torch import load_file
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    parts, config, _ = block_fp8(rng, 256, 384, (128, 128))
    tensors = load_file(save(tmp_path, parts, config) / "model.safetensors")
    expected = Fp8Dequantize(None)._dequantize_one(tensors["weight"], tensors["weight_scale_inv"])
    got = torch.from_numpy(mxir.read_weights(tmp_path)["weight"].dequantize())
    assert torch.equal(got.to(expected.dtype), expected)


@needs_package("transformers")
def test_gpt_oss_against_transformers(tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = fp4_codes(rng, 3, 8, 2, 32)[0], rng.integers(120, 130, (3, 8, 2), "uint8")
    save(tmp_path, {"up_blocks": blocks, "up_scales": scales}, {"quant_method": "mxfp4"})
    expected = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
    np.testing.assert_array_equal(
        mxir.read_weights(tmp_path)["up"].T.dequantize(), expected.float()
    )
