"""Quantise SmolLM2-135M with other people's tools, run it on mxir's kernels, and compare logits.

    python examples/smollm2.py [Q4_K_M | W4A16 | FP8_DYNAMIC] [float16 | float32]

It needs `pip install '.[transformers]'`, and downloads 270 MB. Q4_K_M needs llama.cpp's
`llama-quantize` on the PATH, and the others `pip install compressed-tensors`. It uses an AMD GPU if
PyTorch has one, and else the simulator.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import mxir.transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Monday, Tuesday, Wednesday,"
DEVICE = "cuda" if torch.version.hip and torch.cuda.is_available() else "cpu"


def write_gguf(model, tokenizer, path):
    """In f16, as llama.cpp's convert_hf_to_gguf.py would. Its packages lack that script."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring rows together
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        weight = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(name, [".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise_with_llama_cpp(model, tokenizer, kind, folder):
    """The checkpoint, and a model with its weights as the gguf package dequantises them."""
    path = folder / f"{kind}.gguf"
    write_gguf(model, tokenizer, folder / "F16.gguf")
    command = ["llama-quantize", folder / "F16.gguf", path, kind]
    subprocess.run(command, check=True, capture_output=True)
    return path, AutoModelForCausalLM.from_pretrained(folder, gguf_file=path.name, dtype="float32")


def quantise_with_compressed_tensors(model, kind, folder):
    """The checkpoint, and the model with its weights as that library dequantises them."""
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = quantization.preset_name_to_scheme(kind, ["Linear"])
    if scheme.weights.group_size:
        scheme.weights.group_size = 64  # 128 does not divide the model's width of 576
    config = quantization.QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            groups = layer.weight.unflatten(1, (layer.weight_scale.shape[1], -1))
            scales, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)
            layer.weight_scale.copy_(scales)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    model.apply(quantization.disable_quantization)  # of activations
    return folder, model


@torch.no_grad()
def main(kind="Q4_K_M", dtype="float16"):
    is_gguf = kind.startswith(("Q", "IQ"))
    if is_gguf and not shutil.which("llama-quantize"):
        sys.exit("llama-quantize is not on the PATH; conda-forge has it in the package llama.cpp")
    try:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        original = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    except OSError as error:
        print(f"skipped: cannot download {MODEL}: {error}")
        return
    tokens = tokenizer(PROMPT, return_tensors="pt").input_ids
    with tempfile.TemporaryDirectory() as folder:
        if is_gguf:
            path, reference = quantise_with_llama_cpp(original, tokenizer, kind, Path(folder))
        else:
            path, reference = quantise_with_compressed_tensors(original, kind, Path(folder))
        model = mxir.transformers.from_pretrained(path, dtype=dtype, device_map=DEVICE)
        ours, theirs = model(tokens.to(DEVICE)).logits[0].cpu(), reference(tokens).logits[0]

    ours, theirs = ours.double(), theirs.double()
    cosine = torch.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0)
    worst = torch.cosine_similarity(ours, theirs, dim=-1).min()
    print(f"{kind}: {model.get_memory_footprint() / 1e6:.0f} MB of weights")
    print(PROMPT + tokenizer.decode(ours[-1].argmax()))
    print(f"the logits have a cosine of {cosine:.6f}, and the worst token's {worst:.6f}")
    assert cosine >= 0.9999
    print("agrees with PyTorch")


if __name__ == "__main__":
    main(*sys.argv[1:])
