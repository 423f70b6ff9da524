"""attn_implementation="mxir", against transformers' eager attention in f32."""

import copy

import numpy as np
import pytest
from exports import export
from support import relative_error

import mxir

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("mxir.transformers")
pytestmark = pytest.mark.slow

SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
TOKENS = torch.randint(3, 64, (2, 12), generator=torch.Generator().manual_seed(0))
PADDED = torch.arange(12) >= torch.tensor([[0], [3]])
EXTRAS = {
    "Llama": {},
    "Gemma2": {"sliding_window": 5, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
    "GptOss": {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 2},
}


def models(config, auto=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    ours = auto.from_config(config, attn_implementation="mxir").half().eval().requires_grad_(False)
    theirs = auto.from_config(copy.deepcopy(config), attn_implementation="eager").eval()
    for name, weight in ours.named_parameters():
        if name.endswith("sinks"):
            weight.normal_(1)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs.requires_grad_(False)


def decoders(name):
    options = SIZES | HEADS | EXTRAS[name] | {"initializer_range": 0.15, "pad_token_id": 0}
    return models(getattr(transformers, f"{name}Config")(**options))


def logits_in_steps(model, cache, padding, steps=(4, 1, 3, 1, 1, 2)):
    """A prompt, single tokens, and chunks that follow cached tokens."""
    ends = np.cumsum(steps)
    return torch.cat(
        [
            model(TOKENS[:, end - n : end], padding[:, :end], cache=cache).logits
            for n, end in zip(steps, ends, strict=True)
        ],
        1,
    )


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("name", EXTRAS)
def test_each_cache_gives_the_logits_of_one_eager_pass(name, is_static, is_padded):
    ours, theirs = decoders(name)
    padding = PADDED | (not is_padded)
    cache = transformers.DynamicCache(config=ours.config)
    cache = transformers.StaticCache(ours.config, max_cache_len=40) if is_static else cache
    got, expected = logits_in_steps(ours, cache, padding), theirs(TOKENS, padding).logits
    assert relative_error(got[padding].numpy(), expected[padding].numpy()) < 6e-3


def test_generate_hands_on_the_lengths_of_a_static_cache(monkeypatch):
    (ours, theirs), seen = decoders("Llama"), []
    attention = mxir.ops.attention.plans.attention

    def watched(*arrays, **options):
        seen.append((options["lengths"].tolist(), options["mask"].shape))
        return attention(*arrays, **options)

    monkeypatch.setattr("mxir.ops.attention.plans.attention", watched)
    options = {"attention_mask": PADDED, "max_new_tokens": 3, "do_sample": False}
    got = ours.generate(TOKENS, **options, cache_implementation="static")
    assert torch.equal(got, theirs.generate(TOKENS, **options))
    assert [lengths for lengths, _ in seen[::2]] == [[12, 12], [13, 13], [14, 14]]
    assert {shape[:3] for _, shape in seen} == {(2, 1, 1)}


def test_one_traced_graph_follows_the_length_of_a_static_cache():
    """It has no break and is traced once, so nothing in it reads the length on the host."""
    (ours, theirs), graphs = decoders("Llama"), []
    cache = transformers.StaticCache(ours.config, max_cache_len=40)
    ours(TOKENS[:, :9], cache=cache)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    step = torch.compile(ours.forward, backend=backend, fullgraph=True)
    got = torch.cat([step(TOKENS[:, [i]], cache=cache).logits for i in (9, 10, 11)], 1)
    assert relative_error(got.numpy(), theirs(TOKENS).logits[:, 9:].numpy()) < 6e-3
    [graph] = graphs
    calls = [x for x in graph.graph.nodes if "mxir.attention" in str(x.target)]
    assert [x.kwargs["lengths"] is not None and x.args[3] is None for x in calls] == [True, True]


def test_packed_sequences_and_a_users_own_mask_stay_apart():
    ours, theirs = decoders("Llama")
    positions, own = torch.arange(12)[None] % 7, torch.zeros(2, 1, 12, 12)
    own[..., 2:5] = -3
    for options in ({"position_ids": positions, "use_cache": False}, {"attention_mask": own}):
        got, expected = (model(TOKENS, **options).logits.numpy() for model in (ours, theirs))
        assert relative_error(got, expected) < 6e-3


def test_an_encoder_sees_all_but_the_padding():
    config = transformers.BertConfig(**SIZES, num_attention_heads=4, initializer_range=0.15)
    for padding in (None, PADDED):
        pair = models(config, transformers.AutoModel)
        got, expected = (x(TOKENS, padding).last_hidden_state.numpy() for x in pair)
        assert relative_error(got, expected) < 6e-3


def test_what_it_cannot_do_is_named():
    ours, _ = models(transformers.LlamaConfig(**SIZES, **HEADS, attention_dropout=0.1))
    with pytest.raises(mxir.Error, match="no dropout"):
        ours.train()(TOKENS)
    with pytest.raises(mxir.Error, match="float16 or bfloat16, not float32"):
        ours.eval().float()(TOKENS)


def test_an_export_of_the_folder_has_every_attention_that_the_model_asks_for(tmp_path, monkeypatch):
    monkeypatch.setattr("mxir.runtime.in_use.chosen", None)
    probed = {"batch": [2], "queries": [4], "keys": [64]}
    monkeypatch.setattr("mxir.ops.attention.exporting._PROBED", probed)
    monkeypatch.setattr("mxir.frontends.model_attention._KEYS", 64)
    monkeypatch.setattr("mxir.frontends.checkpoints.cases_of", lambda *_: [])
    ours, theirs = decoders("Gemma2")
    ours.save_pretrained(tmp_path / "model")
    mxir.use_export(export(tmp_path / "kernels", tmp_path / "model", "--no-check", "-j1"))
    monkeypatch.setattr("mxir.ops.attention.plans.AttentionPlan", None)
    for padding in (PADDED, PADDED | True):
        expected = theirs(TOKENS, padding).logits[padding].numpy()
        static = transformers.StaticCache(ours.config, max_cache_len=40)
        for cache in (transformers.DynamicCache(config=ours.config), static):
            got = logits_in_steps(ours, cache, padding)[padding].numpy()
            assert relative_error(got, expected) < 6e-3
