"""Products with weights that are quantized in blocks.

Each block of the depth gets an integer sum of its own, as one group of a grouped layer. Those sums
are then scaled and added in float.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers import floats, hybrid
from tvm_tflite_ext.convert.ops.layers.layer import Layer, checked_bias
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import broadcast_shape
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import Element


class _Weights(NamedTuple):
    """`stored` is signed, [matrices, filters, depth]. The arrays: [matrices, blocks, filters]."""

    stored: Value
    scales: Array
    zeros: Array
    block_size: int


def fully_connected(builder: Builder, node: Node, layer: Layer) -> Value:
    x = node.input(0)
    if x.dtype not in ("float32", "float16", "int8"):
        raise UnsupportedModelError(f"blockwise weights do not go with {x.type} input")
    require(node.output.type == x.dtype, f"its output must be {x.dtype}, like its input")
    if not layer.channels:
        raise UnsupportedModelError("blockwise weights must not be empty")
    weights = _arranged(builder, node.input(1), depth_is_last=True, batch=())
    if x.dtype != "int8":
        return _dynamic_range(builder, node, layer, weights)
    if node.option("fused_activation_function") in (scales.TANH, scales.SIGN_BIT):
        raise UnsupportedModelError("a fused TANH or SIGN_BIT needs float input")
    rows = builder.reshape(x, (layer.batch, 1, layer.channels))
    return _quantized(builder, node, rows, weights, _real_bias(builder, node, layer.filters))


def batch_matmul(builder: Builder, node: Node, a: Value) -> Value:
    """`a` is the left operand as [..., rows, depth]."""
    if (a.dtype, node.output.type) != ("int8", "int8") or not node.input(1).size:
        raise UnsupportedModelError("blockwise weights need a size, and int8 input and output")
    right = node.input(1)
    batch = broadcast_shape(builder, a.shape[:-2], right.shape[:-2])
    # One matrix serves all rows. Several are each a group of the layer.
    own_batch = right.fixed_shape[:-2]
    if math.prod(own_batch) > 1:
        own_batch = tuple(map(fixed, batch))
    weights = _arranged(builder, right, bool(node.option("adj_y")), own_batch)
    matrices, filters, depth = weights.stored.shape
    spread = builder.broadcast_to(a, (*batch, *a.shape[-2:]))
    rows = builder.transpose(builder.reshape(spread, (matrices, -1, depth)), (1, 0, 2))
    result = _quantized(builder, node, rows, weights, builder.constant(0, "float64"))
    return builder.reshape(builder.transpose(result, (1, 0, 2)), (*batch, a.shape[-2], filters))


def block_sums(builder: Builder, x: Value, weights: Value) -> Value:
    """int8 [rows, blocks, size] and [blocks, filters, size] give [rows, blocks, filters]."""
    rows = x.shape[0]
    count, filters, size = weights.fixed_shape
    bias = None
    if weights.dtype == "int16":
        x = builder.map(lambda e: e.astype("int16"), x)
        bias = builder.constant(np.zeros(count * filters), "int64")
    layer = Layer.dense(rows, count * size, count * filters, groups=count)
    return builder.reshape(layer.accumulate(builder, x, weights, bias), (rows, count, filters))


def totals(builder: Builder, x: Value) -> Value:
    """The int32 sums along the last axis, which stays with a size of 1."""
    return builder.reduce("sum", builder.map(lambda e: e.astype("int32"), x), [-1])


def _arranged(builder: Builder, weights: Value, depth_is_last: bool, batch: FixedShape) -> _Weights:
    quantization = blocks.checked(weights)
    rank = weights.rank
    depth_axis, filter_axis = (rank - 1, rank - 2) if depth_is_last else (rank - 2, rank - 1)
    shape = weights.fixed_shape
    depth, filters = shape[depth_axis], shape[filter_axis]

    def per_filter(grid: Array) -> Array:
        for axis in {*range(rank)} - {depth_axis}:
            grid = grid.take(np.arange(shape[axis]) // quantization.block_shape[axis], axis)
        grid = grid.transpose(*range(rank - 2), depth_axis, filter_axis)
        return np.broadcast_to(grid, batch + grid.shape[-2:]).reshape(-1, *grid.shape[-2:])

    zeros = per_filter(quantization.zero_points).astype(np.float64)
    stored = builder.transpose(weights, (*range(rank - 2), filter_axis, depth_axis))
    if weights.type == "uint8":
        stored = builder.map(lambda e: (e ^ 128).view("int8"), stored)
        zeros -= 128
    elif weights.type == "uint4":
        stored = hybrid.signed(builder, stored)
    stored = builder.broadcast_to(stored, (*batch, filters, depth))
    stored = builder.reshape(stored, (-1, filters, depth))
    block_size = min(fixed(quantization.block_shape[depth_axis]), depth)
    return _Weights(stored, per_filter(quantization.scales), zeros, block_size)


def _real_sums(
    builder: Builder, x: Value, zero: Value | None, weights: _Weights, dtype: str
) -> Value:
    """sum((x - zero) * real weights), from int8 [rows, matrices, depth] to [..., filters]."""
    matrices, count, filters = weights.scales.shape
    rows, depth = x.shape[0], fixed(x.shape[2])
    size = weights.block_size
    # A short last block is filled with zeros, which add nothing to an integer sum.
    x = blocks.extended(builder, x, -1, count * size - depth)
    x = builder.reshape(x, (rows, matrices * count, size))
    stored = blocks.extended(builder, weights.stored, -1, count * size - depth)
    stored = builder.reshape(stored, (matrices, filters, count, size))
    stored = builder.reshape(builder.transpose(stored, (0, 2, 1, 3)), (-1, filters, size))
    block_scales = builder.constant(weights.scales.reshape(-1, filters), dtype)

    def less_zero(term: Element, zero_point: Element, total: Element) -> Element:
        return term - zero_point.astype(dtype) * total.astype(dtype)

    def scaled(products: Value, inputs: Value) -> Value:
        """From each block's sum of products and its sum of inputs."""
        terms = builder.map(lambda e: e.astype(dtype), products)
        if weights.zeros.any():
            zeros = builder.constant(weights.zeros.reshape(-1, filters), dtype)
            terms = builder.map(less_zero, terms, zeros, inputs)
        terms = builder.map(operator.mul, terms, block_scales)
        by_matrix = builder.reshape(terms, (-1, matrices, count, filters))
        return builder.reduce("sum", by_matrix, [2], keep_dims=False)

    sums = scaled(block_sums(builder, x, stored), totals(builder, x))
    if zero is None:
        return sums
    # The zero point's share is that of an input of ones.
    lengths = np.minimum(size, depth - size * np.arange(count))
    weight_totals = builder.reshape(totals(builder, stored), (-1, filters))
    shares = scaled(weight_totals, builder.constant(np.tile(lengths, matrices)[:, None], "int32"))
    return builder.map(less_zero, sums, zero, shares)


def _dynamic_range(builder: Builder, node: Node, layer: Layer, weights: _Weights) -> Value:
    """The older kernel, for a `block_size`, is always asymmetric and sums in float32.

    The other sums in float64, which shows only where the last bit matters.
    """
    x = node.input(0)
    is_older = bool(blocks.checked(node.input(1)).block_size)
    is_exact = builder.is_faithful or x.dtype == "float16"
    dtype = "float64" if is_exact and not is_older else "float32"
    asymmetric = is_older or bool(node.option("asymmetric_quantize_inputs"))
    rows = hybrid.quantize_rows(builder, floats.widened(builder, x), layer.batch, asymmetric)
    one_per_row = (layer.batch, 1, 1)
    stored = builder.reshape(rows.stored, (layer.batch, 1, layer.channels))
    zero = None if rows.zero is None else builder.reshape(rows.zero, one_per_row)
    sums = _real_sums(builder, stored, zero, weights, dtype)
    row_scales = builder.reshape(rows.scale, one_per_row)
    sums = builder.map(lambda total, scale: total * scale.astype(dtype), sums, row_scales)
    bias = floats.float_bias(builder, node.optional(2))
    if bias is not None:
        bias = builder.map(lambda e: e.astype(dtype), bias)
    activation = scales.full_activation(node)

    def finish(total: Element) -> Element:
        return activation(total.astype("float32")).astype(x.dtype)

    return floats.add_bias(builder, sums, bias, finish)


def _real_bias(builder: Builder, node: Node, filters: int) -> Value:
    """In float64. The weights have no one scale for a filter, so the bias's own counts."""
    bias = node.optional(2)
    if bias is None:
        return builder.constant(0, "float64")
    require(bias.dtype == "int32", f"bias {bias.name!r} must be int32, but is {bias.type}")
    quantization = scales.checked_quantization(bias, allow_zero=True)
    require(not quantization.zero_points.any(), f"the zero point of {bias.name!r} must be 0")
    factors = builder.constant(quantization.scales, "float64")
    stored = checked_bias(builder, bias, filters)
    return builder.map(lambda e, scale: e.astype("float64") * scale, stored, factors)


def _quantized(builder: Builder, node: Node, x: Value, weights: _Weights, bias: Value) -> Value:
    source, result = scales.affine(node.input(0)), scales.affine(node.output)
    gain = scales.ratio(source.scale, over=result.scale)
    bounds = scales.activation_bounds(node)

    def store(total: Element, offset: Element) -> Element:
        steps = total * gain + offset / float(result.scale)
        return result.store(round_to_int(steps.clamp(-1e9, 1e9)), bounds)

    zero = builder.constant(source.zero, "int32") if source.zero else None
    return builder.map(store, _real_sums(builder, x, zero, weights, "float64"), bias)
