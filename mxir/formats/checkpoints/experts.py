"""A checkpoint's quantised experts, as one tensor `[E, N, K]` for each projection of a layer."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.records import layout_of
from mxir.formats.quantised import Quantised

_PROJECTIONS = {
    **dict.fromkeys(("gate_up_proj", "gate_proj", "w1", "ffn_gate_exps"), "gate"),
    **dict.fromkeys(("up_proj", "w3", "ffn_up_exps"), "up"),
    **dict.fromkeys(("down_proj", "w2", "ffn_down_exps"), "down"),
}
# The layer, any number of one expert, and the projection.
_NAME = re.compile(rf"(.+\.experts|blk\.\d+)(?:\.(\d+))?\.({'|'.join(_PROJECTIONS)})(?:\.weight)?")


def expert_groups(keys: Iterable[str]) -> dict[str, list[str]]:
    """Of these names of quantised tensors, those that make each projection, by its own name."""
    numbered: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_NAME.fullmatch, keys)):
        name = f"{match[1]}.{_PROJECTIONS[match[3]]}.weight"
        numbered.setdefault(name, {})[int(match[2] or 0)] = match[0]
    for members in numbered.values():
        for lacking in set(range(len(members))) - members.keys():
            other = members[max(members)]
            raise Error(f"the tensor {other} is quantised, but that of expert {lacking} is not")
    return {name: [members[x] for x in sorted(members)] for name, members in numbered.items()}


def stacked(tensors: Sequence[Quantised], names: Sequence[str], is_outline: bool) -> Quantised:
    """Of an outline, no codes are read."""
    first = tensors[0]
    if len(tensors) == 1 and first.ndim == 3:
        return first

    def form(tensor: Quantised) -> object:
        parts = (x if x is None else (x.shape, x.dtype) for x in tensor._parts().values())
        return layout_of(tensor), tensor.shape, list(parts)

    for tensor, name in zip(tensors, names, strict=True):
        if form(tensor) != form(first):
            raise Error(f"the experts {names[0]} and {name} differ in their formats or shapes")

    def stack(part: str) -> object:
        arrays, own_axes = [x._parts()[part] for x in tensors], dict(first._BROADCASTS).get(part, 0)
        if arrays[0] is None:
            return None
        if is_outline and part == "data":
            return np.broadcast_to(arrays[0], (len(arrays), *arrays[0].shape))
        return np.stack([np.array(x, copy=None, ndmin=own_axes) for x in arrays])

    return first._with_parts([*map(stack, first._PARTS)], first._format.order)
