"""Good encodings for loads, stores, accumulators and the operands of dots, as plain values."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from mxir.dialects.elements import Element
from mxir.dialects.hardware.targets import Target
from mxir.dialects.hardware.transposers import transposer_for
from mxir.dialects.layouts.banks import best_buffer, conflict_cycles
from mxir.dialects.layouts.encodings import Blocked, DotOperand, MatrixEncoding
from mxir.dialects.types import ACCESS_BITS, ACCESS_BYTES, ArrayType, TileType

LANES_PER_CACHE_LINE = 8
_COMMON_BLOCK = 32  # of codes that share a scale


def is_column_major(array: ArrayType) -> bool | None:
    """`None` if the type does not say. A constant stride is a short one."""
    if len(array.strides) < 2:  # a vector counts as one row
        return False
    rows, columns = (abs(stride) if stride else math.inf for stride in array.strides[-2:])
    return None if rows == columns else rows < columns


def facing(plain: MatrixEncoding, output: ArrayType | None) -> MatrixEncoding:
    """Puts a lane's registers along the contiguous axis if they form a run, else the lanes."""
    has_runs = plain.instructions[0].d.run_length(0) > 1
    return replace(plain, transposed=has_runs != bool(output and is_column_major(output)))


def vector_accumulator(
    shape: tuple[int, ...], waves: tuple[int, ...], column_major: bool, target: Target
) -> Blocked:
    """Square blocks, in which each operand that a lane reads serves the most FMAs."""
    batch, step = len(waves) - 2, -1 if column_major else 1
    lanes = (target.wave_size // LANES_PER_CACHE_LINE, LANES_PER_CACHE_LINE)[::step]
    shares = zip(shape[batch:], waves[batch:], lanes, strict=True)
    per_lane = tuple(min(4, max(1, size // (count * n))) for size, count, n in shares)
    order = (batch + 1, batch)[::step] + (0,) * batch
    return Blocked((1,) * batch + per_lane, (1,) * batch + lanes, waves, order)


def dot_operand(
    index: int,
    parent: MatrixEncoding | Blocked,
    element: Element,
    depth: int,
    in_order: bool = False,
) -> DotOperand:
    """Narrow types get runs that span several instructions, so that reads from LDS stay wide.

    `in_order` keeps the instruction's own order along K instead.
    """
    if isinstance(parent, Blocked):
        return DotOperand(index, parent)
    if parent.rank == 3:
        inner = dot_operand(
            index, replace(parent, waves=parent.waves[1:]), element, depth, in_order
        )
        return replace(inner, parent=parent, k_run=depth)
    own = parent.operand(index, depth, element)
    # Where A's registers interleave two rows, the results of wide reads would all have to move.
    if in_order or parent.instructions[0].a.registers_along(0):
        return DotOperand(index, parent, k_width=own.run_length(1))
    lanes_along_k = max(2, own.shape[1] // own.register_count)
    widest = min(ACCESS_BITS // element.bits, depth // lanes_along_k)
    return DotOperand(index, parent, k_width=widest if own.register_count < widest else None)


def coalesced(
    shape: tuple[int, ...],
    fast: int,
    element: Element,
    run: int,
    reduced: Collection[int],
    wave_count: int,
    target: Target,
) -> Blocked:
    """Neighbouring lanes hold neighbouring runs along the axis `fast`, of at most `run` elements.
    Waves lie along the `reduced` axes last, since they can only exchange through LDS."""
    fast %= len(shape)
    order = (fast, *(axis for axis in reversed(range(len(shape))) if axis != fast))
    share = math.prod(shape) // (wave_count * target.wave_size)
    fills_dwords = 32 // math.gcd(32, element.bits) if 1 < element.bits < 8 else 1
    left, per_lane = list(shape), [1] * len(shape)
    per_lane[fast] = min(max(min(run, share), fills_dwords), shape[fast])
    left[fast] //= per_lane[fast]

    def spread(count: int, axes: Sequence[int]) -> tuple[int, ...]:
        counts = [1] * len(shape)
        for axis in axes:
            counts[axis] = min(left[axis], count // math.prod(counts))
            left[axis] //= counts[axis]
        counts[axes[-1]] *= count // math.prod(counts)  # these hold copies
        return tuple(counts)

    lanes = spread(target.wave_size, order)
    waves = spread(wave_count, sorted(order, key=lambda axis: (axis in reduced, axis == fast)))
    return Blocked(tuple(per_lane), lanes, waves, order)


def code_run(code: Element) -> int:
    return max(code.fitting(ACCESS_BITS), _COMMON_BLOCK)


def stored_result(
    shape: tuple[int, int], output: ArrayType, wave_count: int, target: Target
) -> Blocked:
    """Lanes store neighbouring pieces of memory."""
    fast = int(not is_column_major(output))
    if target.buffer_flags is None and output.promises.multiple == 1:
        return _along_rows(shape, fast, 1, wave_count, target)
    return loaded_operand(shape, fast, output, wave_count, target)


def _along_rows(
    shape: tuple[int, int], fast: int, run: int, wave_count: int, target: Target
) -> Blocked:
    """For accesses by element. All lanes lie along a row, so that each touches few cache lines."""
    lanes = min(target.wave_size, max(1, shape[fast] // run))
    # A wave that keeps to its rows reaches the rest of each through immediate offsets.
    waves = min(wave_count, max(1, shape[1 - fast] * lanes // target.wave_size))
    encoding = Blocked(
        (1, run), (target.wave_size // lanes, lanes), (waves, wave_count // waves), (1, 0)
    )
    return encoding if fast else encoding.transposed()


def loaded_operand(
    shape: tuple[int, int],
    k_axis: int,
    array: ArrayType,
    wave_count: int,
    target: Target,
    code: Element | None = None,
) -> Blocked:
    """Lanes read neighbouring pieces of memory, and each also holds a run along K for LDS.

    Quantised `code`s always go along K, in runs that share a scale and fill whole dwords.
    """
    fast = k_axis if code else {True: 0, False: 1, None: k_axis}[is_column_major(array)]
    is_unaligned = target.buffer_flags is None and array.promises.align < ACCESS_BYTES
    if is_unaligned and not code and array.contiguous_axis is not None:
        dword = max(1, 32 // array.element.bits)  # for the store to LDS
        return _along_rows(shape, fast, dword, wave_count, target)
    slow = 1 - fast
    lane_count = target.wave_size
    share = max(1, math.prod(shape) // (lane_count * wave_count))
    piece = array.element.fitting(ACCESS_BITS)

    per_lane, lanes, waves = [1, 1], [1, 1], [1, 1]
    transposers = target.transposers_for(array)
    if slow == k_axis and transposers and shape[fast] >= lane_count:
        # The load itself turns rows into runs along K. Waves take turns with those.
        per_lane[slow], lanes[fast] = transposers[0].length, lane_count
        waves[slow] = min(wave_count, shape[slow] // per_lane[slow])
        waves[fast] = wave_count // waves[slow]
        return Blocked(tuple(per_lane), tuple(lanes), tuple(waves), order=(fast, slow))
    # Where K is the slow axis and the registers must transpose, keep a dword along K: narrower
    # stores to LDS cost more than narrower loads from memory. But where vector work stops the
    # matrix unit, it is cheaper to store the two halves of a register apart.
    is_read_across = any(x.element_bits == array.element.bits for x in target.lds_transposers)
    is_stored_by_halves = array.element.bits == 16 and not target.overlaps_vector_work
    is_turned = slow == k_axis and not (is_read_across or is_stored_by_halves)
    least_along_k = max(1, 32 // array.element.bits) if is_turned else 1
    per_lane[fast] = min(piece, max(1, share // least_along_k), shape[fast])
    if is_turned:
        per_lane[slow] = min(piece, share // per_lane[fast], shape[slow])
    if code:
        fills_dwords = 32 // math.gcd(32, code.bits)
        per_lane[fast] = min(max(min(code_run(code), share), fills_dwords), shape[fast])
    lanes[fast] = min(shape[fast] // per_lane[fast], LANES_PER_CACHE_LINE)
    lanes[slow] = min(shape[slow] // per_lane[slow], lane_count // lanes[fast])
    lanes[fast] = lane_count // lanes[slow]
    waves[fast] = min(wave_count, max(1, shape[fast] // (per_lane[fast] * lanes[fast])))
    waves[slow] = wave_count // waves[fast]
    return Blocked(tuple(per_lane), tuple(lanes), tuple(waves), order=(fast, slow))


def for_transposing_reads(loaded: Blocked, read: TileType, target: Target) -> Blocked:
    """Stores of whole rows may need another swizzle than reads across them. Half rows do not."""
    fast, slow = loaded.order
    if not transposer_for(target.lds_transposers, read.element, read.layout, fast):
        return loaded
    lanes = list(loaded.lanes)
    lanes[fast], lanes[slow] = max(1, lanes[fast] // 2), lanes[slow] * min(2, lanes[fast])

    def conflicts(encoding: Blocked) -> int:
        written = encoding.layout(read.shape, read.element)
        buffer = best_buffer(read.element, fast, written, read.layout, target, 0)
        accesses = (written, False), (read.layout, True)
        return sum(conflict_cycles(buffer, x, target, is_read) for x, is_read in accesses)

    halved = replace(loaded, lanes=tuple(lanes))
    return halved if conflicts(loaded) and not conflicts(halved) else loaded
