"""Image resizing, as reads through one table of positions per axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.quant.scales import round_half_away
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.formula import Element, multiply_add

_HALF = np.float32(0.5)
# int8 and int16 interpolate at positions with this many fraction bits.
_BITS = 10
_ONE = 1 << _BITS


class _Axis(NamedTuple):
    old: int
    new: int
    aligns_corners: bool
    is_centered: bool

    @property
    def spans(self) -> tuple[int, int]:
        """The old and the new length that are mapped onto each other."""
        if self.aligns_corners and self.new > 1:
            return self.old - 1, self.new - 1
        return self.old, self.new

    def scaled_positions(self) -> Array:
        """Each new position, or its centre, in old pixels."""
        old_span, new_span = self.spans
        points = positions(self.new).astype(np.float32)
        if self.is_centered:
            points += _HALF
        return points * (np.float32(old_span) / np.float32(new_span))


class _Neighbors(NamedTuple):
    """For each new position: the old ones around it, and its distance from the first."""

    before: Array
    after: Array
    distance: Array


class _Cell(NamedTuple):
    """The four pixels around a new one, and where it lies among them."""

    top_left: Element
    bottom_left: Element
    top_right: Element
    bottom_right: Element
    dy: Element
    dx: Element


def _axes(node: Node) -> list[_Axis]:
    """The height, then the width."""
    x, sizes = node.input(0), integers(node.input(1))
    require_rank(x, 4)
    fits = len(sizes) == 2 and min(*sizes, *x.shape[1:3]) > 0
    require(fits, f"it cannot resize {list(x.shape)} to {sizes}")
    mode = bool(node.option("align_corners")), bool(node.option("half_pixel_centers"))
    return [_Axis(old, new, *mode) for old, new in zip(x.shape[1:3], sizes, strict=True)]


@builtin("RESIZE_NEAREST_NEIGHBOR", inputs=2)
@each_part
def nearest_neighbor(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    rows, columns = map(_nearest, _axes(node))
    return builder.pick(x, positions(x.shape[0]), rows, columns)


def _nearest(axis: _Axis) -> Array:
    exact = axis.scaled_positions()
    whole = round_half_away(exact) if axis.aligns_corners else np.floor(exact)
    return whole.clip(0, axis.old - 1)


@builtin("RESIZE_BILINEAR", inputs=2, types=("float32", *dtypes.QUANTIZED))
def bilinear(builder: Builder, node: Node) -> Value:
    x, axes = node.input(0), _axes(node)
    if all(axis.old == axis.new for axis in axes):
        return x
    blend = _blend_for(x.dtype, builder.is_faithful)
    rows, columns = map(_fixed_neighbors if blend is _blend_fixed else _float_neighbors, axes)
    image_stride, row_stride, column_stride, _ = dense_strides(x.shape)
    reads = []
    for column in (columns.before, columns.after):
        for row in (rows.before, rows.after):
            corner = table_access([row * row_stride, column * column_stride])
            reads.append((x, Access((image_stride, *corner.strides, 1), corner.offset)))
    reads.append((builder.constant(rows.distance), Access((0, 1, 0, 0))))
    reads.append((builder.constant(columns.distance), Access((0, 0, 1, 0))))
    shape = (x.shape[0], axes[0].new, axes[1].new, x.shape[3])
    return builder.sample(lambda *elements: blend(_Cell(*elements)), shape, *reads)


def _float_neighbors(axis: _Axis) -> _Neighbors:
    exact = axis.scaled_positions()
    if axis.is_centered:
        exact -= _HALF
    before = np.floor(exact).clip(0, axis.old - 1)
    after = np.ceil(exact).clip(0, axis.old - 1)
    return _Neighbors(before.astype(np.int64), after.astype(np.int64), exact - before)


def _fixed_neighbors(axis: _Axis) -> _Neighbors:
    old_span, new_span = axis.spans
    step = (old_span * _ONE + new_span // 2) // new_span
    exact = positions(axis.new).astype(np.int64) * step
    if axis.is_centered:
        exact += step // 2 - _ONE // 2
    before = (exact >> _BITS).clip(0, axis.old - 1)
    after = ((exact + _ONE - 1) >> _BITS).clip(0, axis.old - 1)
    return _Neighbors(before, after, (exact - before * _ONE).astype(np.int32))


def _blend_for(dtype: str, is_faithful: bool) -> Callable[[_Cell], Element]:
    if dtype == "float32":
        return _blend_faithfully if is_faithful else _blend_quickly
    return _blend_uint8 if dtype == "uint8" else _blend_fixed


def _blend_quickly(cell: _Cell) -> Element:
    left = multiply_add(cell.bottom_left - cell.top_left, cell.dy, cell.top_left)
    right = multiply_add(cell.bottom_right - cell.top_right, cell.dy, cell.top_right)
    return multiply_add(right - left, cell.dx, left)


def _blend_faithfully(cell: _Cell) -> Element:
    dy, dx = cell.dy, cell.dx
    total = cell.top_left * (1 - dy) * (1 - dx) + cell.bottom_left * dy * (1 - dx)
    return total + cell.top_right * (1 - dy) * dx + cell.bottom_right * dy * dx


def _blend_uint8(cell: _Cell) -> Element:
    corners = [corner.astype("int32").astype("float32") for corner in cell[:4]]
    real = _blend_faithfully(_Cell._make([*corners, cell.dy, cell.dx]))
    return saturate((real + 0.5).astype("int32"), "uint8")


def _blend_fixed(narrow: _Cell) -> Element:
    dtype = narrow.top_left.dtype
    width = 32 if dtype == "int8" else 64
    cell = _Cell._make(element.astype(f"int{width}") for element in narrow)
    left = (cell.top_left << _BITS) + (cell.bottom_left - cell.top_left) * cell.dy
    right = (cell.top_right << _BITS) + (cell.bottom_right - cell.top_right) * cell.dy
    total = (left << _BITS) + (right - left) * cell.dx
    # Adding the sign, 0 or -1, takes halves away from zero.
    sign = total >> (width - 1)
    rounded = (total + sign + _ONE * _ONE // 2) >> (2 * _BITS)
    return saturate(rounded.astype("int32"), dtype)
