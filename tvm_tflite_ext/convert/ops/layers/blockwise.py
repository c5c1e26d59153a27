"""FULLY_CONNECTED and BATCH_MATMUL with weights that are quantized in blocks."""

import math

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers import floats, hybrid, scaled
from tvm_tflite_ext.convert.ops.layers.layer import Layer, checked_bias
from tvm_tflite_ext.convert.ops.layers.scaled import Weights
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import broadcast_shape
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import Element


def fully_connected(builder: Builder, node: Node, layer: Layer) -> Value:
    x = node.input(0)
    if x.dtype not in ("float32", "float16", "int8"):
        raise UnsupportedModelError(f"blockwise weights do not go with {x.type} input")
    require(node.output.type == x.dtype, f"its output must be {x.dtype}, like its input")
    if not layer.channels:
        raise UnsupportedModelError("blockwise weights must not be empty")
    (weights,) = _matrices(builder, node.input(1), depth_is_last=True, batch=())
    if x.dtype != "int8":
        return _dynamic_range(builder, node, layer, weights)
    if node.option("fused_activation_function") in (scales.TANH, scales.SIGN_BIT):
        raise UnsupportedModelError("a fused TANH or SIGN_BIT needs float input")
    rows = builder.reshape(x, (layer.batch, layer.channels))
    return _quantized(builder, node, rows, weights, _real_bias(builder, node, layer.filters))


def batch_matmul(builder: Builder, node: Node, a: Value) -> Value:
    """`a` is the left operand as [..., rows, depth]."""
    if (a.dtype, node.output.type) != ("int8", "int8") or not node.input(1).size:
        raise UnsupportedModelError("blockwise weights need a size, and int8 input and output")
    right = node.input(1)
    batch = broadcast_shape(builder, a.shape[:-2], right.shape[:-2])
    # One matrix serves all rows. Several each take their own.
    own_batch = right.fixed_shape[:-2]
    if math.prod(own_batch) > 1:
        own_batch = tuple(map(fixed, batch))
    matrices = _matrices(builder, right, bool(node.option("adj_y")), own_batch)
    filters, depth = matrices[0].stored.shape
    spread = builder.reshape(builder.broadcast_to(a, (*batch, *a.shape[-2:])), (-1, depth))
    parts = builder.split(spread, 0, [spread.shape[0] // len(matrices)] * len(matrices))
    no_bias = builder.constant(0, "float64")
    pairs = zip(parts, matrices, strict=True)
    results = [_quantized(builder, node, rows, weights, no_bias) for rows, weights in pairs]
    return builder.reshape(builder.concatenate(results, 0), (*batch, a.shape[-2], filters))


def _matrices(
    builder: Builder, weights: Value, depth_is_last: bool, batch: FixedShape
) -> list[Weights]:
    quantization = blocks.checked(weights)
    rank = weights.rank
    depth_axis, filter_axis = (rank - 1, rank - 2) if depth_is_last else (rank - 2, rank - 1)
    order = (*range(rank - 2), filter_axis, depth_axis)
    shape = weights.fixed_shape
    depth, filters = shape[depth_axis], shape[filter_axis]

    def per_filter(grid: Array) -> Array:
        for axis in {*range(rank)} - {depth_axis}:
            if quantization.block_shape[axis] > 1:
                grid = grid.take(np.arange(shape[axis]) // quantization.block_shape[axis], axis)
        grid = grid.transpose(order)
        return np.broadcast_to(grid, batch + grid.shape[-2:]).reshape(-1, *grid.shape[-2:])

    stored = builder.broadcast_to(builder.transpose(weights, order), (*batch, filters, depth))
    stored = builder.reshape(stored, (-1, depth))
    block_size = min(fixed(quantization.block_shape[depth_axis]), depth)
    parts = builder.split(stored, 0, [filters] * math.prod(batch))
    arrays = per_filter(quantization.scales), per_filter(quantization.zero_points)
    matrices = (Weights(*each, block_size) for each in zip(parts, *arrays, strict=True))
    return [scaled.signed(builder, matrix, weights.type) for matrix in matrices]


def _dynamic_range(builder: Builder, node: Node, layer: Layer, weights: Weights) -> Value:
    """The older kernel, for a `block_size`, is always asymmetric and sums in float32.

    The other sums in float64, which shows only where the last bit matters.
    """
    x = node.input(0)
    is_older = bool(blocks.checked(node.input(1)).block_size)
    is_exact = builder.is_faithful or x.dtype == "float16"
    dtype = "float64" if is_exact and not is_older else "float32"
    asymmetric = is_older or bool(node.option("asymmetric_quantize_inputs"))
    rows = hybrid.quantize_rows(builder, floats.widened(builder, x), layer.batch, asymmetric)
    sums = scaled.real_sums(builder, rows.stored, rows.zero, weights, dtype)
    sums = builder.map(lambda total, scale: total * scale.astype(dtype), sums, rows.scale)
    bias = floats.float_bias(builder, node.optional(2))
    if bias is not None:
        bias = builder.map(lambda e: e.astype(dtype), bias)
    activation = scales.full_activation(node)

    def finish(total: Element) -> Element:
        return activation(total.astype("float32")).astype(x.dtype)

    return floats.add_bias(builder, sums, bias, finish)


def _real_bias(builder: Builder, node: Node, filters: int) -> Value:
    """Dequantize the bias to float64 by its own scale, since a filter has no single one."""
    bias = node.optional(2)
    if bias is None:
        return builder.constant(0, "float64")
    require(bias.dtype == "int32", f"bias {bias.name!r} must be int32, but is {bias.type}")
    quantization = scales.checked_quantization(bias, allow_zero=True)
    require(not quantization.zero_points.any(), f"the zero point of {bias.name!r} must be 0")
    factors = builder.constant(quantization.scales, "float64")
    stored = checked_bias(builder, bias, filters)
    return builder.map(lambda e, scale: e.astype("float64") * scale, stored, factors)


def _quantized(builder: Builder, node: Node, x: Value, weights: Weights, bias: Value) -> Value:
    source, result = scales.affine(node.input(0)), scales.affine(node.output)
    gain = scales.ratio(source.scale, over=result.scale)
    bounds = scales.activation_bounds(node)

    def store(total: Element, offset: Element) -> Element:
        steps = total * gain + offset / float(result.scale)
        return result.store(round_to_int(steps.clamp(-1e9, 1e9)), bounds)

    zero = builder.constant(source.zero, "int32") if source.zero else None
    return builder.map(store, scaled.real_sums(builder, x, zero, weights, "float64"), bias)
