"""An ONNX model on disk. Its tensors are read one at a time, when they are asked for."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, helper, numpy_helper

from mxir.dialects.errors import Error
from mxir.frontends.onnx.graphs import all_nodes, is_matmul_nbits, printable
from mxir.frontends.onnx.outline import INLINE_FIELD, read_outline
from mxir.frontends.operands import Array
from mxir.frontends.precision import DType


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise Error(f"expected one of ONNX's element types, found {element_type}") from None


class Model:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        try:
            with self._path.open("rb") as file:
                proto = read_outline(file)
            if not proto.HasField("graph") or not proto.opset_import:
                raise DecodeError("expected a graph and its opset imports, found the file's end")
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror or error}") from None
        except DecodeError as error:
            raise Error(f"{path} is truncated, or is no binary ONNX model: {error}") from None
        self.proto = _with_functions_inlined(proto) if proto.functions else proto

    def array(self, tensor: TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise Error(f"expected a shape, found {list(tensor.dims)}")
        try:
            if _is_external(tensor) and _is_raw(tensor) and _bits(tensor) >= 8:
                return self._read(tensor).view(dtype).reshape(tensor.dims)
            whole = TensorProto()
            whole.CopyFrom(tensor)
            self.embed(whole)
            return numpy_helper.to_array(whole)
        except (TypeError, ValueError) as error:
            raise Error(
                f"expected {dtype} values of the shape {list(tensor.dims)}, found others: {error}"
            ) from None

    def embed(self, message: Any) -> None:
        """Put their values into all the tensors within `message`."""
        if not isinstance(message, TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    for inner in [value] if isinstance(value, Message) else value:
                        self.embed(inner)
        elif _is_external(message):
            if _is_raw(message):
                message.raw_data = self._read(message).tobytes()
            else:
                try:
                    message.MergeFromString(self._read(message).tobytes())
                except DecodeError as error:
                    raise Error(f"expected a list of numbers, found other data: {error}") from None
            message.ClearField("external_data")
            message.ClearField("data_location")

    def _read(self, tensor: TensorProto) -> Array:
        """A copy, not a mapping: a file aligns nothing, and alignment decides the kernel."""
        entries = _entries(tensor)
        offset, length = _count(entries, "offset"), _count(entries, "length")
        if _is_raw(tensor):
            needed = -(-math.prod(tensor.dims) * _bits(tensor) // 8)
            if needed < 0 or length not in (0, needed):
                raise Error(
                    f"expected {needed} bytes for the shape {list(tensor.dims)}, found {length}"
                )
            length = needed
        location = entries.get("location", "")
        path = self._path if INLINE_FIELD in entries else self._locate(location)
        try:
            if (size := path.stat().st_size) < offset + length:
                raise Error(
                    f"expected the external data '{printable(location)}' to have "
                    f"at least {offset + length} bytes, found {size}"
                )
            return np.fromfile(path, np.uint8, length, offset=offset)
        except OSError as error:
            raise Error(f"cannot read {printable(str(path))}: {error.strerror}") from None

    def _locate(self, location: str) -> Path:
        folder = self._path.parent
        expected = f"expected the external data '{printable(location)}' in {folder}"
        try:
            path = (folder / location).resolve()
            # A download cache links both the model and its data into one other folder.
            homes = (folder.resolve(), self._path.resolve().parent)
            if Path(location).is_absolute() or not any(map(path.is_relative_to, homes)):
                raise Error(f"{expected}, found a path that leads out of the model's folder")
            if path.is_file():
                return path
        except (OSError, RuntimeError, TypeError, ValueError):
            pass  # a loop of links, or a name that no file can have
        raise Error(f"{expected}, found no such file")


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _is_raw(tensor: TensorProto) -> bool:
    return _entries(tensor).get(INLINE_FIELD, "raw_data") == "raw_data"


def _count(entries: dict[str, str], key: str) -> int:
    text = printable(entries.get(key) or "0")
    if not re.fullmatch("[0-9]{1,19}", text):
        raise Error(f"expected a count of bytes as the external data's {key}, found '{text}'")
    return int(text)


def _bits(tensor: TensorProto) -> int:
    """Of an element in the file, where those narrower than a byte are packed."""
    dtype = dtype_of(tensor.data_type)
    narrow = re.fullmatch(r"(?:u?int|float)([246])(?:_.*)?", dtype.name)
    return int(narrow[1]) if narrow else 8 * dtype.itemsize


def _with_functions_inlined(model: ModelProto) -> ModelProto:
    # ONNX's inliner forgets the defaults of attributes, and the opsets that only functions import.
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    for body in (model.graph.node, *(function.node for function in model.functions)):
        for call in all_nodes(body):
            if function := functions.get((call.domain, call.op_type, call.overload)):
                given = {attribute.name for attribute in call.attribute}
                call.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    for function in model.functions:
        imported = {opset.domain for opset in model.opset_import}
        model.opset_import.extend(o for o in function.opset_import if o.domain not in imported)
    try:
        model = onnx.inliner.inline_local_functions(model)
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise Error(f"cannot inline the model's functions: {printable(str(error))}") from None
    for function in model.functions:
        if any(map(is_matmul_nbits, all_nodes(function.node))):
            raise Error(
                f"cannot inline the function '{printable(function.name)}', which has MatMulNBits "
                "nodes: expected it and its callers to import the model's opsets, found others"
            )
    return model
