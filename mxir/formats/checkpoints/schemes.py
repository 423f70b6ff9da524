"""Which tensors of a safetensors checkpoint belong together, and who reads them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

from mxir.dialects.errors import Error
from mxir.formats.checkpoints import floats, integers, records
from mxir.formats.checkpoints.bitsandbytes import BITSANDBYTES
from mxir.formats.checkpoints.compressed_tensors import COMPRESSED_TENSORS
from mxir.formats.checkpoints.files import Stored
from mxir.formats.checkpoints.layers import FLOATS, Layer, Scheme
from mxir.formats.checkpoints.settings import Settings

SCHEMES = {  # by quant_method
    "awq": integers.AWQ,
    "bitsandbytes": BITSANDBYTES,
    "compressed-tensors": COMPRESSED_TENSORS,
    "fbgemm_fp8": floats.FBGEMM_FP8,
    "fp8": floats.BLOCK_FP8,
    "gptq": integers.GPTQ,
    "modelopt": floats.MODELOPT,
    "mxfp4": floats.GPT_OSS,
    "mxir": records.own_scheme(),
}

Found = dict[str, tuple[Scheme, Layer]]


def find_layers(tensors: Mapping[str, Stored], settings: Settings) -> Found:
    """The quantised layers, by the names that their whole tensors get."""
    left = {f".{name}": stored for name, stored in tensors.items()}
    found: Found = {}

    def take(scheme: Scheme, stems: list[str]) -> None:
        for stem in stems:
            names = [x for x in (*scheme.parts, ".weight") if stem + x in left]
            layer = Layer(stem, {name: left.pop(stem + name) for name in names}, is_outline=False)
            found[layer.name_of(scheme.ending)] = scheme, layer

    def stems_with(*parts: str) -> list[str]:
        stems: dict[str, None] = {}
        for part in parts:
            stems |= {name.removesuffix(part): None for name in left if name.endswith(part)}
        return [*stems]

    # These two describe each layer in the file itself.
    own = [x for x in stems_with(".codes") if records.is_record(left.get(f"{x}.weight"))]
    take(SCHEMES["mxir"], own)
    take(BITSANDBYTES, stems_with(*BITSANDBYTES.parts))

    scheme = SCHEMES.get(settings.get("quant_method", str, ""))
    if scheme:
        take(scheme, stems_with(*scheme.parts))
    take(_UNREADABLE, stems_with(*_SURE_SIGNS))
    if settings.fields:  # codes that have lost their scales must not pass for weights
        codes = [x for x in stems_with(".weight") if _are_codes(left[f"{x}.weight"])]
        take(scheme if scheme and scheme.ending else _UNREADABLE, codes)
    pairs = [x for x in stems_with("_blocks") if f"{x}_scales" in left]
    take(Scheme(floats.GPT_OSS.parts, _refuse, ending=""), pairs)
    return found


def _are_codes(stored: Stored) -> bool:
    return stored.type not in (*FLOATS, "float64")


def _refuse(layer: Layer, settings: Settings) -> NoReturn:
    parts = ", ".join(map(layer.name_of, layer.parts))
    if not settings.fields:
        raise Error(
            f"it is quantised, as {parts}, but no config.json beside the file has a "
            "quantization_config that says how"
        )
    method = settings.choice("quant_method", SCHEMES)
    raise Error(f"the quant_method {method} stores no layer as {parts}")


_SURE_SIGNS = (".qweight", ".qzeros", ".weight_packed", ".weight_scale", ".weight_scale_inv")
_UNREADABLE = Scheme(_SURE_SIGNS, _refuse)
