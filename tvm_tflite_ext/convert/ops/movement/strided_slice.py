"""STRIDED_SLICE: Python's slicing, with masks in place of its syntax."""

import functools
import operator
from dataclasses import dataclass

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, capacity, greatest, lowest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import count_up, retyped, vector_entry
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.ops.movement.slicing import slice_from
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span, any_of, count_steps, span_of, wrapped
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, from_size, new_size
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where

# The positions of the operands.
_BEGIN, _END, _STRIDES = 1, 2, 3


@dataclass(frozen=True)
class _Subscript:
    """One of the comma-separated parts of a subscript, with what it takes of an axis of `x`."""

    builder: Builder
    node: Node
    position: int

    def has(self, mask: str) -> bool:
        return bool(self.node.option(f"{mask}_mask") >> self.position & 1)

    @property
    def end_is_distance(self) -> bool:
        return bool(self.node.option("offset")) and not self.has("end")

    def known(self, operand: int) -> Size | None:
        """Give this axis's number in an operand, or None where it depends on data."""
        return known_sizes(self.node.input(operand))[self.position]

    def number(self, operand: int) -> Value:
        return vector_entry(self.builder, self.node.input(operand), self.position)

    def bound(self, operand: int, extent: Size, step: int) -> Size | None:
        """The begin or the end, as in a Python slice."""
        if self.has("begin" if operand == _BEGIN else "end"):
            return None
        known = self.known(operand)
        if known is not None:
            return known
        if step > 0:
            return self._within(operand, extent, 0)
        # Backward, the place before the first has no index but one that counts from the end.
        return self._within(operand, extent, 1) - 1 - extent

    def _within(self, operand: int, extent: Size, added: int) -> Size:
        """A computed index, counted from the start, plus `added`. It is from 0 to `extent`."""

        def inside(index: Element, size: Element) -> Element:
            index = _wrapped(index.astype("int64"), size)
            return minimum(maximum(index, -added), size - added) + added

        size = from_size(self.builder, extent, "int64")
        number = self.builder.map(inside, self.number(operand), size)
        return new_size(self.builder, number, 0, capacity(extent), "a bound leaves its axis")


def _wrapped(index: Element, extent: Element) -> Element:
    return where(index < 0, index + extent, index)


@builtin("STRIDED_SLICE", inputs=4)
@each_part
def strided_slice(builder: Builder, node: Node) -> Value:
    x, begin, end, strides = node.inputs
    for value in (begin, end, strides):
        message = f"{value.name!r} must hold integers, but is {value.type}"
        require(value.dtype in dtypes.INTEGERS, message)
    steps = known_sizes(strides)
    fits = begin.size == end.size == len(steps) and 0 not in steps
    require(fits, "begin, end and non-zero strides must match in length")
    subscripts = [_Subscript(builder, node, position) for position in range(len(steps))]
    sliced = sum(
        not subscript.has("ellipsis") and not subscript.has("new_axis") for subscript in subscripts
    )
    require(sliced <= x.rank, f"it slices {sliced} axes of shape {list(x.shape)}")
    spare = x.rank - sliced
    spans: list[Span] = []
    shape: list[Size] = []
    for subscript in subscripts:
        axis = len(spans)
        if subscript.has("ellipsis"):
            spans += [Span(0, size) for size in x.shape[axis : axis + spare]]
            shape += x.shape[axis : axis + spare]
            spare = 0
        elif subscript.has("new_axis"):
            shape.append(1)
        else:
            x, span = _prepared(builder, x, axis, subscript)
            spans.append(span)
            if not subscript.has("shrink_axis"):
                shape.append(span.length)
    return builder.reshape(builder.cut(x, *spans), (*shape, *x.shape[len(spans) :]))


def _prepared(builder: Builder, x: Value, axis: int, subscript: _Subscript) -> tuple[Value, Span]:
    """The span to keep of an axis. Some forms are gathered at once, and then keep all."""
    extent = x.shape[axis]
    begin = 0 if subscript.has("begin") else subscript.known(_BEGIN)
    step = 1 if subscript.has("shrink_axis") else subscript.known(_STRIDES)
    if not isinstance(step, int):
        x = _by_computed_step(builder, x, axis, subscript)
        return x, Span(0, x.shape[axis])

    if subscript.has("shrink_axis"):
        count: Size = 1
    elif subscript.end_is_distance:
        count = _count_by_distance(builder, subscript, extent, step)
    else:
        first, stop = (subscript.bound(operand, extent, step) for operand in (_BEGIN, _END))
        return x, span_of(slice(first, stop, step), extent)

    if begin is None:
        return _from_computed_start(builder, x, axis, subscript, count, step), Span(0, count)
    if subscript.has("shrink_axis"):
        span = Span(wrapped(begin, extent), 1)
        message = f"index {begin} leaves axis {axis} of {list(x.shape)}"
    else:
        start = span_of(slice(subscript.bound(_BEGIN, extent, step), None, step), extent).start
        span = Span(start, count, step)
        message = f"{count} elements from {start} leave axis {axis} of {list(x.shape)}"
    # LiteRT would leave the surplus of its output unwritten.
    for position in (span.start, span.last):
        builder.expect(-position * any_of(count), message)
        builder.expect((position + 1 - extent) * any_of(count), message)
    return x, span


def _count_by_distance(builder: Builder, subscript: _Subscript, extent: Size, step: int) -> Size:
    distance = subscript.known(_END)
    if distance is not None:
        return count_steps(distance, step)
    forward = builder.map(lambda e: maximum(e if step > 0 else -e, 0), subscript.number(_END))
    message = "its end is further from its begin than the axis is long"
    return ceil_div(new_size(builder, forward, 0, extent + abs(step), message), abs(step))


def _from_computed_start(
    builder: Builder, x: Value, axis: int, subscript: _Subscript, count: Size, step: int
) -> Value:
    begin, extent = subscript.node.input(_BEGIN), x.shape[axis]

    def resolved(index: Element, size: Element) -> Element:
        index = _wrapped(index, size)
        if subscript.has("shrink_axis"):
            return index
        return index.clamp(0, None) if step > 0 else minimum(index, size - 1)

    start = builder.map(resolved, subscript.number(_BEGIN), from_size(builder, extent, begin.dtype))
    if count:
        reach = greatest(count - 1, 0) * abs(step)
        message = f"{count} elements leave axis {axis} of {list(x.shape)}"
        expect_at_most(builder, reach + any_of(count), extent, message)
        first = start
        if step < 0:
            first = builder.map(operator.sub, start, from_size(builder, reach, begin.dtype))
        if lowest(count) == 0:
            first = builder.broadcast_to(first, (any_of(count),))
        check_indices(builder, first, extent - reach, begin.name)
    return slice_from(builder, x, axis, start, count, step)


def _by_computed_step(builder: Builder, x: Value, axis: int, subscript: _Subscript) -> Value:
    """The direction is not known either, so all is worked out in the run."""
    extent = x.shape[axis]
    begin, end, step = (
        retyped(builder, subscript.number(operand), "int64") for operand in (_BEGIN, _END, _STRIDES)
    )
    size = from_size(builder, extent, "int64")
    builder.check(builder.map(lambda e: ~e.equals(0), step), "a stride is zero")

    def position(index: Element, stride: Element, length: Element, mask: str) -> Element:
        low, high = where(stride > 0, 0, -1).astype("int64"), where(stride > 0, length, length - 1)
        if subscript.has(mask):
            return where(stride > 0, low, high) if mask == "begin" else where(stride > 0, high, low)
        return minimum(maximum(_wrapped(index, length), low), high)

    def steps_in(distance: Element, stride: Element) -> Element:
        pace = maximum(abs(stride), 1)
        return (maximum(where(stride > 0, distance, -distance), 0) + pace - 1) / pace

    start = builder.map(functools.partial(position, mask="begin"), begin, step, size)
    distance = end
    if not subscript.end_is_distance:
        stop = builder.map(functools.partial(position, mask="end"), end, step, size)
        distance = builder.map(operator.sub, stop, start)
    message = f"its slice leaves axis {axis} of {list(x.shape)}"
    count = new_size(builder, builder.map(steps_in, distance, step), 0, extent, message)
    turns = retyped(builder, count_up(builder, count), "int64")
    indices = builder.map(lambda i, first, stride: first + i * stride, turns, start, step)
    check_indices(builder, indices, extent, subscript.node.input(_END).name)
    return builder.gather(x, indices, axis)
