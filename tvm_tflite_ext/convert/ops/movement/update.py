"""Writing into a part of a tensor, as into a KV cache. The plan does that in place if it can."""

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import count_up, insert_axis, vector_entry
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, from_size
from tvm_tflite_ext.ir.formula import Element, maximum, minimum


@builtin("DYNAMIC_UPDATE_SLICE", inputs=3)
@each_part
def dynamic_update_slice(builder: Builder, node: Node) -> Value:
    x, update, begin = node.inputs
    require_same_type(x, update)
    message = f"an update of shape {list(update.shape)} does not fit shape {list(x.shape)}"
    require(update.rank == x.rank == begin.size, message)
    for size, extent in zip(update.shape, x.shape, strict=True):
        expect_at_most(builder, size, extent, message)
    if not update.size:
        return x
    partial = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not partial:
        return update

    # What follows the last partial axis is written whole, as one row.
    row_axes = partial[-1] + 1
    rows = builder.constant(0, "int32")
    for axis in range(row_axes):
        size, extent = update.shape[axis], x.shape[axis]
        positions = count_up(builder, size)
        if axis in partial:
            start = vector_entry(builder, begin, axis)
            positions = _moved(builder, positions, start, extent - size)
        outer = insert_axis(builder, rows, axis)
        rows = builder.map(_row, outer, from_size(builder, extent), positions)
    return scatter_rows(builder, "set", x, row_axes, rows, update)


def _moved(builder: Builder, positions: Value, start: Value, most: Size) -> Value:
    """A start from which the update would leave the tensor is moved back in."""

    def moved(position: Element, first: Element, last: Element) -> Element:
        return position + minimum(maximum(first, 0), last).astype("int32")

    return builder.map(moved, positions, start, from_size(builder, most, start.dtype))


def _row(outer: Element, extent: Element, position: Element) -> Element:
    return outer * extent + position
