"""Convolution in three dimensions, as one in two whose channels also hold the depth's taps."""

from collections.abc import Sequence

from tvm_tflite_ext.base.sizes import Size, fixed, greatest, highest, product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require_rank
from tvm_tflite_ext.convert.ops.idioms import cut_axis
from tvm_tflite_ext.convert.ops.layers import floats, pieces
from tvm_tflite_ext.convert.ops.layers.layer import ALL, Layer
from tvm_tflite_ext.convert.ops.layers.window import padding_after, requested_shape, sweeps_along
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.primitives import Sweep


@builtin("CONV_3D", inputs=(2, 3), types=("float32",))
def conv_3d(builder: Builder, node: Node) -> Value:
    """Its weights are [depth, height, width, channels, filters]."""
    x, weights = node.input(0), node.input(1)
    require_rank(x, 5)
    require_rank(weights, 5)
    axes = sweeps_along(builder, "dhw", node, x.shape[1:4], weights.fixed_shape[:3])
    kernel = builder.transpose(floats.float_weights(builder, node, weights), (4, 1, 2, 0, 3))
    return _convolve(builder, node, x, kernel, node.optional(2), axes)


@builtin("CONV_3D_TRANSPOSE", inputs=(3, 4), types=("float32",), typed_input=2)
def conv_3d_transpose(builder: Builder, node: Node) -> Value:
    """Its weights are [depth, height, width, filters, channels].

    Reversed, they sweep over the input with zeros in place of the stride.
    """
    weights, x = node.input(1), node.input(2)
    require_rank(x, 5)
    require_rank(weights, 5)
    *taps, filters, _ = weights.fixed_shape
    largest = [
        size * node.option(f"stride_{axis}") + count * node.option(f"dilation_{axis}_factor", 1)
        for axis, size, count in zip("dhw", x.shape[1:4], taps, strict=True)
    ]
    shape = requested_shape(builder, node.input(0), (x.shape[0], *largest, filters))
    given = f"input {list(x.shape)} and weights {list(weights.shape)}"
    forward = sweeps_along(builder, "dhw", node, shape[1:4], taps)
    found = (shape[0], *(axis.output for axis in forward), shape[4])
    message = f"{given} cannot give shape {list(shape)}"
    varying.same_shape(builder, found, (*x.shape[:4], filters), message)
    spaced = dilated(builder, x, (1, *(axis.stride for axis in forward)))
    axes = list(map(_reversed_sweep, forward, spaced.shape[1:4]))
    backward = slice(None, None, -1)
    weights = floats.float_weights(builder, node, weights)
    flipped = builder.slice(weights, backward, backward, backward)
    kernel = builder.transpose(flipped, (3, 1, 2, 0, 4))
    return _convolve(builder, node, spaced, kernel, node.optional(3), axes)


def _reversed_sweep(forward: Sweep, size: Size) -> Sweep:
    before = forward.reach - 1 - forward.before
    return Sweep(size, forward.size, forward.taps, 1, forward.dilation, before)


def _convolve(
    builder: Builder,
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    axes: Sequence[Sweep],
) -> Value:
    """Weights are [filters, height, width, depth, channels]."""
    depth, rows, columns = axes
    batch, channels, filters = x.shape[0], fixed(weights.shape[4]), fixed(weights.shape[0])
    message = f"its weights do not fit {x.shape[4]} input channels"
    varying.same_size(builder, x.shape[4], channels, message)
    shape = (batch, depth.output, rows.output, columns.output, filters)
    live = pieces.live_piece(depth)
    if live.is_dead:
        sums = builder.broadcast_to(builder.constant(0, "float32"), shape)
        return floats.finish_float_layer(builder, node, sums, bias)
    stacked = _stack_depth_taps(builder, builder.slice(x, ALL, live.inputs), live.sweep)
    weights = builder.slice(weights, ALL, ALL, ALL, live.taps)
    layer = Layer(batch * depth.output, rows, columns, live.sweep.taps * channels, filters)
    sums = layer.accumulate(builder, stacked, weights)
    return builder.reshape(floats.finish_float_layer(builder, node, sums, bias), shape)


def _stack_depth_taps(builder: Builder, x: Value, depth: Sweep) -> Value:
    """Lay the input out as [batch, output depth, height, width, taps, channels]."""
    batch, _, height, width, channels = x.shape
    padded = builder.pad(x, (0, depth.before, 0, 0, 0), (0, padding_after(depth), 0, 0, 0))
    volume, plane, row, pixel, _ = dense_strides(padded.shape)
    access = Access((volume, plane * depth.stride, row, pixel, plane * depth.dilation, 1))
    return builder.view(padded, (batch, depth.output, height, width, depth.taps, channels), access)


def dilated(builder: Builder, x: Value, factors: Sequence[int], fill: float = 0) -> Value:
    """Put `factor - 1` copies of `fill` between neighbours along each of the leading axes."""
    for axis, factor in enumerate(factors):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if highest(size) <= 1:
            continue
        slices = builder.reshape(x, (product(outer), size, 1, product(inner)))
        with_gaps = builder.pad(slices, (0, 0, 0, 0), (0, 0, factor - 1, 0), fill)
        joined = builder.reshape(with_gaps, (*outer, size * factor, *inner))
        x = cut_axis(builder, joined, axis, Span(0, greatest((size - 1) * factor + 1, 0)))
    return x
