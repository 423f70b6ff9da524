"""What a row of the table of formats says, and what follows from it.

A tensor is `[..., rows, K]`, and is stored as a few arrays, its *parts*. Its values are

    (codes * unit - zero_points) * scales * any further levels of scales + offsets

For example, `mx_e2m1` at `[96, 200]` has `codes` of 96 x 100 bytes and 96 x 7 `scales`. Codes,
scales and offsets may also be bit fields of one part, as in GGUF's blocks.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from mxir.dialects.elements import E8M0, Element
from mxir.dialects.fields import Field
from mxir.dialects.hardware.instructions import MX_BLOCK
from mxir.formats.packing import Order

Size = TypeVar("Size", int, str)
"""A number, or an expression in the language of a launch description."""


def _implied(default: Any = dataclasses.MISSING) -> Any:
    """A field that follows from the others, and so stays out of the keys that a call computes."""
    return dataclasses.field(default=default, repr=False, compare=False)


@dataclass(frozen=True)
class Scales:
    """One level of scales, or of offsets: `(stored - zero_point) * unit`."""

    part: str
    element: Element | None  # `None`: whichever of f16, bf16 and f32 the tensor was given
    block: int | None  # how many codes along K share a scale; `None` for a whole row
    rows: int = 1  # how many rows share it
    # Where it lies in the part's bytes. Without a field, it is the part.
    field: Field | None = dataclasses.field(default=None, repr=False, compare=False)
    zero_point: int = _implied(0)
    unit: float = _implied(1)
    is_exponent: bool = _implied(False)  # then it stands for that power of two


@dataclass(frozen=True)
class Format:
    """A row of the table. A tensor has a copy, with the choices that its arguments made."""

    name: str  # as a state dict records it
    code: Element  # unsigned codes are integers less a zero point; others stand for themselves
    scales: tuple[Scales, ...]  # from the shortest blocks to whole rows
    tensor: str = _implied()  # its class, as "module:name" in this package
    quantiser_names: tuple[str, ...] = _implied(())
    unit: float = 1  # what a code of 1 stands for
    zero_point: int | None = None  # of a tensor that has no part "zero_points"
    pads_last_block: bool = False  # else the codes of a row end with the byte that holds the last
    # Along which axis codes of under 8 bits are packed, lowest bits first. Else each has a byte.
    packed_along: Literal["k", "rows"] | None = None
    order: Order = dataclasses.field(default_factory=Order)
    narrowed: Element | None = None  # what f32 activations may be rounded to
    # Where the codes lie in the bytes of their part, unless they are packed in order.
    code_field: Field | None = dataclasses.field(default=None, repr=False, compare=False)
    table: tuple[float, ...] = _implied(())  # what each unsigned code stands for, if not itself
    offsets: tuple[Scales, ...] = _implied(
        ()
    )  # the product of these levels; only without zero points

    @property
    def block(self) -> int:
        """0 if only whole rows have scales."""
        return self.scales[0].block or 0

    @property
    def block_rows(self) -> int:
        return self.scales[0].rows

    @property
    def is_scaled(self) -> bool:
        """Whether it is a `ScaledTensor`, whose codes are an ordinary array of fp8 or int8."""
        return self.name.startswith("scaled_")

    @property
    def records(self) -> dict[str, tuple[int, int]]:
        """The parts that hold bit fields: the bytes of a record, and the K that it covers."""
        fields = [(x.part, x.field, x.block or 0) for x in (*self.scales, *self.offsets)]
        fields.append(("codes", self.code_field, 1))
        return {part: (x.record, x.count * block) for part, x, block in fields if x}

    def with_block(self, block: int) -> Format:
        return replace(self, scales=(replace(self.scales[0], block=block), *self.scales[1:]))

    @property
    def row_scales(self) -> tuple[str, ...]:
        """The parts that are constant along K, and so can multiply the accumulator."""
        return tuple(level.part for level in self.scales if level.block is None)

    @property
    def has_mx_scales(self) -> bool:
        """Whether a scaled matrix instruction could take its codes and scales as they are."""
        return self.scales[0].element == E8M0 and self.block == MX_BLOCK

    @property
    def rounds_weights(self) -> bool:
        """Whether a code times its block's scale may need more than a 16-bit float's precision."""
        return bool(self.records) or (self.scales[0].element is None and self.block > 0)

    def part_shape(self, part: str, dtype: Any, rows: Size, k: Size) -> tuple[Size, Size]:
        """The last two axes of a part that is stored as `dtype`, by rows.

        Sizes are numbers, or expressions such as "n" and "k". Packed codes count in bytes.
        """
        if part == "g_idx":
            return rows, k
        if part in self.row_scales:
            return rows, type(k)(1)
        if part in self.records:
            return rows, _times_ratio(k, *self.records[part])
        if self.is_scaled:
            down, across = (1, 1) if part == "codes" else (self.block_rows, self.block)
            return _times_ratio(rows, 1, down), _times_ratio(k, 1, across)
        blocks, bits = _times_ratio(k, 1, self.block), self.code.bits
        if part != "codes":
            is_packed = part == "zero_points" and dtype == "uint8"
            return rows, _times_ratio(blocks, bits, 8) if is_packed else blocks
        if self.pads_last_block:
            return rows, _times_ratio(blocks, self.block * bits, 8)
        if self.packed_along == "rows":
            return _times_ratio(rows, bits, 8), k
        return rows, _times_ratio(k, bits, 8) if self.packed_along else k

    @property
    def identifier(self) -> str:
        """Its word in the names of an export's C functions."""
        return f"mx{self.code.name.lower()}" if self.has_mx_scales else self.name

    def manifest_fields(self) -> dict[str, Any]:
        """With the types of its parts, these tell it from every other format in an export."""
        fields: dict[str, Any] = {
            "code": self.code.dtype,
            "block": self.block,
            "packed_along": self.packed_along,
            "interleaved": self.order.is_interleaved,
            "narrowed": self.narrowed and self.narrowed.dtype,
        }
        if self.records:
            fields |= {"name": self.name, "order": self.order.label}
        return fields | ({"block_rows": self.block_rows} if self.is_scaled else {})

    @property
    def blocks_text(self) -> str:
        rows = f"{self.block_rows}x" if self.is_scaled else ""
        name = f" of {self.name.upper()}" if self.records else ""
        return f"in blocks of {rows}{self.block}{name}" if self.block else "scaled by row"

    def __str__(self) -> str:
        details = self.order.label, f"narrowing to {self.narrowed}" if self.narrowed else ""
        codes = f"{self.code} codes {self.blocks_text}"
        if self.records:  # the type of their codes would say little
            codes = f"{self.name.upper()} with a scale for each {self.block}"
        return ", ".join([codes, *filter(None, details)])


def _times_ratio(size: Size, numerator: int, denominator: int) -> Size:
    """Rounded up."""
    if isinstance(size, int):
        return -(-size * numerator // denominator)
    common = math.gcd(numerator, denominator)
    product = size if numerator == common else f"{size} * {numerator // common}"
    return product if denominator == common else f"ceil_div({product}, {denominator // common})"
