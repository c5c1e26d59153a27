"""Convolution in three dimensions, as one in two whose channels also hold the taps along the depth."""

import math
from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, constant, integers, require, require_rank
from tvm_tflite_ext.convert.ops.layers.layer import Layer, float_layer
from tvm_tflite_ext.convert.ops.layers.window import sweeps_along
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.primitives import Sweep
from tvm_tflite_ext.model.check import check_shape


def _convolve(
    builder: Builder,
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    axes: Sequence[Sweep],
) -> Value:
    """Weights are [filters, height, width, depth, channels]."""
    (depth, rows, columns), (batch, *_, channels), filters = axes, x.shape, weights.shape[0]
    require(weights.shape[4] == channels, f"its weights do not fit {channels} input channels")
    after = max(depth.span(depth.output) - depth.before - depth.size, 0)
    padded = builder.pad(x, (0, depth.before, 0, 0, 0), (0, after, 0, 0, 0))
    image, plane, row, pixel, _ = dense_strides(padded.shape)
    shape = (batch, depth.output, rows.size, columns.size, depth.taps, channels)
    stacked = builder.view(
        padded, shape, Access((image, plane * depth.stride, row, pixel, plane * depth.dilation, 1))
    )
    layer = Layer(batch * depth.output, rows, columns, depth.taps * channels, filters)
    return builder.reshape(
        float_layer(builder, node, layer, stacked, weights, bias),
        (batch, *(axis.output for axis in axes), filters),
    )


@builtin("CONV_3D", inputs=(2, 3), types=("float32",))
def conv_3d(builder: Builder, node: Node) -> Value:
    x, weights = node.input(0), node.input(1)
    require_rank(x, 5)
    require_rank(weights, 5)
    axes = sweeps_along("dhw", node, x.shape[1:4], weights.shape[:3])
    return _convolve(
        builder, node, x, builder.transpose(weights, (4, 1, 2, 0, 3)), node.optional(2), axes
    )


def dilated(builder: Builder, x: Value, factors: Sequence[int], fill: float = 0) -> Value:
    """With `factor - 1` copies of `fill` between neighbours along each axis."""
    for axis, factor in enumerate(factors):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        spaced = builder.pad(
            builder.reshape(x, (math.prod(outer), size, 1, math.prod(inner))),
            (0,) * 4,
            (0, 0, factor - 1, 0),
            fill,
        )
        x = builder.slice(
            builder.reshape(spaced, (*outer, size * factor, *inner)),
            *[slice(None)] * axis,
            slice(max((size - 1) * factor + 1, 0)),
        )
    return x


@builtin("CONV_3D_TRANSPOSE", inputs=(3, 4), types=("float32",), typed_input=2)
def conv_3d_transpose(builder: Builder, node: Node) -> Value:
    shape, weights, x = integers(node.input(0)), node.input(1), node.input(2)
    require_rank(x, 5)
    require_rank(weights, 5)
    check_shape(shape)
    require(
        len(shape) == 5 and (shape[0], shape[4]) == (x.shape[0], weights.shape[3]),
        f"it cannot give shape {shape}",
    )
    forward = sweeps_along("dhw", node, shape[1:4], weights.shape[:3])
    require(
        tuple(axis.output for axis in forward) == x.shape[1:4],
        f"input {list(x.shape)} cannot give shape {shape}",
    )
    spaced = dilated(builder, x, (1, *(axis.stride for axis in forward)))
    axes = [
        Sweep(size, a.size, a.taps, 1, a.dilation, a.reach - 1 - a.before)
        for size, a in zip(spaced.shape[1:4], forward, strict=True)
    ]
    flipped = builder.slice(weights, *[slice(None, None, -1)] * 3)
    return _convolve(
        builder, node, spaced, builder.transpose(flipped, (3, 1, 2, 0, 4)), node.optional(3), axes
    )


@builtin("DILATE", inputs=3, types=(*dtypes.FLOATS, *dtypes.INTEGERS))
def dilate(builder: Builder, node: Node) -> Value:
    x, factors = node.input(0), integers(node.input(1))
    require(
        len(factors) == x.rank and min(factors, default=1) > 0,
        f"{factors} must be one positive factor per axis",
    )
    return dilated(builder, x, factors, constant(node.input(2)).item())
