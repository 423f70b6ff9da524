"""Plans for experts in an export."""

import shutil
import subprocess

import numpy as np
import pytest
import without_compiler
from mixtures import grouped, mixture, random_mixture
from support import HIP_HEADERS, needs, relative_error

import mxir

pytestmark = pytest.mark.slow
ENDS = np.int32([3, 3, 20, 21, 30])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("experts") / "kernels"
    many, one = (random_mixture(rng, tokens, "f2") for tokens in (37, 1))
    plans = [mxir.plan_moe(*arguments, target="gfx1201") for arguments in (many, one)]
    mxir.export([*plans, mxir.plan_grouped_gemm(*many[:2], ENDS, target="gfx1201")], path)
    return path


def test_other_sizes_run_and_nothing_is_compiled(folder, monkeypatch, rng):
    monkeypatch.setattr("mxir.runtime.in_use.chosen", None)
    monkeypatch.setattr("mxir.ops.experts.plans.ExpertsPlan", None)
    mxir.use_export(folder)
    for tokens in (1, 2, 50):
        arguments = random_mixture(rng, tokens, "f2", k=80, h=72)
        for moe in (mxir.moe, mxir.load(folder)):
            assert relative_error(moe(*arguments), mixture(*arguments)) < 2e-3
    x, w, *_ = arguments
    assert relative_error(mxir.grouped_gemm(x, w, ENDS), grouped(x, w, ENDS)) < 1e-3
    with pytest.raises(mxir.Error, match=r"no fit, as moe_f16 has silu as activation, not gelu"):
        mxir.moe(*arguments, "gelu")


def test_it_needs_no_compiler(folder):
    script = """
import numpy as np, mxir
from mixtures import mixture, random_mixture
arguments = random_mixture(np.random.default_rng(0), 37, "f2")
assert np.allclose(mxir.moe(*arguments), mixture(*arguments), atol=2e-2)
assert len(hip.launches) == 4
"""
    without_compiler.run(script, folder, "gfx1201")


@needs(shutil.which("cc") and HIP_HEADERS, "a C compiler and HIP's headers")
def test_its_c_compiles(folder):
    flags = ["-Wall", "-Werror", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", f"-I{HIP_HEADERS}"]
    subprocess.run(["cc", *flags, folder / "mxir.c"], check=True)
    assert "mxir_moe_f16" in (folder / "mxir.h").read_text()
