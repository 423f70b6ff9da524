"""The `math` ops that the back end cannot compile, from those that it can.

Kernels link no device library. In f32 the hardware has exp, log, sin, cos and sqrt; in f64 only
sqrt. 16-bit floats are computed in f32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from numpy.polynomial import Chebyshev, chebyshev

from mxir.dialects.attributes import element_of
from mxir.dialects.elements import F32, F64
from mxir.dialects.errors import Error
from mxir.dialects.expr import Expr
from mxir.lowering.lanes.emitter import emitter
from mxir.lowering.lanes.registers import from_scalars, scalars_of

_EXACT = "absf absi ceil copysign ctlz ctpop cttz floor fma round roundeven sqrt trunc"
_IN_HARDWARE = "cos exp exp2 log log10 log2 sin"


def expand(name: str, operands: Sequence[Expr], is_approximate: bool) -> list[Expr] | None:
    """The results of the `math` op `name`, or `None` if it needs no expansion."""
    function, element = name.removeprefix("math."), element_of(operands[0].type)
    if function in _EXACT.split():
        return None
    if is_approximate and function in _APPROXIMATE and element != F64:
        result = _APPROXIMATE[function](*(x.cast("arith.extf", F32) for x in operands))
        return [result.cast("arith.truncf", element)]
    if function in _IN_ANY_FLOAT:
        return [_IN_ANY_FLOAT[function](*operands)]
    if element == F64 and function == "exp":
        return [_exp_f64(operands[0])]
    if element == F64 or function not in (*_IN_F32, *_IN_HARDWARE.split(), "sincos"):
        raise Error(f"has no expansion for {element}, and kernels link no device library")
    wide = [x.cast("arith.extf" if x.is_float else "arith.sitofp", F32) for x in operands]
    names = ("sin", "cos") if function == "sincos" else (function,)
    results = (_IN_F32[f](*wide) if f in _IN_F32 else _call(f, *wide) for f in names)
    return [result.cast("arith.truncf", element) for result in results]


def _call(function: str, x: Expr, *others: Expr | float) -> Expr:
    if function in _IN_HARDWARE.split():
        return emitter().elementary(function, x)
    return x.apply(f"math.{function}", *others)


def _instruction(function: str, x: Expr) -> Expr:
    if not isinstance(x.type, ir.VectorType):
        return Expr(emitter().approximate(function, x.value))
    return Expr(from_scalars([emitter().approximate(function, y) for y in scalars_of(x.value)]))


def _approximate_tanh(x: Expr) -> Expr:
    return 1 - 2 * _instruction("rcp", _instruction("exp2", x * (2 / math.log(2))) + 1)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The lowest power comes first."""
    total = Expr.of(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _call("fma", total, x, coefficient)
    return total


def _fitted(
    x: Expr, function: Callable[[float], float], low: float, high: float, degree: int
) -> Expr:
    """`function` on [low, high], as its Chebyshev interpolant. The ends are never sampled."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    unit = _call("fma", x, 2 / (high - low), (low + high) / (low - high))
    return _horner(unit, chebyshev.cheb2poly(series.coef).tolist())


def _odd(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Extend a function of non-negative numbers."""
    return lambda x: _call("copysign", function(_call("absf", x)), x)


def _exp_f64(x: Expr) -> Expr:
    x = x.maximum(-750).minimum(710)
    exponent = _call("roundeven", x.apply("arith.maxnumf", -750) / math.log(2))
    ln2_remainder = 2.3190468138462996e-17  # what log(2) loses as a double
    reduced = _call("fma", exponent, -ln2_remainder, _call("fma", exponent, -math.log(2), x))
    result = _horner(reduced, [1 / math.factorial(power) for power in range(14)])
    # In two steps, since the whole power of two may lie outside the normal range.
    half = _call("floor", exponent * 0.5)
    for power in (half, exponent - half):
        biased = (power.cast("arith.fptosi", "i32") + 1023).cast("arith.extui", "i64")
        result *= (biased << 52).cast("arith.bitcast", F64)
    return result


def _expm1(x: Expr) -> Expr:
    near_zero = x * _fitted(x, lambda t: math.expm1(t) / t, -0.5, 0.5, 7)
    return near_zero.where(_call("absf", x) < 0.5, _call("exp", x) - 1)


def _log1p(x: Expr) -> Expr:
    near_zero = x * _fitted(x, lambda t: math.log1p(t) / t, -0.25, 0.25, 9)
    return near_zero.where(_call("absf", x) < 0.25, _call("log", x + 1))


@_odd
def _tanh(x: Expr) -> Expr:
    grown = _expm1(2 * x.minimum(10))
    return grown / (grown + 2)


def _cosh(x: Expr) -> Expr:
    root = _call("exp", 0.5 * _call("absf", x))  # its square overflows later than exp(x) would
    return 0.5 * root * root + 0.5 / root / root


@_odd
def _sinh(x: Expr) -> Expr:
    grown = _expm1(x)
    return (0.5 * (grown + grown / (grown + 1))).where(x < 10, _cosh(x))


def _log_of_twice(x: Expr, otherwise: Expr) -> Expr:
    """What asinh and acosh come to where squaring would overflow."""
    return (_call("log", x) + math.log(2)).where(x > 1e4, otherwise)


@_odd
def _asinh(x: Expr) -> Expr:
    return _log_of_twice(x, _log1p(x + x * x / (1 + _call("sqrt", 1 + x * x))))


def _acosh(x: Expr) -> Expr:
    return _log_of_twice(x, _log1p(x - 1 + _call("sqrt", x - 1) * _call("sqrt", x + 1)))


def _erfc_of_positive(x: Expr) -> Expr:
    def scaled(t: float) -> float:
        at = 2 / t - 2
        return math.erfc(at) * math.exp(at * at) / t

    x = x.minimum(11)  # where the result has long been zero
    t = 2 / (2 + x)
    return _call("exp", -x * x) * t * _fitted(t, scaled, 2 / 13, 1, 10)


@_odd
def _erf(x: Expr) -> Expr:
    near_zero = x * _fitted(x * x, lambda t: math.erf(t**0.5) / t**0.5, 0, 1, 6)
    return near_zero.where(x < 1, 1 - _erfc_of_positive(x))


def _erfc(x: Expr) -> Expr:
    tail = _erfc_of_positive(_call("absf", x))
    return (2 - tail).where(x < 0, tail)


def _atan2(y: Expr, x: Expr) -> Expr:
    rise, run = _call("absf", y), _call("absf", x)
    slope = rise.minimum(run) / rise.maximum(run)
    # 0 / 0 lies on the axis, and infinity / infinity on the diagonal.
    slope = slope.where(rise != run, (rise != 0).cast("arith.uitofp", F32))
    angle = slope * _fitted(slope * slope, lambda t: math.atan(t**0.5) / t**0.5, 0, 1, 9)
    angle = (math.pi / 2 - angle).where(rise > run, angle)
    angle = (math.pi - angle).where(x.cast("arith.bitcast", "i32") < 0, angle)
    return _call("copysign", angle, y)


def _other_leg(x: Expr) -> Expr:
    return _call("sqrt", (1 - x) * (1 + x))


@_odd
def _cbrt(x: Expr) -> Expr:
    guess = _call("exp2", _call("log2", x) / 3)
    refined = guess + (x / (guess * guess) - guess) / 3
    return refined.where((x > 0) & (x < math.inf), x)


def _pow(x: Expr, y: Expr) -> Expr:
    size = _call("absf", x)
    power = _call("exp2", y * _call("log2", size)).where((y != 0) & (size != 1), 1)
    is_whole = _call("floor", y) == y
    is_odd = is_whole & (_call("floor", y * 0.5) * 2 != y)
    is_undefined = ((x < 0) & (size != math.inf) & (is_whole ^ 1)) | ((y != y) & (x != 1))
    return Expr.of(x.type, math.nan).where(
        is_undefined, _call("copysign", power, x).where(is_odd, power)
    )


def _is_normal(x: Expr) -> Expr:
    smallest = {"f16": 2.0**-14, "f64": 2.0**-1022}.get(element_of(x.type).name, 2.0**-126)
    return (_call("absf", x) >= smallest) & (_call("absf", x) < math.inf)


# What the flag `afn` allows.
_APPROXIMATE: dict[str, Callable[..., Expr]] = {
    "exp": lambda x: _instruction("exp2", x * math.log2(math.e)),
    "exp2": lambda x: _instruction("exp2", x),
    "log": lambda x: _instruction("log2", x) * math.log(2),
    "log10": lambda x: _instruction("log2", x) * math.log10(2),
    "log2": lambda x: _instruction("log2", x),
    "rsqrt": lambda x: _instruction("rsqrt", x),
    "tanh": _approximate_tanh,
}
_IN_ANY_FLOAT: dict[str, Callable[..., Expr]] = {
    "clampf": lambda x, low, high: x.minimum(high).maximum(low),
    "isfinite": lambda x: _call("absf", x) < math.inf,
    "isinf": lambda x: _call("absf", x) == math.inf,
    "isnan": lambda x: x != x,
    "isnormal": _is_normal,
    "rsqrt": lambda x: 1 / _call("sqrt", x),
}
_IN_F32: dict[str, Callable[..., Expr]] = {
    "acos": lambda x: _atan2(_other_leg(x), x),
    "acosh": _acosh,
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "asinh": _asinh,
    "atan": lambda x: _atan2(x, Expr.of(x.type, 1)),
    "atan2": _atan2,
    "atanh": _odd(lambda x: 0.5 * _log1p(2 * x / (1 - x))),
    "cbrt": _cbrt,
    "cosh": _cosh,
    "erf": _erf,
    "erfc": _erfc,
    "expm1": _expm1,
    "fpowi": _pow,
    "log1p": _log1p,
    "powf": _pow,
    "sinh": _sinh,
    "tan": lambda x: _call("sin", x) / _call("cos", x),
    "tanh": _tanh,
}
