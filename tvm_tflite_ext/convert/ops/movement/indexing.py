"""Operators that read at positions taken from data. A position outside its tensor fails the run."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integer,
    require,
    require_rank,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.ir.formula import Element, where

_INDEX_TYPES = ("int16", *dtypes.INDICES)


def check_indices(builder: Builder, indices: Value, extent: int, name: str) -> None:
    inside = builder.map(lambda i: (i >= 0) & (i.astype("int64") < extent), indices)
    builder.check(
        inside, f"an index in {name!r} is out of range: it must be from 0 to {extent - 1}"
    )


def flat_indices(builder: Builder, indices: Value, shape: dtypes.Shape) -> Value:
    """From coordinates along the last axis to int32 positions among the elements of `shape`."""
    extents, strides = (
        builder.constant(shape, "int64"),
        builder.constant(dense_strides(shape), "int32"),
    )
    inside = builder.map(lambda i, n: (i >= 0) & (i.astype("int64") < n), indices, extents)
    builder.check(
        inside,
        f"an index in {indices.name!r} is out of range: it must be inside shape {list(shape)}",
    )
    terms = builder.map(lambda i, stride: i.astype("int32") * stride, indices, strides)
    return builder.reduce("sum", terms, [-1], keep_dims=False)


@builtin("GATHER", inputs=2, types=_INDEX_TYPES, typed_input=1)
@each_part
def gather(builder: Builder, node: Node) -> Value:
    x, indices = node.inputs
    axis, shared = checked_axis(node.option("axis"), x.rank), node.option("batch_dims")
    shared += indices.rank * (shared < 0)
    matching = 0 <= shared <= min(axis, indices.rank) and x.shape[:shared] == indices.shape[:shared]
    require(
        matching,
        f"batch_dims {shared} does not suit shapes {list(x.shape)} and {list(indices.shape)}",
    )
    check_indices(builder, indices, x.shape[axis], indices.name)
    if not shared:
        return builder.gather(x, indices, axis)
    batch, outer, extent = (
        math.prod(x.shape[:shared]),
        math.prod(x.shape[shared:axis]),
        x.shape[axis],
    )
    starts = builder.constant(positions(batch * outer).reshape(batch, outer, 1) * extent)
    rows = builder.map(
        lambda i, start: i.astype("int32") + start, builder.reshape(indices, (batch, 1, -1)), starts
    )
    picked = builder.gather(builder.reshape(x, (batch * outer * extent, -1)), rows)
    return builder.reshape(picked, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))


@builtin("GATHER_ND", inputs=2, types=_INDEX_TYPES, typed_input=1)
@each_part
def gather_nd(builder: Builder, node: Node) -> Value:
    x, indices = node.inputs
    require(
        indices.rank and indices.shape[-1] <= x.rank,
        f"indices {list(indices.shape)} do not suit {list(x.shape)}",
    )
    leading, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    return builder.gather(
        builder.reshape(x, (math.prod(leading), *rest)), flat_indices(builder, indices, leading)
    )


@builtin("EMBEDDING_LOOKUP", inputs=2, types=("int32",))
def embedding_lookup(builder: Builder, node: Node) -> Value:
    indices, table = node.inputs
    require_rank(indices, 1)
    require(table.rank >= 2, f"{table.name!r} must have at least two axes")
    check_indices(builder, indices, table.shape[0], indices.name)
    output = node.output.type
    if blocks.is_blockwise(table):
        require(dtypes.is_float(output), f"a blockwise table gives floats, but not {output}")
        rows = blocks.dequantized_rows(builder, table, indices)
        return builder.map(lambda e: e.astype(output), rows)
    rows = builder.gather(table, indices)
    if dtypes.is_float(table.dtype) or not dtypes.is_float(output):
        return rows
    quantization = scales.checked_quantization(table, allow_zero=True)
    require(not quantization.zero_points.any(), f"the zero points of {table.name!r} must be 0")
    one_per_row = (-1,) + (1,) * (table.rank - 1)
    row_scales = scales.channel_scales(table, 0)[0].reshape(one_per_row)

    def real(stored: Element, scale: Element) -> Element:
        return (stored.view("int8").astype("float32") * scale).astype(output)

    return builder.map(real, rows, builder.gather(builder.constant(row_scales), indices))


@builtin("ONE_HOT", inputs=4, types=dtypes.INDICES)
def one_hot(builder: Builder, node: Node) -> Value:
    indices, depth, on, off = node.inputs
    require_same_type(on, off)
    require(integer(depth) >= 0, f"its depth must not be negative, but is {integer(depth)}")
    axis = checked_axis(node.option("axis"), indices.rank + 1)
    classes = builder.constant(
        positions(integer(depth)).reshape(-1, *[1] * (indices.rank - axis)), indices.dtype
    )
    indices = builder.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    return builder.map(
        lambda i, c, a, b: where(i.equals(c), a, b),
        indices,
        classes,
        builder.reshape(on, ()),
        builder.reshape(off, ()),
    )


@builtin("REVERSE_SEQUENCE", inputs=2, types=dtypes.INDICES, typed_input=1)
@each_part
def reverse_sequence(builder: Builder, node: Node) -> Value:
    x, lengths = node.inputs
    time, batch = (checked_axis(node.option(name), x.rank) for name in ("seq_dim", "batch_dim"))
    require(
        time != batch and lengths.shape == (x.shape[batch],),
        f"{lengths.name!r} must hold one length per batch entry",
    )
    check_indices(builder, lengths, x.shape[time] + 1, lengths.name)
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    moved = builder.transpose(x, order)
    rows = builder.map(
        lambda n, t, start: start + where(t < n.astype("int32"), n.astype("int32") - 1 - t, t),
        builder.reshape(lengths, (-1, 1)),
        builder.constant(positions(x.shape[time])),
        builder.constant(positions(x.shape[batch])[:, None] * x.shape[time]),
    )
    picked = builder.gather(builder.reshape(moved, (rows.size, *moved.shape[2:])), rows)
    return builder.transpose(picked, np.argsort(order).tolist())


@builtin("BUCKETIZE", inputs=1, types=("float32", "float64", *dtypes.INDICES))
def bucketize(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    edges = builder.constant(
        node.option("boundaries", ()), "float64" if x.dtype == "float64" else "float32"
    )
    passed = builder.map(
        lambda e, edge: where(e.astype(edge.dtype) < edge, 0, 1),
        builder.reshape(x, (*x.shape, 1)),
        edges,
    )
    return builder.reduce("sum", passed, [-1], keep_dims=False)
