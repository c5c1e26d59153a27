"""Transposed convolution: an ordinary one computes every phase of the stride, then they interleave.

An output's phase is its position modulo the stride. Only every stride-th tap reaches one phase, so
each phase is a small convolution of its own, and all of them become the filters of one layer.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, greatest, highest, least, product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import DeclinedError, Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import floats, hybrid, integer
from tvm_tflite_ext.convert.ops.layers.images import to_layout
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    ALL,
    Layer,
    checked_bias,
    reshaped,
)
from tvm_tflite_ext.convert.ops.layers.window import (
    SAME,
    VALID,
    padding_after,
    requested_shape,
    sweep,
)
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import Sweep
from tvm_tflite_ext.model.check import check_shape

# Without fusion, as under TVM's default pipeline, all terms of a faithful layer are stored.
_MOST_TERMS = 1 << 25
# MediaPipe's options are a C struct: the padding, and the strides of the width and the height.
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_SAME = 1


class _Spread(NamedTuple):
    """How one axis of the input spreads over the output, of which `before` places are cropped."""

    size: Size
    output: Size
    taps: int
    stride: int
    before: Size

    @property
    def after(self) -> Size:
        """How many places are cropped at the end. It is negative where some are added."""
        return (self.size - 1) * self.stride + self.taps - self.before - self.output

    @property
    def suits_relax(self) -> bool:
        if not are_fixed([self.before, self.after]):
            return False
        return self.before < self.taps and -self.stride < self.after < self.taps


class _Axis(NamedTuple):
    """The windows of the sweep give `stride` places each. The output begins at place `start`."""

    sweep: Sweep
    stride: int
    start: Size
    output: Size
    # No tap reaches the phases past the last one, so one of those stands for them all.
    phase_count: int
    # Of the whole filter, which the phases share out.
    taps: int

    def phase_groups(self) -> list[tuple[slice, int]]:
        """Runs of phases, each with how many of its first taps only fill up the sweep."""
        full = self.taps - (self.sweep.taps - 1) * self.phase_count
        if full == self.phase_count or self.sweep.taps == 1:
            return [(ALL, 0)]
        return [(slice(full), 0), (slice(full, None), 1)]

    def offsets(self, window_stride: Size, phase_stride: Size) -> Array:
        """Where each output is found, if no size varies."""
        places = positions(fixed(self.output)).astype(np.int64) + fixed(self.start)
        windows, phases = np.divmod(places, self.stride)
        phases = np.minimum(phases, self.phase_count - 1)
        return windows * fixed(window_stride) + phases * fixed(phase_stride)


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

    def along(axis: int) -> _Spread:
        output, taps, stride = shape[axis], weights.fixed_shape[axis], strides[axis - 1]
        cropped = sweep(builder, output, taps, stride, 1, padding).before
        return _Spread(x.shape[axis], output, taps, stride, cropped)

    rows, columns = along(1), along(2)
    if x.dtype == "float32" and not hybrid.is_hybrid(x, weights):
        sums = _float_sums(builder, x, floats.float_weights(builder, node, weights), rows, columns)
        return floats.finish_float_layer(builder, node, sums, bias)
    row_axis, column_axis = _axis(rows), _axis(columns)
    by_phase = _quantized_phases(builder, node, operands._replace(x=x), row_axis, column_axis)
    return _interleaved(builder, by_phase, row_axis, column_axis)


def _float_sums(
    builder: Builder, x: Value, weights: Value, rows: _Spread, columns: _Spread
) -> Value:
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

    def along(axis: int) -> _Spread:
        size, taps, stride = x.shape[1 + axis], weights.fixed_shape[1 + axis], strides[axis]
        cropped = padding[axis] + padding[2 + axis] - output_padding[axis]
        return _Spread(size, (size - 1) * stride + taps - cropped, taps, stride, padding[axis])

    sums = _sums_by_phase(builder, x, weights, along(0), along(1))
    return to_layout(builder, sums, "NHWC", out_layout or data_layout)


def _sums_by_phase(
    builder: Builder, x: Value, weights: Value, row_spread: _Spread, column_spread: _Spread
) -> Value:
    rows, columns = _axis(row_spread), _axis(column_spread)
    kernel = _phase_weights(builder, weights, rows, columns)
    layer = Layer(x.shape[0], rows.sweep, columns.sweep, fixed(x.shape[3]), fixed(kernel.shape[0]))
    sums = layer.primitive_sums(builder, Centred(x, 0), Centred(kernel, 0), "float32")
    return _interleaved(builder, sums, rows, columns)


def _interleaved(builder: Builder, by_phase: Value, rows: _Axis, columns: _Axis) -> Value:
    """The image, from results whose channels are [row phase, column phase, filter]."""
    batch, height, width, channels = by_phase.shape
    filters = channels // (rows.phase_count * columns.phase_count)
    split_shape = (batch, height, width, rows.phase_count, columns.phase_count, filters)
    if not are_fixed([height, width, rows.start, rows.output, columns.start, columns.output]):
        return _interleaved_by_cuts(builder, builder.reshape(by_phase, split_shape), rows, columns)
    image, row, pixel, row_phase, column_phase, _ = dense_strides(split_shape)
    place = table_access([rows.offsets(row, row_phase), columns.offsets(pixel, column_phase)])
    shape = (batch, rows.output, columns.output, filters)
    return builder.view(by_phase, shape, Access((image, *place.strides, 1), place.offset))


def _interleaved_by_cuts(builder: Builder, split: Value, rows: _Axis, columns: _Axis) -> Value:
    """Interleave the phases without tables, which cannot follow a size that varies."""
    batch, height, width, _, _, filters = split.shape
    for position, axis in ((3, rows), (4, columns)):
        if axis.phase_count < axis.stride:
            # The indices are clamped, which repeats the last phase.
            split = builder.gather(split, builder.constant(positions(axis.stride)), position)
    places = builder.transpose(split, (0, 1, 3, 2, 4, 5))
    image = builder.reshape(places, (batch, height * rows.stride, width * columns.stride, filters))
    spans = [Span(axis.start, axis.output) for axis in (rows, columns)]
    return builder.cut(image, Span(0, batch), *spans)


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


def _axis(spread: _Spread) -> _Axis:
    """The ordinary convolution that computes a spread's phases."""
    size, output, taps, stride, cropped = spread
    taps_per_phase = ceil_div(taps, stride)
    # The first windows may give only outputs that are cropped.
    skipped = least(cropped // stride, taps_per_phase - 1)
    start = cropped - skipped * stride
    count = greatest(ceil_div(start + output, stride), 0)
    phase_sweep = Sweep(size, count, taps_per_phase, before=taps_per_phase - 1 - skipped)
    return _Axis(phase_sweep, stride, start, output, min(stride, taps + 1), taps)


def _quantized_phases(
    builder: Builder, node: Node, operands: _Operands, rows: _Axis, columns: _Axis
) -> Value:
    """The finished results, with [row phase, column phase, filter] as their channels."""
    x, weights, bias = operands
    filters, _, _, channels = weights.fixed_shape
    phases = rows.phase_count * columns.phase_count
    layer = Layer(x.shape[0], rows.sweep, columns.sweep, channels, phases * filters)
    if bias is not None:
        repeated = builder.broadcast_to(checked_bias(builder, bias, filters), (phases, filters))
        bias = builder.reshape(repeated, (-1,))
    if x.dtype != "float32":
        given = integer.convolution_scales(x, weights, axis=0)
        given = given._replace(weights=np.tile(given.weights, phases))
        kernel = _phase_weights(builder, weights, rows, columns, given.weight_zero)
        return integer.fixed_point_layer(builder, node, layer, x, kernel, bias, given)
    factors = np.tile(scales.channel_scales(weights, 0)[0], phases)
    kernel = _phase_weights(builder, weights, rows, columns)
    quantized = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)
    terms = highest(product(layer.shape)) * math.prod(layer.weights_shape[1:])
    if builder.is_faithful and terms <= _MOST_TERMS:
        sums = _term_by_term(builder, layer, quantized, kernel, factors, rows, columns)
    else:
        sums = hybrid.scaled_sums(builder, layer, quantized, kernel, factors)
    return hybrid.finish(builder, node, sums, bias)


def _phase_weights(
    builder: Builder, weights: Value, rows: _Axis, columns: _Axis, zero: int = 0
) -> Value:
    """[row phase, column phase, filter] become the filters, and each phase's taps are reversed."""
    filters, height, width, channels = weights.fixed_shape
    row_split = (rows.sweep.taps, rows.phase_count)
    column_split = (columns.sweep.taps, columns.phase_count)
    after = (0, math.prod(row_split) - height, math.prod(column_split) - width, 0)
    padded = builder.pad(weights, (0, 0, 0, 0), after, zero)
    split = builder.reshape(padded, (filters, *row_split, *column_split, channels))
    backward = slice(None, None, -1)
    flipped = builder.slice(split, ALL, backward, ALL, backward)
    phases_first = builder.transpose(flipped, (2, 4, 0, 1, 3, 5))
    return builder.reshape(phases_first, (-1, rows.sweep.taps, columns.sweep.taps, channels))


def _term_by_term(
    builder: Builder,
    layer: Layer,
    x: hybrid.Quantized,
    weights: Value,
    factors: Array,
    rows: _Axis,
    columns: _Axis,
) -> Value:
    """LiteRT's dynamic-range kernel scales each product, and adds them in float."""

    def term(e: Element, weight: Element, weight_scale: Element, row_scale: Element) -> Element:
        return e * weight * weight_scale * row_scale

    def centre(e: Element, zero: Element) -> Element:
        return (e.astype("int32") - zero).astype("float32")

    assert x.zero is not None
    padded = _padded(builder, layer, builder.map(centre, x.stored, x.zero))
    real = builder.map(lambda w: w.astype("float32"), hybrid.signed(builder, weights))
    phases = (rows.phase_count, columns.phase_count)
    by_phase = builder.reshape(real, (*phases, -1, *weights.shape[1:]))
    pixels = layer.y.output * layer.x.output
    row_scales = builder.reshape(builder.broadcast_to(x.scale, (layer.batch, pixels)), (-1, 1, 1))

    def sums(row_phases: slice, top: int, column_phases: slice, left: int) -> Value:
        """[pixel, row phase, column phase, filter], without the taps that are all zero."""
        taps = slice(top, None), slice(left, None)
        kernel = builder.slice(by_phase, row_phases, column_phases, ALL, *taps)
        group_factors = factors.reshape(*phases, -1)[row_phases, column_phases]
        matrix = builder.transpose(builder.reshape(kernel, (group_factors.size, -1)), (1, 0))
        windows = _windows(builder, layer, padded, top, left)
        weight_scales = builder.constant(group_factors.ravel())
        terms = builder.map(term, windows, matrix, weight_scales, row_scales)
        return builder.reshape(builder.reduce("sum", terms, [1]), (-1, *group_factors.shape))

    strips = [
        builder.concatenate([sums(*row, *column) for column in columns.phase_groups()], 2)
        for row in rows.phase_groups()
    ]
    return builder.reshape(builder.concatenate(strips, 1), layer.shape)


def _padded(builder: Builder, layer: Layer, x: Value) -> Value:
    before = (0, layer.y.before, layer.x.before, 0)
    after = (0, padding_after(layer.y), padding_after(layer.x), 0)
    return builder.pad(builder.reshape(x, layer.input_shape), before, after)


def _windows(builder: Builder, layer: Layer, padded: Value, top: int, left: int) -> Value:
    """[pixels, what the window of one covers, 1], less its `top` rows and `left` columns.

    The layer has no stride and no dilation.
    """
    image, row, pixel, _ = dense_strides(padded.shape)
    height, run = layer.y.taps - top, (layer.x.taps - left) * layer.channels
    access = Access((image, row, pixel, row, 1), top * row + left * pixel)
    windows = builder.view(padded, (*layer.shape[:3], height, run), access)
    return builder.reshape(windows, (-1, height * run, 1))
