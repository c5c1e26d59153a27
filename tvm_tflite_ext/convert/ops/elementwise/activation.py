"""Activation functions."""

import functools
import math
from typing import SupportsFloat

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert import estimates
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import in_float32, widened
from tvm_tflite_ext.convert.node import Node, require, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.math import by_table, unary
from tvm_tflite_ext.convert.quant import fixed_math, scales, tables
from tvm_tflite_ext.convert.quant.scales import Affine
from tvm_tflite_ext.convert.quant.tables import libm
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import close_math, elementwise
from tvm_tflite_ext.convert.standard.elementwise import GELU_CUBIC, GELU_GAIN
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.composite import rounding_shift
from tvm_tflite_ext.ir.formula import Element, where

_TYPES = ("float32", "float16", *dtypes.QUANTIZED)
_RELU_BOUNDS: dict[str, scales.Bounds] = {
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def _passed(centered: Element, source: Affine, result: Affine) -> Element:
    """The same real number, in the result's steps."""
    return scales.scale_by(centered, scales.ratio(source.scale, over=result.scale))


@builtin(*_RELU_BOUNDS, inputs=1, types=_TYPES)
def relu(builder: Builder, node: Node) -> Value:
    low, high = _RELU_BOUNDS[node.name]

    def quantized(e: Element, source: Affine, result: Affine) -> Element:
        return result.store(_passed(source.center(e), source, result), (low, high))

    def real(builder: Builder, x: Value) -> Value:
        activate = functools.partial(elementwise.activate, builder, bounds=(low, high))
        return estimates.carried(builder, activate, [x])

    return unary(builder, node, real, quantized)


@builtin("LEAKY_RELU", inputs=1, types=_TYPES)
def leaky_relu(builder: Builder, node: Node) -> Value:
    alpha = np.float32(node.option("alpha"))

    def quantized(e: Element, source: Affine, result: Affine) -> Element:
        x = source.center(e)
        leak = scales.scale_by(x, scales.ratio(source.scale, abs(alpha), over=result.scale))
        if alpha < 0:
            leak = -leak
        return result.store(where(x < 0, leak, _passed(x, source, result)))

    def real(builder: Builder, x: Value) -> Value:
        leak = functools.partial(elementwise.leaky_relu, builder, alpha=float(alpha))
        return estimates.carried(builder, leak, [x]) if abs(alpha) <= 1 else leak(x)

    return unary(builder, node, real, quantized)


@builtin("PRELU", inputs=2, types=_TYPES)
def prelu(builder: Builder, node: Node) -> Value:
    x, alpha = node.inputs
    if x.dtype not in dtypes.QUANTIZED:
        require_same_type(x, alpha)
        is_negative = elementwise.less(builder, x, builder.constant(0, x.dtype))
        return elementwise.where(builder, is_negative, elementwise.multiply(builder, x, alpha), x)
    source, slope, result = scales.affine(x), scales.affine(alpha), scales.affine(node.output)
    leak_gain = scales.ratio(source.scale, slope.scale, over=result.scale)

    def quantized(e: Element, a: Element) -> Element:
        centered = source.center(e)
        leak = scales.scale_by(centered * slope.center(a), leak_gain)
        return result.store(where(centered < 0, leak, _passed(centered, source, result)))

    return builder.map(quantized, x, alpha)


@builtin("LOGISTIC", "TANH", inputs=1, types=(*_TYPES, "bfloat16"))
def sigmoid(builder: Builder, node: Node) -> Value:
    x, is_tanh = node.input(0), node.name == "TANH"
    if x.dtype == "int16":
        return builder.map(lambda e: tables.sigmoid16(e, scales.affine(x).scale, is_tanh), x)
    if is_tanh:
        return by_table(builder, node, elementwise.tanh, libm("tanh"))
    return by_table(builder, node, elementwise.sigmoid, lambda real: 1 / (1 + libm("exp")(-real)))


@builtin("ELU", inputs=1, types=("float32", "float16", "int8"))
def elu(builder: Builder, node: Node) -> Value:
    def real(builder: Builder, x: Value) -> Value:
        return builder.map(in_float32(close_math.elu if builder.is_faithful else _quick_elu), x)

    return by_table(builder, node, real, lambda x: np.where(x < 0, libm("expm1")(x), x))


def _quick_elu(x: Element) -> Element:
    # Near zero, subtracting one would cancel the leading digits.
    series = x + x * x * (x * (1 / 6) + 0.5)
    return where(x < 0, where(x > -0.03, series, functions.exp_of_negative(x) - 1), x)


@builtin("GELU", inputs=1, types=_TYPES)
def gelu(builder: Builder, node: Node) -> Value:
    def approximate(x: Array) -> Array:
        return 0.5 * x * (1 + libm("tanh")(GELU_GAIN * (x + GELU_CUBIC * x * x * x)))

    def exact(x: Array) -> Array:
        return 0.5 * x * libm("erfc")(x * np.float32(-math.sqrt(0.5)))

    if node.input(0).dtype == "float16":
        return builder.map(lambda e: _half_gelu(e, node.option("approximate")), node.input(0))
    if node.option("approximate"):
        return by_table(builder, node, elementwise.gelu_tanh, approximate)
    return by_table(builder, node, elementwise.gelu, exact)


def _half_gelu(half: Element, is_approximate: bool) -> Element:
    """LiteRT rounds each step to float16, which is coarse enough to show."""

    def rounded(e: Element) -> Element:
        return widened(e.astype("float16"))

    def times(e: Element, number: SupportsFloat) -> Element:
        return rounded(e * float(np.float16(float(number))))

    x = widened(half)
    if is_approximate:
        cubic = rounded(x + times(rounded(rounded(x * x) * x), GELU_CUBIC))
        gate = rounded(close_math.tanh(times(cubic, GELU_GAIN))) + 1
    else:
        gate = functions.close_erfc(times(x, -math.sqrt(0.5)))
    return (times(x, 0.5) * rounded(gate)).astype("float16")


@builtin("HARD_SWISH", inputs=1, types=("float32", "float16", *dtypes.BYTES))
def hard_swish(builder: Builder, node: Node) -> Value:
    return unary(builder, node, _real_hard_swish, _quantized_hard_swish)


def _real_hard_swish(builder: Builder, x: Value) -> Value:
    wide = elementwise.astype(builder, x, dtype="float32")
    three, six, sixth = (builder.constant(number, "float32") for number in (3, 6, 1 / 6))
    ramp = elementwise.clamp(builder, elementwise.add(builder, wide, three), 0, 6)
    product = elementwise.multiply(builder, wide, ramp)
    if builder.is_faithful:
        result = elementwise.divide(builder, product, six)
    else:
        result = elementwise.multiply(builder, product, sixth)
    return elementwise.astype(builder, result, dtype=x.dtype)


def _quantized_hard_swish(e: Element, source: Affine, result: Affine) -> Element:
    """x and its ramp from 0 to 1, both in 16 bits, multiplied without rounding."""
    fine_scale = source.scale / np.float32(128)
    gain, gain_shift = _short_multiplier(fine_scale / result.scale)
    slope, slope_shift = _short_multiplier(fine_scale / np.float32(3 / 32768))
    message = f"its output scale {result.scale} is too small for its input scale {source.scale}"
    require(gain_shift <= 0, message)
    x = source.center(e) << 7
    # Of a shift to the left, the last bit comes after the product, so that only it saturates.
    early_shift = min(max(slope_shift - 1, 0), 16)
    ramp = fixed_math.product(fixed_math.shift_left(x, early_shift, 16), slope, 16)
    if slope_shift > 0:
        ramp = fixed_math.shift_left(ramp, 1, 16)
    else:
        ramp = rounding_shift(ramp, -slope_shift)
    product = ((ramp + (1 << 15)) >> 1) * fixed_math.product(x, gain, 16) / (1 << 15)
    return result.store(rounding_shift(product, -gain_shift))


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    value, shift = scales.multiplier(real)
    return min((value + (1 << 15)) >> 16, 32767), shift
