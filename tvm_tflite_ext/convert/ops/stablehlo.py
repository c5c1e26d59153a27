"""The StableHLO operators that LiteRT runs, where TVM's converters take few forms or let an index leave its tensor."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import (
    DeclinedError,
    Node,
    constant,
    integers,
    require,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.layers.volume import dilated
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where

_TYPES = ("float32", "float64", *dtypes.INTEGERS, "bool")
_KINDS = {
    "ADD": "sum",
    "MUL": "prod",
    "MULTIPLY": "prod",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "AND": "min",
    "OR": "max",
}
# By the codes of ReduceWindowFunction.
_WINDOW_KINDS = dict(enumerate(("sum", "prod", "min", "max", "min", "max"), 1))
_COMBINE = {"sum": Element.__add__, "prod": Element.__mul__, "max": maximum, "min": minimum}


def _kind_of_body(node: Node, option: str) -> str:
    names = [
        op.name.removeprefix("STABLEHLO_").removeprefix("LOGICAL_")
        for op in node.graphs[node.option(option)].operators
    ]
    if len(names) > 1 or not set(names) <= set(_KINDS):
        raise UnsupportedModelError(
            f"its body must be one of {', '.join(_KINDS)}, but is {', '.join(names)}"
        )
    return _KINDS[names[0]] if names else "set"


def _numeric(builder: Builder, x: Value) -> Value:
    return builder.map(lambda e: e.astype("uint8"), x) if x.dtype == "bool" else x


def _index_vectors(
    builder: Builder, node: Node, indices: Value, axes: Sequence[int], rank: int
) -> tuple[Shape, Value]:
    """The shape of the batch, and the indices as int64 [batch, one for each of `axes`]."""
    axis = node.option("index_vector_dim")
    require(
        indices.dtype in dtypes.INDICES and 0 <= axis <= indices.rank,
        f"{indices.name!r} holds no index vectors",
    )
    indices = builder.reshape(indices, (*indices.shape, 1)) if axis == indices.rank else indices
    fits = indices.shape[axis] == len(axes) == len({*axes} & {*range(rank)})
    require(fits, f"indices of shape {list(indices.shape)} do not suit the axes {list(axes)}")
    moved = builder.transpose(
        indices, [*(other for other in range(indices.rank) if other != axis), axis]
    )
    return moved.shape[:-1], builder.map(
        lambda i: i.astype("int64"), builder.reshape(moved, (-1, len(axes)))
    )


def _window_last(rank: int, window_axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in window_axes), *window_axes]


def _coordinates(shape: Shape) -> Array:
    """[elements, axes]"""
    return np.stack(np.unravel_index(positions(math.prod(shape)), shape), 1)


def _indexed_axes(x: Value, window: Sequence[int], axes: Sequence[int]) -> int:
    """How many axes come before the whole ones at the end, which move as rows."""
    return 1 + max(
        (axis for axis in range(x.rank) if axis in axes or window[axis] != x.shape[axis]), default=0
    )


@builtin("STABLEHLO_GATHER", inputs=2, types=_TYPES)
def gather(builder: Builder, node: Node) -> Value:
    """A slice that would leave the tensor is moved inside it."""
    x, sizes, axes = (
        node.input(0),
        node.option("slice_sizes", ()),
        list(node.option("start_index_map", ())),
    )
    fits = len(sizes) == x.rank and all(
        0 <= size <= n for size, n in zip(sizes, x.shape, strict=True)
    )
    require(fits, f"slices of shape {list(sizes)} do not fit {list(x.shape)}")
    batch, starts = _index_vectors(builder, node, node.input(1), axes, x.rank)
    count = _indexed_axes(x, sizes, axes)
    strides = np.array(dense_strides(x.shape[:count]))
    terms = builder.map(
        lambda i, last, stride: minimum(maximum(i, 0), last) * stride,
        starts,
        builder.constant(np.subtract(x.shape, sizes)[axes], "int64"),
        builder.constant(strides[axes], "int64"),
    )
    offsets = builder.constant(_coordinates(sizes[:count]) @ strides, "int64")
    rows = builder.map(Element.__add__, builder.reduce("sum", terms, [1]), offsets)
    picked = builder.gather(builder.reshape(x, (math.prod(x.shape[:count]), -1)), rows)
    kept = [
        size
        for axis, size in enumerate(sizes)
        if axis not in node.option("collapsed_slice_dims", ())
    ]
    order = _window_last(len(batch) + len(kept), node.option("offset_dims", ()))
    return builder.transpose(builder.reshape(picked, (*batch, *kept)), np.argsort(order).tolist())


@builtin("STABLEHLO_SCATTER", inputs=3, types=_TYPES)
def scatter(builder: Builder, node: Node) -> Value:
    """An update outside the tensor is dropped."""
    x, indices, updates = node.inputs
    require_same_type(x, updates)
    axes, inserted = (
        list(node.option(name, ()))
        for name in ("scatter_dims_to_operand_dims", "inserted_window_dims")
    )
    batch, starts = _index_vectors(builder, node, indices, axes, x.rank)
    updates = builder.transpose(
        updates, _window_last(updates.rank, node.option("update_window_dims", ()))
    )
    fits = (
        updates.shape[: len(batch)] == batch and updates.rank - len(batch) + len(inserted) == x.rank
    )
    require(
        fits,
        f"updates of shape {list(updates.shape)} do not suit {list(x.shape)} and their indices",
    )
    sizes = iter(updates.shape[len(batch) :])
    window = tuple(1 if axis in inserted else next(sizes) for axis in range(x.rank))
    count = _indexed_axes(x, window, axes)
    starts = builder.pick(
        builder.pad(starts, (0, 0), (0, 1)),
        positions(starts.shape[0]),
        np.array([axes.index(axis) if axis in axes else len(axes) for axis in range(count)]),
    )

    def term(start: Element, offset: Element, size: Element, stride: Element) -> Element:
        """So far below zero, where it is outside, that the other axes cannot make up for it."""
        place = start.clamp(-x.size, x.size) + offset
        return where((place >= 0) & (place < size), place * stride, -x.size)

    tables = _coordinates(window[:count]), x.shape[:count], dense_strides(x.shape[:count])
    terms = builder.map(
        term,
        builder.reshape(starts, (-1, 1, count)),
        *(builder.constant(t, "int64") for t in tables),
    )
    rows = builder.map(
        lambda row: maximum(row, -1).astype("int32"), builder.reduce("sum", terms, [2])
    )
    kind = _kind_of_body(node, "update_computation_subgraph_index")
    result = scatter_rows(
        builder, kind, _numeric(builder, x), count, rows, _numeric(builder, updates)
    )
    return builder.map(lambda e: e.astype(x.dtype), result)


def _padded(builder: Builder, node: Node, x: Value, fill: Value) -> Value:
    factors, widths = (
        node.option("base_dilations", (1,) * x.rank),
        node.option("padding", (0, 0) * x.rank),
    )
    fits = (len(factors), len(widths)) == (x.rank, 2 * x.rank) and min(factors, default=1) > 0
    require(fits, f"its base dilations and padding do not suit {list(x.shape)}")
    if not any(widths) and set(factors) <= {1}:
        return x
    value, before, after = constant(fill).item(), np.array(widths[::2]), np.array(widths[1::2])
    x = builder.pad(
        dilated(builder, x, factors, value), before.clip(0).tolist(), after.clip(0).tolist(), value
    )
    return builder.slice(
        x, *(slice(max(-a, 0), b if b < 0 else None) for a, b in zip(before, after, strict=True))
    )


@builtin("STABLEHLO_REDUCE_WINDOW", "REDUCE_WINDOW", inputs=(2, 5), types=_TYPES)
def reduce_window(builder: Builder, node: Node) -> Value:
    require_same_type(node.input(0), node.input(1))
    x, initial = (
        _numeric(builder, node.input(0)),
        _numeric(builder, builder.reshape(node.input(1), ())),
    )
    if node.name == "REDUCE_WINDOW":
        kind, window = (
            _WINDOW_KINDS.get(node.option("reduce_function")),
            [integers(node.input(i)) for i in (2, 3, 4)],
        )
    else:
        x, kind = _padded(builder, node, x, initial), _kind_of_body(node, "body_subgraph_index")
        window = [
            node.option(f"window_{name}", (1,) * x.rank)
            for name in ("dimensions", "strides", "dilations")
        ]
    if kind not in _COMBINE:
        raise DeclinedError("it names no reduction")
    fits = all(len(sizes) == x.rank and min(sizes, default=1) > 0 for sizes in window)
    require(
        fits,
        f"its window needs a positive size, stride and dilation for each axis of {list(x.shape)}",
    )
    for axis, (taps, stride, dilation) in enumerate(zip(*window, strict=True)):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        count, step = max((size - (taps - 1) * dilation - 1) // stride + 1, 0), math.prod(inner)
        access = Access((size * step, stride * step * (count > 1), dilation * step * (taps > 1), 1))
        windows = builder.view(x, (math.prod(outer), count, taps, step), access)
        x = builder.reshape(builder.reduce(kind, windows, [2]), (*outer, count, *inner))
    return builder.map(
        lambda first, e: _COMBINE[kind](first, e).astype(node.input(0).dtype), initial, x
    )


@builtin("STABLEHLO_SHIFT_LEFT", inputs=2, types=dtypes.INTEGERS)
def shift_left(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    bits = 8 * dtypes.item_size(node.input(0).dtype)
    return builder.map(
        lambda x, n: where((n >= 0) & (n < bits), x << (n & bits - 1), 0), *node.inputs
    )
