"""examples/generate.py on a real model, in the simulator."""

import pkgutil
import runpy
from collections import Counter

import pytest
from support import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("compressed_tensors")

PROMPT, TOKENS = "Monday, Tuesday,", 3


def counted(function, calls):
    return lambda *x, **named: (calls.append(function.__name__), function(*x, **named))[1]


@pytest.mark.slow
@pytest.mark.chooses_checks
def test_greedy_tokens_equal_pytorchs_on_the_dequantised_weights(tmp_path, monkeypatch):
    smollm2 = runpy.run_path(str(ROOT / "examples/smollm2.py"))
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2["MODEL"])
        model = transformers.AutoModelForCausalLM.from_pretrained(smollm2["MODEL"], dtype="float32")
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    with torch.no_grad():
        folder, reference = smollm2["quantise_with_compressed_tensors"](model, "W4A16", tmp_path)
    tokenizer.save_pretrained(folder)
    inputs = tokenizer(PROMPT, return_tensors="pt")
    expected = reference.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0]

    generate = runpy.run_path(str(ROOT / "examples/generate.py"))["generate"]
    calls = []
    for name in ("mxir.ops.gemm.plans.gemm", "mxir.ops.attention.plans.attention"):
        monkeypatch.setattr(name, counted(pkgutil.resolve_name(name), calls))
    for name in ("linear", "scaled_dot_product_attention"):
        monkeypatch.setattr(torch.nn.functional, name, None)
    assert generate(folder, PROMPT, TOKENS) == tokenizer.decode(expected)
    assert "Wednesday" in tokenizer.decode(expected)
    assert Counter(calls) == {"attention": 30 * TOKENS, "gemm": (30 * 7 + 1) * TOKENS}
