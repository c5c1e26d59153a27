"""Operators that read at positions taken from data. A position outside its tensor fails the run."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, fixed, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, checked_axis, require, require_rank, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import (
    along,
    count_up,
    insert_axis,
    move_from_front,
    move_to_front,
)
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.quant.reals import dequantized_rows
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import count_in, from_size, from_sizes, same_shape
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.ir.formula import Element, where

_INDEX_TYPES = ("int16", *dtypes.INDICES)


def _is_inside(index: Element, extent: Element) -> Element:
    return (index >= 0) & (index.astype("int64") < extent)


def check_indices(builder: Builder, indices: Value, extent: Size, name: str) -> None:
    message = f"an index in {name!r} is out of range: it must be from 0 to {extent - 1}"
    builder.check(builder.map(_is_inside, indices, from_size(builder, extent, "int64")), message)


def indexed_axes(indices: Value, shape: Shape) -> int:
    """How many coordinates an index has. That decides a rank, so it cannot vary."""
    fits = indices.rank and fixed(indices.shape[-1]) <= len(shape)
    require(fits, f"indices {list(indices.shape)} do not suit {list(shape)}")
    return fixed(indices.shape[-1])


def flat_indices(builder: Builder, indices: Value, shape: Shape) -> Value:
    """Turn coordinates along the last axis into int32 positions among the elements of `shape`."""
    message = f"an index in {indices.name!r} is out of range: it must be inside shape {list(shape)}"
    builder.check(builder.map(_is_inside, indices, from_sizes(builder, shape, "int64")), message)
    strides = from_sizes(builder, dense_strides(shape))
    terms = builder.map(lambda i, stride: i.astype("int32") * stride, indices, strides)
    return builder.reduce("sum", terms, [-1], keep_dims=False)


def _gather(builder: Builder, x: Value, indices: Value, axis: int) -> Value:
    """A table of embeddings stays as narrow as the file has it."""
    if x.quantized is None or axis:
        return builder.gather(x, indices, axis)
    rows = dequantized_rows(builder, x.quantized, builder.reshape(indices, (indices.size,)))
    return builder.reshape(rows, (*indices.shape, *x.shape[1:]))


@builtin("GATHER", inputs=2, types=_INDEX_TYPES, typed_input=1)
@each_part
def gather(builder: Builder, node: Node) -> Value:
    x, indices = node.inputs
    axis = checked_axis(node.option("axis"), x.rank)
    shared = node.option("batch_dims")
    if shared < 0:
        shared += indices.rank
    shapes = f"{list(x.shape)} and {list(indices.shape)}"
    message = f"batch_dims {shared} does not suit shapes {shapes}"
    require(0 <= shared <= min(axis, indices.rank), message)
    same_shape(builder, x.shape[:shared], indices.shape[:shared], message)
    extent = x.shape[axis]
    check_indices(builder, indices, extent, indices.name)
    if not shared:
        return _gather(builder, x, indices, axis)
    # With the axes up to `axis` merged, each batch entry's indices count from their own starts.
    batch, outer = product(x.shape[:shared]), product(x.shape[shared:axis])
    starts = builder.reshape(count_up(builder, batch * outer, extent), (batch, outer, 1))
    batched_indices = builder.reshape(indices, (batch, 1, product(indices.shape[shared:])))
    rows = builder.map(lambda i, start: i.astype("int32") + start, batched_indices, starts)
    merged = builder.reshape(x, (batch * outer * extent, product(x.shape[axis + 1 :])))
    picked = builder.gather(merged, rows)
    return builder.reshape(picked, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))


@builtin("GATHER_ND", inputs=2, types=_INDEX_TYPES, typed_input=1)
@each_part
def gather_nd(builder: Builder, node: Node) -> Value:
    x, indices = node.inputs
    axes = indexed_axes(indices, x.shape)
    indexed, rest = x.shape[:axes], x.shape[axes:]
    rows = builder.reshape(x, (product(indexed), *rest))
    return builder.gather(rows, flat_indices(builder, indices, indexed))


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
    rows = _gather(builder, table, indices, axis=0)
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
    indices = node.input(0)
    depth = count_in(builder, node.input(1), indices.size)
    require_same_type(node.input(2), node.input(3))
    on, off = (builder.reshape(value, ()) for value in node.inputs[2:])
    axis = checked_axis(node.option("axis"), indices.rank + 1)
    indices = insert_axis(builder, indices, axis)
    classes = along(builder, count_up(builder, depth), axis, indices.rank)

    def mark(index: Element, own_class: Element, if_on: Element, if_off: Element) -> Element:
        return where(index.equals(own_class.astype(index.dtype)), if_on, if_off)

    return builder.map(mark, indices, classes, on, off)


@builtin("REVERSE_SEQUENCE", inputs=2, types=dtypes.INDICES, typed_input=1)
@each_part
def reverse_sequence(builder: Builder, node: Node) -> Value:
    x, lengths = node.inputs
    time_axis = checked_axis(node.option("seq_dim"), x.rank)
    batch_axis = checked_axis(node.option("batch_dim"), x.rank)
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    message = f"{lengths.name!r} must hold one length per batch entry"
    require(time_axis != batch_axis, message)
    same_shape(builder, lengths.shape, (batch,), message)
    check_indices(builder, lengths, steps + 1, lengths.name)

    def source(length: Element, time: Element, start: Element) -> Element:
        length = length.astype("int32")
        return start + where(time < length, length - 1 - time, time)

    starts = along(builder, count_up(builder, batch, steps), 0, 2)
    rows = builder.map(source, along(builder, lengths, 0, 2), count_up(builder, steps), starts)
    moved = move_to_front(builder, x, (batch_axis, time_axis))
    picked = builder.gather(builder.reshape(moved, (rows.size, *moved.shape[2:])), rows)
    return move_from_front(builder, picked, (batch_axis, time_axis))


@builtin("BUCKETIZE", inputs=1, types=("float32", "float64", *dtypes.INDICES))
def bucketize(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    dtype = "float64" if x.dtype == "float64" else "float32"
    edges = builder.constant(node.option("boundaries", ()), dtype)
    column = insert_axis(builder, x, x.rank)
    passed = builder.map(lambda e, edge: where(e.astype(dtype) < edge, 0, 1), column, edges)
    return builder.reduce("sum", passed, [-1], keep_dims=False)
