"""Layers of fp8 and fp4: transformers' and FBGEMM's fp8, ModelOpt's formats, and gpt-oss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.layers import FLOATS, FP8, Layer, Scheme, ceil_div
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.mx import MxTensor
from mxir.formats.nvfp4 import Nvfp4Tensor
from mxir.formats.packing import Array
from mxir.formats.scaled import ScaledTensor

E8M0 = ("uint8", "float8_e8m0fnu")

Sharing = Literal["tensor", "row"] | tuple[int, int]
"""Which codes share a scale."""


def scaled(layer: Layer, part: str, sharing: Sharing, types: Sequence[str] = FP8) -> ScaledTensor:
    """`part` has the scales of ".weight"."""
    codes = layer.read(".weight", types, (None, None))
    rows, k = codes.shape
    if sharing == "tensor":
        return ScaledTensor(codes, layer.scalar(part, FLOATS).reshape(()))
    if sharing == "row":
        return ScaledTensor(codes, layer.column(part, FLOATS, rows))
    shape = ceil_div(rows, sharing[0]), ceil_div(k, sharing[1])
    return ScaledTensor(codes, layer.read(part, FLOATS + E8M0, shape), sharing)


def nvfp4(layer: Layer, part: str, global_scale: Array) -> Nvfp4Tensor:
    """`part` has the codes."""
    codes = layer.read(part, "uint8", (None, None))
    shape = len(codes), ceil_div(codes.shape[1], 8)
    return Nvfp4Tensor(codes, layer.read(".weight_scale", "float8_e4m3fn", shape), global_scale)


def _read_fp8(layer: Layer, settings: Settings) -> ScaledTensor:
    """Despite its name, `weight_scale_inv` multiplies."""
    has_blocks = "weight_block_size" in settings.fields
    sharing: Sharing = settings.block("weight_block_size") if has_blocks else "tensor"
    part = ".weight_scale" if ".weight_scale" in layer.parts else ".weight_scale_inv"
    return scaled(layer, part, sharing)


def _read_modelopt(layer: Layer, settings: Settings) -> ScaledTensor | Nvfp4Tensor:
    if settings.get("quant_algo", str).lower() == "mixed_precision":
        settings = settings.section("quantized_layers").section(layer.name_of(""))
    sharing: dict[str, Sharing] = {"fp8": "tensor", "fp8_per_channel_per_token": "row"}
    algorithm = settings.choice("quant_algo", ("nvfp4", "w4a16_nvfp4", *sharing))
    if ".pre_quant_scale" in layer.parts:
        raise Error(f"{layer.name_of('.pre_quant_scale')}, a scale of its input, is not supported")
    if algorithm in sharing:
        return scaled(layer, ".weight_scale", sharing[algorithm])
    settings.choice("group_size", (16,), 16)
    return nvfp4(layer, ".weight", layer.scalar(".weight_scale_2", "float32"))


def _read_gpt_oss(layer: Layer, settings: Settings) -> MxTensor:
    blocks = layer.read("_blocks", "uint8", (None, None, None, 16))
    return MxTensor(blocks, layer.read("_scales", E8M0, blocks.shape[:-1]), "e2m1")


BLOCK_FP8 = Scheme((".weight_scale_inv", ".weight_scale"), _read_fp8)
FBGEMM_FP8 = Scheme((".weight_scale",), lambda layer, _: scaled(layer, ".weight_scale", "row"))
MODELOPT = Scheme((".weight_scale", ".weight_scale_2", ".pre_quant_scale"), _read_modelopt)
GPT_OSS = Scheme(("_blocks", "_scales"), _read_gpt_oss, ending="")
