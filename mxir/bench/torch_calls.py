"""Running and capturing calls of PyTorch. Nothing here imports it before `is_usable` has."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mxir.bench.gemm_data import Layout
from mxir.bench.problem import Array, Setting, Trial
from mxir.devices.gpu.gpu import Gpu
from mxir.ops.gemm.operands import strided


def torch_module() -> Any:
    return importlib.import_module("torch")


def is_usable(gpu: Gpu) -> bool:
    if not importlib.util.find_spec("torch"):
        return False
    return bool(
        getattr(torch_module().version, gpu.runtime.name) and torch_module().cuda.is_available()
    )


def version() -> str:
    return str(torch_module().__version__)


def device_of(setting: Setting) -> str:
    return f"cuda:{setting.gpu.index}"


def upload(array: Array, setting: Setting) -> Any:
    """With its strides. It goes as bytes, since PyTorch takes no bfloat16 from NumPy."""
    torch = torch_module()
    layout = Layout(array.dtype, array.shape, tuple(x // array.itemsize for x in array.strides))
    memory = strided(array, [layout.extent], [array.itemsize]).view(np.uint8)
    elements = (
        torch.from_numpy(memory).to(device_of(setting)).view(getattr(torch, array.dtype.name))
    )
    return elements.as_strided(layout.shape, layout.strides)


def download(tensor: Any, layout: Layout) -> Array:
    torch = torch_module()
    torch.cuda.synchronize(tensor.device)
    return tensor.contiguous().view(torch.uint8).cpu().numpy().view(layout.dtype)


def stream_trial(setting: Setting, call: Callable[[int], None], *checking: Any) -> Trial:
    """On the benchmark's stream, but in PyTorch's own graphs, which its allocator knows of."""
    torch = torch_module()
    stream = torch.cuda.ExternalStream(setting.stream, device_of(setting))

    def on_stream(action: Callable[..., object], *arguments: object) -> None:
        with torch.cuda.stream(stream):
            action(*arguments)

    @contextlib.contextmanager
    def capture(queue: Callable[[], object]) -> Iterator[Callable[[], object]]:
        graph = torch.cuda.CUDAGraph()
        on_stream(graph.capture_begin)
        try:
            queue()
        finally:
            on_stream(graph.capture_end)
        yield functools.partial(on_stream, graph.replay)

    torch.cuda.synchronize(device_of(setting))  # for the uploads
    return Trial(functools.partial(on_stream, call), capture, *checking)


def release_memory() -> None:
    """What PyTorch's allocator keeps is lost to mxir's arrays."""
    torch_module().cuda.empty_cache()
