"""GEMM's entries in the tuning file."""

from __future__ import annotations

import re
import reprlib
from dataclasses import dataclass

from mxir.dialects.errors import Error
from mxir.dialects.support.records import Record
from mxir.lowering.gemm.schedule import Schedule
from mxir.ops.gemm.operands import Operands
from mxir.ops.gemm.precision import short_name
from mxir.ops.gemm.problem import PRODUCT_OPERANDS, Problem
from mxir.tuning.file import Section


@dataclass(frozen=True)
class Key(Record):
    """What decides a GEMM's main loop. Its epilogue and the type of its result do not."""

    target: str
    a: str
    b: str
    compute: str
    layout: str  # "r" or "c" for each of A and B; "-" if neither axis is contiguous
    aligned: bool  # both have aligned rows and span less than 2 GiB
    batch: int
    m: int
    n: int
    k: int

    def check(self) -> None:
        if not re.fullmatch("[rc-]{2}", self.layout):
            raise Error(f"layout must be two of r, c and -, not {reprlib.repr(self.layout)}")

    @classmethod
    def of(cls, operands: Operands, problem: Problem) -> Key:
        def type_of(name: str) -> str:
            if (format_ := operands.formats.get(name)) is None:
                return short_name(getattr(operands, name).dtype)
            text = f"{format_.code} {format_.blocks_text}"
            text += f", {format_.order.label}" * bool(format_.order.label)
            return text + f", to {format_.narrowed}" * bool(format_.narrowed)

        def order_of(name: str) -> str:
            rows, columns = problem.array(name).strides[-2:]
            return "r" if columns in (1, 2) else "c" if rows in (1, 2) else "-"  # 2 if complex

        return cls(
            problem.target.name,
            type_of("a"),
            type_of("b"),
            short_name(operands.compute),
            "".join(map(order_of, PRODUCT_OPERANDS)),
            all(map(problem.is_aligned, PRODUCT_OPERANDS)),
            *(operands.batch, operands.m, operands.n, operands.k),
        )


GEMMS = Section("entries", Key, Schedule)
