"""The `mxir-opt` command."""

from mxir.tools.opt.command import main

__all__ = ["main"]
