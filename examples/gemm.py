"""Compile the tile kernel in gemm.mlir, and run it in the simulator with the checks on."""

from pathlib import Path

import numpy as np

import mxir

kernel = mxir.compile(Path(__file__).with_suffix(".mlir"), target="gfx1201")
print(kernel.report)

m, n, k = 150, 136, 200
rng = np.random.default_rng(0)
a = rng.standard_normal((m, k)).astype(np.float16)
b = rng.standard_normal((n, k)).astype(np.float16).T
d = np.full((m, n), np.nan, np.float32)

grid = (-(-m // 64), -(-n // 64))
mxir.launch(kernel, grid, a, b, d, device=mxir.Simulator(check=True))
np.testing.assert_allclose(d, a.astype(float) @ b.astype(float), atol=1e-4)
print("agrees with NumPy")
