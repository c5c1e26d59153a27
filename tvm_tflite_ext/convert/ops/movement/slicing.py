"""Operators that cut a tensor."""

from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import Size, greatest, total
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import Node, checked_axis, integer, require
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import count_up, take, vector_entry
from tvm_tflite_ext.convert.ops.movement.indexing import check_indices
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span, wrapped
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import (
    divided,
    expect_at_most,
    from_size,
    new_size,
    same_size,
    sizes_in,
)
from tvm_tflite_ext.ir.formula import Element, where

# As a length: all that is left of the axis.
_REST = -1


def slice_from(
    builder: Builder, x: Value, axis: int, start: Value, count: Size, step: int = 1
) -> Value:
    """`count` positions of an axis, from a start that is known only at run time."""
    offsets = count_up(builder, count, step)
    indices = builder.map(lambda first, i: first + i.astype(first.dtype), start, offsets)
    return builder.gather(x, indices, axis)


@builtin("SLICE", inputs=3)
@each_part
def slice_(builder: Builder, node: Node) -> Value:
    x, begin, size = node.inputs
    require(begin.size == size.size == x.rank, f"begin and size must each have {x.rank} entries")
    are_integers = {begin.dtype, size.dtype} <= set(dtypes.INTEGERS)
    require(are_integers, f"{begin.name!r} and {size.name!r} must hold integers")
    starts, lengths = known_sizes(begin), known_sizes(size)
    message = f"begin {_listed(starts)} and size {_listed(lengths)} leave shape {list(x.shape)}"
    spans = []
    for axis, (start, length, extent) in enumerate(zip(starts, lengths, x.shape, strict=True)):
        if start is None and isinstance(length, int) and length != _REST:
            # The result's shape does not depend on the start, so that needs no symbol.
            require(length >= 0, message)
            expect_at_most(builder, length, extent, message)
            first = vector_entry(builder, begin, axis)
            check_indices(builder, first, extent - length + 1, begin.name)
            if length != extent:
                x = slice_from(builder, x, axis, first, length)
            spans.append(Span(0, length))
            continue
        if start is None:
            start = new_size(builder, vector_entry(builder, begin, axis), 0, extent, message)
        expect_at_most(builder, 0, start, message)
        expect_at_most(builder, start, extent, message)
        if length is None:
            number = _with_rest(builder, vector_entry(builder, size, axis), extent - start)
            length = new_size(builder, number, 0, extent - start, message)
        else:
            expect_at_most(builder, _REST, length, message)
            length = greatest(wrapped(length, extent - start + 1), 0)
            expect_at_most(builder, start + length, extent, message)
        spans.append(Span(start, length))
    return builder.cut(x, *spans)


def _listed(entries: Sequence[Size | None]) -> str:
    """A question mark stands for what depends on data."""
    return f"[{', '.join('?' if entry is None else str(entry) for entry in entries)}]"


def _with_rest(builder: Builder, length: Value, rest: Size) -> Value:
    rest_value = from_size(builder, rest, length.dtype)
    return builder.map(lambda e, all_left: where(e.equals(_REST), all_left, e), length, rest_value)


@builtin("SPLIT", inputs=2, outputs=(1, None))
@each_part
def split(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    axis = checked_axis(integer(node.input(0)), x.rank)
    message = f"axis {axis} of {list(x.shape)} does not split into {count} equal parts"
    return builder.split(x, axis, [divided(builder, x.shape[axis], count, message)] * count)


@builtin("SPLIT_V", inputs=3, outputs=(1, None), types=dtypes.INDICES, typed_input=1)
@each_part
def split_v(builder: Builder, node: Node) -> list[Value]:
    x, given = node.input(0), node.input(1)
    axis = checked_axis(integer(node.input(2)), x.rank)
    extent, found = x.shape[axis], known_sizes(given)
    message = f"sizes {_listed(found)} do not add up to {extent}"
    lengths = [length for length in found if length is not None]
    if len(lengths) == len(found):
        rest = extent - total(length for length in lengths if length != _REST)
        lengths = [rest if length == _REST else length for length in lengths]
    else:
        lengths = sizes_in(builder, _with_computed_rest(builder, given, extent), message, 0, extent)
    for length in lengths:
        expect_at_most(builder, 0, length, message)
    same_size(builder, total(lengths), extent, message)
    count = len(node.outputs)
    require(len(lengths) == count, f"it has {count} outputs for {_listed(found)}")
    return builder.split(x, axis, lengths)


def _with_computed_rest(builder: Builder, lengths: Value, extent: Size) -> Value:
    def resolved(length: Element, whole: Element, summed: Element) -> Element:
        return where(length.equals(_REST), whole - (summed - _REST), length)

    flat = builder.reshape(lengths, (-1,))
    whole = from_size(builder, extent, flat.dtype)
    return builder.map(resolved, flat, whole, builder.reduce("sum", flat, [0]))


@builtin("UNPACK", inputs=1, outputs=(1, None))
@each_part
def unpack(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(0), len(node.outputs)
    axis = checked_axis(node.option("axis"), x.rank)
    message = f"axis {axis} of {list(x.shape)} does not give {count} parts"
    same_size(builder, x.shape[axis], count, message)
    return [take(builder, x, axis, position) for position in range(count)]
