"""What a quantiser's kernel is specialised on, and how its work is shared out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mxir.compiler.kernel import Kernel
from mxir.devices.arguments import address_of, is_compact
from mxir.dialects.elements import BF16, F16, F32, Element
from mxir.dialects.hardware.targets import target_named
from mxir.dialects.layouts.encodings import Blocked
from mxir.dialects.types import ACCESS_BYTES, ArrayType, Global, TileType
from mxir.formats.packing import Array
from mxir.formats.table import SCALED_FORMATS
from mxir.lowering.gemm.schedule import ceil_div
from mxir.runtime.builtin import BuiltinKernel

SOURCES = {element.dtype: element for element in (F16, BF16, F32)}

LANES = 256  # of a workgroup
RUN = 8  # neighbouring elements of a lane


@dataclass(frozen=True)
class QuantiserSpec:
    """A workgroup takes one block of a few rows, a tile at a time."""

    source: Element
    code: Element
    block: int | None  # along K; `None` for a whole row
    is_aligned: bool  # else it takes any strides, an element at a time

    @property
    def name(self) -> str:
        format_ = SCALED_FORMATS[self.code.dtype].name
        strided = "" if self.is_aligned else "_strided"
        return f"quantize_{self.source}_{format_}_{self.block or 'row'}{strided}"

    @property
    def tile(self) -> tuple[int, int]:
        width = min(self.block or LANES * RUN, LANES * RUN)
        return LANES * RUN // width, width

    @property
    def parameters(self) -> dict[str, ArrayType]:
        def matrix(element: Element, promises: Global) -> ArrayType:
            if not self.is_aligned:
                return ArrayType((None, None), element, (None, None))
            return ArrayType((None, None), element, (None, 1), promises)

        wide = Global(ACCESS_BYTES, ACCESS_BYTES, compact=True)
        return {
            "x": matrix(self.source, wide),
            "codes": matrix(self.code, wide),
            "scales": matrix(F32, Global(compact=True)),
        }

    def workgroups(self, rows: int, blocks: int) -> int:
        return ceil_div(rows, self.tile[0]) * blocks

    @property
    def kernel(self) -> BuiltinKernel:
        return BuiltinKernel(self.name, self._build)

    def _build(self, target: str) -> Kernel:
        # These load MLIR, which an export does without.
        from mxir.compiler.driver import compile
        from mxir.ops.quantize.kernel import quantiser_source

        tile = TileType(self.tile, F32, self._along_rows(target_named(target).wave_size))
        source = quantiser_source(self.name, self.parameters, self.block, tile)
        return compile(source, target=target)

    def _along_rows(self, wave_size: int) -> Blocked:
        across = self.tile[1] // RUN
        lanes = min(across, wave_size)
        waves = across // lanes
        down = wave_size // lanes, LANES // wave_size // waves
        return Blocked((1, RUN), (down[0], lanes), (down[1], waves), order=(1, 0))


def are_aligned(matrices: Sequence[Array]) -> bool:
    """Whether x, the codes and the scales keep the promises of an aligned kernel."""
    *wide, _ = matrices
    return all(
        is_compact(x, (0, 1)) and (x.shape[1] <= 1 or x.strides[1] == x.itemsize) for x in matrices
    ) and not any(
        number % ACCESS_BYTES for x in wide for number in (address_of(x), x.strides[0], x.shape[1])
    )


def quantiser_kernels(source: Element, code: Element, block: int | None) -> list[BuiltinKernel]:
    """Those that an export needs, to quantise any such activations."""
    return [QuantiserSpec(source, code, block, is_aligned).kernel for is_aligned in (True, False)]
