"""Checkpoints of small random models, loaded into the real classes of transformers."""

import copy
import importlib.util
import io
import json
import shutil

import gguf
import numpy as np
import pytest
from checkpoints import SAMPLES, fp4_codes, named, save, save_gguf
from support import needs, relative_error

import mxir

pytestmark = [pytest.mark.slow, needs(importlib.util.find_spec("transformers"), "transformers")]
SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
UP = "model.layers.0.mlp.up_proj"


@pytest.fixture(autouse=True)
def _imported():
    """Only here, since they take seconds that every process would pay for collecting the tests."""
    global torch, transformers, from_pretrained, TOKENS
    import torch
    import transformers

    from mxir.transformers import from_pretrained

    torch.manual_seed(7)
    TOKENS = torch.tensor([[3, 9, 4, 20]])


def dense_model(kind="llama", **options):
    config = transformers.AutoConfig.for_model(kind, **SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.3 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return model


def checkpoint(folder, kind, endings=("_proj",), model=None):
    """Gives `model` with the weights that the checkpoint stands for."""
    model, rng = model or dense_model(attention_bias=True), np.random.default_rng(0)
    tensors = {name: x.numpy() for name, x in model.named_parameters()}
    for name, layer in model.named_modules():
        if name.endswith(endings):
            parts, config, values = SAMPLES[kind](rng, *layer.weight.shape)
            del tensors[f"{name}.weight"]
            tensors |= named(name, parts)
            layer.weight.copy_(torch.tensor(values))
    save(folder, tensors, config, **model.config.to_dict() | {"dtype": "float16"})
    return model


def assert_agrees(model, reference):
    with torch.no_grad():
        ours, theirs = (x(TOKENS)[0].float().numpy() for x in (model, reference))
    assert relative_error(ours, theirs) < 5e-3


def assert_same_state(a, b):
    first, second = a.state_dict(), b.state_dict()
    assert first.keys() == second.keys()
    for name, x in first.items():
        assert x.dtype == second[name].dtype and torch.equal(x.float(), second[name].float()), name


def assert_round_trips(model, folder, auto=None):
    model.save_pretrained(folder, max_shard_size=6000)
    saved = json.loads((folder / "config.json").read_text())
    assert saved["quantization_config"] == {"quant_method": "mxir"}
    for load in (from_pretrained, (auto or transformers.AutoModelForCausalLM).from_pretrained):
        loaded, report = load(folder, output_loading_info=True)
        assert not any(report.values())
        assert_same_state(loaded, model)
    return loaded


@pytest.mark.parametrize(
    "kind",
    [
        "gptq desc_act",
        "awq",
        "pack-quantized",
        "float-quantized channel",
        "block fp8",
        "nvfp4",
        "nf4",
    ],
)
def test_safetensors_load_and_round_trip(kind, tmp_path):
    reference = checkpoint(tmp_path, kind)
    model, weights = from_pretrained(tmp_path, device_map="auto"), mxir.read_weights(tmp_path)
    assert (type(model), model.dtype) == (type(reference), torch.float16)
    assert [name for name, x in model.named_parameters() if x.ndim > 1] == [
        "model.embed_tokens.weight",
        "lm_head.weight",
    ]
    assert_round_trips(model, tmp_path / "saved")
    saved = mxir.read_weights(tmp_path / "saved")
    assert sorted(saved) == sorted(weights)
    for name in weights.quantised:
        np.testing.assert_array_equal(saved[name].dequantize(), weights[name].dequantize())
    if kind in ("gptq desc_act", "float-quantized channel"):
        assert_agrees(model, reference)


@needs(importlib.util.find_spec("bitsandbytes"), "bitsandbytes")
def test_a_model_that_transformers_saved_with_bitsandbytes(tmp_path):
    from bitsandbytes.functional import dequantize_4bit

    (reference := dense_model()).save_pretrained(tmp_path / "dense")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    theirs = type(reference).from_pretrained(tmp_path / "dense", quantization_config=config)
    theirs.save_pretrained(tmp_path / "nf4")
    for name, x in theirs.named_parameters():
        if hasattr(x, "quant_state"):
            reference.get_parameter(name).copy_(dequantize_4bit(x.data, x.quant_state))
    assert_agrees(from_pretrained(tmp_path / "nf4", dtype=torch.float16), reference)


def gguf_file(path, kind="llama", is_tied=True, metadata=(), extra=(), **options):
    """The tensors have random values, so nothing here rearranges them."""
    model_type = {"gemma3": "gemma3_text"}.get(kind, kind)
    model = dense_model(model_type, tie_word_embeddings=is_tied)
    [architecture] = (x for x, name in gguf.MODEL_ARCH_NAMES.items() if name == kind)
    names, tensors = gguf.get_tensor_name_map(architecture, 1), {}
    for name, x in model.named_parameters():
        blocks = x.ndim > 1 and gguf.quantize(x.numpy(), gguf.GGMLQuantizationType.Q8_0)
        tensors[names.get_name(name, [".weight", ".bias"])] = (
            (blocks, "Q8_0") if x.ndim > 1 else x.numpy()
        )
    sizes = {"block_count": 1, "embedding_length": 64, "feed_forward_length": 64, "vocab_size": 64}
    sizes |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 16}
    sizes |= {"context_length": 1 << 17, "rope.freq_base": 5e5, **dict(metadata)}
    ids = {f"tokenizer.ggml.{name}_token_id": 1 for name in ("bos", "eos", "padding")}
    return save_gguf(path, tensors | dict(extra), kind, named(kind, sizes) | ids, **options)


def dequantised(path, model):
    """By transformers' own loader, which forgets Qwen3's size of a head."""
    config = transformers.AutoConfig.from_pretrained(path.parent, gguf_file=path.name)
    config.head_dim = 16
    return type(model).from_pretrained(path.parent, gguf_file=path.name, config=config)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "phi3", "gemma2", "gemma3"])
def test_gguf_agrees_with_transformers_dequantising_it(kind, tmp_path):
    path = gguf_file(tmp_path / "a.gguf", kind, is_tied=kind != "qwen2")
    model = from_pretrained(path, dtype=torch.float16)
    assert all(x.ndim == 1 for x in model.parameters())
    assert_agrees(model, dequantised(path, model))
    assert_round_trips(model, tmp_path / "saved")


def test_a_tied_quantised_embedding_is_kept_once(tmp_path):
    model = from_pretrained(gguf_file(tmp_path / "a.gguf"))
    logits, loaded = model(TOKENS).logits, assert_round_trips(model, tmp_path / "saved")
    assert not any(name.startswith("lm_head") for name in model.state_dict())
    torch.save(model, file := io.BytesIO())
    unpickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    empty = copy.deepcopy(model)
    empty.lm_head.to("meta")
    assert empty.model.embed_tokens.codes.is_meta
    empty.load_state_dict(model.state_dict(), assign=True)
    for twin in (loaded, unpickled, empty):
        twin.tie_weights()
        assert twin.lm_head.codes is twin.model.embed_tokens.codes
        assert torch.equal(twin(TOKENS).logits, logits)
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(TOKENS, use_cache=False).logits, logits)
    assert (
        model.generate(TOKENS, max_new_tokens=1, do_sample=False)[0, -1] == logits[0, -1].argmax()
    )


def test_transformers_can_reserve_a_gpus_memory_for_it(tmp_path, monkeypatch):
    from transformers import modeling_utils

    counts = []

    def count(*arguments):
        counts.extend(modeling_utils.get_total_byte_count(*arguments).values())

    monkeypatch.setattr(modeling_utils, "caching_allocator_warmup", count)
    model = from_pretrained(gguf_file(tmp_path / "a.gguf"), device_map="cpu")
    assert counts == [sum(x.nbytes for x in model.state_dict().values() if x.ndim > 1) + 3 * 128]


def test_a_sharded_gguf_file_whose_head_is_in_a_later_shard(tmp_path):
    whole = from_pretrained(gguf_file(tmp_path / "a.gguf", is_tied=False))
    torch.manual_seed(7)
    gguf_file(tmp_path / "b.gguf", is_tied=False, split_max_tensors=5)
    assert_same_state(from_pretrained(tmp_path, gguf_file="b-00002-of-00003.gguf"), whole)


def test_the_scaling_of_rope_comes_from_the_file(tmp_path):
    def frequencies(model):
        return model.model.rotary_emb.inv_freq

    plain = frequencies(dense_model(rope_parameters={"rope_theta": 5e5}))
    original = {"original_max_position_embeddings": 8192}
    llama_3 = {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    }
    for rope in (
        {"rope_type": "linear", "factor": 8.0},
        {"rope_type": "yarn", "factor": 16.0} | original,
        llama_3 | original,
    ):
        parameters = rope | {"rope_theta": 5e5}
        wanted = frequencies(
            dense_model(rope_parameters=parameters, max_position_embeddings=1 << 17)
        )
        fields = {
            "type": rope["rope_type"],
            "factor": rope["factor"],
            "original_context_length": 8192,
        }
        stored = {"metadata": named("rope.scaling", fields)}
        if rope["rope_type"] == "llama3":
            stored = {"extra": {"rope_freqs.weight": (plain / wanted).numpy()}}
        model = from_pretrained(gguf_file(tmp_path / "a.gguf", **stored))
        torch.testing.assert_close(frequencies(model), wanted, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": {"rope_freqs.weight": np.arange(1, 9, dtype="f4")}}, "not that of Llama 3"),
        (
            {"extra": {"blk.0.ffn_up_exps.weight": np.ones(3, "f4")}},
            "place for the tensor blk.0.ffn_up_exps",
        ),
        ({"extra": {"blk.1.ffn_norm.weight": np.ones(64, "f4")}}, "no place for model.layers.1"),
        (
            {"extra": {"output_norm.weight": np.ones(3, "f4")}},
            r"output_norm.weight has the shape \(3,\)",
        ),
        ({"metadata": {"block_count": 2}}, "no tensor for model.layers.1"),
        (
            {"metadata": {"feed_forward_length": 32}},
            r"weight has the shape \(64, 64\), but the model's",
        ),
        ({"kind": "olmo"}, "architecture 'olmo'"),
    ],
)
def test_a_gguf_file_that_does_not_fit_its_model(options, message, tmp_path):
    with pytest.raises(mxir.Error, match=message):
        from_pretrained(gguf_file(tmp_path / "a.gguf", **options))


def test_a_checkpoint_that_does_not_fit_its_configuration(tmp_path):
    checkpoint(tmp_path, "awq")
    with pytest.raises(mxir.Error, match=r"mlp\.\w+\.weight has the shape \(64, 64\), but .* 32"):
        from_pretrained(tmp_path, intermediate_size=32)
    with pytest.raises(mxir.Error, match=r"mlp\.\w+\.bias is missing"):
        from_pretrained(tmp_path, mlp_bias=True)
    with pytest.raises(mxir.Error, match="offloaded to disk"):
        from_pretrained(tmp_path, device_map={"": "disk"})


def test_experts_that_fit_no_layer_are_refused_by_name(tmp_path):
    config, rng = dense_model("mixtral").config.to_dict(), np.random.default_rng(0)
    parts, quantisation, _ = SAMPLES["awq"](rng, 64, 64)
    stem = "model.layers.0.block_sparse_moe.experts.0.w1"
    with pytest.raises(mxir.Error, match=r"experts.gate have the shape \(1, 64, 64\), but"):
        from_pretrained(save(tmp_path, named(stem, parts), quantisation, **config))
    parts = {"up_blocks": fp4_codes(rng, 2, 8, 2, 32)[0], "up_scales": np.ones((2, 8, 2), "u1")}
    with pytest.raises(mxir.Error, match="tensor up holds quantised experts"):
        from_pretrained(save(tmp_path, parts, {"quant_method": "mxfp4"}, **config))


def test_an_embedding_of_integers_in_a_base_model(tmp_path):
    reference = checkpoint(tmp_path, "pack-quantized", ("_proj", "embed_tokens", "lm_head"))
    model = from_pretrained(tmp_path, model_class=transformers.AutoModel, target="gfx1201")
    assert (model.embed_tokens.format, model.embed_tokens.target) == ("int4", "gfx1201")
    assert_agrees(model, reference.model)


def test_gpt_2s_conv1d_becomes_a_layer(tmp_path):
    config = transformers.GPT2Config(n_embd=64, n_inner=64, n_layer=1, n_head=2, vocab_size=64)
    reference = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    checkpoint(tmp_path, "pack-quantized", ("c_fc", "c_proj"), reference)
    for name, x in reference.named_parameters():
        if name.endswith(("c_fc.weight", "c_proj.weight")):
            x.copy_(x.T.clone())
    assert_agrees(from_pretrained(tmp_path), reference)


def test_layers_that_transformers_renames(tmp_path):
    sizes = {
        name: SIZES[name]
        for name in ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    }
    vision = transformers.CLIPVisionConfig(**sizes, image_size=8, patch_size=4)
    config = transformers.LlavaConfig(vision_config=vision, text_config=dense_model().config)
    original = transformers.LlavaForConditionalGeneration(config).half()
    mxir.torch.replace_linears(original, "int4")
    original.save_pretrained(tmp_path)
    assert f"language_model.{UP}.weight" in mxir.read_weights(tmp_path).quantised
    assert_same_state(model := from_pretrained(tmp_path), original)
    assert_round_trips(model, tmp_path / "saved", transformers.AutoModelForImageTextToText)


def test_codes_stay_fp8_in_a_module_that_t5_keeps_in_f32(tmp_path):
    config = transformers.T5Config(vocab_size=64, d_model=64, d_kv=16, d_ff=64, num_layers=1)
    original = transformers.T5ForConditionalGeneration(config).half()
    mxir.torch.replace_linears(original, "fp8")
    original.save_pretrained(tmp_path)
    assert_same_state(model := from_pretrained(tmp_path), original)
    assert_round_trips(model, tmp_path / "saved", transformers.AutoModelForSeq2SeqLM)


def test_a_model_that_mxir_quantised_comes_back(tmp_path):
    model = dense_model(tie_word_embeddings=True).half()
    mxir.torch.replace_linears(model, "int4", symmetric=False)
    model.generation_config.max_new_tokens = 5
    model.save_pretrained(tmp_path)
    assert_same_state(loaded := from_pretrained(tmp_path), model)
    assert loaded.generation_config.max_new_tokens == 5
    loaded.save_pretrained(tmp_path)  # over the files that it came from
    assert_same_state(from_pretrained(tmp_path), model)


def test_a_name_is_looked_up_in_the_cache_of_the_hub(tmp_path):
    repository = tmp_path / "models--owner--name"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    shutil.copy(path := gguf_file(tmp_path / "a.gguf"), snapshot)
    where = {"cache_dir": tmp_path, "local_files_only": True, "revision": "0" * 40}
    assert_same_state(
        from_pretrained("owner/name", gguf_file="a.gguf", **where), from_pretrained(path)
    )
    with pytest.raises(
        mxir.Error, match="owner/gone is no file or folder, and cannot be downloaded"
    ):
        from_pretrained("owner/gone", **where)


@needs(importlib.util.find_spec("peft"), "peft")
def test_lora_trains_over_a_checkpoint(tmp_path):
    import peft

    checkpoint(tmp_path, "pack-quantized", ("up_proj",))
    model = peft.get_peft_model(
        from_pretrained(tmp_path), peft.LoraConfig(target_modules=["up_proj"])
    )
    model(TOKENS, labels=TOKENS).loss.backward()
    assert model.get_submodule(f"base_model.model.{UP}.lora_B.default").weight.grad.any()
