"""clang and lld: from LLVM IR to assembly to a linked code object, or to PTX.

`MXIR_CLANG` and `MXIR_LLD` each name a program, or `rocm`, or `bundled`. By default mxir takes
ROCm's if they are installed and can read its IR, and otherwise those of the ziglang package.

A hit in the kernel cache starts no program, so the modules for that load only when one runs.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mxir.compiler.outputs import is_whole_assembly, is_whole_elf
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named

LLVM_VERSION = 22
MAX_SECONDS = 300  # for one run of a program; the largest kernels take a few

_NOT_INSTALLED = (
    "is not installed, so mxir cannot compile. Install mxir with its dependencies, "
    "or run an export, with mxir.use_export or MXIR_EXPORT"
)

# Development builds of LLVM 22 differ in whether they read these two forms.
_PROBE = """
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
    nocreateundeforpoison
define ptr addrspace(8) @probe(ptr addrspace(1) %base, i64 %size) {
  %descriptor = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(
      ptr addrspace(1) %base, i16 0, i64 %size, i32 0)
  ret ptr addrspace(8) %descriptor
}
"""


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    origin: str  # "bundled", or a path

    def run(self, *arguments: str | Path, text: str = "") -> str:
        import subprocess

        from mxir.compiler.processes import CANNOT_RUN, run_supervised

        try:
            done = run_supervised([*self.command, *arguments], text.encode(), MAX_SECONDS)
        except subprocess.TimeoutExpired:
            raise Error(
                f"{' '.join(self.command)} did not finish in {MAX_SECONDS} seconds, and was "
                "stopped; another schedule or toolchain may get past what it hangs on"
            ) from None
        except OSError as error:
            raise Error(f"cannot run {self.command[0]}: {error.strerror}") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").splitlines()
            reasons = [line for line in lines if "error" in line.lower()] or lines
            reason = reasons[0].strip() if reasons else f"exit status {done.returncode}"
            if done.returncode in CANNOT_RUN:
                raise Error(f"cannot run {self.command[0]}: {reason.rpartition(': ')[2]}")
            raise Error(f"{' '.join(self.command)} failed: {reason}")
        return done.stdout.decode(errors="replace")

    @functools.cached_property
    def version(self) -> str:
        found = re.search(r"(clang|LLD)(?: version)? (\d+[\d.]*)", self.run("--version"))
        if not found:
            raise Error(f"{self.origin} is neither clang nor lld")
        return f"{found[1]} {found[2]}"

    def version_numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)))

    def bad_output(self, kind: str, is_empty: bool) -> Error:
        what = f"no {kind}" if is_empty else f"an invalid or incomplete {kind}"
        return Error(f"{' '.join(self.command)} reported success, but wrote {what}")

    @property
    def identity(self) -> str:
        """Changes when the program does. A user's may be a script, so its version counts too."""
        version = "" if self.origin == "bundled" else self.version
        return f"{file_identity(Path(self.command[0]))} {version}"

    def __str__(self) -> str:
        return f"{self.version} ({self.origin})"


def file_identity(path: Path) -> str:
    """For files that are too large to hash at every start."""
    try:
        status = path.stat()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def bundled(name: str) -> Program:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise Error(f"the ziglang package, with the bundled clang and lld, {_NOT_INSTALLED}")
    return Program((str(Path(package.origin).with_name("zig")), name), "bundled")


@dataclass(frozen=True)
class Toolchain:
    clang: Program
    lld: Program

    @property
    def identity(self) -> tuple[str, str]:
        return self.clang.identity, self.lld.identity

    def assembly(self, llvm_ir: str, target: str) -> str:
        from mxir.compiler.workarounds import workarounds_for

        chip = target_named(target)
        workarounds = workarounds_for(llvm_ir, chip, self.clang.version_numbers)
        llvm_flags = sorted({row.llvm_flag for row in workarounds if row.llvm_flag})
        options = [word for flag in llvm_flags for word in ("-mllvm", flag)]
        assembly = _compile(self.clang, llvm_ir, target, "-O3", *options)
        for row in workarounds:
            if row.repair:
                assembly = row.repair(assembly, chip)
        return assembly

    def code_object(self, assembly: str, target: str) -> bytes:
        import tempfile

        def output(
            program: Program, path: Path, kind: Literal["object file", "code object"]
        ) -> bytes:
            content = path.read_bytes() if path.is_file() else b""
            if not is_whole_elf(content, kind, assembly):
                raise program.bad_output(kind, is_empty=not content)
            return content

        if target_named(target).runtime == "cuda":
            return assembly.encode()  # the driver compiles it
        with tempfile.TemporaryDirectory(prefix="mxir-") as folder:
            unlinked, linked = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
            self.clang.run(
                *_flags(target), "-c", "-x", "assembler", "-", "-o", unlinked, text=assembly
            )
            output(self.clang, unlinked, "object file")
            self.lld.run("-shared", "--no-undefined", "--threads=1", unlinked, "-o", linked)
            return output(self.lld, linked, "code object")


def _compile(clang: Program, llvm_ir: str, target: str, *options: str) -> str:
    assembly = clang.run(*_flags(target), *options, "-S", "-x", "ir", "-", "-o", "-", text=llvm_ir)
    if not is_whole_assembly(assembly, llvm_ir, target_named(target)):
        raise clang.bad_output("assembly", is_empty=not assembly.strip())
    return assembly


def _flags(target: str) -> Sequence[str]:
    if target_named(target).runtime == "cuda":
        # Only the "a" form may declare over 48 KiB of shared memory. CUDA 12.0 reads PTX 8.0.
        chip = (f"-march={target}a", "--cuda-feature=+ptx80")
        return ("-target", "nvptx64-nvidia-cuda", *chip, "-nogpulib", "-fno-crash-diagnostics")
    version = target_named(target).code_object_version
    return (
        *("-target", "amdgcn-amd-amdhsa", f"-mcpu={target}"),
        *(f"-mcode-object-version={version}", "-nogpulib", "-fno-crash-diagnostics"),
    )


def is_installed(package: str) -> bool:
    """Without importing it."""
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


def find_toolchain() -> Toolchain:
    names = ("MXIR_CLANG", "MXIR_LLD", "ROCM_PATH", "ROCM_HOME", "PATH")
    return _toolchain(*(os.environ.get(name) for name in names))


@functools.cache
def _toolchain(
    clang: str | None,
    lld: str | None,
    rocm_path: str | None,
    rocm_home: str | None,
    path: str | None,
) -> Toolchain:
    if not is_installed("mlir"):
        raise Error(f"the package of MLIR's Python bindings {_NOT_INSTALLED}")
    rocm = Path(rocm_path or rocm_home or "/opt/rocm", "llvm", "bin")

    def named(choice: str, name: str) -> Program:
        if choice == "bundled":
            return bundled(name)
        import shutil

        wanted = str(rocm / name) if choice == "rocm" else choice
        if not (found := shutil.which(wanted, path=path)):
            raise Error(f"cannot find {name} at {wanted}; name a program, 'rocm' or 'bundled'")
        return Program((found,), found)

    if clang:
        compiler = _checked(named(clang, "clang"))
    elif not os.access(rocm / "clang", os.X_OK):
        compiler = bundled("clang")
    else:
        try:
            compiler = _checked(named("rocm", "clang"))
            named(lld or "rocm", "ld.lld")
        except Error:
            compiler = bundled("clang")
    if not lld:
        clang_path = Path(compiler.command[0])
        siblings = (place.with_name("ld.lld") for place in (clang_path, clang_path.resolve()))
        lld = next((str(sibling) for sibling in siblings if sibling.exists()), "bundled")
    linker = named(lld, "ld.lld")
    if linker.origin != "bundled" and not linker.version.startswith("LLD"):
        raise Error(f"{linker.origin} is {linker.version}, not lld")
    return Toolchain(compiler, linker)


def _checked(clang: Program) -> Program:
    if clang.origin == "bundled":
        return clang
    if not clang.version.startswith("clang") or clang.version_numbers() < (LLVM_VERSION,):
        raise Error(
            f"{clang.origin} is {clang.version}, but mxir needs clang {LLVM_VERSION} or later"
        )
    _compile(clang, _PROBE, "gfx1100")
    return clang
