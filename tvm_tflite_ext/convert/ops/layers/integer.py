"""Layers on quantized tensors: an integer sum, rescaled to the output's scale."""

from typing import NamedTuple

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


class Scales(NamedTuple):
    """The quantization of a layer's input, and of its weights, which have a scale per filter."""

    source: scales.Affine
    weights: Array
    weight_zero: int

    def per_output_step(self, node: Node) -> Array:
        """For each filter, how many steps of the node's output one unit of its sum is."""
        result = scales.affine(node.output)
        return self.weights.astype(np.float64) * float(self.source.scale) / float(result.scale)


def convolution_scales(x: Value, weights: Value, axis: int) -> Scales:
    """Only the unsigned kernels subtract the weights' zero point."""
    factors, zero = scales.channel_scales(weights, axis)
    return Scales(scales.affine(x), factors, zero if weights.dtype == "uint8" else 0)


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
    given: Scales,
) -> Value:
    """The node's output, rescaled by an integer multiplier."""
    bias = integer_bias(builder, node, layer.filters, x, weights, bias)
    real_scales = given.per_output_step(node)
    zeros = (given.source.zero, given.weight_zero)
    if bias.dtype == "int64":
        sums = layer.accumulate(builder, x, weights, bias, Arithmetic(*zeros))
        return store_wide(builder, node, sums, real_scales)
    result, bounds = scales.affine(node.output), scales.activation_bounds(node)
    lowest, _ = result.stored_bounds(bounds)
    arithmetic = Arithmetic(*zeros, real_scales, rectified=lowest >= result.zero)
    sums = layer.accumulate(builder, x, weights, bias, arithmetic)
    return builder.map(lambda total: result.store(total, bounds), sums)
