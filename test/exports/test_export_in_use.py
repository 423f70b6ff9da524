"""`mxir.use_export` and MXIR_EXPORT."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from exports import SAMPLE
from support import exact, poisoned, random, relative_error

import mxir
from mxir import tile
from mxir.runtime import in_use
from mxir.runtime.builtin import BuiltinKernel
from mxir.tools.process import exit_status


@pytest.fixture(autouse=True)
def _forget_the_export(monkeypatch):
    monkeypatch.setattr(in_use, "chosen", None)
    in_use._named_by_variable.cache_clear()


@pytest.fixture
def operands(rng, monkeypatch):
    """For the sample of version 1. Nothing can be compiled for them."""
    monkeypatch.setattr("mxir.ops.gemm.plans.Plan", None)
    a, b = random(rng, (24, 520), "f2"), random(rng, (520, 20), "f2", "c")
    return a, b, random(rng, (24, 20), "f4", "c")


@pytest.mark.parametrize("by_variable", [False, True])
def test_gemm_runs_an_export_of_version_1(operands, by_variable, monkeypatch, tmp_path, caplog):
    if by_variable:
        monkeypatch.setenv("MXIR_EXPORT", str(SAMPLE))
    else:
        monkeypatch.setenv("MXIR_EXPORT", "the call goes first")
        monkeypatch.chdir(SAMPLE.parent)
        mxir.use_export(SAMPLE.name)
        monkeypatch.chdir(tmp_path)
    a, b, c = operands
    for _ in range(2):
        d = mxir.gemm(a, b, c, alpha=2, beta=-3, out=poisoned((20, 24), "f4").T)
        assert relative_error(d, 2 * exact(a) @ exact(b) - 3 * c) < 1e-6
    assert caplog.text.count("simulating the kernels of") == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"c": None, "out_dtype": "f4"}, "takes float32 as c, but was given none"),
        ({"bias": np.ones(20, "f2")}, "takes none as bias, but was given float16"),
        ({"activation": "relu"}, "has none as activation, not relu"),
        ({"b": np.ones((2, 520, 20), "f2")}, "takes 0 batch axes, but these operands need 1"),
        ({"b": mxir.quantize(np.ones((20, 520), "f2"), "int4").T}, "float16 x u.*4 codes in"),
    ],
)
def test_a_problem_that_the_export_lacks_is_named(operands, change, cause):
    mxir.use_export(SAMPLE)
    lack = "export_v1 is in use, and for gfx1100 that has no GEMM for 24x20x520 of "
    with pytest.raises(mxir.Error, match=f"{lack}.*{cause}.*with mxir export"):
        mxir.gemm(**dict(zip("abc", operands, strict=True)) | change)


def test_a_chip_or_a_folder_that_is_wrong_is_named(operands, hip, monkeypatch, tmp_path):
    mxir.use_export(SAMPLE)
    with pytest.raises(mxir.Error, match=r"cannot read .*manifest\.json"):
        mxir.use_export(tmp_path)
    with pytest.raises(mxir.Error, match=r"kernels for gfx1100, but the GPU is hip:0 \(gfx1201\)"):
        mxir.gemm(*operands)
    with pytest.raises(mxir.Error, match="has kernels for gfx1100, but not for gfx942"):
        mxir.gemm(*operands, target="gfx942")
    mxir.use_export(None)
    monkeypatch.setenv("MXIR_EXPORT", str(tmp_path))
    with pytest.raises(mxir.Error, match=r"MXIR_EXPORT: cannot read .*manifest\.json"):
        mxir.gemm(*operands)


def test_a_remembered_call_follows_a_change_of_export(hip, tmp_path):
    def launched():
        hip.launches.clear()
        mxir.gemm(a, a, c, out=out)
        return {launch.kernel for launch in hip.launches}

    hip.chips, hip._kernel_with, hip._simulate = ["gfx1100"], bytes, lambda *launch: None
    a, (c, out) = hip.array(np.ones((16, 16), "f2")), map(hip.array, np.ones((2, 16, 16), "f4"))
    exported, compiled = {path.read_bytes() for path in SAMPLE.glob("*.hsaco")}, launched()
    mxir.use_export(shutil.copytree(SAMPLE, tmp_path / "kernels"))
    shutil.rmtree(tmp_path / "kernels")
    assert launched() == launched() <= exported
    assert not compiled & exported
    mxir.use_export(None)
    assert launched() == compiled


@pytest.mark.slow
def test_a_builtin_kernel_comes_from_the_export(tmp_path):
    def build(target):
        def sevens(x):
            encoding = tile.Blocked((1, 1), (1, 32), (1, 1), order=(1, 0))
            x.store(tile.full((1, 32), 7, "i32", encoding), (0, 0))

        return mxir.compile(
            tile.kernel(x=tile.array("i32", (1, 32), (32, 1)))(sevens), target=target
        )

    mxir.export(build("gfx11-generic"), tmp_path)
    mxir.use_export(tmp_path)
    BuiltinKernel("sevens", None).launch(1, x := poisoned((1, 32), "i4"), target="gfx1150")
    assert (x == 7).all()
    with pytest.raises(mxir.Error, match="has no kernel eights"):
        BuiltinKernel("eights", build).launch(1, x)


def test_a_command_that_needs_mlir_says_so(capsys):
    def run():
        raise ModuleNotFoundError(name="mlir")

    assert exit_status("mxir-opt", run) == 1
    assert "needs MLIR's Python bindings" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("package", ["mlir", "ziglang"])
def test_without_the_compiler_or_an_export_gemm_says_what_to_do(package):
    script = (
        f"import sys; sys.modules.update({package}=None, platformdirs=None)\n"
        "import os; del os.environ['MXIR_CACHE_DIR'], os.environ['MXIR_TUNING_FILE']\n"
        "import mxir, numpy as np; x = np.ones((4, 4), 'f2'); mxir.gemm(x, x, target='gfx1100')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "mxir cannot compile" in done.stderr and "MXIR_EXPORT" in done.stderr, done.stderr
