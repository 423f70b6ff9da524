"""Functions of linalg ops, compiled and run against NumPy.

The data are small integers, so that every sum is exact and results can be compared for equality.
"""

import numpy as np
import pytest
from chips import CHIPS
from linalg_text import contraction, layer
from support import poisoned, run_page

import mxir
from mxir.dialects.elements import element_named

SIZES = {"m": 40, "n": 56, "k": 72}
MATMUL = """
    func.func @main(%a: memref<40x72xf16>, %b: memref<72x56xf16>, %c: memref<40x56xf32>) {
      linalg.matmul ins(%a, %b : memref<40x72xf16>, memref<72x56xf16>) outs(%c : memref<40x56xf32>)
      return
    }"""


def arrays(rng, formula, sizes, elements):
    pairs = zip(formula.split(","), elements, strict=True)
    return [
        rng.integers(-4, 5, [sizes[x] for x in axes]).astype(element_named(element).dtype)
        for axes, element in pairs
    ]


def product(formula, a, b):
    return np.einsum("->".join(formula.rsplit(",", 1)), a.astype("f8"), b.astype("f8"))


def launched(text, target, *operands):
    mxir.launch(mxir.compile(text, target=target), None, *operands)
    return operands[-1]


def test_a_matmul_accumulates_into_its_output(rng, radeon):
    a, b, c = arrays(rng, "mk,kn,mn", SIZES, ("f16", "f16", "f32"))
    expected = c + product("mk,kn,mn", a, b)
    text = MATMUL if radeon == "gfx1100" else f"module {{ {MATMUL} }}"
    assert np.array_equal(launched(text, radeon, a, b, c), expected)


def test_the_manual(tmp_path):
    run_page("docs/linalg.md", tmp_path)


def random_case(rng, target):
    """Any order of any axes, some of them open, at sizes that are 1, odd or aligned."""
    groups = [
        ("m", "k", "n", ""),
        ("m", "k", "n", "b"),
        ("bm", "k", "n", ""),
        ("m", "kl", "cn", ""),
    ]
    groups += [("m", "k", "", ""), ("", "k", "n", "b"), ("cm", "k", "n", "b")]
    m, k, n, batch = groups[rng.integers(len(groups))]

    def shuffled(*parts):
        return "".join(rng.permutation(parts) if rng.random() < 0.6 else parts)

    result = shuffled(*batch, *m, *n)
    formula = f"{shuffled(*batch, *m, k)},{shuffled(*batch, k, *n)},{result}"
    sizes = {
        x: int(rng.choice([1, 3, 16, 24, 37, 72] if x in "mnk" else [1, 2, 3])) for x in "bcmnkl"
    }
    stated = {x: size for x, size in sizes.items() if rng.random() < 0.6}
    types = [
        ("f16", "f16", "f32", "f16"),
        ("bf16", "bf16", "f32", "bf16"),
        ("i8", "f16", "f32", "f16"),
    ]
    if target != "sm_90":
        types += [("i8", "i8", "i32", "i8"), ("f32", "f16", "f32", "f16")]
        types += [("f8E4M3FN", "f8E5M2", "f32", "f16"), ("f64", "f32", "f64", "f32")]
    bias = "".join(x for x in shuffled(*result) if rng.random() < 0.5) or result[-1]
    return formula, sizes, stated, types[rng.integers(len(types))], bias


def check_random_case(seed, target):
    rng = np.random.default_rng(seed)
    formula, sizes, stated, elements, bias_axes = random_case(rng, target)
    a, b, c, bias = arrays(rng, f"{formula},{bias_axes}", sizes, [*elements[:3], elements[2]])
    exact, axes = product(formula, a, b), formula.split(",")[2]
    if seed % 2:
        expected = c + exact
        found = launched(contraction(formula, stated, elements[:3]), target, a, b, c)
    else:
        everywhere = np.einsum(f"{bias_axes},{axes}->{axes}", bias, np.ones_like(exact))
        dtype = element_named(elements[3]).dtype
        expected = np.maximum(exact + everywhere, c).astype(c.dtype).astype(dtype)
        out = np.full(c.shape, 99, dtype)
        found = launched(layer(formula, stated, elements, bias_axes), target, a, b, bias, c, out)
    assert np.array_equal(found, expected), (formula, sizes, stated, elements, bias_axes)


def test_a_random_contraction():
    check_random_case(1001, "gfx1201")


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "chip"), list(enumerate([*CHIPS, "sm_90"] * 3)))
def test_random_contractions_on_every_family(seed, chip):
    check_random_case(seed + seed // 6, chip)


@pytest.mark.slow
@pytest.mark.parametrize("result", ["i32", "f32"])
def test_an_unsigned_cast_takes_bytes_of_either_sign(rng, result):
    cast = "{cast = #linalg.type_fn<cast_unsigned>}"
    text = contraction("mk,nk,mn", SIZES, ("i8", "i8", result), cast=cast)
    a, b = (rng.integers(0, 256, (rows, 72), "u1") for rows in (40, 56))
    c = np.ones((40, 56), element_named(result).dtype)
    assert np.array_equal(launched(text, "gfx1100", a, b.view("i1"), c), 1 + a.astype("i8") @ b.T)


@pytest.mark.slow
@pytest.mark.parametrize(
    "elements", [("f16", "f16", "f16"), ("i8", "i8", "i8"), ("f32", "f32", "bf16")]
)
def test_a_narrow_result_is_rounded_or_wrapped_once(rng, elements):
    a, b, c = arrays(rng, "mk,kn,mn", SIZES, elements)
    a, b = a * 7, b * 5
    expected = (c.astype("f8") + product("mk,kn,mn", a, b)).astype("i4").astype(c.dtype)
    text = contraction("mk,kn,mn", SIZES, elements)
    assert np.array_equal(launched(text, "gfx1201", a, b, c), expected)


@pytest.mark.slow
def test_strided_memrefs(rng):
    layouts = (", strided<[?, ?], offset: ?>", ", strided<[1, 80], offset: 3>", ", strided<[?, 2]>")
    a, b, c = (rng.integers(-4, 5, (150, 80)).astype(x) for x in ("f2", "f2", "f4"))
    views = a[1:145:2, 1:41].T, b[:56, 3:75].T, c.reshape(75, 160)[5:45, 1:113:2]
    expected = c.copy()
    expected.reshape(75, 160)[5:45, 1:113:2] += product("mk,kn,mn", *views[:2])
    launched(contraction("mk,kn,mn", SIZES, layouts=layouts), "gfx1201", *views)
    assert np.array_equal(c, expected)


SCALED_AND_KEPT = """
    !a = tensor<?x72xf16>
    !b = tensor<72x56xf16>
    !c = tensor<?x56xf32>
    #all = affine_map<(i, j) -> (i, j)>
    func.func @f(%a: !a, %b: !b, %alpha: f32, %c: !c) -> (!c, !c) {
      %0 = arith.constant 0 : index
      %m = tensor.dim %c, %0 : !c
      %twice = arith.addf %alpha, %alpha : f32
      %factor = tensor.splat %twice[%m] : !c
      %scaled = linalg.mul ins(%c, %factor : !c, !c) outs(%c : !c) -> !c
      %sum = linalg.matmul ins(%a, %b : !a, !b) outs(%scaled : !c) -> !c
      %size = linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%sum : !c) outs(%c : !c) -> !c
      return %sum, %size : !c, !c
    }"""


@pytest.mark.slow
def test_a_destination_is_written_in_place_and_a_second_result_trails(rng):
    a, b, c = arrays(rng, "mk,kn,mn", SIZES, ("f16", "f16", "f32"))
    expected = 3 * c + product("mk,kn,mn", a, b)
    size = launched(SCALED_AND_KEPT, "gfx1100", a, b, 1.5, c, poisoned(c.shape, "f4"))
    assert np.array_equal(c, expected) and np.array_equal(size, abs(expected))


@pytest.mark.slow
def test_arith_on_tensors_is_an_epilogue(rng):
    text = """
        !t = tensor<40x40xf32>
        func.func @f(%a: !t, %b: !t, %c: !t, %limit: f32) -> !t {
          %zero = arith.constant 0.0 : f32
          %halves = arith.constant dense<0.5> : !t
          %product = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
          %scaled = arith.mulf %product, %halves : !t
          %magnitudes = math.absf %a : !t
          %sum = arith.subf %scaled, %magnitudes : !t
          %is_positive = arith.cmpf ogt, %limit, %zero : f32
          %result = arith.select %is_positive, %sum, %halves : !t
          return %result : !t
        }"""
    a, b, c = arrays(rng, "mm,mm,mm", SIZES, ("f32",) * 3)
    result = launched(text, "gfx942", a, b, c, 1.0, poisoned(c.shape, "float32"))
    assert np.array_equal(result, (a @ b + c) / 2 - abs(a))


def test_a_files_name_is_not_taken_for_ir():
    with pytest.raises(mxir.Error, match=r"give pathlib.Path\('kernels/matmul.mlir'\)"):
        mxir.compile("kernels/matmul.mlir")


def test_one_array_may_be_both_operands():
    text = """
        func.func @gram(%x: memref<?x24xf16>, %c: memref<?x?xf32>) {
          %t = memref.transpose %x (i, j) -> (j, i)
              : memref<?x24xf16> to memref<24x?xf16, strided<[1, 24]>>
          %seven = arith.constant 7.0 : f32
          linalg.fill ins(%seven : f32) outs(%c : memref<?x?xf32>)
          linalg.matmul ins(%x, %t : memref<?x24xf16>, memref<24x?xf16, strided<[1, 24]>>)
              outs(%c : memref<?x?xf32>)
          return
        }"""
    [x] = arrays(np.random.default_rng(1), "mk", {"m": 19, "k": 24}, ["f16"])
    assert np.array_equal(launched(text, "gfx1201", x, poisoned((19, 19), "f4")), 7 + x @ x.T)


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [(3, 5), (1, 5), (3, 1)])
def test_a_reshape_may_split_an_axis_of_the_output(rng, lengths):
    text = """
        func.func @f(%x: tensor<?x?x24xf16>, %w: tensor<24x8xf16>, %c: tensor<?x8xf32>)
            -> tensor<?x8xf32> {
          %a = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x?x24xf16> into tensor<?x24xf16>
          %d = linalg.matmul ins(%a, %w : tensor<?x24xf16>, tensor<24x8xf16>)
              outs(%c : tensor<?x8xf32>) -> tensor<?x8xf32>
          return %d : tensor<?x8xf32>
        }"""
    sizes = {"b": lengths[0], "m": lengths[1], "c": np.prod(lengths), "k": 24, "n": 8}
    x, w, c = arrays(rng, "bmk,kn,cn", sizes, ("f16", "f16", "f32"))
    expected = c + (x @ w).reshape(-1, 8)
    assert np.array_equal(launched(text, "gfx1201", x, w, c), expected)


def chain(steps, rank=2):
    """`steps` in turn, each from `%x` to `%y`, on the result of a contraction."""
    axes = [f"d{axis}" for axis in range(rank)]
    operands = ([*axes[:-1], "k"], ["k", axes[-1]], axes)
    maps = ", ".join(f"affine_map<({', '.join(axes)}, k) -> ({', '.join(x)})>" for x in operands)
    lines = (
        step.replace("%x", f"%v{n}").replace("%y", f"%v{n + 1}") for n, step in enumerate(steps)
    )
    return f"""
        !t = tensor<{"2x" * rank}f32>
        func.func @f(%a: !t, %b: tensor<2x2xf32>, %c: !t) -> !t {{
          %v0 = linalg.contract indexing_maps = [{maps}]
              ins(%a, %b : !t, tensor<2x2xf32>) outs(%c : !t) -> !t
          {" ".join(lines)}
          return %v{len(steps)} : !t
        }}"""


@pytest.mark.slow
def test_long_and_branching_chains_are_converted_or_refused():
    convert = mxir.Pipeline(mxir.default_pipeline()[:1]).run
    cast = "%y = tensor.cast %x : !t to !t"
    assert "mx.matmul" in convert(chain([cast] * 240))
    with pytest.raises(mxir.Error, match="has more than 256 ops"):
        convert(chain([cast] * 256))

    def plus_transpose(step):
        order = list(range(8))
        order[step % 7], order[step % 7 + 1] = order[step % 7 + 1], order[step % 7]
        return f"""
            %y_t = linalg.transpose ins(%x : !t) outs(%c : !t) permutation = {order}
            %y = linalg.add ins(%x, %y_t : !t, !t) outs(%c : !t) -> !t"""

    with pytest.raises(mxir.Error, match="needs more than 1024 values"):
        convert(chain([plus_transpose(step) for step in range(40)], rank=8))
