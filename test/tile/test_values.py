"""What the builder offers on values, and what it says about mistakes."""

import re
from functools import partial

import numpy as np
import pytest
from support import poisoned, random
from tile_runs import compiled, launched, on_each_transport, on_every_family, rows_of

import mxir
from mxir import tile

ROWS = rows_of("gfx1201")
COLUMNS = tile.Blocked((4, 1), (8, 4), (1, 4), (0, 1))


@on_every_family
def test_transposing_slicing_and_stretching(rng, chip):
    def function(x, v, y, scalars):
        square, vector = x.load((0, 0), (32, 64)), v.load((0,), (32,))
        y.store(square.T + vector, (0, 0, 0))
        y.store(square[16:, 32:48] * vector[:16, None] - square[3, :16], (1, 0, 0))
        scalars[0], scalars[1], scalars[2] = (
            square[21, 37],
            square.reduce(),
            vector.reduce(kind="min"),
        )

    x, v = (rng.integers(-99, 99, shape).astype("float32") for shape in ((32, 64), 32))
    y, scalars = np.zeros((2, 64, 32), "float32"), poisoned(3, "float32")
    launched(function, chip, x, v, y, scalars)
    np.testing.assert_array_equal(y[0], x.T + v)
    np.testing.assert_array_equal(y[1, :16, :16], x[16:, 32:48] * v[:16, None] - x[3, :16])
    assert scalars.tolist() == [x[21, 37], x.sum(), v.min()]


@on_every_family
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_maxnum_and_minnum_pass_over_nans(rng, chip, dtype):
    def function(x, y):
        a, b = (x.load((side, 0, 0), (32, 32), rows_of(chip)) for side in (0, 1))
        results = [
            a.maxnum(b),
            a.minnum(b),
            a.reduce(1, "maxnum"),
            a.reduce(0, "minnum"),
            a.reduce(1, "max"),
        ]
        for number, result in enumerate(results):
            y.store(result + tile.full((32, 32), 0, dtype), (number, 0, 0))

    x, y = random(rng, (2, 32, 32), dtype), np.zeros((5, 32, 32), dtype)
    x[rng.random(x.shape) < 0.05], x[0, 5] = np.nan, np.nan
    launched(function, chip, x, y)
    a, b = x
    reduced = np.fmax.reduce(a, 1)[:, None], np.fmin.reduce(a, 0), a.max(1)[:, None]
    np.testing.assert_array_equal(y, np.broadcast_arrays(np.fmax(a, b), np.fmin(a, b), *reduced))


@on_every_family
@pytest.mark.slow
def test_fast_functions_are_close(rng, chip):
    references = {"exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2, "log10": np.log10}
    references |= {"rsqrt": lambda x: 1 / np.sqrt(x), "sqrt": np.sqrt, "tanh": np.tanh}

    def function(x, y):
        values = x.load((0, 0), (32, 32), rows_of(chip))
        with tile.fastmath():
            for number, name in enumerate(references):
                y.store(values.apply(f"math.{name}"), (number, 0, 0))

    x, y = abs(random(rng, (32, 32), "float32")) * 9, poisoned((8, 32, 32), "float32")
    x[0, :3] = 0, np.inf, -np.inf
    launched(function, chip, x, y)
    with np.errstate(all="ignore"):
        expected = [reference(x.astype(float)) for reference in references.values()]
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)


@on_every_family
def test_a_fast_exp2_is_one_instruction(chip):
    def instructions(count, *flags):
        def function(x, y):
            values = x.load((0, 0), (32, 8), rows_of(chip, 1))
            with tile.fastmath(*flags):
                for _ in range(count):
                    values = values.apply("math.exp2")
            y.store(values, (0, 0))

        asm = compiled(function, chip, *np.zeros((2, 32, 8), "float32")).asm
        return re.findall(r"^\s+(v_\w+|ex2\S+)", asm, re.M)

    once, twice = instructions(1), instructions(2)
    exponentials = [x for x in once if x.startswith(("v_exp_f32", "ex2.approx.ftz.f32"))]
    assert (
        len([x for x in twice if x != "v_nop"]) - len([x for x in once if x != "v_nop"])
        == len(exponentials)
        > 0
    )
    assert instructions(2, "nnan") != twice


@on_every_family
@pytest.mark.slow
def test_a_fast_division_and_square_root_skip_their_corrections(chip):
    def function(x, y):
        values = x.load((0, 0), (32, 8), rows_of(chip, 1))
        with tile.fastmath():
            y.store(np.float32(3) / (tile.sqrt(values) + 1), (0, 0))

    asm = compiled(function, chip, *np.zeros((2, 32, 8), "float32")).asm
    assert re.search("v_rcp_f32|div.approx", asm) and re.search("v_sqrt_f32|sqrt.approx", asm)
    assert not re.search("v_div_|v_ldexp", asm)


def test_a_value_shows_its_shape_type_and_encoding():
    kept = []

    @tile.kernel(x=tile.matrix("f16"))
    def function(x):
        kept.extend((x, x.size(0), x.load((0, 0), (8, 32)), tile.iota((8, 32), 0, ROWS)))

    assert list(map(repr, kept)) == [
        "Array(shape=(None, None), element='f16')",
        "Value(shape=(), element='index')",
        "Value(shape=(8, 32), element='f16', encoding=None)",
        f"Value(shape=(8, 32), element='i32', encoding={ROWS!r})",
    ]


def test_indices_and_conditions_compute_as_in_python():
    def results(index):
        below, yes, no = index - 7, index == 0, index > 0
        return below // 2, below // 3, below % 3, below % 4, yes + yes, no - yes, yes > no

    def function(y):
        for place, result in enumerate(results(tile.workgroup_id(0))):
            y[place] = result

    y = np.full(7, 99, "int32")
    launched(function, "gfx1201", y)
    assert y.tolist() == list(results(0))


@pytest.mark.parametrize("use", [lambda x, tile_: tile_ + 1, lambda x, tile_: x.size(0)])
def test_a_value_of_another_kernel_is_refused(use):
    kept, trace = [], tile.kernel(x=tile.matrix("f32"))
    trace(lambda x: kept.extend((x, load(x))))
    with pytest.raises(mxir.IRError, match="belongs to another kernel"):
        trace(lambda x: use(*kept))


def test_a_value_that_escapes_its_loop_is_explained():
    def function(x):
        escaped = []
        tile.loop(0, 2, 1, lambda i, _: escaped.append(load(x)))
        x.store(escaped[0], (0, 0))

    with pytest.raises(mxir.IRError, match="leaves a loop or a branch only by being returned"):
        tile.kernel(x=tile.matrix("f32"))(function)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tile.array("f32", 4, 1), "an integer or None for each axis, not 4"),
        (lambda: tile.array("f32", ("n",), (1,)), "an integer or None for each axis"),
        (lambda: tile.array("f32", (-1,), (1,)), "None leaves one open"),
        (lambda: tile.kernel()(print), "a def or a lambda"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(mistake, message):
    with pytest.raises(mxir.Error, match=message):
        mistake()


def load(x, encoding=ROWS):
    return x.load((0, 0), (8, 32), encoding)


BOTH = r"per_lane ?= ?.1, 4.*per_lane ?= ?.4, 1"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: load(x) + load(x, COLUMNS), BOTH),
        (lambda x: tile.loop(0, 2, 1, lambda i, _: load(x, COLUMNS), load(x)), BOTH),
        (lambda x: tile.when(x[0, 0] > 0, lambda: load(x), lambda: load(x, COLUMNS)), BOTH),
        (lambda x: x.store(load(x), (0, 0), mask=load(x, COLUMNS) > 0), BOTH),
        (lambda x: load(x) + load(x)[:4], "cannot stretch a 4x32 tile to 8x32"),
        (lambda x: load(x)[1:3], "starts at a multiple of 2"),
        (lambda x: load(x)[x.size(0)], "takes constants within it"),
        (lambda x: load(x)[0, 0, 0], "has only 2 axes"),
        (lambda x: x[0, 0].T, "has no two axes"),
        (lambda x: x[x[0, 0]], "an index must be an integer scalar, not f32"),
        (lambda x: x[::-1], "must be a positive constant"),
        (lambda x: x[0, 0, 0], "takes an index or a slice"),
        (lambda x: x.size(2), "has no axis 2"),
        (lambda x: x.load((load(x), 0), (8, 32)), "indices must be integers"),
        (lambda x: x.load((0,), (8, 32), fill=1), "needs 2 indices"),
        (lambda x: x.load((0, 0), (8, 32), mask=load(x)), "expected a condition"),
        (lambda x: x.atomic_add(1, (0, 0), mask=load(x) > 0), "takes a scalar mask"),
        (lambda x: tile.when(load(x) > 0, lambda: None), "can branch only on a scalar"),
        (lambda x: tile.when(x[0, 0] > 0, lambda: 1, lambda: None), "must return 1 value, not 0"),
        (lambda x: tile.loop(0, 2, 0, lambda i, _: None), "must be positive"),
        (
            lambda x: tile.loop(0, 2, 1, lambda i, _: None, prefetch=True, lds_buffers=9),
            "from 1 to 8",
        ),
        (lambda x: tile.loop(0, 2, 1, lambda i, _: None, lds_buffers=2), "prefetch=True"),
        (lambda x: tile.when(x[0, 0] > 0, x.store(load(x), (0, 0))), "expected a function"),
        (lambda x: load(x).apply("erf"), "there is no op 'erf'"),
        (lambda x: load(x) / x.size(1), "one element type in .*'f32'.* and .*'index'"),
        (lambda x: load(x).where(True, load(x).astype("f16")), "one element type"),
        (lambda x: load(x).where(load(x), 0), "expected a condition"),
        (lambda x: load(x).astype("ui8") + 1, "no unsigned type"),
        (lambda x: load(x).astype("i8").astype(np.dtype("int64")), "with a string"),
        (lambda x: x.size(0) / 2, "use //"),
        (lambda x: load(x) + np.ones(32), "expected a value of the kernel or a number"),
        (lambda x: range(x.size(0)), "use tile.loop"),
        (lambda x: max(x.size(0), 1), "use tile.when"),
        (lambda x: x.load((0, 0), (x.size(0), 32)), "must hold Python's integers"),
        (lambda x: x.load((0, 0), (8, 32), "f16"), "expected an encoding"),
        (lambda x: x.load(0, 32), "needs 2 indices"),
        (lambda x: x[0, tile.iota(8, 0)], "goes in the origin of load"),
        (lambda x: x.store(tile.iota(8, 0), (0, 0)), "convert it with astype"),
        (lambda x: load(x).reduce("max"), "has no axis 'max'"),
        (lambda x: tile.dot(load(x)[0], load(x).T), "needs matrices"),
        (lambda x: tile.fastmath("quick"), "'quick' is no fastmath flag"),
        (lambda x: load(x) + "1", "expected a value of the kernel or a number"),
    ],
)
def test_a_mistake_is_named_at_its_line(mistake, message):
    place = rf"test_values.py:{mistake.__code__.co_firstlineno}:1: error: "
    with pytest.raises(mxir.IRError, match=f"{place}.*{message}"):
        tile.kernel(x=tile.matrix("f32"))(mistake)


@on_each_transport
@pytest.mark.parametrize("axis", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_rare_selects_give_what_plain_ones_do(rng, chip, axis):
    """A row lies in one wave, and a column in all four."""

    def results(x, y, where, reduce):
        high, low, total = (reduce(x, kind) for kind in ("max", "min", "add"))
        first = where(x * 3, x > 7, x)
        yield where(first + y, x > 7, y)
        yield where(high, high == 9, 0)
        yield where(total, total > 12, 1)
        yield where(low, (low < -7) & (reduce(y, "max") > 7), 2)
        yield where(x, reduce(-x, "min") < y - 8, 3)

    def function(x, y, z):
        tiles = (array.load((0, 0), (32, 32), rows_of(chip)) for array in (x, y))
        operations = partial(tile.Value.where, rarely=True), lambda x, kind: x.reduce(axis, kind)
        for number, result in enumerate(results(*tiles, *operations)):
            z.store(result + tile.full((32, 32), 0, "i32"), (number, 0, 0))

    def reduce(x, kind):
        return getattr(x, {"add": "sum"}.get(kind, kind))(axis, keepdims=True)

    (x, y), z = rng.integers(-1, 2, (2, 32, 32), "i4"), poisoned((5, 32, 32), "i4")
    x[3, 29], x[12, 5], x[20, 1], y[20, 30], y[7, 1], x[27, ::2] = 9, 8, -9, 8, 9, 2
    launched(function, chip, x, y, z)
    expected = results(x, y, lambda x, flag, y: np.where(flag, x, y), reduce)
    np.testing.assert_array_equal(z, np.broadcast_arrays(*expected))
