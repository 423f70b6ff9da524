"""What a GEMM kernel is specialised on. Sizes, strides and scalars are not part of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mxir.dialects.elements import F16, F32, F64, I8, I32, U8, Element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.types import ArrayType, Global
from mxir.formats.format import Format
from mxir.formats.nbits import MAX_BLOCK
from mxir.lowering.gemm.multiplier import Factor, Multiplier, Scaling, multiplier_for
from mxir.lowering.gemm.workload import Workload
from mxir.ops.gemm.operands import Array, Operands, placeholder
from mxir.runtime.addressing import (
    COMPACT_ROWS,
    addressing_class,
    as_packed,
    real_element,
    with_span,
)
from mxir.runtime.launches import WORKSPACE_ALIGNMENT

PRODUCT_OPERANDS = ("a", "b")
SCALARS = ("alpha", "beta")
MAX_INTEGER_K = 2**17 - 1
"""So many products of int8 codes cannot overflow an i32."""

_K_AXES = {"a": -1, "b": -2}
_DWORD_BYTES = 4
_FAR_ROWS = "has a negative stride, or strides too long for a tile to span less than 2 GiB"


@dataclass(frozen=True)
class Problem:
    """A complex operand is two real ones: `a.real` and `a.imag`, with one type."""

    target: Target
    parameters: tuple[tuple[str, ArrayType | Element], ...]  # by name, in the kernel's order
    a: Element  # of the values that are multiplied, which the arrays may hold in another form
    b: Element
    formats: tuple[Format | None, Format | None]
    accumulator: Element
    epilogue: Element
    is_complex: bool
    activation: str | None
    conjugated: tuple[bool, bool]
    # A plain operand that the product reads from a copy, in the order of the other's permutation.
    gathered: tuple[str, ArrayType] | None = None

    @property
    def after_gather(self) -> Problem:
        """The product itself, whose operand is that copy."""
        if not self.gathered:
            return self
        types = dict([*self.parameters, self.gathered])
        kept = tuple(x for x in types.items() if not x[0].endswith(".permutation"))
        return replace(self, parameters=kept, gathered=None)

    @property
    def dequantised(self) -> tuple[Format | None, Format | None]:
        """The formats of the operands that the loop does not read as plain arrays.

        Codes that are scaled only by row are such an array, unless they are weights that should
        stay narrow on their way to a wider A.
        """
        a, b = self.formats
        are_narrow_weights = not a and self.array("a").element.bits > 8
        is_along_k = self.array("b").strides[_K_AXES["b"]] == 1
        keeps_b = b and (b.block or (are_narrow_weights and is_along_k))
        return a if a and a.block else None, b if keeps_b else None

    @property
    def factors(self) -> list[Factor]:
        def factor(element: Element, format_: Format | None) -> Factor:
            if format_ and format_.has_mx_scales:
                return Factor(format_.code, True)
            if format_ and format_.is_scaled and format_.block and element == F32:
                return Factor(format_.code, block=format_.block)
            return Factor(element)

        return [*map(factor, (self.a, self.b), self.formats)]

    @property
    def row_scales(self) -> list[str]:
        """The parts of A and B that the epilogue reads, to scale the accumulator with."""
        sides = zip(PRODUCT_OPERANDS, self.formats, strict=True)
        return [f"{name}.{part}" for name, x in sides if x for part in x.row_scales]

    @functools.cached_property
    def multiplier(self) -> Multiplier:
        a, b = self.factors
        return multiplier_for(a, b, self.accumulator, self.target)

    @property
    def _splits_unsigned(self) -> bool:
        """Whether a ui8 is multiplied as the difference of two i8."""
        return (U8, I8) in ((self.a, self.multiplier.a), (self.b, self.multiplier.b))

    @property
    def _has_register_pressure(self) -> bool:
        sides = zip(PRODUCT_OPERANDS, (self.a, self.b), strict=True)
        transposes_nibbles = any(
            x.bits < 8 and self.array(name).strides[_K_AXES[name]] != 1 for name, x in sides
        )
        has_wide_epilogue = self.epilogue.bits > max(32, self.accumulator.bits)
        return transposes_nibbles or self._splits_unsigned or has_wide_epilogue

    def array(self, name: str) -> ArrayType:
        type_ = dict(self.parameters)[name]
        assert isinstance(type_, ArrayType)
        return type_

    def workload(self, operands: Operands) -> Workload:
        if self.gathered:
            return self.after_gather.workload(operands)
        obstacles = set(map(self._obstacle_to_wide_loads, PRODUCT_OPERANDS)) - {None}
        a, b = self.dequantised
        return Workload(
            batch=operands.batch,
            m=operands.m,
            n=operands.n,
            k=operands.k,
            multiplier=self.multiplier,
            stored_bits=max(self.array(name).element.bits for name in PRODUCT_OPERANDS),
            products=4 if self.is_complex else 1,
            tiles=2 if self.is_complex or self._splits_unsigned else 1,
            has_wide_loads=not obstacles,
            has_unaligned_rows=obstacles == {self._unaligned} and not (a or b),
            code_bits=min((x.code.bits for x in (a, b) if x), default=None),
            has_activation=self.activation is not None,
            has_register_pressure=self._has_register_pressure,
            is_weight_only=b is not None and not self.formats[0],
            block_bits=self._block_bits,
            has_offsets=bool(b and b.offsets),
            has_code_fields=bool(b and b.code_field),
            along_k=tuple(self.array(name).strides[axis] == 1 for name, axis in _K_AXES.items()),
        )

    @property
    def _block_bits(self) -> int:
        (a, b), zero_points = self.dequantised, dict(self.parameters).get("b.zero_points")
        if a or not b or self.multiplier.b.bits != 16 or b.code.bits == 6:
            return 0
        if b.is_scaled:
            is_byte = self.formats[0] or self.multiplier.scaling is Scaling.ACCUMULATOR
            return 0 if is_byte else (b.block or MAX_BLOCK) * b.code.bits
        has_float_zero_points = isinstance(zero_points, ArrayType) and zero_points.element.is_float
        is_integer = b.code.is_unsigned and not has_float_zero_points
        return b.block * b.code.bits if is_integer or not b.code.is_unsigned else 0

    @property
    def _unaligned(self) -> str:
        return f"has rows that are not aligned to {self.target.wide_access_alignment} bytes"

    def is_aligned(self, name: str) -> bool:
        """Whether an operand gets wide loads that are aligned and reach it from one base."""
        array = self.array(name)
        is_near = array.is_compact and not self._obstacle_to_wide_loads(name)
        return is_near and _alignment(array) >= self.target.wide_access_alignment

    def _obstacle_to_wide_loads(self, name: str) -> str | None:
        array, format_ = self.array(name), self.dequantised[PRODUCT_OPERANDS.index(name)]
        if array.contiguous_axis is None:
            return "has interleaved parts" if self.is_complex else "has no contiguous axis"
        if not _has_near_rows(array):
            return _FAR_ROWS
        is_aligned = _alignment(array) >= self.target.wide_access_alignment
        # A field's loads are as wide as its alignment allows, and suit any schedule.
        is_field = format_ is not None and format_.code_field is not None
        if not (is_aligned or is_field or self.target.has_unaligned_buffer_loads):
            return self._unaligned
        if format_ is None:
            is_safe = array.promises.min_pitch or not _needs_pitch(array, _K_AXES[name])
            return None if is_safe else f"has rows less than {_DWORD_BYTES} bytes apart"
        if array.strides[_K_AXES[name]] != 1:
            return "has codes that are not contiguous along K"
        is_gathered = f"{name}.g_idx" in dict(self.parameters) or (
            format_.packed_along and array.element != format_.code
        )
        return "has codes or scales that must be gathered" if is_gathered else None

    def _has_unaligned_blocks(self, name: str) -> bool:
        format_, target = self.formats[PRODUCT_OPERANDS.index(name)], self.target
        if not format_ or not format_.code_field or target.has_unaligned_buffer_loads:
            return False
        alignment = math.gcd(_alignment(self.array(name)), format_.code_field.record)
        return alignment < target.wide_access_alignment

    def notes(self) -> tuple[str, ...]:
        """The kernel that gathers has none."""
        return () if self.gathered else (*self._instruction_notes(), *self._access_notes())

    def _access_notes(self) -> Iterator[str]:
        """The arrays that are left on a slow path."""
        for name in PRODUCT_OPERANDS:
            if obstacle := self._obstacle_to_wide_loads(name):
                yield f"{name} {obstacle}, so the kernel is on a slow path"
            elif self._has_unaligned_blocks(name):
                yield f"{name} has blocks that are not aligned, so the kernel's loads are narrow"
        for name, type_ in self.parameters:
            if name in ("c", "d") and isinstance(type_, ArrayType) and not _has_near_rows(type_):
                yield f"{name} {_FAR_ROWS}, so the kernel reaches it with 64-bit offsets"

    def _instruction_notes(self) -> tuple[str, ...]:
        """Whatever the kernel does in place of an instruction that the chip lacks."""
        how, (a, b) = self.multiplier, self.factors
        lack = f"{self.target.name} has no matrix instruction for {a} x {b}, so the kernel"
        if not how.uses_matrix_cores:
            return (f"{lack} uses vector FMAs",)
        if how.scaling is Scaling.INSTRUCTION:
            return ()
        if how.scaling is Scaling.ACCUMULATOR:
            return (f"{lack} multiplies {how.a} x {how.b} and scales the sum of each block",)
        if self._splits_unsigned:
            return (f"{lack} multiplies each {U8} as the difference of two {I8}",)
        if [Factor(how.a), Factor(how.b)] != [a, b]:
            return (f"{lack} widens them exactly to {how.a} x {how.b}",)
        if how.accumulator != self.accumulator:
            return (
                f"{self.target.name} cannot sum in {self.accumulator}, so the kernel sums in f32",
            )
        return ()


def _alignment(array: ArrayType) -> int:
    return max(array.promises.align, array.element.bits // 8)


def _has_near_rows(array: ArrayType) -> bool:
    return array.is_compact or array.promises.compact_rows is not None


def named_operands(operands: Operands) -> dict[str, Any]:
    """The arrays and numbers that the kernels take."""
    names = (*PRODUCT_OPERANDS, "c", "bias", "d", "alpha", *["beta"] * (operands.c is not None))
    named = {name: value for name in names if (value := getattr(operands, name)) is not None}
    # Padded codes do not show K, so it is an argument of its own.
    return named | operands.extras | ({"k": operands.k} if operands.formats else {})


def describe(operands: Operands, target: Target) -> Problem:
    named, accumulator = named_operands(operands), real_element(operands.compute)
    added = [real_element(named[name].dtype) for name in ("c", "bias", "d") if name in named]
    epilogue = F64 if F64 in (accumulator, *added) else F32 if accumulator.is_float else I32
    is_complex, options = operands.compute.kind == "c", operands.options
    a, b = multiplied_elements(operands)
    if operands.formats and a.bits == b.bits == 8:
        a, b, accumulator = _product_of_bytes(a, b, operands.k, target)

    def type_of(name: str, value: Any) -> ArrayType | Element:
        if not isinstance(value, np.ndarray):
            return I32 if name == "k" else epilogue
        if name in SCALARS:
            return ArrayType((1,), real_element(value.dtype), (1,))
        format_ = operands.formats.get(name)
        array = addressing_class(value, target, name in operands.repeated_rows)
        if name in PRODUCT_OPERANDS and _gains_from_alignment(array, name, format_, target):
            array = addressing_class(value, target, name in operands.repeated_rows, True)
        side, _, part = name.partition(".")
        if part == "scales" and operands.formats[side].block_rows > 1:
            # One row of blocks does not say how the next would lie.
            array = replace(array, strides=(None,) * value.ndim, promises=Global())
            return with_span(array, value)
        # Scales and the like get scalar loads, so need no alignment, unless they lie in records.
        if name in operands.extras and part not in operands.formats[side].records:
            return replace(array, promises=replace(array.promises, align=1, multiple=1))
        if format_ and format_.packed_along == "k":
            return as_packed(array, value, _K_AXES[name], format_.code)
        if name in PRODUCT_OPERANDS and not (format_ and format_.block):
            return _with_pitch(array, value, _K_AXES[name], target)
        return array

    def copy_of(name: str) -> tuple[str, ArrayType]:
        type_, given = type_of(name, _gathered_copy(operands, name)), type_of(name, named[name])
        assert isinstance(type_, ArrayType) and isinstance(given, ArrayType)
        if type_.promises.compact and not given.is_compact:  # the kernel may serve any size
            promises = replace(type_.promises, compact=False, compact_rows=COMPACT_ROWS)
            return name, replace(type_, promises=promises)
        return name, type_

    return Problem(
        target=target,
        parameters=tuple((name, type_of(name, value)) for name, value in named.items()),
        a=a,
        b=b,
        formats=(operands.formats.get("a"), operands.formats.get("b")),
        accumulator=accumulator,
        epilogue=epilogue,
        is_complex=is_complex,
        activation=options.activation,
        conjugated=(is_complex and options.conjugate_a, is_complex and options.conjugate_b),
        gathered=copy_of(operands.gathered) if operands.gathered else None,
    )


def _gathered_copy(operands: Operands, name: str) -> Array:
    """As the workspace holds it: with K contiguous, and padded so that each row is aligned."""
    given, k = getattr(operands, name), operands.k
    rows = operands.m if name == "a" else operands.n
    shape = (*given.shape[:-2], rows, k + -k % (WORKSPACE_ALIGNMENT // given.itemsize))
    copy = placeholder(shape, given.dtype)[..., :k]
    return copy if name == "a" else copy.mT


def multiplied_elements(operands: Operands) -> list[Element]:
    """Codes become floats of a plain operand's type, if that is wider and they are not MX.

    Otherwise blocks stand for f32 values, and codes with no blocks for themselves.
    """
    formats = operands.formats
    elements = {
        name: F32
        if name in formats and formats[name].block
        else real_element(getattr(operands, name).dtype)
        for name in PRODUCT_OPERANDS
    }
    wide = [x for name, x in elements.items() if name not in formats and x.bits > 8]
    for format_, other in zip(formats.values(), wide, strict=False):
        if not format_.has_mx_scales:
            return [format_.narrowed or other if other == F32 else other] * 2
    return list(elements.values())


def _product_of_bytes(
    a: Element, b: Element, k: int, target: Target
) -> tuple[Element, Element, Element]:
    """The types of A, B and the accumulator. f16 holds every code."""
    if a.is_float != b.is_float or target.operand_types or (a == I8 and k > MAX_INTEGER_K):
        return F16, F16, F32
    return a, b, F32 if a.is_float else I32


def _needs_pitch(type_: ArrayType, k_axis: int) -> bool:
    """A wide load of unaligned bytes across K is safe only if rows are a dword apart."""
    is_across = type_.strides[k_axis] != 1 and type_.contiguous_axis is not None
    return is_across and type_.element.bits == 8 and type_.promises.align < _DWORD_BYTES


def _with_pitch(type_: ArrayType, array: Array, k_axis: int, target: Target) -> ArrayType:
    is_useful = target.has_unaligned_buffer_loads and _needs_pitch(type_, k_axis)
    if not is_useful or array.strides[k_axis] < _DWORD_BYTES:
        return type_
    return replace(type_, promises=replace(type_.promises, min_pitch=_DWORD_BYTES))


def _gains_from_alignment(
    array: ArrayType, name: str, format_: Format | None, target: Target
) -> bool:
    """Whether it is copied to LDS, or transposed as it is loaded, if it is aligned to 16 bytes."""
    if target.copies_to_lds:
        return format_ is None or format_.code.bits != 6
    is_transposed = not (format_ and format_.block) and array.strides[_K_AXES[name]] != 1
    if not is_transposed or array.promises.multiple == 1:
        return False
    return any(x.element_bits == array.element.bits for x in target.memory_transposers)
