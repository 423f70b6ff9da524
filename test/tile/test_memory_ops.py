"""Masks, gathers, scatters, views and scalars. The checker sees any access outside an array."""

import numpy as np
import pytest
from support import aligned, poisoned, random
from tile_runs import (
    access_bits,
    compiled,
    launched,
    on_each_transport,
    on_every_family,
    rows_of,
)

import mxir
from mxir import tile

GARBAGE = [-1, -(2**31), 2**31 - 1, 2**30, 2**28 + 1, 1000]

with_and_without_descriptors = pytest.mark.parametrize(
    "compact", [True, pytest.param(False, marks=pytest.mark.slow)]
)


@on_every_family
@with_and_without_descriptors
def test_masked_loads_and_stores(rng, chip, compact):
    def function(x, keep, y, z):
        mask = keep.load((0, 0), (32, 32), rows_of(chip)) > 0
        y.store(x.load((0, 0), (32, 32), rows_of(chip), mask=mask, fill=-7), (0, 0))
        z.store(x.load((0, 0), (32, 32), rows_of(chip)), (0, 0), mask=~mask)

    x, keep = random(rng, (29, 24), "float32"), random(rng, (32, 32), "int8")
    y, z = poisoned((32, 32), "float32"), poisoned((32, 32), "float32")
    launched(function, chip, x, keep, y, z, compact=compact)
    np.testing.assert_array_equal(
        y, np.where(keep > 0, np.pad(x, ((0, 3), (0, 8)), constant_values=-7), -7)
    )
    np.testing.assert_array_equal(z, np.where(keep > 0, np.nan, np.pad(x, ((0, 3), (0, 8)))))


@pytest.mark.slow
@on_each_transport
@pytest.mark.parametrize(
    ("condition", "bits"),
    [
        (lambda row, column, n: row < n, 128),
        (lambda row, column, n: (row >= 3) & (column + 8 * n < 120), 128),
        (lambda row, column, n: 2 * n > column - 4, 32),
        (lambda row, column, n: column <= 16, 16),
        (lambda row, column, n: column < n, 16),
        (lambda row, column, n: column < row, 16),
    ],
)
def test_a_mask_narrows_accesses_only_as_far_as_it_must(rng, chip, condition, bits):
    def function(x, y, n):
        rows, columns = (tile.iota((32, 64), axis, rows_of(chip, 8)) for axis in (0, 1))
        mask = condition(rows, columns, n)
        y.store(x.load((0, 0), (32, 64), rows_of(chip, 8), mask=mask), (0, 0), mask=mask)

    x, y = aligned(random(rng, (32, 64), "float16")), aligned(poisoned((32, 64), "float16"))
    kernel = launched(function, chip, x, y, 11)
    np.testing.assert_array_equal(y, np.where(condition(*np.indices(x.shape), 11), x, np.nan))
    assert min(access_bits(kernel, "load")) == min(access_bits(kernel, "store")) == bits
    assert len(kernel.notes) == 2 * (bits < 128)
    assert all(f"{bits} bits at a time, not 128: its mask" in note for note in kernel.notes)


def test_a_mask_stays_uniform_through_new_axes_and_transposition(rng):
    def function(x, y, n):
        loaded = x.load((0, 0), (32, 64), mask=tile.iota(64, 0) < 40)
        y.store(loaded, (0, 0), mask=(tile.iota((64, 32), 1) < n).T)

    x, y = aligned(random(rng, (32, 64), "float16")), aligned(poisoned((32, 64), "float16"))
    kernel = launched(function, "gfx1201", x, y, 11)
    rows, columns = np.indices(x.shape)
    np.testing.assert_array_equal(y, np.where(rows < 11, x * (columns < 40), np.nan))
    assert access_bits(kernel, "load") == access_bits(kernel, "store") == {128}


def test_an_origin_that_narrows_an_access_gets_a_note():
    def function(x, n):
        x.store(x.load((0, n // 8 * 8), (32, 64)), (32, n))

    [note] = compiled(function, "gfx1201", aligned(np.zeros((64, 64), "float16")), 3).notes
    assert "'mx.store' op moves 16 bits at a time, not 128: its origin" in note


def test_a_store_waits_for_the_waves_that_load_copies(rng):
    def function(row, y, count):
        scales = row.load((0, 0), (1, 32))
        row.store(scales + 1, (0, 0))
        y.store(y.load((0, 0), (64, 32)) * scales, (0, 0))

        def add(i, _):
            count[0] += i

        tile.loop(0, 5, 1, add)

    row, y = (random(rng, shape, "float32") for shape in ((1, 32), (64, 32)))
    count, expected = np.int32([1]), (row + 1, y * row, [11])
    launched(function, "gfx1201", row, y, count)
    for found, wanted in zip((row, y, count), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.slow
@on_each_transport
@pytest.mark.parametrize("edges", [("none", "none"), ("any", "none"), ("any", "any")])
def test_a_mask_gives_zeros_under_any_edges(rng, chip, edges):
    def function(x, y):
        mask = tile.iota((32, 1), 0, rows_of(chip)) % 3 == 0
        y.store(x.load((0, 0), (32, 32), rows_of(chip), edges, mask=mask), (0, 0))

    x, y = random(rng, (40, 48), "float32"), poisoned((32, 32), "float32")
    launched(function, chip, x, y)
    np.testing.assert_array_equal(y, x[:32, :32] * (np.arange(32)[:, None] % 3 == 0))


@on_every_family
@with_and_without_descriptors
def test_rows_are_gathered_and_scattered_128_bits_at_a_time(rng, chip, compact):
    def function(x, sources, targets, y, block):
        source, target = (a.load((0, 0), (32, 1), rows_of(chip, 8)) for a in (sources, targets))
        rows = x.load((1, source, 8 * block), (32, 64), rows_of(chip, 8), fill=9)
        y.store(rows, (target, 8 * block))

    x, y = aligned(random(rng, (2, 50, 72), "float16")), aligned(poisoned((40, 72), "float16"))
    sources = np.int32([*GARBAGE, 50, *rng.integers(0, 50, 25)])
    targets = np.int32([*rng.permutation(40)[:25], 40, *GARBAGE])
    kernel = launched(function, chip, x, sources[:, None], targets[:, None], y, 2, compact=compact)
    expected = poisoned(y.shape, "float16")
    expected[targets[:7], 16:] = 9
    expected[targets[7:25], 16:] = x[1, sources[7:25], 16:]
    np.testing.assert_array_equal(y, expected)
    assert access_bits(kernel, "load") - {32} == access_bits(kernel, "store") == {128}


@pytest.mark.slow
@on_every_family
@pytest.mark.parametrize("order", "rc")
def test_rows_columns_and_elements_by_index(rng, chip, order):
    def function(x, vector, numbers, y):
        rows = numbers.load((0, 0), (8, 1), rows_of(chip))
        columns = numbers.T.load((0, 0), (1, 16), rows_of(chip))
        y.store(x.load((rows, 3), (8, 16), rows_of(chip)), (0, 0, 0))
        y.store(x.load((2, columns), (8, 16), rows_of(chip), fill=5), (1, 0, 0))
        y.store(x.load((rows, columns), (8, 16), rows_of(chip)), (2, 0, 0))
        y.store(vector.load((rows + columns,), (8, 16), rows_of(chip), fill=5), (3, 0, 0))
        y.store(
            x.load((0, 0), (8, 16), rows_of(chip)),
            (4, 7 - tile.iota((8, 1), 0, rows_of(chip)), columns),
        )

    x, vector = random(rng, (16, 21), "float32", order), random(rng, (20,), "float32")
    numbers, y = rng.permutation(16).astype("int32"), poisoned((5, 8, 16), "float32")
    launched(function, chip, x, vector, numbers[:, None], y)
    rows = numbers[:8, None]
    padded = np.pad(vector, (0, 20), constant_values=5)
    expected = [x[rows[:, 0], 3:19], x[2:10, numbers], x[rows, numbers], padded[rows + numbers]]
    np.testing.assert_array_equal(y, [*expected, x[7::-1, np.argsort(numbers)]])


@on_every_family
@with_and_without_descriptors
def test_no_index_reaches_outside_an_array(rng, chip, compact):
    def function(x, y, counts, i):
        for source, origin in ((x, (i, 0, 0)), (x[i], (0, 0)), (x[i : i + 1], (0, 0, 0))):
            y.store(source.load(origin, (8, 32), rows_of(chip), fill=1), (0, 0, 0))
        y.store(x.load((0, 0, 0), (8, 32), rows_of(chip)), (i, 0, 0))
        y[0, i:].store(x[0, :, i:].load((0, 0), (8, 32), rows_of(chip)), (0, 0))
        counts[i] = 5
        counts.atomic_add(3, (i,))
        counts[0] = x[i, 0, 0].astype("i32") + x[i].size(0)

    x, y, counts = (
        random(rng, (2, 8, 32), "float32"),
        poisoned((2, 8, 32), "float32"),
        np.int32([7, 7]),
    )
    kernel = compiled(function, chip, x, y, counts, 0, compact=compact)
    for index in GARBAGE:
        mxir.launch(kernel, 1, x, y, counts, index)
        assert (y[0] == 1).all() and np.isnan(y[1]).all() and counts.tolist() == [0, 7]


@pytest.mark.slow
@on_each_transport
@pytest.mark.parametrize(
    "view",
    [
        lambda x, n: x[1, 2:7, 8:24],
        lambda x, n: x[-1, n:, n:],
        lambda x, n: x[:, n, 1:-3],
        lambda x, n: x[:, :, n],
        lambda x, n: x[2][1:][:, 2 * n : 100][:4].T,
        lambda x, n: x[0, ::2, 1::3],
        lambda x, n: x[1].T[:n, :],
        lambda x, n: x[1, 5:n],
    ],
)
def test_views_are_numpys(rng, chip, view):
    def function(x, y, z, sizes, n):
        y.store(view(x, n).load((0, 0), (32, 64), rows_of(chip, 8)), (0, 0))
        view(z, n).store(tile.full((32, 64), 2, "f16", rows_of(chip, 8)), (0, 0))
        sizes[0], sizes[1] = view(x, n).size(0), view(x, n).size(1)

    x, y = aligned(random(rng, (3, 10, 32), "float16")), aligned(poisoned((32, 64), "float16"))
    z, sizes, expected = aligned(x), np.int32([-1, -1]), x.copy()
    launched(function, chip, x, y, z, sizes, 3)
    part, view(expected, 3)[...] = view(x, 3), 2
    assert tuple(sizes) == part.shape
    np.testing.assert_array_equal(y, np.pad(part, ((0, 32 - sizes[0]), (0, 64 - sizes[1]))))
    np.testing.assert_array_equal(z, expected)


@pytest.mark.slow
@on_each_transport
@pytest.mark.parametrize("is_static", [False, True])
def test_an_aligned_view_keeps_its_wide_accesses(rng, chip, is_static):
    sizes = ((4, 32, 128), (4096, 128, 1)) if is_static else ((None,) * 3, (None, None, 1))
    type_ = tile.array("f16", *sizes, align=16, multiple=8, compact=True)

    @tile.kernel(x=type_, y=type_, n="i32")
    def function(x, y, n):
        y[1, :, :64].store(x[n, n:, 8 * n :].load((0, 0), (32, 64), rows_of(chip, 8)), (0, 0))

    x, y = aligned(random(rng, (4, 32, 128), "float16")), aligned(np.zeros((4, 32, 128), "float16"))
    mxir.launch(kernel := mxir.compile(function, target=chip), 1, x, y, 3)
    np.testing.assert_array_equal(y[1, :29, :64], x[3, 3:, 24:88])
    assert access_bits(kernel, "load") == access_bits(kernel, "store") == {128}
