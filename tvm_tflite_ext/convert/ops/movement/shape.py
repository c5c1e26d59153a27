"""SHAPE, and the operators that make or take shapes."""

from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import (
    Size,
    Varying,
    are_equal,
    capacity,
    exact_quotient,
    fixed,
    greatest,
    lowest,
    product,
)
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integer,
    require,
    require_rank,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import as_pairs, each_part
from tvm_tflite_ext.convert.ops.idioms import filled, insert_axis, retyped, vector_entry
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import any_of, is_one
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import (
    broadcast_shape,
    expect_at_most,
    from_size,
    from_sizes,
    new_size,
    same_size,
    shape_in,
)
from tvm_tflite_ext.ir.formula import Element, maximum, where

# In a shape to give a tensor: the size that follows from the others.
_OPEN = -1


@builtin("SHAPE", inputs=1)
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


@builtin("RANK", inputs=1)
def rank(builder: Builder, node: Node) -> Value:
    return builder.constant(len(node.input(0).file_shape), "int32")


@builtin("RESHAPE", inputs=(1, 2))
@as_pairs
def reshape(builder: Builder, node: Node) -> Value:
    x, given = node.input(0), node.optional(1)
    if given is None or given.rank != 1 or given.dtype not in dtypes.INDICES:
        wanted = list(node.option("new_shape", ()))
        if wanted == [0] and x.size:  # How old converters wrote a scalar.
            wanted = []
        return _reshaped(builder, x, wanted)
    return _reshaped_by(builder, x, given)


def _reshaped(builder: Builder, x: Value, wanted: list[Size]) -> Value:
    others = [size for size in wanted if size != _OPEN]
    may_both_be_empty = lowest(x.size) == lowest(product(others)) == 0
    if may_both_be_empty and _OPEN in wanted:
        wanted[wanted.index(_OPEN)] = _open_size(x.shape, others)
    return builder.reshape(x, wanted)


def _open_size(shape: Shape, others: Sequence[Size]) -> Size:
    """Where both shapes have a zero, their other sizes decide the open one."""
    exact = exact_quotient(product(shape), product(others))
    if exact is not None and 0 not in shape:
        return exact
    dividend, divisor = (product(greatest(size, 1) for size in each) for each in (shape, others))
    is_only_zero = any_of(product(others)) * (1 - any_of(product(shape)))
    return dividend // divisor * (1 - is_only_zero)


def _reshaped_by(builder: Builder, x: Value, given: Value) -> Value:
    """A size that is computed may be -1 too."""
    found = [None if _may_be_open(size) else size for size in known_sizes(given)]
    computed = [axis for axis, size in enumerate(found) if size is None]
    wanted = [1 if size is None else size for size in found]
    if not computed:
        return _reshaped(builder, x, wanted)

    message = f"the elements of shape {list(x.shape)} do not fit the shape in {given.name!r}"
    resolved = _without_open_size(builder, given, x.size)
    is_never_empty = lowest(x.size) > 0
    most = (
        x.size if is_never_empty else max(capacity(x.size), 1) if x.size else builder.max_elements
    )
    for axis in computed:
        number = vector_entry(builder, resolved, axis)
        others = product(wanted)
        if axis == computed[-1] and _OPEN not in wanted and (is_never_empty or lowest(others) > 0):
            # The other sizes decide this one, so a fixed tensor often stays fixed.
            wanted[axis] = x.size // others
            decided = from_size(builder, wanted[axis], "int64")
            builder.check(builder.map(Element.equals, number, decided), message)
        else:
            wanted[axis] = new_size(builder, number, int(is_never_empty), most, message)
            if is_never_empty:
                expect_at_most(builder, product(wanted[each] for each in computed), most, message)
    return _reshaped(builder, x, wanted)


def _may_be_open(size: Size | None) -> bool:
    return size is None or (isinstance(size, Varying) and lowest(size) < 0)


def _without_open_size(builder: Builder, given: Value, count: Size) -> Value:
    """The int64 sizes, with the one that gives `count` elements in place of -1."""

    def resolved(size: Element, elements: Element, others: Element) -> Element:
        return where(size.equals(_OPEN), elements / maximum(others, 1), size)

    wide = retyped(builder, given, "int64")
    others = builder.reduce("prod", builder.map(abs, wide), [0])
    return builder.map(resolved, wide, from_size(builder, count, "int64"), others)


@builtin("SQUEEZE", inputs=1)
@as_pairs
def squeeze(builder: Builder, node: Node) -> Value:
    """If no axes are given, a size that varies must not be 1, since a rank cannot vary."""
    x = node.input(0)
    axes = {checked_axis(axis, x.rank) for axis in node.option("squeeze_dims", ())}
    for axis in axes:
        message = f"axes {sorted(axes)} of {list(x.shape)} must have size 1"
        same_size(builder, x.shape[axis], 1, message)
    if not axes:
        axes = {axis for axis, size in enumerate(x.shape) if are_equal(size, 1)}
        for axis in sorted(set(range(x.rank)) - axes):
            cause = f"axis {axis} of {list(x.shape)} is 1, which would change the result's rank"
            builder.expect(is_one(x.shape[axis]), f"{cause}; name the axes to squeeze")
    return builder.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@builtin("EXPAND_DIMS", inputs=2)
@as_pairs
def expand_dims(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = checked_axis(integer(node.input(1)), x.rank + 1)
    return insert_axis(builder, x, axis)


@builtin("FILL", inputs=2)
@each_part
def fill(builder: Builder, node: Node) -> Value:
    sizes, value = node.inputs
    require_rank(sizes, 1)
    message = f"{value.name!r} must be one number, but has shape {list(value.shape)}"
    require(value.size == 1, message)
    return builder.broadcast_to(builder.reshape(value, ()), shape_in(builder, sizes))


@builtin("ZEROS_LIKE", inputs=1)
def zeros_like(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    return filled(builder, x.shape, 0, x.dtype)


@builtin("BROADCAST_TO", inputs=2)
@each_part
def broadcast_to(builder: Builder, node: Node) -> Value:
    return builder.broadcast_to(node.input(0), shape_in(builder, node.input(1)))


@builtin("BROADCAST_ARGS", inputs=2, types=dtypes.INDICES)
def broadcast_args(builder: Builder, node: Node) -> Value:
    dtype = node.input(0).dtype
    if all(None not in known_sizes(value) for value in node.inputs):
        shapes = [shape_in(builder, value) for value in node.inputs]
        return from_sizes(builder, broadcast_shape(builder, *shapes), dtype)
    require_same_type(*node.inputs)
    for value in node.inputs:
        require_rank(value, 1)
    rank = max(fixed(value.size) for value in node.inputs)
    a, b = (builder.pad(value, [rank - value.size], [0], 1) for value in node.inputs)
    fits = builder.map(lambda p, q: p.equals(q) | p.equals(1) | q.equals(1), a, b)
    builder.check(fits, "its shapes do not broadcast: sizes must be equal or 1")
    return builder.map(lambda p, q: where(p.equals(1), q, p), a, b)
