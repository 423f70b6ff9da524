"""The emitter for AMD's chips. emitter.py says what each function does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import i32_attribute, to_type
from mxir.dialects.elements import E2M1, E4M3, E4M3_FNUZ, E5M2, F32, I32, Element
from mxir.dialects.expr import Expr, constant, create, emit
from mxir.dialects.hardware.instructions import SCALED_FORMATS, Instruction
from mxir.dialects.hardware.targets import Target
from mxir.dialects.hardware.transposers import Transposer
from mxir.dialects.support.bindings import body
from mxir.dialects.types import ACCESS_BYTES, LdsType
from mxir.lowering.lanes.arrays import advance
from mxir.lowering.lanes.converter import Converter
from mxir.lowering.lanes.emitter import Operand
from mxir.lowering.lanes.registers import scalars_of, vector_of
from mxir.lowering.lanes.transports import Descriptor, Place, Transport

DIALECT = "rocdl"
THREAD_ID = "rocdl.workitem.id.x"
WORKGROUP_ID = "rocdl.workgroup.id"
SELECTOR_BITS = 8

_UNIT_SCALES = 0x7F7F7F7F
_WAIT_FOR_MEMORY = 0x0F70  # vmcnt(0), with the other counters at their limits


def mark_module(module: ir.Operation, target: Target) -> None:
    ops.set_attribute(module, "llvm.target_triple", "amdgcn-amd-amdhsa")
    version = 100 * target.code_object_version
    flag = f'#llvm.mlir.module_flag<error, "amdhsa_code_object_version", {version} : i32>'
    with ir.InsertionPoint.at_block_begin(body(module)):
        create("llvm.module_flags", flags=ir.Attribute.parse(f"[{flag}]"))


def mark_kernel(kernel: ir.Operation, threads: int, cu_mode: bool) -> None:
    kernel.attributes["rocdl.kernel"] = ir.UnitAttr.get()
    ops.set_attribute(kernel, "rocdl.flat_work_group_size", f"{threads},{threads}")
    kernel.attributes["rocdl.reqd_work_group_size"] = ir.DenseI32ArrayAttr.get([threads, 1, 1])
    if cu_mode:
        features = ir.Attribute.parse('#llvm.target_features<["+cumode"]>')
        kernel.attributes["target_features"] = features


def pin_order() -> None:
    create("rocdl.sched.barrier", mask=i32_attribute(0))


def barrier(orders_memory: bool = False, is_partial: bool = False) -> None:
    """Where they can, the fences name LDS alone: a plain one also waits for prefetching loads.

    LLVM's scheduler would move matrix instructions across, and so undo the overlap, if the
    barrier did not pin them.
    """

    def fence(ordering: llvm.AtomicOrdering) -> None:
        op = llvm.FenceOp(ordering, syncscope="workgroup")
        if not orders_memory:
            only_lds = '#llvm.mmra_tag<"amdgpu-synchronize-as":"local">'
            op.attributes["llvm.mmra"] = ir.Attribute.parse(only_lds)

    pin_order()
    fence(llvm.AtomicOrdering.release)
    meeting = create("rocdl.s.barrier")
    if is_partial:
        meeting.attributes[ops.PARTIAL] = ir.UnitAttr.get()
    fence(llvm.AtomicOrdering.acquire)
    pin_order()


def barrier_of_half(converter: Converter, half: int, orders_memory: bool) -> None:
    """The branch must be a scalar one, since the instruction ignores the mask of lanes."""
    first_lane, middle = (
        converter.read_thread().apply("rocdl.readfirstlane"),
        converter.threads // 2,
    )
    is_in_half = first_lane >= middle if half else first_lane < middle
    ops.when(is_in_half, lambda: barrier(orders_memory, is_partial=True))


def set_priority(priority: int) -> None:
    create("rocdl.s.setprio", priority=ir.IntegerAttr.get(to_type("i16"), priority))
    pin_order()


def elementary(function: str, x: Expr) -> Expr:
    return x.apply(f"math.{function}")


def approximate(function: str, x: ir.Value) -> ir.Value:
    name = {"log2": "log", "rsqrt": "rsq"}.get(function, function)
    return llvm.call_intrinsic(x.type, f"llvm.amdgcn.{name}", [x], [], [])


def uniform(dword: ir.Value) -> ir.Value:
    return emit("rocdl.readfirstlane", [dword], dword.type)


def mark_atomic(update: ir.Operation) -> None:
    """Without these promises, LLVM makes a loop of compare-and-swap for each float."""
    ops.set_attribute(update, "syncscope", "agent")
    for promise in ("no_fine_grained_memory", "no_remote_memory", "ignore_denormal_mode"):
        update.attributes[f"rocdl.{promise}"] = ir.UnitAttr.get()


def select_bytes(high: ir.Value, low: ir.Value, selectors: Expr | bytes) -> ir.Value:
    number = int.from_bytes(selectors, "little") if isinstance(selectors, bytes) else selectors
    operands = [high, low, Expr.of(I32, number).value]
    return llvm.call_intrinsic(low.type, "llvm.amdgcn.perm", operands, [], [])


def and_or(dword: Expr, mask: int, bits: int) -> Expr:
    return dword & mask | bits


def constant_pair(number: float, element: Element) -> Expr:
    return Expr.of(vector_of(2, element.name), number)


def from_lane(dword: ir.Value, lane: Expr) -> ir.Value:
    return emit("rocdl.ds_bpermute", [(lane * 4).value, dword], dword.type)


def in_any_lane(flag: Expr, target: Target) -> Expr:
    return Expr(emit("rocdl.ballot", [flag.value], to_type(f"i{target.wave_size}"))) != 0


def multiply(
    instruction: Instruction, a: Operand, b: Operand, accumulator: ir.Value, half: int | None
) -> ir.Value:
    operands = [a.registers, b.registers, accumulator]
    if half is not None:
        # ROCDL has no op for the form that keeps the other half of each register.
        operands.append(constant(to_type("i1"), half))
        return llvm.call_intrinsic(
            accumulator.type, f"llvm.amdgcn.{instruction.op}.tied", operands, [], []
        )

    formats = [SCALED_FORMATS.index(x.element) for x in (a, b) if instruction.scales]
    scales = [Expr(x.scales) if x.scales else _UNIT_SCALES for x in (a, b) if instruction.scales]
    extras: Sequence[Expr | int] = scales
    attributes: dict[str, object] = {}
    if instruction.generation.kind == "mfma":
        # No broadcasts between lanes; each scale follows the number of its byte.
        extras = [*formats, 0, scales[0], 0, scales[1]] if scales else [0, 0, 0]
    elif scales:
        attributes = {"fmtA": i32_attribute(formats[0]), "fmtB": i32_attribute(formats[1])}
    elif instruction.accumulator == I32:
        attributes = {"signA": not a.element.is_unsigned, "signB": not b.element.is_unsigned}
    operands += [Expr.of(I32, extra).value for extra in extras]
    return emit(f"rocdl.{instruction.op}", operands, accumulator.type, **attributes)


def _scopes(own: str, other: str) -> dict[str, Any]:
    """Tells LLVM that copies and other accesses never meet, since `mx.lds_wait` keeps them apart.
    It would otherwise wait for every copy in flight before each read of a ring."""
    scope = '[#llvm.alias_scope<id = "mxir.{}", domain = <id = "mxir.lds">>]'
    names = {"alias_scopes": own, "noalias_scopes": other}
    return {key: ir.Attribute.parse(scope.format(name)) for key, name in names.items()}


def load_lds(address: ir.Value, type_: ir.Type, alignment: int) -> ir.Value:
    return llvm.load(type_, address, alignment=alignment, **_scopes("accesses", "copies"))


def store_lds(value: ir.Value, address: ir.Value, alignment: int) -> None:
    llvm.store(value, address, alignment=alignment, **_scopes("accesses", "copies"))


def load_transposed(transposer: Transposer, address: ir.Value) -> ir.Value:
    type_ = to_type(transposer.result_type)
    return emit(transposer.op, [address], type_, **_scopes("accesses", "copies"))


def copy(
    converter: Converter,
    source: Transport,
    places: Sequence[Place],
    buffer: ir.Value,
    type_: LdsType,
) -> None:
    """The instruction takes the place of a wave's first lane, in a scalar register."""
    assert isinstance(source, Descriptor) and not type_.encoding.padding
    with ir.InsertionPoint.at_block_begin(converter.entry):  # LLVM would not hoist it
        first_lane = converter.read_thread().apply("rocdl.readfirstlane")
    start = advance(buffer, first_lane * ACCESS_BYTES)
    size, immediate = (Expr.of(I32, number).value for number in (ACCESS_BYTES, 0))
    for number, place in enumerate(places):
        descriptor, *offsets, flags = source.operands(place)
        destination = advance(start, number * converter.threads * ACCESS_BYTES)
        operands = [descriptor, destination, size, *offsets, immediate, flags]
        create("rocdl.raw.ptr.buffer.load.lds", operands, **_scopes("copies", "accesses"))


def wait_for_copies(pending: int) -> None:
    """For all of them, whatever may stay pending: `vmcnt` also counts loads that LLVM may move."""
    pin_order()
    create("rocdl.s.waitcnt", bitfield=i32_attribute(_WAIT_FOR_MEMORY))


def descriptor(start: ir.Value, size: Expr, flags: int) -> ir.Value:
    operands = [start, Expr.of("i16", 0).value, size.value, Expr.of(I32, flags).value]
    return emit("rocdl.make.buffer.rsrc", operands, to_type("!llvm.ptr<8>"))


def buffer_load(place: Sequence[ir.Value], type_: ir.Type) -> ir.Value:
    return emit("rocdl.raw.ptr.buffer.load", place, type_)


def buffer_store(value: ir.Value, place: Sequence[ir.Value]) -> None:
    create("rocdl.raw.ptr.buffer.store", [value, *place])


def scaled_pair(code: Element, dword: Expr, number: int, scale: Expr) -> ir.Value:
    name = {E4M3: "fp8", E5M2: "bf8", E2M1: "fp4"}[code]
    selector = (
        {"srcSelIndex": i32_attribute(number)} if code == E2M1 else {"srcLoHiSel": bool(number)}
    )
    op = f"rocdl.cvt.scalef32.pk.bf16.{name}"
    return emit(op, [dword.value, scale.value], to_type("vector<2xbf16>"), **selector)


def widened_pair(code: Element, dword: Expr, number: int, result: Element) -> ir.Value:
    op = f"rocdl.cvt.pk.f32.{'fp8' if code in (E4M3, E4M3_FNUZ) else 'bf8'}"
    pair = emit(op, [dword.value], to_type("vector<2xf32>"), wordSel=bool(number))
    if result == F32:
        return pair
    return emit("rocdl.cvt.pkrtz", scalars_of(pair), to_type("vector<2xf16>"))  # it is exact


def dot2(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    operands = [a, b, total, constant(to_type("i1"), 0)]
    suffix = ".f32.bf16" if a.type == to_type("vector<2xbf16>") else ""
    return llvm.call_intrinsic(total.type, f"llvm.amdgcn.fdot2{suffix}", operands, [], [])
