"""The compiler's lane maps and the simulator's instructions, each held against AMD's tables."""

import itertools
import re

import isa
import numpy as np
import pytest
from support import exact, random

import mxir
from mxir.dialects.elements import element_named
from mxir.dialects.encodings import DotOperand, Wmma
from mxir.dialects.instructions import INSTRUCTIONS
from mxir.dialects.targets import TARGETS

LANES = 32
DTYPES = {
    "f16": ["float16"],
    "bf16": ["bfloat16"],
    "f32": ["float32"],
    "i32": ["int32"],
    "iu8": ["int8", "uint8"],
    "iu4": ["int4", "uint4"],
    "e4m3fn": ["float8_e4m3fn"],
    "e5m2": ["float8_e5m2"],
}


def for_entries(wanted=lambda entry: True):
    return pytest.mark.parametrize("entry", list(filter(wanted, isa.ENTRIES)), ids=isa.label)


def dtypes(entry, operand):
    return DTYPES[entry[operand]["type"]]


# The compiler.


def version(entry):
    [number] = {TARGETS[target].wmma_version for target in entry["targets"]}
    return number


def as_table(layout):
    registers = range(layout.register_count)
    return [[list(layout.element(slot, lane)) for slot in registers] for lane in range(LANES)]


def used_slots(entry, operand):
    return [list(filter(None, slots)) for slots in isa.table(entry, operand)]


def test_the_compiler_has_each_instruction_once():
    ours = sorted((row.version, row.mnemonic) for row in INSTRUCTIONS)
    assert ours == sorted({(version(entry), entry["name"]) for entry in isa.ENTRIES})


@for_entries()
def test_instruction_row(entry):
    [row] = (r for r in INSTRUCTIONS if (r.version, r.mnemonic) == (version(entry), entry["name"]))
    assert (row.shape, row.cycles) == ((entry["m"], entry["n"], entry["k"]), entry["cycles"])
    assert row.uses_half_registers == (None in isa.table(entry, "D")[0])
    for operand, layout, elements in (
        ("A", row.a, row.a_types),
        ("B", row.b, row.b_types),
        ("D", row.d, [row.accumulator]),
    ):
        assert as_table(layout) == used_slots(entry, operand)
        assert [element.dtype for element in elements] == dtypes(entry, operand)


@for_entries()
@pytest.mark.parametrize("transposed", [False, True])
def test_result_encoding(entry, transposed):
    encoding = Wmma(version(entry), (1, 1), transposed)
    ours = np.array(as_table(encoding.layout((16, 16), element_named(dtypes(entry, "D")[0]))))
    np.testing.assert_array_equal(ours[..., ::-1] if transposed else ours, used_slots(entry, "D"))


@for_entries()
@pytest.mark.parametrize("transposed", [False, True])
def test_operand_encodings_renumber_k_alike(entry, transposed):
    parent = Wmma(version(entry), (1, 1), transposed, (16, 16, entry["k"]))
    steps = 4
    depth = steps * entry["k"]
    for k_width in (None, 1, 4, 8, 16, 32):
        renumbering = set()  # of (instruction's step, instruction's k, tile's k)
        for index, operand in enumerate("BA" if transposed else "AB"):
            shape = (depth, 16) if index else (16, depth)
            element = element_named(dtypes(entry, operand)[0])
            ours = np.array(as_table(DotOperand(index, parent, k_width).layout(shape, element)))
            theirs = np.array(isa.table(entry, operand))
            our_row, our_k = ours[..., index], ours[..., 1 - index]
            their_row, their_k = np.moveaxis(theirs, -1, 0)[:: 1 if operand == "A" else -1]
            np.testing.assert_array_equal(our_row, np.tile(their_row, steps))
            for step, run in enumerate(np.split(our_k, steps, axis=1)):
                renumbering |= set(zip(itertools.repeat(step), their_k.flat, run.flat))
        assert sorted(k for _, _, k in renumbering) == list(range(depth)), k_width


# The simulator. These kernels name the instruction themselves, so no table of ours takes part.


def packed(entry, operand, matrix, spare=0):
    """Each lane's dwords. `spare` is the bits of the slots that hold no element."""
    bits = entry[operand]["bits"]
    codes = matrix.view(f"u{matrix.itemsize}").astype(np.uint32) & (1 << bits) - 1
    table = isa.table(entry, operand)
    slots = np.array([[codes[tuple(at)] if at else spare for at in lane] for lane in table], "u4")
    shifted = slots.reshape(LANES, -1, 32 // bits) << np.arange(0, 32, bits, dtype="u4")
    return shifted.sum(-1, dtype="u4").view("i4")


def unpacked(entry, dwords):
    """D, and the bits of the slots that hold no element of it."""
    [dtype] = dtypes(entry, "D")
    matrix, spares = np.empty((16, 16), dtype), set()
    for places, values in zip(isa.table(entry, "D"), dwords.view(dtype), strict=True):
        for at, value in zip(places, values, strict=True):
            if at:
                matrix[tuple(at)] = value
            else:
                spares.add(int(np.array(value).view("u2")))
    return matrix, spares


def mlir_type(entry, operand):
    text = entry[operand]["llvm"].replace("half", "f16").replace("float", "f32")
    return re.sub(r"<(\d+) x ", r"vector<\1x", text)


def lane_kernel(entry, dwords, flags, tied):
    """Each lane loads its row of a, b and c, takes part in the instruction, and stores to d."""
    types = [mlir_type(entry, operand) for operand in "ABD"]
    signature = f"({', '.join(types)}{', i1' * tied}) -> {types[2]}"
    lines = ["%lane = gpu.thread_id x"]
    lines += [f"%at{n} = arith.constant {n} : index" for n in range(8)]
    for name, count, type_ in zip("abc", dwords, types, strict=True):
        words, array = [f"%{name}{n}" for n in range(count)], f"memref<32x{count}xi32>"
        lines += [
            *(f"{w} = memref.load %{name}s[%lane, %at{n}] : {array}" for n, w in enumerate(words)),
            f"%{name}w = vector.from_elements {', '.join(words)} : vector<{count}xi32>",
            f"%{name} = llvm.bitcast %{name}w : vector<{count}xi32> to {type_}",
        ]
    if tied:
        lines += [
            f"%half = arith.constant {isa.opsel(entry)} : i1",
            f'%d = llvm.call_intrinsic "{entry["intrinsic"]}.tied"(%a, %b, %c, %half)'
            f" : {signature}",
        ]
    else:
        op = entry["name"].removeprefix("v_").replace("_", ".", 3)
        attributes = ", ".join(f"{flag} = true" for flag in flags + ["opsel"] * isa.opsel(entry))
        lines += [f"%d = rocdl.{op} %a, %b, %c {{{attributes}}} : {signature}"]
    lines += [f"%dw = llvm.bitcast %d : {types[2]} to vector<{count}xi32>"]
    for n in range(count):
        lines += [
            f"%d{n} = vector.extract %dw[{n}] : i32 from vector<{count}xi32>",
            f'%column{n} = "mx.broadcast"(%d{n}) : (i32) -> !column',
            f'"mx.store"(%column{n}, %ds, %at0, %at{n}) : (!column, {array}, index, index) -> ()',
        ]
    counts = zip("abcd", (*dwords, count), strict=True)
    parameters = ", ".join(f"%{name}s: memref<32x{n}xi32>" for name, n in counts)
    return "\n".join(
        [
            "#rows = #mx.blocked<{per_lane=[1, 1], lanes=[32, 1], waves=[1, 1], order=[1, 0]}>",
            "!column = tensor<32x1xi32, #rows>",
            f"func.func @one({parameters}) attributes {{mx.kernel}} {{",
            *lines,
            "return }",
        ]
    )


def execute(entry, a, b, c, *, clamp=False, tied=False, spare=0):
    operands = [packed(entry, name, x, spare) for name, x in zip("ABD", (a, b, c), strict=True)]
    flags = [f"sign{name}" for name, x in (("A", a), ("B", b)) if x.dtype.name.startswith("int")]
    source = lane_kernel(entry, [x.shape[1] for x in operands], flags + ["clamp"] * clamp, tied)
    kernel = mxir.compile(source, target=isa.chip(entry))
    assert f"\t{entry['name']} " in kernel.asm
    result = np.full_like(operands[2], -1)
    mxir.launch(kernel, 1, *operands, result)
    return unpacked(entry, result)


def random_operands(entry, rng, a_dtype, b_dtype):
    """Floats are small integers, so that every format holds them and their sums exactly."""
    shapes = (16, entry["k"]), (entry["k"], 16), (16, 16)
    [c_dtype] = dtypes(entry, "D")
    if c_dtype == "int32":
        a, b, c = map(random, [rng] * 3, shapes, (a_dtype, b_dtype, c_dtype))
        return a, b, c >> 1
    pairs = zip(shapes, (a_dtype, b_dtype, c_dtype), strict=True)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape, dtype in pairs]


@for_entries()
def test_simulated_instruction(entry, rng):
    for a_dtype, b_dtype in itertools.product(dtypes(entry, "A"), dtypes(entry, "B")):
        a, b, c = random_operands(entry, rng, a_dtype, b_dtype)
        d, spares = execute(entry, a, b, c, spare=0x1234)
        np.testing.assert_array_equal(exact(d), exact(a) @ exact(b) + exact(c))
        # The other halves are undefined, so a kernel that counts on them has to fail.
        assert 0x1234 not in spares


@for_entries(lambda entry: "opsel" in entry["variant"])
def test_a_tied_instruction_keeps_the_other_halves(entry, rng):
    a, b, c = random_operands(entry, rng, *dtypes(entry, "A"), *dtypes(entry, "B"))
    d, spares = execute(entry, a, b, c, tied=True, spare=0x1234)
    np.testing.assert_array_equal(exact(d), exact(a) @ exact(b) + exact(c))
    assert spares == {0x1234}


@for_entries(lambda entry: entry["D"]["type"] == "i32")
@pytest.mark.parametrize("clamp", [False, True])
def test_integer_sums_wrap_unless_clamped(entry, clamp, rng):
    a, b, _ = random_operands(entry, rng, dtypes(entry, "A")[0], dtypes(entry, "B")[0])
    low, high = -(2**31), 2**31 - 1
    c = rng.choice(np.array([low, high], "i4"), (16, 16))
    total = exact(a) @ exact(b) + c
    assert total.min() < low and total.max() > high
    d, _ = execute(entry, a, b, c, clamp=clamp)
    np.testing.assert_array_equal(d, total.clip(low, high) if clamp else total.astype("i4"))


@pytest.mark.parametrize(
    ("element", "a", "b", "rdna3_flushes"),
    [
        pytest.param("bf16", 2.0**-130, 2.0**100, True, id="bf16-in-a"),
        pytest.param("bf16", 2.0**100, 2.0**-130, True, id="bf16-in-b"),
        pytest.param("bf16", 2.0**-70, 2.0**-70, True, id="f32-result"),
        pytest.param("bf16", 2.0**-126, 1.0, False, id="smallest-normal"),
        pytest.param("f16", 2.0**-24, 2.0**-24, False, id="f16-inputs"),
    ],
)
def test_subnormals(element, a, b, rdna3_flushes, target):
    entry = isa.entry_named(target, f"v_wmma_f32_16x16x16_{element}")
    x, y = ((np.eye(16) * value).astype(*dtypes(entry, "A")) for value in (a, b))
    d, _ = execute(entry, x, y, np.zeros((16, 16), "f4"))
    expected = 0 if rdna3_flushes and target == "gfx1100" else a * b
    np.testing.assert_array_equal(exact(d), np.eye(16) * expected)
