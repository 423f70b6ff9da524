"""The rules for ROCDL's matrix ops. Its own verifier takes any types, and LLVM then aborts."""

from __future__ import annotations

from mlir import ir

from mxir.dialects.elements import BF16, Element
from mxir.dialects.errors import Error
from mxir.dialects.instructions import INSTRUCTIONS, Instruction
from mxir.dialects.targets import Target

MATRIX_OPS = ("rocdl.wmma.", "rocdl.mfma.", "rocdl.smfmac.")


def verify_matrix_op(op: ir.Operation, target: Target | None) -> None:
    """With no target, the form of any chip will do."""
    rows = [row for row in INSTRUCTIONS if op.name == f"rocdl.{row.op}"]
    if target:
        rows = [row for row in rows if row.version == target.wmma_version]
        if not rows:
            raise Error(f"is not an instruction of {target.name}")
    operands = ", ".join(str(operand.type) for operand in op.operands)
    found, forms = f"({operands}) -> {op.results[0].type}", [_function_type(row) for row in rows]
    if forms and found not in forms:
        raise Error(f"needs the type {' or '.join(forms)}{f' on {target.name}' if target else ''}")


def _function_type(row: Instruction) -> str:
    operand = _registers(row.a.register_count, row.a_types[0])
    sums = _registers(row.d.register_count * (1 + row.uses_half_registers), row.accumulator)
    return f"({operand}, {operand}, {sums}) -> {sums}"


def _registers(count: int, element: Element) -> str:
    """The intrinsics take bf16 as i16, and anything narrower packed into dwords."""
    if element.bits >= 16:
        return f"vector<{count}x{'i16' if element == BF16 else element}>"
    dwords = count * element.bits // 32
    return f"vector<{dwords}xi32>" if dwords > 1 else "i32"
