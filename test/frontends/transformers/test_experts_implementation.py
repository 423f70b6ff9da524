"""Small random mixtures of experts in transformers' own classes, against its own result."""

import copy
import importlib.util

import gguf
import numpy as np
import pytest
from checkpoints import SAMPLES, named, save, save_gguf
from exports import export
from support import needs, relative_error

import mxir
from mxir.frontends.model_experts import mixtures_of

pytestmark = [pytest.mark.slow, needs(importlib.util.find_spec("transformers"), "transformers")]
SIZES = {
    **{"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0},
    **{"bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2, "num_experts_per_tok": 2},
}
OWN_SIZES = {
    "gpt_oss": {"num_local_experts": 5, "initializer_range": 0.5},
    "qwen3_moe": {"num_experts": 5, "moe_intermediate_size": 96},
    "mixtral": {"num_local_experts": 5},
}


@pytest.fixture(autouse=True)
def _imported():
    global torch, transformers, TOKENS
    import torch
    import transformers

    import mxir.transformers  # noqa: F401

    torch.manual_seed(7)
    TOKENS = torch.tensor([[3, 9, 4, 20, 33, 7]])


def dense_model(kind, **options):
    config = transformers.AutoConfig.for_model(kind, **SIZES | OWN_SIZES.get(kind, {}) | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter += torch.randn_like(parameter) * name.endswith("bias")
    if kind in OWN_SIZES:
        model.set_experts_implementation("eager")
    return model


def experts_of(model):
    return model.model.layers[0].mlp.experts


def assert_agrees(model, reference, lengths=(6,)):
    for tokens in (TOKENS[:, :length] for length in lengths):
        with torch.no_grad():
            ours, theirs = (x(tokens).logits.float().numpy() for x in (model, reference))
        assert relative_error(ours, theirs) < 1e-4


@pytest.fixture
def launched(monkeypatch):
    names, run = [], mxir.Simulator.run
    monkeypatch.setattr(mxir.Simulator, "run", lambda *x: (names.append(x[1].name), run(*x))[1])
    return names


@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3_moe"])
def test_dense_experts(kind, launched, tmp_path):
    model = copy.deepcopy(reference := dense_model(kind))
    assert mxir.transformers.replace_experts(model, target="gfx1201") == 1
    assert_agrees(model, reference)
    assert launched == ["moe_sort", "moe_up", "moe_down", "moe_sum"]
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, experts_implementation="mxir")
    assert all(map(torch.equal, loaded.state_dict().values(), reference.state_dict().values()))
    if kind == "qwen3_moe":
        assert_agrees(loaded, reference)
        assert len(launched) == 8


def test_gpt_oss_s_blocks_are_used_as_they_are_stored(tmp_path, launched):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    reference, rng = dense_model("gpt_oss"), np.random.default_rng(0)
    tensors = {name: x.numpy() for name, x in reference.named_parameters()}
    for name in (f"model.layers.0.mlp.experts.{x}_proj" for x in ("gate_up", "down")):
        count, k, n = tensors.pop(name).shape
        blocks = rng.integers(0, 256, (count, n, k // 32, 16), "u1")
        scales = rng.integers(123, 127, blocks.shape[:-1], "u1")
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        values = convert_moe_packed_tensors(*map(torch.tensor, (blocks, scales)))
        reference.get_parameter(name).copy_(values)
    config = reference.config.to_dict() | {"dtype": "float32"}
    save(tmp_path, tensors, {"quant_method": "mxfp4"}, **config)
    model = mxir.transformers.from_pretrained(tmp_path, dtype=torch.float32)
    assert (experts_of(model).down.codes.numpy().ravel() == blocks.ravel()).all()
    assert_agrees(model, reference, lengths=(6, 1))
    assert len(launched) == 4 + 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mxir.frontends.model_experts._TOKENS", (1, 6))
        patch.setattr("mxir.frontends.checkpoints.cases_of", lambda *_: [])
        patch.setattr("mxir.runtime.in_use.chosen", None)
        mxir.use_export(export(tmp_path / "kernels", tmp_path, "--type", "f32", "--no-attention"))
        assert_agrees(model, reference, lengths=(5, 1))

    model.save_pretrained(tmp_path / "saved")
    for load in (transformers.AutoModelForCausalLM, mxir.transformers):
        assert_agrees(load.from_pretrained(tmp_path / "saved", dtype=torch.float32), reference)
    with torch.no_grad():
        compiled = torch.compile(model.model.layers[0].mlp, fullgraph=True, backend="aot_eager")
        x = torch.randn(1, 6, 64)
        assert torch.equal(compiled(x)[0], model.model.layers[0].mlp(x)[0])


@pytest.mark.parametrize(
    ("kind", "format_", "stem", "projections"),
    [
        ("qwen3_moe", "awq", "mlp", ("gate_proj", "up_proj", "down_proj")),
        ("mixtral", "tensor fp8", "block_sparse_moe", ("w1", "w3", "w2")),
    ],
)
def test_experts_that_are_stored_one_by_one(kind, format_, stem, projections, tmp_path):
    reference, rng = dense_model(kind), np.random.default_rng(0)
    parameters, module = reference.named_parameters(), experts_of(reference)
    tensors = {x.replace("mlp", stem): y.numpy() for x, y in parameters if "experts" not in x}
    matrices = *module.gate_up_proj.chunk(2, 1), module.down_proj
    for projection, experts in zip(projections, matrices, strict=True):
        for number, weight in enumerate(experts):
            parts, quantisation, values = SAMPLES[format_](rng, *weight.shape)
            tensors |= named(f"model.layers.0.{stem}.experts.{number}.{projection}", parts)
            weight.copy_(torch.tensor(values))
    config = reference.config.to_dict() | {"dtype": "float32"}
    save(tmp_path, tensors, quantisation, **config)
    model = mxir.transformers.from_pretrained(tmp_path, dtype=torch.float32)
    assert_agrees(model, reference)
    assert torch.allclose(experts_of(model).up.weight, matrices[1], 1e-3)
    model.save_pretrained(tmp_path / "saved")
    assert_agrees(mxir.transformers.from_pretrained(tmp_path / "saved"), reference)

    others = {x: y for x, y in tensors.items() if f"experts.2.{projections[1]}" not in x}
    with pytest.raises(mxir.Error, match="is quantised, but that of expert 2 is not"):
        mxir.transformers.from_pretrained(save(tmp_path, others, quantisation, **config))


def test_a_gguf_file_of_qwen3_moe(tmp_path):
    reference, q8_0 = dense_model("qwen3_moe", norm_topk_prob=True), gguf.GGMLQuantizationType.Q8_0
    names, module = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3MOE, 1), experts_of(reference)
    dense = {x: y.numpy() for x, y in reference.named_parameters() if "experts" not in x}
    tensors = {names.get_name(name, [".weight"]): x for name, x in dense.items()}
    matrices = *module.gate_up_proj.chunk(2, 1), module.down_proj
    for name, weight in zip(("gate", "up", "down"), matrices, strict=True):
        blocks = gguf.quantize(weight.numpy(), q8_0)
        tensors[f"blk.0.ffn_{name}_exps.weight"] = blocks, "Q8_0"
        weight.copy_(torch.from_numpy(gguf.dequantize(blocks, q8_0)))
    sizes = {"block_count": 1, "embedding_length": 64, "expert_feed_forward_length": 96}
    sizes |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 16}
    sizes |= {"expert_count": 5, "expert_used_count": 2, "rope.freq_base": 1e4}
    metadata = named("qwen3moe", sizes | {"attention.layer_norm_rms_epsilon": 1e-6})
    metadata |= {f"tokenizer.ggml.{name}_token_id": 1 for name in ("bos", "eos", "padding")}
    path = save_gguf(tmp_path / "a.gguf", tensors, "qwen3moe", metadata)
    assert_agrees(mxir.transformers.from_pretrained(path, dtype=torch.float32), reference)
    labels = [case.label for case in mixtures_of(mxir.read_weights(path), np.dtype("f4"))]
    assert labels[:2] == ["blk.0: experts for M=1", "blk.0: experts for M=4"]


def test_quantising_the_experts_of_a_model():
    model = copy.deepcopy(reference := dense_model("qwen3_moe"))
    mxir.transformers.replace_experts(model, "mxfp4")
    for weight in experts_of(reference).parameters():
        weight.copy_(torch.from_numpy(mxir.quantize(weight, "mxfp4").dequantize()))
    assert_agrees(model, reference)
    with pytest.raises(mxir.Error, match="quantised already"):
        mxir.transformers.replace_experts(model, "int4")
    with pytest.raises(mxir.Error, match="does not have the activation"):
        mxir.transformers.replace_experts(dense_model("mixtral", hidden_act="gelu"))


def test_a_dense_model_s_mlps_are_fused_unless_a_hook_needs_their_layers(launched):
    import mxir.torch

    model = dense_model("qwen3")
    assert mxir.transformers.fuse_mlps(model) == 0
    mxir.torch.replace_linears(model, "int4", filter=lambda _, name: "mlp" in name)
    reference = copy.deepcopy(model)
    assert mxir.transformers.fuse_mlps(model) == 1
    assert model.state_dict().keys() == reference.state_dict().keys()
    assert_agrees(model, reference)
    assert launched == ["gated_gemm", *["gemm"] * 4]
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda *_: None)
    assert_agrees(model, reference)
    assert launched[5:] == ["gemm"] * 6
