"""Tile kernels with no encoding in them, written as a user would write them."""

import math

import mxir
from mxir import tile
from mxir.dialects.attributes import tile_type
from mxir.dialects.support.bindings import walk
from mxir.lowering.passes import ChooseLayouts
from mxir.lowering.transforms.pipelining.analysis import loop_depth

ALIGNED = {"align": 16, "multiple": 8}


def gemm(m=256, n=128, k=64, column_major=(False, False), types=("f16", "f32"), **promises):
    a_type, b_type = (tile.matrix(types[0], column_major=x, **promises) for x in column_major)

    @tile.kernel(a=a_type, b=b_type, d=tile.matrix(types[1], **promises))
    def product(a, b, d):
        row, column = tile.workgroup_id(0) * m, tile.workgroup_id(1) * n

        def step(start, acc):
            return tile.dot(a.load((row, start), (m, k)), b.load((start, column), (k, n)), acc)

        acc = tile.loop(0, a.size(1), k, step, tile.full((m, n), 0, types[1]), prefetch=True)
        d.store(acc, (row, column), mask=tile.iota((m, n), 0) < m - 6)

    return product


def attention(m=128, n=64, d=128, lds_buffers=1):
    """Causal, on [heads, length, d]. A workgroup takes `m` queries, and `n` keys at a time."""
    heads = tile.array("f16", (None, None, d), (None, None, 1), align=16, compact=True)

    @tile.kernel(q=heads, k=heads, v=heads, o=heads)
    def flash_attention(q, k, v, o):
        first, head = tile.workgroup_id(0) * m, tile.workgroup_id(1)
        queries, scale = q.load((head, first, 0), (m, d)), math.log2(math.e) / math.sqrt(d)

        def attend(start, stop, carried, is_masked):
            def step(key, carried):
                acc, total, peak = carried
                keys, values = k.load((head, key, 0), (n, d)), v.load((head, key, 0), (n, d))
                s = tile.dot(queries, keys.T, tile.full((m, n), 0, "f32"))
                if is_masked:
                    last = tile.iota((m, 1), 0) + (first - key)
                    s = s.where(tile.iota((1, n), 1) <= last, -math.inf)
                higher = peak.maxnum(s.reduce(1, "maxnum") * scale)
                p, shrink = (
                    (s * scale - higher).apply("math.exp2"),
                    (peak - higher).apply("math.exp2"),
                )
                acc = tile.dot(p.astype("f16"), values, acc * shrink)
                return acc, total * shrink + p.reduce(1), higher

            return tile.loop(start, stop, n, step, carried, prefetch=True, lds_buffers=lds_buffers)

        with tile.fastmath():
            rows = (tile.full((m, 1), x, "f32") for x in (0, -math.inf))
            carried = attend(0, first, (tile.full((m, d), 0, "f32"), *rows), is_masked=False)
            acc, total, _ = attend(first, first + m, carried, is_masked=True)
            o.store(acc * (1 / total), (head, first, 0))

    return flash_attention


def softmax(rows, width, **promises):
    @tile.kernel(x=tile.matrix("f32", **promises), y=tile.matrix("f16", **promises))
    def row_softmax(x, y):
        origin = tile.workgroup_id(0) * rows, 0
        scores = x.load(origin, (rows, width), fill=-math.inf)
        e = (scores - scores.reduce(1, "max")).apply("math.exp")
        y.store(e / e.reduce(1), origin)

    return row_softmax


def grouped_gemm(m=64, n=64, k=64):
    """`y[order[i]] = x[order[i]] @ w[e]`, for each `i` from `ends[e - 1]` to `ends[e]`."""
    vector, matrix = tile.array("i32", (None,), (1,)), tile.matrix("f16", **ALIGNED)
    experts = tile.array("f16", (None,) * 3, (None, 1, None), compact=True, **ALIGNED)

    @tile.kernel(x=matrix, w=experts, order=vector, ends=vector, y=matrix)
    def grouped(x, w, order, ends, y):
        expert, column = tile.workgroup_id(0), tile.workgroup_id(1) * n
        start, stop = tile.when(expert > 0, lambda: ends[expert - 1], lambda: 0), ends[expert]

        def rows_from(first, _):
            rows = order.load((first,), (m,), mask=tile.iota((m,), 0) < stop - first, fill=-1)

            def step(at, acc):
                return tile.dot(
                    x.load((rows, at), (m, k)), w.load((expert, at, column), (k, n)), acc
                )

            acc = tile.loop(0, x.size(1), k, step, tile.full((m, n), 0, "f32"), prefetch=True)
            y.store(acc, (rows, column))

        tile.loop(start, stop, m, rows_from)

    return grouped


def conversions(source, chip):
    """Of those that the pass leaves: the element, the shape, whether elements leave their lanes and
    their waves, and how many loops lie around it."""
    found = []

    def note(module):
        for op in walk(module, "mx.convert_layout"):
            old, new = (tile_type(x.type) for x in (op.operands[0], op.result))
            held = old.layout.reshaped(new.shape)
            way = "waves" if held.stays_in_waves(new.layout) else "lds"
            way = "lanes" if held.stays_in_lanes(new.layout) else way
            found.append((str(new.element), new.shape, way, loop_depth(op)))

    mxir.Pipeline([ChooseLayouts(chip), note]).run(source.mlir)
    return found
