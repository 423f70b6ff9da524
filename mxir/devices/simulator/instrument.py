"""Make a lowered kernel fit for the host: GPU intrinsics and memory accesses become waits at sites.

    %x = llvm.load %p : !llvm.ptr<3> -> i32     =>     store %p to the lane's slot 0
                                                       call @mxsim_wait(%lane, site)
                                                       %x = load from the lane's result slot

All else stays as it would ship. An op that could harm the host, and has no rule here, is refused.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator import abi
from mxir.devices.simulator.arithmetic import integer, on_host
from mxir.devices.simulator.atomics import orders_of, read_atomic
from mxir.devices.simulator.families import FAMILIES, Family
from mxir.devices.simulator.lane_ops import LANE_OPS, read_lane_op
from mxir.devices.simulator.matrix_ops import read_matrix_op, read_mma
from mxir.devices.simulator.operands import (
    bytes_of,
    constant_in,
    immediate,
    modifier,
    require_form,
    require_spelling,
    vector_of,
)
from mxir.devices.simulator.runtime_calls import (
    FUNCTIONS,
    call,
    convert_fp8,
    dp2a,
    fp8_as_f16,
    lop3,
    widen_pair,
)
from mxir.dialects.annotations import (
    ASSERTED,
    PRINTED,
    PROMISED_ROOM,
    REPLICATED,
    WANTED_BYTES,
    Subject,
)
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.errors import Error, Position
from mxir.dialects.expr import Expr, emit, scalar_type
from mxir.dialects.ops import PARTIAL
from mxir.dialects.signature import SIGNATURE
from mxir.dialects.support.bindings import (
    at,
    blocks,
    body,
    children,
    mlir_context,
    position_of,
    producer,
    replace,
    translate_to_llvm_ir,
    users,
    walk,
)

ENTRY = "mxsim_kernel"


_COPY_UNLESS = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
_FP16_OVFL = 1 | 23 << 6  # as s_setreg names bit 23 of the register MODE
_PLAIN_BYTES = 0x27000  # the flags of a descriptor on CDNA
_DESCRIPTOR = "vector<4xi64>"
_GLOBAL, _LDS = "!llvm.ptr<1>", "!llvm.ptr<3>"
# Any of these that has a result is replaced by its first operand.
_HINTS = (
    *("rocdl.sched.barrier", "rocdl.sched.group.barrier", "rocdl.s.setprio", "rocdl.iglp.opt"),
    *("llvm.intr.expect", "llvm.intr.annotation", "llvm.intr.assume"),
    *("rocdl.wave.barrier", "rocdl.s.sleep", "llvm.intr.canonicalize"),
)
_DIVISIONS = ("llvm.sdiv", "llvm.udiv", "llvm.srem", "llvm.urem")
# Which operand of each load from an array is its address, or its offset in a buffer.
_LOAD_ADDRESSES = {"global_load": 0, "buffer_load": 1, "global_copy": 1, "buffer_copy": 1}
# The bytes that a lane loads, and those of an element.
_TRANSPOSING_LOADS = {
    "ds.read.tr8.b64": (8, 1),
    "ds.read.tr16.b64": (8, 2),
    "ds.load.tr16.b128": (16, 2),
    "global.load.tr.b64": (8, 1),
    "global.load.tr.b128": (16, 2),
}
_HARMLESS = re.compile(
    r"llvm\.(mlir\.(constant|poison|undef|zero)|return|br|cond_br|select|freeze|getelementptr"
    r"|f?(add|sub|mul)|fdiv|frem|fneg|and|or|xor|shl|[la]shr|[if]cmp|[sz]ext|trunc|fpext|fptrunc"
    r"|[su]itofp|fpto[su]i|bitcast|ptrtoint|inttoptr|(insert|extract)(value|element)|shufflevector"
    r"|intr\.([su](min|max)|(min|max)(imum|num)|f?abs|copysign|fma|fmuladd|sqrt|exp2?|log(2|10)?"
    r"|sin|cos|pow|powi|ceil|floor|trunc|round|roundeven|ctlz|cttz|ctpop|is\.fpclass|ldexp"
    r"|rint|nearbyint|exp10|frexp|fsh[lr]|bswap|bitreverse|[su](add|sub)\.sat|[su]cmp"
    r"|(min|max)imumnum|fpto[su]i\.sat"
    r"|[su](add|sub|mul)\.with\.overflow|vector\.reduce\.\w+))$"
)


@dataclass
class Site:
    handler: str  # in the runtime, without its prefix
    position: Position | None
    fields: dict[str, int] = field(default_factory=dict)
    subject: Subject | None = None  # of a print or an assertion


@dataclass(frozen=True)
class HostKernel:
    llvm_ir: str
    sites: list[Site]
    lds_bytes: int
    is_replicated: bool
    needs_extras: bool  # the part of the runtime that mxir's own kernels do without


def instrument(lowered: str, family: Family) -> HostKernel:
    with mlir_context():
        module = ir.Module.parse(lowered)  # it has been verified, and has its locations
        functions = walk(module.operation, "llvm.func")
        [kernel] = [f for f in functions if SIGNATURE in f.attributes or REPLICATED in f.attributes]
        host = ir.Module.create()
        with ir.InsertionPoint(host.body):
            *_, entry = (
                llvm.LLVMFuncOp(name, ir.TypeAttr.get(to_type(f"!llvm.func<{type_}>")))
                for name, type_ in {**FUNCTIONS, ENTRY: "void (ptr, ptr)"}.items()
            )
        rewriter = _Rewriter(_adopt_body(entry.operation, kernel), module.operation, family)
        rewriter.rewrite(entry.operation)
        return HostKernel(
            translate_to_llvm_ir(host),
            rewriter.sites,
            rewriter.lds_bytes,
            REPLICATED in kernel.attributes,
            rewriter.needs_extras,
        )


def _offset(pointer: ir.Value, bytes_: int) -> ir.Value:
    no_flags = ir.IntegerAttr.get(to_type("i32"), 0)
    return llvm.GEPOp(pointer.type, pointer, [], [bytes_], to_type("i8"), no_flags).result


def _name_of(op: ir.Operation) -> str:
    """An intrinsic has the name of its op, whichever way it is written."""
    if op.name != "llvm.call_intrinsic":
        return op.name.replace("rocdl.ds_", "rocdl.ds.")
    name = attribute_of(op, "intrin").removeprefix("llvm.")
    return f"rocdl.{name[7:]}" if name.startswith("amdgcn.") else f"llvm.intr.{name}"


def _wanted_bytes(address: ir.Value) -> ir.Value | None:
    """What an annotation on the offset in a load's address says, if it has one."""
    while op := producer(address, "llvm.getelementptr", "llvm.zext"):
        address = op.operands[-1]
    op = producer(address, "llvm.intr.expect")
    return op.operands[1] if op and WANTED_BYTES in op.attributes else None


def _in_order_of_code(listed: Sequence[ir.Block]) -> list[ir.Block]:
    """A branch with one block as both successors gets a detour, which MLIR puts last of all.

    There its jump would look like a loop's, and lanes that took it would fall behind for good.
    """
    sources: dict[ir.Block, list[ir.Block]] = {block: [] for block in listed}
    for block in listed:
        for successor in children(block)[-1].successors:
            sources[successor].append(block)
    ordered: list[ir.Block] = []
    for block in listed:
        [*others, last], source = children(block), sources[block]
        is_detour = not others and last.name == "llvm.br" and len(source) == 1
        if is_detour and source[0] in ordered and source[0] in sources[last.successors[0]]:
            ordered.insert(ordered.index(source[0]) + 1, block)
        else:
            ordered.append(block)
    return ordered


def _adopt_body(entry: ir.Operation, kernel: ir.Operation) -> ir.Value:
    """Move the kernel's blocks into `entry`, after one that loads the arguments. Gives the lane."""
    pointer = to_type("!llvm.ptr")
    first = entry.regions[0].blocks.append(pointer, pointer)
    lane, packed = first.arguments
    old_blocks = _in_order_of_code(blocks(kernel))
    for block in old_blocks:
        block.append_to(entry.regions[0])
    with ir.InsertionPoint(first):
        arguments = [
            llvm.load(argument.type, _offset(packed, number * abi.ARGUMENT_BYTES), alignment=1)
            for number, argument in enumerate(old_blocks[0].arguments)
        ]
        llvm.BrOp(arguments, old_blocks[0])
    return lane


class _Rewriter:
    def __init__(self, lane: ir.Value, module: ir.Operation, family: Family) -> None:
        self.lane, self.family = lane, family
        self.sites: list[Site] = []
        self.lds_bytes = 0
        self._globals = {
            attribute_of(op, "sym_name"): op
            for op in children(body(module))
            if op.name == "llvm.mlir.global"
        }
        self._lds_addresses: dict[str, int] = {}
        self._has_partial_barrier = self.needs_extras = self._saturates_fp8 = False
        self._sites_at_signal: int | None = None

    def rewrite(self, function: ir.Operation) -> None:
        barriers = walk(function, "rocdl.s.barrier", "llvm.call_intrinsic")
        self._has_partial_barrier = any(PARTIAL in op.attributes for op in barriers)
        seen: set[ir.Block] = set()
        for block in blocks(function)[1:]:
            seen.add(block)
            for argument in block.arguments:
                self._retype_descriptor(argument)
            for op in children(block):
                with ir.InsertionPoint(op), at(op):
                    if any(successor in seen for successor in op.successors):
                        self._wait(op, "end_of_iteration")
                    results = self._rewritten(op)
                if results is not None:
                    replace(op, results)

    @staticmethod
    def _retype_descriptor(value: ir.Value) -> None:
        if value.type == to_type("!llvm.ptr<8>"):
            value.set_type(to_type(_DESCRIPTOR))

    def _rewritten(self, op: ir.Operation) -> list[ir.Value] | None:
        """What replaces `op`'s results, or `None` if it stays."""
        name, operands = _name_of(op), list(op.operands)
        if name in _DIVISIONS:
            op.operands[1] = self._harmless_divisor(name, *operands)
            return None
        if _HARMLESS.match(name):
            if name == "llvm.select":
                self._retype_descriptor(op.results[0])
            return None
        if PROMISED_ROOM in op.attributes:
            return self._promise(op)
        if PRINTED in op.attributes or ASSERTED in op.attributes:
            return self._observe(op)
        if name == "llvm.intr.expect" and WANTED_BYTES in op.attributes:
            return None  # its load will look for it
        if name in _HINTS:
            return operands[: len(op.results)]
        if name in ("llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"):
            return self._ordered_access(op)
        if name.startswith("rocdl.raw.ptr.buffer.atomic."):
            kind = name.rpartition(".")[2]
            count = 1 + (kind == "cmpswap")
            return self._atomic(op, "buffer", kind, operands[:count], operands[count:-1])
        if name in ("rocdl.raw.ptr.buffer.load", "rocdl.raw.ptr.buffer.store"):
            size = bytes_of((*op.results, *operands)[0].type)
            handler = "buffer_" + name.rpartition(".")[2]
            alignment = min(size & -size, self.family.load_alignment if op.results else 4)
            return self._wait(op, handler, operands[:-1], bytes=size, alignment=alignment)
        if name == "rocdl.make.buffer.rsrc":
            return [self._descriptor(*operands)]
        if name == "llvm.mlir.addressof":
            return [self._lds_address(op)]
        if id_ := re.fullmatch(r"rocdl\.(workitem|workgroup)\.id\.([xyz])", name):
            handler = "thread_id" if id_[1] == "workitem" else "workgroup_id"
            return self._wait(op, handler, axis="xyz".index(id_[2]))
        if name == "llvm.fence":
            return self._fence(op, orders_of(op))
        if name == "rocdl.s.barrier":
            return self._barrier(op)
        if name == "rocdl.ds.bpermute":
            return self._wait(op, "permute", operands)
        if name == "rocdl.perm":
            return [call("mxsim_select_bytes", operands)]
        if result := on_host(attribute_of(op, "intrin", name), operands):
            return [result]
        if name == "rocdl.readfirstlane":
            self._retype_descriptor(op.results[0])
            return self._wait(op, "first_lane", operands)
        return self._chip_specific(op, name.removeprefix("rocdl."))

    def _chip_specific(self, op: ir.Operation, name: str) -> list[ir.Value]:
        operands = list(op.operands)
        if re.fullmatch(r"(raw\.ptr\.buffer|global)\.load(\.async)?\.lds", name):
            return self._copy(op)
        self._require(op, name)
        if op.name == "llvm.inline_asm":
            if attribute_of(op, "asm_string") == _COPY_UNLESS and len(operands) == 3:
                sizes = (integer(to_type("i32"), size) for size in (0, 16))
                operands[2] = llvm.select(operands[2], *sizes)
                return self._wait(op, "global_copy", operands, bytes=16, alignment=16)
            return [lop3(op)]
        if op.name.startswith("nvvm."):
            return self._nvvm(op, name.removeprefix("nvvm."))
        if name.startswith(("wmma", "mfma")):
            matrix = read_matrix_op(op, name, self.family)
            scales = [vector_of("vector<2xi32>", matrix.scales)] if matrix.scales else []
            size = max(bytes_of(value.type) for value in (*operands, *op.results))
            handler = "small_matrices" if matrix.fields["size"] == 4 else "matrix"
            self.needs_extras |= handler != "matrix"
            return self._wait(op, handler, matrix.matrices + scales, bytes=size, **matrix.fields)
        if name in LANE_OPS:
            return self._exchange(op, name)
        if name.startswith("s.barrier."):
            return self._half_of_barrier(op, name)
        if name == "s.setreg":
            if [constant_in(x) for x in operands] != [_FP16_OVFL, 1]:
                raise Error("is an s.setreg, which the simulator knows only for setting FP16_OVFL")
            self._saturates_fp8 = True
            return []
        if name == "trig.preop":
            self.needs_extras = True
            return [call("mxsim_trig_preop", operands)]
        if name == "asyncmark":
            return self._wait(op, "mark")
        if name == "wait.asyncmark":
            return self._wait(
                op, "wait_for_mark", pending=min(modifier(op, "count"), abi.MAX_MARKS - 1)
            )
        if name == "s.waitcnt":
            return self._wait_for_counters(op, modifier(op, "bitfield"))
        if name.startswith("cvt.scalef32"):
            require_spelling(op, name)
            return [widen_pair(op, *name.split(".")[-2:])]
        if format_ := re.search("fp8|bf8", name):
            self.needs_extras |= name.endswith("f32")
            chosen = format_[0] + "fnuz" * self.family.has_fnuz
            return [convert_fp8(op, name, chosen, self._saturates_fp8)]
        if name == "cvt.pkrtz":
            bits = [llvm.bitcast(to_type("i32"), x) for x in operands]
            return [llvm.bitcast(op.results[0].type, call("mxsim_pack_towards_zero", bits))]
        size, element = _TRANSPOSING_LOADS[name]
        handler = "lds_load" if name.startswith("ds") else "global_load"
        return self._wait(op, handler, operands, bytes=size, alignment=size, element_bytes=element)

    def _barrier(self, op: ir.Operation) -> list[ir.Value]:
        return self._wait(op, "any_barrier" if self._has_partial_barrier else "barrier")

    def _half_of_barrier(self, op: ir.Operation, name: str) -> list[ir.Value]:
        is_wait, signalled = name.endswith("wait"), self._sites_at_signal == len(self.sites)
        if modifier(op, "id") != -1 or (is_wait and not signalled):
            raise Error(
                "is known to the simulator only for barrier -1, with a wait next to its signal"
            )
        self._sites_at_signal = len(self.sites)
        return self._barrier(op) if is_wait else []

    def _exchange(self, op: ir.Operation, name: str) -> list[ir.Value]:
        if name not in ("wave.id", "readlane", "ballot", "ds.swizzle", "mbcnt.lo", "mbcnt.hi"):
            require_spelling(op, name, as_call=True)
        handler, operands, offset = read_lane_op(name, list(op.operands), self.family)
        self.needs_extras = True
        return self._wait(op, handler, operands, offset=offset)

    def _nvvm(self, op: ir.Operation, name: str) -> list[ir.Value]:
        operands = list(op.operands)
        if name.startswith("read"):
            handler = "thread_id" if ".tid." in name else "workgroup_id"
            return self._wait(op, handler, axis="xyz".index(name[-1]))
        if name == "barrier0":
            self._fence(op, abi.RELEASES_LDS | abi.RELEASES_MEMORY)
            return self._wait(op, "barrier") + self._fence(op, abi.ACQUIRES_MEMORY)
        if name == "cp.async.commit.group":
            return self._wait(op, "commit")
        if name == "cp.async.wait.group":
            return self._wait(op, "wait_for_copies", pending=attribute_of(op, "n"))
        if name == "cp.async.shared.global":
            size = attribute_of(op, "size")
            operands = [*operands, integer(to_type("i32"), size)][:3]
            return self._wait(op, "global_copy", operands, bytes=size, alignment=size)
        if name == "mma.sync":
            fields, pairs = read_mma(op), [llvm.bitcast(to_type("i32"), x) for x in operands]
            groups = [vector_of("vector<4xi32>", x) for x in (pairs[:4], pairs[4:6], pairs[6:])]
            return self._wait(op, "mma", groups, **fields)
        if name == "ldmatrix":
            require_form(op, num="4 : i32", shape="m = 8, n = 8", eltType="<b16>")
            if operands[0].type != to_type(_LDS):
                raise Error(f"goes through {operands[0].type}; the simulator knows {_LDS}")
            width = 2 if "<col>" in str(op.attributes["layout"]) else 0
            return self._wait(op, name, operands, bytes=16, alignment=16, element_bytes=width)
        if name == "convert.f8x2.to.f16x2":
            if attribute_of(op, "relu", False):
                raise Error("is known to the simulator only without relu")
            codes = llvm.zext(to_type("i32"), llvm.bitcast(to_type("i16"), operands[0]))
            return [
                fp8_as_f16(codes, 0, "fp8" if "E4M3" in str(op.attributes["srcType"]) else "bf8")
            ]
        if name == "dot.accumulate.2way":
            return [dp2a(op)]
        if name == "prmt":
            require_form(op, mode="<default>")
            return [call("mxsim_prmt", operands)]
        if name == "vote.sync":
            require_form(op, kind="any")
            if constant_in(operands[0]) != -1:
                raise Error("is known to the simulator only over all lanes")
            return self._wait(op, "vote", operands[1:])
        require_form(op, kind="idx")
        is_plain = [constant_in(x) for x in operands[::3]] == [-1, 31]
        if not is_plain or "return_value_and_is_valid" in op.attributes:
            raise Error("is known to the simulator only for a value from any of all 32 lanes")
        return self._wait(op, "shuffle", operands[1:3])

    def _require(self, op: ir.Operation, name: str) -> None:
        if not self.family.has(name):
            calls = (
                f"calls {attribute_of(op, 'intrin')}, which " if "intrin" in op.attributes else ""
            )
            where = f" on {self.family.name}" if any(x.has(name) for x in FAMILIES) else ""
            raise Error(f"{calls}is not known to the simulator{where}")

    def _wait(
        self,
        op: ir.Operation,
        handler: str,
        operands: Sequence[ir.Value] = (),
        results: Sequence[ir.Type] = (),
        /,
        **fields: int,
    ) -> list[ir.Value]:
        if fields.get("bytes", 0) > abi.SLOT_BYTES:
            raise Error(f"moves more than the simulator's limit of {abi.SLOT_BYTES} bytes at once")
        if handler in _LOAD_ADDRESSES and (
            count := _wanted_bytes(operands[_LOAD_ADDRESSES[handler]])
        ):
            wide = Expr(count).cast("llvm.zext", "i64").value
            llvm.store(wide, _offset(self.lane, abi.WANTED_BYTES_OFFSET), alignment=8)
            fields["has_wanted_bytes"] = True
        for slot, operand in enumerate(operands):
            llvm.store(operand, _offset(self.lane, slot * abi.SLOT_BYTES), alignment=abi.SLOT_BYTES)
        site = integer(to_type("i32"), len(self.sites))
        llvm.CallOp(None, [self.lane, site], [], [], callee="mxsim_wait")
        self.sites.append(Site(handler, position_of(op.location), fields))
        result = _offset(self.lane, abi.RESULT_SLOT * abi.SLOT_BYTES)
        types = results or [value.type for value in op.results]
        return [llvm.load(type_, result, alignment=abi.SLOT_BYTES) for type_ in types]

    def _fence(self, op: ir.Operation, orders: int) -> list[ir.Value]:
        if orders:
            self._wait(op, "fence", orders=orders)
        return []

    def _promise(self, op: ir.Operation) -> list[ir.Value]:
        room, operands = attribute_of(op, PROMISED_ROOM), list(op.operands)
        types = [value.type for value in (*op.results, *operands)]
        if type(room) is not int or types != [to_type("i32")] * 3:
            raise Error(f"has {PROMISED_ROOM}, which needs a number and a call on two i32")
        self._wait(op, "promise", operands, room=room)
        return operands[:1]

    def _observe(self, op: ir.Operation) -> list[ir.Value]:
        name, handler = (PRINTED, "print") if PRINTED in op.attributes else (ASSERTED, "assert")
        fields, operands = attribute_of(op, name), list(op.operands)
        types = [value.type for value in (*op.results, *operands)]
        if not isinstance(fields, dict) or types != [to_type("i64")] * 3:
            raise Error(f"has {name}, which needs a dictionary and a call on two i64")
        self._wait(op, handler, operands)
        self.sites[-1].subject = Subject.from_fields(fields)
        return operands[:1]

    def _ordered_access(self, op: ir.Operation) -> list[ir.Value]:
        """An atomic access releases before it, and acquires after it."""
        operands = list(op.operands)
        pointer = operands[op.name == "llvm.store"].type
        if pointer not in (to_type(_GLOBAL), to_type(_LDS)):
            raise Error(f"goes through {pointer}; the simulator knows {_GLOBAL} and {_LDS}")
        space = "lds" if pointer == to_type(_LDS) else "global"
        if op.name in ("llvm.load", "llvm.store") and not attribute_of(op, "ordering", 0):
            return self._access(op, space, is_poll="volatile_" in op.attributes)
        orders, acquires = orders_of(op), abi.ACQUIRES_MEMORY | abi.ACQUIRES_DEVICE
        self._fence(op, orders & ~acquires)
        if op.name == "llvm.load":
            results = self._access(op, space, is_poll=True)
        elif op.name == "llvm.store":
            results = self._atomic(op, space, "xchg", operands[:1], operands[1:])[:0]
        elif op.name == "llvm.atomicrmw":
            kind = llvm.AtomicBinOp(attribute_of(op, "bin_op")).name.strip("_")
            results = self._atomic(op, space, kind, operands[1:], operands[:1])
        else:
            [old] = self._atomic(op, space, "cmpxchg", operands[:0:-1], operands[:1])
            pair = llvm.insertvalue(emit("llvm.mlir.zero", [], op.results[0].type), old, [0])
            results = [
                llvm.insertvalue(pair, llvm.icmp(llvm.ICmpPredicate.eq, old, operands[1]), [1])
            ]
        return results + self._fence(op, orders & acquires)

    def _atomic(
        self,
        op: ir.Operation,
        space: str,
        kind: str,
        values: list[ir.Value],
        address: list[ir.Value],
    ) -> list[ir.Value]:
        words, fields = read_atomic(kind, values)
        fields["is_poll"] = space != "lds" and any(map(users, op.results))
        return self._wait(op, f"{space}_atomic", [words, *address], [values[0].type], **fields)

    def _access(self, op: ir.Operation, space: str, is_poll: bool) -> list[ir.Value]:
        operands, handler = list(op.operands), f"{space}_{op.name.removeprefix('llvm.')}"
        size = bytes_of((*op.results, *operands)[0].type)
        fields = {"bytes": size, "alignment": attribute_of(op, "alignment", size & -size)}
        if is_poll and handler == "global_load":
            return self._wait(
                op, "global_poll", operands, has_wanted_bytes=True, is_poll=True, **fields
            )
        return self._wait(op, handler, operands, **fields)

    def _copy(self, op: ir.Operation) -> list[ir.Value]:
        buffer, base, size, *offsets, offset, _ = op.operands
        if not offsets:  # each lane has an address, which is as a descriptor with no end
            i32, i64 = to_type("i32"), to_type("i64")
            offsets = [integer(i32, 0)] * 2
            buffer = self._descriptor(
                buffer, offsets[0], integer(i64, -1), integer(i32, _PLAIN_BYTES)
            )
        fields = {"bytes": immediate(size, "its size"), "offset": immediate(offset, "its offset")}
        self._require(op, f"raw.ptr.buffer.load.lds of {fields['bytes']} bytes")
        operands = [buffer, *offsets, base]
        return self._wait(op, "buffer_copy", operands, alignment=4, **fields)

    def _wait_for_counters(self, op: ir.Operation, bits: int) -> list[ir.Value]:
        """`s_waitcnt` as gfx9 encodes it. A counter at its highest value is not waited for."""
        vmcnt, lgkmcnt = bits & 15 | (bits >> 14 & 3) << 4, bits >> 8 & 15
        if vmcnt < 63:
            self._wait(op, "wait_for_copies", pending=vmcnt)
        orders = abi.RELEASES_LDS * (lgkmcnt == 0) | abi.RELEASES_MEMORY * (vmcnt == 0)
        return self._fence(op, orders)

    @staticmethod
    def _descriptor(base: ir.Value, stride: ir.Value, size: ir.Value, flags: ir.Value) -> ir.Value:
        i64 = to_type("i64")
        fields = (llvm.ptrtoint(i64, base), size, llvm.zext(i64, flags), llvm.zext(i64, stride))
        return vector_of(_DESCRIPTOR, fields)

    def _lds_address(self, op: ir.Operation) -> ir.Value:
        name = ir.FlatSymbolRefAttr(op.attributes["global_name"]).value
        if name not in self._lds_addresses:
            variable = self._globals.get(name)
            shape = variable and re.fullmatch(
                r"!llvm.array<(\d+) x i8>", str(attribute_of(variable, "global_type"))
            )
            if not variable or not shape or op.results[0].type != to_type(_LDS):
                raise Error(
                    "names a global that is no array of i8 in LDS, which the simulator cannot run"
                )
            alignment = attribute_of(variable, "alignment", 1)
            self._lds_addresses[name] = -(-self.lds_bytes // alignment) * alignment
            self.lds_bytes = self._lds_addresses[name] + int(shape[1])
            if self.lds_bytes > self.family.lds_kib * 1024:
                raise Error(f"lies past the {self.family.lds_kib * 1024} bytes of LDS")
        return llvm.inttoptr(to_type(_LDS), integer(to_type("i64"), self._lds_addresses[name]))

    @staticmethod
    def _harmless_divisor(name: str, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
        """A GPU gives some number where the host would trap: for zero, and for the lowest by -1."""

        def equals(value: ir.Value, number: int) -> ir.Value:
            return llvm.icmp(llvm.ICmpPredicate.eq, value, integer(value.type, number))

        divisor, dividend = llvm.freeze(divisor), llvm.freeze(dividend)
        traps = equals(divisor, 0)
        if name.startswith("llvm.s"):
            lowest = -(1 << ir.IntegerType(scalar_type(divisor.type)).width - 1)
            traps = llvm.or_(traps, llvm.and_(equals(divisor, -1), equals(dividend, lowest)))
        return llvm.select(traps, integer(divisor.type, 1), divisor)
