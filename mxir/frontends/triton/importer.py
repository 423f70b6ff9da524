"""From a kernel in LLVM IR to one function of the LLVM dialect, for the simulator.

Calls are inlined, and every intrinsic becomes an `llvm.call_intrinsic`. The function gets one more
argument: the address of HIP's implicit arguments, which the module's constant tables follow.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import mlir.dialects.llvm as llvm
import numpy as np
from mlir import ir

from mxir.devices.simulator.arithmetic import integer
from mxir.dialects.annotations import ASSERTED, REPLICATED, Subject
from mxir.dialects.attributes import element_of, to_attribute, to_type
from mxir.dialects.errors import Diagnostic, Error, IRError, Position
from mxir.dialects.expr import create, emit, scalar_type, with_element
from mxir.dialects.ops import PARTIAL
from mxir.dialects.support.bindings import diagnosed, mlir_context, position_of
from mxir.frontends.triton.block_order import in_order
from mxir.frontends.triton.llvm_text import GLOBAL, Function, Line, Module, Parameter, string

IMPLICIT_BYTES = 256

_BINARY = re.compile(r"f?(add|sub|mul)|[fsu](div|rem)|and|or|xor|shl|[al]shr")
_CAST = re.compile(r"(fp)?trunc|(fp|s|z)ext|fpto[su]i|[su]itofp|bitcast|ptrtoint|inttoptr")
# The types at the end of an overloaded intrinsic's name. Some names end with a type of their own.
_OVERLOADS = re.compile(r"(\.(v\d+)?(i|b?f|p)\d+)+$")
_VECTOR_OVERLOADS = re.compile(r"(\.v\d+\w+)+(\.i32)?$")
_NAMES_ITS_TYPES = re.compile(r"llvm\.amdgcn\.(wmma|mfma|cvt|fdot2)")


@dataclass(frozen=True)
class Imported:
    lowered: str
    parameters: list[Parameter]
    tables: bytes
    makes_pointers: (
        bool  # from integers or from memory, so it may reach arrays that it is not given
    )


def import_kernel(text: str, lds_bytes: int, library_folder: Path) -> Imported:
    """Positions inside `library_folder` give way to those of their callers."""
    source = Module(text)
    with mlir_context():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            lds = ir.TypeAttr.get(to_type(f"!llvm.array<{lds_bytes} x i8>"))
            linkage = ir.Attribute.parse("#llvm.linkage<external>")
            llvm.GlobalOp(lds, "lds", linkage, addr_space=3)
            types = [*(x.type for x in source.kernel.parameters), GLOBAL]
            type_ = to_type(f"!llvm.func<void ({', '.join(types)})>")
            kernel = llvm.LLVMFuncOp("kernel", ir.TypeAttr.get(type_))
        kernel.attributes[REPLICATED] = ir.UnitAttr.get()
        entry = kernel.body.blocks.append(*map(to_type, types))
        importer = _Importer(source, entry, library_folder)
        importer.inline(source.kernel, list(entry.arguments)[:-1], "void")
        with ir.InsertionPoint(importer.block):
            llvm.ReturnOp()
        with diagnosed():
            module.operation.verify()
        lowered = module.operation.get_asm(enable_debug_info=True, assume_verified=True)
    tables = bytes(importer.tables)
    return Imported(str(lowered), source.kernel.parameters, tables, importer.makes_pointers)


@dataclass
class _Frame:
    """One call of a function."""

    function: Function
    values: dict[str, ir.Value]
    exit: ir.Block
    caller: Position | None
    targets: dict[str, ir.Block] = field(default_factory=dict)  # where a jump to a label goes now
    label: str = ""


class _Importer:
    def __init__(self, source: Module, entry: ir.Block, library_folder: Path) -> None:
        self.block, self.tables, self.makes_pointers = entry, bytearray(), False
        self._source, self._region, self._library_folder = source, entry.region, library_folder
        self._implicit = list(entry.arguments)[-1]
        self._frames: list[_Frame] = []
        self._table_offsets: dict[str, int] = {}
        self._positions: dict[str, Position | None] = {}
        self._position: Position | None = None

    def inline(
        self, function: Function, arguments: Sequence[ir.Value], type_: str
    ) -> ir.Value | None:
        values = {x.name: value for x, value in zip(function.parameters, arguments, strict=True)}
        frame = _Frame(
            function, values, self._new_block([type_] * (type_ != "void")), self._position
        )
        self._frames.append(frame)
        order = in_order(function)
        for label, _ in order[1:]:
            if label not in frame.targets:
                frame.targets[label] = self._new_block([x.type() for x in self._phis(label)])
        headers: dict[str, ir.Block] = {}
        for frame.label, is_latch in order:
            if block := frame.targets.get(frame.label):
                self._enter(block)
            if is_latch:
                with ir.InsertionPoint(self.block):
                    llvm.BrOp(list(self.block.arguments), headers[frame.label])
                continue
            phis = self._phis(frame.label)
            values.update(zip((x.tokens[0] for x in phis), self.block.arguments, strict=False))
            if (frame.label, True) in order:  # from here on, jumps to it go through one latch
                headers[frame.label] = self.block
                frame.targets[frame.label] = self._new_block([x.type() for x in phis])
            for tokens in function.blocks[frame.label][len(phis) :]:
                self._import(tokens)
        self._enter(self._frames.pop().exit)
        return next(iter(self.block.arguments), None)

    def _new_block(self, types: Sequence[str] = ()) -> ir.Block:
        return self._region.blocks.append(*map(to_type, types))

    def _enter(self, block: ir.Block) -> None:
        block.append_to(self._region)
        self.block = block

    def _phis(self, label: str) -> list[Line]:
        lines = self._frames[-1].function.blocks[label]
        return [Line(tokens, 3) for tokens in lines if tokens[2:3] == ["phi"]]

    def _edge(self, label: str) -> tuple[ir.Block, list[ir.Value]]:
        frame, values = self._frames[-1], []
        for phi in self._phis(label):
            type_ = phi.type()
            end = list(pairwise(phi.tokens)).index((frame.label, "]"))
            start = max(i for i in range(end) if phi.tokens[i] == "[")
            values.append(self._value(Line(phi.tokens, start + 1), type_))
        return frame.targets[label], values

    def _import(self, tokens: list[str]) -> None:
        line = Line(tokens, 2 * (tokens[1:2] == ["="]))
        if (node := line.after("!dbg")) not in self._positions:
            found = self._source.positions(node)
            own = (x for x in found if not Path(x.file).is_relative_to(self._library_folder))
            self._positions[node] = next(own, None)
        # Where LLVM has merged instructions of two lines, it names neither.
        at = self._position = self._positions[node] or self._frames[-1].caller or self._position
        location = ir.Location.file(at.file, at.line, at.column) if at else ir.Location.unknown()
        try:
            with ir.InsertionPoint(self.block), location:
                line.skip_until(lambda token: token not in ("tail", "notail", "musttail"))
                result = self._instruction(line.take(), line)
        except IRError:
            raise
        except Error as error:
            raise IRError([Diagnostic(str(error), position_of(location))]) from None
        if result is not None:
            self._frames[-1].values[tokens[0]] = result

    def _instruction(self, opcode: str, line: Line) -> ir.Value | None:
        if _BINARY.fullmatch(opcode) or opcode in ("icmp", "fcmp"):
            flags, spelled = line.skip_to_type(), line.type()
            operands = [self._value(line, spelled), self._value(line, spelled)]
            if not opcode.endswith("cmp"):
                return emit(f"llvm.{opcode}", operands, operands[0].type)
            predicates = llvm.ICmpPredicate if opcode == "icmp" else llvm.FCmpPredicate
            result = with_element(operands[0].type, "i1")
            return emit(
                f"llvm.{opcode}", operands, result, predicate=int(_member(predicates, flags[-1]))
            )
        if _CAST.fullmatch(opcode) or opcode == "addrspacecast":
            value, type_ = self._operand(line), to_type(line.type())
            self.makes_pointers |= opcode == "inttoptr"
            return value if value.type == type_ else emit(f"llvm.{opcode}", [value], type_)
        if opcode in ("fneg", "freeze", "select", "insertelement", "extractelement"):
            operands = self._operands(line)
            type_ = operands[opcode == "select"].type
            scalar = opcode == "extractelement" and ir.VectorType(type_).element_type
            return emit(f"llvm.{opcode}", operands, scalar or type_)
        if (rule := getattr(self, f"_read_{opcode}", None)) is None:
            raise Error(f"LLVM's {opcode} is not known to the simulator")
        return rule(line)

    def _operand(self, line: Line) -> ir.Value:
        return self._value(line, line.type())

    def _operands(self, line: Line) -> list[ir.Value]:
        operands = [self._operand(line)]
        while line.peek() == "," and line.is_before_type():
            operands.append(self._operand(line))
        return operands

    def _value(self, line: Line, spelled: str) -> ir.Value:
        line.skip_to_value()
        token, type_ = line.peek(), to_type(spelled)
        if token in ("<", "{", "["):
            value = emit("llvm.mlir.zero", [], type_)
            for place, element in enumerate(line.list_of(lambda: self._operand(line), token)):
                if token == "<":
                    value = llvm.insertelement(value, element, integer(to_type("i32"), place))
                else:
                    value = llvm.insertvalue(value, element, [place])
            return value
        line.take()
        if token[0] == "%":
            return self._frames[-1].values[token]
        if token[0] == "@":
            return self._address(token)
        if token in ("null", "zeroinitializer", "poison", "undef"):
            return emit("llvm.mlir.zero", [], type_)
        if token == "splat":
            [element] = line.list_of(lambda: self._operand(line), "(")
            first = llvm.insertelement(
                emit("llvm.mlir.zero", [], type_), element, integer(to_type("i32"), 0)
            )
            return _shuffle(first, first, [0] * ir.VectorType(type_).shape[0])
        if token.isalpha() and token not in ("true", "false"):  # an expression of constants
            while line.take() != "(":
                pass
            is_binary = _BINARY.fullmatch(token)  # here each of its operands has a type
            result = (
                emit(f"llvm.{token}", self._operands(line), type_)
                if is_binary
                else self._instruction(token, line)
            )
            line.take(")")
            assert result is not None
            return result
        if isinstance(type_, ir.IntegerType):
            number = {"true": "1", "false": "0"}.get(token, token)
            return emit(
                "llvm.mlir.constant", [], type_, value=ir.Attribute.parse(f"{number} : {type_}")
            )
        bits = int.from_bytes(_bytes_of(token, line, spelled), "little", signed=True)
        return llvm.bitcast(type_, integer(to_type(f"i{ir.FloatType(type_).width}"), bits))

    def _address(self, name: str) -> ir.Value:
        line = Line(self._source.definitions[name], 2)
        if line.after("addrspace", 2) == "3":
            return llvm.mlir_addressof(to_type("!llvm.ptr<3>"), "lds")
        if "constant" not in line.tokens or line.after("]") != "[":
            raise Error(f"the global {name} is not known to the simulator{_hint(name)}")
        if name not in self._table_offsets:
            self.tables += bytes(-len(self.tables) % 64)
            self._table_offsets[name] = IMPLICIT_BYTES + len(self.tables)
            line.type()

            def element() -> bytes:
                type_ = line.type()
                return _bytes_of(line.take(), line, type_)

            self.tables += b"".join(line.list_of(element, "["))
        return _element_pointer(
            "i8", self._implicit, [integer(to_type("i64"), self._table_offsets[name])]
        )

    def _read_getelementptr(self, line: Line) -> ir.Value:
        element, (base, *indices) = line.type(), self._operands(line)
        return _element_pointer(element, base, indices)

    def _read_shufflevector(self, line: Line) -> ir.Value:
        first, second, type_ = self._operand(line), self._operand(line), to_type(line.type())

        def index() -> int:
            _, token = line.type(), line.take()
            return int(token) if token.isdigit() else 0

        count = ir.VectorType(type_).shape[0]
        if line.peek() == "<":
            return _shuffle(first, second, line.list_of(index, "<"))
        only = line.list_of(index, "(") if line.accept("splat") else [0]
        return _shuffle(first, second, only * count)

    def _read_extractvalue(self, line: Line) -> ir.Value:
        struct = Line(line.tokens, 3)
        members = struct.list_of(struct.type, "{")
        aggregate, _, place = self._operand(line), line.take(","), int(line.take())
        return llvm.extractvalue(to_type(members[place]), aggregate, [place])

    def _read_insertvalue(self, line: Line) -> ir.Value:
        (aggregate, member), _ = self._operands(line), line.take(",")
        return llvm.insertvalue(aggregate, member, [int(line.take())])

    def _read_load(self, line: Line) -> ir.Value:
        type_, pointer = line.type(), self._operand(line)
        self.makes_pointers |= type_ == GLOBAL
        loaded = to_type("i64" if type_ == GLOBAL else type_)
        value = emit("llvm.load", [pointer], loaded, **_access_attributes(line))
        return llvm.inttoptr(to_type(GLOBAL), value) if type_ == GLOBAL else value

    def _read_store(self, line: Line) -> None:
        value, pointer = self._operand(line), self._operand(line)
        value = llvm.ptrtoint(to_type("i64"), value) if value.type == to_type(GLOBAL) else value
        create("llvm.store", [value, pointer], [], **_access_attributes(line))

    def _read_atomicrmw(self, line: Line) -> ir.Value:
        kind = int(_member(llvm.AtomicBinOp, line.skip_to_type()[-1]))
        operands = self._operands(line)
        return emit("llvm.atomicrmw", operands, operands[1].type, bin_op=kind, **_ordering(line))

    def _read_cmpxchg(self, line: Line) -> ir.Value:
        operands, attributes = self._operands(line), _ordering(line)
        attributes["success_ordering"] = attributes.pop("ordering")
        attributes["failure_ordering"] = int(llvm.AtomicOrdering.monotonic)
        return emit(
            "llvm.cmpxchg",
            operands,
            to_type(f"!llvm.struct<({operands[1].type}, i1)>"),
            **attributes,
        )

    def _read_fence(self, line: Line) -> None:
        # Its tags are left out. Triton has them on gfx942, where a fence for a workgroup's LDS is
        # the same machine code as one for all its memory.
        create("llvm.fence", [], [], **_ordering(line))

    def _read_call(self, line: Line) -> ir.Value | None:
        type_, name = line.type(), line.take()
        if name == "@__triton_assert_fail" or '"s_trap 2"' in line.tokens:
            self._fail(line)
            return None
        if name == "asm":
            text = line.after("sideeffect") or line.peek()
            raise Error(f"the inline assembly {text} is not known to the simulator")
        if "metadata" in line.tokens:
            return None  # a declaration of scopes for alias analysis
        operands = line.list_of(lambda: self._operand(line), "(")
        if name in self._source.functions:
            return self.inline(self._source.functions[name], operands, type_)
        if name == "@llvm.amdgcn.implicitarg.ptr":
            return self._implicit
        if name == "@llvm.amdgcn.s.sendmsg" or not name.startswith("@llvm."):
            raise Error(f"{name[1:]} is not known to the simulator{_hint(name)}")
        name = (_VECTOR_OVERLOADS if _NAMES_ITS_TYPES.match(name[1:]) else _OVERLOADS).sub(
            "", name[1:]
        )
        call = llvm.CallIntrinsicOp(
            None if type_ == "void" else to_type(type_), name, operands, [], []
        )
        lines = self._frames[-1].function.blocks[self._frames[-1].label]
        if "s.barrier" in name and all("s.barrier" in "".join(x) for x in lines[:-1]):
            call.attributes[PARTIAL] = ir.UnitAttr.get()  # alone in a branch, as in ping-pong
        return next(iter(call.operation.results), None)

    def _fail(self, line: Line) -> None:
        """LLVM may have folded the message into code. The line of source then stands in for it."""
        names = [x for x in line.tokens if x in self._source.definitions and x[0] == "@"]
        texts = [x for name in names for x in self._source.definitions[name] if x[:2] == 'c"']
        at = self._position or Position("", 0, 0)
        text = (string(texts[0]) if texts else linecache.getline(at.file, at.line)).strip()
        call = llvm.CallIntrinsicOp(
            to_type("i64"), "llvm.expect", [integer(to_type("i64"), 0)] * 2, [], []
        )
        call.attributes[ASSERTED] = to_attribute(Subject(0, text).fields())

    def _read_br(self, line: Line) -> None:
        edges = [
            self._edge(x) for x in self._frames[-1].function.successors(self._frames[-1].label)
        ]
        if len(edges) == 1:
            llvm.BrOp(edges[0][1], edges[0][0])
        else:
            llvm.CondBrOp(self._operand(line), edges[0][1], edges[1][1], edges[0][0], edges[1][0])

    def _read_switch(self, line: Line) -> None:
        value, _, _, default = self._operand(line), line.take(","), line.take("label"), line.take()
        line.take("[")
        while not line.accept("]"):
            with ir.InsertionPoint(self.block):
                is_equal = llvm.icmp(llvm.ICmpPredicate.eq, value, self._operand(line))
                _, _, (target, operands) = (
                    line.take(","),
                    line.take("label"),
                    self._edge(line.take()),
                )
                llvm.CondBrOp(is_equal, operands, [], target, otherwise := self._new_block())
            self._enter(otherwise)
        with ir.InsertionPoint(self.block):
            target, operands = self._edge(default)
            llvm.BrOp(operands, target)

    def _read_ret(self, line: Line) -> None:
        llvm.BrOp([] if line.accept("void") else [self._operand(line)], self._frames[-1].exit)

    def _read_unreachable(self, line: Line) -> None:
        llvm.ReturnOp()


def _hint(name: str) -> str:
    return "; tl.device_print needs it" if "printf" in name or "sendmsg" in name else ""


def _member(enumeration: Callable[..., int], name: str) -> int:
    return next(x for x in enumeration if str(x).strip("_") == name)  # type: ignore[attr-defined]


def _shuffle(first: ir.Value, second: ir.Value, mask: list[int]) -> ir.Value:
    type_ = ir.VectorType.get([len(mask)], scalar_type(first.type))
    return llvm.shufflevector(type_, first, second, mask)


def _element_pointer(element: str, base: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
    no_flags, dynamic = ir.IntegerAttr.get(to_type("i32"), 0), [-(1 << 31)] * len(indices)
    return llvm.GEPOp(base.type, base, indices, dynamic, to_type(element), no_flags).result


def _ordering(line: Line) -> dict[str, object]:
    orderings = [x for x in line.tokens if x in llvm.AtomicOrdering.__members__]
    scope = {"syncscope": string(line.after("syncscope", 2))} if "syncscope" in line.tokens else {}
    return {"ordering": int(llvm.AtomicOrdering[orderings[0]]), **scope} if orderings else {}


def _access_attributes(line: Line) -> dict[str, object]:
    volatile = {"volatile_": ir.UnitAttr.get()} if "volatile" in line.tokens else {}
    # Triton claims more than holds for long vectors in padded LDS, but no instruction needs more.
    return {"alignment": min(int(line.after("align")), 16), **volatile, **_ordering(line)}


def _bytes_of(token: str, line: Line, type_: str) -> bytes:
    """Of a literal number. A float's is decimal, a name, its own bits, or the bits of a double."""
    dtype = np.dtype(element_of(to_type(type_)).dtype)
    if bits := re.fullmatch(r"(?:f0x|0x[HR])(\w+)", token):
        return int(bits[1], 16).to_bytes(dtype.itemsize, "little")
    if dtype.kind == "i":
        return np.array(int(token), dtype).tobytes()
    if token.startswith("0x"):
        return np.array(int(token, 16), np.uint64).view(np.float64).astype(dtype).tobytes()
    if token.endswith("nan") and line.peek() == "(":
        line.list_of(line.take, "(")  # its payload
    return (
        np.array(float(token[0] + "nan" if token.endswith("nan") else token))
        .astype(dtype)
        .tobytes()
    )
