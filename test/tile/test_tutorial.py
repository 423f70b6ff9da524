"""docs/kernels.md on every family, and beside its twins in Triton."""

import ast
import importlib.util
import io
import re
import runpy
import tokenize

import numpy as np
import pytest
from support import ROOT, needs, poisoned, relative_error
from tile_runs import on_every_family

import mxir

PAGE = (ROOT / "docs/kernels.md").read_text("utf-8")
PROGRAM = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))
TWINS = ROOT / "test/helpers/triton_twins.py"
KERNELS = ["softmax", "gemm", "attention", "grouped_gemm"]


def lines_and_tokens(program, name):
    [function] = [x for x in ast.parse(program).body if getattr(x, "name", None) == name]
    lines = program.splitlines()[function.decorator_list[0].lineno - 1 : function.end_lineno]
    assert max(map(len, lines)) <= 100
    tokens = tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline)
    code = [x for x in tokens if x.string.strip() and x.type != tokenize.COMMENT]
    return len({x.start[0] for x in code}), len(code)


@pytest.mark.parametrize("name", KERNELS)
def test_no_kernel_is_longer_than_its_twin(name):
    ours, twin = lines_and_tokens(PROGRAM, name), lines_and_tokens(TWINS.read_text("utf-8"), name)
    assert ours[0] <= twin[0] and ours[1] <= twin[1]
    assert f"| `{name}` | {ours[0]} | {twin[0]} | {ours[1]} | {twin[1]} |" in PAGE


@pytest.mark.slow
@on_every_family
def test_the_page_runs_on(chip, monkeypatch, capsys):
    compile_ = mxir.compile
    monkeypatch.setattr(mxir, "compile", lambda x, **given: compile_(x, **given | {"target": chip}))
    exec(re.sub(r"assert kernel\.report.*", "", PROGRAM), {})
    shown = re.search(r"```\n(inspect.py.*?)```", PAGE, re.S)[1]
    assert re.sub(r"\S+:1: ", "", capsys.readouterr().out) == re.sub(r"\S+:1: ", "", shown)


@pytest.mark.slow
@needs(all(map(importlib.util.find_spec, ("triton", "torch"))), "Triton and PyTorch")
def test_the_twins_compute_the_same(rng, monkeypatch, tmp_path):
    import torch

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    twins = runpy.run_path(str(TWINS))

    def launch(name, grid, *arguments):
        tensors = (torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments)
        with mxir.triton.simulate("gfx1201"):
            twins[name][grid](*tensors)

    def halves(*shape):
        return rng.standard_normal(shape).astype("float16")

    x, y = halves(20, 150).astype("float32"), poisoned((20, 150), "float32")
    launch("softmax", (3,), x, y, 20, 150, 150, 150)
    assert relative_error(y, np.exp(x) / np.exp(x).sum(1, keepdims=True)) < 1e-6

    a, b, d = halves(300, 136), halves(136, 72), poisoned((300, 72), "float16")
    launch("gemm", (2, 1), a, b, d, 300, 72, 136, 136, 72, 72)
    assert relative_error(d, a.astype(float) @ b) < 1e-3

    q, k, v, o = halves(4, 2, 100, 64)
    launch("attention", (2, 2), q, k, v, o, float(np.log2(np.e) / 8), 100, 6400, 64)
    weights = np.tril(np.exp(q.astype(float) @ k.mT / 8))
    assert relative_error(o, weights @ v / weights.sum(-1, keepdims=True)) < 1e-3

    x, w, y = halves(150, 72), halves(4, 72, 80), poisoned((150, 80), "float16")
    chosen = rng.choice([0, 1, 1, 3], 150)
    order, ends = np.argsort(chosen).astype("int32"), np.bincount(chosen).cumsum(dtype="int32")
    launch("grouped_gemm", (4, 2), x, w, order, ends, y, 80, 72, 72, 72 * 80, 80, 80)
    assert relative_error(y, np.einsum("tk,tkn->tn", x.astype(float), w[chosen])) < 1e-3
