"""A GEMM without its memory: what a rocBLAS call, a line of a log or a hipDNN graph states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mxir.devices.arguments import address_of
from mxir.devices.pages import blank_pages
from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.dialects.hardware.targets import TARGETS
from mxir.formats.quantised import Quantised
from mxir.formats.scaled import ScaledTensor
from mxir.formats.table import MX_FORMATS
from mxir.lowering.gemm.schedule import ceil_div
from mxir.ops.gemm.operands import Array, Operands, Options, gather_operands, strided
from mxir.ops.gemm.precision import DType

# The choice of a kernel depends on an address only modulo this.
ALIGNMENT = max(target.wide_access_alignment for target in TARGETS.values())


@dataclass(frozen=True)
class Matrix:
    dtype: DType
    strides: tuple[int, ...]  # in elements: the batch axes, then from row to row, then the columns
    offset: int = 0  # in elements, from an aligned address to the first one

    @classmethod
    def of(cls, array: Array) -> Matrix:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return cls(array.dtype, strides, offset_of(array, array.dtype))

    def reach(self, shape: Sequence[int]) -> tuple[int, int]:
        """Where its bytes begin and end, counted from its first element."""
        if 0 in shape:
            return 0, 0
        steps = [(size - 1) * stride for size, stride in zip(shape, self.strides, strict=True)]
        first, last = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
        return first * self.dtype.itemsize, (last + 1) * self.dtype.itemsize

    def at(self, pointer: Array, shape: Sequence[int]) -> Array:
        """A view that starts at the first element of `pointer`. The caller checks its reach."""
        if 0 in shape:
            return np.empty(shape, self.dtype)
        size = self.dtype.itemsize
        first = strided(strided(pointer, [1], [0]).view(np.uint8), [size], [1]).view(self.dtype)
        steps = zip(shape, self.strides, strict=True)
        return strided(first, shape, [stride * size if n > 1 else 0 for n, stride in steps])


def packed_axis(matrix: Matrix, shape: Sequence[int]) -> int | None:
    """The axis, -1 or -2, along which MX codes share bytes. `None` if each has its own."""
    bits = element_named(matrix.dtype.name).bits
    if bits >= 8:
        return None
    dense = [axis for axis in (-1, -2) if matrix.strides[axis] == 1]
    if not dense:
        raise Error(
            f"a matrix of packed {bits}-bit elements needs a stride of 1, "
            f"but has the strides {list(matrix.strides)}"
        )
    packed = max(dense, key=lambda axis: shape[axis])
    for axis in range(-len(shape), 0):
        if axis != packed and shape[axis] > 1 and matrix.strides[axis] * bits % 8:
            raise Error(
                f"each line of packed {bits}-bit elements must start on a whole byte, "
                f"but a stride is {matrix.strides[axis]}"
            )
    return packed


def in_bytes(codes: Matrix, shape: tuple[int, ...]) -> tuple[Matrix, tuple[int, ...]]:
    """MX codes as an array can hold them: packed ones become a matrix of their bytes."""
    axis, bits = packed_axis(codes, shape), element_named(codes.dtype.name).bits
    if axis is None:
        return codes, shape
    sizes, strides = list(shape), [stride * bits // 8 for stride in codes.strides]
    sizes[axis], strides[axis] = ceil_div(shape[axis] * bits, 8), 1
    return Matrix(np.dtype(np.uint8), tuple(strides), codes.offset), tuple(sizes)


def offset_of(pointer: Array, dtype: DType) -> int:
    return address_of(pointer) % ALIGNMENT // dtype.itemsize


def column_major_strides(transpose: str, leading: int) -> tuple[int, int]:
    return (1, leading) if transpose == "N" else (leading, 1)


def stored_shapes(trans_a: str, trans_b: str, m: int, n: int, k: int) -> dict[str, tuple[int, int]]:
    """The rows and columns of column-major matrices before their transposes."""
    a, b = (m, k) if trans_a == "N" else (k, m), (k, n) if trans_b == "N" else (n, k)
    return {"a": a, "b": b, "c": (m, n), "d": (m, n)}


@dataclass(frozen=True)
class Call:
    """Calls that are equal run the same kernels on the same sizes."""

    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    alpha: complex
    beta: complex
    compute: DType
    a: Matrix
    b: Matrix
    c: Matrix | None  # only where beta is not 0
    d: Matrix
    bias: Matrix | None = None  # a vector
    is_bias_per_row: bool = False  # as hipBLASLt has it; `mxir.gemm` has a value for each column
    activation: str | None = None
    conjugate_a: bool = False
    conjugate_b: bool = False
    # With e8m0 these make `a` MX codes, which are packed if under 8 bits. With f32 they scale each
    # row of A or column of B, and a stride of 0 makes that a scalar.
    a_scales: Matrix | None = None
    b_scales: Matrix | None = None

    @classmethod
    def of(cls, operands: Operands) -> Call:
        alpha, beta = (np.asarray(x).item() for x in (operands.alpha, operands.beta))
        bias, options = operands.bias, operands.options
        if bias is not None:
            bias = strided(bias, bias.shape[-1:], bias.strides[-1:])
        return cls(
            batch=operands.d.shape[:-2],
            m=operands.m,
            n=operands.n,
            k=operands.k,
            alpha=alpha if operands.k else 0,
            beta=beta,
            compute=operands.compute,
            a=Matrix.of(operands.a),
            b=Matrix.of(operands.b),
            c=Matrix.of(operands.c) if beta and operands.c is not None else None,
            d=Matrix.of(operands.d),
            bias=None if bias is None else Matrix.of(bias),
            activation=options.activation,
            conjugate_a=options.conjugate_a,
            conjugate_b=options.conjugate_b,
        )

    def matrices(self) -> dict[str, Matrix]:
        names = ("a", "b", "c", "d", "bias", "a_scales", "b_scales")
        named = {name: getattr(self, name) for name in names}
        return {name: matrix for name, matrix in named.items() if matrix is not None}

    def shape(self, name: str) -> tuple[int, ...]:
        if name == "bias":
            return (self.m if self.is_bias_per_row else self.n,)
        k = self.k
        if name.endswith("_scales"):
            k = ceil_div(k, MX_BLOCK) if self.has_mx_scales(name[0]) else 1
        return (*self.batch, k if name[0] == "b" else self.m, k if name[0] == "a" else self.n)

    def has_mx_scales(self, name: str) -> bool:
        scales = self.scales_of(name)
        return scales is not None and scales.dtype != np.float32

    def scales_of(self, name: str) -> Matrix | None:
        return self.matrices().get(f"{name}_scales")

    def stored(self, name: str) -> tuple[Matrix, tuple[int, ...]]:
        """The layout and the shape of the array that holds a matrix."""
        matrix, shape = self.matrices()[name], self.shape(name)
        return in_bytes(matrix, shape) if self.has_mx_scales(name) else (matrix, shape)

    def blank_pointers(self) -> dict[str, Array]:
        """For each matrix, the first element of zeros that cost nothing until they are touched."""
        pointers = {}
        for name in self.matrices():
            matrix, shape = self.stored(name)
            begin, end = matrix.reach(shape)
            first = -begin + begin % ALIGNMENT + matrix.offset * matrix.dtype.itemsize
            pointers[name] = blank_pages(first + end + 1)[first:]
        return pointers

    def operands(self, pointers: Mapping[str, Array]) -> Operands:
        """With a bias for each row, these are the operands of the transposed problem."""
        views: dict[str, Any] = {}
        try:
            for name in self.matrices():
                matrix, shape = self.stored(name)
                views[name] = matrix.at(pointers[name], shape)
        except ValueError:
            raise Error("a matrix has more elements or axes than an array can") from None
        for name in filter(self.scales_of, "ab"):
            views[name] = self._quantised(name, views[name], views.pop(f"{name}_scales"))
        bias, conjugated = views.pop("bias", None), (self.conjugate_a, self.conjugate_b)
        if self.is_bias_per_row:
            views = {name: x.T if self.scales_of(name) else x.mT for name, x in views.items()}
            views["a"], views["b"], conjugated = views["b"], views["a"], conjugated[::-1]
        a, b, c, d = map(views.get, "abcd")
        options = Options(self.activation, None, self.compute, *conjugated)
        return gather_operands(a, b, c, self.alpha, self.beta, bias, d, options, allocate=False)

    def _quantised(self, name: str, codes: Array, scales: Array) -> Quantised:
        if not self.has_mx_scales(name):
            return (
                ScaledTensor(codes, scales) if name == "a" else ScaledTensor(codes.mT, scales.mT).T
            )
        matrix, k_axis = self.matrices()[name], -1 if name == "a" else -2
        axis = packed_axis(matrix, self.shape(name))
        along: Literal["k", "rows"] = "k" if axis == k_axis else "rows"
        row = MX_FORMATS[element_named(matrix.dtype.name)]
        format_ = replace(row, packed_along=along if axis else None)
        if name == "a":
            return Quantised(format_, self.m, self.k, {"codes": codes, "scales": scales})
        return Quantised(format_, self.n, self.k, {"codes": codes.mT, "scales": scales.mT}).T
