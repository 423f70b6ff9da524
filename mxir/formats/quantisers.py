"""The part of `mxir.quantize` that NumPy does."""

from __future__ import annotations

from typing import Any

import numpy as np

from mxir.devices.foreign import as_numpy, is_tensor_type, stream_for, untraced
from mxir.devices.memory import GpuView, on_host
from mxir.dialects.errors import Error
from mxir.formats.format import Format
from mxir.formats.packing import Array
from mxir.formats.parts import as_array
from mxir.formats.table import BY_QUANTISER_NAME, tensor_class


@untraced
def quantize(
    x: Any,
    format: str,
    *,
    block_size: int | tuple[int, int] | None = None,
    symmetric: bool = True,
    rounding: str = "floor",
) -> Any:
    """Quantise `[..., rows, K]` on the host, and put the result where `x` is."""
    stream = stream_for(None, [x])
    row, values = checked_arguments(x, format, rounding, stream)
    host_values = on_host(values, stream)
    tensor = tensor_class(row)._quantize(row, host_values, block_size, symmetric, rounding)
    if is_tensor_type(type(x)):
        from mxir.devices.tensors import copy_beside

        return tensor._converted(lambda part: copy_beside(x, part))
    return tensor.to(values.gpu) if isinstance(values, GpuView) else tensor


def checked_arguments(x: Any, format: str, rounding: str, stream: int) -> tuple[Format, Array]:
    """The table's row, and a view of `x`."""
    if not isinstance(format, str) or format not in BY_QUANTISER_NAME:
        raise Error(f"unknown format {format!r}; choose from {', '.join(BY_QUANTISER_NAME)}")
    row, values = BY_QUANTISER_NAME[format], as_array("x", as_numpy(x, stream))
    if not np.can_cast(values.dtype, float) or values.ndim < 2:
        raise Error(
            f"x must be a matrix of real numbers, not {values.dtype} of the shape {values.shape}"
        )
    if rounding != "floor" and not row.has_mx_scales:
        raise Error(f"rounding chooses the scales of MX formats, and {format} is none")
    return row, values
