"""Each library's layers, against the values that they were packed from."""

import json

import numpy as np
import pytest
from checkpoints import SAMPLES, awq, compressed, fp4_codes, gptq, named, packed, save, unpacked
from support import random, relative_error

import mxir

NAME, STEM = "model.up.weight", "model.up"


@pytest.fixture
def rng():
    return np.random.default_rng(18)


def read(folder, parts, config):
    return mxir.read_weights(save(folder, named(STEM, parts), config))[NAME]


def assert_holds(tensor, values):
    np.testing.assert_allclose(tensor.dequantize(), values, rtol=3e-7)


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_parts_of_a_layer_become_one_tensor(kind, rng, tmp_path):
    parts, config, values = SAMPLES[kind](rng, 24, 96)
    dense = {"model.up.bias": random(rng, 24, "f2"), "norm.weight": random(rng, 96, "bfloat16")}
    weights = mxir.read_weights(save(tmp_path, named(STEM, parts) | dense, config))
    assert sorted(weights) == sorted([NAME, *dense])
    assert (weights.quantised, weights.bias_of(NAME)) == ((NAME,), "model.up.bias")
    assert_holds(weights[NAME], values)
    for name, array in dense.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)

    def layouts(tensor):
        return tensor._format, [(x.dtype, x.shape, x.strides) for x in tensor._arrays.values()]

    assert layouts(weights.outline(NAME)) == layouts(weights[NAME])


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["gptq v2 2 bits", "gptq desc_act, groups of 48", "pack-quantized 8 bits by channel"]
)
def test_what_is_read_can_be_multiplied(kind, rng, tmp_path):
    parts, config, values = SAMPLES[kind](rng, 24, 96)
    x = random(rng, (3, 96), "f2")
    y = mxir.gemm(x, read(tmp_path, parts, config).T, out_dtype="f32", target="gfx1201")
    assert relative_error(y, x @ values.T) < 1e-3


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_missing_or_misshapen_part_is_named(kind, rng, tmp_path):
    parts, config, _ = SAMPLES[kind](rng, 16, 96)
    for part in parts.keys() - (
        {"g_idx"} if not config.get("desc_act") or "one" in kind else set()
    ):
        with pytest.raises(mxir.Error, match=rf"{NAME} .*{STEM}\.\w+[\w.]* is missing"):
            read(tmp_path, {name: x for name, x in parts.items() if name != part}, config)
    has_free_size = kind.endswith(("tensor", "tensor fp8", "modelopt fp8", "awq one group"))
    for part, array in list(parts.items())[has_free_size:]:  # the codes come first
        longer = np.concatenate([np.atleast_1d(array)] * 2)
        with pytest.raises(mxir.Error, match=NAME):
            read(tmp_path, parts | {part: longer}, config)


@pytest.mark.parametrize("kind", [x for x in SAMPLES if x != "nf4"])
def test_no_format_is_guessed_without_a_configuration(kind, rng, tmp_path):
    with pytest.raises(mxir.Error, match=f"{NAME} .*no config.json .* quantization_config"):
        read(tmp_path, SAMPLES[kind](rng, 8, 96).parts, None)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("gptq symmetric", {"bits": 8}, r"model.up.scales has the shape \(3, 24\).* \(2, 24\)"),
        ("gptq symmetric", {"bits": 3}, "bits = 3 is not supported; mxir reads 2, 4, 8"),
        ("gptq symmetric", {"bits": None}, "does not give bits"),
        ("gptq symmetric", {"bits": "4"}, "bits in the configuration must be an integer"),
        ("gptq symmetric", {"bits": 4.5}, "bits in the configuration must be an integer"),
        ("gptq symmetric", {"quant_method": None}, "does not give quant_method"),
        ("gptq symmetric", {"group_size": 64}, "model.up.scales has the shape"),
        ("gptq symmetric", {"group_size": 0}, "group_size must be -1 or a multiple of 16"),
        ("gptq symmetric", {"format": "marlin"}, "checkpoint_format = 'marlin' is not"),
        ("gptq symmetric", {"dynamic": {"+:(": {}}}, "pattern '\\(' in the configuration"),
        ("gptq symmetric", {"quant_method": "hqq"}, "quant_method = 'hqq' is not supported"),
        ("gptq symmetric", {"quant_method": "awq"}, "model.up.scales has the shape"),
        ("gptq symmetric", {"quant_method": "fp8"}, "fp8 stores no layer as model.up.qweight"),
        ("awq", {"version": "GEMV"}, "version = 'GEMV' is not supported"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("block fp8", {"weight_block_size": [128, 128]}, "weight_scale_inv has the shape"),
        ("block fp8", {"weight_block_size": None}, "weight_scale_inv has the shape"),
        ("block fp8", {"weight_block_size": [0, 1]}, "two positive integers"),
        ("modelopt nvfp4", {"quant_algo": "NVFP4_AWQ"}, "quant_algo = 'NVFP4_AWQ' is not"),
        ("pack-quantized", {"format": "marlin-24"}, "format = 'marlin-24' is not"),
        ("pack-quantized", {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        ("pack-quantized", {"config_groups": {}}, "which of them it belongs to"),
    ],
)
def test_a_configuration_that_does_not_fit(kind, change, message, rng, tmp_path):
    parts, config, _ = SAMPLES[kind](rng, 24, 96)
    with pytest.raises(mxir.Error, match=f"{NAME} .*{message}"):
        read(tmp_path, parts, config | change)


def test_gptq_keeps_only_the_parts_that_say_something(rng, tmp_path):
    tensor = read(tmp_path, *gptq(rng, 8, 64, sym=True)[:2])
    assert (tensor.zero_points, tensor.g_idx) == (None, None)
    parts, config, values = gptq(rng, 8, 64)
    assert_holds(read(tmp_path, parts, config | {"sym": True}), values)


@pytest.mark.parametrize(("version", "label"), [(1, "gptq_v2"), (2, "gptq")])
def test_the_wrong_version_of_symmetric_gptq_gets_a_warning(version, label, rng, tmp_path, caplog):
    parts, config, _ = gptq(rng, 8, 64, version=version, sym=True)
    read(tmp_path, parts, config)
    assert not caplog.text
    read(tmp_path, parts, config | {"checkpoint_format": label})
    assert "model.up.qzeros is one off the middle" in caplog.text


@pytest.mark.parametrize("kind", [x for x in SAMPLES if "act" in x and "one" not in x])
def test_groups_out_of_order_are_sorted(kind, rng, tmp_path):
    tensor = read(tmp_path, *SAMPLES[kind](rng, 8, 96)[:2])
    assert tensor.g_idx is None and sorted(tensor.permutation) == [*range(96)]


def test_a_group_that_does_not_exist(rng, tmp_path):
    parts, config, _ = gptq(rng, 8, 64, desc_act=True)
    parts["g_idx"][5] = 2
    with pytest.raises(mxir.Error, match=rf"{NAME} .*g_idx\[5\] is 2"):
        read(tmp_path, parts, config)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_version_1_adds_one_to_a_field_of_all_ones(bits, rng, tmp_path, caplog):
    parts, config, values = gptq(rng, 16, 64, bits, sym=True)
    parts["qzeros"][:] = -1
    expected = values - 2.0 ** (bits - 1) * parts["scales"].T.astype(float).repeat(32, 1)
    assert_holds(read(tmp_path, parts, config), expected)
    assert "model.up.qzeros has fields of all ones" in caplog.text


def test_awq_with_several_strips_and_an_odd_k(rng, tmp_path):
    parts, config, values = awq(rng, 8, 545, group=128)
    assert_holds(read(tmp_path, parts, config), values)


def test_gptq_layers_may_have_settings_of_their_own(rng, tmp_path):
    up, down = gptq(rng, 16, 64), gptq(rng, 16, 64, bits=8, group=16)
    config = up.config | {"dynamic": {"-:.*gate": {}, r"+:.*\.down": {"bits": 8, "group_size": 16}}}
    tensors = named(STEM, up.parts) | named("model.down", down.parts)
    weights = mxir.read_weights(save(tmp_path, tensors, config))
    assert_holds(weights[NAME], up.values)
    assert_holds(weights["model.down.weight"], down.values)


def test_each_layer_finds_its_group_of_a_mixed_checkpoint(rng, tmp_path):
    samples = {
        ("Linear", "model.up"): packed(rng, 8, 64),
        ("re:.*attn", "model.attn.k"): unpacked(rng, 8, 64),
        ("model.attn.q", "model.attn.q"): packed(rng, 8, 64, bits=8),
        ("Embedding", "model.embed_tokens"): packed(rng, 8, 64, bits=2),
    }
    groups, tensors = {}, {}
    for (target, stem), (parts, config, _) in samples.items():
        groups[stem] = config["config_groups"]["a"] | {
            "targets": [target],
            "format": config["format"],
        }
        tensors |= named(stem, parts)
    config = compressed("mixed-precision") | {"config_groups": groups}
    weights = mxir.read_weights(save(tmp_path, tensors, config))
    for (_, stem), sample in samples.items():
        assert_holds(weights[f"{stem}.weight"], sample.values)


@pytest.mark.parametrize(
    ("kind", "file", "document"),
    [
        (
            "gptq v2 4 bits",
            "quantize_config.json",
            {"bits": 4, "group_size": 32, "format": "gptq_v2"},
        ),
        ("awq", "quant_config.json", {"w_bit": 4.0, "q_group_size": 32, "version": "GEMM"}),
        ("modelopt nvfp4", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_quantisers_own_file(kind, file, document, encoding, rng, tmp_path):
    parts, _, values = SAMPLES[kind](rng, 8, 64)
    (tmp_path / file).write_text(json.dumps(document), encoding)
    assert_holds(read(tmp_path, parts, None), values)


def test_two_configurations_complete_each_other_and_must_agree(rng, tmp_path):
    parts, config, values = gptq(rng, 8, 64, version=2)
    (tmp_path / "quantize_config.json").write_text(json.dumps(config))
    assert_holds(read(tmp_path, parts, {"quant_method": "gptq", "bits": 4}), values)
    with pytest.raises(mxir.Error, match=r"checkpoint_format is 'gptq_v2' in .*'gptq' in config"):
        read(tmp_path, parts, config | {"checkpoint_format": "gptq"})


def test_the_experts_of_gpt_oss_are_used_in_place(rng, tmp_path):
    (blocks, values), scales = fp4_codes(rng, 3, 8, 2, 32), rng.integers(120, 130, (3, 8, 2), "u1")
    stem = "model.layers.0.mlp.experts.down_proj"
    tensors = {f"{stem}_blocks": blocks, f"{stem}_scales": scales, f"{stem}_bias": np.ones((3, 8))}
    weights = mxir.read_weights(save(tmp_path, tensors, {"quant_method": "mxfp4"}))
    expected = (values * 2.0 ** (scales[..., None] - 127.0)).reshape(3, 8, 64)
    assert_holds(weights[stem], expected)
    assert_holds(weights[stem][2], expected[2])
    assert weights.bias_of(stem) == f"{stem}_bias"
    assert np.shares_memory(weights[stem].data, weights[stem].data)
    with pytest.raises(mxir.Error, match=f"{stem}_scales is missing"):
        mxir.read_weights(save(tmp_path, {f"{stem}_blocks": blocks}))[stem]


def test_names_that_merely_resemble_parts_stay_arrays(tmp_path):
    tensors = {"a.scales": np.ones(2), "b_blocks": np.ones(2), "c.weight": np.ones(2, "int8")}
    weights = mxir.read_weights(save(tmp_path, tensors))
    assert (sorted(weights), weights.quantised) == (sorted(tensors), ())
