"""The pipeliner and the allocation of LDS on loops that they were not written for."""

import numpy as np
import pytest
from ring_kernels import load, read, store, written
from support import aligned, poisoned, random

import mxir
from mxir import tile
from mxir.dialects import ops

BARRIER = '"mx.barrier"() : () -> ()\n'
PIPELINED = "{mx.prefetch, mx.lds_buffers = 3}"


def alloc(name, attributes=""):
    return f'{name} = "mx.lds_alloc"() {{{attributes}}} : () -> !lds\n'


def put(name, buffer):
    return f'"mx.lds_store"({name}, {buffer}) : (!tile, !lds) -> ()\n'


def staged(column="%k", buffer="%b", between=""):
    """Gives %t, which is the tile at `column` after a round trip through LDS."""
    return load("%loaded", column) + put("%loaded", buffer) + between + read("%t", buffer)


def summing(body, header="%k = %c0 to %n step %c16", marks=PIPELINED, name="%sum", counter=""):
    """A loop that adds up the %t of its body."""
    return f"""{name} = scf.for {header} iter_args({name}_acc = %zeros) -> !tile {counter} {{
      {body}
      {name}_next = arith.addi {name}_acc, %t : !tile
      scf.yield {name}_next : !tile
    }} {marks}
    """


def narrow_counter(type_, start, sign=""):
    """Three iterations from `start`, near the end of the counter's range."""
    values = {"%from": start, "%to": start + 5, "%by": 2}
    constants = "".join(f"{x} = arith.constant {n} : {type_}\n" for x, n in values.items())
    column = f"""%done = arith.subi %i, %from : {type_}
      %halves = arith.index_cast %done : {type_} to index
      %c8 = arith.constant 8 : index
      %k = arith.muli %halves, %c8 : index
    """
    header = f"{sign} %i = %from to %to step %by"
    return constants + summing(column + alloc("%b") + staged(), header, counter=f": {type_}")


def in_a_while_loop(body):
    """Runs it twice, and gives the sum of both %inner."""
    return f"""%sum, %_ = scf.while (%w = %zeros, %i = %c0) : (!tile, index) -> (!tile, index) {{
      %goes_on = arith.cmpi ult, %i, %c2 : index
      scf.condition(%goes_on) %w, %i : !tile, index
    }} do {{
    ^bb0(%w: !tile, %i: index):
      {body}
      %more = arith.addi %w, %inner : !tile
      %j = arith.addi %i, %c1 : index
      scf.yield %more, %j : !tile, index
    }}"""


INNER = summing(alloc("%b") + staged(), name="%inner")
# Each gives a %sum of these tiles of x.
LOOPS = {
    "i32": (narrow_counter("i32", 2**31 - 7), [0, 1, 2]),
    "unsigned i32": (narrow_counter("i32", 2**31 - 3, "unsigned"), [0, 1, 2]),
    "negative i16": (narrow_counter("i16", -(2**15)), [0, 1, 2]),
    "in a while loop": (in_a_while_loop(INNER), [0, 1, 2] * 2),
    "nested": (
        summing(
            alloc("%a")
            + load("%outer", "%j")
            + put("%outer", "%a")
            + INNER
            + read("%u", "%a")
            + "%t = arith.addi %u, %inner : !tile",
            "%j = %c0 to %c32 step %c16",
        ),
        [0, 1, *[0, 1, 2] * 2],
    ),
    "barriers of its own": (
        alloc("%b") + summing(staged(between=BARRIER) + BARRIER),
        [0, 1, 2],
    ),
    "a store": (summing(alloc("%b") + staged() + store("%t")), [0, 1, 2]),
    "two names for one buffer": (
        alloc("%b", "offset = 0")
        + alloc("%alias", "offset = 0")
        + summing(staged(), name="%all")
        + read("%last", "%alias")
        + "%sum = arith.addi %all, %last : !tile\n",
        [0, 1, 2, 2],
    ),
}


@pytest.mark.parametrize("chip", ["gfx1201", "sm_90"])
@pytest.mark.parametrize("case", LOOPS)
@pytest.mark.slow
def test_a_loop_keeps_its_sum(rng, chip, case):
    body, tiles = LOOPS[case]
    # Its edges are "none", so the checker sees a load for an iteration past the last.
    x, y = aligned(random(rng, (16, 52), "int32")), aligned(poisoned((16, 16), "int32"))
    mxir.launch(written(chip, body + store("%sum")), 1, x, y, 48)
    np.testing.assert_array_equal(y, sum(x[:, 16 * n :][:, :16] for n in tiles))


SHAPE = (64, 64)


def rows(lanes):
    return tile.Blocked((1, 4), (lanes // 8, 8), (4, 1), (1, 0))


def summed(x, encoding, **options):
    """The sum of all of x's tiles but the last, each of which passes through LDS."""

    def iteration(k, carried):
        buffer = tile.Buffer(SHAPE, "i32", tile.Shared((1, 0)))
        buffer.store(x.load((0, k), SHAPE, encoding, ("any", "none")))
        return [(tile.Value(carried[0]) + buffer.load(encoding)).value]

    zeros = tile.full(SHAPE, 0, "i32", encoding).value
    [total] = ops.loop(0, x.size(1) - 64, 64, [zeros], iteration, prefetch=True, **options)
    return tile.Value(total)


def kernel_of(function, chip):
    matrix = tile.matrix("i32", align=16, multiple=4)
    return mxir.compile(tile.kernel(x=matrix, y=matrix)(function), target=chip)


def run(kernel, rng):
    """The tiles that x held, and y."""
    x, y = aligned(random(rng, (64, 320), "int32")), aligned(poisoned(SHAPE, "int32"))
    tiles = np.split(x.copy(), 5, axis=1)
    mxir.launch(kernel, 1, x, y)
    return tiles, y


def test_a_ring_leaves_room_for_a_buffer_that_outlives_its_loop(rng):
    def kernel(x, y):
        kept = tile.Buffer(SHAPE, "i32", tile.Shared((1, 0)))
        kept.store(x.load((0, 256), SHAPE, rows(32)))
        y.store(summed(x, rows(32), lds_buffers=4) + kept.load(rows(32)), (0, 0))

    compiled = kernel_of(kernel, "gfx1201")
    assert "gets 3 of its 4 LDS buffers" in compiled.report.notes[0]
    tiles, y = run(compiled, rng)
    np.testing.assert_array_equal(y, sum(tiles))


def test_a_ring_leaves_room_for_an_exchange_between_waves(rng):
    def kernel(x, y):
        total = summed(x, rows(32), lds_buffers=4)
        y.store(total.convert(rows(32).transposed()), (0, 0))

    tiles, y = run(kernel_of(kernel, "gfx1201"), rng)
    np.testing.assert_array_equal(y, sum(tiles[:4]))


def test_no_copy_reads_what_another_lane_has_just_stored(rng):
    """A lane may load its own stores with no barrier, but a copy gives it other elements."""

    def kernel(x, y):
        x.store(x.load((0, 256), SHAPE, rows(64)), (0, 64))
        y.store(summed(x, rows(64), lds_buffers=3), (0, 0))

    tiles, y = run(kernel_of(kernel, "gfx950"), rng)
    np.testing.assert_array_equal(y, sum(tiles) - tiles[1])


def test_loops_that_ping_pong_share_their_rings_with_what_surrounds_them(rng):
    def kernel(x, y):
        def through_lds(values):
            buffer = tile.Buffer(SHAPE, "i32", tile.Shared((0, 1)))
            buffer.store(values)
            return buffer.load(rows(64))

        total = through_lds(x.load((0, 256), SHAPE, rows(64)))
        for _ in range(2):
            total += summed(x, rows(64), lds_buffers=3, ping_pong=True)
        y.store(through_lds(total), (0, 0))

    for chip in ("gfx942", "gfx950"):
        compiled = kernel_of(kernel, chip)
        assert compiled.report.lds_bytes == 3 * 64 * 64 * 4
        tiles, y = run(compiled, rng)
        np.testing.assert_array_equal(y, 2 * sum(tiles[:4]) + tiles[4])
