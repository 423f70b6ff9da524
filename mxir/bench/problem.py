"""What the benchmark needs of an op. Each op has a frozen dataclass that is a `Problem`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from mxir.compiler.analysis.roofline import Bound
    from mxir.devices.gpu.gpu import Gpu
    from mxir.dialects.hardware.targets import Target

Array = NDArray[Any]
Json = dict[str, Any]
Replay = AbstractContextManager[Callable[[], object]]


class Problem(Protocol):
    op: ClassVar[str]

    @property
    def series(self) -> str:
        """The types. Means are taken over the shapes of a series, at each `m`."""

    @property
    def shape(self) -> str: ...

    @property
    def m(self) -> int | None:
        """`None` if the shape says all."""

    @property
    def flops(self) -> int: ...

    @property
    def streamed_bytes(self) -> int:
        """What any kernel must read from memory, such as the codes of the weights."""

    @property
    def stored_bytes(self) -> int:
        """Those with their scales."""

    @property
    def is_beside_read(self) -> bool:
        """Whether a streaming read of those bytes is one of its peers."""

    def weights_key(self) -> Hashable:
        """Problems with equal keys share their weights."""

    def cases(self, chip: str) -> Sequence[object]:
        """What to export for it. One that has its label is `Setting.exported` under that."""

    def counts(self, target: Target) -> Json:
        """What the compiler knows, as `counts_of` gives it."""

    def contender(self) -> Contender:
        """mxir's own."""

    def fields(self) -> Json: ...


def label_of(problem: Problem) -> str:
    return f"{problem.series} {problem.shape}" + f" M={problem.m}" * (problem.m is not None)


def counts_of(plan: Any, bound: Bound | None, kernel: Any = None) -> Json:
    """Of an op's plan, and its main `kernel`, by default the first. Nothing in it is timed."""
    report = (kernel or plan.kernels[0]).report
    return {
        "schedule": plan.schedule.summary(),
        "launches": len(plan.kernels),
        "workspace": plan.workspace_size,
        "vgprs": report.vgprs,
        "spills": report.spills,
        "lds_bytes": report.lds_bytes,
        "cyc": report.loop and report.loop.cyc,
        "other": report.loop and report.loop.other,
        "roofline": bound and {x: getattr(bound, x) for x in ("card", "resource", "cycles")},
        "notes": [note for kernel in plan.kernels for note in kernel.report.notes],
    }


@dataclass(frozen=True)
class Entry:
    """A problem in a suite."""

    problem: Problem
    baseline: Problem | None = None  # another of the suite, to compare its speed with
    is_boundary: bool = False  # it is there only as one side of a change of schedule


@dataclass(frozen=True)
class Setting:
    """Where contenders run."""

    gpu: Gpu
    stream: int
    folder: Path  # of the export
    exported: Mapping[str, Callable[..., object]]  # by a problem's label or a kernel's name
    workspaces: Mapping[str, int]  # in bytes, by the problem's label


class Check(NamedTuple):
    error: float | None  # relative, in the Frobenius norm. `None` if it is not finite.
    is_right: bool


@dataclass(frozen=True)
class Trial:
    """One contender's calls of one problem, with the inputs in place and the results poisoned."""

    call: Callable[[int], object]  # queues the call of this number
    capture: Callable[[Callable[[], object]], Replay]
    results: Sequence[Callable[[], Array]]  # each downloads one; the calls write them in turn
    check: Callable[[Array], Check]


class Contender(Protocol):
    """Hashable, so that a peer which several problems share is timed once."""

    @property
    def name(self) -> str:
        """Of contenders with one name, the fastest counts."""

    def hold(self, like: Any, copies: int, setting: Setting) -> Callable[[Any], Trial]:
        """Puts copies of the weights on the GPU, for all the problems that share them."""
