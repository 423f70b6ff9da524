"""The walk that rebuilds a function at lane level. Each op's rule is a function elsewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import element_of, is_tile, tile_type, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, emit
from mxir.dialects.hardware.targets import Target
from mxir.dialects.lane_ops import MATRIX_OPS, verify_matrix_op
from mxir.dialects.layouts.layout import Layout, is_power_of_two, log2
from mxir.dialects.support.bindings import at, blocks, children, walk
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.fences import barriers_that_order_memory, invariant_loads
from mxir.lowering.lanes.rare import rare_branches
from mxir.lowering.lanes.registers import Registers, lane_type, pack, packed_type, unpack

# A rule gets the converter, the op and its lowered operands, and gives what its result becomes.
Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

ELEMENTWISE = "elementwise"
_RULES: dict[str, Rule] = {}

_LOOPS = ("scf.for", "scf.while")
_CONTROL_FLOW = (*_LOOPS, "scf.if", "scf.condition", "scf.yield", "func.return")


def lowers(*names: str) -> Callable[[AnyRule], AnyRule]:
    def register(rule: AnyRule) -> AnyRule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def anchored(value: Expr) -> Expr:
    """The same integer, but LLVM can neither hoist nor reuse what is computed from it."""
    null = emit("llvm.mlir.zero", [], to_type("!llvm.ptr"))
    operands = [value.value, null, null, Expr.of("i32", 0).value]
    return Expr(emit("llvm.intr.annotation", operands, value.type))


def _surrounds_dot_loop(op: ir.Operation) -> bool:
    return op.name in _LOOPS and any(walk(inner, *ops.DOTS) for inner in walk(op, *_LOOPS)[1:])


def lowered_type(type_: ir.Type) -> ir.Type:
    if is_tile(type_):
        return packed_type(tile_type(type_))
    if isinstance(type_, ir.IndexType):
        return to_type("i32")
    if isinstance(type_, ir.IntegerType | ir.FloatType):
        return lane_type(element_of(type_))
    if isinstance(type_, ir.VectorType) and isinstance(type_.element_type, ir.IndexType):
        raise Error("cannot work on a vector of index; use i32")
    if isinstance(type_, ir.MemRefType):
        raise Error("cannot pass an array on; use the function's argument itself")
    if isinstance(type_, ir.ShapedType) and not isinstance(type_, ir.VectorType):
        raise Error("has a tensor with no encoding; run mx-tile or mx-choose-layouts first")
    return type_


@dataclass
class Converter:
    target: Target
    waves: int
    name: str  # of the function
    entry: ir.Block  # of the new function
    lowered: dict[ir.Value, Any] = field(default_factory=dict)
    lds_bytes: dict[str, int] = field(default_factory=dict)  # by the name of the global
    written: set[int] = field(default_factory=set)  # the numbers of arguments
    memory_barriers: set[ir.Operation] = field(default_factory=set)  # they order arrays too
    invariant_loads: set[ir.Operation] = field(default_factory=set)
    divergent: set[ir.Operation] = field(default_factory=set)
    observations: Counter[str] = field(default_factory=Counter)  # prints and assertions
    matrix_instructions: int = 0
    bank_conflicts: int = 0  # the cycles that they add to one iteration of each loop
    loop_depth: int = 0
    reduces_within_lanes: bool = False  # each lane keeps its own part of a reduction
    late_thread: Expr | None = None  # the lane's number, for the code after a loop
    unread: list[ir.Value] = field(default_factory=list)  # tiles whose reads from LDS may be due
    # Tiles on their way from memory, and whether a dot has come since their load.
    in_flight: dict[ir.Value, bool] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return self.waves * self.target.wave_size

    def convert_block(self, block: ir.Block) -> None:
        if block.owner.operation.name == "func.func":
            self.memory_barriers = barriers_that_order_memory(block.owner.operation)
            self.invariant_loads = invariant_loads(block.owner.operation)
        branches = rare_branches(block)
        for op in children(block):
            with at(op):
                self._finish_reads(op)
                self._keep_loads_hidden(op)
                if op not in branches:
                    self.convert_op(op)
                elif op == branches[op].body[-1]:
                    branches[op].convert(self)

    def convert_op(self, op: ir.Operation) -> None:
        rule = _RULES.get(op.name) or (queries.is_elementwise(op) and _RULES[ELEMENTWISE])
        if not rule:
            self._copy(op)
            return
        result = rule(self, op, *(self.lowered[operand] for operand in op.operands))
        results = result if isinstance(result, list) else [result]
        self.lowered.update(zip(op.results, results, strict=False))

    def _finish_reads(self, op: ir.Operation) -> None:
        """A dot makes its operands' reads from LDS as it needs them, so that few registers wait
        for their use. For any other op, they come first."""
        if op.name in ("mx.lds_load", "arith.constant"):
            return
        deferred = set(op.operands) if op.name in ops.DOTS else set()
        for tile in self.unread:
            if tile not in deferred:
                list(self.lowered[tile].vectors.values())
        self.unread = [tile for tile in self.unread if tile in deferred]

    def _keep_loads_hidden(self, op: ir.Operation) -> None:
        """Whatever uses a loaded tile waits for it, so LLVM must not lift that above the dots
        which follow the load, nor sink the load below them."""
        were_hidden = [self.in_flight.pop(operand, False) for operand in op.operands]
        if any(were_hidden):
            emitter().pin_order()
            self.in_flight.clear()
        if op.name in ops.DOTS and not all(self.in_flight.values()):
            emitter().pin_order()
            self.in_flight = dict.fromkeys(self.in_flight, True)
        elif op.name in ("mx.load", "mx.gather"):
            self.in_flight[op.results[0]] = False

    def count_conflicts(self, cycles: int) -> None:
        self.bank_conflicts += cycles if self.loop_depth else 0

    def bind(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        for before, after in zip(old, new, strict=True):
            is_packed = is_tile(before.type)
            self.lowered[before] = unpack(after, tile_type(before.type)) if is_packed else after

    def _copy(self, op: ir.Operation) -> None:
        """Control flow carries tiles as single values. Lane-level ops stay as they are."""
        if op.name in ops.GRAPH_OPS:
            raise Error("works on untiled tensors; run mx-tile first")
        is_lane_level = op.name.startswith(ops.LANE_LEVEL) and not op.regions and not op.successors
        if op.name not in _CONTROL_FLOW and not is_lane_level:
            raise Error("has no lowering to ROCDL")
        if op.name.startswith(("rocdl.", "nvvm.")) and not op.name.startswith(emitter().DIALECT):
            raise Error(f"is not an op of {self.target.name}")
        for value in (*op.operands, *op.results):
            if lowered_type(value.type) != value.type and is_lane_level:
                raise Error(f"is an op of one lane, and cannot work on {value.type}")
        if op.name.startswith(MATRIX_OPS):
            verify_matrix_op(op, self.target)

        operands = [self._packed(operand) for operand in op.operands]
        results = [lowered_type(result.type) for result in op.results]
        attributes = {
            name: op.attributes[name]
            for name in op.attributes
            if name not in (ops.PREFETCH, ops.LDS_BUFFERS, ops.PING_PONG)
        }
        copy = ir.Operation.create(op.name, results, operands, attributes, regions=len(op.regions))
        is_loop = op.name in _LOOPS
        self.loop_depth += is_loop
        late_thread = self.late_thread
        for block, region in zip(blocks(op), copy.regions, strict=False):
            self.late_thread = late_thread
            twin = region.blocks.append(*(lowered_type(a.type) for a in block.arguments))
            with ir.InsertionPoint(twin):
                if block == blocks(op)[-1] and _surrounds_dot_loop(op) and not self.divergent:
                    # LLVM would hoist the offsets that only this loop needs, and so take registers
                    # from the loops inside. It cannot see that no lane comes before the first.
                    thread = self.read_thread()
                    self._take_as_thread(thread.maximum(Expr(emitter().uniform(thread.value))))
                self.bind(list(block.arguments), list(twin.arguments))
                self.convert_block(block)
        self.loop_depth -= is_loop
        self.late_thread = late_thread
        if is_loop and not self.loop_depth:
            # Offsets that the code before the loop has too would otherwise keep their registers.
            self._take_as_thread(anchored(self.thread()))
        self.bind(list(op.results), list(copy.results))

    def _take_as_thread(self, number: Expr) -> None:
        self.late_thread = number & (1 << (self.threads - 1).bit_length()) - 1

    def _packed(self, value: ir.Value) -> ir.Value:
        lowered = self.lowered[value]
        return pack(lowered, tile_type(value.type)) if isinstance(lowered, Registers) else lowered

    def thread(self) -> Expr:
        """This lane's number in its workgroup."""
        return self.read_thread() if self.late_thread is None else self.late_thread

    def is_first_holder(self, layout: Layout) -> Expr | None:
        """Whether this lane is the first of those that hold copies of its elements, if any do."""
        copies = sum(1 << bit for bit, basis in enumerate(layout.threads) if not any(basis))
        return (self.thread() & copies) == 0 if copies else None

    def is_divergent(self, op: ir.Operation) -> bool:
        """Whether a scalar op's operands, or the branches around it, may differ between lanes."""
        return op in self.divergent or (op.parent is not None and self.is_divergent(op.parent))

    def read_thread(self) -> Expr:
        """The same from its register, which works at any insertion point."""
        bounds = ir.Attribute.parse(f"#llvm.constant_range<i32, 0, {self.threads}>")
        return Expr(emit(emitter().THREAD_ID, [], to_type("i32"), range=bounds))

    def thread_offset(self, bases: Sequence[int]) -> Expr:
        """The XOR of those `bases` that the bits of this lane's number select."""
        thread, total = self.thread(), None
        bit = 0
        while bit < len(bases):
            # Bits whose bases double from one to the next move together, in one shift.
            length = 1
            while (
                is_power_of_two(bases[bit])
                and bit + length < len(bases)
                and bases[bit + length] == bases[bit] << length
            ):
                length += 1
            if bases[bit]:
                term = (thread >> bit & (1 << length) - 1) * bases[bit]
                total = term if total is None else total ^ term
            bit += length
        return Expr.of("i32", 0) if total is None else total


@lowers("gpu.block_id")
def _workgroup_id(converter: Converter, op: ir.Operation) -> ir.Value:
    return emit(f"{emitter().WORKGROUP_ID}.{_dimension(op)}", [], to_type("i32"))


@lowers("gpu.thread_id")
def _thread_id(converter: Converter, op: ir.Operation) -> ir.Value:
    return (converter.thread() if _dimension(op) == "x" else Expr.of("i32", 0)).value


@lowers("gpu.subgroup_id")
def _wave_id(converter: Converter, op: ir.Operation) -> ir.Value:
    return (converter.thread() >> log2(converter.target.wave_size)).value


def _dimension(op: ir.Operation) -> str:
    return str(op.attributes["dimension"]).removesuffix(">")[-1]
