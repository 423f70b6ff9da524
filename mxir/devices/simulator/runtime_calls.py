"""Instructions of one lane that a function of the runtime computes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator import abi
from mxir.devices.simulator.arithmetic import integer
from mxir.devices.simulator.operands import modifier, require_form
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import emit

FUNCTIONS = {
    "mxsim_wait": "void (ptr, i32)",
    "mxsim_select_bytes": "i32 (i32, i32, i32)",
    "mxsim_prmt": "i32 (i32, i32, i32)",
    "mxsim_lop3": "i32 (i32, i32, i32, i32)",
    "mxsim_dp2a": "i32 (i32, i32, i32)",
    "mxsim_widen_pair": "i32 (i32, i32, i32, i32, i32)",
    "mxsim_pack_towards_zero": "i32 (i32, i32)",
    "mxsim_narrow_to_fp8": "i32 (i32, i32, i32)",
    "mxsim_trig_preop": "f64 (f64, i32)",
}
_ONE_IN_F32 = 0x3F800000


def call(function: str, operands: Sequence[ir.Value]) -> ir.Value:
    result = to_type(FUNCTIONS[function].split()[0])
    return llvm.CallOp(result, operands, [], [], callee=function).results[0]


def widen_pair(op: ir.Operation, wide: str, narrow: str) -> ir.Value:
    i32, (codes, scale) = to_type("i32"), op.operands
    pair = attribute_of(op, "srcSelIndex" if narrow == "fp4" else "srcLoHiSel")
    numbers = (int(pair), abi.FORMATS.index(narrow), abi.FORMATS.index(wide))
    operands = [codes, llvm.bitcast(i32, scale), *(integer(i32, n) for n in numbers)]
    return llvm.bitcast(op.results[0].type, call("mxsim_widen_pair", operands))


def fp8_as_f16(codes: ir.Value, pair: int, format_: str) -> ir.Value:
    """f16 holds every kind of fp8 exactly."""
    numbers = (_ONE_IN_F32, int(pair), abi.FORMATS.index(format_), abi.FORMATS.index("f16"))
    operands = [codes, *(integer(to_type("i32"), number) for number in numbers)]
    return llvm.bitcast(to_type("vector<2xf16>"), call("mxsim_widen_pair", operands))


def lop3(op: ir.Operation) -> ir.Value:
    i32, text = to_type("i32"), attribute_of(op, "asm_string")
    table = re.fullmatch(r"lop3\.b32 \$0, \$1, \$2, \$3, (0x[0-9A-Fa-f]{1,2}|[1-9]\d?\d?);", text)
    if not table or [x.type for x in (*op.results, *op.operands)] != [i32] * 4:
        raise Error("is not known to the simulator, except as one lop3.b32")
    return call("mxsim_lop3", [*op.operands, integer(i32, int(table[1], 0))])


def dp2a(op: ir.Operation) -> ir.Value:
    require_form(op, a_type="unsigned", b_type="unsigned", b_hi="false")
    return call("mxsim_dp2a", [llvm.bitcast(to_type("i32"), x) for x in op.operands])


def convert_fp8(op: ir.Operation, name: str, format_: str, saturates: bool) -> ir.Value:
    i32, operands, result = to_type("i32"), list(op.operands), op.results[0].type
    if name.startswith("cvt.pk.f32"):
        return llvm.fpext(result, fp8_as_f16(operands[0], bool(modifier(op, "wordSel")), format_))
    if name.startswith("cvt.f32"):
        word, half = divmod(modifier(op, "byteSel"), 2)
        pair = fp8_as_f16(operands[0], word, format_)
        return llvm.fpext(result, llvm.extractelement(pair, integer(i32, half)))
    codes, number = (
        llvm.bitcast(to_type("vector<4xi8>"), operands[2]),
        abi.FORMATS.index(format_),
    )
    for place, value in enumerate(operands[:2], 2 * bool(modifier(op, "wordSel"))):
        code = call(
            "mxsim_narrow_to_fp8",
            [llvm.bitcast(i32, value), integer(i32, number), integer(i32, saturates)],
        )
        codes = llvm.insertelement(
            codes, emit("llvm.trunc", [code], to_type("i8")), integer(i32, place)
        )
    return llvm.bitcast(i32, codes)
