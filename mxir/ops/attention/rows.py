"""Which queries of which heads a workgroup takes, and its tiles of the arrays that have those axes.

A *matrix* is all the rows that see the same keys: the queries of one head, or with packed heads
those of a whole group. There, row `r` is query `r // group` of the group's head `r % group`.
"""

from __future__ import annotations

from collections.abc import Sequence

from mxir import tile
from mxir.ops.attention.specs import AttentionSpec
from mxir.tile import Array, Value

_ROUNDS_A_SECTION = 4  # of workgroups on each compute unit
_SECTION_MULTIPLE = 8  # so that a matrix keeps to one XCD


def _place(matrices: Value, blocks: Value, compute_units: int) -> tuple[Value, Value]:
    """This workgroup's matrix, and its block of rows.

    Under a causal mask the last rows have most keys, so they start first and short blocks fill the
    gaps. That goes for a section of matrices at a time, whose keys can then stay in the cache.
    """
    number = matrices * blocks - 1 - tile.workgroup_id(0)
    wanted = compute_units * _ROUNDS_A_SECTION // _SECTION_MULTIPLE
    section = ((wanted - 1) // blocks + 1) * _SECTION_MULTIPLE
    first = number // (section * blocks) * section
    within, size = number - first * blocks, section.minimum(matrices - first)
    return first + within % size, within // size


class Rows:
    """The queries of one head."""

    def __init__(self, spec: AttentionSpec, q: Array, kv_heads: Value) -> None:
        self.count, heads, self.queries = spec.schedule.tile[0], q.size(1), q.size(2)
        self._take(spec, q.size(0) * heads, self.queries)
        self.sequence, self._head = self.matrix // heads, self.matrix % heads
        self.kv_head = self._head // (heads // kv_heads)
        self.first_query = self.first
        self.last_query = (self.first + self.count).minimum(self.queries) - 1
        self.query = tile.iota((self.count, 1), 0) + self.first

    def _take(self, spec: AttentionSpec, matrices: Value, rows: Value) -> None:
        blocks = (rows + (self.count - 1)) // self.count
        self.matrix, block = _place(matrices, blocks, spec.target.compute_units)
        self.first = block * self.count

    def load(self, array: Array, column: int, width: int) -> Value:
        return array.load((self.sequence, self._head, self.first, column), (self.count, width))

    def store(self, array: Array, values: Value, column: int) -> None:
        array.store(values, (self.sequence, self._head, self.first, column))

    def of_heads(self, vector: Array) -> Value:
        return tile.full((self.count, 1), vector[self._head], vector.element)

    def of_mask(self, mask: Array, key: Value, shape: Sequence[int], edges: Sequence[str]) -> Value:
        """`shape` has one row if the mask is the same for all."""
        row = self.first if shape[0] > 1 else 0
        return mask.load((self.sequence, self._head, row, key), shape, edges=edges)


class PackedRows(Rows):
    """The queries of a group of heads. q and out are [batch, Lq, heads, D]."""

    def __init__(self, spec: AttentionSpec, q: Array, kv_heads: Value) -> None:
        self.count, self.queries, group = spec.schedule.tile[0], q.size(1), q.size(2) // kv_heads
        self._take(spec, q.size(0) * kv_heads, self.queries * group)
        self.sequence, self.kv_head = self.matrix // kv_heads, self.matrix % kv_heads
        self.first_query = self.first // group
        self.last_query = ((self.first + (self.count - 1)) // group).minimum(self.queries - 1)
        numbers = tile.iota((self.count, 1), 0) + self.first
        self.query = numbers.apply("arith.divui", group)
        self._head = numbers - self.query * group + self.kv_head * group
        self._has_mask_by_head = spec.has_mask_by_head

    def _origin(self, query: Value, column: int) -> tuple[Value | int, ...]:
        """A gather has one matrix, so each query gets its own. The other rows lie outside."""
        return self.sequence, query, self._head.where(self.query == query, -1), column

    def load(self, array: Array, column: int, width: int) -> Value:
        def add_query(query: Value, held: Value) -> Value:
            loaded = array.load(self._origin(query, column), (self.count, width))
            return (loaded.bitcast("i16") | held.bitcast("i16")).bitcast(array.element)

        first = array.load(self._origin(self.first_query, column), (self.count, width))
        return tile.loop(self.first_query + 1, self.last_query + 1, 1, add_query, first)

    def store(self, array: Array, values: Value, column: int) -> None:
        def store_query(query: Value, _: object) -> None:
            array.store(rounded, self._origin(query, column))

        rounded = values.astype(array.element)
        tile.loop(self.first_query, self.last_query + 1, 1, store_query)

    def of_heads(self, vector: Array) -> Value:
        return vector.load((self._head,), (self.count, 1))

    def of_mask(self, mask: Array, key: Value, shape: Sequence[int], edges: Sequence[str]) -> Value:
        rows = 0 if shape[0] == 1 else self._head if self._has_mask_by_head else self.query
        return mask.load((self.sequence, 0, rows, key), shape, edges=edges)
