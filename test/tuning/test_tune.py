"""`mxir tune`, and the file that it shares with `mxir.gemm`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import exact, random, relative_error

import mxir
from mxir.compiler.analysis.cards import card_for
from mxir.dialects.hardware.targets import target_named
from mxir.ops.gemm import kernels, tuning
from mxir.ops.gemm.operands import Options, gather_operands, placeholder
from mxir.ops.gemm.plans import Plan
from mxir.ops.gemm.problem import describe
from mxir.ops.gemm.scheduling import specs_for
from mxir.ops.gemm.tuning import GemmSpace
from mxir.ops.gemm.tuning_file import GEMMS, Key
from mxir.tools import cli
from mxir.tools import tune as command
from mxir.tuning.search import Search
from mxir.tuning.workers import compiler

SAMPLE = Path(__file__).parents[1] / "data/tuning-1.json"
SMALL = (48, 80, 256)  # its default leaves most of the card idle


@pytest.fixture
def file(tmp_path, monkeypatch):
    path = tmp_path / "new folder/tuning.json"
    monkeypatch.setenv("MXIR_TUNING_FILE", str(path))
    return path


@pytest.fixture
def tune(file, capsys):
    def run(*words, status=0):
        assert cli.main(["tune", "--trials=3", "-j1", "--json", *map(str, words)]) == status
        return json.loads(capsys.readouterr().out)

    return run


def layouts(m, n, k, dtype="f2"):
    a, b = placeholder((m, k), np.dtype(dtype)), placeholder((k, n), np.dtype(dtype), True)
    return gather_operands(a, b, None, 1, None, None, None, Options(), allocate=False)


def schedule_for(*sizes, target="gfx1201", dtype="f2"):
    return specs_for(layouts(*sizes, dtype), target_named(target), None)[0].schedule


@pytest.mark.slow
def test_gemm_uses_the_winner_for_that_problem_alone(tune, rng, monkeypatch):
    others = lambda: [  # noqa: E731
        schedule_for(48, 80, 288),
        schedule_for(*SMALL, target="gfx1100"),
        schedule_for(*SMALL, dtype="i1"),
    ]
    default, before = schedule_for(*SMALL), others()
    report = tune(*SMALL, "-j2")
    [outcome] = report["problems"]
    winner = mxir.Schedule(**outcome["winner"]["schedule"])
    assert report["ranked_by"] == "model of the RX 9070 XT"
    assert outcome["winner"]["seconds"] is None
    assert mxir.Schedule(**outcome["default"]["schedule"]) == default != winner
    assert outcome["winner"]["bound"]["cycles"] < outcome["default"]["bound"]["cycles"]
    assert others() == before

    used, execute = [], Plan.execute
    monkeypatch.setattr(Plan, "execute", lambda x, *y: (used.append(x.schedule), execute(x, *y))[1])
    a, b = random(rng, (48, 256), "f2"), random(rng, (256, 80), "f2", "c")
    assert relative_error(mxir.gemm(a, b, target="gfx1201"), exact(a) @ exact(b)) < 1e-3
    assert used == [winner]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_file_keeps_its_mode(tmp_path, mode):
    path, link = tmp_path / "tuning.json", tmp_path / "link.json"
    path.write_bytes(SAMPLE.read_bytes())
    path.chmod(mode)
    link.symlink_to(path)
    command._save(link, GEMMS, {})
    assert (path.stat().st_mode & 0o777, GEMMS.winners(link)) == (mode, GEMMS.winners(SAMPLE))


def test_the_lists_of_other_ops_are_kept(file):
    later = json.loads(SAMPLE.read_text()) | {"later": [{"size": 1}]}
    file.parent.mkdir()
    file.write_text(json.dumps(later))
    command._save(file, GEMMS, {})
    assert json.loads(file.read_text())["later"] == [{"size": 1}]
    assert GEMMS.winners(file) == GEMMS.winners(SAMPLE)


@pytest.mark.slow
def test_a_gpu_ranks_by_time_and_a_model_does_not_overrule_it(tune, file, hip, monkeypatch):
    default = schedule_for(*SMALL)
    monkeypatch.setattr(Plan.time, "__defaults__", (1,))
    hip.milliseconds = lambda kernel, grid: 1 if kernel.schedule == default else 2
    report = tune(*SMALL)
    [outcome] = report["problems"]
    assert (report["ranked_by"], outcome["winner"]["seconds"]) == ("time", 0.001)
    assert outcome["winner"] == outcome["default"]
    assert len({launch.kernel.schedule for launch in hip.launches}) >= 3
    assert tune(*SMALL, "--device=sim")["problems"][0]["status"] == "skipped"
    assert [(x.schedule, x.ranked_by) for x in GEMMS.winners(file).values()] == [(None, "time")]


def test_an_interrupted_search_resumes(tune, file, monkeypatch):
    arguments, check = ["-m=48,47", "-n=80", "-k=256"], tuning.check_on_random_data

    def interrupted(operands, *others):
        if operands.m == 47:
            raise KeyboardInterrupt
        return check(operands, *others)

    with monkeypatch.context() as patch:
        patch.setattr(tuning, "check_on_random_data", interrupted)
        assert cli.main(["tune", "--trials=3", "-j1", "--json", *arguments]) == 130
    assert [key.m for key in GEMMS.winners(file)] == [48]

    kernels._compile_once.cache_clear()  # as in a new process
    monkeypatch.setattr(kernels, "_compile", lambda *_: pytest.fail("compiled a kernel again"))
    assert [x["status"] for x in tune(*arguments)["problems"]] == ["skipped", "tuned"]
    assert [x["status"] for x in tune(*arguments, "--force")["problems"]] == ["tuned"] * 2


def test_a_wrong_winner_is_not_saved(tune, file, monkeypatch):
    monkeypatch.setattr(mxir.Simulator, "run", lambda *_: None)
    [outcome] = tune(*SMALL, status=1)["problems"]
    assert (outcome["status"], GEMMS.winners(file)) == ("failed", {})
    assert "3840 elements differ from NumPy's" in outcome["detail"]


def test_a_log_is_tuned_for_the_calls_that_wrote_it(tune, file, tmp_path):
    log = tmp_path / "gemm.log"
    log.write_text("rocblas-bench -f gemm -r h --transposeA T --transposeB N -m 80 -n 48 -k 256\n")
    assert tune(log)["problems"][0]["status"] == "tuned"
    [key] = GEMMS.winners(file)
    assert (key.a, key.k, {key.m, key.n}) == ("f16", 256, {48, 80})


def test_arithmetic_rules_out_nearly_all_of_a_large_gemms_schedules():
    target = target_named("gfx1201")
    with compiler(1) as compile_:
        search = Search(GemmSpace(layouts(4096, 4096, 4096), target, card_for(target)), compile_)
        list(search.rounds())
    assert len(search.tried) < 10
    assert search.default.cost < 1.05 * search.best.cost


@pytest.mark.slow
def test_the_first_version_of_the_file_still_serves(rng, monkeypatch):
    a, b = random(rng, (48, 256), "f2"), random(rng, (256, 80), "f2")
    default = mxir.plan(a, b, target="gfx1201").schedule
    monkeypatch.setenv("MXIR_TUNING_FILE", str(SAMPLE))
    mx, int4 = mxir.quantize(b.T, "mxfp4"), mxir.quantize(b.T, "int4").repack("gfx1201")
    for x, y, values, target, expected in [
        (a, b, b, "gfx1100", mxir.Schedule((16, 32, 32), (1, 2), 0, 4, 2)),
        (a, b, b, "gfx1201", default),
        (
            a.astype("bfloat16"),
            mx.T,
            mx.dequantize().T,
            "gfx1201",
            mxir.Schedule((32, 16, 64), (1, 1)),
        ),
        (a, int4.T, int4.dequantize().T, "gfx1201", mxir.Schedule((16, 16, 64), (1, 1))),
    ]:
        plan = mxir.plan(x, y, out_dtype="f32", target=target)
        assert plan.schedule == expected
        assert relative_error(plan(x, y), exact(x) @ exact(values)) < 1e-3


@pytest.mark.parametrize(
    ("sizes", "aligned"),
    [((64, 64, 128), True), ((64, 64, 131), False), ((64, 131072, 16384), False)],
)
def test_a_key_calls_neither_odd_rows_nor_huge_operands_aligned(sizes, aligned):
    operands = layouts(*sizes)
    assert Key.of(operands, describe(operands, target_named("gfx1201"))).aligned == aligned


def test_a_schedule_that_does_not_fit_gives_way_to_the_default(file, rng, caplog):
    a, b = random(rng, (48, 256), "f2"), random(rng, (256, 80), "f2")
    default = mxir.plan(a, b, target="gfx1100").schedule
    file.parent.mkdir()
    file.write_text(SAMPLE.read_text().replace("[16, 32, 32]", "[512, 512, 512]"))
    assert mxir.plan(a, b, target="gfx1100").schedule == default
    assert relative_error(mxir.gemm(a, b, target="gfx1100"), exact(a) @ exact(b)) < 1e-3
    [warning] = caplog.messages
    assert str(file) in warning and "tile 512x512x512" in warning


def test_a_search_adds_to_a_file_as_an_editor_saved_it(tune, file):
    file.parent.mkdir()
    file.write_text(
        json.dumps(json.loads(SAMPLE.read_text()), indent=4), "utf-8-sig", newline="\r\n"
    )
    tune(*SMALL)
    assert len(GEMMS.winners(file)) == 5
    assert GEMMS.winners(SAMPLE).items() < GEMMS.winners(file).items()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}", "", "it is not JSON"),
        ('"mxir tuning"', '"other"', 'it lacks "format"'),
        ('"version": 1', '"version": 2', "its version is 2, and this mxir reads 1"),
        ('"m": 48', '"m": "48"', "entry 1: m must be an integer"),
        ('"rc"', '"RC"', "entry 2: layout must be"),
        ("[32, 16, 64]", "[40, 16, 64]", "entry 2: tile"),
        ('"schedule": null', '"schedule": 3', 'entry 3: must be an object whose "schedule"'),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(file, capsys, old, new, message):
    file.parent.mkdir()
    file.write_text(text := SAMPLE.read_text().replace(old, new))
    with pytest.raises(mxir.Error, match=f"tuning file {file}: {message}"):
        schedule_for(*SMALL)
    assert cli.main(["tune", "64", "64", "64"]) == 1
    assert message in capsys.readouterr().err
    assert file.read_text() == text


@pytest.mark.parametrize("direct", [False, True])
def test_the_search_varies_how_waves_share_k_and_what_skips_lds(direct):
    target = target_named("gfx1201")
    space = GemmSpace(layouts(16, 4096, 4096), target, card_for(target, None))
    start = mxir.Schedule((16, 16, 256), (1, 1), k_waves=4, direct_a=direct, direct_b=direct)
    known = space.builder(start)().report.demand

    tilings, variations = (
        [demand.schedule for move in moves for demand in move]
        for moves in space.moves([known], {start})
    )
    assert {(x.tile[2], x.k_waves) for x in variations} == {(128, 2), (256, 4), (512, 8)}
    assert {x.direct_b for x in variations} == {False, True}
    assert {(x.waves, x.k_waves) for x in tilings} >= {((1, 2), 2), ((1, 4), 1)}
