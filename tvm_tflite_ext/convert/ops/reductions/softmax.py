"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

import operator

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import highest, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import widened
from tvm_tflite_ext.convert.node import Node, checked_axis, require, require_same_type
from tvm_tflite_ext.convert.quant import fixed_math, scales, tables
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.composite import (
    leading_zeros,
    multiply_high,
    rescale,
    rounding_shift,
    saturate,
)
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Softmax

# The integer bits of two fixed-point numbers: a logit's distance from the largest, and the sum
# of the exponentials.
_DIFFERENCE_BITS, _SUM_BITS = 5, 12
# The int16 table of the exponential reaches this far below zero.
_EXPONENT_RANGE = 10


def _last_axis(builder: Builder, kind: str, x: Value) -> Value:
    require(x.rank > 0, f"{x.name!r} must have at least one axis")
    return builder.reduce(kind, x, [-1])


@builtin("SOFTMAX", inputs=1, types=("float32", "float16", *dtypes.QUANTIZED))
def softmax(builder: Builder, node: Node) -> Value:
    x, beta, dtype = node.input(0), np.float32(node.option("beta")), node.output.type
    if x.dtype in dtypes.QUANTIZED:
        require(dtype in dtypes.QUANTIZED, f"its output must be quantized too, but is {dtype}")
        require(0 < beta < np.inf, f"beta must be positive, but is {beta}")
        quantized = _softmax16 if x.dtype == "int16" else _softmax8
        return quantized(builder, x, beta, dtype)
    if x.dtype == "float16":
        return _half_softmax(builder, x, beta)
    if beta == 1:
        return _plain_softmax(builder, x, axis=-1)
    return _float_softmax(builder, x, float(beta))


@standard("nn.softmax")
def _plain_softmax(builder: Builder, x: Value, *, axis: int) -> Value:
    # Swapping the axis with the last one is its own inverse.
    order, axis = list(range(x.rank)), checked_axis(axis, x.rank)
    if axis == order[-1]:
        return _float_softmax(builder, x, beta=1)
    order[axis], order[-1] = order[-1], axis
    return builder.transpose(_float_softmax(builder, builder.transpose(x, order), beta=1), order)


def _float_softmax(builder: Builder, x: Value, beta: float) -> Value:
    extent = x.shape[checked_axis(-1, x.rank)]
    primitive = Softmax(product(x.shape[:-1]), extent, beta, exact=builder.is_faithful)
    return builder.emit(primitive, [x], x.shape, x.dtype)


def _half_softmax(builder: Builder, x: Value, beta: np.float32) -> Value:
    """LiteRT sums the exponentials in float32, but divides them after storing them."""
    wide = builder.map(widened, x)
    top = _last_axis(builder, "max", wide)
    powers = builder.map(lambda e, largest: functions.rounded_exp((e - largest) * beta), wide, top)

    def share(power: Element, total: Element) -> Element:
        return (widened(power.astype("float16")) / total).astype("float16")

    return builder.map(share, powers, _last_axis(builder, "sum", powers))


@standard("nn.log_softmax")
def _plain_log_softmax(builder: Builder, x: Value, *, axis: int) -> Value:
    axes = [checked_axis(axis, x.rank)]
    shifted = builder.map(operator.sub, x, builder.reduce("max", x, axes))
    exp = functions.rounded_exp if builder.is_faithful else functions.exp_of_negative
    total = builder.reduce("sum", builder.map(exp, shifted), axes)
    return builder.map(operator.sub, shifted, elementwise.log(builder, total))


class _Exponentials:
    """The shared first half of 8-bit SOFTMAX and LOG_SOFTMAX."""

    def __init__(self, builder: Builder, x: Value, beta: np.float32) -> None:
        point = 31 - _DIFFERENCE_BITS
        real = min(float(beta) * float(scales.affine(x).scale) * 2**point, 2**31 - 1)
        require(real > 1, f"beta times the scale of {x.name!r} is too small")
        self.multiplier, self.shift = scales.multiplier(real)
        # The most steps by which a logit can drop below the largest, and still count.
        self.radius = ((1 << _DIFFERENCE_BITS) - 1) << point >> self.shift
        self.top = _last_axis(builder, "max", x)
        table = evaluate(self._exponential, np.arange(256, dtype=np.int32))
        self.powers = builder.map(lambda e, top: (top - e).view("uint8").lookup(table), x, self.top)
        # A longer row could overflow the sum, where LiteRT aborts.
        wide = "int32" if highest(x.shape[-1]) < 1 << _SUM_BITS else "int64"
        terms = builder.map(lambda p: (((p >> (_SUM_BITS - 1)) + 1) >> 1).astype(wide), self.powers)
        total = _last_axis(builder, "sum", terms)
        self.total = builder.map(lambda s: minimum(s, 2**31 - 1).astype("int32"), total)

    def scaled(self, drop: Element) -> Element:
        return rescale(-minimum(drop, self.radius), self.multiplier, self.shift)

    def _exponential(self, drop: Element) -> Element:
        power = fixed_math.exp_of_negative(self.scaled(drop), _DIFFERENCE_BITS)
        return where(drop <= self.radius, power, 0)


def _softmax8(builder: Builder, x: Value, beta: np.float32, dtype: str) -> Value:
    exponentials = _Exponentials(builder, x, beta)
    extra_bits = _SUM_BITS - 1 - 8 * dtypes.item_size(dtype)
    lowest, _ = dtypes.finite_range(dtype)

    def factor_for(total: Element) -> Element:
        factor, _ = fixed_math.reciprocal(total)
        return factor

    def shift_for(total: Element) -> Element:
        _, total_bits = fixed_math.reciprocal(total)
        return minimum(total_bits + extra_bits, 31)

    def share(power: Element, factor: Element, shift: Element) -> Element:
        halves = multiply_high(power, factor) >> shift
        return saturate((halves + 1) >> 1, dtype, lowest)

    factors = builder.map(factor_for, exponentials.total)
    shifts = builder.map(shift_for, exponentials.total)
    return builder.map(share, exponentials.powers, factors, shifts)


def _softmax16(builder: Builder, x: Value, beta: np.float32, dtype: str) -> Value:
    require(dtype == "int16", f"its output must be int16 like its input, but is {dtype}")
    step, exponent_step = np.float64(1 / 65535), np.float64(_EXPONENT_RANGE / 65535)
    exp_table = tables.interpolation_table(np.exp, exponent_step, 32767, 2 * step, 0)
    inverse_table = tables.interpolation_table(lambda v: 1 / (1 + v), step, -32768, 2 * step, 0)
    gain = float(scales.affine(x).scale * beta) / exponent_step

    def power(e: Element, top: Element) -> Element:
        position = scales.scale_by(e.astype("int32") - top.astype("int32"), gain) + 32767
        return tables.interpolate(position.clamp(-32768, 32767), exp_table)

    def inverse(total: Element) -> Element:
        normal = (((total << (leading_zeros(total) - 1)) >> 13) + 1) >> 1
        return tables.interpolate((normal - (3 << 15)).clamp(-32768, 32767), inverse_table)

    def share(own_power: Element, factor: Element, total: Element) -> Element:
        halves = (own_power * factor) >> (30 - leading_zeros(total))
        return saturate((halves + 1) >> 1, dtype, 0, (0, 32767))

    powers = builder.map(power, x, _last_axis(builder, "max", x))
    total = builder.map(lambda s: maximum(s, 2), _last_axis(builder, "sum", powers))
    return builder.map(share, powers, builder.map(inverse, total), total)


@builtin("LOG_SOFTMAX", inputs=1, types=("float32", *dtypes.BYTES))
def log_softmax(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require_same_type(x, node.output)
    if x.dtype == "float32":
        return _plain_log_softmax(builder, x, axis=-1)
    exponentials = _Exponentials(builder, x, np.float32(1))
    low, high = dtypes.finite_range(x.dtype)
    to_steps = 2 ** (31 - exponentials.shift) / exponentials.multiplier

    def quantized(e: Element, top: Element, log_total: Element) -> Element:
        drop = top.astype("int32") - e.astype("int32")
        lowest_difference = scales.scale_by(log_total + -(2**31), to_steps)
        fits = (drop <= exponentials.radius) & (-drop > lowest_difference)
        steps = rounding_shift(exponentials.scaled(drop) - log_total, 31 - _DIFFERENCE_BITS - 4)
        return where(fits, saturate(steps, x.dtype, high), low)

    def logarithm(total: Element) -> Element:
        return fixed_math.logarithm(total, _SUM_BITS, _DIFFERENCE_BITS)

    return builder.map(quantized, x, exponentials.top, builder.map(logarithm, exponentials.total))
