"""Ops that move elements between lanes: layout conversions and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from mxir.dialects import queries
from mxir.dialects.attributes import attribute_of, element_of, tile_type, to_type
from mxir.dialects.elements import I8
from mxir.dialects.expr import Expr
from mxir.dialects.layouts.banks import best_buffer
from mxir.dialects.layouts.layout import Coordinate, Layout, steps
from mxir.dialects.types import LdsType
from mxir.lowering.lanes import lds
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    dwords_of,
    from_scalars,
    shuffle,
    words,
)

_VECTOR_BASES = 3  # work on up to eight registers at once
_LONG_CHAIN = 16
_BARRIER_COST = 8  # in dwords moved


@lowers("mx.convert_layout")
def _convert_layout(converter: Converter, op: ir.Operation, values: Registers) -> Registers:
    result, held, origin = tile_type(op.results[0].type), values.layout, queries.part_origin(op)
    wanted = result.layout
    if math.prod(wanted.shape) == math.prod(held.shape):
        reshaped = Registers(held.reshaped(wanted.shape), values.vectors)
        return _redistribute(converter, reshaped, wanted)
    part = held.part(wanted.shape)
    if part.threads != held.threads:
        return _through_lds(
            converter, values, wanted, _scratch_type(converter, values, wanted), origin
        )
    # Each lane holds a share of the part.
    first = held.holder(origin).register

    def take(layout: Layout, group: Group) -> ir.Value:
        return values.take([first | held.register_at[layout.register_offsets[r]] for r in group])

    if wanted.threads == held.threads:
        return Registers.build(result, functools.partial(take, wanted))
    groups = part.groups(part.registers[:_VECTOR_BASES])
    return _redistribute(converter, Registers(part, ((x, take(part, x)) for x in groups)), wanted)


def _redistribute(converter: Converter, values: Registers, wanted: Layout) -> Registers:
    """By the cheapest way: within each lane, across the lanes of a wave, or through LDS."""
    held = values.layout
    if held == wanted:
        return values
    if held.stays_in_lanes(wanted):
        return _within_wave(converter, values, wanted, crosses_lanes=False)
    buffer = _scratch_type(converter, values, wanted)
    is_lds_cheaper = _lds_cost(buffer, held, wanted) < _permute_cost(values, wanted)
    if is_lds_cheaper or not held.stays_in_waves(wanted):
        return _through_lds(converter, values, wanted, buffer, (0,) * len(wanted.shape))
    return _within_wave(converter, values, wanted, crosses_lanes=True)


def _resized(values: Registers, cast: str, element: ir.Type | str) -> Registers:
    return values.map(lambda vector: Expr(vector).cast(cast, element).value)


def _kept_bases(held: Layout, wanted: Layout) -> list[Coordinate]:
    return [basis for basis in wanted.registers if basis in held.registers][:_VECTOR_BASES]


def _selecting_bases(held: Layout, wanted: Layout) -> list[Coordinate]:
    """Which register a lane needs then depends on the lane, and hardware cannot index registers."""
    return [basis for basis in held.registers if basis in wanted.threads]


def _permute_cost(values: Registers, wanted: Layout) -> int:
    length = 1 << len(_kept_bases(values.layout, wanted))
    dwords = wanted.register_count // length * max(1, length * bits_of(values.element) // 32)
    return dwords << len(_selecting_bases(values.layout, wanted))


def _lds_cost(buffer: LdsType, *layouts: Layout) -> int:
    lengths = [(layout.register_count, buffer.access_length(layout)) for layout in layouts]
    dwords = (count // n * max(1, n * buffer.element.bits // 32) for count, n in lengths)
    return sum(dwords) + 2 * _BARRIER_COST


def _within_wave(
    converter: Converter, values: Registers, wanted: Layout, crosses_lanes: bool
) -> Registers:
    held = values.layout
    conversion = held.conversion_to(wanted)
    of_threads = [held.split(source) for source in conversion.images[len(wanted.registers) :]]

    def fetch(registers: list[int], lane_bits: int, selecting: list[Coordinate]) -> ir.Value:
        if selecting:
            [bit], rest = held.register_bits(selecting[:1]), selecting[1:]
            is_set = (converter.thread() & 1 << wanted.threads.index(selecting[0])) != 0
            low, high = (fetch([r | x for r in registers], lane_bits, rest) for x in (0, bit))
            return Expr(high).where(is_set, Expr(low)).value
        if not crosses_lanes:
            return values.take(registers)
        lane = converter.thread_offset([source.lane for source in of_threads])
        return _from_lane(values.take(registers), lane ^ lane_bits)

    vectors = []
    for group in wanted.groups(_kept_bases(held, wanted)):
        sources = [held.split(conversion(register)) for register in group]
        registers, lane_bits = [source.register for source in sources], sources[0].lane
        vectors.append((group, fetch(registers, lane_bits, _selecting_bases(held, wanted))))
    return Registers(wanted, vectors)


def _from_lane(value: ir.Value, lane: Expr) -> ir.Value:
    """`value` as another lane of the wave has it."""
    return by_dwords(value, lambda dword: emitter().from_lane(dword, lane))


def by_dwords(value: ir.Value, move: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Apply to a value of any width what hardware can do only to a dword."""
    bits = bits_of(value.type)
    if bits <= 32:
        dword = Expr(bitcast(value, words(bits))).cast("arith.extui", "i32")
        return bitcast(Expr(move(dword.value)).cast("arith.trunci", words(bits)).value, value.type)
    return bitcast(from_scalars([move(dword) for dword in dwords_of(value)]), value.type)


def _scratch_type(converter: Converter, values: Registers, wanted: Layout) -> LdsType:
    element = element_of(values.element) if bits_of(values.element) >= 8 else I8
    axis = max(
        reversed(range(len(wanted.shape))),
        key=lambda axis: (
            values.layout.run_length(axis) * wanted.run_length(axis),
            wanted.shape[axis],
        ),
    )
    return best_buffer(
        element, axis, values.layout, wanted, converter.target, converter.target.lds_bytes // 2
    )


def _through_lds(
    converter: Converter, values: Registers, wanted: Layout, type_: LdsType, origin: Coordinate
) -> Registers:
    """All such exchanges of a function share one buffer, so each waits for the one before."""
    buffer = lds.Buffer.in_global(converter, type_, "scratch")
    emitter().barrier()
    buffer.store(
        converter, _resized(values, "arith.extui", to_type(type_.element)), (0,) * len(origin)
    )
    emitter().barrier()
    return _resized(buffer.load(converter, wanted, origin), "arith.trunci", values.element)


Combine = Callable[[Expr, Expr], Expr]
_COMBINE: dict[str, Combine] = {
    "add": Expr.__add__,
    "mul": Expr.__mul__,
    "min": Expr.minimum,
    "max": Expr.maximum,
    "minnum": Expr.minnum,
    "maxnum": Expr.maxnum,
}


@lowers("mx.reduce")
def _reduce(converter: Converter, op: ir.Operation, values: Registers) -> Registers:
    axis, combine = attribute_of(op, "axis"), _COMBINE[attribute_of(op, "kind")]
    return reduced(converter, values, axis, combine, tile_type(op.results[0].type).layout)


def reduced(
    converter: Converter, values: Registers, axis: int, combine: Combine, wanted: Layout
) -> Registers:
    """Within each lane, then across the lanes of a wave, then across waves."""
    partial = _reduce_within_wave(converter, values, axis, combine)
    layout = partial.layout
    if layout.shape[axis] > 1:
        along = tuple(basis for basis in layout.waves if basis[axis])
        copies = tuple((0,) * len(basis) if basis[axis] else basis for basis in layout.waves)
        gathered = replace(layout, registers=layout.registers + along, waves=copies)
        partial = _reduce_within_wave(
            converter, _redistribute(converter, partial, gathered), axis, combine
        )
    return _redistribute(converter, partial, wanted)


def _reduce_within_wave(
    converter: Converter, values: Registers, axis: int, combine: Combine
) -> Registers:
    """Leaves one element along `axis` for each wave that lies along it."""
    held, rank = values.layout, len(values.layout.shape)
    wave_count = 1 << sum(1 for basis in held.waves if basis[axis])
    renumbered = iter(steps(rank, axis, 1, wave_count))
    layout = Layout(
        shape=(*held.shape[:axis], wave_count, *held.shape[axis + 1 :]),
        registers=tuple(basis for basis in held.registers if not basis[axis]),
        lanes=tuple((0,) * rank if basis[axis] else basis for basis in held.lanes),
        waves=tuple(next(renumbered) if basis[axis] else basis for basis in held.waves),
    )
    along = held.groups(held.registers_along(axis))[0]
    vectors = []
    for group in layout.groups(layout.registers[:_VECTOR_BASES]):
        first = [held.register_at[layout.register_offsets[register]] for register in group]
        # In one long chain, each instruction would wait for the last. Two chains side by side can
        # be packed or issued in pairs.
        chains = 2 if len(along) >= _LONG_CHAIN and len(first) == 1 else 1
        runs = (along[start : start + chains] for start in range(0, len(along), chains))
        terms = (Expr(values.take([r | x for r in first for x in run])) for run in runs)
        total = functools.reduce(combine, terms)
        if chains > 1:
            total = combine(*(Expr(shuffle(total.value, total.value, [x])) for x in range(chains)))
        for bit, basis in enumerate(held.lanes):
            if basis[axis] and not converter.reduces_within_lanes:
                total = combine(total, Expr(_from_lane(total.value, converter.thread() ^ 1 << bit)))
        vectors.append((group, total.value))
    return Registers(layout, vectors)
