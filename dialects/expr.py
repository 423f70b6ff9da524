"""Python's operators on IR values: `(row * stride + 4) >> 1` builds `arith` ops.

A Python number takes the type of the value beside it. Values of type `index` divide as unsigned
numbers; other integers are signed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsFloat, TypeVar

from mlir import ir

from mxir.dialects.attributes import to_attribute, to_type
from mxir.dialects.elements import Element
from mxir.dialects.errors import Error

AnyExpr = TypeVar("AnyExpr", bound="Expr")

# Predicate numbers of arith.cmpi and arith.cmpf. Only != holds for a NaN.
_INTEGER_PREDICATES = {"==": 0, "!=": 1, "<": 2, "<=": 3, ">": 4, ">=": 5, "unsigned <": 6}
_FLOAT_PREDICATES = {"==": 1, ">": 2, ">=": 3, "<": 4, "<=": 5, "!=": 13}


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    **attributes: object,
) -> ir.Operation:
    """An op at the current insertion point. Attributes are Python values; `None` leaves one out."""
    given = {key: to_attribute(value) for key, value in attributes.items() if value is not None}
    return ir.Operation.create(name, list(results), list(operands), given).operation


def emit(
    name: str, operands: Sequence[ir.Value], result: ir.Type, **attributes: object
) -> ir.Value:
    """The result of a new op that has one."""
    return create(name, operands, [result], **attributes).results[0]


def scalar_type(type_: ir.Type) -> ir.Type:
    return type_.element_type if isinstance(type_, ir.ShapedType) else type_


def with_element(type_: ir.Type, element: ir.Type | Element | str) -> ir.Type:
    """A scalar, vector or tensor type like `type_`, of another element."""
    scalar = to_type(element)
    if isinstance(type_, ir.VectorType):
        return ir.VectorType.get(type_.shape, scalar)
    if isinstance(type_, ir.RankedTensorType):
        return ir.RankedTensorType.get(type_.shape, scalar, type_.encoding)
    return scalar


def constant(type_: ir.Type, number: float) -> ir.Value:
    """`number` as a scalar, or in every element of a vector or tensor."""
    if not isinstance(number, SupportsFloat) or getattr(number, "ndim", 0) > 0:
        raise Error(f"expected a value of the kernel or a number, not {number!r}")
    scalar = scalar_type(type_)
    value: ir.Attribute
    if isinstance(scalar, ir.FloatType):
        value = ir.FloatAttr.get(scalar, float(number))
    else:
        bits = scalar.width if isinstance(scalar, ir.IntegerType) else 32
        if not float(number).is_integer() or not -(1 << bits - 1) <= number < 1 << bits:
            raise Error(f"{number} is no value of {scalar}")
        value = ir.IntegerAttr.get(scalar, int(number) - (1 << bits) * (number >= 1 << bits - 1))
    if isinstance(type_, ir.ShapedType):
        if not type_.has_static_shape:
            return emit("mx.broadcast", [constant(scalar, number)], type_)
        value = ir.DenseElementsAttr.get_splat(type_, value)
    return emit("arith.constant", [], type_, value=value)


class Expr:
    __slots__ = ("value",)

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    @classmethod
    def of(cls: type[AnyExpr], type_: ir.Type | Element | str, number: Expr | float) -> AnyExpr:
        """`number` as a constant of `type_`, unless it is a value already."""
        return cls(number.value if isinstance(number, Expr) else constant(to_type(type_), number))

    @property
    def type(self) -> ir.Type:
        return self.value.type

    @property
    def is_float(self) -> bool:
        return isinstance(scalar_type(self.type), ir.FloatType)

    def __bool__(self) -> bool:
        raise Error("a value of the kernel is not known in Python, so Python cannot branch on it")

    def operands(self, *others: Expr | float) -> list[ir.Value]:
        """This value and `others`, as operands of one op."""
        return [self.value, *(Expr.of(self.type, other).value for other in others)]

    def apply(self: AnyExpr, name: str, *others: Expr | float) -> AnyExpr:
        """An op whose operands and result have one type, such as `math.exp` or `math.fma`."""
        operands = self.operands(*others)
        return type(self)(emit(name, operands, operands[0].type))

    def cast(self: AnyExpr, name: str, element: ir.Type | Element | str) -> AnyExpr:
        """A conversion such as `arith.extf`. No op is made if the element type is the same."""
        result = with_element(self.type, element)
        return self if result == self.type else type(self)(emit(name, [self.value], result))

    def _arith(
        self: AnyExpr,
        names: str,
        other: Expr | float,
        neutral: int | None = None,
        swap: bool = False,
    ) -> AnyExpr:
        """`names` holds the integer op, then the float op; a dash stands for a missing one."""
        name = names.split()[self.is_float]
        if name == "-":
            raise Error(f"that operator is not defined on {scalar_type(self.type)}")
        if isinstance(other, int) and other == neutral and not self.is_float:
            return self
        operands = self.operands(other)[:: -1 if swap else 1]
        return type(self)(emit(f"arith.{name}", operands, operands[0].type))

    def _compare(self: AnyExpr, predicate: str, other: Expr | float) -> AnyExpr:
        name, codes = (
            ("cmpf", _FLOAT_PREDICATES) if self.is_float else ("cmpi", _INTEGER_PREDICATES)
        )
        operands = self.operands(other)
        flags = with_element(operands[0].type, "i1")
        return type(self)(emit(f"arith.{name}", operands, flags, predicate=codes[predicate]))

    def __add__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("addi addf", other, neutral=0)

    def __sub__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("subi subf", other, neutral=0)

    def __rsub__(self: AnyExpr, other: float) -> AnyExpr:
        return self._arith("subi subf", other, swap=True)

    def __mul__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("muli mulf", other, neutral=1)

    def __truediv__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("- divf", other)

    def __rtruediv__(self: AnyExpr, other: float) -> AnyExpr:
        return self._arith("- divf", other, swap=True)

    def __floordiv__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        is_index = isinstance(self.type, ir.IndexType)
        return self._arith("divui -" if is_index else "floordivsi -", other, neutral=1)

    def __mod__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        if isinstance(self.type, ir.IndexType):
            return self._arith("remui -", other)
        return self - self // other * other

    def __rfloordiv__(self: AnyExpr, other: int) -> AnyExpr:
        return type(self).of(self.type, other) // self

    def __rmod__(self: AnyExpr, other: int) -> AnyExpr:
        return type(self).of(self.type, other) % self

    def __rlshift__(self: AnyExpr, other: int) -> AnyExpr:
        return self._arith("shli -", other, swap=True)

    def __rrshift__(self: AnyExpr, other: int) -> AnyExpr:
        return self._arith("shrui -", other, swap=True)

    def __neg__(self: AnyExpr) -> AnyExpr:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __and__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        return self._arith("andi -", other)

    def __or__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        return self._arith("ori -", other, neutral=0)

    def __xor__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        return self._arith("xori -", other, neutral=0)

    def __lshift__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        return self._arith("shli -", other, neutral=0)

    def __rshift__(self: AnyExpr, other: Expr | int) -> AnyExpr:
        """Shifts zeros in."""
        return self._arith("shrui -", other, neutral=0)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __lt__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._compare("<", other)

    def __le__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._compare("<=", other)

    def __gt__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._compare(">", other)

    def __ge__(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._compare(">=", other)

    def __eq__(self: AnyExpr, other: Expr | float) -> AnyExpr:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self: AnyExpr, other: Expr | float) -> AnyExpr:  # type: ignore[override]
        return self._compare("!=", other)

    def below(self: AnyExpr, other: Expr | int) -> AnyExpr:
        """An unsigned `<`, so false for a negative value."""
        return self._compare("unsigned <", other)

    def minimum(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("minsi minimumf", other)

    def maximum(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("maxsi maximumf", other)

    def minnum(self: AnyExpr, other: Expr | float) -> AnyExpr:
        """As `minimum`, but a NaN gives way to a number."""
        return self._arith("minsi minnumf", other)

    def maxnum(self: AnyExpr, other: Expr | float) -> AnyExpr:
        return self._arith("maxsi maxnumf", other)

    def where(self: AnyExpr, condition: Expr, otherwise: Expr | float) -> AnyExpr:
        """This value where `condition` holds, else `otherwise`."""
        chosen = self.operands(otherwise)
        return type(self)(emit("arith.select", [condition.value, *chosen], chosen[0].type))
