"""The converters of transposed convolutions."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, fixed, greatest, highest
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import floats, hybrid, integer
from tvm_tflite_ext.convert.ops.layers.images import to_layout
from tvm_tflite_ext.convert.ops.layers.layer import ACTIVATION_TYPES, Layer, checked_bias, reshaped
from tvm_tflite_ext.convert.ops.layers.phases import (
    Axis,
    Spread,
    axis_of,
    interleaved,
    phase_bias,
    phase_weights,
)
from tvm_tflite_ext.convert.ops.layers.spreading import DynamicSpreading
from tvm_tflite_ext.convert.ops.layers.window import SAME, VALID, requested_shape, sweep
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.model.check import check_shape

# MediaPipe's options are a C struct: the padding, and the strides of the width and the height.
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_SAME = 1


class _Operands(NamedTuple):
    x: Value
    weights: Value
    bias: Value | None


@builtin("TRANSPOSE_CONV", inputs=(3, 4), types=ACTIVATION_TYPES, typed_input=2)
def transpose_conv(builder: Builder, node: Node) -> Value:
    x, weights = node.input(2), node.input(1)
    require_rank(x, 4)
    require_rank(weights, 4)
    strides = (node.option("stride_h"), node.option("stride_w"))
    height, width = (x.shape[axis] * strides[axis - 1] + weights.shape[axis] for axis in (1, 2))
    shape = requested_shape(builder, node.input(0), (x.shape[0], height, width, weights.shape[0]))
    padding = node.option("padding")
    # The forward convolution must lead from that shape back to the input's.
    for axis, stride in zip((1, 2), strides, strict=True):
        forward = sweep(builder, shape[axis], weights.fixed_shape[axis], stride, 1, padding)
        varying.same_size(builder, forward.output, x.shape[axis], _misfit(x, weights, shape))
    operands = _Operands(x, weights, node.optional(3))
    return _transposed(builder, node, operands, shape, strides, padding)


@converter("Convolution2DTransposeBias", inputs=3, outputs=1, types=("float32",))
def transpose_conv_bias(builder: Builder, node: Node) -> Value:
    """MediaPipe's form, which derives the output's shape."""
    x, weights, bias = node.inputs
    require_rank(x, 4)
    require_rank(weights, 4)
    require(len(node.custom_data) >= _MEDIAPIPE_OPTIONS.size, "its custom options are cut short")
    kind, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(node.custom_data)
    padding = SAME if kind == _MEDIAPIPE_SAME else VALID

    def output_size(size: Size, taps: Size, stride: int) -> Size:
        require(stride > 0, f"its stride must be positive, but is {stride}")
        full = stride * (size - 1) + taps
        if padding == VALID:
            return full
        return full - greatest(0, taps - (size - 1) % stride - 1)

    strides = (stride_h, stride_w)
    height, width = map(output_size, x.shape[1:3], weights.shape[1:3], strides)
    shape = (x.shape[0], height, width, weights.shape[0])
    check_shape(shape)
    return _transposed(builder, node, _Operands(x, weights, bias), shape, strides, padding)


def _transposed(
    builder: Builder,
    node: Node,
    operands: _Operands,
    shape: Shape,
    strides: Sequence[int],
    padding: int,
) -> Value:
    x, weights, bias = operands
    x = _checked_input(builder, x, weights, shape)

    def along(axis: int) -> Spread:
        output, taps, stride = shape[axis], weights.fixed_shape[axis], strides[axis - 1]
        cropped = sweep(builder, output, taps, stride, 1, padding).before
        return Spread(x.shape[axis], output, taps, stride, cropped)

    rows, columns = along(1), along(2)
    if x.dtype == "float32" and not hybrid.is_hybrid(x, weights):
        sums = _float_sums(builder, x, floats.float_weights(builder, node, weights), rows, columns)
        return floats.finish_float_layer(builder, node, sums, bias)
    return _quantized(builder, node, operands._replace(x=x), axis_of(rows), axis_of(columns))


def _float_sums(builder: Builder, x: Value, weights: Value, rows: Spread, columns: Spread) -> Value:
    """Use Relax's operator where it can say this. TVM builds that in one layout only."""
    axes = rows, columns
    if not all(axis.suits_relax for axis in axes):
        return _sums_by_phase(builder, x, weights, rows, columns)
    sums = _standard_transposed(
        builder,
        to_layout(builder, x, "NHWC", "NCHW"),
        to_layout(builder, weights, "OHWI", "IOHW"),
        strides=(rows.stride, columns.stride),
        padding=(rows.before, columns.before, *(greatest(axis.after, 0) for axis in axes)),
        output_padding=tuple(greatest(-axis.after, 0) for axis in axes),
        data_layout="NCHW",
        kernel_layout="IOHW",
    )
    return to_layout(builder, sums, "NCHW", "NHWC")


@standard("nn.conv2d_transpose")
def _standard_transposed(
    builder: Builder,
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    data_layout: str,
    kernel_layout: str,
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    out_layout: str | None = None,
    out_dtype: str | None = None,
) -> Value:
    if max(*dilation, groups) > 1 or min(padding) < 0 or out_dtype == "float64":
        raise DeclinedError("LiteRT has no such transposed convolution")
    x = to_layout(builder, x, data_layout, "NHWC")
    weights = to_layout(builder, weights, kernel_layout, "OHWI")

    def along(axis: int) -> Spread:
        size, taps, stride = x.shape[1 + axis], weights.fixed_shape[1 + axis], strides[axis]
        cropped = padding[axis] + padding[2 + axis] - output_padding[axis]
        return Spread(size, (size - 1) * stride + taps - cropped, taps, stride, padding[axis])

    sums = _sums_by_phase(builder, x, weights, along(0), along(1))
    return to_layout(builder, sums, "NHWC", out_layout or data_layout)


def _sums_by_phase(
    builder: Builder, x: Value, weights: Value, row_spread: Spread, column_spread: Spread
) -> Value:
    rows, columns = axis_of(row_spread), axis_of(column_spread)
    kernel = phase_weights(builder, weights, rows, columns)
    layer = Layer(x.shape[0], rows.sweep, columns.sweep, fixed(x.shape[3]), fixed(kernel.shape[0]))
    sums = layer.primitive_sums(builder, Centred(x, 0), Centred(kernel, 0), "float32")
    return interleaved(builder, sums, rows, columns)


def _misfit(x: Value, weights: Value, shape: Shape) -> str:
    given = f"input {list(x.shape)} and weights {list(weights.shape)}"
    return f"{given} cannot give shape {list(shape)}"


def _checked_input(builder: Builder, x: Value, weights: Value, shape: Shape) -> Value:
    """Check the shapes, and return the input with the channels that the weights have."""
    message = _misfit(x, weights, shape)
    require(all(highest(size) > 0 for size in shape), message)
    wanted = (x.shape[0], weights.shape[0], weights.shape[3])
    varying.same_shape(builder, (shape[0], shape[3], x.shape[3]), wanted, message)
    return reshaped(builder, x, (*x.shape[:3], weights.shape[3]))


def _quantized(
    builder: Builder, node: Node, operands: _Operands, rows: Axis, columns: Axis
) -> Value:
    x, weights, bias = operands
    filters, _, _, channels = weights.fixed_shape
    phase_count = rows.phase_count * columns.phase_count
    layer = Layer(x.shape[0], rows.sweep, columns.sweep, channels, phase_count * filters)
    if bias is not None:
        bias = checked_bias(builder, bias, filters)
    if x.dtype == "float32":
        spreading = DynamicSpreading(builder, node, layer, rows, columns, x, weights, bias)
        return spreading.result()
    given = integer.convolution_scales(x, weights, axis=0)
    given = given._replace(weights=np.tile(given.weights, phase_count))
    kernel = phase_weights(builder, weights, rows, columns, given.weight_zero)
    bias = phase_bias(builder, bias, rows, columns)
    by_phase = integer.fixed_point_layer(builder, node, layer, x, kernel, bias, given)
    return interleaved(builder, by_phase, rows, columns)
