"""The dialect's rules beyond what IRDL can say. Every error carries its op's location."""

from __future__ import annotations

import math
from collections.abc import Callable

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import (
    array_type,
    attribute_of,
    element_of,
    is_lds,
    is_tile,
    lds_type,
    shape_of,
    tile_type,
)
from mxir.dialects.bindings import at, blocks, body, children, walk
from mxir.dialects.elements import F32, F64, I1
from mxir.dialects.encodings import DotOperand, Wmma
from mxir.dialects.errors import Diagnostic, Error, IRError
from mxir.dialects.instructions import Instruction, instructions_for
from mxir.dialects.lane_ops import MATRIX_OPS, verify_matrix_op
from mxir.dialects.signature import SIGNATURE, Signature
from mxir.dialects.targets import Target, target_named
from mxir.dialects.types import TileType, shape_text

MAX_INSTRUCTIONS_PER_DOT = 4096

MAX_TILE_WORK = 1 << 19
"""Lowering unrolls each op over a lane's elements, so a short text could keep it busy for hours."""

_COSTLY = ("mx.load", "mx.store", "mx.convert_layout", "math.")  # up to dozens of ops an element
_MAX_DIAGNOSTICS = 100

Rule = Callable[[ir.Operation], None]
_RULES: dict[str, Rule] = {}


def verify(module: ir.Operation) -> None:
    """Raise an `IRError` with each function's first fault. MLIR's verifier must have passed."""
    module_target = _stated_target(module)
    diagnostics: list[Diagnostic] = []
    work = 0
    for function in children(body(module)):
        try:
            target = _stated_target(function) or module_target
            for op in walk(function):
                with at(op):
                    work += _verify_op(op, target)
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


def _verify_op(op: ir.Operation, target: Target | None) -> int:
    """Gives the op's share of `MAX_TILE_WORK`."""
    registers = 0
    arguments = [argument for block in blocks(op) for argument in block.arguments]
    for value in (*op.results, *arguments):
        if is_tile(value.type):
            registers += tile_type(value.type).layout.register_count
        elif is_lds(value.type):
            lds_type(value.type)
            if op.name != "mx.lds_alloc":
                raise Error("cannot pass an LDS buffer on; use the result of mx.lds_alloc itself")
        elif isinstance(value.type, ir.MemRefType) and "#mx." in str(value.type.memory_space):
            array_type(value.type)
    if op.name in _RULES:
        _RULES[op.name](op)
    elif ops.is_elementwise(op):
        _elementwise(op)
    elif op.name.startswith(MATRIX_OPS):
        verify_matrix_op(op, target)
    if not registers and not op.name.startswith(("mx.", "scf.")):
        return 0
    tiles = [tile_type(operand.type) for operand in op.operands if is_tile(operand.type)]
    registers += sum(tile.layout.register_count for tile in tiles)
    return max(registers * (32 if op.name.startswith(_COSTLY) else 1), 128) if registers else 0


def _verifies(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _require_only_attributes(op: ir.Operation, *known: str) -> None:
    # A misspelt attribute would otherwise be ignored. Names with a prefix belong to others.
    for name in op.attributes:
        if "." not in name and name not in known:
            raise Error(f"has no attribute '{name}'")


def _require_same_element(first: ir.Type, second: ir.Type) -> None:
    if element_of(first) != element_of(second):
        raise Error(f"cannot change the element type, {element_of(first)}, to {element_of(second)}")


def _whole_operand(type_: ir.Type) -> tuple[int | None, ...]:
    if is_tile(type_) or len(shape_of(type_)) < 2:
        raise Error(f"needs a matrix, or a batch of them, with no encoding, not {type_}")
    element_of(type_)
    return shape_of(type_)


@_verifies("mx.read", "mx.write")
def _read_or_write(op: ir.Operation) -> None:
    value = op.results[0] if op.name == "mx.read" else op.operands[0]
    shape, array = _whole_operand(value.type), array_type(op.operands[-1].type)
    if shape != array.shape:
        raise Error(f"has a {shape_text(shape)} tensor but a {shape_text(array.shape)} array")
    _require_same_element(op.operands[-1].type, value.type)


@_verifies("mx.matmul")
def _matmul(op: ir.Operation) -> None:
    a, b, product = (_whole_operand(value.type) for value in (*op.operands, *op.results))
    _require_only_attributes(op)
    is_split = len(product) == len(a) + 1 and bool(product[0])
    _require_product_shapes(a, b, product[is_split:])


def _require_product_shapes(*shapes: tuple[int | None, ...]) -> None:
    a, b, d = shapes
    if (a[:-1], a[-1], b[:-2], b[-1]) != (d[:-1], b[-2], d[:-2], d[-1]):
        raise Error(f"cannot multiply {shape_text(a)} by {shape_text(b)} into {shape_text(d)}")


@_verifies("mx.guard")
def _guard(op: ir.Operation) -> None:
    array_type(op.operands[0].type)


@_verifies("mx.load", "mx.store")
def _load_or_store(op: ir.Operation) -> None:
    is_load = op.name == "mx.load"
    values: list[ir.Value] = [*op.results, *op.operands]
    value, memref, *origin = values
    tile, array = tile_type(value.type), array_type(memref.type)
    _require_only_attributes(op, *(["edges"] if is_load else []))
    _require_same_element(memref.type, value.type)
    if len(origin) != len(array.shape):
        raise Error(f"needs {len(array.shape)} indices, one for each axis, but has {len(origin)}")
    if len(tile.shape) > len(array.shape):
        raise Error(f"has a tile of rank {len(tile.shape)} but an array of rank {len(array.shape)}")
    if is_load:
        edges = ops.edges_of(op)
        is_list = isinstance(edges, tuple) and len(edges) == len(tile.shape)
        if not is_list or not all(isinstance(e, str) and e in ops.EDGES for e in edges):
            raise Error('needs edges to hold "zero", "any" or "none" for each axis of the tile')


@_verifies("mx.lds_alloc")
def _lds_alloc(op: ir.Operation) -> None:
    if lds_type(op.results[0].type).element == I1:
        raise Error("cannot hold i1; use i8")


@_verifies("mx.lds_load", "mx.lds_store")
def _lds_access(op: ir.Operation) -> None:
    value, memref = (op.results or op.operands)[0], op.operands[-1]
    tile, buffer, origin = tile_type(value.type), lds_type(memref.type), ops.lds_origin(op)
    _require_only_attributes(op, "at")
    _require_same_element(memref.type, value.type)
    rank = len(buffer.shape)
    if len(tile.shape) != rank:
        raise Error(f"has a tile of rank {len(tile.shape)} but a buffer of rank {rank}")
    if not isinstance(origin, tuple) or [type(start) for start in origin] != [int] * rank:
        raise Error(f"needs 'at' to hold {rank} integers")
    for start, size, room in zip(origin, tile.shape, buffer.shape, strict=True):
        if start % size or not 0 <= start <= room - size:
            raise Error(
                f"cannot place a {shape_text(tile.shape)} tile at {list(origin)} in a "
                f"{shape_text(buffer.shape)} buffer; it must fit, at a multiple of its shape"
            )


@_verifies("mx.dot")
def _dot(op: ir.Operation) -> None:
    a, b, c, d = (tile_type(value.type) for value in (*op.operands, *op.results))
    _require_only_attributes(op)
    if c != d:
        raise Error("needs its accumulator and its result to have one type")
    if isinstance(c.encoding, DotOperand):
        raise Error("needs a #mx.wmma or #mx.blocked encoding on its accumulator")
    for index, operand in enumerate((a, b)):
        encoding = operand.encoding
        if not isinstance(encoding, DotOperand) or encoding.index != index:
            raise Error(f"needs a #mx.dot_operand encoding with index = {index} on {'AB'[index]}")
        if encoding.parent != c.encoding:
            raise Error(f"needs the parent of {'AB'[index]}'s encoding to be that of C")
    _require_product_shapes(a.shape, b.shape, c.shape)
    if isinstance(c.encoding, Wmma):
        instruction = instruction_for_dot(a, b, c)
        a_run, b_run = a.layout.run_length(-1), b.layout.run_length(-2)
        if a_run != b_run:
            raise Error(f"has k_width {a_run} on A but {b_run} on B")
        count = (
            c.layout.register_count // instruction.d.register_count * a.shape[-1] // instruction.k
        )
    elif a.element == b.element == c.element and c.element in (F32, F64):
        count = c.layout.register_count * a.shape[-1]
    else:
        raise Error("uses vector FMAs under a #mx.blocked encoding, so it needs all f32 or all f64")
    if count > MAX_INSTRUCTIONS_PER_DOT:
        raise Error(
            f"would take {count} instructions, and the limit is {MAX_INSTRUCTIONS_PER_DOT}; "
            "use a loop"
        )


def instruction_for_dot(a: TileType, b: TileType, c: TileType) -> Instruction:
    """The instruction that a dot of these tiles issues."""
    parent = c.encoding
    assert isinstance(parent, Wmma)
    first, second = (b, a) if parent.transposed else (a, b)
    rows = instructions_for(parent.version, first.element, second.element, c.element)
    rows = [row for row in rows if parent.instr_shape in (None, row.shape)]
    if not rows:
        shape = f"{shape_text(parent.instr_shape)} " if parent.instr_shape else ""
        raise Error(
            f"has no {shape}instruction for {a.element} x {b.element} into {c.element} "
            f"on WMMA version {parent.version}"
        )
    problem = (*c.shape[-2:], a.shape[-1])
    for row in rows:
        if all(size % step == 0 for size, step in zip(problem, row.shape, strict=True)):
            return row
    smallest = min((row.shape for row in rows), key=math.prod)
    raise Error(f"is {shape_text(problem)}, less than its instruction's {shape_text(smallest)}")


@_verifies("mx.convert_layout")
def _convert_layout(op: ir.Operation) -> None:
    source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    _require_same_element(op.operands[0].type, op.results[0].type)
    if source.shape != result.shape:
        raise Error(f"cannot reshape {shape_text(source.shape)} to {shape_text(result.shape)}")


@_verifies("mx.broadcast")
def _broadcast(op: ir.Operation) -> None:
    source_type, result_type = op.operands[0].type, op.results[0].type
    _require_same_element(source_type, result_type)
    if not isinstance(source_type, ir.ShapedType):
        return
    source, result = tile_type(source_type), tile_type(result_type)
    if source.encoding != result.encoding:
        raise Error("cannot change the encoding; use mx.convert_layout")
    if any(old not in (1, new) for old, new in zip(source.shape, result.shape, strict=True)):
        raise Error(
            f"can stretch only axes of length 1, not {shape_text(source.shape)} "
            f"to {shape_text(result.shape)}"
        )


@_verifies("mx.reduce")
def _reduce(op: ir.Operation) -> None:
    axis, kind = attribute_of(op, "axis"), attribute_of(op, "kind")
    _require_only_attributes(op, "axis", "kind")
    _require_same_element(op.operands[0].type, op.results[0].type)
    if kind not in ops.REDUCTIONS:
        raise Error(f"has the kind '{kind}'; choose from {', '.join(ops.REDUCTIONS)}")
    if not is_tile(op.operands[0].type):
        parts, total = _whole_operand(op.operands[0].type), _whole_operand(op.results[0].type)
        if (axis, kind, parts[1:]) != (0, "add", total):
            raise Error("can only add a whole operand up along its first axis, which it drops")
        return
    source, result = tile_type(op.operands[0].type), tile_type(op.results[0].type)
    if type(axis) is not int or not 0 <= axis < len(source.shape):
        raise Error(f"has the axis {axis}, but a tile of rank {len(source.shape)}")
    if source.element.bits < (16 if source.element.is_float else 8) or source.element.is_unsigned:
        raise Error(f"cannot reduce {source.element}; widen it first")
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    if (result.shape, result.encoding) != (shape, source.encoding):
        raise Error(f"must give a {shape_text(shape)} tile in the encoding of its operand")


def _elementwise(op: ir.Operation) -> None:
    tiles = [tile_type(v.type) for v in (*op.operands, *op.results) if is_tile(v.type)]
    if any(tile.encoding != tiles[0].encoding for tile in tiles):
        raise Error("mixes encodings; use mx.convert_layout")
    if any(tile.layout != tiles[0].layout for tile in tiles):
        raise Error("changes the default k_width along with the element type; state k_width")
