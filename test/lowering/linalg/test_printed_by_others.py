"""What upstream MLIR and IREE print for a layer is compiled as it is, and run."""

import importlib.util
import math
import subprocess
from pathlib import Path
from shutil import which

import numpy as np
import pytest
from support import needs, poisoned, random, relative_error, run

import mxir

pytestmark = pytest.mark.slow

INPUTS = Path(__file__).with_name("Inputs")
FROM_TOSA = (
    "func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor),canonicalize"
)
BUFFERISE = "one-shot-bufferize{bufferize-function-boundaries}"
PLAIN = BUFFERISE.replace("}", " function-boundary-type-conversion=identity-layout-map}")
FROM_TORCH = (
    "func.func(torch-decompose-complex-ops,convert-torch-to-linalg,convert-torch-to-arith),"
    "torch-func-backend-type-conversion,"
    "func.func(canonicalize,torch-finalizing-backend-type-conversion)"
)
needs_iree = needs(importlib.util.find_spec("iree"), "IREE")


def error_of(text, operands, expected, dtype):
    out = poisoned(expected.shape, dtype)
    mxir.launch(mxir.compile(text, target="gfx1201"), None, *operands, out)
    return relative_error(out, expected)


@needs(which("mlir-opt-22"), "mlir-opt-22")
@pytest.mark.parametrize(
    "passes",
    [
        "cse",
        "linalg-generalize-named-ops,linalg-fold-unit-extent-dims,linalg-fuse-elementwise-ops",
        f"cse,{BUFFERISE}",
        f"{PLAIN},buffer-results-to-out-params{{modify-public-functions}},buffer-deallocation-pipeline",
        "one-shot-bufferize",
    ],
    ids=["named", "generic", "bufferised", "out-params", "partly-bufferised"],
)
def test_from_tosa(rng, passes):
    command = ["mlir-opt-22", INPUTS / "tosa.mlir", "-p", f"builtin.module({FROM_TOSA},{passes})"]
    x, w, bias = (random(rng, shape, "f4") for shape in ((24, 40), (56, 40), (56,)))
    text = subprocess.check_output(command, text=True)
    assert error_of(text, (x, w, bias), (x @ w.T + bias).clip(0, 6), "f4") < 1e-6


@needs_iree
def test_from_stablehlo(rng):
    flags = "--iree-stablehlo-input-transformation-pipeline", "--mlir-print-debuginfo"
    text = run("iree-opt", INPUTS / "stablehlo.mlir", *flags).stdout
    x, w, bias = random(rng, (2, 12, 40), "f2"), random(rng, (56, 40), "f2"), random(rng, 56, "f4")
    assert error_of(text, (x, w, bias), np.maximum(x.astype("f8") @ w.T + bias, 0), "f2") < 1e-3


@needs_iree
def test_from_torch(rng):
    text = run("iree-opt", INPUTS / "torch.mlir", "-p", f"builtin.module({FROM_TORCH})").stdout
    x, w, bias = (random(rng, shape, "f2") for shape in ((2, 12, 40), (56, 40), (56,)))
    y = x.astype("f8") @ w.T + bias
    assert (
        error_of(text, (x, w, bias), y / 2 * (1 + np.vectorize(math.erf)(y / 2**0.5)), "f2") < 1e-3
    )
