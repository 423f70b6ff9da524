"""Each kind of op without encodings, and beside an author's own, against NumPy.

The numbers are small integers, so every layout must give the same bits.
"""

import os
from random import Random

import ml_dtypes
import numpy as np
import pytest
from chips import FAMILIES, accumulator_encoding
from open_kernels import ALIGNED, conversions
from support import aligned, exact, poisoned

import mxir
from mxir import tile
from mxir.dialects.elements import element_named
from mxir.dialects.hardware.targets import TARGETS

SIDE = 64
PROGRAMS = int(os.environ.get("MXIR_TEST_PROGRAMS", 12))
WHOLE = (0, 0), (SIDE, SIDE)


def dtype_of(element):
    name = element_named(element).dtype
    return np.dtype(getattr(ml_dtypes, name, name))


def integers(rng, shape, element):
    low = 0 if element.startswith("u") else -3
    return aligned(rng.integers(low, 4, shape).astype(dtype_of(element)))


def run(source, chip, shape, *operands, dtype="f4", waves=None):
    kernel, y = mxir.compile(source, target=chip, waves=waves), aligned(poisoned(shape, dtype))
    mxir.launch(kernel, 1, *operands, y)
    return y, kernel


def of_a_matrix(body, element="f16"):
    x_type, y_type = tile.matrix(element, **ALIGNED), tile.matrix("f32", **ALIGNED)

    @tile.kernel(x=x_type, y=y_type)
    def program(x, y):
        y.store(body(x), (0, 0))

    return program


class _Expressions:
    """Builds one random expression both on tiles and in NumPy. Its values stay within 0 to 7."""

    def __init__(self, seed, chip, x, data):
        self.random, self.chip, self.x, self.data = Random(seed), chip, x, data
        self.waves, self.known = self.random.choice((1, 2, 4)), []

    def side(self):
        return self.random.choice((16, 32, SIDE))

    def make(self, shape, depth):
        kinds = (self.load, self.load, self.iota, self.reused)
        if depth:
            kinds = (self.dot, self.dot, self.sum, self.masked, self.transposed, self.part)
            kinds += (self.reduced, self.reduced, self.looped, self.encoded)
        held, expected = self.random.choice(kinds)(shape, depth - 1)
        self.known.append((held, expected))
        return held, expected

    def load(self, shape, _):
        if self.random.random() < 0.3:
            return self.x.T.load((0, 0), shape).astype("i32"), self.data.T[: shape[0], : shape[1]]
        return self.x.load((0, 0), shape).astype("i32"), self.data[: shape[0], : shape[1]]

    def iota(self, shape, _):
        axis = self.random.randrange(2)
        return tile.iota(shape, axis) & 7, np.indices(shape)[axis] & 7

    def reused(self, shape, depth):
        alike = [pair for pair in self.known if pair[0].shape == shape]
        return self.random.choice(alike) if alike else self.load(shape, depth)

    def dot(self, shape, depth):
        k = self.side()
        (a, left), (b, right) = self.make((shape[0], k), depth), self.make((k, shape[1]), depth)
        return tile.dot(a.astype("f16"), b.astype("f16")).astype("i32") & 7, left @ right & 7

    def sum(self, shape, depth):
        (a, left), (b, right) = self.make(shape, depth), self.make(shape, depth)
        return a + b & 7, left + right & 7

    def masked(self, shape, depth):
        (a, left), (b, right) = self.make(shape, depth), self.make(shape, 0)
        return a.where(b > 2, 1), np.where(right > 2, left, 1)

    def transposed(self, shape, depth):
        held, expected = self.make(shape[::-1], depth)
        return held.T, expected.T

    def part(self, shape, depth):
        held, expected = self.make((SIDE, SIDE), depth)
        place = tuple(slice(SIDE - size, SIDE) for size in shape)
        return held[place], expected[place]

    def reduced(self, shape, depth):
        """One tile's sums along an axis, added to another; perhaps by way of a vector."""
        axis, other = self.random.randrange(2), list(shape)
        other[axis] = self.side()
        (a, left), (b, right) = self.make(tuple(other), depth), self.make(shape, depth)
        sums = a.reduce(axis)
        if self.random.random() < 0.5:
            sums = (sums[:, 0] ^ 0)[:, None] if axis else sums[0]
        return sums + b & 7, left.sum(axis, keepdims=True) + right & 7

    def looped(self, shape, depth):
        initial, start = self.make(shape, 0)
        outside, added = list(self.known), []

        def step(_, carried):
            held, expected = self.make(shape, depth)
            added.append(expected)
            return carried + held & 7

        total = tile.loop(0, 3, 1, step, initial, prefetch=self.random.random() < 0.5)
        self.known = outside
        return total, start + 3 * added[0] & 7

    def encoded(self, shape, depth):
        held, expected = self.make(shape, depth)
        lanes = (TARGETS[self.chip].wave_size // 4, 4)
        blocked = tile.Blocked((1, 2), lanes, (1, self.waves), (1, 0))
        given = self.random.choice((blocked, accumulator_encoding(self.chip, (self.waves, 1))))
        return (held.convert(given) ^ 1).convert(None), expected ^ 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_random_expression(seed):
    chip, data = (
        FAMILIES[seed % len(FAMILIES)],
        np.random.default_rng(seed).integers(0, 8, WHOLE[1]),
    )
    made = {}

    def body(x):
        writer = _Expressions(seed, chip, x, data)
        held, made["expected"] = writer.make((writer.side(), writer.side()), 3)
        made["waves"] = writer.waves
        return held.astype("f32")

    source, x = of_a_matrix(body), aligned(data.astype("f2"))
    y, _ = run(source, chip, made["expected"].shape, x, waves=made["waves"])
    np.testing.assert_array_equal(y, made["expected"])


def test_a_transposed_copy_is_wide_on_both_sides(radeon, rng):
    source, x = of_a_matrix(lambda x: x.load(*WHOLE).T, "f32"), integers(rng, WHOLE[1], "f32")
    y, kernel = run(source, radeon, x.shape, x)
    np.testing.assert_array_equal(y, x.T)
    assert [way for _, _, way, _ in conversions(source, radeon)] == ["lds"]
    assert "buffer_load_b32" not in kernel.asm and "buffer_store_b32" not in kernel.asm


def test_a_rows_sum_is_converted_and_not_the_tile_that_it_came_from(radeon):
    def normalised(x):
        a = x.load(*WHOLE)
        return tile.dot(a, x.load((SIDE, 0), WHOLE[1])) / a.astype("f32").reduce(1)

    shapes = [shape for _, shape, _, _ in conversions(of_a_matrix(normalised), radeon)]
    assert sorted(shapes) == [(SIDE, 1), WHOLE[1], WHOLE[1]]


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1201", "gfx950", "sm_90"])
@pytest.mark.parametrize("given", ["accumulator", "operand", "loaded"])
def test_an_encoding_that_the_author_gave_is_kept(chip, given, rng):
    parent = accumulator_encoding(chip, (1, 2), transposed=True)
    loaded = tile.Blocked((2, 2), (TARGETS[chip].wave_size // 4, 4), (1, 2), (0, 1))
    encoding = {"accumulator": parent, "operand": tile.DotOperand(1, parent, 4), "loaded": loaded}

    def product(x):
        b = x.load(*WHOLE) if given == "accumulator" else x.load(*WHOLE).convert(encoding[given])
        zeros = tile.full(WHOLE[1], 0, "f32", parent if given == "accumulator" else None)
        return tile.dot(x.load(*WHOLE), b, zeros)

    source, x = of_a_matrix(product), integers(rng, WHOLE[1], "f16")
    y, kernel = run(source, chip, x.shape, x)
    np.testing.assert_array_equal(y, exact(x) @ exact(x))
    assert kernel.report.waves == 2 and len(conversions(source, chip)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "types", "shape", "way"),
    [
        ("gfx1100", ("f8E4M3FN", "f8E5M2", "f32"), (32, 32, 32), "f16 into f32"),
        ("gfx1201", ("f32", "f32", "f32"), (32, 32, 8), "f32 into f32 with vector FMAs"),
        ("gfx1201", ("f16", "bf16", "f32"), (16, 16, 16), "f32 into f32 with vector FMAs"),
        ("gfx1201", ("f16", "f16", "f32"), (1, 64, 32), "f32 into f32 with vector FMAs"),
        ("gfx1100", ("f16", "f16", "f16"), (32, 32, 16), None),
        ("gfx942", ("f16", "f16", "f16"), (32, 32, 16), "f16 into f32"),
        ("gfx942", ("f64", "f64", "f64"), (32, 16, 8), None),
        ("gfx950", ("ui8", "i8", "i32"), (32, 32, 32), "f16 into f32"),
        ("gfx950", ("i8", "i8", "i32"), (32, 32, 128), None),
        ("gfx1250", ("f16", "f16", "f32"), (32, 32, 16), "f32 into f32"),
        ("sm_90", ("i8", "i8", "i32"), (32, 8, 32), "f16 into f32"),
        ("sm_90", ("i8", "i8", "i32"), (16, 8, 512), "f16 into f32"),
        ("gfx1201", ("f16", "i8", "f32"), (16, 16, 16), "f16 into f32"),
        ("gfx942", ("f16", "f16", "f32"), (32, 32, 8), "f32 into f32"),
        ("gfx1201", ("bf16", "bf16", "f32"), (2, 32, 16, 32), None),
        ("gfx1100", ("f32", "f32", "f32"), (2, 16, 16, 8), "f32 into f32 with vector FMAs"),
    ],
)
def test_a_dot_without_an_instruction_is_widened_with_a_remark(chip, types, shape, way, rng):
    *batch, m, n, k = shape
    shapes, rank = ((*batch, m, k), (*batch, k, n), (*batch, m, n)), len(shape) - 1
    a_type, b_type, y_type = (
        tile.array(x, [None] * rank, [None] * (rank - 1) + [1]) for x in types
    )

    @tile.kernel(a=a_type, b=b_type, y=y_type)
    def product(a, b, y):
        origin, ones = [0] * rank, tile.full(shapes[2], 1, types[2])
        y.store(tile.dot(a.load(origin, shapes[0]), b.load(origin, shapes[1]), ones), origin)

    a, b = (integers(rng, *pair) for pair in zip(shapes[:2], types, strict=False))
    y, kernel = run(product, chip, shapes[2], a, b, dtype=dtype_of(types[2]))
    np.testing.assert_array_equal(y, exact(a) @ exact(b) + 1)
    ways = [note.partition("so it multiplies ")[2] for note in kernel.report.notes]
    assert ways == [way] * bool(way)


@pytest.mark.slow
@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize(("a_element", "blocks"), [("f8E4M3FN", 4), ("f16", 4), ("f8E4M3FN", 1)])
def test_a_scaled_dot(chip, a_element, blocks, rng):
    (m, n, k), scale = (32, 32, 128), tile.matrix("f8E8M0FNU")
    a_type, b_type = tile.matrix(a_element, **ALIGNED), tile.matrix("f8E5M2", column_major=True)

    @tile.kernel(a=a_type, b=b_type, rows=scale, columns=scale, y=tile.matrix("f32"))
    def product(a, b, rows, columns, y):
        operands = a.load((0, 0), (m, k)), b.load((0, 0), (k, n)), tile.full((m, n), 1, "f32")
        scales = rows.load((0, 0), (m, blocks)), columns.load((0, 0), (blocks, n))
        y.store(tile.scaled_dot(*operands, *scales), (0, 0))

    a, b = integers(rng, (m, k), a_element), integers(rng, (n, k), "f8E5M2").T
    rows, columns = (2.0 ** rng.integers(-2, 3, shape) for shape in ((m, blocks), (blocks, n)))
    stored = (x.astype(dtype_of("f8E8M0FNU")) for x in (rows, columns))
    y, kernel = run(product, chip, (m, n), a, b, *stored)
    scaled_a, scaled_b = (
        exact(a) * rows.repeat(k // blocks, 1),
        exact(b) * columns.repeat(k // blocks, 0),
    )
    np.testing.assert_array_equal(y, scaled_a @ scaled_b + 1)
    is_native = chip in ("gfx950", "gfx1250") and a_element != "f16" and blocks > 1
    assert "_scale_" in kernel.asm or not is_native
    assert bool(kernel.report.notes) == (blocks > 1 and not is_native)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "element", "shape", "blocks"),
    [
        ("gfx1250", "f8E4M3FN", (16, 32, 16), 1),
        ("gfx942", "i8", (1, 16, 64), 2),
        ("sm_90", "f32", (16, 16, 32), 1),
    ],
)
def test_a_scaled_dot_without_an_instruction(chip, element, shape, blocks, rng):
    (m, n, k), matrix = shape, tile.matrix(element)

    @tile.kernel(a=matrix, b=matrix, rows=tile.matrix("f32"), y=tile.matrix("f32"))
    def product(a, b, rows, y):
        operands = a.load((0, 0), (m, k)), b.load((0, 0), (k, n)), tile.full((m, n), 1, "f32")
        y.store(tile.scaled_dot(*operands, rows.load((0, 0), (m, blocks)), 2), (0, 0))

    a, b = integers(rng, (m, k), element), integers(rng, (k, n), element)
    rows = integers(rng, (m, blocks), "f32")
    y, kernel = run(product, chip, (m, n), a, b, rows)
    np.testing.assert_array_equal(y, exact(a) * rows.repeat(k // blocks, 1) @ exact(b) * 2 + 1)
    assert any("has no instruction" in note for note in kernel.notes)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1201", "sm_90"])
def test_a_tile_of_codes_looks_up_a_dots_operand_in_a_vector(chip, rng):
    types = {"codes": tile.matrix("i8"), "table": tile.array("f16", (None,), (1,))}

    @tile.kernel(**types, y=tile.matrix("f32"))
    def gram(codes, table, y):
        values = table.load(codes.load((0, 0), (32, 32)), (32, 32))
        y.store(tile.dot(values, values.T), (0, 0))

    codes, table = rng.integers(0, 16, (32, 32), "i1"), integers(rng, 16, "f16")
    y, _ = run(gram, chip, (32, 32), codes, table)
    np.testing.assert_array_equal(y, exact(table[codes]) @ exact(table[codes]).T)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1100", "gfx950", "sm_90"])
def test_scales_are_loaded_where_their_codes_are(chip, rng):
    codes_type = tile.matrix("ui8", column_major=True, align=16, multiple=16)

    @tile.kernel(x=tile.matrix("f16"), codes=codes_type, s=tile.matrix("f16"), y=tile.matrix("f32"))
    def product(x, codes, s, y):
        weights = tile.dequantize(codes.load(*WHOLE), s.load((0, 0), (2, SIDE)), "f16", 0, 1)
        y.store(tile.dot(x.load(*WHOLE), weights), (0, 0))

    x, s = integers(rng, WHOLE[1], "f16"), integers(rng, (2, SIDE), "f16")
    codes = integers(rng, WHOLE[1], "ui8").T
    y, _ = run(product, chip, x.shape, x, codes, s)
    np.testing.assert_array_equal(y, exact(x) @ ((exact(codes) - 1) * exact(s).repeat(32, 0)))
    assert [shape for _, shape, _, _ in conversions(product, chip)] == [WHOLE[1]] * 2


@pytest.mark.parametrize(
    ("waves", "message"),
    [
        (0, "waves must be a positive integer, not 0"),
        (2.0, "waves must be a positive integer, not 2.0"),
        (3, "a power of two up to 32 on gfx1201, not 3"),
        (64, "a power of two up to 32 on gfx1201, not 64"),
    ],
)
def test_a_bad_count_of_waves_is_refused(waves, message):
    with pytest.raises(mxir.Error, match=message):
        mxir.compile(of_a_matrix(lambda x: x.load(*WHOLE)), target="gfx1201", waves=waves)


def test_waves_must_agree_with_the_authors_encodings():
    source = of_a_matrix(lambda x: x.load(*WHOLE, tile.Wmma(2, (2, 1))))
    with pytest.raises(mxir.Error, match="a tile on 2 waves, but its function has 4"):
        mxir.compile(source, target="gfx1201", waves=4)
