"""Attention's entries in the tuning file."""

from __future__ import annotations

from dataclasses import dataclass

from mxir.dialects.hardware.targets import Target
from mxir.dialects.support.records import Record
from mxir.lowering.attention.schedule import AttentionSchedule
from mxir.ops.attention.kernels import compile_spec
from mxir.ops.attention.operands import Operands
from mxir.ops.attention.specs import Specs, specs_for, workload_of
from mxir.tuning.builds import Build, BuildOf
from mxir.tuning.file import Section


@dataclass(frozen=True)
class Key(Record):
    """A cache grows, so the keys are rounded up to a power of two."""

    target: str
    type: str
    causal: bool
    mask: str  # its type, or ""
    page_size: int  # or 0
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int  # that a query can see
    d: int
    dv: int

    @classmethod
    def of(cls, operands: Operands, target: Target) -> Key:
        x, mask = workload_of(operands), operands.mask
        return cls(
            target.name,
            operands.q.dtype.name,
            operands.options.causal and x.queries > 1,
            "" if mask is None else mask.dtype.name + " by head" * (not x.can_pack_heads),
            0 if operands.pages is None else operands.k.shape[2],
            *(x.batch, x.heads, x.kv_heads, x.queries, 1 << (x.keys - 1).bit_length(), x.d, x.dv),
        )


ATTENTIONS = Section("attention", Key, AttentionSchedule)


def tuned_specs(operands: Operands, target: Target) -> Specs:
    """With the file's schedule if it has one, and else the default."""

    def builder(schedule: AttentionSchedule) -> Build:
        return BuildOf(compile_spec, specs_for(operands, target, schedule)[0])

    return specs_for(operands, target, ATTENTIONS.tuned(lambda: Key.of(operands, target), builder))
