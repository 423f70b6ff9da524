"""NVFP4: e2m1 codes, an e4m3 scale for each 16 of them, and an f32 scale for the tensor."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from mxir.dialects.elements import E2M1, E4M3, Element
from mxir.dialects.errors import Error
from mxir.formats.format import Format
from mxir.formats.packing import Array
from mxir.formats.parts import codes_and_scales, in_own_types, kept, number_as_array, typed
from mxir.formats.quantised import Quantised
from mxir.formats.rounding import codes_by_blocks, largest_value, require_fixed_blocks, spacing
from mxir.formats.table import FORMATS

_ROW = FORMATS["nvfp4"]
_CODES, _SCALES = (ml_dtypes.finfo(element.dtype) for element in (E2M1, E4M3))


class Nvfp4Tensor(Quantised):
    """`W[..., n, k] = code[..., n, k] * scales[..., n, k // 16] * global_scale`.

    data:         uint8 `[..., rows, ceil(K / 2)]`, low nibble first.
    scales:       uint8 or float8_e4m3fn `[..., rows, ceil(K / 16)]`.
    global_scale: a number, or a float32 array that broadcasts to `[..., rows, 1]`. It multiplies.
    k:            by default all the codes that `data` holds.
    """

    _PARTS = ("data", "scales", "global_scale")
    _BROADCASTS = (("global_scale", 2),)
    _OP = "gemm_nvfp4", "Tensor data, Tensor scales, Tensor global_scale"

    def __init__(self, data: Any, scales: Any, global_scale: Any, k: int | None = None) -> None:
        format_, codes, block_scales, k = codes_and_scales(_ROW, data, scales, k)
        global_scale = number_as_array("global_scale", global_scale, (1,))
        given, shape = typed("global_scale", global_scale, "float32"), (*codes.shape[:-1], 1)
        try:
            by_rows = np.broadcast_to(given, shape, subok=True)
        except ValueError:
            raise Error(
                f"global_scale has the shape {given.shape}, which does not broadcast to {shape}"
            ) from None
        self.data, self.scales = kept(data, codes), kept(scales, block_scales)
        self.global_scale, self.k = kept(global_scale, given), k
        arrays = in_own_types(format_, codes, block_scales) | {"global_scale": by_rows}
        super().__init__(format_, codes.shape[-2], k, arrays)

    @classmethod
    def _format_for(cls, *options: Any) -> Format:
        return _ROW

    @classmethod
    def _quantize(
        cls, row: Format, values: Array, block_size: int | None, symmetric: bool, rounding: str
    ) -> Nvfp4Tensor:
        require_fixed_blocks(row, block_size, symmetric)
        global_scale = _global_scale(values)

        def quantize_blocks(blocks: Array) -> tuple[Array, Array]:
            ideal = np.abs(blocks).max(-1) / (float(_CODES.max) * global_scale)
            scales = _nearest(np.maximum(ideal, float(_SCALES.smallest_subnormal)), E4M3)
            codes = _nearest(blocks / (scales.astype(float)[..., None] * global_scale), E2M1)
            return codes.view(np.uint8), scales.view(np.uint8)

        return cls(*codes_by_blocks(row, values, quantize_blocks), global_scale, values.shape[-1])


def _global_scale(values: Array) -> float:
    """It makes the largest magnitude the largest code times the largest scale."""
    with np.errstate(invalid="ignore"):
        amax = max(abs(float(values.max(initial=0))), abs(float(values.min(initial=0))))
    limit, top = largest_value(values.dtype), float(_CODES.max) * float(_SCALES.max)
    if not amax <= limit:
        raise Error("x must be finite, and within the range of float32, to become nvfp4")
    scale = np.float32(amax / top)
    if float(scale) * top > limit:
        scale = np.nextafter(scale, np.float32(0))
    return float(max(scale, np.finfo(np.float32).tiny))


def _nearest(values: Array, element: Element) -> Array:
    """Saturating, and with one rounding: ml_dtypes would round a float64 twice."""
    unit, largest = spacing(values, element), float(ml_dtypes.finfo(element.dtype).max)
    return np.clip(np.rint(values / unit) * unit, -largest, largest).astype(element.dtype)
