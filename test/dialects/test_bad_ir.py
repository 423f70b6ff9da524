"""No text may abort or hang the process, or raise anything but an mxir.Error."""

import contextlib
import random
import re
import time
from collections import defaultdict

import pytest
from mutations import INPUTS, TILE_KERNEL, mutated, outcome_of
from support import run

import mxir
from mxir import tile
from mxir.dialects.support import rehearsal
from mxir.dialects.support.bindings import mlir_context, translate_to_llvm_ir
from mxir.dialects.support.text import parse
from mxir.lowering.pipeline import run_pipeline

LANE_KERNEL = (INPUTS / "lane-kernel.mlir").read_text()
_ON_A_CHIP = 'module attributes {mx.target = "gfx1201"} {'
TO_LANES = mxir.default_pipeline()[:"convert-scf-to-cf"]


def lines(count, line):
    return "".join(line.format(n=n, next=n + 1) + "\n" for n in range(count))


def with_attribute(value, aliases=""):
    return f"{aliases}module attributes {{test.value = {value}}} {{}}"


def with_type(type_):
    return f"func.func private @f({type_})"


def kernel(body, rows=16, attributes=""):
    """`body` may use a !tile, the !array %x, the indices %c0 and %n0, and an !lds %buffer."""
    return f"""
    !tile = tensor<{rows}x32xf32,
                   #mx.blocked<{{per_lane = [1, 1], lanes = [1, 32], waves = [1, 1], order = [1, 0]}}>>
    !array = memref<?x?xf32>
    !lds = memref<16x32xf32, #mx.shared<{{order = [1, 0]}}>>
    module attributes {{mx.target = "gfx1201"}} {{
      func.func @kernel(%x: !array, %n0: index) attributes {{mx.kernel{attributes}}} {{
        %c0 = arith.constant 0 : index
        %buffer = "mx.lds_alloc"() : () -> !lds
        {body}
        return
      }}
    }}"""


LOAD = '"mx.load"(%x, %c0, %c0) : (!array, index, index) -> !tile'
LDS_LOAD = '"mx.lds_load"(%buffer) : (!lds) -> !tile'


def graph_chain(length):
    body = f"""
    %t0 = "mx.read"(%x) : (!array) -> tensor<?x?xf32>
    {lines(length, "%t{next} = arith.addf %t{n}, %t{n} : tensor<?x?xf32>")}
    "mx.write"(%t{length}, %x) : (tensor<?x?xf32>, !array) -> ()"""
    schedule = ", mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>"
    return kernel(body, attributes=schedule)


DEEP = 100_000
BEYOND_LIMITS = {
    "regions": (lambda: "module {" * DEEP + "}" * DEEP, "1:808: error: nesting is deeper"),
    "unclosed": (lambda: with_attribute("[" * DEEP), "nesting is deeper"),
    "types": (lambda: with_type("tuple<" * DEEP + ">" * DEEP), "nesting is deeper"),
    "arrows": (lambda: with_type("(() -> " * DEEP), "nesting is deeper"),
    "closers in strings": (lambda: with_attribute('["]", ' * DEEP), "nesting is deeper"),
    "closers in comments": (lambda: with_attribute("[ // ]\r" * DEEP), "nesting is deeper"),
    "alias depth": (
        lambda: with_attribute("#a9999", "#a0 = 1\n" + lines(9999, "#a{next} = [#a{n}]")),
        "102:1: error: nesting is deeper",
    ),
    "alias doubling": (
        lambda: "!t0 = i1 " + lines(60, "!t{next} =\n tuple<!t{n},\n!t{n}>") + with_type("!t60"),
        "expand beyond the limit of 64 KiB",
    ),
    "alias uses": (
        lambda: with_attribute(f"[{'#a, ' * 9999}1]", f"#a = [{'1, ' * 9999}1]\n"),
        "expand beyond the limit of 64 MiB",
    ),
    "alias count": (lambda: lines(DEEP + 1, "#a{n} = 1"), "more aliases than"),
    "negations": (lambda: with_attribute(f"affine_map<(i) -> ({'- ' * DEEP}i)>"), "operators"),
    "divisions": (lambda: with_attribute(f"affine_map<(i) -> (i{' mod 2' * DEEP})>"), "operators"),
    "length": (lambda: " " * (9 << 20), "limit of 8 MiB"),
    "digits": (lambda: with_attribute("9" * 10**6), "limit of 400 digits"),
    "vector": (lambda: with_type("vector<65536 x 32768 x f32>"), "limit of 2^14"),
    "tensor": (lambda: with_type(f"tensor<{2**32}x{2**32}xf32>"), "limit of 2^62"),
    "array": (lambda: with_type(f"!llvm.array<{2**40} x i8>"), "limit of 2^20"),
    "rank": (lambda: with_type(f"memref<{'?x' * DEEP}f32>"), "more axes than"),
    "no rank": (lambda: TILE_KERNEL.replace("32x16xf8E4M3FN, #acc", "*xf16"), "needs a rank"),
    "integer": (lambda: with_type("vector<2xui16777215>"), "limit of 1024 bits"),
    "nul": (lambda: "module {\0}", "1:9: error: the input is binary data"),
    "surrogate": (lambda: "// \udc80", "binary data"),
    "escapes": (lambda: r'func.func private @"\FF"()', "not UTF-8"),
    "stray escapes": (lambda: "\\FF " * DEEP, "1:1: error: unexpected character"),
    "encoding": (
        lambda: (
            with_type(f"memref<2xf32, #mx.shared<{{order = [{'0, ' * 9999}0]}}>>").replace(
                "private @f(", "@f(%x: "
            )
            + "{ return }"
        ),
        "more than 4096 characters",
    ),
    "giant tile": (lambda: kernel(f"%t = {LOAD}", rows=2**20), "the limit is 2048"),
    "many giant tiles": (
        lambda: kernel(lines(1000, f"%t{{n}} = {LOAD}"), rows=2048),
        "limit on tile ops",
    ),
    "many small tiles": (
        lambda: kernel(lines(5000, "%t{n} = arith.constant dense<0.0> : !tile")),
        "limit on tile ops",
    ),
    "graph chain": (lambda: graph_chain(2000), "more than 200 ops on untiled tensors"),
}


def lowered(text):
    """As `mxir.compile` does, but with no rehearsal to hide a crash."""
    with mlir_context():
        module = parse(text)
        run_pipeline(mxir.default_pipeline(), module)
        return translate_to_llvm_ir(module)


@pytest.mark.parametrize("case", BEYOND_LIMITS)
def test_text_beyond_a_limit_is_refused_within_two_seconds(case):
    make, message = BEYOND_LIMITS[case]
    text, start = make(), time.process_time()
    with pytest.raises(mxir.Error, match=re.escape(message)):
        lowered(text)
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 100 + "}" * 100,
        with_attribute(f'"{"[" * 999} i99999 vector<99999xf32> \\C3\\A9"')
        + f" // {'(' * 999} \\FF",
        "func.func @i99999(%i99999: vector<16384xi1024>) { return }",
        with_attribute(f"[{'affine_set<(i) : (i >= 0, i <= 1)>, -1, ' * 999}1]"),
        "#one = 1\n" + lines(3000, "func.func private @f{n}() attributes {{test.value = #one}}"),
    ],
    ids=["nesting", "strings and comments", "names", "comparisons", "ops after an alias"],
)
def test_text_within_the_limits_prints_and_parses_back(text):
    printed = mxir.Pipeline().run(text)
    assert mxir.Pipeline().run(printed) == printed


def test_aliases_leave_strings_and_the_aliases_of_mlir_intact():
    mention = '"#mx.global<{align = 4 : i64}>"'
    fields = "#mx.schedule<{map = affine_map<(i) -> (i)>}>, #mx.schedule<{wide = 1 : i640}>"
    printed = mxir.Pipeline().run(with_attribute(f"[{mention}, {fields}]"))
    assert mention in printed
    assert "#schedule = #mx.schedule<{wide = 1 : i640}>" in printed
    assert mxir.Pipeline().run(printed) == printed


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_ends_and_a_byte_order_mark_change_nothing(newline):
    def saved(text):
        return "\ufeff" + text.replace("\n", newline)

    assert TO_LANES.run(saved(TILE_KERNEL)) == TO_LANES.run(TILE_KERNEL)
    with pytest.raises(mxir.Error, match=r"^<string>:3:2: "):
        TO_LANES.run(saved("// comment\n\n ]"))


def test_the_longest_graph_is_tiled():
    assert lowered(graph_chain(198)).count("fadd") >= 198


@pytest.mark.slow
def test_thousands_of_masked_stores_are_lowered():
    store = '"mx.store"(%t, %x, %c0, %c0) : (!tile, !array, index, index) -> ()'
    assert lowered(kernel(f"%t = {LOAD} {store}", rows=2048)).count("store i32") == 2048


def test_a_long_chain_of_indices_is_prefetched():
    body = f"""
    scf.for %i0 = %c0 to %n0 step %n0 {{
      {lines(2000, "%i{next} = arith.muli %i{n}, %i{n} : index")}
      %t = "mx.load"(%x, %i2000, %c0) : (!array, index, index) -> !tile
      "mx.lds_store"(%t, %buffer) : (!tile, !lds) -> ()
    }} {{mx.prefetch}}"""
    early = TO_LANES["mx-prefetch":][:1].run(kernel(body))
    assert (early.count("arith.muli"), early.count("mx.guard")) == (2 * 2000, 2)


def test_barriers_are_placed_in_a_deep_nest_of_loops():
    loop = f"""%t{{n}} = {LDS_LOAD}
    scf.for %i{{n}} = %c0 to %n0 step %n0 {{{{
      "mx.lds_store"(%t{{n}}, %buffer) : (!tile, !lds) -> ()"""
    text = kernel(lines(60, loop) + "}" * 60)
    assert TO_LANES["mx-place-barriers":][:1].run(text).count("mx.barrier") == 2 * 60 - 1


def test_barriers_are_placed_among_thousands_of_reads():
    store = '"mx.lds_store"(%t0, %buffer) : (!tile, !lds) -> ()'
    text = kernel(lines(3000, f"%t{{n}} = {LDS_LOAD}") + store)
    assert TO_LANES["mx-place-barriers":][:1].run(text).count("mx.barrier") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8xf16", "16xf16", "needs the type (vector<8xf16>, vector<8xf16>, vector<8xf32>)"),
        ("gfx1201", "gfx1100", "needs the type (vector<16xf16>, vector<16xf16>, vector<8xf32>)"),
        ("16x16x16.f16", "16x16x32.f16", "is not an instruction of gfx1201"),
    ],
)
def test_a_matrix_op_must_suit_the_chip(old, new, message):
    with pytest.raises(mxir.IRError, match=f":10:10: .*{re.escape(message)}"):
        lowered(LANE_KERNEL.replace(old, new))


def test_a_matrix_op_must_suit_the_chip_that_a_pass_is_given():
    text = LANE_KERNEL.replace('mx.target = "gfx1201"', "").replace("version = 2", "version = 1")
    done = run("mxir-opt", "--convert-mx-to-rocdl=target=gfx1100", input=text)
    assert re.match(r"<stdin>:10:10: error: .* on gfx1100", done.stderr)


def test_a_vector_of_indices_is_refused():
    body = """%v = arith.constant dense<1> : vector<4xindex>
    %w = arith.index_cast %v : vector<4xindex> to vector<4xi32>"""
    with pytest.raises(mxir.IRError, match="cannot work on a vector of index"):
        mxir.Pipeline([TO_LANES["convert-mx-to-rocdl"]]).run(kernel(body))


def test_a_lowered_function_that_is_no_kernel_is_refused():
    with pytest.raises(mxir.Error, match="LLVM made no kernel"):
        mxir.compile(TO_LANES.run(LANE_KERNEL).replace("rocdl.kernel,", ""))


def test_a_crash_in_llvm_spares_the_process():
    text = LANE_KERNEL.replace("llvm.bitcast %other : i32 to f32", "rocdl.workitem.id.y : f32")
    with pytest.raises(mxir.Error, match="MLIR crashes on <string>"):
        mxir.compile(text)
    assert "v_wmma" in mxir.compile(LANE_KERNEL).asm


def test_a_crash_in_an_upstream_pass_spares_the_process():
    with pytest.raises(mxir.Error, match=r"MLIR crashes on given\.mlir"):
        mxir.Pipeline(["convert-vector-to-llvm"]).run(
            (INPUTS / "crashes-upstream.mlir").read_text(), "given.mlir"
        )


def test_a_rehearsal_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(rehearsal, "MAX_SECONDS", 1)
    with pytest.raises(mxir.Error, match="did not finish with slow in 1 seconds"):
        rehearsal.rehearse(lambda: time.sleep(60), "slow")


def generated(*options):
    schedule = "--schedule=tile=16x16x16,waves=1x1"
    return run("mxir", "gemm", "16x16x32", "--activation=relu", schedule, *options).stdout


@tile.kernel(x=tile.array("f32", (None,) * 3, (None, None, 1)), n=tile.matrix("i32"), i="i32")
def indexing(x, n, i):
    rows = n.load((0, 0), (32, 1))
    values = x[1, i:].T.load((rows, i), (32, 8), mask=tile.iota((32, 8), 1) < i)
    tile.print("before", x.atomic_add(values, (0, rows, i)).T.reduce())
    tile.assert_(values > 0)
    n[0, i] = n.atomic_max(n[i, 0], (0, 0))


SEEDS = {
    "graph": lambda: generated("--emit=mlir"),
    "generated tile": lambda: generated("--emit=tile", "--type=i8", "--target=gfx1100"),
    "written tile": lambda: TILE_KERNEL,
    "indexing": lambda: mxir.Pipeline().run(indexing.mlir).replace("module {", _ON_A_CHIP),
    "written lane": lambda: LANE_KERNEL,
    "generated lane": lambda: TO_LANES.run(LANE_KERNEL),
}


@pytest.mark.parametrize("level", SEEDS)
@pytest.mark.slow
def test_mutated_ir_is_lowered_or_refused(level):
    seed, outcomes = SEEDS[level](), defaultdict(list)
    for number in range(150):
        if (text := mutated(seed, random.Random(number))) != seed:
            outcomes[outcome_of(text)].append(text)
    assert outcomes["invalid"]
    for text in outcomes["lowered"][:5]:
        with contextlib.suppress(mxir.Error):
            outcomes["compiled"].append(mxir.compile(text))
    assert outcomes["compiled"]
