"""The chart of docs/performance.md: the cases at 4096^3 that a peer has too."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.cases import SIZE, Case
from bench.listings import Row

_STYLES = {
    "Triton": {"color": "#E69F00", "marker": "s", "s": 34},
    "IREE": {"color": "#009E73", "marker": "^", "s": 42},
    "mxir": {"color": "#0050A0", "marker": "o", "s": 26},
}


def draw(rows: Sequence[Row], path: Path) -> None:
    cases = _charted(rows)
    figure = Figure(figsize=(9, 1.4 + 0.23 * len(cases)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for compiler, style in _STYLES.items():
        points = []
        for place, found in enumerate(cases.values()):
            if own := [row for row in found if row.listing.compiler.startswith(compiler)]:
                best, floor = min(own, key=lambda row: row.cost), min(row.floor for row in found)
                points.append((place, 100 * (best.loop.cyc / floor - 1), best.loop.other))
        places, excess, other = zip(*points, strict=True)
        left.scatter(excess, places, label=compiler, zorder=2, **style)
        right.scatter(other, places, zorder=2, **style)

    left.set_xscale("symlog", linthresh=1, linscale=0.5)
    left.set_xticks([0, 1, 3, 10, 30, 100], ["0", "1%", "3%", "10%", "30%", "100%"])
    left.set_xlim(-0.2, 400)
    left.set_title("cyc: above the matrix unit's floor", fontsize=10)
    right.set_xscale("log")
    right.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    right.set_title("other: instructions for each matrix instruction", fontsize=10)
    left.set_yticks(range(len(cases)), list(map(str, cases)), fontsize=9)
    left.set_ylim(len(cases) - 0.5, -0.5)
    chips = [case.chip for case in cases]
    for axes in (left, right):
        axes.minorticks_off()
        axes.grid(color="#E8E8E8")
        for chip in list(dict.fromkeys(chips))[1:]:
            axes.axhline(chips.index(chip) - 0.5, color="#888888", linewidth=0.8)
    figure.suptitle("Main loops at 4096³: counts of machine code, not times. Lower is better.")
    figure.legend(loc="outside lower center", ncols=len(_STYLES), frameon=False, reverse=True)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mxir"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _charted(rows: Sequence[Row]) -> dict[Case, list[Row]]:
    cases: dict[Case, list[Row]] = {}
    for row in rows:
        if isinstance(row.case, Case) and row.loop.mat and row.case.m >= SIZE - 1:
            cases.setdefault(row.case, []).append(row)
    return {case: found for case, found in cases.items() if len(found) > 1}
