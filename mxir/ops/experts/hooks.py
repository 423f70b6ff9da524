"""Where PyTorch takes part in these ops. frontends/hooks.py sets this when mxir is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

record: Callable[..., Any]
"""Makes a call that PyTorch's compiler or its autograd must see."""
