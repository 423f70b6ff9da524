"""Attention in an export: from Python, through `mxir.use_export`, from C and from a checkpoint."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import without_compiler
from exports import export, manifest_of
from support import HIP_HEADERS, needs, relative_error

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.formats.checkpoints.weights import Weights
from mxir.frontends.model_attention import attentions_of
from mxir.ops.attention import exporting
from mxir.ops.attention.cases import Stated
from mxir.ops.attention.reference import reference
from mxir.ops.attention.specs import specs_for

NAME = "attention_f16_d16_causal_lengths"
DECODING = Stated(2, 4, 2, 1, 300, 16, 16, causal=True, lengths=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "_PROBED", {"batch": [2], "queries": [1, 64], "keys": [64, 512]})
        line = "--attention 2 4/2 1 300 16 --causal --lengths -j1"
        return export(tmp_path_factory.mktemp("attention") / "kernels", *line.split())


def arguments(operands):
    return (operands.q, operands.k, operands.v), {"causal": True, "lengths": operands.lengths}


@pytest.mark.slow
def test_other_sizes_and_layouts_run_and_nothing_is_compiled(folder, monkeypatch, caplog):
    variants = manifest_of(folder)["attentions"][NAME]["variants"]["gfx1201"]
    assert all(x["checked"] for x in variants)
    monkeypatch.setattr("mxir.runtime.in_use.chosen", None)
    monkeypatch.setattr("mxir.ops.attention.plans.AttentionPlan", None)
    mxir.use_export(folder)
    others = replace(DECODING, queries=70, keys=45), replace(DECODING, batch=3, heads=6, queries=2)
    for operands in (x.random() for x in (DECODING, *others)):
        arrays, options = arguments(operands)
        for attend in (mxir.attention, mxir.load(folder)):
            assert relative_error(attend(*arrays, **options), reference(operands)) < 1e-3
    assert "general" not in caplog.text

    (q, k, v), options = arguments(operands)
    got = mxir.attention(q, np.asfortranarray(k), v, **options)
    assert relative_error(got, reference(operands)) < 1e-3
    assert "slow, general kernel" in caplog.text
    with pytest.raises(mxir.Error, match=r"no attention for float16 .* takes None as window"):
        mxir.attention(q, k, v, **options, window=4)
    with pytest.raises(mxir.Error, match="takes Dv 16, not 8"):
        mxir.attention(q, k, v[..., :8], **options)
    with pytest.raises(mxir.Error, match=r"lengths\[0\] is 301"):
        mxir.load(folder)(q, k, v, causal=True, lengths=options["lengths"] + 1)


@pytest.mark.slow
def test_a_captured_graph_follows_the_lengths_with_no_compiler(folder, tmp_path):
    operands = DECODING.random()
    np.savez(tmp_path / "given.npz", **operands.arrays())
    script = f"""
import mxir, numpy as np
q, k, v, lengths, out = map(hip.array, np.load({str(tmp_path / "given.npz")!r}).values())
attend, stream = mxir.load({str(folder)!r}), hip.stream()
workspace = hip.array(np.empty(1 << 16, "u1"))
options = dict(causal=True, lengths=lengths, out=out, workspace=workspace, stream=stream)
attend(q, k, v, **options)
with hip.captures.of(stream) as graph:
    attend(q, k, v, **options)
memory = hip._holding(lengths.address)
memory.contents[lengths.address - memory.begin :][:8] = np.array([7, 290], "i4").view("u1")
hip.replay(graph)
np.save({str(tmp_path / "out.npy")!r}, out.get())
"""
    without_compiler.run(script, folder, "gfx1201")
    expected = reference(replace(operands, lengths=np.array([7, 290])))
    assert relative_error(np.load(tmp_path / "out.npy"), expected) < 1e-3


@pytest.mark.slow
@needs(HIP_HEADERS and shutil.which("cc"), "a C compiler and HIP's headers")
def test_the_c_chooses_launches_and_is_right(folder, hip, tmp_path):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-ftrapv", "-shared", "-fPIC"]
    inputs = ["-isystem", HIP_HEADERS, folder / "mxir.c", hip.library]
    subprocess.run(["cc", *strict, *inputs, "-o", tmp_path / "kernels.so"], check=True)
    library, kernels = ctypes.CDLL(str(tmp_path / "kernels.so")), ctypes.c_void_p()
    assert library.mxir_open(ctypes.byref(kernels), bytes(folder)) == 0
    for x in (DECODING, replace(DECODING, queries=70, keys=45)):
        operands, numbers = x.random(), [x.batch, x.heads, x.kv_heads, x.queries, x.keys, x.d, x.dv]
        copies = [hip.array(array) for array in operands.arrays().values()]
        for array, copy in zip(operands.arrays().values(), copies, strict=True):
            numbers += [copy.address, *(step // array.itemsize for step in array.strides)]
        problem, choice = (ctypes.c_int64 * len(numbers))(*numbers), (ctypes.c_size_t * 2)()
        assert library[f"mxir_{NAME}_choose"](kernels, problem, choice) == 0
        workspace = hip.array(np.full(choice[0], 255, np.uint8))
        rest = ctypes.c_void_p(workspace.address), ctypes.c_size_t(choice[0]), None
        assert library[f"mxir_{NAME}"](kernels, problem, ctypes.c_float(0.25), *rest) == 0
        assert relative_error(copies[-1].get(), reference(operands)) < 1e-3
    assert library.mxir_close(kernels) == 0


def test_every_size_lies_in_one_box_and_a_probed_one_has_its_default_kernels(monkeypatch):
    probed = {"batch": [1, 64], "queries": [1, 16, 256], "keys": [64, 4096]}
    monkeypatch.setattr(exporting, "_PROBED", probed)
    stated, target = Stated(1, 32, 8, 1, 64, 128, 128), TARGETS["gfx1100"]
    candidates = list(exporting._candidates([stated.case(takes_any_lengths=True)], target))
    for sizes in [(1, 1, 64), (64, 1, 4096), (1, 16, 4096), (64, 256, 64), (999, 2**20, 2**29)]:
        point = {name: [size, size] for name, size in zip(probed, sizes, strict=True)}
        [found] = [x for x in candidates for box in x.boxes if exporting._holds(box, box | point)]
        if sizes[0] < 999:
            operands = replace(stated, **dict(zip(probed, sizes, strict=True))).operands()
            assert found.schedule == specs_for(operands, target)[0].schedule.summary()


def kinds_of(metadata, names=()):
    weights = Weights(None, dict.fromkeys(names), json.loads(json.dumps(metadata)), "float16")
    return [str(x).removeprefix("f16 attention 1 ") for x in attentions_of(weights, "f16")]


def test_a_configuration_gives_the_heads_and_what_the_model_does_with_them():
    llama = {"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 576}
    plain = "9/3 1x1024 D=64, causal"
    three = [plain, f"{plain}, lengths", f"{plain}, padding mask, lengths"]
    assert kinds_of(llama) == kinds_of({"text_config": llama}) == three
    assert kinds_of(llama | {"sliding_window": 99, "use_sliding_window": False}) == three
    assert f"{plain}, window 99, sinks, lengths" in kinds_of(
        llama | {"sliding_window": 99}, ["a.sinks"]
    )
    assert "9/3 1x1024 D=64, bool mask" in kinds_of(llama | {"architectures": ["BertModel"]})
    latent = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "head_dim": 64}
    assert kinds_of(llama | latent)[0] == "9 1x1024 D=192/128, causal"
    gguf = {"attention.head_count": 8, "attention.key_length": 256, "attn_logit_softcapping": 50.0}
    gguf = {f"gemma2.{name}": x for name, x in gguf.items()} | {"general.architecture": "gemma2"}
    assert kinds_of(gguf)[0] == "8 1x1024 D=256, causal, soft cap 50.0"
    assert kinds_of({"n_head": 12, "n_embd": 768})[0] == "12 1x1024 D=64, causal"
    assert kinds_of({}) == []
