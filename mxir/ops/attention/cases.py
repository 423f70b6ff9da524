"""An attention that a user has named, to be checked, tuned or exported without its data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mxir.devices.pages import affordable_bytes
from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error
from mxir.dialects.types import MAX_SIZE
from mxir.ops.attention.operands import Operands, Options, gather_operands
from mxir.runtime.launches import Array

MASKS = ("padding", "bool", "float")
"""Booleans for each key of a sequence; for each query too; or numbers for each head as well."""

_PERIOD = 1_000_003  # of random data. It is prime, so rows differ.
_Maker = Callable[[str, tuple[int, ...], np.dtype[Any]], Array]


@dataclass(frozen=True)
class Stated:
    """Sizes, and which arguments there are. The arrays are dense."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    d: int
    dv: int
    dtype: str = "f16"
    causal: bool = False
    window: int | None = None
    softcap: float | None = None
    mask: str | None = None
    sinks: bool = False
    lengths: bool = False
    page_size: int | None = None

    def __str__(self) -> str:
        heads = f"{self.heads}" + f"/{self.kv_heads}" * (self.kv_heads != self.heads)
        size = f"{self.d}" + f"/{self.dv}" * (self.dv != self.d)
        lengths = f"{self.queries}x{self.keys}"
        traits = {
            f"{self.dtype} attention {self.batch} {heads} {lengths} D={size}": True,
            "causal": self.causal,
            f"window {self.window}": self.window,
            f"soft cap {self.softcap}": self.softcap,
            f"{self.mask} mask": self.mask,
            "sinks": self.sinks,
            "lengths": self.lengths,
            f"pages of {self.page_size}": self.page_size,
        }
        return ", ".join(text for text, holds in traits.items() if holds)

    def operands(self, make: _Maker | None = None) -> Operands:
        """By default no memory lies behind them."""
        make, dtype = make or _placeholder, np.dtype(element_named(self.dtype).dtype)
        batch, keys, cache = self.batch, self.keys, (self.batch, self.kv_heads, self.keys)
        rows, indices = (batch, self.heads, self.queries), np.dtype(np.int32)
        layouts: dict[str, Any] = dict.fromkeys(("mask", "sinks", "lengths", "pages"))
        if self.page_size:
            count = -(-keys // self.page_size)
            keys, cache = count * self.page_size, (batch * count, self.kv_heads, self.page_size)
            layouts["pages"] = (batch, count), indices
        if self.mask == "float":
            layouts["mask"] = (*rows, keys), dtype
        elif self.mask:
            queries = 1 if self.mask == "padding" else self.queries
            layouts["mask"] = (batch, 1, queries, keys), np.dtype(bool)
        layouts["sinks"] = ((self.heads,), dtype) if self.sinks else None
        layouts["lengths"] = ((batch,), indices) if self.lengths else None
        shapes = {"q": (*rows, self.d), "k": (*cache, self.d), "v": (*cache, self.dv)}
        layouts |= {name: (shape, dtype) for name, shape in shapes.items()}
        arrays: dict[str, Any] = {
            name: layout and make(name, *layout) for name, layout in layouts.items()
        }
        options = Options(self.causal, None, self.window, self.softcap)
        operands = gather_operands(**arrays, out=None, options=options)
        return replace(operands, out=make("out", operands.out.shape, dtype))

    def random(self, seed: int = 0, arrange: Callable[[Array], Array] = np.asarray) -> Operands:
        """The result is all NaNs. `arrange` may copy each array into another layout."""
        generator, blank = np.random.default_rng(seed), self.operands()
        size = sum(x.nbytes for name, x in blank.arrays().items() if name != "mask")
        size += blank.mask.nbytes if blank.mask is not None and self.mask != "padding" else 0
        if size > affordable_bytes():
            raise Error(f"the operands would take {size >> 30} GiB of the host's memory")

        def values(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
            count = math.prod(shape)
            if name == "out":
                return np.full(shape, np.nan, dtype)
            if name == "pages":
                return generator.permutation(count).astype(dtype).reshape(shape)
            if name == "lengths":
                return np.linspace(self.keys, self.keys // 2, count).astype(dtype)
            pool = generator.standard_normal(min(count, _PERIOD), np.float32)
            return np.resize(pool > -1 if dtype.kind == "b" else pool.astype(dtype), shape)

        return self.operands(lambda *layout: arrange(values(*layout)))

    def case(self, label: str = "", takes_any_lengths: bool = False) -> Case:
        return Case(label or str(self), self.operands(), self, takes_any_lengths)


@dataclass(frozen=True)
class Case:
    label: str
    operands: Operands
    stated: Stated
    takes_any_lengths: bool  # any other batch, queries and keys are as likely as its own


def _placeholder(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if not 0 < min(shape) <= max(shape) <= MAX_SIZE or math.prod(shape) >> 56:
        raise Error(f"{name} would have the shape {shape}, which is past mxir's limits")
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(16, dtype), shape, strides)
