"""FULLY_CONNECTED and BATCH_MATMUL."""

import math

import numpy as np

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, constant, require, require_rank
from tvm_tflite_ext.convert.ops.layers import hybrid
from tvm_tflite_ext.convert.ops.layers.layer import (
    ACTIVATION_TYPES,
    Layer,
    finish_float_layer,
    float_bias,
    float_weights,
    integer_bias,
    is_hybrid,
)
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.shapes import broadcast_shape
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import MatMul


@builtin("FULLY_CONNECTED", inputs=(2, 3), outputs=(1, 2), types=ACTIVATION_TYPES)
def fully_connected(builder: Builder, node: Node) -> Value:
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    if node.option("weights_format"):
        raise UnsupportedModelError(
            "shuffled weights are not supported; convert the model again without them"
        )
    require_rank(weights, 2)
    filters, depth = weights.shape
    keeps_axes = node.option("keep_num_dims")
    fits = depth and x.size % depth == 0 and (not keeps_axes or x.shape[-1:] == (depth,))
    require(
        fits, f"input of shape {list(x.shape)} does not fit weights of shape {list(weights.shape)}"
    )
    layer = Layer.dense(x.size // depth, depth, filters)
    shape = (*x.shape[:-1], filters) if keeps_axes else (layer.batch, filters)
    if not math.prod(shape):
        return builder.constant(np.zeros(shape), node.output.type)
    if is_hybrid(x, weights):
        result = hybrid.add_bias(
            builder,
            _hybrid_sums(builder, node, layer),
            float_bias(builder, bias),
            scales.full_activation(node),
        )
    elif x.dtype != "float32":
        result = _quantized(builder, node, layer)
    else:
        rows = builder.reshape(x, (layer.batch, depth))
        sums = _linear(builder, rows, float_weights(builder, node, weights))
        result = finish_float_layer(builder, node, sums, bias)
    return builder.reshape(result, shape)


def _quantized(builder: Builder, node: Node, layer: Layer) -> Value:
    """Unlike the convolutions, this kernel multiplies by a float64 scale and rounds once."""
    x, weights = node.input(0), node.input(1)
    source, result = scales.affine(x), scales.affine(node.output)
    factors, weight_zero = scales.channel_scales(weights, 0)
    real = factors.astype(np.float64) * float(source.scale) / float(result.scale)
    bias = integer_bias(builder, node, layer.filters, x, weights, node.optional(2))
    can_overflow = real.max() >= 0.5 or bias.dtype == "int64"

    def requantize(total: Element, scale: Element) -> Element:
        steps = total.astype("float64") * scale
        return result.store(
            round_to_int(steps.clamp(-1e9, 1e9) if can_overflow else steps),
            scales.activation_bounds(node),
        )

    sums = layer.accumulate(builder, x, weights, bias, (source.zero, weight_zero))
    return builder.map(
        requantize, sums, builder.constant(real[0] if (real == real[0]).all() else real)
    )


def _hybrid_sums(builder: Builder, node: Node, layer: Layer) -> Value:
    x, weights = node.input(0), node.input(1)
    quantization = scales.checked_quantization(weights, allow_zero=True)
    size = quantization.block_size
    rows = hybrid.quantize_rows(
        builder, x, layer.batch, bool(size or node.option("asymmetric_quantize_inputs"))
    )
    if not size:
        return hybrid.scaled_sums(
            builder, layer, rows, weights, scales.channel_scales(weights, 0)[0]
        )
    # Each block of the depth is a group, with its own sums and scales.
    blocks = layer.channels // size
    grouped = builder.constant(
        constant(weights).reshape(layer.filters, blocks, size).swapaxes(0, 1)
    )
    by_block = Layer.dense(layer.batch, layer.channels, blocks * layer.filters, blocks)
    sums = hybrid.scaled_sums(builder, by_block, rows, grouped, quantization.scales.T.reshape(-1))
    return builder.reduce("sum", builder.reshape(sums, (layer.batch, blocks, layer.filters)), [1])


def _swapped(builder: Builder, x: Value) -> Value:
    return builder.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _product(builder: Builder, a: Value, b: Value, zeros: tuple[int, int] = (0, 0)) -> Value:
    """The batched product of [..., rows, depth] and [..., depth, columns], in the accumulator's type."""
    batch, (rows, depth), columns = (
        broadcast_shape(a.shape[:-2], b.shape[:-2]),
        a.shape[-2:],
        b.shape[-1],
    )
    shape, dtype = (
        (*batch, rows, columns),
        {"float32": "float32", "int8": "int32", "int16": "int64"}[a.dtype],
    )
    if not depth:
        return builder.broadcast_to(builder.constant(0, dtype), shape)
    count, a = math.prod(batch), builder.broadcast_to(a, (*batch, rows, depth))
    if b.size != depth * columns:
        b = builder.broadcast_to(b, (*batch, depth, columns))
    elif b.data is not None:
        layer, bias = (
            Layer.dense(count * rows, depth, columns),
            builder.constant(np.zeros(columns), dtype),
        )
        return builder.reshape(
            layer.accumulate(builder, a, _swapped(builder, b), bias, zeros), shape
        )
    else:
        count, rows = 1, count * rows
    if a.dtype == "int8" and (extra := -depth % 4):
        # Dot-product instructions take four bytes at a time.
        a = builder.pad(a, [0] * a.rank, [*[0] * (a.rank - 1), extra], zeros[0])
        b = builder.pad(b, [0] * b.rank, [*[0] * (b.rank - 2), extra, 0], zeros[1])
    return builder.emit(
        MatMul(count, rows, a.shape[-1], columns, *zeros, builder.keeps_order(a)),
        [a, b],
        shape,
        dtype,
    )


@standard("matmul")
def _matmul(builder: Builder, a: Value, b: Value, *, out_dtype: str | None = None) -> Value:
    if min(a.rank, b.rank) < 2 or out_dtype not in (None, "float16", "float32"):
        raise DeclinedError("only products of matrices in float32 are supported")
    return _product(builder, a, b)


@standard("linear")
def _linear(builder: Builder, x: Value, weights: Value) -> Value:
    """Relax spells this as a `matmul` with a `permute_dims`, so the weights keep their order."""
    return _product(builder, x, _swapped(builder, weights))


@builtin("BATCH_MATMUL", inputs=2, types=("float32", "int8", "int16"))
def batch_matmul(builder: Builder, node: Node) -> Value:
    left, right = node.inputs
    require(min(left.rank, right.rank) >= 2, "both operands must have at least two axes")
    a, b = (
        _swapped(builder, x) if node.option(flag) else x
        for x, flag in ((left, "adj_x"), (right, "adj_y"))
    )
    require(
        a.shape[-1] == b.shape[-2], f"shapes {list(a.shape)} and {list(b.shape)} do not multiply"
    )
    if is_hybrid(a, b):
        return _hybrid_product(builder, node, a, b)
    require(
        b.dtype == a.dtype or (a.dtype, b.dtype) == ("int16", "int8"),
        f"it cannot multiply {left.type} by {right.type}",
    )
    if a.dtype == "float32":
        return _matmul(builder, a, b)
    first, second = scales.affine(left), scales.affine(right)
    sums = _product(builder, a, b, (first.zero, second.zero))
    if node.output.type == "int32":
        return builder.map(lambda e: e.astype("int32"), sums)
    result = scales.affine(node.output)
    real = scales.ratio(first.scale, second.scale, over=result.scale)
    if sums.dtype == "int32":
        return builder.map(lambda e: result.store(scales.scale_by(e, real)), sums)
    return builder.map(
        lambda *args: result.store(scales.rescale_wide(*args)),
        sums,
        *map(builder.constant, scales.fixed_point(real)),
    )


def _hybrid_product(builder: Builder, node: Node, a: Value, b: Value) -> Value:
    weights = node.input(1)
    factors = scales.channel_scales(weights, weights.rank - (2 if node.option("adj_y") else 1))[0]
    rows = hybrid.quantize_rows(
        builder, a, math.prod(a.shape[:-1]), bool(node.option("asymmetric_quantize_inputs"))
    )
    b, column = builder.map(lambda e: e.view("int8"), b), (*a.shape[:-1], 1)
    sums = _product(builder, builder.reshape(rows.stored, a.shape), b)
    if rows.zero is not None:
        shares = builder.reduce("sum", builder.map(lambda e: e.astype("int32"), b), [-2])
        sums = builder.map(
            lambda total, zero, share: total - zero * share,
            sums,
            builder.reshape(rows.zero, column),
            shares,
        )
    return builder.map(
        lambda total, w, r: total.astype("float32") * (w * r),
        sums,
        builder.constant(factors),
        builder.reshape(rows.scale, column),
    )
