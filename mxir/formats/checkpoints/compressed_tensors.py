"""The layers of compressed-tensors, which llm-compressor writes."""

from __future__ import annotations

import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints import floats, integers
from mxir.formats.checkpoints.layers import FLOATS, FP8, Layer, Scheme, ceil_div
from mxir.formats.checkpoints.settings import Settings, matches
from mxir.formats.mx import MxTensor
from mxir.formats.packing import Array, unpack
from mxir.formats.quantised import Quantised

_SCALE, _ZERO_POINT, _G_IDX = ".weight_scale", ".weight_zero_point", ".weight_g_idx"


def _read(layer: Layer, settings: Settings) -> Quantised:
    settings.section("sparsity_config").choice("format", ("dense",), "dense")
    group = _group_of(layer.name_of(""), settings.section("config_groups"))
    source = group if group.get("format", str, None) else settings
    return _READERS[source.choice("format", _READERS)](layer, group.section("weights"))


def _group_of(name: str, groups: Settings) -> Settings:
    """A target that is the layer's name comes first, then patterns, and then its class."""
    targets: dict[str, Settings] = {}
    for group in map(groups.section, groups.fields):
        if group.section("weights").fields:
            targets |= dict.fromkeys(map(str, group.get("targets", list)), group)
    patterns = (x for x in sorted(targets) if x.startswith("re:") and matches(x[3:], name))
    if target := name if name in targets else next(patterns, None):
        return targets[target]
    classes = [x for x in targets if x.isidentifier() and x[0].isupper()]
    if len(classes) > 1:  # a file does not say which class a layer has
        is_embedding = "embed" in name.rpartition(".")[2]
        classes = [x for x in classes if ("Embedding" in x) == is_embedding]
    if not classes or any(targets[x] != targets[classes[0]] for x in classes):
        raise Error("the targets of config_groups do not tell which of them it belongs to")
    return targets[classes[0]]


def _strategy(weights: Settings, *supported: str) -> str:
    size = weights.get("group_size", int, None)
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    return weights.choice("strategy", supported, implied)


def _require(weights: Settings, kind: str, bits: int, group_size: int | None = None) -> None:
    weights.choice("type", (kind,), "int")
    weights.choice("num_bits", (bits,), 8)
    if group_size:
        weights.choice("group_size", (group_size,))


def _groups(layer: Layer, weights: Settings, rows: int, k: int) -> tuple[int | None, Array]:
    """The size of a group of integers, and the scale of each."""
    strategy = _strategy(weights, "tensor", "channel", "group")
    if strategy == "tensor":
        return None, np.broadcast_to(layer.scalar(_SCALE, FLOATS), (rows, 1))
    group = integers.group_size(weights) if strategy == "group" else None
    return group, layer.read(_SCALE, FLOATS, (rows, integers.group_count(k, group)))


def _g_idx(layer: Layer, weights: Settings, k: int) -> Array | None:
    if _G_IDX not in layer.parts and weights.fields.get("actorder") not in (
        "group",
        "dynamic",
        True,
    ):
        return None
    g_idx = layer.read(_G_IDX, ("int32", "int64"), (k,))
    return None if (g_idx == -1).all() else g_idx  # the library's mark for columns in order


def _signed_zero_points(layer: Layer, weights: Settings, scales: Array, bits: int) -> Array:
    if _strategy(weights, "tensor", "channel", "group") == "tensor":
        signed = np.broadcast_to(layer.scalar(_ZERO_POINT, "int8"), scales.shape)
    else:
        signed = layer.read(_ZERO_POINT, "int8", scales.shape)
    return signed.astype(np.int16) + (1 << bits - 1)


def _is_symmetric(layer: Layer, weights: Settings) -> bool:
    """Early releases stored zeros as the zero points of symmetric weights."""
    is_symmetric = weights.get("symmetric", bool, True)
    if is_symmetric and _ZERO_POINT in layer.parts and layer.parts[_ZERO_POINT].read().any():
        raise Error(
            f"the configuration calls it symmetric, but it has {layer.name_of(_ZERO_POINT)}"
        )
    return is_symmetric


def _read_packed(layer: Layer, weights: Settings) -> Quantised:
    """Its codes and zero points are the signed values plus `2 ** (bits - 1)`."""
    weights.choice("type", ("int",), "int")
    bits = weights.choice("num_bits", integers.BITS, 8)
    rows, k = layer.read(".weight_shape", ("int64", "int32"), (2,)).tolist()
    words = layer.read(".weight_packed", "int32", (rows, ceil_div(k * bits, 32)))
    group, scales = _groups(layer, weights, rows, k)
    if _is_symmetric(layer, weights):
        zero_points = None
    elif layer.stored(_ZERO_POINT).type == "int8":
        zero_points = _signed_zero_points(layer, weights, scales, bits)
    else:
        packed = layer.read(_ZERO_POINT, "int32", (ceil_div(rows * bits, 32), scales.shape[1]))
        zero_points = unpack(integers.transposed_stream(packed), bits, rows).T
    codes, g_idx = words.view(np.uint8), _g_idx(layer, weights, k)
    return integers.grouped(layer, codes, scales, zero_points, g_idx, k=k, bits=bits, group=group)


def _read_unpacked(layer: Layer, weights: Settings) -> Quantised:
    """A byte for each code."""
    is_integer = weights.choice("type", ("int", "float"), "int") == "int"
    strategy = _strategy(weights, "tensor", "channel", "group", "block")
    is_symmetric = _is_symmetric(layer, weights)
    if is_integer and strategy != "block" and (strategy == "group" or not is_symmetric):
        signed = layer.read(".weight", "int8", (None, None))
        rows, k = signed.shape
        group, scales = _groups(layer, weights, rows, k)
        zero_points = None if is_symmetric else _signed_zero_points(layer, weights, scales, 8)
        codes = layer.rearranged((rows, k), lambda: signed.view(np.uint8) ^ 0x80)
        g_idx = _g_idx(layer, weights, k)
        return integers.grouped(layer, codes, scales, zero_points, g_idx, k=k, bits=8, group=group)
    if not is_symmetric or _G_IDX in layer.parts:
        raise Error("zero points and g_idx are supported only for integers in groups or rows")
    sharing: floats.Sharing = "tensor" if strategy == "tensor" else "row"
    if strategy == "block":
        sharing = weights.block("block_structure")
    elif strategy == "group" and (size := integers.group_size(weights)):
        sharing = 1, size
    return floats.scaled(layer, _SCALE, sharing, ("int8",) if is_integer else FP8)


def _read_mxfp4(layer: Layer, weights: Settings) -> Quantised:
    _require(weights, "float", 4, 32)
    codes = layer.read(".weight_packed", "uint8", (None, None))
    shape = len(codes), ceil_div(codes.shape[1], 16)
    return MxTensor(codes, layer.read(_SCALE, floats.E8M0, shape), "e2m1")


def _read_mxfp8(layer: Layer, weights: Settings) -> Quantised:
    _require(weights, "float", 8, 32)
    codes = layer.read(".weight", "float8_e4m3fn", (None, None))
    shape = len(codes), ceil_div(codes.shape[1], 32)
    return MxTensor(codes, layer.read(_SCALE, floats.E8M0, shape), "e4m3")


def _read_nvfp4(layer: Layer, weights: Settings) -> Quantised:
    """Its global scale divides."""
    _require(weights, "float", 4, 16)
    divisor = layer.scalar(".weight_global_scale", FLOATS).astype(np.float32)
    with np.errstate(divide="ignore", over="ignore"):
        return floats.nvfp4(layer, ".weight_packed", 1 / divisor)


_READERS = {
    "pack-quantized": _read_packed,
    "int-quantized": _read_unpacked,
    "float-quantized": _read_unpacked,
    "naive-quantized": _read_unpacked,
    "mxfp4-pack-quantized": _read_mxfp4,
    "mxfp8-quantized": _read_mxfp8,
    "nvfp4-pack-quantized": _read_nvfp4,
}
COMPRESSED_TENSORS = Scheme(
    (".weight_packed", _SCALE, ".weight_shape", _ZERO_POINT, _G_IDX, ".weight_global_scale"), _read
)
