"""The examples and the code in the manual run as they are written."""

import re
import runpy
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, run, run_page

import mxir

# Those that need a network have tests of their own.
EXAMPLES = [
    x for x in sorted(ROOT.glob("examples/*.py")) if not re.search("generate|minilm|smollm", x.name)
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "agrees with NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(("target", "version"), [("gfx1100", 1), ("gfx1201", 2)])
def test_the_fused_example_keeps_its_middle_result_in_registers(target, version):
    source = runpy.run_path(str(ROOT / "examples/fused_mlp.py"))["fused_mlp"](version)
    kernel = mxir.compile(source, target=target)
    assert [p.name for p in kernel.signature.parameters if p.is_written] == ["y"]
    assert "scratch" not in kernel.llvm_ir
    assert ("ds_bpermute" in kernel.asm) == (version == 1)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/checkpoints.md",
        "docs/attention.md",
        "docs/experts.md",
        "docs/gemm.md",
        "docs/hipdnn.md",
        "docs/kernels.md",
        "docs/layouts.md",
        "docs/quantised.md",
        "docs/pipelines.md",
        "docs/tuning.md",
    ],
)
@pytest.mark.slow
def test_page(page, tmp_path):
    run_page(page, tmp_path)


def block_of(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)[1]


@pytest.mark.slow
def test_mxir_opt_prints_what_the_readme_shows():
    """The README leaves out types and lines, and adds comments."""
    command, *shown = block_of("README.md", "console").splitlines()
    words = shlex.split(command.removeprefix("$ "))
    printed = iter(run(*words, cwd=ROOT).stdout.splitlines())
    for start in filter(None, (line.split("...")[0].strip() for line in shown)):
        assert any(line.strip().startswith(start) for line in printed), start
    assert "v_wmma" in run(*words, "--emit=asm", cwd=ROOT).stdout


@pytest.mark.slow
def test_the_manuals_new_pass_passes_its_lit_test(tmp_path):
    plugin, test = tmp_path / "plugin.py", tmp_path / "test.mlir"
    plugin.write_text(block_of("docs/extending.md", "python"))
    test.write_text(block_of("docs/extending.md", "mlir"))
    [flag] = re.findall(r"RUN: mxir-opt %s (\S+)", test.read_text())
    file_check = Path(sysconfig.get_path("platlib"), "llvm/bin/FileCheck")
    for flags, passes in (([flag], True), ([], False)):
        output = run("mxir-opt", test, "--load-pass-plugin", plugin, *flags).stdout
        checked = subprocess.run([file_check, test], input=output, text=True, check=False)
        assert (checked.returncode == 0) == passes


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/extending.md"])
def test_the_paths_that_a_page_names_exist(page):
    pattern = r"`((?:dialects|lowering|mxir|tools|test|docs)/[\w./]*)`"
    paths = re.findall(pattern, (ROOT / page).read_text("utf-8"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
