"""Write a tile kernel in Python. The function runs once, and each call in it adds an op.

    @tile.kernel(x=tile.matrix("f32"), y=tile.matrix("f32"))
    def double(x: tile.Array, y: tile.Array) -> None:
        origin = (tile.workgroup_id(0) * 16, tile.workgroup_id(1) * 32)
        y.store(2 * x.load(origin, (16, 32)), origin)

    mxir.launch(mxir.compile(double, target="gfx1201"), (2, 2), x, y)

Errors and the simulator's findings name the line of Python that made the op. docs/kernels.md is
the tutorial.
"""

from mxir.dialects.layouts.encodings import Blocked, DotOperand, Linear, Mfma, Mma, Shared, Wmma
from mxir.tile.arrays import Array, Buffer, array, barrier, matrix
from mxir.tile.control import loop, when, while_loop
from mxir.tile.debugging import assert_, print
from mxir.tile.functions import exp, exp2, log, log2, rsqrt, sqrt, tanh
from mxir.tile.products import dequantize, dot, scaled_dot
from mxir.tile.tracing import Source, kernel
from mxir.tile.values import Value, fastmath, full, iota, thread_id, workgroup_id
from mxir.tile.weights import Weights

__all__ = [
    "Array",
    "Blocked",
    "Buffer",
    "DotOperand",
    "Linear",
    "Mfma",
    "Mma",
    "Shared",
    "Source",
    "Value",
    "Weights",
    "Wmma",
    "array",
    "assert_",
    "barrier",
    "dequantize",
    "dot",
    "exp",
    "exp2",
    "fastmath",
    "full",
    "iota",
    "kernel",
    "log",
    "log2",
    "loop",
    "matrix",
    "print",
    "rsqrt",
    "scaled_dot",
    "sqrt",
    "tanh",
    "thread_id",
    "when",
    "while_loop",
    "workgroup_id",
]
