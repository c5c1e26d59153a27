"""CONV_2D and DEPTHWISE_CONV_2D."""

from collections.abc import Sequence

from tvm_tflite_ext.base.sizes import Size, Varying, fixed
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid, images, integer, pieces
from tvm_tflite_ext.convert.ops.layers.floats import (
    also_in_float16,
    finish_float_layer,
    float_weights,
)
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    ALL,
    SWAP_ENDS,
    Layer,
    with_shape,
)
from tvm_tflite_ext.convert.ops.layers.window import sweeps
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import centring
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Sweep


@builtin("CONV_2D", inputs=(2, 3), types=(*ACTIVATION_TYPES, "float16"))
@also_in_float16
def conv_2d(builder: Builder, node: Node) -> Value:
    _check_operands(node)
    node = _with_fixed_channels(builder, node, node.input(1).shape[3])
    x, weights = node.input(0), node.input(1)
    channels, filters = fixed(x.shape[3]), fixed(weights.shape[0])
    groups, left_over = divmod(channels, weights.fixed_shape[3])
    _require_fit(not left_over and filters % groups == 0, x, weights)
    if x.dtype in ("int8", "int16"):
        integer.require_symmetric(weights)
    if x.dtype == "float32" and not hybrid.is_hybrid(x, weights):
        return _float_convolution(builder, node, weights, groups)
    rows, columns = sweeps(builder, node, x, weights.fixed_shape[1:3])
    if groups == filters == channels > 1:
        layer = Layer(x.shape[0], rows, columns, channels, filters, groups=None)
        kernel = builder.transpose(weights, SWAP_ENDS)
    else:
        layer = Layer(x.shape[0], rows, columns, channels, filters, groups)
        kernel = weights
    bias = node.optional(2)
    if x.dtype != "float32":
        given = integer.convolution_scales(x, weights, axis=0)
        return integer.fixed_point_layer(builder, node, layer, x, kernel, bias, given)
    factors, _ = scales.channel_scales(weights, 0)
    # LiteRT has one kernel for a single scale, and another for all else.
    is_simple = groups == 1 and bool((factors == factors[0]).all())
    quantized = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=not is_simple)
    scaling = hybrid.scales_first if is_simple else hybrid.sum_first
    sums = hybrid.scaled_sums(builder, layer, quantized, kernel, factors, scaling)
    return hybrid.finish(builder, node, sums, bias)


@builtin("DEPTHWISE_CONV_2D", inputs=(2, 3), types=(*ACTIVATION_TYPES, "float16"))
@also_in_float16
def depthwise_conv_2d(builder: Builder, node: Node) -> Value:
    """As in LiteRT, the depth multiplier comes from fixed shapes, whatever the option says."""
    _check_operands(node)
    multiplier = max(node.option("depth_multiplier"), 1)
    node = _with_fixed_channels(builder, node, node.input(1).shape[3] // multiplier)
    x, weights = node.input(0), node.input(1)
    channels, filters = fixed(x.shape[3]), weights.fixed_shape[3]
    _require_fit(weights.shape[0] == 1 and filters % channels == 0, x, weights)
    if x.dtype == "float32" and not hybrid.is_hybrid(x, weights):
        return _float_convolution(builder, node, builder.transpose(weights, SWAP_ENDS), channels)
    rows, columns = sweeps(builder, node, x, weights.fixed_shape[1:3])
    if channels == 1:
        layer = Layer(x.shape[0], rows, columns, channels, filters)
        image, kernel = x, builder.transpose(weights, SWAP_ENDS)
    else:
        layer = _depthwise_layer(x, rows, columns, filters)
        image, kernel = _repeat_channels(builder, x, filters), weights
    bias = node.optional(2)
    if x.dtype != "float32":
        given = integer.convolution_scales(x, weights, axis=3)
        return integer.fixed_point_layer(builder, node, layer, image, kernel, bias, given)
    factors, _ = scales.channel_scales(weights, 3)
    quantized = hybrid.quantize_rows(builder, image, layer.batch, asymmetric=True)
    sums = hybrid.scaled_sums(builder, layer, quantized, kernel, factors)
    return hybrid.finish(builder, node, sums, bias)


def _check_operands(node: Node) -> None:
    x, weights = node.input(0), node.input(1)
    require_rank(x, 4)
    require_rank(weights, 4)
    is_narrow_half = x.dtype == "float16"  # With float weights, it has been widened by now.
    require(not is_narrow_half, f"float16 input does not go with {weights.type} weights")
    has_terms = x.shape[3] and weights.size
    require(has_terms, "its input needs channels, and its weights must not be empty")


def _with_fixed_channels(builder: Builder, node: Node, wanted: Size) -> Node:
    """Channels that are written as a varying size must be those that the weights have."""
    *pixels, channels = node.input(0).shape
    if not isinstance(channels, Varying):
        return node
    message = f"its weights need {wanted} input channels, but there are {channels}"
    channels = varying.same_size(builder, channels, wanted, message)
    return with_shape(builder, node, 0, (*pixels, channels))


def _require_fit(fits: bool, x: Value, weights: Value) -> None:
    require(fits, f"weights of shape {list(weights.shape)} do not fit {x.shape[3]} input channels")


def _depthwise_layer(x: Value, rows: Sweep, columns: Sweep, filters: int) -> Layer:
    """Describe the layer whose input is the result of `_repeat_channels`."""
    return Layer(x.shape[0], rows, columns, channels=filters, filters=filters, groups=None)


def _repeat_channels(builder: Builder, x: Value, filters: int) -> Value:
    """With a depth multiplier, each input channel is repeated for its filters."""
    multiplier = filters // x.shape[3]
    return builder.broadcast_to(builder.reshape(x, (*x.shape, 1)), (*x.shape, multiplier))


def _float_convolution(builder: Builder, node: Node, weights: Value, groups: int) -> Value:
    """`weights` are [filters, height, width, channels of a group]."""
    x = node.input(0)
    weights = float_weights(builder, node, weights)
    rows, columns = sweeps(builder, node, x, weights.fixed_shape[1:3])
    # The expansion drops dead taps too, but TVM's own lowering would pad the image for them.
    row, column = pieces.live_piece(rows), pieces.live_piece(columns)
    has_dead_taps = (row.sweep, column.sweep) != (rows, columns)
    if has_dead_taps and not row.is_dead and not column.is_dead:
        x = builder.slice(x, ALL, row.inputs, column.inputs)
        weights = builder.slice(weights, ALL, row.taps, column.taps)
        rows, columns = row.sweep, column.sweep
    window = images.window_attributes(rows, columns)
    layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
    sums = _standard_convolution(builder, x, weights, groups=groups, **layouts, **window)
    return finish_float_layer(builder, node, sums, node.optional(2))


@standard("nn.conv2d", centring.FACTOR_TYPES)
def _standard_convolution(
    builder: Builder,
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Value:
    source, kernel, sum_type = centring.narrowed(builder, x, weights, out_dtype)
    x = images.to_layout(builder, source.stored, data_layout, "NHWC")
    weights = images.to_layout(builder, kernel.stored, kernel_layout, "OHWI")
    channels, (filters, *taps, _) = fixed(x.shape[3]), weights.fixed_shape
    rows, columns = images.padded_sweeps(x.shape[1:3], taps, strides, dilation, padding)
    if groups == channels > 1:
        layer = _depthwise_layer(x, rows, columns, filters)
        x = _repeat_channels(builder, x, filters)
        weights = builder.transpose(weights, SWAP_ENDS)
    else:
        layer = Layer(x.shape[0], rows, columns, channels, filters, groups)
    operands = source._replace(stored=x), kernel._replace(stored=weights)
    sums = layer.primitive_sums(builder, *operands, sum_type)
    return images.to_layout(builder, sums, "NHWC", out_layout or data_layout)
