"""How mxir's own layers are saved: a tensor's parts, and a record of the rest as JSON.

    {"format": "int4", "in_features": 576, "block_size": 64, "symmetric": true}

`format` names a row of the table. Options that it implies, or that are not set, are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import Stored, json_object
from mxir.formats.checkpoints.layers import Layer, Scheme
from mxir.formats.checkpoints.settings import Settings
from mxir.formats.format import Format
from mxir.formats.packing import Order
from mxir.formats.quantised import Quantised
from mxir.formats.table import FORMATS, tensor_class

Layout = dict[str, Any]


def saved_names(cls: type[Quantised]) -> tuple[str, ...]:
    """Of its parts. `data` would shadow an attribute that PyTorch's tools look for."""
    return ("codes", *cls._PARTS[1:])


def _implied_options(row: Format) -> dict[str, Any]:
    return {"bits": row.code.bits, "format": row.name.removeprefix("mx_"), "accuracy_level": 0}


def layout_of(tensor: Quantised) -> Layout:
    row, parts = FORMATS[tensor._format.name], tensor._parts()
    layout: Layout = {"format": row.name, "in_features": tensor._k}
    implied = _implied_options(row)
    for name, value in zip(tensor._OPTIONS, tensor._options(), strict=True):
        if value != implied.get(name):
            layout[name] = list(value) if isinstance(value, tuple) else value
    if "zero_points" in parts:
        layout["symmetric"] = parts["zero_points"] is None
    if indices := [name for name in ("g_idx", "permutation") if parts.get(name) is not None]:
        layout["indices"] = indices
    if (order := tensor._format.order).label:
        layout["order"] = type(order).__name__.lower()
    return layout


def class_and_options(layout: Layout) -> tuple[type[Quantised], list[Any]]:
    row = FORMATS[Settings(layout).choice("format", FORMATS)]
    cls, implied = tensor_class(row), _implied_options(row)
    options = implied | {name: x for name, x in layout.items() if name != "format"}
    return cls, [options.get(name) for name in cls._OPTIONS]


def order_of(layout: Layout) -> Order | None:
    orders = {cls.__name__.lower(): cls for cls in Order.__subclasses__()}
    return orders[Settings(layout).choice("order", orders)]() if "order" in layout else None


def assembled(
    cls: type[Quantised], parts: Sequence[Any], k: int, options: Sequence[Any], order: Order | None
) -> Quantised:
    tensor = cls._build(parts, k, options)
    return tensor._with_parts(parts, order) if order else tensor


def is_record(stored: Stored | None) -> bool:
    return stored is not None and stored.type == "uint8" and len(stored.shape) == 1


def _read(layer: Layer, settings: Settings) -> Quantised:
    record = layer.read(".weight", "uint8", (None,)).tobytes()
    layout = json_object(record, "the record of its format")
    layout.pop("dtype", None)
    cls, options = class_and_options(layout)
    names, k = saved_names(cls), Settings(layout).get("in_features", int)
    needed = ["codes", *(x for x in ("scales", "global_scale") if x in names)]
    needed += Settings(layout).get("indices", list, [])
    if layout.get("symmetric") is False:
        needed.append("zero_points")
    parts = [layer.stored(f".{name}").read() if name in needed else None for name in names]
    tensor = assembled(cls, parts, k, options, order_of(layout))
    if layout_of(tensor) != layout:
        raise Error(f"its parts make {layout_of(tensor)}, but its record says {layout}")
    return tensor


def own_scheme() -> Scheme:
    classes = dict.fromkeys(map(tensor_class, FORMATS.values()))
    names = {f".{name}" for cls in classes for name in saved_names(cls)}
    return Scheme(tuple(sorted(names)), _read)
