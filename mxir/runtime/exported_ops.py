"""An op's entry in a loaded export. It launches what the manifest says, not today's kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from mxir.devices.device import Device
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.runtime import running
from mxir.runtime.expressions import evaluate
from mxir.runtime.in_use import OpenExport, lacking
from mxir.runtime.launches import Json, Values
from mxir.runtime.variants import Variant, choose


class ExportedOp(ABC):
    """The op adds its `__call__` and `misfit`, which end in `_execute` and `_misfits`.

    `where` is always the workspace, the stream and the source of scratch memory.
    """

    noun: ClassVar[str]

    def __init__(
        self, name: str, fields: Json, variants: Sequence[Variant], device: Device
    ) -> None:
        self._name, self._variants, self._device = name, variants, device
        self._requires, self._extents = fields["requires"], fields["extents"]

    def __repr__(self) -> str:
        return f"<exported {self._name}>"

    @abstractmethod
    def _misfits(self, operands: Any) -> Iterator[str]:
        """Why it cannot compute these."""

    @abstractmethod
    def _values(self, operands: Any) -> Values | None:
        """`None` if there is nothing to compute."""

    @staticmethod
    @abstractmethod
    def _summary(operands: Any) -> str:
        """For the message that no entry takes them."""

    @property
    def _rank(self) -> int:
        """Of the entries that take a call, the lowest is the fastest."""
        return 0

    def _require_fit(self, operands: Any) -> None:
        if reason := next(self._misfits(operands), None):
            raise Error(reason)

    def _execute(self, operands: Any, *where: Any) -> running.Queued | None:
        self._require_fit(operands)
        return self._run(self._device, operands, *where)

    def _run(self, device: Device, operands: Any, *where: Any) -> running.Queued | None:
        if (values := self._values(operands)) is None:
            return None
        extents = {name: evaluate(text, values.sizes) for name, text in self._extents.items()}
        variant = choose(self._name, self._variants, values.variables, extents)
        if variant is None or not all(evaluate(x, values.variables) for x in self._requires):
            raise Error(f"no kernel of {self._name} takes these operands; they are past its limits")
        return running.run(device, variant.description, values, *where)

    @classmethod
    def run_in(
        cls, export: OpenExport, device: Device, chip: Target, operands: Any, *where: Any
    ) -> running.Queued | None:
        """A call of the op's own function, by the fastest of the export's entries that takes it."""
        entries = [x for x in export.entries(device, chip).values() if isinstance(x, cls)]
        misfits = {x: list(x._misfits(operands)) for x in entries}
        best = min(entries, key=lambda x: (len(misfits[x]), x._rank), default=None)
        if best is None or misfits[best]:
            nearest = f"; the nearest is no fit, as {misfits[best][0]}" if best else ""
            raise lacking(export, chip, f"{cls.noun} for {cls._summary(operands)}{nearest}")
        return best._run(device, operands, *where)
