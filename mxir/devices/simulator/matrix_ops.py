"""Read what a matrix instruction does from its name and its modifiers."""

from __future__ import annotations

import re
from dataclasses import dataclass

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.devices.simulator import abi
from mxir.devices.simulator.arithmetic import integer
from mxir.devices.simulator.families import Family
from mxir.devices.simulator.operands import constant_in, immediate, require_form
from mxir.dialects.attributes import attribute_of, to_type
from mxir.dialects.errors import Error

_NAME = re.compile(
    r"(?P<kind>wmma|mfma)(?P<scale>\.scale)?\.(?P<acc>\w+)\.(?P<size>\d+)x\d+x(?P<k>\d+)\.?"
    r"(?P<a>[a-z\d]+)(?:[._](?P<b>fp8|bf8))?(?:\.1k)?(?P<tied>\.tied)?"
)
_FORMAT_CODES = ("fp8", "bf8", "fp6", "bf6", "fp4")


@dataclass(frozen=True)
class MatrixOp:
    fields: dict[str, int]  # of its `struct site`
    matrices: list[ir.Value]  # A, B and C
    scales: list[ir.Value]  # A's and B's, or none


def read_matrix_op(op: ir.Operation, name: str, family: Family) -> MatrixOp:
    parts = _NAME.fullmatch(name)
    assert parts, name
    formats = [parts["a"], parts["b"] or parts["a"]]
    fields = {"size": int(parts["size"]), "k": int(parts["k"]), "is_tied": bool(parts["tied"])}
    scales: list[ir.Value] = []
    matrices, extras = list(op.operands)[:3], list(op.operands)[3:]

    if parts["kind"] == "mfma" and parts["scale"]:
        formats = [_format(immediate(code, "a format")) for code in extras[:2]]
        fields |= _selectors([immediate(byte, "a selector") for byte in extras[2::2]], limit=4)
        # For two constant zeros LLVM emits the instruction without scales.
        if any(constant_in(scale) != 0 for scale in extras[3::2]):
            scales = extras[3::2]
    elif parts["size"] == "4":
        cbsz, abid, blgp = (immediate(value, "a broadcast") for value in extras)
        _refuse_if(blgp, "blgp")
        _refuse_if(
            cbsz not in range(5) or abid not in range(1 << cbsz), "cbsz and abid out of range"
        )
        fields |= {"a_selector": cbsz, "b_selector": abid}
    elif parts["kind"] == "mfma":
        for modifier, value in zip(("cbsz", "abid", "blgp"), extras, strict=True):
            _refuse_if(immediate(value, modifier), modifier)
    elif op.name == "llvm.call_intrinsic":
        if family.name == "gfx1250":
            raise Error(f"is known to the simulator only as rocdl.{name}")
        if parts["a"].startswith("iu"):
            a_sign, a, b_sign, b, c, clamps = op.operands
            formats = [
                "ui"[bool(immediate(x, "a sign"))] + parts["a"][2:] for x in (a_sign, b_sign)
            ]
            matrices, fields["clamps"] = [a, b, c], bool(immediate(clamps, "the clamp"))
        else:
            fields["half"] = bool(extras and immediate(extras[0], "the half"))
    else:
        for modifier in ("modC", "reuseA", "reuseB", "fmtScaleA", "fmtScaleB"):
            _refuse_if(attribute_of(op, modifier, 0), modifier)
        signs = [int(attribute_of(op, f"sign{side}", 0)) for side in "AB"]
        if parts["a"].startswith("iu"):
            formats = ["ui"[sign] + parts["a"][2:] for sign in signs]
        else:
            _refuse_if(any(signs), "a negated operand")
        if parts["scale"]:
            formats = [_format(attribute_of(op, f"fmt{side}", 0)) for side in "AB"]
            fields |= _selectors([attribute_of(op, f"scale{s}Type", 0) for s in "AB"], limit=2)
            scales = extras
        fields |= {"half": attribute_of(op, "opsel", 0), "clamps": attribute_of(op, "clamp", 0)}
    _refuse_if(fields.get("half", 0) and family.name != "RDNA3", f"opsel on {family.name}")

    if parts["a"] == "xf32":
        formats, matrices[:2] = ["f32"] * 2, map(_as_xf32, matrices[:2])
    if family.has_fnuz:
        formats = [
            f"{format_}fnuz" if format_ in ("fp8", "bf8") else format_ for format_ in formats
        ]
    for field, format_ in zip(("a", "b", "acc"), (*formats, parts["acc"]), strict=True):
        fields[f"{field}_format"] = abi.FORMATS.index(format_)
    return MatrixOp(fields | {"is_scaled": bool(scales)}, matrices, scales)


def read_mma(op: ir.Operation) -> dict[str, int]:
    """The fields of the site of an `nvvm.mma.sync`. f16 alone shows in its operands' types."""
    require_form(op, shape="m = 16, n = 8, k = 16", layoutA="<row>", layoutB="<col>")
    element = "f16" if str(op.operands[0].type) == "vector<2xf16>" else "bf16"
    if element == "bf16":
        require_form(op, multiplicandAPtxType="<bf16>", multiplicandBPtxType="<bf16>")
    _refuse_if(str(op.results[0].type).count("f32") != 4, "an accumulator that is not f32")
    return dict.fromkeys(("a_format", "b_format"), abi.FORMATS.index(element))


def _as_xf32(pair: ir.Value) -> ir.Value:
    """The instruction reads 10 bits of each mantissa."""
    words = to_type("vector<2xi32>")
    return llvm.and_(llvm.bitcast(words, pair), integer(words, -1 << 13))


def _refuse_if(is_used: int, modifier: str) -> None:
    if is_used:
        raise Error(f"uses {modifier}, which the simulator does not model")


def _format(code: int) -> str:
    _refuse_if(code not in range(len(_FORMAT_CODES)), f"format {code}")
    return _FORMAT_CODES[code]


def _selectors(selectors: list[int], limit: int) -> dict[str, int]:
    for selector in selectors:
        _refuse_if(selector not in range(limit), f"scale selector {selector}")
    return dict(zip(("a_selector", "b_selector"), selectors, strict=True))
