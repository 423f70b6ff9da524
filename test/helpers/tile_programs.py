"""Random tile kernels. Their numbers are small integers, so every pipeline must give equal bits."""

import functools
from dataclasses import dataclass, field, replace
from random import Random

from chips import accumulator_encoding

from mxir import tile
from mxir.dialects import ops
from mxir.dialects.hardware.targets import TARGETS

SIDE = 32
SHAPE = (SIDE, SIDE)
INPUT_SHAPE = (4 * SIDE, 6 * SIDE - 8)  # the last tile of a row is cut short
OUTPUTS = 24

_ARRAY = {"align": 16, "multiple": 8}


def random_kernel(seed, chip, has_encodings=True):
    """It takes `x` of INPUT_SHAPE, `y` of [OUTPUTS * SIDE, SIDE], `sums` of SHAPE, a column of SIDE
    distinct `numbers`, and `n` of at most 3 * SIDE. The program does not depend on `has_encodings`."""
    halves, floats = (tile.matrix(element, **_ARRAY) for element in ("f16", "f32"))

    @tile.kernel(x=halves, y=floats, sums=floats, numbers=tile.matrix("i32"), n="index")
    def program(x, y, sums, numbers, n):
        writer = _Writer(Random(seed), chip if has_encodings else None, x, y, sums, numbers, n)
        scope = _Scope(accumulators=[tile.full(SHAPE, 1, "f32", writer.accumulator)])
        writer.statements(scope, 4)
        writer.store(sum(scope.accumulators[1:], scope.accumulators[0]))

    return program


@dataclass
class _Scope:
    accumulators: list  # f32, in the accumulator's encoding
    tiles: list = field(default_factory=list)  # f16, blocked
    operands: tuple = field(default_factory=lambda: ([], []))  # converted already
    buffers: list = field(default_factory=list)
    counters: tuple = ()
    depth: int = 0

    def nested(self, **changes):
        copies = {name: list(getattr(self, name)) for name in ("accumulators", "tiles", "buffers")}
        operands = tuple(map(list, self.operands))
        return replace(self, **copies | changes, operands=operands, depth=self.depth + 1)


class _Writer:
    def __init__(self, random, chip, x, y, sums, numbers, n):
        self.random, self.x, self.y, self.n, self.stores = random, x, y, n, 0
        self.sums, self.numbers, self.accumulator, self.blocked = sums, numbers, None, None
        if chip:
            self.accumulator = accumulator_encoding(chip, (2, 1))
            self.blocked = tile.Blocked((1, 8), (TARGETS[chip].wave_size // 4, 4), (2, 1), (1, 0))

    def statements(self, scope, count):
        simple = [self.dot] * 6 + [self.load, self.reduce, self.narrow, self.buffer, self.output]
        simple += [self.reshape, self.update, self.observe]
        for _ in range(count):
            compound = [self.loop] * 5 + [self.branch, self.while_loop] if scope.depth < 2 else []
            self.random.choice(simple + compound)(scope)

    def chance(self, share):
        return self.random.random() < share

    def condition(self, scope):
        if self.chance(0.2):
            return _small(scope.accumulators[-1]).reduce() > 0
        counter = self.random.choice([self.n, *scope.counters * 2])
        bound = self.random.choice([0, SIDE, 2 * SIDE])
        return self.random.choice([counter.__eq__, counter.__ne__, counter.__gt__])(bound)

    def rows(self):
        return self.numbers.load((0, 0), (SIDE, 1), self.blocked)

    def mask(self, scope, encoding):
        if self.chance(0.6):
            return None
        places = tile.iota(SHAPE, self.random.randrange(2), encoding)
        limit = self.random.choice([5, 16, self.n, *scope.counters])
        return self.random.choice([places.__lt__, places.__ne__])(limit)

    def load(self, scope):
        def fetch():
            row = SIDE * self.random.randrange(3)
            column = self.random.choice([0, *scope.counters * 3])
            if self.chance(0.35):
                return self.x.load((row, column + SIDE), SHAPE, self.blocked, ("none", "none"))
            x = self.random.choice([self.x] * 3 + [self.x[3:], self.x[:70, 8:], self.x.T])
            row = self.random.choice([row, row, self.numbers[column // SIDE, 0], self.rows() + row])
            options = {
                "mask": self.mask(scope, self.blocked),
                "fill": self.random.choice([None, 2]),
            }
            return x.load((row, column + 3 * SIDE), SHAPE, self.blocked, **options)

        scope.tiles.append(
            tile.when(self.condition(scope), fetch, fetch) if self.chance(0.2) else fetch()
        )

    def reshape(self, scope):
        source = self.some_tile(scope)
        other = self.random.choice([lambda: source.T, lambda: source[5], lambda: source[2, 9]])
        scope.tiles.append(source.maxnum(other()))

    def some_tile(self, scope):
        if scope.tiles and self.chance(0.35):
            return self.random.choice(scope.tiles)
        self.load(scope)
        return scope.tiles[-1] - self.some_tile(scope) if self.chance(0.1) else scope.tiles[-1]

    def operand(self, scope, index):
        encoding = self.accumulator and tile.DotOperand(index, self.accumulator)
        known = scope.operands[index]
        if known and self.chance(0.25):
            return self.random.choice(known)
        source = self.some_tile(scope)
        if self.chance(0.3):
            known.append(tile.Value(ops.convert_part(source.value, encoding, SHAPE, (0, 0))))
        else:
            known.append(source.convert(encoding))
        return known[-1]

    def dot(self, scope):
        scope.accumulators[-1] = tile.dot(
            self.operand(scope, 0), self.operand(scope, 1), scope.accumulators[-1]
        )

    def reduce(self, scope):
        axis, kind = self.random.randrange(2), self.random.choice(["add", "max", "minnum"])
        if self.chance(0.5):
            scope.accumulators[-1] = scope.accumulators[-1] - _small(scope.accumulators[-1]).reduce(
                axis, kind
            )
        else:
            source = self.some_tile(scope)
            scope.tiles.append(source - source.reduce(axis, "max"))

    def narrow(self, scope):
        scope.tiles.append(_small(scope.accumulators[-1]).astype("f16").convert(self.blocked))

    def buffer(self, scope):
        if not scope.buffers or self.chance(0.5):
            scope.buffers.append(tile.Buffer(SHAPE, "f16", tile.Shared((1, 0))))
            scope.buffers[-1].store(self.some_tile(scope))
        buffer = self.random.choice(scope.buffers)
        if self.chance(0.4):
            buffer.store(self.some_tile(scope))
        scope.accumulators[-1] = scope.accumulators[-1] + buffer.load(self.accumulator).astype(
            "f32"
        )

    def output(self, scope):
        if self.chance(0.5):
            self.store(scope.accumulators[-1], self.mask(scope, self.accumulator))
        else:
            row = self.rows() if self.chance(0.4) else 0
            tile.when(
                self.condition(scope), lambda: self.store(self.some_tile(scope.nested()), row=row)
            )

    def store(self, value, mask=None, row=0):
        if self.stores < OUTPUTS:
            self.y[self.stores * SIDE :][:SIDE].store(value, (row, 0), mask=mask)
            self.stores += 1

    def update(self, scope):
        """Sums of small integers are the same in any order."""
        if self.chance(0.3):
            self.sums.atomic_add(1, (3, 4))
        else:
            row = self.rows() // 2 if self.chance(0.5) else 0
            self.sums.atomic_add(
                self.some_tile(scope), (row, 0), mask=self.mask(scope, self.blocked)
            )

    def observe(self, scope):
        values = self.some_tile(scope)
        tile.assert_(values == values)
        tile.print(values[:2, :4].astype("i32"))

    def block(self, scope):
        self.statements(scope, self.random.randint(1, 3))
        return sum(scope.accumulators[1:], scope.accumulators[0])

    def branch(self, scope):
        sides = (lambda: self.block(scope.nested(accumulators=scope.accumulators[-1:])),) * 2
        scope.accumulators.append(tile.when(self.condition(scope), *sides))

    def iteration(self, scope, counter, total):
        counters = (*scope.counters, counter, counter)
        return self.block(scope.nested(accumulators=[total], counters=counters))

    def loop(self, scope):
        start, slots = self.random.choice([0, 0, SIDE]), self.random.choice([1, 1, 2, 3])
        stop = self.n if self.chance(0.8) else self.n.minimum(3 * self.numbers[0, 0])
        options = {"prefetch": True, "lds_buffers": slots} if self.chance(0.85) else {}
        step = functools.partial(self.iteration, scope)
        scope.accumulators.append(
            tile.loop(start, stop, SIDE, step, scope.accumulators[-1], **options)
        )

    def while_loop(self, scope):
        def step(carried):
            return carried[0] + 1, self.iteration(scope, carried[0] * SIDE, carried[1])

        first = 0, scope.accumulators[-1]
        scope.accumulators.append(tile.while_loop(lambda x: x[0] * SIDE < self.n, step, first)[1])


def _small(values):
    return ((values.astype("i32") & 7) - 3).astype("f32")
