"""PyTorch's tensors. Asking them directly is several times faster than DLPack."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from mxir.devices.gpu.finding import gpu_at
from mxir.devices.gpu.gpu import NULL_STREAMS, Gpu
from mxir.devices.memory import Memory, array_at
from mxir.dialects.errors import Error

_NAMES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
)
_TORCH_TYPES = {np.dtype(name): getattr(torch, name) for name in _NAMES if hasattr(torch, name)}
_NUMPY_TYPES = {theirs: ours for ours, theirs in _TORCH_TYPES.items()}
if hasattr(torch, "float4_e2m1fn_x2"):
    _NUMPY_TYPES[torch.float4_e2m1fn_x2] = np.dtype(np.uint8)

_DLPACK_ROCM, _DLPACK_CUDA = 10, 2

_AS_IT_IS = contextlib.nullcontext()
_NOT_ITS_CAPTURE = (
    "PyTorch, which did not begin the capture, cannot allocate; pass out, and resolve conjugates"
)

_Layout = tuple[np.dtype[Any], Sequence[int], Sequence[int], bool]


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _NUMPY_TYPES:
        raise Error(f"mxir cannot use {dtype}")
    return _NUMPY_TYPES[dtype]


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    if dtype not in _TORCH_TYPES:
        raise Error(f"PyTorch has no type for {dtype}")
    return _TORCH_TYPES[dtype]


def torch_type_named(name: str) -> torch.dtype:
    if name not in _NAMES:
        raise Error(f"PyTorch has no type {name!r}")
    return getattr(torch, name)


def current_stream(gpu: Gpu) -> int:
    """`torch.cuda.current_stream` would take longer than all the rest of a call."""
    return torch._C._cuda_getCurrentRawStream(gpu.index)


def is_capturing(gpu: Gpu) -> bool:
    """Whether PyTorch is capturing a graph on this GPU. The graph then keeps what it allocates."""
    is_its_gpu = gpu.runtime.dlpack_type == (_DLPACK_ROCM if torch.version.hip else _DLPACK_CUDA)
    return is_its_gpu and torch.cuda.is_initialized() and gpu.is_capturing(current_stream(gpu))


def _on_stream(gpu: Gpu, stream: int) -> contextlib.AbstractContextManager[None]:
    """PyTorch hands a tensor's memory on in the order of the stream that it was allocated on."""
    if stream == current_stream(gpu):
        return _AS_IT_IS
    if not is_capturing(gpu):
        gpu.refuse_capture(stream, _NOT_ITS_CAPTURE)
    if stream in NULL_STREAMS:
        return torch.cuda.stream(torch.cuda.default_stream(gpu.index))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, gpu.index))


def _stored(
    tensor: torch.Tensor, gpu: Gpu | None = None, stream: int = 0
) -> tuple[int, _Layout, torch.Tensor]:
    """Its address, its layout, and the tensor that holds its values."""
    is_lazy = tensor.is_conj() or tensor.is_neg()  # its memory holds other values than it
    if is_lazy:
        with _on_stream(gpu, stream) if gpu else _AS_IT_IS:
            tensor = tensor.resolve_conj().resolve_neg()
    try:
        layout = numpy_type(tensor.dtype), tensor.shape, tensor.stride(), not is_lazy
        return tensor.data_ptr(), layout, tensor
    except RuntimeError:
        raise Error(f"a {type(tensor).__name__} of {tensor.layout} has no plain memory") from None


def describe(tensor: torch.Tensor, stream: int) -> Memory | None:
    if not tensor.is_cuda:
        return None
    gpu = gpu_at(_DLPACK_ROCM if torch.version.hip else _DLPACK_CUDA, tensor.get_device())
    address, layout, owner = _stored(tensor, gpu, stream)
    return Memory(address, (gpu, *layout), owner)


def host_view(tensor: torch.Tensor) -> NDArray[Any]:
    if not tensor.is_cpu:
        raise Error(f"mxir cannot use a tensor on the device '{tensor.device}'")
    address, layout, owner = _stored(tensor)
    return array_at(address, *layout, owner)


def empty(like: torch.Tensor, shape: Sequence[int], dtype: np.dtype[Any]) -> torch.Tensor:
    try:
        return like.new_empty(shape, dtype=torch_type(dtype))
    except RuntimeError:
        raise Error(f"there is no memory for a tensor of the shape {tuple(shape)}") from None


def allocate(
    like: torch.Tensor, gpu: Gpu, shape: Sequence[int], dtype: np.dtype[Any], stream: int
) -> tuple[torch.Tensor, Memory]:
    with _on_stream(gpu, stream):
        tensor = empty(like, shape, dtype)
    return tensor, Memory(tensor.data_ptr(), (gpu, dtype, shape, None, True), tensor)


def captured_scratch(gpu: Gpu, size: int, stream: int) -> Memory:
    """Bytes from the pool of the graph that PyTorch is capturing."""
    like = torch.empty(0, device=torch.device("cuda", gpu.index))
    return allocate(like, gpu, (size,), np.dtype(np.uint8), stream)[1]


def copy_beside(like: torch.Tensor, array: NDArray[Any]) -> torch.Tensor:
    tensor = torch.empty(array.shape, dtype=torch_type(array.dtype), device="cpu")
    host_view(tensor)[...] = array
    return tensor.to(like.device)


def is_recorded(values: Sequence[object]) -> bool:
    """Whether PyTorch's compiler or its autograd must see what is done with these."""
    given = [value for value in values if isinstance(value, torch.Tensor)]
    if torch.compiler.is_compiling() and given:
        # The compiler may run an op on real tensors.
        return torch.compiler.is_dynamo_compiling() or type(given[0]) is not torch.Tensor
    return has_tangent(given) or (
        torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
    )


def has_tangent(given: Sequence[torch.Tensor]) -> bool:
    is_forward_mode = forward_ad._current_level >= 0
    return is_forward_mode and any(forward_ad.unpack_dual(x).tangent is not None for x in given)


_NO_DERIVATIVE = (
    "a plan or an export has no derivative; for a GEMM use mxir.gemm, or detach its operands"
)


class _Undifferentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *operands: object) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *derivatives: object) -> NoReturn:
        raise Error(_NO_DERIVATIVE)

    jvp = backward


def refuse_derivatives(result: torch.Tensor, values: Sequence[object]) -> None:
    """Make a derivative through `result` raise. Otherwise it would count as zero."""
    operands = [value for value in values if value is not result]
    if is_recorded(operands):
        _Undifferentiable.apply(result, *operands)
