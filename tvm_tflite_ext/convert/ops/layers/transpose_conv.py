"""Transposed convolution, as an ordinary one that computes every phase of the stride, then interleaves them."""

import dataclasses
import math
import struct
from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    Layer,
    float_bias,
    float_layer,
    is_hybrid,
    quantized_convolution,
)
from tvm_tflite_ext.convert.ops.layers.window import SAME, VALID, sweep
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.primitives import Sweep
from tvm_tflite_ext.model.check import check_shape

# Without fusion, as under TVM's default pipeline, every term of a faithful dynamic-range layer is stored.
_MOST_TERMS = 1 << 25


@builtin("TRANSPOSE_CONV", inputs=(3, 4), types=ACTIVATION_TYPES, typed_input=2)
def transpose_conv(builder: Builder, node: Node) -> Value:
    shape, strides = (
        tuple(integers(node.input(0))),
        (node.option("stride_h"), node.option("stride_w")),
    )
    return _transposed(
        builder,
        node,
        node.input(2),
        node.input(1),
        node.optional(3),
        shape,
        strides,
        node.option("padding"),
    )


@converter("Convolution2DTransposeBias", inputs=3, outputs=1, types=("float32",), relay=False)
def transpose_conv_bias(builder: Builder, node: Node) -> Value:
    """MediaPipe's form. Its options are a C struct: padding (1 is SAME, 2 is VALID), width stride, height stride."""
    x, weights, bias = node.inputs
    require_rank(x, 4)
    require_rank(weights, 4)
    require(len(node.custom_data) >= 12, "its custom options are cut short")
    kind, stride_w, stride_h = struct.unpack_from("<3i", node.custom_data)
    sizes = []
    for size, taps, stride in zip(
        x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), strict=True
    ):
        require(stride > 0, f"its stride must be positive, but is {stride}")
        sizes.append(
            stride * (size - 1)
            + taps
            - (max(0, taps - (size - 1) % stride - 1) if kind == 1 else 0)
        )
    shape = (x.shape[0], *sizes, weights.shape[0])
    return _transposed(
        builder, node, x, weights, bias, shape, (stride_h, stride_w), SAME if kind == 1 else VALID
    )


def _transposed(
    builder: Builder,
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    shape: Shape,
    strides: Sequence[int],
    padding: int,
) -> Value:
    require_rank(x, 4)
    require_rank(weights, 4)
    check_shape(shape)
    filters, channels = weights.shape[0], x.shape[3]
    fits = (
        len(shape) == 4
        and min(shape) > 0
        and (shape[0], shape[3], channels) == (x.shape[0], filters, weights.shape[3])
    )
    require(
        fits,
        f"input {list(x.shape)} and weights {list(weights.shape)} cannot give shape {list(shape)}",
    )
    axes, places = [], []
    for size, output, taps, stride in zip(
        x.shape[1:3], shape[1:3], weights.shape[1:3], strides, strict=True
    ):
        coarse, phase = np.divmod(
            positions(output).astype(np.int64) + sweep(output, taps, stride, 1, padding).before,
            stride,
        )
        count, skipped = -(-taps // stride), min(int(coarse[0]), -(-taps // stride) - 1)
        axes.append(Sweep(size, int(coarse[-1]) + 1 - skipped, count, before=count - 1 - skipped))
        places.append((coarse - skipped, phase))
    (rows, columns), phases = axes, strides[0] * strides[1]
    layer = Layer(x.shape[0], rows, columns, channels, phases * filters)
    factors, zero = (
        scales.channel_scales(weights, 0)
        if weights.dtype in ("int8", "uint8")
        else (np.ones(filters), 0)
    )
    kernel = _phase_weights(
        builder, weights, (rows.taps, columns.taps), strides, zero if x.dtype == "uint8" else 0
    )
    bias = (
        None
        if bias is None
        else builder.reshape(
            builder.broadcast_to(builder.reshape(bias, (filters,)), (phases, filters)), (-1,)
        )
    )
    if x.dtype != "float32":
        result = quantized_convolution(
            builder, node, layer, x, kernel, bias, (np.tile(factors, phases), zero)
        )
    elif is_hybrid(x, weights):
        quantized = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)
        is_small = math.prod(layer.shape) * rows.taps * columns.taps * channels <= _MOST_TERMS
        summed = _term_by_term if builder.is_faithful and is_small else hybrid.scaled_sums
        sums = summed(builder, layer, quantized, kernel, np.tile(factors, phases))
        result = hybrid.add_bias(
            builder,
            sums,
            float_bias(builder, bias),
            lambda e: e.clamp(*scales.activation_bounds(node)),
        )
    else:
        result = float_layer(builder, node, layer, x, kernel, bias)
    (y, y_phase), (x_position, x_phase) = places
    place = table_access(
        [
            y * columns.output * layer.filters + y_phase * strides[1] * filters,
            x_position * layer.filters + x_phase * filters,
        ]
    )
    return builder.view(
        result, shape, Access((result.size // shape[0], *place.strides, 1), place.offset)
    )


def _term_by_term(
    builder: Builder, layer: Layer, x: hybrid.Quantized, weights: Value, factors: Array
) -> Value:
    """LiteRT's dynamic-range kernel scales each product, and adds them in float."""
    assert x.zero is not None
    rows, columns, depth = layer.y, layer.x, weights.size // layer.filters
    centered = builder.map(
        lambda e, zero: (e.astype("int32") - zero).astype("float32"), x.stored, x.zero
    )
    padded = builder.pad(
        builder.reshape(centered, (layer.batch, rows.size, columns.size, layer.channels)),
        (0, rows.before, columns.before, 0),
        (
            0,
            *(max(axis.span(axis.output) - axis.before - axis.size, 0) for axis in (rows, columns)),
            0,
        ),
    )
    image, row, pixel, _ = dense_strides(padded.shape)
    windows = builder.view(
        padded,
        (*layer.shape[:3], rows.taps, columns.taps * layer.channels),
        Access((image, row, pixel, row, 1)),
    )
    taps = builder.transpose(
        builder.reshape(hybrid.signed(builder, weights), (layer.filters, depth)), (1, 0)
    )
    row_scales = builder.broadcast_to(x.scale, (layer.batch, rows.output * columns.output))
    terms = builder.map(
        lambda e, w, factor, scale: e * w * factor * scale,
        builder.reshape(windows, (-1, depth, 1)),
        builder.map(lambda w: w.astype("float32"), taps),
        builder.constant(factors),
        builder.reshape(row_scales, (-1, 1, 1)),
    )
    return builder.reshape(builder.reduce("sum", terms, [1]), layer.shape)


def _phase_weights(
    builder: Builder, weights: Value, taps: Shape, strides: Sequence[int], zero: int
) -> Value:
    """[row phase, column phase, filter] become the filters, and each phase's taps are reversed."""
    filters, height, width, channels = weights.shape
    padded = builder.pad(
        weights,
        (0, 0, 0, 0),
        (0, taps[0] * strides[0] - height, taps[1] * strides[1] - width, 0),
        zero,
    )
    split = builder.reshape(padded, (filters, taps[0], strides[0], taps[1], strides[1], channels))
    whole, backward = slice(None), slice(None, None, -1)
    ordered = builder.transpose(
        builder.slice(split, whole, backward, whole, backward), (2, 4, 0, 1, 3, 5)
    )
    return dataclasses.replace(builder.reshape(ordered, (-1, *taps, channels)), name=weights.name)
