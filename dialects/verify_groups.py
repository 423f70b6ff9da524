"""The rules of the ops that write each row from another matrix of a batch."""

from __future__ import annotations

from mlir import ir

from mxir.dialects.attributes import array_type, attribute_of
from mxir.dialects.elements import I32, Element
from mxir.dialects.errors import Error
from mxir.dialects.rules import (
    require_only_attributes,
    require_same_element,
    untiled_shape,
    verifies,
)
from mxir.dialects.types import shape_text


@verifies("mx.write_groups")
def _write_groups(op: ir.Operation) -> None:
    require_only_attributes(op, "tail")
    _require_batch_and_matrix(op)
    require_same_element(op.operands[1].type, op.operands[0].type)
    if _vector_element(op.operands[2]) != I32:
        raise Error("needs a vector of i32 as its ends")
    tail = attribute_of(op, "tail", 1)
    if type(tail) is not int or tail < 1:
        raise Error("needs 'tail' to be a positive integer")


@verifies("mx.write_chosen")
def _write_chosen(op: ir.Operation) -> None:
    require_only_attributes(op)
    _require_batch_and_matrix(op)
    choices = _vector_element(op.operands[2])
    if choices is None or choices.is_float or choices.bits < 8:
        raise Error("needs a vector of integers as its choices")
    if len(op.operands) == 3:
        require_same_element(op.operands[1].type, op.operands[0].type)
        return
    array, weights = (array_type(op.operands[x].type) for x in (1, 3))
    if len(weights.shape) != 1 or not (weights.element.is_float and array.element.is_float):
        raise Error("needs a vector of floats as its weights, and an array of floats")


def _require_batch_and_matrix(op: ir.Operation) -> None:
    shape, array = untiled_shape(op.operands[0].type), array_type(op.operands[1].type)
    if shape != (None, *array.shape) or len(array.shape) != 2:
        raise Error(
            f"needs a matrix, and a batch of any number of such matrices; it has a "
            f"{shape_text(array.shape)} array and a {shape_text(shape)} tensor"
        )


def _vector_element(vector: ir.Value) -> Element | None:
    array = array_type(vector.type)
    return array.element if len(array.shape) == 1 else None
