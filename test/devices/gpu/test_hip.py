"""GEMMs on the stand-in runtime, whose memory the host cannot touch and whose streams are lazy."""

import copy
import ctypes
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dlpack_producer import ROCM, ForeignArray, Managed, Versioned
from hip_stand_in import STATUSES
from support import exact, poisoned, random, relative_error, run_page, sparse

import mxir
from mxir import hipdnn, rocblas
from mxir.dialects.hardware.targets import target_named
from mxir.ops.gemm.operands import Options, gather_operands
from mxir.ops.gemm.plans import Plan

SMALL = mxir.Schedule((16, 16, 16), (1, 1))
SPLIT = mxir.Schedule((16, 16, 16), (1, 1), split_k=2)
WAITS = {"hipStreamSynchronize", "hipDeviceSynchronize", "hipMemcpy", "hipFree"}


@pytest.fixture
def a(rng):
    return random(rng, (13, 40), "f2")


@pytest.fixture
def b(rng):
    return random(rng, (40, 24), "f2", "c")


@pytest.fixture
def out():
    return poisoned((13, 24), "f4")


def is_product(d, a, b):
    return relative_error(d, exact(a) @ exact(b)) < 1e-6


def test_host_arrays_are_copied_in_and_out(hip, a, b):
    memory = poisoned((13, 48), "f4")
    out = memory[:, :24]
    assert mxir.gemm(a, b, out=out) is out
    assert is_product(out, a, b) and np.isnan(memory[:, 24:]).all()
    assert len(hip.launches) == 1 and not hip.allocations


def test_only_the_elements_of_a_sparse_host_array_are_copied(hip, a, b):
    far_a, far_out = sparse(a.shape, (-(2**36), 1), "f2"), sparse((13, 24), (2**35, 1), "f4")
    far_a[...] = a
    assert is_product(mxir.gemm(far_a, b, out=far_out, device="hip"), a, b)


@pytest.mark.parametrize("row_step", [1, -1])
def test_a_sparse_host_array_whose_rows_overlap(hip, rng, b, row_step):
    windows = sparse((2, 13, 40), (2**33, row_step, 1), "f2")
    windows[...] = random(rng, windows.shape, "f2")
    assert is_product(mxir.gemm(windows, b, out_dtype="f32"), windows, b)


def test_what_a_zero_scales_is_not_copied(hip, a, b, out):
    assert not mxir.gemm(a, b, out.copy(), alpha=0, beta=0, out=out).any()
    assert hip.calls.count("hipMemcpyAsync") == 1


@pytest.mark.parametrize("is_old", [False, True])
def test_gpu_arrays_are_used_in_place_and_nothing_waits(hip, a, b, out, is_old):
    x, y, z = (hip.array(host, is_old=is_old) for host in (np.pad(a, 4)[4:-4, 4:-4], b, out))
    stream = hip.stream()
    assert mxir.gemm(x, y, out=z, stream=types.SimpleNamespace(cuda_stream=stream)) is z
    assert not {*WAITS, "hipMalloc", "hipMemcpyAsync"} & {*hip.calls}
    assert [launch.stream for launch in hip.launches] == x.streams == z.streams == [stream]
    assert is_product(z.get(), a, b)


def test_dlpack_has_no_stream_1_on_rocm(hip, a, b):
    x = hip.array(a)
    d = mxir.gemm(x, hip.array(b), out_dtype="f32", stream=1)  # hipStreamLegacy
    assert x.streams == [0] and is_product(d.numpy(), a, b)


def test_every_operand_may_be_on_the_gpu_or_on_the_host(hip, rng, a, b, monkeypatch, capsys):
    c, bias = random(rng, (24, 13), "f4").T[::-1], random(rng, 24, "f4")
    given = {"a": a, "b": b, "c": c, "alpha": np.float32([0.5]), "bias": bias}
    expected = 0.5 * exact(a) @ exact(b) + c + bias
    monkeypatch.setenv("MXIR_LAYER", "2")
    for names in (given, *given):
        moved = {name: hip.array(given[name]) for name in ([names] if names in [*given] else names)}
        d = mxir.gemm(**given | moved)
        assert isinstance(d, mxir.GpuArray if "a" in moved else np.ndarray)
        assert relative_error(np.asarray(d), expected) < 1e-6
        assert "--alpha 0.5" in capsys.readouterr().err
    del d
    assert not hip.allocations


@pytest.mark.slow
def test_complex_parts_and_empty_sums(hip, rng):
    a, b = random(rng, (2, 5, 7), "c8"), random(rng, 7, "c8")
    assert is_product(mxir.gemm(hip.array(a), hip.array(b)).numpy(), a, b)
    for m in (0, 3):
        nothing = hip.array(np.empty((m, 0), "f2")), hip.array(np.empty((0, 8), "f2"))
        assert np.array_equal(mxir.gemm(*nothing).numpy(), np.zeros((m, 8)))


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_result_is_exported_after_its_stream(hip, a, b, max_version):
    first, second = hip.stream(), hip.stream()
    d = mxir.gemm(hip.array(a), hip.array(b), out_dtype="f32", stream=first)
    capsule = d.__dlpack__(stream=second, max_version=max_version)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, b"dltensor_versioned" if max_version else b"dltensor")
    tensor = (Versioned if max_version else Managed).from_address(pointer).tensor
    assert (tensor.device_type, tensor.device_id) == d.__dlpack_device__() == (ROCM, 0)
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.shape[:2]) == (2, 32, 1, [13, 24])

    assert is_product(d.numpy(), a, b)  # by waiting for the second stream alone
    del d
    assert list(hip.allocations) == [tensor.data]
    del capsule
    assert not hip.allocations


def test_a_gpu_array_keeps_any_type(hip, rng):
    for dtype in ("bfloat16", "int4", "c16"):
        values = random(rng, (3, 4, 5), dtype)[::-1, :, ::2]
        twin = pickle.loads(pickle.dumps(mxir.GpuArray(values)))
        assert (twin.shape, twin.dtype) == (values.shape, values.dtype)
        assert twin.numpy().tobytes() == values.tobytes()
    for bad in ("text", np.array(["text"]), np.ma.array([1, 2], mask=[0, 1])):
        with pytest.raises(mxir.Error, match="expected an array of numbers"):
            mxir.GpuArray(bad)


@pytest.mark.parametrize(("offset", "kept"), [(16, 0), (48, 0), (18, 2)])
def test_a_copy_starts_a_cache_line_and_keeps_its_misalignment(hip, rng, offset, kept):
    memory = random(rng, (1024,), "f2")
    start = (offset - memory.ctypes.data) % 256 // 2
    values = memory[start : start + 512].reshape(8, 64)
    twin = mxir.GpuArray(values)
    assert twin._on_stream(0).address % 256 == kept
    assert twin.numpy().tobytes() == values.tobytes()


def test_a_repeated_call_follows_its_addresses_and_scalars(hip, rng, b, out):
    y, workspace = hip.array(b), hip.array(np.empty(8192, "u1"))
    plan = mxir.plan(np.empty((13, 40), "f2"), b, out=out, schedule=SPLIT)
    calls = []
    for round_ in range(8):
        a, z = random(rng, (13, 40), "f2"), hip.array(out) if round_ % 2 else None
        options = {"alpha": 1 + round_ // 6, "workspace": workspace if round_ % 2 else None}
        calls.append((a * options["alpha"], plan(hip.array(a), y, out=z, **options)))
    assert not WAITS & {*hip.calls} and hip.calls.count("hipModuleLoadData") == 2
    assert all(is_product(d.get() if hasattr(d, "get") else d.numpy(), a, b) for a, d in calls)


@pytest.mark.parametrize("number", [float, np.float32])
def test_a_repeated_call_tells_the_two_zeros_apart(hip, a, b, out, number):
    x, y, z = map(hip.array, (a, b, out))
    for alpha in map(number, (0.0, -0.0)):
        expected = mxir.gemm(a, b, alpha=alpha, out=out, device="sim")
        assert mxir.gemm(x, y, alpha=alpha, out=z).get().tobytes() == expected.tobytes()
    assert np.signbit(expected).all()


def test_a_repeated_call_is_not_checked_again(hip, a, b, out, monkeypatch):
    w = mxir.quantize(b.T, "int4").to("hip")
    operands = [(hip.array(a), hip.array(b)), (hip.array(a), w.T)]
    first = [mxir.gemm(*pair, out=hip.array(out)).get() for pair in operands]
    monkeypatch.setattr("mxir.ops.gemm.calls.gather_operands", None)
    for pair, expected in zip(operands, first, strict=True):
        assert np.array_equal(mxir.gemm(*pair, out=hip.array(out)).get(), expected)


def test_a_repeated_call_still_refuses_overlaps_and_misalignment(hip, rng):
    values = random(rng, (16, 16), "f2")
    x, y, z = (hip.array(values) for _ in range(3))
    assert x.address % 16 == 0
    plan = mxir.plan(x, y, z, out=z, schedule=SMALL)
    for _ in range(2):
        plan(x, y, z, out=z)
    for message, arguments in {
        "out overlaps a": (z, y, z),
        "has no memory": (ForeignArray(0, values, 0, None), y, z),
        "aligned to 4 bytes": (hip.array(np.zeros(257, "f2")[1:].reshape(16, 16)), y, z),
    }.items():
        with pytest.raises(mxir.Error, match=message):
            plan(*arguments, out=z)
    with pytest.raises(mxir.Error, match="out is read-only"):
        plan(x, y, z, out=hip.array(values, is_read_only=True))
    other = plan(x, y, x, out=hip.array(values))
    product = exact(values) @ exact(values)
    assert relative_error(z.get(), 2 * product + values) < 1e-3
    assert relative_error(other.get(), product + values) < 1e-3


def test_threads_share_a_plan_and_a_stream(hip, rng, b, out):
    inputs, y = [random(rng, (13, 40), "f2") for _ in range(12)], hip.array(b)
    plan = mxir.plan(inputs[0], b, out=out, schedule=SPLIT)
    arrays = [(hip.array(a), hip.array(out)) for a in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: plan(pair[0], y, out=pair[1]), arrays))
    assert all(is_product(d.get(), a, b) for a, d in zip(inputs, results, strict=True))


def test_each_gpu_loads_a_kernel_once_and_the_current_one_stays(hip, a, b, out):
    hip.chips = ["gfx1201", "gfx1100", "gfx1201"]
    plan = mxir.plan(a, b, out=out)
    for gpu in (2, 0, 2, 0):
        assert is_product(plan(hip.array(a, gpu), hip.array(b, gpu)).numpy(), a, b)
        assert hip.launches[-1].gpu == gpu and hip.current == 0
    assert sorted(module.gpu for module in hip.modules.values()) == [0, 2]
    for options, gpu in (({"target": "gfx1100"}, 1), ({"device": "hip:2"}, 2)):
        assert is_product(mxir.gemm(a, b, out_dtype="f32", **options), a, b)
        assert hip.launches[-1].gpu == gpu
    with pytest.raises(mxir.Error, match=r"on hip:1 \(gfx1100\), but the kernels are for gfx1201"):
        plan(hip.array(a, 1), b)


@pytest.mark.parametrize("chip", ["gfx942", "gfx1250"])
def test_the_chip_is_detected(hip, a, b, chip):
    hip.chips = [chip]
    assert is_product(mxir.gemm(a, b, out_dtype="f32"), a, b)
    assert hip.launches[0].kernel.signature.target == chip


def test_without_a_gpu_of_the_target_the_default_is_the_simulator(hip, a, b):
    hip.chips = ["gfx1030"]
    for target in (None, "gfx1201"):
        assert is_product(mxir.gemm(a, b, out_dtype="f32", target=target), a, b)
    assert not hip.launches
    with pytest.raises(mxir.Error, match=r"no target for hip:0 \(gfx1030\)"):
        mxir.gemm(a, b, device="hip")


def test_refusals(hip, a, b, out):
    hip.chips = ["gfx1201"] * 2
    x, z = hip.array(a), hip.array(out)

    class Sharded:
        def __dlpack_device__(self):
            raise BufferError("it lies on several devices")

    for message, arguments in {
        "must be on one GPU": {"b": hip.array(b, 1)},
        "on hip:0 .* but the device is 'sim'": {"device": "sim"},
        "but the device is 'hip:1'": {"device": "hip:1"},
        "there is no hip:2": {"device": "hip:2"},
        "the target is gfx1100, but the GPU is hip:0": {"target": "gfx1100"},
        "stream must be a handle": {"stream": "fast"},
        "hipModuleLaunchKernel failed with hipErrorInvalidHandle": {"stream": 77},
        "DLPack's device type 8": {"b": hip.array(b, device=8)},
        "the type code 3": {"b": hip.array(b.astype("float6_e2m3fn"))},
        "Sharded refuses DLPack: it lies on several": {"b": Sharded()},
        "unknown type": {"out_dtype": [1]},
    }.items():
        with pytest.raises(mxir.Error, match=message):
            mxir.gemm(**{"a": x, "b": hip.array(b), "out": z, **arguments})
    with pytest.raises(mxir.Error, match="the simulator needs it on the host"):
        mxir.plan(a, b, out=out, device=mxir.Simulator())(x, b)
    assert np.isnan(z.get()).all()


@pytest.mark.parametrize("is_on_gpu", [False, True])
@pytest.mark.slow
def test_any_call_may_fail_and_nothing_is_lost(hip, a, b, out, is_on_gpu):
    """Fails each call that a first GEMM makes, in turn."""
    hip.chips = ["gfx1100", "gfx1201"]
    x, y, workspace = (hip.array(v, 1) for v in (a, b, np.empty(8192, "u1")))

    def multiply():
        mxir.devices.gpu.finding.forget()
        plan = mxir.plan(a, b, out=out, schedule=SPLIT, device="hip", target="gfx1201")
        return plan(x, y, workspace=workspace) if is_on_gpu else plan(a, b, out=out)

    result = multiply()
    calls = hip.calls.copy()
    assert is_product(np.asarray(result), a, b)
    del result
    out[...] = np.nan
    for place, name in enumerate(calls):
        hip.fail(name, STATUSES["IllegalAddress"], after=calls[:place].count(name))
        with pytest.raises(
            mxir.Error, match=f"{name} failed with hipErrorIllegalAddress"
        ) as caught:
            multiply()
        assert np.isnan(out).all() and caught.traceback
        assert len(hip.allocations) == (name == "hipFree"), name
        hip.allocations.clear()
        hip.queues.clear()
        ctypes.CDLL(hip.library).hipSetDevice(0)
    loaded, failed = len(hip.modules), len(hip.refusals)
    hip.fail("hipModuleGetFunction")
    with pytest.raises(mxir.Error, match="hipErrorUnknown"):
        multiply()
    assert (len(hip.modules), len(hip.refusals)) == (loaded, failed + 1)


@pytest.mark.slow
def test_quantised_parts_on_the_gpu(hip, rng, a):
    weights = random(rng, (24, 40), "f2")
    mx, nbits = mxir.quantize(weights, "mxfp4"), mxir.quantize(weights, "int4", symmetric=False)
    parts = [nbits.data, nbits.scales, nbits.zero_points, rng.integers(0, 2, 40, "i4")]
    for host, w in (
        (mx, mxir.MxTensor(hip.array(mx.data), hip.array(mx.scales), "e2m1")),
        (nbits, mxir.quantize(hip.array(weights), "int4", symmetric=False).repack("gfx1201")),
        (mxir.NBitsTensor(*parts, k=40), mxir.NBitsTensor(*map(hip.array, parts), k=40)),
    ):
        values = host.dequantize()
        assert np.array_equal(w.dequantize(), values)
        assert np.array_equal(w.T.to("cpu").dequantize(), values.T)
        x, since = hip.array(a), len(hip.calls)
        d = mxir.gemm(x, w.T, out_dtype="f32")
        assert "hipMemcpyAsync" not in hip.calls[since:]
        assert relative_error(d.numpy(), exact(a) @ values.T) < 1e-3
    assert np.array_equal(copy.deepcopy(mx.to("hip")).dequantize(), mx.dequantize())
    with pytest.raises(mxir.Error, match="the blocks in each row of data must be contiguous"):
        mxir.NBitsTensor(hip.array(nbits.data[:, ::-1]), nbits.scales, k=40)
    with pytest.raises(mxir.Error, match=r"g_idx\[0\] is 2"):
        mxir.NBitsTensor(*parts[:3], hip.array(np.full(40, 2, "i4")), k=40)


def test_rocblas(hip, a, b, out):
    f16, f32, stream = rocblas.Datatype.F16_R, rocblas.Datatype.F32_R, hip.stream()
    handle = rocblas.Handle(stream=stream, pointer_mode=rocblas.PointerMode.DEVICE)
    x, y, z, one, zero = map(hip.array, (a, b, out, np.float32([1]), np.float32([0])))

    def call(x, k=40):
        matrices = (x, f16, 40, 1, y, f16, 1, 40, zero, *(z, f32, 24, 1) * 2)
        return rocblas.gemm_ext2(handle, 13, 24, k, one, *matrices, f32)

    assert call(x) == rocblas.Status.SUCCESS and hip.launches[0].stream == stream
    assert is_product(z.get(), a, b)
    assert call(x, k=41) == rocblas.Status.INVALID_SIZE
    hip.fail("hipMalloc", STATUSES["OutOfMemory"])
    assert call(a) == rocblas.Status.MEMORY_ERROR
    hip.fail("hipModuleLaunchKernel")
    assert call(x) == rocblas.Status.INTERNAL_ERROR and "hipErrorUnknown" in handle.last_error


def test_hipdnn(hip, a, b, out):
    graph, stream = hipdnn.Graph(), hip.stream()
    uids = [
        graph.tensor(name, kind, x.shape, [stride // x.itemsize for stride in x.strides])
        for name, kind, x in (("a", "half", a), ("b", "half", b), ("d", "float", out))
    ]
    graph.matmul(*uids)
    buffers = dict(zip(uids, map(hip.array, (a.view("u1"), b, out)), strict=True))
    graph.plan().execute(buffers, stream=stream)
    assert hip.launches[0].stream == stream and not WAITS & {*hip.calls}
    assert is_product(buffers[uids[2]].get(), a, b)


def test_a_kernel_of_ones_own_keeps_its_strides_and_shared_memory(hip, rng):
    [kernel] = mxir.plan(*[np.empty((16, 16), "f2")] * 3, schedule=SMALL).kernels
    memory = random(rng, (16, 48), "f2")
    a, b, c = memory[:, :16], memory[:, 16:32], memory[:, 32:]
    expected, before = exact(a) @ exact(b) + c, memory.copy()
    mxir.launch(kernel, 1, a, hip.array(b), c, c, 1, 1, stream=hip.stream())
    assert relative_error(c, expected) < 1e-3 and np.array_equal(memory[:, :32], before[:, :32])
    assert hip.calls.count("hipMalloc") == 1 and not hip.allocations


def test_timing_counts_the_launches_alone(hip, a, b):
    hip.milliseconds = lambda kernel, grid: {"gemm_parts": 3, "gemm_sum": 1}[kernel.name]
    operands = gather_operands(a, b, None, 1, None, None, None, Options(None, "f32"), True)
    plan = Plan(operands, target_named("gfx1201"), mxir.devices.device.find_gpu(), SPLIT)
    assert plan.time(operands, repeats=3) == 0.004
    assert is_product(operands.result, a, b) and not hip.allocations and not hip.events


@pytest.mark.slow
def test_the_manual(hip, tmp_path):
    run_page("docs/gpus.md", tmp_path)
    assert hip.launches
