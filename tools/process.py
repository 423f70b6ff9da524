"""What surrounds a command: its standard streams, Ctrl-C, and its exit status.

Inside `exit_status`, all text that is printed is escaped, so no command has to remember to.
Ctrl-C gives a traceback until then, so this module imports little.
"""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TextIO

from mxir.dialects.errors import Error, escaped

INTERRUPTED = 128 + signal.SIGINT


class StandardOutputError(Exception):
    """Neither an `Error` nor an `OSError`, which commands and argparse catch to carry on."""


def exit_status(program: str, run: Callable[[], int]) -> int:
    """The status of `run`, or 1 after one message for whatever it refused."""
    try:
        with _interruptible(), _standard_streams():
            return _reported(program, run)
    except KeyboardInterrupt:
        return INTERRUPTED


def _reported(program: str, run: Callable[[], int]) -> int:
    try:
        try:
            return run()
        finally:
            sys.stdout.flush()
    except Error as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name != "mlir":
            raise
        message = "this needs MLIR's Python bindings; install mxir with its dependencies"
    except MemoryError:
        message = "out of memory"
    except StandardOutputError as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return 1  # the reader has seen enough
        message = f"cannot write to standard output: {error}"
    print(f"{program}: error: {message}", file=sys.stderr)
    return 1


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    is_pythons_own = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_pythons_own or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """An extension module that is loading would turn the exception into an error, or abort."""
    while frame:
        if frame.f_globals.get("__name__") == "importlib._bootstrap":
            os._exit(INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


@contextlib.contextmanager
def _standard_streams() -> Iterator[None]:
    # Python has `None` for a closed stream. On this stand-in, writing fails as it would have.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))
    with (
        contextlib.redirect_stdout(_EscapingStream(sys.stdout, is_essential=True)),
        contextlib.redirect_stderr(_EscapingStream(sys.stderr, is_essential=False)),
    ):
        yield


class _EscapingStream:
    """Stands in for a standard stream. What is written to its `buffer` passes unchanged."""

    def __init__(self, stream: TextIO, is_essential: bool) -> None:
        self._stream, self._is_essential = stream, is_essential

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with failures_of(self._stream, self._is_essential):
            self._stream.write(escaped(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with failures_of(self._stream, self._is_essential):
            self._stream.flush()


@contextlib.contextmanager
def failures_of(stream: TextIO, is_essential: bool = True) -> Iterator[None]:
    """Around writing to a standard stream. Only the loss of an essential one ends the command."""
    try:
        yield
    except OSError as error:
        with contextlib.suppress(io.UnsupportedOperation), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())  # Python flushes it again as it exits
        if is_essential:
            raise StandardOutputError(error.strerror) from error
