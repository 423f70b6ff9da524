"""The tensors and nodes in a graph's JSON, each checked by itself."""

from __future__ import annotations

import json
import numbers
import reprlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mxir.dialects import elements
from mxir.dialects.errors import Error
from mxir.dialects.types import MAX_SIZE

DEQUANTIZE, MATMUL = "BlockScaleDequantizeAttributes", "MatmulAttributes"

TYPES = {
    "float": elements.F32,
    "half": elements.F16,
    "bfloat16": elements.BF16,
    "double": elements.F64,
    "uint8": elements.U8,
    "int8": elements.I8,
    "int32": elements.I32,
    "int64": elements.I64,
    "int4": elements.I4,
    "boolean": elements.I1,
    "fp8_e4m3": elements.E4M3,
    "fp8_e5m2": elements.E5M2,
    "fp8_e8m0": elements.E8M0,
    "fp4_e2m1": elements.E2M1,
    "fp6_e2m3": elements.E2M3,
    "fp6_e3m2": elements.E3M2,
    "fp8_e4m3_fnuz": elements.E4M3_FNUZ,
    "fp8_e5m2_fnuz": elements.E5M2_FNUZ,
}

_PORTS = {
    DEQUANTIZE: {"inputs": ("x", "scale"), "outputs": ("y",)},
    MATMUL: {"inputs": ("a", "b"), "outputs": ("c",)},
}

_UNSET = "unset"
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Tensor:
    label: str  # for messages
    uid: int
    data_type: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    is_virtual: bool
    alignment: int


@dataclass(frozen=True)
class Node:
    label: str
    type: str
    compute_type: str
    tensors: dict[str, Tensor]  # by port, such as "x" for `x_tensor_uid`
    block_size: tuple[int, ...]


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"the graph is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Error(f"{_label('the object', fields)} has the key {key!r} more than once")
    return fields


def read_nodes(document: Any) -> list[Node]:
    graph = _Object("the graph", document)
    tensors: dict[int, Tensor] = {}
    for index, fields in enumerate(graph.items("tensors")):
        tensor = _tensor(fields, index, graph)
        if (first := tensors.setdefault(tensor.uid, tensor)) is not tensor:
            raise Error(f"{tensor.label} has the same uid as {first.label}")
    return [
        _node(_Object(_label("node", fields, f"nodes[{index}]"), fields), tensors, graph)
        for index, fields in enumerate(graph.items("nodes"))
    ]


def _label(kind: str, fields: Any, otherwise: str | None = None) -> str:
    name = fields.get("name") if isinstance(fields, dict) else None
    return f"{kind} {name!r}" if name and isinstance(name, str) else otherwise or kind


def _tensor(fields: Any, index: int, graph: _Object) -> Tensor:
    uid = _Object(_label("tensor", fields, f"tensors[{index}]"), fields).integer("uid")
    tensor = _Object(f"{_label('tensor', fields)} (uid {uid})", fields)
    tensor.refuse("value", "a tensor that is passed by value")
    tensor.refuse("is_runtime_pass_by_value", "a tensor that is passed by value", is_switch=True)
    tensor.refuse("ragged_offset_tensor_uid", "a ragged tensor")
    is_virtual = tensor.switch("virtual")
    default_type = graph.data_type("intermediate_data_type" if is_virtual else "io_data_type")
    data_type = tensor.data_type("data_type", default_type)
    dims, strides = tensor.integers("dims", 1, MAX_SIZE), tensor.integers("strides", 0, 2**63 - 1)
    if not is_virtual and data_type == _UNSET:
        raise Error(f"{tensor.label} has no data_type, and the graph has no io_data_type")
    if not is_virtual and (len(dims) < 2 or len(strides) != len(dims)):
        raise Error(
            f"{tensor.label} needs two or more dims and a stride for each, "
            f"but has the dims {list(dims)} and the strides {list(strides)}"
        )
    alignment = tensor.get("alignment", "a positive integer", lambda x: _is_integer(x, 1), 16)
    return Tensor(tensor.label, uid, data_type, dims, strides, is_virtual, int(alignment))


def _node(node: _Object, tensors: dict[int, Tensor], graph: _Object) -> Node:
    type_ = node.get("type", "text", lambda x: isinstance(x, str))
    if type_ not in _PORTS:
        raise Error(f"{node.label} has the type {type_!r}; mxir runs {' and '.join(_PORTS)}")
    node.refuse("is_negative_scale", "a negated scale", is_switch=True)
    connected = {}
    for side, ports in _PORTS[type_].items():
        uids = _Object(node.label, node.get(side, "an object", lambda x: isinstance(x, dict)))
        keys = {f"{port}_tensor_uid": port for port in ports}
        for key, port in keys.items():
            if (uid := uids.integer(key)) not in tensors:
                raise Error(f"{node.label}: {key} is {uid}, but no tensor has that uid")
            connected[port] = tensors[uid]
        for key in uids.fields:
            if key not in keys and "uid" in key:
                uids.refuse(key, f"one more tensor among its {side}")
    compute_type = node.data_type("compute_data_type", graph.data_type("compute_data_type"))
    if compute_type == _UNSET:
        raise Error(f"{node.label} has no compute_data_type, and neither has the graph")
    return Node(
        node.label, type_, compute_type, connected, node.integers("block_size", 1, MAX_SIZE)
    )


def _is_integer(value: object, least: int = -(2**63), most: int = 2**63 - 1) -> bool:
    is_number = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_number and least <= value <= most  # type: ignore[operator]


class _Object:
    """A JSON object whose errors name it. A null counts as a missing key."""

    def __init__(self, label: str, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise Error(f"{label} must be a JSON object, not {reprlib.repr(fields)}")
        self.label, self.fields = label, fields

    def get(
        self, key: str, expected: str, is_valid: Callable[[Any], bool], default: Any = _REQUIRED
    ) -> Any:
        value = self.fields.get(key)
        if value is None and default is _REQUIRED:
            raise Error(f"{self.label} has no {key}")
        if value is not None and not is_valid(value):
            raise Error(f"{self.label}: {key} must be {expected}, not {reprlib.repr(value)}")
        return default if value is None else value

    def items(self, key: str) -> list[Any]:
        return self.get(key, "a list", lambda x: isinstance(x, list))

    def integer(self, key: str) -> int:
        return int(self.get(key, "a 64-bit integer", _is_integer))

    def integers(self, key: str, least: int, most: int) -> tuple[int, ...]:
        def is_valid(value: Any) -> bool:
            is_list = isinstance(value, list | tuple)
            return is_list and all(_is_integer(x, least, most) for x in value)

        expected = f"a list of integers from {least} to {most}"
        return tuple(map(int, self.get(key, expected, is_valid, ())))

    def switch(self, key: str) -> bool:
        return self.get(key, "true or false", lambda x: isinstance(x, bool), False)

    def data_type(self, key: str, default: str = _UNSET) -> str:
        name = self.get(key, f"one of {', '.join(TYPES)}", (*TYPES, _UNSET).__contains__, _UNSET)
        return default if name == _UNSET else name

    def refuse(self, key: str, what: str, is_switch: bool = False) -> None:
        if self.switch(key) if is_switch else self.fields.get(key) is not None:
            raise Error(f"{self.label} sets {key!r}, but {what} is not supported")
