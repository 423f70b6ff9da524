"""The table of formats. Shapes, checks, references, IR, layers and exports follow from its rows."""

from __future__ import annotations

import functools
import pkgutil
from typing import Any

import numpy as np

from mxir.dialects.elements import (
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E4M3_FNUZ,
    E5M2,
    E5M2_FNUZ,
    E8M0,
    F32,
    I8,
    U2,
    U4,
    U8,
    Element,
)
from mxir.dialects.fields import Field, Plane
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.formats.format import Format, Scales
from mxir.formats.gguf_types import GGUF_TYPES

# bitsandbytes' tables, each entry of which is rounded to f32.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)
_FP4 = tuple(sign * x / 12 for sign in (1, -1) for x in (0, 0.0625, 8, 12, 4, 6, 2, 3))


def _integers(code: Element) -> Format:
    """ONNX's MatMulNBits. A tensor chooses its own block size."""
    return Format(
        f"int{code.bits}",
        code,
        (Scales("scales", None, 32),),
        tensor="nbits:NBitsTensor",
        quantiser_names=(f"int{code.bits}",),
        zero_point=1 << code.bits - 1,
        pads_last_block=True,
        packed_along="k" if code.bits < 8 else None,
    )


def _mx(name: str, code: Element, *quantiser_names: str, unit: float = 1) -> Format:
    """OCP's Microscaling Formats, version 1.0."""
    return Format(
        name,
        code,
        (Scales("scales", E8M0, MX_BLOCK),),
        tensor="mx:MxTensor",
        quantiser_names=quantiser_names,
        unit=unit,
        packed_along="k" if code.bits < 8 else None,
    )


def _scaled(name: str, code: Element, *aliases: str) -> Format:
    """With a scale for each row. A tensor may choose blocks instead."""
    return Format(
        f"scaled_{name}",
        code,
        (Scales("scales", None, None),),
        tensor="scaled:ScaledTensor",
        quantiser_names=(f"scaled_{name}", *aliases),
    )


def _bitsandbytes(name: str, table: tuple[float, ...]) -> Format:
    """An even code is the high half of its byte. A tensor chooses its own block size."""
    return Format(
        name,
        U8,
        (Scales("scales", F32, 64),),
        tensor="nf4:Nf4Tensor",
        code_field=Field(16, (Plane(4, 4, (-4, 8, 16, 32, 64)),)),
        table=tuple(np.array(table, np.float32).tolist()),
    )


FORMATS = {
    row.name: row
    for row in (
        _integers(U2),
        _integers(U4),
        _integers(U8),
        _mx("mx_e4m3", E4M3, "mxfp8", "mxfp8_e4m3", "e4m3"),
        _mx("mx_e5m2", E5M2, "mxfp8_e5m2", "e5m2"),
        _mx("mx_e2m3", E2M3, "mxfp6", "mxfp6_e2m3", "e2m3"),
        _mx("mx_e3m2", E3M2, "mxfp6_e3m2", "e3m2"),
        _mx("mx_e2m1", E2M1, "mxfp4", "mxfp4_e2m1", "e2m1"),
        _mx("mx_int8", I8, "mxint8", unit=1 / 64),
        Format(
            "nvfp4",
            E2M1,
            (Scales("scales", E4M3, 16), Scales("global_scale", F32, None)),
            tensor="nvfp4:Nvfp4Tensor",
            quantiser_names=("nvfp4",),
            packed_along="k",
        ),
        _scaled("e4m3", E4M3, "fp8"),
        _scaled("e5m2", E5M2),
        _scaled("e4m3fnuz", E4M3_FNUZ),
        _scaled("e5m2fnuz", E5M2_FNUZ),
        _scaled("int8", I8),
        _bitsandbytes("nf4", _NF4),
        _bitsandbytes("bnb_fp4", _FP4),
        *GGUF_TYPES.values(),
    )
}
BY_QUANTISER_NAME = {name: row for row in FORMATS.values() for name in row.quantiser_names}
MX_FORMATS = {row.code: row for row in FORMATS.values() if row.has_mx_scales}
SCALED_FORMATS = {row.code.dtype: row for row in FORMATS.values() if row.is_scaled}


@functools.cache
def tensor_class(format_: Format) -> Any:
    """It is found by name, since the classes are built on this table."""
    return pkgutil.resolve_name(f"{__package__}.{format_.tensor}")
