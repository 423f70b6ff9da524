"""Where exports take part in the runtime. exports/hooks.py sets this when mxir is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

open_export: Callable[[Any], Any]
"""From the path of a folder to an `in_use.OpenExport`."""
