"""The types that an element of a tile or an array may have."""

from __future__ import annotations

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
I1 = Element("i1", "bool", 1)
I4 = Element("i4", "int4", 4)
U4 = Element("ui4", "uint4", 4)
I8 = Element("i8", "int8", 8)
U8 = Element("ui8", "uint8", 8)
I16 = Element("i16", "int16", 16)
I32 = Element("i32", "int32", 32)
I64 = Element("i64", "int64", 64)

FLOATS = (F16, BF16, F32, F64, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ)
INTEGERS = (I1, I4, U4, I8, U8, I16, I32, I64)
_BY_NAME = {
    name: element for element in FLOATS + INTEGERS for name in (element.name, element.dtype)
}


def element_named(name: str) -> Element:
    """The element with this name in MLIR or in NumPy."""
    if name not in _BY_NAME:
        known = ", ".join(element.name for element in FLOATS + INTEGERS)
        raise Error(f"unknown element type {name}; the known ones are {known}")
    return _BY_NAME[name]
