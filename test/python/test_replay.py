"""Reading rocBLAS and hipBLASLt logs, and `mxir replay`."""

import json
import time

import pytest
from support import ROOT, run

import mxir
from mxir.frontends.blas.reader import read_log
from mxir.frontends.precision import short_name
from mxir.tools import cli

SAMPLES = (ROOT / "test/python/data/bench_lines.txt").read_text().splitlines()

FLAGS = "-f gemm -r s --transposeA T -m 200 -n 300 -k 400 --alpha -1 --lda 416"
BENCH = f"./rocblas-bench {FLAGS}"
TRACE = "rocblas_sgemm,T,N,200,300,400,-1,0x7f10,416,0x7f20,400,0,0x7f30,200,atomics_allowed"
PROFILE = (
    '- { rocblas_function: "rocblas_sgemm", atomics_mode: atomics_allowed, '
    "transA: 'T', transB: 'N', M: 200, N: 300, K: 400, alpha: -1.0, lda: 416, ldb: 400, "
    "beta: 0.0, ldc: 200, call_count: 1 }"
)
LT_PROFILE = (
    "- {function: matmul, M: 200, N: 300, K: 400, lda: 416, ldb: 400, ldc: 200, ldd: 200, "
    "stride_a: 0, stride_b: 0, stride_c: 0, stride_d: 0, alpha: -1.000000, beta: 0.000000, "
    "transA: T, transB: N, batch_count: 1, scaleA: 0, scaleB: 0, swizzleA: false, "
    "scaleAlpha_vector: false, gradient: false, use_e: false, bias_vector: false, bias_source: d, "
    "a_type: f32_r, b_type: f32_r, c_type: f32_r, d_type: f32_r, scale_type: f32_r, "
    "bias_type: f32_r, compute_type: c_f32_r, activation_type: none, flush: false, "
    "any_stride: true, rotating: 0, iters: 0, solution_index: 9, call_count: 1}"
)


def read(text):
    return read_log(text.split("\n"))


def only_call(text):
    log = read(text)
    assert log.skipped == {}
    (call,) = log.problems
    return call


def facts(call):
    found = {name: getattr(call, name) for name in call.__dataclass_fields__}
    found |= {name: matrix.strides for name, matrix in call.matrices().items()}
    types = (call.a.dtype, call.b.dtype, call.d.dtype, call.compute)
    return found | {"mnk": (call.m, call.n, call.k), "types": " ".join(map(short_name, types))}


def test_every_sample_is_read_or_refused_for_its_feature():
    log = read_log(SAMPLES)
    read_lines = (*range(1, 24), 27, 29, 30, 31)
    assert [tally.lines for tally in log.problems.values()] == [[n] for n in read_lines]
    assert log.skipped == {
        "--grouped_gemm: a grouped GEMM is not supported": [24],
        "--scaleA 2: vector scaling of A is not supported": [25, 26],
        "--compute_type f32_f16_r is not supported": [28],
    }


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (SAMPLES[0], {"mnk": (4096, 512, 4096), "a": (4096, 1), "b": (1, 4096), "c": None}),
        (SAMPLES[2], {"types": "f16 f16 f16 f32", "d": (1, 8192)}),
        (SAMPLES[5], {"types": "i8 i8 i32 i32", "a": (1, 1024), "alpha": 1, "beta": 0}),
        (SAMPLES[8], {"types": "f64 f64 f64 f64", "b": (1281, 1), "d": (1, 44288), "alpha": -1}),
        (SAMPLES[9], {"types": "c64 c64 c64 c64", "conjugate_a": False, "conjugate_b": True}),
        (SAMPLES[10], {"mnk": (128, 128, 128), "types": "f32 f32 f32 f32"}),
        (SAMPLES[11], {"batch": (192,), "a": (16384, 64, 1), "d": (65536, 1, 256)}),
        (SAMPLES[12], {"a": (4096, 1, 1024), "alpha": 1.1}),
        (SAMPLES[13], {"b": (0, 1, 384)}),
        (SAMPLES[15], {"batch": (5,), "a": (1024 * 512, 1, 1024)}),
        (SAMPLES[20], {"types": "bf16 bf16 bf16 f32", "a": (4096, 1), "d": (1, 16)}),
        (SAMPLES[22], {"activation": "gelu", "bias": (1,), "is_bias_per_row": True}),
        (SAMPLES[26], {"types": "e4m3fnuz e4m3fnuz e4m3fnuz f32"}),
        (SAMPLES[28], {"b": (12288, 1), "a_scales": (144, 1), "b_scales": (12288, 1)}),
        (SAMPLES[30], {"a": (128, 1), "a_scales": (4, 1), "b_scales": (1, 4)}),
        ("hipblaslt-bench -r f8_r --scaleA 1 --scaleB s", {"alpha": 1, "a_scales": None}),
        (BENCH, {"mnk": (200, 300, 400), "a": (416, 1), "b": (1, 400), "alpha": -1}),
        ("rocblas-bench -f gemm_ex -r h -m 8", {"types": "f16 f16 f16 f16", "a": (1, 128)}),
        ("rocblas-bench -f gemm_ex --a_type h --b_type h", {"types": "f16 f16 f32 f32"}),
        ("rocblas-bench -f gemm --batch_count 4", {"batch": ()}),
        ("rocblas-bench -f gemm_ex -r i8_r --compute_type i32_r --alpha 1.9", {"alpha": 1}),
        (
            "rocblas-bench -f gemm_strided_batched -m 256 --batch_count 2 --stride_c 1",
            {"a": (16384, 1, 256), "d": (256 * 128, 1, 256)},
        ),
        ("hipblaslt-bench --batch_count 2 --stride_a 0", {"a": (16384, 1, 128)}),
        ("hipblaslt-bench --batch_count 2 --stride_a 0 --any_stride", {"a": (0, 1, 128)}),
        ("hipblaslt-bench --activation_type swish --bias_type f32_r", {"activation": "silu"}),
        (
            "rocblas_zgemm_strided_batched_64,C,N,2,3,4,(1,-2),0x1,5,20,0x2,4,0,(0,1),0x3,2,6,7",
            {"alpha": 1 - 2j, "beta": 1j, "batch": (7,), "a": (20, 5, 1), "conjugate_a": True},
        ),
    ],
)
def test_what_a_line_means(text, meaning):
    found = facts(only_call(text))
    assert {name: found[name] for name in meaning} == meaning


@pytest.mark.parametrize(
    "text",
    [
        f"user@host:~$ A=1 /opt/rocm/bin/rocblas-bench  {FLAGS} -i 5 -v 1 # fast, -m 7",
        f"root@host:/# {BENCH} 2>&1 | tee out.txt",
        f"[rank 3] 12:00:01 {BENCH} --atomics_not_allowed --solution_index -21\r",
        *(
            BENCH.replace(" -k ", f" {redirect} -k ")
            for redirect in (
                "> out.txt",
                ">>out 2>&1 <in",
                "&> 'my log' 2>&-",
                "> >(tee log)",
                "2> \\\n  log",
                "\\\n>",
            )
        ),
        f"{BENCH}>out && sleep -m 5 &",
        f'  "{BENCH}",',
        f"Run `{BENCH}` to see it.",
        f" 40%|####  | 4/10\r 50%|##### | 5/10{BENCH}\r\n 60%",
        f"./\x1b[01;31m\x1b[Krocblas-bench\x1b[m\x1b[K {FLAGS}",
        BENCH.replace(" -m ", " \\\r\n\r\n    -m ").replace(" -f", " \\\n -f"),
        BENCH.replace(" -n ", "\n-n "),
        BENCH.replace("--lda ", "--lda=").replace("-m", "--sizem").replace(" ", "\u00a0"),
        f"spinner \\\nBuilt target rocblas-bench\n{BENCH}\n-- all is done\ntransA,M\nT,200",
        "hipblaslt-bench -r s --transA T -m 200 -n 300 -k 400 --alpha -1 --lda 416 --verify 1",
        TRACE,
        TRACE.replace("T,N", "112,111").removesuffix(",atomics_allowed"),
        "rocblas_gemm_ex,T,N,200,300,400,-1,0x1,f32_r,416,0x2,f32_r,400,0,0x3,f32_r,200,0x3,f32_r,"
        "200,f32_r,0,0,none,atomics_allowed",
        PROFILE,
        PROFILE.replace(" lda", "\n    lda"),
        LT_PROFILE,
    ],
)
def test_every_form_gives_the_same_problem(text):
    assert only_call(text) == only_call(BENCH)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("./rocblas-bench -f axpy -r f32_r -n 5 --incx 1", "axpy is not a GEMM"),
        ("rocblas_set_stream,0x5,atomics_allowed", "set_stream is not a GEMM"),
        ('- { rocblas_function: "rocblas_sgemv", M: 2, call_count: 1 }', "sgemv is not a GEMM"),
        ("rocblas-bench -f gemm_ex3 -m 8", "not a GEMM that mxir knows"),
        ("rocblas-bench --yaml sizes.yaml", "no function"),
        (f"# {BENCH}", "commented out"),
        (f"{BENCH} --brand_new 1", "--brand_new may change the result"),
        (f"{BENCH} --row_stride_a 2", "--row_stride_a may change the result"),
        (f"{BENCH} --math_mode 1", "xf32"),
        (f"{BENCH} --flags 4", "--flags 4"),
        (f"{BENCH} --a_type h", "has one type"),
        (f"{BENCH} -m 7", "-m is both 200 and 7"),
        (f"{BENCH} --ldb", "--ldb must be a whole number"),
        (f"{BENCH} --algo", "--algo has no value"),
        (f"{BENCH} --beta 1,5", "--beta must be a number"),
        (f"{BENCH} Segmentation fault", "cannot read 'Segmentation'"),
        (BENCH.replace("-f", "\u2013f"), "cannot read '\u2013f'"),
        (BENCH.replace("200", "-200"), "-m must lie between"),
        ("hipblaslt-bench --scaleD -m 8", "a scale on D"),
        ("hipblaslt-bench --a_type f4_r", "A needs --scaleA 3"),
        ("hipblaslt-bench --scaleB 3", "--scaleB 3 needs one of the types"),
        ("hipblaslt-bench -r f8_r --scaleA 1001", "swizzled MX scaling of A"),
        ("hipblaslt-bench -r f8_r --scaleB 4", "--scaleB 4: this scaling of B"),
        (SAMPLES[30].replace("ColSize 32", "ColSize 16"), "--scaleBBlockColSize 16"),
        ("hipblaslt-bench --activation_type clamp", "clamp is not supported"),
        ("hipblaslt-bench --activation_type relu --activation_arg1 0.5", "with arguments"),
        ("hipblaslt-bench --bias_vector --bias_source a", "--bias_source a"),
        (TRACE[:40], "13 arguments, but 8"),
        (TRACE.replace("416", "399"), "lda is 399, but must be at least 400"),
        (TRACE.replace("-1", "nan"), "alpha is NaN"),
        (PROFILE[:-9], "not whole"),
        (PROFILE.replace("K: 400,", ""), "k is missing"),
        (LT_PROFILE.replace("use_e: false", "use_e: true"), "auxiliary output"),
    ],
)
def test_a_refused_line_is_listed_and_the_rest_go_on(text, reason):
    log = read(f"{BENCH}\n\n{text}\n{BENCH}")
    ((found, lines),) = log.skipped.items()
    assert reason in found
    assert lines == [3]
    assert [tally.lines for tally in log.problems.values()] == [[1, 4]]


@pytest.mark.parametrize(
    ("lines", "calls"),
    [
        ([BENCH, BENCH.replace("416", "417"), f"{BENCH} -i 9; {BENCH}"], [3, 1]),
        ([TRACE, TRACE.replace("0x7f", "0xab")], [2]),
        ([PROFILE.replace("count: 1", "count: 40"), LT_PROFILE], [41]),
        ([f"     12 {BENCH}", f"    13\t{BENCH}"], [13]),
        ([TRACE, BENCH, TRACE, BENCH, PROFILE.replace("count: 1", "count: 2")], [2]),
        ([BENCH.replace("-1", "0.5"), PROFILE.replace("-1.0", "2.0")], [1]),
    ],
)
def test_calls_are_counted(lines, calls):
    assert [tally.calls for tally in read_log(lines).problems.values()] == calls


@pytest.mark.parametrize(
    "log_of",
    [
        lambda n: [BENCH.replace("300", str(n + i)) for i in range(n)],
        lambda n: ["rocblas-bench -f gemm \\"] + ["-i 1 \\"] * 10 * n,
        lambda n: [f"{TRACE} " * n, " " * 100 * n + BENCH, "rocblas_" * 10 * n],
    ],
)
def test_reading_takes_linear_time(log_of):
    def seconds(size):
        lines, start = log_of(size), time.process_time()
        read_log(lines)
        return time.process_time() - start

    assert seconds(8000) < 64 * seconds(500)  # 16 times as long, or 256 if quadratic


def replay(tmp_path, capsys, text, *options):
    (tmp_path / "log").write_text(text)
    status = cli.main(["replay", str(tmp_path / "log"), *options])
    return status, capsys.readouterr()


def test_the_table_from_a_windows_paste():
    small = "./rocblas-bench -f gemm_ex -r h --compute_type s -m 40 -n 24 -k 32 --lda 40"
    lines = [small, "", "Loading...", "rocblas-bench -f dot -n 4", small, f"{small} --d_type z"]
    done = run("mxir", "replay", "-", "--target", "gfx1100", input="\ufeff" + "\r\n".join(lines))
    assert done.returncode == 0, done.stderr
    header, row, _, first, second, _, totals = done.stdout.splitlines()
    assert header.split() == ["line", "problem", "calls", "schedule", "result"]
    assert row.split()[:7] == [
        *("1", "40x24x32", "NN", "f16->f16", "b.strides=1,128", "d.strides=1,128", "2")
    ]
    assert "ok, error" in row
    assert first == "skipped line 4: dot is not a GEMM"
    assert second.startswith("skipped line 6: with float16 operands, the result must be")
    assert totals == "gfx1100, simulated: 1 passed, 0 failed, 2 skipped"


def test_giant_strided_and_fused_problems_are_checked(tmp_path, capsys):
    lines = [
        "hipblaslt-bench -m 1000000 -n 1000000 -k 32",
        "hipblaslt-bench -m 40 -n 24 -k 32 --beta 2 --bias_vector --activation_type gelu",
        "rocblas-bench -f gemm_ext2 -r h --compute_type s -m 9 -n 7 -k 5 --batch_count 2x3 "
        "--row_stride_a -4000000000 --col_stride_a 1 --stride_a 0x5 --offset_a 1 "
        "--row_stride_b 0 --col_stride_b 2 --stride_b 100x14 --row_stride_c 0 --col_stride_c 0 "
        "--stride_c 0x0 --row_stride_d 7 --col_stride_d -1 --stride_d 63x126 --bias_stride -1",
        "hipblaslt-bench -m 0",
        "hipblaslt-bench --batch_count 2 --stride_d 0 --any_stride",
        "hipblaslt-bench -m 2000000000 -n 2000000000",
        "hipblaslt-bench -m 8192 -n 8192 -k 2000000000",
    ]
    status, output = replay(tmp_path, capsys, "\n".join(lines), "--json")
    report = json.loads(output.out)
    giant, fused, strided, empty = report["problems"]
    assert status == 0
    assert (giant["check"]["sampled"], fused["check"]["sampled"]) == (True, False)
    # Operands of zeros would give no error at all.
    assert all(0 < row["check"]["relative_error"] < 1e-3 for row in (giant, fused, strided))
    assert strided["problem"]["a_strides"] == [0, 5, -4000000000, 1]
    assert (empty["kernels"], empty["check"]["passed"]) == ([], True)
    reasons = {entry["line"]: entry["reason"] for entry in report["skipped"]}
    assert "overlaps itself" in reasons[5]
    assert "address space" in reasons[6]
    assert "GiB of memory" in reasons[7]


def test_mx_problems_are_checked(tmp_path, capsys):
    start = "hipblaslt-bench -m 40 -n 24 -k 72"
    lines = [
        SAMPLES[30],
        f"{start} --a_type f6_r --b_type f4_r --scaleA 3 --scaleB 3 --transB T --batch_count 2",
        f"{start} --a_type f4_r --scaleA 3 --beta 2 --bias_vector --activation_type relu",
        f"{start} --b_type bf8_r --scaleA 1 --scaleB 3 --transA T --transB T",
        f"{start} --a_type bf6_r --scaleA 3 --lda 41",
    ]
    status, output = replay(tmp_path, capsys, "\n".join(lines), "--json")
    report = json.loads(output.out)
    assert status == 0
    assert [row["problem"]["summary"].split()[1:3] for row in report["problems"]] == [
        ["TN", "mx-e2m1->f32"],
        ["NT", "mx-e2m3*mx-e2m1->f16"],
        ["NN", "mx-e2m1*f16->f16"],
        ["TT", "f16*mx-e5m2->f16"],
    ]
    assert all(0 < row["check"]["relative_error"] < 1e-3 for row in report["problems"][1:])
    assert "replayed as 1" in report["problems"][3]["notes"][0]
    assert "whole byte" in report["skipped"][0]["reason"]


def test_a_wrong_result_fails(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(mxir.Simulator, "run", lambda *arguments: None)
    status, output = replay(tmp_path, capsys, "hipblaslt-bench -m 40 -n 24 -k 32")
    assert status == 1
    assert "FAILED in 960 elements" in output.out
    assert "1 of 1 problems failed" in output.err


@pytest.mark.parametrize(
    ("text", "message"),
    [("hello\n", "has no rocBLAS or hipBLASLt call"), ("rocblas-bench -f dot", "no call in")],
)
def test_a_log_without_a_gemm_is_an_error(tmp_path, capsys, text, message):
    status, output = replay(tmp_path, capsys, text)
    assert status == 1
    assert message in output.err


def test_a_missing_log_is_an_error(tmp_path, capsys):
    assert cli.main(["replay", str(tmp_path / "none")]) == 1
    assert "No such file" in capsys.readouterr().err
