"""Operators that normalize along the last axis."""

import functools
import operator

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, checked_axis, require, require_rank, require_same_type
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

# Integer bits of the fixed-point differences from the largest logit, and of the sum of their exponentials.
_DIFFERENCE_BITS, _SUM_BITS = 5, 12


def _last_axis(builder: Builder, kind: str, x: Value) -> Value:
    require(x.rank > 0, f"{x.name!r} must have at least one axis")
    return builder.reduce(kind, x, [-1])


@builtin("SOFTMAX", inputs=1, types=("float32", *dtypes.QUANTIZED))
def softmax(builder: Builder, node: Node) -> Value:
    x, beta = node.input(0), np.float32(node.option("beta"))
    if x.dtype != "float32":
        require(
            node.output.type in dtypes.QUANTIZED,
            f"its output must be quantized too, but is {node.output.type}",
        )
        require(0 < beta < np.inf, f"beta must be positive, but is {beta}")
        return (_softmax16 if x.dtype == "int16" else _softmax8)(builder, x, beta, node.output.type)
    if beta == 1:
        return _plain_softmax(builder, x, axis=-1)
    return _float_softmax(builder, x, -1, beta)


@standard("nn.softmax")
def _plain_softmax(builder: Builder, x: Value, *, axis: int) -> Value:
    return _float_softmax(builder, x, axis, np.float32(1))


def _float_softmax(builder: Builder, x: Value, axis: int, beta: np.float32) -> Value:
    def power(e: Element, top: Element) -> Element:
        exponent = e - top if beta == 1 else (e - top) * beta
        if builder.is_faithful:
            return functions.rounded_exp(exponent)
        return functions.exp_of_negative(exponent) if beta >= 0 else functions.exp(exponent)

    axes = [checked_axis(axis, x.rank)]
    powers = builder.map(power, x, builder.reduce("max", x, axes))
    total = builder.reduce("sum", powers, axes)
    if builder.is_faithful:
        return builder.map(operator.truediv, powers, total)
    return builder.map(operator.mul, powers, builder.map(lambda e: 1 / e, total))


@standard("nn.log_softmax")
def _plain_log_softmax(builder: Builder, x: Value, *, axis: int) -> Value:
    axes = [checked_axis(axis, x.rank)]
    shifted = builder.map(operator.sub, x, builder.reduce("max", x, axes))
    total = builder.reduce("sum", builder.map(functions.exp_of_negative, shifted), axes)
    return builder.map(operator.sub, shifted, elementwise.log(builder, total))


class _Exponentials:
    """The shared first half of 8-bit SOFTMAX and LOG_SOFTMAX."""

    def __init__(self, builder: Builder, x: Value, beta: np.float32) -> None:
        real = min(
            float(beta) * float(scales.affine(x).scale) * 2 ** (31 - _DIFFERENCE_BITS), 2**31 - 1
        )
        require(real > 1, f"beta times the scale of {x.name!r} is too small")
        self.multiplier, self.shift = scales.multiplier(real)
        self.radius = ((1 << _DIFFERENCE_BITS) - 1) << (31 - _DIFFERENCE_BITS) >> self.shift
        self.top = _last_axis(builder, "max", x)
        table = evaluate(self._exponential, np.arange(256, dtype=np.int32))
        self.powers = builder.map(lambda e, top: (top - e).view("uint8").lookup(table), x, self.top)
        # A longer row could overflow the sum, where LiteRT aborts.
        wide = "int32" if x.shape[-1] < 1 << _SUM_BITS else "int64"
        terms = builder.map(lambda p: (((p >> (_SUM_BITS - 1)) + 1) >> 1).astype(wide), self.powers)
        self.total = builder.map(
            lambda s: minimum(s, 2**31 - 1).astype("int32"), _last_axis(builder, "sum", terms)
        )

    def scaled(self, drop: Element) -> Element:
        return rescale(-minimum(drop, self.radius), self.multiplier, self.shift)

    def _exponential(self, drop: Element) -> Element:
        return where(
            drop <= self.radius, fixed_math.exp_of_negative(self.scaled(drop), _DIFFERENCE_BITS), 0
        )


def _softmax8(builder: Builder, x: Value, beta: np.float32, dtype: str) -> Value:
    exponentials = _Exponentials(builder, x, beta)
    factor = builder.map(lambda total: fixed_math.reciprocal(total)[0], exponentials.total)
    extra_bits = _SUM_BITS - 1 - 8 * dtypes.item_size(dtype)
    bits = builder.map(
        lambda total: minimum(fixed_math.reciprocal(total)[1] + extra_bits, 31), exponentials.total
    )
    return builder.map(
        lambda power, f, n: saturate(
            ((multiply_high(power, f) >> n) + 1) >> 1, dtype, dtypes.finite_range(dtype)[0]
        ),
        exponentials.powers,
        factor,
        bits,
    )


def _softmax16(builder: Builder, x: Value, beta: np.float32, dtype: str) -> Value:
    step = np.float64(1 / 65535)
    exp_table = tables.interpolation_table(np.exp, np.float64(10 / 65535), 32767, 2 * step, 0)
    inverse_table = tables.interpolation_table(lambda v: 1 / (1 + v), step, -32768, 2 * step, 0)
    real = float(scales.affine(x).scale * beta) / (10 / 65535)

    def power(e: Element, top: Element) -> Element:
        position = scales.scale_by(e.astype("int32") - top.astype("int32"), real) + 32767
        return tables.interpolate(position.clamp(-32768, 32767), exp_table)

    def inverse(total: Element) -> Element:
        normal = (((total << (leading_zeros(total) - 1)) >> 13) + 1) >> 1
        return tables.interpolate((normal - (3 << 15)).clamp(-32768, 32767), inverse_table)

    def share(p: Element, factor: Element, total: Element) -> Element:
        return saturate(
            (((p * factor) >> (30 - leading_zeros(total))) + 1) >> 1, dtype, 0, (0, 32767)
        )

    require(dtype == "int16", f"its output must be int16 like its input, but is {dtype}")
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
        fits = (drop <= exponentials.radius) & (
            -drop > scales.scale_by(log_total + -(2**31), to_steps)
        )
        steps = rounding_shift(exponentials.scaled(drop) - log_total, 31 - _DIFFERENCE_BITS - 4)
        return where(fits, saturate(steps, x.dtype, high), low)

    log_total = builder.map(
        lambda s: fixed_math.logarithm(s, _SUM_BITS, _DIFFERENCE_BITS), exponentials.total
    )
    return builder.map(quantized, x, exponentials.top, log_total)


@builtin("L2_NORMALIZATION", inputs=1, types=("float32", *dtypes.BYTES))
def l2_normalization(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    if x.dtype == "float32":
        squares = _last_axis(builder, "sum", builder.map(lambda e: e * e, x))
        return builder.map(
            operator.truediv, x, builder.map(lambda s: maximum(s.call("sqrt"), 1e-6), squares)
        )
    source = scales.affine(x)
    squares = _last_axis(
        builder, "sum", builder.map(lambda e: source.center(e) * source.center(e), x)
    )
    root = [builder.map(lambda s: fixed_math.inverse_root(s)[which], squares) for which in (0, 1)]
    if x.dtype == "uint8":
        return builder.map(
            lambda e, m, n: saturate(rescale(source.center(e) << 7, m, n), "uint8", 128), x, *root
        )
    return builder.map(
        lambda e, m, n: saturate(rescale(source.center(e), m, n + 7), "int8"), x, *root
    )


@builtin("LOCAL_RESPONSE_NORMALIZATION", inputs=1, types=("float32",))
def local_response_normalization(builder: Builder, node: Node) -> Value:
    """Follows LiteRT's default kernel; the reference one leaves out the last channel of the window."""
    x = node.input(0)
    require_rank(x, 4)
    bias, alpha, beta = (node.option(name) for name in ("bias", "alpha", "beta"))
    depth = x.shape[3]
    radius = min(node.option("radius"), depth)
    squares = builder.pad(builder.map(lambda e: e * e, x), (0, 0, 0, radius), (0, 0, 0, radius))
    windows = [
        builder.slice(squares, *[slice(None)] * 3, slice(i, i + depth))
        for i in range(2 * radius + 1)
    ]
    total = functools.reduce(lambda a, b: builder.map(operator.add, a, b), windows)
    return builder.map(
        lambda e, s: e * functions.exp(functions.log(s * alpha + bias) * -beta), x, total
    )
