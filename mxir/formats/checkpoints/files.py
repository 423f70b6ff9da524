"""Tensors that lie in a mapped file, and the names of a file's shards."""

from __future__ import annotations

import importlib
import json
import math
import mmap
import re
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.packing import Array

MAX_JSON_BYTES = 100_000_000  # as for the header of a safetensors file

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5,6})")


@dataclass(frozen=True)
class Stored:
    """One tensor of a file."""

    memory: mmap.mmap
    offset: int
    type: str  # NumPy's name for it, or else the file's
    shape: tuple[int, ...]

    def read(self) -> Array:
        """A read-only view. Its pages leave the process when the last view of it is gone."""
        try:
            dtype = np.dtype(self.type)
        except TypeError:
            raise Error(f"its type {self.type} is not supported") from None
        array = np.frombuffer(self.memory, dtype, math.prod(self.shape), self.offset)
        if array.size:
            spare = self.offset % mmap.PAGESIZE
            pages = self.offset - spare, array.nbytes + spare
            weakref.finalize(array, self.memory.madvise, mmap.MADV_DONTNEED, *pages)
        return np.require(array.reshape(self.shape), requirements="A")


def mapped(path: Path) -> mmap.mmap:
    try:
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise Error(f"{path} is empty") from None
    if memory[:23] == b"version https://git-lfs":
        raise Error(f"{path} is only a pointer of Git LFS; run git lfs pull")
    return memory


def require_whole(path: Path, size: int, ends: dict[str, int]) -> None:
    """`ends` has the offset at which each tensor of the file ends."""
    if cut := {name: end for name, end in ends.items() if end > size}:
        first = min(cut, key=cut.__getitem__)
        others = f" and {len(cut) - 1} more" if len(cut) > 1 else ""
        raise Error(
            f"{path} is truncated: it has {size:,} of {max(cut.values()):,} bytes, and lacks data "
            f"of the tensor {first}{others}"
        )


def shard_name(path: Path) -> tuple[str, int] | None:
    """For `model-00002-of-00003.gguf`, "model" and 3."""
    match = _SHARD.fullmatch(path.stem)
    return (match[1], int(match[3])) if match else None


def shards_of(path: Path) -> list[Path]:
    """All the files that the name of this one promises."""
    if not (match := _SHARD.fullmatch(path.stem)):
        return [path]
    stem, _, count = match.groups()
    first = 0 if path.with_stem(f"{stem}-00000-of-{count}").exists() else 1
    # gpt-oss numbers its three shards from 00000 to 00002, and says "of-00002".
    has_last = first or path.with_stem(f"{stem}-{int(count):05}-of-{count}").exists()
    numbers = range(first, int(count) + bool(has_last))
    return [path.with_stem(f"{stem}-{number:05}-of-{count}") for number in numbers] or [path]


def read_json(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_JSON_BYTES + 1)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_JSON_BYTES:
        raise Error(f"{path} is longer than the limit of {MAX_JSON_BYTES:,} bytes")
    return json_object(text, str(path))


def json_object(text: bytes, name: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise Error(f"{name} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise Error(f"{name} must hold a JSON object")
    return document


def optional_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Error(
            f"reading this needs the extra mxir[checkpoints]; add it with: pip install {error.name}"
        ) from None
