"""The StableHLO operators that LiteRT runs, where TVM's converters fall short.

Those take few forms, let an index leave its tensor, or treat NaN in another way.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import capacity, greatest, highest, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import in_float32
from tvm_tflite_ext.convert.node import DeclinedError, Node, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import (
    along,
    bools_as_bytes,
    clamped,
    count_up,
    filled,
    insert_axis,
    kind_for,
    move_from_front,
    move_to_front,
    retyped,
    take,
)
from tvm_tflite_ext.convert.ops.movement.padding import Margins, dilated_and_padded
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.ops.reductions.ranking import from_order_key, order_key
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, from_size, same_shape, same_size
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where

_TYPES = (*dtypes.FLOATS, *dtypes.INTEGERS, "bool")
_BODY_KINDS = {
    "ADD": "sum",
    "MUL": "prod",
    "MULTIPLY": "prod",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "AND": "min",
    "OR": "max",
}
# A sliding window: its sizes, its strides and its dilations.
_Window = Sequence[Sequence[int]]
# By the codes of ReduceWindowFunction, whose last two are ALL and ANY.
_WINDOW_KINDS = {1: "sum", 2: "prod", 3: "min", 4: "max", 5: "min", 6: "max"}
_COMBINE: dict[str, Callable[[Element, Element], Element]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": maximum,
    "min": minimum,
}


class _Slices(NamedTuple):
    """Slices of one shape from a tensor, and where they start along some of its axes."""

    shape: Shape
    batch: Shape
    starts: dict[int, Value]  # By axis, int64 [windows].


def _kind_of_body(node: Node, option: str) -> str:
    body = node.graphs[node.option(option)].operators
    names = [op.name.removeprefix("STABLEHLO_").removeprefix("LOGICAL_") for op in body]
    if not names:
        return "set"
    if len(names) > 1 or names[0] not in _BODY_KINDS:
        known, found = ", ".join(_BODY_KINDS), ", ".join(names)
        raise UnsupportedModelError(f"its body must be one of {known}, but is {found}")
    return _BODY_KINDS[names[0]]


def _windows(builder: Builder, node: Node, shape: Shape, axes: Sequence[int]) -> _Slices:
    indices, vector_axis = node.input(1), node.option("index_vector_dim")
    has_vectors = indices.dtype in dtypes.INDICES and 0 <= vector_axis <= indices.rank
    require(has_vectors, f"{indices.name!r} holds no index vectors")
    if vector_axis == indices.rank:
        indices = insert_axis(builder, indices, vector_axis)
    valid_axes = set(axes).intersection(range(len(shape)))
    message = f"indices of shape {list(indices.shape)} do not suit the axes {list(axes)}"
    require(len(axes) == len(valid_axes), message)
    same_size(builder, indices.shape[vector_axis], len(axes), message)
    wide = retyped(builder, indices, "int64")
    starts = {
        axis: builder.reshape(take(builder, wide, vector_axis, entry), (-1,))
        for entry, axis in enumerate(axes)
    }
    batch = indices.shape[:vector_axis] + indices.shape[vector_axis + 1 :]
    return _Slices(shape, batch, starts)


def _indexed_axes(x: Value, windows: _Slices) -> int:
    """How many axes come before the whole ones at the end, which move as rows."""
    partial = [axis for axis in range(x.rank) if windows.shape[axis] != x.shape[axis]]
    return 1 + max([0, *partial, *windows.starts])


def _rows(builder: Builder, x: Value, windows: _Slices) -> Value:
    """The row of `x` at each position of each window, or -1 where that lies outside."""
    count = _indexed_axes(x, windows)
    rank = 1 + count
    rows = filled(builder, (product(windows.batch), *[1] * count), 0, "int32")
    for axis, stride in enumerate(dense_strides(x.shape[:count])):

        def advanced(
            row: Element, start: Element, offset: Element, extent: Element, step: Element
        ) -> Element:
            near = start.clamp(-capacity(windows.shape[axis]), capacity(x.shape[axis]))
            place = near.astype("int32") + offset
            is_inside = (row >= 0) & (place >= 0) & (place < extent)
            return where(is_inside, row + place * step, -1)

        starts = windows.starts.get(axis, builder.constant(0, "int64"))
        offsets = along(builder, count_up(builder, windows.shape[axis]), 1 + axis, rank)
        geometry = from_size(builder, x.shape[axis]), from_size(builder, stride)
        rows = builder.map(advanced, rows, along(builder, starts, 0, rank), offsets, *geometry)
    return rows


def _batch_axes(rank: int, window_axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in window_axes]


@builtin("STABLEHLO_GATHER", inputs=2)
@each_part
def gather(builder: Builder, node: Node) -> Value:
    """A slice that would leave the tensor is moved inside it."""
    x, sizes = node.input(0), node.option("slice_sizes", ())
    message = f"slices of shape {list(sizes)} do not fit {list(x.shape)}"
    require(len(sizes) == x.rank and min(sizes, default=0) >= 0, message)
    for size, extent in zip(sizes, x.shape, strict=True):
        expect_at_most(builder, size, extent, message)
    windows = _windows(builder, node, sizes, node.option("start_index_map", ()))
    moved_inside = {
        axis: clamped(builder, starts, x.shape[axis] - sizes[axis])
        for axis, starts in windows.starts.items()
    }
    rows = _rows(builder, x, windows._replace(starts=moved_inside))
    row_count = product(x.shape[: _indexed_axes(x, windows)])
    picked = builder.gather(builder.reshape(x, (row_count, -1)), builder.reshape(rows, (-1,)))
    collapsed = node.option("collapsed_slice_dims", ())
    kept = [size for axis, size in enumerate(sizes) if axis not in collapsed]
    slices = builder.reshape(picked, (*windows.batch, *kept))
    batch_axes = _batch_axes(slices.rank, node.option("offset_dims", ()))
    require(len(batch_axes) == len(windows.batch), "its offset_dims do not suit its slices")
    return move_from_front(builder, slices, batch_axes)


@builtin("STABLEHLO_SCATTER", inputs=3, types=_TYPES)
def scatter(builder: Builder, node: Node) -> Value:
    """An update outside the tensor is dropped."""
    x, _, updates = node.inputs
    require_same_type(x, updates)
    misfit = f"updates of shape {list(updates.shape)} do not suit {list(x.shape)} and their indices"
    batch_axes = _batch_axes(updates.rank, node.option("update_window_dims", ()))
    updates = move_to_front(builder, updates, batch_axes)
    batch, shape = updates.shape[: len(batch_axes)], list(updates.shape[len(batch_axes) :])
    for axis in sorted(node.option("inserted_window_dims", ())):
        shape.insert(axis, 1)
    windows = _windows(builder, node, tuple(shape), node.option("scatter_dims_to_operand_dims", ()))
    require(len(shape) == x.rank, misfit)
    same_shape(builder, batch, windows.batch, misfit)
    kind = _kind_of_body(node, "update_computation_subgraph_index")
    rows = _rows(builder, x, windows)
    return scatter_rows(builder, kind, x, _indexed_axes(x, windows), rows, updates)


@builtin("REDUCE_WINDOW", inputs=5, types=_TYPES)
def reduce_window(builder: Builder, node: Node) -> Value:
    kind = _WINDOW_KINDS.get(node.option("reduce_function"))
    window = [integers(operand) for operand in node.inputs[2:]]
    return _reduce_windows(builder, kind, node.input(0), node.input(1), window)


@builtin("STABLEHLO_REDUCE_WINDOW", inputs=2, types=_TYPES)
def stablehlo_reduce_window(builder: Builder, node: Node) -> Value:
    x, initial = node.inputs
    ones = (1,) * x.rank
    widths = node.option("padding", (0, 0) * x.rank)
    margins = Margins(widths[0::2], widths[1::2])
    padded = dilated_and_padded(builder, x, node.option("base_dilations", ones), margins, initial)
    window = [
        node.option(f"window_{name}", ones) for name in ("dimensions", "strides", "dilations")
    ]
    kind = _kind_of_body(node, "body_subgraph_index")
    return _reduce_windows(builder, kind, padded, initial, window)


def _reduce_windows(
    builder: Builder, kind: str | None, x: Value, initial: Value, window: _Window
) -> Value:
    require_same_type(x, initial)
    if kind not in _COMBINE:
        raise DeclinedError("it names no reduction")
    fits = all(len(numbers) == x.rank and min(numbers, default=1) > 0 for numbers in window)
    needs = "a positive size, stride and dilation"
    require(fits, f"its window needs {needs} for each axis of {list(x.shape)}")
    initial = builder.reshape(initial, ())
    if x.dtype == "float32" and kind in ("max", "min"):
        return _float_extremes(builder, kind, x, initial, window)
    kind = kind_for(kind, x.dtype)
    totals = _totals(builder, kind, bools_as_bytes(builder, x), window)
    result = builder.map(_COMBINE[kind], bools_as_bytes(builder, initial), totals)
    return retyped(builder, result, x.dtype)


def _float_extremes(
    builder: Builder, kind: str, x: Value, initial: Value, window: _Window
) -> Value:
    """Reduce order keys, since a reduction of floats would make an infinity a finite number."""

    def finished(first: Element, best_key: Element) -> Element:
        best = from_order_key(_COMBINE[kind](order_key(first, kind), best_key))
        return where(first.equals(first), best, first)

    keys = builder.map(lambda e: order_key(e, kind), x)
    return builder.map(finished, initial, _totals(builder, kind, keys, window))


def _totals(builder: Builder, kind: str, x: Value, window: _Window) -> Value:
    """One axis at a time."""
    for axis, (taps, stride, dilation) in enumerate(zip(*window, strict=True)):
        outer, extent, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        reach = (taps - 1) * dilation + 1
        count = greatest((extent - reach) // stride + 1, 0)
        row = product(inner)
        window_stride = stride * row if highest(count) > 1 else 0
        tap_stride = dilation * row if taps > 1 else 0
        access = Access((extent * row, window_stride, tap_stride, 1))
        windows = builder.view(x, (product(outer), count, taps, row), access)
        x = builder.reshape(builder.reduce(kind, windows, [2]), (*outer, count, *inner))
    return x


@builtin("STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM", inputs=2, types=_TYPES)
def extremum(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    pick = maximum if node.name == "STABLEHLO_MAXIMUM" else minimum
    return builder.map(in_float32(pick), *node.inputs)


@builtin("STABLEHLO_SHIFT_LEFT", inputs=2, types=dtypes.INTEGERS)
def shift_left(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    bits = 8 * dtypes.item_size(node.input(0).dtype)

    def shifted(x: Element, amount: Element) -> Element:
        return where((amount >= 0) & (amount < bits), x << (amount & (bits - 1)), 0)

    return builder.map(shifted, *node.inputs)
