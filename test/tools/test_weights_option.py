"""`--weights` in the commands, and the times that they print on a GPU."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest
from support import exact, random, relative_error

import mxir
from mxir.formats.table import FORMATS
from mxir.tools.cli import main
from mxir.tools.problems import add_problem_arguments, read_problems


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ("--weights int4 --block-size 128 --repack", "f16 x int4/128 repacked -> f16"),
        ("--weights nvfp4", "f16 x nvfp4/16 -> f16"),
        ("--weights MXFP4 --type bf16", "bf16 x mxfp4/32 -> bf16"),
    ],
)
def test_gemm_on_random_weights(command, options, types, k=200):
    status, out, _ = command(f"gemm 3 40 {k} {options}")
    assert (status, types in out, "agrees with NumPy" in out) == (0, True, True)
    assert "\ntime " not in out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "types"),
    [
        ("--weights Q4_K", "f16 x q4_k -> f16"),
        ("--weights q6_k --repack --type bf16", "bf16 x q6_k repacked -> bf16"),
        ("--weights nf4 --block-size 128", "f16 x nf4/128 -> f16"),
        ("--weights int4 --asymmetric --desc-act", "f16 x int4/32 asymmetric desc_act -> f16"),
        ("--weights scaled_int8 --quantize-a scaled_int8", "scaled_int8 x scaled_int8 -> f16"),
        ("--weights fp8 --block 16x128 --quantize-a fp8", "e4m3/128 x scaled_e4m3/16x128 -> f16"),
    ],
)
def test_gemm_on_the_formats_of_checkpoints(command, options, types):
    test_gemm_on_random_weights(command, options, types, k=256)


@pytest.mark.slow
def test_gemm_quantises_both_files(command, rng):
    a, b = random(rng, (3, 128), "f2"), random(rng, (128, 40), "f2")
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert command("gemm a.npy b.npy --weights fp8 --quantize-a fp8 -o d.npy")[0] == 0
    a, w = (exact(mxir.quantize(x, "fp8").dequantize()) for x in (a, b.T))
    assert relative_error(np.load("d.npy"), a @ w.T) < 1e-3


@pytest.mark.slow
def test_tune_takes_ggufs_blocks(command):
    status, out, _ = command("tune 2 32 256 --weights Q4_K --trials 1 -j1 -o tuned.json")
    assert (status, "weights of q4_k" in out) == (0, True)


@pytest.mark.parametrize("name", FORMATS)
def test_every_row_of_the_table_has_a_name(name):
    add_problem_arguments(parser := argparse.ArgumentParser())
    parser.set_defaults(target=None)
    [case] = read_problems(parser.parse_args(["1", "8", "256", "--weights", name.upper()]))
    assert case.operands.formats["b"] == FORMATS[name]


@pytest.mark.slow
def test_an_export_has_the_quantiser_of_its_activations(command, rng, monkeypatch):
    assert command("export 2 32 128 --weights fp8 --quantize-a fp8 --type bf16 -o out")[0] == 0
    x, w = random(rng, (2, 128), "bfloat16"), mxir.quantize(random(rng, (32, 128), "f4"), "fp8")
    monkeypatch.setenv("MXIR_EXPORT", str(Path("out").absolute()))
    a = mxir.quantize(x, "fp8", device="sim")
    got = mxir.gemm(a, w.T, out_dtype=x.dtype)
    assert relative_error(a.dequantize(), exact(x)) < 0.04
    assert relative_error(got, exact(a.dequantize()) @ w.dequantize().T) < 4e-3


def test_gemm_quantises_a_file(command, rng):
    a, b = random(rng, (3, 128), "f2"), random(rng, (128, 40), "f2")
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert command("gemm a.npy b.npy --weights int4 --block 64 --repack -o d.npy")[0] == 0
    weights = mxir.quantize(b.T, "int4", block_size=64).dequantize()
    assert relative_error(np.load("d.npy"), exact(a) @ weights.T) < 1e-3
    assert "cannot quantise to q8_0; give sizes" in command("gemm a.npy b.npy --weights q8_0")[2]


@pytest.mark.slow
def test_an_export_takes_the_weights_that_were_named(command, rng):
    line = "export 2 32 128 --weights int4 --block 64 --repack --target gfx1100 --no-check -o out"
    assert command(line)[0] == 0
    a, weights = random(rng, (2, 128), "f2"), random(rng, (32, 128), "f2")
    weights = mxir.quantize(weights, "int4", block_size=64)
    got = mxir.load("out", device="sim")(a, weights.repack("gfx1100").T)
    assert relative_error(got, exact(a) @ weights.dequantize().T) < 1e-3


def test_tune_names_the_weights(command):
    status, out, _ = command("tune 2 32 128 --weights int8 --trials 1 -j1 -o tuned.json")
    assert (status, "weights of int8/32" in out) == (0, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gemm 1 8 32 --weights int3", "choose from int2"),
        ("gemm 1 8 32 --weights mxfp4 --block-size 64", "blocks of 32"),
        ("gemm 1 8 32 --weights int4 --block-size 0", "power of two"),
        ("gemm 1 8 32 --weights q4_k", "K = 32 does not fill"),
        ("gemm 1 8 256 --weights q4_k --block-size 64", "q4_k has a scale for blocks of 32"),
        ("gemm 1 8 32 --weights int4 --block-size 2x32", "lie within one row"),
        ("gemm 1 8 32 --weights fp8 --block-size 3x32", "powers of two"),
        ("gemm 1 8 32 --weights fp8 --block-size big", "such as 64 or 128x128"),
        ("gemm 1 8 64 --weights nf4 --repack", "no repacked order"),
        ("gemm 1 8 64 --weights nf4 --desc-act", "only integers"),
        ("gemm 1 8 32 --quantize-a fp8", "go with --weights"),
        ("gemm 1 8 32 --block-size 64", "go with --weights"),
        ("gemm 1 8 32 --weights int4 --layout rr", "rc or cc"),
        ("gemm 1 8 32 --weights int4 --type i8", "float16"),
        ("gemm 1 2000000000 2000000000 --weights int4", "no memory"),
        ("tune gemms.log --weights int4", "--weights goes with sizes"),
        ("export 1 8 32 --weights int4 --repack --target gfx1100,gfx1201 -o x", "one --target"),
    ],
)
def test_bad_weights(command, line, cause):
    status, out, errors = command(line)
    assert (status in (1, 2), out, cause in errors) == (True, "", True), errors


def test_a_gpu_gives_times(command, hip):
    hip.milliseconds = lambda kernel, grid: 0.125
    Path("gemms.log").write_text("hipblaslt-bench -m 16 -n 8 -k 32\n")
    assert "\ntime       125.0 us" in command("gemm 8 16 32 --device hip")[1]
    header, row = command("replay gemms.log --device hip")[1].splitlines()[:2]
    assert row[: header.index("us  result") + 2].endswith(" 125.0")
    [problem] = json.loads(command("replay gemms.log --json")[1])["problems"]
    assert problem["seconds"] is None
