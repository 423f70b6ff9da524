"""Prints and assertions become annotations, which only the simulator reads."""

from __future__ import annotations

import math
from collections.abc import Iterator

from mlir import ir

from mxir.dialects.annotations import ASSERTED, PRINTED, Subject, observe
from mxir.dialects.attributes import attribute_of, element_of
from mxir.dialects.elements import I32
from mxir.dialects.expr import Expr
from mxir.dialects.remarks import remark
from mxir.lowering.lanes.converter import Converter, lowers
from mxir.lowering.lanes.registers import (
    Registers,
    bitcast,
    bits_of,
    is_packed,
    scalars_of,
    to_bytes,
)


@lowers("mx.print", "mx.assert", "cf.assert")
def _observe(
    converter: Converter, op: ir.Operation, value: Registers | ir.Value | None = None
) -> None:
    if not converter.observations[op.name]:
        remark(op, "runs only in the simulator, and is dropped on a GPU, as is each of its kind")
    name, text = (PRINTED, "label") if op.name == "mx.print" else (ASSERTED, "msg")
    shape: tuple[int, ...]
    if isinstance(value, Registers):
        shape, elements = value.layout.shape, _elements(converter, value)
    else:
        # A scalar that may differ between lanes counts as a tile with one element for each.
        shape = (converter.threads,) if converter.is_divergent(op) else ()
        thread = converter.thread()
        position = thread if shape else thread.where(thread == 0, -1)
        elements = iter([(thread.value if value is None else value, position)])
    types = [I32 if isinstance(x.type, ir.IndexType) else element_of(x.type) for x in op.operands]
    subject = Subject(
        converter.observations.total(), attribute_of(op, text), shape, *map(str, types)
    )
    converter.observations[op.name] += 1
    for scalar, position in elements:
        bits = bitcast(scalar, ir.IntegerType.get_signless(bits_of(scalar.type)))
        observe(name, subject, Expr(bits), position)


def _elements(converter: Converter, values: Registers) -> Iterator[tuple[ir.Value, Expr]]:
    """Each of this lane's, with its row-major position in the tile, or -1 if it is a copy."""
    layout = values.layout
    strides = [math.prod(layout.shape[axis + 1 :]) for axis in range(len(layout.shape))]

    def flat(coordinate: tuple[int, ...]) -> int:
        return sum(map(int.__mul__, coordinate, strides))

    first = converter.thread_offset(list(map(flat, layout.threads)))
    is_first = converter.is_first_holder(layout)
    for group, vector in values.vectors.items():
        scalars = scalars_of(to_bytes(vector) if is_packed(vector.type) else vector)
        for register, scalar in zip(group, scalars, strict=True):
            position = first + flat(layout.register_offsets[register])
            yield scalar, position if is_first is None else position.where(is_first, -1)
