"""Operators that write at positions taken from data. A position outside its tensor fails the run."""

import math

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integer, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices, flat_indices
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Scatter, neutral_value

_SEGMENT_KINDS = {
    f"UNSORTED_SEGMENT_{kind.upper()}": kind for kind in ("sum", "prod", "max", "min")
}


def scatter_rows(
    builder: Builder, kind: str, initial: Value, axes: int, rows: Value, updates: Value
) -> Value:
    """Combine `updates` into `initial`, whose first `axes` axes `rows` indexes as one."""
    extent, inner = math.prod(initial.shape[:axes]), math.prod(initial.shape[axes:])
    require(
        updates.size == rows.size * inner,
        f"{rows.size} indices do not match updates of shape {list(updates.shape)}",
    )
    if not rows.size:
        return initial
    return builder.emit(
        Scatter(kind, extent, inner, rows.size),
        [initial, rows, updates],
        initial.shape,
        initial.dtype,
    )


@builtin(
    "SCATTER_ND", inputs=3, types=("float32", *dtypes.INDICES, *dtypes.BYTES, "bool"), typed_input=1
)
def scatter_nd(builder: Builder, node: Node) -> Value:
    indices, updates, shape = node.input(0), node.input(1), tuple(integers(node.input(2)))
    require(
        indices.rank and indices.shape[-1] <= len(shape),
        f"indices {list(indices.shape)} do not suit {list(shape)}",
    )
    is_bool, axes = updates.dtype == "bool", indices.shape[-1]
    updates = builder.map(lambda e: e.astype("uint8"), updates) if is_bool else updates
    zeros = builder.broadcast_to(builder.constant(0, updates.dtype), shape)
    result = scatter_rows(
        builder,
        "max" if is_bool else "sum",
        zeros,
        axes,
        flat_indices(builder, indices, shape[:axes]),
        updates,
    )
    return builder.map(lambda e: e > 0, result) if is_bool else result


@builtin("SPARSE_TO_DENSE", inputs=4, types=dtypes.INDICES)
def sparse_to_dense(builder: Builder, node: Node) -> Value:
    indices, sizes, values, default = node.inputs
    require_same_type(values, default)
    shape = tuple(integers(sizes))
    require(
        (indices.shape[1:] or (1,)) == (len(shape),),
        f"indices {list(indices.shape)} do not suit {list(shape)}",
    )
    rows = flat_indices(
        builder, indices if indices.rank == 2 else builder.reshape(indices, (-1, 1)), shape
    )
    initial = builder.broadcast_to(builder.reshape(default, ()), shape)
    return scatter_rows(
        builder, "set", initial, len(shape), rows, builder.broadcast_to(values, rows.shape)
    )


def _segments(builder: Builder, kind: str, x: Value, ids: Value, count: int) -> Value:
    matching = ids.dtype == "int32" and x.shape[: ids.rank] == ids.shape
    require(matching, f"{ids.name!r} must be int32, with the leading axes of {list(x.shape)}")
    # Negative ids mark rows to drop.
    check_indices(builder, builder.map(lambda i: i.clamp(0, None), ids), count, ids.name)
    initial = builder.broadcast_to(
        builder.constant(neutral_value(kind, x.dtype), x.dtype), (count, *x.shape[ids.rank :])
    )
    return scatter_rows(builder, kind, initial, 1, ids, x)


@builtin("SEGMENT_SUM", inputs=2, types=("float32", "int32"))
def segment_sum(builder: Builder, node: Node) -> Value:
    x, ids = node.inputs
    return _segments(builder, "sum", x, ids, max(integers(ids), default=-1) + 1)


@builtin(*_SEGMENT_KINDS, inputs=3, types=("float32", "int32"))
def unsorted_segment(builder: Builder, node: Node) -> Value:
    x, ids, count = node.inputs
    return _segments(builder, _SEGMENT_KINDS[node.name], x, ids, integer(count))
