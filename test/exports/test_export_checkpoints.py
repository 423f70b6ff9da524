"""`mxir export` of a checkpoint, and running its layers from that."""

import argparse
import importlib.util

import numpy as np
import pytest
import without_compiler
from checkpoints import SAMPLES, gptq, named, save, save_gguf
from exports import export, manifest_of
from support import exact, needs, random, relative_error

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.ops.gemm import exporting, selection
from mxir.ops.gemm.problem import describe
from mxir.runtime import in_use
from mxir.tools import cli, problems

pytest.importorskip("gguf")
pytest.importorskip("safetensors")


def cases_of(*words):
    problems.add_problem_arguments(parser := argparse.ArgumentParser())
    parser.set_defaults(target=None, takes_every_m=True)
    return problems.read_problems(parser.parse_args(map(str, words)))


@pytest.fixture
def model(rng, tmp_path):
    """Two layers that are alike, one with a bias, one of another size, and a dense head."""
    tensors = {"head.weight": random(rng, (40, 64), "f4"), "norm.weight": random(rng, 64, "f2")}
    for name, n in (("q", 32), ("k", 32), ("v", 32), ("up", 64)):
        tensors |= named(name, (sample := gptq(rng, n, 64)).parts)
    tensors["v.bias"] = random(rng, 32, "f2")
    return save(tmp_path / "model", tensors, sample.config, dtype="bfloat16")


@pytest.fixture
def gguf_file(rng, tmp_path):
    from gguf_blocks import random_blocks

    tensors = {
        "token_embd.weight": (random_blocks(rng, "Q6_K", 50, 256), "Q6_K"),
        "blk.0.ffn_up.weight": (random_blocks(rng, "Q4_K", 32, 256), "Q4_K"),
        "blk.0.ffn_up_exps.weight": (random_blocks(rng, "Q4_K", 3, 32, 256), "Q4_K"),
        "output_norm.weight": random(rng, 256, "f4"),
    }
    return save_gguf(tmp_path / "model.gguf", tensors)


def summary(case):
    x = case.operands
    return x.n, x.a.dtype.name, x.formats["b"].name if x.formats else x.b.dtype.name, case.count


def test_layers_that_are_alike_are_one_problem(model):
    cases = cases_of(model, "-m", 1)
    assert sorted((*summary(x), x.operands.bias is not None) for x in cases) == [
        (32, "bfloat16", "int4", 1, True),
        (32, "bfloat16", "int4", 2, False),
        (40, "bfloat16", "bfloat16", 1, False),
        (64, "bfloat16", "int4", 1, False),
    ]


def test_options_choose_the_activations_the_order_and_what_floats_become(model):
    options = ["-m", 1, "--type", "f16", "--weights", "int8", "--repack"]
    cases = cases_of(model / "model.safetensors", *options)
    assert {summary(x)[:3] for x in cases} == {
        (n, "float16", name) for n, name in ((32, "int4"), (40, "int8"), (64, "int4"))
    }
    assert all(x.operands.formats["b"].order.label == "repacked" for x in cases)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_kernels_are_those_of_the_tensor_that_is_read(name, rng, tmp_path):
    sample, target = SAMPLES[name](rng, 32, 96), TARGETS["gfx1201"]
    folder = save(tmp_path, named("layer", sample.parts), sample.config)
    [case] = cases_of(folder, "-m", 3)
    weight = mxir.read_weights(folder)["layer.weight"]._converted(np.array)
    arguments = np.ones((3, 96), "f2"), weight.T, None, 1, None, None, None, case.operands.options
    operands = problems.gather_operands(*arguments, allocate=False)
    assert describe(case.operands, target) == describe(operands, target)


def test_a_gguf_file_has_its_experts_and_its_embedding(gguf_file):
    head, lookup, up = cases_of(gguf_file, "-m", 1)
    assert (summary(head), summary(up)) == ((50, "float16", "q6_k", 1), (32, "float16", "q4_k", 2))
    selections = selection.selections_for([head, lookup], TARGETS["gfx1201"])
    assert {"batch": [1, 1], "m": [256, 256], "n": [1, 2**31 - 1], "k": [256, 256]} in [
        box for x in selections for box in x.boxes
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.gguf", "cannot read missing.gguf"),
        ("empty", "empty has no .safetensors or .gguf file"),
        ("model --layout rr", "--layout goes with sizes"),
        ("model --block-size 64", "go with --weights"),
        ("model --type i8", "float16"),
        ("cut.safetensors", "cut.safetensors"),
    ],
)
def test_bad_input(arguments, message, model, monkeypatch, capsys):
    monkeypatch.chdir(model.parent)
    (model.parent / "empty").mkdir()
    (model.parent / "cut.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-9])
    try:
        status = cli.main(["export", *arguments.split(), "-o", "out"])
    except SystemExit as exit:
        status = exit.code
    assert (status in (1, 2), message in capsys.readouterr().err) == (True, True)
    assert not (model.parent / "out").exists()


@pytest.mark.slow
def test_every_layer_runs_at_any_m_on_the_kernels_of_its_own(gguf_file, rng, caplog, monkeypatch):
    folder = export(gguf_file.with_name("kernels"), gguf_file, "--target", "gfx11-generic")
    kernels = manifest_of(folder)["kernels"].values()
    assert len({(folder / x["code"]).read_bytes() for x in kernels}) == len(kernels)
    monkeypatch.setattr(in_use, "chosen", None)
    monkeypatch.setattr("mxir.ops.gemm.plans.Plan", None)
    mxir.use_export(folder)
    weights = mxir.read_weights(gguf_file)
    table, up, experts = (weights[name] for name in weights.quantised)
    calls = [(random(rng, (m, 256), "f2"), w) for m in (1, 5, 70) for w in (table, up, experts[2])]
    calls += [(np.eye(256, dtype="f2"), mxir.GgufTensor(table.data[:n], "Q6_K")) for n in (1, 3, 8)]
    for x, w in calls:
        y = mxir.gemm(x, w.T, target="gfx1151")
        assert relative_error(y, exact(x) @ w.dequantize().T) < 2e-3
    assert not caplog.text


MODEL = """
import numpy as np, pytest, torch, mxir.transformers
mxir.runtime.calls.Call.may_copy = True  # CPU tensors stand for the GPU's
model = mxir.transformers.from_pretrained({folder!r})
with torch.no_grad():
    prompt = model(torch.tensor([[3, 9, 4]]))
    token = model(torch.tensor([[20]]), past_key_values=prompt.past_key_values)
np.save({result!r}, torch.cat([prompt.logits, token.logits], 1).numpy())
assert len(hip.launches) >= 14 and not hip.refusals
with pytest.raises(mxir.Error, match="no GEMM for 1x64x64 of float32 x u"):
    model.model.layers[0].mlp.up_proj(torch.ones(1, 64))
"""


@needs(importlib.util.find_spec("transformers"), "transformers")
@pytest.mark.slow
def test_a_model_runs_where_no_compiler_is_installed(rng, tmp_path):
    import torch
    import transformers

    torch.manual_seed(7)
    sizes = dict.fromkeys(("vocab_size", "hidden_size", "intermediate_size"), 64)
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=4, initializer_range=0.2
    )
    dense = transformers.LlamaForCausalLM(config).requires_grad_(False)
    tensors = {name: x.numpy() for name, x in dense.named_parameters() if "_proj" not in name}
    for name, layer in dense.named_modules():
        if name.endswith("_proj"):
            tensors |= named(name, (sample := gptq(rng, 64, 64)).parts)
            layer.weight.copy_(torch.tensor(sample.values))
    fields = config.to_dict() | {"dtype": "float16"}
    folder, result = save(tmp_path / "model", tensors, sample.config, **fields), tmp_path / "y.npy"

    kernels = export(
        tmp_path / "kernels", folder, "--target", "gfx12-generic", "--no-check", "--no-attention"
    )
    script = MODEL.format(folder=str(folder), result=str(result))
    assert "mxir:" not in without_compiler.run(script, kernels, "gfx1200").stderr
    expected = dense(torch.tensor([[3, 9, 4, 20]])).logits.numpy()
    assert relative_error(np.load(result), expected) < 5e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    ["gguf_mxfp4 --repack", "nf4", "int4 --desc-act", "fp8 --block-size 16x128 --quantize-a fp8"],
)
def test_the_general_kernel_of_a_format_agrees_with_numpy(options):
    [case], target = cases_of(3, 32, 256, "--weights", *options.split()), TARGETS["gfx1100"]
    general = selection.general_selection(case.operands, target)
    assert exporting._check(general, target, mxir.Simulator())["tiles"]
