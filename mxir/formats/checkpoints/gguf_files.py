"""The tensors and the metadata of GGUF files."""

from __future__ import annotations

import math
import mmap
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import Stored, mapped, require_whole, shards_of
from mxir.formats.gguf import GgufTensor
from mxir.formats.quantised import Quantised

_PLAIN_TYPES = {
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
_TYPE_NAMES = {x.value: x.name for x in gguf.GGMLQuantizationType}


class _Header(gguf.GGUFReader):
    """The package's reader, less the metadata's arrays and the tensors' data.

    It would keep an object for each token of the vocabulary, and it fails on a truncated or
    unknown tensor without naming it.
    """

    def __init__(self, path: Path, memory: mmap.mmap) -> None:
        self._memory = memory
        super().__init__(path)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        item_type, count = struct.unpack_from("<IQ", self._memory, orig_offs)
        end = orig_offs + 12
        if item_type in self.gguf_scalar_to_np:
            end += count * np.dtype(self.gguf_scalar_to_np[item_type]).itemsize
        elif item_type == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("<Q", self._memory, end)[0]
        else:
            for _ in range(count):
                end += self._get_field_parts(end, item_type)[0] or len(self._memory)
                if end > len(self._memory):
                    break
        return end - orig_offs, [], [], []

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.entries = []
        for field in fields:
            *_, sizes, [type_id], [offset] = field.parts
            name = _TYPE_NAMES.get(int(type_id), f"number {type_id}")
            shape, start = tuple(sizes[::-1].tolist()), int(start_offs) + int(offset)
            stored = Stored(self._memory, start, _PLAIN_TYPES.get(name, name), shape)
            self.entries.append((field.name, stored, gguf.GGML_QUANT_SIZES.get(type_id, (1, 0))))


def open_gguf(path: Path) -> tuple[dict[str, Stored], dict[str, Any]]:
    """The tensors of all its shards, and the metadata that is no array."""
    tensors: dict[str, Stored] = {}
    metadata: dict[str, Any] = {}
    shards = shards_of(path)
    for shard in shards:
        if not shard.exists():
            which = f"those after {next(reversed(tensors))}" if tensors else "the first"
            raise Error(f"the shard {shard} is missing, and with it tensors: {which}")
        metadata = _open_file(shard, tensors) | metadata
    if (count := metadata.get("split.count") or 1) != len(shards):
        raise Error(
            f"{path} is one of {count} shards, whose names must end like -00001-of-{count:05}.gguf"
        )
    if (count := metadata.get("split.tensors.count") or len(tensors)) != len(tensors):
        raise Error(f"the shards of {path} have {len(tensors)} tensors, and should have {count}")
    return tensors, metadata


def _open_file(path: Path, tensors: dict[str, Stored]) -> dict[str, Any]:
    """Adds to `tensors`, and gives the metadata."""
    memory = mapped(path)
    if memory[:4] != b"GGUF":
        raise Error(f"{path} is no GGUF file")
    if memory[4:6] == bytes(2):
        raise Error(f"{path} is big-endian; convert it with gguf-convert-endian")
    try:
        with np.errstate(over="raise"):
            header = _Header(path, memory)
        metadata = {name: x.contents() for name, x in header.fields.items() if x.types}
    except (ArithmeticError, LookupError, RecursionError, ValueError, struct.error) as error:
        raise Error(f"{path} has a truncated or damaged header: {error}") from None

    ends = {}
    for name, stored, (weights, size) in header.entries:
        if name in tensors:
            raise Error(f"{path} has a second tensor {name}")
        if (stored.shape or (1,))[-1] % weights:
            raise Error(
                f"the tensor {name} has the shape {stored.shape}, whose rows are no whole "
                f"{stored.type} blocks of {weights}"
            )
        tensors[name] = stored
        ends[name] = stored.offset + math.prod(stored.shape) // weights * size
    require_whole(path, len(memory), ends)
    return metadata


def is_quantised(stored: Stored) -> bool:
    return stored.type not in _PLAIN_TYPES.values()


def read_blocks(stored: Stored) -> Quantised:
    if stored.type not in gguf.GGMLQuantizationType.__members__:
        raise Error(f"its GGUF type, {stored.type}, is unknown")
    shape = gguf.quant_shape_to_byte_shape(stored.shape, gguf.GGMLQuantizationType[stored.type])
    return GgufTensor(replace(stored, type="uint8", shape=shape).read(), stored.type)
