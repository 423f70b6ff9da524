"""Schedules, passes and pipelines: from `mx.matmul` to the LLVM dialect."""
