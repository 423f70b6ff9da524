"""Lets the runtime open an export. The loader is imported when that first happens."""

from __future__ import annotations

import os

from mxir.runtime import hooks


def _open_export(folder: str | os.PathLike[str]) -> object:
    from mxir.exports.loading import Folder

    return Folder(folder)


hooks.open_export = _open_export
