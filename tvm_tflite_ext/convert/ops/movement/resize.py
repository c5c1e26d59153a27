"""Image resizing, as reads through one table of positions per axis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import DeclinedError, Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.layers.images import to_layout
from tvm_tflite_ext.convert.quant.scales import round_half_away
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard.table import standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.formula import Element, multiply_add

_HALF = np.float32(0.5)
# int8 and int16 interpolate at positions with this many fraction bits.
_BITS = 10
_ONE = 1 << _BITS
# Relax's names for the ways to place pixels: whether corners are aligned, and pixels centered.
_MODES = {"asymmetric": (False, False), "align_corners": (True, False), "half_pixel": (False, True)}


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

    @property
    def mode(self) -> str | None:
        """Relax's name for how pixels are placed, if it has one."""
        if self.aligns_corners and self.new == 1:
            return None
        flags = self.aligns_corners, self.is_centered
        return next((name for name, meaning in _MODES.items() if meaning == flags), None)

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
    x, axes = node.input(0), _axes(node)
    if all(map(_only_repeats, axes)):
        return _by_relax(builder, x, axes, "nearest_neighbor", "asymmetric")
    return builder.pick(x, positions(x.shape[0]), *map(_nearest, axes))


def _only_repeats(axis: _Axis) -> bool:
    """Whether each pixel is repeated equally often. Otherwise, TVM rounds positions differently."""
    factor, rest = divmod(axis.new, axis.old)
    return not rest and np.array_equal(_nearest(axis), positions(axis.new) // factor)


def _nearest(axis: _Axis) -> Array:
    exact = axis.scaled_positions()
    whole = round_half_away(exact) if axis.aligns_corners else np.floor(exact)
    return whole.clip(0, axis.old - 1)


@builtin("RESIZE_BILINEAR", inputs=2, types=("float32", *dtypes.QUANTIZED))
def bilinear(builder: Builder, node: Node) -> Value:
    x, axes = node.input(0), _axes(node)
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
    size: Sequence[int],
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
    has_whole_factors = all(axis.new % axis.old == 0 for axis in axes)
    repeats = has_whole_factors and (mode, rounding_method) == ("asymmetric", "floor")
    if method == "nearest_neighbor" and repeats:
        kept = [positions(axis.new) // (axis.new // axis.old) for axis in axes]
        result = builder.pick(x, positions(x.shape[0]), *kept)
    elif method == "linear" and all(axis.mode for axis in axes):
        result = _interpolated(builder, x, axes)
    else:
        raise DeclinedError("LiteRT has no such resizing")
    return to_layout(builder, result, "NHWC", layout)


def _interpolated(builder: Builder, x: Value, axes: list[_Axis]) -> Value:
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
