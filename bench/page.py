"""The tables of docs/performance.md and docs/counts.md, and putting them there."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from bench.listings import Row
from mxir.bench.markdown import table

PAGE = Path(__file__).parents[1] / "docs/performance.md"
COUNTS_PAGE = PAGE.with_name("counts.md")

_COUNTS = ("valu", "other", "cyc", "lds", "mem", "cover", "bar")


def counts_table(rows: Iterable[Row]) -> str:
    header = ("Case", "By", "Tile", *_COUNTS, "VGPRs", "Spills", "Scratch", "Conflicts", "Bound")
    return table(header, map(_cells, rows))


def _cells(row: Row) -> list[object]:
    case, report = row.case, row.listing.report
    counts = {name: getattr(row.loop, name) for name in _COUNTS}
    if not row.loop.mat:
        counts["valu"] = f"{row.valu_per_product:.2f} a product"
    tile = "x".join(map(str, row.listing.tile))
    cells = [row.listing.compiler, tile, *counts.values(), row.vgprs, row.spills]
    if not report:
        return ["", *cells, "", "", ""]
    return [case, *cells, report.scratch_bytes, report.bank_conflicts, row.listing.limit]


def rewrite(name: str, content: str, page: Path = PAGE) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text("utf-8")
    place = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", text, re.S)
    if not place:
        raise SystemExit(f"{page} has no place for {name}")
    page.write_text(f"{text[: place.start(1)]}\n{content}\n\n{text[place.end(1) :]}", "utf-8")
