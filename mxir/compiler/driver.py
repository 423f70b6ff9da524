"""From a kernel's IR, through a pipeline and the toolchain, to a `Kernel`."""

from __future__ import annotations

import itertools
import numbers
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from mxir.compiler import clients
from mxir.compiler.cache import cached_kernel
from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import find_toolchain
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import DEFAULT_TARGET, target_named
from mxir.dialects.signature import NOTES, SIGNATURE, Signature
from mxir.dialects.support.sources import read_source
from mxir.lowering.passes import Tile, linalg_functions
from mxir.lowering.pipeline import Pass, Pipeline, builtin_prefix, default_pipeline, run_pipeline

if TYPE_CHECKING:
    from mlir import ir


class HasMlir(Protocol):
    @property
    def mlir(self) -> str: ...


def compile(
    source: str | os.PathLike[str] | HasMlir,
    *,
    target: str | None = None,
    pipeline: Iterable[Pass] | None = None,
    waves: int | None = None,
) -> Kernel:
    """Compile a kernel given as text, as the path of a file, or by `mxir.tile.kernel`.

    `waves` is the size of a workgroup. By default it is that of the kernel's encodings, or if it
    has none, one that suits its tiles.
    """
    if waves is not None:
        if not isinstance(waves, numbers.Integral) or isinstance(waves, bool) or waves < 1:
            raise Error(f"waves must be a positive integer, not {waves!r}")
        waves = int(waves)
    if isinstance(source, os.PathLike):
        text, filename = read_source(Path(source)), os.fspath(source)
    else:
        text, filename = getattr(source, "mlir", source), "<string>"  # type: ignore[arg-type]
    if not isinstance(text, str):
        raise Error(f"cannot compile {type(source).__name__}; give text, a path or a tile kernel")
    if isinstance(source, str) and re.fullmatch(r"[^\n{}]*\.mlir", source):
        raise Error(f"a string is IR itself; for a file, give pathlib.Path({source!r})")
    passes = default_pipeline() if pipeline is None else Pipeline(pipeline)

    def build() -> Kernel:
        if isinstance(source, str | os.PathLike):
            _rehearse(text, filename, target, waves, builtin_prefix(passes))
        kernel = compile_kernel(
            text, target=target, pipeline=passes, filename=filename, waves=waves
        )
        _ = kernel.report  # it notices when LLVM has made no kernel of the function
        return kernel

    if not passes.is_builtin:  # nothing says what a user's pass will do next time
        return build()
    # The file's name is part of the result: notes and the simulator's findings point into it.
    return cached_kernel(repr((text, filename, target, waves, passes)), find_toolchain(), build)


def _rehearse(
    text: str, filename: str, target: str | None, waves: int | None, passes: Pipeline
) -> None:
    from mxir.dialects import ops
    from mxir.dialects.support.bindings import translate_to_llvm_ir
    from mxir.dialects.support.rehearsal import rehearse
    from mxir.dialects.support.text import parse

    def lower() -> None:
        module = parse(text, filename)
        if ops.TARGET not in module.operation.attributes:
            ops.set_attribute(module.operation, ops.TARGET, target or DEFAULT_TARGET)
        _state_waves(module.operation, waves)
        run_pipeline(passes, module)
        translate_to_llvm_ir(module)

    rehearse(lower, filename)


def compile_kernel(
    source: str,
    *,
    target: str | None = None,
    pipeline: Iterable[Pass] | None = None,
    filename: str = "<string>",
    notes: tuple[str, ...] = (),
    waves: int | None = None,
) -> Kernel:
    """Compile a module with one kernel, at any level from graph ops to the LLVM dialect."""
    from mxir.compiler import ptx
    from mxir.dialects import ops
    from mxir.dialects.attributes import attribute_of
    from mxir.dialects.support.bindings import at, mlir_context, translate_to_llvm_ir, walk
    from mxir.dialects.support.text import parse, print_module

    passes = default_pipeline() if pipeline is None else Pipeline(pipeline)
    toolchain = find_toolchain()
    with mlir_context():
        module = parse(source, filename)
        functions = walk(module.operation, "func.func", "llvm.func")
        kernels = [f for f in functions if ops.KERNEL in f.attributes or SIGNATURE in f.attributes]
        kernels = kernels or linalg_functions(module.operation)
        if len(kernels) != 1:
            raise Error(
                f"{filename} must hold one function marked {ops.KERNEL}, or else one with linalg "
                f"ops, not {len(kernels)}"
            )
        if SIGNATURE not in kernels[0].attributes and ops.TARGET not in module.operation.attributes:
            ops.set_attribute(
                module.operation, ops.TARGET, target_named(target or DEFAULT_TARGET).name
            )
        _state_waves(module.operation, waves)
        text = print_module(module.operation)

        # The schedule may be chosen as late as in mx-tile, and does not outlast the lowering.
        tiled = passes.names.index(Tile.name) + 1 if Tile.name in passes else 0
        run_pipeline(passes[:tiled], module)
        schedule = _schedule_of(module.operation)
        run_pipeline(passes[tiled:], module)
        llvm_ir = translate_to_llvm_ir(module)
        kernels = [f for f in walk(module.operation, "llvm.func") if SIGNATURE in f.attributes]
        if len(kernels) != 1:
            raise Error(f"the pipeline must leave one kernel, not {len(kernels)}")
        with at(kernels[0]):
            signature = Signature.from_fields(attribute_of(kernels[0], SIGNATURE))
            chip = target_named(signature.target)
        name = attribute_of(kernels[0], "sym_name")
        ours = (key for key in kernels[0].attributes if key.startswith("mxir."))
        values = {key: attribute_of(kernels[0], key) for key in ours if key != SIGNATURE}
        counts = {key: value for key, value in values.items() if isinstance(value, int)}
        notes += tuple(map(str, attribute_of(kernels[0], NOTES, ())))
        lowered = print_module(module.operation, locations=True)
    if target not in (None, chip.name):
        raise Error(f"{filename} is for {chip.name}, not for {target}")
    if waves not in (None, signature.waves):
        raise Error(f"{filename} has {signature.waves} waves, not {waves}")

    if chip.runtime == "cuda":
        ptx.require_name(name)
    asm = toolchain.assembly(llvm_ir, chip.name)
    hsaco = toolchain.code_object(asm, chip.name)
    return Kernel(
        name, hsaco, signature, lowered, text, llvm_ir, asm, schedule, counts, notes, toolchain
    )


def _state_waves(module: ir.Operation, waves: int | None) -> None:
    from mxir.dialects import ops
    from mxir.dialects.support.bindings import walk

    for function in walk(module, "func.func") if waves else ():
        if ops.KERNEL in function.attributes and ops.WAVES not in function.attributes:
            ops.set_attribute(function, ops.WAVES, waves)


def _schedule_of(module: ir.Operation) -> clients.Schedule | None:
    from mxir.dialects.attributes import attribute_of
    from mxir.dialects.ops import KERNEL
    from mxir.dialects.support.bindings import at, walk

    kernels = (f for f in walk(module, "func.func") if KERNEL in f.attributes)
    for kernel, mnemonic in itertools.product(kernels, clients.mnemonics()):
        with at(kernel):
            if isinstance(fields := attribute_of(kernel, f"mx.{mnemonic}"), dict):
                return clients.client_for(mnemonic).schedule_from(fields)
    return None
