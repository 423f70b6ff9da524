"""Read what an atomic computes, and what it or a fence orders."""

from __future__ import annotations

import re
from collections.abc import Sequence

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator import abi
from mxir.devices.simulator.operands import bytes_of, vector_of
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import scalar_type

_BUFFER_UPDATES = {"smin": "min", "smax": "max", "swap": "xchg", "cmpswap": "cmpxchg"}


def read_atomic(kind: str, values: Sequence[ir.Value]) -> tuple[ir.Value, dict[str, int]]:
    """Its first operand, as runtime/atomics.c takes it, and the fields of its site."""
    kind, type_, size = _BUFFER_UPDATES.get(kind, kind), values[0].type, bytes_of(values[0].type)
    if kind not in abi.UPDATES or size not in (1, 2, 4, 8):
        raise Error(f"is an atomic {kind} of {type_}, which is not known to the simulator")
    fields = {"bytes": size, "alignment": size, "update": abi.UPDATES.index(kind)}
    if kind.startswith("f"):
        fields["acc_format"] = abi.FORMATS.index(str(scalar_type(type_)))
    words = [llvm.bitcast(to_type(f"i{8 * size}"), x) for x in values]
    words = [x if size == 8 else llvm.zext(to_type("i64"), x) for x in words]
    return vector_of("vector<2xi64>", words), fields


def orders_of(op: ir.Operation) -> int:
    """What it does for other waves. One with tags covers only the memory that they name."""
    scope = attribute_of(op, "syncscope", "")
    if scope.startswith(("singlethread", "wavefront")):
        return 0
    tags = str(attribute_of(op, "llvm.mmra", ""))
    spaces = re.findall(r'"amdgpu-synchronize-as":"(local|global)"', tags) or ["local", "global"]
    ordering = attribute_of(op, "ordering", attribute_of(op, "success_ordering", 0))
    releases, acquires = (
        ordering in (own, llvm.AtomicOrdering.acq_rel, llvm.AtomicOrdering.seq_cst)
        for own in (llvm.AtomicOrdering.release, llvm.AtomicOrdering.acquire)
    )
    orders = abi.RELEASES_LDS * (releases and "local" in spaces)
    if "global" in spaces:
        orders |= abi.RELEASES_MEMORY * releases | abi.ACQUIRES_MEMORY * acquires
        if not scope.startswith(("workgroup", "block")):
            orders |= abi.RELEASES_DEVICE * releases | abi.ACQUIRES_DEVICE * acquires
    return orders
