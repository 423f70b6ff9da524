import numpy as np
import pytest
from support import poisoned
from tile_runs import compiled, launched, on_every_family, rows_of

import mxir
from mxir import tile

_OTHER_TYPES = [pytest.param(x, marks=pytest.mark.slow) for x in ("int32", "int64", "float64")]


@on_every_family
@pytest.mark.parametrize("dtype", ["float32", *_OTHER_TYPES])
def test_workgroups_update_one_tile(rng, chip, dtype):
    """Several lanes and waves hold each element, and only one of them may add it."""

    def function(x, total, low, high):
        part = x.load((tile.workgroup_id(), 0, 0), (4, 16), rows_of(chip))
        total.atomic_add(part, (0, 0), mask=part != 7)
        low.atomic_min(part, (0, 0))
        high.atomic_max(part, (0, 0))

    x = rng.integers(-20, 20, (9, 3, 13)).astype(dtype)
    total, low, high = (np.full((3, 13), start, dtype) for start in (100, -15, 15))
    launched(function, chip, x, total, low, high, grid=9)
    np.testing.assert_array_equal(total, 100 + x.sum(0, where=x != 7))
    np.testing.assert_array_equal([low, high], [x.min(0, initial=-15), x.max(0, initial=15)])


@on_every_family
def test_a_counting_sort(rng, chip):
    """Every copy of an element must learn the place that its first holder drew."""

    def function(keys, cursors, order, sums):
        first = tile.workgroup_id() * 16
        key = keys.load((0, first), (1, 16), rows_of(chip), fill=-1)
        place = cursors.atomic_add(1, (key,))
        order.store(first + tile.iota((1, 16), 1, rows_of(chip)), (place,), mask=key >= 0)
        sums.store(place + tile.full((32, 16), 0, "i32", rows_of(chip)), (0, first))

    keys, order = rng.integers(0, 5, 70).astype("int32"), poisoned(70, "int32")
    ends, places = np.bincount(keys).cumsum(), poisoned((32, 70), "int32")
    cursors = np.int32([0, *ends[:-1]])
    launched(function, chip, keys[None], cursors, order, places, grid=5)
    assert sorted(order) == list(range(70))
    np.testing.assert_array_equal(keys[order], np.sort(keys))
    np.testing.assert_array_equal(cursors, ends)
    assert (places == np.argsort(order)).all()


@on_every_family
def test_a_queue_of_work(chip):
    """A scalar is updated once for its workgroup, or by each lane if it depends on the lane."""

    def function(counters, y):
        def work(job):
            y.store(tile.full((32, 4), job, "i32", rows_of(chip)), (job, 0, 0))
            return counters.atomic_add(1, (0,))

        tile.while_loop(lambda job: job < y.size(0), work, counters.atomic_add(1, (0,)))
        tile.when(tile.thread_id() < 70, lambda: counters.atomic_add(2, (1,)))

    counters, y = np.int32([0, 0]), poisoned((7, 32, 4), "int32")
    launched(function, chip, counters, y, grid=3)
    assert counters.tolist() == [7 + 3, 3 * 70 * 2]
    assert (np.arange(7) == y.T).all()


def test_a_nan_gives_way(radeon):
    def function(x, y):
        y.atomic_max(x.load((0, 0), (1, 4), rows_of(radeon)), (0, 0))

    y = np.float32([[1, np.nan, 3, -np.inf]])
    launched(function, radeon, np.float32([[np.nan, 2, 4, -5]]), y)
    assert y.tolist() == [[1, 2, 4, -5]]


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201", "gfx942", "gfx950", "gfx1250"])
def test_adding_f32_is_one_instruction(chip):
    def function(y):
        y.atomic_add(tile.full((32, 32), 1, "f32", rows_of(chip)), (0, 0))

    asm = compiled(function, chip, np.zeros((32, 32), "float32")).asm
    assert "global_atomic_add_f32" in asm and "cmpswap" not in asm


@pytest.mark.slow
@pytest.mark.parametrize("order", ["ascending", "descending"])
@pytest.mark.parametrize("is_atomic_first", [True, False])
@pytest.mark.parametrize("plain", ["load", "store"])
@pytest.mark.parametrize(
    ("has_barrier", "grid", "kind"),
    [(False, 1, "atomic-across-waves"), (True, 1, None), (True, 2, "atomic-across-workgroups")],
)
def test_an_atomic_races_with_plain_accesses(
    order, is_atomic_first, plain, has_barrier, grid, kind
):
    def function(x, y):
        def access():
            if plain == "load":
                y.store(x.load((tile.iota((32, 32), 0, rows_of("gfx1201")) % 1,), (32, 32)), (0, 0))
            else:
                y.store(tile.full((32, 32), 0, "i32", rows_of("gfx1201")), (0, 0))
                x[0] = 1

        steps = [lambda: x.atomic_add(1, (0,)), lambda: tile.when(tile.workgroup_id() == 0, access)]
        steps[not is_atomic_first]()
        if has_barrier:
            tile.barrier()
        steps[is_atomic_first]()

    arrays, kinds = (np.int32([0]), np.zeros((32, 32), "int32")), []
    kernel = compiled(function, "gfx1201", *arrays)
    try:
        mxir.launch(kernel, grid, *arrays, device=mxir.Simulator(wave_order=order))
    except mxir.SimulationError as error:
        kinds = [finding.kind for finding in error.findings]
    assert kinds == [kind] * bool(kind)
