"""mxir.rocblas: results, the order of its checks, and its workspace."""

import ml_dtypes
import numpy as np
import pytest
from support import exact, poisoned, random, relative_error

import mxir
from mxir.rocblas import (
    Datatype,
    Handle,
    Operation,
    PointerMode,
    Status,
    gemm_ex,
    gemm_ext2,
    gemm_strided_batched_ex,
)

F16, F32, F64, C64, C128, I8, I32, BF16 = Datatype
N, T, C = Operation
DTYPES = dict(
    zip(Datatype, ("f2", "f4", "f8", "c8", "c16", "i1", "i4", ml_dtypes.bfloat16), strict=True)
)
M, COLUMNS, K = 20, 24, 12


@pytest.fixture
def handle():
    return Handle(target="gfx1201")


def problem(function, rng, types=(F32, F32, F32), m=M, n=COLUMNS, k=K):
    """Valid arguments, with dense column-major matrices and a poisoned D."""
    inputs, outputs, compute = types
    batch = (3,) if function is gemm_strided_batched_ex else ()
    arguments = {"m": m, "n": n, "k": k, "alpha": 2, "beta": -3, "compute_type": compute}
    for name, type_, rows, columns in (
        ("a", inputs, m, k),
        ("b", inputs, k, n),
        ("c", outputs, m, n),
        ("d", outputs, m, n),
    ):
        arguments[name] = random(rng, (*batch, rows, columns), DTYPES[type_], "c")
        arguments[f"{name}_type"] = type_
        if function is gemm_ext2:
            arguments |= {f"row_stride_{name}": 1, f"col_stride_{name}": rows}
        else:
            arguments |= {f"ld{name}": rows, "trans_a": N, "trans_b": N}
        if batch:
            arguments |= {f"stride_{name}": rows * columns, "batch_count": 3}
    arguments["d"][...] = poisoned((), arguments["d"].dtype)
    return arguments


def expected(arguments):
    a, b, c = (exact(arguments[name]) for name in "abc")
    return (2 * a @ b - 3 * c).astype("i4") if c.dtype.kind == "i" else 2 * a @ b - 3 * c


def test_the_enums_have_rocblas_values():
    assert list(Datatype) == [150, 151, 152, 154, 155, 160, 162, 168]
    assert list(Operation) == [111, 112, 113]
    assert (Status.INVALID_POINTER, Status.SIZE_INCREASED, Status.INVALID_VALUE) == (3, 9, 11)


@pytest.mark.parametrize(
    ("types", "tolerance"),
    [
        ((F16, F16, F16), 2e-3),
        ((F16, F16, F32), 5e-4),
        ((F16, F32, F32), 1e-6),
        ((BF16, BF16, F32), 4e-3),
        ((BF16, F32, F32), 1e-6),
        ((I8, I32, I32), 0),
        ((F32, F32, F32), 1e-6),
        ((F64, F64, F64), 1e-14),
        ((C64, C64, C64), 1e-6),
        ((C128, C128, C128), 1e-14),
    ],
)
@pytest.mark.slow
def test_every_row_of_the_type_table(handle, rng, types, tolerance):
    arguments = problem(gemm_ext2, rng, types)
    assert gemm_ext2(handle, **arguments) == Status.SUCCESS
    assert relative_error(arguments["d"], expected(arguments)) <= tolerance


def test_ext2_takes_any_strides_and_leaves_the_gaps(handle, rng):
    a, b, bias = (random(rng, shape, "f4") for shape in ((M, K), (K, COLUMNS), M))
    memory = poisoned((M, 2 * COLUMNS + 1), "f4")
    status = gemm_ext2(
        *(handle, M, COLUMNS, K, 0.5),
        *(a[::-1], 151, -K, 1),
        *(b.view("u1"), 151, COLUMNS, 1),
        *(2.0, bias, 151, 1, 0),
        *(memory.ravel()[1:], 151, 2 * COLUMNS + 1, 2),
        *(151, 0, 0, 0),
    )
    assert (status, handle.last_error) == (Status.SUCCESS, None)
    assert relative_error(memory[:, 1::2], exact(a[::-1]) @ b / 2 + 2 * bias[:, None]) < 1e-6
    assert np.isnan(memory[:, ::2]).all()


@pytest.mark.parametrize(("trans_a", "trans_b"), [(C, N), (T, C), (C, C)])
def test_conjugate_transposes_with_padding(handle, rng, trans_a, trans_b):
    def stored(matrix, operation):
        matrix = {N: matrix, T: matrix.T, C: matrix.conj().T}[operation]
        memory = poisoned((matrix.shape[1], matrix.shape[0] + 3), "c8").T
        memory[:-3] = matrix
        return memory, C64, len(memory)

    a, b = random(rng, (M, K), "c8"), random(rng, (K, COLUMNS), "c8")
    d = poisoned((COLUMNS, M), "c8").T
    status = gemm_ex(
        *(handle, trans_a, trans_b, M, COLUMNS, K, 1 - 2j),
        *(*stored(a, trans_a), *stored(b, trans_b), 0, None, C64, M, d, C64, M, C64),
    )
    assert status == Status.SUCCESS
    assert relative_error(d, (1 - 2j) * exact(a) @ b) < 1e-6


def test_a_batch_in_place_that_shares_a(handle, rng):
    given = problem(gemm_strided_batched_ex, rng)
    a, b, c = given["a"][0], given["b"], given["c"]
    result = expected({**given, "a": a})
    status = gemm_strided_batched_ex(
        *(handle, N, N, M, COLUMNS, K, 2, a, F32, M, 0, b, F32, K, K * COLUMNS, -3),
        *(c, F32, M, M * COLUMNS, c, F32, M, M * COLUMNS, 3, F32),
    )
    assert status == Status.SUCCESS
    assert relative_error(c, result) < 1e-6


def test_scalars_in_device_memory(handle, rng):
    handle.pointer_mode, arguments = PointerMode.DEVICE, problem(gemm_ext2, rng)
    assert gemm_ext2(handle, **arguments) == Status.INVALID_POINTER
    arguments |= {"alpha": np.float32([2, 9]), "beta": np.float32([-3])}
    assert gemm_ext2(handle, **arguments) == Status.SUCCESS
    assert relative_error(arguments["d"], expected(arguments)) < 1e-6


@pytest.mark.parametrize(
    ("function", "changes"),
    [
        (gemm_ext2, {"k": 0, "a": None, "b": None, "alpha": None}),
        (gemm_ext2, {"alpha": 0, "a": poisoned(1, "f4"), "b": poisoned(1, "f4")}),
        (gemm_ex, {"alpha": 0, "a": None, "b": None}),
    ],
)
def test_without_a_product_d_is_beta_c(handle, rng, function, changes):
    arguments = problem(function, rng) | changes
    assert function(handle, **arguments) == Status.SUCCESS
    np.testing.assert_array_equal(arguments["d"], -3 * arguments["c"])


def test_beta_zero_does_not_read_c(handle, rng):
    arguments = problem(gemm_ext2, rng) | {"beta": 0, "c": poisoned((M, COLUMNS), "f4")}
    assert gemm_ext2(handle, **arguments) == Status.SUCCESS
    assert relative_error(arguments["d"], exact(arguments["a"]) @ arguments["b"] * 2) < 1e-6


# Most cases also break a later check, which must not be the one that answers.
@pytest.mark.parametrize(
    ("function", "changes", "status", "reason"),
    [
        (gemm_ext2, {"compute_type": BF16, "m": -1}, 2, "compute type is bf16_r"),
        (gemm_ext2, {"compute_type": 999, "m": 0}, 2, "compute type"),
        (gemm_ext2, {"k": -1, "m": 0}, 4, "k must lie"),
        (gemm_ext2, {"n": 2**31}, 4, "n must lie"),
        (gemm_ext2, {"n": 0, "d": None, "beta": None, "a_type": I8}, 0, None),
        (gemm_ext2, {"d": None, "a_type": I8}, 3, "d is null"),
        (gemm_ext2, {"c": None, "beta": 0}, 3, "c is null"),
        (gemm_ext2, {"beta": None}, 3, "beta is null"),
        (gemm_ext2, {"b": None, "alpha": 0, "a_type": I8}, 3, "b is null"),
        (gemm_ext2, {"alpha": None}, 3, "alpha is null"),
        (gemm_ext2, {"a_type": F16}, 2, "A f16_r, B f32_r"),
        (gemm_ext2, {"c_type": F16, "d_type": F16}, 2, "D f16_r"),
        (gemm_ext2, {"flags": 4}, 2, "flags 4"),
        (gemm_ext2, {"col_stride_a": M + 1}, 4, "the matrix a takes"),
        (gemm_ext2, {"row_stride_b": -1}, 4, "the matrix b takes"),
        (gemm_ext2, {"col_stride_c": 2**63 - 1}, 4, "the matrix c takes"),
        (gemm_ext2, {"row_stride_d": 2}, 4, "the matrix d takes"),
        (gemm_ext2, {"a": np.empty(0, "f4")}, 4, "the matrix a takes"),
        (gemm_ext2, {"col_stride_d": 1}, 11, "overlaps itself"),
        (gemm_ext2, {"a": np.ones(M * K)}, 11, "a holds float64"),
        (gemm_ext2, {"a": np.ones(9999, "u1")[1:]}, 3, "not aligned"),
        (gemm_ext2, {"a": [1.0]}, 3, "must be an array"),
        (gemm_ext2, {"m": 2.0}, 11, "must be an integer"),
        (gemm_ext2, {"alpha": "2"}, 11, "must be a number"),
        (gemm_ext2, {"alpha": 1j}, 11, "must be real"),
        (gemm_ex, {"trans_b": 114, "m": -1}, 11, "trans_b"),
        (gemm_ex, {"ldb": K - 1, "m": 0}, 4, f"ldb is {K - 1}"),
        (gemm_ex, {"trans_b": T}, 4, f"at least {COLUMNS}"),
        (gemm_ex, {"ldd": M - 1, "d": None}, 4, "ldd"),
        (gemm_ex, {"m": 0, "d": None}, 0, None),
        (gemm_ex, {"c": None, "a_type": I8}, 3, "c is null"),
        (gemm_ex, {"a": None}, 3, "a is null"),
        (gemm_ex, {"c": "d", "ldc": M + 1, "c_type": F16}, 4, "c is d"),
        (gemm_ex, {"c": "d", "c_type": F16}, 11, "c is d"),
        (gemm_ex, {"a": "d"}, 11, "overlaps a"),
        (gemm_ex, {"compute_type": F64}, 2, "sums in f64_r"),
        (gemm_strided_batched_ex, {"batch_count": -1}, 4, "batch_count"),
        (gemm_strided_batched_ex, {"batch_count": 0, "d": None}, 0, None),
        (gemm_strided_batched_ex, {"batch_count": 4}, 4, "the matrix a takes"),
        (gemm_strided_batched_ex, {"stride_d": 0}, 11, "overlaps itself"),
    ],
)
def test_checks_answer_in_order_and_write_nothing(handle, rng, function, changes, status, reason):
    arguments = problem(function, rng)
    d = arguments["d"]
    arguments |= {name: d if isinstance(x, str) and x == "d" else x for name, x in changes.items()}
    assert function(None, **arguments) == Status.INVALID_HANDLE
    assert function(handle, **arguments) == status
    assert reason in handle.last_error if reason else handle.last_error is None
    assert np.isnan(d).all()


def test_the_workspace_that_a_query_reports_is_enough(handle, rng):
    thin = problem(gemm_ex, rng, (F16, F32, F32), m=8, n=8, k=2048)
    stand_ins = dict.fromkeys("abcd", np.zeros(1, "f4"))
    assert handle.stop_device_memory_size_query() == (Status.SIZE_QUERY_MISMATCH, 0)
    assert handle.start_device_memory_size_query() == Status.SUCCESS
    assert handle.start_device_memory_size_query() == Status.SIZE_QUERY_MISMATCH
    assert gemm_ex(handle, **problem(gemm_ex, rng)) == Status.SIZE_UNCHANGED
    assert gemm_ex(handle, **thin | stand_ins) == Status.SIZE_INCREASED
    assert gemm_ex(handle, **thin) == Status.SIZE_UNCHANGED
    assert gemm_ex(handle, **thin | {"m": 0}) == Status.SIZE_UNCHANGED
    status, size = handle.stop_device_memory_size_query()
    assert status == Status.SUCCESS

    handle.workspace = np.empty(size - 1, "u1")
    assert gemm_ex(handle, **thin) == Status.MEMORY_ERROR
    assert np.isnan(thin["d"]).all()
    handle.workspace = poisoned(size // 4, "f4")
    assert gemm_ex(handle, **thin) == Status.SUCCESS
    assert relative_error(thin["d"], expected(thin)) < 1e-5
    assert not np.isnan(handle.workspace).any()


@pytest.mark.parametrize("function", [gemm_ex, gemm_strided_batched_ex])
@pytest.mark.parametrize("null", ["a", "b", "c", "d", "alpha", "beta", "a b c d alpha beta"])
def test_a_query_takes_null_pointers(handle, rng, function, null):
    def queried(arguments):
        handle.start_device_memory_size_query()
        return function(handle, **arguments), handle.stop_device_memory_size_query()

    skinny = problem(function, rng, (F16, F32, F32), m=8, n=8, k=2048)
    with_nulls = skinny | dict.fromkeys(null.split())
    assert queried(with_nulls) == queried(skinny)
    assert queried(with_nulls)[0] == Status.SIZE_INCREASED
    assert queried(with_nulls | {"lda": 7})[0] == Status.INVALID_SIZE
    assert function(handle, **with_nulls) == Status.INVALID_POINTER


def test_a_query_of_ext2_checks_its_pointers(handle, rng):
    handle.start_device_memory_size_query()
    assert gemm_ext2(handle, **problem(gemm_ext2, rng) | {"b": None}) == Status.INVALID_POINTER


def test_a_handle_refuses_an_unknown_target():
    with pytest.raises(mxir.Error, match="unknown target"):
        Handle(target="gfx9")
