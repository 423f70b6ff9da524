"""The arguments of the three ops, checked and named. No element is read but the host's indices."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mxir.devices.arguments import overlaps, overlaps_itself, require_aligned
from mxir.devices.memory import GpuView, plain
from mxir.dialects.elements import Element, element_named
from mxir.dialects.errors import Error
from mxir.dialects.types import MAX_SIZE
from mxir.formats.format import Format
from mxir.formats.parts import as_array
from mxir.formats.quantised import Quantised, operand_parts
from mxir.ops.gemm.operands import ACTIVATIONS, Array, check_activation
from mxir.ops.gemm.precision import DType, choose_types, dtype_named
from mxir.runtime.launches import Json, Values

GPT_OSS = "gpt_oss"
GPT_OSS_SLOPE = 1.702  # of the sigmoid in that activation
GATES = (*ACTIVATIONS, GPT_OSS)

_GPT_OSS_LIMIT = 7.0
_FLOATS = ("float16", "bfloat16", "float32")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))

Allocate = Callable[[tuple[int, ...], DType], Array]


@dataclass(frozen=True)
class Options:
    """The op, and those of its arguments that a plan fixes."""

    op: str
    activation: str | None = None
    limit: float | None = None
    interleaved: bool = False
    out_dtype: Any = None


@dataclass(eq=False)
class Operands:
    """An operand such as "gate" has the arrays "gate", "gate.scales", "gate.bias" and so on.

    `x` is `m` x `k`. Each of the `groups` matrices that multiply it is `k` x `n`.
    """

    options: Options
    arrays: dict[str, Array] = field(default_factory=dict)
    formats: dict[str, Format] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def parts(self, operand: str) -> dict[str, Array]:
        """By what follows the operand's name."""
        own = (name for name in self.arrays if name.partition(".")[0] == operand)
        return {name.removeprefix(operand): self.arrays[name] for name in own}

    def element(self, name: str) -> Element:
        """As a kernel takes that array. Of the unsigned types, the dialect has only bytes."""
        dtype = self.arrays[name].dtype
        return element_named(dtype.name.removeprefix("u") if dtype.itemsize > 1 else dtype.name)

    @property
    def kind(self) -> Json:
        """All but the sizes and layouts. A plan has one, and so has an entry of an export."""
        return {
            "op": self.options.op,
            "activation": self.options.activation,
            "limit": self.options.limit,
            "types": {name.replace(".", "_"): x.dtype.name for name, x in self.arrays.items()},
            "formats": {name: x.manifest_fields() for name, x in self.formats.items()},
        }

    @property
    def values(self) -> Values | None:
        """`None` if there is nothing to compute."""
        arrays = {name.replace(".", "_"): x for name, x in self.arrays.items()}
        unread = ["out"] * self.sizes.get("clears", 1)
        return Values(self.sizes, arrays, {}, unread) if arrays["out"].size else None

    def require_valid_indices(self) -> None:
        """Those on a GPU are left to the kernels, which touch no memory outside their arrays."""
        ends, experts = (self.arrays.get(name) for name in ("ends", "experts"))
        if ends is not None and not isinstance(ends, GpuView):
            is_wrong = (np.diff(ends.astype(np.int64), prepend=0) < 0) | (ends > self.sizes["m"])
            for place in np.flatnonzero(is_wrong)[:1]:
                raise Error(
                    f"ends must not decrease, and must lie between 0 and the {self.sizes['m']} "
                    f"rows of x, but ends[{place}] is {ends[place]}"
                )
        if experts is not None and not isinstance(experts, GpuView):
            for token, place in np.argwhere(experts >= self.sizes["groups"])[:1]:
                raise Error(
                    f"experts[{token}, {place}] is {experts[token, place]}, "
                    f"but there are only {self.sizes['groups']} experts"
                )


def of_grouped_gemm(
    options: Options, allocate: Allocate, x: Any, w: Any, ends: Any, bias: Any, out: Any
) -> Operands:
    operands = Operands(options)
    m, k = _add_x(operands, x)
    groups, _, n = _add_weights(operands, "w", w, ("E", k, "N"))
    _add(operands, "w.bias", bias, (groups, n), label="bias")
    _add(operands, "ends", ends, (groups,), ("int32",))
    out_dtype = out.dtype if isinstance(out, np.ndarray) else options.out_dtype
    compute, dtype = types_of(operands, "w", out_dtype)
    if compute.kind == "c":
        raise Error("a grouped GEMM takes no complex numbers")
    if options.out_dtype is not None:
        dtype_named(options.out_dtype)
    check_activation(options.activation, compute)
    operands.sizes |= {"groups": groups, "m": m, "n": n, "k": k, "clears": int(out is None)}
    return _with_out(operands, out, allocate, (m, n), dtype)


def of_gated_gemm(
    options: Options,
    allocate: Allocate,
    x: Any,
    gate: Any,
    up: Any,
    gate_bias: Any,
    up_bias: Any,
    out: Any,
) -> Operands:
    operands = Operands(_gating(options))
    m, k = _add_x(operands, x, _FLOATS)
    _, n = _add_gated(operands, gate, up, gate_bias, up_bias, (k, "H"))
    operands.sizes |= {"m": m, "n": n, "k": k}
    return _with_out(operands, out, allocate, (m, n), operands.arrays["x"].dtype)


def of_moe(
    options: Options,
    allocate: Allocate,
    x: Any,
    gate: Any,
    up: Any,
    down: Any,
    experts: Any,
    weights: Any,
    gate_bias: Any,
    up_bias: Any,
    down_bias: Any,
    out: Any,
) -> Operands:
    operands = Operands(_gating(options))
    m, k = _add_x(operands, x, _FLOATS)
    groups, _, n = _add_gated(operands, gate, up, gate_bias, up_bias, ("E", k, "H"))
    _add_weights(operands, "down", down, (groups, n, k))
    _add(operands, "down.bias", down_bias, (groups, k))
    types_of(operands, "down", None)
    _, top = _add(operands, "experts", experts, (m, "top"), _INTEGERS)
    _add(operands, "weights", weights, (m, top), (*_FLOATS, "float64"))
    if operands.arrays["experts"].dtype == np.uint16 and groups > 2**15:
        raise Error(f"experts must be wider than uint16, with {groups} of them")
    if m * top > MAX_SIZE // 2:
        raise Error(f"{m} tokens with {top} experts each are past the limit of 2^30 pairs")
    operands.sizes |= {"groups": groups, "m": m, "n": n, "k": k, "top": top}
    return _with_out(operands, out, allocate, (m, k), operands.arrays["x"].dtype)


def types_of(operands: Operands, weights: str, result: Any) -> tuple[DType, DType]:
    """Of the accumulator and the result, as `mxir.gemm` has them."""
    a, b = (operands.formats.get(name, operands.arrays[name].dtype) for name in ("x", weights))
    bias = operands.arrays.get(f"{weights}.bias")
    try:
        return choose_types(a, b, None, None if bias is None else bias.dtype, result, None)
    except Error as error:
        raise Error(f"in the product a @ b of x and {weights}: {error}") from None


def _gating(options: Options) -> Options:
    activation, limit = options.activation, options.limit
    if not isinstance(activation, str) or activation not in GATES:
        raise Error(f"unknown activation {activation!r}; choose from {', '.join(GATES)}")
    if limit is None and activation == GPT_OSS:
        limit = _GPT_OSS_LIMIT
    if limit is not None and not (isinstance(limit, numbers.Real) and float(limit) > 0):
        raise Error(f"limit must be a positive number, not {limit!r}")
    limit = None if limit is None or limit == math.inf else float(limit)
    return Options(options.op, activation, limit, options.interleaved)


Shape = tuple[int | str, ...]
"""A name stands for any length."""


def _require_shape(label: str, shape: tuple[int, ...], wanted: Shape) -> tuple[int, ...]:
    pairs = zip(shape, wanted, strict=False)
    if len(shape) != len(wanted) or any(x != y for x, y in pairs if not isinstance(y, str)):
        raise Error(f"{label} must have the shape [{', '.join(map(str, wanted))}], not {[*shape]}")
    if max(shape) > MAX_SIZE:
        raise Error(f"{label} has the shape {[*shape]}, but each axis must be below 2^31")
    return shape


def _add(
    operands: Operands,
    name: str,
    given: Any,
    shape: Shape,
    dtypes: tuple[str, ...] = (),
    label: str = "",
) -> tuple[int, ...]:
    """Only a bias may be `None`."""
    label = label or name.replace(".", "_")
    if given is None and name.endswith(".bias"):
        return ()
    if isinstance(given, Quantised):
        raise Error(f"{label} must be an array, not a quantised tensor")
    array = operands.arrays[name] = as_array(label, given)
    if dtypes and array.dtype not in map(np.dtype, dtypes):
        choices = f"one of {', '.join(dtypes)}" if dtypes[1:] else dtypes[0]
        raise Error(f"{label} must be {choices}, not {array.dtype}")
    return _require_shape(label, array.shape, shape)


def _add_quantised(operands: Operands, name: str, tensor: Quantised, side: str) -> None:
    try:
        operands.formats[name], parts = operand_parts(side, tensor)
    except Error as error:
        raise Error(str(error).replace(f" of {side} ", f" of {name} ")) from None
    for part, array in parts.items():
        repeated = np.broadcast_to(array, (*tensor.shape[:-2], *array.shape[-2:]), subok=True)
        operands.arrays[name if part == "codes" else f"{name}.{part}"] = as_array(part, repeated)


def _add_x(operands: Operands, x: Any, dtypes: tuple[str, ...] = ()) -> tuple[int, ...]:
    if dtypes or not isinstance(x, Quantised):
        return _add(operands, "x", x, ("T", "K"), dtypes)
    _add_quantised(operands, "x", x, "a")
    if _rows_together(operands.formats["x"]) > 1 or "x.permutation" in operands.arrays:
        raise Error("a quantised x needs rows that share nothing, and K in its own order")
    return _require_shape("x", x.shape, ("T", "K"))


def _add_weights(operands: Operands, name: str, given: Any, shape: Shape) -> tuple[int, ...]:
    if not isinstance(given, Quantised):
        return _add(operands, name, given, shape)
    _add_quantised(operands, name, given, "b")
    return _require_shape(name, given.shape, shape)


def _rows_together(format_: Format) -> int:
    """How many of its rows share scales or bytes."""
    return format_.code.per_bytes[0] if format_.packed_along == "rows" else format_.block_rows


def _add_gated(
    operands: Operands, gate: Any, up: Any, gate_bias: Any, up_bias: Any, wanted: Shape
) -> tuple[int, ...]:
    """Gives the shape of each of the two."""
    shape = _add_weights(operands, "gate", gate, wanted)
    _add(operands, "gate.bias", gate_bias, (*shape[:-2], shape[-1]))
    if up is None:
        if up_bias is not None:
            raise Error("without up, gate_bias holds both biases, so up_bias must be None")
        _split_gate(operands, shape[-1])
        shape = (*shape[:-1], shape[-1] // 2)
    elif operands.options.interleaved:
        raise Error("interleaved says how gate holds the columns of up too, so up must be None")
    else:
        _add_weights(operands, "up", up, shape)
        _add(operands, "up.bias", up_bias, (*shape[:-2], shape[-1]))
    for name in ("gate", "up"):
        types_of(operands, name, None)
    return shape


def _split_gate(operands: Operands, columns: int) -> None:
    """Into views of its two halves, or of its even and its odd columns."""
    format_, is_interleaved = operands.formats.get("gate"), operands.options.interleaved
    together = _rows_together(format_) if format_ else 1
    if columns % 2:
        raise Error(f"without up, gate holds the columns of both, so not {columns} of them")
    if together > 1 and (is_interleaved or columns // 2 % together):
        raise Error(
            f"gate cannot be split, since {together} of its columns share their scales or bytes; "
            "pass gate and up apart"
        )
    for part, array in operands.parts("gate").items():
        half = array.shape[-1] // 2
        halves = (np.s_[::2], np.s_[1::2]) if is_interleaved else (np.s_[:half], np.s_[half:])
        for name, own in zip(("gate", "up"), halves, strict=True):
            operands.arrays[name + part] = array if part == ".permutation" else array[..., own]
    if format_:
        operands.formats["up"] = format_


def _with_out(
    operands: Operands, out: Any, allocate: Allocate, shape: tuple[int, ...], dtype: DType
) -> Operands:
    if out is None:
        operands.arrays["out"] = plain(allocate(shape, dtype))
        return operands
    if not isinstance(out, np.ndarray):
        raise Error(f"out must be a NumPy array or one with DLPack, not {type(out).__name__}")
    _require_shape("out", out.shape, shape)
    if out.dtype != dtype:
        raise Error(f"out must be {dtype}, like x, not {out.dtype}")
    require_aligned("out", out)
    if not out.flags.writeable:
        raise Error("out is read-only")
    if overlaps_itself(out):
        raise Error(f"out overlaps itself: its shape is {out.shape} and its strides {out.strides}")
    for name, array in operands.arrays.items():
        if overlaps(out, array):
            raise Error(f"out overlaps {name}")
    operands.arrays["out"] = plain(out)
    return operands
