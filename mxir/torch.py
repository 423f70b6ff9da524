"""PyTorch layers on mxir's kernels. Importing this also registers the ops `torch.ops.mxir.*`.

    mxir.torch.replace_linears(model, "int4")
    model = torch.compile(model, fullgraph=True)

docs/pytorch.md has the rules.
"""

from __future__ import annotations

from importlib.util import find_spec

from mxir.dialects.errors import Error

if not find_spec("torch"):
    raise Error("mxir.torch needs the extra mxir[torch]; add it with: pip install torch")

from mxir.frontends.torch import attention as _attention  # noqa: F401 (it registers the op)
from mxir.frontends.torch import expert_ops as _expert_ops  # noqa: F401 (it registers the ops)
from mxir.frontends.torch.layer import Linear
from mxir.frontends.torch.replacing import replace_linears

__all__ = ["Linear", "replace_linears"]
