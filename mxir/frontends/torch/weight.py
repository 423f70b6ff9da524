"""What a quantised layer shows as its `weight`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from mxir.dialects.errors import Error

# These reach for a tensor's memory without going through the dispatcher.
_EXPORTS = (
    Tensor.numpy,
    Tensor.tolist,
    Tensor.__array__,
    Tensor.__deepcopy__,
    Tensor.__dlpack__,
    Tensor.__reduce_ex__,
    Tensor.__repr__,
)


def refuse_write() -> NoReturn:
    raise Error(
        "the weight of a quantised layer cannot be changed or trained. Change the nn.Linear, or "
        "merge an adapter into it, and quantise afterwards"
    )


class ReadOnlyWeight(Tensor):  # type: ignore[misc]
    """Has a shape, a type and a device for free, and calls `read` whenever its values are used.

    A write to it or to a view of it would be lost, and so is refused.
    """

    read: Callable[[], Tensor]
    _is_hf_initialized = True  # so transformers does not try to fill it with random values

    def __new__(
        cls, read: Callable[[], Tensor], shape: Sequence[int], dtype: torch.dtype, device: Any
    ) -> ReadOnlyWeight:
        weight = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        weight.read = read
        return weight

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _EXPORTS:
            return func(args[0].read(), *args[1:], **kwargs)
        sets_requires_grad = func in (Tensor.requires_grad_, Tensor.requires_grad.__set__)
        if sets_requires_grad and all([*args[1:], *kwargs.values()]):
            refuse_write()
        if func == Tensor.data.__set__ and isinstance(args[0], cls):
            refuse_write()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, parameters = kwargs or {}, func._schema.arguments
        named = dict(zip((x.name for x in parameters), args, strict=False)) | kwargs
        written = [named.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        if any(isinstance(x, cls) for x in tree_leaves(written)):
            refuse_write()
        if func is torch.ops.aten.detach.default:  # as in `weight.data.dtype`, which reads nothing
            return cls(args[0].read, args[0].shape, args[0].dtype, args[0].device)
        args, kwargs = tree_map_only(cls, lambda weight: weight.read(), (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view:
            return result
        return tree_map_only(
            Tensor, lambda x: cls(x.contiguous, x.shape, x.dtype, x.device), result
        )
