"""Count the main loops of the default kernels at N = K = 4096. These are counts, not times.

python bench/main_loops.py [FOLDER]     # also writes each listing there
"""

import sys
from pathlib import Path

import numpy as np

import mxir

SIZE = 4096
CHIPS = ("gfx1201", "gfx1100")
DTYPES = {"f16": "float16", "bf16": "bfloat16", "i8": "int8", "e4m3": "float8_e4m3fn", "f32": "f4"}
MX = {"MXFP8": ("e4m3", 8), "MXFP4": ("e2m1", 4)}


def operand(name, rows, order="r", scales="f16"):
    """`[rows, K]`. A plan reads no element, so none is set."""
    if name in MX:
        data = np.empty((rows, SIZE * MX[name][1] // 8), "uint8")
        return mxir.MxTensor(data, np.empty((rows, SIZE // 32), "uint8"), MX[name][0])
    if name.startswith("int4"):
        data = np.zeros((rows, SIZE // 32, 16), "uint8")
        weights = mxir.NBitsTensor(data, np.empty(data.shape[:2], DTYPES[scales]), k=SIZE)
        return weights.repack(CHIPS[0]) if name.endswith("repacked") else weights
    return np.empty((rows, SIZE), DTYPES[name], "C" if order == "r" else "F")


def report_for(chip, a, b, m=SIZE, layout="rc"):
    right = operand(b, SIZE, "r" if layout[1] == "c" else "c", scales=a).T
    kernel = mxir.plan(operand(a, m, layout[0]), right, target=chip).kernels[0]
    for folder in sys.argv[1:]:
        Path(folder, f"{chip}_{a}_{b}_{m}_{layout}.s").write_text(kernel.asm, "utf-8")
    return kernel.report


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join("-" if cell is None else f"{cell}" for cell in row), "|")


def dense_row(chip, name, layout):
    report = report_for(chip, name, name, layout=layout)
    counts = (getattr(report.loop, column) for column in COLUMNS)
    tile = "x".join(map(str, report.schedule.tile))
    return chip, name, layout, tile, *counts, report.vgprs, report.spills


def quantised_row(a, b, m):
    cells = [f"{a} x {b}", m]
    for chip in CHIPS:
        report = report_for(chip, a, b, m)
        _, n, k = report.schedule.tile
        per_weight = f"{report.loop.valu * report.waves * 32 / (n * k):.2f} a weight"
        cells += [report.loop.cyc or per_weight, report.loop.mem, report.spills]
    return cells


COLUMNS = ("valu", "fma", "other", "cyc", "lds", "mem", "cover", "bar")
DENSE = [("f16", layout) for layout in ("rc", "rr", "cr", "cc")]
DENSE += [(name, "rc") for name in ("bf16", "i8", "e4m3", "f32")]
table(
    ("Chip", "Type", "Layout", "Tile", *COLUMNS, "VGPRs", "Spills"),
    [dense_row(chip, *case) for chip in CHIPS for case in DENSE],
)

WEIGHTS = [(a, b) for b in ("int4", "int4 repacked", "MXFP4") for a in ("f16", "bf16")]
QUANTISED = [(a, b, m) for a, b in WEIGHTS for m in (SIZE, 16, 1)] + [(x, x, SIZE) for x in MX]
table(
    ("Operands", "M", *(cell for chip in CHIPS for cell in (f"{chip} cyc", "mem", "Spills"))),
    [quantised_row(*case) for case in QUANTISED],
)
