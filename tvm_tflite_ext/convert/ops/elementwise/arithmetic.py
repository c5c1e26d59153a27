"""Elementwise operators of two or more operands, apart from division."""

import functools
import itertools
import operator
from collections.abc import Callable

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import may_be_equal
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import ALL_FLOATS, in_float32
from tvm_tflite_ext.convert.node import Node, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import complex_product, each_part
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.scales import Affine, Bounds
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import Standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import from_size
from tvm_tflite_ext.ir.composite import round_to_int, rounding_shift, saturate
from tvm_tflite_ext.ir.evaluate import evaluate, every_value
from tvm_tflite_ext.ir.formula import Element, minimum, where

Binary = Callable[[Element, Element], Element]
NUMBERS = (*dtypes.FLOATS, *dtypes.INTEGERS)
# LiteRT multiplies out a broadcast exponent that is this near to a positive whole number.
_NEAR_WHOLE = 1e-5
_BEYOND_INT16 = float(1 << 17)


def _plain(builder: Builder, node: Node, operation: Standard) -> Value:
    result = operation(builder, *node.inputs)
    bounds = scales.activation_bounds(node)
    if bounds == (0, None) and dtypes.is_float(result.dtype):  # Backends match a `relu`.
        _, highest = dtypes.finite_range(result.dtype)
        return elementwise.clamp(builder, elementwise.relu(builder, result), None, highest)
    return elementwise.clamp_finite(builder, result, bounds)


def _is_plain(value: Value) -> bool:
    return value.dtype not in dtypes.BYTES and not scales.is_quantized(value)


@builtin("ADD", "SUB", inputs=2, types=(*NUMBERS, "complex64"))
@each_part
def add(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    is_sum = node.name == "ADD"
    if _is_plain(a):
        return _plain(builder, node, elementwise.add if is_sum else elementwise.subtract)
    require_same_type(a, node.output)
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    bounds = scales.activation_bounds(node)
    combine = operator.add if is_sum else operator.sub
    rescaled = _rescaled_sum(combine, first, second, result)
    if a.dtype == "int16":
        is_older_form = node.option("pot_scale_int16")
        shifted = _shifted_sum(combine, first, second, result) if is_older_form else None
        function = shifted or rescaled
        return builder.map(lambda x, y: result.store(function(x, y), bounds), a, b)
    first_gain = scales.ratio(first.scale, over=result.scale)
    second_gain = combine(0, scales.ratio(second.scale, over=result.scale))
    linear = _linear_form(rescaled, (first_gain, second_gain), result, bounds)
    return builder.map(linear or (lambda x, y: result.store(rescaled(x, y), bounds)), a, b)


def _rescaled_sum(combine: Binary, first: Affine, second: Affine, result: Affine) -> Binary:
    """Rescale both terms to a common fine scale, and then their sum to the result's scale."""
    headroom = 15 if first.dtype == "int16" else 20
    common = 2 * float(max(first.scale, second.scale))

    def total(x: Element, y: Element) -> Element:
        fine = combine(_aligned(x, first, common, headroom), _aligned(y, second, common, headroom))
        return scales.scale_by(fine, common / (2**headroom * float(result.scale)))

    return total


def _shifted_sum(combine: Binary, first: Affine, second: Affine, result: Affine) -> Binary | None:
    """LiteRT's older int16 form, if all three scales are powers of two."""
    wanted = scales.power_of_two(result.scale)
    x_exponent, y_exponent = scales.power_of_two(first.scale), scales.power_of_two(second.scale)
    if wanted is None or x_exponent is None or y_exponent is None:
        return None

    def shifted(centered: Element, exponent: int) -> Element:
        return rounding_shift(centered, min(max(wanted - exponent, 0), 16))

    def total(x: Element, y: Element) -> Element:
        return combine(shifted(first.center(x), x_exponent), shifted(second.center(y), y_exponent))

    return total


def _aligned(x: Element, tensor: Affine, common: float, headroom: int) -> Element:
    gain = float(tensor.scale) / common
    if gain == 0.5:
        # The coarser of the two terms, which needs no rounding.
        return tensor.center(x) << (headroom - 1)
    return scales.scale_by(tensor.center(x) << headroom, gain)


def _linear_form(
    exact: Binary, gains: tuple[float, float], result: Affine, bounds: Bounds
) -> Binary | None:
    """(m x + n y + c) >> s, saturated, if that stores what `exact` does for all pairs of bytes."""
    values = every_value(result.dtype)
    unclamped = evaluate(exact, values[:, None], values).astype(np.int64) + result.zero
    low, high = result.stored_bounds(bounds)
    wanted = unclamped.clip(low, high)
    above_low, below_high = wanted > low, wanted < high
    shift = 31 - int(np.abs(unclamped).max() + 2).bit_length()
    # Where the exact form overflows, its results say nothing of the gains.
    has_small_gains = max(map(abs, gains)) * 2**shift < 2**31
    if shift < 8 or not has_small_gains or not above_low.any():
        return None
    wide = values.astype(np.int64)
    nearest_m, nearest_n = (round(gain * 2**shift) for gain in gains)
    nudges = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda pair: sum(map(abs, pair)))
    for m_nudge, n_nudge in nudges:
        m, n = nearest_m + m_nudge, nearest_n + n_nudge
        # Each pair needs c within one step above this, unless its result saturates on that side.
        floors = (wanted << shift) - (m * wide[:, None] + n * wide)
        c = int(floors[above_low].max())
        if c < floors[below_high].min(initial=c) + (1 << shift):
            break
    else:
        return None

    def linear(x: Element, y: Element) -> Element:
        total = x.astype("int32") * m + y.astype("int32") * n + c
        return saturate(total >> shift, result.dtype, bounds=(low, high))

    return linear


@builtin("MUL", inputs=2, types=(*NUMBERS, "complex64"))
def multiply(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b)
    if a.is_complex:
        return complex_product(builder, a, b)
    if _is_plain(a):
        return _plain(builder, node, elementwise.multiply)
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    gain = scales.ratio(first.scale, second.scale, over=result.scale)
    bounds = scales.activation_bounds(node)

    def quantized(x: Element, y: Element) -> Element:
        product = first.center(x) * second.center(y)
        if a.dtype == "int16" and result.dtype != "int16":
            # The gate product of LiteRT's first LSTM cell, whose scales are fixed.
            return result.store(rounding_shift((product + (1 << 14)) >> 15, 8), bounds)
        return result.store(scales.scale_by(product, gain), bounds)

    return builder.map(quantized, a, b)


@builtin("SQUARED_DIFFERENCE", inputs=2, types=(*dtypes.FLOATS, *dtypes.INDICES, "int8", "int16"))
def squared_difference(builder: Builder, node: Node) -> Value:
    a, b = node.inputs
    require_same_type(a, b, node.output)
    if a.dtype == "float16":
        return builder.map(in_float32(lambda x, y: (x - y) * (x - y)), a, b)
    if a.dtype not in ("int8", "int16"):
        return elementwise.square(builder, elementwise.subtract(builder, a, b))
    first, second, result = scales.affine(a), scales.affine(b), scales.affine(node.output)
    if a.dtype == "int16":
        return builder.map(functools.partial(_nearest_square, first, second, result), a, b)
    common = 2 * float(max(first.scale, second.scale))
    headroom = 7
    gain = common**2 / (4**headroom * float(result.scale))

    def quantized(x: Element, y: Element) -> Element:
        difference = _aligned(x, first, common, headroom) - _aligned(y, second, common, headroom)
        return result.store(scales.scale_by(difference * difference, gain))

    return builder.map(quantized, a, b)


def _nearest_square(
    first: Affine, second: Affine, result: Affine, x: Element, y: Element
) -> Element:
    """LiteRT has no int16 kernel to follow, so this rounds the real result."""
    root = np.sqrt(result.scale)
    minuend = first.center(x).astype("float32") * (first.scale / root)
    difference = minuend - second.center(y).astype("float32") * (second.scale / root)
    return result.store(round_to_int(minimum(difference * difference, _BEYOND_INT16)))


@builtin("MAXIMUM", "MINIMUM", inputs=2, types=(*NUMBERS, "bfloat16"))
def extremum(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    operation = elementwise.maximum if node.name == "MAXIMUM" else elementwise.minimum
    return operation(builder, *node.inputs)


@builtin("ADD_N", inputs=(1, None), types=("float32", *dtypes.INDICES))
def add_n(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    total, *rest = node.inputs
    for term in rest:
        total = elementwise.add(builder, total, term)
        total = elementwise.clamp_finite(builder, total, (None, None))
    return total


@builtin("POW", inputs=2, types=("float32", "int32"))
def power(builder: Builder, node: Node) -> Value:
    base, exponent = node.inputs
    require_same_type(base, exponent)
    if base.dtype == "int32":
        message = f"the integer exponent {exponent.name!r} is negative"
        builder.check(builder.map(lambda n: n >= 0, exponent), message)
        return builder.map(_integer_power, base, exponent)
    count = _whole_exponent(exponent)
    if count is None or base.shape == exponent.shape:
        return elementwise.power(builder, base, exponent)
    result = builder.map(lambda x, _: _multiplied_out(x, count), base, exponent)
    # LiteRT does that with MUL's kernel, which leaves no infinity.
    if count > 1:
        result = elementwise.clamp_finite(builder, result, (None, None))
    if base.rank != exponent.rank or not may_be_equal(base.size, 1):
        return result
    # In a run in which the shapes are equal, nothing is broadcast.
    is_plain = builder.map(lambda size: size.equals(1), from_size(builder, base.size))
    return builder.map(where, is_plain, elementwise.power(builder, base, exponent), result)


def _whole_exponent(exponent: Value) -> int | None:
    if exponent.data is None or exponent.size != 1:
        return None
    number = exponent.data.item()
    if not 0.5 < number < 2**31 or abs(number - round(number)) >= _NEAR_WHOLE:
        return None
    return round(number)


def _multiplied_out(x: Element, count: int) -> Element:
    if count == 1:
        return x
    root = _multiplied_out(x, count // 2)
    return root * root * x if count % 2 else root * root


def _integer_power(base: Element, exponent: Element) -> Element:
    result = base.like(1)
    for bit in range(31):
        result = where((exponent & (1 << bit)) > 0, result * base, result)
        base = base * base
    return result


@builtin("ATAN2", inputs=2, types=ALL_FLOATS)
def atan2(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(in_float32(lambda y, x: y.call("arctan2", x)), *node.inputs)


@builtin("BITWISE_XOR", inputs=2, types=dtypes.INTEGERS)
def bitwise_xor(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.map(operator.xor, *node.inputs)


@builtin("RIGHT_SHIFT", inputs=2, types=dtypes.INTEGERS)
def right_shift(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    longest = 8 * dtypes.item_size(node.input(0).dtype) - 1
    return builder.map(lambda x, n: x >> n.clamp(0, longest), *node.inputs)
