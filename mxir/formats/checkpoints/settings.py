"""What the JSON files beside a checkpoint say about its quantisation."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mxir.dialects.errors import Error
from mxir.formats.checkpoints.files import read_json

# Quantisers that are older than `quantization_config` write a file of their own.
_OWN_FILES = {
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "hf_quant_config.json": "modelopt",
}
_OTHER_NAMES = {
    "gptq": {"format": "checkpoint_format"},
    "awq": {"w_bit": "bits", "q_group_size": "group_size"},
}
_MUST_AGREE = ("bits", "group_size", "checkpoint_format", "version", "quant_algo")
_KINDS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "an object",
}
_REQUIRED: Any = object()


@dataclass(frozen=True)
class Settings:
    """A JSON object, whose fields are checked when they are read. A null counts as absent."""

    fields: Mapping[str, Any]

    def get(self, name: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self.fields.get(name)
        if value is None:
            if default is _REQUIRED:
                raise Error(f"the configuration does not give {name}")
            return default
        if type(value) in (int, float) and kind in (int, float) and abs(value) < 2**53:
            value = kind(value) if kind(value) == value else value  # JSON has one type of number
        if type(value) is not kind:
            raise Error(
                f"{name} in the configuration must be {_KINDS[kind]}, not {reprlib.repr(value)}"
            )
        return value

    def choice(self, name: str, choices: Any, default: Any = _REQUIRED) -> Any:
        """Text is compared in lower case."""
        value = self.get(name, type(next(iter(choices))), default)
        if (chosen := value.lower() if isinstance(value, str) else value) not in choices:
            known = ", ".join(map(str, choices))
            raise Error(f"{name} = {reprlib.repr(value)} is not supported; mxir reads {known}")
        return chosen

    def section(self, name: str) -> Settings:
        return Settings(self.get(name, dict, {}))

    def block(self, name: str) -> tuple[int, int]:
        """Rows and K, as a list or as "128x128"."""
        value = self.fields.get(name)
        if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}x[0-9]{1,9}", value):
            value = [*map(int, value.split("x"))]
        if not isinstance(value, list) or [type(x) is int and x > 0 for x in value] != [True] * 2:
            raise Error(
                f"{name} in the configuration must be two positive integers, not "
                f"{reprlib.repr(value)}"
            )
        return value[0], value[1]


def matches(pattern: str, name: str) -> bool:
    try:
        return re.match(pattern, name) is not None
    except re.error as error:
        raise Error(f"the pattern {pattern!r} in the configuration is invalid: {error}") from None


def read_settings(folder: Path) -> tuple[Settings, Settings]:
    """The model's configuration, and that of its quantisation. Either may be empty."""
    path = folder / "config.json"
    model = Settings(read_json(path) if path.exists() else {})
    fields = (
        model.section("quantization_config").fields
        or model.section("text_config").section("quantization_config").fields
        or model.section("compression_config").fields
    )
    method = Settings(fields).get("quant_method", str, "").lower()
    fields = _renamed(fields, method)
    for name, owner in _OWN_FILES.items():
        if method in ("", owner) and (path := folder / name).exists():
            own = Settings(read_json(path))
            method = method or own.get("quant_method", str, owner).lower()
            more = _renamed(own.section("quantization").fields or own.fields, method)
            _require_agreement(fields := _renamed(fields, method), more, path)
            fields = more | fields
    return model, Settings(fields | {"quant_method": method} if method else fields)


def _renamed(fields: Mapping[str, Any], method: str) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    names = _OTHER_NAMES.get(method, {})
    return {new: given[old] for old, new in names.items() if old in given} | given


def _require_agreement(first: Mapping[str, Any], second: Mapping[str, Any], path: Path) -> None:
    for name in _MUST_AGREE:
        if (
            name in first
            and name in second
            and str(first[name]).lower() != str(second[name]).lower()
        ):
            raise Error(f"{name} is {second[name]!r} in {path}, but {first[name]!r} in config.json")
