"""The ops that the benchmark can time. problem.py has the interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mxir.bench import attention, experts, model, torch_peers
from mxir.bench.gemm import Gemm
from mxir.bench.problem import Contender, Json, Problem


class Op(NamedTuple):
    parse: Callable[[Json], Problem]
    # Each with the problem that it solves in the given one's place.
    torch_peers: Callable[[Any], Sequence[tuple[Contender, Problem]]]


OPS = {
    Gemm.op: Op(Gemm.from_fields, torch_peers.peers_of),
    attention.Attention.op: Op(attention.Attention.from_fields, attention.torch_peers),
    experts.Experts.op: Op(experts.Experts.from_fields, experts.torch_peers),
    model.ModelStep.op: Op(model.ModelStep.from_fields, model.torch_peers),
}
