"""Connects the front ends to the ops' hooks. Each is loaded when a call first needs it."""

from __future__ import annotations

from typing import Any

from mxir.ops.attention import hooks as attention_hooks
from mxir.ops.experts import hooks as experts_hooks
from mxir.ops.gemm import hooks as gemm_hooks


def _log_gemm(operands: Any, stream: int) -> None:
    from mxir.frontends.blas.logs import log_gemm

    log_gemm(operands, stream)


def _record_gemm(*arguments: Any) -> Any:
    from mxir.frontends.torch import ops

    return ops.gemm(*arguments)


def _record_attention(*arguments: Any) -> Any:
    from mxir.frontends.torch import attention

    return attention.attention(*arguments)


def _record_experts(*arguments: Any) -> Any:
    from mxir.frontends.torch import expert_ops

    return expert_ops.call(*arguments)


attention_hooks.record, experts_hooks.record = _record_attention, _record_experts
gemm_hooks.log, gemm_hooks.record = _log_gemm, _record_gemm
