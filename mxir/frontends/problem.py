"""What a GEMM kernel is specialised on. Sizes, strides and scalars are not part of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mxir.devices.arguments import address_of, is_compact
from mxir.dialects.elements import F32, F64, I32, Element, element_named
from mxir.dialects.targets import Target
from mxir.dialects.types import ACCESS_BITS, ArrayType, Global
from mxir.frontends.operands import Array, Operands
from mxir.frontends.precision import DType
from mxir.lowering.heuristics import Workload
from mxir.lowering.multiplier import Multiplier, multiplier_for

PRODUCT_OPERANDS = ("a", "b")
SCALARS = ("alpha", "beta")


@dataclass(frozen=True)
class Problem:
    """A complex operand is two real ones: `a.real` and `a.imag`, with one type."""

    target: Target
    parameters: tuple[tuple[str, ArrayType | Element], ...]  # by name, in the kernel's order
    a: Element  # these differ from the arrays' where a 4-bit number takes a byte
    b: Element
    accumulator: Element
    epilogue: Element
    is_complex: bool
    activation: str | None
    conjugated: tuple[bool, bool]

    @property
    def multiplier(self) -> Multiplier:
        return multiplier_for(self.a, self.b, self.accumulator, self.target)

    def array(self, name: str) -> ArrayType:
        type_ = dict(self.parameters)[name]
        assert isinstance(type_, ArrayType)
        return type_

    def workload(self, operands: Operands) -> Workload:
        arrays = [self.array(name) for name in PRODUCT_OPERANDS]
        return Workload(
            batch=operands.batch,
            m=operands.m,
            n=operands.n,
            k=operands.k,
            multiplier=self.multiplier,
            stored_bits=max(array.element.bits for array in arrays),
            products=4 if self.is_complex else 1,
            has_wide_loads=all(self._has_wide_loads(array) for array in arrays),
        )

    def _has_wide_loads(self, array: ArrayType) -> bool:
        alignment = max(array.promises.align, array.element.bits // 8)
        is_aligned = alignment >= self.target.wide_access_alignment
        return is_aligned and array.is_compact and array.contiguous_axis is not None

    def notes(self) -> tuple[str, ...]:
        """Whatever the kernel does in place of an instruction that the chip lacks."""
        how, lack = (
            self.multiplier,
            f"{self.target.name} has no matrix instruction for {self.a} x {self.b}",
        )
        if not how.uses_matrix_cores:
            return (f"{lack}, so the kernel uses vector FMAs",)
        if (how.a, how.b) != (self.a, self.b):
            return (f"{lack}, so the kernel widens them exactly to {how.a} x {how.b}",)
        return ()


def real_element(dtype: DType) -> Element:
    return element_named(np.empty(0, dtype).real.dtype.name)


def as_stored(array: Array) -> Array:
    """The real part of a complex array, and the bytes of one that holds a nibble in each."""
    return array.view(np.int8) if array.dtype.name in ("int4", "uint4") else array.real


def named_operands(operands: Operands) -> dict[str, Any]:
    """The arrays and numbers that the kernels take."""
    names = (*PRODUCT_OPERANDS, "c", "bias", "d", "alpha", *["beta"] * (operands.c is not None))
    return {name: value for name in names if (value := getattr(operands, name)) is not None}


def describe(operands: Operands, target: Target) -> Problem:
    named, accumulator = named_operands(operands), real_element(operands.compute)
    added = [real_element(named[name].dtype) for name in ("c", "bias", "d") if name in named]
    epilogue = F64 if F64 in (accumulator, *added) else F32 if accumulator.is_float else I32
    is_complex = operands.compute.kind == "c"

    def type_of(name: str, value: Any) -> ArrayType | Element:
        if name not in SCALARS:
            return addressing_class(value, target, is_row=name == "bias")
        return (
            ArrayType((1,), real_element(value.dtype), (1,))
            if isinstance(value, np.ndarray)
            else epilogue
        )

    return Problem(
        target=target,
        parameters=tuple((name, type_of(name, value)) for name, value in named.items()),
        a=real_element(operands.a.dtype),
        b=real_element(operands.b.dtype),
        accumulator=accumulator,
        epilogue=epilogue,
        is_complex=is_complex,
        activation=operands.options.activation,
        conjugated=(
            is_complex and operands.options.conjugate_a,
            is_complex and operands.options.conjugate_b,
        ),
    )


def addressing_class(array: Array, target: Target, is_row: bool = False) -> ArrayType:
    """The type that promises the most about `array`, out of few, so that few kernels are needed."""
    stored, rows, columns = as_stored(array), array.ndim - 2, array.ndim - 1
    moving = [axis for axis in (columns, rows) if array.shape[axis] > 1 and array.size]
    dense = [axis for axis in moving if array.strides[axis] == array.itemsize]
    # Where no axis is dense, one of length 1 may as well be.
    fast = next(iter(dense or [axis for axis in (columns, rows) if axis not in moving]), None)

    strides: list[int | None] = [None] * array.ndim
    if fast is not None:
        strides[fast] = array.itemsize // stored.itemsize
    for axis in (rows, columns):
        if (axis in moving and not array.strides[axis]) or (is_row and axis == rows):
            strides[axis] = 0

    align = multiple = 1
    if fast is not None and strides[fast] == 1:
        slow = rows + columns - fast
        # A single row counts as one of many, so that M = 1 needs no kernel of its own.
        pitch = array.strides[slow] if slow in moving else array.shape[fast] * array.itemsize
        batches = (array.strides[axis] for axis in range(rows) if array.shape[axis] > 1)
        alignment = math.gcd(address_of(array), pitch, *batches, target.wide_access_alignment)
        piece = ACCESS_BITS // 8 // array.itemsize
        if alignment == target.wide_access_alignment:
            align, multiple = alignment, 1 if array.shape[fast] % piece else piece
    promises = Global(align, multiple, compact=is_compact(stored, (rows, columns)))
    return ArrayType(
        (None,) * array.ndim, element_named(stored.dtype.name), tuple(strides), promises
    )
