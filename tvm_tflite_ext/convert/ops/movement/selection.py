"""WHERE and UNIQUE, which give as many results as they find."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import capacity, greatest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import ALL_FLOATS, widened
from tvm_tflite_ext.convert.node import Node, require, require_rank
from tvm_tflite_ext.convert.ops.idioms import along, count_up, filled, retyped
from tvm_tflite_ext.convert.ops.movement.scatter import scatter_rows
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import from_sizes, new_size
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.ir.primitives import Compact, FirstEqual


def true_positions(builder: Builder, mask: Value) -> Value:
    """The int32 positions of the true ones among all elements, rising."""
    flat = builder.reshape(mask, (mask.size,))
    if flat.data is not None:
        return builder.constant(np.flatnonzero(flat.data), "int32")
    found = builder.reduce("sum", retyped(builder, flat, "int32"), [0])
    count = new_size(builder, found, 0, capacity(flat.size), "it found too many elements")
    return builder.emit(Compact(flat.size, count), [flat], (count,), "int32")


@builtin("WHERE", inputs=1, types=("bool", *dtypes.INTEGERS, *ALL_FLOATS))
def nonzero(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    if x.data is not None:
        return builder.constant(np.argwhere(x.data), "int64")
    require(x.rank, f"{x.name!r} must have at least one axis")
    mask = x if x.dtype == "bool" else builder.map(lambda e: ~widened(e).equals(0), x)
    column = along(builder, true_positions(builder, mask), 0, 2)
    if x.rank == 1:
        return retyped(builder, column, "int64")

    def coordinate(position: Element, stride: Element, extent: Element) -> Element:
        steps = position / stride
        return (steps - steps / extent * extent).astype("int64")

    extents = [greatest(size, 1) for size in x.shape]
    strides = from_sizes(builder, dense_strides(extents))
    return builder.map(coordinate, column, strides, from_sizes(builder, extents))


@builtin("UNIQUE", inputs=1, outputs=2, types=("float32", *dtypes.INTEGERS))
def unique(builder: Builder, node: Node) -> list[Value]:
    """Values keep the order in which they first appear. NaNs are told apart by their bits."""
    x, index_type = node.input(0), node.outputs[1].type
    require_rank(x, 1)
    require(index_type in dtypes.INDICES, f"its indices must be int32 or int64, not {index_type}")
    firsts = builder.emit(FirstEqual(x.size), [builder.map(_key, x)], x.shape, "int32")
    kept = true_positions(builder, builder.map(Element.equals, firsts, count_up(builder, x.size)))
    zeros = filled(builder, x.shape, 0, "int32")
    numbers = scatter_rows(builder, "set", zeros, 1, kept, count_up(builder, kept.size))
    return [builder.gather(x, kept), retyped(builder, builder.gather(numbers, firsts), index_type)]


def _key(x: Element) -> Element:
    """Both zeros are one number."""
    if x.dtype == "float32":
        x = where(x.equals(0), 0, x.view("int32"))
    return x.astype("int64")
