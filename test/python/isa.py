"""The RDNA3 and RDNA4 matrix instructions as AMD describes them; data/layouts.json has the credits.

`table[lane][slot]` is the `[row, column]` that a slot holds, or `None`. Slots count from the lowest
bits of the lane's first VGPR. C is laid out as D.
"""

import json
from pathlib import Path

_DATA = json.loads(Path(__file__).with_name("data").joinpath("layouts.json").read_text())
ENTRIES = _DATA["instructions"]


def table(entry, operand):
    return _DATA["tables"][entry[operand]["table"]]


def chip(entry):
    return entry["targets"][0]


def opsel(entry):
    return entry["variant"].get("opsel", 0)


def label(entry):
    return f"{chip(entry)}-{entry['name']}" + "-high" * opsel(entry)


def entry_named(target, name):
    return next(entry for entry in ENTRIES if target in entry["targets"] and entry["name"] == name)
