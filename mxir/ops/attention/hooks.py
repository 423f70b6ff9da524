"""Where front ends take part in attention. frontends/hooks.py sets this when mxir is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

record: Callable[..., Any]
"""Makes a call of `mxir.attention` that PyTorch's compiler or its autograd must see."""
