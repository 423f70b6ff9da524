"""mxir's passes. Each is a dataclass whose fields are its options, and is called with a module.

The code of a pass loads when it first runs, so a pipeline can be built and printed without MLIR.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target, target_named

if TYPE_CHECKING:
    from mlir import ir


def _functions(module: ir.Operation, *containing: str) -> Iterator[ir.Operation]:
    from mxir.dialects.support.bindings import walk

    return (f for f in walk(module, "func.func") if walk(f, *containing))


def _target(module: ir.Operation, option: str | None) -> Target:
    from mxir.dialects import ops
    from mxir.dialects.attributes import attribute_of

    stated = attribute_of(module, ops.TARGET)
    if option and stated and option != stated:
        raise Error(f"the module is for {stated}, but the pass was given target={option}")
    if not option and not stated:
        raise Error(f'no target: give the pass target=CHIP, or the module {ops.TARGET} = "CHIP"')
    return target_named(option or stated)


def linalg_functions(module: ir.Operation) -> list[ir.Operation]:
    from mxir.dialects.support.bindings import walk

    functions = walk(module, "func.func")
    return [f for f in functions if any(op.name.startswith("linalg.") for op in walk(f))]


def _specialise(module: ir.Operation, option: str | None) -> None:
    """The functions that were converted from linalg get what `mxir.gemm` would choose."""
    from mxir.compiler.clients import client_for
    from mxir.dialects.signature import ANY_TARGET
    from mxir.dialects.support.bindings import at, walk

    for function in (f for f in walk(module, "func.func") if ANY_TARGET in f.attributes):
        with at(function):
            client_for("schedule").specialise(function, _target(module, option))
        del function.attributes[ANY_TARGET]


@dataclass(frozen=True)
class ConvertLinalg:
    """Turn a function with a linalg matmul and its epilogue into a kernel at the graph level."""

    name: ClassVar[str] = "convert-linalg-to-mx"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.dialects.ops import TARGET

        for function in linalg_functions(module):
            from mxir.lowering.linalg.conversion import convert_function

            convert_function(function)
        if self.target or TARGET in module.attributes:  # or else mx-tile will
            _specialise(module, self.target)


@dataclass(frozen=True)
class Tile:
    """Split each mx.matmul, and the ops around it, among workgroups by the function's schedule."""

    name: ClassVar[str] = "mx-tile"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.dialects.ops import GRAPH_OPS
        from mxir.lowering.gemm.tiling import tile_function

        _specialise(module, self.target)
        for function in _functions(module, *GRAPH_OPS):
            tile_function(function, _target(module, self.target))


@dataclass(frozen=True)
class HoistEdgeChecks:
    """Split each loop marked mx.prefetch into runs, whose loads need checks only at the start."""

    name: ClassVar[str] = "mx-hoist-edge-checks"

    def __call__(self, module: ir.Operation) -> None:
        from mxir.lowering.transforms.edges import hoist_edge_checks

        for function in _functions(module, "scf.for"):
            hoist_edge_checks(function)


@dataclass(frozen=True)
class ChooseLayouts:
    """Give each tile that has no encoding one, from the chip, the dots and the arrays' promises."""

    name: ClassVar[str] = "mx-choose-layouts"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.lowering.transforms.layouts.rewrite import choose_layouts, has_open_tiles

        for function in filter(has_open_tiles, _functions(module)):
            choose_layouts(function, _target(module, self.target))


@dataclass(frozen=True)
class StageThroughLds:
    """Send blocked operands of dots through LDS buffers, and read them back in slices of K."""

    name: ClassVar[str] = "mx-stage-through-lds"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.lowering.transforms.stage import stage_through_lds

        for function in _functions(module, "mx.convert_layout"):
            stage_through_lds(function, _target(module, self.target))


@dataclass(frozen=True)
class Prefetch:
    """Software-pipeline each loop marked mx.prefetch: its loads run ahead, in registers or LDS."""

    name: ClassVar[str] = "mx-prefetch"

    def __call__(self, module: ir.Operation) -> None:
        from mxir.dialects.ops import TARGET
        from mxir.lowering.transforms.pipelining.prefetch import prefetch

        target = _target(module, None) if TARGET in module.attributes else None
        for function in _functions(module, "scf.for", "scf.while"):
            prefetch(function, target)


@dataclass(frozen=True)
class CopyToLds:
    """Fill multi-buffered LDS by asynchronous copies from memory, where the chip has them."""

    name: ClassVar[str] = "mx-copy-to-lds"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.lowering.transforms.pipelining.copies import copy_to_lds

        for function in _functions(module, "mx.lds_slot"):
            copy_to_lds(function, _target(module, self.target))


@dataclass(frozen=True)
class PlaceBarriers:
    """Let buffers share LDS by their liveness, and add the barriers that accesses need."""

    name: ClassVar[str] = "mx-place-barriers"

    def __call__(self, module: ir.Operation) -> None:
        from mxir.dialects.ops import STORES
        from mxir.lowering.transforms.allocation import allocate_lds
        from mxir.lowering.transforms.barriers import place_barriers
        from mxir.lowering.transforms.pipelining.ping_pong import ping_pong

        for function in _functions(module, "mx.lds_alloc", "scf.for", "scf.while", *STORES):
            allocate_lds(function)
            ping_pong(function)
            place_barriers(function)


@dataclass(frozen=True)
class ConvertToRocdl:
    """Turn tiles into what one lane holds, and the ops on them into ROCDL, vector and arith."""

    name: ClassVar[str] = "convert-mx-to-rocdl"
    target: str | None = None

    def __call__(self, module: ir.Operation) -> None:
        from mxir.lowering.lanes.module import convert_module, needs_conversion

        if needs_conversion(module):
            convert_module(module, _target(module, self.target))


BUILTIN_PASSES = (
    ConvertLinalg,
    Tile,
    HoistEdgeChecks,
    ChooseLayouts,
    StageThroughLds,
    Prefetch,
    CopyToLds,
    PlaceBarriers,
    ConvertToRocdl,
)
