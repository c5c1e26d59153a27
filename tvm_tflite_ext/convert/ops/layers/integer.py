"""Layers on quantized tensors: an integer sum, rescaled to the output's scale."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers.layer import Arithmetic, Layer
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element

_WEIGHTS_FOR_INPUT = {"uint8": ("uint8",), "int8": ("int8",), "int16": ("int8", "int16")}


def require_symmetric(weights: Value) -> None:
    """For the kernels that have no use for a zero point, where LiteRT refuses one too."""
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


def output_scales(node: Node, source: scales.Affine, weight_scales: Array) -> Array:
    """For each filter, how many steps of the output one unit of its sum is."""
    result = scales.affine(node.output)
    return weight_scales.astype(np.float64) * float(source.scale) / float(result.scale)


def store_wide(builder: Builder, node: Node, sums: Value, real_scales: Array | float) -> Value:
    """int64 sums as the node's output."""
    result, bounds = scales.affine(node.output), scales.activation_bounds(node)

    def store(total: Element, multiplier: Element, shift: Element) -> Element:
        return result.store(scales.rescale_wide(total, multiplier, shift), bounds)

    multipliers, shifts = scales.fixed_point(real_scales)
    return builder.map(store, sums, builder.constant(multipliers), builder.constant(shifts))


def fixed_point_layer(
    builder: Builder,
    node: Node,
    layer: Layer,
    x: Value,
    weights: Value,
    bias: Value | None,
    source: scales.Affine,
    weight_scales: Array,
    weight_zero: int,
) -> Value:
    """The node's output, rescaled by an integer multiplier. `source` is the quantization of `x`."""
    bias = integer_bias(builder, node, layer.filters, x, weights, bias)
    real_scales = output_scales(node, source, weight_scales)
    if bias.dtype == "int64":
        sums = layer.accumulate(builder, x, weights, bias, Arithmetic(source.zero, weight_zero))
        return store_wide(builder, node, sums, real_scales)
    result, bounds = scales.affine(node.output), scales.activation_bounds(node)
    lowest, _ = result.stored_bounds(bounds)
    arithmetic = Arithmetic(source.zero, weight_zero, real_scales, rectified=lowest >= result.zero)
    sums = layer.accumulate(builder, x, weights, bias, arithmetic)
    return builder.map(lambda total: result.store(total, bounds), sums)


def convolution_scales(weights: Value, axis: int) -> tuple[Array, int]:
    """One scale for each filter, and the zero point, which only the unsigned kernels subtract."""
    factors, zero = scales.channel_scales(weights, axis)
    return factors, zero if weights.dtype == "uint8" else 0
