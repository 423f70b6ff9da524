"""A launch of a kernel from linalg is right, or refuses its arrays and leaves them as they were."""

import functools

import numpy as np
import pytest
from linalg_text import contraction, layer
from support import aligned, poisoned

import mxir


@functools.cache
def open_kernel():
    """Its M is two axes. The sizes of those and of K are open."""
    text = layer("bmk,nk,bmn", {"n": 8}, ("f16", "f16", "f32", "f32"), bias="n")
    return mxir.compile(text)


def operands(rng, batch=2, m=5, k=7):
    shapes = {"a": (batch, m, k), "b": (8, k), "bias": (8,), "residual": (batch, m, 8)}
    arrays = {
        x: rng.integers(-4, 5, y).astype("f2" if x in "ab" else "f4") for x, y in shapes.items()
    }
    return arrays | {"out": poisoned((batch, m, 8), "f4")}


def expected(a, b, bias, residual, out):
    return np.maximum(a @ b.T + bias, residual)


@pytest.mark.parametrize("sizes", [(2, 5, 7), (3, 1, 1), (1, 70, 129), (2, 3, 0), (0, 3, 4)])
def test_open_sizes_may_be_any(rng, sizes):
    arrays = operands(rng, *sizes)
    mxir.launch(open_kernel(), None, *arrays.values())
    assert np.array_equal(arrays["out"], expected(**arrays))


def test_a_result_may_take_the_place_of_what_it_is_made_from(rng):
    arrays = operands(rng)
    arrays["out"], wanted = arrays["residual"], expected(**arrays)
    mxir.launch(open_kernel(), None, *arrays.values())
    assert np.array_equal(arrays["out"], wanted)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "b",
            lambda x: x["b"][:, :6],
            "argument 1 to have an axis 1 as long as axis 2 of argument 0",
        ),
        ("b", lambda x: x["b"][:7], r"argument 1 to be 8x\?, but it has the shape \(7, 7\)"),
        ("b", lambda x: np.asfortranarray(x["b"]), "argument 1 to have a stride of 1 .* axis 1"),
        ("b", lambda x: x["b"][::-1], "argument 1 to span less than 2 GiB, with positive strides"),
        ("a", lambda x: np.zeros((2, 6, 7), "f2")[:, :5], "argument 0 to be dense across"),
        ("a", lambda x: x["a"][0], "argument 0 to have 3 axes, not 2"),
        ("bias", lambda x: x["bias"].astype("u4"), "argument 2 to hold float32, not uint32"),
        ("bias", lambda x: x["out"][0, 0], "result 0 is written, but overlaps argument 2"),
        ("residual", lambda x: x["out"][:, ::-1], "result 0 is written, but overlaps argument 3"),
        ("out", lambda x: x["out"][:1], "result 0 to have an axis 0 as long as axis 0 of"),
        ("out", lambda x: np.lib.stride_tricks.as_strided(x["out"], strides=(4, 4, 4)), "itself"),
    ],
)
def test_refusals(rng, name, change, message):
    arrays = operands(rng)
    with pytest.raises(mxir.Error, match=message):
        mxir.launch(open_kernel(), None, *(arrays | {name: change(arrays)}).values())
    assert np.isnan(arrays["out"]).all()


def test_a_missing_result_is_named(rng):
    with pytest.raises(mxir.Error, match=r"takes 5 arguments \(.*, result 0\), not 4"):
        mxir.launch(open_kernel(), None, *list(operands(rng).values())[:4])


def test_a_repeated_launch_on_a_gpu_follows_its_arrays(hip, rng):
    for _ in range(2):
        arrays = operands(rng)
        on_gpu = [hip.array(x) for x in arrays.values()]
        mxir.launch(open_kernel(), None, *on_gpu)
        assert np.array_equal(on_gpu[-1].get(), expected(**arrays))


@pytest.mark.slow
def test_an_export_takes_the_same_arguments(rng, tmp_path):
    mxir.export(open_kernel(), tmp_path / "kernels")
    kernel, arrays = mxir.load(tmp_path / "kernels")["layer"], operands(rng)
    kernel(None, *arrays.values())
    assert np.array_equal(arrays["out"], expected(**arrays))
    with pytest.raises(mxir.Error, match="as long as axis 2 of argument 0"):
        kernel(None, *(arrays | {"b": arrays["b"][:, :6]}).values())


@pytest.mark.slow
def test_only_a_type_with_an_offset_takes_an_array_that_is_not_aligned(rng):
    a = aligned(rng.integers(-4, 5, 1 + 16 * 32).astype("f2"))[1:].reshape(16, 32)
    b, c = rng.integers(-4, 5, (32, 8)).astype("f2"), np.zeros((16, 8), "f4")
    sizes, layouts = {"m": 16, "n": 8, "k": 32}, (", strided<[32, 1], offset: ?>", "", "")
    with pytest.raises(mxir.Error, match="argument 0 to have its address and strides aligned to 4"):
        mxir.launch(mxir.compile(contraction("mk,kn,mn", sizes)), None, a, b, c)
    mxir.launch(mxir.compile(contraction("mk,kn,mn", sizes, layouts=layouts)), None, a, b, c)
    assert np.array_equal(c, a @ b)
