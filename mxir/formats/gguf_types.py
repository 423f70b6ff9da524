"""GGUF's types of blocks, as rows of the table of formats.

Each gives the members of its C structure with their bytes, and then where the bits of its codes
and scales lie in those. `bits(4, "qs", (16, 8), (2, 4))` reads: 4 bits of each element are in `qs`,
where 16 elements follow each other at 8 bits, and that pattern comes twice, 4 bits apart.
"""

from __future__ import annotations

import itertools
from typing import Any

from mxir.dialects.elements import F16, U8
from mxir.dialects.fields import Field, Plane
from mxir.dialects.layouts.layout import log2
from mxir.formats.format import Format, Scales

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Twice e2m1, beside half of the scale: f32 then holds the scale even of the exponent 255.
_DOUBLED_E2M1 = tuple(sign * x for sign in (1, -1) for x in (0, 1, 2, 3, 4, 6, 8, 12))

_NIBBLES_OF_32 = (16, 8), (2, 4)
_NIBBLES_OF_64 = (32, 8), (2, 4), (4, 256)
_PAIRS_OF_128 = (32, 8), (4, 2), (2, 256)
_BITS_OF_256 = (32, 8), (8, 1)


class _Block:
    def __init__(self, weights: int, **members: int) -> None:
        self._weights, self._bytes = weights, sum(members.values())
        starts = itertools.accumulate(members.values(), initial=0)
        self._starts = dict(zip(members, starts, strict=False))

    def bits(self, count: int, member: str, *runs: tuple[int, int], at: int = 0) -> Plane:
        strides = tuple(step << bit for length, step in runs for bit in range(log2(length)))
        return Plane(count, 8 * self._starts[member] + at, strides)

    def half(self, member: str, unit: float = 1) -> Scales:
        field = Field(self._bytes, (self.bits(16, member),))
        return Scales("codes", F16, self._weights, field=field, unit=unit)

    def integers(self, *planes: Plane, flip: int = 0, **options: Any) -> Scales:
        field = Field(self._bytes, planes, flip)
        return Scales("codes", U8, self._weights // field.count, field=field, **options)

    def row(
        self, name: str, codes: list[Plane], *scales: Scales, flip: int = 0, **options: Any
    ) -> Format:
        field = Field(self._bytes, tuple(codes), flip)
        assert field.count == self._weights
        return Format(name, U8, scales, "gguf:GgufTensor", code_field=field, **options)


def _of_32_weights(name: str, members: dict[str, int], **options: Any) -> Format:
    block = _Block(32, **members)
    codes = [block.bits(4, "qs", *_NIBBLES_OF_32)]
    if "qh" in members:
        codes.append(block.bits(1, "qh", (32, 1)))
    offsets = (block.half("m"),) if "m" in members else ()
    return block.row(name, codes, block.half("d"), offsets=offsets, **options)


def _q8_0() -> Format:
    block = _Block(32, d=2, qs=32)
    codes = [block.bits(8, "qs", (32, 8))]
    return block.row("q8_0", codes, block.half("d"), flip=0x80, zero_point=128)


def _mxfp4() -> Format:
    block = _Block(32, e=1, qs=16)
    scales = block.integers(block.bits(8, "e"), zero_point=128, is_exponent=True)
    codes = [block.bits(4, "qs", *_NIBBLES_OF_32)]
    return block.row("gguf_mxfp4", codes, scales, table=_DOUBLED_E2M1)


def _q2_k() -> Format:
    block = _Block(256, scales=16, qs=64, d=2, dmin=2)
    scales, mins = (block.integers(block.bits(4, "scales", (16, 8), at=at)) for at in (0, 4))
    codes, offsets = [block.bits(2, "qs", *_PAIRS_OF_128)], (mins, block.half("dmin", unit=-1))
    return block.row("q2_k", codes, scales, block.half("d"), offsets=offsets)


def _q3_k() -> Format:
    block = _Block(256, hmask=32, qs=64, scales=12, d=2)
    codes = [block.bits(2, "qs", *_PAIRS_OF_128), block.bits(1, "hmask", *_BITS_OF_256)]
    scales = block.integers(
        block.bits(4, "scales", (8, 8), (2, 4)),
        block.bits(2, "scales", (4, 8), (4, 2), at=64),
        zero_point=32,
    )
    return block.row("q3_k", codes, scales, block.half("d"), zero_point=4)


def _with_6_bit_mins(name: str, **code_members: int) -> Format:
    """The first four scales and mins are the low 6 bits of a byte each. The other four have their
    low bits in the last four bytes, and their high bits in what those bytes leave."""
    block = _Block(256, d=2, dmin=2, scales=12, **code_members)
    codes = [block.bits(4, "qs", *_NIBBLES_OF_64)]
    if "qh" in code_members:
        codes.append(block.bits(1, "qh", *_BITS_OF_256))
    scales = block.integers(
        block.bits(4, "scales", (4, 8), (2, 64)), block.bits(2, "scales", (4, 8), (2, 2), at=4)
    )
    mins = block.integers(
        block.bits(4, "scales", (4, 8), (2, 36), at=32),
        block.bits(2, "scales", (4, 8), (2, 2), at=36),
    )
    offsets = mins, block.half("dmin", unit=-1)
    return block.row(name, codes, scales, block.half("d"), offsets=offsets)


def _q6_k() -> Format:
    block = _Block(256, ql=128, qh=64, scales=16, d=2)
    codes = [block.bits(4, "ql", (64, 8), (2, 4), (2, 512)), block.bits(2, "qh", *_PAIRS_OF_128)]
    scales = block.integers(block.bits(8, "scales", (16, 8)), flip=0x80, zero_point=128)
    return block.row("q6_k", codes, scales, block.half("d"), zero_point=32)


def _iq4_xs() -> Format:
    block = _Block(256, d=2, sh=2, sl=4, qs=128)
    codes = [block.bits(4, "qs", *_NIBBLES_OF_32, (8, 128))]
    scales = block.integers(block.bits(4, "sl", (8, 4)), block.bits(2, "sh", (8, 2)), zero_point=32)
    return block.row("iq4_xs", codes, scales, block.half("d"), table=_IQ4)


GGUF_TYPES = {
    row.name.removeprefix("gguf_").upper(): row
    for row in (
        _of_32_weights("q4_0", {"d": 2, "qs": 16}, zero_point=8),
        _of_32_weights("q4_1", {"d": 2, "m": 2, "qs": 16}),
        _of_32_weights("q5_0", {"d": 2, "qh": 4, "qs": 16}, zero_point=16),
        _of_32_weights("q5_1", {"d": 2, "m": 2, "qh": 4, "qs": 16}),
        _q8_0(),
        _q2_k(),
        _q3_k(),
        _with_6_bit_mins("q4_k", qs=128),
        _with_6_bit_mins("q5_k", qh=32, qs=128),
        _q6_k(),
        _of_32_weights("iq4_nl", {"d": 2, "qs": 16}, table=_IQ4),
        _iq4_xs(),
        _mxfp4(),
    )
}
"""By the names that GGUF gives them."""
