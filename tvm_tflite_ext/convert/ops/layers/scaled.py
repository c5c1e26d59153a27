"""Products with weights that stay quantized, and whose sums are scaled block by block.

A scale for each filter is one block that spans the depth.
"""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import ScaledProduct


class Weights(NamedTuple):
    """`stored` is int8 or int16 [filters, depth], and the arrays are [filters, blocks]."""

    stored: Value
    scales: Array
    zeros: Array
    block_size: int

    @staticmethod
    def by_filter(stored: Value, factors: Array, zeros: Array | int = 0) -> "Weights":
        def column(values: Array | int) -> Array:
            return np.broadcast_to(np.reshape(values, (-1, 1)), (filters, 1))

        filters, depth = stored.fixed_shape
        return Weights(stored, column(factors), column(zeros), block_size=depth)


def weights_of(builder: Builder, matrix: Value) -> Weights | None:
    """Describe a quantized [filters, depth] tensor, unless its scales lie along the depth."""
    filters, depth = matrix.fixed_shape
    if blocks.is_blockwise(matrix):
        quantization = blocks.checked(matrix)
        filters_per_block, block_size = quantization.block_shape
        rows = np.arange(filters) // filters_per_block
        factors, zeros = quantization.scales[rows], quantization.zero_points[rows]
        return signed(builder, Weights(matrix, factors, zeros, min(block_size, depth)), matrix.type)
    quantization = scales.checked_quantization(matrix, allow_zero=True)
    if quantization.axis and not quantization.per_tensor:
        return None
    weights = Weights.by_filter(matrix, quantization.scales, quantization.zero_points)
    return signed(builder, weights, matrix.type)


def signed(builder: Builder, weights: Weights, file_type: str) -> Weights:
    """The same real numbers, from weights that may still be unsigned."""
    if weights.stored.dtype != "uint8" and file_type != "uint4":
        return weights
    middle = 8 if file_type == "uint4" else 128
    stored = builder.map(lambda e: (e - middle).view("int8"), weights.stored)
    return weights._replace(stored=stored, zeros=weights.zeros.astype(np.float64) - middle)


def real_sums(
    builder: Builder, x: Value, zero: Value | None, weights: Weights, dtype: str = "float32"
) -> Value:
    """sum((x - zero) * real weights), from int8 or float32 [rows, depth] to [rows, filters]."""
    filters, count = weights.scales.shape
    depth = fixed(weights.stored.shape[1])
    # A short last block is filled with zeros, which add nothing.
    spare = count * weights.block_size - depth
    constants = [blocks.extended(builder, weights.stored, -1, spare)]
    constants.append(blocks.stored_scales(builder, weights.scales, dtype))
    has_zeros = bool(weights.zeros.any())
    if has_zeros:
        constants.append(builder.constant(weights.zeros, dtype))
    in_order = builder.is_faithful and dtype == "float32"

    def multiply(inputs: Value) -> Value:
        rows, size = inputs.shape[0], weights.block_size
        product = ScaledProduct(rows, filters, count, size, dtype, has_zeros, in_order)
        operands = [blocks.extended(builder, inputs, -1, spare), *constants]
        return builder.emit(product, operands, (rows, filters), dtype)

    def less_zero(total: Element, zero_point: Element, share: Element) -> Element:
        return total - zero_point.astype(dtype) * share

    sums = multiply(x)
    if zero is None:
        return sums
    # The zero point's share is that of an input of ones.
    shares = multiply(builder.constant(np.ones((1, depth)), "int8"))
    return builder.map(less_zero, sums, zero, shares)
