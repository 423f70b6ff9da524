"""The encodings that say how a tile is spread over registers, or laid out in LDS.

Each is the Python form of an attribute: `Wmma(version=2, waves=(2, 2))` is
`#mx.wmma<{version = 2, waves = [2, 2], transposed = false}>`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from mxir.dialects.elements import E8M0, F16, Element
from mxir.dialects.errors import Error
from mxir.dialects.hardware.instructions import (
    GENERATIONS,
    Generation,
    Instruction,
    instructions_of,
)
from mxir.dialects.layouts.layout import (
    Bases,
    Coordinate,
    Layout,
    is_power_of_two,
    log2,
    steps,
    transposition,
)
from mxir.dialects.support.records import Attribute

MAX_ENCODING_FIELD = 1 << 20
MAX_BASES = 32


def require_powers_of_two(field: str, numbers: tuple[int, ...]) -> None:
    if not all(is_power_of_two(n) and n <= MAX_ENCODING_FIELD for n in numbers):
        raise Error(f"{field} must hold powers of two up to 2^20, not {list(numbers)}")


def _require_permutation(order: tuple[int, ...]) -> None:
    if not 1 <= len(order) <= 3 or sorted(order) != list(range(len(order))):
        raise Error(f"order must name each of 1 to 3 axes once, fastest first, not {list(order)}")


@dataclass(frozen=True)
class Blocked(Attribute):
    """Each lane holds a block, lanes hold neighbouring blocks, and so do waves.

    The pattern repeats in further registers until it covers the tile. Registers, lanes and waves
    all count along `order[0]` first.
    """

    mnemonic: ClassVar[str] = "blocked"
    per_lane: tuple[int, ...]
    lanes: tuple[int, ...]
    waves: tuple[int, ...]
    order: tuple[int, ...]

    def check(self) -> None:
        _require_permutation(self.order)
        for field in ("per_lane", "lanes", "waves"):
            require_powers_of_two(field, getattr(self, field))
            if len(getattr(self, field)) != self.rank:
                raise Error(f"{field} must have {self.rank} entries, as order has")

    @property
    def rank(self) -> int:
        return len(self.order)

    def coarsened(self, axis: int, factor: int) -> Blocked:
        """The encoding with one value for each run of `factor` that a lane holds along `axis`."""
        per_lane = list(self.per_lane)
        per_lane[axis] = max(1, per_lane[axis] // factor)
        return replace(self, per_lane=tuple(per_lane))

    def permuted(self, order: Sequence[int]) -> Blocked:
        """For the tile whose axis `i` is this one's axis `order[i]`."""
        per_lane, lanes, waves = (
            tuple(counts[axis] for axis in order)
            for counts in (self.per_lane, self.lanes, self.waves)
        )
        return Blocked(per_lane, lanes, waves, tuple(map(order.index, self.order)))

    def transposed(self) -> Blocked:
        return self.permuted(transposition(self.rank))

    def layout(self, shape: tuple[int, ...], element: Element) -> Layout:
        covered = [1] * self.rank

        def extend(counts: tuple[int, ...]) -> Bases:
            bases: Bases = ()
            for axis in self.order:
                bases += steps(self.rank, axis, covered[axis], covered[axis] * counts[axis])
                covered[axis] *= counts[axis]
            return bases

        block, lanes, waves = extend(self.per_lane), extend(self.lanes), extend(self.waves)
        repeats = extend(tuple(max(1, n // done) for n, done in zip(shape, covered, strict=True)))
        return Layout.fitted(shape, block + repeats, lanes, waves)


@dataclass(frozen=True)
class Matrix(Attribute):
    """A dot's accumulator: each wave holds one instruction's result, and the pattern repeats.

    With `transposed` the instruction gets B and A in exchanged places, so that a lane holds part
    of a row instead of a column.
    """

    version: int
    waves: tuple[int, ...]
    transposed: bool = False
    instr_shape: tuple[int, ...] | None = None

    def check(self) -> None:
        generation = self.generation
        if self.rank not in (2, 3):
            raise Error("waves must have 2 entries, or 3 with a leading batch")
        require_powers_of_two("waves", self.waves)
        shapes = sorted({row.shape for row in instructions_of(generation) if self.holds(row)})
        if self.instr_shape is not None and self.instr_shape not in shapes:
            known = " or ".join(str(list(shape)) for shape in shapes)
            raise Error(
                f"instr_shape must be {known} on version {self.version}, "
                f"not {list(self.instr_shape)}"
            )

    @property
    def rank(self) -> int:
        return len(self.waves)

    @property
    def generation(self) -> Generation:
        known = {x.version: x for x in GENERATIONS if x.kind == self.mnemonic}
        if self.version not in known:
            choices = " or ".join(f"{x.version} ({x.architecture})" for x in known.values())
            raise Error(f"version must be {choices}, not {self.version}")
        return known[self.version]

    def holds(self, instruction: Instruction) -> bool:
        """Whether this is the layout of that instruction's accumulator type."""
        return True

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        """Those whose results lie in this encoding, fastest first. By default they are 16x16."""
        size = self.instr_shape[0] if self.instr_shape else 16
        rows = instructions_of(self.generation)
        return [row for row in rows if row.shape[0] == size and self.holds(row)]

    def operand(self, index: int, k: int, element: Element) -> Layout:
        """The layout of A (`index` 0) or B, by row and K, in the instruction that will multiply a
        tile of this depth and type."""

        def of(row: Instruction) -> tuple[Layout, tuple[Element, ...]]:
            if index != self.transposed:
                return row.b.transposed(), row.b_types
            return row.a, row.a_types

        for row in self.instructions:
            if self.instr_shape in (None, row.shape):
                if k % row.k == 0 and element in of(row)[1]:
                    return of(row)[0]
                if element == E8M0 and row.scales:
                    return row.scales
        # No instruction takes this type, so the tile will be converted: assume the commonest K.
        rows = self.instructions[::-1]
        return of(next((row for row in rows if F16 in row.a_types), rows[0]))[0]

    def layout(self, shape: tuple[int, ...], element: Element) -> Layout:
        result = self.instructions[0].d
        result = result.transposed() if self.transposed else result
        batch = (0,) * (self.rank - 2)
        one_wave = (1,) * (self.rank - 2) + result.shape
        registers = tuple(batch + basis for basis in result.registers)
        waves: Bases = ()
        for axis in reversed(range(self.rank)):
            all_waves = one_wave[axis] * self.waves[axis]
            waves += steps(self.rank, axis, one_wave[axis], all_waves)
            registers += steps(self.rank, axis, all_waves, shape[axis])
        return Layout.fitted(shape, registers, tuple(batch + b for b in result.lanes), waves)


@dataclass(frozen=True)
class Wmma(Matrix):
    mnemonic: ClassVar[str] = "wmma"


@dataclass(frozen=True)
class Mfma(Matrix):
    """An f64 accumulator has a layout of its own, which `sum_bits = 64` selects."""

    mnemonic: ClassVar[str] = "mfma"
    sum_bits: int | None = None

    def check(self) -> None:
        if self.sum_bits not in (None, 32, 64):
            raise Error(f"sum_bits must be 32 or 64, not {self.sum_bits}")
        super().check()

    def holds(self, instruction: Instruction) -> bool:
        return instruction.accumulator.bits == (self.sum_bits or 32)


@dataclass(frozen=True)
class Mma(Matrix):
    mnemonic: ClassVar[str] = "mma"


MatrixEncoding = Wmma | Mfma | Mma


def matrix_encoding(
    generation: Generation, waves: tuple[int, ...], accumulator: Element
) -> MatrixEncoding:
    if generation.kind == Mfma.mnemonic:
        return Mfma(generation.version, waves, sum_bits=64 if accumulator.bits == 64 else None)
    return (Wmma if generation.kind == Wmma.mnemonic else Mma)(generation.version, waves)


@dataclass(frozen=True)
class DotOperand(Attribute):
    """A (`index` 0) or B (`index` 1) of a dot whose result has the encoding `parent`.

    A lane holds runs of `k_width` values along K. That may renumber K against the instruction's
    own order, which is harmless as long as A and B do it alike. Under a blocked parent the dot
    uses vector FMAs, and a lane holds all of K for its rows. A tile of E8M0 holds the scales of
    such an operand, where the chip has instructions that take them.

    With `k_run` the tile has rank 2, and the waves along its parent's batch axis take turns with
    runs of that length along K. Each of them gets a partial sum.
    """

    mnemonic: ClassVar[str] = "dot_operand"
    index: int
    parent: MatrixEncoding | Blocked
    k_width: int | None = None
    k_run: int | None = None

    def check(self) -> None:
        if self.index not in (0, 1):
            raise Error(f"index must be 0 (A) or 1 (B), not {self.index}")
        if self.rank < 2:
            raise Error("parent must have rank 2, or 3 with a leading batch")
        for field in ("k_width", "k_run"):
            if getattr(self, field) is not None:
                require_powers_of_two(field, (getattr(self, field),))

    @property
    def rank(self) -> int:
        return 2 if self.k_run else self.parent.rank

    @property
    def k_parts(self) -> int:
        """Among how many waves K is split."""
        return self.parent.waves[0] if self.parent.rank > self.rank else 1

    @property
    def waves(self) -> tuple[int, ...]:
        return self.parent.waves

    @property
    def k_axis(self) -> int:
        return self.rank - 1 - self.index

    def values_per_instruction(self, k: int, element: Element) -> int:
        """How many of a lane's values one instruction takes, for a tile of this depth and type."""
        if isinstance(self.parent, Blocked):
            return 1
        return self.parent.operand(self.index, min(k, self.k_run or k), element).register_count

    def _layout_in_runs(self, shape: tuple[int, ...], element: Element) -> Layout:
        axis, batch = self.k_axis, (self.k_parts,) * (self.parent.rank - 2)
        run = min(self.k_run or 1, shape[axis])
        one_run = (run, shape[1]) if self.index else (shape[0], run)
        inner = replace(self, k_run=None).layout(batch + one_run, element)

        def folded(bases: Bases) -> Bases:
            return tuple(
                tuple(x + run * sum(b[:-2]) * (dim == axis) for dim, x in enumerate(b[-2:]))
                for b in bases
            )

        registers = folded(inner.registers) + steps(2, axis, run * self.k_parts, shape[axis])
        return Layout.fitted(shape, registers, folded(inner.lanes), folded(inner.waves))

    def layout(self, shape: tuple[int, ...], element: Element) -> Layout:
        if self.k_run:
            return self._layout_in_runs(shape, element)
        rank, k = self.rank, shape[self.k_axis]
        # Rows are spread as in the result; lanes and waves along its other axis hold copies.
        rows = tuple(1 if axis == self.k_axis else size for axis, size in enumerate(shape))
        result = self.parent.layout(rows, element)
        if isinstance(self.parent, Blocked):
            registers = steps(rank, self.k_axis, 1, k) + result.registers
            return Layout(shape, registers, result.lanes, result.waves)

        operand = self.parent.operand(self.index, k, element)
        k_width = self.k_width or 1 << len(operand.registers_along(1))
        k_span = k_width << sum(1 for _, column in operand.lanes if column)
        if self.k_width and k_span > k > 1:
            raise Error(f"k_width = {k_width} needs a depth of {k_span}, but K is {k}")
        row_axis = rank - 2 + self.index

        def placed(bases: Bases, along_k: Iterator[Coordinate]) -> Bases:
            return tuple(
                next(along_k) if column else tuple(row * (x == row_axis) for x in range(rank))
                for row, column in bases
            )

        lanes = placed(operand.lanes, iter(steps(rank, self.k_axis, k_width, k_span)))
        # One instruction's registers come first, then the rest of K, then further rows.
        longest = max(k, operand.shape[1])
        along_k = iter(
            steps(rank, self.k_axis, 1, k_width) + steps(rank, self.k_axis, k_span, longest)
        )
        registers = (*placed(operand.registers, along_k), *along_k)
        repeats = tuple(basis for basis in result.registers if basis not in lanes + registers)
        return Layout.fitted(shape, registers + repeats, lanes, result.waves)


@dataclass(frozen=True)
class Linear(Attribute):
    """Any layout, by its bases. It serves for the slices and transposes of other encodings.

    On a larger tile the pattern repeats in further registers, along the last axis first.
    """

    mnemonic: ClassVar[str] = "linear"
    lanes: tuple[tuple[int, ...], ...]
    registers: tuple[tuple[int, ...], ...] = ()
    waves: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, layout: Layout) -> Linear:
        return cls(layout.lanes, layout.registers, layout.waves)

    def check(self) -> None:
        bases = (*self.registers, *self.lanes, *self.waves)
        if not self.lanes or not 1 <= self.rank <= 3 or any(len(b) != self.rank for b in bases):
            raise Error("needs lanes, and bases that all have one rank from 1 to 3")
        if len(bases) > MAX_BASES:
            raise Error(f"has {len(bases)} bases, and the limit is {MAX_BASES}")
        pattern = enumerate(self._pattern)
        needed = [basis for axis, size in pattern for basis in steps(self.rank, axis, 1, size)]
        if sorted([*self.registers, *filter(any, self.lanes + self.waves)]) != sorted(needed):
            raise Error(
                "needs its bases to hold the steps 1, 2, 4, ... along each axis once; "
                "only those of lanes and waves may be zero"
            )

    @property
    def rank(self) -> int:
        return len(self.lanes[0])

    @property
    def _pattern(self) -> list[int]:
        """The shape that the bases cover."""
        bases = (*self.registers, *self.lanes, *self.waves)
        return [1 << sum(1 for basis in bases if basis[axis]) for axis in range(self.rank)]

    def layout(self, shape: tuple[int, ...], element: Element) -> Layout:
        registers = self.registers
        for axis in reversed(range(self.rank)):
            registers += steps(self.rank, axis, self._pattern[axis], shape[axis])
        return Layout.fitted(shape, registers, self.lanes, self.waves)


Distributed = Blocked | Matrix | DotOperand | Linear


def wave_count(encoding: Distributed) -> int:
    if isinstance(encoding, Linear):
        return 1 << len(encoding.waves)
    return math.prod(encoding.waves)


@dataclass(frozen=True)
class Shared(Attribute):
    """A tile in LDS, stored along `order[0]` first.

    Two things can spread it over the banks. Bit `i` of a row's number XORs its columns with
    `swizzle[i]`. Then each `[interval, amount]` of `padding` leaves `amount` elements unused
    after every `interval`.
    """

    mnemonic: ClassVar[str] = "shared"
    order: tuple[int, ...]
    padding: tuple[tuple[int, ...], ...] = ()
    swizzle: tuple[int, ...] = ()

    def check(self) -> None:
        _require_permutation(self.order)
        for pair in self.padding:
            if len(pair) != 2 or not is_power_of_two(pair[0]) or pair[1] < 1:
                raise Error(
                    "padding must hold pairs of a power-of-two interval and a positive amount, "
                    f"not {list(pair)}"
                )
        if any(mask < 0 for mask in self.swizzle):
            raise Error(f"swizzle must not be negative, but is {list(self.swizzle)}")

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def run_length(self) -> int:
        """The longest aligned run of a row that stays whole and aligned; 0 if there is no limit."""
        limit = math.gcd(*self.swizzle, *(number for pair in self.padding for number in pair))
        return limit & -limit

    def position(self, shape: tuple[int, ...], coordinate: Coordinate) -> int:
        """An element's place before padding. Linear over XOR, so it maps a layout's bases too."""
        position = 0
        for axis in reversed(self.order):
            position = position * shape[axis] + coordinate[axis]
        row = position // shape[self.order[0]]
        for bit, mask in enumerate(self.swizzle):
            position ^= mask * (row >> bit & 1)
        return position

    def padded(self, position: Any) -> Any:
        """A place after padding, for a number or a value of the IR.

        padded(a | b) = padded(a) + padded(b), if a and b have no bit in common.
        """
        return sum(((position >> log2(every)) * gap for every, gap in self.padding), position)
