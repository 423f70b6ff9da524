"""`mxir export` and `mxir.load`. test_export_c.py runs the C."""

import argparse
import contextlib
import errno
import itertools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from exports import GRAPH, SAMPLE, export, manifest_of
from support import ROOT, exact, poisoned, random, relative_error, run

import mxir
from mxir.dialects.hardware.targets import TARGETS
from mxir.exports import manifest
from mxir.ops.gemm import selection, tuning_file
from mxir.ops.gemm.cases import with_arrays
from mxir.ops.gemm.operands import strided
from mxir.ops.gemm.problem import describe
from mxir.runtime import expressions
from mxir.runtime.launches import Condition, Description
from mxir.runtime.variants import Variant, choose
from mxir.tools import cli, problems
from mxir.tuning.file import Winner


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sample")


@pytest.fixture
def refusal(capsys):
    def refused(*arguments):
        assert cli.main(["export", *map(str, arguments)]) == 1
        return capsys.readouterr().err

    return refused


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rewrite(folder, change, is_signed):
    fields = manifest_of(folder)
    change(fields)
    fields["checksum"] = manifest.checksum_of(fields) if is_signed else fields["checksum"]
    (folder / "manifest.json").write_text(json.dumps(fields))


def test_an_export_of_version_1_still_runs(rng, caplog):
    """The sample is never written again. Its K is split."""
    kernels = mxir.load(SAMPLE, device="sim")
    assert (list(kernels), kernels.target) == (["gemm_f16_f16_f32_c"], "gfx1100")
    a, b = random(rng, (24, 520), "f2"), random(rng, (520, 20), "f2", "c")
    c = random(rng, (24, 20), "f4", "c")
    for left, is_general in ((a, False), (a[::-1], True)):
        out = poisoned((20, 24), "f4").T
        assert kernels(left, b, c, alpha=2, beta=-3, out=out) is out
        assert relative_error(out, 2 * exact(left) @ exact(b) - 3 * c) < 1e-6
        assert ("general kernel" in caplog.text) == is_general


def cases_of(words):
    problems.add_problem_arguments(parser := argparse.ArgumentParser())
    return problems.read_problems(parser.parse_args(words.split()))


def serving(selections, m):
    return [x.specs for x in selections if any(y["m"][0] <= m <= y["m"][1] for y in x.boxes)]


@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_every_m_gets_the_kernels_of_a_plan(layout):
    cases, target = cases_of(f"-m 7,64 -n 1024 -k 4096 --layout {layout}"), TARGETS["gfx1201"]
    selections = selection.selections_for(cases, target)
    assert len(selections) > 3
    for m in (7, *range(16, 2100, 16), 50000, *(range(1, 300) if layout == "rc" else ())):
        wanted = tuple(selection.specs_for(cases[0].with_m(m), target, None))
        # Its own kernels come later than those that need an aligned M.
        assert serving(selections, m)[-((m, layout) == (7, "cr"))] == wanted


@pytest.mark.parametrize("layout", ["rc", "cr"])
def test_the_kernels_change_at_the_m_where_an_array_passes_2_gib(layout):
    cases, target = cases_of(f"64 100000 200000 --layout {layout}"), TARGETS["gfx1201"]
    selections, step = selection.selections_for(cases, target), 1 if layout == "rc" else 16
    a_limit, d_limit = 2**31 // 400_000, 2**31 // 200_000
    for limit in (a_limit - a_limit % step, d_limit - d_limit % step):
        below, above = (
            tuple(selection.specs_for(cases[0].with_m(m), target, None))
            for m in (limit, limit + step)
        )
        assert (serving(selections, limit), serving(selections, limit + step)) == ([below], [above])
        assert below != above or limit > a_limit


@pytest.mark.parametrize(("layout", "named", "m"), [("rc", 200, 200), ("cr", 8, 8), ("rc", 1, 77)])
def test_a_tuned_m_gets_its_schedule_and_its_neighbours_do_not(
    layout, named, m, monkeypatch, tmp_path
):
    tuned, target = mxir.Schedule((16, 16, 16), (1, 1), group_rows=3), TARGETS["gfx1201"]
    cases = cases_of(f"{named} 64 64 --layout {layout}")
    operands = cases[0].with_m(m)
    key = tuning_file.Key.of(operands, describe(operands, target))
    (path := tmp_path / "tuning.json").write_text(
        tuning_file.GEMMS.text_with(None, {key: Winner(tuned, "time")})
    )
    monkeypatch.setenv("MXIR_TUNING_FILE", str(path))
    monkeypatch.setattr("mxir.tuning.file._fits", lambda *_: True)
    selections = selection.selections_for(cases, target)
    chosen = (serving(selections, m + x)[0][0].schedule for x in (-1, 0, 1))
    assert [x == tuned for x in chosen] == [False, True, False]


class Recorder(list):
    def run(self, kernel, grid, arguments):
        self.append((kernel.hsaco, grid, arguments.values))


@pytest.mark.slow
def test_the_manifest_allows_and_launches_exactly_what_a_plan_does(rng, graph):
    """For packed codes and their scales, at random sizes, strides and addresses."""
    [case], memory, outcomes = cases_of(str(GRAPH)), np.empty(8, "u1"), set()
    [fields], planned, loaded = manifest_of(graph)["gemms"].values(), Recorder(), Recorder()
    [gemm] = mxir.load(graph, device=loaded).values()
    plan = mxir.Plan(case.operands, TARGETS["gfx1201"], planned)

    def like(name, array):
        shape = [expressions.evaluate(x, sizes) for x in fields["shapes"][name.replace(".", "_")]]
        fast, is_odd = np.argmin(array.strides), rng.random() < 0.3
        pitch = shape[fast] + is_odd * int(rng.choice([0, 1, 4, -2 * shape[fast], -shape[fast]]))
        strides = [array.itemsize * (1 if axis == fast else pitch) for axis in range(2)]
        first = memory[array.itemsize * is_odd * rng.integers(2) :][: array.itemsize]
        return strided(first.view(array.dtype), shape, strides)

    for _ in range(400):
        sizes = {name: int(rng.choice([1, 40, 64, 96, 128, 2**16, 2**20])) for name in "mnk"}
        operands = replace(with_arrays(case.operands, like), k=sizes["k"])
        for recorder, execute in ((planned, plan.execute), (loaded, gemm._execute)):
            recorder.clear()
            with contextlib.suppress(mxir.Error):
                execute(operands)
        assert planned == [x for x in loaded if x[0] in {y.hsaco for y in plan.kernels}]
        outcomes.add(bool(planned))
    assert outcomes == {False, True}


def test_the_nearest_variant_that_fits_is_chosen():
    def variant(requires, *boxes):
        boxes = [{"batch": [1, 1], "m": m, "n": [n, n]} for m, n in boxes]
        return Variant(Description((Condition(requires),), ()), boxes)

    def chosen(m, n):
        return choose("gemm", variants, {"m": m, "n": n}, {"batch": 1, "m": m, "n": n})

    variants = [
        variant("n % 2 == 0", ([1, 16], 100)),
        variant("n % 2 == 0", ([17, 99], 100)),
        variant("n % 2 == 0", ([64, 64], 1000)),
        variant("m < 500"),
    ]
    sizes = [(16, 100), (17, 2), (64, 300), (64, 330), (1, 3)]
    assert [variants.index(chosen(*x)) for x in sizes] == [0, 1, 1, 2, 3]
    assert chosen(500, 3) is None


@pytest.mark.slow
def test_a_model_with_hostile_names(rng, tmp_path, monkeypatch):
    stated = selection.schedules_by_m
    monkeypatch.setattr(selection, "schedules_by_m", lambda *x: stated(*x)[:1])  # for fewer kernels
    name = '../../x */\n#error "${name}" \\'
    layer = onnx_models.layer(rng, name, n=16, dtype="f2", zero_points="packed", bias=True)
    model = onnx_models.save(layer.model(), tmp_path)
    folder = export(tmp_path / "out", model, "-m", 1, "--no-check")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "out"]
    assert [x for x, text in contents(folder).items() if b"#error" in text] == ["manifest.json"]

    arrays, kernels = layer.arrays, mxir.load(folder, device="sim")
    weights = mxir.NBitsTensor(arrays["B"], arrays["scales"], arrays["zero_points"], k=96)
    for x in (random(rng, (1, 96), "f2"), random(rng, (2, 9, 96), "f2")):
        assert relative_error(kernels(x, weights.T, bias=arrays["bias"]), layer(x)) < 2e-3
    with pytest.raises(mxir.Error, match="takes float16 as bias, but was given none"):
        kernels(x, weights.T)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return export(tmp_path_factory.mktemp("graph"), GRAPH)


def test_a_graph_runs_at_other_sizes_and_records_its_checks(graph, rng):
    kernels = mxir.load(graph, device="sim")
    for m, n, k in ((16, 48, 128), (3, 5, 70)):
        a = mxir.quantize(random(rng, (m, k), "f4"), "mxfp8")
        b = mxir.quantize(random(rng, (n, k), "f4"), "mxfp4")
        assert relative_error(kernels(a, b.T), exact(a.dequantize()) @ b.dequantize().T) < 4e-3
    fields = manifest_of(graph)
    assert fields["toolchain"]["clang"].startswith("clang 2")
    [checked, general] = (x["checked"] for x in fields["gemms"].popitem()[1]["variants"]["gfx1201"])
    assert (checked["m"], checked["n"], checked["k"]) == (16, 48, 128)
    assert general["tiles"] == general["of_tiles"] > 0


def test_sizes_far_from_the_exported_ones_get_one_warning(graph, rng, caplog):
    def warnings(m):
        caplog.clear()
        a = mxir.quantize(random(rng, (m, 128), "f4"), "mxfp8")
        assert relative_error(kernels(a, b.T), exact(a.dequantize()) @ b.dequantize().T) < 4e-3
        return caplog.text

    kernels = mxir.load(graph, device="sim")
    b = mxir.quantize(random(rng, (48, 128), "f4"), "mxfp4")
    assert warnings(16) == warnings(32) == ""
    assert "no kernel for 64x48x128, so it runs that of 16x48x128 (tile " in warnings(64)
    assert warnings(128) == ""


@pytest.mark.slow
def test_the_same_input_exports_the_same_bytes(graph, tmp_path):
    elsewhere = os.environ | {"MXIR_CACHE_MAX_BYTES": "0", "PYTHONHASHSEED": "1"}
    arguments = ["export", "-", "--format", "graph", "-o", "again", "--json"]
    done = run("mxir", *arguments, input=GRAPH.read_text(), cwd=tmp_path, env=elsewhere)
    assert json.loads(done.stdout) == manifest_of(graph)
    assert contents(tmp_path / "again") == contents(graph)


def test_an_earlier_export_is_replaced_and_nothing_else(sample, refusal):
    (sample / "notes.txt").write_text("mine")
    (sample / "mine.h").write_text("mine")
    before = contents(sample)
    assert "mine.h is in the way" in refusal(GRAPH, "--no-check", "--name", "mine", "-o", sample)
    assert contents(sample) == before
    export(sample, GRAPH, "--no-check")
    fields = manifest_of(sample)
    assert contents(sample).keys() == {"manifest.json", "notes.txt", "mine.h", *fields["files"]}
    assert fields["gemms"].popitem()[1]["variants"]["gfx1201"][0]["checked"] is None
    (sample / "manifest.json").write_text('{"name": "a web app"}')
    assert "not the manifest of an export" in refusal(GRAPH, "-o", sample)
    assert "is not a folder" in refusal(GRAPH, "-o", sample / "notes.txt")


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("has_earlier", [True, False])
@pytest.mark.slow
def test_an_interrupt_at_any_point_leaves_one_whole_export(number, has_earlier, tmp_path):
    def interrupted(folder, step):
        """Before the file system's operation with this number, if there are that many."""
        if not (child := os.fork()):
            try:
                steps = itertools.count()
                signal.signal(signal.SIGINT, signal.default_int_handler)
                sys.addaudithook(
                    lambda event, arguments: (
                        event in ("open", "os.symlink", "os.rename", "os.remove", "os.rmdir")
                        and next(steps) == step
                        and signal.raise_signal(number)
                    )
                )
                manifest.write_export(folder, {}, new_files)
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] != 0

    def prepared(name):
        (folder := tmp_path / name).mkdir()
        if has_earlier:
            manifest.write_export(folder, {}, {"a.hsaco": b"old", "mxir.c": b"old"})
        (folder / "notes.txt").write_text("mine")
        return folder

    new_files, outcomes = {"b.hsaco": b"new", "mxir.c": b"new"}, []
    old = contents(reference := prepared("reference"))
    manifest.write_export(reference, {}, new_files)
    new = contents(reference)
    assert new.keys() == {"manifest.json", "notes.txt", *new_files}
    while interrupted(folder := prepared(str(len(outcomes))), len(outcomes)):
        outcomes.append([old, new].index(visible(folder)))
        manifest.write_export(folder, {}, new_files)
        assert contents(folder) == new
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_an_export_is_replaced_without_symbolic_links(sample, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    manifest.write_export(sample, {}, {"mxir.c": b"new"})
    assert contents(sample).keys() == {"manifest.json", "mxir.c"}
    assert manifest.read_listed(sample, manifest.read_manifest(sample), "mxir.c") == b"new"


def test_a_failed_export_writes_nothing(sample, tmp_path, refusal, monkeypatch):
    before, write, written = contents(sample), Path.write_bytes, []

    def fill_the_disk(path, content):
        if path.suffix == ".c":
            raise OSError(28, "No space left on device")
        written.append(write(path, content))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        for folder in (sample, tmp_path / "new"):
            assert "No space left" in refusal(GRAPH, "--no-check", "-o", folder)
    monkeypatch.setattr(mxir.Simulator, "run", lambda *arguments: None)
    assert "differ from NumPy's" in refusal(GRAPH, "-o", tmp_path / "new")
    assert written
    assert (contents(sample), list(tmp_path.iterdir())) == (before, [sample])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("8 8 8 --name a;b", "the name must be a letter"),
        ("8 8 8 --target gfx1201,gfx9", "unknown target 'gfx9'"),
        ("0 8 8", "no problem that needs a kernel"),
        ("missing.log", "cannot read missing.log"),
    ],
)
def test_bad_input(arguments, message, tmp_path, refusal):
    assert message in refusal(*arguments.split(), "-o", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", ["8 8", "gemms.log --type bf16", "gemms.log -m 4"])
def test_bad_usage(arguments, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        export(tmp_path, *arguments.split())


@pytest.mark.parametrize(
    ("change", "is_signed", "message"),
    [
        (lambda x: x.update(version=2), False, "has the version 2"),
        (lambda x: x["kernels"].popitem(), False, "manifest.json has a wrong checksum"),
        (lambda x: x["files"].update({"../x": ""}), True, "only files of its own folder"),
        (lambda x: x.pop("gemms"), True, "is not as mxir writes it"),
    ],
)
def test_a_changed_manifest_is_refused(sample, change, is_signed, message):
    rewrite(sample, change, is_signed)
    with pytest.raises(mxir.Error, match=message):
        mxir.load(sample, device="sim")


def test_a_changed_or_missing_file_is_refused(sample):
    for path in (*sample.glob("*.hsaco"), *sample.glob("*.xz"), sample / "manifest.json"):
        good = path.read_bytes()
        path.write_bytes(good[:-2])
        with pytest.raises(mxir.Error, match=f"{path.name} (has a wrong checksum|is not JSON)"):
            mxir.load(sample, device="sim")
        path.unlink()
        with pytest.raises(mxir.Error, match=f"cannot read .*{path.name}"):
            mxir.load(sample, device="sim")
        path.write_bytes(good)
    path.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
    assert len(mxir.load(sample, device="sim")) == 1


@pytest.mark.parametrize("text", ["open('x')", "m.real", "9 ** 9", "[m]", "'m'", "m < n < k", ""])
def test_only_arithmetic_is_evaluated(text):
    with pytest.raises(mxir.Error, match="is no expression of a launch description"):
        expressions.evaluate(text, {"m": 1})


def test_calls_that_an_export_cannot_take(rng):
    with pytest.raises(mxir.Error, match="has kernels for gfx1100, but not for gfx1201"):
        mxir.load(SAMPLE, target="gfx1201")
    kernels, a, out = mxir.load(SAMPLE, device="sim"), np.ones((4, 4), "f2"), poisoned((4, 4), "f4")
    c = np.ones((4, 4), "f4")
    with pytest.raises(mxir.Error, match="takes float16 as a, but was given float32"):
        kernels(c, c, c, out=out)
    with pytest.raises(mxir.Error, match="takes none as alpha, but was given float32"):
        kernels(a, a, c, alpha=np.ones(1, "f4"), out=out)
    with pytest.raises(mxir.Error, match="takes 0 batch axes"):
        kernels(a, np.ones((2, 4, 4), "f2"), c)
    assert np.isnan(out).all()
    assert kernels(a[:0], a, c[:0]).shape == (0, 4)


def test_without_a_gpu_it_says_that_it_simulates_and_what_that_needs(caplog, monkeypatch):
    monkeypatch.setattr("mxir.exports.loading.find_gpu", lambda *target: None)
    with caplog.at_level(logging.WARNING):
        assert mxir.load(SAMPLE).target == "gfx1100"
    assert "there is no GPU; simulating" in caplog.text
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(mxir.Error, match="the simulator needs MLIR's bindings and the ziglang"):
        mxir.load(SAMPLE)


def test_on_a_gpu_it_needs_neither_mlir_nor_clang():
    script = f"""
import os, subprocess, sys
import numpy as np
from hip_stand_in import StandIn
hip = StandIn(["gfx1100"])
hip._kernel_with = hip._simulate = lambda *arguments: None
os.environ["MXIR_HIP_LIBRARY"] = str(hip.library)
assert "mlir" not in sys.modules
sys.modules.update(dict.fromkeys(["mlir", "ziglang", "platformdirs", "lzma"]))
subprocess.Popen = None
import mxir
a = np.ones((16, 1024), "f2")
mxir.load({str(SAMPLE)!r})(a, a.T, np.ones((16, 16), "f4"))
assert hip.launches and not hip.refusals
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "test/helpers", check=True)
