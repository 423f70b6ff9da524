"""Each op, and each error, gets the line of the user's Python that asked for it."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from mlir import ir

from mxir.dialects.errors import Diagnostic, Error, IRError
from mxir.dialects.support.bindings import position_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_OPS = f"{_PACKAGE}ops{os.sep}"  # mxir's own ops use the builder as anyone does


def _is_in_builder(filename: str) -> bool:
    return filename.startswith(_PACKAGE) and not filename.startswith(_OPS)


def located(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(build)
    def build_there(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if ir.Context.current is None:
            raise Error(f"{build.__name__} works only inside a function under @tile.kernel")
        frame = inspect.currentframe()
        while frame and frame.f_back and _is_in_builder(frame.f_code.co_filename):
            frame = frame.f_back
        assert frame is not None
        location = ir.Location.file(frame.f_code.co_filename, frame.f_lineno, 1)
        with location:
            try:
                return build(*arguments, **keywords)
            except IRError:
                raise
            except Error as error:
                raise IRError([Diagnostic(str(error), position_of(location))]) from None

    return build_there
