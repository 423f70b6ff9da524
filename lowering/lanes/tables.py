"""Codes of 4 bits that stand for the entries of a table, looked up four at a time.

A byte permute picks among eight bytes. So each byte of the entries takes one permute for each half
of the table, and a third that chooses between those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np
from mlir import ir

from mxir.dialects.elements import Element
from mxir.dialects.expr import Expr
from mxir.lowering.lanes.codes import dwords_of_codes
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.registers import (
    Group,
    Registers,
    bitcast,
    bits_of,
    dword_of,
    vector_of,
)


def is_exact(table: Sequence[float], element: Element) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(np.array(table).astype(element.dtype).astype(float), table)


def looked_up(
    codes: Registers, table: Sequence[float], element: Element, is_interleaved: bool
) -> Registers:
    """With the entries rounded to `element`."""
    size = element.bits // 8
    with np.errstate(over="ignore"):
        entries = np.array(table).astype(element.dtype).view(np.uint8).reshape(len(table), size)
    planes = [np.ascontiguousarray(plane).view("<u4").tolist() for plane in entries.T]

    def vectors() -> Iterator[tuple[Group, ir.Value]]:
        count, zero = 4 // size, Expr.of("i32", 0).value
        for four, selectors in _fours(codes, is_interleaved):
            found = [_look_up(plane, selectors) if any(plane) else None for plane in planes]
            in_order = sorted(range(4), key=four.__getitem__)
            for places in (in_order[first : first + count] for first in range(0, 4, count)):
                wanted = [(x, place) if x else (zero, 0) for place in places for x in found]
                vector = bitcast(dword_of(wanted), vector_of(count, element.name))
                yield tuple(four[place] for place in places), vector

    return Registers(codes.layout, vectors())


def _fours(codes: Registers, is_interleaved: bool) -> Iterator[tuple[Group, Expr]]:
    """Four registers, and a dword that has their codes as far apart as a permute's selectors."""
    bits, spacing = bits_of(codes.element), emitter().SELECTOR_BITS
    for group, dword in dwords_of_codes(codes):
        if is_interleaved:
            group = group[0::2] + group[1::2]
        if bits == 4 and spacing == 8:
            yield from ((group[half::2], dword >> 4 * half) for half in (0, 1))
        elif bits == 4:
            yield from ((group[4 * half :][:4], dword >> 16 * half) for half in (0, 1))
        elif spacing == 8:
            yield group, dword
        else:
            pairs = (dword & 0x000F000F | dword >> 4 & 0x00F000F0).value
            yield group, Expr(dword_of([(pairs, byte) for byte in (0, 2, 0, 2)]))


def _look_up(plane: Sequence[int], codes: Expr) -> ir.Value:
    """`plane` has one byte of each of the 16 entries, in four dwords."""
    spacing = emitter().SELECTOR_BITS
    ones = sum(1 << spacing * place for place in range(4))
    dwords = [Expr.of("i32", dword).value for dword in plane]
    selectors = codes & 7 * ones
    lower = emitter().select_bytes(dwords[1], dwords[0], selectors)
    if plane[:2] == plane[2:]:
        return lower
    upper = emitter().select_bytes(dwords[3], dwords[2], selectors)
    own_places = sum(place << spacing * place for place in range(4))
    return emitter().select_bytes(upper, lower, emitter().and_or(codes >> 1, 4 * ones, own_places))
