"""Builders for the dialect's ops and the control flow around them, at the insertion point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import mlir.dialects.memref as memref
from mlir import ir

from mxir.dialects.attributes import (
    array_type,
    element_of,
    is_tensor,
    tile_type,
    to_attribute,
    to_type,
)
from mxir.dialects.elements import F32, I32, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, create, emit, with_element
from mxir.dialects.fields import Field, field_view
from mxir.dialects.layouts.encodings import Distributed
from mxir.dialects.support.bindings import blocks, body, erase
from mxir.dialects.types import ArrayType, LdsType, TileType

Index = Expr | int


# Attributes that the passes read.
TARGET = "mx.target"
KERNEL = "mx.kernel"
SCHEDULE = "mx.schedule"
PREFETCH = "mx.prefetch"
LDS_BUFFERS = "mx.lds_buffers"
PING_PONG = "mx.ping_pong"
RARE = "mx.rare"  # on a select whose condition seldom holds
PARTIAL = "mx.partial"  # on a lowered barrier that only some waves reach
WAVES = "mx.waves"
NAME = "mx.name"

DOTS = ("mx.dot", "mx.scaled_dot", "mx.partial_dot")
LDS_ACCESSES = ("mx.lds_load", "mx.lds_store", "mx.lds_copy")
WRITES = ("mx.write", "mx.write_groups", "mx.write_chosen")
GRAPH_OPS = ("mx.read", "mx.matmul", "mx.unpack", "mx.take", "mx.repeat", *WRITES)
LOADS = ("mx.load", "mx.gather", "memref.load")
STORES = ("mx.store", "mx.scatter", "memref.store", "memref.atomic_rmw")
VIEWS = ("memref.subview", "memref.transpose", "memref.cast")
WRITES_MEMORY = (*STORES, "llvm.store", "llvm.atomicrmw", "func.call")
LANE_LEVEL = ("llvm.", "rocdl.", "nvvm.", "vector.", "amdgpu.", "ub.")

EDGES = ("zero", "any", "none")
"""What a load gives past the end of an axis: zeros, any values, or it never comes near it."""

MAX_SLOTS = 8
"""Of a ring of LDS buffers."""

MAX_PENDING = 63
"""Of the copies that an `mx.lds_wait` leaves in flight."""

REDUCTIONS = ("add", "mul", "min", "max", "minnum", "maxnum")

ATOMICS = {"add": ("addi", "addf"), "min": ("mins", "minnumf"), "max": ("maxs", "maxnumf")}
"""Each with its kinds of `memref.atomic_rmw`, for integers and for floats."""


def kernel_function(
    name: str, parameters: Mapping[str, ArrayType | Element | str]
) -> tuple[ir.Operation, ir.Block]:
    """An empty kernel and its body, which still needs its `func.return`."""
    types = [to_type(parameter) for parameter in parameters.values()]
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [])),
        "arg_attrs": to_attribute([{NAME: name} for name in parameters]),
        KERNEL: ir.UnitAttr.get(),
    }
    function = ir.Operation.create("func.func", attributes=attributes, regions=1).operation
    return function, function.regions[0].blocks.append(*types)


def index(value: Index) -> ir.Value:
    """Any integer scalar serves."""
    number = Expr.of("index", value)
    if isinstance(number.type, ir.IntegerType):
        return convert(number, I32).cast("arith.index_cast", "index").value
    if not isinstance(number.type, ir.IndexType):
        raise Error(f"an index must be an integer scalar, not {number.type}")
    return number.value


def grid_id(name: str, axis: str) -> Expr:
    """`gpu.block_id` or `gpu.thread_id`."""
    dimension = ir.Attribute.parse(f"#gpu<dim {axis}>")
    return Expr(emit(name, [], to_type("index"), dimension=dimension))


def size(array: ir.Value, axis: int) -> Expr:
    axis %= ir.MemRefType(array.type).rank
    return Expr(emit("memref.dim", [array, index(axis)], to_type("index")))


def read(array: ir.Value) -> ir.Value:
    type_ = ir.MemRefType(array.type)
    return emit("mx.read", [array], ir.RankedTensorType.get(type_.shape, type_.element_type))


def matmul(
    a: ir.Value, b: ir.Value, accumulator: Element, parts: int = 1, k: Expr | None = None
) -> ir.Value:
    """With several `parts` of K, their products lie along a new first axis."""
    shape = [parts] * (parts > 1) + [
        *ir.ShapedType(a.type).shape[:-1],
        ir.ShapedType(b.type).shape[-1],
    ]
    operands = [a, b] if k is None else [a, b, k.value]
    return emit("mx.matmul", operands, ir.RankedTensorType.get(shape, to_type(accumulator)))


def unpack(bytes_: ir.Value, axis: int, element: Element) -> ir.Value:
    return emit("mx.unpack", [bytes_], with_element(bytes_.type, element), axis=axis)


def take(source: ir.Value, indices: ir.Value, axis: int) -> ir.Value:
    return emit(
        "mx.take", [source, indices], with_element(indices.type, element_of(source.type)), axis=axis
    )


def repeat(source: ir.Value, axis: int, count: int) -> ir.Value:
    """Its length along `axis` must be dynamic."""
    return emit("mx.repeat", [source], source.type, axis=axis, count=count)


def dequantize(
    codes: ir.Value,
    scales: ir.Value,
    zero_points: ir.Value | None,
    element: Element,
    axis: int,
    block: int | None = None,
    interleaved: bool = False,
    offsets: ir.Value | None = None,
    table: Sequence[float] = (),
    short_scales: bool = False,
) -> ir.Value:
    """Only untiled tensors need `block`; the shapes of tiles show it. `offsets` can only take the
    place of `zero_points`."""
    return emit(
        "mx.dequantize",
        [x for x in (codes, scales, zero_points, offsets) if x is not None],
        with_element(codes.type, element),
        axis=axis,
        block=block,
        interleaved=interleaved or None,
        offsets=offsets is not None or None,
        table=ir.DenseF32ArrayAttr.get(list(table)) if table else None,
        short_scales=short_scales or None,
    )


def sum_of_parts(parts: ir.Value) -> ir.Value:
    type_ = ir.RankedTensorType(parts.type)
    total = ir.RankedTensorType.get(type_.shape[1:], type_.element_type)
    return emit("mx.reduce", [parts], total, axis=0, kind="add")


def write(value: ir.Value, array: ir.Value) -> None:
    create("mx.write", [value, array])


def guard(array: ir.Value, condition: Expr) -> ir.Value:
    return emit("mx.guard", [array, condition.value], array.type)


def field(bytes_: ir.Value, axis: int, of: Field, element: Element) -> ir.Value:
    view = to_type(field_view(array_type(bytes_.type), axis, element))
    attributes = {"record": of.record, "planes": of.planes, "flip": of.flip or None}
    return emit("mx.field", [bytes_], view, axis=axis, **attributes)


class Slice(NamedTuple):
    """What a `memref.subview` takes of one axis."""

    start: ir.Value | int
    size: ir.Value | int
    step: int
    is_kept: bool = True


def subview(array: ir.Value, slices: Sequence[Slice]) -> ir.Value:
    source, dynamic = ir.MemRefType(array.type), ir.ShapedType.get_dynamic_size()
    *lists, _ = zip(*slices, strict=True)
    starts, lengths, _ = ([x for x in numbers if not isinstance(x, int)] for numbers in lists)
    offsets, sizes, steps = ([x if isinstance(x, int) else dynamic for x in xs] for xs in lists)
    strides = [
        stride if stride == dynamic else stride * step
        for stride, step in zip(source.get_strides_and_offset()[0], steps, strict=True)
    ]
    kept = [axis for axis, part in enumerate(slices) if part.is_kept]
    type_ = _view_type(source, [sizes[x] for x in kept], [strides[x] for x in kept], dynamic)
    return memref.SubViewOp(type_, array, starts, lengths, [], offsets, sizes, steps).result


def transposed_view(array: ir.Value, axes: Sequence[int]) -> ir.Value:
    source = ir.MemRefType(array.type)
    strides, offset = source.get_strides_and_offset()
    type_ = _view_type(source, [source.shape[x] for x in axes], [strides[x] for x in axes], offset)
    permutation = ir.AffineMapAttr.get(ir.AffineMap.get_permutation(list(axes)))
    return emit("memref.transpose", [array], type_, permutation=permutation)


def _view_type(source: ir.MemRefType, shape: list[int], strides: list[int], offset: int) -> ir.Type:
    layout = ir.StridedLayoutAttr.get(offset, strides)
    return ir.MemRefType.get(shape, source.element_type, layout, source.memory_space)


def broadcast(source: ir.Value, result: ir.Type | TileType) -> ir.Value:
    return emit("mx.broadcast", [source], to_type(result))


def load(
    array: ir.Value,
    origin: Sequence[Index],
    shape: tuple[int, ...],
    encoding: Distributed | None = None,
    edges: Sequence[str] | None = None,
) -> ir.Value:
    tile = to_type(TileType(shape, element_of(array.type), encoding))
    return emit("mx.load", [array, *map(index, origin)], tile, edges=edges)


def store(
    tile: ir.Value, array: ir.Value, origin: Sequence[Index], atomic: str | None = None
) -> ir.Operation:
    """An atomic one has a result: what the array held before."""
    operands = [tile, array, *map(index, origin)]
    return create("mx.store", operands, [tile.type] if atomic else [], atomic=atomic)


def gather(array: ir.Value, rows: Expr, columns: Expr, batch: Sequence[Index]) -> ir.Value:
    operands = [array, rows.value, columns.value, *map(index, batch)]
    return emit("mx.gather", operands, with_element(rows.type, element_of(array.type)))


def gather_rows(
    array: ir.Value,
    rows: Expr,
    column: Index,
    width: int,
    batch: Sequence[Index] = (),
    edges: Sequence[str] | None = None,
) -> ir.Value:
    """`rows` is a tile with one column."""
    numbers = tile_type(rows.type)
    tile = TileType((numbers.shape[0], width), element_of(array.type), numbers.encoding)
    operands = [array, rows.value, index(column), *map(index, batch)]
    return emit("mx.gather", operands, to_type(tile), edges=edges)


def scatter(
    tile: ir.Value,
    array: ir.Value,
    rows: Expr,
    columns: Expr,
    batch: Sequence[Index] = (),
    atomic: str | None = None,
) -> ir.Operation:
    """`columns` is a tile like `rows`, or the first of consecutive ones."""
    operands = [tile, array, rows.value, columns.value, *map(index, batch)]
    return create("mx.scatter", operands, [tile.type] if atomic else [], atomic=atomic)


def iota(shape: tuple[int, ...], encoding: Distributed | None, axis: int) -> Expr:
    return Expr(emit("mx.iota", [], to_type(TileType(shape, I32, encoding)), axis=axis))


def dot(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return emit("mx.dot", [a, b, c], c.type)


def convert_layout(
    tile: ir.Value, encoding: Distributed | None, shape: tuple[int, ...] | None = None
) -> ir.Value:
    """`shape` may add or drop axes of length 1."""
    source = tile_type(tile.type)
    result = TileType(shape or source.shape, source.element, encoding)
    return emit("mx.convert_layout", [tile], to_type(result))


def conform(value: ir.Value, like: ir.Type) -> ir.Value:
    """`value` with the encoding of `like`, if just one of the two has an encoding.

    Upstream ops need equal types. The conversion is a hint, which `mx-choose-layouts` follows.
    """
    if not is_tensor(value.type) or not is_tensor(like):
        return value
    own, wanted = tile_type(value.type).encoding, tile_type(like).encoding
    return convert_layout(value, wanted) if (own is None) != (wanted is None) else value


def convert_part(
    tile: ir.Value, encoding: Distributed | None, shape: tuple[int, ...], at: Sequence[int]
) -> ir.Value:
    result = TileType(shape, element_of(tile.type), encoding)
    return emit("mx.convert_layout", [tile], to_type(result), at=at)


def transpose(tile: ir.Value) -> ir.Value:
    """The result's encoding is left open."""
    source = tile_type(tile.type)
    if source.encoding:
        tile = convert_layout(tile, None)
    shape = (*source.shape[:-2], *source.shape[-2:][::-1])
    return emit("mx.transpose", [tile], to_type(TileType(shape, source.element)))


def reduce(tile: ir.Value, axis: int, kind: str) -> ir.Value:
    source = tile_type(tile.type)
    result = replace(source, shape=(*source.shape[:axis], 1, *source.shape[axis + 1 :]))
    return emit("mx.reduce", [tile], to_type(result), axis=axis, kind=kind)


def extract(tile: ir.Value) -> Expr:
    """The only element of a tile."""
    type_ = ir.ShapedType(tile.type)
    return Expr(emit("tensor.extract", [tile, *[index(0)] * type_.rank], type_.element_type))


def lds_alloc(buffer: LdsType, slots: int = 1) -> ir.Value:
    return emit("mx.lds_alloc", [], to_type(buffer), slots=slots if slots > 1 else None)


def lds_load(buffer: ir.Value, tile: TileType, at: Sequence[int] | None = None) -> ir.Value:
    return emit("mx.lds_load", [buffer], to_type(tile), at=at)


def lds_store(tile: ir.Value, buffer: ir.Value, at: Sequence[int] | None = None) -> None:
    create("mx.lds_store", [tile, buffer], at=at)


def lds_slot(ring: ir.Value, turn: Index, ahead: int) -> ir.Value:
    return emit("mx.lds_slot", [ring, index(turn)], ring.type, ahead=ahead)


def lds_copy(
    array: ir.Value, origin: Sequence[ir.Value], buffer: ir.Value, edges: Sequence[str]
) -> ir.Operation:
    return create("mx.lds_copy", [buffer, array, *origin], edges=edges)


def lds_wait(pending: int = 0) -> None:
    create("mx.lds_wait", pending=pending or None)


def barrier(half: int | None = None, priority: int | None = None, lds_only: bool = False) -> None:
    create("mx.barrier", half=half, priority=priority, lds_only=lds_only or None)


def convert(value: Expr, element: Element) -> Expr:
    """`value` in another element type: rounded to nearest even, or wrapped, if that is narrower."""
    source = element_of(value.type)
    if source == element:
        return value
    if source.is_float and element.is_float:
        if source.bits == element.bits:
            return convert(value.cast("arith.extf", F32), element)
        return value.cast("arith.extf" if source.bits < element.bits else "arith.truncf", element)
    if any(x.is_float and x.bits <= 8 for x in (source, element)):
        return convert(convert(value, F32), element)
    if element.is_float:
        signless = value.cast("tensor.bitcast", f"i{source.bits}")
        is_unsigned = source.is_unsigned or source.bits == 1
        return signless.cast("arith.uitofp" if is_unsigned else "arith.sitofp", element)
    # `arith` knows only signless integers.
    if source.is_float:
        name = "arith.fptoui" if element.is_unsigned else "arith.fptosi"
    else:
        value = value.cast("tensor.bitcast", f"i{source.bits}")
        widening = "arith.extui" if source.is_unsigned or source.bits == 1 else "arith.extsi"
        name = widening if source.bits < element.bits else "arith.trunci"
    return value.cast(name, f"i{element.bits}").cast("tensor.bitcast", element)


def retyped_copy(
    op: ir.Operation, operands: Sequence[ir.Value], results: Sequence[ir.Type]
) -> ir.Operation:
    """`op`, which has no regions, on other operands and with other result types."""
    attributes = {name: op.attributes[name] for name in op.attributes}
    return ir.Operation.create(op.name, list(results), list(operands), attributes).operation


def loop(
    start: Index,
    stop: Index,
    step: Index,
    initial: Sequence[ir.Value],
    iteration: Callable[[Expr, list[ir.Value]], Sequence[ir.Value]],
    prefetch: bool = False,
    lds_buffers: int = 1,
    ping_pong: bool = False,
) -> list[ir.Value]:
    """An `scf.for`. `iteration` maps the counter and the carried values to the next ones."""
    op = empty_loop(index(start), index(stop), index(step), initial)
    if prefetch:
        op.attributes[PREFETCH] = ir.UnitAttr.get()
    if ping_pong:
        op.attributes[PING_PONG] = ir.UnitAttr.get()
    if lds_buffers != 1:
        set_attribute(op, LDS_BUFFERS, lds_buffers)
    counter, *carried = body(op).arguments
    with ir.InsertionPoint(body(op)):
        create("scf.yield", iteration(Expr(counter), list(carried)))
    return list(op.results)


def empty_loop(
    start: ir.Value, stop: ir.Value, step: ir.Value, initial: Sequence[ir.Value]
) -> ir.Operation:
    types = [value.type for value in initial]
    op = ir.Operation.create("scf.for", types, [start, stop, step, *initial], regions=1).operation
    op.regions[0].blocks.append(start.type, *types)
    return op


def while_loop(
    initial: Sequence[ir.Value],
    condition: Callable[[list[ir.Value]], Expr],
    iteration: Callable[[list[ir.Value]], Sequence[ir.Value]],
) -> list[ir.Value]:
    """An `scf.while`. Both functions get the carried values."""
    types = [value.type for value in initial]
    op = ir.Operation.create("scf.while", types, list(initial), regions=2)
    before, after = (region.blocks.append(*types) for region in op.regions)
    with ir.InsertionPoint(before):
        create("scf.condition", [condition(list(before.arguments)).value, *before.arguments])
    with ir.InsertionPoint(after):
        create("scf.yield", iteration(list(after.arguments)))
    return list(op.results)


def when(
    condition: Expr,
    then: Callable[[], Sequence[ir.Value] | None],
    otherwise: Sequence[ir.Value] = (),
) -> list[ir.Value]:
    """An `scf.if` that gives the values of `then`, or else `otherwise`."""
    types = [value.type for value in otherwise]
    op = ir.Operation.create("scf.if", types, [condition.value], regions=2)
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        create("scf.yield", then() or ())
    if otherwise:
        with ir.InsertionPoint(op.regions[1].blocks.append()):
            create("scf.yield", otherwise)
    return list(op.results)


def branch(
    condition: Expr, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value]
) -> ir.Value:
    """An `scf.if` that gives the value of `then` or of `otherwise`."""
    sides = Branches(condition)
    with sides.then:
        first = then()
    with sides.otherwise:
        second = otherwise()
    return sides.finish([first], [second])[0]


class Branches:
    """The two sides of an `scf.if`. The op needs its results' types when it is made, and only its
    blocks will show those, so they start in a draft."""

    def __init__(self, condition: Expr) -> None:
        self._draft = ir.Operation.create("scf.if", [], [condition.value], regions=2).operation
        self.then, self.otherwise = (
            ir.InsertionPoint(region.blocks.append()) for region in self._draft.regions
        )

    def finish(
        self, then: Sequence[ir.Value], otherwise: Sequence[ir.Value] | None
    ) -> list[ir.Value]:
        """With what each side yields. `None` leaves the second out."""
        types, operands = [value.type for value in then], list(self._draft.operands)
        op = ir.Operation.create("scf.if", types, operands, regions=2)
        for block, region, values in zip(
            blocks(self._draft), op.regions, (then, otherwise), strict=True
        ):
            if values is not None:
                block.append_to(region)
                with ir.InsertionPoint(region.blocks[0]):
                    create("scf.yield", values)
        erase(self._draft)
        return list(op.results)


def set_attribute(op: ir.Operation, name: str, value: object) -> None:
    op.attributes[name] = to_attribute(value)
