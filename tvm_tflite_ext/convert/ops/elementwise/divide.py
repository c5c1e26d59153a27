"""DIV, FLOOR_DIV and FLOOR_MOD."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require_same_type
from tvm_tflite_ext.convert.quant import fixed_math, scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import broadcast_shape
from tvm_tflite_ext.ir.composite import leading_zeros, multiply_high
from tvm_tflite_ext.ir.formula import Element, maximum, where


@builtin("DIV", inputs=2, types=(*dtypes.FLOATS, *dtypes.INTEGERS))
def divide(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b, node.output)
    broadcast_shape(builder, a.shape, b.shape)
    bounds = scales.activation_bounds(node)
    if a.dtype in dtypes.FLOATS:
        return elementwise.clamp_finite(builder, elementwise.divide(builder, a, b), bounds)
    if a.dtype not in dtypes.QUANTIZED:
        _check_divisor(builder, b, 0)
        return elementwise.clamp_finite(builder, builder.map(_safe_quotient, a, b), bounds)
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    _check_divisor(builder, b, second.zero)
    gain = float(first.scale) / (float(second.scale) * float(result.scale))
    multiplier, shift = scales.multiplier(gain)

    def quantized(x: Element, y: Element) -> Element:
        quotient = _quantized_quotient(first.center(x), second.center(y), multiplier, shift)
        return result.store(quotient, bounds)

    return builder.map(quantized, a, b)


def _check_divisor(builder: Builder, divisor: Value, zero: int) -> None:
    stored = f" (stored as its zero point, {zero})" if zero else ""
    cause = f"an element of the divisor {divisor.name!r} is zero{stored}"
    message = f"division by zero: {cause}; keep it away from zero"
    builder.check(builder.map(lambda y: ~y.equals(zero), divisor), message)


def _safe_quotient(x: Element, y: Element) -> Element:
    """Truncates. x86 traps on 0 and -1, so those are avoided; the lowest over -1 saturates."""
    low, high = dtypes.finite_range(x.dtype)
    if not low:
        return x / where(y.equals(0), 1, y)
    return where(y.equals(-1), -maximum(x, -high), x / where(y.equals(0) | y.equals(-1), 1, y))


def _quantized_quotient(n: Element, d: Element, multiplier: int, shift: int) -> Element:
    """The numerator, moved to the top of its word, times a Newton reciprocal of the divisor.

    LiteRT leaves a last shift outside 0 to 31 undefined. Here it rounds to zero or saturates,
    like the true quotient.
    """
    n = where(d < 0, -n, n)
    reciprocal, divisor_bits = fixed_math.reciprocal(maximum(abs(d), 1))
    # The appended one makes 0 and -1 count as numbers of no bits.
    headroom = leading_zeros(((n ^ (n >> 31)) << 1) | 1)
    product = multiply_high(multiply_high(n << headroom, reciprocal), multiplier).astype("int64")
    bits = divisor_bits + headroom - shift
    kept = bits.clamp(0, 31).astype("int64")
    size = where(bits < 0, abs(product) << 20, (abs(product) + ((1 << kept) >> 1)) >> kept)
    size = where(bits > 31, 0, size.clamp(None, 1 << 20)).astype("int32")
    return where(product < 0, -size, size)


@builtin("FLOOR_DIV", "FLOOR_MOD", inputs=2, types=("float32", "int8", "int16", *dtypes.INDICES))
def floor_divide(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    if a.dtype != "float32":
        _check_divisor(builder, b, 0)
    return builder.map(_floored_quotient if node.name == "FLOOR_DIV" else _floored_remainder, a, b)


def _remainder(x: Element, y: Element) -> Element:
    """Give the remainder that goes with a quotient truncated toward zero."""
    if x.dtype == "float32":
        return x.call("fmod", y)
    return where(y.equals(-1), 0, x - _safe_quotient(x, y) * y)


def _is_above_floor(remainder: Element, y: Element) -> Element:
    """Whether truncating raised the quotient."""
    return ~remainder.equals(0) & ((remainder < 0) ^ (y < 0))


def _floored_quotient(x: Element, y: Element) -> Element:
    if x.dtype == "float32":
        return (x.astype("float64") / y.astype("float64")).call("floor").astype("float32")
    return _safe_quotient(x, y) - _is_above_floor(_remainder(x, y), y).astype(x.dtype)


def _floored_remainder(x: Element, y: Element) -> Element:
    remainder = _remainder(x, y)
    return where(_is_above_floor(remainder, y), remainder + y, remainder)
