"""Conversions between floats of 8 bits or fewer, which a lane holds as bits, and wider ones.

They give what ml_dtypes gives: rounding to nearest even, and on overflow infinity where the
format has it and NaN where it has not.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mxir.dialects import ops
from mxir.dialects.elements import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E4M3_FNUZ,
    E5M2,
    E5M2_FNUZ,
    E8M0,
    F16,
    F32,
    F64,
    Element,
)
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr


@dataclass(frozen=True)
class _Format:
    mantissa_bits: int
    bias: int
    largest: int  # the code of the largest finite value
    nan: int | None = None
    has_infinity: bool = False

    @property
    def has_negative_zero(self) -> bool:
        return self.nan != 0x80


_FORMATS = {
    E4M3: _Format(mantissa_bits=3, bias=7, largest=0x7E, nan=0x7F),
    E5M2: _Format(mantissa_bits=2, bias=15, largest=0x7B, nan=0x7E, has_infinity=True),
    E4M3_FNUZ: _Format(mantissa_bits=3, bias=8, largest=0x7F, nan=0x80),
    E5M2_FNUZ: _Format(mantissa_bits=2, bias=16, largest=0x7F, nan=0x80),
    E2M3: _Format(mantissa_bits=3, bias=1, largest=0x1F),
    E3M2: _Format(mantissa_bits=2, bias=3, largest=0x1F),
    E2M1: _Format(mantissa_bits=1, bias=1, largest=0x7),
}


def widen(codes: Expr, source: Element, result: Element) -> Expr:
    """Exact, as long as `result` holds the value."""
    if (source, result) == (E8M0, BF16):
        # Codes 0 and 255 need the mantissa's top bit. 2 x - 0x7F40 exceeds x only for the latter.
        bits = codes.cast("arith.extui", "i16") << 7
        return bits.maximum(0x40).maximum(bits * 2 - 0x7F40).cast("arith.bitcast", BF16)
    if source == E8M0:
        # Code 0 is the subnormal 2^-127. Code 255 would be infinity, which 0 x + x makes a NaN.
        power = (codes.cast("arith.extui", "i32") << 23).maximum(1 << 22).cast("arith.bitcast", F32)
        value = power.apply("math.fma", 0, power)
    else:
        value = _as_f16(codes.cast("arith.extui", "i16"), source)
    if result.bits <= 8:
        return narrow(value, F16, result)
    return ops.convert(value, result)


def _as_f16(bits: Expr, source: Element) -> Expr:
    """The bits go into an f16, whose subnormals match, and a product corrects the bias."""
    form = _FORMATS[source]
    if form.has_infinity:
        return (bits << 8).cast("arith.bitcast", F16)
    sign_bit = 1 << source.bits - 1
    sign, magnitude = (bits & sign_bit) << 16 - source.bits, bits & sign_bit - 1

    def placed(magnitude: Expr) -> Expr:
        return (sign | magnitude << 10 - form.mantissa_bits).cast("arith.bitcast", F16)

    value = placed(magnitude) * 2.0 ** (15 - form.bias)
    if source == E5M2_FNUZ:  # its top binade would be f16's infinity and NaNs
        value = placed(magnitude - 4).where(magnitude >= 0x7C, value)
    if form.nan is None:
        return value
    is_nan = (magnitude if form.has_negative_zero else bits) == form.nan
    return Expr.of(value.type, math.nan).where(is_nan, value)


def narrow(value: Expr, source: Element, result: Element) -> Expr:
    form = _FORMATS.get(result)
    if form is None or form.nan is None or source.bits <= 8:
        raise Error(f"cannot narrow {source} to {result}")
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
