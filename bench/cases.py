"""What the benchmark compiles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import mxir
from mxir.formats.gguf_types import GGUF_TYPES
from mxir.ops.gemm.precision import dtype_named

SIZE = 4096
BLOCK = 32
MX_CODES = {"MXFP8": ("e4m3", 8), "MXFP4": ("e2m1", 4)}
DENSE_TYPES = ("f16", "bf16", "f32", "i8", "e4m3")
SCALINGS = {"by row": None, "in 1x128": (1, 128), "in 128x128": (128, 128)}
RADEON, INSTINCT = ("gfx1201", "gfx1100"), ("gfx942", "gfx950", "gfx1250")


@dataclass(frozen=True)
class Case:
    chip: str
    a: str
    b: str
    m: int = SIZE
    n: int = SIZE
    k: int = SIZE
    layout: str = "rc"
    origin: str = ""  # of its sizes
    is_padded: bool = True  # each row or column of a dense operand starts on 16 bytes

    @property
    def is_dense(self) -> bool:
        return self.b in DENSE_TYPES

    @property
    def result(self) -> str:
        """As `mxir.gemm` chooses it."""
        return "i32" if self.a == "i8" else self.a if self.a in ("f16", "bf16") else "f32"

    @property
    def label(self) -> str:
        words = [self.a if self.a == self.b else f"{self.a} x {self.b}"]
        words += [self.layout] * self.is_dense
        if (self.m, self.n, self.k) != (SIZE,) * 3:
            words.append(f"M={self.m}" if self.n == self.k == SIZE else self.sizes)
        words += ["unpadded"] * (not self.is_padded)
        return " ".join(words) + f", {self.origin}" * bool(self.origin)

    @property
    def sizes(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def __str__(self) -> str:
        return f"{self.chip} {self.label}"

    def pitch(self, length: int) -> int:
        """Of a dense operand's rows or columns, in elements."""
        step = 16 // dtype_named(self.a).itemsize if self.is_padded else 1
        return math.ceil(length / step) * step

    def operands(self) -> tuple[Any, Any]:
        """A and B, all zeros, which take no memory until they are written."""
        a = self._rows(self.a, self.m, is_k_contiguous=self.layout[0] == "r")
        return a, self._rows(self.b, self.n, is_k_contiguous=self.layout[1] == "c").T

    def plan(self, **options: Any) -> mxir.Plan:
        return mxir.plan(*self.operands(), target=self.chip, **options)

    def _rows(self, type_: str, rows: int, is_k_contiguous: bool) -> Any:
        blocks = (rows, self.k // BLOCK)
        if type_ in MX_CODES:
            code, bits = MX_CODES[type_]
            data = np.zeros((rows, self.k * bits // 8), "uint8")
            return mxir.MxTensor(data, np.zeros(blocks, "uint8"), code)
        name, _, detail = type_.partition(" ")
        if detail == "repacked":
            return self._rows(name, rows, is_k_contiguous).repack(self.chip)
        if name == "int4":
            data, scales = np.zeros((*blocks, 16), "uint8"), np.zeros(blocks, dtype_named(self.a))
            return mxir.NBitsTensor(data, scales, k=self.k)
        if name in GGUF_TYPES:
            shape = GGUF_TYPES[name].part_shape("codes", "uint8", rows, self.k)
            return mxir.GgufTensor(np.zeros(shape, "uint8"), name)
        if name == "NVFP4":
            data, scales = (np.zeros((rows, self.k // count), "uint8") for count in (2, 16))
            return mxir.Nvfp4Tensor(data, scales, 1.0)
        if detail in SCALINGS:
            height, width = SCALINGS[detail] or (1, self.k)
            codes = np.zeros((rows, self.k), dtype_named(name))
            scales = np.zeros((math.ceil(rows / height), self.k // width), "float32")
            return mxir.ScaledTensor(codes, scales, SCALINGS[detail])
        lines, length = (rows, self.k) if is_k_contiguous else (self.k, rows)
        array = np.zeros((lines, self.pitch(length)), dtype_named(type_))[:, :length]
        return array if is_k_contiguous else array.T


@dataclass(frozen=True)
class AttentionCase:
    """Causal, in f16, with as many queries as keys."""

    chip: str
    d: int
    heads: int = 32

    def __str__(self) -> str:
        return f"{self.chip} attention D={self.d}"


def _dense(chip: str) -> list[Case]:
    return [
        *(Case(chip, "f16", "f16", layout=layout) for layout in ("rc", "rr", "cr", "cc")),
        Case(chip, "f16", "f16", 4095, 4097, 4099),
        *(Case(chip, "f16", "f16", 4001, 3999, 4003, x, is_padded=False) for x in ("rc", "rr")),
        *(Case(chip, type_, type_) for type_ in ("bf16", "i8", "e4m3", "f32")),
    ]


def _quantised(chip: str) -> list[Case]:
    weights = [(a, b) for a in ("f16", "bf16") for b in ("int4", "int4 repacked", "MXFP4")]
    return [
        *(Case(chip, a, b, m) for a, b in weights for m in (SIZE, 16, 1)),
        *(Case(chip, type_, type_) for type_ in MX_CODES),
    ]


def _checkpoints(chip: str) -> list[Case]:
    """GGUF's blocks are read in place, unless they say that they are repacked."""
    gguf, others = ("Q4_0", "Q4_K", "Q6_K"), ("NVFP4", "e4m3 by row", "e4m3 in 128x128")
    return [
        *(Case(chip, "f16", b, m) for b in (*gguf, *others) for m in (SIZE, 16, 1)),
        *(Case(chip, "f16", f"{b} repacked", 1) for b in gguf),
        *(Case(chip, type_, type_) for type_ in ("e4m3 by row", "i8 by row")),
        Case(chip, "e4m3 in 1x128", "e4m3 in 128x128"),
    ]


def _language_models(chip: str) -> list[Case]:
    """Projections of the MLPs, whose sizes are in each model's config.json."""
    return [
        Case(chip, "bf16", "bf16", 2048, 14336, 4096, origin="Llama 3 8B prefill"),
        Case(chip, "f16", "int4", 512, 3584, 18944, origin="Qwen2.5 7B prefill"),
        Case(chip, "bf16", "bf16", 16, 4096, 14336, origin="Llama 3 8B decode"),
        Case(chip, "f16", "int4", 1, 28672, 8192, origin="Llama 3 70B decode"),
        Case(chip, "bf16", "bf16", 2048, 128256, 16384, origin="Llama 3.1 405B lm_head"),
        Case(chip, "f16", "int4", 16384, 262144, 16384, origin="weights and result past 2 GiB"),
    ]


CASES: list[Case | AttentionCase] = [
    *(
        case
        for chip in RADEON
        for cases in (_dense, _quantised, _checkpoints, _language_models)
        for case in cases(chip)
    ),
    *(Case(chip, type_, type_) for chip in INSTINCT for type_ in ("f16", *MX_CODES)),
    *(AttentionCase(chip, d) for chip in (*RADEON, "gfx950") for d in (128, 64)),
]
