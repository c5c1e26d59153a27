"""Standard operators that work on each element alone, with NumPy's broadcasting."""

import dataclasses
import math
import operator
from collections.abc import Callable, Collection

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import in_float32, widened
from tvm_tflite_ext.convert.node import DeclinedError
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.standard import close_math
from tvm_tflite_ext.convert.standard.table import ANY_NUMBER, FLOAT32, Standard, standard
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.ir import composite, formula, functions
from tvm_tflite_ext.ir.formula import Element

Function = Callable[..., Element]
GELU_GAIN, GELU_CUBIC = np.float32(math.sqrt(2 / math.pi)), np.float32(0.044715)
# It multiplies the error of a logarithm.
_MOST_EXPONENT = 8
_ARITHMETIC = (*FLOAT32, *dtypes.INDICES)
_SIGNED = ("int16", *dtypes.INDICES)
_ORDERED = (*_ARITHMETIC, *dtypes.QUANTIZED)


def _rounding(
    name: str,
    function: Function,
    faithful: Function | None = None,
    types: Collection[str] = FLOAT32,
) -> Standard:
    """`faithful` is a slower form of `function` that comes closer to LiteRT's last bit."""

    @standard(name, types)
    def expand(builder: Builder, *operands: Value) -> Value:
        chosen = faithful if faithful and builder.is_faithful else function
        return builder.map(in_float32(chosen), *operands)

    return expand


def _exact(name: str, function: Function, types: Collection[str] = FLOAT32) -> Standard:
    @standard(name, types, rounds=False)
    def expand(builder: Builder, *operands: Value) -> Value:
        return builder.map(in_float32(function), *operands)

    return expand


def _close_gelu(x: Element) -> Element:
    return x * 0.5 * functions.close_erfc(x * -math.sqrt(0.5))


def _gelu_tanh(x: Element) -> Element:
    cubic = x + x * x * x * GELU_CUBIC
    return x * functions.logistic(cubic * (2 * GELU_GAIN))


add = _rounding("add", operator.add, types=_ARITHMETIC)
multiply = _rounding("multiply", operator.mul, types=_ARITHMETIC)
square = _rounding("square", lambda x: x * x, types=_ARITHMETIC)


def _power_by_logarithm(x: Element, y: Element) -> Element:
    """For a `y` that is not whole. Of the negative numbers, only infinity then has a power."""
    base = formula.where(x == -math.inf, math.inf, x)
    return functions.exp(y * composite.logarithm(base))


@standard("power", FLOAT32)
def power(builder: Builder, x: Value, y: Value) -> Value:
    """The C library takes one number at a time, so the usual constant roots go without it."""
    known = y.data
    is_root = known is not None and np.all(abs(known) < _MOST_EXPONENT) and np.all(known % 1)
    if is_root and x.dtype == "float32" and not builder.is_faithful:
        return builder.map(_power_by_logarithm, x, y)
    return builder.map(in_float32(lambda base, exponent: base.call("power", exponent)), x, y)


sqrt = _rounding("sqrt", lambda x: x.call("sqrt"))
rsqrt = _rounding("rsqrt", composite.inverse_root, lambda x: 1 / x.call("sqrt"))
sin = _rounding("sin", composite.sine, lambda x: x.call("sin"))
cos = _rounding("cos", lambda x: composite.sine(x, quarter_turns=1), lambda x: x.call("cos"))
exp = _rounding("exp", functions.exp, functions.rounded_exp)
log = _rounding("log", composite.logarithm, lambda x: x.call("log"))
tanh = _rounding("tanh", functions.tanh, close_math.tanh)
sigmoid = _rounding("sigmoid", functions.logistic, close_math.logistic)
gelu = _rounding("nn.gelu", functions.gelu, _close_gelu)
gelu_tanh = _rounding("nn.gelu_tanh", _gelu_tanh)

negative = _exact("negative", operator.neg, _ARITHMETIC)
absolute = _exact("abs", abs, _ARITHMETIC)
floor = _exact("floor", lambda x: x.call("floor"))
ceil = _exact("ceil", lambda x: x.call("ceil"))
round_to_even = _exact("round", lambda x: x.call("rint"))

less = _exact("less", operator.lt, _ORDERED)
less_equal = _exact("less_equal", operator.le, _ORDERED)
greater = _exact("greater", operator.gt, _ORDERED)
greater_equal = _exact("greater_equal", operator.ge, _ORDERED)
logical_and = _exact("logical_and", operator.and_, ["bool"])
logical_or = _exact("logical_or", operator.or_, ["bool"])
logical_not = _exact("logical_not", operator.invert, ["bool"])


@standard("where", ANY_NUMBER, rounds=False)
def where(builder: Builder, condition: Value, if_true: Value, if_false: Value) -> Value:
    return builder.map(formula.where, condition, if_true, if_false)


@standard("divide")
def divide(builder: Builder, a: Value, b: Value) -> Value:
    if b.data is not None and b.size == 1 and b.data == 0:
        # TVM refuses to compile a division by a literal zero. This gives the same.
        infinity = math.copysign(math.inf, b.data.item())
        return builder.map(in_float32(lambda x, _: x * infinity), a, b)
    return builder.map(in_float32(operator.truediv), a, b)


@standard("astype", ANY_NUMBER, rounds=False)
def astype(builder: Builder, x: Value, *, dtype: str) -> Value:
    """Floats stay floats: what a NaN or a huge number becomes otherwise is LiteRT's own rule."""
    if dtype not in ANY_NUMBER or (dtypes.is_float(x.dtype) and not dtypes.is_float(dtype)):
        raise DeclinedError(f"{x.dtype} to {dtype} is no plain cast")
    result = builder.map(lambda e: e.astype(dtype), x)
    is_widened = dtype in _SIGNED and dtypes.item_size(dtype) > dtypes.item_size(x.dtype)
    if x.dtype in dtypes.QUANTIZED and is_widened:
        return dataclasses.replace(result, centred=Centred(x, 0))
    return result


@standard("subtract", (*_ARITHMETIC, "int16"))
def subtract(builder: Builder, a: Value, b: Value) -> Value:
    result = builder.map(in_float32(operator.sub), a, b)
    if a.centred is None or b.data is None or b.rank:
        return result
    stored, zero = a.centred.stored, a.centred.zero + b.data.item()
    low, high = dtypes.finite_range(stored.dtype)
    is_zero_point = low <= zero <= high
    return dataclasses.replace(result, centred=Centred(stored, zero)) if is_zero_point else result


def _bound(value: Value) -> float | None:
    """The number in a constant that holds just one, unless it is a NaN."""
    if value.data is None or value.size != 1 or value.dtype == "bfloat16":
        return None
    number = value.data.item()
    return None if math.isnan(number) else number


@standard("maximum", _ORDERED, rounds=False)
def maximum(builder: Builder, a: Value, b: Value) -> Value:
    """`b` wins where either is NaN, in LiteRT and in TVM."""
    low = _bound(a)
    if low is not None:
        return builder.map(lambda _, y: y.clamp(low, None), a, b)
    return builder.map(lambda x, y: formula.where(widened(x) > widened(y), x, y), a, b)


@standard("minimum", _ORDERED, rounds=False)
def minimum(builder: Builder, a: Value, b: Value) -> Value:
    high = _bound(a)
    if high is not None:
        return builder.map(lambda _, y: y.clamp(None, high), a, b)
    return builder.map(lambda x, y: formula.where(widened(x) < widened(y), x, y), a, b)


def clamp(builder: Builder, x: Value, low: float | None, high: float | None) -> Value:
    """Relax's `clip` would lose a NaN, and stop ConvertLayout and ToMixedPrecision."""
    if low is not None:
        x = maximum(builder, builder.constant(low, x.dtype), x)
    if high is not None:
        x = minimum(builder, builder.constant(high, x.dtype), x)
    return x


def clamp_finite(builder: Builder, x: Value, bounds: scales.Bounds) -> Value:
    """The activation of an elementwise kernel, which turns infinities into the largest numbers."""
    low, high = bounds
    lowest, highest = dtypes.finite_range(x.dtype)
    if not dtypes.is_float(x.dtype):
        return clamp(builder, x, None if low is None else max(low, lowest), high)
    return clamp(builder, x, lowest if low is None else low, highest if high is None else high)


relu = _exact("nn.relu", lambda x: x.clamp(0, None))


@standard("clip", rounds=False)
def clip(builder: Builder, x: Value, low: float, high: float) -> Value:
    return builder.map(lambda e: e.clamp(low, high), x)


def activate(builder: Builder, x: Value, bounds: scales.Bounds) -> Value:
    """A RELU or one of its kin. TVM's backends match a `relu` together with its layer."""
    if bounds == (0, None):
        return relu(builder, x)
    return clamp(builder, x, *bounds)


@standard("nn.leakyrelu")
def leaky_relu(builder: Builder, x: Value, *, alpha: float) -> Value:
    return builder.map(in_float32(lambda e: formula.where(e > 0, e, e * alpha)), x)
