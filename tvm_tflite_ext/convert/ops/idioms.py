"""Short sequences of builder calls that converters of many families share."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.check import check_shape

_LONGEST_TABLE = 1 << 15


def count_up(builder: Builder, count: int, step: int = 1) -> Value:
    """The int32 vector 0, step, 2 * step and so on. A long one is the sum of two short tables."""
    check_shape((count,))
    if count <= _LONGEST_TABLE:
        return builder.constant(np.arange(count) * step, "int32")
    # The last block, whole or not, is appended. That also keeps readers from fusing with the sum,
    # for which they would need a table of the full length.
    blocks = (count - 1) // _LONGEST_TABLE
    starts = along(builder, count_up(builder, blocks, _LONGEST_TABLE * step), 0, 2)
    grid = builder.map(lambda a, b: a + b, starts, count_up(builder, _LONGEST_TABLE, step))
    last_block = builder.constant(np.arange(grid.size, count) * step, "int32")
    return builder.concatenate([builder.reshape(grid, (-1,)), last_block], 0)


def along(builder: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    trailing = (1,) * (rank - 1 - axis)
    return builder.reshape(vector, (vector.size, *trailing))


def insert_axis(builder: Builder, x: Value, axis: int) -> Value:
    return builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def slice_axis(builder: Builder, x: Value, axis: int, part: slice) -> Value:
    whole = [slice(None)] * axis
    return builder.slice(x, *whole, part)


def take(builder: Builder, x: Value, axis: int, position: int) -> Value:
    """One position of an axis, without that axis."""
    part = slice_axis(builder, x, axis, slice(position, position + 1))
    return builder.reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def move_to_front(builder: Builder, x: Value, axes: Sequence[int]) -> Value:
    return builder.transpose(x, _leading(axes, x.rank))


def move_from_front(builder: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Undoes `move_to_front`."""
    return builder.transpose(x, np.argsort(_leading(axes, x.rank)).tolist())


def _leading(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def filled(builder: Builder, shape: Sequence[int], number: float, dtype: str) -> Value:
    return builder.broadcast_to(builder.constant(number, dtype), tuple(shape))


def retyped(builder: Builder, x: Value, dtype: str) -> Value:
    """By a C cast, so the values must fit."""
    return builder.map(lambda e: e.astype(dtype), x)


def bools_as_bytes(builder: Builder, x: Value) -> Value:
    """Reductions and scatters take no bools. Other types stay."""
    return retyped(builder, x, "uint8") if x.dtype == "bool" else x


def kind_for(kind: str, dtype: str) -> str:
    """The reduction to apply after `bools_as_bytes`, where a sum of bools must not wrap."""
    return "max" if (kind, dtype) == ("sum", "bool") else kind
