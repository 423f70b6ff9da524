"""A GPU's own arithmetic instructions, as ops that the host has."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects.attributes import to_type
from mxir.dialects.errors import Error
from mxir.dialects.expr import emit, scalar_type

_APPROXIMATION = re.compile(
    r"llvm\.amdgcn\.(exp2|log|rcp|rsq|sqrt)|llvm\.nvvm\.(ex2|lg2|rcp|rsqrt)\.approx\.ftz(\.f)?"
)


def integer(type_: ir.Type, number: int) -> ir.Value:
    value: ir.Attribute = ir.IntegerAttr.get(scalar_type(type_), number)
    if isinstance(type_, ir.VectorType):
        value = ir.DenseElementsAttr.get_splat(type_, value)
    return emit("llvm.mlir.constant", [], type_, value=value)


def on_host(name: str, operands: Sequence[ir.Value]) -> ir.Value | None:
    """The result of the intrinsic `name`, if it is one of these."""
    if name == "llvm.amdgcn.fdot2":
        return _dot2(*operands[:3])
    if name == "llvm.amdgcn.fdot2.f32.bf16":
        return _bf16_dot2(*operands[:3])
    if name == "llvm.amdgcn.fdot2.bf16.bf16":
        x, y, total = operands
        return llvm.fptrunc(total.type, _bf16_dot2(x, y, llvm.fpext(to_type("f32"), total)))
    if name == "llvm.amdgcn.fmed3":
        return _median(*operands)
    if name == "llvm.amdgcn.sdot4":
        return _dot4(*operands)
    if found := _APPROXIMATION.fullmatch(name):
        if [str(x.type) for x in operands] in (["f16"], ["f64"]) and found[1]:
            return _exactly(found[1], operands[0])
        if [x.type for x in operands] != [to_type("f32")]:
            raise Error("is known to the simulator only for one float")
        return _flushed(_exactly(found[1] or found[2], _flushed(operands[0])))
    return None


def _exactly(function: str, x: ir.Value) -> ir.Value:
    if function in ("exp2", "ex2"):
        return emit("llvm.intr.exp2", [x], x.type)
    if function in ("log", "lg2"):
        return emit("llvm.intr.log2", [x], x.type)
    if function == "sqrt":
        return emit("llvm.intr.sqrt", [x], x.type)
    one = emit("llvm.mlir.constant", [], x.type, value=ir.FloatAttr.get(x.type, 1.0))
    return llvm.fdiv(one, x if function == "rcp" else emit("llvm.intr.sqrt", [x], x.type))


def _flushed(number: ir.Value, keeps_sign: bool = True) -> ir.Value:
    """An f32, or zero in place of a subnormal one."""
    i32 = to_type("i32")
    bits = llvm.bitcast(i32, number)
    exponent = llvm.and_(bits, integer(i32, 0x7F800000))
    is_tiny = llvm.icmp(llvm.ICmpPredicate.eq, exponent, integer(i32, 0))
    zero = llvm.and_(bits, integer(i32, -(1 << 31) * keeps_sign))
    return llvm.bitcast(number.type, llvm.select(is_tiny, zero, bits))


def _median(x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """`v_med3`. If one of the three is a NaN, it gives the least of the others."""
    low, high = llvm.intr_minnum(x, y), llvm.intr_maxnum(x, y)
    has_nan = llvm.or_(*(llvm.fcmp(llvm.FCmpPredicate.uno, x, other) for other in (y, z)))
    median = llvm.intr_maxnum(low, llvm.intr_minnum(high, z))
    return llvm.select(has_nan, llvm.intr_minnum(low, z), median)


def _dot4(x: ir.Value, y: ir.Value, total: ir.Value, clamps: ir.Value) -> ir.Value:
    """`v_dot4_i32_i8`."""
    quads = (llvm.bitcast(to_type("vector<4xi8>"), word) for word in (x, y))
    wide = [llvm.sext(to_type("vector<4xi32>"), quad) for quad in quads]
    products = emit(
        "llvm.intr.vector.reduce.add", [emit("llvm.mul", wide, wide[0].type)], total.type
    )
    sums = (emit(add, [total, products], total.type) for add in ("llvm.intr.sadd.sat", "llvm.add"))
    return llvm.select(clamps, *sums)


def _dot2(x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
    """`v_dot2_f32_f16`. The products are exact in f32."""
    products = llvm.fmul(*(llvm.fpext(to_type("vector<2xf32>"), pair) for pair in (x, y)))
    first, second = (llvm.extractelement(products, integer(to_type("i32"), i)) for i in (0, 1))
    return llvm.fadd(llvm.fadd(first, second), total)


def _bf16_dot2(x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
    """`v_dot2_f32_bf16`. It flushes subnormal operands and results, as RDNA3 is known to."""
    i32, f32, f64 = map(to_type, ("i32", "f32", "f64"))

    flushed = functools.partial(_flushed, keeps_sign=False)
    exact = llvm.fpext(f64, flushed(total))
    for half in (0, 1):
        factors = (llvm.fpext(f32, llvm.extractelement(v, integer(i32, half))) for v in (x, y))
        exact = llvm.fadd(exact, llvm.fmul(*(llvm.fpext(f64, flushed(v)) for v in factors)))
    return flushed(llvm.fptrunc(f32, exact))
