"""Compiling many kernels at once. They reach the caller through the cache on disk."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from mxir.compiler.analysis.report import Report
from mxir.dialects.errors import Error
from mxir.tuning.builds import Build

Compiler = Callable[[Iterable[Build]], Iterable[Report | None]]
"""It gives `None` for a kernel whose schedule the passes refuse."""


@contextlib.contextmanager
def compiler(jobs: int) -> Iterator[Compiler]:
    if jobs == 1:
        yield lambda builds: map(_report_on, builds)
        return
    # Not `fork`: neither MLIR's context nor a GPU's runtime survives it.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_the_parent)

    def in_parallel(builds: Iterable[Build]) -> Iterable[Report | None]:
        # Workers start here and inherit the mask, so an interrupt reaches this process alone.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return pool.map(_report_on, builds)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    try:
        yield in_parallel
    except BrokenProcessPool:
        raise Error("a compiling process was killed; try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _report_on(build: Build) -> Report | None:
    try:
        return build().report
    except Error:
        return None


def _follow_the_parent() -> None:
    """If it is killed, no worker stays behind."""

    def end_with_it() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_it, daemon=True).start()
