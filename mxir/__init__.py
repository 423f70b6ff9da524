"""mxir: matrix multiplication for AMD matrix cores, compiled through MLIR.

The names here are the public interface; the manual describes them. Importing them loads no MLIR.
"""

import importlib
from typing import TYPE_CHECKING

from mxir import moved as _moved  # noqa: F401 (it lets old pickles load)
from mxir import ops as _ops  # noqa: F401 (it registers the ops with the compiler)
from mxir.dialects.errors import Error, IRError
from mxir.dialects.support import forking as _forking  # noqa: F401 (it registers fork handlers)
from mxir.exports import hooks as _export_hooks  # noqa: F401 (it lets the runtime open exports)
from mxir.frontends import hooks as _hooks  # noqa: F401 (it connects them to the ops)

if TYPE_CHECKING:
    from mxir.compiler.analysis.report import Report
    from mxir.compiler.driver import compile
    from mxir.compiler.kernel import Kernel
    from mxir.devices.gpu_array import GpuArray
    from mxir.devices.simulator.findings import Finding, SimulationError
    from mxir.devices.simulator.simulator import Simulator
    from mxir.exports.building import export
    from mxir.exports.loading import Export, load
    from mxir.formats.checkpoints.weights import read_weights
    from mxir.formats.gguf import GgufTensor
    from mxir.formats.mx import MxTensor
    from mxir.formats.nbits import NBitsTensor
    from mxir.formats.nf4 import Nf4Tensor
    from mxir.formats.nvfp4 import Nvfp4Tensor
    from mxir.formats.scaled import ScaledTensor
    from mxir.lowering.attention.schedule import AttentionSchedule
    from mxir.lowering.gemm.schedule import Schedule
    from mxir.lowering.pipeline import Pipeline, default_pipeline
    from mxir.ops.attention.plans import AttentionPlan, attention, plan_attention
    from mxir.ops.experts.plans import (
        gated_gemm,
        grouped_gemm,
        moe,
        plan_gated_gemm,
        plan_grouped_gemm,
        plan_moe,
    )
    from mxir.ops.gemm.plans import Plan, gemm, plan
    from mxir.ops.quantize.calls import quantize
    from mxir.runtime.in_use import use_export
    from mxir.runtime.kernels import launch

__all__ = [
    "AttentionPlan",
    "AttentionSchedule",
    "Error",
    "Export",
    "Finding",
    "GgufTensor",
    "GpuArray",
    "IRError",
    "Kernel",
    "MxTensor",
    "NBitsTensor",
    "Nf4Tensor",
    "Nvfp4Tensor",
    "Pipeline",
    "Plan",
    "Report",
    "ScaledTensor",
    "Schedule",
    "SimulationError",
    "Simulator",
    "attention",
    "compile",
    "default_pipeline",
    "export",
    "gated_gemm",
    "gemm",
    "grouped_gemm",
    "launch",
    "load",
    "moe",
    "plan",
    "plan_attention",
    "plan_gated_gemm",
    "plan_grouped_gemm",
    "plan_moe",
    "quantize",
    "read_weights",
    "use_export",
]

# Names load on first use, so that a command does not wait for what it never calls.
_HOMES = {
    "compiler.driver": ("compile",),
    "compiler.kernel": ("Kernel",),
    "compiler.analysis.report": ("Report",),
    "devices.gpu_array": ("GpuArray",),
    "devices.simulator.findings": ("Finding", "SimulationError"),
    "devices.simulator.simulator": ("Simulator",),
    "runtime.in_use": ("use_export",),
    "runtime.kernels": ("launch",),
    "exports.building": ("export",),
    "exports.loading": ("Export", "load"),
    "formats.checkpoints.weights": ("read_weights",),
    "formats.gguf": ("GgufTensor",),
    "formats.mx": ("MxTensor",),
    "formats.nbits": ("NBitsTensor",),
    "formats.nf4": ("Nf4Tensor",),
    "formats.nvfp4": ("Nvfp4Tensor",),
    "ops.quantize.calls": ("quantize",),
    "formats.scaled": ("ScaledTensor",),
    "ops.experts.plans": (
        *("gated_gemm", "grouped_gemm", "moe"),
        *("plan_gated_gemm", "plan_grouped_gemm", "plan_moe"),
    ),
    "ops.gemm.plans": ("Plan", "gemm", "plan"),
    "ops.attention.plans": ("AttentionPlan", "attention", "plan_attention"),
    "lowering.attention.schedule": ("AttentionSchedule",),
    "lowering.pipeline": ("Pipeline", "default_pipeline"),
    "lowering.gemm.schedule": ("Schedule",),
}


def __getattr__(name: str) -> object:
    if name in ("hipdnn", "onnx", "rocblas", "tile", "torch", "transformers", "triton"):
        return importlib.import_module(f"mxir.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"mxir.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'mxir' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
