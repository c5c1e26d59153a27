"""Operators that cut a tensor, or write into a part of it."""

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integer,
    integers,
    require,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import along, count_up, take
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where


def vector_entry(builder: Builder, vector: Value, position: int) -> Value:
    return take(builder, builder.reshape(vector, (-1,)), 0, position)


def slice_from(
    builder: Builder, x: Value, axis: int, start: Value, count: int, step: int = 1
) -> Value:
    """`count` positions of an axis, from a start that is known only at run time."""
    offsets = count_up(builder, count, step)
    indices = builder.map(lambda first, i: first + i.astype(first.dtype), start, offsets)
    return builder.gather(x, indices, axis)


@builtin("SLICE", inputs=3)
@each_part
def slice_(builder: Builder, node: Node) -> Value:
    """The size may depend on data where two slices and a CONCATENATION replace a row, as in a
    Keras RNN.
    """
    x, begin, sizes = node.input(0), node.input(1), integers(node.input(2))
    require(begin.size == len(sizes) == x.rank, f"begin and size must each have {x.rank} entries")
    if begin.data is None and -1 not in sizes:
        return _slice_at_run_time(builder, x, begin, sizes)
    starts = integers(begin)
    slices = []
    for start, size, extent in zip(starts, sizes, x.shape, strict=True):
        stop = extent if size == -1 else start + size
        is_inside = 0 <= start <= stop <= extent
        require(is_inside, f"begin {starts} and size {sizes} leave shape {list(x.shape)}")
        slices.append(slice(start, stop))
    return builder.slice(x, *slices)


def _slice_at_run_time(builder: Builder, x: Value, begin: Value, sizes: list[int]) -> Value:
    shape = x.shape
    for axis, (size, extent) in enumerate(zip(sizes, shape, strict=True)):
        require(0 <= size <= extent, f"size {sizes} exceeds shape {list(shape)}")
        start = vector_entry(builder, begin, axis)
        check_indices(builder, start, extent - size + 1, begin.name)
        if size < extent:
            x = slice_from(builder, x, axis, start, size)
    return x


@builtin("SPLIT", inputs=2, outputs=(1, None))
@each_part
def split(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    axis = checked_axis(integer(node.input(0)), x.rank)
    size, rest = divmod(x.shape[axis], count)
    require(not rest, f"axis {axis} of {list(x.shape)} does not split into {count} equal parts")
    return builder.split(x, axis, [size] * count)


@builtin("SPLIT_V", inputs=3, outputs=(1, None))
@each_part
def split_v(builder: Builder, node: Node) -> list[Value]:
    x, given = node.input(0), integers(node.input(1))
    axis = checked_axis(integer(node.input(2)), x.rank)
    extent = x.shape[axis]
    rest = extent - sum(size for size in given if size != -1)
    sizes = [rest if size == -1 else size for size in given]
    fits = sum(sizes) == extent and min(sizes, default=0) >= 0
    require(fits, f"sizes {given} do not add up to {extent}")
    require(len(sizes) == len(node.outputs), f"it has {len(node.outputs)} outputs for {given}")
    return builder.split(x, axis, sizes)


@builtin("UNPACK", inputs=1, outputs=(1, None))
@each_part
def unpack(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(0), len(node.outputs)
    axis = checked_axis(node.option("axis"), x.rank)
    require(x.shape[axis] == count, f"axis {axis} of {list(x.shape)} does not give {count} parts")
    return [take(builder, x, axis, position) for position in range(count)]


@builtin("DYNAMIC_UPDATE_SLICE", inputs=3)
@each_part
def dynamic_update_slice(builder: Builder, node: Node) -> Value:
    x, update, begin = node.inputs
    require_same_type(x, update)
    sizes = list(zip(update.shape, x.shape, strict=False))
    fits = update.rank == x.rank == begin.size and all(size <= extent for size, extent in sizes)
    require(fits, f"an update of shape {list(update.shape)} does not fit shape {list(x.shape)}")
    if not update.size:
        return x
    inside = builder.constant(True)
    for axis, (size, extent) in enumerate(sizes):
        if size == extent:
            continue

        def within_update(position: Element, start: Element) -> Element:
            return position - start.clamp(0, extent - size).astype("int32")

        start = vector_entry(builder, begin, axis)
        offsets = builder.map(within_update, count_up(builder, extent), start)
        if size > 1:
            update = builder.gather(update, offsets, axis)
        offsets = along(builder, offsets, axis, x.rank)
        inside = builder.map(lambda so_far, i: so_far & (i >= 0) & (i < size), inside, offsets)
    return builder.map(where, inside, update, x)
