"""The kernels around the products of a mixture: one sorts the tokens, and one adds up their terms.

A pair is a token with one of its experts. Pair `t * top + j` is that of `experts[t, j]`.
"""

from __future__ import annotations

from mxir import tile
from mxir.dialects.elements import Element
from mxir.dialects.types import ArrayType
from mxir.ops.experts.products import INDICES

_BITS = 32  # pairs in a row of the sort's tile, so that a mask of them fills an i32
_ROWS = 64


def _any_matrix(element: Element) -> ArrayType:
    return ArrayType((None, None), element, (None, None))


def sorting_source(index: Element) -> tile.Source:
    """A stable counting sort, in which each workgroup places the pairs of one expert.

    One more workgroup takes the pairs that name no expert. They come last, and have the place -1.
    """

    @tile.kernel(experts=_any_matrix(index), ends=INDICES, order=INDICES, places=INDICES)
    def moe_sort(
        experts: tile.Array, ends: tile.Array, order: tile.Array, places: tile.Array
    ) -> None:
        own, count, top = (
            x.astype("i32") for x in (tile.workgroup_id(), ends.size(0), experts.size(1))
        )
        shape, pairs, wide = (_ROWS, _BITS), order.size(0), f"i{max(32, index.bits)}"
        row, column = tile.iota((_ROWS, 1), 0), tile.iota(shape, 1)

        def pairs_from(first: tile.Value) -> tuple[tile.Value, ...]:
            pair = row * _BITS + column + first
            token = pair.apply("arith.divui", top)
            chosen = experts.load((token, pair - token * top), shape).astype(wide)
            is_valid = (chosen >= 0) & (chosen < count.astype(wide)) & (pair < pairs)
            return pair, token, chosen.astype("i32").where(is_valid, count)

        def count_earlier(first: tile.Value, total: tile.Value) -> tile.Value:
            return total + (pairs_from(first)[2] < own).astype("i32")

        def place(first: tile.Value, start: tile.Value) -> tile.Value:
            pair, token, expert = pairs_from(first)
            is_own = expert == own
            masks = (is_own.astype("i32") << column).reduce(1)
            counts = masks.apply("math.ctpop")
            above = counts.T.where(tile.iota((1, _ROWS), 1) < row, 0).reduce(1)
            sorted_ = start + above + (masks & (1 << column) - 1).apply("math.ctpop")
            order.store(token, (sorted_,), mask=is_own)
            places.store(sorted_.where(own < count, -1), (pair,), mask=is_own)
            return start + counts.reduce()

        step = _ROWS * _BITS
        start = tile.loop(0, pairs, step, count_earlier, tile.full(shape, 0, "i32")).reduce()
        ends[own] = tile.loop(0, pairs, step, place, start)

    return moe_sort


def summing_source(terms: ArrayType, weight: Element, out: ArrayType, width: int) -> tile.Source:
    """A workgroup takes `width` columns of one token."""

    @tile.kernel(terms=terms, places=INDICES, weights=_any_matrix(weight), out=out)
    def moe_sum(
        terms: tile.Array, places: tile.Array, weights: tile.Array, out: tile.Array
    ) -> None:
        token, column, top = tile.workgroup_id(0), tile.workgroup_id(1) * width, weights.size(1)

        def add(number: tile.Value, total: tile.Value) -> tile.Value:
            place, weight = places[token * top + number], weights[token, number]
            assert isinstance(place, tile.Value) and isinstance(weight, tile.Value)
            factor = weight.astype("f32").where(place >= 0, 0)
            return total + factor * terms.load((place, column), (1, width))

        out.store(tile.loop(0, top, 1, add, tile.full((1, width), 0, "f32")), (token, column))

    return moe_sum
