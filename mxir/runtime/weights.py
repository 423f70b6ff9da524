"""A quantised tensor as one operand of a hand-written kernel.

It stands for several parameters: an array for each of its parts, and K. Their names hold all that
their types do not show, as in `w.int4_128.scales`, so that a launch can refuse another format.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mxir.dialects.errors import Error
from mxir.formats.quantised import Quantised, operand_parts


def is_ragged(tensor: Quantised) -> bool:
    """Whether its last block has room for codes past K."""
    return tensor._k % (tensor._format.block or 1) != 0


def arguments_of(tensor: Quantised) -> dict[str, Any]:
    """By the ends of their parameters' names."""
    format_, parts = operand_parts("b" if tensor._is_transposed else "a", tensor)
    rows = f"{format_.block_rows}x" if format_.block_rows > 1 else ""
    words = [format_.name, f"{rows}{format_.block}", format_.order.label]
    words += ["ragged"] * is_ragged(tensor) + ["transposed"] * tensor._is_transposed
    kind = "_".join(filter(None, words))
    return {f"{kind}.{part}": x for part, x in (*parts.items(), ("k", tensor._k))}


def with_parts(names: Sequence[str], operands: Sequence[object]) -> list[object]:
    """The operands for the parameters with these names, with each quantised tensor taken apart."""
    arguments: list[object] = []
    for operand in operands:
        if not isinstance(operand, Quantised):
            arguments.append(operand)
            continue
        given = arguments_of(operand)
        wanted = names[len(arguments) :][: len(given)]
        if [name.partition(".")[2] for name in wanted] != list(given):
            raise Error(
                f"the kernel takes {', '.join(wanted) or 'no more'} there, "
                f"but the {type(operand).__name__} has {', '.join(given)}"
            )
        arguments += given.values()
    return arguments
