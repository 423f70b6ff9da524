"""A report's JSON as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from mxir.bench.problem import Json
from mxir.bench.summary import bandwidth_of, speedups, time_of
from mxir.compiler.analysis.cards import card_for
from mxir.dialects.hardware.targets import target_named

_STEPS_OF_A_SERIES = 3  # the JSON has all
_ROWS_OF_A_SCREEN = 16
_RATES = {  # by their columns: the key of a mean, and the digits after the point
    "TFLOP/s": ("teraflops", 1),
    "GB/s": ("gigabytes_per_second", 0),
    "Share": ("bandwidth_over_baseline", 2),
}
_MACHINE_LABELS = {"mxir": "mxir", "numpy": "NumPy", "torch": "PyTorch"}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def text(cell: object) -> str:
        shown = "-" if cell is None else f"{cell:g}" if isinstance(cell, float) else str(cell)
        return " ".join(shown.replace("|", "\\|").split())

    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)


def overview(report: Json) -> str:
    """What fits on a screen."""
    machine, rows = report["machine"], report["rows"]
    facts = [(_MACHINE_LABELS.get(key, key.title()), value) for key, value in machine.items()]
    parts = [f"# mxir bench on {machine['card'] or machine['chip']}", table(("", ""), facts)]
    if not machine["card"]:
        parts += [
            f"**No GPU was used, so nothing was run, checked or timed.** These are counts in the "
            f"code for {machine['chip']}, and the limit in a roofline model of the "
            f"{card_for(target_named(machine['chip'])).name}.",
            _counts([row for row in rows if not row["is_boundary"]]),
        ]
    else:
        parts += [*_checks(report), *_means(report["means"]), *_steps(report["steps"])]
        parts += _times(rows) if len(rows) <= _ROWS_OF_A_SCREEN else []
    return "\n\n".join([*parts, *_notes(rows)]) + "\n"


def whole(report: Json) -> str:
    if not report["machine"]["card"] or len(report["rows"]) <= _ROWS_OF_A_SCREEN:
        return overview(report)
    return "\n".join([overview(report), "\n\n".join(_times(report["rows"])), ""])


def failures(report: Json) -> list[Json]:
    return [row for row in report["rows"] if row["mxir"] and row["mxir"]["failure"]]


def _checks(report: Json) -> Iterator[str]:
    rows, failed = report["rows"], failures(report)
    yield (
        f"{len(rows) - len(failed)} of {len(rows)} problems agree with their reference, "
        "and give the same bits when they are repeated."
    )
    if failed:
        cells = (
            (x["label"], x["mxir"]["failure"], _error(x), x["counts"]["schedule"]) for x in failed
        )
        yield table(("FAILED", "Cause", "Error", "Schedule"), cells)
    if not report["machine"]["torch"]:
        yield "PyTorch's kernels were not timed."


def _means(means: Sequence[Json]) -> Iterator[str]:
    peers = list(dict.fromkeys(peer for mean in means for peer in mean["speed_over"]))

    def figure(x: Json | None, shapes: int, digits: int) -> str | None:
        if x is None:
            return None
        worst = f" ({x['worst']:.{digits}f})" * (shapes > 1)
        return f"{x['mean']:.{digits}f}{worst}" + f" on {x['shapes']}" * (x["shapes"] < shapes)

    def cells(mean: Json) -> list[object]:
        ratios = (figure(mean["speed_over"].get(peer), mean["shapes"], 2) for peer in peers)
        rates = (figure(mean[key], mean["shapes"], digits) for key, digits in _RATES.values())
        return [mean["series"], mean["m"], mean["shapes"], *rates, *ratios]

    if means:
        yield "## Speed"
        yield (
            "mxir's speed over each peer's: the geometric mean over the shapes, and the worst in "
            "brackets. `read` only streams the weights' codes, or K and V. Beside quantised "
            "weights, `torch.matmul` has dense bf16. GB/s counts the weights with their scales, "
            "and its share is of the first series' on the same shapes."
        )
        yield table(("Series", "M", "Shapes", *_RATES, *peers), map(cells, means))


def _steps(steps: Sequence[Json]) -> Iterator[str]:
    by_series: dict[str, list[Json]] = {}
    for step in steps:
        by_series.setdefault(step["series"], []).append(step)
    cells = [
        (
            series,
            x["shape"],
            f"{x['m']} to {x['m'] + 1}",
            f"{x['before']:.1f} to {x['after']:.1f}",
            f"{x['ratio']:.2f}",
        )
        for series, own in by_series.items()
        for x in own[:_STEPS_OF_A_SERIES]
    ]
    if steps:
        yield "## One more row"
        yield f"The worst steps of each series, of {len(steps)} that were timed."
        yield table(("A x B", "NxK", "M", "Microseconds", "Times as long"), cells)


def _notes(rows: Sequence[Json]) -> Iterator[str]:
    labels: dict[str, list[str]] = {}
    for row in rows:
        notes = [*row["counts"]["notes"]]
        notes += [f"{name}: {x['failure']}" for name, x in row["peers"].items() if x["failure"]]
        if row["mxir"] and row["mxir"]["may_be_cached"]:
            notes.append("the weights are so small that their copies may stay in a cache")
        for note in notes:
            labels.setdefault(note, []).append(row["label"])
    if labels:
        yield "## Notes"
        yield "\n".join(
            f"- {first}{f' and {len(others)} more' * bool(others)}: {note}"
            for note, (first, *others) in labels.items()
        )


def _error(row: Json) -> str | None:
    return None if (error := row["mxir"]["error"]) is None else f"{error:.1e}"


def _times(rows: Sequence[Json]) -> list[str]:
    rows = [row for row in rows if not row["is_boundary"]]
    peers = list(dict.fromkeys(peer for row in rows for peer in row["peers"]))

    def cells(row: Json) -> list[object]:
        own, ratios = time_of(row), speedups(row)
        others = (
            f"{row['peers'][x]['microseconds']:.1f} ({ratios[x]:.2f})" if x in ratios else None
            for x in peers
        )
        problem = row["series"], row["shape"], row["m"]
        time = f"{own:.1f}" if own else "FAILED"
        bandwidth = (rate := bandwidth_of(row)) and f"{rate:.0f}"
        return [*problem, time, bandwidth, *others, _error(row), row["counts"]["schedule"]]

    header = ("Series", "Shape", "M", "mxir", "GB/s", *peers, "Error", "Schedule")
    legend = "Microseconds a call. For a peer, mxir's speed over the peer's follows in brackets."
    return ["## Times", legend, table(header, map(cells, rows))]


def _counts(rows: Sequence[Json]) -> str:
    names = ("launches", "vgprs", "spills", "lds_bytes", "cyc", "other")

    def cells(row: Json) -> list[object]:
        counts = row["counts"]
        limit = counts["roofline"] and counts["roofline"]["resource"]
        figures = (*map(counts.get, names), limit, counts["schedule"])
        return [row["series"], row["shape"], row["m"], *figures]

    header = ("Launches", "VGPRs", "Spills", "LDS bytes", "cyc", "other", "Limit", "Schedule")
    return table(("Series", "Shape", "M", *header), map(cells, rows))
