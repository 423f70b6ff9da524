"""What the benchmark needs of an op. Each op has a frozen dataclass that is a `Problem`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from mxir.devices.gpu.gpu import Gpu
    from mxir.ops.gemm.cases import Case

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
    def m(self) -> int: ...

    @property
    def flops(self) -> int: ...

    @property
    def streamed_bytes(self) -> int:
        """What any kernel must read from memory, such as the codes of the weights."""

    @property
    def stored_bytes(self) -> int:
        """Those with their scales."""

    def with_m(self, m: int) -> Problem:
        """Problems that differ only in M share their weights."""

    def case(self, chip: str) -> Case:
        """What to export for it."""

    def contender(self) -> Contender:
        """mxir's own."""

    def fields(self) -> Json: ...


def label_of(problem: Problem) -> str:
    return f"{problem.series} {problem.shape} M={problem.m}"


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
