"""AMD's HIP runtime.

This uses ctypes because AMD's hip-python looks for a library by itself and cannot be given one, so
it may bring a second runtime into a process that has PyTorch's.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator, Mapping
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mxir.devices.gpu.runtime import GpuError, GpuMemoryError, Grid, argument_list
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named

if TYPE_CHECKING:
    from mxir.compiler.kernel import Kernel

_OVERRIDE = "MXIR_HIP_LIBRARY"
_FILE_NAMES = tuple(f"libamdhip64.so{suffix}" for suffix in ("", ".7", ".6", ".5"))
_DRIVERS = ("/dev/kfd", "/dev/dxg")  # Linux's, and that of WSL

_GENERIC_RUNTIME = "ROCm 6.4 or later, in a release that knows this GPU"

_OUT_OF_MEMORY = 2
_TO_DEVICE, _TO_HOST = 1, 2
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_END_OF_LIST = 3

# Where each leaves the chip's name. From HIP 6 on, the second still fills the old structure.
_PROPERTIES = {"hipGetDevicePropertiesR0600": 1160, "hipGetDeviceProperties": 396}
# Features follow a colon. What follows a dash, as in gfx1250-strict, makes it another chip.
_CHIP = re.compile(rb"gfx[0-9a-f]+(-[0-9a-z]+)*")


def may_have_gpu() -> bool:
    """Loading the runtime only to hear that it has no GPU would take a tenth of a second."""
    has_driver = any(Path(driver).exists() for driver in _DRIVERS)
    return has_driver or bool(os.environ.get(_OVERRIDE) or _loaded())


def _loaded() -> list[str]:
    with contextlib.suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        if "libamdhip64" in maps:
            return re.findall(r" (/.*/libamdhip64[^/\s]*)$", maps, re.M)
    return []


def _candidates() -> Iterator[str]:
    yield from _loaded()[:1]
    if importlib.util.find_spec("rocm_sdk"):
        with contextlib.suppress(ImportError, OSError):
            yield from map(str, importlib.import_module("rocm_sdk").find_libraries("amdhip64"))
    torch = importlib.util.find_spec("torch")
    roots = [*((torch and torch.submodule_search_locations) or [])]
    roots += filter(None, map(os.environ.get, ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")))
    for root in (*roots, "/opt/rocm"):
        yield from (str(x) for name in _FILE_NAMES if (x := Path(root, "lib", name)).exists())
    yield from _FILE_NAMES


def _require_no_other(path: str) -> None:
    """A bare name is the loader's to look up, and it tries the loaded libraries first."""
    loaded, file = _loaded(), Path(path).resolve()
    if loaded and "/" in path and "libamdhip64" in file.name and str(file) not in loaded:
        raise Error(f"{_OVERRIDE} is {path}, but the process has loaded {loaded[0]}; unset it")


def open_runtime() -> Hip:
    if path := os.environ.get(_OVERRIDE):
        _require_no_other(path)
        try:
            return Hip(ctypes.CDLL(path))
        except OSError as error:
            raise Error(f"cannot load {_OVERRIDE}: {error}") from None
    reasons = []
    for path in _candidates():
        try:
            return Hip(ctypes.CDLL(path))
        except OSError as error:
            reasons.append(error)
    raise GpuError(
        f"cannot load the HIP runtime ({reasons[0]}); "
        f"install ROCm, or name its libamdhip64 in {_OVERRIDE}"
    )


class Hip:
    """Integers go to C as `int`, so each that is wider must be wrapped in its type."""

    name = "hip"
    dlpack_type = 10
    # DLPack has neither number on ROCm. The first is the null stream, and the second waits for it.
    dlpack_streams: Mapping[int, int] = {_LEGACY_STREAM: 0, _PER_THREAD_STREAM: 0}

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        for name in ("hipInit", "hipGetErrorName", "hipModuleLaunchKernel"):
            if not hasattr(library, name):
                raise OSError(f"{library._name} has no {name}")
        library.hipGetErrorName.restype = c_char_p
        self._has_graphs = hasattr(library, "hipStreamIsCapturing")
        self._has_capture_modes = hasattr(library, "hipThreadExchangeStreamCaptureMode")
        self._call("hipInit", 0)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise self._error(name, status)

    def _result(self, name: str, type_: type, *arguments: Any) -> Any:
        result = type_()
        self._call(name, byref(result), *arguments)
        return result.value

    def _error(self, name: str, status: int) -> GpuError:
        if hasattr(self._library, "hipGetLastError"):
            self._library.hipGetLastError()  # or PyTorch would report it after its next launch
        kind = GpuMemoryError if status == _OUT_OF_MEMORY else GpuError
        return kind(f"{name} failed with {self._library.hipGetErrorName(status).decode()}")

    def chips(self) -> list[str]:
        return [self._chip(index) for index in range(self._result("hipGetDeviceCount", c_int))]

    def _chip(self, index: int) -> str:
        name = next(name for name in _PROPERTIES if hasattr(self._library, name))
        properties = ctypes.create_string_buffer(4096)
        self._call(name, properties, index)
        found = _CHIP.match(properties.raw, _PROPERTIES[name]) or _CHIP.search(properties.raw)
        if not found:
            raise GpuError(f"{name} names no chip for GPU {index}")
        return found[0].decode()

    def current(self) -> int:
        index = c_int()
        if status := self._library.hipGetDevice(byref(index)):
            raise self._error("hipGetDevice", status)
        return index.value

    def select(self, index: int) -> None:
        self._call("hipSetDevice", index)

    def load(self, kernel: Kernel) -> int:
        module = c_void_p()
        if status := self._library.hipModuleLoadData(byref(module), kernel.hsaco):
            error, target = self._error("hipModuleLoadData", status), kernel.signature.target
            if status != _OUT_OF_MEMORY and target_named(target).members:
                raise GpuError(f"{error}; code for {target} needs {_GENERIC_RUNTIME}")
            raise error
        try:
            return self._result("hipModuleGetFunction", c_void_p, module, kernel.name.encode())
        except GpuError:
            self._call("hipModuleUnload", module)
            raise

    def launcher(
        self, function: int, grid: Grid, lanes: int, arguments: ctypes.Array, size: int
    ) -> Callable[[int], None]:
        extra = argument_list(arguments, size, _END_OF_LIST)
        fixed = (c_void_p(function), *map(c_uint, grid), lanes, 1, 1, 0)
        launch_kernel = self._library.hipModuleLaunchKernel

        def launch(stream: int) -> None:
            if status := launch_kernel(*fixed, c_void_p(stream), None, extra):
                raise self._error("hipModuleLaunchKernel", status)

        return launch

    def allocate(self, size: int) -> int:
        address = c_void_p()
        if status := self._library.hipMalloc(byref(address), c_size_t(size)):
            raise self._error("hipMalloc", status)
        return address.value or 0

    def free(self, address: int) -> None:
        self._call("hipFree", c_void_p(address))

    def upload(self, to: int, source: int, size: int, stream: int) -> None:
        self._copy(to, source, size, _TO_DEVICE, stream)

    def download(self, to: int, source: int, size: int, stream: int) -> None:
        self._copy(to, source, size, _TO_HOST, stream)

    def _copy(self, to: int, source: int, size: int, kind: int, stream: int) -> None:
        ends = c_void_p(to), c_void_p(source)
        self._call("hipMemcpyAsync", *ends, c_size_t(size), kind, c_void_p(stream))

    def synchronize(self, stream: int) -> None:
        self._call("hipStreamSynchronize", c_void_p(stream))

    def is_capturing(self, stream: int) -> bool:
        if not self._has_graphs:
            return False
        capture = c_int()
        if status := self._library.hipStreamIsCapturing(c_void_p(stream), byref(capture)):
            raise self._error("hipStreamIsCapturing", status)
        return bool(capture.value)

    def exchange_capture_mode(self, mode: int) -> int:
        if not self._has_capture_modes:
            return mode
        self._call("hipThreadExchangeStreamCaptureMode", byref(exchanged := c_int(mode)))
        return exchanged.value

    def create_event(self) -> int:
        return self._result("hipEventCreate", c_void_p)

    def destroy_event(self, event: int) -> None:
        self._call("hipEventDestroy", c_void_p(event))

    def record(self, event: int, stream: int) -> None:
        self._call("hipEventRecord", c_void_p(event), c_void_p(stream))

    def queue_wait(self, stream: int, event: int) -> None:
        self._call("hipStreamWaitEvent", c_void_p(stream), c_void_p(event), 0)

    def milliseconds(self, start: int, stop: int) -> float:
        return self._result("hipEventElapsedTime", c_float, c_void_p(start), c_void_p(stop))
