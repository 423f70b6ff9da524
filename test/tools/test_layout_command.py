"""`mxir layout`, read back from what it prints and draws."""

import re
import shlex
import sys
from xml.etree import ElementTree

import isa
import pytest
from support import ROOT

from mxir.tools.cli import main

WMMA = "#mx.wmma<{version = 2, waves = [1, 1]}>"
MNEMONIC = "v_wmma_f32_16x16x16_f16"
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def layout(capsys):
    """What a run that has to succeed prints."""

    def run(*arguments):
        assert main(["layout", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run


def cells(table):
    """The text at each row and column of a table of one panel, in any number of bands."""
    found = {}
    for words in map(str.split, table.splitlines()):
        if words and all(map(str.isdigit, words)):
            columns = list(map(int, words))
        elif words and words[0].isdigit():
            row = int(words[0])
            found |= {(row, c): text for c, text in zip(columns, words[1:], strict=True)}
    return found


def drawn_slots(layout, entry, operand, bits, expected):
    options = ["--target", isa.chip(entry), "--operand", operand, "--opsel", isa.opsel(entry)]
    options += ["--type", isa.dtypes(entry, "A")[0]] * isa.is_scaled(entry)
    shown = [[None] * len(slots) for slots in expected]
    for place, text in cells(layout(entry["name"], *options)).items():
        lanes, register, part = re.fullmatch(r"L([\d,]+):v(\d+)(.*)", text).groups()
        number = int(part[-1] == "i" if bits == 16 else re.sub(r"\D", "", part) or 0)
        bit = 32 * int(register) + {4: 4, 6: 1, 8: 8, 16: 16}.get(bits, 0) * number
        for lane in lanes.split(","):
            shown[int(lane)][bit // bits] = list(place)
    return shown


@pytest.mark.parametrize("entry", isa.ENTRIES, ids=isa.label)
def test_an_instructions_table_is_amds(entry, layout):
    for operand in "ABCD":
        name = operand.replace("C", "D")
        expected = isa.table(entry, name)
        assert drawn_slots(layout, entry, operand, entry[name]["bits"], expected) == expected


@pytest.mark.parametrize("entry", list(filter(isa.is_scaled, isa.ENTRIES))[::5], ids=isa.label)
@pytest.mark.parametrize("operand", "AB")
def test_the_scales_are_drawn_where_selector_0_reads_them(entry, operand, layout):
    expected = isa.scale_table(entry, operand, 0)
    shown = drawn_slots(layout, entry, f"S{operand}", 8, expected)
    read = [
        (x, y)
        for pair in zip(shown, expected, strict=True)
        for x, y in zip(*pair, strict=True)
        if y
    ]
    assert len(read) == entry["m"] * entry["k"] // 32
    assert all(x[:: 1 if operand == "A" else -1] == y for x, y in read)


def test_the_list_names_the_targets_instructions(target, layout):
    listed = set(re.findall(r"v_\w+", layout("--target", target)))
    assert sorted(listed) == sorted({e["name"] for e in isa.ENTRIES if target in e["targets"]})


def test_a_blocked_encoding(layout):
    encoding = "#mx.blocked<{per_lane = [1, 2], lanes = [4, 8], waves = [2, 1], order = [1, 0]}>"
    table = layout(encoding, "--shape", "16x16", "--type", "i8")
    assert cells(table) == {
        (m, n): f"W{m // 4 % 2}:L{m % 4 * 8 + n // 2}:R{m // 8 * 2 + n % 2}"
        for m in range(16)
        for n in range(16)
    }
    assert "Copies" not in table
    assert layout(f"tensor<16x16xi8, {encoding}>") == table


def test_many_copies_are_abbreviated_in_cells_and_listed_above(layout):
    table = layout("#mx.wmma<{version = 1, waves = [4, 2]}>", "--shape", "2x4")
    assert cells(table)[1, 3] == "W0-7:L19,23..31:R0"
    assert "lanes 0, 4, 8, 12 hold the same" in table
    assert "waves 0, 1, 2, 3, 4, 5, 6, 7 hold the same" in table


def test_a_vector_is_one_row(layout):
    encoding = "#mx.blocked<{per_lane = [2], lanes = [32], waves = [1], order = [0]}>"
    table = layout(f"tensor<64xf32, {encoding}>")
    assert cells(table) == {(0, n): f"L{n // 2}:R{n % 2}" for n in range(64)}


@pytest.mark.parametrize(
    ("element", "fields", "offset"),
    [
        ("f16", "order = [1, 0]", lambda m, n: 2 * (32 * m + n)),
        ("f32", "order = [0, 1]", lambda m, n: 4 * (8 * n + m)),
        ("i4", "order = [1, 0], padding = [[32, 8]]", lambda m, n: (40 * m + n) // 2),
        ("f16", "order = [1, 0], swizzle = [0, 8, 16]", lambda m, n: 2 * (32 * m + n ^ m // 2 * 8)),
    ],
)
def test_banks(element, fields, offset, layout):
    table = layout(f"memref<8x32x{element}, #mx.shared<{{{fields}}}>>")
    offsets = {(m, n): offset(m, n) for m in range(8) for n in range(32)}
    assert cells(table) == {place: f"B{at // 4 % 32}:@{at}" for place, at in offsets.items()}


def test_a_wide_element_takes_two_banks(layout):
    table = layout("#mx.shared<{order = [0]}>", "--shape", 32, "--type", "f64")
    assert cells(table)[0, 17] == "B2,3:@136"


def test_a_terminal_gets_bands_that_fit(layout, monkeypatch):
    whole = layout(MNEMONIC, "--operand", "A")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    banded = layout(MNEMONIC, "--operand", "A")
    assert max(map(len, banded.splitlines())) <= 80 < max(map(len, whole.splitlines()))
    assert cells(banded) == cells(whole)


def test_the_svg_has_each_cell_of_the_table_in_its_place(layout):
    subject = "tensor<16x32xf32, #mx.wmma<{version = 1, waves = [2, 2]}>>"
    svg = ElementTree.fromstring(layout(subject, "-o", "-"))
    assert svg.findtext(f"{SVG}title") == layout(subject).splitlines()[0]

    def box(element):
        return [int(element.get(name, 0)) for name in ("x", "y", "width", "height")]

    boxes = [box(rect) for rect in svg.findall(f"{SVG}rect[@x]")]
    texts = [(*box(text)[:2], text.text) for text in svg.iter(f"{SVG}text")]
    lefts, tops = (sorted({corner[axis] for corner in boxes}) for axis in (0, 1))
    drawn = {}
    for left, top, width, height in boxes:
        inside = (text for x, y, text in texts if 0 < x - left < width and 0 < y - top < height)
        drawn[tops.index(top), lefts.index(left)] = ":".join(inside)
        assert left + width < box(svg)[2] and top + height < box(svg)[3]
    assert drawn == cells(layout(subject))


def test_the_manuals_commands_run_and_its_picture_is_current(layout, tmp_path, monkeypatch):
    manual = (ROOT / "docs/layouts.md").read_text().replace("\\\n", "")
    monkeypatch.chdir(tmp_path)
    for command, shown in re.findall(r"^\$ mxir layout(.*)\n((?:[^$`\n].*\n|\n)*)", manual, re.M):
        printed = layout(*shlex.split(command))
        assert printed.startswith(shown)
    [picture] = re.findall(r"!\[.*\]\((.+)\)", manual)
    assert (tmp_path / picture).read_text() == (ROOT / "docs" / picture).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["v_wmma"], "gfx1201 has no instruction 'v_wmma'"),
        (["--target", "gfx90a"], "unknown target 'gfx90a'"),
        ([MNEMONIC, "--opsel", "1", "--target", "gfx1100"], "fills whole registers"),
        ([MNEMONIC, "-o", "absent/a.svg"], "cannot write absent/a.svg"),
        ([WMMA, "--shape", "256x128"], "has 32768 elements, and a picture at most 16384"),
        (["memref<1048576x1048576xf16, #mx.shared<{order = [1, 0]}>>"], "a picture at most"),
        ([WMMA, "--shape", "16x24"], "must hold powers of two"),
        ([WMMA, "--shape", "16"], "a tile of rank 1 has an encoding of rank 2"),
        ([WMMA, "--shape", "16x16", "--type", "f17"], "unknown element type f17"),
        ([WMMA.replace("1, 1", "1024, 1024"), "--shape", "16x16"], "1048576 waves of 32 lanes"),
        (
            ["tensor<8xi8, #mx.blocked<{per_lane = [1], lanes = [8], waves = [1], order = [0]}>>"],
            "of 8 lanes",
        ),
        ([WMMA.replace("2", "7"), "--shape", "16x16"], "version must be 1 (RDNA3) or 2 (RDNA4)"),
        ([WMMA[:-2], "--shape", "16x16"], "cannot read the layout: unbalanced"),
        (["#\udcff"], "characters other than ASCII"),
        (["[" * 50_000], "cannot read the layout: nesting is deeper"),
        (["tensor<16x16xf32>"], "needs a tensor with an encoding"),
        (["memref<16x16xf32>"], "needs a memref in #mx.shared memory"),
        ([f"{WMMA}, {WMMA}", "--shape", "16x16"], "must be one #mx.blocked"),
        (["#mx.global<{}>", "--shape", "16x16"], "must be one #mx.blocked"),
    ],
)
def test_bad_input_gets_one_message(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["layout", *arguments]) == 1
    output, errors = capsys.readouterr()
    [line] = errors.splitlines()
    assert not output and line.startswith("mxir: error: ") and message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([WMMA], "needs the shape of its tile"),
        ([WMMA, "--shape", "16 by 16"], "write it as in 32x16"),
        ([WMMA, "--shape", "16x16", "--operand", "A"], "--operand does not apply to an encoding"),
        ([f"tensor<16x16xf32, {WMMA}>", "--type", "i8"], "--type does not apply to a whole type"),
        ([MNEMONIC, "--shape", "16x16"], "--shape does not apply to an instruction"),
        ([MNEMONIC, "-o", "a.png"], "-o writes SVG"),
        (["-o", "a.svg"], "--output does not apply to the list"),
    ],
)
def test_misuse_is_a_usage_error(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["layout", *arguments])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
