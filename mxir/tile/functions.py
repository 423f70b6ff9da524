"""The commonest `math` ops by name. `Value.apply` takes any other."""

from __future__ import annotations

from collections.abc import Callable

from mxir.tile.locations import located
from mxir.tile.values import Value, scalar


def _by_element(name: str) -> Callable[[Value | float], Value]:
    def function(x: Value | float) -> Value:
        return scalar(float(x) if isinstance(x, int) else x).apply(f"math.{name}")

    function.__name__ = function.__qualname__ = name
    return located(function)


exp, exp2, log, log2, rsqrt, sqrt, tanh = map(
    _by_element, ("exp", "exp2", "log", "log2", "rsqrt", "sqrt", "tanh")
)
