"""From a function of linalg ops to a kernel at the graph level.

    %c = linalg.matmul ins(%a, %b) outs(%c)     with a map that transposes %b

becomes

    mx.write(mx.matmul(mx.read(a), mx.read(b)) + mx.read(d), d)

The kernel takes what those of `mxir.gemm` take: batches of matrices with open sizes, in which a
transpose or a broadcast is only a stride. Its `mxir.interface` keeps the function's own arguments,
and tells a launch how to make those views of them.
"""

from __future__ import annotations

from mlir import ir

from mxir.dialects import ops
from mxir.dialects.attributes import element_of, from_attribute, shape_of, to_type
from mxir.dialects.elements import I16, Element
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr, create, emit, scalar_type, with_element
from mxir.dialects.signature import ANY_TARGET, INTERFACE, Interface, Parameter, Source
from mxir.dialects.support.bindings import at, erase, error_at, walk
from mxir.dialects.types import ACCESS_BITS, ArrayType, Global
from mxir.lowering.linalg.contraction import Contraction, Factor, contraction_of
from mxir.lowering.linalg.terms import Apply, Axes, Constant, Read, Sum, Term, subterms
from mxir.lowering.linalg.tracing import Trace, trace

_OPEN = ir.ShapedType.get_dynamic_stride_or_offset()


def convert_function(function: ir.Operation) -> None:
    module, name = function.parent, _name_of(function)
    for call in walk(module, "func.call") if module else ():
        if ir.FlatSymbolRefAttr(call.attributes["callee"]).value == name:
            raise error_at(
                call, f"calls @{name}, which becomes a kernel; only a launch can run one"
            )
    with at(function):
        traced = trace(function)
        kernel = _Kernel(function, traced, contraction_of(traced))
        with ir.InsertionPoint(function):
            kernel.build()
    erase(function)
    if module and not walk(module, "memref.get_global"):
        for constant in (x for x in walk(module, "memref.global") if "constant" in x.attributes):
            erase(constant)


def _name_of(function: ir.Operation) -> str:
    return ir.StringAttr(function.attributes["sym_name"]).value


class _Kernel:
    """It is planned when it is made, so that a refusal leaves no IR behind."""

    def __init__(self, function: ir.Operation, traced: Trace, product: Contraction) -> None:
        self.function, self.trace, self.product = function, traced, product
        self.epilogue = subterms(traced.outputs.values(), into_factors=False)
        reads = [term for term in self.epilogue if isinstance(term, Read)]
        self.a = self._source(product.a.read, product.m, product.k)
        self.b = self._source(product.b.read, product.k, product.n)
        self.reads = {x: self._source(x, product.m, product.n) for x in reads}
        self.writes = {
            number: self._source(Read(function, number, traced.axes), product.m, product.n)
            for number in traced.outputs
        }
        for source in (self.a, self.b, *self.reads.values()):
            if self.writes.get(source.argument, source) != source:
                is_tensor = isinstance(traced.types[source.argument], ir.RankedTensorType)
                advice = "; mark it {bufferization.writable = false} for a new result" * is_tensor
                raise error_at(
                    product.sum.op,
                    f"would overwrite argument {source.argument} while other workgroups read it; "
                    f"an output may be read only at the element that is being written{advice}",
                )
        others = sorted(
            {*self.reads.values(), *self.writes.values()}, key=lambda x: (x.argument, x.axes)
        )
        self.sources = [self.a, self.b, *others]
        self.arguments = [self._argument(number) for number in range(len(traced.types))]

    def _source(self, read: Read, rows: Axes, columns: Axes) -> Source:
        axes = tuple(" ".join(self.trace.loops.along(axis)) for axis in read.axes)
        return Source(read.argument, axes, self.product.view(rows, columns) if axes else ())

    def _argument(self, number: int) -> Parameter:
        type_, name = self.trace.types[number], self.trace.names[number]
        if not isinstance(type_, ir.ShapedType):
            return Parameter(name, element_of(to_type("i32") if str(type_) == "index" else type_))
        # Where its own type leaves a size open, another array's may state it.
        shape = shape_of(type_)
        for source in (x for x in self.sources if x.argument == number):
            stated = zip(shape, map(self.trace.loops.length, source.axes), strict=True)
            shape = tuple(other if own is None else own for own, other in stated)
        return Parameter(name, _array_type(type_, shape), number in self.writes)

    def _parameters(self) -> dict[str, ArrayType | Element]:
        """They have the names of `mxir.gemm`'s, by which the roofline model knows them."""
        parameters: dict[str, ArrayType | Element] = {}
        factors = {"a": self.product.a, "b": self.product.b}
        for place, source in enumerate(self.sources):
            name = "ab"[place] if place < 2 else "d" if source in self.writes.values() else "c"
            name += str(place) if name in parameters else ""
            type_ = self.arguments[source.argument].type
            if isinstance(type_, ArrayType):
                element = factors[name].stored if name in factors else type_.element
                promises = _promises(self.trace.types[source.argument])
                open_sizes = (None,) * len(source.view)
                type_ = ArrayType(open_sizes, element, _view_strides(type_, source), promises)
            parameters[name] = type_
        return parameters

    def build(self) -> None:
        kernel, entry = ops.kernel_function(_name_of(self.function), self._parameters())
        interface = Interface(tuple(self.arguments), tuple(self.sources))
        ops.set_attribute(kernel, INTERFACE, interface.fields())
        kernel.attributes[ANY_TARGET] = ir.UnitAttr.get()
        if ops.SCHEDULE in self.function.attributes:
            kernel.attributes[ops.SCHEDULE] = self.function.attributes[ops.SCHEDULE]
        a, b, *others = entry.arguments
        arrays = dict(zip(self.sources[2:], others, strict=True))
        with ir.InsertionPoint(entry):
            with at(self.product.sum.op):
                factors = _operand(a, self.product.a), _operand(b, self.product.b)
                product = ops.matmul(*factors, self.product.accumulator)
            values: dict[Term, ir.Value] = {}
            for term in self.epilogue:
                with at(term.op):
                    if isinstance(term, Read):
                        array = arrays[self.reads[term]]
                        values[term] = ops.read(array) if term.axes else array
                    else:
                        values[term] = _compute(term, values, product)
            for number, term in self.trace.outputs.items():
                ops.write(_everywhere(values[term], product), arrays[self.writes[number]])
            create("func.return")


def _array_type(type_: ir.ShapedType, shape: tuple[int | None, ...]) -> ArrayType:
    """Of an argument. A launch is given its first element, so an offset does not matter."""
    element = element_of(type_)
    if element.bits < 8:
        raise Error(f"takes {type_}, but needs elements of one byte or more")
    strides: list[int | None] = [*[None] * (len(shape) - 1), 1]
    if layout := _strided_layout(type_):
        strides = [None if stride == _OPEN else stride for stride in layout.strides]
    return ArrayType(shape, element, tuple(strides))


def _strided_layout(type_: ir.Type) -> ir.StridedLayoutAttr | None:
    """`None` if it is row-major."""
    if isinstance(type_, ir.RankedTensorType) and type_.encoding is None:
        return None
    if isinstance(type_, ir.MemRefType):
        if isinstance(layout := type_.layout.maybe_downcast(), ir.StridedLayoutAttr):
            return layout
        if type_.affine_map == ir.AffineMap.get_identity(type_.rank):
            return None
    raise Error(f"takes {type_}, but needs plain tensors, or memrefs that are row-major or strided")


def _promises(type_: ir.Type) -> Global:
    """An array that has none yet will get those of a new allocation. One whose offset or strides
    may put its rows anywhere must not."""
    space = type_.memory_space if isinstance(type_, ir.MemRefType) else None
    if space is not None and isinstance(stated := from_attribute(space), Global):
        return stated
    if space is not None and str(space) not in ("1 : i64", "#gpu.address_space<global>"):
        raise Error(f"takes {type_}, but needs memrefs in global memory")
    layout = _strided_layout(type_)
    is_anywhere = layout is not None and (
        _OPEN in (layout.offset, *layout.strides)
        or layout.offset * element_of(type_).bits % ACCESS_BITS != 0
    )
    return Global(compact=is_anywhere)


def _view_strides(array: ArrayType, source: Source) -> tuple[int | None, ...]:
    """The last two are 1 along a contiguous axis and 0 along a broadcast one. Others are open."""
    known: dict[str, int | None] = dict.fromkeys(" ".join(source.axes).split())
    known |= {x.split()[-1]: y for x, y in zip(source.axes, array.strides, strict=True) if x}
    innermost = [group.rpartition(" ")[2] for group in source.view]
    strides = [known.get(x, 0) if x else None for x in innermost[-2:]]
    return (*[None] * (len(innermost) - 2), *(x if x in (0, 1) else None for x in strides))


def _operand(array: ir.Value, factor: Factor) -> ir.Value:
    value = Expr(ops.read(array))
    if factor.stored.is_unsigned and factor.multiplied.is_float:
        value = ops.convert(value, I16)  # mx-tile fuses only the signed cast to a float
    return ops.convert(value, factor.multiplied).value


def _everywhere(value: ir.Value, like: ir.Value) -> ir.Value:
    if isinstance(value.type, ir.ShapedType):
        return value
    element_of(value.type)  # it refuses an index
    return ops.broadcast(value, with_element(like.type, value.type))


def _compute(term: Term, values: dict[Term, ir.Value], product: ir.Value) -> ir.Value:
    """What depends on no array stays a scalar."""
    if isinstance(term, Constant):
        return emit("arith.constant", [], term.value.type, value=term.value)
    if isinstance(term, Sum):
        total = Expr(product)
        if term.initial:
            initial = Expr(_everywhere(values[term.initial], product))
            total += ops.convert(initial, element_of(product.type))
        return ops.convert(total, element_of(term.type)).value
    assert isinstance(term, Apply)
    operands, type_ = [values[x] for x in term.operands], scalar_type(term.op.result.type)
    if any(isinstance(x.type, ir.ShapedType) for x in operands):
        operands = [_everywhere(x, product) for x in operands]
        type_ = with_element(product.type, element_of(type_))
    return ops.retyped_copy(term.op, operands, [type_]).result
