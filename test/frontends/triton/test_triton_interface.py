"""`simulate` itself: tuning, refusals, what it leaves behind, and pytest's option."""

import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
import triton_programs as programs
import triton_twins
from support import ROOT

import mxir

pytestmark = pytest.mark.slow
PATHS = {"PYTHONPATH": f"{ROOT}:{ROOT}/test/helpers"}


def tuned(configs, **options):
    @triton.autotune(configs, key=["n"], **options)
    @triton.jit
    def add(x, y, n, block: tl.constexpr):
        tl.static_assert(block > 16)
        places = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(y + places, tl.load(y + places) + tl.load(x + places))

    return add


def test_tuning_takes_the_first_that_fits_or_runs_all():
    add = tuned([triton.Config({"block": x}) for x in (16, 128, 256)], restore_value=["y"])
    for all_configs, n, count in ((False, 128, 1), (True, 256, 2)):
        x, y = torch.rand(n), torch.ones(n)
        with mxir.triton.simulate("gfx1201", all_configs=all_configs) as simulation:
            add[lambda meta, n=n: (triton.cdiv(n, meta["block"]),)](x, y, n)
        assert torch.equal(y, x + 1)
        assert (len(simulation.kernels), add.best_config.kwargs) == (count, {"block": 128})
    assert add.cache == {}
    with mxir.triton.simulate("gfx1201", all_configs=True), pytest.raises(mxir.SimulationError):
        add[(1,)](torch.rand(128), torch.ones(128), 128)


def test_loop_counts():
    a, b, d = torch.zeros(256, 128).half(), torch.zeros(128, 128).half(), torch.zeros(256, 128)
    with mxir.triton.simulate("gfx1201", check=False) as simulation:
        triton_twins.gemm[(1, 1)](a, b, d, 256, 128, 128, 128, 128, 128, num_warps=8)
    [kernel] = simulation.kernels
    assert (kernel.name, kernel.waves) == ("gemm", 8)
    assert kernel.loop.mat == 256 * 128 * 64 // 16**3 // 8


def test_blocks_nest_and_leave_triton_as_it_was():
    def state():
        runtime = triton.runtime
        return runtime.driver._active, runtime.Autotuner.run, triton.compiler.CompiledKernel.run

    before, x = state(), torch.rand(2, 256)
    with mxir.triton.simulate("gfx1201") as outer:
        with mxir.triton.simulate("gfx942") as inner:
            programs.copy[(1,)](*x, 256, True)
        compiled = programs.copy[(0,)](*x, 256, True)
        compiled[(1, 1, 1)](x[0] + 1, x[1], 256, True, 256)
    assert torch.equal(x[1], x[0] + 1)
    assert ["gfx942" in y.asm for x in (outer, inner) for y in x.kernels] == [False, True]
    assert state() == before


@pytest.mark.parametrize("target", ["gfx950", "gfx12-generic", "sm_90", None])
def test_other_chips_are_refused(target):
    with pytest.raises(mxir.Error, match=r"simulated for .*gfx1201"), mxir.triton.simulate(target):
        pass


def test_other_versions_and_the_interpreter_are_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(mxir.Error, match="TRITON_INTERPRET"), mxir.triton.simulate("gfx1201"):
        pass
    monkeypatch.setattr(triton, "__version__", "3.10.0")
    with pytest.raises(mxir.Error, match=r"3\.9, but 3\.10\.0"), mxir.triton.simulate("gfx1201"):
        pass
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(mxir.Error, match="pip install triton"), mxir.triton.simulate("gfx1201"):
        pass


def test_bad_launches_are_refused():
    x = torch.rand(256)
    with mxir.triton.simulate("gfx1201"):
        with pytest.raises(mxir.Error, match="y is on meta"):
            programs.copy[(1,)](x, x.to("meta"), 256, True)
        with pytest.raises(mxir.Error, match="grid's sizes"):
            programs.copy[(-1,)](x, x, 256, True)
        with pytest.raises(mxir.Error, match="does not model time"):
            triton.testing.do_bench(lambda: None)


def test_the_manual(tmp_path):
    """In a new process, where Triton's LLVM loads before MLIR's."""
    program = "import triton, pathlib, support; support.run_page('docs/triton.md', pathlib.Path())"
    command = [sys.executable, "-c", program]
    subprocess.run(command, cwd=tmp_path, env=os.environ | PATHS, check=True)


def run_pytest(folder, text, *options):
    (folder / "test_it.py").write_text(text)
    variables = PATHS | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_mxir", *options]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def test_pytests_option(tmp_path):
    """Here MLIR's LLVM loads before Triton's."""
    (tmp_path / "conftest.py").write_text(
        "import triton\nassert triton.runtime.driver.active.get_current_target().arch == 'gfx1100'"
    )
    suite = """
import pytest, torch, triton_programs
@pytest.mark.parametrize("masks", [True, False])
def test_copy(masks):
    x, y = torch.rand(2, 100)
    triton_programs.copy[(1,)](x, y, 100, masks)
    assert torch.equal(x, y)
"""
    output = run_pytest(tmp_path, suite, "--simulate-triton", "gfx1100").stdout
    assert "1 failed, 1 passed" in output and "[load-outside]" in output
    assert "not 'gfx9'" in run_pytest(tmp_path, suite, "--simulate-triton", "gfx9").stderr


def test_the_plugin_imports_nothing_without_its_option(tmp_path):
    suite = """
import sys
def test_modules():
    assert {"pytest_mxir", "mxir", "triton", "numpy"} & {*sys.modules} == {"pytest_mxir"}
"""
    assert "1 passed" in run_pytest(tmp_path, suite).stdout
