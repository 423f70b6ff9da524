"""What one lane holds of a tile: numbered registers, kept in short vectors.

An op takes the registers that it needs in the order that it needs them. Where those are one
vector already, which the encodings arrange for the common cases, that costs no instruction.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import mlir.dialects.vector as vector
from mlir import ir

from mxir.dialects.attributes import to_type
from mxir.dialects.elements import Element
from mxir.dialects.expr import Expr, constant, emit, scalar_type
from mxir.dialects.layouts.encodings import Blocked, DotOperand, Linear
from mxir.dialects.layouts.layout import Layout, log2
from mxir.dialects.types import ACCESS_BITS, TileType
from mxir.lowering.lanes.emitter import emitter

Group = tuple[int, ...]
Home = tuple[Group, int]  # the vector that holds a register, and its place there


def lane_type(element: Element) -> ir.Type:
    """LLVM has no 8-bit floats and no signedness, so those travel as plain bits.

    Its back end crashes on vectors of i6, so 6-bit codes take a byte each.
    """
    is_native = element.is_float and element.bits > 8
    return to_type(element if is_native else f"i{8 if element.bits == 6 else element.bits}")


def vector_of(length: int, element: ir.Type | str) -> ir.Type:
    return ir.VectorType.get([length], to_type(element))


def bits_of(type_: ir.Type) -> int:
    if isinstance(type_, ir.VectorType):
        return type_.shape[0] * bits_of(type_.element_type)
    return type_.width  # type: ignore[attr-defined]


def words(bits: int) -> ir.Type:
    """The type in which hardware moves that many bits."""
    return vector_of(bits // 32, "i32") if bits > 32 else to_type(f"i{bits}")


def bitcast(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else emit("llvm.bitcast", [value], type_)


def splat(scalar: ir.Value, length: int) -> ir.Value:
    return emit("vector.broadcast", [scalar], vector_of(length, scalar.type))


def shuffle(first: ir.Value, second: ir.Value, positions: Sequence[int]) -> ir.Value:
    element = scalar_type(first.type)
    if not is_packed(first.type) or not is_packed(vector_of(len(positions), element)):
        return vector.ShuffleOp(first, second, list(positions)).result
    count = 8 // bits_of(element)
    bytes_ = [position // count for position in positions[::count]]
    if list(positions) == [count * byte + place for byte in bytes_ for place in range(count)]:
        moved = shuffle(_byte_view(first), _byte_view(second), bytes_)
        return bitcast(moved, vector_of(len(positions), element))
    first, second = to_bytes(first), to_bytes(second)
    return from_low_bits(
        [shuffle(first, second, positions[i::count]) for i in range(count)], element
    )


def is_packed(type_: ir.Type) -> bool:
    """Whether it is a vector of whole bytes of 2-bit or 4-bit elements.

    LLVM works on those in scratch memory, so we only ever cast them, and compute on their words.
    """
    is_vector = isinstance(type_, ir.VectorType)
    return is_vector and bits_of(scalar_type(type_)) in (2, 4) and bits_of(type_) % 8 == 0


def _byte_view(value: ir.Value) -> ir.Value:
    return bitcast(value, vector_of(bits_of(value.type) // 8, "i8"))


def _word_view(value: ir.Value) -> Expr:
    return Expr(bitcast(value, words(bits_of(value.type))))


def _in_each_byte(byte: int, like: Expr) -> int:
    return int.from_bytes(bytes([byte]) * (bits_of(scalar_type(like.type)) // 8), "little")


def from_low_bits(parts: Sequence[ir.Value], element: ir.Type) -> ir.Value:
    """Each byte of the result holds the low bits of that byte of each of `parts`, in order."""
    bits, fields = bits_of(element), []
    for place, part in enumerate(map(_word_view, parts)):
        fields.append(part << bits * place & _in_each_byte((1 << bits) - 1 << bits * place, part))
    joined = functools.reduce(operator.or_, fields)
    return bitcast(joined.value, vector_of(bits_of(joined.type) // bits, element))


def to_bytes(value: ir.Value, is_signed: bool = False) -> ir.Value:
    """A packed vector with a byte for each element."""
    bits, source = bits_of(scalar_type(value.type)), _word_view(value)
    parts = [
        source >> shift & _in_each_byte((1 << bits) - 1, source) for shift in range(0, 8, bits)
    ]
    if is_signed:  # the product copies the sign to the rest of its byte
        sign, rest = 1 << bits - 1, 256 - (1 << bits)
        parts = [x | (x & _in_each_byte(sign, x)) * (rest // sign) for x in parts]
    vectors = [_byte_view(part.value) for part in parts]
    while len(vectors) > 1:
        length, half = bits_of(vectors[0].type) // 8, len(vectors) // 2
        in_turn = [side * length + byte for byte in range(length) for side in (0, 1)]
        vectors = [shuffle(vectors[i], vectors[half + i], in_turn) for i in range(half)]
    return vectors[0]


class OnDemand(Mapping[Group, ir.Value]):
    """Vectors that are made where they are first used."""

    def __init__(self, groups: Iterable[Group], make: Callable[[Group], ir.Value]) -> None:
        self._groups, self._make = dict.fromkeys(groups), functools.cache(make)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups)

    def __contains__(self, group: object) -> bool:
        return group in self._groups

    def __getitem__(self, group: Group) -> ir.Value:
        return self._make(group)


class Registers:
    def __init__(
        self,
        layout: Layout,
        vectors: Iterable[tuple[Group, ir.Value]] | Mapping[Group, ir.Value],
    ) -> None:
        self.layout = layout
        self.vectors = vectors if isinstance(vectors, Mapping) else dict(vectors)
        self._homes = {
            register: (group, position)
            for group in self.vectors
            for position, register in enumerate(group)
        }

    @classmethod
    def build(cls, tile: TileType, make: Callable[[Group], ir.Value]) -> Registers:
        """From a function that gives the vector for each of the tile's natural groups."""
        return cls(tile.layout, [(group, make(group)) for group in natural_groups(tile)])

    def take(self, registers: Sequence[int]) -> ir.Value:
        """A vector of these registers. Their number is a power of two."""
        if tuple(registers) in self.vectors:
            return self.vectors[tuple(registers)]
        homes = [self._homes[register] for register in registers]
        groups = list(dict.fromkeys(group for group, _ in homes))
        if self._moves_dwords(homes):
            return self._from_dwords(homes)
        if len(groups) <= 2 and len(groups[0]) == len(groups[-1]):
            positions = [groups.index(group) * len(group) + place for group, place in homes]
            return shuffle(self.vectors[groups[0]], self.vectors[groups[-1]], positions)
        half = len(registers) // 2
        halves = self.take(registers[:half]), self.take(registers[half:])
        return shuffle(*halves, range(len(registers)))

    def scalar(self, register: int) -> ir.Value:
        group, place = self._homes[register]
        return vector.ExtractOp(self.vectors[group], [], [place]).result

    @property
    def groups(self) -> list[Group]:
        return list(self.vectors)

    def map(self, function: Callable[[ir.Value], ir.Value]) -> Registers:
        return Registers(self.layout, [(g, function(v)) for g, v in self.vectors.items()])

    @property
    def element(self) -> ir.Type:
        return ir.VectorType(next(iter(self.vectors.values())).type).element_type

    def _moves_dwords(self, homes: list[Home]) -> bool:
        """Whether narrow elements can be handled as whole dwords, or as bytes of those.

        Left to itself, LLVM takes them apart, in up to four times as many instructions.
        """
        bits = bits_of(self.element)
        if bits not in (2, 4, 8, 16) or min(len(homes), len(homes[0][0])) * bits < 32:
            return False
        count = max(1, 8 // bits)
        firsts = [(group, place - place % count) for group, place in homes[::count]]
        return homes == [(group, place + i) for group, place in firsts for i in range(count)]

    def _from_dwords(self, homes: list[Home]) -> ir.Value:
        bits = bits_of(self.element)
        firsts = homes[:: max(1, 8 // bits)]
        starts = [
            (group, place * bits // 8 + i)
            for group, place in firsts
            for i in range(max(1, bits // 8))
        ]
        dwords = {group: dwords_of(self.vectors[group]) for group in dict(homes)}
        wanted = [(dwords[group][start // 4], start % 4) for group, start in starts]
        results = [dword_of(wanted[first : first + 4]) for first in range(0, len(wanted), 4)]
        return bitcast(from_scalars(results), vector_of(len(homes), self.element))


def from_scalars(scalars: Sequence[ir.Value]) -> ir.Value:
    return emit("vector.from_elements", scalars, vector_of(len(scalars), scalars[0].type))


def scalars_of(value: ir.Value) -> list[ir.Value]:
    [count] = ir.VectorType(value.type).shape
    return [vector.ExtractOp(value, [], [number]).result for number in range(count)]


def dwords_of(value: ir.Value) -> list[ir.Value]:
    return scalars_of(bitcast(value, vector_of(bits_of(value.type) // 32, "i32")))


def dword_of(wanted: Sequence[tuple[ir.Value, int]]) -> ir.Value:
    """The dword whose bytes are these bytes of these dwords."""
    sources = list(dict.fromkeys(dword for dword, _ in wanted))
    if len(sources) > 2:
        # Each half also takes the neighbouring bytes, so that a transposition shares it.
        halves = [
            dword_of([(dword, byte & 2 | side) for side in (0, 1) for dword, byte in pair])
            for pair in (wanted[:2], wanted[2:])
        ]
        return dword_of(
            [(halves[i // 2], byte % 2 * 2 + i % 2) for i, (_, byte) in enumerate(wanted)]
        )
    selectors = bytes(4 * sources.index(dword) + byte for dword, byte in wanted)
    if selectors == bytes(range(4)):
        return sources[0]
    return emitter().select_bytes(sources[-1], sources[0], selectors)


def natural_groups(tile: TileType) -> list[Group]:
    """The vectors in which instructions make and use a tile of this type."""
    layout, encoding = tile.layout, tile.encoding

    def runs_along(axis: int) -> list[Group]:
        return layout.runs(axis, min(layout.run_length(axis), tile.element.fitting(ACCESS_BITS)))

    if isinstance(encoding, Blocked):
        order = encoding.order
        return runs_along(next((x for x in order if encoding.per_lane[x] > 1), order[0]))
    if isinstance(encoding, Linear):
        return runs_along(max(reversed(range(encoding.rank)), key=layout.run_length))
    if isinstance(encoding, DotOperand):
        length = encoding.values_per_instruction(tile.shape[encoding.k_axis], tile.element)
        first, axis = layout.registers[: log2(length)], encoding.k_axis
        # Codes and scales go into no instruction, so they stay as they were loaded.
        is_raw = encoding.k_run and (tile.element.bits < 16 or encoding.k_run == 1)
        if is_raw and not all(basis[axis] for basis in first):
            return runs_along(axis)
        return layout.groups(first)
    assert encoding is not None
    one_result = layout.registers[: len(encoding.instructions[0].d.registers)]
    next_rows = [basis for basis in layout.registers[len(one_result) :] if basis[-2]]
    if any(
        row.uses_half_registers and row.accumulator == tile.element for row in encoding.instructions
    ):
        # Two results that are neighbours along M fill the halves of the same registers.
        return layout.groups([*next_rows[:1], *one_result])
    return layout.groups(one_result)


def _row_type(tile: TileType) -> ir.Type:
    length = len(natural_groups(tile)[0])
    bits = length * bits_of(lane_type(tile.element))
    # LLVM would give each narrow element a register of its own on its way round a loop.
    if tile.element.bits < 16 and (bits % 32 == 0 or bits < 32):
        return vector_of(max(1, bits // 32), "i32")
    return vector_of(length, lane_type(tile.element))


def _resized_bits(value: ir.Value, type_: ir.Type) -> ir.Value:
    """A bitcast that may also add high zeros, or drop them."""
    before, after = bits_of(value.type), bits_of(type_)
    if before != after:
        name = "arith.extui" if before < after else "arith.trunci"
        value = emit(name, [bitcast(value, words(before))], words(after))
    return bitcast(value, type_)


def packed_type(tile: TileType) -> ir.Type:
    """A tile as one value, for a signature or a loop: a row for each natural group."""
    row = ir.VectorType(_row_type(tile))
    return ir.VectorType.get([len(natural_groups(tile)), *row.shape], row.element_type)


def pack(registers: Registers, tile: TileType) -> ir.Value:
    packed, row_type = constant(packed_type(tile), 0), _row_type(tile)
    for number, group in enumerate(natural_groups(tile)):
        row = _resized_bits(registers.take(group), row_type)
        packed = vector.InsertOp(row, packed, [], [number]).result
    return packed


def unpack(packed: ir.Value, tile: TileType) -> Registers:
    groups = natural_groups(tile)
    type_ = vector_of(len(groups[0]), lane_type(tile.element))
    rows = (
        _resized_bits(vector.ExtractOp(packed, [], [n]).result, type_) for n in range(len(groups))
    )
    return Registers(tile.layout, zip(groups, rows, strict=True))
