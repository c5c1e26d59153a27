"""Image resizing, as reads through one table of positions per axis."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.quant.scales import round_half_away
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.formula import Element, multiply_add

_TYPES = ("float32", *dtypes.QUANTIZED)
_HALF = np.float32(0.5)
# int8 and int16 interpolate at positions with this many fraction bits.
_BITS = 10


def _sizes(node: Node) -> list[tuple[int, int]]:
    """The old and new size of the height, then of the width."""
    x, sizes = node.input(0), integers(node.input(1))
    require_rank(x, 4)
    require(
        len(sizes) == 2 and min(*sizes, *x.shape[1:3]) > 0,
        f"it cannot resize {list(x.shape)} to {sizes}",
    )
    return list(zip(x.shape[1:3], sizes, strict=True))


def _ratio(node: Node, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if node.option("align_corners") and new > 1 else (old, new)


@builtin("RESIZE_NEAREST_NEIGHBOR", inputs=2, types=_TYPES)
def nearest_neighbor(builder: Builder, node: Node) -> Value:
    def sources(old: int, new: int) -> Array:
        scale = np.divide(*_ratio(node, old, new), dtype=np.float32)
        exact = (
            positions(new).astype(np.float32) + np.float32(0.5 * node.option("half_pixel_centers"))
        ) * scale
        return (round_half_away(exact) if node.option("align_corners") else np.floor(exact)).clip(
            0, old - 1
        )

    x = node.input(0)
    return builder.pick(x, positions(x.shape[0]), *(sources(*sizes) for sizes in _sizes(node)))


def _neighbors(node: Node, old: int, new: int, fixed_point: bool) -> tuple[Array, Array, Array]:
    """For each new position: the old one before it, the one after, and its distance from the first."""
    numerator, denominator = _ratio(node, old, new)
    centered = node.option("half_pixel_centers")
    exact: Array
    if fixed_point:
        step = ((numerator << _BITS) + denominator // 2) // denominator
        exact = positions(new).astype(np.int64) * step + (
            step // 2 - (1 << _BITS - 1) if centered else 0
        )
        before, after = exact >> _BITS, -(-exact >> _BITS)
    else:
        scale, points = (
            np.float32(numerator) / np.float32(denominator),
            positions(new).astype(np.float32),
        )
        exact = (points + _HALF) * scale - _HALF if centered else points * scale
        before, after = np.floor(exact), np.ceil(exact)
    before, after = before.clip(0, old - 1), after.clip(0, old - 1)
    distance = (exact - (before << _BITS)).astype(np.int32) if fixed_point else exact - before
    return before.astype(np.int64), after.astype(np.int64), distance


def _blend_float(
    a: Element, b: Element, c: Element, d: Element, dy: Element, dx: Element
) -> Element:
    left, right = multiply_add(b - a, dy, a), multiply_add(d - c, dy, c)
    return multiply_add(right - left, dx, left)


def _blend_faithfully(
    a: Element, b: Element, c: Element, d: Element, dy: Element, dx: Element
) -> Element:
    return a * (1 - dy) * (1 - dx) + b * dy * (1 - dx) + c * (1 - dy) * dx + d * dy * dx


def _blend_uint8(
    a: Element, b: Element, c: Element, d: Element, dy: Element, dx: Element
) -> Element:
    a, b, c, d = (corner.astype("int32").astype("float32") for corner in (a, b, c, d))
    return saturate((_blend_faithfully(a, b, c, d, dy, dx) + 0.5).astype("int32"), "uint8")


def _blend_fixed(
    a: Element, b: Element, c: Element, d: Element, dy: Element, dx: Element
) -> Element:
    dtype, wide = a.dtype, "int32" if a.dtype == "int8" else "int64"
    a, b, c, d, dy, dx = (element.astype(wide) for element in (a, b, c, d, dy, dx))
    left, right = (a << _BITS) + (b - a) * dy, (c << _BITS) + (d - c) * dy
    total = (left << _BITS) + (right - left) * dx
    rounded = (total + (total >> (8 * dtypes.item_size(wide) - 1)) + (1 << (2 * _BITS - 1))) >> (
        2 * _BITS
    )
    return saturate(rounded.astype("int32"), dtype)


@builtin("RESIZE_BILINEAR", inputs=2, types=_TYPES)
def bilinear(builder: Builder, node: Node) -> Value:
    x, sizes = node.input(0), _sizes(node)
    if all(old == new for old, new in sizes):
        return x
    blend_float = _blend_faithfully if builder.is_faithful else _blend_float
    blend = {"float32": blend_float, "uint8": _blend_uint8}.get(x.dtype, _blend_fixed)
    (*rows, dy), (*columns, dx) = (
        _neighbors(node, old, new, blend is _blend_fixed) for old, new in sizes
    )
    strides = dense_strides(x.shape)
    corners = [
        table_access([row * strides[1], column * strides[2]]) for column in columns for row in rows
    ]
    return builder.sample(
        blend,
        (x.shape[0], dy.size, dx.size, x.shape[3]),
        *((x, Access((strides[0], *corner.strides, 1), corner.offset)) for corner in corners),
        (builder.constant(dy), Access((0, 1, 0, 0))),
        (builder.constant(dx), Access((0, 0, 1, 0))),
    )
