"""CONV_2D and DEPTHWISE_CONV_2D."""

import dataclasses

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    Layer,
    float_bias,
    float_layer,
    is_hybrid,
    quantized_convolution,
)
from tvm_tflite_ext.convert.ops.layers.window import sweeps
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value


def _operands(node: Node) -> tuple[Value, Value, Value | None]:
    x, weights = node.input(0), node.input(1)
    require_rank(x, 4)
    require_rank(weights, 4)
    require(
        x.shape[3] and weights.size, "its input needs channels, and its weights must not be empty"
    )
    return x, weights, node.optional(2)


def _activate(builder: Builder, node: Node, sums: Value) -> Value:
    bias = float_bias(builder, node.optional(2))
    return hybrid.add_bias(builder, sums, bias, lambda e: e.clamp(*scales.activation_bounds(node)))


@builtin("CONV_2D", inputs=(2, 3), types=ACTIVATION_TYPES)
def conv_2d(builder: Builder, node: Node) -> Value:
    x, weights, bias = _operands(node)
    filters, groups = weights.shape[0], x.shape[3] // weights.shape[3]
    whole_groups = x.shape[3] % weights.shape[3] == 0 and filters % groups == 0
    require(
        whole_groups,
        f"weights of shape {list(weights.shape)} do not fit {x.shape[3]} input channels",
    )
    layer = Layer(
        x.shape[0], *sweeps(node, x.shape[1:3], weights.shape[1:3]), x.shape[3], filters, groups
    )
    kernel = weights
    if groups == filters == x.shape[3] > 1:
        layer, kernel = (
            dataclasses.replace(layer, groups=None),
            builder.transpose(weights, (1, 2, 3, 0)),
        )
    if x.dtype != "float32":
        return quantized_convolution(
            builder, node, layer, x, kernel, bias, scales.channel_scales(weights, 0)
        )
    if not is_hybrid(x, weights):
        return float_layer(builder, node, layer, x, kernel, bias)
    factors = scales.channel_scales(weights, 0)[0]
    if groups == 1 and (factors == factors[0]).all():
        rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=False)
        return _activate(builder, node, hybrid.scaled_sums(builder, layer, rows, kernel, factors))
    rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)
    return _activate(
        builder,
        node,
        hybrid.scaled_sums(builder, layer, rows, kernel, factors, lambda s, w, r: s * w * r),
    )


@builtin("DEPTHWISE_CONV_2D", inputs=(2, 3), types=ACTIVATION_TYPES)
def depthwise_conv_2d(builder: Builder, node: Node) -> Value:
    x, weights, bias = _operands(node)
    channels, filters = x.shape[3], weights.shape[3]
    fits = weights.shape[0] == 1 and filters % channels == 0
    require(fits, f"weights of shape {list(weights.shape)} do not fit {channels} input channels")
    geometry = x.shape[0], *sweeps(node, x.shape[1:3], weights.shape[1:3])
    if channels == 1:
        layer, kernel = Layer(*geometry, 1, filters), builder.transpose(weights, (3, 1, 2, 0))
    else:
        layer, kernel = Layer(*geometry, filters, filters, None), weights
        # With a depth multiplier, each input channel is repeated for its filters.
        repeated = builder.broadcast_to(
            builder.reshape(x, (*x.shape, 1)), (*x.shape, filters // channels)
        )
        x = dataclasses.replace(repeated, name=x.name, quantization=x.quantization)
    if x.dtype != "float32":
        return quantized_convolution(
            builder, node, layer, x, kernel, bias, scales.channel_scales(weights, 3)
        )
    if not is_hybrid(x, weights):
        return float_layer(builder, node, layer, x, kernel, bias)
    rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)
    return _activate(
        builder,
        node,
        hybrid.scaled_sums(builder, layer, rows, kernel, scales.channel_scales(weights, 3)[0]),
    )
