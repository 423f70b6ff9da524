import re

import ml_dtypes
import numpy as np
import pytest
from tile_runs import compiled, launched, on_every_family, rows_of

import mxir
from mxir import tile


def line_of(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}:1"


@on_every_family
def test_prints_come_in_order_with_their_lines(chip, capsys):
    def function(x):
        def show(i, _):
            tile.print(
                "row", i, "{0} %s", x.load((i + tile.workgroup_id(), 0), (2, 4), rows_of(chip))
            )

        tile.loop(0, 2, 1, show)
        tile.print("done")

    x = np.arange(16, dtype="float16").reshape(4, 4) - 2.5
    mxir.launch(compiled(function, chip, x), 2, x, device=mxir.Simulator(wave_order="descending"))
    expected = ""
    for group in range(2):
        inner, outer = (f"{line_of(function, n)}: workgroup ({group}, 0, 0):" for n in (2, 7))
        for i in range(2):
            expected += f"{inner} row {i}\n{inner} {{0}} %s\n{x[i + group :][:2]}\n"
        expected += f"{outer} done\n"
    assert capsys.readouterr().out == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int4", "int64", "bfloat16", "float8_e4m3fn", "float64"]
)
def test_each_type_prints_as_in_numpy(dtype, capsys):
    def function(x):
        values = x.load((0, 0), (1, 32), rows_of("gfx1201"))
        tile.print(values > 0 if dtype == "bool" else values.astype(dtype))

    x = np.arange(32, dtype="int32")[None] % 15 - 7
    launched(function, "gfx1201", x)
    expected = x > 0 if dtype == "bool" else x.astype(getattr(ml_dtypes, dtype, dtype))
    assert capsys.readouterr().out.endswith(f"{expected}\n")


def test_a_scalar_of_each_lane_prints_as_a_row(capsys):
    def function(n):
        lane = tile.thread_id()
        tile.when(lane < 3, lambda: tile.print("lanes", lane * n))

    launched(function, "gfx1201", -2)
    assert re.search(r"lanes\s\[0 -2 -4 -- --", capsys.readouterr().out)


@pytest.mark.slow
def test_too_much_output_is_cut_short(capsys, monkeypatch):
    monkeypatch.setattr("mxir.devices.simulator.printing.MAX_ELEMENTS", 5)
    launched(lambda n: tile.loop(0, n, 1, lambda i, _: tile.print(i)), "gfx1201", 12)
    *_, last, notice = capsys.readouterr().out.splitlines()
    assert last.endswith(" 4") and notice.startswith("7 more elements are not shown")


@on_every_family
def test_a_failed_assertion_names_its_line_and_element(chip, capsys):
    def function(x, n):
        tile.print("before")
        tile.assert_(x.load((tile.workgroup_id(), 0, 0), (32, 32), rows_of(chip)) >= 0, "x {>= 0}")
        tile.assert_(n != 3, "n is not 3")

    x = np.zeros((2, 32, 32), "float32")
    kernel = launched(function, chip, x, 2, grid=2)
    with pytest.raises(mxir.SimulationError, match=f"{line_of(function, 3)}: .*: n is not 3"):
        mxir.launch(kernel, 2, x, 3)
    x[1, 21, 6], _ = -1, capsys.readouterr()
    with pytest.raises(mxir.SimulationError) as caught:
        mxir.launch(kernel, 2, x, 2)
    [finding] = caught.value.findings
    assert (finding.kind, str(finding.position)) == ("assertion", line_of(function, 2))
    assert finding.message.endswith("element [21, 6] in workgroup (1, 0, 0): x {>= 0}")
    assert "workgroup (1, 0, 0): before" in capsys.readouterr().out


@on_every_family
@pytest.mark.slow
def test_a_gpu_gets_none_of_it_and_the_report_says_so(chip):
    def kernel(is_debugged):
        def function(x, y):
            doubled = 2 * x.load((0, 0), (32, 32), rows_of(chip))
            if is_debugged:
                tile.print("squares", doubled * doubled)
                tile.assert_(doubled < 9)
                tile.assert_(x.size(0) > 0)
            y.store(doubled, (0, 0))

        return compiled(function, chip, *np.zeros((2, 32, 32), "float32"))

    plain, debugged = kernel(False), kernel(True)
    assert len(debugged.asm.splitlines()) == len(plain.asm.splitlines())
    notes = re.findall(
        r"test_debugging.py:\d+:1: .*'(.*)' op .*dropped on a GPU", str(debugged.report)
    )
    assert notes == ["mx.print", "mx.assert", "cf.assert"]
