"""CONV_2D and DEPTHWISE_CONV_2D."""

import dataclasses
from collections.abc import Sequence

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid, images
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    Layer,
    finish_float_layer,
    float_bias,
    float_weights,
    is_hybrid,
    quantized_convolution,
)
from tvm_tflite_ext.convert.ops.layers.window import sweeps
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard.table import standard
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


def _repeat_channels(builder: Builder, x: Value, multiplier: int) -> Value:
    """With a depth multiplier, each input channel is repeated for its filters."""
    return builder.broadcast_to(builder.reshape(x, (*x.shape, 1)), (*x.shape, multiplier))


@standard("nn.conv2d")
def _standard_convolution(
    builder: Builder,
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Value:
    if out_dtype not in (None, "float16", "float32"):
        raise DeclinedError(f"it cannot sum in {out_dtype}")
    x = images.to_layout(builder, x, data_layout, "NHWC")
    weights = images.to_layout(builder, weights, kernel_layout, "OHWI")
    batch, channels, filters = x.shape[0], x.shape[3], weights.shape[0]
    rows, columns = images.padded_sweeps(x, weights.shape[1:3], strides, dilation, padding)
    if groups == channels > 1:
        layer = Layer(batch, rows, columns, filters, filters, groups=None)
        x = _repeat_channels(builder, x, filters // channels)
        weights = builder.transpose(weights, (3, 1, 2, 0))
    else:
        layer = Layer(batch, rows, columns, channels, filters, groups)
    sums = layer.accumulate(builder, x, weights)
    return images.to_layout(builder, sums, "NHWC", out_layout or data_layout)


def _float_convolution(builder: Builder, node: Node, weights: Value, groups: int) -> Value:
    """`weights` are [filters, height, width, channels of a group]."""
    x = node.input(0)
    sums = _standard_convolution(
        builder,
        x,
        float_weights(builder, node, weights),
        groups=groups,
        data_layout="NHWC",
        kernel_layout="OHWI",
        **images.window_attributes(*sweeps(node, x.shape[1:3], weights.shape[1:3])),
    )
    return finish_float_layer(builder, node, sums, node.optional(2))


@builtin("CONV_2D", inputs=(2, 3), types=ACTIVATION_TYPES)
def conv_2d(builder: Builder, node: Node) -> Value:
    x, weights, bias = _operands(node)
    filters, groups = weights.shape[0], x.shape[3] // weights.shape[3]
    whole_groups = x.shape[3] % weights.shape[3] == 0 and filters % groups == 0
    require(
        whole_groups,
        f"weights of shape {list(weights.shape)} do not fit {x.shape[3]} input channels",
    )
    if x.dtype == "float32" and not is_hybrid(x, weights):
        return _float_convolution(builder, node, weights, groups)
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
    if x.dtype == "float32" and not is_hybrid(x, weights):
        return _float_convolution(builder, node, builder.transpose(weights, (3, 1, 2, 0)), channels)
    geometry = x.shape[0], *sweeps(node, x.shape[1:3], weights.shape[1:3])
    if channels == 1:
        layer, kernel = Layer(*geometry, 1, filters), builder.transpose(weights, (3, 1, 2, 0))
    else:
        layer, kernel = Layer(*geometry, filters, filters, None), weights
        repeated = _repeat_channels(builder, x, filters // channels)
        x = dataclasses.replace(repeated, name=x.name, quantization=x.quantization)
    if x.dtype != "float32":
        return quantized_convolution(
            builder, node, layer, x, kernel, bias, scales.channel_scales(weights, 3)
        )
    rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)
    return _activate(
        builder,
        node,
        hybrid.scaled_sums(builder, layer, rows, kernel, scales.channel_scales(weights, 3)[0]),
    )
