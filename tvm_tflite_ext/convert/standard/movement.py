"""Standard operators that only move elements. The builder's methods of like names call them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.convert.node import DeclinedError, checked_axis, require
from tvm_tflite_ext.convert.shapes import broadcast_shape
from tvm_tflite_ext.convert.standard.table import ANY_NUMBER, standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, broadcast_access, dense_strides
from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Pad
from tvm_tflite_ext.model.check import check_shape

if TYPE_CHECKING:
    from tvm_tflite_ext.convert.builder import Builder

# Relax holds a padding value as a float64, which must not lose any of its bits.
_PADDED_TYPES = ("float32", "float64", *dtypes.QUANTIZED, "int32")


@standard("reshape", ANY_NUMBER, rounds=False)
def reshape(builder: Builder, x: Value, shape: Shape) -> Value:
    return builder.reshape(x, shape)


@standard("squeeze", ANY_NUMBER, rounds=False)
def squeeze(builder: Builder, x: Value, *, axis: Sequence[int] | None) -> Value:
    candidates = range(x.rank) if axis is None else [each % x.rank for each in axis]
    dropped = {each for each in candidates if x.shape[each] == 1}
    return builder.reshape(x, [size for each, size in enumerate(x.shape) if each not in dropped])


@standard("expand_dims", ANY_NUMBER, rounds=False)
def expand_dims(builder: Builder, x: Value, *, axis: Sequence[int]) -> Value:
    shape, rank = list(x.shape), x.rank + len(axis)
    for position in sorted(each % rank for each in axis):
        shape.insert(position, 1)
    return builder.reshape(x, shape)


@standard("broadcast_to", ANY_NUMBER, rounds=False)
def broadcast_to(builder: Builder, x: Value, shape: Shape) -> Value:
    check_shape(shape)
    fits = broadcast_shape(x.shape, shape) == shape
    require(fits, f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    return builder.view(x, shape, broadcast_access(x.shape, shape))


@standard("permute_dims", ANY_NUMBER, rounds=False)
def permute_dims(builder: Builder, x: Value, *, axes: Sequence[int] | None) -> Value:
    in_order = list(range(x.rank))
    order = in_order[::-1] if axes is None else [checked_axis(axis, x.rank) for axis in axes]
    require(sorted(order) == in_order, f"{order} is no permutation of {x.rank} axes")
    if x.data is not None:
        return builder.constant(x.data.transpose(order))  # A view, so weights are not copied.
    strides = dense_strides(x.shape)
    shape = tuple(x.shape[axis] for axis in order)
    return builder.view(x, shape, Access(tuple(strides[axis] for axis in order)))


@standard("strided_slice", ANY_NUMBER, rounds=False)
def strided_slice(
    builder: Builder,
    x: Value,
    axes: Sequence[int],
    starts: Sequence[int],
    stops: Sequence[int],
    steps: Sequence[int] | None = None,
    *,
    assume_inbound: bool = False,
) -> Value:
    """Bounds count and clamp as those of Python's slices do."""
    kept = [range(size) for size in x.shape]
    for axis, start, stop, step in zip(axes, starts, stops, steps or [1] * len(axes), strict=True):
        kept[axis] = kept[axis][start:stop:step]
    offset, strides = 0, []
    for positions, stride in zip(kept, dense_strides(x.shape), strict=True):
        offset += positions.start * stride
        strides.append(positions.step * stride if len(positions) > 1 else 0)
    return builder.view(x, tuple(map(len, kept)), Access(tuple(strides), offset))


@standard("concat", ANY_NUMBER, rounds=False)
def concat(builder: Builder, parts: Sequence[Value], *, axis: int | None) -> Value:
    if axis is None:
        raise DeclinedError("a concatenation needs an axis")
    first = parts[0]
    axis = checked_axis(axis, first.rank)
    outer, inner = first.shape[:axis], first.shape[axis + 1 :]
    others = {(part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    shapes = [list(part.shape) for part in parts]
    require(len(others) == 1, f"shapes {shapes} differ outside axis {axis}")
    require(all(part.dtype == first.dtype for part in parts), "the parts differ in type")
    shape = (*outer, sum(part.shape[axis] for part in parts), *inner)
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return builder.reshape(filled[0], shape)
    widths = tuple(math.prod(part.shape[axis:]) for part in filled)
    return builder.emit(Concatenate(math.prod(outer), widths), filled, shape, first.dtype)


@standard("nn.pad", _PADDED_TYPES, rounds=False)
def pad(
    builder: Builder,
    x: Value,
    *,
    pad_width: Sequence[int],
    pad_value: float,
    pad_mode: str = "constant",
) -> Value:
    """`pad_width` has the margins before and after each axis in turn."""
    if pad_mode != "constant":
        raise DeclinedError(f"{pad_mode} padding is not supported")
    before, after = tuple(pad_width[0::2]), tuple(pad_width[1::2])
    is_valid = min(pad_width, default=0) >= 0
    require(is_valid, f"paddings {list(before)}, {list(after)} must not be negative")
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    if shape == x.shape:
        return builder.reshape(x, shape)
    if not x.size:
        return builder.broadcast_to(builder.constant(pad_value, x.dtype), shape)
    value = int(pad_value) if x.dtype in dtypes.INTEGERS else pad_value
    return builder.emit(Pad(x.shape, before, after, value), [x], shape, x.dtype)


@standard("take", ANY_NUMBER, rounds=False)
def take(builder: Builder, x: Value, indices: Value, *, axis: int | None, mode: str) -> Value:
    if axis is None or mode != "clip" or indices.dtype != "int32":
        raise DeclinedError("only clamped int32 indices along an axis are supported")
    axis = checked_axis(axis, x.rank)
    outer, extent, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    primitive = Gather(math.prod(outer), extent, math.prod(inner), indices.size)
    return builder.emit(primitive, [x, indices], (*outer, *indices.shape, *inner), x.dtype)
