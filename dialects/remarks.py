"""How a pass says that it could not honour a request.

A remark stays on its function, as a note for the kernel's report. MLIR's bindings can emit errors
only, so `mxir-opt` gets remarks by listening here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import attribute_of
from mxir.dialects.errors import Diagnostic
from mxir.dialects.signature import NOTES
from mxir.dialects.support.bindings import position_of

Listener = Callable[[Diagnostic], None]

_LISTENERS: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def remark(op: ir.Operation, message: str) -> None:
    diagnostic = Diagnostic(f"'{op.name}' op {message}", position_of(op.location), "remark")
    function = op
    while function.name != "func.func" and function.parent is not None:
        function = function.parent
    if str(diagnostic) in (notes := attribute_of(function, NOTES, ())):  # of a copy of the op
        return
    ops.set_attribute(function, NOTES, [*notes, str(diagnostic)])
    for listener in _LISTENERS.get():
        listener(diagnostic)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _LISTENERS.set((*_LISTENERS.get(), listener))
    try:
        yield
    finally:
        _LISTENERS.reset(token)
