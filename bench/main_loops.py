"""Count the main loops of the default kernels at 4096^3. These are counts, not times.

python bench/main_loops.py [FOLDER]     # also writes each listing there
"""

import sys
from pathlib import Path

import numpy as np

import mxir

SIZE = 4096
CASES = [
    *(("float16", layout) for layout in ("rc", "rr", "cr", "cc")),
    *((dtype, "rc") for dtype in ("bfloat16", "int8", "float8_e4m3fn", "float32")),
]
COLUMNS = ("mat", "valu", "fma", "other", "cyc", "lds", "mem", "cover", "bar")


def row(*cells):
    print("|", " | ".join("-" if cell is None else f"{cell}" for cell in cells), "|")


row("chip", "type", "layout", "tile", *COLUMNS, "VGPRs", "spills")
row(*["---"] * (len(COLUMNS) + 6))
for target in ("gfx1201", "gfx1100"):
    for dtype, layout in CASES:
        a, b = (np.empty((SIZE, SIZE), dtype, "C" if order == "r" else "F") for order in layout)
        [kernel] = mxir.plan(a, b, target=target).kernels
        report = kernel.report
        counts = (getattr(report.loop, column) for column in COLUMNS)
        tile = "x".join(map(str, report.schedule.tile))
        row(target, dtype, layout, tile, *counts, report.vgprs, report.spills)
        for folder in sys.argv[1:]:
            Path(folder, f"{target}_{dtype}_{layout}.s").write_text(kernel.asm, "utf-8")
