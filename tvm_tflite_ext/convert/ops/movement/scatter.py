"""Operators that write at positions taken from data. One outside its tensor fails the run."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import Size, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.idioms import bools_as_bytes, filled, kind_for, retyped
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices, flat_indices, indexed_axes
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import count_in, new_size, same_shape, same_size, shape_in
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
    extent, inner = product(initial.shape[:axes]), product(initial.shape[axes:])
    message = f"{rows.size} indices do not match updates of shape {list(updates.shape)}"
    same_size(builder, updates.size, rows.size * inner, message)
    if not rows.size:
        return initial
    primitive = Scatter(kind_for(kind, initial.dtype), extent, inner, rows.size)
    operands = [bools_as_bytes(builder, initial), rows, bools_as_bytes(builder, updates)]
    result = builder.emit(primitive, operands, initial.shape, operands[0].dtype)
    return retyped(builder, result, initial.dtype)


@builtin("SCATTER_ND", inputs=3, types=_SCATTERED_TYPES, typed_input=1)
def scatter_nd(builder: Builder, node: Node) -> Value:
    indices, updates, sizes = node.inputs
    shape = shape_in(builder, sizes)
    axes = indexed_axes(indices, shape)
    zeros = builder.zeros(shape, updates.dtype)
    rows = flat_indices(builder, indices, shape[:axes])
    return scatter_rows(builder, "sum", zeros, axes, rows, updates)


@builtin("SPARSE_TO_DENSE", inputs=4, types=dtypes.INDICES)
def sparse_to_dense(builder: Builder, node: Node) -> Value:
    indices, sizes, values, default = node.inputs
    require_same_type(values, default)
    shape = shape_in(builder, sizes)
    message = f"indices {list(indices.shape)} do not suit {list(shape)}"
    same_shape(builder, indices.shape[1:] or (1,), (len(shape),), message)
    if indices.rank < 2:
        indices = builder.reshape(indices, (-1, 1))
    rows = flat_indices(builder, indices, shape)
    initial = builder.broadcast_to(builder.reshape(default, ()), shape)
    updates = builder.broadcast_to(values, rows.shape)
    return scatter_rows(builder, "set", initial, len(shape), rows, updates)


def _segments(builder: Builder, kind: str, x: Value, ids: Value, count: Size) -> Value:
    message = f"{ids.name!r} must be int32, with the leading axes of {list(x.shape)}"
    require(ids.dtype == "int32", message)
    same_shape(builder, x.shape[: ids.rank], ids.shape, message)
    # Negative ids mark rows to drop.
    check_indices(builder, builder.map(lambda i: i.clamp(0, None), ids), count, ids.name)
    shape = (count, *x.shape[ids.rank :])
    initial = filled(builder, shape, neutral_value(kind, x.dtype), x.dtype)
    return scatter_rows(builder, kind, initial, 1, ids, x)


@builtin("SEGMENT_SUM", inputs=2, types=("float32", "int32"))
def segment_sum(builder: Builder, node: Node) -> Value:
    x, ids = node.inputs
    if ids.data is not None:
        return _segments(builder, "sum", x, ids, max(integers(ids), default=-1) + 1)
    last = builder.reduce("max", ids, range(ids.rank))
    found = builder.map(lambda e: e.astype("int64").clamp(-1, None) + 1, last)
    message = f"the ids in {ids.name!r} must rise from 0 in steps of at most 1"
    return _segments(builder, "sum", x, ids, new_size(builder, found, 0, ids.size, message))


@builtin(*_SEGMENT_KINDS, inputs=3, types=("float32", "int32"))
def unsorted_segment(builder: Builder, node: Node) -> Value:
    x, ids, count = node.inputs
    segments = count_in(builder, count, product(x.shape[ids.rank :]))
    return _segments(builder, _SEGMENT_KINDS[node.name], x, ids, segments)
