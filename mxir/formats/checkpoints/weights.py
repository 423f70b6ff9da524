"""`mxir.read_weights`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import Stored, optional_package, shard_name
from mxir.formats.checkpoints.layers import FLOATS, Layer, Scheme
from mxir.formats.checkpoints.safetensors_files import INDEX, open_safetensors
from mxir.formats.checkpoints.schemes import find_layers
from mxir.formats.checkpoints.settings import Settings, read_settings
from mxir.formats.quantised import Quantised

_Reader = Callable[[bool], Quantised]
"""Takes whether an outline will do."""


class UnknownTensorError(Error, KeyError):
    def __str__(self) -> str:
        return str(Error(*self.args))  # `KeyError` would quote it


class Weights(Mapping[str, Any]):
    """The tensors of a checkpoint by name. Each is read when it is asked for, and is not kept.

    path:      the file that was opened, or the index of its shards.
    metadata:  config.json, or a GGUF file's metadata but for its arrays.
    quantised: the names of the quantised tensors.
    dtype:     the type of the model's activations.
    """

    def __init__(
        self,
        path: Path,
        entries: dict[str, Stored | _Reader],
        metadata: Mapping[str, Any],
        dtype: str,
    ) -> None:
        self.path, self._entries, self.metadata, self.dtype = path, entries, metadata, dtype
        self.quantised = tuple(name for name, x in entries.items() if not isinstance(x, Stored))

    def __getitem__(self, name: str) -> Any:
        return self._read(name, is_outline=False)

    def outline(self, name: str) -> Any:
        """Has the format and the shapes of `self[name]`, but its codes may be zeros."""
        return self._read(name, is_outline=True)

    def _read(self, name: str, is_outline: bool) -> Any:
        if name not in self._entries:
            raise UnknownTensorError(f"{self.path} has no tensor {name}")
        entry = self._entries[name]
        try:
            return entry.read() if isinstance(entry, Stored) else entry(is_outline)
        except Error as error:
            raise Error(f"cannot read the tensor {name} of {self.path}: {error}") from None

    def bias_of(self, name: str) -> str | None:
        """The name of that weight's bias."""
        bias = name.removesuffix("weight") + "bias" if name.endswith("weight") else f"{name}_bias"
        return bias if bias in self else None

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<{len(self)} tensors of {self.path}, {len(self.quantised)} of them quantised>"


def read_weights(path: str | os.PathLike[str]) -> Weights:
    """Map a GGUF or safetensors file, with all its shards, or the one in a model's folder.

    docs/checkpoints.md has the formats.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of a file or a folder, found {type(path).__name__}")
    try:
        return _open(Path(path))
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}") from None


def _open(path: Path) -> Weights:
    if path.is_dir():
        path = _checkpoint_in(path)
    path.stat()
    if path.suffix.lower() == ".gguf":
        return _gguf_weights(path)
    if path.name.lower().endswith((".safetensors", INDEX)):
        return _safetensors_weights(path)
    raise Error(f"{path} is no folder, and its name ends in neither .gguf nor .safetensors")


def _checkpoint_in(folder: Path) -> Path:
    for name in ("model.safetensors", f"model{INDEX}"):  # as transformers chooses
        if (folder / name).exists():
            return folder / name
    files = sorted(x for x in folder.iterdir() if not x.name.startswith("."))
    for ending in (INDEX, ".safetensors", ".gguf"):
        sets = {shard_name(x) or x: x for x in files[::-1] if x.name.lower().endswith(ending)}
        if len(sets) > 1:
            names = ", ".join(sorted(x.name for x in sets.values()))
            raise Error(f"{folder} has several checkpoints; name one of {names}")
        for path in sets.values():
            return path
    raise Error(f"{folder} has no .safetensors or .gguf file")


def _gguf_weights(path: Path) -> Weights:
    optional_package("gguf")
    from mxir.formats.checkpoints.gguf_files import is_quantised, open_gguf, read_blocks

    def reader(stored: Stored) -> _Reader:
        return lambda is_outline: read_blocks(stored)

    tensors, metadata = open_gguf(path)
    entries = {name: reader(x) if is_quantised(x) else x for name, x in tensors.items()}
    # Gemma's activations overflow f16.
    needs_range = str(metadata.get("general.architecture")).startswith("gemma")
    return Weights(path, entries, metadata, "bfloat16" if needs_range else "float16")


def _safetensors_weights(path: Path) -> Weights:
    tensors = open_safetensors(path)
    model, settings = read_settings(path.parent)

    def read(scheme: Scheme, layer: Layer, is_outline: bool) -> Quantised:
        return scheme.read(replace(layer, is_outline=is_outline), settings)

    entries: dict[str, Stored | _Reader] = {}
    layers = find_layers(tensors, settings)
    owners = {x.name_of(part): name for name, (_, x) in layers.items() for part in x.parts}
    for name, stored in tensors.items():
        owner = owners.get(name)
        entries[owner or name] = partial(read, *layers[owner]) if owner else stored
    return Weights(path, entries, model.fields, _activation_type(model))


def _activation_type(model: Settings) -> str:
    for config in (model, model.section("text_config")):
        for name in ("dtype", "torch_dtype"):
            if config.fields.get(name) in FLOATS:
                return config.fields[name]
    return "float16"
