"""How codes lie in bytes, and the orders in which a tensor may store them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CHUNK_DWORDS = 1 << 16
_SECOND_QUARTERS = {2: 0x0C0C0C0C, 4: 0x00F000F0, 8: 0x0000FF00}  # masks, by a quarter's bits


def unpack(packed: Array, bits: int, count: int) -> Array:
    """The first `count` numbers along the last axis, as uint8."""
    if bits == 8:
        return packed[..., :count]
    stream = np.unpackbits(packed, axis=-1, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(*packed.shape[:-1], count, bits), -1, "little")[..., 0]


def pack(numbers: Array, bits: int) -> Array:
    stream = np.unpackbits(
        numbers.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little"
    )
    return np.packbits(stream.reshape(*numbers.shape[:-1], numbers.shape[-1] * bits), -1, "little")


@dataclass(frozen=True)
class Order:
    """The order of a tensor's codes and scales in memory. This one is that of checkpoints.

    `arrange` and `restore` map a tensor's parts, by name and by rows, to and from the order.
    """

    label: ClassVar[str] = ""  # names the order in messages and in tuning files
    is_interleaved: ClassVar[bool] = False  # the attribute of `mx.dequantize`

    def arrange(self, parts: Mapping[str, Array], bits: int) -> dict[str, Array]:
        return dict(parts)

    def restore(self, parts: Mapping[str, Array], bits: int) -> dict[str, Array]:
        return dict(parts)


@dataclass(frozen=True)
class Interleaved(Order):
    """Each dword holds its even codes first, so that one mask extracts two neighbours."""

    label = "repacked"
    is_interleaved = True

    def arrange(self, parts: Mapping[str, Array], bits: int) -> dict[str, Array]:
        codes = np.array(parts["codes"], order="C")
        dwords = codes.reshape(-1).view("<u4")
        for start in range(0, len(dwords), _CHUNK_DWORDS):
            chunk = dwords[start : start + _CHUNK_DWORDS]
            # Exchange the middle two of every four codes, then of every four pairs, and so on.
            for width, mask in _SECOND_QUARTERS.items():
                if width >= bits:
                    change = (chunk ^ chunk >> width) & mask
                    chunk ^= change | change << width
        return {**parts, "codes": codes}

    def restore(self, parts: Mapping[str, Array], bits: int) -> dict[str, Array]:
        *rows, length = parts["codes"].shape
        count = length * 8 // bits
        halves = unpack(parts["codes"], bits, count).reshape(*rows, length // 4, 2, 16 // bits)
        return {**parts, "codes": pack(halves.mT.reshape(*rows, count), bits)}


@dataclass(frozen=True)
class Planar(Order):
    """That of planar.py, for codes of two planes. The format's own fields describe it."""

    label = "repacked"
