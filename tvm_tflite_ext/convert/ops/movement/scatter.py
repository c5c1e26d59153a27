"""Operators that write at positions taken from data. One outside its tensor fails the run."""

import math

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integer, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.idioms import bools_as_bytes, filled, kind_for, retyped
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices, flat_indices
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Scatter, neutral_value

_SCATTERED_TYPES = ("float32", *dtypes.INDICES, *dtypes.BYTES, "bool")
_SEGMENT_KINDS = {
    "UNSORTED_SEGMENT_SUM": "sum",
    "UNSORTED_SEGMENT_PROD": "prod",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


def scatter_rows(
    builder: Builder, kind: str, initial: Value, axes: int, rows: Value, updates: Value
) -> Value:
    """Combine `updates` into `initial`, whose first `axes` axes `rows` indexes as one."""
    extent, inner = math.prod(initial.shape[:axes]), math.prod(initial.shape[axes:])
    fits = updates.size == rows.size * inner
    require(fits, f"{rows.size} indices do not match updates of shape {list(updates.shape)}")
    if not rows.size:
        return initial
    primitive = Scatter(kind_for(kind, initial.dtype), extent, inner, rows.size)
    operands = [bools_as_bytes(builder, initial), rows, bools_as_bytes(builder, updates)]
    result = builder.emit(primitive, operands, initial.shape, operands[0].dtype)
    return retyped(builder, result, initial.dtype)


@builtin("SCATTER_ND", inputs=3, types=_SCATTERED_TYPES, typed_input=1)
def scatter_nd(builder: Builder, node: Node) -> Value:
    indices, updates, sizes = node.inputs
    shape = tuple(integers(sizes))
    fits = indices.rank and indices.shape[-1] <= len(shape)
    require(fits, f"indices {list(indices.shape)} do not suit {list(shape)}")
    axes = indices.shape[-1]
    zeros = filled(builder, shape, 0, updates.dtype)
    rows = flat_indices(builder, indices, shape[:axes])
    return scatter_rows(builder, "sum", zeros, axes, rows, updates)


@builtin("SPARSE_TO_DENSE", inputs=4, types=dtypes.INDICES)
def sparse_to_dense(builder: Builder, node: Node) -> Value:
    indices, sizes, values, default = node.inputs
    require_same_type(values, default)
    shape = tuple(integers(sizes))
    fits = (indices.shape[1:] or (1,)) == (len(shape),)
    require(fits, f"indices {list(indices.shape)} do not suit {list(shape)}")
    if indices.rank < 2:
        indices = builder.reshape(indices, (-1, 1))
    rows = flat_indices(builder, indices, shape)
    initial = builder.broadcast_to(builder.reshape(default, ()), shape)
    updates = builder.broadcast_to(values, rows.shape)
    return scatter_rows(builder, "set", initial, len(shape), rows, updates)


def _segments(builder: Builder, kind: str, x: Value, ids: Value, count: int) -> Value:
    fits = ids.dtype == "int32" and x.shape[: ids.rank] == ids.shape
    require(fits, f"{ids.name!r} must be int32, with the leading axes of {list(x.shape)}")
    # Negative ids mark rows to drop.
    check_indices(builder, builder.map(lambda i: i.clamp(0, None), ids), count, ids.name)
    shape = (count, *x.shape[ids.rank :])
    initial = filled(builder, shape, neutral_value(kind, x.dtype), x.dtype)
    return scatter_rows(builder, kind, initial, 1, ids, x)


@builtin("SEGMENT_SUM", inputs=2, types=("float32", "int32"))
def segment_sum(builder: Builder, node: Node) -> Value:
    x, ids = node.inputs
    return _segments(builder, "sum", x, ids, max(integers(ids), default=-1) + 1)


@builtin(*_SEGMENT_KINDS, inputs=3, types=("float32", "int32"))
def unsorted_segment(builder: Builder, node: Node) -> Value:
    x, ids, count = node.inputs
    return _segments(builder, _SEGMENT_KINDS[node.name], x, ids, integer(count))
