"""`mxir.torch.Linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import target_named
from mxir.formats.quantised import Quantised
from mxir.formats.quantisers import quantize
from mxir.formats.table import BY_QUANTISER_NAME
from mxir.frontends.torch import attachments
from mxir.frontends.torch.holder import WeightHolder, as_tensor, float_type, parts_of
from mxir.frontends.torch.weight import refuse_write


class Linear(WeightHolder, nn.Linear):  # type: ignore[misc]
    """Does what `linear` does, with its very parameters, or with its weight quantised.

    linear:  an `nn.Linear`, or a quantised tensor `[N, K]`. The `options` of a tensor are `bias`,
             `dtype` and `device`.
    format:  `None`, or one of `mxir.quantize`'s, which also takes the `options`.
    target:  the chip that CPU tensors are simulated for. A GPU must be this chip.
    """

    __module__ = "mxir.torch"  # pickles name it so

    def __init__(
        self,
        linear: nn.Linear | Quantised,
        format: str | None = None,
        *,
        target: str | None = None,
        **options: Any,
    ) -> None:
        nn.Module.__init__(self)  # nn.Linear's would allocate a weight
        self.target = target and target_named(target).name
        if not isinstance(linear, Quantised):
            self._stand_for(linear, format, options)
        elif format is not None or options.keys() - {"bias", "dtype", "device"}:
            raise Error("a quantised tensor takes only the keywords bias, dtype, device and target")
        else:
            self._wrap(linear, **options)

    def _stand_for(self, linear: nn.Linear, format: str | None, options: dict[str, Any]) -> None:
        if not isinstance(linear, nn.Linear):
            found = type(linear).__name__
            raise Error(f"expected a torch.nn.Linear or a quantised tensor, found {found}")
        if isinstance(linear, Linear):
            raise Error("expected a torch.nn.Linear, found a layer that is already mxir's")
        is_quantised = format is not None
        if reason := attachments.obstacle(linear, is_quantised, may_freeze=is_quantised):
            raise Error(f"no layer can stand for this one, since {reason}")
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.format, self.training = format, linear.training
        if format is None:
            if options:
                raise Error(f"{', '.join(options)} would need a format")
            self.weight = linear.weight
        else:
            self._options = options
            self._quantise(attachments.current_weight(linear), format, options)
        self.register_parameter("bias", linear.bias)
        attachments.carry_over(linear, self)

    def _quantise(self, weight: Tensor, format: str, options: dict[str, Any]) -> None:
        # A meta weight has no values, and quantising no rows gives the shapes of the parts.
        values = weight.new_empty((0, self.in_features), device="cpu") if weight.is_meta else weight
        tensor = quantize(values, format, **options)
        parts = parts_of(tensor)
        for name, part in parts.items():
            if weight.is_meta and part is not None:
                sharing = tensor._format.block_rows if name == "scales" else 1
                rows = len(part) or -(-self.out_features // sharing)
                parts[name] = part.new_empty((rows, *part.shape[1:]), device="meta")
        self._hold(tensor, parts, weight.dtype)

    def _wrap(
        self,
        tensor: Quantised,
        bias: Any = None,
        dtype: torch.dtype | None = None,
        device: Any = None,
    ) -> None:
        if tensor._is_transposed or tensor.ndim != 2:
            advice = "without .T" if tensor._is_transposed else "one expert, as w[expert]"
            raise Error(f"a layer's weight is [N, K], with its blocks along K; pass {advice}")
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise Error(f"dtype must be one of PyTorch's float types, not {dtype!r}")
        self.out_features, self.in_features = tensor.shape
        self.format, self._options = tensor._format.name, None
        parts = parts_of(tensor)
        codes = as_tensor(parts.pop("codes"), device)
        parts = {name: x if x is None else as_tensor(x, codes.device) for name, x in parts.items()}
        if bias is not None:
            bias = _bias_parameter(bias, self.out_features, dtype, codes.device)
        self._hold(tensor, {"codes": codes} | parts, dtype or float_type(bias) or torch.float16)
        self.register_parameter("bias", bias)

    @property
    def _weight_shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    def forward(self, input: Tensor | None = None, *, x: Tensor | None = None) -> Tensor:
        """`x` is another name for `input`."""
        if x is None:
            x = input
        if x is None:
            raise TypeError("the layer needs an input")
        if x.shape[-1] != self.in_features:
            raise Error(f"the layer takes {self.in_features} features, not {x.shape[-1]}")
        may_cast = not x.is_meta and x.dtype != torch.float64
        is_cast = may_cast and torch.is_autocast_enabled(x.device.type)
        if is_cast:
            x = x.to(torch.get_autocast_dtype(x.device.type))
        if self.format is None:
            weight = self.weight.to(x.dtype) if is_cast else self.weight
            return torch.ops.mxir.gemm(x, weight.T, bias=self.bias, target=self.target)
        op, arguments = self._op_and_arguments(self._parts())
        if x.ndim <= 2:
            return op(x, *arguments, bias=self.bias, target=self.target)
        # As one matrix, which is what an export of a checkpoint takes.
        y = op(x.flatten(0, -2), *arguments, bias=self.bias, target=self.target)
        return y.unflatten(0, x.shape[:-1])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"

    def reset_parameters(self) -> None:
        if self.format is None:
            super().reset_parameters()
            return
        if self._options is None:
            refuse_write()
        fresh = nn.Linear(self.in_features, self.out_features, True, self.codes.device, self._dtype)
        self._quantise(fresh.weight, self.format, self._options)
        if self.bias is not None:
            self.bias.detach().copy_(fresh.bias.detach())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_mx_format" in state:
            self._upgrade_op(state["_mx_format"], state["_layout"])
            del self._mx_format, self._layout
        if self.format is not None and "_record" not in state:
            self._upgrade_record(self.format)

    def _upgrade_op(self, mx_format: str | None, integers: tuple[int, ...]) -> None:
        """From the attributes with which version 0.1 pickled a quantised layer."""
        if mx_format:
            self._op, self._part_names = "gemm_mx", ("codes", "scales")
            self._op_options = {"format": mx_format}
        else:
            self._op, self._part_names = "gemm_nbits", ("codes", "scales", "zero_points")
            self._op_options = {"bits": integers[0], "block_size": integers[1], "accuracy_level": 0}

    def _upgrade_record(self, format: str) -> None:
        options = {}
        if self._op == "gemm_nbits":
            block_size, is_symmetric = self._op_options["block_size"], self.zero_points is None
            options = {"block_size": block_size, "symmetric": is_symmetric}
        name = BY_QUANTISER_NAME[format].name
        self._record = {"format": name, "in_features": self.in_features} | options
        if "_dtype" not in vars(self):
            self._dtype = float_type(self.bias, self.scales) or torch.get_default_dtype()
            self._options = options


def _bias_parameter(bias: Any, size: int, dtype: torch.dtype | None, device: Any) -> nn.Parameter:
    """A parameter that needs no conversion is shared."""
    if not hasattr(bias, "__dlpack__"):
        raise Error(f"bias must be a tensor or an array, not {type(bias).__name__}")
    values = bias.to(device) if isinstance(bias, Tensor) else as_tensor(bias, device)
    if values.shape != (size,) or not values.is_floating_point():
        found = f"{values.dtype} of the shape {tuple(values.shape)}"
        raise Error(f"bias must be {size} floats, not {found}")
    values = values.to(dtype)
    return values if isinstance(values, nn.Parameter) else nn.Parameter(values.detach())
