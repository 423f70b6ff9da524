"""An embedding whose table is quantised."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from mxir.dialects.errors import Error
from mxir.frontends.torch.holder import WeightHolder
from mxir.frontends.torch.layer import Linear
from mxir.frontends.torch.weight import refuse_write


class Embedding(WeightHolder, nn.Embedding):  # type: ignore[misc]
    """Looks up rows of `table`'s weight, dequantises only those, and multiplies by `scale`."""

    def __init__(self, table: Linear, padding_idx: int | None, scale: float | None) -> None:
        nn.Module.__init__(self)  # nn.Embedding's would allocate a weight
        if table._record.get("block", [1])[0] != 1:
            raise Error("an embedding's rows cannot share blocks of scales")
        self.num_embeddings, self.embedding_dim = table._weight_shape
        self.padding_idx, self.scale = padding_idx, scale
        self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse = None, 2, False, False
        self._take_weight_of(table)

    @property
    def _weight_shape(self) -> tuple[int, int]:
        return self.num_embeddings, self.embedding_dim

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten().to(self.codes.device)
        parts = [x.index_select(0, rows) if self._has_rows(x) else x for x in self._parts()]
        values = self._values_of(parts).view(*input.shape, self.embedding_dim)
        if self.scale is None:
            return values
        return values * torch.full((), self.scale, dtype=values.dtype, device=values.device)

    def _has_rows(self, part: Tensor | None) -> bool:
        return part is not None and part.ndim > 1 and len(part) == self.num_embeddings

    def head(self, bias: nn.Parameter | None) -> Linear:
        """A layer whose weight is tied to the table."""
        layer = Linear.__new__(Linear)
        nn.Module.__init__(layer)
        layer.out_features, layer.in_features = self._weight_shape
        layer._take_weight_of(self)
        layer._is_borrower = True
        layer.register_parameter("bias", bias)
        return layer

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"

    def reset_parameters(self) -> None:
        refuse_write()
