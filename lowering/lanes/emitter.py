"""The few ops of a lane that differ between the makers' dialects. rocdl.py and nvvm.py have them.

Like MLIR's insertion point, the emitter is current while a function is being converted.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from mlir import ir

    from mxir.dialects.elements import Element
    from mxir.dialects.expr import Expr
    from mxir.dialects.hardware.instructions import Instruction
    from mxir.dialects.hardware.targets import Target
    from mxir.dialects.hardware.transposers import Transposer
    from mxir.dialects.types import LdsType
    from mxir.lowering.lanes.converter import Converter
    from mxir.lowering.lanes.transports import Place, Transport

ZERO_SELECTOR = 12
"""Picks a zero in `select_bytes`, where a selector has 8 bits."""


class Operand(NamedTuple):
    """A or B of one matrix instruction."""

    registers: ir.Value
    element: Element
    scales: ir.Value | None = None  # from the lowest byte of an i32 up


class Emitter(Protocol):
    DIALECT: str
    THREAD_ID: str
    WORKGROUP_ID: str  # without its axis
    SELECTOR_BITS: int

    def mark_module(self, module: ir.Operation, target: Target) -> None: ...

    def mark_kernel(self, kernel: ir.Operation, threads: int, cu_mode: bool) -> None: ...

    def pin_order(self) -> None:
        """The back end moves no instruction past this point, if it can be told so."""

    def barrier(self, orders_memory: bool = False) -> None:
        """Orders the waves' accesses to LDS, and with `orders_memory` those to arrays too."""

    def barrier_of_half(self, converter: Converter, half: int, orders_memory: bool) -> None:
        """The first or the second half of the waves meet the others at whichever is their next."""

    def set_priority(self, priority: int) -> None:
        """Of this wave among those of its SIMD, if the chip has such a thing."""

    def elementary(self, function: str, x: Expr) -> Expr:
        """`exp`, `log` and their like, in f32."""

    def approximate(self, function: str, x: ir.Value) -> ir.Value:
        """The one instruction for `exp2`, `log2`, `rcp` or `rsqrt` of an f32. It flushes
        subnormal numbers to zero."""

    def uniform(self, dword: ir.Value) -> ir.Value:
        """Tells the back end that all lanes of the wave hold the same. Where they do not, a lane
        gets its own or the first lane's."""

    def mark_atomic(self, update: ir.Operation) -> None:
        """Makes an `llvm.atomicrmw` atomic among the workgroups of one GPU."""

    def select_bytes(self, high: ir.Value, low: ir.Value, selectors: Expr | bytes) -> ir.Value:
        """Each of four selectors picks one of the eight bytes of the other two. In an `Expr`, they
        are `SELECTOR_BITS` apart."""

    def and_or(self, dword: Expr, mask: int, bits: int) -> Expr:
        """`dword & mask | bits`, in one instruction."""

    def constant_pair(self, number: float, element: Element) -> Expr:
        """Two of a float of 16 bits, for an FMA that may have another constant."""

    def from_lane(self, dword: ir.Value, lane: Expr) -> ir.Value: ...

    def in_any_lane(self, flag: Expr, target: Target) -> Expr: ...

    def multiply(
        self,
        instruction: Instruction,
        a: Operand,
        b: Operand,
        accumulator: ir.Value,
        half: int | None,
    ) -> ir.Value:
        """With `half`, into that half of each register of `accumulator`."""

    def load_lds(self, address: ir.Value, type_: ir.Type, alignment: int) -> ir.Value: ...

    def store_lds(self, value: ir.Value, address: ir.Value, alignment: int) -> None: ...

    def load_transposed(self, transposer: Transposer, address: ir.Value) -> ir.Value: ...

    def copy(
        self,
        converter: Converter,
        source: Transport,
        places: Sequence[Place],
        buffer: ir.Value,
        type_: LdsType,
    ) -> None:
        """Start copying 16 bytes from each place. The lanes fill `buffer` in turn."""

    def wait_for_copies(self, pending: int) -> None: ...


class OptionalOps(Protocol):
    """Those that only some chips have. A rule asks its `Target` before it uses one."""

    def descriptor(self, start: ir.Value, size: Expr, flags: int) -> ir.Value: ...

    def buffer_load(self, place: Sequence[ir.Value], type_: ir.Type) -> ir.Value:
        """`place` is the descriptor, the lane's offset, the scalar one, and the cache's flags."""

    def buffer_store(self, value: ir.Value, place: Sequence[ir.Value]) -> None: ...

    def scaled_pair(self, code: Element, dword: Expr, number: int, scale: Expr) -> ir.Value:
        """That pair of the dword's codes as bf16, times the exponent of the f32 `scale`."""

    def widened_pair(self, code: Element, dword: Expr, number: int, result: Element) -> ir.Value:
        """That pair of the dword's fp8 codes, as f16 or f32."""

    def in_register(self, number: int) -> Expr:
        """An i32 that stays in a lane's register, where a constant would be moved for each use."""

    def high_half(self, dword: Expr) -> Expr:
        """`dword >> 16`, for code in which shifts and permutes keep their pipe full."""

    def dot2(self, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        """`total` plus the products of two pairs of f16, or of bf16."""


CURRENT: ContextVar[Emitter] = ContextVar("emitter")
emitter = CURRENT.get


def optional_ops() -> OptionalOps:
    return cast(OptionalOps, emitter())
