"""Decode constant buffers: plain, packed below a byte, or sparse."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import InvalidModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.narrow import NarrowData, unpack
from tvm_tflite_ext.model.spilling import spilled
from tvm_tflite_ext.model.table import Table

_DENSE = 0
_INDEX_VECTORS = {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"}


class _Axis(NamedTuple):
    extent: int
    stride: int


def decode_dense(
    file: Content, raw: Array, type_name: str, shape: FixedShape
) -> Array | NarrowData:
    """`raw` is a part of `file`. Elements of whole bytes stay a view of it."""
    count = math.prod(shape)
    if type_name in dtypes.SUB_BYTE_BITS:
        return NarrowData(file, _first_bytes(raw, type_name, count), type_name, shape)
    return _elements(raw, type_name, count).reshape(shape)


def decode_sparse(raw: Array, type_name: str, shape: FixedShape, sparsity: Table) -> Array:
    positions = _sparse_positions(sparsity, shape)
    values = _elements(raw, type_name, positions.size)
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[positions] = values
    return spilled(dense.reshape(shape))


def _elements(raw: Array, type_name: str, count: int) -> Array:
    raw = _first_bytes(raw, type_name, count)
    if type_name == "bool":
        return raw != 0
    if type_name in dtypes.SUB_BYTE_BITS:
        return unpack(raw, type_name, count)
    return raw.view(dtypes.numpy_type(type_name))


def _first_bytes(raw: Array, type_name: str, count: int) -> Array:
    """Cut a buffer to the bytes that hold `count` elements."""
    bits = dtypes.SUB_BYTE_BITS.get(type_name) or 8 * dtypes.item_size(type_name)
    needed = ceil_div(count * bits, 8)
    if raw.size < needed:
        raise InvalidModelError(
            f"its buffer holds {raw.size} bytes, but {count} {type_name} values need {needed}"
        )
    return raw[:needed]


def _sparse_positions(sparsity: Table, shape: FixedShape) -> Array:
    """The flat position of each stored value.

    The tensor is stored as nested levels, each dense or compressed. A level walks one of the
    tensor's axes, or one of the axes inside a block, which are numbered after those.
    """
    sparsity.refuse_unknown()
    order, blocked_axes = _checked_order(sparsity, len(shape))
    levels = [sparsity.element("dim_metadata", index) for index in range(len(order))]
    inner_levels = [levels[order.index(axis)] for axis in range(len(shape), len(order))]
    block_sizes = [level.integer("dense_size") for level in inner_levels]
    axes = _split_axes(shape, blocked_axes, block_sizes)
    positions = np.zeros(1, np.int64)
    for index, level in zip(order, levels, strict=True):
        level.refuse_unknown()
        positions = _descend(positions, level, axes[index])
    return positions


def _checked_order(sparsity: Table, rank: int) -> tuple[list[int], list[int]]:
    """The axis of each level, and the axes that are cut into blocks."""
    order = sparsity.vector("traversal_order")
    blocked_axes = sparsity.vector("block_map")
    levels = rank + blocked_axes.size
    has_every_level = order.size == sparsity.length("dim_metadata") == levels <= 2 * limits.RANK
    is_permutation = has_every_level and sorted(order) == list(range(levels))
    if not is_permutation or not all(0 <= axis < rank for axis in blocked_axes):
        raise InvalidModelError("its sparsity parameters do not match its rank")
    return order.tolist(), blocked_axes.tolist()


def _split_axes(
    shape: FixedShape, blocked: Sequence[int], block_sizes: Sequence[int]
) -> list[_Axis]:
    """The tensor's axes, counted in blocks, and then the axes inside a block."""
    axes = [_Axis(extent, math.prod(shape[index + 1 :])) for index, extent in enumerate(shape)]
    for index, size in zip(blocked, block_sizes, strict=True):
        extent, stride = axes[index]
        if size < 1 or extent % size:
            raise InvalidModelError(f"its sparse block size {size} does not divide axis {index}")
        axes[index] = _Axis(extent // size, stride * size)
        axes.append(_Axis(size, stride))
    return axes


def _descend(parents: Array, level: Table, axis: _Axis) -> Array:
    """The positions that a level holds below each of `parents`."""
    if level.integer("format") == _DENSE:
        return (parents[:, None] + np.arange(axis.extent) * axis.stride).reshape(-1)
    counts = np.diff(_index_vector(level, "array_segments"))
    indices = _index_vector(level, "array_indices")
    counts_fit = counts.size == parents.size and (counts >= 0).all()
    inside = (indices >= 0).all() and (indices < axis.extent).all()
    if not counts_fit or not inside or counts.sum() != indices.size:
        raise InvalidModelError("its sparse indices are inconsistent or leave the tensor")
    return np.repeat(parents, counts) + indices * axis.stride


def _index_vector(level: Table, union: str) -> Array:
    member = _INDEX_VECTORS.get(level.integer(f"{union}_type"))
    table = level.table(union, member) if member else None
    if table is None:
        raise InvalidModelError("a sparse axis lacks its indices")
    table.refuse_unknown()
    return table.vector("values").astype(np.int64)
