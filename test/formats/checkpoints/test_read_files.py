"""GGUF and safetensors files, whole, sharded and damaged."""

import json
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest
from checkpoints import gptq, named, save, save_gguf
from gguf_blocks import HALVES, oracle, random_blocks, random_bytes
from support import random

import mxir


@pytest.fixture
def rng():
    return np.random.default_rng(18)


def test_every_type_of_a_gguf_file(rng, tmp_path):
    blocks = {name: (random_blocks(rng, name, 2, 3, 256), name) for name in HALVES}
    plain = {name: random(rng, (3, 5), name) for name in ("float16", "float32", "int32")}
    brain = random(rng, (3, 8), "bfloat16")
    tensors = blocks | plain | {"brain": (brain.view("uint8"), "BF16")}
    metadata = {"tokens": ["a", "bc"], "numbers": [1, 2], "nested": [[1], [2]], "last": 7}
    weights = mxir.read_weights(save_gguf(tmp_path / "a.gguf", tensors, metadata=metadata))
    assert (list(weights), weights.quantised) == (list(tensors), tuple(blocks))
    assert (weights.metadata["general.architecture"], weights.metadata["last"]) == ("llama", 7)
    for name, (data, _) in blocks.items():
        np.testing.assert_array_equal(weights[name].dequantize(), oracle(data, name))
        assert np.shares_memory(weights[name].data, weights[name].data)
    for name, array in (plain | {"brain": brain}).items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


def test_an_unsupported_gguf_type_spoils_only_its_tensor(rng, tmp_path):
    tensors = {"odd": (random_bytes(rng, "IQ2_XS", 2, 256), "IQ2_XS"), "fine": np.ones(3, "f4")}
    path = save_gguf(tmp_path / "a.gguf", tensors)
    with pytest.raises(mxir.Error, match=r"tensor odd .*IQ2_XS"):
        mxir.read_weights(path)["odd"]
    known = struct.pack("<QQI", 256, 2, gguf.GGMLQuantizationType.IQ2_XS)
    path.write_bytes(path.read_bytes().replace(known, struct.pack("<QQI", 256, 2, 999)))
    weights = mxir.read_weights(path)
    assert "odd" in weights and weights["fine"].tolist() == [1, 1, 1]
    with pytest.raises(mxir.Error, match=r"tensor odd .*number 999"):
        weights["odd"]


def three_tensors(rng):
    return {f"blk.{i}.weight": random(rng, (4, 8), "f4") for i in range(3)}


@pytest.fixture(params=["gguf", "safetensors"])
def file(request, rng, tmp_path):
    if request.param == "gguf":
        return save_gguf(tmp_path / "a.gguf", three_tensors(rng), metadata={"words": ["a", "b"]})
    return save(tmp_path, three_tensors(rng)) / "model.safetensors"


def test_a_truncated_file_names_the_first_tensor_that_is_cut(file):
    whole = file.read_bytes()
    for cut, message in ((1, r"blk\.2\.weight$"), (129, r"blk\.1\.weight and 1 more")):
        file.write_bytes(whole[:-cut])
        with pytest.raises(mxir.Error, match=f"is truncated.* the tensor {message}"):
            mxir.read_weights(file)
    for size in range(0, len(whole), 7):
        file.write_bytes(whole[:size])
        with pytest.raises(mxir.Error, match=file.name):
            mxir.read_weights(file)


def test_a_damaged_header_gives_tensors_or_an_error(file):
    whole, refusals = file.read_bytes(), 0
    for place in range(len(whole) - 3 * 128):
        file.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            dict(mxir.read_weights(file))
        except mxir.Error:
            refusals += 1
    assert refusals > 100


def test_gguf_shards(rng, tmp_path):
    tensors = three_tensors(rng)
    save_gguf(tmp_path / "a.gguf", tensors, split_max_tensors=1)
    first, second, _ = shards = sorted(tmp_path.iterdir())
    for path in (tmp_path, *shards):
        np.testing.assert_equal(dict(mxir.read_weights(path)), tensors)
    assert mxir.read_weights(second).metadata["general.architecture"] == "llama"
    second.rename(tmp_path / "b.gguf")
    with pytest.raises(mxir.Error, match=f"{second.name} is missing.* after blk.0.weight"):
        mxir.read_weights(first)
    with pytest.raises(mxir.Error, match="is one of 3 shards"):
        mxir.read_weights(tmp_path / "b.gguf")


@pytest.fixture
def sharded(rng, tmp_path):
    """Each part of one layer is in a shard of its own."""
    parts, config, values = gptq(rng, 8, 64)
    places = {}
    for number, (name, part) in enumerate(named("up", parts).items(), 1):
        places[name] = f"model-{number:05}-of-00004.safetensors"
        save(tmp_path, {name: part}, config, places[name])
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    return index, places, values.astype("f4")


def test_safetensors_shards(sharded, tmp_path):
    index, places, values = sharded
    shard = tmp_path / places["up.scales"]
    for path in (tmp_path, index, shard):
        np.testing.assert_array_equal(mxir.read_weights(path)["up.weight"].dequantize(), values)
    index.unlink()
    np.testing.assert_array_equal(mxir.read_weights(tmp_path)["up.weight"].dequantize(), values)
    shard.unlink()
    with pytest.raises(mxir.Error, match=f"{shard.name} is missing"):
        mxir.read_weights(tmp_path)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("gone.safetensors", "gone.safetensors is missing, with the tensor up.scales"),
        ("model-00001-of-00004.safetensors", "lacks the tensor up.scales"),
        ("../model.safetensors", "puts the tensor up.scales outside its folder"),
        (3, "needs a weight_map"),
    ],
)
def test_an_index_that_is_wrong(sharded, file, message):
    index, places, _ = sharded
    index.write_text(json.dumps({"weight_map": places | {"up.scales": file}}))
    with pytest.raises(mxir.Error, match=message):
        mxir.read_weights(index.parent)


def test_shards_that_count_from_zero(tmp_path):
    for number in range(3):
        save(tmp_path, {str(number): np.ones(1)}, file=f"model-0000{number}-of-00002.safetensors")
    assert list(mxir.read_weights(tmp_path)) == ["0", "1", "2"]


def write_by_hand(path, header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def test_unaligned_empty_and_unsupported_tensors(tmp_path):
    header = {
        "a": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
        "b": {"dtype": "F4", "shape": [2], "data_offsets": [4, 5]},
        "c": {"dtype": "F16", "shape": [0, 3], "data_offsets": [5, 5]},
    }
    path = write_by_hand(tmp_path / "a.safetensors", header, struct.pack("<fB", 1.5, 0))
    weights = mxir.read_weights(path)
    assert weights["a"] == 1.5 and weights["a"].flags.aligned
    assert weights["c"].shape == (0, 3)
    with pytest.raises(mxir.Error, match=r"tensor b .*type F4"):
        weights["b"]


def test_paths_that_hold_no_checkpoint(rng, tmp_path):
    def refusal(path):
        with pytest.raises(mxir.Error) as caught:
            mxir.read_weights(path)
        return str(caught.value)

    assert "found int" in refusal(3)
    assert "No such file" in refusal(tmp_path / "gone")
    assert "has no .safetensors or .gguf file" in refusal(tmp_path)
    for name in ("a.gguf", "b.gguf", "c.bin"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in refusal(tmp_path / "a.gguf")
    assert "neither .gguf nor .safetensors" in refusal(tmp_path / "c.bin")
    assert "name one of a.gguf, b.gguf" in refusal(tmp_path)
    weights = mxir.read_weights(save(tmp_path, three_tensors(rng)))
    assert weights.get("gone") is None
    with pytest.raises(mxir.Error, match=r"has no tensor gone$"):
        weights["gone"]
    (tmp_path / "config.json").write_text("{")
    assert "config.json is not JSON" in refusal(tmp_path)


def test_arrays_outlive_the_mapping_and_each_other(file, rng):
    weights = mxir.read_weights(file)
    kept, copy = weights["blk.1.weight"][1:], weights["blk.1.weight"][1:].copy()
    dict(weights)
    del weights
    np.testing.assert_array_equal(kept, copy)
    assert not kept.flags.writeable


READ_ALL = """
import re, sys
from pathlib import Path

sys.modules.update(torch=None, mlir=None, ziglang=None, platformdirs=None)
import gguf, safetensors, mxir

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10

read_weights, before = mxir.read_weights, peak()
weights = read_weights(sys.argv[1])
assert all(weights[name].data.max() == 1 for name in weights.quantised)
print(len(weights.quantised), peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gguf", "gptq"])
def test_memory_stays_near_one_tensor_with_neither_pytorch_nor_the_compiler(kind, tmp_path):
    count, size = 24, 9 << 19
    if kind == "gguf":
        tensors = dict.fromkeys(map(str, range(count)), (np.ones((4096, 1152), "u1"), "Q4_K"))
        save_gguf(tmp_path / "a.gguf", tensors, metadata={"tokens": ["word"] * 150_000})
    else:
        parts = {
            "qweight": np.ones((256, 4608), "i4"),
            "qzeros": np.ones((16, 576), "i4"),
            "scales": np.ones((16, 4608), "f2"),
        }
        tensors = {k: x for i in range(count) for k, x in named(str(i), parts).items()}
        save(tmp_path, tensors, {"quant_method": "gptq", "bits": 4, "group_size": 128})
    output = subprocess.check_output([sys.executable, "-c", READ_ALL, tmp_path], text=True)
    read, growth = map(int, output.split())
    assert read == count and growth < 4 * size
