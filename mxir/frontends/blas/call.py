"""A GEMM without its memory: what a rocBLAS call or a line of a log states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mxir.devices.arguments import address_of
from mxir.devices.pages import blank_pages
from mxir.dialects.errors import Error
from mxir.dialects.targets import TARGETS
from mxir.frontends.operands import Array, Operands, Options, gather_operands, strided
from mxir.frontends.precision import DType

# No kernel depends on more of an address than its remainder by this.
_ALIGNMENT = max(target.wide_access_alignment for target in TARGETS.values())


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


def offset_of(pointer: Array, dtype: DType) -> int:
    return address_of(pointer) % _ALIGNMENT // dtype.itemsize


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
        named = {name: getattr(self, name) for name in ("a", "b", "c", "d", "bias")}
        return {name: matrix for name, matrix in named.items() if matrix is not None}

    def shape(self, name: str) -> tuple[int, ...]:
        if name == "bias":
            return (self.m if self.is_bias_per_row else self.n,)
        return (*self.batch, self.k if name == "b" else self.m, self.k if name == "a" else self.n)

    def blank_pointers(self) -> dict[str, Array]:
        """For each matrix, the first element of zeros that cost nothing until they are touched."""
        pointers = {}
        for name, matrix in self.matrices().items():
            begin, end = matrix.reach(self.shape(name))
            first = -begin + begin % _ALIGNMENT + matrix.offset * matrix.dtype.itemsize
            pointers[name] = blank_pages(first + end + 1)[first:]
        return pointers

    def operands(self, pointers: Mapping[str, Array]) -> Operands:
        """With a bias for each row, these are the operands of the transposed problem."""
        try:
            views = {
                name: matrix.at(pointers[name], self.shape(name))
                for name, matrix in self.matrices().items()
            }
        except ValueError:
            raise Error("a matrix has more elements or axes than an array can") from None
        bias, conjugated = views.pop("bias", None), (self.conjugate_a, self.conjugate_b)
        if self.is_bias_per_row:
            views = {name: view.mT for name, view in views.items()}
            views["a"], views["b"], conjugated = views["b"], views["a"], conjugated[::-1]
        a, b, c, d = map(views.get, "abcd")
        options = Options(self.activation, None, self.compute, *conjugated)
        return gather_operands(a, b, c, self.alpha, self.beta, bias, d, options, allocate=False)
