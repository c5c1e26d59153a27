"""Operators that cut a tensor, or write into a part of it."""

from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import (
    DeclinedError,
    Node,
    checked_axis,
    integer,
    integers,
    require,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import where


def _entry(builder: Builder, vector: Value, position: int) -> Value:
    return builder.reshape(builder.slice(vector, slice(position, position + 1)), ())


@builtin("SLICE", inputs=3)
@each_part
def slice_(builder: Builder, node: Node) -> Value:
    """The size may depend on data where two slices and a CONCATENATION replace a row, as in a Keras RNN."""
    x, begin, sizes = node.input(0), node.input(1), integers(node.input(2))
    require(begin.size == len(sizes) == x.rank, f"begin and size must each have {x.rank} entries")
    if begin.data is None and -1 not in sizes:
        for axis, size in enumerate(sizes):
            require(0 <= size <= x.shape[axis], f"size {sizes} exceeds shape {list(x.shape)}")
            start = _entry(builder, begin, axis)
            check_indices(builder, start, x.shape[axis] - size + 1, begin.name)
            if size < x.shape[axis]:
                x = builder.gather(
                    x,
                    builder.map(
                        lambda s, i: s + i, start, builder.constant(positions(size), start.dtype)
                    ),
                    axis,
                )
        return x
    starts = integers(begin)
    stops = [
        n if size == -1 else start + size
        for start, size, n in zip(starts, sizes, x.shape, strict=True)
    ]
    inside = all(
        0 <= start <= stop <= n for start, stop, n in zip(starts, stops, x.shape, strict=True)
    )
    require(inside, f"begin {starts} and size {sizes} leave shape {list(x.shape)}")
    return builder.slice(x, *map(slice, starts, stops))


@builtin("STRIDED_SLICE", inputs=4)
@each_part
def strided_slice(builder: Builder, node: Node) -> Value:
    x, begin, end, steps = *node.inputs[:3], integers(node.input(3))
    require(
        begin.size == end.size == len(steps) and all(steps),
        "begin, end and non-zero strides must match in length",
    )

    def flagged(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}_mask") >> entry & 1)

    def bound(vector: Value, mask: str, entry: int) -> int | None:
        if flagged(mask, entry):
            return None
        return integers(vector)[entry] + (
            integers(begin)[entry] if mask == "end" and node.option("offset") else 0
        )

    consuming = [
        i for i in range(len(steps)) if not flagged("ellipsis", i) and not flagged("new_axis", i)
    ]
    require(len(consuming) <= x.rank, f"it slices {len(consuming)} axes of shape {list(x.shape)}")
    slices: list[slice] = []
    shape: list[int] = []
    spare = x.rank - len(consuming)
    for entry, step in enumerate(steps):
        axis = len(slices)
        if flagged("ellipsis", entry):
            slices += [slice(None)] * spare
            shape += x.shape[axis : axis + spare]
            spare = 0
        elif flagged("new_axis", entry):
            shape.append(1)
        elif not flagged("shrink_axis", entry):
            slices.append(slice(bound(begin, "begin", entry), bound(end, "end", entry), step))
            shape.append(len(range(x.shape[axis])[slices[-1]]))
        elif begin.data is None and not flagged("begin", entry):
            index = builder.map(
                lambda i: where(i < 0, i + x.shape[axis], i),
                builder.slice(begin, slice(entry, entry + 1)),
            )
            check_indices(builder, index, x.shape[axis], begin.name)
            x = builder.gather(x, index, axis)
            slices.append(slice(None))
        else:
            start = bound(begin, "begin", entry) or 0
            require(
                -x.shape[axis] <= start < x.shape[axis],
                f"index {start} leaves axis {axis} of {list(x.shape)}",
            )
            slices.append(slice(start, start + 1 or None))
    return builder.reshape(builder.slice(x, *slices), (*shape, *x.shape[len(slices) :]))


@builtin("SPLIT", inputs=2, outputs=(1, None))
@each_part
def split(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    axis = checked_axis(integer(node.input(0)), x.rank)
    require(
        x.shape[axis] % count == 0,
        f"axis {axis} of {list(x.shape)} does not split into {count} equal parts",
    )
    return builder.split(x, axis, [x.shape[axis] // count] * count)


@builtin("SPLIT_V", inputs=3, outputs=(1, None))
@each_part
def split_v(builder: Builder, node: Node) -> list[Value]:
    x, given = node.input(0), integers(node.input(1))
    axis = checked_axis(integer(node.input(2)), x.rank)
    sizes = [x.shape[axis] - sum(given) - 1 if size == -1 else size for size in given]
    require(
        sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0,
        f"sizes {given} do not add up to {x.shape[axis]}",
    )
    return builder.split(x, axis, sizes)


@builtin("UNPACK", inputs=1, outputs=(1, None))
@each_part
def unpack(builder: Builder, node: Node) -> list[Value]:
    x = node.input(0)
    axis = checked_axis(node.option("axis"), x.rank)
    require(
        x.shape[axis] == len(node.outputs),
        f"axis {axis} of {list(x.shape)} does not give {len(node.outputs)} parts",
    )
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [builder.reshape(part, shape) for part in builder.split(x, axis, [1] * x.shape[axis])]


@builtin("DYNAMIC_UPDATE_SLICE", inputs=3)
def dynamic_update_slice(builder: Builder, node: Node) -> Value:
    x, update, begin = node.inputs
    require_same_type(x, update)
    fits = update.rank == x.rank == begin.size and all(
        m <= n for m, n in zip(update.shape, x.shape, strict=True)
    )
    require(fits, f"an update of shape {list(update.shape)} does not fit shape {list(x.shape)}")
    if x.is_complex:
        raise DeclinedError("complex tensors are not supported")
    if not update.size:
        return x
    inside = builder.constant(True)
    for axis, (size, extent) in enumerate(zip(update.shape, x.shape, strict=True)):
        if size < extent:
            offsets = builder.map(
                lambda i, start: i - start.clamp(0, extent - size).astype("int32"),
                builder.constant(positions(extent)),
                _entry(builder, begin, axis),
            )
            update = builder.gather(update, offsets, axis) if size > 1 else update
            column = builder.reshape(offsets, (extent, *[1] * (x.rank - 1 - axis)))
            inside = builder.map(lambda so_far, i: so_far & (i >= 0) & (i < size), inside, column)
    return builder.map(where, inside, update, x)
