"""Ping-pong: one half of a workgroup's waves reads LDS while the other multiplies, then they swap.

                                     barrier {half = 1}
    for k:                           for k:
      lds_wait                         barrier
      multiply(read(this slot))  =>    tiles = read(this slot); lds_wait
      fill(a later slot)               barrier {priority = 1}
                                       multiply(tiles); fill(a later slot)
                                     barrier {half = 0}

The second half runs one barrier behind, so only two barriers in a row order the accesses of
different waves. There are that many between a slot's reads and its writes, either way round, if it
is filled at least two iterations ahead.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.errors import Error
from mxir.dialects.remarks import remark
from mxir.dialects.support.bindings import at, body, children, erase, owner, users, walk
from mxir.lowering.transforms.pipelining.analysis import LoopAnalysis

_LEAST_LEAD = 2
# Ops that are barriers, or that may be lowered to some.
_SYNCHRONISING = ("mx.barrier", "mx.convert_layout", "mx.reduce")


def ping_pong(function: ir.Operation) -> None:
    for loop in walk(function, "scf.for", "scf.while"):
        if ops.PING_PONG not in loop.attributes:
            continue
        del loop.attributes[ops.PING_PONG]
        if loop.name == "scf.while" or not walk(function, "mx.lds_alloc"):
            remark(loop, "does not ping-pong, which needs an scf.for that fills and reads LDS")
            continue
        with at(loop):
            _check(LoopAnalysis(loop))
            _split_iteration(loop)


def _check(analysis: LoopAnalysis) -> None:
    shares_atomic = any(users(x) for op in walk(analysis.loop, *ops.STORES) for x in op.results)
    if shares_atomic or walk(analysis.loop, *_SYNCHRONISING):
        raise Error("cannot ping-pong, since its iterations exchange values between lanes")
    rings = filter(None, map(analysis.ring, analysis.buffers))
    stage = next((x.stage for x in rings if x.stage in list(analysis.body.arguments)), None)
    if stage is not None and (increment := analysis.increment(stage)) not in (None, 1):
        raise Error(f"cannot ping-pong with a stage that grows by {increment}; it must grow by 1")

    def is_fit(buffer: ir.Value) -> bool:
        use, ring = analysis.buffers[buffer], analysis.ring(buffer)
        if any(read.block != analysis.body for read in use.reads):
            return False
        if not use.writes:
            return all(queries.place_of(read)[1] == (stage, 0) for read in use.reads)
        if ring is None or use.writes != [ring.fill]:
            return False
        return ring.stage == stage and ring.lead >= _LEAST_LEAD

    is_filled = any(use.writes for use in analysis.buffers.values())
    if not is_filled or not all(map(is_fit, analysis.buffers)):
        ahead = f"{_LEAST_LEAD} iterations ahead"
        raise Error(f"cannot ping-pong without rings that it fills {ahead}, once in each")


def _split_iteration(loop: ir.Operation) -> None:
    waits = walk(loop, "mx.lds_wait")
    with ir.InsertionPoint(loop):
        if waits:
            ops.lds_wait()
        ops.barrier(half=1)
    with ir.InsertionPoint.after(loop):
        ops.barrier(half=0, priority=0)

    with ir.InsertionPoint.at_block_begin(body(loop)):
        ops.barrier(priority=0)
    reads, rest = walk(loop, "mx.lds_load"), children(body(loop))[1:]
    reading = {*reads, *(owner(read.operands[0]) for read in reads)}
    first_other = next(op for op in rest if op not in reading)
    for op in filter(reading.__contains__, rest):
        op.move_before(first_other)
    with ir.InsertionPoint(first_other):
        if waits:
            ops.lds_wait()
        ops.barrier(priority=1)
    for wait in waits:
        erase(wait)
