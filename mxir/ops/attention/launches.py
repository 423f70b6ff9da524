"""Attention's names in a launch description: what its kernels take, and what a call gives them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from mxir.compiler.kernel import Kernel
from mxir.lowering.attention.heuristics import LEAST_KEYS_A_SPLIT
from mxir.ops.attention.operands import MAX_LENGTH, Operands
from mxir.ops.attention.specs import AttentionSpec, Specs
from mxir.runtime.describing import Binding, View, describe_launches
from mxir.runtime.expressions import product
from mxir.runtime.launches import WORKSPACE, Condition, Description, Values

MAX_SPLITS = 256

_F32_BYTES = 4
_GROUP = "ceil_div(heads, kv_heads)"


def sizes_of(operands: Operands) -> dict[str, int]:
    batch, heads, queries, d = operands.q.shape
    count, kv_heads, keys, dv = operands.v.shape
    sizes = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "queries": queries}
    if operands.pages is None:
        sizes |= {"keys": keys}
    else:
        sizes |= {"page_count": count, "page_size": keys, "max_pages": operands.pages.shape[1]}
    window = operands.options.window
    return sizes | {"d": d, "dv": dv} | ({} if window is None else {"window": window})


def values_of(operands: Operands) -> Values:
    softcap = operands.options.softcap
    scalars = {"scale": operands.scale} | ({} if softcap is None else {"softcap": softcap})
    return Values(sizes_of(operands), operands.arrays(), scalars, keeps_layout=True)


def shapes_of(is_paged: bool) -> dict[str, list[str]]:
    """Of each array that a call may have."""
    cache = ["page_count", "kv_heads", "page_size"] if is_paged else ["batch", "kv_heads", "keys"]
    rows = ["batch", "heads", "queries"]
    return {
        "q": [*rows, "d"],
        "k": [*cache, "d"],
        "v": [*cache, "dv"],
        "mask": [*rows, _keys(is_paged)],
        "sinks": ["heads"],
        "lengths": ["batch"],
        "pages": ["batch", "max_pages"],
        "out": [*rows, "dv"],
    }


def _keys(is_paged: bool) -> str:
    return "max_pages * page_size" if is_paged else "keys"


@functools.lru_cache(maxsize=256)
def description_of(specs: Specs, kernels: tuple[Kernel, ...]) -> Description:
    spec, schedule = specs[0], specs[0].schedule
    is_paged, group = "pages" in dict(spec.parameters), _GROUP if schedule.packs_heads else "1"
    matrices = "batch * kv_heads" if schedule.packs_heads else "batch * heads"
    rows = product("queries", group)
    tiles = product(matrices, f"ceil_div({rows}, {schedule.tile[0]})")

    views = {name: _view(name, shape) for name, shape in shapes_of(is_paged).items()}
    bindings: dict[str, Binding] = {**views, "group": group}
    splits, workspace = "1", "0"
    if schedule.workgroups:
        splits = _splits(spec, tiles)
        state, workspace = _state_views(matrices, rows, splits)
        bindings |= state
    by_row = ["q", "out"] * schedule.packs_heads + ["mask"] * spec.has_mask_by_head
    swapped = {name: _with_heads_as_rows(views[name]) for name in by_row}

    def launch(kernel: Kernel, bindings: dict[str, Binding], *grid: str) -> Description:
        names = (parameter.name for parameter in kernel.signature.parameters)
        return describe_launches([(kernel, [bindings.get(x, x) for x in names])], grid=(*grid, "1"))

    parts = [launch(kernels[0], bindings | swapped, tiles, splits)]
    if len(specs) == 2:
        columns = f"ceil_div(dv, {specs[1].tile[1]})"
        parts.append(launch(kernels[1], bindings, "batch * heads * queries", columns))
    conditions = [*_limits(spec, is_paged), *(x for part in parts for x in part.conditions)]
    launches = tuple(x for part in parts for x in part.launches)
    return Description(tuple(dict.fromkeys(conditions)), launches, workspace)


def _view(name: str, shape: list[str]) -> View:
    strides = [f"{name}_stride{axis}" for axis in range(len(shape))]
    return View(name, shape, strides, is_empty=f"{product(*shape)} == 0")


def _with_heads_as_rows(view: View) -> View:
    shape, strides = ([x[0], x[2], x[1], x[3]] for x in (view.shape, view.strides))
    return replace(view, shape=shape, strides=strides)


def _least(x: str, y: str | int) -> str:
    return f"(({x}) * ({x} < {y}) + ({y}) * ({y} <= {x}))"


def _splits(spec: AttentionSpec, tiles: str) -> str:
    """As many as keep to the schedule's workgroups and leave each enough keys, but at least one."""
    names, wanted = dict(spec.parameters), spec.schedule.workgroups
    keys = _keys("pages" in names)
    keys = _least(keys, "window + queries") if "window" in names else keys
    filling = f"ceil_div({wanted + 1}, {tiles}) - ({tiles} > 0) * ({tiles} <= {wanted})"
    enough = f"ceil_div({keys} + ({keys} == 0), {LEAST_KEYS_A_SPLIT})"
    return _least(filling, _least(enough, MAX_SPLITS))


def _state_views(matrices: str, rows: str, splits: str) -> tuple[dict[str, View], str]:
    """The workspace's arrays, and their bytes. The sums come first, to be aligned."""
    count = product(matrices, rows, splits)

    def view(width: str, offset: str) -> View:
        strides = [product(rows, splits, width), product(splits, width), width, "1"]
        return View(WORKSPACE, [matrices, rows, splits, width], strides, offset)

    def after(columns: str) -> str:
        return product(count, columns, _F32_BYTES)

    views = {"sums": view("dv", ""), "peaks": view("1", after("dv"))}
    return views | {"totals": view("1", after("(dv + 1)"))}, after("(dv + 2)")


def _limits(spec: AttentionSpec, is_paged: bool) -> Iterator[Condition]:
    """Those that no parameter's type states."""
    yield Condition(f"{_GROUP} * kv_heads == heads", "the heads of k must divide those of q")
    lengths = {"the queries": "queries", "the keys": _keys(is_paged)}
    if spec.schedule.packs_heads:
        lengths["the queries of a group of heads"] = product("queries", _GROUP)
    if "window" in dict(spec.parameters):
        lengths["the keys of the window"] = "window"
        yield Condition("window > 0", "window must be positive")
    for name, length in lengths.items():
        yield Condition(f"{length} <= {MAX_LENGTH}", f"{name} must be fewer than 2^30")
