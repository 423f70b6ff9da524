"""A libamdhip64 whose GPUs are the simulator.

The library's functions jump to the methods of a `StandIn` in the same process. It is at least as
strict as HIP: the host cannot touch its memory, nothing that is queued on a stream happens until
somebody waits, and each launch must agree with the metadata in its code object.
"""

import ctypes
import functools
import gc
import io
import itertools
import math
import mmap
import re
import tempfile
import threading
import traceback
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

import msgpack
import numpy as np
from captures import Captures
from dlpack_producer import ForeignArray
from elftools.elf.elffile import ELFFile
from numpy.lib.array_utils import byte_bounds
from support import MAP_NORESERVE

import mxir
from mxir.compiler.toolchain import bundled
from mxir.devices.arguments import Arguments, Region
from mxir.devices.pages import blank_pages

STATUSES = {
    "InvalidValue": 1,
    "OutOfMemory": 2,
    "InvalidConfiguration": 9,
    "NoDevice": 100,
    "InvalidDevice": 101,
    "InvalidImage": 200,
    "NoBinaryForGpu": 209,
    "InvalidHandle": 400,
    "NotFound": 500,
    "NotReady": 600,
    "IllegalAddress": 700,
    "LaunchOutOfResources": 701,
    "LaunchFailure": 719,
    "StreamCaptureUnsupported": 900,
    "Unknown": 999,
}
_NAMES = {0: b"hipSuccess"} | {n: f"hipError{name}".encode() for name, n in STATUSES.items()}
_LDS_BYTES = {"gfx950": 160 << 10, "gfx1250": 320 << 10}
_GENERIC_TARGETS = {"gfx11-generic": "gfx11[05][0-3]", "gfx12-generic": "gfx120[01]"}
_P = c_uint64  # a pointer or a handle
_LEGACY_STREAM = 1
_FUNCTIONS = {}
# The collector may free one test's memory in the next, or between the two.
_connected, _unfreed = [], {}


class RefusalError(Exception):
    def __init__(self, status, reason):
        super().__init__(reason)
        self.status = STATUSES.get(status, status)


def _require(condition, status, reason):
    if not condition:
        raise RefusalError(status, reason)


def _exported(name, *types):
    def register(method):
        _FUNCTIONS[name] = method, types
        return method

    return register


def _put(address, value):
    type(value).from_address(address).value = value.value


@functools.cache
def _built():
    """Its file has another name, so that no search for a loaded libamdhip64 finds it by chance."""
    folder = tempfile.TemporaryDirectory(prefix="mxir-hip-")
    code, library = Path(folder.name, "stand_in.o"), Path(folder.name, "stand_in.so")
    parameters, arguments = (", ".join(f"{t}x{i}" for i in range(11)) for t in ("long ", ""))
    source = "".join(
        f"long (*to_{name})({parameters});\n"
        f"long {name}({parameters}) {{ return to_{name}({arguments}); }}\n"
        for name in (*_FUNCTIONS, "hipGetErrorName", "hipGetErrorString")
    )
    bundled("clang").run("-c", "-fPIC", "-x", "c", "-", "-o", code, text=source)
    bundled("ld.lld").run("-shared", code, "-o", library)
    return library, ctypes.CDLL(str(library)), folder


@dataclass
class Allocation:
    gpu: int
    begin: int
    contents: np.ndarray
    reservation: mmap.mmap = field(repr=False)


@dataclass
class Module:
    gpu: int
    image: bytes = field(repr=False)
    kernels: dict = field(repr=False)  # the metadata of each, by name
    is_launched: bool = False


@dataclass
class Launch:
    kernel: mxir.Kernel
    grid: tuple
    gpu: int
    stream: int


class StandIn:
    def __init__(self, chips=("gfx1201",)):
        self.chips = list(chips)
        self.calls, self.launches, self.refusals = [], [], []
        self.allocations, self.modules = {}, {}
        self.queues = {}  # of what is yet to happen, by GPU and stream
        self.captures = Captures()
        self.milliseconds = lambda kernel, grid: 0.01 * math.prod(grid)
        self._functions, self.events, self._streams, self._failures = {}, {}, {}, {}
        self._handles, self._clock = itertools.count(0x7E57_0000_0000, 16), 0.0
        self._thread, self._lock = threading.local(), threading.RLock()
        self._kernels, self._arrays, self._callbacks = {}, [], []
        self.library, self._loaded, _ = _built()
        _connected[:] = [self]
        for name, (method, types) in _FUNCTIONS.items():
            self._connect(name, functools.partial(self._call, name, method), c_int, *types)
        for name in ("hipGetErrorName", "hipGetErrorString"):
            self._connect(name, _name_of, c_void_p, c_int)

    # For tests.

    def fail(self, name, status=STATUSES["Unknown"], after=0):
        """Make one call of this function fail, when `after` more have succeeded."""
        self._failures[name] = self.calls.count(name) + after, status

    def array(self, host, gpu=0, **options):
        """A copy in GPU memory, with the same strides and alignment. It is not in `allocations`."""
        begin, end = byte_bounds(host) if host.size else (host.ctypes.data,) * 2
        allocation = _allocate(gpu, begin % 256 + end - begin)
        self._arrays.append(allocation)
        offset = begin % 256 + host.ctypes.data - begin
        contents = np.ndarray(host.shape, host.dtype, allocation.contents, offset, host.strides)
        contents[...] = host

        def get():
            self.wait()
            return contents.copy()

        return ForeignArray(allocation.begin + offset, contents, gpu, get, **options)

    def stream(self, gpu=0):
        return self._new(self._streams, gpu)

    def replay(self, graph, stream=0):
        """`graph` is from `captures.of`."""
        self._queue(stream).extend(graph)

    def wait(self):
        for key in list(self.queues):
            self._drain(key)

    # The machinery.

    def _connect(self, name, function, *types):
        self._callbacks.append(ctypes.CFUNCTYPE(*types)(function))
        pointer = ctypes.cast(self._callbacks[-1], c_void_p)
        c_void_p.in_dll(self._loaded, f"to_{name}").value = pointer.value

    def _call(self, name, method, *arguments):
        if name == "hipFree" and arguments[0] in _unfreed.keys() - self.allocations.keys():
            del _unfreed[arguments[0]]
            return 0
        with self._lock:
            count, status = self._failures.get(name, (None, 0))
            is_failing = status and count == self.calls.count(name)
            self.calls.append(name)
            try:
                _require(not is_failing, status, "the test asked for it")
                _require(self.chips, "NoDevice", "there is no GPU")
                return method(self, *arguments) or 0
            except Exception as error:  # it cannot pass through C
                self.refusals.append(f"{name}: {error}")
                traceback.print_exc()
                self._thread.error = getattr(error, "status", STATUSES["Unknown"])
                return self._thread.error

    @property
    def current(self):
        return getattr(self._thread, "gpu", 0)

    def _new(self, table, value):
        handle = next(self._handles)
        table[handle] = value
        return handle

    def _queue(self, stream):
        stream = 0 if stream == _LEGACY_STREAM else stream
        gpu = self.current if stream in (0, 2) else _look_up(self._streams, stream)
        _require(gpu == self.current, "InvalidHandle", "the stream is another GPU's")
        return self.captures.graphs.get(stream, self.queues.setdefault((gpu, stream), []))

    def _drain(self, key, until=lambda: False):
        with self._lock:
            while self.queues.get(key) and not until():
                self.queues[key].pop(0)()

    def _holding(self, address):
        every = (*self.allocations.values(), *self._arrays)
        return next((x for x in every if 0 <= address - x.begin < len(x.contents)), None)

    def _bytes(self, address, size, is_on_gpu):
        found = self._holding(address)
        _require(is_on_gpu in (None, bool(found)), "InvalidValue", "the direction is wrong")
        if not found:
            return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
        part = found.contents[address - found.begin :][:size]
        _require(len(part) == size, "InvalidValue", "the range leaves its allocation")
        return part

    def _kernel_with(self, image):
        if image not in self._kernels:
            kernels = (x for x in gc.get_objects() if type(x) is mxir.Kernel and x.lowered)
            # An export's kernel does not know its parameters, so it must not hide one that does.
            kernels = sorted(kernels, key=lambda kernel: len(kernel.signature.parameters))
            self._kernels |= {kernel.hsaco: kernel for kernel in kernels}
        _require(image in self._kernels, "InvalidImage", "no live Kernel has this code object")
        return self._kernels[image]

    def _simulate(self, launch, entries, buffer):
        values, regions = [], []
        arrays = (p for p in launch.kernel.signature.parameters if hasattr(p.type, "shape"))
        for entry in entries:
            value = buffer[entry[".offset"] :][: entry[".size"]]
            if entry[".value_kind"] == "global_buffer":
                address, begin, end = int.from_bytes(value, "little"), 0, 0
                if (found := self._holding(address)) and found.gpu == launch.gpu:
                    begin, end = byte_bounds(found.contents)
                    value = (begin + address - found.begin).to_bytes(8, "little")
                parameter = next(arrays)
                regions.append(Region(parameter.name, begin, end, parameter.is_written))
            values.append(value)
        try:
            mxir.Simulator().run(
                launch.kernel, launch.grid, Arguments(tuple(values), tuple(regions))
            )
        except mxir.SimulationError as error:
            raise RefusalError("IllegalAddress", str(error)) from None
        self._clock += self.milliseconds(launch.kernel, launch.grid)

    # HIP.

    @_exported("hipInit", c_uint)
    def _init(self, flags):
        _require(not flags, "InvalidValue", "there are no flags")

    @_exported("hipGetLastError")
    def _last_error(self):
        return vars(self._thread).pop("error", 0)

    @_exported("hipGetDeviceCount", _P)
    def _count(self, result):
        _put(result, c_int(len(self.chips)))

    @_exported("hipGetDevice", _P)
    def _get_device(self, result):
        _put(result, c_int(self.current))

    @_exported("hipSetDevice", c_int)
    def _set_device(self, gpu):
        _require(0 <= gpu < len(self.chips), "InvalidDevice", "there is no such GPU")
        self._thread.gpu = gpu

    @_exported("hipGetDevicePropertiesR0600", _P, c_int)
    def _properties(self, result, gpu, size=1472, offset=1160):
        _require(0 <= gpu < len(self.chips), "InvalidDevice", "there is no such GPU")
        name = f"{self.chips[gpu]}:sramecc+:xnack-".encode()
        ctypes.memmove(result, (b"Stand-in".ljust(offset, b"\0") + name).ljust(size, b"\0"), size)

    @_exported("hipGetDeviceProperties", _P, c_int)
    def _old_properties(self, result, gpu):
        self._properties(result, gpu, size=792, offset=396)

    @_exported("hipMalloc", _P, c_size_t)
    def _malloc(self, result, size):
        self.captures.unsafe("allocating")
        _require(size <= 1 << 36, "OutOfMemory", "the GPU has 64 GiB")
        allocation = _allocate(self.current, size)
        allocation.contents[: 1 << 24] = 0xFF
        self.allocations[allocation.begin] = _unfreed[allocation.begin] = allocation
        _put(result, _P(allocation.begin))

    @_exported("hipFree", _P)
    def _free(self, address):
        _require(not address or address in _unfreed, "InvalidValue", "not allocated")
        self.captures.unsafe("freeing")
        try:
            self.wait()
        finally:
            self.allocations.pop(address, None)
            _unfreed.pop(address, None)

    @_exported("hipMemcpyAsync", _P, _P, c_size_t, c_int, _P)
    def _copy_later(self, to, source, size, kind, stream):
        on_gpu = {1: (True, False), 2: (False, True), 3: (True, True), 4: (None, None)}[kind]
        ends = [self._bytes(x, size, side) for x, side in zip((to, source), on_gpu, strict=True)]
        self._queue(stream).append(lambda: np.copyto(*ends))

    @_exported("hipMemcpy", _P, _P, c_size_t, c_int)
    def _copy(self, *arguments):
        self._copy_later(*arguments, 0)
        self._synchronize(0)

    @_exported("hipMemset", _P, c_int, c_size_t)
    def _fill(self, address, byte, size):
        self._queue(0).append(functools.partial(self._bytes(address, size, True).fill, byte))

    @_exported("hipModuleLoadData", _P, _P)
    def _load(self, result, address):
        self.captures.unsafe("loading")
        _require(ctypes.string_at(address, 4) == b"\x7fELF", "InvalidImage", "it is no ELF file")
        header = np.frombuffer(ctypes.string_at(address, 64), "<u2").tolist()
        # The section headers come last.
        image = ctypes.string_at(address, header[20] + (header[21] << 16) + header[29] * header[30])
        notes = ELFFile(io.BytesIO(image)).get_section_by_name(".note").iter_notes()
        metadata = msgpack.unpackb(next(x["n_descdata"] for x in notes if x["n_name"] == "AMDGPU"))
        # Before clang 23, the triple's environment was empty; now it is "unknown".
        chip = re.match(r"amdgcn-amd-amdhsa-(?:unknown)?-([^:]+)", metadata["amdhsa.target"])[1]
        chips = _GENERIC_TARGETS.get(chip, chip)
        is_for_it = re.fullmatch(chips, self.chips[self.current])
        _require(is_for_it, "NoBinaryForGpu", f"the code is for {chip}")
        abi_version, generic_version = image[8], image[51]
        is_generic = abi_version >= 4 and generic_version > 0
        _require(is_generic == (chips != chip), "InvalidImage", "its versions are wrong")
        kernels = {kernel[".name"]: kernel for kernel in metadata["amdhsa.kernels"]}
        _put(result, _P(self._new(self.modules, Module(self.current, image, kernels))))

    @_exported("hipModuleUnload", _P)
    def _unload(self, module):
        is_busy = _look_up(self.modules, module).is_launched and any(self.queues.values())
        _require(not is_busy, "Unknown", "its kernels may be running")
        del self.modules[module]

    @_exported("hipModuleGetFunction", _P, _P, c_char_p)
    def _function(self, result, module, name):
        kernels = _look_up(self.modules, module).kernels
        _require(name.decode() in kernels, "NotFound", f"the module has only {list(kernels)}")
        _put(result, _P(self._new(self._functions, (module, kernels[name.decode()]))))

    @_exported("hipModuleLaunchKernel", _P, *[c_uint] * 7, _P, _P, _P)
    def _launch(self, function, *arguments):
        grid, block, (lds, stream, pointers, extra) = arguments[:3], arguments[3:6], arguments[6:]
        handle, metadata = _look_up(self._functions, function)
        module = _look_up(self.modules, handle)
        _require(module.gpu == self.current, "InvalidDevice", "the module is another GPU's")
        is_within = all(0 < n * size < 2**32 for n, size in zip(grid, block, strict=True))
        _require(is_within and max(grid[1:]) <= 65536, "InvalidConfiguration", "a bad grid")
        wanted = metadata.get(".reqd_workgroup_size", [metadata[".max_flat_workgroup_size"], 1, 1])
        _require(list(block) == wanted, "LaunchFailure", f"the workgroup must be {wanted}")
        lds += metadata[".group_segment_fixed_size"]
        limit = _LDS_BYTES.get(self.chips[module.gpu], 64 << 10)
        _require(lds <= limit, "LaunchOutOfResources", f"{lds} bytes of LDS are too many")
        entries = [x for x in metadata.get(".args", []) if "hidden" not in x[".value_kind"]]
        buffer = _argument_bytes(entries, pointers, extra)
        launch = Launch(self._kernel_with(module.image), grid, module.gpu, stream)
        self._queue(stream).append(lambda: self._simulate(launch, entries, buffer))
        self.launches.append(launch)
        module.is_launched = True

    @_exported("hipStreamCreate", _P)
    def _create_stream(self, result):
        _put(result, _P(self.stream(self.current)))

    @_exported("hipStreamSynchronize", _P)
    def _synchronize(self, stream):
        self._queue(stream)
        self.captures.wait_for(stream)
        self._drain((self.current, 0 if stream == _LEGACY_STREAM else stream))

    @_exported("hipDeviceSynchronize")
    def _synchronize_all(self):
        self.captures.wait_for(*self.captures.graphs)
        self.wait()

    @_exported("hipStreamIsCapturing", _P, _P)
    def _is_capturing(self, stream, result):
        _require(stream <= 2 or stream in self._streams, "InvalidHandle", "there is no such stream")
        _put(result, c_int(stream in self.captures.graphs))

    @_exported("hipThreadExchangeStreamCaptureMode", _P)
    def _exchange_capture_mode(self, mode):
        _put(mode, c_int(self.captures.exchange_mode(c_int.from_address(mode).value)))

    @_exported("hipStreamDestroy", _P)
    def _destroy_stream(self, stream):
        self._synchronize(stream)
        del self._streams[stream]

    @_exported("hipEventCreate", _P)
    def _create_event(self, result):
        _put(result, _P(self._new(self.events, {})))

    @_exported("hipEventDestroy", _P)
    def _destroy_event(self, event):
        _look_up(self.events, event)
        del self.events[event]

    @_exported("hipEventRecord", _P, _P)
    def _record(self, event, stream):
        _look_up(self.events, event)
        record = self.events[event] = {"queue": (self.current, stream)}
        self._queue(stream).append(lambda: record.update(time=self._clock))

    def _reach(self, record):
        self._drain(record.get("queue"), until=lambda: "time" in record)

    @_exported("hipEventSynchronize", _P)
    def _await_event(self, event):
        self._reach(_look_up(self.events, event))

    @_exported("hipStreamWaitEvent", _P, _P, c_uint)
    def _queue_wait(self, stream, event, flags):
        record = _look_up(self.events, event)
        self.captures.order(record.get("queue", (0, stream))[1], stream)
        self._queue(stream).append(functools.partial(self._reach, record))

    @_exported("hipEventElapsedTime", _P, _P, _P)
    def _elapsed(self, result, *events):
        start, stop = (_look_up(self.events, event).get("time") for event in events)
        _require(None not in (start, stop), "NotReady", "an event has not happened")
        _put(result, c_float(stop - start))


def _name_of(status):
    return ctypes.cast(_NAMES.get(status, _NAMES[STATUSES["Unknown"]]), c_void_p).value


def _look_up(table, handle):
    _require(handle in table, "InvalidHandle", f"{handle:#x} is no such handle")
    return table[handle]


def _allocate(gpu, size):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    reservation = mmap.mmap(-1, size + mmap.PAGESIZE, flags)
    begin = np.frombuffer(reservation, np.uint8).ctypes.data
    ctypes.CDLL(None).mprotect(c_void_p(begin), c_size_t(len(reservation)), 0)
    return Allocation(gpu, begin, blank_pages(size), reservation)


def _argument_bytes(entries, pointers, extra):
    size = max((entry[".offset"] + entry[".size"] for entry in entries), default=0)
    _require(not (pointers and extra), "InvalidValue", "the arguments come in both ways")
    if extra:
        first, buffer, second, length, end = (_P * 5).from_address(extra)
        _require((first, second, end) == (1, 2, 3), "InvalidValue", "extra is malformed")
        given = c_size_t.from_address(length).value
        is_whole = given in (size, size + -size % 8)
        _require(is_whole, "InvalidValue", f"the arguments take {size} bytes, not {given}")
        return ctypes.string_at(buffer, size)
    _require(pointers or not entries, "InvalidValue", "there are no arguments")
    buffer = bytearray(size)
    for entry, pointer in zip(entries, (_P * len(entries)).from_address(pointers), strict=True):
        begin, length = entry[".offset"], entry[".size"]
        buffer[begin : begin + length] = ctypes.string_at(pointer, length)
    return bytes(buffer)
