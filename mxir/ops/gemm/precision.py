"""Which types a GEMM takes, accumulates in and returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.format import Format

DType = np.dtype[Any]

_SHORT_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "i4": "int4",
    "u4": "uint4",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
}
_FP8 = tuple(name for name in _SHORT_NAMES.values() if name.startswith("float8"))
_REAL_RESULTS = ("float16", "bfloat16", "float32", "float64", *_FP8)


@dataclass(frozen=True)
class _Family:
    inputs: tuple[str, ...]  # A and B may be any two of these
    accumulators: tuple[str, ...]  # the default first
    results: tuple[str, ...]
    default_result: str | None = None  # else that of A


_FAMILIES = (
    _Family(("float16",), ("float32", "float16"), _REAL_RESULTS),
    _Family(("bfloat16",), ("float32",), _REAL_RESULTS),
    _Family(("float32",), ("float32",), _REAL_RESULTS),
    _Family(("float64",), ("float64",), _REAL_RESULTS),
    _Family(_FP8, ("float32",), _REAL_RESULTS, "float32"),
    _Family(("int8", "uint8", "int4", "uint4"), ("int32",), ("int32",), "int32"),
    _Family(("complex64",), ("complex64",), ("complex64",)),
    _Family(("complex128",), ("complex128",), ("complex128",)),
)


def dtype_named(name: Any) -> DType:
    """A NumPy type, or a short name of one. `i8` is int8 here, as in MLIR; to NumPy it is int64."""
    if type(name).__module__ == "torch":
        name = str(name).removeprefix("torch.")
    try:
        return np.dtype(_SHORT_NAMES.get(name, name) if isinstance(name, str) else name)
    except (TypeError, ValueError, SyntaxError):
        raise Error(f"unknown type {name!r}; choose from {', '.join(_SHORT_NAMES)}") from None


def long_name(dtype: Any) -> str:
    """As `dtype_named(dtype).name`, but PyTorch's compiler can follow it for names and classes."""
    if isinstance(dtype, str):
        return _SHORT_NAMES.get(dtype, dtype)
    return dtype.__name__ if isinstance(dtype, type) else dtype_named(dtype).name


def short_name(dtype: DType) -> str:
    return next((short for short, name in _SHORT_NAMES.items() if name == dtype.name), dtype.name)


def choose_types(
    a: DType | Format,
    b: DType | Format,
    c: DType | None,
    bias: DType | None,
    result: Any,
    compute: Any,
) -> tuple[DType, DType]:
    """The types of the accumulator and the result. `result` and `compute` may be `None`."""
    family = _family(a, b)
    accumulator = np.dtype(family.accumulators[0]) if compute is None else dtype_named(compute)
    if result is None:
        result = c if c is not None else family.default_result or a
    for name, given, allowed in (
        ("c", c, family.results),
        ("bias", bias, (*family.results, *(x for x in family.inputs if x in ("int8", "uint8")))),
        ("compute_dtype", accumulator, family.accumulators),
        ("the result", dtype_named(result), family.results),
    ):
        if given is not None:
            _require(
                f"with {'quantised' if isinstance(a, Format) else a} operands, {name}",
                given,
                allowed,
            )
    return accumulator, dtype_named(result)


def _family(a: DType | Format, b: DType | Format) -> _Family:
    plain = {name: x for name, x in (("a", a), ("b", b)) if not isinstance(x, Format)}
    formats = [x for x in (a, b) if isinstance(x, Format)]
    if formats:
        return _quantised_family(formats, plain)
    families = []
    for name, dtype in plain.items():
        _require(name, dtype, tuple(x for family in _FAMILIES for x in family.inputs))
        families += [family for family in _FAMILIES if dtype.name in family.inputs]
    if families[0] != families[1]:
        raise Error(f"cannot multiply {a} by {b}; convert one of them to the other's type")
    return families[0]


def _quantised_family(formats: list[Format], plain: dict[str, DType]) -> _Family:
    # Any other format is dequantised to the type of the plain operand, so it needs one.
    others = [x for x in formats if not x.has_mx_scales and not x.is_scaled]
    if others and not plain:
        kind = others[0].tensor.partition(":")[2]
        raise Error(f"{kind} can only be multiplied with an array of floats")
    bytes_ = () if others else (*_FP8, "int8") if formats[0].is_scaled else _FP8[:2]
    for name, dtype in plain.items():
        _require(f"beside a quantised operand, {name}", dtype, (*_REAL_RESULTS[:3], *bytes_))
    wide = [x for name, x in plain.items() if x.itemsize > 1 and (others or name == "a")]
    return _Family((), ("float32",), _REAL_RESULTS, wide[0].name if wide else "float32")


def _require(what: str, dtype: DType, allowed: tuple[str, ...]) -> None:
    if not dtype.isnative:
        raise Error(f"{what} must be in this machine's byte order, not {dtype.str}")
    if dtype.name not in allowed:
        choices = allowed[0] if len(allowed) == 1 else f"one of {', '.join(allowed)}"
        raise Error(f"{what} must be {choices}, not {dtype}")
