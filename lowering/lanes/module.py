"""Functions and the module around them: signatures, limits, and what the back end must know."""

from __future__ import annotations

from dataclasses import replace

import mlir.dialects.llvm as llvm
from mlir import ir

from mxir.dialects import ops, queries
from mxir.dialects.attributes import (
    array_type,
    attribute_of,
    element_of,
    is_tile,
    tile_type,
    to_attribute,
    to_type,
)
from mxir.dialects.errors import Error
from mxir.dialects.expr import create
from mxir.dialects.hardware.targets import Target
from mxir.dialects.layouts.encodings import DotOperand, Matrix, wave_count
from mxir.dialects.signature import (
    BANK_CONFLICTS,
    INTERFACE,
    MATRIX_INSTRUCTIONS,
    NOTES,
    SIGNATURE,
    WORKGROUPS,
    Interface,
    Parameter,
    Signature,
)
from mxir.dialects.support.bindings import at, blocks, body, children, erase, walk
from mxir.lowering.lanes import (  # noqa: F401 (they add rules)
    copies,
    debugging,
    dequantize,
    dot,
    elementwise,
    exchange,
    lds,
    memory,
    nvvm,
    rocdl,
    scalars,
    views,
)
from mxir.lowering.lanes.arrays import Array, argument_types
from mxir.lowering.lanes.converter import Converter, lowered_type
from mxir.lowering.lanes.emitter import CURRENT, Emitter, emitter

_EMITTERS: dict[str, Emitter] = {"hip": rocdl, "cuda": nvvm}


def needs_conversion(module: ir.Operation) -> bool:
    return any(map(_is_unconverted, children(body(module))))


def _is_unconverted(op: ir.Operation) -> bool:
    return op.name == "func.func" and bool(blocks(op)) and MATRIX_INSTRUCTIONS not in op.attributes


def convert_module(module: ir.Operation, target: Target) -> None:
    CURRENT.set(_EMITTERS[target.runtime])
    for function in filter(_is_unconverted, children(body(module))):
        with ir.InsertionPoint(function), at(function):
            _convert_function(function, target)
        erase(function)
    if ops.TARGET in module.attributes:
        del module.attributes[ops.TARGET]
    if "llvm.target_triple" not in module.attributes:
        with at(module):
            emitter().mark_module(module, target)


def _convert_function(function: ir.Operation, target: Target) -> None:
    if len(blocks(function)) > 1:
        raise Error("must have one block; write its control flow with scf")
    old_type = ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)
    expanded = [
        argument_types(array_type(type_))
        if isinstance(type_, ir.MemRefType)
        else [lowered_type(type_)]
        for type_ in old_type.inputs
    ]
    inputs = [type_ for types in expanded for type_ in types]
    lowered = _declaration(function, inputs, [lowered_type(type_) for type_ in old_type.results])
    entry = lowered.regions[0].blocks.append(*inputs)

    if divergent := queries.divergent_ops(
        function
    ):  # a transposing load needs a whole wave at one origin
        target = replace(target, lds_transposers=(), memory_transposers=())
    waves = _wave_count(function, target)
    converter = Converter(target, waves, attribute_of(function, "sym_name"), entry)
    converter.divergent = divergent
    is_generated = ops.SCHEDULE in function.attributes  # so its indices follow from the sizes
    with ir.InsertionPoint(entry):
        arguments = iter(entry.arguments)
        for number, old in enumerate(body(function).arguments):
            if isinstance(old.type, ir.MemRefType):
                converter.lowered[old] = Array.from_arguments(
                    array_type(old.type), number, arguments, checks_batch=not is_generated
                )
            else:
                converter.bind([old], [next(arguments)])
        converter.convert_block(body(function))

    ops.set_attribute(lowered, MATRIX_INSTRUCTIONS, converter.matrix_instructions)
    ops.set_attribute(lowered, BANK_CONFLICTS, converter.bank_conflicts)
    if NOTES in function.attributes:
        lowered.attributes[NOTES] = function.attributes[NOTES]
    _declare_lds(converter)
    if ops.KERNEL in function.attributes:
        _mark_as_kernel(lowered, function, converter)


def _declaration(
    function: ir.Operation, inputs: list[ir.Type], results: list[ir.Type]
) -> ir.Operation:
    """A kernel becomes an `llvm.func`, the only kind that ROCDL's attributes may stand on."""
    if ops.KERNEL in function.attributes:
        if results:
            raise Error("is a kernel, so it cannot return a value")
        type_ = to_type(f"!llvm.func<void ({', '.join(map(str, inputs))})>")
        return llvm.LLVMFuncOp(function.attributes["sym_name"], ir.TypeAttr.get(type_)).operation
    attributes = {
        name: function.attributes[name]
        for name in function.attributes
        if not name.startswith("mx.") and name not in ("arg_attrs", "res_attrs")
    }
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    return ir.Operation.create("func.func", attributes=attributes, regions=1).operation


def _wave_count(function: ir.Operation, target: Target) -> int:
    """The number of waves on which the function's encodings agree, if the chip can run them."""
    waves = attribute_of(function, ops.WAVES)
    if waves is not None and (type(waves) is not int or waves < 1):
        raise Error(f"needs {ops.WAVES} to be a positive integer")
    for op in walk(function):
        arguments = [argument for block in blocks(op) for argument in block.arguments]
        for tile in (tile_type(v.type) for v in (*arguments, *op.results) if is_tile(v.type)):
            with at(op):
                encoding = tile.encoding
                assert encoding is not None
                parent = encoding.parent if isinstance(encoding, DotOperand) else encoding
                if isinstance(parent, Matrix) and parent.generation != target.generation:
                    raise Error(
                        f"uses {parent.generation}, but {target.name} has {target.generation}"
                    )
                target.require_wave(tile.layout)
                waves = waves or wave_count(encoding)
                if wave_count(encoding) != waves:
                    raise Error(
                        f"has a tile on {wave_count(encoding)} waves, but its function has {waves}"
                    )
    limit = target.max_workgroup_size // target.wave_size
    if waves and waves > limit:
        raise Error(f"needs {waves} waves, but a workgroup on {target.name} has at most {limit}")
    return waves or 1


def _declare_lds(converter: Converter) -> None:
    """A global for each buffer, which tells LLVM that they do not overlap."""
    target = converter.target
    total = sum(map(lds.aligned, converter.lds_bytes.values()))
    if total > target.lds_bytes:
        raise Error(
            f"needs {total} bytes of LDS, but a workgroup on {target.name} has {target.lds_bytes}"
        )
    for name, size in converter.lds_bytes.items():
        llvm.GlobalOp(
            to_type(f"!llvm.array<{size} x i8>"),
            name,
            ir.Attribute.parse("#llvm.linkage<internal>"),
            alignment=lds.ALIGNMENT,
            addr_space=lds.ADDRESS_SPACE,
        )


def _mark_as_kernel(lowered: ir.Operation, function: ir.Operation, converter: Converter) -> None:
    end = children(body(lowered))[-1]
    with ir.InsertionPoint(end), at(end):
        create("llvm.return")
    erase(end)

    arguments = list(body(function).arguments)
    parameters = []
    for number, attributes in enumerate(attribute_of(function, "arg_attrs", [{}] * len(arguments))):
        type_, name = arguments[number].type, str(attributes.get(ops.NAME, f"argument {number}"))
        if isinstance(type_, ir.MemRefType):
            parameters.append(Parameter(name, array_type(type_), number in converter.written))
        elif isinstance(type_, ir.IndexType | ir.IntegerType | ir.FloatType):
            scalar = lowered_type(type_) if isinstance(type_, ir.IndexType) else type_
            parameters.append(Parameter(name, element_of(scalar)))
        else:
            raise Error(f"is a kernel, so it takes only memrefs and scalars, not {type_}")

    workgroups = attribute_of(function, WORKGROUPS)
    if not isinstance(workgroups, str | None):
        raise Error(f"needs {WORKGROUPS} to be a string")
    fields = attribute_of(function, INTERFACE)
    interface = None if fields is None else Interface.from_fields(fields)
    chip, waves = converter.target.name, converter.waves
    signature = Signature(chip, waves, tuple(parameters), workgroups, interface)
    lowered.attributes[SIGNATURE] = to_attribute(signature.fields())
    schedule = attribute_of(function, ops.SCHEDULE)
    cu_mode = isinstance(schedule, dict) and schedule.get("cu_mode") is True
    emitter().mark_kernel(
        lowered, converter.threads, cu_mode and converter.target.pairs_compute_units
    )
