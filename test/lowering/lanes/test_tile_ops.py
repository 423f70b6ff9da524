"""Tile ops other than the dot, executed against NumPy."""

import math

import numpy as np
import pytest
from chips import CHIPS, accumulator_encoding
from hypothesis import given, settings
from hypothesis import strategies as st
from support import exact, random

import mxir
from mxir import tile
from mxir.dialects.elements import element_named
from mxir.dialects.hardware.targets import TARGETS

ROWS = tile.Blocked(per_lane=(1, 4), lanes=(4, 8), waves=(2, 1), order=(1, 0))
COLUMNS = tile.Blocked(per_lane=(2, 1), lanes=(16, 2), waves=(1, 2), order=(0, 1))


def apply(function, inputs, shape, dtype, encoding=ROWS, target="gfx1201"):
    """`function` on the inputs as tiles. It gives a list of tiles, which come back stacked."""
    stacked, count = np.stack(inputs), []

    def open_type(dtype):
        return tile.array(str(dtype), [None] * stacked.ndim, [None] * (stacked.ndim - 1) + [1])

    @tile.kernel(x=open_type(stacked.dtype), y=open_type(dtype))
    def under_test(x, y):
        corner = [0] * (stacked.ndim - 1)
        tiles = (x.load([i, *corner], inputs[0].shape, encoding) for i in range(len(inputs)))
        for i, result in enumerate(function(*tiles)):
            y.store(result, [i, *corner])
            count.append(i)

    kernel = mxir.compile(under_test, target=target)
    out = np.full((len(count), *shape, np.dtype(dtype).itemsize), 0x6B, "u1").view(dtype)[..., 0]
    mxir.launch(kernel, 1, stacked, out)
    return out, kernel


@st.composite
def encodings(draw, chip, shape):
    """Any encoding on four waves."""

    def split(total):
        first = draw(st.sampled_from([n for n in (1, 2, 4, 8, 16, 32, 64) if n <= total]))
        return first, total // first

    kind = draw(st.sampled_from(["blocked", "wmma", "operand"]))
    if kind == "blocked":
        per_lane = [draw(st.sampled_from([1, 2, 4, 8])) for _ in shape]
        return tile.Blocked(
            per_lane, split(TARGETS[chip].wave_size), split(4), draw(st.permutations([0, 1]))
        )
    parent = accumulator_encoding(chip, split(4), transposed=draw(st.booleans()))
    if kind == "wmma":
        return parent
    index = draw(st.integers(0, 1))
    return tile.DotOperand(
        index, parent, draw(st.sampled_from([None, 2, min(16, shape[1 - index] // 4)]))
    )


@settings(max_examples=15)
@given(st.data())
@pytest.mark.slow
def test_conversions_and_reductions_between_any_encodings(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    target = str(rng.choice(CHIPS))
    shape = tuple(int(rng.choice([8, 16, 32])) for _ in range(2))
    chain = [data.draw(encodings(target, shape)) for _ in range(4)]
    dtype = rng.choice(["int8", "int16", "int32", "int64"])
    x = random(rng, shape, dtype)

    def function(x):
        for encoding in chain[1:]:
            yield (x := x.convert(encoding))
        yield (x > 0).convert(chain[0]).astype(str(dtype))
        yield x - x.reduce(0, "max") + x.reduce(1, "add")

    out, _ = apply(function, [x], shape, dtype, chain[0], target)
    reduced = x - x.max(0, keepdims=True) + x.sum(1, dtype, keepdims=True)
    np.testing.assert_array_equal(out, [x, x, x, x > 0, reduced])


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_mask_widens_where_no_two_registers_are_neighbours(rng, dtype):
    x = random(rng, (32, 32), dtype)
    source, apart = tile.Wmma(2, (4, 1), True), tile.Blocked((2, 1), (8, 4), (1, 4), (1, 0))
    [y], _ = apply(lambda x: [(x > 0).convert(apart).astype(dtype)], [x], x.shape, dtype, source)
    np.testing.assert_array_equal(y, x > 0)


ACC = tile.Wmma(2, (2, 1), transposed=True)


@pytest.mark.parametrize(
    ("source", "result", "way"),
    [
        (ACC, tile.DotOperand(0, ACC), set()),
        (ACC, tile.DotOperand(0, ACC, k_width=4), {"ds_bpermute"}),
        (ACC, tile.Wmma(2, (2, 1)), {"ds_store", "ds_load"}),
        (ROWS, COLUMNS, {"ds_store", "ds_load"}),
    ],
    ids=["registers", "lanes", "a transposition", "waves"],
)
def test_a_conversion_takes_the_cheapest_way(rng, source, result, way):
    x = random(rng, (32, 64), "float16")
    [y], kernel = apply(lambda x: [x.convert(result)], [x], x.shape, x.dtype, source)
    np.testing.assert_array_equal(y, x)
    assert {name for name in ("ds_bpermute", "ds_store", "ds_load") if name in kernel.asm} == way


@pytest.mark.parametrize(
    "encoding", [ROWS, COLUMNS, tile.Wmma(2, (2, 2))], ids=["rows", "columns", "wmma"]
)
def test_softmax_and_the_other_reductions(rng, encoding):
    def function(x):
        grown = (x - x.reduce(-1, "max")).apply("math.exp")
        return [grown / grown.reduce(1), x.reduce(0, "min") + 0 * x, x.reduce(0, "mul") + 0 * x]

    x = random(rng, (32, 64), "float32")
    out, _ = apply(function, [x], x.shape, x.dtype, encoding)
    grown = np.exp(exact(x))
    expected = [grown / grown.sum(1, keepdims=True), x.min(0) + 0 * x, exact(x).prod(0) + 0 * x]
    np.testing.assert_allclose(out, expected, rtol=1e-5)


def test_tiles_of_rank_one_and_three(rng):
    line = tile.Blocked((2,), (32,), (2,), (0,))
    x = random(rng, 256, "int32")
    np.testing.assert_array_equal(
        apply(lambda x: [x ^ x.reduce(0)], [x], x.shape, x.dtype, line)[0], [x ^ x.sum(dtype="i4")]
    )
    cube, other = tile.Blocked((1, 1, 2), (2, 4, 4), (2, 1, 1), (2, 1, 0)), tile.Wmma(2, (1, 2, 1))
    x = random(rng, (4, 16, 16), "int32")
    out, _ = apply(lambda x: [(x - x.reduce(0, "min")).convert(other)], [x], x.shape, x.dtype, cube)
    np.testing.assert_array_equal(out, [x - x.min(0)])


SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    2,
    -2,
    -3,
    0.5,
    1e-20,
    -1e-6,
    30,
    -30,
    89,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]
UNARY = {
    **{
        name: getattr(np, name)
        for name in [
            "cbrt",
            "ceil",
            "cosh",
            "exp",
            "exp2",
            "expm1",
            "floor",
            "log",
            "log10",
            "log1p",
            "log2",
            "sinh",
            "sqrt",
            "tanh",
            "trunc",
            "isnan",
            "isinf",
            "isfinite",
        ]
    },
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "absf": np.abs,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
BINARY = {"atan2": np.arctan2, "powf": np.power, "copysign": np.copysign}


def math_kernel(names, element, arity):
    """As text, since the results of the is* ops have another type than their operands."""
    tensor, array = f"tensor<32x16x{element}, {ROWS}>", f"memref<?x32x16x{element}>"
    flags = tensor.replace(element, "i1", 1)
    lines = [f"%c{i} = arith.constant {i} : index" for i in range(max(len(names), 2))]
    access = f"{array}, index, index, index"
    lines += [
        f'%x{i} = "mx.load"(%x, %c{i}, %c0, %c0) : ({access}) -> {tensor}' for i in range(arity)
    ]
    for i, name in enumerate(names):
        lines.append(f"%y{i} = math.{name} {', '.join(f'%x{j}' for j in range(arity))} : {tensor}")
        if name.startswith("is"):
            lines.append(f"%z{i} = arith.uitofp %y{i} : {flags} to {tensor}")
        result = f"%z{i}" if name.startswith("is") else f"%y{i}"
        lines.append(f'"mx.store"({result}, %y, %c{i}, %c0, %c0) : ({tensor}, {access}) -> ()')
    body = "\n".join(lines)
    return f"func.func @f(%x: {array}, %y: {array}) attributes {{mx.kernel}} {{\n{body}\nreturn\n}}"


@pytest.mark.parametrize(
    ("element", "functions", "tolerance"),
    [
        ("f32", UNARY, 1e-5),
        ("f32", BINARY, 2e-5),
        ("f16", {name: UNARY[name] for name in ("exp", "tanh", "erf", "sqrt", "floor")}, 1e-3),
        ("bf16", {name: UNARY[name] for name in ("log", "tanh", "rsqrt", "absf")}, 1e-2),
        ("f64", {name: UNARY[name] for name in ("exp", "sqrt", "roundeven")}, 1e-15),
    ],
    ids=["f32", "f32 binary", "f16", "bf16", "f64"],
)
@pytest.mark.slow
def test_math_ops(rng, element, functions, tolerance):
    dtype, arity = element_named(element).dtype, 1 + (functions is BINARY)
    x = rng.standard_normal((arity, 512)) * np.exp(
        rng.uniform(-3, 5 if element == "f64" else 1.5, (arity, 512))
    )
    x[:, : len(SPECIAL) ** 2] = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))[:arity]
    with np.errstate(all="ignore"):
        x = x.astype(dtype).reshape(arity, 32, 16)
        y = np.full((len(functions), 32, 16), 12345, dtype)
        mxir.launch(mxir.compile(math_kernel(list(functions), element, arity)), 1, x, y)
        for got, (name, function) in zip(y, functions.items(), strict=True):
            expected = exact(function(*exact(x)).astype(dtype))
            floor = 1e-7 if element == "f16" else 1e-37 if element != "f64" else 0
            np.testing.assert_allclose(
                exact(got), expected, rtol=tolerance, atol=floor, err_msg=name
            )


def test_trigonometry_and_integer_division(rng):
    x = random(rng, (8, 32), "float32")
    out, _ = apply(
        lambda x: [x.apply(f"math.{f}") for f in ("sin", "cos", "tan")], [x], x.shape, x.dtype
    )
    np.testing.assert_allclose(out, [np.sin(x), np.cos(x), np.tan(x)], rtol=1e-5)
    a, b = random(rng, (8, 32), "int32"), random(rng, (8, 32), "int8").astype("int32") | 1
    out, _ = apply(
        lambda a, b: [a // b, a % b, a.where(a < b, 7), -a, 99 // b, 1 << (b & 7)],
        [a, b],
        a.shape,
        a.dtype,
    )
    np.testing.assert_array_equal(
        out, [a // b, a % b, np.where(a < b, a, 7), -a, 99 // b, 1 << (b & 7)]
    )


def test_a_math_op_without_an_expansion_is_refused_at_its_line():
    with pytest.raises(
        mxir.IRError, match=r"<string>:5:\d+: error: 'math.sin' op has no expansion for f64"
    ):
        mxir.compile(math_kernel(["sin"], "f64", 1))


@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
)
def test_every_8_bit_float_widens_and_narrows_as_in_ml_dtypes(dtype):
    codes = np.arange(256, dtype="u1").view(dtype).reshape(8, 32)
    wide = ("f16", "bf16", "f32")
    out, _ = apply(lambda x: [x.astype(t).astype("f32") for t in wide], [codes], (8, 32), "float32")
    np.testing.assert_array_equal(out, [codes.astype("float32")] * 3)

    # Every value, every midpoint, and the floats on either side of those.
    with np.errstate(all="ignore"):
        values = np.sort(codes.astype("float32").ravel())
        middles = (values + np.roll(values, 1)) / 2
        x = np.stack(
            [
                values,
                1.04 * values,
                1.2 * values,
                middles,
                *(np.nextafter(middles, s * np.inf) for s in (1, -1)),
                1e3 * values,
                1e-3 * values,
            ]
        )
        [y], _ = apply(lambda x: [x.astype(dtype)], [x.reshape(32, 64)], (32, 64), dtype)
        np.testing.assert_array_equal(exact(y).ravel(), exact(x.astype(dtype)).ravel())


def test_16_bit_results_round_as_in_numpy(rng):
    """Down to the subnormals and up to infinity, also straight from f64."""
    x = rng.standard_normal((32, 64)) * 2.0 ** rng.integers(-140, 20, (32, 64))
    x[0, :4] = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-11, 65520, np.nan]
    with np.errstate(over="ignore"):
        for source, result in (("float64", "float16"), ("float32", "bfloat16")):
            [y], _ = apply(lambda x, to=result: [x.astype(to)], [x.astype(source)], x.shape, result)
            np.testing.assert_array_equal(exact(y), exact(x.astype(source).astype(result)))


@pytest.mark.parametrize("compact", [True, False])
def test_loads_give_zeros_outside_the_array(rng, compact):
    matrix = tile.array("f16", (None, None), (None, 1), align=4, multiple=2, compact=compact)

    @tile.kernel(x=matrix, y=matrix, row="index", column="index")
    def window(x, y, row, column):
        y.store(x.load((row, 2 * column), (8, 32), ROWS), (0, 0))

    kernel, x = mxir.compile(window), random(rng, (11, 38), "float16")
    padded = np.pad(x, 64)[64:, 64:]
    for row, column in [
        (0, 0),
        (7, 9),
        (11, 0),
        (0, 19),
        (40, 20),
        (2**31 - 1, 0),
        (-1, 0),
        (0, -1),
    ]:
        y = np.full((8, 32), np.nan, "float16")
        mxir.launch(kernel, 1, x, y, row, column)
        is_near = 0 <= row < 50 and column >= 0
        np.testing.assert_array_equal(
            y, padded[row : row + 8, 2 * column :][:, :32] if is_near else 0
        )


@pytest.mark.parametrize(
    "shared",
    [
        tile.Shared((1, 0)),
        tile.Shared((0, 1), padding=((16, 1),)),
        tile.Shared((1, 0), padding=((64, 4), (256, 8)), swizzle=(4, 8, 16, 36)),
        tile.Shared((1, 0), swizzle=(1, 2, 7)),
    ],
    ids=str,
)
def test_parts_of_lds_buffers(rng, shared):
    def function(left, right):
        buffer = tile.Buffer((16, 64), "f32", shared)
        buffer.store(left)
        buffer.store(right, at=(0, 32))
        return [buffer.load(COLUMNS, (8, 64), at=(row, 0)) for row in (0, 8)]

    halves = [random(rng, (16, 32), "float32") for _ in range(2)]
    out, _ = apply(function, halves, (8, 64), "float32")
    np.testing.assert_array_equal(out.reshape(16, 64), np.hstack(halves))


def test_the_builder_names_the_line_of_a_mistake():
    def mixed(x):
        x.load((0, 0), (8, 32), ROWS) + x.load((0, 0), (8, 32), COLUMNS)

    def branching(x):
        bool(x.size(0) > 1)

    def odd_shape(x):
        x.load((0, 0), (8, 24), ROWS)

    for function, message in ((mixed, "same encoding"), (odd_shape, "powers of two")):
        line = function.__code__.co_firstlineno + 1
        with pytest.raises(mxir.IRError, match=rf"test_tile_ops.py:{line}:1: error: .*{message}"):
            tile.kernel(x=tile.matrix("f32"))(function)
    with pytest.raises(mxir.Error, match="Python cannot branch"):
        tile.kernel(x=tile.matrix("f32"))(branching)
    with pytest.raises(mxir.Error, match=r"only inside a function under @tile.kernel"):
        tile.barrier()
