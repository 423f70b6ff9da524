"""`mxir bench --attention`, `--experts` and `--model`. PyTorch's part runs on the CPU, in no graph."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import graph_stand_ins  # noqa: F401
import numpy as np
import pytest

from mxir.bench import ops, read, suites, timing, torch_calls
from mxir.bench.attention import Attention, operands_and_check
from mxir.bench.llama_shapes import Llama
from mxir.bench.problem import Trial
from mxir.tools.cli import main

TINY = Llama("Tiny", 2, 128, 128, heads=8, kv_heads=4, vocabulary=256, capacity=40)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_CALLS", 2)
    monkeypatch.setattr(timing, "REPLAYS", 1)
    monkeypatch.setattr("mxir.bench.running.READS", read.READS[:1])

    def call(line):
        status, path = main(["bench", "-j1", *line.split()]), Path("mxir-bench.json")
        return status, path.exists() and json.loads(path.read_text())

    return call


@pytest.fixture
def torch_on_the_cpu(cuda, monkeypatch):
    torch = pytest.importorskip("torch")

    def stream_trial(setting, call, *checking):
        def capture(queue):  # the stand-in's clock counts launches
            return contextlib.nullcontext(lambda: (queue(), cuda.launches.append(None)))

        return Trial(call, capture, *checking)

    def convert(codes, inner_tiles):
        unpacked = torch.stack([codes >> 4, codes & 15], -1).flatten(1)
        return torch._convert_weight_to_int4pack_for_cpu(unpacked.int(), inner_tiles)

    monkeypatch.setattr(torch_calls, "is_usable", lambda gpu: True)
    monkeypatch.setattr(torch_calls, "device_of", lambda setting: "cpu")
    monkeypatch.setattr(torch_calls, "stream_trial", stream_trial)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch, "_convert_weight_to_int4pack", convert)
    monkeypatch.setattr(torch, "_weight_int4pack_mm", torch._weight_int4pack_mm_for_cpu)


def outcomes(row):
    return {name: x["failure"] for name, x in (row["peers"] | {"mxir": row["mxir"]}).items()}


@pytest.mark.slow
def test_a_saved_suite_of_attention_runs_beside_pytorchs(bench, torch_on_the_cpu, monkeypatch):
    problems = [Attention(2, 4, 2, 1, 300, 16), Attention(1, 2, 1, 20, 37, 16, causal=True)]
    monkeypatch.setattr(suites, "ATTENTION", problems)
    assert bench("--attention --target sm_90 --save suite")[0] == 0
    monkeypatch.setattr("mxir.ops.attention.kernels._compile_once", None)
    status, report = bench("--from suite")
    decoding, prefill = report["rows"]
    assert (status, decoding["label"]) == (0, "bf16 attention 2 4/2 1x300 D=16")
    assert outcomes(prefill) == {"mxir": None, "SDPA, FlashAttention": None}
    assert outcomes(decoding) == outcomes(prefill) | {"read": None}
    [mean] = report["means"]
    assert mean["speed_over"]["SDPA, FlashAttention"]["shapes"] == 2


def test_a_result_that_misses_one_key_fails():
    problem = Attention(1, 2, 1, 5, 400, 16, causal=True, dtype="f16")
    (q, k, v), check = operands_and_check(problem)

    def result(offset):
        weights = np.tril(np.exp(q.astype(float) @ k[0, 0].astype(float).T / 4), offset)
        return (weights @ v.astype(float) / weights.sum(-1, keepdims=True)).astype("f2")

    assert check(result(395)).is_right
    assert not check(result(394)).is_right


@pytest.mark.slow
def test_the_model_runs_from_an_export_beside_pytorchs(
    bench, torch_on_the_cpu, monkeypatch, caplog
):
    monkeypatch.setattr(suites, "MODEL", [replace(suites.MODEL[1], model=TINY, batch=2, cached=30)])
    assert bench("--model --target sm_90 --save suite")[0] == 0
    monkeypatch.setattr("mxir.ops.gemm.plans.Plan", None)
    monkeypatch.setattr("mxir.ops.experts.plans.ExpertsPlan", None)
    monkeypatch.setattr("mxir.ops.attention.plans.AttentionPlan", None)
    status, report = bench("--from suite")
    for row in report["rows"]:
        assert outcomes(row) == dict.fromkeys(
            ["mxir", "mxir, unfused", "PyTorch, bf16", "PyTorch, int4"]
        )
        assert 1e-3 < row["mxir"]["error"] < 3e-2
    assert (status, [row["m"] for row in report["rows"]]) == (0, [2])
    assert not caplog.text  # no call found only a general kernel, or those of other sizes

    monkeypatch.setattr("mxir.attention", lambda *arrays, out, **options: out.zero_())
    status, report = bench("--from suite --no-torch --only M=2")
    assert (status, outcomes(report["rows"][0])) == (1, {"mxir": "differs from the reference"})


@pytest.mark.slow
def test_experts_beside_the_plain_gemm_and_pytorch(bench, torch_on_the_cpu, monkeypatch):
    monkeypatch.setattr(suites, "GPT_OSS", replace(suites.GPT_OSS, count=4, top=2, size=64))
    monkeypatch.setattr(suites, "EXPERT_TOKENS", (1, 9))
    monkeypatch.setitem(ops.OPS, "gemm", ops.OPS["gemm"]._replace(torch_peers=lambda _: []))
    status, report = bench("--experts")
    assert status == 0
    peers = dict.fromkeys(["torch._grouped_mm", "bf16 x mxfp4/32", "mxir"])
    assert [outcomes(row) for row in report["rows"][:2]] == [peers | {"read": None}, peers]
    assert [row["counts"]["launches"] for row in report["rows"][3::2]] == [2, 4]
