"""Where mxir keeps a user's files by default."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Literal


def user_folder(kind: Literal["cache", "config"]) -> Path | None:
    """`None` if the user has no home or may not enter it, as in many containers."""
    try:
        import platformdirs
    except ImportError:  # an install that only runs exports keeps no files
        return None
    try:
        folder = getattr(platformdirs, f"user_{kind}_path")("mxir", appauthor=False)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            folder.stat()
    except (RuntimeError, PermissionError):
        return None
    return folder if folder.is_absolute() else None
