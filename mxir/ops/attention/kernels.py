"""Compiling each kernel of attention once."""

from __future__ import annotations

import functools
from typing import Any

from mxir.compiler.cache import cached_kernel
from mxir.compiler.driver import compile_kernel
from mxir.compiler.kernel import Kernel
from mxir.compiler.toolchain import Toolchain, find_toolchain
from mxir.lowering.pipeline import Pipeline
from mxir.ops.attention.specs import AttentionSpec, CombineSpec, as_compiled

Spec = AttentionSpec | CombineSpec


def spec_text(spec: Spec) -> str:
    # These load MLIR, which a cache hit does without.
    from mxir.ops.attention.combine import combine_source
    from mxir.ops.attention.forward import attention_source

    return (combine_source(spec) if isinstance(spec, CombineSpec) else attention_source(spec)).mlir


def compile_spec(spec: Spec, pipeline: Pipeline) -> Kernel:
    if not pipeline.is_builtin:  # nothing says what a user's pass will do next time
        return _compile(spec, pipeline)
    return _compile_once(as_compiled(spec), pipeline, find_toolchain())


@functools.lru_cache(maxsize=256)
def _compile_once(spec: Spec, pipeline: Pipeline, toolchain: Toolchain) -> Kernel:
    return cached_kernel(repr((spec, pipeline)), toolchain, lambda: _compile(spec, pipeline))


def _compile(spec: Spec, pipeline: Pipeline) -> Kernel:
    options: dict[str, Any] = {"target": spec.target.name, "waves": spec.waves, "notes": spec.notes}
    return compile_kernel(spec_text(spec), pipeline=pipeline, filename="attention.mlir", **options)
