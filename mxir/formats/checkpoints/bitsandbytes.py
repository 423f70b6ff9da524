"""The 4-bit layers of bitsandbytes, which describe themselves."""

from __future__ import annotations

import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import json_object
from mxir.formats.checkpoints.layers import Layer, Scheme
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.nf4 import Nf4Tensor

_STATE = ".weight.quant_state.bitsandbytes__"


def _read(layer: Layer, settings: Settings) -> Nf4Tensor:
    if ".SCB" in layer.parts:
        raise Error("the int8 of bitsandbytes is not supported; mxir reads its nf4 and fp4")
    table = "fp4" if _STATE + "fp4" in layer.parts else "nf4"
    text = layer.read(_STATE + table, "uint8").tobytes()
    state = Settings(json_object(text, layer.name_of(_STATE + table)))
    nested = {}
    if "nested_blocksize" in state.fields or ".weight.nested_absmax" in layer.parts:
        nested = {
            "nested_absmax": layer.read(".weight.nested_absmax", "float32"),
            "nested_quant_map": layer.read(".weight.nested_quant_map", "float32"),
            "nested_offset": state.get("nested_offset", float),
            "nested_blocksize": state.get("nested_blocksize", int),
        }
    tensor = Nf4Tensor.from_bitsandbytes(
        # `bnb_4bit_quant_storage` may have given the bytes another type.
        layer.stored(".weight").read().reshape(-1).view(np.uint8),
        layer.read(".weight.absmax", "uint8" if nested else "float32"),
        state.block("shape"),
        state.get("blocksize", int),
        table,
        **nested,
    )
    values = layer.read(".weight.quant_map", "float32", (16,))
    if not np.allclose(values, np.array(tensor._format.table), rtol=0, atol=1e-6):
        raise Error(f"{layer.name_of('.weight.quant_map')} is not the table of {table}")
    return tensor


BITSANDBYTES = Scheme(
    (
        *(f".weight.{x}" for x in ("absmax", "quant_map", "nested_absmax", "nested_quant_map")),
        *(_STATE + name for name in ("nf4", "fp4")),
        ".SCB",
    ),
    _read,
)
