"""The streaming read: a kernel that only sums its bytes, and so shows the speed of memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mxir.bench.problem import Array, Check, Setting, Trial
from mxir.compiler.driver import compile
from mxir.compiler.kernel import Kernel
from mxir.devices.gpu.graphs import captured
from mxir.devices.gpu_array import GpuArray
from mxir.dialects.hardware.targets import target_named

_WORDS_OF_A_LOAD = 4


@dataclass(frozen=True)
class Bytes:
    """The read's problem."""

    streamed_bytes: int
    flops: int = 0

    def weights_key(self) -> Bytes:
        return self


@dataclass(frozen=True)
class Read:
    """Each wave sums one row of 32-bit words."""

    waves: int  # of a workgroup
    loads: int  # of 128 bits, that each lane has in flight
    name: str = "read"

    @property
    def symbol(self) -> str:
        return f"read_{self.waves}x{self.loads}"

    def width(self, chip: str) -> int:
        return target_named(chip).wave_size * self.loads * _WORDS_OF_A_LOAD

    def kernel(self, chip: str) -> Kernel:
        from mxir import tile  # it needs MLIR, which running an export does not

        lanes, width = target_named(chip).wave_size, self.width(chip)
        encoding = tile.Blocked((1, _WORDS_OF_A_LOAD), (1, lanes), (self.waves, 1), order=(1, 0))

        def read(words: tile.Array, sums: tile.Array) -> None:
            origin = (tile.workgroup_id(0) * self.waves, 0)
            sums.store(words.load(origin, (self.waves, width), encoding).reduce(1), origin)

        read.__name__ = self.symbol
        rows = tile.array("i32", (None, width), (width, 1), align=16, multiple=_WORDS_OF_A_LOAD)
        source = tile.kernel(words=rows, sums=tile.array("i32", (None, 1), (1, 1)))(read)
        return compile(source, target=chip)

    def hold(self, like: Bytes, copies: int, setting: Setting) -> Callable[[Bytes], Trial]:
        gpu, stream, width = setting.gpu, setting.stream, self.width(setting.gpu.chip)
        rows = math.ceil(like.streamed_bytes / 4 / width)
        random = np.random.default_rng(0).bit_generator.random_raw(rows * width // 2)
        words = random.view(np.int32).reshape(rows, width)
        expected = words.sum(1, np.int32, keepdims=True)
        held = [GpuArray(words, gpu) for _ in range(copies)]
        sums, grid = GpuArray(~expected, gpu), math.ceil(rows / self.waves)

        def check(result: Array) -> Check:
            return Check(0.0, True) if np.array_equal(result, expected) else Check(None, False)

        def call(number: int) -> None:
            setting.exported[self.symbol](grid, held[number % copies], sums, stream=stream)

        return lambda _: Trial(call, functools.partial(captured, gpu, stream), [sums.numpy], check)


READS = [Read(4, 4), Read(8, 8), Read(4, 16)]  # the fastest counts


@functools.cache
def compiled(chip: str) -> list[Kernel]:
    return [read.kernel(chip) for read in READS]
