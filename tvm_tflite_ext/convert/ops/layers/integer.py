"""Layers on quantized tensors: an integer sum, rescaled to the output's scale."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers.layer import Layer, Zeros
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.requantization import Requantization, Scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element

_WEIGHTS_FOR_INPUT = {"uint8": ("uint8",), "int8": ("int8",), "int16": ("int8", "int16")}
_LARGEST_SHORT = 1 << 15


def convolution_scales(x: Value, weights: Value, axis: int) -> Scales:
    """Collect a layer's scales. Only the unsigned kernels subtract the weights' zero point."""
    factors, zero = scales.channel_scales(weights, axis)
    return Scales(scales.affine(x), factors, zero if weights.dtype == "uint8" else 0)


def require_symmetric(weights: Value) -> None:
    """Refuse a zero point where the kernel has no use for one, as LiteRT does."""
    if weights.quantization is not None and weights.quantization.zero_points.any():
        raise UnsupportedModelError(
            f"the zero points of {weights.name!r} must be 0; quantize the weights symmetrically"
        )


def integer_bias(
    builder: Builder, node: Node, filters: int, x: Value, weights: Value, bias: Value | None
) -> Value:
    """The bias, or zeros, in the type of LiteRT's accumulator."""
    if weights.dtype not in _WEIGHTS_FOR_INPUT[x.dtype]:
        raise UnsupportedModelError(f"{x.dtype} input does not go with {weights.type} weights")
    output = node.output.type
    require(output in dtypes.QUANTIZED, f"its output must be quantized too, but is {output}")
    allowed = ("int32", "int64") if x.dtype == "int16" else ("int32",)
    if bias is None:
        is_narrow = dtypes.type_name(node.option("quantized_bias_type")) == "int32"
        return builder.constant(np.zeros(filters), "int32" if is_narrow else allowed[-1])
    wanted = " or ".join(allowed)
    require(bias.dtype in allowed, f"bias {bias.name!r} must be {wanted}, but is {bias.type}")
    return bias


def narrowest_bias(
    builder: Builder, layer: Layer, weights: Value, bias: Value, given: Scales
) -> Value:
    """An int64 bias as int32, and with it the sums, if no 16-bit input takes those out of range."""
    if bias.dtype != "int64" or bias.data is None or weights.data is None:
        return bias
    if weights.dtype != "int8" or not weights.size or bias.size != layer.filters:
        return bias
    magnitudes = np.abs(weights.data.astype(np.int16) - np.int16(given.weight_zero))
    filters_first = magnitudes.reshape(-1, layer.filters).T if layer.groups is None else magnitudes
    heaviest = int(filters_first.reshape(layer.filters, -1).sum(1, np.int64).max())
    largest_input = _LARGEST_SHORT + abs(given.source.zero)
    largest_bias = max(int(bias.data.max()), -int(bias.data.min()))
    _, most = dtypes.finite_range("int32")
    fits = heaviest * largest_input + largest_bias <= most
    return builder.constant(bias.data, "int32") if fits else bias


def store_wide(builder: Builder, node: Node, sums: Value, real_scales: Array | float) -> Value:
    """Sums that are int64 in LiteRT, as the node's output."""
    result, bounds = scales.affine(node.output), scales.activation_bounds(node)
    multipliers, shifts = scales.fixed_point(real_scales)
    if sums.dtype == "int32" and shifts.max() <= scales.MOST_SHIFT_IN_WORDS:

        def store_word(total: Element, factor: Element, shift: Element) -> Element:
            return result.store(scales.rescale_word(total, factor, shift), bounds)

        factors = builder.map(scales.word_factor, builder.constant(multipliers))
        right_shifts = builder.constant(scales.MOST_SHIFT_IN_WORDS - shifts, "int32")
        return builder.map(store_word, sums, factors, right_shifts)

    def store(total: Element, multiplier: Element, shift: Element) -> Element:
        return result.store(scales.rescale_wide(total.astype("int64"), multiplier, shift), bounds)

    return builder.map(store, sums, builder.constant(multipliers), builder.constant(shifts))


def fixed_point_layer(
    builder: Builder,
    node: Node,
    layer: Layer,
    x: Value,
    weights: Value,
    bias: Value | None,
    given: Scales,
) -> Value:
    """The node's output, rescaled by an integer multiplier."""
    bias = integer_bias(builder, node, layer.filters, x, weights, bias)
    zeros, result = Zeros(given.source.zero, given.weight_zero), scales.affine(node.output)
    if bias.dtype == "int64":
        bias = narrowest_bias(builder, layer, weights, bias, given)
        sums = layer.accumulate(builder, x, weights, bias, zeros)
        return store_wide(builder, node, sums, given.per_step_of(result))
    sums = layer.accumulate(builder, x, weights, bias, zeros)
    return builder.requantize(sums, Requantization(given, result, scales.activation_bounds(node)))
