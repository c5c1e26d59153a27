"""Elementwise functions of one operand, apart from activations."""

from collections.abc import Callable

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import ALL_FLOATS, in_float32
from tvm_tflite_ext.convert.node import Node, require_same_type
from tvm_tflite_ext.convert.quant import fixed_math, scales, tables
from tvm_tflite_ext.convert.quant.scales import Affine
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.formula import Element, maximum, where

# A function on unquantized tensors, such as a standard operator.
PlainForm = Callable[[Builder, Value], Value]
QuantizedForm = Callable[[Element, Affine, Affine], Element]
_SIGNED_QUANTIZED = ("int8", "int16")
_FLOAT_FUNCTIONS = {
    "SIN": elementwise.sin,
    "COS": elementwise.cos,
    "FLOOR": elementwise.floor,
    "CEIL": elementwise.ceil,
    "ROUND": elementwise.round_to_even,
}


def unary(builder: Builder, node: Node, real: PlainForm, quantized: QuantizedForm) -> Value:
    """Apply the real or the quantized form of a function, by the operand's type."""
    x = node.input(0)
    require_same_type(x, node.output)
    if x.dtype not in dtypes.QUANTIZED:
        return real(builder, x)
    source, result = scales.affine(x), scales.affine(node.output)
    return builder.map(lambda e: quantized(e, source, result), x)


def by_table(builder: Builder, node: Node, real: PlainForm, sampled: tables.RealFunction) -> Value:
    def quantized(e: Element, source: Affine, result: Affine) -> Element:
        return tables.tabulated(e, sampled, source, result)

    return unary(builder, node, real, quantized)


def _check_not_negative(builder: Builder, x: Value) -> None:
    if x.dtype in dtypes.QUANTIZED:
        zero = scales.affine(x).zero
        message = f"quantized {x.name!r} holds a negative number"
        builder.check(builder.map(lambda e: e >= zero, x), message)


@builtin(*_FLOAT_FUNCTIONS, inputs=1, types=ALL_FLOATS)
def float_function(builder: Builder, node: Node) -> Value:
    return _FLOAT_FUNCTIONS[node.name](builder, node.input(0))


@builtin("NEG", inputs=1, types=(*ALL_FLOATS, *dtypes.INDICES, *_SIGNED_QUANTIZED))
def negate(builder: Builder, node: Node) -> Value:
    """As in LiteRT, the stored values are negated, whatever their scales and zero points."""
    return elementwise.negative(builder, node.input(0))


@builtin("SQUARE", inputs=1, types=(*dtypes.FLOATS, *dtypes.INDICES))
def square(builder: Builder, node: Node) -> Value:
    return elementwise.square(builder, node.input(0))


@builtin("SIGN", inputs=1, types=(*dtypes.FLOATS, *dtypes.INDICES))
def sign(builder: Builder, node: Node) -> Value:
    def sign_of(x: Element) -> Element:
        zero_or_nan = where(x.equals(0), 0, x)
        return where(x > 0, 1, where(x < 0, -1, zero_or_nan))

    return builder.map(in_float32(sign_of), node.input(0))


@builtin("ABS", inputs=1, types=(*dtypes.FLOATS, *dtypes.INDICES, *_SIGNED_QUANTIZED))
def absolute(builder: Builder, node: Node) -> Value:
    def quantized(e: Element, source: Affine, result: Affine) -> Element:
        gain = scales.ratio(source.scale, over=result.scale)
        return result.store(scales.scale_by(abs(source.center(e)), gain))

    if not scales.is_quantized(node.input(0)):
        return elementwise.absolute(builder, node.input(0))
    return unary(builder, node, elementwise.absolute, quantized)


@builtin("EXP", inputs=1, types=(*dtypes.FLOATS, *_SIGNED_QUANTIZED))
def exp(builder: Builder, node: Node) -> Value:
    return by_table(builder, node, elementwise.exp, tables.libm("exp"))


@builtin("LOG", inputs=1, types=(*dtypes.FLOATS, *_SIGNED_QUANTIZED))
def log(builder: Builder, node: Node) -> Value:
    def sampled(x: dtypes.Array) -> dtypes.Array:
        result = scales.affine(node.output)
        lowest = np.float32(dtypes.finite_range(result.dtype)[0] - result.zero) * result.scale
        return np.where(x <= 0, lowest, tables.libm("log")(x))

    return by_table(builder, node, elementwise.log, sampled)


@builtin("SQRT", inputs=1, types=(*dtypes.FLOATS, *_SIGNED_QUANTIZED))
def sqrt(builder: Builder, node: Node) -> Value:
    def quantized(e: Element, source: Affine, result: Affine) -> Element:
        steps = maximum(source.real(e), 0).call("sqrt") / result.scale
        return result.store(steps.clamp(None, 2**20).astype("int32"))

    _check_not_negative(builder, node.input(0))
    return unary(builder, node, elementwise.sqrt, quantized)


@builtin("RSQRT", inputs=1, types=(*dtypes.FLOATS, *_SIGNED_QUANTIZED))
def rsqrt(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    _check_not_negative(builder, x)
    return unary(builder, node, elementwise.rsqrt, _rsqrt16 if x.dtype == "int16" else _rsqrt8)


def _rsqrt8(e: Element, source: Affine, result: Affine) -> Element:
    fraction_bits = 20
    multiplier, shift = fixed_math.inverse_root(source.center(e))
    root = rescale(multiplier.like(1), multiplier, shift + fraction_bits)
    gain, gain_shift = scales.multiplier(1 / float(np.sqrt(source.scale) * result.scale))
    stored = result.store(rescale(root, gain, gain_shift - fraction_bits))
    return where(e.equals(source.zero), 127, stored)


def _rsqrt16(e: Element, source: Affine, result: Affine) -> Element:
    highest = np.float32(32767) * result.scale
    return tables.tabulated(e, lambda x: np.where(x <= 0, highest, 1 / np.sqrt(x)), source, result)
