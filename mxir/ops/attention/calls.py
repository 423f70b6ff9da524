"""From the arguments of a call to attention's operands, and which calls a set of kernels takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mxir.ops.attention.operands import ARRAYS, Operands, Options, gather_operands
from mxir.runtime.calls import Call


def gather(call: Call, options: Options, allocate: bool) -> tuple[Operands, object]:
    """The checked operands, and the workspace. The call's values are `ARRAYS`, and then that."""
    q, k, v, mask, sinks, lengths, pages, out, workspace = call.views()
    new = call.new_result if allocate else None
    return gather_operands(q, k, v, mask, sinks, lengths, pages, out, options, new), workspace


@dataclass(frozen=True)
class Kind:
    """All of an attention but its sizes, its layouts and the values of its options."""

    types: dict[str, str]  # of the arrays that it has
    causal: bool
    has_window: bool
    has_softcap: bool

    @classmethod
    def of(cls, operands: Operands) -> Kind:
        options, types = operands.options, {x: y.dtype.name for x, y in operands.arrays().items()}
        return cls(types, options.causal, options.window is not None, options.softcap is not None)

    def _texts(self) -> dict[str, str]:
        arrays = {name: f"an array of {type_}" for name, type_ in self.types.items()}
        numbers = {"window": self.has_window, "softcap": self.has_softcap}
        given = {name: "a number" for name, is_given in numbers.items() if is_given}
        return (
            dict.fromkeys((*ARRAYS, *numbers), "None")
            | arrays
            | given
            | {"causal": str(self.causal)}
        )

    def differences(self, other: Kind) -> Iterator[tuple[str, str, str]]:
        """An argument's name, what it is here and what it is in `other`."""
        others = other._texts()
        return ((x, y, others[x]) for x, y in self._texts().items() if y != others[x])
