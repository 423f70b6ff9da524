"""The repacked form of a format whose blocks hold both codes and scales.

A row has the codes of all its blocks, then the other bytes of all its blocks, and then zeros up to
a multiple of 16 bytes. So codes are aligned, and each run of 32 has bytes of its own.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from mxir.dialects.elements import element_named
from mxir.dialects.fields import Field, Plane
from mxir.dialects.layouts.layout import log2
from mxir.dialects.types import ACCESS_BYTES
from mxir.formats.bit_fields import read_field, write_field
from mxir.formats.format import Format, Scales
from mxir.formats.packing import Array, Interleaved, Planar

_CHUNK_BYTES = 1 << 20


@functools.cache
def planar_format(row: Format) -> Format:
    """Codes of one plane become those of a repacked `NBitsTensor`."""
    field, code_bytes = _planar_codes(row), _code_bytes(row)

    def moved(level: Scales) -> Scales:
        assert level.field is not None
        planes = tuple(
            x._replace(offset=x.offset - 8 * len(code_bytes) * (x.offset >= 8 * code_bytes.start))
            for x in level.field.planes
        )
        record = level.field.record - len(code_bytes)
        return replace(level, part="scales", field=Field(record, planes, level.field.flip))

    row = replace(row, scales=tuple(map(moved, row.scales)), offsets=tuple(map(moved, row.offsets)))
    if len(field.planes) > 1:
        return replace(row, code_field=field, order=Planar())
    return replace(
        row,
        code=element_named(f"ui{field.bits}"),
        code_field=None,
        packed_along="k" if field.bits < 8 else None,
        order=Interleaved(),
    )


def padded(length: int) -> int:
    return -(-length // ACCESS_BYTES) * ACCESS_BYTES


def planar_parts(row: Format, data: Array, k: int) -> dict[str, Array]:
    """Views of repacked rows."""
    size, weights = row.records["codes"]
    middle, end = (k // weights * x for x in (len(_code_bytes(row)), size))
    return {"codes": data[..., :middle], "scales": data[..., middle:end]}


def planar_copy(row: Format, data: Array, k: int) -> Array:
    """Rows of blocks, repacked."""
    assert row.code_field is not None
    (size, weights), code_bytes = row.records["codes"], _code_bytes(row)
    result = np.zeros((*data.shape[:-1], padded(data.shape[-1])), np.uint8)
    step = max(1, _CHUNK_BYTES // max(1, data.shape[-1]))
    for batch in np.ndindex(data.shape[:-2]):
        for rows in (slice(first, first + step) for first in range(0, data.shape[-2], step)):
            source, parts = data[batch][rows], planar_parts(row, result[batch][rows], k)
            write_field(_planar_codes(row), read_field(row.code_field, source), parts["codes"])
            others = np.delete(source.reshape(len(source), k // weights, size), code_bytes, -1)
            parts["scales"][...] = others.reshape(parts["scales"].shape)
    return result


def _code_bytes(row: Format) -> range:
    """Of a block. They lie together."""
    field = row.code_field
    assert field is not None
    start = min(plane.offset for plane in field.planes) // 8
    return range(start, start + field.count * field.bits // 8)


def _planar_codes(row: Format) -> Field:
    field = row.code_field
    assert field is not None

    def doubling(first: int, stop: int) -> tuple[int, ...]:
        return tuple(1 << bit for bit in range(log2(first), log2(stop)))

    planes, offset = [], 0
    for bits in (plane.bits for plane in field.planes):
        size = bits * field.count
        if len(field.planes) == 1:  # as `Interleaved` has them
            strides = (16, *doubling(bits, 16), *doubling(32, size))
        else:  # four neighbours lie at the same place in each byte of a dword
            strides = (*doubling(8, 32 * bits), *doubling(bits, 8), *doubling(32 * bits, size))
        planes.append(Plane(bits, offset, strides))
        offset += size
    return Field(offset // 8, tuple(planes))
