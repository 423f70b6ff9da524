"""Which tests `--quick` and `--sampled` keep."""

import re
import zlib
from collections import defaultdict

from chips import RADEON
from support import ROOT

from mxir.dialects.hardware.targets import TARGETS

# Nearly every case in these compiles a kernel, which takes about a second.
_COMPILING_FOLDERS = ("formats", "lowering", "ops", "tile")
_MOST_COSTLY_CASES = 2


def is_quick(item):
    """It is not slow, and its parameters name no third chip."""
    words = re.findall(r"\w+(?:-generic)?", item.name.removeprefix(item.originalname))
    return TARGETS.keys() & set(words) <= set(RADEON) and not item.get_closest_marker("slow")


def sampled(items):
    """The quick ones, and of each test the other cases that add the most new parameter values."""
    kept, by_test = set(filter(is_quick, items)), defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    for cases in by_test.values():
        cases.sort(key=lambda case: zlib.crc32(case.nodeid.encode()))  # so that tests differ
        values = {case: _values_of(case) for case in cases}
        missing = set().union(*values.values())
        missing -= set().union(*(values[case] for case in cases if case in kept))
        is_costly = cases[0].path.relative_to(ROOT / "test").parts[0] in _COMPILING_FOLDERS
        for _ in range(_MOST_COSTLY_CASES if is_costly else len(cases)):
            if not missing:
                break
            kept.add(best := max(cases, key=lambda case: len(values[case] & missing)))
            missing -= values[best]
    return kept


def _values_of(item):
    """Its row of each `parametrize`, and its value of each fixture that has several."""
    given = dict(item.callspec.params) if hasattr(item, "callspec") else {"": None}
    values = set()
    for mark in item.iter_markers("parametrize"):
        names = re.findall(r"\w+", str(mark.args[0]))
        values.add(tuple((name, repr(given.pop(name))) for name in names))
    return values | {(name, repr(value)) for name, value in given.items()}
