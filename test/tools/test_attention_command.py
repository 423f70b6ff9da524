"""`mxir attention`, and `mxir tune --attention`."""

import json

import pytest

import mxir
from mxir.ops.attention.cases import Stated
from mxir.ops.attention.tuning_file import ATTENTIONS, Key
from mxir.tools.cli import main
from mxir.tuning.file import Winner

SMALL = "2 4/2 1 300 16 --causal --lengths"


@pytest.fixture
def command(capsys):
    def call(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


@pytest.mark.slow
def test_it_checks_and_reports(command):
    status, out, _ = command(f"attention {SMALL} --json")
    report = json.loads(out)
    assert (status, report["check"]["checked"], report["seconds"]) == (0, report["problem"], None)
    assert 1e-5 < report["check"]["relative_error"] < 1e-3
    assert report["kernels"][0]["loop"]["mat"] and report["bound"]["cycles"]
    assert "v_wmma" in command(f"attention {SMALL} --emit asm")[1]


@pytest.mark.slow
def test_a_large_problem_is_checked_at_smaller_sizes(command, monkeypatch):
    monkeypatch.setattr("mxir.ops.attention.checking.FULL_RUN_LIMIT", 2**22)
    status, out, _ = command("attention 8x64/32x1x100000x16 --causal --lengths")
    assert (status, "the same code on f16 attention 2 4/2 1x" in out) == (0, True)


@pytest.mark.slow
def test_a_wrong_result_fails(command, monkeypatch):
    monkeypatch.setattr(mxir.Simulator, "run", lambda *_: None)
    status, out, errors = command(f"attention {SMALL}")
    assert (status, "DIFFERS" in out, "128 elements differ" in errors) == (1, True, True)


@pytest.mark.slow
def test_a_gpu_gives_a_time(command, hip):
    assert json.loads(command(f"attention {SMALL} --device hip --json")[1])["seconds"] > 0


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("attention 1 2 3", 2, "expected BATCH HEADS"),
        ("attention 1 0 3 4 16", 1, "at least 1"),
        ("attention 1 5/2 3 4 16", 1, "do not divide"),
        ("attention 1 2 3 4 20", 1, "multiple of 8"),
        ("attention 1 2 3 4 16 --type f32", 1, "f16 or bf16"),
        ("attention 1 2 3 4 16 --window 0", 1, "window must be"),
        ("attention 1 2 3 4 16 --softcap nan", 1, "softcap must be"),
        ("attention 1 2 3 40 16 --page-size 24", 1, "power of two"),
        ("attention 9999999999 2 3 4 16", 1, "past mxir's limits"),
        ("attention 1 2 3 4 16 --schedule tile=24x16,waves=1", 1, "power"),
        ("attention 1 2 3 4 16 -o out", 2, "goes with --emit"),
        ("tune 1 2 3 --causal", 2, "--causal goes with --attention"),
        ("tune --attention 1 2 3 4 16 --weights int4", 2, "does not go with --attention"),
        ("bench --attention --causal --device sim", 2, "does not go with the suite"),
        ("bench --attention 1 2 3 4 16 --sinks --device sim", 1, "only plain attention"),
    ],
)
def test_bad_arguments(command, line, status, cause):
    found, out, errors = command(line)
    assert (found, out, cause in errors) == (status, "", True)


@pytest.mark.slow
def test_the_clock_chooses_a_schedule_that_calls_then_use(command, hip, tmp_path, monkeypatch):
    def time(plan, operands):
        return 2 - (plan.schedule != default)

    monkeypatch.setenv("MXIR_TUNING_FILE", str(path := tmp_path / "tuning.json"))
    monkeypatch.setattr(mxir.AttentionPlan, "time", time)
    operands = Stated(2, 4, 2, 1, 300, 16, 16, causal=True, lengths=True).random()

    def schedule_for(keys):
        arrays = operands.q, operands.k[:, :, :keys], operands.v[:, :, :keys]
        return mxir.plan_attention(*arrays, causal=True, lengths=operands.lengths).schedule

    default, short = schedule_for(300), schedule_for(256)
    assert command(f"tune --attention {SMALL} --trials 2 -j1")[0] == 0
    [(key, winner)] = ATTENTIONS.winners(path).items()
    assert (key.keys, winner.ranked_by) == (512, "time")
    assert schedule_for(257) == schedule_for(300) == winner.schedule != default
    assert schedule_for(256) == short
    assert "skipped" in command(f"tune --attention {SMALL}")[1]


@pytest.mark.slow
def test_a_tuned_schedule_that_does_not_compile_gives_the_default(tmp_path, monkeypatch, caplog):
    operands = Stated(2, 4, 2, 1, 300, 16, 16, causal=True, lengths=True).operands()
    key = Key.of(operands, mxir.dialects.hardware.targets.TARGETS["gfx1201"])
    wrong = mxir.AttentionSchedule((16, 16), waves=64)
    (path := tmp_path / "tuning.json").write_text(
        ATTENTIONS.text_with(None, {key: Winner(wrong, "")})
    )
    monkeypatch.setenv("MXIR_TUNING_FILE", str(path))
    arrays = operands.q, operands.k, operands.v
    assert mxir.plan_attention(*arrays, causal=True, lengths=operands.lengths).schedule != wrong
    assert "using the default" in caplog.text
