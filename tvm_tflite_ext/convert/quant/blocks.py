"""Tensors that are quantized in blocks."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, highest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import widened
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.model.graph import Quantization

_STORED_TYPES = (*dtypes.QUANTIZED, *dtypes.SUB_BYTE_BITS)
_MANY_SCALES = 1 << 12


def is_blockwise(tensor: Value) -> bool:
    return tensor.quantization is not None and bool(tensor.quantization.block_shape)


def checked(tensor: Value) -> Quantization:
    """Check a blockwise quantization. Scales may have any sign, and zero points a fraction."""
    quantization = tensor.quantization
    assert quantization is not None
    if tensor.type not in _STORED_TYPES:
        raise UnsupportedModelError(f"{tensor.name!r} is quantized in blocks, but is {tensor.type}")
    if quantization.block_size and quantization.zero_points.any():
        # One of LiteRT's kernels refuses them, and another passes over them.
        raise UnsupportedModelError(
            f"{tensor.name!r} has zero points for its blocks, which need a block_shape"
        )
    grid = tuple(map(ceil_div, tensor.fixed_shape, quantization.block_shape))
    fits = tensor.rank == quantization.scales.ndim and grid == quantization.scales.shape
    require(fits, f"the blocks of {tensor.name!r} do not fit its shape {list(tensor.shape)}")
    return quantization


def extended(builder: Builder, x: Value, axis: int, count: Size, fill: int = 0) -> Value:
    """Append `count` slices of `fill` to an axis."""
    after: list[Size] = [0] * x.rank
    after[axis] = count
    return builder.pad(x, [0] * x.rank, after, fill)


def dequantized(builder: Builder, x: Value) -> Value:
    quantization = checked(x)
    scales = builder.constant(quantization.scales, "float32")
    zero_points = quantization.zero_points if quantization.zero_points.any() else 0
    zeros = builder.constant(zero_points, "float32")
    return _real(builder, x, quantization.block_shape, scales, zeros)


def dequantized_rows(builder: Builder, table: Value, indices: Value) -> Value:
    """Some slices along the first axis, of which only those are dequantized."""
    quantization = checked(table)
    rows_per_block, *row_blocks = quantization.block_shape
    block_indices = builder.map(lambda index: index.astype("int32") / rows_per_block, indices)
    scales = builder.gather(stored_scales(builder, quantization.scales), block_indices)
    scales = builder.map(widened, scales)
    zeros = builder.constant(0)
    if quantization.zero_points.any():
        zero_points = builder.constant(quantization.zero_points, "float32")
        zeros = builder.gather(zero_points, block_indices)
    return _real(builder, builder.gather(table, indices), (1, *row_blocks), scales, zeros)


def stored_scales(builder: Builder, scales: Array, dtype: str = "float32") -> Value:
    """Many stay float16. A few are widened, since some CPUs need a library call for that."""
    stays_narrow = scales.dtype == np.float16 and scales.size >= _MANY_SCALES
    return builder.constant(scales, None if stays_narrow else dtype)


def _real(
    builder: Builder, x: Value, block_shape: FixedShape, scales: Value, zeros: Value
) -> Value:
    """Each axis is split into blocks and the places inside one, over which a scale broadcasts."""

    def real(stored: Element, scale: Element, zero: Element) -> Element:
        return (stored.astype("float32") - zero.astype("float32")) * scale

    split_shape: list[Size] = []
    grid_shape: list[Size] = []
    padded = x
    for axis, count in enumerate(scales.shape):
        block = min(block_shape[axis], highest(x.shape[axis]))
        padded = extended(builder, padded, axis, count * block - x.shape[axis])
        split_shape += [count, block]
        grid_shape += [count, 1]
    if zeros.rank:
        zeros = builder.reshape(zeros, grid_shape)
    split = builder.reshape(padded, split_shape)
    result = builder.map(real, split, builder.reshape(scales, grid_shape), zeros)
    return builder.slice(builder.reshape(result, padded.shape), *map(slice, x.shape))
