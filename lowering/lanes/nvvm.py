"""The emitter for NVIDIA's chips. emitter.py says what each function does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mlir.dialects.llvm as llvm
import numpy as np
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import i32_attribute, to_type
from mxir.dialects.elements import BF16, I32, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, create, emit
from mxir.dialects.hardware.instructions import Instruction
from mxir.dialects.hardware.targets import Target
from mxir.dialects.hardware.transposers import Transposer
from mxir.dialects.layouts.layout import log2
from mxir.dialects.types import ACCESS_BYTES, LdsType
from mxir.lowering.lanes.arrays import advance, all_of
from mxir.lowering.lanes.converter import Converter
from mxir.lowering.lanes.emitter import Operand
from mxir.lowering.lanes.registers import bitcast, dwords_of, from_scalars, scalars_of, vector_of
from mxir.lowering.lanes.transports import Place, Pointers, Transport

DIALECT = "nvvm"
THREAD_ID = "nvvm.read.ptx.sreg.tid.x"
WORKGROUP_ID = "nvvm.read.ptx.sreg.ctaid"
SELECTOR_BITS = 4


def _nvvm(text: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#nvvm{text}")


def _four(op: str, operands: list[ir.Value], element: str, **attributes: object) -> ir.Value:
    """An op that gives a structure of four values, as a vector."""
    four = emit(op, operands, to_type(f"!llvm.struct<({', '.join([element] * 4)})>"), **attributes)
    return from_scalars([llvm.extractvalue(to_type(element), four, [i]) for i in range(4)])


def mark_module(module: ir.Operation, target: Target) -> None:
    ops.set_attribute(module, "llvm.target_triple", "nvptx64-nvidia-cuda")


def mark_kernel(kernel: ir.Operation, threads: int, cu_mode: bool) -> None:
    kernel.attributes["nvvm.kernel"] = ir.UnitAttr.get()
    kernel.attributes["nvvm.reqntid"] = ir.DenseI32ArrayAttr.get([threads])


def pin_order() -> None:
    """The driver's compiler orders the instructions, and takes no advice."""


def barrier(orders_memory: bool = False) -> None:
    """It always does, and yet waits for no load."""
    create("nvvm.barrier0")


def barrier_of_half(converter: Converter, half: int, orders_memory: bool) -> None:
    raise Error("is for half of the waves, as in ping-pong, which only AMD's chips can do")


def set_priority(priority: int) -> None:
    pass


def elementary(function: str, x: Expr) -> Expr:
    if function not in ("exp", "exp2"):
        raise Error(f"needs {function}, but for NVIDIA's chips mxir has only exp and exp2")
    return (x * math.log2(math.e) if function == "exp" else x).apply("math.exp2")


def approximate(function: str, x: ir.Value) -> ir.Value:
    name = {"exp2": "ex2", "log2": "lg2"}.get(function, function)
    suffix = "" if function == "exp2" else ".f"  # only that one is overloaded
    return llvm.call_intrinsic(x.type, f"llvm.nvvm.{name}.approx.ftz{suffix}", [x], [], [])


def uniform(dword: ir.Value) -> ir.Value:
    """Only after a shuffle from one lane does the driver use its uniform registers."""
    return from_lane(dword, Expr.of(I32, 0))


def mark_atomic(update: ir.Operation) -> None:
    ops.set_attribute(update, "syncscope", "device")


def select_bytes(high: ir.Value, low: ir.Value, selectors: Expr | bytes) -> ir.Value:
    if isinstance(selectors, bytes):
        selectors = Expr.of(I32, sum(x << 4 * place for place, x in enumerate(selectors)))
    return emit(
        "nvvm.prmt", [low, high, selectors.value], low.type, mode=_nvvm(".permute_mode<default>")
    )


def and_or(dword: Expr, mask: int, bits: int) -> Expr:
    """LLVM has no intrinsic for `lop3`, and the driver does not form one with two constants."""
    code = "lop3.b32 $0, $1, $2, $3, 0xEA;"
    operands = dword.operands(mask, bits)
    return Expr(
        emit("llvm.inline_asm", operands, dword.type, asm_string=code, constraints="=r,r,n,n")
    )


def in_register(number: int) -> Expr:
    """The product of two neighbours is even, which the driver does not know."""
    lane = Expr(emit(THREAD_ID, [], to_type("i32")))
    return lane * (lane + 1) & 1 ^ Expr.of(I32, number)


def constant_pair(number: float, element: Element) -> Expr:
    """The driver would keep a constant in half a register, and wait for any load into the other."""
    bits = np.full(2, number, element.dtype).view(np.uint32).item()
    return Expr(bitcast(in_register(bits).value, vector_of(2, element.name)))


def high_half(dword: Expr) -> Expr:
    """The dot product of its halves with (0, 1), which runs in the multipliers' pipe."""
    halves = bitcast(dword.value, vector_of(2, "i16"))
    factors = bitcast(Expr.of(I32, 0x0100).value, vector_of(4, "i8"))
    unsigned = _nvvm(".dot_accumulate_type<unsigned>")
    operands = [halves, factors, Expr.of(I32, 0).value]
    form = {"a_type": unsigned, "b_type": unsigned, "b_hi": ir.BoolAttr.get(False)}
    return Expr(emit("nvvm.dot.accumulate.2way", operands, dword.type, **form))


def widened_pair(code: Element, dword: Expr, number: int, result: Element) -> ir.Value:
    half = (dword >> 16 * number).cast("arith.trunci", "i16")
    bytes_, type_ = bitcast(half.value, to_type("vector<2xi8>")), ir.TypeAttr.get(to_type(code))
    pair = emit("nvvm.convert.f8x2.to.f16x2", [bytes_], to_type("vector<2xf16>"), srcType=type_)
    return ops.convert(Expr(pair), result).value


def from_lane(dword: ir.Value, lane: Expr) -> ir.Value:
    all_lanes, last_lane = (Expr.of(I32, number).value for number in (-1, 31))
    operands = [all_lanes, dword, lane.value, last_lane]
    return emit("nvvm.shfl.sync", operands, dword.type, kind=_nvvm("<shfl_kind idx>"))


def in_any_lane(flag: Expr, target: Target) -> Expr:
    operands = [Expr.of(I32, -1).value, flag.value]
    return Expr(emit("nvvm.vote.sync", operands, flag.type, kind=_nvvm("<vote_sync_kind any>")))


def multiply(
    instruction: Instruction, a: Operand, b: Operand, accumulator: ir.Value, half: int | None
) -> ir.Value:
    pair = to_type("i32" if a.element == BF16 else "vector<2xf16>")
    pairs = [bitcast(dword, pair) for x in (a, b) for dword in dwords_of(x.registers)]
    return _four(
        "nvvm.mma.sync",
        [*pairs, *scalars_of(accumulator)],
        "f32",
        shape=_nvvm(".shape<m = {}, n = {}, k = {}>".format(*instruction.shape)),
        layoutA=_nvvm(".mma_layout<row>"),
        layoutB=_nvvm(".mma_layout<col>"),
        multiplicandAPtxType=_nvvm(f".mma_type<{a.element}>"),
        multiplicandBPtxType=_nvvm(f".mma_type<{b.element}>"),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([4, 2, 4]),
    )


def load_lds(address: ir.Value, type_: ir.Type, alignment: int) -> ir.Value:
    return llvm.load(type_, address, alignment=alignment)


def store_lds(value: ir.Value, address: ir.Value, alignment: int) -> None:
    llvm.store(value, address, alignment=alignment)


def load_transposed(transposer: Transposer, address: ir.Value) -> ir.Value:
    return _four(
        "nvvm.ldmatrix",
        [address],
        "i32",
        num=i32_attribute(4),
        layout=_nvvm(f".mma_layout<{'col' if transposer.op.endswith('.trans') else 'row'}>"),
        shape=_nvvm(".ld_st_matrix_shape<m = 8, n = 8>"),
        eltType=_nvvm(".ld_st_matrix_elt_type<b16>"),
    )


def copy(
    converter: Converter,
    source: Transport,
    places: Sequence[Place],
    buffer: ir.Value,
    type_: LdsType,
) -> None:
    """Where its last operand holds, `cp.async` writes zeros. LLVM knows only the form with a
    number of bytes, for which the driver spends registers and instructions on each address."""
    assert isinstance(source, Pointers)
    piece, padding = 8 * ACCESS_BYTES // type_.element_bits, type_.encoding.padding

    def offset(pieces: Any) -> Any:
        gaps = ((pieces >> log2(every // piece)) * (gap // piece) for every, gap in padding)
        return sum(gaps, pieces) * ACCESS_BYTES

    corner, start = source.corner(), advance(buffer, offset(converter.thread()))
    for number, place in enumerate(places):
        is_read = all_of([Expr.of("i1", 1), source.is_live, place.mask])
        assert is_read is not None
        destination = advance(start, offset(number * converter.threads))
        row = corner if place.common is None else source.address(corner, place.common)
        create(
            "llvm.inline_asm",
            [
                destination,
                source.address(row, place.annotated(place.distance)),
                (is_read ^ 1).value,
            ],
            asm_string="cp.async.cg.shared.global [$0], [$1], 16, $2;",
            constraints="l,l,b,~{memory}",
            has_side_effects=ir.UnitAttr.get(),
        )
    create("nvvm.cp.async.commit.group")


def wait_for_copies(pending: int) -> None:
    create("nvvm.cp.async.wait.group", n=i32_attribute(pending))
