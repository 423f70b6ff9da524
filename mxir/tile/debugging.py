"""Printing and assertions. They run in the simulator, and a GPU's code leaves them out."""

from __future__ import annotations

from mxir.dialects.expr import create
from mxir.tile.locations import located
from mxir.tile.values import Value, flag


@located
def print(*items: object) -> None:
    """Each value gets a line, with the text before it as its label."""
    words: list[str] = []
    for item in items:
        if isinstance(item, Value):
            create("mx.print", [item.value], label=" ".join(words))
            words = []
        else:
            words.append(str(item))
    if words or not items:
        create("mx.print", label=" ".join(words))


@located
def assert_(condition: Value, message: str = "") -> None:
    """A tile must hold in every element."""
    value = flag(condition)
    create("mx.assert" if value.shape else "cf.assert", [value.value], msg=str(message))
