"""What the plans of all ops share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from mxir.compiler.kernel import Kernel
from mxir.devices.device import Device
from mxir.dialects.errors import Error
from mxir.runtime import running
from mxir.runtime.calls import Call, Caller
from mxir.runtime.expressions import evaluate
from mxir.runtime.launches import Description, UnmetConditionError, Values

ADVICE = "make a new plan for these operands"

_Schedule = TypeVar("_Schedule")


class BasePlan(Generic[_Schedule]):
    """Compiled kernels, and the description of their launches. The op adds `__call__`."""

    def __init__(
        self,
        description: Description,
        schedule: _Schedule,
        sizes: Mapping[str, int],
        device: Device,
        is_watched: Callable[[], bool] = bool,
    ) -> None:
        self._description, self._schedule = description, schedule
        self._workspace_size = evaluate(description.workspace, sizes)
        self._device, self._caller = device, Caller(is_watched)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """In launch order."""
        return tuple(launch.kernel for launch in self._description.launches)

    @property
    def schedule(self) -> _Schedule:
        return self._schedule

    @property
    def workspace_size(self) -> int:
        """The bytes of scratch memory that a call with the planned sizes needs."""
        return self._workspace_size

    def _call(
        self, call: Call, execute: Callable[[Call], running.Queued | None], setting: object = None
    ) -> Any:
        self._caller(call, execute, setting)
        call.refuse_derivatives()
        return call.result

    def _run(self, values: Values, *where: Any) -> running.Queued | None:
        """`where` is the workspace, the stream and the source of scratch memory, or their start."""
        try:
            return running.run(self._device, self._description, values, *where)
        except UnmetConditionError as error:
            raise Error(f"{error}; {ADVICE}") from None

    def _time(self, values: Values, repeats: int) -> float:
        return running.time(self._device, self._description, values, repeats)
