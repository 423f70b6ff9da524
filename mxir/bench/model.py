"""A step of a whole language model, with random int4 weights, as a problem of the benchmark."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from mxir.bench import torch_calls
from mxir.bench.gemm import Gemm
from mxir.bench.llama_shapes import DTYPE, INT4, Llama, Step
from mxir.bench.problem import Contender, Json, Setting, Trial, label_of
from mxir.dialects.errors import Error
from mxir.dialects.hardware.targets import Target
from mxir.ops.attention.cases import Stated
from mxir.ops.experts.plans import plan_gated_gemm
from mxir.ops.gemm.cases import Case


@dataclass(frozen=True)
class ModelStep(Step):
    op: ClassVar[str] = "model"
    is_beside_read: ClassVar[bool] = False

    @classmethod
    def from_fields(cls, fields: Json) -> ModelStep:
        return cls(Llama(**fields["model"]), fields["batch"], fields["tokens"], fields["cached"])

    def fields(self) -> Json:
        return dataclasses.asdict(self)

    @property
    def series(self) -> str:
        return f"{self.model.name}, {INT4}"

    @property
    def shape(self) -> str:
        return f"decoding after {self.cached} tokens" if self.cached else "a prompt"

    def _products(self) -> dict[str, Gemm]:
        """Only the last token of a sequence reaches the head."""
        return {
            name: Gemm(self.batch if name == "head" else self.m, n, k, DTYPE, INT4, DTYPE)
            for name, (n, k) in self.model.matrices.items()
        }

    def _total(self, figure: str) -> int:
        products = self._products().items()
        return sum(
            getattr(x, figure) * (1 if name == "head" else self.model.layers)
            for name, x in products
        )

    @property
    def flops(self) -> int:
        """Those of the weights."""
        return self._total("flops")

    @property
    def streamed_bytes(self) -> int:
        return self._total("streamed_bytes")

    @property
    def stored_bytes(self) -> int:
        return self._total("stored_bytes")

    def weights_key(self) -> Llama:
        return self.model

    def _attention(self) -> Stated:
        model, d = self.model, self.model.head_size
        sizes = self.batch, model.heads, model.kv_heads, self.tokens, model.capacity, d, d
        return Stated(*sizes, DTYPE, causal=True, lengths=True)

    def cases(self, chip: str) -> list[object]:
        def case(name: str, product: Gemm) -> Case:
            operands = product.case(chip).operands
            if name in ("output", "down"):  # they add to the residual stream
                operands = replace(operands, c=operands.d, beta=1.0)
            return Case(f"{label_of(self)}: {name}", operands)

        products = [case(name, x) for name, x in self._products().items()]
        x, gate_up = self._products()["gate_up"].blank_operands(chip)
        gated = plan_gated_gemm(x, gate_up, None, target=chip, device="sim")
        return [*products, gated, self._attention().case(f"{label_of(self)}: attention")]

    def counts(self, target: Target) -> Json:
        """The most that any of its products has."""
        parts = [product.counts(target) for product in self._products().values()]
        worst = {x: max(part[x] or 0 for part in parts) for x in ("vgprs", "spills", "lds_bytes")}
        notes = list(dict.fromkeys(note for part in parts for note in part["notes"]))
        unknown = dict.fromkeys(("launches", "cyc", "other", "roofline"))
        return {"schedule": None, "workspace": 0, "notes": notes, **worst, **unknown}

    def contender(self) -> Contender:
        return _OnKernels("mxir", "Mxir")


@dataclass(frozen=True)
class _OnKernels:
    name: str
    kernels: str  # a class of llama.py

    def hold(self, like: ModelStep, copies: int, setting: Setting) -> Callable[[Any], Trial]:
        if not torch_calls.is_usable(setting.gpu):
            raise Error("the rest of the model needs a PyTorch that was built for this GPU")
        from mxir.bench import llama

        return llama.hold(like.model, getattr(llama, self.kernels), setting)


def torch_peers(step: ModelStep) -> list[tuple[Contender, ModelStep]]:
    peers = {"PyTorch, bf16": "Dense", "PyTorch, int4": "Int4Pack", "mxir, unfused": "Unfused"}
    return [(_OnKernels(*peer), step) for peer in peers.items()]
