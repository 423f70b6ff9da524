"""The report of `--mlir-timing`, in MLIR's layout. It covers Python passes and clang too."""

from __future__ import annotations

from collections.abc import Sequence

_RULE = f"==={'-' * 73}==="


def timing_report(steps: Sequence[tuple[str, float]]) -> str:
    total = sum(seconds for _, seconds in steps)
    rows = [
        f"  {seconds:8.4f} ({seconds / total:6.1%})  {name}"
        for name, seconds in [*steps, ("Total", total)]
    ]
    title = "... Execution time report ...".center(len(_RULE)).rstrip()
    summary = f"  Total Execution Time: {total:.4f} seconds\n"
    return "\n".join([_RULE, title, _RULE, summary, "  ----Wall Time----  ----Name----", *rows])
