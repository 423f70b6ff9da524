"""Intrinsics that other compilers' kernels use, against the tables and examples of AMD's manuals."""

import functools

import numpy as np
import pytest
from lanes import Call, Calls, lane_kernel, run, wave_size, with_constants

import mxir

pytestmark = pytest.mark.slow
KEPT, ZERO = -1, -2


def intrinsic(name, operands, types, result="i32"):
    """The operands that start with $ are loaded."""
    text = f'llvm.call_intrinsic "llvm.amdgcn.{name}"({operands}) : ({types}) -> {result}'
    loaded = [y for x, y in zip(operands.split(", "), types.split(", "), strict=True) if "$" in x]
    return Call(text, tuple(loaded), result)


def dpp(control, rows=15, banks=15, gives_zero="false"):
    operands = f"$0, $1, %c{control}, %c{rows}, %c{banks}, %{gives_zero}"
    return intrinsic("update.dpp", operands, "i32, i32, i32, i32, i32, i1")


def in_rows(*sources):
    return [x if x < 0 else row + x for row in range(0, 64, 16) for x in sources]


def permlane(name):
    operands = f"$0, $1, %c{0x76543201}, %c{0x0EDCBA9F}, %false, %false"
    return intrinsic(name, operands, "i32, i32, i32, i32, i1, i1")


SELECTED = [1, 0, *range(2, 8), 15, *range(9, 15), 0]
# For each lane, the lane whose value it gets.
EVERYWHERE = {
    dpp(0b00_11_01_10): [quad + x for quad in range(0, 64, 4) for x in (2, 1, 3, 0)],
    dpp(0x103): in_rows(*range(3, 16), *[KEPT] * 3),
    dpp(0x112, gives_zero="true"): in_rows(ZERO, ZERO, *range(14)),
    dpp(0x121): in_rows(15, *range(15)),
    dpp(0x140, banks=0b0110, gives_zero="true"): in_rows(
        *[KEPT] * 4, *range(11, 3, -1), *[KEPT] * 4
    ),
    dpp(0x141): in_rows(*range(7, -1, -1), *range(15, 7, -1)),
    dpp(0x155): in_rows(*[5] * 16),
    intrinsic("readlane", "$1, %c19", "i32, i32")._replace(operand_types=("i32",) * 2): [19] * 64,
}
for pattern, sources in {
    0x041F: np.arange(64) ^ 1,
    0x0078: np.arange(64) & ~7 | 3,
    0x801B: np.arange(64) ^ 3,
}.items():
    call = intrinsic("ds.swizzle", f"$1, %c{pattern}", "i32, i32")
    EVERYWHERE[call._replace(operand_types=("i32",) * 2)] = sources.tolist()
EXCHANGES = {
    "gfx1201": EVERYWHERE
    | {
        dpp(0x169): [x ^ 9 for x in range(32)],
        permlane("permlane16"): in_rows(*SELECTED),
        permlane("permlanex16"): [16 + x for x in SELECTED] + SELECTED,
    },
    "gfx942": EVERYWHERE
    | {
        dpp(0x130): [*range(1, 64), KEPT],
        dpp(0x134): [*range(1, 64), 0],
        dpp(0x138): [KEPT, *range(63)],
        dpp(0x13C): [63, *range(63)],
        dpp(0x142, rows=0b1010): [KEPT] * 16 + [15] * 16 + [KEPT] * 16 + [47] * 16,
        dpp(0x143, rows=0b1100): [KEPT] * 32 + [31] * 32,
    },
}
PUSH = intrinsic("ds.permute", "$0, $1", "i32, i32")
BELOW = [intrinsic(f"mbcnt.{half}", "$0, $1", "i32, i32") for half in ("lo", "hi")]
MEDIAN = intrinsic("fmed3", "$0, $1, $2", "f32, f32, f32", "f32")
DOTS = [intrinsic("sdot4", f"$0, $1, $2, %{x}", "i32, i32, i32, i1") for x in ("false", "true")]
TWO_OVER_PI = intrinsic("trig.preop", "$0, $1", "f64, i32", "f64")


@functools.cache
def calls_for(target):
    others = [PUSH, *BELOW, MEDIAN, *DOTS, TWO_OVER_PI] * (target == "gfx942")
    return Calls(target, [*EXCHANGES[target], *others])


def first(dtype, call, *operands, target="gfx942"):
    return calls_for(target)(call, *operands).view(dtype)[:, 0]


@pytest.mark.parametrize("target", EXCHANGES)
def test_which_lane_each_reads(target, rng):
    kept, values = rng.integers(1, 1 << 30, (2, wave_size(target)), "i4")
    for call, sources in EXCHANGES[target].items():
        expected = [
            {KEPT: own, ZERO: 0}.get(x, values[x]) for own, x in zip(kept, sources, strict=False)
        ]
        assert first("i4", call, kept, values, target=target).tolist() == expected, call.text


def test_lanes_push_and_count(rng):
    values, order = rng.integers(1, 1 << 30, 64, "i4"), rng.permutation(64).astype("i4")
    assert first("i4", PUSH, 4 * order, values)[order].tolist() == values.tolist()
    masks = np.full(64, 0b1011, "i4")
    low, high = (first("i4", call, masks, values) - values for call in BELOW)
    assert low.tolist() == [0, 1, 2, 2] + [3] * 60
    assert high.tolist() == [0] * 33 + [1, 2, 2] + [3] * 28


def test_a_ballot_counts_active_lanes():
    body = """%bit = arith.andi %lane, %c1 : i32 %is_odd = arith.cmpi ne, %bit, %zero : i32
      %is_low = arith.cmpi ult, %lane, %c6 : i32
      scf.if %is_low {
        %votes = rocdl.ballot %is_odd : i32
        llvm.store %votes, %mine : i32, !llvm.ptr<1>
      }"""
    assert run(lane_kernel(with_constants(body))).tolist() == [0b101010] * 6 + [-1] * 26


def test_median_and_integer_dots(rng):
    x = rng.normal(size=(3, 64)).astype("f4")
    x[[0, 1, 2], [0, 1, 2]] = np.nan
    expected = np.where(np.isnan(x).any(0), np.nanmin(x, 0), np.median(x, 0))
    assert first("f4", MEDIAN, *x).tolist() == expected.tolist()
    a, b = rng.integers(-128, 128, (2, 64, 4), "i1")
    c = np.full(64, (1 << 31) - 100, "i4")
    exact = (a.astype("i8") * b).sum(1) + c
    assert first("i4", DOTS[0], a, b, c).tolist() == exact.astype("i4").tolist()
    assert first("i4", DOTS[1], a, b, c).tolist() == exact.clip(max=(1 << 31) - 1).tolist()


def test_every_bit_of_two_over_pi():
    def arctan_of_inverse(n):
        return sum(
            (-1) ** k * ((1 << 1400) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(320)
        )

    bits = (2 << 2800) // (
        16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)
    )  # Machin's formula
    powers, segments = np.linspace(0, 1023, 64).astype(int), np.arange(64, dtype="i4") % 3
    found = first("f8", TWO_OVER_PI, np.exp2(powers), segments)
    for power, segment, value in zip(powers.tolist(), segments.tolist(), found, strict=True):
        end = 53 * (segment + 1) + max(power - 54, 0)
        assert value == np.ldexp(
            float((bits >> 1400 - end) % (1 << 53)), 128 * (power >= 945) - end
        )


def test_an_unknown_intrinsic_is_refused_by_name():
    kernel = lane_kernel('%t = llvm.call_intrinsic "llvm.amdgcn.s.getpc"() : () -> i64')
    with pytest.raises(mxir.IRError, match=r"calls llvm\.amdgcn\.s\.getpc, which is not known"):
        run(kernel)
