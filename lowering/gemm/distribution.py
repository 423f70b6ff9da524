"""The encodings that `mx-tile` gives its tiles: the general ones, by a schedule, and its own."""

from __future__ import annotations

from dataclasses import replace

from mxir.dialects.elements import Element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import Blocked, MatrixEncoding, matrix_encoding
from mxir.dialects.types import ArrayType
from mxir.lowering.gemm.schedule import Schedule
from mxir.lowering.transforms.layouts import distribution as general


def accumulator_waves(schedule: Schedule) -> tuple[int, ...]:
    return (*accumulator_shape(schedule)[:-2], *schedule.waves)


def accumulator_shape(schedule: Schedule) -> tuple[int, ...]:
    """Waves that share out K each have a partial sum, along a leading axis."""
    return (*[schedule.k_waves] * (schedule.k_waves > 1), *schedule.tile[:2])


def matrix_result(
    schedule: Schedule, output: ArrayType, accumulator: Element, target: Target
) -> MatrixEncoding:
    plain = matrix_encoding(target.generation, accumulator_waves(schedule), accumulator)
    if schedule.tile[0] < plain.instructions[0].d.shape[0]:
        return replace(plain, transposed=True)
    return general.facing(plain, output)


def vector_result(schedule: Schedule, output: ArrayType, target: Target) -> Blocked:
    column_major = bool(general.is_column_major(output))
    return general.vector_accumulator(schedule.tile[:2], schedule.waves, column_major, target)


def stored_result(
    shape: tuple[int, int], output: ArrayType, schedule: Schedule, target: Target
) -> Blocked:
    return general.stored_result(shape, output, schedule.wave_count, target)


def loaded_operand(
    shape: tuple[int, int],
    k_axis: int,
    array: ArrayType,
    schedule: Schedule,
    target: Target,
    code: Element | None = None,
) -> Blocked:
    return general.loaded_operand(shape, k_axis, array, schedule.wave_count, target, code)


def run_of_codes(
    parent: MatrixEncoding, code: Element, values: Element, depth: int, target: Target
) -> int | None:
    """The `k_width` at which each lane has whole dwords of B's codes that no other lane of its wave
    needs, in a dot of this depth."""
    own = parent.operand(1, depth, values)
    # The lanes along K should not meet in a bank when they read A.
    span = min(depth, 32 * target.lds_banks // values.bits)
    run = min(general.code_run(code), span >> sum(1 for _, k in own.lanes if k))
    is_unshared = all(map(any, own.lanes))
    return run if is_unshared and depth >= own.shape[1] and run * code.bits % 32 == 0 else None


def one_row_a_lane(
    shape: tuple[int, ...], index: int, schedule: Schedule, target: Target
) -> Blocked:
    """For the few scales that each row of A (`index` 0) or column of B has in one tile."""
    wave_count = schedule.wave_count
    along_rows = min(wave_count, max(1, shape[index] // target.wave_size))
    encoding = Blocked(
        (1, 1), (target.wave_size, 1), (along_rows, wave_count // along_rows), (0, 1)
    )
    return encoding.transposed() if index else encoding


def blocks_first(shape: tuple[int, ...], index: int, schedule: Schedule, target: Target) -> Blocked:
    """For the same scales, where each byte goes from memory to LDS as it is."""
    blocks = min(shape[1 - index], target.wave_size)
    lanes, waves = (target.wave_size // blocks, blocks), (schedule.wave_count, 1)
    encoding = Blocked((1, 1), lanes, waves, (1, 0))
    return encoding.transposed() if index else encoding
