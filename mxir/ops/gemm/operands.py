"""The arguments of a GEMM, checked and seen as batches of matrices. Nothing is copied or read."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from mxir.devices.arguments import address_of, overlaps, overlaps_itself, require_aligned
from mxir.devices.memory import new_array, plain
from mxir.dialects.errors import Error
from mxir.dialects.types import MAX_SIZE
from mxir.formats.groups import in_column_order
from mxir.formats.parts import as_array as as_array
from mxir.formats.quantised import Format, Quantised, operand_parts, values_of
from mxir.ops.gemm.precision import DType, choose_types, dtype_named

Array = NDArray[Any]
Scalar = complex | Array
"""A number, or an array of one element that the kernel reads when it runs."""

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid")


@dataclass(frozen=True)
class Options:
    """The arguments of a GEMM that a plan fixes."""

    activation: str | None = None
    out_dtype: Any = None
    compute_dtype: Any = None
    conjugate_a: bool = False
    conjugate_b: bool = False


@dataclass(frozen=True, eq=False)
class Operands:
    """`d = activation(alpha * a @ b + beta * c + bias)`; all arrays have the same batch axes."""

    a: Array  # the codes, if it is quantised
    b: Array
    c: Array | None
    bias: Array | None  # repeated to the shape of `d`
    d: Array
    alpha: Scalar
    beta: Scalar
    compute: DType
    options: Options
    result: Array  # `d` in the caller's shape
    k: int
    formats: dict[str, Format]  # of "a" or "b", if it is quantised
    extras: dict[str, Array]  # their other arrays, such as "b.scales"
    repeated_rows: tuple[str, ...]  # those of "c" and "bias" that are one row, whatever M is

    @property
    def batch(self) -> int:
        return math.prod(self.d.shape[:-2])

    @property
    def m(self) -> int:
        return int(self.d.shape[-2])

    @property
    def n(self) -> int:
        return int(self.d.shape[-1])

    def lines(self, name: str, batch: Any, chosen: slice) -> Array:
        """The values in some rows of "a", or some columns of "b", with K along the last axis."""
        format_, axes = self.formats.get(name), (1, 0) if name == "b" else (0, 1)
        codes = getattr(self, name)[batch].transpose(axes)
        if format_ is None:
            return codes[chosen]
        start, stop, _ = chosen.indices(self.n if name == "b" else self.m)
        mine = {key.partition(".")[2]: x for key, x in self.extras.items() if key[0] == name}
        bits = format_.code.bits if format_.packed_along == "rows" else 8
        whole = {key: x[batch].transpose(axes) for key, x in mine.items()}
        arrays = {key: x[chosen] for key, x in whole.items()}
        if format_.block_rows > 1:
            arrays["scales"] = whole["scales"]
        arrays["codes"] = codes[start * bits // 8 : -(-stop * bits // 8)]
        values = values_of(format_, arrays, stop - start, self.k, start)
        return in_column_order(values, whole.get("permutation"))

    @property
    def gathered(self) -> str | None:
        """The plain operand, if it must first be put in the other's order along K."""
        return next((x for x, other in ("ab", "ba") if f"{other}.permutation" in self.extras), None)

    def inputs(self) -> dict[str, Array]:
        """Everything that the kernel reads from memory."""
        named = {name: getattr(self, name) for name in ("a", "b", "c", "bias", "alpha", "beta")}
        return {
            name: value for name, value in named.items() if isinstance(value, np.ndarray)
        } | self.extras

    def arrays(self) -> list[Array]:
        return [*self.inputs().values(), self.d]


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """`as_strided`, for the types of ml_dtypes too."""
    raw, is_writable = plain(array).view(f"V{array.itemsize}"), array.flags.writeable
    return as_strided(raw, shape, strides, subok=True, writeable=is_writable).view(array.dtype)


def placeholder(shape: Sequence[int], dtype: DType, column_major: bool = False) -> Array:
    """Looks like a dense array to a plan, but has no memory behind it. Never touch its elements."""
    sizes = [*shape[:-2], *shape[-2:][:: -1 if column_major else 1]]
    if math.prod(sizes) * dtype.itemsize >= 2**63:
        raise Error(f"an array of the shape {tuple(shape)} cannot exist")
    strides = [dtype.itemsize * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    array = strided(np.empty(1, dtype), sizes, strides)
    return array.swapaxes(-1, -2) if column_major else array


def gather_operands(
    a: Any,
    b: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    out: Any,
    options: Options,
    allocate: bool | Callable[[tuple[int, ...], DType], Array],
) -> Operands:
    """Without `out`, the result is a placeholder, or a new array, or what `allocate` returns."""
    a, b = (
        x if isinstance(x, Quantised) else as_array(name, x) for name, x in (("a", a), ("b", b))
    )
    formats, stored = _stored_parts(a, b)
    is_c_typed = c is not None and type(c) not in (int, float, complex)
    c, bias = (None if x is None else as_array(name, x) for name, x in (("c", c), ("bias", bias)))
    if out is not None and not isinstance(out, np.ndarray):
        raise Error(f"out must be a NumPy array or one with DLPack, not {type(out).__name__}")
    compute, dtype = choose_types(
        formats.get("a", stored["a"].dtype),
        formats.get("b", stored["b"].dtype),
        c.dtype if is_c_typed else None,
        None if bias is None else bias.dtype,
        options.out_dtype if out is None else out.dtype,
        options.compute_dtype,
    )
    if options.out_dtype is not None:
        dtype_named(options.out_dtype)
    if c is not None and not is_c_typed:  # as in NumPy, a Python number does not widen the result
        c = np.array(
            _scalar("c", c.item(), compute),
            np.promote_types(compute, "f4") if compute.kind == "f" else compute,
        )
    check_activation(options.activation, compute)
    alpha = _scalar("alpha", alpha, compute)
    beta = _scalar("beta", int(c is not None) if beta is None else beta, compute)
    if c is None and (isinstance(beta, np.ndarray) or beta != 0):
        raise Error("beta scales c, but there is no c")

    batch, m, n, k = _product_shape(a, b)
    shape = (*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1))
    if bias is not None and bias.shape != (n,):
        raise Error(f"bias must have the shape ({n},), one value for each column, not {bias.shape}")
    if out is not None and out.shape != shape:
        raise Error(f"out has the shape {out.shape}, but the product has {shape}")
    new = allocate if callable(allocate) else new_array if allocate else placeholder
    result = new(shape, dtype) if out is None else out

    def as_matrices(array: Array) -> Array:
        array = array if b.ndim > 1 else array[..., None]
        return array if a.ndim > 1 else array[..., None, :]

    views = {name: _repeated(x, (*batch, *x.shape[-2:])) for name, x in stored.items()}
    views["d"] = as_matrices(plain(result))
    if c is not None:
        views["c"] = as_matrices(_broadcast_c(c, shape))
    if bias is not None:
        views["bias"] = _repeated(bias, (*batch, m, n))
    views = _with_fewest_axes(views, may_join_m="a" not in formats)
    if b.ndim > 2 and views["d"].ndim == 2:  # a plan for a batch of one must serve larger ones
        views = {name: view[None] for name, view in views.items()}
    repeated = ("bias", "c") if c is not None and c.ndim < min(2, b.ndim) else ("bias",)
    a, b, c, bias, d = (views.get(name) for name in ("a", "b", "c", "bias", "d"))
    assert d is not None
    extras = {name: view for name, view in views.items() if "." in name}
    operands = Operands(
        a, b, c, bias, d, alpha, beta, compute, options, result, k, formats, extras, repeated
    )
    if out is not None:
        _check_out(operands)
    return operands


def _stored_parts(
    a: Array | Quantised, b: Array | Quantised
) -> tuple[dict[str, Format], dict[str, Array]]:
    """The formats of those that are quantised, and all their arrays, as matrices."""
    formats: dict[str, Format] = {}
    arrays: dict[str, Array] = {}
    for name, operand in (("a", a), ("b", b)):
        if isinstance(operand, Quantised):
            formats[name], parts = operand_parts(name, operand)
            for part, array in parts.items():
                arrays[name if part == "codes" else f"{name}.{part}"] = as_array(part, array)
        else:
            arrays[name] = (
                np.expand_dims(operand, int(name == "b")) if operand.ndim == 1 else operand
            )
    return formats, arrays


def check_activation(activation: object, compute: DType) -> None:
    allowed = {"i": ACTIVATIONS[:1], "c": ()}.get(compute.kind, ACTIVATIONS)
    if activation is not None and (
        not isinstance(activation, str) or activation not in ACTIVATIONS
    ):
        raise Error(f"unknown activation {activation!r}; choose from {', '.join(ACTIVATIONS)}")
    if activation is not None and activation not in allowed:
        raise Error(f"{activation} is not defined on {compute}")


def _scalar(name: str, value: Any, compute: DType) -> Scalar:
    if isinstance(value, np.ndarray):
        allowed = dict.fromkeys([compute.name, *["float32", "float64"] * (compute.kind == "f")])
        if value.size != 1 or value.dtype not in map(np.dtype, allowed):
            raise Error(
                f"{name} in memory must be one element of {' or '.join(allowed)}, "
                f"not {value.size} of {value.dtype}"
            )
        require_aligned(name, value)
        return plain(value).reshape(1)
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Complex):
        raise Error(f"{name} must be a number, not {type(value).__name__}")
    try:
        number = complex(number)
    except OverflowError:
        raise Error(f"{name} is too large for {compute}") from None
    if compute.kind != "c" and number.imag != 0:
        raise Error(f"{name} must be real for a sum in {compute}, not {value}")
    if compute.kind == "i" and not (-(2**31) <= number.real < 2**31 and number.real % 1 == 0):
        raise Error(f"{name} must be a whole number that fits {compute}, not {value}")
    return number if compute.kind == "c" else number.real


def _product_shape(
    a: Array | Quantised, b: Array | Quantised
) -> tuple[tuple[int, ...], int, int, int]:
    problem = f"cannot multiply a of the shape {a.shape} by b of the shape {b.shape}"
    if not a.ndim or not b.ndim:
        raise Error(f"{problem}: each needs at least one axis")
    m, k = (1, *a.shape)[-2:]
    rows, n = b.shape[-2:] if b.ndim > 1 else (b.shape[0], 1)
    if k != rows:
        raise Error(f"{problem}: K is {k} in a but {rows} in b")
    if max(m, n, k) > MAX_SIZE:
        raise Error(f"{problem}: M, N and K must each be below 2^31")
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n, k
    except ValueError:
        raise Error(f"{problem}: their batch axes do not broadcast") from None


def _repeated(array: Array, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(array, shape, subok=True)


def _broadcast_c(c: Array, shape: tuple[int, ...]) -> Array:
    try:
        return _repeated(c, shape)
    except ValueError:
        raise Error(f"c has the shape {c.shape}, which does not broadcast to {shape}") from None


def _with_fewest_axes(views: dict[str, Array], may_join_m: bool) -> dict[str, Array]:
    """Merge the batch axes that every array steps through as one. A batch that shares one B joins
    M, where its rows can fill tiles together."""
    rank, of_b = views["d"].ndim, [name for name in views if name.partition(".")[0] == "b"]
    shapes = {name: list(view.shape) for name, view in views.items()}
    strides = {name: list(view.strides) for name, view in views.items()}
    for axis in reversed(range(rank - 2)):
        size, inner = shapes["d"][axis : axis + 2]
        joins_m = len(shapes["d"]) == axis + 3
        stepping = [name for name in views if not (joins_m and name in of_b)]
        is_even = inner == 1 or all(
            strides[x][axis] == inner * strides[x][axis + 1] for x in stepping
        )
        can_merge = (
            is_even
            and size * inner <= MAX_SIZE
            and (not joins_m or (may_join_m and not any(strides[x][axis] for x in of_b)))
        )
        if size != 1 and not can_merge:
            continue
        for name in views:
            stride = strides[name].pop(axis)
            del shapes[name][axis]
            if name in stepping and size != 1:
                shapes[name][axis] *= size
                strides[name][axis] = stride if inner == 1 else strides[name][axis]
    return {name: strided(view, shapes[name], strides[name]) for name, view in views.items()}


def _check_out(operands: Operands) -> None:
    d = operands.d
    require_aligned("out", d)
    if not d.flags.writeable:
        raise Error("out is read-only")
    if overlaps_itself(d):
        raise Error(f"out overlaps itself: its shape is {d.shape} and its strides are {d.strides}")
    for name, array in operands.inputs().items():
        if overlaps(d, array) and not (name == "c" and _is_same_view(array, d)):
            hint = "; it may be c itself, but no other view of it" if name == "c" else ""
            raise Error(f"out overlaps {name}{hint}")


def _is_same_view(c: Array, d: Array) -> bool:
    steps = zip(c.strides, d.strides, d.shape, strict=True)
    is_in_step = all(first == second or size == 1 for first, second, size in steps)
    return is_in_step and (address_of(c), c.itemsize) == (address_of(d), d.itemsize)
