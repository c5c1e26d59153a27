"""SHAPE, and the operators that make or take shapes. Shapes are constants here."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    constant,
    integer,
    integers,
    require,
    require_rank,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import filled, insert_axis
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import broadcast_shape, from_sizes
from tvm_tflite_ext.model.check import check_shape


@builtin("SHAPE", inputs=1, relay=True)
def shape(builder: Builder, node: Node) -> Value:
    if node.options:
        dtype = dtypes.type_name(node.option("out_type"))
        demand = f"its options ask for {dtype}"
    else:
        dtype = node.output.type
        demand = f"its output tensor is {dtype}"
    message = f"it gives int32 or int64 only, but {demand}; add a CAST after it"
    require(dtype in dtypes.INDICES, message)
    return from_sizes(builder, node.input(0).file_shape, dtype)


@builtin("RANK", inputs=1, relay=True)
def rank(builder: Builder, node: Node) -> Value:
    return builder.constant(len(node.input(0).file_shape), "int32")


@builtin("RESHAPE", inputs=(1, 2), relay=True)
@each_part
def reshape(builder: Builder, node: Node) -> Value:
    x, sizes = node.input(0), node.optional(1)
    if sizes is not None and sizes.rank == 1 and sizes.dtype in dtypes.INDICES:
        wanted = integers(sizes)
    else:
        wanted = list(node.option("new_shape", ()))
        if wanted == [0] and x.size:  # How old converters wrote a scalar.
            wanted = []
    if not x.size and -1 in wanted:
        # Where both shapes have a zero, their other sizes decide the open one.
        known = math.prod(size for size in wanted if size > 0)
        open_size = math.prod(filter(None, x.shape)) // known if 0 in wanted else 0
        wanted[wanted.index(-1)] = open_size
    return builder.reshape(x, wanted)


@builtin("SQUEEZE", inputs=1, relay=True)
@each_part
def squeeze(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    axes = {checked_axis(axis, x.rank) for axis in node.option("squeeze_dims", ())} or ones
    require(axes <= ones, f"axes {sorted(axes)} of {list(x.shape)} must have size 1")
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@builtin("EXPAND_DIMS", inputs=2, relay=True)
@each_part
def expand_dims(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = checked_axis(integer(node.input(1)), x.rank + 1)
    return insert_axis(builder, x, axis)


@builtin("FILL", inputs=2, relay=True)
@each_part
def fill(builder: Builder, node: Node) -> Value:
    sizes, value = node.inputs
    require_rank(sizes, 1)
    message = f"{value.name!r} must be one number, but has shape {list(value.shape)}"
    require(value.size == 1, message)
    return builder.broadcast_to(builder.reshape(value, ()), tuple(integers(sizes)))


@builtin("ZEROS_LIKE", inputs=1, relay=True)
def zeros_like(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    return filled(builder, x.shape, 0, x.dtype)


@builtin("BROADCAST_TO", inputs=2, relay=True)
@each_part
def broadcast_to(builder: Builder, node: Node) -> Value:
    return builder.broadcast_to(node.input(0), tuple(integers(node.input(1))))


@builtin("BROADCAST_ARGS", inputs=2, types=dtypes.INDICES, relay=True)
def broadcast_args(builder: Builder, node: Node) -> Value:
    shapes = [tuple(integers(value)) for value in node.inputs]
    return builder.constant(broadcast_shape(builder, *shapes), node.input(0).dtype)


@builtin("RANGE", inputs=3, types=("float32", *dtypes.INDICES))
def range_(builder: Builder, node: Node) -> Value:
    start, limit, delta = (constant(value).reshape(()) for value in node.inputs)
    arrives = delta != 0 and (limit == start or (limit > start) == (delta > 0))
    require(arrives, f"{start} never reaches {limit} by {delta}")
    is_float = start.dtype.kind == "f"
    count = math.ceil(abs((limit - start) / delta)) if is_float else len(range(start, limit, delta))
    check_shape([count])
    steps = np.full(count, delta, start.dtype)
    steps[:1] = start
    # LiteRT adds step by step, rounding each time.
    return builder.constant(np.cumsum(steps, dtype=start.dtype))
