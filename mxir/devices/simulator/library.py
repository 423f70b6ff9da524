"""Build an instrumented kernel and the runtime into a library for this process."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import math
import platform
import sys
import tempfile
import weakref
from importlib import resources
from pathlib import Path

from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import bundled
from mxir.devices.simulator import abi
from mxir.devices.simulator.families import Family, family_of
from mxir.dialects.errors import Error
from mxir.dialects.support.forking import fork_safe_lock

_HOST_FLAGS = {
    # The two extensions that are left out flush subnormals on the way to bf16.
    "x86_64": ("-march=native", "-mno-avx512bf16", "-mno-avxneconvert"),
    "aarch64": ("-mcpu=native",),
}
# Room for the calls below the kernel's frame. The odd cache line spreads the stacks over the cache.
_SPARE_STACK_BYTES = 8192 + 64
_EXTRAS = ("lanes.c", "scalars.c", "small_matrices.c")
_ATOMICS = ("global_atomic", "buffer_atomic")


def _clang(*arguments: str | Path, text: str = "") -> None:
    flags = _HOST_FLAGS.get(platform.machine()) if sys.platform == "linux" else None
    if flags is None:
        raise Error("the simulator needs Linux on x86-64 or AArch64")
    bundled("clang").run(*flags, "-c", "-fPIC", "-fno-crash-diagnostics", *arguments, text=text)


@functools.cache
def _runtime_object(family: Family, is_extra: bool) -> bytes:
    """The extras, which few kernels need, or all the rest, which every process builds."""
    folder = resources.files(__package__).joinpath("runtime")
    names = sorted(file.name for file in folder.iterdir() if file.name.endswith(".c"))
    names = [name for name in names if (name in _EXTRAS) == is_extra]
    headers = Path(bundled("clang").command[0]).with_name("lib") / "include"
    with tempfile.TemporaryDirectory(prefix="mxir-") as scratch:
        output = Path(scratch, "runtime.o")
        _clang(
            *("-O2", "-ffreestanding", "-fno-strict-aliasing", "-fvisibility=hidden"),
            *(f"-DFAMILY={family.name.upper()}", f"-DWAVE_SIZE={family.wave_size}"),
            *("-nostdinc", "-isystem", headers, "-I", str(folder), "-x", "c", "-", "-o", output),
            text="".join(f'#include "{name}"\n' for name in names),
        )
        return output.read_bytes()


class Library:
    def __init__(self, kernel: Kernel) -> None:
        from mxir.devices.simulator.instrument import ENTRY, instrument

        self.family = family_of(kernel.signature.target)
        host = instrument(kernel.lowered, self.family)
        with tempfile.TemporaryDirectory(prefix="mxir-") as scratch:
            code, linked = Path(scratch, "kernel.o"), Path(scratch, "kernel.so")
            runtime = [Path(scratch, f"runtime{part}.o") for part in range(1 + host.needs_extras)]
            for part, path in enumerate(runtime):
                path.write_bytes(_runtime_object(self.family, is_extra=bool(part)))
            # Without LLVM's middle end, undefined behaviour cannot turn into a jump to nowhere.
            unoptimised = ("-O1", "-Xclang", "-disable-llvm-passes")
            _clang(*unoptimised, "-fstack-usage", "-x", "ir", "-", "-o", code, text=host.llvm_ir)
            frame_bytes = int(code.with_suffix(".su").read_text().split()[-2])
            bundled("ld.lld").run(
                "-shared", "-Bsymbolic", "-z", "now", code, *runtime, "-o", linked
            )
            try:
                library = ctypes.CDLL(str(linked))
            except OSError as error:
                raise Error(f"cannot load the simulated kernel: {error}") from None
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False

        def address(symbol: str) -> int | None:
            return ctypes.cast(library[symbol], ctypes.c_void_p).value

        self.run = library.mxsim_run
        self.run.argtypes, self.run.restype = [ctypes.c_void_p, ctypes.c_void_p], None
        self.entry = address(ENTRY)
        self.sites = (abi.Site * len(host.sites))(
            *(abi.Site(address(f"mxsim_{site.handler}"), **site.fields) for site in host.sites)
        )
        self.positions = [site.position for site in host.sites]
        self.subjects = [site.subject for site in host.sites]
        self.handlers = {site.handler for site in host.sites}
        self.lds_bytes = host.lds_bytes
        self.is_replicated = host.is_replicated
        self.has_atomics = not self.handlers.isdisjoint(_ATOMICS)
        acquires = any(x.fields.get("orders", 0) & abi.ACQUIRES_DEVICE for x in host.sites)
        polls = any(x.fields.get("is_poll") for x in host.sites)
        self.takes_turns = (acquires and self.has_atomics) or (polls and self.is_replicated)
        """Whether its workgroups may wait for each other."""
        writers = ("global_store", "buffer_store", *_ATOMICS)
        stores = (x.fields for x in host.sites if x.handler in writers)
        # Each store covers whole granules of this size, even if a descriptor clips it.
        self.granule_bytes = math.gcd(
            4, *(x[key] for x in stores for key in ("bytes", "alignment"))
        )
        self.stack_bytes = -(-frame_bytes // 128) * 128 + _SPARE_STACK_BYTES
        self.workgroup_bytes = ctypes.c_uint64.in_dll(library, "mxsim_workgroup_bytes").value


_LIBRARIES: weakref.WeakKeyDictionary[Kernel, Library] = weakref.WeakKeyDictionary()
_BUILDING = fork_safe_lock()


def library_for(kernel: Kernel) -> Library:
    with _BUILDING:
        if kernel not in _LIBRARIES:
            _LIBRARIES[kernel] = Library(kernel)
        return _LIBRARIES[kernel]
