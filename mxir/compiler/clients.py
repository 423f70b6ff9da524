"""How the compiler reaches an op without importing it.

A generated kernel states its schedule as the attribute `mx.MNEMONIC`. An op registers that mnemonic
with the name of a module that implements `Client`, and the module loads when such a kernel is met.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from mlir import ir

    from mxir.compiler.analysis.demand import OpDemand, Usage
    from mxir.dialects.hardware.targets import Target
    from mxir.dialects.signature import Signature

Schedule = Any
"""An op's own class. The compiler uses only its `mnemonic`, `fields()` and `summary()`."""


class Client(Protocol):
    def schedule_from(self, fields: Mapping[str, Any]) -> Schedule: ...

    def specialise(self, function: ir.Operation, target: Target) -> None:
        """Give a function that was converted from linalg its promises and its schedule."""

    def demand_of(self, schedule: Schedule, signature: Signature, usage: Usage) -> OpDemand | None:
        """`None` if the op has no roofline model of this kernel."""


_MODULES: dict[str, str] = {}


def register(mnemonic: str, module: str) -> None:
    _MODULES[mnemonic] = module


def mnemonics() -> list[str]:
    return list(_MODULES)


def client_for(mnemonic: str) -> Client:
    return cast("Client", importlib.import_module(_MODULES[mnemonic]))
