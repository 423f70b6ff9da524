"""mxir: matrix multiplication for AMD matrix cores, compiled through MLIR.

The names here are the public interface; docs/api.md describes them. Importing them loads no MLIR.
"""

import importlib
from types import ModuleType

from mxir.compiler.kernel import Kernel, compile
from mxir.compiler.report import Report
from mxir.devices.device import launch
from mxir.devices.simulator.findings import Finding, SimulationError
from mxir.devices.simulator.simulator import Simulator
from mxir.dialects.errors import Error, IRError
from mxir.frontends.plans import Plan, gemm, plan
from mxir.lowering.pipeline import Pipeline, default_pipeline
from mxir.lowering.schedule import Schedule

__all__ = [
    "Error",
    "Finding",
    "IRError",
    "Kernel",
    "Pipeline",
    "Plan",
    "Report",
    "Schedule",
    "SimulationError",
    "Simulator",
    "compile",
    "default_pipeline",
    "gemm",
    "launch",
    "plan",
]


def __getattr__(name: str) -> ModuleType:
    """The public submodules load on first use."""
    if name in ("rocblas", "tile"):
        return importlib.import_module(f"mxir.{name}")
    raise AttributeError(f"module 'mxir' has no attribute '{name}'")
