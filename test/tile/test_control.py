"""Loops and branches on what a kernel has read or reduced."""

import numpy as np
import pytest
from support import poisoned, random
from tile_runs import launched, on_every_family, rows_of

from mxir import tile


@on_every_family
def test_while_and_else_on_a_reduced_tile(rng, chip):
    def function(x, y, steps):
        def halve(carried):
            part, count = carried
            part = tile.when(part.reduce(kind="min") < -4, lambda: part / 2 + 1, lambda: part / 2)
            return part, count + 1

        first = x.load((0, 0), (32, 32), rows_of(chip))
        last, steps[0] = tile.while_loop(lambda x: (abs(x[0]) > 1).reduce() > 0, halve, (first, 0))
        y.store(last, (0, 0))

    x = rng.integers(-900, 900, (32, 32)).astype("float32")
    y, steps, count = poisoned(x.shape, "float32"), np.int32([-1]), 0
    launched(function, chip, x, y, steps)
    while (abs(x) > 1).any():
        x, count = x / 2 + (x.min() < -4), count + 1
    assert steps[0] == count > 5
    np.testing.assert_array_equal(y, x)


@on_every_family
@pytest.mark.parametrize("prefetch", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_loop_whose_bounds_and_addresses_are_in_memory(rng, chip, prefetch):
    def function(starts, pages, x, y):
        row = tile.workgroup_id()

        def add(i, total):
            return total + x[pages[i]].load((0, 0), (8, 32), rows_of(chip))

        zeros = tile.full((8, 32), 0, "f32", rows_of(chip))
        y.store(
            tile.loop(starts[row], starts[row + 1], 1, add, zeros, prefetch=prefetch), (row, 0, 0)
        )

    starts, pages = np.int32([0, 3, 3, 4, 9]), rng.permutation(9).astype("int32")
    x, y = rng.integers(-9, 9, (9, 8, 32)).astype("float32"), poisoned((4, 8, 32), "float32")
    kernel = launched(function, chip, starts, pages, x, y, grid=4)
    np.testing.assert_array_equal(y, [x[part].sum(0) for part in np.split(pages, starts[1:-1])])
    assert not kernel.report.notes


@pytest.mark.slow
@on_every_family
def test_lds_in_a_while_loop_and_an_else(rng, chip):
    """The passes must place barriers on both sides, and between iterations."""
    columns = tile.Blocked((4, 1), rows_of(chip).lanes[::-1], (1, 4), (0, 1))

    def function(x, y, n):
        def through_lds(part):
            buffer = tile.Buffer((32, 32), "f32", tile.Shared((1, 0)))
            buffer.store(part.convert(columns))
            return buffer.load(rows_of(chip))

        def step(carried):
            part, i = carried
            sides = lambda: through_lds(part + 1), lambda: through_lds(through_lds(part) * 2)
            return tile.when(i % 3 == 0, *sides), i + 1

        first = x.load((0, 0), (32, 32), rows_of(chip))
        y.store(tile.while_loop(lambda carried: carried[1] < n, step, (first, 0))[0], (0, 0))

    x, y = random(rng, (32, 32), "float32"), poisoned((32, 32), "float32")
    launched(function, chip, x, y, 5)
    np.testing.assert_array_equal(y, ((x + 1) * 4 + 1) * 2)


def test_numbers_and_indices_take_the_type_that_is_needed(radeon):
    def function(y, n):
        y[0] = tile.when(n > 2, lambda: 0, lambda: n.astype("f32"))
        y[1] = tile.loop(0, n, 1, lambda i, total: total + i, 0).astype("f32")
        y[2] = tile.loop(0, n, 1, lambda i, last: i, -1).astype("f32")
        y[3] = ((y.size(0) - 2 * n) // 4 + tile.when(n > 9, lambda: 1, lambda: 2)).astype("f32")

    y = poisoned(4, "float32")
    launched(function, radeon, y, 5)
    assert y.tolist() == [0, 10, 4, 0]
