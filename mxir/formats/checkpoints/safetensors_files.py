"""The tensors of safetensors files.

The package checks each file. It tells no offsets and gives NumPy no fp8, so the arrays are mapped
by the header that it has accepted.
"""

from __future__ import annotations

import contextlib
import mmap
from collections import defaultdict
from pathlib import Path

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import (
    MAX_JSON_BYTES,
    Stored,
    json_object,
    mapped,
    optional_package,
    read_json,
    require_whole,
    shard_name,
    shards_of,
)

INDEX = ".safetensors.index.json"

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def open_safetensors(path: Path) -> dict[str, Stored]:
    """`path` is a file, any one of its shards, or their index."""
    if path.name.endswith(INDEX):
        return _open_indexed(path)
    if (name := shard_name(path)) and (index := path.with_name(name[0] + INDEX)).exists():
        return _open_indexed(index)
    tensors: dict[str, Stored] = {}
    for shard in shards_of(path):
        if not shard.exists():
            raise Error(f"the shard {shard} is missing, and there is no index of its tensors")
        found = _open_file(shard)
        for twice in found.keys() & tensors.keys():
            raise Error(f"the tensor {twice} is in {shard} and in an earlier shard")
        tensors |= found
    return tensors


def _open_indexed(index: Path) -> dict[str, Stored]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise Error(f"{index} needs a weight_map from the names of tensors to those of files")
    names = defaultdict(list)
    for name, file in places.items():
        names[file].append(name)

    tensors: dict[str, Stored] = {}
    for file, wanted in sorted(names.items()):
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise Error(f"{index} puts the tensor {wanted[0]} outside its folder, in {file}")
        shard = index.parent / file
        if not shard.is_file():
            others = f" and {len(wanted) - 1} more" if len(wanted) > 1 else ""
            raise Error(f"the shard {shard} is missing, with the tensor {wanted[0]}{others}")
        found = _open_file(shard)
        for name in wanted:
            if name not in found:
                raise Error(f"{shard} lacks the tensor {name}, which {index.name} puts there")
        tensors |= {name: x for name, x in found.items() if places.get(name, file) == file}
    return tensors


def _open_file(path: Path) -> dict[str, Stored]:
    safetensors, memory = optional_package("safetensors"), mapped(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.offset_keys()
    except safetensors.SafetensorError as error:
        _explain_truncation(path, memory)
        raise Error(f"{path} is no valid safetensors file: {error}") from None
    start = _data_start(memory)
    header = json_object(memory[8:start], f"the header of {path}")
    entries = ((name, header[name]) for name in names)
    return {
        name: Stored(
            memory,
            start + entry["data_offsets"][0],
            _TYPES.get(entry["dtype"], f"{entry['dtype']} (safetensors)"),
            tuple(entry["shape"]),
        )
        for name, entry in entries
    }


def _data_start(memory: mmap.mmap) -> int:
    return 8 + int.from_bytes(memory[:8], "little")


def _explain_truncation(path: Path, memory: mmap.mmap) -> None:
    """The package says only that the header does not cover the file."""
    start, ends = _data_start(memory), {}
    if start > MAX_JSON_BYTES:
        return
    if start > len(memory):
        raise Error(f"{path} is truncated within its header, before any tensor")
    with contextlib.suppress(Error, LookupError, TypeError):
        header = json_object(memory[8:start], "the header")
        header.pop("__metadata__", None)
        ends = {name: start + entry["data_offsets"][1] for name, entry in header.items()}
    require_whole(path, len(memory), ends)
