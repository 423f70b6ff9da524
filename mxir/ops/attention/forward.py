"""The attention kernel. A workgroup holds a tile of queries and walks along the keys.

The blocks of keys that its rows can see lie between two edges. Here, under a causal window:

    block     0     1     2     3     4     5     6
    first row      ..###|#####|#####|#####|##...
    last row       ....#|#####|#####|#####|####.
            skipped  edge   clear clear clear  edge  skipped

One loop takes the clear blocks, with no mask and no check. Another takes those on the edges.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from mxir import tile
from mxir.dialects.hardware.targets import Target
from mxir.lowering.attention.heuristics import rescales_first, spreads_totals
from mxir.lowering.attention.schedule import INSTRUCTION_SIZE
from mxir.ops.attention.rows import PackedRows, Rows
from mxir.ops.attention.softmax import LOG2_E, Softmax, State
from mxir.ops.attention.specs import STATE, AttentionSpec
from mxir.tile import Array, Value

_LEAST_FACTOR = 1e-30  # for a scale of zero, which would turn a hidden score's -inf into NaN


def attention_source(spec: AttentionSpec) -> tile.Source:
    def attention(**arguments: Any) -> None:
        with tile.fastmath():
            _Attention(spec, arguments).run()

    return tile.kernel(**dict(spec.parameters))(attention)


def head_parts(size: int) -> list[tuple[int, int]]:
    """The first column and the width of one or two tiles that cover a head: 80 is 64 and 16."""

    def padded(size: int) -> int:
        return max(INSTRUCTION_SIZE, 1 << (size - 1).bit_length())

    half = padded(size) // 2
    is_split = half >= 2 * INSTRUCTION_SIZE and padded(size - half) < half
    return [(0, half), (half, padded(size - half))] if is_split else [(0, padded(size))]


def _rounded(weights: Value, element: str, target: Target) -> Value:
    """Without an instruction, bf16 takes four more for ties and NaNs. The total keeps any NaN."""
    if element != "bf16" or target.rounds_to_bf16:
        return weights.astype(element)
    return (weights.bitcast("i32") + 0x8000 >> 16).astype("i16").bitcast(element)


class _Blocks(NamedTuple):
    """Of keys. The rows see none outside start..stop, and all of clear_start..clear_stop."""

    start: Value
    clear_start: Value
    clear_stop: Value
    stop: Value


class _Attention:
    def __init__(self, spec: AttentionSpec, arguments: dict[str, Any]) -> None:
        self._spec, self._arguments = spec, arguments
        self._window, self._pages = arguments.get("window"), arguments.get("pages")
        q, k = arguments["q"], arguments["k"]
        self._rows = (PackedRows if spec.schedule.packs_heads else Rows)(spec, q, k.size(1))
        self._d, self._dv = (spec.array(name).shape[3] or 0 for name in "kv")
        self._block, self._page_size = spec.schedule.tile[1], spec.array("k").shape[2] or 0
        self._softmax = Softmax(is_binary=spec.has_raw_scores)

        self._length = k.size(2) if self._pages is None else self._pages.size(1) * self._page_size
        if (lengths := arguments.get("lengths")) is not None:
            given = lengths[self._rows.sequence].astype("index")
            self._length = given.maximum(0).minimum(self._length)

        # A row's highest score gives its highest weight only under a positive scale.
        scale = arguments["scale"]
        self._scale, sign = abs(scale), Value.of("i16", -0x8000).where(scale < 0, 0)
        queries = (self._rows.load(q, *part) for part in head_parts(self._d))
        self._queries = [(x.bitcast("i16") ^ sign).bitcast(q.element) for x in queries]

    def run(self) -> None:
        schedule, blocks = self._spec.schedule, self._blocks()
        clear = blocks.clear_stop - blocks.clear_start

        def attend_clear(block: Value, carried: tuple[Value, ...]) -> tuple[Value, ...]:
            return self._attend(block, State.from_flat(carried), is_clear=True).flat()

        def attend_edge(count: Value, carried: tuple[Value, ...]) -> tuple[Value, ...]:
            block = count.where(count < blocks.clear_start, count + clear)
            return self._attend(block, State.from_flat(carried), is_clear=False).flat()

        loop = functools.partial(
            tile.loop, prefetch=schedule.prefetch, lds_buffers=schedule.lds_buffers
        )
        is_spread = spreads_totals(schedule, self._spec.target)
        start = self._start().spread(INSTRUCTION_SIZE) if is_spread else self._start()
        carried = loop(blocks.start, blocks.stop - clear, 1, attend_edge, start.flat())
        carried = loop(blocks.clear_start, blocks.clear_stop, 1, attend_clear, carried)
        state = State.from_flat(carried)
        self._finish(state.settled() if is_spread else state)

    def _keys_of(self, query: Value) -> tuple[Value | None, Value]:
        """It sees those from the first, or from key 0, up to the second. Both may be negative."""
        if not self._spec.causal:
            return None, self._length
        end = query + (self._length - self._rows.queries + 1)
        return None if self._window is None else end - self._window, end

    def _blocks(self) -> _Blocks:
        def whole(key: Value | None, is_rounded_up: bool = False) -> Value:
            index = Value.of("index", 0) if key is None else key.astype("index").maximum(0)
            return (index + (self._block - 1) * is_rounded_up) // self._block

        first, last = map(self._keys_of, (self._rows.first_query, self._rows.last_query))
        start, stop = whole(first[0]), whole(last[1], is_rounded_up=True)
        if self._spec.schedule.workgroups:
            split, splits = tile.workgroup_id(1), self._arguments["sums"].size(2)
            share, extra = (stop - start) // splits, (stop - start) % splits
            start += split * share + split.minimum(extra)
            stop = start + share.where(split >= extra, share + 1)
        clear_start = whole(last[0], is_rounded_up=True).maximum(start).minimum(stop)
        return _Blocks(start, clear_start, whole(first[1]).minimum(stop).maximum(clear_start), stop)

    def _start(self) -> State:
        sinks = None
        if "sinks" in self._arguments:
            sinks = self._rows.of_heads(self._arguments["sinks"]).astype("f32")
            if self._spec.schedule.workgroups:
                sinks = sinks.where(tile.workgroup_id(1) == 0, -math.inf)
        widths = [width for _, width in head_parts(self._dv)]
        return self._softmax.start(self._rows.count, widths, sinks)

    def _attend(self, block: Value, state: State, is_clear: bool) -> State:
        """Where pages are shorter than a block, each has tiles of its own."""
        run = min(self._block, self._page_size or self._block)
        firsts = [block * self._block + offset for offset in range(0, self._block, run)]
        keys = [list(self._load("k", self._d, first, run, is_clear)) for first in firsts]
        values = [list(self._load("v", self._dv, first, run, is_clear)) for first in firsts]
        scores = [self._scores(*pair, is_clear) for pair in zip(firsts, keys, strict=True)]
        factor = (self._scale * LOG2_E).maxnum(_LEAST_FACTOR) if self._softmax.is_binary else None
        is_first = rescales_first(self._dv, self._spec.target)
        state, weights = self._softmax.advance(state, scores, factor, is_first)
        sums = state.sums
        for weight, parts in zip(weights, values, strict=True):
            rounded = _rounded(weight, parts[0].element, self._spec.target)
            sums = [tile.dot(rounded, *pair) for pair in zip(parts, sums, strict=True)]
        return state._replace(sums=sums)

    def _load(self, name: str, size: int, key: Value, run: int, is_clear: bool) -> Iterator[Value]:
        """The parts of so many keys or values. Those past the length are zero."""
        cache: Array = self._arguments[name]
        matrix, row = self._rows.sequence, key
        if self._pages is not None:
            matrix, row = self._pages[matrix, key // self._page_size], key % self._page_size
        if not is_clear and ("lengths" in self._arguments or self._pages is not None):
            cache = cache[:, :, : self._length - (key - row)]
        for column, width in head_parts(size):
            edges = "none" if is_clear else "zero", "none" if column + width <= size else "zero"
            yield cache.load((matrix, self._rows.kv_head, row, column), (run, width), edges=edges)

    def _scores(self, key: Value, parts: list[Value], is_clear: bool) -> Value:
        """Raw scores are not scaled yet."""
        run = parts[0].shape[0]
        scores = tile.full((self._rows.count, run), 0, "f32")
        for queries, keys in zip(self._queries, parts, strict=True):
            scores = tile.dot(queries, keys.T, scores)
        if (cap := self._arguments.get("softcap")) is not None:
            scores = tile.tanh(scores * (self._scale / cap)) * cap
        elif not self._spec.has_raw_scores:
            scores *= self._scale
        if (mask := self._arguments.get("mask")) is not None:
            shape = 1 if self._spec.array("mask").strides[2] == 0 else self._rows.count, run
            given = self._rows.of_mask(mask, key, shape, ("zero", "none" if is_clear else "zero"))
            is_added = given.is_float
            scores = (
                scores + given.astype("f32") if is_added else scores.where(given != 0, -math.inf)
            )
        if is_clear:
            return scores
        (start, end), column = self._keys_of(self._rows.query), tile.iota((1, run), 1)
        is_seen = column < end - key
        return scores.where(
            is_seen if start is None else is_seen & (column >= start - key), -math.inf
        )

    def _finish(self, state: State) -> None:
        rows, columns = self._rows, [column for column, _ in head_parts(self._dv)]
        if not self._spec.schedule.workgroups:
            for column, result in zip(columns, state.results(), strict=True):
                rows.store(self._arguments["out"], result, column)
            return
        peaks, totals, sums = (
            self._arguments[name][rows.matrix, :, tile.workgroup_id(1)] for name in STATE
        )
        peaks.store(state.peak, (rows.first, 0))
        totals.store(state.total, (rows.first, 0))
        for column, part in zip(columns, state.sums, strict=True):
            sums.store(part, (rows.first, column))
