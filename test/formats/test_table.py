"""What follows from each row of the table of formats."""

import pickle

import numpy as np
import pytest
from support import random

import mxir
from mxir.formats.table import FORMATS
from mxir.runtime.expressions import evaluate

QUANTISABLE = {name: row for name, row in FORMATS.items() if row.quantiser_names}


@pytest.mark.parametrize("row", QUANTISABLE.values(), ids=QUANTISABLE)
@pytest.mark.parametrize("k", [1, 64, 77])
def test_a_row_states_the_shapes_of_its_parts(rng, row, k):
    options = {} if row.zero_point is None else {"symmetric": False, "block_size": 16}
    w = mxir.quantize(random(rng, (5, k), "f4"), row.quantiser_names[0], **options)
    assert set(w._arrays) >= {"codes", *(level.part for level in row.scales)}
    for part, array in w._arrays.items():
        assert w._format.part_shape(part, array.dtype, 5, k) == array.shape
        texts = w._format.part_shape(part, array.dtype, "n", "k")
        assert tuple(evaluate(text, {"n": 5, "k": k}) for text in texts) == array.shape


@pytest.mark.parametrize("row", QUANTISABLE.values(), ids=QUANTISABLE)
def test_copies_keep_the_format_and_the_values(rng, row):
    w = mxir.quantize(random(rng, (5, 77), "f4"), row.quantiser_names[0])
    values = w.dequantize()
    stored = w.repack("gfx1201") if hasattr(w, "repack") else w
    for copy in (stored.T.to("cpu"), pickle.loads(pickle.dumps(stored.T))):
        assert copy._format == stored._format
        np.testing.assert_array_equal(copy.dequantize(), values.T)
