"""The types that an element of a tile or an array may have."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mxir.dialects.errors import Error


@dataclass(frozen=True)
class Element:
    name: str  # in MLIR
    dtype: str  # in NumPy or ml_dtypes
    bits: int

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_unsigned(self) -> bool:
        return self.dtype.startswith("uint")

    @property
    def per_bytes(self) -> tuple[int, int]:
        """The fewest elements that fill whole bytes when packed, and how many bytes that is."""
        common = math.gcd(self.bits, 8)
        return 8 // common, self.bits // common

    def fitting(self, bits: int) -> int:
        """The largest power of two of elements that fit into `bits`, or 0."""
        return 1 << (bits // self.bits).bit_length() >> 1

    def __str__(self) -> str:
        return self.name


F16 = Element("f16", "float16", 16)
BF16 = Element("bf16", "bfloat16", 16)
F32 = Element("f32", "float32", 32)
F64 = Element("f64", "float64", 64)
E4M3 = Element("f8E4M3FN", "float8_e4m3fn", 8)
E5M2 = Element("f8E5M2", "float8_e5m2", 8)
E4M3_FNUZ = Element("f8E4M3FNUZ", "float8_e4m3fnuz", 8)
E5M2_FNUZ = Element("f8E5M2FNUZ", "float8_e5m2fnuz", 8)
E2M3 = Element("f6E2M3FN", "float6_e2m3fn", 6)
E3M2 = Element("f6E3M2FN", "float6_e3m2fn", 6)
E2M1 = Element("f4E2M1FN", "float4_e2m1fn", 4)
E8M0 = Element("f8E8M0FNU", "float8_e8m0fnu", 8)
I1 = Element("i1", "bool", 1)
I2 = Element("i2", "int2", 2)
U2 = Element("ui2", "uint2", 2)
I4 = Element("i4", "int4", 4)
U4 = Element("ui4", "uint4", 4)
I6 = Element("i6", "int6", 6)  # only as the bits of a 6-bit float
I8 = Element("i8", "int8", 8)
U8 = Element("ui8", "uint8", 8)
I16 = Element("i16", "int16", 16)
I32 = Element("i32", "int32", 32)
I64 = Element("i64", "int64", 64)

FLOATS = (F16, BF16, F32, F64, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, E2M3, E3M2, E2M1, E8M0)
INTEGERS = (I1, I2, U2, I4, U4, I6, I8, U8, I16, I32, I64)
MX_CODES = (E4M3, E5M2, E2M3, E3M2, E2M1, I8)
"""An i8 code stands for itself divided by 64."""
INTEGER_CODES = (U2, U4, U8)
BYTE_CODES = (E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, I8)
I8_CODE_DIVISOR = 64

_BY_NAME = {
    name: element for element in FLOATS + INTEGERS for name in (element.name, element.dtype)
}


def element_named(name: str) -> Element:
    """The element with this name in MLIR or in NumPy."""
    if name not in _BY_NAME:
        known = ", ".join(element.name for element in FLOATS + INTEGERS)
        raise Error(f"unknown element type {name}; the known ones are {known}")
    return _BY_NAME[name]
