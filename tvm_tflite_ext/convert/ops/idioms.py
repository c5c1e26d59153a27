"""Short sequences of builder calls that converters of many families share."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, from_size
from tvm_tflite_ext.ir.formula import minimum
from tvm_tflite_ext.ir.primitives import Positions
from tvm_tflite_ext.model.check import check_shape

_LONGEST_TABLE = 1 << 15


def count_up(builder: Builder, count: Size, step: Size = 1) -> Value:
    """The int32 vector 0, step, 2 * step and so on. A long one is the sum of two short tables."""
    check_shape((count,))
    if not isinstance(count, int) or not isinstance(step, int):
        positions = builder.emit(Positions(count), [], (count,), "int32")
        if step == 1:
            return positions
        return builder.map(lambda i, each: i * each, positions, from_size(builder, step))
    if count <= _LONGEST_TABLE:
        return builder.constant(np.arange(count) * step, "int32")
    # The last block, whole or not, is appended. That also keeps readers from fusing with the sum,
    # for which they would need a table of the full length.
    blocks = (count - 1) // _LONGEST_TABLE
    starts = along(builder, count_up(builder, blocks, _LONGEST_TABLE * step), 0, 2)
    grid = builder.map(lambda a, b: a + b, starts, count_up(builder, _LONGEST_TABLE, step))
    last_block = builder.constant(np.arange(blocks * _LONGEST_TABLE, count) * step, "int32")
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


def cut_axis(builder: Builder, x: Value, axis: int, span: Span) -> Value:
    """The caller has made sure that the span lies inside."""
    whole = [Span(0, size) for size in x.shape[:axis]]
    return builder.cut(x, *whole, span)


def take(builder: Builder, x: Value, axis: int, position: Size) -> Value:
    """One position of an axis, without that axis."""
    message = f"index {position} leaves axis {axis} of {list(x.shape)}"
    expect_at_most(builder, 0, position, message)
    expect_at_most(builder, position + 1, x.shape[axis], message)
    part = cut_axis(builder, x, axis, Span(position, 1))
    return builder.reshape(part, x.shape[:axis] + x.shape[axis + 1 :])


def vector_entry(builder: Builder, vector: Value, position: int) -> Value:
    return take(builder, builder.reshape(vector, (-1,)), 0, position)


def move_to_front(builder: Builder, x: Value, axes: Sequence[int]) -> Value:
    return builder.transpose(x, _leading(axes, x.rank))


def move_from_front(builder: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Undoes `move_to_front`."""
    return builder.transpose(x, np.argsort(_leading(axes, x.rank)).tolist())


def _leading(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def filled(builder: Builder, shape: Sequence[Size], number: float, dtype: str) -> Value:
    return builder.broadcast_to(builder.constant(number, dtype), tuple(shape))


def clamped(builder: Builder, x: Value, most: Size) -> Value:
    """Integers, moved into 0 to `most`."""
    if isinstance(most, int):
        return builder.map(lambda e: e.clamp(0, most), x)
    limit = from_size(builder, most, x.dtype)
    return builder.map(lambda e, high: minimum(e, high).clamp(0, None), x, limit)


def retyped(builder: Builder, x: Value, dtype: str) -> Value:
    """Change the type as a C cast does, so the values must fit."""
    return builder.map(lambda e: e.astype(dtype), x)


def bools_as_bytes(builder: Builder, x: Value) -> Value:
    """Reductions and scatters take no bools. Other types stay."""
    return retyped(builder, x, "uint8") if x.dtype == "bool" else x


def kind_for(kind: str, dtype: str) -> str:
    """The reduction to apply after `bools_as_bytes`, where a sum of bools must not wrap."""
    return "max" if (kind, dtype) == ("sum", "bool") else kind
