"""Reading and writing the bit fields of records with NumPy."""

from __future__ import annotations

import numpy as np

from mxir.dialects.fields import Field
from mxir.formats.packing import Array


def _records(field: Field, rows: Array) -> Array:
    return rows.reshape(*rows.shape[:-1], rows.shape[-1] // field.record, field.record)


def read_field(field: Field, rows: Array) -> Array:
    """Its elements along the last axis of these bytes, as the narrowest unsigned integers."""
    records, dtype = _records(field, rows), np.min_scalar_type((1 << field.bits) - 1)
    values, done = np.full((*records.shape[:-1], field.count), field.flip, dtype), 0
    for plane in field.planes:
        bytes_, shifts = np.divmod(plane.starts(), 8)
        for first in range(0, plane.bits, 8):
            width = min(8, plane.bits - first)
            bits = records[..., bytes_ + first // 8] >> shifts.astype(np.uint8) & (1 << width) - 1
            values ^= bits.astype(dtype) << done
            done += width
    return values.reshape(*rows.shape[:-1], records.shape[-2] * field.count)


def write_field(field: Field, values: Array, rows: Array) -> None:
    """The inverse of `read_field`, into bytes in which the field is zero."""
    records, done = _records(field, rows), 0
    values = values.reshape(*records.shape[:-1], field.count) ^ field.flip
    for plane in field.planes:
        bytes_, shifts = np.divmod(plane.starts(), 8)
        for first in range(0, plane.bits, 8):
            width = min(8, plane.bits - first)
            bits = (values >> done & (1 << width) - 1).astype(np.uint8)
            # Elements with the same shift lie in different bytes.
            for shift in map(int, np.unique(shifts)):
                chosen = np.flatnonzero(shifts == shift)
                records[..., bytes_[chosen] + first // 8] |= bits[..., chosen] << shift
            done += width
