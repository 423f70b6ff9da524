"""Conversions between 8-bit floats, which a lane holds as bits, and wider ones.

They give what ml_dtypes gives: rounding to nearest even, and on overflow infinity where the
format has it and NaN where it has not.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mxir.dialects.elements import E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16, F32, F64, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, constant


@dataclass(frozen=True)
class _Format:
    mantissa_bits: int
    bias: int
    largest: int  # the code of the largest finite value
    nan: int
    has_infinity: bool = False

    @property
    def has_negative_zero(self) -> bool:
        return self.nan != 0x80


_FORMATS = {
    E4M3: _Format(mantissa_bits=3, bias=7, largest=0x7E, nan=0x7F),
    E5M2: _Format(mantissa_bits=2, bias=15, largest=0x7B, nan=0x7E, has_infinity=True),
    E4M3_FNUZ: _Format(mantissa_bits=3, bias=8, largest=0x7F, nan=0x80),
    E5M2_FNUZ: _Format(mantissa_bits=2, bias=16, largest=0x7F, nan=0x80),
}


def _format_of(element: Element) -> _Format:
    if element not in _FORMATS:
        raise Error(f"cannot convert to or from {element}")
    return _FORMATS[element]


def widen(codes: Expr, source: Element, result: Element) -> Expr:
    """Exact. The bits go into an f16, whose subnormals match, and a product corrects the bias."""
    form = _format_of(source)
    bits = codes.cast("arith.extui", "i16")
    if form.has_infinity:
        value = (bits << 8).cast("arith.bitcast", F16)
    else:
        magnitude = bits & 0x7F
        is_nan = (magnitude if form.has_negative_zero else bits) == form.nan
        # Five exponent bits with no infinity would reach f16's: take one off the top binade.
        is_top = magnitude >= 0x7C if form.mantissa_bits == 2 else None
        if is_top is not None:
            magnitude = (magnitude - 4).where(is_top, magnitude)
        moved = (bits & 0x80) << 8 | magnitude << 10 - form.mantissa_bits
        value = moved.cast("arith.bitcast", F16)
        scaled = value * 2.0 ** (15 - form.bias)
        value = scaled if is_top is None else value.where(is_top, scaled)
        value = Expr(constant(value.type, math.nan)).where(is_nan, value)
    if result == F16:
        return value
    wide = value.cast("arith.extf", F64 if result == F64 else F32)
    return wide.cast("arith.truncf", result)


def narrow(value: Expr, source: Element, result: Element) -> Expr:
    form = _format_of(result)
    wide, mantissa_bits, bias = (F64, 52, 1023) if source == F64 else (F32, 23, 127)
    value = value.cast("arith.extf", wide)
    integer = f"i{wide.bits}"
    size = value.apply("math.absf")
    bits = size.cast("arith.bitcast", integer)

    dropped = mantissa_bits - form.mantissa_bits
    rounded = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped
    normal = rounded - (bias - form.bias << form.mantissa_bits)
    # Subnormals are the multiples of one step, and their codes count the steps.
    steps = (
        (size * 2.0 ** (form.bias - 1 + form.mantissa_bits)).minimum(256).apply("math.roundeven")
    )
    code = steps.cast("arith.fptoui", integer).where(size < 2.0 ** (1 - form.bias), normal)

    overflow = form.largest + 1 if form.has_infinity else form.nan
    code = code.where(code <= form.largest, overflow).where(size == size, form.nan)
    sign = value.cast("arith.bitcast", integer) >> wide.bits - 8 & 0x80
    signed = code | sign
    if not form.has_negative_zero:
        signed = signed.where(code != 0, 0)
    return signed.cast("arith.trunci", "i8")
