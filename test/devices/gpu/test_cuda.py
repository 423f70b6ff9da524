"""The CUDA device, on a stand-in for the driver."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_stand_in import PRIMARY, Status
from dlpack_producer import ForeignArray
from support import ROOT, exact, poisoned, random, relative_error

import mxir
from mxir.ops.gemm.operands import Options, gather_operands
from mxir.tools.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def ab(rng):
    return random(rng, (24, 72), "f2"), random(rng, (72, 16), "f2", "c")


def assert_product(got, a, b):
    assert relative_error(np.asarray(got), exact(a) @ exact(b)) < 5e-4


def test_host_arrays_go_to_the_gpu_only_if_it_or_its_target_is_named(cuda, ab):
    mxir.plan(*ab)(*ab)
    assert not cuda.launches
    for options in ({"device": "cuda"}, {"target": "sm_90"}):
        assert_product(mxir.gemm(*ab, out=poisoned((24, 16), "f2"), **options), *ab)
    assert (cuda.launches, cuda.allocations) == ([(PRIMARY, 0)] * 2, {})


@pytest.mark.parametrize("context", [0, PRIMARY, PRIMARY + 1, 7 * PRIMARY + 1])
def test_it_works_in_the_primary_context_and_restores_the_callers(cuda, ab, context):
    cuda.chips, cuda.thread.contexts = ["80", "90"], [context]
    assert_product(mxir.gemm(*ab, device="cuda"), *ab)
    assert (cuda.launches, cuda.thread.contexts) == ([(PRIMARY + 1, 0)], [context])
    with pytest.raises(mxir.Error, match=r"no target for cuda:0 \(sm_80\)"):
        mxir.gemm(*ab, device="cuda:0")


def test_dlpack_and_streams(cuda, ab):
    a, b = (mxir.GpuArray(x, "cuda") for x in ab)
    assert a.__dlpack_device__() == (2, 0)
    foreign = ForeignArray(a._memory.address, ab[0], 0, None, device=2)
    for stream in (77, None):
        assert_product(mxir.gemm(foreign, b, stream=stream), *ab)
    assert [stream for _, stream in cuda.launches] == [77, 0]
    assert foreign.streams == [77, 1]  # DLPack's number for the null stream


def test_a_thread_without_a_context_can_drop_an_array(cuda, ab):
    arrays = [mxir.GpuArray(ab[0], "cuda")]
    with ThreadPoolExecutor() as pool:
        pool.submit(arrays.clear).result()
    assert not cuda.allocations


def test_time(cuda, ab):
    operands = gather_operands(*ab, None, 1, None, None, None, Options(), allocate=True)
    assert mxir.plan(*ab, device="cuda").time(operands, repeats=2) == 0.25e-3


@pytest.mark.parametrize(
    "name", ["cuInit", "cuMemAlloc", "cuModuleGetFunction", "cuLaunchKernel", "cuStreamSynchronize"]
)
def test_a_failure_names_its_status_and_leaks_nothing(cuda, ab, name):
    cuda.failures[name], out = lambda *_: Status.CUDA_ERROR_UNKNOWN, poisoned((24, 16), "f2")
    with pytest.raises(mxir.Error, match=f"{name} failed with CUDA_ERROR_UNKNOWN"):
        mxir.gemm(*ab, out=out, device="cuda")
    assert np.isnan(out).all()
    assert not cuda.allocations


def test_the_drivers_compiler_says_why_it_refuses(cuda, ab):
    def refuse(image, count, options, values):
        values[0][:20] = b"too much shared data"
        return Status.CUDA_ERROR_INVALID_PTX

    cuda.failures["cuModuleLoadDataEx"] = refuse
    with pytest.raises(mxir.Error, match=r"INVALID_PTX\ntoo much shared data$"):
        mxir.gemm(*ab, device="cuda")


def test_without_the_bindings(cuda, ab, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(mxir.Error, match=r"install mxir\[cuda\]"):
        mxir.gemm(*ab, device="cuda")


_BARE = """
import sys
sys.modules.update(dict.fromkeys(["mlir", "ziglang", "platformdirs"]))
import numpy as np, mxir, cuda_stand_in
from mxir.devices.gpu import cuda
cuda.DRIVERS, gpu = [sys.argv[1]], cuda_stand_in.StandIn(setattr)
gpu._simulate = lambda ptx, grid, values: print(grid)
mxir.load(sys.argv[1])(np.ones((24, 72), "f2"), np.ones((16, 72), "f2").T)
"""


def test_an_export_runs_and_needs_no_compiler(cuda, ab, tmp_path):
    np.save(a := tmp_path / "a.npy", ab[0])
    np.save(b := tmp_path / "b.npy", ab[1])
    folder = tmp_path / "kernels"
    assert main(["export", str(a), str(b), "--target", "sm_90", "-o", str(folder)]) == 0
    assert {path.suffix for path in folder.iterdir()} == {".json", ".ptx", ".xz"}
    _for_the_stand_in = mxir.load(folder, device="sim")
    assert_product(mxir.load(folder)(*ab), *ab)
    assert len(cuda.launches) == 1
    command = [sys.executable, "-c", _BARE, folder]
    assert subprocess.check_output(command, cwd=ROOT / "test/helpers") == b"(2, 1, 1)\n"
