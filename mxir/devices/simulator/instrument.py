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
from mxir.devices.simulator.families import FAMILIES, Family
from mxir.devices.simulator.matrix_ops import read_matrix_op, read_mma
from mxir.devices.simulator.operands import bytes_of, constant_in, immediate, require_form
from mxir.dialects.annotations import ASSERTED, PRINTED, PROMISED_ROOM, WANTED_BYTES, Subject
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
    walk,
)

ENTRY = "mxsim_kernel"


_FUNCTIONS = {
    "mxsim_wait": "void (ptr, i32)",
    "mxsim_select_bytes": "i32 (i32, i32, i32)",
    "mxsim_prmt": "i32 (i32, i32, i32)",
    "mxsim_lop3": "i32 (i32, i32, i32, i32)",
    "mxsim_widen_pair": "i32 (i32, i32, i32, i32, i32)",
    "mxsim_pack_towards_zero": "i32 (i32, i32)",
    ENTRY: "void (ptr, ptr)",
}
_COPY_UNLESS = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
_ONE_IN_F32 = 0x3F800000
_DESCRIPTOR = "vector<4xi64>"
_GLOBAL, _LDS = "!llvm.ptr<1>", "!llvm.ptr<3>"
# Any of these that has a result is replaced by its first operand.
_HINTS = (
    *("rocdl.sched.barrier", "rocdl.sched.group.barrier", "rocdl.s.setprio", "rocdl.iglp.opt"),
    *("llvm.intr.expect", "llvm.intr.annotation"),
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


def instrument(lowered: str, family: Family) -> HostKernel:
    with mlir_context():
        module = ir.Module.parse(lowered)  # it has been verified, and has its locations
        [kernel] = [f for f in walk(module.operation, "llvm.func") if SIGNATURE in f.attributes]
        host = ir.Module.create()
        with ir.InsertionPoint(host.body):
            *_, entry = (
                llvm.LLVMFuncOp(name, ir.TypeAttr.get(to_type(f"!llvm.func<{type_}>")))
                for name, type_ in _FUNCTIONS.items()
            )
        rewriter = _Rewriter(_adopt_body(entry.operation, kernel), module.operation, family)
        rewriter.rewrite(entry.operation)
        return HostKernel(translate_to_llvm_ir(host), rewriter.sites, rewriter.lds_bytes)


def _offset(pointer: ir.Value, bytes_: int) -> ir.Value:
    no_flags = ir.IntegerAttr.get(to_type("i32"), 0)
    return llvm.GEPOp(pointer.type, pointer, [], [bytes_], to_type("i8"), no_flags).result


def _vector(type_: str, elements: Sequence[ir.Value]) -> ir.Value:
    vector = emit("llvm.mlir.zero", [], to_type(type_))
    for number, value in enumerate(elements):
        vector = llvm.insertelement(vector, value, integer(to_type("i32"), number))
    return vector


def _call(function: str, operands: Sequence[ir.Value]) -> ir.Value:
    return llvm.CallOp(to_type("i32"), operands, [], [], callee=function).results[0]


def _widen_pair(op: ir.Operation, wide: str, narrow: str) -> ir.Value:
    i32, (codes, scale) = to_type("i32"), op.operands
    pair = attribute_of(op, "srcSelIndex" if narrow == "fp4" else "srcLoHiSel")
    numbers = (int(pair), abi.FORMATS.index(narrow), abi.FORMATS.index(wide))
    operands = [codes, llvm.bitcast(i32, scale), *(integer(i32, n) for n in numbers)]
    return llvm.bitcast(op.results[0].type, _call("mxsim_widen_pair", operands))


def _fp8_as_f16(codes: ir.Value, pair: int, format_: str) -> ir.Value:
    """f16 holds every kind of fp8 exactly."""
    numbers = (_ONE_IN_F32, int(pair), abi.FORMATS.index(format_), abi.FORMATS.index("f16"))
    operands = [codes, *(integer(to_type("i32"), number) for number in numbers)]
    return llvm.bitcast(to_type("vector<2xf16>"), _call("mxsim_widen_pair", operands))


def _lop3(op: ir.Operation) -> ir.Value:
    i32, text = to_type("i32"), attribute_of(op, "asm_string")
    table = re.fullmatch(r"lop3\.b32 \$0, \$1, \$2, \$3, (0x[0-9A-Fa-f]{1,2}|[1-9]\d?\d?);", text)
    if not table or [x.type for x in (*op.results, *op.operands)] != [i32] * 4:
        raise Error("is not known to the simulator, except as one lop3.b32")
    return _call("mxsim_lop3", [*op.operands, integer(i32, int(table[1], 0))])


def _orders_of(fence: ir.Operation) -> int:
    """What a fence does for other waves. One with tags covers only the memory that they name."""
    if attribute_of(fence, "syncscope", "").startswith(("singlethread", "wavefront")):
        return 0
    tags = str(attribute_of(fence, "llvm.mmra", ""))
    spaces = re.findall(r'"amdgpu-synchronize-as":"(local|global)"', tags) or ["local", "global"]
    ordering = attribute_of(fence, "ordering")
    releases, acquires = (
        ordering != only for only in (llvm.AtomicOrdering.acquire, llvm.AtomicOrdering.release)
    )
    orders = abi.RELEASES_LDS * (releases and "local" in spaces)
    if "global" in spaces:
        orders |= abi.RELEASES_MEMORY * releases | abi.ACQUIRES_MEMORY * acquires
    return orders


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
        self._has_partial_barrier = False

    def rewrite(self, function: ir.Operation) -> None:
        barriers = walk(function, "rocdl.s.barrier")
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
        name = attribute_of(op, "intrin") if op.name == "llvm.call_intrinsic" else op.name
        operands = list(op.operands)
        if name in _DIVISIONS:
            op.operands[1] = self._harmless_divisor(name, *operands)
            return None
        if _HARMLESS.match(op.name):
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
        if name in ("llvm.load", "llvm.store"):
            return self._access(op)
        if name == "llvm.atomicrmw":
            return self._atomic(op)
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
            return self._fence(op, _orders_of(op))
        if name == "rocdl.s.barrier":
            return self._wait(op, "any_barrier" if self._has_partial_barrier else "barrier")
        if name == "rocdl.ds_bpermute":
            return self._wait(op, "permute", operands)
        if name == "llvm.amdgcn.perm":
            return [_call("mxsim_select_bytes", operands)]
        if result := on_host(name, operands):
            return [result]
        if name == "rocdl.readfirstlane":
            self._retype_descriptor(op.results[0])
            return self._wait(op, "first_lane", operands)
        return self._chip_specific(op, re.sub(r"^(rocdl|llvm\.amdgcn)\.", "", name))

    def _chip_specific(self, op: ir.Operation, name: str) -> list[ir.Value]:
        operands = list(op.operands)
        if name == "raw.ptr.buffer.load.lds":
            return self._copy(op, name)
        self._require(name)
        if op.name == "llvm.inline_asm":
            if attribute_of(op, "asm_string") == _COPY_UNLESS and len(operands) == 3:
                sizes = (integer(to_type("i32"), size) for size in (0, 16))
                operands[2] = llvm.select(operands[2], *sizes)
                return self._wait(op, "global_copy", operands, bytes=16, alignment=16)
            return [_lop3(op)]
        if op.name.startswith("nvvm."):
            return self._nvvm(op, name.removeprefix("nvvm."))
        if name.startswith(("wmma", "mfma")):
            matrix = read_matrix_op(op, name, self.family)
            scales = [_vector("vector<2xi32>", matrix.scales)] if matrix.scales else []
            size = max(bytes_of(value.type) for value in (*operands, *op.results))
            return self._wait(op, "matrix", operands[:3] + scales, bytes=size, **matrix.fields)
        if op.name == "llvm.call_intrinsic":
            raise Error(f"is known to the simulator only as rocdl.{name}")
        if name == "s.waitcnt":
            return self._wait_for_counters(op, attribute_of(op, "bitfield"))
        if name.startswith("cvt.scalef32"):
            return [_widen_pair(op, *name.split(".")[-2:])]
        if name.startswith("cvt.pk.f32"):
            format_ = name.rpartition(".")[2] + "fnuz" * self.family.has_fnuz
            pair = _fp8_as_f16(operands[0], attribute_of(op, "wordSel"), format_)
            return [llvm.fpext(op.results[0].type, pair)]
        if name == "cvt.pkrtz":
            bits = [llvm.bitcast(to_type("i32"), x) for x in operands]
            return [llvm.bitcast(op.results[0].type, _call("mxsim_pack_towards_zero", bits))]
        size, element = _TRANSPOSING_LOADS[name]
        handler = "lds_load" if name.startswith("ds") else "global_load"
        return self._wait(op, handler, operands, bytes=size, alignment=size, element_bytes=element)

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
            groups = [_vector("vector<4xi32>", x) for x in (pairs[:4], pairs[4:6], pairs[6:])]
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
                _fp8_as_f16(codes, 0, "fp8" if "E4M3" in str(op.attributes["srcType"]) else "bf8")
            ]
        if name == "prmt":
            require_form(op, mode="<default>")
            return [_call("mxsim_prmt", operands)]
        require_form(op, kind="idx")
        is_plain = [constant_in(x) for x in operands[::3]] == [-1, 31]
        if not is_plain or "return_value_and_is_valid" in op.attributes:
            raise Error("is known to the simulator only for a value from any of all 32 lanes")
        return self._wait(op, "shuffle", operands[1:3])

    def _require(self, name: str) -> None:
        if not any(family.has(name) for family in FAMILIES):
            raise Error("is not known to the simulator")
        if not self.family.has(name):
            raise Error(f"is not known to the simulator on {self.family.name}")

    def _wait(
        self, op: ir.Operation, handler: str, operands: Sequence[ir.Value] = (), **fields: int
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
        return [llvm.load(value.type, result, alignment=abi.SLOT_BYTES) for value in op.results]

    def _fence(self, op: ir.Operation, orders: int) -> list[ir.Value]:
        return self._wait(op, "fence", orders=orders) if orders else []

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

    def _atomic(self, op: ir.Operation) -> list[ir.Value]:
        pointer, value = op.operands
        kind, size = llvm.AtomicBinOp(attribute_of(op, "bin_op")).name, bytes_of(value.type)
        is_known = str(value.type) in ("i32", "i64", "f32", "f64") and kind in abi.UPDATES
        if not is_known or pointer.type != to_type(_GLOBAL):
            raise Error(
                f"is known to the simulator only as {', '.join(abi.UPDATES)} of 32 or 64 bits, "
                f"through {_GLOBAL}"
            )
        fields = {"bytes": size, "alignment": size, "update": abi.UPDATES.index(kind)}
        return self._wait(op, "global_atomic", [pointer, value], **fields)

    def _access(self, op: ir.Operation) -> list[ir.Value]:
        operands, pointer = list(op.operands), op.operands[-1].type
        if pointer not in (to_type(_GLOBAL), to_type(_LDS)):
            raise Error(f"goes through {pointer}; the simulator knows {_GLOBAL} and {_LDS}")
        space = "lds" if pointer == to_type(_LDS) else "global"
        size = bytes_of((*op.results, *operands)[0].type)
        alignment = attribute_of(op, "alignment", size & -size)
        handler = f"{space}_{op.name.removeprefix('llvm.')}"
        return self._wait(op, handler, operands, bytes=size, alignment=alignment)

    def _copy(self, op: ir.Operation, name: str) -> list[ir.Value]:
        buffer, base, size, lane_offset, scalar_offset, offset, _ = op.operands
        fields = {"bytes": immediate(size, "its size"), "offset": immediate(offset, "its offset")}
        self._require(f"{name} of {fields['bytes']} bytes")
        operands = [buffer, lane_offset, scalar_offset, base]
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
        return _vector(_DESCRIPTOR, fields)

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
