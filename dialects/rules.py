"""The verifier's table of rules, and checks that several rules share."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from mxir.dialects.attributes import element_of, is_tensor, is_tile, shape_of
from mxir.dialects.errors import Error
from mxir.dialects.types import TileType, shape_text

Rule = Callable[[ir.Operation], None]
RULES: dict[str, Rule] = {}
UNTILED_RULES: dict[str, Rule] = {}
"""For ops of both levels, where a graph-level function applies them to untiled tensors."""


def verifies(*names: str, untiled: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        (UNTILED_RULES if untiled else RULES).update(dict.fromkeys(names, rule))
        return rule

    return register


def has_encodings(op: ir.Operation) -> bool:
    """Whether all its tiles have one. Rules about layouts wait until then."""
    return all(is_tile(x.type) for x in (*op.operands, *op.results) if is_tensor(x.type))


def require_only_attributes(op: ir.Operation, *known: str) -> None:
    # A misspelt attribute would otherwise be ignored. Names with a prefix belong to others.
    for name in op.attributes:
        if "." not in name and name not in known:
            raise Error(f"has no attribute '{name}'")


def require_same_element(first: ir.Type, second: ir.Type) -> None:
    if element_of(first) != element_of(second):
        raise Error(f"cannot change the element type, {element_of(first)}, to {element_of(second)}")


def encoding_text(tile: TileType) -> str:
    return str(tile.encoding or "none")


def require_same_encoding(first: TileType, second: TileType) -> None:
    if first.encoding != second.encoding:
        raise Error(
            f"mixes encodings, {encoding_text(first)} and {encoding_text(second)}; "
            "use mx.convert_layout"
        )


def untiled_shape(type_: ir.Type) -> tuple[int | None, ...]:
    if is_tile(type_) or len(shape_of(type_)) < 2:
        raise Error(f"needs a matrix, or a batch of them, with no encoding, not {type_}")
    element_of(type_)
    return shape_of(type_)


def require_product_shapes(*shapes: tuple[int | None, ...]) -> None:
    a, b, d = shapes
    if min(len(a), len(b)) < 2:
        raise Error(f"needs matrices, or batches of them, not {shape_text(a)} and {shape_text(b)}")
    if (a[:-1], a[-1], b[:-2], b[-1]) != (d[:-1], b[-2], d[:-2], d[-1]):
        raise Error(f"cannot multiply {shape_text(a)} by {shape_text(b)} into {shape_text(d)}")
