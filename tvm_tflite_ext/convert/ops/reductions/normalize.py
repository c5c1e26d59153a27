"""Operators that divide by a norm along the last axis."""

import functools
import operator

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.idioms import cut_axis
from tvm_tflite_ext.convert.quant import fixed_math, scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.composite import rescale, saturate
from tvm_tflite_ext.ir.formula import Element, maximum

_LEAST_NORM = 1e-6
# A quantized result has the scale 1 / 128.
_RESULT_BITS = 7


@builtin("L2_NORMALIZATION", inputs=1, types=("float32", *dtypes.BYTES))
def l2_normalization(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require(x.rank > 0, f"{x.name!r} must have at least one axis")
    require(not node.option("fused_activation_function"), "it cannot have a fused activation")
    if x.dtype == "float32":
        squares = builder.reduce("sum", builder.map(lambda e: e * e, x), [-1])
        norms = builder.map(lambda s: maximum(s.call("sqrt"), _LEAST_NORM), squares)
        return builder.map(operator.truediv, x, norms)
    source = scales.affine(x)

    def normalized(e: Element, multiplier: Element, shift: Element) -> Element:
        centered = source.center(e)
        if x.dtype == "uint8":
            return saturate(rescale(centered << _RESULT_BITS, multiplier, shift), "uint8", 128)
        return saturate(rescale(centered, multiplier, shift + _RESULT_BITS), "int8")

    terms = builder.map(lambda e: source.center(e) * source.center(e), x)
    squares = builder.reduce("sum", terms, [-1])
    multipliers = builder.map(lambda s: fixed_math.inverse_root(s)[0], squares)
    shifts = builder.map(lambda s: fixed_math.inverse_root(s)[1], squares)
    return builder.map(normalized, x, multipliers, shifts)


@builtin("LOCAL_RESPONSE_NORMALIZATION", inputs=1, types=("float32",))
def local_response_normalization(builder: Builder, node: Node) -> Value:
    """Follows LiteRT's default kernel; the reference one leaves out the window's last channel."""
    x = node.input(0)
    require_rank(x, 4)
    bias, alpha, beta = (node.option(name) for name in ("bias", "alpha", "beta"))
    depth = x.shape[3]
    radius = min(node.option("radius"), highest(depth))
    margins = (0, 0, 0, radius)
    squares = builder.pad(builder.map(lambda e: e * e, x), margins, margins)
    taps = [cut_axis(builder, squares, 3, Span(i, depth)) for i in range(2 * radius + 1)]
    totals = functools.reduce(lambda a, b: builder.map(operator.add, a, b), taps)

    def normalized(e: Element, total: Element) -> Element:
        return e * functions.exp(functions.log(total * alpha + bias) * -beta)

    return builder.map(normalized, x, totals)
