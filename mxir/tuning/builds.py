"""A kernel that is yet to be compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.lowering.pipeline import Pipeline, default_pipeline

Build = Callable[[], Kernel]
"""It compiles one kernel, and is pickled on its way to a worker."""


@dataclass(frozen=True)
class BuildOf:
    """The `Build` of an op's spec. Equal specs give equal builds."""

    compile_spec: Callable[[Any, Pipeline], Kernel]
    spec: Hashable

    def __call__(self) -> Kernel:
        return self.compile_spec(self.spec, default_pipeline())
