"""examples/generate.py on a real model, in the simulator."""

import runpy

import pytest
from support import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("compressed_tensors")

PROMPT, TOKENS = "Monday, Tuesday,", 5


@pytest.mark.slow
@pytest.mark.chooses_checks
def test_greedy_tokens_equal_pytorchs_on_the_dequantised_weights(tmp_path):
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
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        text = generate(folder, PROMPT, TOKENS)
    assert text == tokenizer.decode(expected)
    assert "Wednesday" in text

    calls = {x.key: x.count for x in profile.key_averages()}
    assert calls["mxir::attention"] == 30 * TOKENS
    assert calls["mxir::gemm_nbits"] + calls["mxir::gemm"] == (30 * 7 + 1) * TOKENS
    assert not calls.keys() & {"aten::linear", "aten::scaled_dot_product_attention"}
