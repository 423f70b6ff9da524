"""What the words of a log's entry mean."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mxir.dialects.elements import E8M0
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.dialects.types import MAX_SIZE
from mxir.formats.table import SCALED_FORMATS
from mxir.frontends.blas.call import Call, Matrix, column_major_strides, stored_shapes
from mxir.frontends.blas.names import DTYPES, HARMLESS_FLAGS, SIGNATURES
from mxir.frontends.blas.vocabulary import (
    ACTIVATION_NAMES,
    BOOLEANS,
    COMPUTE_TYPES,
    HARMLESS,
    HARMLESS_PREFIX,
    INPUT_TYPES,
    NARROWING_TYPES,
    OFF,
    PACKED_TYPES,
    SCALE_MODES,
    SWITCHES,
    TRANSPOSES,
    TYPES,
    UNSUPPORTED,
)
from mxir.frontends.blas.words import Words
from mxir.lowering.gemm.schedule import ceil_div
from mxir.ops.gemm.precision import DType

_Choice = TypeVar("_Choice")

_MX_TYPES = {**{name: DTYPES[name] for name in ("f8_r", "bf8_r")}, **PACKED_TYPES}
_COMPLEX_TYPES = {DTYPES[f"{name}_r"]: DTYPES[f"{name}_c"] for name in ("f32", "f64")}

# rocblas-bench's defaults
_SIZE = _LEADING_DIMENSION = 128
_STRIDE = 128 * 128

_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_COMPLEX = re.compile(r"\(([^,]*),([^,]*)\)")


@dataclass(frozen=True, eq=False)
class Reading:
    call: Call
    count: int
    notes: tuple[str, ...]  # where the call is not quite what the entry says


def interpret(kind: str, words: Words) -> Reading:
    """Raises an `Error` with the reason where the entry cannot be replayed."""
    return _Fields(kind, words).read()


class _Fields:
    """Reading a field removes it, so those that nothing has read are left at the end."""

    def __init__(self, kind: str, words: Words) -> None:
        self._is_bench = kind == "bench"
        self._notes: list[str] = []
        self._function = next((value for name, value in words if name == "function"), "")
        self._is_hipblaslt = self._function == "matmul"
        self._has_scalar_classes = kind == "profile" and not self._is_hipblaslt
        if not self._function:
            raise Error("no function is named with -f")
        if self._function not in SIGNATURES and not self._is_hipblaslt:
            what = "a GEMM that mxir knows" if "gemm" in self._function else "a GEMM"
            raise Error(f"{self._function} is not {what}")
        self._values: dict[str, str] = {}
        for name, value in words:
            if name in HARMLESS or name.startswith(HARMLESS_PREFIX):
                if self._is_bench and not value and name not in SWITCHES:
                    raise Error(f"{self._spelled(name)} has no value")
            elif name in UNSUPPORTED:
                if value.lower() not in OFF:
                    raise self._unsupported(name, value, UNSUPPORTED[name])
            elif self._values.setdefault(name, value) != value:
                raise Error(f"{self._spelled(name)} is both {self._values[name]} and {value}")

    def read(self) -> Reading:
        self._ignore("function")
        self._check_flags()
        m, n, k = (self._size(name, _SIZE if self._is_bench else None) for name in "mnk")
        types = self._types()
        if any(self._has_float_scales(name, types) for name in "ab"):
            types["compute"] = DTYPES["f32_r"]  # that of alpha. Two int8 operands still sum in i32.
        layout = self._any_strides if self._function == "gemm_ext2" else self._column_major
        call = self._with_epilogue(layout(m, n, k, types))
        a_scales, b_scales = (self._scales(name, call, types) for name in "ab")
        if a_scales or b_scales:
            call = replace(call, a_scales=a_scales, b_scales=b_scales)
        count = self._size("call_count", 1, limit=2**63)
        if self._values:
            names = ", ".join(map(self._spelled, self._values))
            raise Error(f"{names} may change the result, and mxir does not know it here")
        return Reading(call, count, tuple(self._notes))

    def _check_flags(self) -> None:
        flags = self._values.pop("flags", "0")
        if flags not in (*OFF, str(HARMLESS_FLAGS), "use_cu_efficiency"):
            raise self._unsupported("flags", flags, "another arithmetic or packing")

    def _types(self) -> dict[str, DType]:
        default = DTYPES["f16_r" if self._is_hipblaslt else "f32_r"]
        precision = self._choice("precision", INPUT_TYPES, default)
        types = {name: self._choice(f"{name}_type", INPUT_TYPES, precision) for name in "abcd"}
        default = DTYPES["f32_r"] if self._is_hipblaslt else precision
        if self._allows_narrowing():
            self._notes.append("the library may narrow A and B; they are replayed as stored")
        types["compute"] = self._choice("compute_type", COMPUTE_TYPES, default)
        # hipBLASLt names a complex compute type by its real part, and PyTorch a complex matrix.
        if self._is_hipblaslt and any(dtype.kind == "c" for dtype in types.values()):
            types = {name: _COMPLEX_TYPES.get(dtype, dtype) for name, dtype in types.items()}
        if not self._has_argument("a_type") and len(set(types.values())) > 1:
            raise Error(f"{self._function} has one type, but several are given")
        return types

    def _allows_narrowing(self) -> bool:
        inputs = [self._choice(f"compute_input_type{x}", INPUT_TYPES, None) for x in "AB"]
        is_xf32 = self._choice("math_mode", {"0": False, "1": True}, False)
        is_narrowing = self._values.get("compute_type") in NARROWING_TYPES
        return is_xf32 or is_narrowing or any(dtype is not None for dtype in inputs)

    def _column_major(self, m: int, n: int, k: int, types: dict[str, DType]) -> Call:
        transposes = {name: self._choice(f"trans_{name}", TRANSPOSES, "N") for name in "ab"}
        count = self._size("batch_count", 1)
        has_pointer_arrays = self._choice("batch_mode", {"0": False, "1": True}, False)
        is_strided = self._has_argument("stride_a") and not has_pointer_arrays
        if count != 1 and not self._has_argument("batch_count"):
            self._notes.append(f"{self._function} has no batch, so batch_count is 1")
            count = 1
        elif count != 1 and not is_strided:
            self._notes.append("the arrays of pointers are replayed as a strided batch")
        may_raise = self._is_bench and not self._choice("any_stride", BOOLEANS, False)
        self._ignore("any_stride")

        shapes = stored_shapes(transposes["a"], transposes["b"], m, n, k)
        matrices: dict[str, Matrix] = {}
        for name, (rows, columns) in shapes.items():
            if name == "d" and not self._has_argument("ldd"):
                matrices["d"] = matrices["c"]
                self._ignore("ldd", "stride_d")
                continue
            leading = self._at_least(f"ld{name}", rows, _LEADING_DIMENSION)
            stride = dense = leading * columns
            if count == 1 or not is_strided:
                self._ignore(f"stride_{name}")
            elif may_raise and (self._is_hipblaslt or name in "cd"):
                stride = self._at_least(f"stride_{name}", dense, _STRIDE)
            else:
                stride = self._integer(f"stride_{name}", _STRIDE if self._has_defaults else dense)
            strides = column_major_strides(transposes.get(name, "N"), leading)
            matrices[name] = Matrix(types[name], strides if count == 1 else (stride, *strides))

        call = self._scaled(() if count == 1 else (count,), m, n, k, types["compute"], matrices)
        if "C" not in transposes.values():
            return call
        conjugate_a, conjugate_b = (transposes[x] == "C" and types[x].kind == "c" for x in "ab")
        return replace(call, conjugate_a=conjugate_a, conjugate_b=conjugate_b)

    def _any_strides(self, m: int, n: int, k: int, types: dict[str, DType]) -> Call:
        batch = self._per_axis("batch_count") if "batch_count" in self._values else ()
        if min(batch, default=0) < 0 or math.prod(batch) >= 2**63:
            raise Error(f"{self._spelled('batch_count')} is out of range")
        matrices = {}
        for name in "abcd":
            steps = self._per_axis(f"stride_{name}") if batch else ()
            if len(steps) != len(batch):
                raise Error(f"{self._spelled(f'stride_{name}')} needs a stride for each batch axis")
            strides = (*steps, *(self._integer(f"{side}_stride_{name}") for side in ("row", "col")))
            matrices[name] = Matrix(types[name], strides, self._size(f"offset_{name}", 0))
        conjugate_a, conjugate_b = (self._choice(f"conjugate_{x}", BOOLEANS, False) for x in "ab")
        call = self._scaled(batch, m, n, k, types["compute"], matrices)
        return replace(call, conjugate_a=conjugate_a, conjugate_b=conjugate_b)

    def _scaled(
        self,
        batch: tuple[int, ...],
        m: int,
        n: int,
        k: int,
        compute: DType,
        matrices: dict[str, Matrix],
    ) -> Call:
        if not k:
            self._ignore("alpha", "alphai")
        alpha, beta = self._scalar("alpha", int(k > 0), compute), self._scalar("beta", 0, compute)
        a, b, c, d = (matrices[name] for name in "abcd")
        return Call(batch, m, n, k, alpha, beta, compute, a, b, c if beta else None, d)

    def _scale_mode(self, name: str) -> str:
        return SCALE_MODES.get(self._values.get(f"scale{name.upper()}", "0").lower(), "this")

    def _has_float_scales(self, name: str, types: dict[str, DType]) -> bool:
        """Whether "a" or "b" is a `ScaledTensor`."""
        is_scaled = self._scale_mode(name) in ("scalar", "vector")
        return is_scaled and types[name].name in SCALED_FORMATS and types["d"].kind != "i"

    def _scales(self, name: str, call: Call, types: dict[str, DType]) -> Matrix | None:
        """Those of "a" or "b". MX scales are dense, and in the order of its codes."""
        flag, codes = f"scale{name.upper()}", call.matrices()[name]
        mode, has_float_scales = self._scale_mode(name), self._has_float_scales(name, types)
        value = self._values.pop(flag, "0")
        if mode == "vector" and not has_float_scales:
            what = f"a vector of scales without an 8-bit {name.upper()} and a float D"
            raise self._unsupported(flag, value, what)
        if mode not in ("no", "scalar", "vector", "MX"):
            raise self._unsupported(flag, value, f"{mode} scaling of {name.upper()}")
        block = (MX_BLOCK, 1) if name == "a" else (1, MX_BLOCK)
        for key, size in zip((f"{flag}BlockRowSize", f"{flag}BlockColSize"), block, strict=True):
            if (given := self._integer(key, size)) != size and mode == "MX":
                raise self._unsupported(key, str(given), f"a block other than {MX_BLOCK} along K")
        if has_float_scales:  # the matrices of a batch share them
            step = int(mode == "vector")
            strides = (step, 0) if name == "a" else (0, step)
            return Matrix(DTYPES["f32_r"], (*[0] * len(call.batch), *strides))
        if mode == "scalar":
            self._notes.append("a scalar scale only multiplies alpha, and is replayed as 1")
        if mode != "MX":
            if codes.dtype in PACKED_TYPES.values():
                raise Error(f"a 4-bit or 6-bit {name.upper()} needs {self._spelled(flag)} 3")
            return None
        if codes.dtype not in _MX_TYPES.values():
            raise Error(f"{self._spelled(flag)} 3 needs one of the types {', '.join(_MX_TYPES)}")
        blocks = ceil_div(call.k, MX_BLOCK)
        rows, columns = (call.m, blocks) if name == "a" else (blocks, call.n)
        steps = [rows * columns * math.prod(call.batch[i + 1 :]) for i in range(len(call.batch))]
        strides = (1, rows) if codes.strides[-2] == 1 else (columns, 1)
        return Matrix(np.dtype(E8M0.dtype), (*steps, *strides))

    def _with_epilogue(self, call: Call) -> Call:
        # PyTorch has no bias_vector. It names an activation only beside a bias, and gives a
        # scaled GEMM a bias_type only if it has one.
        has_torch_bias = "activation" in self._values or (
            self._values.get("scaleA") == "f32_r" and "bias_type" in self._values
        )
        activation = self._choice("activation", ACTIVATION_NAMES, None)
        activation = self._choice("activation_type", ACTIVATION_NAMES, activation)
        for name, defaults in (("activation_arg1", (0,)), ("activation_arg2", (0, math.inf))):
            if (value := self._real(name, 0)) not in defaults and activation:
                raise self._unsupported(name, f"{value:g}", "an activation with arguments")

        call = replace(call, activation=activation) if activation else call
        if self._choice("bias_vector", BOOLEANS, has_torch_bias):
            return self._with_bias_per_row(call)
        if "bias_stride" in self._values and not self._is_hipblaslt:  # as mxir logs its own
            stride, offset = self._integer("bias_stride"), self._size("offset_bias", 0)
            return replace(call, bias=Matrix(self._bias_type(call), (stride,), offset))
        self._ignore("bias_source", "bias_type", "bias_stride")
        return call

    def _with_bias_per_row(self, call: Call) -> Call:
        """hipBLASLt's vector is dense. Its `bias_stride` leads to the next one of a batch."""
        dtype, batch_stride = self._bias_type(call), self._integer("bias_stride", 0)
        if not batch_stride or math.prod(call.batch) <= 1:
            self._notes.append("run as its transpose, since mxir's bias runs along N")
            return replace(call, bias=Matrix(dtype, (1,)), is_bias_per_row=True)
        if call.beta or len(call.batch) > 1:
            what = "a bias for each matrix of a batch, beside C,"
            raise self._unsupported("bias_stride", str(batch_stride), what)
        self._notes.append("a bias for each matrix of the batch is replayed as C")
        return replace(call, beta=1, c=Matrix(dtype, (batch_stride, 1, 0)))

    def _bias_type(self, call: Call) -> DType:
        self._choice("bias_source", {"d": "d"}, "d")
        return self._choice("bias_type", {**TYPES, "default": call.d.dtype}, call.d.dtype)

    def _scalar(self, name: str, default: float, compute: DType) -> complex:
        if pair := _COMPLEX.fullmatch(self._values.get(name, "")):
            self._values[name], self._values[f"{name}i"] = pair.groups()
        real, imaginary = self._real(name, default), self._real(f"{name}i", 0)
        if math.isnan(real) or math.isnan(imaginary):
            raise Error(f"{name} is NaN, as it is logged where its pointer is null")
        if self._has_scalar_classes and real == 2:
            self._notes.append(f"a profile logs any {name} but 0, 1 and -1 as 2")
        if compute.kind == "c":
            return complex(real, imaginary)
        if imaginary:
            self._notes.append(f"the types are real, so {name}i is dropped")
        if compute.kind == "i" and math.isfinite(real) and not real.is_integer():
            self._notes.append(f"{name} {real:g} is cut to {int(real)} for an integer accumulator")
            return int(real)
        return real

    def _at_least(self, name: str, least: int, default: int) -> int:
        """The bench programs raise a value that is too small. The library refuses it."""
        is_given = name in self._values
        value = self._integer(name, default if self._has_defaults else least)
        if is_given and value < least:
            if not self._is_bench:
                raise Error(f"{name} is {value}, but must be at least {least}")
            self._notes.append(f"{name} is raised from {value} to {least}")
        return max(value, least)

    @property
    def _has_defaults(self) -> bool:
        """Whether a stride that is left out has a fixed value, and not the least that fits."""
        return self._is_bench and not self._is_hipblaslt

    def _has_argument(self, name: str) -> bool:
        return self._is_hipblaslt or name in SIGNATURES[self._function]

    def _ignore(self, *names: str) -> None:
        for name in names:
            self._values.pop(name, None)

    def _choice(self, name: str, choices: Mapping[str, _Choice], default: _Choice) -> _Choice:
        value = self._values.pop(name, None)
        if value is not None and value not in choices:
            problem = f"{value} is not supported" if value else "has no value"
            raise Error(f"{self._spelled(name)} {problem}")
        return default if value is None else choices[value]

    def _text(self, name: str, default: float | None) -> str:
        if default is None and name not in self._values:
            raise Error(f"{self._spelled(name)} is missing")
        return self._values.pop(name, str(default))

    def _integer(self, name: str, default: int | None = None) -> int:
        if default is not None and name not in self._values:
            return default
        text = self._text(name, default)
        if not _INTEGER.fullmatch(text):
            raise Error(f"{self._spelled(name)} must be a whole number, not {text[:40]!r}")
        return int(text)

    def _size(self, name: str, default: int | None, limit: int = MAX_SIZE) -> int:
        size = self._integer(name, default)
        if not 0 <= size <= limit:
            raise Error(f"{self._spelled(name)} must lie between 0 and {limit}, not {size}")
        return size

    def _per_axis(self, name: str) -> tuple[int, ...]:
        text = self._text(name, None)
        if not all(map(_INTEGER.fullmatch, text.split("x"))):
            raise Error(f"{self._spelled(name)} must be like 4 or 4x8, not {text[:40]!r}")
        return tuple(map(int, text.split("x")))

    def _real(self, name: str, default: float) -> float:
        text = self._text(name, default)
        try:
            return float(text)
        except ValueError:
            raise Error(f"{self._spelled(name)} must be a number, not {text[:40]!r}") from None

    def _spelled(self, name: str) -> str:
        return f"{'-' if len(name) == 1 else '--'}{name}" if self._is_bench else name

    def _unsupported(self, name: str, value: str, what: str) -> Error:
        return Error(f"{self._spelled(name)} {value}".rstrip() + f": {what} is not supported")
