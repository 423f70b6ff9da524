"""Quantised checkpoints in the models of transformers.

    model = mxir.transformers.from_pretrained("SmolLM2-135M-Q4_K_M.gguf", device_map="cuda")

Importing this also registers the quantisation method "mxir", with which such a model is saved,
and the implementation "mxir" of attention and of experts. docs/checkpoints.md has the rules.
"""

from __future__ import annotations

from importlib.util import find_spec

from mxir.dialects.errors import Error

if _missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
    raise Error(
        "mxir.transformers needs the extra mxir[transformers]; add it with: "
        f"pip install {' '.join(_missing)}"
    )

from mxir.frontends.transformers import attention as _attention  # noqa: F401 (it registers itself)
from mxir.frontends.transformers.experts import fuse_mlps, replace_experts
from mxir.frontends.transformers.loading import from_pretrained

__all__ = ["from_pretrained", "fuse_mlps", "replace_experts"]
