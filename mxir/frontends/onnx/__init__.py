"""ONNX models and their MatMulNBits nodes."""

from importlib.util import find_spec

from mxir.dialects.errors import Error

if not all(map(find_spec, ("onnx", "onnxruntime"))):
    raise Error("ONNX models need the extra mxir[onnx]; add it with: pip install onnx onnxruntime")
