"""A loop whose edge checks are hoisted reads the same zeros. The checker tests each promise."""

import numpy as np
import pytest
from chips import FAMILIES
from support import poisoned

import mxir
from mxir import tile

SHAPE = (8, 32)
ORIGINS = {
    "across": (lambda k: (1, k), lambda k: (k // 4, 0)),
    "strided": (lambda k: (0, 2 * k - 32), lambda k: (k, 3)),
}


def window(x, origin):
    tile_ = np.zeros(SHAPE)
    if min(origin) >= 0:
        part = x[origin[0] :, origin[1] :][: SHAPE[0], : SHAPE[1]]
        tile_[: part.shape[0], : part.shape[1]] = part
    return tile_


@pytest.mark.parametrize("chip", FAMILIES)
@pytest.mark.parametrize("way", ["across", pytest.param("strided", marks=pytest.mark.slow)])
def test_each_iteration_sees_its_own_tiles_in_order(chip, way, rng):
    matrix, origins = tile.matrix("f16"), ORIGINS[way]

    @tile.kernel(a=matrix, b=matrix, y=tile.matrix("f32"), start="index", stop="index")
    def horner(a, b, y, start, stop):
        def step(k, total):
            first, second = (x.load(at(k), SHAPE) for x, at in zip((a, b), origins, strict=True))
            return total * 2 + (first + second).astype("f32")

        y.store(tile.loop(start, stop, 32, step, tile.full(SHAPE, 1, "f32"), prefetch=True), (0, 0))

    kernel = mxir.compile(horner, target=chip)
    assert "mxir.promised_room" in kernel.lowered
    assert any("promise a multiple of 8" in note for note in kernel.notes) == (way == "across")
    for shapes, start, stop in [
        (((9, 160), (40, 32)), 0, 160),  # whole tiles
        (((5, 107), (77, 35)), 0, 200),  # the arrays end at different iterations, before the loop
        (((9, 300), (90, 34)), 5, 130),
        (((9, 20), (3, 2)), 0, 1),
        (((9, 64), (9, 64)), 64, 64),
    ]:
        arrays = [rng.integers(-9, 10, shape).astype("f2") for shape in shapes]
        expected, y = np.ones(SHAPE), poisoned(SHAPE, "f4")
        for k in range(start, stop, 32):
            expected = expected * 2 + sum(map(window, arrays, (at(k) for at in origins)))
        mxir.launch(kernel, 1, *arrays, y, start, stop)
        np.testing.assert_array_equal(y, expected)
