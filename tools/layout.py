"""Show which lane and register hold each element, or which bank of LDS.

examples:
  mxir layout --target gfx1100
  mxir layout v_wmma_f32_16x16x16_f16 --operand A --target gfx1100
  mxir layout v_mfma_scale_f32_16x16x128_f8f6f4 --type f4E2M1FN --operand SA --target gfx950
  mxir layout '#mx.wmma<{version = 2, waves = [2, 2]}>' --shape 32x32 -o result.svg
  mxir layout 'memref<16x32xf16, #mx.shared<{order = [1, 0], padding = [[32, 8]]}>>'
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
from pathlib import Path

from mxir.dialects.elements import element_named
from mxir.dialects.errors import Error, IRError
from mxir.dialects.hardware.instructions import SCALED_FORMATS, Instruction, instructions_of
from mxir.dialects.hardware.targets import TARGETS, Target, target_named
from mxir.dialects.layouts.encodings import Distributed, Shared
from mxir.dialects.types import LdsType, TileType
from mxir.tools import pictures
from mxir.tools.console import add_target_option, output_file
from mxir.tools.drawing import as_svg, as_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subject",
        nargs="?",
        metavar="INSTRUCTION | ENCODING | TYPE",
        help="without it, list the target's instructions",
    )
    add(
        "--operand",
        type=str.upper,
        choices=[*"ABCD", "SA", "SB"],
        help="of an instruction; SA and SB are the scales (default: all)",
    )
    add("--opsel", type=int, choices=(0, 1), help="the half that holds RDNA3's 16-bit results")
    add("--shape", type=_shape, help="of an encoding's tile, such as 32x16")
    add(
        "--type",
        "--dtype",
        help="of the elements of an encoding's tile (default: f16), "
        "or of a scaled instruction's A and B (default: f8E4M3FN)",
    )
    add_target_option(parser)
    add("-o", "--output", metavar="FILE.svg", help="write SVG instead of a table")


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,20}(x[0-9]{1,20})*", text):
        raise argparse.ArgumentTypeError(f"cannot read '{text}'; write it as in 32x16")
    return tuple(map(int, text.split("x")))


def run(arguments: argparse.Namespace) -> int:
    target = target_named(arguments.target)
    if arguments.subject is None:
        _refuse(arguments, "the list of instructions", "operand opsel shape type output")
        print(_listing(target))
        return 0
    if Path(arguments.output or "").suffix.lower() not in ("", ".svg"):
        arguments.usage_error("-o writes SVG; name a file that ends in .svg")

    is_mnemonic = re.fullmatch(r"[\w.]*", arguments.subject)
    picture = (_instruction_picture if is_mnemonic else _encoding_picture)(arguments, target)
    if arguments.output:
        with output_file(arguments.output) as file:
            file.write(as_svg(picture).encode())
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        print(as_table(picture, width))
    return 0


def _refuse(arguments: argparse.Namespace, subject: str, options: str) -> None:
    for option in options.split():
        if getattr(arguments, option) is not None:
            arguments.usage_error(f"--{option} does not apply to {subject}")


def _listing(target: Target) -> str:
    table = [("instruction", "A", "B", "C and D", "cycles")]
    rows = instructions_of(target.generation)
    for row in sorted(rows, key=lambda row: (row.shape[0], -row.a_types[0].bits)):
        a, b = (", ".join(map(str, types)) for types in (row.a_types, row.b_types))
        table.append((row.mnemonic, a, b, str(row.accumulator), str(row.cycles)))
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
    return "\n".join(
        "".join(map(str.ljust, line[:-1], widths)) + line[-1].rjust(6) for line in table
    )


def _instruction_picture(arguments: argparse.Namespace, target: Target) -> pictures.Picture:
    rows = _rows_named(arguments.subject.lower(), target)
    _refuse(arguments, "an instruction", "shape" if rows[0].scales else "shape type")
    instruction = rows[0] if len(rows) == 1 else _row_for(rows, arguments.type or "f8E4M3FN")
    if arguments.opsel and not instruction.uses_half_registers:
        raise Error(f"{instruction.mnemonic} fills whole registers on {target.name}; drop --opsel")
    if arguments.operand in ("SA", "SB") and not instruction.scales:
        raise Error(f"{instruction.mnemonic} takes no scales")
    operands = ["A", "B", "D", *["SA", "SB"] * bool(instruction.scales)]
    chosen = [arguments.operand] if arguments.operand else operands
    return pictures.of_instruction(instruction, chosen, arguments.opsel or 0, target)


def _rows_named(mnemonic: str, target: Target) -> list[Instruction]:
    def rows_on(chip: Target) -> list[Instruction]:
        return [row for row in instructions_of(chip.generation) if row.mnemonic == mnemonic]

    if rows := rows_on(target):
        return rows
    chips = [chip.name for chip in TARGETS.values() if rows_on(chip)]
    hint = f"it is on {', '.join(chips)}" if chips else "name none to see the list"
    raise Error(f"{target.name} has no instruction '{mnemonic}'; {hint}")


def _row_for(rows: list[Instruction], type_name: str) -> Instruction:
    """A scaled instruction has a row for each pair of widths."""
    element = element_named(type_name)
    for row in rows:
        if element in row.a_types and element in row.b_types:
            return row
    raise Error(f"{rows[0].mnemonic} takes {', '.join(map(str, SCALED_FORMATS))}, not {element}")


def _encoding_picture(arguments: argparse.Namespace, target: Target) -> pictures.Picture:
    _refuse(arguments, "an encoding", "operand opsel")
    subject = _parsed(arguments.subject)
    if isinstance(subject, TileType | LdsType):
        _refuse(arguments, "a whole type", "shape type")
    elif arguments.shape is None:
        arguments.usage_error("an encoding needs the shape of its tile, as in --shape 32x16")
    element = element_named("f16" if arguments.type is None else arguments.type)
    if isinstance(subject, Shared):
        subject = LdsType(arguments.shape, element, subject)
    elif isinstance(subject, Distributed):
        subject = TileType(arguments.shape, element, subject)
    if isinstance(subject, LdsType):
        return pictures.of_buffer(subject, target)
    return pictures.of_tile(subject, target)


def _parsed(text: str) -> TileType | LdsType | Distributed | Shared:
    from mlir import ir

    from mxir.dialects.attributes import attribute_of, lds_type, tile_type
    from mxir.dialects.support.bindings import mlir_context
    from mxir.dialects.support.text import parse

    if not text.isascii():
        raise Error("cannot read the layout: it holds characters other than ASCII")
    with mlir_context():
        try:
            # MLIR takes a type for an attribute too.
            module = parse(f"module attributes {{mx.subject = [{text}\n]}} {{}}")
            match attribute_of(module.operation, "mx.subject"):
                case [ir.MemRefType() as type_]:
                    return lds_type(type_)
                case [ir.Type() as type_]:
                    if (tile := tile_type(type_)).encoding is None:
                        raise Error(f"needs a tensor with an encoding, not {tile}")
                    return tile
                case [encoding] if isinstance(encoding, Distributed | Shared):
                    return encoding
        except IRError as error:
            raise Error(f"cannot read the layout: {error.diagnostics[0].message}") from None
        except Error as error:
            raise Error(f"the layout {error}") from None
    raise Error(
        "the layout must be one #mx.blocked, #mx.wmma, #mx.mfma, #mx.mma, "
        "#mx.dot_operand, #mx.linear or #mx.shared"
    )
