"""The sizes of a Llama, and of one of its steps."""

from __future__ import annotations

from dataclasses import dataclass

from mxir.bench.weights import Weights

INT4 = Weights("int4", 128, is_repacked=True)
DTYPE = "bf16"


@dataclass(frozen=True)
class Llama:
    name: str
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    vocabulary: int
    capacity: int  # of the static cache, in tokens

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """N and K. Q, K and V share one, and so do the gate and up."""
        return {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_size, self.width),
            "output": (self.width, self.width),
            "gate_up": (2 * self.mlp_width, self.width),
            "down": (self.width, self.mlp_width),
            "head": (self.vocabulary, self.width),
        }


@dataclass(frozen=True)
class Step:
    """From `tokens` new tokens of each sequence, after `cached` others, to the next logits."""

    model: Llama
    batch: int
    tokens: int
    cached: int

    @property
    def m(self) -> int:
        return self.batch * self.tokens
