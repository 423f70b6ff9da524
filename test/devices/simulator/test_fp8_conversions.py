"""The instructions that widen fp8, against ml_dtypes."""

import numpy as np
import pytest
from lanes import Call, Calls

FP8 = {"fp8": "float8_e4m3fn", "bf8": "float8_e5m2"}
FNUZ = {"fp8": "float8_e4m3fnuz", "bf8": "float8_e5m2fnuz"}


@pytest.mark.parametrize("chip", ["gfx1201", "gfx942"])
def test_every_code_widens_to_its_value(chip):
    forms = [(name, word) for name in FP8 for word in (0, 1)]
    calls = [
        Call(
            f"rocdl.cvt.pk.f32.{name} $0[{str(bool(word)).lower()}] : vector<2xf32>",
            ("i32",),
            "vector<2xf32>",
        )
        for name, word in forms
    ]
    kernel, lanes = Calls(chip, calls), 64 if chip == "gfx942" else 32
    for words in np.arange(256, dtype="u1").reshape(-1, lanes, 4):
        for call, (name, word) in zip(calls, forms, strict=True):
            codes = words.view((FNUZ if chip == "gfx942" else FP8)[name])[:, 2 * word :][:, :2]
            np.testing.assert_array_equal(kernel(call, words)[:, :8].view("f4"), codes.astype("f4"))


def test_packing_rounds_towards_zero(rng):
    call = Call("rocdl.cvt.pkrtz $0, $1 : vector<2xf16>", ("f32", "f32"), "vector<2xf16>")
    values = (rng.standard_normal((32, 2)) * 2.0 ** rng.integers(-26, 18, (32, 2))).astype("f4")
    values[:2] = [[np.inf, np.nan], [-1e30, -0.0]]
    with np.errstate(over="ignore"):
        nearest = values.astype("f2")
    expected = np.where(abs(nearest) > abs(values), np.nextafter(nearest, np.float16(0)), nearest)
    got = Calls("gfx1201", [call])(call, values[:, :1], values[:, 1:])
    np.testing.assert_array_equal(got[:, :4].view("f2"), expected)
