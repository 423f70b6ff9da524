"""What the rows of a report come to."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

from mxir.bench.problem import Json


def time_of(row: Json) -> float | None:
    return row["mxir"] and row["mxir"]["microseconds"]


def bandwidth_of(row: Json) -> float | None:
    """The gigabytes of weights, with their scales, that mxir gets through in a second."""
    return (time := time_of(row)) and row["stored_bytes"] / time / 1e3


def speedups(row: Json) -> dict[str, float]:
    """mxir's speed over that of each peer which has a time."""
    own, peers = time_of(row), row["peers"].items()
    return {name: x["microseconds"] / own for name, x in peers if own and x["microseconds"]}


def means(rows: Sequence[Json]) -> list[Json]:
    """Geometric means over the shapes, for each series and M, with the worst shape beside each."""
    groups: dict[str, dict[int, list[Json]]] = {}
    for row in rows:
        if not row["is_boundary"] and time_of(row):
            groups.setdefault(row["series"], {}).setdefault(row["m"], []).append(row)
    bandwidths = {row["label"]: bandwidth_of(row) for row in rows}
    return [_mean(by_m[m], bandwidths) for by_m in groups.values() for m in sorted(by_m)]


def _mean(rows: Sequence[Json], bandwidths: Mapping[str, float | None]) -> Json:
    ratios: dict[str, dict[str, float]] = {}
    for row in rows:
        for peer, ratio in speedups(row).items():
            ratios.setdefault(peer, {})[row["shape"]] = ratio
    rates = {row["shape"]: row["flops"] / row["mxir"]["microseconds"] / 1e6 for row in rows}
    own = {row["shape"]: rate for row in rows if (rate := bandwidth_of(row))}
    shares = {x["shape"]: own[x["shape"]] / y for x in rows if (y := bandwidths.get(x["baseline"]))}
    return {
        "series": rows[0]["series"],
        "m": rows[0]["m"],
        "shapes": len(rows),
        "teraflops": _mean_and_worst(rates),
        "gigabytes_per_second": _mean_and_worst(own),
        "bandwidth_over_baseline": _mean_and_worst(shares) if shares else None,
        "speed_over": {peer: _mean_and_worst(by_shape) for peer, by_shape in ratios.items()},
    }


def _mean_and_worst(by_shape: dict[str, float]) -> Json:
    worst = min(by_shape, key=by_shape.__getitem__)
    return {
        "mean": statistics.geometric_mean(by_shape.values()),
        "worst": by_shape[worst],
        "worst_shape": worst,
        "shapes": len(by_shape),
    }


def steps(rows: Sequence[Json]) -> list[Json]:
    """How many times as long one more row makes a call, wherever both are timed. Worst first."""
    times = {(x["series"], x["shape"], x["m"]): time for x in rows if (time := time_of(x))}
    found = [
        {"series": series, "shape": shape, "m": m, "before": before, "after": after}
        | {"ratio": after / before}
        for (series, shape, m), before in times.items()
        if m is not None and (after := times.get((series, shape, m + 1)))
    ]
    return sorted(found, key=lambda step: -step["ratio"])
