"""From the codes of quantised numbers to their exact values, a dword of codes at a time.

Every code fits an f16, and two f16 share an instruction. The results come in whichever order of
registers is cheapest; whoever takes them in another pays one `v_perm` for each dword.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import to_type
from mxir.dialects.elements import (
    BF16,
    E2M1,
    E4M3,
    E4M3_FNUZ,
    E5M2,
    E5M2_FNUZ,
    F16,
    F32,
    I8,
    I8_CODE_DIVISOR,
    Element,
)
from mxir.dialects.expr import Expr
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.layout import log2
from mxir.lowering.lanes import small_floats
from mxir.lowering.lanes.emitter import ZERO_SELECTOR, emitter, optional_ops
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    dword_of,
    from_scalars,
    shuffle,
    vector_of,
)

Pairs = Iterator[tuple[Group, Expr]]  # of two registers, as vector<2xf16>
Table = tuple[ir.Value, ir.Value]  # eight bytes, the first four first

_E2M1_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_E2M1_MAGNITUDES_IN_FP8 = {E4M3: (0x3C383000, 0x4C484440), E5M2: (0x3E3C3800, 0x46444240)}

SCALED_CONVERSIONS = (E4M3, E5M2, E2M1)
# In bf16 the least that leaves room for a code, and in f16 one that spares a shift.
NIBBLE_BIASES = {BF16: 16, F16: 64}
E2M1_BIAS, _BF16_OF_E2M1_BIAS = 22, 0x41B0

# The power of two whose last place is 1, so that its mantissa takes an integer as it is; its
# bits; and how many bits of codes fit into the mantissa at once.
_CARRIERS = {F16: (1024, 0x6400, 8), BF16: (128, 0x4300, 4)}


def dword_groups(codes: Registers) -> list[Group]:
    """The registers in each dword. They lie along the axis of the first, as far as it goes."""
    bases = codes.layout.registers
    in_order = sorted(bases, key=lambda basis: not any(map(operator.mul, basis, bases[0])))
    return codes.layout.groups(in_order[: log2(32 // bits_of(codes.element))])


def dwords_of_codes(codes: Registers) -> Iterator[tuple[Group, Expr]]:
    """Those groups, and their dwords. A lane with too few codes to fill one repeats them."""
    count = 32 // bits_of(codes.element)
    for group in dword_groups(codes):
        filled = group * (count // len(group))
        yield filled, Expr(bitcast(codes.take(filled), to_type("i32")))


def _halves(dword: Expr, element: Element = F16) -> Expr:
    return Expr(bitcast(dword.value, vector_of(2, element.name)))


def _registers(codes: Registers, pairs: Pairs) -> Registers:
    return Registers(codes.layout, ((pair, values.value) for pair, values in pairs))


def _pair_at(group: Group, place: int, is_interleaved: bool) -> Group:
    """The two registers of a dword whose codes have that place in its halves."""
    return group[2 * place :][:2] if is_interleaved else group[place :: len(group) // 2]


def centred_integers(
    codes: Registers,
    zero_points: Callable[[Group], Expr],
    is_interleaved: bool = False,
    element: Element = F16,
) -> Registers:
    """Unsigned codes less their integer zero points, as f16 or bf16.

    A code in each half of a dword is ORed into a carrier where it lies, and one FMA takes away the
    carrier, the shift and the zero point. Interleaving makes those two codes neighbours.
    """
    bits = bits_of(codes.element)
    if bits == 8:
        return _centred_bytes(codes, zero_points, is_interleaved)
    per_half, (carrier, carrier_bits, room) = 16 // bits, _CARRIERS[element]

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            moved = [dword >> first for first in range(0, 16, room)]
            for place in range(per_half):
                move, shift = divmod(place * bits, room)
                pair = _pair_at(group, place, is_interleaved)
                mask = ((1 << bits) - 1 << shift) * 0x10001
                biased = _halves(
                    emitter().and_or(moved[move], mask, carrier_bits * 0x10001), element
                )
                excess = -(carrier >> shift) - zero_points(pair)
                unit = emitter().constant_pair(2.0**-shift, element) if shift else 1
                yield pair, biased.apply("math.fma", unit, excess)

    return _registers(codes, pairs())


def _centred_bytes(
    codes: Registers, zero_points: Callable[[Group], Expr], is_interleaved: bool
) -> Registers:
    """As f16. One permute puts any two of a dword's bytes into carriers, so they are neighbours."""
    carrier, carrier_bits, _ = _CARRIERS[F16]
    high = Expr.of("i32", carrier_bits >> 8).value, 0

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            for first in (0, 2):
                low = (first // 2, first // 2 + 2) if is_interleaved else (first, first + 1)
                biased = dword_of([x for byte in low for x in ((dword.value, byte), high)])
                pair = group[first : first + 2]
                yield pair, _halves(Expr(biased)) + (-carrier - zero_points(pair))

    return _registers(codes, pairs())


def centred_nibbles(
    codes: Registers, zero_point: int, is_interleaved: bool, element: Element = F16
) -> Registers:
    """Codes of 4 bits less one zero point of 4 bits, as f16 or f32, with no shift.

    One carrier takes a byte. Another takes its high code, and the zero point in place of the low
    one. Their difference is the centred low code.
    """
    carrier, carrier_bits, _ = _CARRIERS[F16]
    carriers = Expr.of("i32", carrier_bits * 0x10001).value
    # Twice as large, since an FMA widens f16 operands for free, and a subtraction does not.
    doubled = (carrier_bits + 0x400 | zero_point) * 0x10001
    excess = -(carrier + zero_point) / 16 - zero_point

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            for byte in (0, 1):
                both = Expr(
                    dword_of(
                        [(dword.value, byte), (carriers, 1), (dword.value, byte + 2), (carriers, 3)]
                    )
                )
                high = emitter().and_or(both, 0x00F000F0, doubled)
                both, high = (ops.convert(_halves(x), element) for x in (both, high))
                yield _pair_at(group, 2 * byte, is_interleaved), high.apply("math.fma", -0.5, both)
                yield (
                    _pair_at(group, 2 * byte + 1, is_interleaved),
                    high.apply("math.fma", 1 / 32, excess),
                )

    return _registers(codes, pairs())


def biased_nibbles(codes: Registers, element: Element, is_interleaved: bool) -> Registers:
    """Codes of 4 bits plus their `NIBBLE_BIASES`: each is ORed into that number's mantissa."""
    carrier, carrier_bits, _ = _CARRIERS[element]
    unit = log2(carrier // NIBBLE_BIASES[element])  # the bit that counts 1 there
    bias = carrier_bits - (unit << log2(carrier))

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            for place, shift in enumerate(range(unit, unit - 16, -4)):
                moved = dword << shift if shift > 0 else dword >> -shift
                biased = emitter().and_or(moved, 0x000F000F << unit, bias * 0x10001)
                yield _pair_at(group, place, is_interleaved), _halves(biased, element)

    return _registers(codes, pairs())


def in_f16(codes: Registers, element: Element) -> Registers:
    """The values of MX codes, or of any fp8."""
    if element == I8:
        return _registers(codes, _i8_pairs(codes))
    if element == E2M1:
        return _registers(codes, _e2m1_pairs(codes))
    if element.bits != 8:
        return codes.map(lambda vector: small_floats.widen(Expr(vector), element, F16).value)
    from_high_bytes = _FROM_HIGH_BYTES[element]
    return _registers(
        codes,
        (
            (pair, from_high_bytes(moved))
            for group, dword in dwords_of_codes(codes)
            for pair, moved in ((group[0::2], dword << 8), (group[1::2], dword))
        ),
    )


def exact_values(codes: Registers, element: Element, result: Element, target: Target) -> Registers:
    """The same, or as f32 where that is the shorter way to `result`."""
    # An e5m2 is the high byte of an f16 already.
    if element not in target.widens or (element, result) == (E5M2, F16):
        return in_f16(codes, element)
    wide = F16 if result == F16 else F32

    def pair(dword: Expr, number: int) -> ir.Value:
        # For the low pair, LLVM picks an encoding that on gfx12 reaches only the first 128
        # registers. A large accumulator holds those, so the codes would spill.
        if number == 0 and target.generation.kind == "wmma":
            dword, number = dword << 16, 1
        return optional_ops().widened_pair(element, dword, number, wide)

    return Registers(
        codes.layout,
        (
            (group[2 * number :][:2], pair(dword, number))
            for group, dword in dwords_of_codes(codes)
            for number in (0, 1)
        ),
    )


def _i8_pairs(codes: Registers) -> Pairs:
    """Neighbours. Each goes into a carrier with its sign flipped, which adds 128."""
    carrier, carrier_bits, _ = _CARRIERS[F16]
    carriers = Expr.of("i32", carrier_bits).value
    for group, dword in dwords_of_codes(codes):
        flipped = (dword ^ 0x80808080).value
        for first in (0, 2):
            bits = dword_of([(flipped, first), (carriers, 1), (flipped, first + 1), (carriers, 1)])
            unit = 1 / I8_CODE_DIVISOR
            yield (
                group[first:][:2],
                _halves(Expr(bits)).apply("math.fma", unit, -(carrier + 128) * unit),
            )


def _e5m2_pair(high_bytes: Expr) -> Expr:
    return _halves(high_bytes & 0xFF00FF00)


def _e4m3_pair(high_bytes: Expr) -> Expr:
    # A signed shift leaves the sign where it is, and moves the rest into f16's wider exponent.
    shifted = Expr(bitcast(high_bytes.value, vector_of(2, "i16"))).apply("arith.shrsi", 1)
    moved = Expr(bitcast(shifted.value, high_bytes.type)) & 0xBF80BF80
    # Only the NaN, all ones, carries into the exponent's top bit.
    return _halves((moved + 0x00800080) & 0x40004000 | moved) * 2.0**8


def _fnuz_pair(mantissa_bits: int, high_bytes: Expr) -> Expr:
    both = Expr(bitcast((high_bytes & 0xFF00FF00).value, vector_of(2, "i16")))
    size = both & 0x7F00
    # The bias of e5m2 is one above f16's: halve a small number's bits, else lower its exponent.
    size = (size >> 1).maximum(size - 0x400) if mantissa_bits == 2 else size >> 1
    nan = (both ^ 0x8000).apply("arith.minui", 0x100) * -0x7E + 0x7E00  # only for the code of -0
    values = _halves(size | both & 0x8000 | nan)
    return values if mantissa_bits == 2 else values * 2.0**7


_FROM_HIGH_BYTES: dict[Element, Callable[[Expr], Expr]] = {
    E4M3: _e4m3_pair,
    E5M2: _e5m2_pair,
    E4M3_FNUZ: functools.partial(_fnuz_pair, 3),
    E5M2_FNUZ: functools.partial(_fnuz_pair, 2),
}


def converted(codes: Registers, element: Element, scale_of: Callable[[int], Expr]) -> Registers:
    """fp8 or fp4 codes times their E8M0 scales, as bf16, on a chip that converts them so.

    The instruction takes a scale as the exponent of an f32, with E8M0's meanings of 0 and 255.
    """

    def pair(dword: Expr, number: int, register: int) -> ir.Value:
        return optional_ops().scaled_pair(element, dword, number, scale_of(register))

    return Registers(
        codes.layout,
        (
            (group[first : first + 2], pair(dword, first // 2, group[first]))
            for group, dword in dwords_of_codes(codes)
            for first in range(0, len(group), 2)
        ),
    )


class _Four(NamedTuple):
    """Half of a dword's e2m1 codes, ready for a lookup."""

    places: tuple[int, ...]  # in the dword
    magnitudes: Expr  # as selectors
    signs: Expr  # at the top of each byte

    def look_up(self, *tables: Table, is_signed: bool = False) -> list[ir.Value]:
        """The bytes that each table has for them. Those of the last table get the signs, which
        takes an instruction more if it `is_signed` itself."""
        *found, last = (emitter().select_bytes(high, low, self.magnitudes) for low, high in tables)
        signs = self.signs & 0x80808080
        return [*found, (signs ^ Expr(last) if is_signed else signs | Expr(last)).value]


def _in_order(dword: Expr, half: int) -> _Four:
    def interleaved(even: Expr, odd: Expr) -> Expr:
        return Expr(dword_of([(x.value, 2 * half + byte) for byte in (0, 1) for x in (even, odd)]))

    places = tuple(range(4 * half, 4 * half + 4))
    if emitter().SELECTOR_BITS == 4:
        return _Four(places, (dword & 0x77777777) >> 16 * half, interleaved(dword << 4, dword))
    nibbles = interleaved(dword, dword >> 4)
    return _Four(places, nibbles & 0x07070707, nibbles << 4)


def _with_neighbours(dword: Expr, half: int) -> _Four:
    """The same four in another order. A packed shift reads one half of a register twice."""
    halves = bitcast(dword.value, vector_of(2, "i16"))
    twice = Expr(shuffle(halves, halves, (half, half)))

    def shifted(op: str, *counts: int) -> Expr:
        by = Expr(from_scalars([Expr.of("i16", count).value for count in counts]))
        return Expr(bitcast(twice.apply(op, by).value, dword.type))

    places = tuple(4 * half + place for place in (0, 2, 1, 3))
    return _Four(places, shifted("arith.shrui", 0, 4) & 0x07070707, shifted("arith.shli", 4, 0))


def _in_any_order(dword: Expr, half: int) -> _Four:
    """The even or the odd codes, which have a byte each already."""
    if emitter().SELECTOR_BITS == 4:
        return _in_order(dword, half)
    magnitudes = dword >> 4 * half & 0x07070707
    return _Four(tuple(range(half, 8, 2)), magnitudes, dword << 4 - 4 * half)


def _fp8_table(element: Element) -> Table:
    low, high = (Expr.of("i32", dword).value for dword in _E2M1_MAGNITUDES_IN_FP8[element])
    return low, high


def _e2m1_as_fp8(codes: Registers, element: Element) -> Registers:
    table = _fp8_table(element)
    return Registers(
        codes.layout,
        (
            (group[4 * half :][:4], bitcast(found, vector_of(4, "i8")))
            for group, dword in dwords_of_codes(codes)
            for half in (0, 1)
            for found in _in_order(dword, half).look_up(table)
        ),
    )


def _e2m1_pairs(codes: Registers) -> Pairs:
    """Neighbours, as f16. An e5m2 is the high byte of one."""
    table, zero = _fp8_table(E5M2), Expr.of("i32", 0).value
    for group, dword in dwords_of_codes(codes):
        [first], [second] = (_in_any_order(dword, half).look_up(table) for half in (0, 1))
        for pair in range(4):
            if emitter().SELECTOR_BITS == 4:
                four, byte = (first, second)[pair // 2], pair % 2 * 2
                bits = dword_of([(zero, 0), (four, byte), (zero, 0), (four, byte + 1)])
            else:
                selectors = bytes([ZERO_SELECTOR, pair, ZERO_SELECTOR, 4 + pair])
                bits = emitter().select_bytes(second, first, selectors)
            yield group[2 * pair :][:2], _halves(Expr(bits))


def e2m1_in_bf16(codes: Registers) -> Registers:
    """Neighbours, for a chip that multiplies in bf16.

    With its sign in place and its other bits around the exponent's lowest, a code is a bf16 that
    is 2^126 times too small. One integer product makes the two copies that this takes.
    """

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            even, odd = ((dword >> shift & 0x0F0F0F0F).value for shift in (0, 4))
            for byte in range(4):
                selectors = bytes([byte, ZERO_SELECTOR, 4 + byte, ZERO_SELECTOR])
                copies = Expr(emitter().select_bytes(odd, even, selectors)) * (1 << 12 | 1 << 6)
                yield group[2 * byte :][:2], _halves(copies & 0x81C081C0, BF16) * 2.0**126

    return _registers(codes, pairs())


def biased_e2m1_in_bf16(codes: Registers) -> Registers:
    """Neighbours, each too large by `E2M1_BIAS`, for a chip whose selectors are nibbles.

    They lie from 16 to 28, so only their low bytes differ. Where a code's sign is set, a lookup
    gives the top bit of its entry eight times. The difference of two lookups then leaves each code
    the entry for its own sign.
    """
    high, low = divmod(_BF16_OF_E2M1_BIAS, 256)
    steps = [int(8 * magnitude) for magnitude in _E2M1_MAGNITUDES]
    positive, negative = (bytes(first + x for x in steps) for first in (low, 0xFF - low))

    def looked_up(table: bytes, selectors: Expr) -> Expr:
        first, last = (int.from_bytes(x, "little") for x in (table[:4], table[4:]))
        upper, lower = Expr.of("i32", last), optional_ops().in_register(first)
        return Expr(emitter().select_bytes(upper.value, lower.value, selectors))

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            both = dword, dword ^ 0x88888888
            for half, (own, negated) in enumerate((both, map(optional_ops().high_half, both))):
                lows = looked_up(positive, own) - looked_up(negative, negated)
                for pair in range(2):
                    selectors = bytes([2 * pair, 4, 2 * pair + 1, 4])
                    bits = emitter().select_bytes(Expr.of("i32", high).value, lows.value, selectors)
                    yield group[4 * half + 2 * pair :][:2], _halves(Expr(bits), BF16)

    return _registers(codes, pairs())


def scaled_e2m1_in_bf16(
    codes: Registers, scale_of: Callable[[int], Expr], pairs_neighbours: bool, is_signed: bool
) -> Registers:
    """Scales the eight magnitudes once, and looks the codes up. A dword has one scale."""
    tables: dict[ir.Value, list[Table]] = {}
    spread = _with_neighbours if pairs_neighbours else _in_any_order

    def pairs() -> Pairs:
        for group, dword in dwords_of_codes(codes):
            scale = scale_of(group[0])
            if scale.value not in tables:
                tables[scale.value] = _bf16_tables(scale)
            for four in (spread(dword, half) for half in (0, 1)):
                planes = four.look_up(*tables[scale.value], is_signed=is_signed)
                places = sorted(four.places)
                for pair in (places[:2], places[2:]):
                    bits = dword_of([(x, four.places.index(i)) for i in pair for x in planes])
                    yield tuple(group[i] for i in pair), _halves(Expr(bits), BF16)

    return _registers(codes, pairs())


def _bf16_tables(scale: Expr) -> list[Table]:
    """Of the low bytes of the scaled magnitudes, and of the high ones."""
    entries = [(scale * x).cast("arith.bitcast", "i32").value for x in _E2M1_MAGNITUDES]
    return [
        (dword_of([(x, i) for x in entries[:4]]), dword_of([(x, i) for x in entries[4:]]))
        for i in (2, 3)
    ]


def high_halves(values: Registers) -> Registers:
    """f32 cut down to bf16."""

    def pair(group: Group) -> ir.Value:
        bits = (Expr(values.scalar(r)).cast("arith.bitcast", "i32").value for r in group)
        return bitcast(dword_of([(x, i) for x in bits for i in (2, 3)]), vector_of(2, "bf16"))

    groups = ((group[0], group[-1]) for group in values.layout.groups(values.layout.registers[:1]))
    return Registers(values.layout, ((group, pair(group)) for group in groups))


def widened(codes: Registers, source: Element, result: Element, target: Target) -> Registers:
    """MX codes as wider floats."""
    if source == E2M1 and result in _E2M1_MAGNITUDES_IN_FP8:
        return _e2m1_as_fp8(codes, result)
    if result.bits <= 8:
        return in_f16(codes, source).map(lambda x: small_floats.narrow(Expr(x), F16, result).value)
    values = exact_values(codes, source, result, target)
    values = values.map(lambda x: ops.convert(Expr(x), F32 if result == BF16 else result).value)
    return high_halves(values) if result == BF16 else values
