"""The layout algebra: which register of which lane of which wave holds each element of a tile.

A layout is linear over XOR, so it is given by the element that each single bit of a register,
lane or wave number selects. This one spreads a 4x4 tile over four lanes of four registers:

    Layout(shape=(4, 4), registers=((0, 1), (2, 0)), lanes=((0, 2), (1, 0)))

Register 3 of lane 1 holds (0, 1) ^ (2, 0) ^ (0, 2) = (2, 3). Each basis is one bit of one
coordinate, or else zero: lanes or waves that differ only in such a bit hold copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mxir.dialects.layouts.linear_map import LinearMap

Coordinate = tuple[int, ...]
Bases = tuple[Coordinate, ...]


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def log2(power: int) -> int:
    return power.bit_length() - 1


def steps(rank: int, axis: int, start: int, stop: int) -> Bases:
    """The bases that count along `axis` in steps of `start`, up to `stop`."""
    return tuple(
        tuple(1 << bit if dim == axis % rank else 0 for dim in range(rank))
        for bit in range(log2(start), log2(stop))
    )


def span(generators: Iterable[int]) -> list[int]:
    """Every XOR of some of `generators`; entry `i` combines those that the bits of `i` select."""
    combinations = [0]
    for generator in generators:
        combinations += [combination ^ generator for combination in combinations]
    return combinations


def flattened(shape: Sequence[int], coordinate: Coordinate) -> int:
    """An element's number in row-major order."""
    number = 0
    for size, x in zip(shape, coordinate, strict=True):
        number = number * size + x
    return number


def unflattened(shape: Sequence[int], number: int) -> Coordinate:
    coordinate = []
    for size in reversed(shape):
        number, x = divmod(number, size)
        coordinate.append(x)
    return tuple(reversed(coordinate))


class Holder(NamedTuple):
    register: int
    lane: int
    wave: int


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    registers: Bases
    lanes: Bases
    waves: Bases = ()

    def __post_init__(self) -> None:
        rank = len(self.shape)
        needed = [bit for axis, size in enumerate(self.shape) for bit in steps(rank, axis, 1, size)]
        held = [*self.registers, *filter(any, self.threads)]
        assert sorted(held) == sorted(needed), f"{self} does not cover its tile exactly"

    @classmethod
    def fitted(cls, shape: tuple[int, ...], registers: Bases, lanes: Bases, waves: Bases) -> Layout:
        """Cut a pattern down to `shape`: surplus registers go, surplus lanes and waves copy."""

        def fit(bases: Bases) -> Bases:
            return tuple(tuple(x % size for x, size in zip(b, shape, strict=True)) for b in bases)

        return cls(shape, tuple(filter(any, fit(registers))), fit(lanes), fit(waves))

    @property
    def threads(self) -> Bases:
        """The bases of a thread's number in its workgroup: the lane's bits, then the wave's."""
        return self.lanes + self.waves

    @property
    def has_copies(self) -> bool:
        """Whether several lanes or waves hold each element."""
        return not all(map(any, self.threads))

    @property
    def register_count(self) -> int:
        return 1 << len(self.registers)

    @cached_property
    def register_offsets(self) -> list[Coordinate]:
        """Where each register's element lies, relative to the thread's first."""
        axes = (span(basis[axis] for basis in self.registers) for axis in range(len(self.shape)))
        return list(zip(*axes, strict=True))

    @cached_property
    def register_at(self) -> dict[Coordinate, int]:
        return {offset: register for register, offset in enumerate(self.register_offsets)}

    @cached_property
    def map(self) -> LinearMap:
        """From a holder's number, with the register's bits lowest and the wave's highest, to its
        element's number."""
        return LinearMap(tuple(flattened(self.shape, b) for b in self.registers + self.threads))

    @cached_property
    def inverse(self) -> LinearMap:
        """From an element's number to that of its first holder."""
        return self.map.inverse()

    def element(self, register: int, lane: int = 0, wave: int = 0) -> Coordinate:
        number = (wave << len(self.lanes) | lane) << len(self.registers) | register
        return unflattened(self.shape, self.map(number))

    def holder(self, coordinate: Coordinate) -> Holder:
        """The inverse of `element`. Of several that hold copies, it gives the first."""
        return self.split(self.inverse(flattened(self.shape, coordinate)))

    def split(self, number: int) -> Holder:
        thread, register = divmod(number, self.register_count)
        wave, lane = divmod(thread, 1 << len(self.lanes))
        return Holder(register, lane, wave)

    def conversion_to(self, wanted: Layout) -> LinearMap:
        """From each holder in `wanted` to the first that has its element here."""
        return self.inverse @ wanted.map

    def stays_in_waves(self, wanted: Layout) -> bool:
        """Whether each wave already holds all that it needs for `wanted`."""
        return _keeps(self.waves, wanted.waves)

    def stays_in_lanes(self, wanted: Layout) -> bool:
        """Whether each lane already holds all that it needs for `wanted`."""
        return _keeps(self.threads, wanted.threads)

    def register_bits(self, bases: Sequence[Coordinate]) -> list[int]:
        """The bit of the register number that stands for each of `bases`."""
        return [1 << self.registers.index(basis) for basis in bases]

    def registers_along(self, axis: int) -> Bases:
        return tuple(basis for basis in self.registers if basis[axis])

    def run_length(self, axis: int) -> int:
        """How many consecutive elements along `axis` one lane holds."""
        length = 1
        while steps(len(self.shape), axis, length, 2 * length)[0] in self.registers:
            length *= 2
        return length

    def runs(self, axis: int, length: int) -> list[tuple[int, ...]]:
        """The registers, in groups that hold `length` consecutive elements along `axis`."""
        return self.groups(steps(len(self.shape), axis, 1, length))

    def groups(self, inner: Sequence[Coordinate]) -> list[tuple[int, ...]]:
        """The registers, in groups whose members differ only by the bases `inner`."""
        members = span(self.register_bits(inner))
        firsts = span(self.register_bits([b for b in self.registers if b not in inner]))
        return [tuple(first | member for member in members) for first in firsts]

    def composed(self, shape: tuple[int, ...], move: Callable[[Coordinate], Coordinate]) -> Layout:
        """This layout, followed by a map of its coordinates onto those of another `shape`, which
        moves or drops their bits. Where it drops some, lanes and waves hold copies."""
        registers, lanes, waves = (
            tuple(map(move, bases)) for bases in (self.registers, self.lanes, self.waves)
        )
        return Layout.fitted(shape, registers, lanes, waves)

    def part(self, shape: tuple[int, ...]) -> Layout:
        """The layout of any part of this shape that starts at a multiple of it."""
        return Layout.fitted(shape, self.registers, self.lanes, self.waves)

    def sliced(self, axis: int) -> Layout:
        """Without `axis`: each element lies wherever some of its line along that axis lay."""
        kept = [x for x in range(len(self.shape)) if x != axis % len(self.shape)]
        return self._selected(kept)

    def permuted(self, order: Sequence[int]) -> Layout:
        """The same distribution of the tile whose axis `i` is this one's axis `order[i]`."""
        assert sorted(order) == list(range(len(self.shape)))
        return self._selected(order)

    def transposed(self) -> Layout:
        """The same distribution of the tile with its last two axes exchanged."""
        return self.permuted(transposition(len(self.shape)))

    def _selected(self, axes: Sequence[int]) -> Layout:
        def select(coordinate: Coordinate) -> Coordinate:
            return tuple(coordinate[axis] for axis in axes)

        return self.composed(select(self.shape), select)

    def coarsened(self, axis: int, factor: int) -> Layout:
        """The layout of one value for each run of `factor` elements along `axis`."""

        def divide(coordinate: Coordinate) -> Coordinate:
            return tuple(
                x // factor if dim == axis % len(self.shape) else x
                for dim, x in enumerate(coordinate)
            )

        return self.composed(divide(self.shape), divide)

    def reshaped(self, shape: tuple[int, ...]) -> Layout:
        """The same distribution of the elements, taken in row-major order."""
        return self.composed(shape, lambda basis: unflattened(shape, flattened(self.shape, basis)))


def transposition(rank: int) -> tuple[int, ...]:
    """The order that exchanges the last two axes."""
    return (*range(rank - 2), rank - 1, rank - 2)


def _keeps(held: Bases, wanted: Bases) -> bool:
    return all(old == new or not any(old) for old, new in zip(held, wanted, strict=True))
