"""The ops that an export can hold. No other file of this package knows one.

runtime/variants.py has the interface. Each op has a key of its own in the manifest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mxir.compiler.kernel import Kernel
from mxir.devices.device import Device
from mxir.dialects.hardware.targets import Target
from mxir.ops.attention.exported import ExportedAttention
from mxir.ops.experts.exported import ExportedExperts
from mxir.ops.gemm.exported import ExportedGemm
from mxir.runtime.exported_kernels import ExportedKernel, kernel_entries
from mxir.runtime.launches import Json
from mxir.runtime.variants import Entry, Exported, Variant


@dataclass(frozen=True)
class Op:
    # From all subjects of an export, of which it picks its own; the targets; and any schedule.
    entries: Callable[[Sequence[object], Sequence[Target], Any], Iterable[Entry]]
    # From an entry's name, its fields, its variants for the device's chip, and the device.
    load: Callable[[str, Json, Sequence[Variant], Device], Exported]


def _gemms(subjects: Sequence[object], targets: Sequence[Target], schedule: Any) -> Iterable[Entry]:
    from mxir.ops.gemm.cases import Case  # loading does without these
    from mxir.ops.gemm.exporting import gemm_entries

    return gemm_entries([x for x in subjects if isinstance(x, Case)], targets, schedule)


def _attentions(subjects: Sequence[object], targets: Sequence[Target], _: Any) -> Iterable[Entry]:
    from mxir.ops.attention.cases import Case
    from mxir.ops.attention.exporting import attention_entries

    return attention_entries([x for x in subjects if isinstance(x, Case)], targets)


def _experts(subjects: Sequence[object], targets: Sequence[Target], _: Any) -> Iterable[Entry]:
    from mxir.ops.experts.exporting import experts_entries

    return experts_entries(subjects, targets)


def is_compiled(subject: object) -> bool:
    """Whether it brings its own kernels, so that `mxir.export` takes it."""
    from mxir.ops.experts.plans import ExpertsPlan

    return isinstance(subject, Kernel | ExpertsPlan)


def _kernels(subjects: Sequence[object], *unused: object) -> Iterable[Entry]:
    return kernel_entries([x for x in subjects if isinstance(x, Kernel)])


OPS = {
    "gemms": Op(_gemms, ExportedGemm),
    "attentions": Op(_attentions, ExportedAttention),
    "experts": Op(_experts, ExportedExperts),
    "functions": Op(_kernels, ExportedKernel),
}


def entries_in(manifest: Json) -> Iterator[tuple[Op, str, Json]]:
    """Each with its op and its name."""
    for key, op in OPS.items():
        yield from ((op, name, fields) for name, fields in manifest.get(key, {}).items())
