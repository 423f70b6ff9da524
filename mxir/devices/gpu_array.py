"""`mxir.GpuArray`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxir.devices import copies, dlpack
from mxir.devices.arguments import address_of, require_aligned
from mxir.devices.device import gpu_named
from mxir.devices.foreign import as_numpy, stream_for
from mxir.devices.gpu.gpu import Gpu
from mxir.devices.memory import GpuView, Memory, OwnArray, download, on_host
from mxir.dialects.errors import Error

_DLPACK_NULL_STREAM = 1  # on CUDA; older HIP runtimes would take it for an address


class GpuArray(OwnArray):
    """A copy of `array` in a GPU's memory. Other libraries take it through DLPack."""

    def __init__(self, array: Any, device: str | Gpu = "hip") -> None:
        stream = stream_for(None, [array])
        values = as_numpy(array, stream)
        is_plain = isinstance(values, np.ndarray) and not np.ma.isMaskedArray(values)
        if not is_plain or not np.can_cast(values.dtype, np.complex128):
            raise Error(f"expected an array of numbers, found {type(array).__name__}")
        require_aligned("the array", values)
        gpu = gpu_named(device, others="or a numbered GPU such as 'hip:1'")
        self._memory, self._stream = copies.upload(gpu, on_host(values, stream)), 0

    @classmethod
    def _allocate(
        cls, like: object, gpu: Gpu, shape: Sequence[int], dtype: np.dtype[Any], stream: int
    ) -> tuple[GpuArray, Memory]:
        gpu.refuse_capture(stream, "mxir cannot allocate the result; pass out")
        array = cls.__new__(cls)
        array._memory, array._stream = copies.empty(gpu, shape, dtype), stream
        return array, array._memory

    @classmethod
    def _of(cls, view: GpuView, stream: int = 0) -> GpuArray:
        """A part of another array, which it keeps allocated."""
        strides = tuple(stride // view.itemsize for stride in view.strides)
        layout = view.gpu, view.dtype, view.shape, strides, view.flags.writeable
        array = cls.__new__(cls)
        array._memory, array._stream = Memory(address_of(view), layout, view.memory.owner), stream
        return array

    def _free(self) -> None:
        self._memory.owner.free()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._memory.layout[2])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._memory.layout[1]

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. It waits for the stream that used the array last."""
        return download(self._memory.view(), self._stream)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a GPU reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)

    def _on_stream(self, stream: int) -> Memory:
        memory = self._memory
        # A capture runs nothing, and cannot wait for what lies outside it.
        if stream != self._stream and not (gpu := memory.layout[0]).is_capturing(stream):
            gpu.refuse_capture(self._stream, "no other stream can wait for an array that it used")
            gpu.order(self._stream, stream)
            self._stream = stream
        return Memory(memory.address, memory.layout, memory.owner)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._memory.layout[0]
        return gpu.runtime.dlpack_type, gpu.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a GpuArray is exported only where it is; .numpy() copies it")
        is_unordered = stream == -1
        handle = 0 if stream is None or stream == _DLPACK_NULL_STREAM else stream
        memory = self._memory if is_unordered else self._on_stream(handle)
        return dlpack.export(memory.view(), max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        gpu = self._memory.layout[0]
        return GpuArray, (self.numpy(), f"{gpu.runtime.name}:{gpu.index}")

    def __repr__(self) -> str:
        return f"<GpuArray of {self.dtype}, shape {self.shape}, on {self._memory.layout[0]}>"
