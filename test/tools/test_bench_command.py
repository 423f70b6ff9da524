"""`mxir bench`, on both stand-ins and with no GPU."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from chips import CHIPS
from elftools.elf.elffile import ELFFile
from graph_stand_ins import graphs_of
from support import HIP_LIBRARIES, needs

import mxir
from mxir.bench import read, suites, summary, timing
from mxir.bench.gemm import Gemm
from mxir.bench.gemm_data import Reference
from mxir.bench.gguf_blocks import BLOCK_TYPES
from mxir.bench.weights import ROWS_BY_NAME, Weights
from mxir.dialects.hardware.targets import TARGETS
from mxir.formats.table import FORMATS, tensor_class
from mxir.tools.cli import main

INT4 = "--layers 64x256 --weights int4 --block-size 128 --repack"


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, with graphs that the simulator can afford."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_CALLS", 2)
    monkeypatch.setattr(timing, "REPLAYS", 1)
    monkeypatch.setattr("mxir.bench.running.READS", read.READS[:1])

    def call(line):
        try:
            status = main(["bench", "-j1", "--no-torch", *line.split()])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def report():
    return json.loads(Path("mxir-bench.json").read_text())


@pytest.mark.slow
def test_a_time_is_that_of_one_call_in_a_graph(bench, hip):
    hip.chips = ["gfx1151"]
    hip.milliseconds = lambda kernel, grid: 0.004 if kernel.name.startswith("read") else 0.005
    status, out, _ = bench(f"{INT4} -m 3")
    [row], [mean], machine = (report()[key] for key in ("rows", "means", "machine"))
    assert status == 0
    assert row["mxir"]["microseconds"] == pytest.approx(5 * row["counts"]["launches"], rel=1e-4)
    assert row["peers"]["read"]["microseconds"] == pytest.approx(4, rel=1e-4)
    assert mean["speed_over"]["read"]["mean"] == pytest.approx(
        0.8 / row["counts"]["launches"], 1e-4
    )
    assert 1e-5 < row["mxir"]["error"] < 1e-3
    assert (machine["card"], machine["chip"]) == ("Stand-in", "gfx1151")
    assert machine["driver"].startswith("HIP 6.4.43483")
    assert "may stay in a cache" in out
    assert Path("mxir-bench.md").read_text().startswith(out.rstrip())
    assert not (hip.refusals or hip.allocations or graphs_of(hip))


@pytest.mark.slow
def test_each_call_has_weights_of_its_own(bench, cuda, monkeypatch):
    seen, simulate = [], cuda._simulate
    monkeypatch.setattr(cuda, "_simulate", lambda *x: (seen.append(x), simulate(*x)))
    assert bench("4 32 64 --type bf16")[0] == 0
    [row] = report()["rows"]
    assert (row["label"], row["mxir"]["microseconds"]) == ("bf16 x bf16 32x64 M=4", 250)
    first, second = [values for ptx, _, values in seen if b".entry read" not in ptx][-2:]
    assert sum(x != y for x, y in zip(first, second, strict=True)) == 2  # B and the result


@pytest.mark.slow
def test_a_saved_suite_runs_without_the_compiler(bench, hip, monkeypatch):
    assert bench(f"{INT4} -m 1,2 --save suite")[0] == 0
    assert not hip.launches
    monkeypatch.setattr("mxir.bench.bundle.write_bundle", None)
    assert bench("--from suite --only M=2")[0] == 0
    assert [row["m"] for row in report()["rows"] if row["mxir"]["microseconds"]] == [2]

    script = (
        "import sys; sys.modules.update(mlir=None, ziglang=None, torch=None)\n"
        "from mxir.tools.cli import main; sys.exit(main('bench --from suite --device sim'.split()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "No GPU was used" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize(
    ("spoiled", "cause"), [(1, "differs from the reference"), (3, "gives other bits")]
)
@pytest.mark.slow
def test_a_launch_that_does_nothing_is_reported(bench, cuda, monkeypatch, spoiled, cause):
    def simulate(ptx, grid, values, real=cuda._simulate):
        launches.append(values)
        if values != launches[min(spoiled, len(launches)) - 1] or len(launches) < spoiled:
            real(ptx, grid, values)

    launches = []
    monkeypatch.setattr(cuda, "_simulate", simulate)
    status, out, errors = bench("4 32 64")
    assert (status, cause in out, "1 of the 1 problems failed" in errors) == (1, True, True)
    assert report()["rows"][0]["mxir"]["microseconds"] is None
    assert not report()["means"]


def test_errors_of_the_runtime_and_of_peers_leave_the_other_rows(bench, hip):
    hip.fail("hipGraphInstantiateWithFlags")
    assert bench("-m 1,2 -n 32 -k 64")[0] == 0  # each is tried again, alone
    launch = hip._simulate
    hip._simulate = lambda x, *rest: x.kernel.name.startswith("read") or launch(x, *rest)
    status, out, _ = bench("-m 1 -n 32 -k 64")
    assert (status, "read: differs from the reference" in out) == (0, True)


@pytest.mark.slow
def test_a_log_keeps_its_types_strides_and_batch(bench, hip):
    Path("gemms.log").write_text(
        "rocblas-bench -f gemm_strided_batched -r f32_r --transposeA T --transposeB N -m 24 -n 5 "
        "-k 40 --alpha 1 --lda 48 --stride_a 1200 --ldb 40 --stride_b 200 --beta 0 --ldc 32 "
        "--stride_c 160 --batch_count 2\n"
        "rocblas-bench -f gemm -r f32_c -m 8 -n 4 -k 16 --lda 8 --ldb 16 --ldc 8\n"
    )
    assert bench("gemms.log")[0] == 0
    batched, complex_ = report()["rows"]
    assert batched["shape"] == "5x40 batch=2 strides=1200,48,1;200,1,40;160,1,32"
    assert complex_["flops"] == 8 * 8 * 4 * 16


@pytest.mark.parametrize("series", suites.every_format("bf16", TARGETS["gfx1201"])[-6:])
def test_a_problem_is_found_again_in_its_operands_and_its_fields(series):
    problem = series.gemm(3, (130, 256))
    assert Gemm.of(problem.case("gfx1201").operands) == problem
    assert Gemm.from_fields(json.loads(json.dumps(problem.fields()))) == problem


@pytest.mark.slow
def test_all_formats_are_checked_and_held_against_int4(bench, hip):
    only = "int4/128.repacked|q4_k.[0-9]|desc_act|/128x128"
    assert bench(f"--all-formats --layers 32x256 -m 3 --only {only} --save suite")[0] == 0
    status, out, _ = bench("--from suite")
    rows, means = ({x["series"]: x for x in report()[key]} for key in ("rows", "means"))
    assert (status, len(rows), "| GB/s | Share |" in out) == (0, 5, True)
    int4, q4_k = rows["f16 x int4/128 repacked"], rows["f16 x q4_k"]
    assert (int4["stored_bytes"], q4_k["stored_bytes"]) == (32 * 132, 32 * 144)
    share = 144 / 132 * int4["mxir"]["microseconds"] / q4_k["mxir"]["microseconds"]
    assert means["f16 x q4_k"]["bandwidth_over_baseline"]["mean"] == pytest.approx(share)


def test_a_model_keeps_its_zero_points_and_accuracy_level():
    weights = Weights("int4", 64, has_zero_points=True, narrowed="bf16")
    problem = Gemm(3, 16, 128, "f32", weights, "f32")
    assert Gemm.of(problem.case("gfx1201").operands) == problem
    assert Gemm.from_fields(json.loads(json.dumps(problem.fields()))) == problem


def test_with_no_gpu_there_are_counts_and_no_times(bench):
    status, out, _ = bench("--layers 64x256 -m 1 --type f16 --target gfx1100 -o r.json")
    [row] = json.loads(Path("r.json").read_text())["rows"]
    assert (status, row["mxir"], row["counts"]["spills"]) == (0, None, 0)
    assert "nothing was run, checked or timed" in out
    assert sorted(map(str, Path().iterdir())) == ["r.json", "r.md"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--layers 64", "expected NxK"),
        ("--layers 0x64", "expected NxK"),
        ("--only (", "no regular expression"),
        ("--quick --only nothing", "matches no problem"),
        ("--quick --weights int5", "unknown format"),
        ("--quick --weights int4 --block-size 48", "power of two"),
        ("--quick --type i8", "for 8 bits, give sizes"),
        ("--quick --repack", "go with --weights"),
        ("--all-formats --weights int4", "neither --weights nor --quick"),
        ("--all-formats --layers 64x96", "which K = 96 does not fill"),
        ("--quick --layout rr", "--layout goes with sizes"),
        ("--quick 1 2 3", "--quick does not go with sizes"),
        ("--from nowhere", "cannot read"),
        ("--from nowhere --quick", "--quick goes with --save"),
        ("-o nowhere/r.md", "cannot write"),
        ("--target gfx1", "gfx1"),
    ],
)
def test_bad_arguments(bench, line, cause):
    status, out, errors = bench(line)
    assert (status in (1, 2), out, cause in errors, [*Path().iterdir()]) == (True, "", True, [])


@pytest.mark.parametrize("chip", CHIPS)
def test_the_read_sums_every_word(chip, rng):
    kernel = read.READS[0].kernel(chip)
    words = rng.integers(-(2**31), 2**31, (5, kernel.signature.parameters[0].type.shape[1]), "i4")
    sums = np.zeros((5, 1), "i4")
    mxir.launch(kernel, 2, words, sums, device="sim")
    assert np.array_equal(sums[:, 0], words.sum(1, "i4"))


EVERY_FORMAT = suites.every_format("f16", TARGETS["gfx1201"])


def test_all_formats_has_every_row_in_each_of_its_orders():
    weights = {(ROWS_BY_NAME[x.weights.format].name, x.weights.is_repacked) for x in EVERY_FORMAT}
    repackable = [name for name, row in FORMATS.items() if hasattr(tensor_class(row), "repack")]
    assert weights == {(x, False) for x in FORMATS} | {(x, True) for x in repackable}


@pytest.mark.parametrize("series", EVERY_FORMAT, ids=lambda x: x.gemm(1, (1, 1)).series)
def test_the_reference_decodes_every_format_as_mxir_does(series, rng):
    weights, rows = series.activations or series.weights, np.array([0, 1, 129, 4])
    parts = weights.random_parts(130, 512, np.dtype("f2"), rng)
    values, tensor = weights.values(parts, rows, 512), weights.tensor(parts, 512, "gfx1201")
    np.testing.assert_allclose(values, tensor.dequantize()[rows], 1e-6, 1e-7)
    assert 0.01 < values.std() < 0.2
    assert weights.stored_bytes(130, 512, np.dtype("f2")) == sum(x.nbytes for x in parts.values())


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_the_reference_decodes_blocks_as_the_gguf_package_does(name, rng):
    gguf = pytest.importorskip("gguf")
    blocks = rng.integers(0, 256, (200, BLOCK_TYPES[name].size), "uint8")
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name])
        got = BLOCK_TYPES[name].decode(blocks).astype("f4")
    is_finite = np.isfinite(expected).all(1)
    scale = abs(expected[is_finite]).max(1, keepdims=True)
    assert is_finite.sum() > 150
    assert (abs(got[is_finite] - expected[is_finite]) <= 2e-7 * scale).all()


def test_one_wrong_or_unwritten_element_fails():
    problem = Gemm(200, 16, 64, "f16", "f16", "f16")
    reference = Reference(problem)
    a, check = reference.activations(problem)
    right = (a.astype(float) @ reference.b.astype(float)).astype("f2")
    assert check(right).is_right
    wrong = right.copy()
    wrong[-1, -1] += 0.02
    assert not check(wrong).is_right
    for row in range(200):
        unwritten = right.copy()
        unwritten.view("u2")[row, 3] = 0xFFFF
        assert not check(unwritten).is_right


def test_both_sides_of_each_change_of_schedule_are_timed():
    entries = suites.of_layers([(4096, 4096)], suites.SERIES[:1], None)
    timed = {entry.problem.m for entry in entries + suites.boundaries(entries, "gfx1201")}
    changes = [m for m in entries[0].problem.changes_of_schedule("gfx1201") if m <= 2048]
    assert changes
    assert timed == {*suites.SERIES[0].rows, *changes, *(m - 1 for m in changes)}


def test_means_are_geometric_and_name_the_worst_shape():
    def row(shape, m, own, peer):
        times = {"mxir": {"microseconds": own}, "peers": {"p": {"microseconds": peer}}}
        names = {"series": "s", "shape": shape, "label": f"{shape}{m}", "baseline": "a1"}
        return {"m": m, "flops": 1, "stored_bytes": 4000, "is_boundary": m > 1, **names, **times}

    rows = [row("a", 1, 1, 8), row("b", 1, 2, 1), row("b", 2, 5, None), row("a", 2, 1, None)]
    [mean] = summary.means(rows)
    expected = {"mean": pytest.approx(2), "worst": 0.5, "worst_shape": "b", "shapes": 2}
    assert mean["speed_over"] == {"p": expected}
    assert mean["gigabytes_per_second"]["mean"] == pytest.approx(8**0.5)
    assert mean["bandwidth_over_baseline"]["worst"] == 0.5
    assert [(x["shape"], x["ratio"]) for x in summary.steps(rows)] == [("b", 2.5), ("a", 1)]


@needs(HIP_LIBRARIES, "a real HIP runtime")
def test_real_runtimes_have_the_functions_that_the_stand_in_adds():
    names = ["hipStreamBeginCapture", "hipStreamEndCapture", "hipGraphInstantiateWithFlags"]
    names += ["hipGraphLaunch", "hipGraphDestroy", "hipGraphExecDestroy"]
    names += ["hipDeviceGetName", "hipRuntimeGetVersion"]
    with (HIP_LIBRARIES / "libamdhip64.so").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym")
        assert not [name for name in names if not symbols.get_symbol_by_name(name)]
