"""Reading rocBLAS and hipBLASLt logs, and `mxir replay`."""

import gzip
import io
import json
import os
import textwrap
import time

import pytest
from support import ROOT, run

import mxir
from mxir.frontends.blas import vocabulary
from mxir.frontends.blas.reader import read_log
from mxir.ops.gemm.precision import short_name
from mxir.tools import cli

SAMPLES = (ROOT / "test/data/bench_lines.txt").read_text().splitlines()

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
LT_BENCH = (
    "hipblaslt-bench --api_method c -m 40 -n 24 -k 32 --lda 32 --ldb 32 --ldc 40 --ldd 40  "
    "--stride_a 1280 --stride_b 0 --stride_c 960 --stride_d 960  --alpha 1.500000 --alphai 0.000000 "
    "--beta 0.000000 --betai 0.000000 --transA T --transB N --batch_count 12 --batch_mode 0 "
    "--scaleA 0 --scaleB 0  --bias_vector --bias_source d --bias_stride 0 --a_type bf16_r "
    "--b_type bf16_r --c_type bf16_r --d_type bf16_r --scale_type f32_r --bias_type f32_r   "
    "--compute_type f32_r --algo_method index --solution_index 7 --activation_type gelu "
    "--any_stride --rotating 0 --cold_iters 0 --iters 0"
)
LT_TRACE = (
    "[2025-01-02 03:04:05][HIPBLASLT][77][Trace][rocblaslt_matmul] "
    "A=0x7f10 Adesc=[type=R_16BF rows=32 cols=40 ld=32 batch_count=12 batch_stride=1280] "
    "B=0x7f20 Bdesc=[type=R_16BF rows=32 cols=24 ld=32 batch_count=12 batch_stride=0] "
    "C=0 Cdesc=[type=R_16BF rows=40 cols=24 ld=40 batch_count=12 batch_stride=960] "
    "D=0x7f30 Ddesc=[type=R_16BF rows=40 cols=24 ld=40 batch_count=12 batch_stride=960] "
    "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transA=OP_T transB=OP_N "
    "epilogue=EPILOGUE_GELU_BIAS biasPointer=0x9a biasType=R_32F] workSpace=0x7f40 "
    "workSpaceSizeInBytes=1024 alpha=1.5 beta=0 stream=0"
)
OWN_TRACE = (
    "rocblas_gemm_ext2,3,4,5,1e-05,0x10,f16_r,5,1,0x20,f16_r,4,1,0,0,f16_r,4,1,0x30,f16_r,4,1,"
    "f32_r,0,0,none,atomics_not_allowed,activation_type=relu,batch_count=2x3,bias_stride=1,"
    "bias_type=f32_r,stride_a=0x15,stride_b=60x20,stride_c=36x12,stride_d=36x12"
)
TUNABLE_KEY = "GemmTunableOp_Half_TN,tn_40_24_32_ld_32_32_40"


def tunable(fields, dtype="f16_r", compute="f32_r"):
    """A row of TunableOp's results, with PYTORCH_TUNABLEOP_BLAS_LOG=1."""
    return (
        f"{TUNABLE_KEY},Gemm_Hipblaslt_7,0.01,- {{ function: matmul, M: 40, N: 24, K: 32, lda: 32, "
        "ldb: 32, ldc: 40, ldd: 40, stride_a: 0, stride_b: 0, stride_c: 0, stride_d: 0, transA: t, "
        f"transB: n, batch_count: 1, a_type: {dtype}, b_type: {dtype}, c_type: {dtype}, "
        f"d_type: {dtype}, {fields}, scale_type: {compute}, compute_type: {compute} }}"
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
    read_lines = (*range(1, 24), *range(25, 32))
    assert [tally.lines for tally in log.problems.values()] == [[n] for n in read_lines]
    assert log.skipped == {
        "--grouped_gemm: a grouped GEMM is not supported": [24],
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
        ("hipblaslt-bench -r f8_r --scaleA 1 --scaleB v", {"a_scales": (0, 0), "b_scales": (0, 1)}),
        (
            "hipblaslt-bench --b_type f8_r --scaleA s --scaleB 1",
            {"a_scales": None, "b_scales": (0, 0)},
        ),
        (SAMPLES[24], {"a_scales": (1, 0), "b_scales": (0, 1), "is_bias_per_row": True}),
        (SAMPLES[25].replace("alpha 1", "alpha 0.5"), {"types": "i8 i8 bf16 f32", "alpha": 0.5}),
        (SAMPLES[25].replace("count 1", "count 2"), {"a_scales": (0, 1, 0)}),
        ("hipblaslt-bench -r i8_r --d_type i32_r --scaleA 1", {"a_scales": None}),
        (LT_BENCH, {"bias": (1,), "is_bias_per_row": True, "b": (0, 1, 32), "c": None}),
        (LT_BENCH.replace("bias_stride 0", "bias_stride 48"), {"c": (48, 1, 0), "beta": 1}),
        (LT_BENCH.replace("batch_mode 0", "batch_mode 1"), {"b": (768, 1, 32)}),
        ("hipblaslt-bench --bias_vector --bias_stride 128", {"bias": (1,), "c": None}),
        ("hipblaslt-bench --bias_stride 1", {"bias": None}),
        (LT_PROFILE.replace("bias_source: d", "bias_stride: 0"), {"bias": None}),
        (tunable("alpha: 2.0000, beta: 0.0000, bias_type: f32_r"), {"bias": None, "a": (32, 1)}),
        (tunable("activation: None, bias_type: f16_r"), {"bias": (1,), "activation": None}),
        (tunable("activation: GELU, bias_type: f16_r"), {"bias": (1,), "activation": "gelu"}),
        (tunable("scaleA: f32_r, scaleB: f32_r", "f8_r"), {"bias": None, "a_scales": (0, 0)}),
        (tunable("scaleA: f32_r, scaleB: f32_r, bias_type: f16_r", "f8_r"), {"bias": (1,)}),
        (
            tunable("alpha: (1.0000, -2.0000), beta: (0.0000, 0.0000)", "f32_r", "f32_c"),
            {"types": "c64 c64 c64 c64", "alpha": 1 - 2j},
        ),
        ("hipblaslt-bench -r f32_c --alphai 2", {"types": "c64 c64 c64 c64", "alpha": 1 + 2j}),
        ("hipblaslt-bench -r f64_c --compute_type f64_r", {"types": "c128 c128 c128 c128"}),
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
        PROFILE.replace('"', ""),
        PROFILE.replace('rocblas_function: "rocblas_sgemm"', "function: gemm"),
        LT_PROFILE.replace("iters: 0", "solution_Name: x, kernel_name: y, norm_check: 1"),
        f"{BENCH} --log_datatype -z --flush_memory_size 9 --use_hipblaslt 0 --incx 1 -t 1",
        *(f"{BENCH}\n{output}" for output in ("Done", "0.53", "3 tests passed", "-----", "- item")),
        f"{BENCH} -v\nDone\nmpirun -n 4 ./train",
        "> " + BENCH.replace(" 300", "\n> 300").replace(" --lda", "\n> --lda"),
    ],
)
def test_every_form_gives_the_same_problem(text):
    assert only_call(text) == only_call(BENCH)


def test_a_trace_of_hipblaslt_states_the_same_call_as_its_bench_line():
    ((_, tally),) = read_log([LT_TRACE, LT_BENCH, LT_TRACE.replace("7f", "ab")]).problems.items()
    assert (tally.lines, tally.calls) == ([1, 2, 3], 2)


def test_no_harmless_field_costs_a_line():
    flags = [f"--{name} 1" for name in (*vocabulary.HARMLESS, "adaptive_min_iters")]
    assert only_call(" ".join([LT_BENCH, *flags, "--adaptive"])) == only_call(LT_BENCH)


@pytest.mark.parametrize(
    "text",
    [
        *(f"hipblaslt-bench -r s --compute_type {x}" for x in ("f32_bf16_r", "f32_f16_r", "x")),
        "hipblaslt-bench -r s --compute_input_typeA f16_r",
        LT_PROFILE.replace("c_f32_r", "c_f32_fast_bf16_r"),
        f"{BENCH} --math_mode 1",
    ],
)
def test_inputs_that_may_be_narrowed_are_replayed_as_stored(text):
    ((call, tally),) = read(text).problems.items()
    assert facts(call)["types"] == "f32 f32 f32 f32"
    assert list(tally.notes) == ["the library may narrow A and B; they are replayed as stored"]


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
        (f"{BENCH}\n7", "may be the rest of it, or other output"),
        (f"{BENCH} # or\n--transposeB T", "may be the rest of it, or other output"),
        (f"{BENCH}\n12:00:01 --transposeB T", "cannot read '12:00:01'"),
        (f"{LT_BENCH} --amaxScaleA", "largest magnitude"),
        (
            LT_BENCH.replace("bias_stride 0", "bias_stride 9").replace("beta 0", "beta 1"),
            "beside C",
        ),
        (LT_TRACE.replace("R_16BF", "R_8F_E4M3"), "R_8F_E4M3 cannot be replayed from a trace"),
        (LT_TRACE.replace("GELU_BIAS", "DGELU"), "EPILOGUE_DGELU"),
        (LT_TRACE.replace("alpha=", "alphaVector="), "unknown fields"),
        ("[HIPBLASLT][77][Api][rocblaslt_matmul] A=0x1 Adesc=0x2", "HIPBLASLT_LOG_MASK=32"),
        (TUNABLE_KEY, "PYTORCH_TUNABLEOP_BLAS_LOG=1"),
        ("./hipblas-bench -f gemm -m 8", "only rocblas-bench and hipblaslt-bench"),
        ("rocblas-bench $FLAGS -f gemm", "cannot read '$FLAGS'"),
        ("# no rocBLAS line can state mxir.gemm 1x2x32: b has int4", "quantised"),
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
        ("hipblaslt-bench --scaleA 2", "a vector of scales without an 8-bit A"),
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
    assert [tally.lines for tally in log.problems.values()] == [[1, 4 + text.count("\n")]]


def by_terminal(text, width):
    return [text[start : start + width] for start in range(0, len(text), width)]


def by_words(text, width):
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def by_editor(text, width):
    return textwrap.wrap(text, width + 2, subsequent_indent="  ")


@pytest.mark.parametrize("wrap", [by_terminal, by_words, by_editor])
@pytest.mark.parametrize(
    "text",
    [
        "hipblaslt-bench -m 64 -n 32 -k 48 --stride_a 0 --stride_b 0 --transA T",
        f"user@host:~$ {BENCH} --beta -1e-05 --ldc=1000 2>&1 | tee out.txt",
        "./rocblas-bench -m 100 -r bf16_r -f gemm_batched_ex --compute_type s --batch 192",
        *(SAMPLES[30], LT_BENCH, TRACE, TRACE.removesuffix(",atomics_allowed"), OWN_TRACE),
        *(LT_TRACE, PROFILE),
    ],
    ids=lambda text: text[:16],
)
def test_a_wrapped_entry_is_the_same_problem_or_is_skipped(text, wrap):
    call, other, widths = only_call(text), only_call(SAMPLES[0]), range(1, len(text) + 1)
    skips = 0
    for width in widths:
        log = read_log([SAMPLES[0], *wrap(text, width), "Loading the model", SAMPLES[0]])
        assert log.problems.pop(other).calls == 2
        assert list(log.problems) == ([] if log.skipped else [call]), width
        skips += bool(log.skipped)
    assert skips <= len(widths) // 5  # mostly where the last line is the end of a number


def test_a_log_that_is_filled_as_one_paragraph_loses_no_call():
    texts = [LT_BENCH, BENCH, SAMPLES[30], SAMPLES[0]]
    calls = list(map(only_call, texts))
    for width in range(20, 200, 7):
        log = read_log(by_words(" ".join(texts), width))
        assert set(log.problems) <= set(calls)
        assert len(log.problems) + sum(map(len, log.skipped.values())) == len(calls)


@pytest.mark.parametrize(
    "text",
    [*(SAMPLES[n] for n in (3, 6, 11, 13)), LT_BENCH, TRACE, OWN_TRACE, PROFILE, LT_PROFILE],
    ids=lambda text: text[:16],
)
def test_a_log_that_ends_in_mid_line_gives_the_same_problem_or_names_the_line(text):
    call = only_call(text)
    for length in range(1, len(text) + 1):
        log = read_log(io.StringIO(f"{text}\n{text[:length]}"), have_newlines=True)
        assert list(log.problems) == [call], length
        named = [line for lines in log.skipped.values() for line in lines]
        assert log.problems[call].lines + named == [1, 2], length


def test_a_typed_command_needs_no_newline_but_is_noted():
    typed = "hipblaslt-bench -m 64 -n 32 -k 48 --transA T"
    (tally,) = read_log([typed], have_newlines=True).problems.values()
    assert list(tally.notes) == ["no newline ends the log, so this line may be cut off"]
    (tally,) = read_log([f"{typed}\n"], have_newlines=True).problems.values()
    assert not tally.notes
    (tally,) = read_log([SAMPLES[17]], have_newlines=True).problems.values()
    assert not tally.notes
    assert "after a backslash" in next(iter(read(f"{typed} \\\n").skipped))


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
        lambda n: ["rocblas-bench -f gemm -m", *"1" * 5 * n, PROFILE[:50], *"x" * 5 * n],
        lambda n: [
            "r" + " " * 100 * n + "bench",
            f"{PROFILE[:50]}{'(x' * 10 * n}}}",
            "rocblas" * n,
        ],
    ],
)
def test_reading_takes_linear_time(log_of):
    def seconds(size):
        lines, start = log_of(size), time.process_time()
        read_log(lines)
        return time.process_time() - start

    assert seconds(3200) < 64 * seconds(200)  # 16 times as long, or 256 if quadratic


def replay(tmp_path, capsys, text, *options):
    (tmp_path / "log").write_text(text)
    status = cli.main(["replay", str(tmp_path / "log"), *options])
    return status, capsys.readouterr()


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_scalar_and_vector_scales_are_checked(tmp_path, capsys):
    start, both = "hipblaslt-bench -m 40 -n 24 -k 72 --transA T", "--scaleA 2 --scaleB 2"
    lines = [
        f"{start} {both} --a_type f8_r --b_type bf8_r --d_type bf16_r --bias_vector --beta 2",
        f"{start} {both} --a_type i8_r --b_type i8_r --compute_type i32_r --batch_count 2",
        f"{start} --a_type f8_fnuz_r --scaleA 1 --scaleB 1",
    ]
    status, output = replay(tmp_path, capsys, "\n".join(lines) + "\n", "--json")
    problems = json.loads(output.out)["problems"]
    assert status == 0
    assert [row["problem"]["summary"].split()[2] for row in problems] == [
        "vector-e4m3*vector-e5m2->bf16",
        "vector-i8->f16",
        "scalar-e4m3fnuz*f16->f16",
    ]
    assert all(0 < row["check"]["relative_error"] < 4e-3 for row in problems)


def test_hipblaslts_biases_and_compute_types_are_checked(tmp_path, capsys):
    lines = [
        LT_BENCH.replace("bias_stride 0", "bias_stride 48").replace("count 12", "count 2"),
        tunable("activation: RELU, bias_type: f16_r"),
        "hipblaslt-bench -m 8 -n 8 -k 8 -r f32_c --compute_type f32_r --alphai 2",
    ]
    status, output = replay(tmp_path, capsys, "\n".join(lines), "--json")
    report = json.loads(output.out)
    assert (status, report["skipped"]) == (0, [])
    assert [0 < row["check"]["relative_error"] < 1e-2 for row in report["problems"]] == [True] * 3


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_log_cannot_drive_the_terminal(tmp_path, capsys, options):
    attack = "\x1bc\x07\x9b2J\x00\u202e"
    lines = [
        *(f"rocblas-bench -f {attack}", f"{BENCH} --a_type {attack}", f"{BENCH} -m {attack}"),
        *(f"{BENCH} {attack}", f"{LT_BENCH} --use_e {attack}", PROFILE.replace("ldb", attack)),
        f"{TRACE},x{attack}=1",
    ]
    _, output = replay(tmp_path, capsys, "\n".join(lines) + "\n", *options)
    assert output.out.count("x1b") == len(lines)
    assert (output.out + output.err).replace("\n", "").isprintable()


def test_a_binary_file_is_refused_from_its_first_bytes(tmp_path, capsys):
    path = tmp_path / "log.gz"
    path.write_bytes(gzip.compress(BENCH.encode() * 9))
    os.truncate(path, 1 << 36)  # sparse, and far too long to read
    assert cli.main(["replay", str(path)]) == 1
    assert "is binary" in capsys.readouterr().err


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
