"""A recurrent layer's products with its matrices, of which those for one input make one layer."""

import operator
from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base.sizes import fixed, product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_type
from tvm_tflite_ext.convert.ops.layers import floats, hybrid
from tvm_tflite_ext.convert.ops.layers.layer import Layer, Zeros
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.rescaling import rescaling
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale_sum


def project(
    builder: Builder, node: Node, x: Value, matrices: Sequence[Value], addend: Value | None
) -> Value:
    """addend + x times the matrices side by side, in float or dynamic-range arithmetic."""
    require_type(x, "float32")
    require_type(addend, "float32")
    layer, weights = _stacked(builder, x, matrices)
    if hybrid.is_hybrid(x, weights):
        asymmetric = bool(node.option("asymmetric_quantize_inputs"))
        rows = hybrid.quantize_rows(builder, x, layer.batch, asymmetric)
        factors = np.concatenate([scales.channel_scales(matrix, 0)[0] for matrix in matrices])
        sums = hybrid.scaled_sums(builder, layer, rows, weights, factors)
    else:
        weights = floats.widened(builder, weights)
        require(weights.dtype == x.dtype, f"{x.type} input does not go with {weights.type} weights")
        sums = layer.accumulate(builder, x, weights)
    sums = builder.reshape(sums, (*x.shape[:-1], layer.filters))
    return sums if addend is None else builder.map(operator.add, addend, sums)


def project_integers(
    builder: Builder,
    x: Value,
    source: scales.Affine,
    matrices: Sequence[Value],
    bias: Value | None,
    result_scales: Sequence[np.float32],
) -> Value:
    """The same for an `x` quantized as `source`: int32, in one of `result_scales` per matrix."""
    layer, weights = _stacked(builder, x, matrices)
    has_integer_bias = bias is None or bias.dtype == "int32"
    require(weights.dtype == "int8" and has_integer_bias, "it needs int8 weights and int32 biases")
    real_scales = [
        np.full(matrix.fixed_shape[0], scales.affine(matrix).scale * source.scale / result_scale)
        for matrix, result_scale in zip(matrices, result_scales, strict=True)
    ]
    sums = layer.accumulate(builder, x, weights, bias, Zeros(source.zero))
    sums = builder.map(rescale_sum, sums, *rescaling(builder, np.concatenate(real_scales)))
    return builder.reshape(sums, (*x.shape[:-1], layer.filters))


def real_weights(builder: Builder, weights: Value) -> Value:
    """Weights that multiply element by element. Dynamic-range kernels take them in float too."""
    if not hybrid.is_narrow(weights):
        require_type(weights, "float32", "float16")
        return floats.widened(builder, weights)
    scale = scales.affine(weights).scale
    return builder.map(lambda e: e.view("int8").astype("float32") * scale, weights)


def _stacked(builder: Builder, x: Value, matrices: Sequence[Value]) -> tuple[Layer, Value]:
    depth = x.shape[-1]
    for matrix in matrices:
        message = f"{matrix.name!r} of shape {list(matrix.shape)} does not fit {list(x.shape)}"
        (depth,) = varying.same_shape(builder, matrix.shape[1:], (depth,), message)
    weights = builder.concatenate(matrices, 0)
    return Layer.dense(product(x.shape[:-1]), fixed(depth), fixed(weights.shape[0])), weights
