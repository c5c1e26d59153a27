"""Image resizing, by one vector of positions per axis.

For fixed sizes those are tables that the result is read through. Otherwise a run computes them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, are_fixed, exact_quotient, fixed, greatest
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import DeclinedError, Node, constant, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import clamped, count_up
from tvm_tflite_ext.convert.ops.layers.images import to_layout
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import any_of
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, from_size, shape_in
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.composite import round_to_int, saturate
from tvm_tflite_ext.ir.formula import Element, multiply_add

# int8 and int16 interpolate at positions with this many fraction bits.
_BITS = 10
_ONE = 1 << _BITS
# Relax's names for the ways to place pixels: whether corners are aligned, and pixels centered.
_MODES = {"asymmetric": (False, False), "align_corners": (True, False), "half_pixel": (False, True)}


class _Axis(NamedTuple):
    old: Size
    new: Size
    aligns_corners: bool
    is_centered: bool

    @property
    def is_fixed(self) -> bool:
        return are_fixed([self.old, self.new])

    @property
    def spans(self) -> tuple[Size, Size]:
        """The old and the new length that are mapped onto each other."""
        left_out = any_of(self.new - 1) if self.aligns_corners else 0
        return self.old - left_out, greatest(self.new - left_out, 1)

    @property
    def mode(self) -> str | None:
        """Relax's name for how pixels are placed, if it has one."""
        if not self.is_fixed or (self.aligns_corners and self.new == 1):
            return None
        flags = self.aligns_corners, self.is_centered
        return next((name for name, meaning in _MODES.items() if meaning == flags), None)

    def new_positions(self, builder: Builder) -> Value:
        if self.is_fixed:
            return builder.constant(positions(fixed(self.new)))
        return count_up(builder, self.new)

    def scaled_positions(self, builder: Builder) -> Value:
        """Each new position, or its centre, in old pixels."""

        def scaled(position: Element, old_span: Element, new_span: Element) -> Element:
            point = position.astype("float32")
            return (point + 0.5 if self.is_centered else point) * (old_span / new_span)

        spans = [from_size(builder, span, "float32") for span in self.spans]
        return builder.map(scaled, self.new_positions(builder), *spans)

    def inside(self, builder: Builder, whole: Callable[[Element], Element], exact: Value) -> Value:
        """The int32 old positions that `whole` rounds these to."""
        rounded = builder.map(lambda e: whole(e).astype("int32"), exact)
        return clamped(builder, rounded, self.old - 1)


class _Neighbors(NamedTuple):
    """The old positions around each new one, and its distance from the first of them."""

    before: Value
    after: Value
    distance: Value


class _Cell(NamedTuple):
    """The four pixels around a new one, and where it lies among them."""

    top_left: Element
    bottom_left: Element
    top_right: Element
    bottom_right: Element
    dy: Element
    dx: Element


def _axes(builder: Builder, node: Node) -> list[_Axis]:
    """The height, then the width."""
    x, given = node.inputs
    require_rank(x, 4)
    require(given.size == 2, f"{given.name!r} must hold a height and a width")
    sizes = shape_in(builder, given, x.shape[0] * x.shape[3])
    for size in (*sizes, *x.shape[1:3]):
        expect_at_most(builder, 1, size, f"it cannot resize {list(x.shape)} to {list(sizes)}")
    mode = bool(node.option("align_corners")), bool(node.option("half_pixel_centers"))
    return [_Axis(old, new, *mode) for old, new in zip(x.shape[1:3], sizes, strict=True)]


@builtin("RESIZE_NEAREST_NEIGHBOR", inputs=2)
@each_part
def nearest_neighbor(builder: Builder, node: Node) -> Value:
    x, axes = node.input(0), _axes(builder, node)
    if all(_only_repeats(builder, axis) for axis in axes):
        return _by_relax(builder, x, axes, "nearest_neighbor", "asymmetric")
    return _picked(builder, x, *(_nearest(builder, axis) for axis in axes))


def _only_repeats(builder: Builder, axis: _Axis) -> bool:
    """Whether each pixel is repeated equally often. Otherwise, TVM rounds positions differently."""
    factor = exact_quotient(axis.new, axis.old)
    if not isinstance(factor, int):
        return False
    if not axis.is_fixed:  # Floats are exact for a power of two.
        return factor.bit_count() == 1 and not axis.aligns_corners
    return np.array_equal(constant(_nearest(builder, axis)), positions(fixed(axis.new)) // factor)


def _nearest(builder: Builder, axis: _Axis) -> Value:
    whole = round_to_int if axis.aligns_corners else _floor
    return axis.inside(builder, whole, axis.scaled_positions(builder))


def _floor(x: Element) -> Element:
    return x.call("floor")


def _tabled(x: Value, rows: Value, columns: Value) -> Access | None:
    """How to read these rows and columns of images, unless only a run can tell."""
    image_stride, row_stride, column_stride, _ = dense_strides(x.shape)
    if rows.data is None or columns.data is None or not are_fixed(x.shape[1:]):
        return None
    row_offsets = rows.data.astype(np.int64) * fixed(row_stride)
    tables = table_access([row_offsets, columns.data.astype(np.int64) * fixed(column_stride)])
    return Access((image_stride, *tables.strides, 1), tables.offset)


def _picked(builder: Builder, x: Value, rows: Value, columns: Value) -> Value:
    access = _tabled(x, rows, columns)
    if access is None:
        return builder.gather(builder.gather(x, columns, 2), rows, 1)
    return builder.view(x, (x.shape[0], rows.size, columns.size, x.shape[3]), access)


def _repeated(builder: Builder, x: Value, factors: Sequence[int]) -> Value:
    (batch, height, width, depth), (down, across) = x.shape, factors
    if are_fixed(x.shape[1:]):
        rows = builder.constant(positions(fixed(height) * down) // down)
        columns = builder.constant(positions(fixed(width) * across) // across)
        return _picked(builder, x, rows, columns)
    _, row_stride, column_stride, _ = dense_strides(x.shape)
    access = Access((row_stride, 0, column_stride, 0, 1))
    copies = builder.view(x, (batch * height, down, width, across, depth), access)
    return builder.reshape(copies, (batch, height * down, width * across, depth))


@builtin("RESIZE_BILINEAR", inputs=2, types=("float32", *dtypes.QUANTIZED))
def bilinear(builder: Builder, node: Node) -> Value:
    x, axes = node.input(0), _axes(builder, node)
    if all(axis.old == axis.new for axis in axes):
        return x
    rows, columns = axes
    if rows.mode is not None and rows.mode == columns.mode:
        return _by_relax(builder, x, axes, "linear", rows.mode)
    return _interpolated(builder, x, axes)


def _by_relax(builder: Builder, x: Value, axes: list[_Axis], method: str, mode: str) -> Value:
    size = tuple(axis.new for axis in axes)
    placement = {"coordinate_transformation_mode": mode, "rounding_method": "floor"}
    return _standard_resize(builder, x, size, layout="NHWC", method=method, **placement)


@standard("image.resize2d")
def _standard_resize(
    builder: Builder,
    x: Value,
    size: Sequence[Size],
    *,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str,
    out_dtype: str | None = None,
    # These count only for methods and modes that LiteRT lacks.
    roi: object = None,
    cubic_alpha: float = 0,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0,
) -> Value:
    mode = coordinate_transformation_mode
    if mode not in _MODES:
        raise DeclinedError(f"LiteRT has no mode {mode}")
    x = to_layout(builder, x, layout, "NHWC")
    axes = [_Axis(old, new, *_MODES[mode]) for old, new in zip(x.shape[1:3], size, strict=True)]
    quotients = [exact_quotient(axis.new, axis.old) for axis in axes]
    factors = [factor for factor in quotients if isinstance(factor, int)]
    repeats = len(factors) == len(axes) and (mode, rounding_method) == ("asymmetric", "floor")
    if method == "nearest_neighbor" and repeats:
        result = _repeated(builder, x, factors)
    elif method == "linear" and all(axis.mode for axis in axes):
        result = _interpolated(builder, x, axes)
    else:
        raise DeclinedError("LiteRT has no such resizing")
    return to_layout(builder, result, "NHWC", layout)


def _interpolated(builder: Builder, x: Value, axes: list[_Axis]) -> Value:
    blend = _blend_for(x.dtype, builder.is_faithful)
    neighbors = _fixed_neighbors if blend is _blend_fixed else _float_neighbors
    rows, columns = (neighbors(builder, axis) for axis in axes)
    shape = (x.shape[0], axes[0].new, axes[1].new, x.shape[3])
    reads = []
    for column in (columns.before, columns.after):
        reads += _corners(builder, x, rows, column, shape)
    reads.append((rows.distance, Access((0, 1, 0, 0))))
    reads.append((columns.distance, Access((0, 0, 1, 0))))
    return builder.sample(lambda *elements: blend(_Cell(*elements)), shape, *reads)


def _corners(
    builder: Builder, x: Value, rows: _Neighbors, column: Value, shape: Shape
) -> list[tuple[Value, Access]]:
    """The upper and the lower neighbour in one column."""
    upper, lower = (_tabled(x, row, column) for row in (rows.before, rows.after))
    if upper is not None and lower is not None:
        return [(x, upper), (x, lower)]
    strip, in_order = builder.gather(x, column, 2), Access(dense_strides(shape))
    return [(builder.gather(strip, row, 1), in_order) for row in (rows.before, rows.after)]


def _float_neighbors(builder: Builder, axis: _Axis) -> _Neighbors:
    exact = axis.scaled_positions(builder)
    if axis.is_centered:
        exact = builder.map(lambda e: e - 0.5, exact)
    before = axis.inside(builder, _floor, exact)
    after = axis.inside(builder, lambda e: e.call("ceil"), exact)
    distance = builder.map(lambda e, first: e - first.astype("float32"), exact, before)
    return _Neighbors(before, after, distance)


def _fixed_neighbors(builder: Builder, axis: _Axis) -> _Neighbors:
    def scaled(position: Element, old_span: Element, new_span: Element) -> Element:
        step = (old_span * _ONE + (new_span >> 1)) / new_span
        point = position.astype("int64") * step
        return point + (step >> 1) - _ONE // 2 if axis.is_centered else point

    def beyond(point: Element, first: Element) -> Element:
        return (point - first.astype("int64") * _ONE).astype("int32")

    spans = [from_size(builder, span, "int64") for span in axis.spans]
    exact = builder.map(scaled, axis.new_positions(builder), *spans)
    before = axis.inside(builder, lambda e: e >> _BITS, exact)
    after = axis.inside(builder, lambda e: (e + _ONE - 1) >> _BITS, exact)
    return _Neighbors(before, after, builder.map(beyond, exact, before))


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
