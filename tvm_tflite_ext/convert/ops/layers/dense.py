"""FULLY_CONNECTED. Its types and its weights' format choose among LiteRT's kernels."""

import operator

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require, require_rank
from tvm_tflite_ext.convert.ops.layers import blockwise, floats, hybrid, integer, quant_spec, scaled
from tvm_tflite_ext.convert.ops.layers.layer import ACTIVATION_TYPES, Layer, Zeros, with_shape
from tvm_tflite_ext.convert.ops.layers.matmul import linear
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.quant.requantization import Scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import Element


@builtin("FULLY_CONNECTED", inputs=(2, 3), outputs=(1, 2), types=(*ACTIVATION_TYPES, "float16"))
@floats.also_in_float16
def fully_connected(builder: Builder, node: Node) -> Value:
    x, weights = node.input(0), node.input(1)
    if node.option("weights_format"):
        raise UnsupportedModelError(
            "shuffled weights are not supported; convert the model again without them"
        )
    require_rank(weights, 2)
    depth = weights.shape[1]
    shape = _result_shape(builder, node)
    if not product(shape) or (not depth and not blocks.is_blockwise(weights)):
        # Without depth, LiteRT leaves out even the bias and the zero point.
        return builder.broadcast_to(builder.constant(0, node.output.type), shape)
    rows = product(shape[:-1])
    if rows * depth != x.size:
        node = with_shape(builder, node, 0, (rows, depth))
    return builder.reshape(_by_kernel(builder, node, rows), shape)


def _by_kernel(builder: Builder, node: Node, rows: Size) -> Value:
    x, weights = node.input(0), node.input(1)
    is_plain = not node.option("quant_spec") and not blocks.is_blockwise(weights)
    if is_plain and x.dtype == "float32" and not hybrid.is_narrow(weights):
        return _float(builder, node, rows)
    filters, depth = weights.fixed_shape
    layer = Layer.dense(rows, depth, filters)
    if node.option("quant_spec"):
        _require_clamping_activation(node)
        return quant_spec.fully_connected(builder, node, layer)
    if blocks.is_blockwise(weights):
        return blockwise.fully_connected(builder, node, layer)
    if hybrid.is_hybrid(x, weights):
        return _dynamic_range(builder, node, layer)
    if x.dtype in dtypes.QUANTIZED:
        return _quantized(builder, node, layer)
    raise DeclinedError(f"{x.name!r} is {x.type}, which goes only with float or blockwise weights")


def _result_shape(builder: Builder, node: Node) -> Shape:
    x, weights = node.input(0), node.input(1)
    filters, depth = weights.shape
    message = f"input of shape {list(x.shape)} does not fit weights of shape {list(weights.shape)}"
    if node.option("keep_num_dims"):
        varying.same_shape(builder, x.shape[-1:], (depth,), message)
        return (*x.shape[:-1], filters)
    rows = x.size // depth if depth else product(x.shape[:-1])
    varying.same_size(builder, rows * depth, x.size, message)
    return rows, filters


def _require_clamping_activation(node: Node) -> None:
    if node.option("fused_activation_function") in (scales.TANH, scales.SIGN_BIT):
        raise UnsupportedModelError("a fused TANH or SIGN_BIT needs dynamic-range weights")


def _float(builder: Builder, node: Node, batch: Size) -> Value:
    _require_clamping_activation(node)
    rows = builder.reshape(node.input(0), (batch, node.input(1).shape[1]))
    weights = floats.float_weights(builder, node, node.input(1))
    # Scaling the sums in place of the weights rounds otherwise.
    quantized = None if builder.is_faithful else weights.quantized
    if narrow := quantized and scaled.weights_of(builder, quantized):
        sums = scaled.real_sums(builder, rows, None, narrow)
    else:
        sums = linear(builder, rows, weights)
    return floats.finish_float_layer(builder, node, sums, node.optional(2))


def _dynamic_range(builder: Builder, node: Node, layer: Layer) -> Value:
    x, weights = node.input(0), node.input(1)
    if weights.type in dtypes.SUB_BYTE_BITS:
        integer.require_symmetric(weights)
    factors, _ = scales.channel_scales(weights, 0)
    asymmetric = bool(node.option("asymmetric_quantize_inputs"))
    rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric)
    # Only these sums take the zero point off in integers, and round as the reference does.
    if builder.is_faithful or asymmetric or weights.data is None:
        sums = hybrid.scaled_sums(builder, layer, rows, weights, factors)
    else:
        by_filter = scaled.Weights.by_filter(hybrid.signed(builder, weights), factors)
        sums = scaled.real_sums(builder, rows.stored, None, by_filter)
        sums = builder.map(operator.mul, sums, rows.scale)
    bias = floats.float_bias(builder, node.optional(2))
    return floats.add_bias(builder, sums, bias, scales.full_activation(node))


def _quantized(builder: Builder, node: Node, layer: Layer) -> Value:
    _require_clamping_activation(node)
    x, weights = node.input(0), node.input(1)
    given = Scales(scales.affine(x), *scales.channel_scales(weights, 0))
    is_by_filter = scales.checked_quantization(weights, allow_zero=True).axis == 0
    require(is_by_filter, f"{weights.name!r} must have one scale, or one per slice along axis 0")
    bias = integer.integer_bias(builder, node, layer.filters, x, weights, node.optional(2))
    if weights.dtype == "int16":
        bias = builder.map(lambda e: e.astype("int64"), bias)
    # For these weights LiteRT has only kernels that rescale as its convolutions do.
    if weights.dtype == "int16" or (weights.is_sparse and x.dtype == "int8"):
        return integer.fixed_point_layer(builder, node, layer, x, weights, bias, given)
    bias = integer.narrowest_bias(builder, layer, weights, bias, given)
    sums = layer.accumulate(builder, x, weights, bias, Zeros(given.source.zero, given.weight_zero))
    return _store_rounded_once(builder, node, sums, given.per_step_of(scales.affine(node.output)))


def _store_rounded_once(builder: Builder, node: Node, sums: Value, real: dtypes.Array) -> Value:
    """Unlike the convolutions, this kernel multiplies by a float64 scale and rounds once."""
    result, bounds = scales.affine(node.output), scales.activation_bounds(node)
    can_overflow = real.max() >= 0.5 or sums.dtype == "int64"

    def store(total: Element, scale: Element) -> Element:
        steps = total.astype("float64") * scale
        if can_overflow:
            steps = steps.clamp(-1e9, 1e9)
        return result.store(round_to_int(steps), bounds)

    is_uniform = np.all(real == real[0])
    return builder.map(store, sums, builder.constant(real[0] if is_uniform else real))
