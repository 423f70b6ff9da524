"""Read the constants and sizes of an op's operands, and pack them."""

from __future__ import annotations

from collections.abc import Sequence

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator.arithmetic import integer
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import emit, scalar_type
from mxir.dialects.support.bindings import producer


def constant_in(value: ir.Value) -> int | None:
    if producer(value, "llvm.mlir.zero"):
        return 0
    constant = producer(value, "llvm.mlir.constant")
    return int(attribute_of(constant, "value")) if constant else None


def immediate(value: ir.Value, meaning: str) -> int:
    if (number := constant_in(value)) is None:
        raise Error(f"needs a constant for {meaning}")
    return number


def require_form(op: ir.Operation, **parts: str) -> None:
    """Each of these attributes must have that part in its text."""
    for name, part in parts.items():
        if part not in (text := str(op.attributes[name])):
            raise Error(f"has {name} = {text}, which the simulator does not model")


def vector_of(type_: str, elements: Sequence[ir.Value]) -> ir.Value:
    vector = emit("llvm.mlir.zero", [], to_type(type_))
    for number, value in enumerate(elements):
        vector = llvm.insertelement(vector, value, integer(to_type("i32"), number))
    return vector


def bytes_of(type_: ir.Type) -> int:
    count = ir.VectorType(type_).shape[0] if isinstance(type_, ir.VectorType) else 1
    if not isinstance(scalar := scalar_type(type_), ir.IntegerType | ir.FloatType):
        raise Error(f"moves {type_}, which the simulator cannot")
    return -(-count * scalar.width // 8)


def modifier(op: ir.Operation, name: str) -> int:
    """An attribute of an op of ROCDL, which is the last operand in a call of its intrinsic."""
    if name in op.attributes:
        return int(attribute_of(op, name))
    return immediate(op.operands[len(op.operands) - 1], name)


def require_spelling(op: ir.Operation, name: str, as_call: bool = False) -> None:
    if (op.name == "llvm.call_intrinsic") != as_call:
        form = f"a call of llvm.amdgcn.{name}" if as_call else f"rocdl.{name}"
        raise Error(f"is known to the simulator only as {form}")
