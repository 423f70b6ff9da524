"""The tensors that make up one quantised layer of a safetensors checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import Stored
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.packing import Array
from mxir.formats.quantised import Quantised

FLOATS = ("float16", "bfloat16", "float32")
FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")

Shape = Sequence[int | None]
"""`None` stands for any size."""


@dataclass(frozen=True)
class Layer:
    """Its parts go by the ends of their names, such as ".qweight"."""

    stem: str
    parts: Mapping[str, Stored]
    is_outline: bool  # the values of its codes are not wanted

    def name_of(self, part: str) -> str:
        return (self.stem + part).removeprefix(".")

    def stored(self, part: str) -> Stored:
        if part not in self.parts:
            raise Error(f"its part {self.name_of(part)} is missing")
        return self.parts[part]

    def read(self, part: str, types: str | Sequence[str], shape: Shape | None = None) -> Array:
        stored, types = self.stored(part), [types] if isinstance(types, str) else types
        if stored.type not in types:
            raise Error(f"{self.name_of(part)} is {stored.type}, and must be {' or '.join(types)}")
        if shape is not None and not _fits(stored.shape, shape):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise Error(
                f"{self.name_of(part)} has the shape {stored.shape}, but the configuration and "
                f"the other parts call for ({wanted})"
            )
        return stored.read()

    def scalar(self, part: str, types: str | Sequence[str]) -> Array:
        """Libraries store one number as `()`, `(1,)` or `(1, 1)`."""
        return self.read(part, types, (1,) * len(self.stored(part).shape)).reshape(1)

    def column(self, part: str, types: str | Sequence[str], rows: int) -> Array:
        shape = (rows,) if len(self.stored(part).shape) == 1 else (rows, 1)
        return self.read(part, types, shape).reshape(rows, 1)

    def rearranged(self, shape: tuple[int, ...], rearrange: Callable[[], Array]) -> Array:
        """Bytes of codes that cannot be used in place."""
        return np.zeros(shape, np.uint8) if self.is_outline else rearrange()


@dataclass(frozen=True)
class Scheme:
    """How one library stores a layer."""

    parts: tuple[str, ...]  # any of these marks a layer; ".weight" also belongs to it
    read: Callable[[Layer, Settings], Quantised]
    ending: str = ".weight"  # of the name that the whole tensor gets


def _fits(shape: Sequence[int], wanted: Shape) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(b is None or a == b for a, b in pairs)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
