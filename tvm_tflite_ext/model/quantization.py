"""Decode a tensor's quantization: by scales of its own, or by blocks with scales elsewhere."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.graph import OMITTED, Quantization, Tensor
from tvm_tflite_ext.model.table import Table

_BLOCKWISE = "BlockwiseQuantization"
# The members of the union QuantizationDetails, by the table that holds it.
_DETAILS = {
    "QuantizationParameters": (None, "CustomQuantization", _BLOCKWISE, "MultiAxisQuantization"),
    "CircleQuantizationParameters": (None, "CustomQuantization", "MXQuantization", _BLOCKWISE),
}


def decode(
    table: Table, shape: FixedShape, tensors: Sequence[Tensor], budget: Budget
) -> Quantization | None:
    """`tensors` are those of the same subgraph, with their data."""
    table.refuse_unknown()
    member = _DETAILS[table.name][table.integer("details_type")]
    if member is None:
        return _affine(table, shape, budget)
    if member != _BLOCKWISE:
        raise UnsupportedModelError(
            f"it has {member}, for which LiteRT has no CPU kernel to follow; "
            "quantize the model per channel or in blocks"
        )
    details = table.table("details", _BLOCKWISE)
    if details is None:
        raise InvalidModelError("its blockwise quantization lacks its details")
    details.refuse_unknown()
    return _blockwise(details, shape, tensors, budget)


def _affine(table: Table, shape: FixedShape, budget: Budget) -> Quantization | None:
    scales = table.vector("scale")
    if not scales.size:
        return None
    budget.spend(scales.nbytes, "decoded bytes")
    zero_points = table.vector("zero_point")
    if zero_points.size not in (0, 1, scales.size):
        raise InvalidModelError(f"it has {scales.size} scales but {zero_points.size} zero points")
    if np.count_nonzero(zero_points != zero_points.astype(np.int32)):
        raise InvalidModelError("it has a zero point that does not fit 32 bits")
    if zero_points.size < scales.size:
        shared = zero_points[0] if zero_points.size else 0
        zero_points = np.full(scales.size, shared, np.int64)
    if scales.size == 1:
        return Quantization(scales, zero_points)
    # Old converters gave a bias the axis of its weights.
    axis = table.integer("quantized_dimension") if len(shape) > 1 else 0
    if not 0 <= axis < len(shape) or shape[axis] != scales.size:
        raise InvalidModelError(
            f"it has {scales.size} scales along axis {axis} of shape {list(shape)}"
        )
    return Quantization(scales, zero_points, axis)


def _blockwise(
    details: Table, shape: FixedShape, tensors: Sequence[Tensor], budget: Budget
) -> Quantization:
    """A `block_shape` wins over a `block_size`, which is the older way to cut the last axis."""
    block_shape = budget.integers(details, "block_shape")
    block_size = 0
    if not block_shape:
        block_size = details.integer("block_size")
        block_shape = (1,) * (len(shape) - 1) + (block_size,)
    if len(block_shape) != len(shape) or min(block_shape) < 1 or min(shape) < 0:
        raise InvalidModelError(f"blocks of {list(block_shape)} do not fit shape {list(shape)}")
    if block_size and shape[-1] % block_size:
        raise InvalidModelError(f"blocks of {block_size} do not divide shape {list(shape)}")
    grid = tuple(map(ceil_div, shape, block_shape))

    def per_block(field: str) -> Array:
        values = _parameters(tensors, details.integer(field), field.replace("_", " "))
        if values.dtype != np.float16:
            budget.spend(4 * values.size, "decoded bytes")
            values = values.astype(np.float32)
        try:
            laid_out = values.reshape(grid) if block_size else values
            return np.broadcast_to(laid_out, grid)
        except ValueError:
            raise InvalidModelError(
                f"its {list(grid)} blocks do not fit {field} of shape {list(values.shape)}"
            ) from None

    scales = per_block("scales")
    if _has_zero_points(details, tensors, bool(block_size)):
        zero_points = per_block("zero_points")
    else:
        zero_points = np.broadcast_to(np.float32(0), grid)
    return Quantization(scales, zero_points, len(shape) - 1, block_size, block_shape)


def _has_zero_points(details: Table, tensors: Sequence[Tensor], has_block_size: bool) -> bool:
    index = details.integer("zero_points")
    if index or not has_block_size:
        return index != OMITTED
    # The first writers of a `block_size` left this field out, so that it reads as tensor 0.
    first = tensors[0]
    scales = tensors[details.integer("scales")]
    return first is not scales and first.data is not None and first.shape == scales.shape


def _parameters(tensors: Sequence[Tensor], index: int, what: str) -> Array:
    if not 0 <= index < len(tensors):
        raise InvalidModelError(f"its block {what} are tensor {index}, which does not exist")
    source = tensors[index]
    if source.unsupported:
        raise UnsupportedModelError(f"its block {what} are {source.label}: {source.unsupported}")
    if source.data is None:
        raise UnsupportedModelError(f"its block {what}, {source.label}, must be constant")
    if source.type not in (*dtypes.FLOATS, "bfloat16", *dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS):
        raise InvalidModelError(f"its block {what} must be real numbers, but are {source.type}")
    return source.data
