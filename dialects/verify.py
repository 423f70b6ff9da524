"""The dialect's rules beyond what IRDL can say. Every error carries its op's location."""

from __future__ import annotations

from mlir import ir

from mxir.dialects import (  # noqa: F401 (they add rules)
    ops,
    queries,
    verify_dots,
    verify_groups,
    verify_memory,
    verify_quantised,
)
from mxir.dialects.attributes import (
    array_type,
    attribute_of,
    is_lds,
    is_tensor,
    is_tile,
    lds_type,
    tile_type,
)
from mxir.dialects.elements import I1, I32
from mxir.dialects.errors import Diagnostic, Error, IRError
from mxir.dialects.hardware.targets import Target, target_named
from mxir.dialects.lane_ops import MATRIX_OPS, verify_matrix_op
from mxir.dialects.rules import (
    RULES,
    UNTILED_RULES,
    encoding_text,
    has_encodings,
    require_only_attributes,
    require_product_shapes,
    require_same_element,
    require_same_encoding,
    untiled_shape,
    verifies,
)
from mxir.dialects.signature import SIGNATURE, Signature
from mxir.dialects.support.bindings import at, blocks, body, children, producer, walk
from mxir.dialects.types import ACCESS_BYTES, MAX_SIZE, shape_text

MAX_TILE_WORK = 1 << 19
"""Lowering unrolls each op over a lane's elements, so a short text could keep it busy for hours."""

# These lower to as many as dozens of ops for each element.
_COSTLY = (
    *("mx.load", "mx.gather", "mx.store", "mx.scatter", "mx.print", "mx.assert"),
    *("mx.convert_layout", "mx.dequantize", "math."),
)
_MAX_DIAGNOSTICS = 100


def verify(module: ir.Operation) -> None:
    """Raise an `IRError` with each function's first fault. MLIR's verifier must have passed."""
    module_target = _stated_target(module)
    diagnostics: list[Diagnostic] = []
    work = 0
    for function in children(body(module)):
        try:
            target = _stated_target(function) or module_target
            is_graph_level = queries.is_graph_level(function)
            for op in walk(function):
                with at(op):
                    work += _verify_op(op, target, is_graph_level)
                    if work > MAX_TILE_WORK:
                        raise Error("is past the limit on tile ops in a module; use a loop")
        except IRError as error:
            diagnostics += error.diagnostics
        if work > MAX_TILE_WORK or len(diagnostics) >= _MAX_DIAGNOSTICS:
            break
    if diagnostics:
        raise IRError(diagnostics)


def _stated_target(op: ir.Operation) -> Target | None:
    with at(op):
        if SIGNATURE in op.attributes:
            return target_named(Signature.from_fields(attribute_of(op, SIGNATURE)).target)
        return target_named(attribute_of(op, ops.TARGET)) if ops.TARGET in op.attributes else None


def _verify_op(op: ir.Operation, target: Target | None, is_graph_level: bool) -> int:
    """Gives the op's share of `MAX_TILE_WORK`."""
    registers = 0
    arguments = [argument for block in blocks(op) for argument in block.arguments]
    for value in (*op.results, *arguments):
        if is_tile(value.type):
            registers += tile_type(value.type).layout.register_count
        elif is_lds(value.type):
            lds_type(value.type)
            if op.name not in ("mx.lds_alloc", "mx.lds_slot"):
                raise Error("cannot pass an LDS buffer on; use the result of mx.lds_alloc itself")
        elif op.name in ("mx.guard", *ops.VIEWS):
            continue  # unlike an argument, a view may have an offset
        elif isinstance(value.type, ir.MemRefType) and "#mx." in str(value.type.memory_space):
            array_type(value.type)
    if is_graph_level and op.name in UNTILED_RULES and not is_tile(op.operands[0].type):
        UNTILED_RULES[op.name](op)
    elif op.name in RULES:
        RULES[op.name](op)
    elif queries.is_elementwise(op):
        _elementwise(op)
    elif op.name.startswith(MATRIX_OPS):
        verify_matrix_op(op, target)
    if not registers and not op.name.startswith(("mx.", "scf.")):
        return 0
    tiles = [tile_type(operand.type) for operand in op.operands if is_tile(operand.type)]
    registers += sum(tile.layout.register_count for tile in tiles)
    return max(registers * (32 if op.name.startswith(_COSTLY) else 1), 128) if registers else 0


@verifies("mx.read", "mx.write")
def _read_or_write(op: ir.Operation) -> None:
    value = op.results[0] if op.name == "mx.read" else op.operands[0]
    shape, array = untiled_shape(value.type), array_type(op.operands[-1].type)
    if shape != array.shape:
        raise Error(f"has a {shape_text(shape)} tensor but a {shape_text(array.shape)} array")
    require_same_element(op.operands[-1].type, value.type)


@verifies("mx.matmul")
def _matmul(op: ir.Operation) -> None:
    a, b, product = (untiled_shape(value.type) for value in (*op.operands[:2], *op.results))
    require_only_attributes(op)
    is_split = len(product) == len(a) + 1 and bool(product[0])
    require_product_shapes(a, b, product[is_split:])


@verifies("mx.lds_alloc")
def _lds_alloc(op: ir.Operation) -> None:
    if lds_type(op.results[0].type).element == I1:
        raise Error("cannot hold i1; use i8")
    _require_count(op, "slots", range(1, ops.MAX_SLOTS + 1), default=1)
    _require_count(op, "offset", range(MAX_SIZE), default=0)
    if attribute_of(op, "offset", 0) % ACCESS_BYTES:
        raise Error(f"needs 'offset' to be a multiple of {ACCESS_BYTES} bytes")


@verifies("scf.for")
def _loop(op: ir.Operation) -> None:
    _require_count(op, ops.LDS_BUFFERS, range(1, ops.MAX_SLOTS + 1), default=1)


@verifies("mx.lds_slot")
def _lds_slot(op: ir.Operation) -> None:
    require_only_attributes(op, "ahead")
    if not (ring := producer(op.operands[0], "mx.lds_alloc")):
        raise Error("needs the result of mx.lds_alloc itself")
    _lds_alloc(ring)  # in a function of several blocks, it may come later in the text
    _require_count(op, "ahead", range(attribute_of(ring, "slots", 1)))


@verifies("mx.lds_wait")
def _lds_wait(op: ir.Operation) -> None:
    require_only_attributes(op, "pending")
    _require_count(op, "pending", range(ops.MAX_PENDING + 1), default=0)


@verifies("mx.barrier")
def _barrier(op: ir.Operation) -> None:
    _require_count(op, "half", range(2), default=0)
    _require_count(op, "priority", range(4), default=0)
    if type(attribute_of(op, "lds_only", False)) is not bool:
        raise Error("needs 'lds_only' to be true or false")


def _require_count(op: ir.Operation, name: str, allowed: range, default: int | None = None) -> None:
    count = attribute_of(op, name, default)
    if type(count) is not int or count not in allowed:
        raise Error(f"needs '{name}' to be an integer from {allowed[0]} to {allowed[-1]}")


@verifies("mx.lds_load", "mx.lds_store")
def _lds_access(op: ir.Operation) -> None:
    value, memref = (op.results or op.operands)[0], op.operands[-1]
    require_same_element(memref.type, value.type)
    _require_part(op, tile_type(value.type).shape, lds_type(memref.type).shape, "buffer")


def _require_part(
    op: ir.Operation, part: tuple[int, ...], whole: tuple[int, ...], noun: str
) -> None:
    origin, rank = queries.part_origin(op), len(whole)
    require_only_attributes(op, "at")
    if len(part) != rank:
        raise Error(f"has a tile of rank {len(part)} but a {noun} of rank {rank}")
    if not isinstance(origin, tuple) or [type(start) for start in origin] != [int] * rank:
        raise Error(f"needs 'at' to hold {rank} integers")
    for start, size, room in zip(origin, part, whole, strict=True):
        if start % size or not 0 <= start <= room - size:
            raise Error(
                f"cannot place a {shape_text(part)} tile at {list(origin)} in a "
                f"{shape_text(whole)} {noun}; it must fit, at a multiple of its shape"
            )


@verifies("mx.iota")
def _iota(op: ir.Operation) -> None:
    tile, axis = tile_type(op.results[0].type), attribute_of(op, "axis")
    require_only_attributes(op, "axis")
    if tile.element != I32 or type(axis) is not int or not 0 <= axis < len(tile.shape):
        raise Error("needs to give an i32 tile, and 'axis' to name one of its axes")


@verifies("mx.convert_layout")
def _convert_layout(op: ir.Operation) -> None:
    source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    require_same_element(op.operands[0].type, op.results[0].type)
    long_axes = [[size for size in tile.shape if size > 1] for tile in (source, result)]
    if "at" not in op.attributes and long_axes[0] == long_axes[1]:
        require_only_attributes(op)
        return
    if "at" not in op.attributes:
        raise Error(f"cannot reshape {shape_text(source.shape)} to {shape_text(result.shape)}")
    _require_part(op, result.shape, source.shape, "tile")


@verifies("mx.transpose")
def _transpose(op: ir.Operation) -> None:
    source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    require_only_attributes(op)
    require_same_element(op.operands[0].type, op.results[0].type)
    if len(source.shape) < 2 or result.shape != (*source.shape[:-2], *source.shape[:-3:-1]):
        raise Error(
            f"exchanges the last two axes, so it cannot turn {shape_text(source.shape)} "
            f"into {shape_text(result.shape)}"
        )
    if has_encodings(op) and result.layout != source.layout.transposed():
        raise Error(
            f"moves no element between lanes, so {source.encoding} cannot become "
            f"{result.encoding}; use mx.convert_layout"
        )


@verifies("tensor.extract")
def _extract(op: ir.Operation) -> None:
    if is_tile(type_ := op.operands[0].type) and max(shape := tile_type(type_).shape) > 1:
        raise Error(
            f"needs a tile of one element, not {shape_text(shape)}; reduce it, or take a part"
        )


@verifies("mx.print")
def _print(op: ir.Operation) -> None:
    require_only_attributes(op, "label")
    for type_ in (operand.type for operand in op.operands):
        if is_tensor(type_):
            tile_type(type_)
        elif not isinstance(type_, ir.IndexType | ir.IntegerType | ir.FloatType):
            raise Error(f"prints a tile or a scalar, not {type_}")


@verifies("mx.assert")
def _assert(op: ir.Operation) -> None:
    require_only_attributes(op, "msg")
    if (element := tile_type(op.operands[0].type).element) != I1:
        raise Error(f"needs a tile of i1, not of {element}")


@verifies("mx.broadcast")
def _broadcast(op: ir.Operation) -> None:
    source_type, result_type = op.operands[0].type, op.results[0].type
    require_same_element(source_type, result_type)
    if not isinstance(source_type, ir.ShapedType):
        return
    source, result = tile_type(source_type), tile_type(result_type)
    if source.encoding != result.encoding:
        raise Error(
            f"cannot change the encoding, {encoding_text(source)}, to {encoding_text(result)}; "
            "use mx.convert_layout"
        )
    if any(old not in (1, new) for old, new in zip(source.shape, result.shape, strict=True)):
        raise Error(
            f"can stretch only axes of length 1, not {shape_text(source.shape)} "
            f"to {shape_text(result.shape)}"
        )


def _reduction(op: ir.Operation) -> tuple[int, str]:
    axis, kind = attribute_of(op, "axis"), attribute_of(op, "kind")
    require_only_attributes(op, "axis", "kind")
    require_same_element(op.operands[0].type, op.results[0].type)
    if kind not in ops.REDUCTIONS:
        raise Error(f"has the kind '{kind}'; choose from {', '.join(ops.REDUCTIONS)}")
    return axis, kind


@verifies("mx.reduce", untiled=True)
def _untiled_reduce(op: ir.Operation) -> None:
    axis, kind = _reduction(op)
    parts, total = untiled_shape(op.operands[0].type), untiled_shape(op.results[0].type)
    if (axis, kind, parts[1:]) != (0, "add", total):
        raise Error("can only sum an untiled tensor along its first axis, which it drops")


@verifies("mx.reduce")
def _reduce(op: ir.Operation) -> None:
    axis, _ = _reduction(op)
    source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    if type(axis) is not int or not 0 <= axis < len(source.shape):
        raise Error(f"has the axis {axis}, but a tile of rank {len(source.shape)}")
    if source.element.bits < (16 if source.element.is_float else 8) or source.element.is_unsigned:
        raise Error(f"cannot reduce {source.element}; widen it first")
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    if (result.shape, result.encoding) != (shape, source.encoding):
        raise Error(
            f"must give a {shape_text(shape)} tile in the encoding of its operand, "
            f"{encoding_text(source)}, not a {result}"
        )


def _elementwise(op: ir.Operation) -> None:
    tiles = [tile_type(v.type) for v in (*op.operands, *op.results) if is_tile(v.type)]
    for tile in tiles:
        require_same_encoding(tiles[0], tile)
    if any(tile.layout != tiles[0].layout for tile in tiles):
        raise Error("changes the default k_width along with the element type; state k_width")
