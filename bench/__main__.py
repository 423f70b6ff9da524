"""Count the main loops of mxir's, Triton's and IREE's kernels. These are counts, not times.

A run of all cases with the peers also takes the host's times, and rewrites the figures of
docs/performance.md and docs/counts.md.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

from bench import page
from bench.cases import CASES, AttentionCase, Case
from bench.compilers import rows_of
from bench.listings import Row

_CORES = len(os.sched_getaffinity(0))


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="cases, such as 'gfx1201 f16 r'")
    add("--no-peers", action="store_true", help="compile with mxir alone")
    add("--listings", type=Path, metavar="FOLDER", help="also write each row's assembly there")
    add("--compile-time", action="store_true", help="only time mxir's and Triton's compilers")
    add("--tuner", action="store_true", help="only hold the default schedules against the tuner's")
    arguments = parser.parse_args()
    cases = [case for case in CASES if re.search(arguments.only, str(case))]
    if not cases:
        parser.error(f"no case matches {arguments.only!r}")
    os.environ["MXIR_TUNING_FILE"] = ""

    if arguments.tuner:
        from bench.defaults import defaults_are_near_the_best

        gemms = [case for case in cases if isinstance(case, Case)]
        return 0 if defaults_are_near_the_best(gemms, _CORES) else 1
    if arguments.compile_time:
        from bench.compile_time import compile_times

        print(compile_times())
        return 0

    rows = _all_rows(cases, with_peers=not arguments.no_peers)
    print(page.counts_table(rows))
    if arguments.listings:
        _write_listings(rows, arguments.listings)
    if not arguments.no_peers and cases == CASES:
        _rewrite_page(rows)
    return 0


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _all_rows(cases: list[Case | AttentionCase], with_peers: bool) -> list[Row]:
    rows = []
    with _processes(_CORES) as pool:
        for done, found in enumerate(pool.map(partial(rows_of, with_peers=with_peers), cases), 1):
            rows += found
            if sys.stderr.isatty():
                print(f"{done} of {len(cases)} cases", end="\r", file=sys.stderr)
    return rows


def _write_listings(rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        name = re.sub(r"\W+", "_", f"{row.case} {row.listing.compiler}")
        (folder / f"{name}.s").write_text(row.listing.assembly, "utf-8")


def _rewrite_page(rows: list[Row]) -> None:
    from bench.chart import draw
    from bench.compile_time import compile_times
    from bench.host_call import call_times
    from bench.shipping import cache_hit_time, export_sizes
    from bench.simulator import simulator_times

    draw(rows, page.PAGE.with_suffix(".svg"))
    page.rewrite("counts", page.counts_table(rows), page.COUNTS_PAGE)
    page.rewrite("versions", _versions(rows[0]))
    for name, measure in {
        "compile times": compile_times,
        "cache hit": cache_hit_time,
        "calls": call_times,
        "simulator": simulator_times,
        "exports": export_sizes,
    }.items():
        with _processes(1) as pool:
            figures = pool.submit(measure).result()
        print(f"\n{name}\n\n{figures}", flush=True)
        page.rewrite(name, figures)
    print(f"rewrote {page.PAGE}, its chart and {page.COUNTS_PAGE}", file=sys.stderr)


def _versions(ours: Row) -> str:
    triton, iree = map(metadata.version, ("triton", "iree-base-compiler"))
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))
    return (
        f"These are from {ours.listing.report.clang}, Triton {triton} and IREE {iree}. Times are "
        f"the host's:\n{_CORES} cores of {processor[1] if processor else 'an unnamed processor'}."
    )


if __name__ == "__main__":
    sys.exit(main())
