"""ONNX models and their MatMulNBits nodes."""

from importlib.util import find_spec

from mxir.dialects.errors import Error

if not all(map(find_spec, ("onnx", "onnxruntime"))):
    raise Error(
        "ONNX models need onnx and onnxruntime; install them with: pip install 'mxir[onnx]'"
    )
