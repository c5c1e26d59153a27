"""Decode constant buffers: plain, packed below a byte, or sparse."""

import math
from typing import Any

import numpy as np
import tflite

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError

_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def decode(raw: Array, type_name: str, shape: Shape, sparsity: Any) -> Array:
    if sparsity is None:
        return _elements(raw, type_name, math.prod(shape)).reshape(shape)
    positions = _sparse_positions(sparsity, shape)
    values = _elements(raw, type_name, positions.size)
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[positions] = values
    return dense.reshape(shape)


def _elements(raw: Array, type_name: str, count: int) -> Array:
    bits = dtypes.SUB_BYTE_BITS.get(type_name) or 8 * dtypes.item_size(type_name)
    needed = -(-count * bits // 8)
    if raw.size < needed:
        raise InvalidModelError(
            f"its buffer holds {raw.size} bytes, but {count} {type_name} values need {needed}"
        )
    raw = raw[:needed]
    if type_name == "bool":
        return raw != 0
    if bits >= 8:
        return raw.view(dtypes.numpy_type(type_name))
    # Move each field to the top of its byte, so that shifting back extends the sign.
    fields = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (fields.view(dtypes.held_as(type_name)) >> (8 - bits)).reshape(-1)[:count]


def _sparse_positions(sparsity: Any, shape: Shape) -> Array:
    """The flat position of each stored value. Levels are the tensor's axes, then the axes inside a block."""
    order = [sparsity.TraversalOrder(i) for i in range(sparsity.TraversalOrderLength())]
    blocked = [sparsity.BlockMap(i) for i in range(sparsity.BlockMapLength())]
    rank = len(shape)
    consistent = len(order) == sparsity.DimMetadataLength() == rank + len(blocked)
    if (
        not consistent
        or sorted(order) != list(range(len(order)))
        or not all(0 <= axis < rank for axis in blocked)
    ):
        raise InvalidModelError("its sparsity parameters do not match its rank")
    levels = [sparsity.DimMetadata(i) for i in range(len(order))]
    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for i, axis in enumerate(blocked):
        block = levels[order.index(rank + i)].DenseSize()
        if block < 1 or extents[axis] % block:
            raise InvalidModelError(f"its sparse block size {block} does not divide axis {axis}")
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            positions = (positions[:, None] + np.arange(extents[axis]) * strides[axis]).reshape(-1)
            continue
        counts = np.diff(_index_vector(level.ArraySegmentsType(), level.ArraySegments()))
        indices = _index_vector(level.ArrayIndicesType(), level.ArrayIndices())
        inside = (indices >= 0).all() and (indices < extents[axis]).all()
        if (
            counts.size != positions.size
            or (counts < 0).any()
            or counts.sum() != indices.size
            or not inside
        ):
            raise InvalidModelError("its sparse indices are inconsistent or leave the tensor")
        positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions


def _index_vector(kind: int, table: Any) -> Array:
    if kind not in _INDEX_VECTORS or table is None:
        raise InvalidModelError("a sparse axis lacks its indices")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return (
        vector.ValuesAsNumpy().astype(np.int64) if vector.ValuesLength() else np.zeros(0, np.int64)
    )
