"""`mxir.quantize`: activations by a kernel, and everything else on the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mxir.devices.arguments import overlaps, overlaps_itself
from mxir.devices.device import Device
from mxir.devices.foreign import as_numpy, is_tensor_type, note_write, untraced
from mxir.devices.memory import GpuView
from mxir.dialects.errors import Error
from mxir.formats import quantisers
from mxir.formats.format import Format
from mxir.formats.packing import Array
from mxir.formats.scaled import ScaledTensor, quantiser_block, scaled_format
from mxir.ops.quantize.specs import SOURCES, QuantiserSpec, are_aligned
from mxir.runtime.calls import Call

_F32 = np.dtype(np.float32)


@untraced
def quantize(
    x: Any,
    format: str,
    *,
    block_size: int | tuple[int, int] | None = None,
    symmetric: bool = True,
    rounding: str = "floor",
    out: ScaledTensor | None = None,
    target: str | None = None,
    device: Device | str | None = None,
    stream: object = None,
) -> Any:
    """Quantise `[..., rows, K]`. docs/quantised.md and docs/scaled.md have the formats and rules.

    A kernel makes a `ScaledTensor` whose rows have scales of their own, if `x` is on a GPU or any
    of the last four arguments is given.
    """
    call = Call((x,), stream, model=x)
    row, values = quantisers.checked_arguments(x, format, rounding, call.stream)
    block = quantiser_block(row, block_size, symmetric) if row.is_scaled else None
    has_kernel = row.is_scaled and values.dtype.name in SOURCES and (not block or block[0] == 1)
    is_asked = any(argument is not None for argument in (out, target, device, stream))
    if is_asked and not has_kernel:
        raise Error(
            "out, target, device and stream are for the kernel, which quantises f16, bf16 or f32 "
            "to fp8 or scaled_int8, by row or in blocks of one row"
        )
    if not has_kernel or not (is_asked or isinstance(values, GpuView)):
        return quantisers.quantize(
            x, format, block_size=block_size, symmetric=symmetric, rounding=rounding
        )

    format_ = scaled_format(row, block)
    shape = (*values.shape[:-2], *format_.part_shape("scales", _F32, *values.shape[-2:]))
    if out is None:
        out = ScaledTensor(_new(call, values.shape, row.code.dtype), _new(call, shape, _F32), block)
        parts = [values, out._arrays["codes"], as_numpy(out.scales, call.stream)]
    else:
        parts = [values, *_checked_out(out, format_, values, shape, call.stream)]
    where = call.stream if isinstance(values, GpuView) else stream
    for matrices in _as_matrices(parts):
        source = SOURCES[values.dtype.name]
        spec = QuantiserSpec(source, row.code, format_.block or None, are_aligned(matrices))
        operands = (_as_operand(matrix, call.stream) for matrix in matrices)
        grid = spec.workgroups(*matrices[2].shape)
        spec.kernel.launch(grid, *operands, target=target, device=device, stream=where)
    return out


def _new(call: Call, shape: tuple[int, ...], dtype: Any) -> Any:
    call.new_result(shape, np.dtype(dtype))
    return call.result


def _checked_out(
    out: object, format_: Format, values: Array, shape: tuple[int, ...], stream: int
) -> list[Array]:
    is_alike = isinstance(out, ScaledTensor) and out._format == format_ and not out._is_transposed
    if not isinstance(out, ScaledTensor) or not is_alike or out.shape != values.shape:
        raise Error(f"out must be a ScaledTensor of the shape {values.shape}, with {format_}")
    codes, scales = (as_numpy(part, stream) for part in (out.data, out.scales))
    if (scales.dtype, scales.shape) != (_F32, shape):
        raise Error(
            f"the scales of out must be float32 of the shape {shape}, "
            f"not {scales.dtype} of {scales.shape}"
        )
    pairs = (codes, scales), (codes, values), (scales, values)
    if any(overlaps(*pair) for pair in pairs) or any(map(overlaps_itself, (codes, scales))):
        raise Error("the codes and the scales of out must overlap neither x nor themselves")
    for part in (out.data, out.scales):
        if is_tensor_type(type(part)):
            note_write(part)
    return [codes, scales]


def _as_matrices(arrays: Sequence[Array]) -> Iterator[list[Array]]:
    """All their rows at once, unless the strides of the leading axes forbid it."""
    try:
        rows = np.prod(arrays[0].shape[:-1], dtype=int)
        matrices = [x.reshape((rows, x.shape[-1]), copy=False) for x in arrays]
    except ValueError:
        for index in range(len(arrays[0])):
            yield from _as_matrices([x[index] for x in arrays])
    else:
        yield matrices


def _as_operand(matrix: Array, stream: int) -> Any:
    """A call is remembered only if its arrays can describe themselves."""
    if not isinstance(matrix, GpuView):
        return matrix
    from mxir.devices.gpu_array import GpuArray

    return GpuArray._of(matrix, stream)
