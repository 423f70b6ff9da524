"""What the software pipeliner knows of an `scf.for`, from its dependences alone.

It asks two things. Which values follow from the counter, so that they can be computed for any
iteration at any time? And how does the loop use each buffer of LDS? prefetch.py, copies.py and
ping_pong.py all decide from these answers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import attribute_of
from mxir.dialects.support.bindings import blocks, body, children, owner, producer, walk

LOADS = ops.LOADS
_PURE = (
    "mx.field",
    *("mx.guard", "memref.dim", "mx.iota", "mx.broadcast", "tensor.splat", "mx.dequantize"),
    *("mx.convert_layout", "mx.reduce", "gpu.block_id", "gpu.thread_id", "gpu.subgroup_id"),
    *("mx.transpose", "tensor.extract", *ops.VIEWS),
)
_EQUAL, _NOT_EQUAL = 0, 1  # arith.cmpi's predicates

Condition = tuple[ir.Value, bool]
"""The condition of an `scf.if`, and the value that it must have for an op inside to run."""


def is_pure(op: ir.Operation) -> bool:
    return op.name in _PURE or queries.is_elementwise(op)


def loop_depth(op: ir.Operation) -> int:
    """How many loops lie around it."""
    depth = 0
    while op.parent is not None:
        op = op.parent
        depth += op.name in ("scf.for", "scf.while")
    return depth


@dataclass
class BufferUse:
    """A loop's accesses to one buffer or ring."""

    reads: list[ir.Operation] = field(default_factory=list)
    writes: list[ir.Operation] = field(default_factory=list)


@dataclass(frozen=True)
class Ring:
    """A multi-buffer. An iteration accesses only the slot of its own `stage`, except for one
    write, the `fill`, to the slot `lead` stages ahead."""

    fill: ir.Operation
    stage: ir.Value
    lead: int


class LoopAnalysis:
    def __init__(self, loop: ir.Operation) -> None:
        self.loop, self.body = loop, body(loop)
        self.counter, *carried = self.body.arguments
        self.loads: dict[ir.Operation, Sequence[Condition]] = {}  # not those of inner loops
        self.order: dict[ir.Value, int] = {}  # numbers the results, definitions before uses
        self.buffers: dict[ir.Value, BufferUse] = {}
        for access in walk(loop, *ops.LDS_ACCESSES):
            use = self.buffers.setdefault(queries.place_of(access)[0], BufferUse())
            (use.reads if access.name == "mx.lds_load" else use.writes).append(access)

        self._obstacles = dict.fromkeys(carried, "depends on a value that the loop carries")
        self._written = _written_arrays(loop)
        self._visit(self.body, ())

    def obstacle(self, *values: ir.Value) -> str | None:
        """Why these cannot be computed ahead of their iteration, if they cannot."""
        return next((self._obstacles[x] for x in values if x in self._obstacles), None)

    def first_iteration_test(self, condition: ir.Value) -> bool | None:
        """What it is in the first iteration, if it is the opposite in all others."""
        test = producer(condition, "arith.cmpi")
        if test is None or set(test.operands) != {self.counter, self.loop.operands[0]}:
            return None
        return {_EQUAL: True, _NOT_EQUAL: False}.get(attribute_of(test, "predicate"))

    def is_loaded(self, result: ir.Value) -> bool:
        """By a load, or by a branch that only picks the first iteration's way of loading it."""
        op = owner(result)
        if op.name == "scf.if" and self.first_iteration_test(op.operands[0]) is not None:
            return any(producer(side, *LOADS) for side in self.inputs(result)[1:])
        return op in self.loads

    def ring(self, buffer: ir.Value) -> Ring | None:
        use = self.buffers[buffer]
        slots = {op: queries.place_of(op)[1] for op in (*use.reads, *use.writes)}
        ahead = [(op, slot) for op, slot in slots.items() if slot and slot[1]]
        if len(ahead) != 1:
            return None
        [(fill, (stage, lead))] = ahead
        keeps_to_stage = all(op == fill or slot == (stage, 0) for op, slot in slots.items())
        is_regular = keeps_to_stage and fill in use.writes and fill.block == self.body
        return Ring(fill, stage, lead) if is_regular else None

    def increment(self, value: ir.Value) -> int | None:
        """The constant that each iteration adds to the counter or to a carried value, if any."""
        carried = dict(zip(self.body.arguments[1:], children(self.body)[-1].operands, strict=True))
        addition = producer(carried[value], "arith.addi") if value in carried else None
        if value == self.counter:
            step = self.loop.operands[2]
        elif addition and addition.operands[0] == value:
            step = addition.operands[1]
        else:
            return None
        constant = producer(step, "arith.constant")
        return attribute_of(constant, "value") if constant else None

    def _visit(self, block: ir.Block, path: Sequence[Condition]) -> None:
        for op in children(block):
            if op.name == "scf.if":
                for branch, is_taken in zip(blocks(op), (True, False), strict=False):
                    self._visit(branch, (*path, (op.operands[0], is_taken)))
            elif op.name in LOADS:
                self.loads[op] = path
            for result in op.results:
                self.order[result] = len(self.order)
                if reason := self._own_obstacle(op) or self.obstacle(*self.inputs(result)):
                    self._obstacles[result] = reason

    def inputs(self, result: ir.Value) -> list[ir.Value]:
        """What a result in the loop is computed from. A load also needs the conditions around it,
        and a branch's result is its condition, then what each side yields."""
        op = producer(result)
        assert op is not None
        if op.name == "scf.if":
            number = ir.OpResult(result).result_number
            return [op.operands[0], *(children(x)[-1].operands[number] for x in blocks(op))]
        return [*op.operands, *(condition for condition, _ in self.loads.get(op, ()))]

    def _own_obstacle(self, op: ir.Operation) -> str | None:
        if op.name in LOADS:
            is_written = self._written is None or queries.array_of(op) in self._written
            return "depends on memory that may be written meanwhile" if is_written else None
        return None if is_pure(op) or op.name == "scf.if" else f"depends on a result of '{op.name}'"


def _written_arrays(loop: ir.Operation) -> set[ir.Value] | None:
    """The arrays whose content may change while the loop runs, or `None` if any may."""
    scope = loop
    # A barrier lets the loop see what other waves have stored anywhere in the kernel.
    while walk(loop, "mx.barrier") and scope.name != "func.func" and scope.parent:
        scope = scope.parent
    return arrays_stored_in(scope)


def arrays_stored_in(scope: ir.Operation) -> set[ir.Value] | None:
    """`None` if a lane-level store or a call could write any array."""
    stores = walk(scope, *ops.WRITES_MEMORY)
    if any(store.name not in ops.STORES for store in stores):
        return None
    return set(map(queries.array_of, stores))
