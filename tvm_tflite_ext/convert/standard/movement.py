"""Standard operators that only move elements. The builder's methods of like names call them."""

import dataclasses
from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, greatest, highest, product, total
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, checked_axis, require
from tvm_tflite_ext.convert.spans import Span, span_of
from tvm_tflite_ext.convert.standard.table import ANY_NUMBER, standard
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.ir.access import Access, broadcast_access, dense_strides
from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Pad
from tvm_tflite_ext.model.check import check_shape

# Relax holds a padding value as a float64, which must not lose any of its bits.
_PADDED_TYPES = ("float32", "float64", *dtypes.QUANTIZED, "int32")


@standard("reshape", ANY_NUMBER, rounds=False)
def reshape(builder: Builder, x: Value, shape: Shape) -> Value:
    return builder.reshape(x, shape)


@standard("squeeze", ANY_NUMBER, rounds=False)
def squeeze(builder: Builder, x: Value, *, axis: Sequence[int] | None) -> Value:
    candidates = range(x.rank) if axis is None else [each % x.rank for each in axis]
    if not are_fixed(x.shape[each] for each in candidates):
        raise DeclinedError("the rank of its result would vary")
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
    if shape != x.shape:
        check_shape(shape)
    message = f"shape {list(x.shape)} does not broadcast to {list(shape)}"
    varying.same_shape(builder, varying.broadcast_shape(builder, x.shape, shape), shape, message)
    return builder.view(x, shape, broadcast_access(x.shape, shape))


@standard("permute_dims", ANY_NUMBER, rounds=False)
def permute_dims(builder: Builder, x: Value, *, axes: Sequence[int] | None) -> Value:
    in_order = list(range(x.rank))
    order = in_order[::-1] if axes is None else [checked_axis(axis, x.rank) for axis in axes]
    require(sorted(order) == in_order, f"{order} is no permutation of {x.rank} axes")
    if x.centred is None:
        return _permuted(builder, x, order)
    stored = _permuted(builder, builder.reshape(x.centred.stored, x.shape), order)
    return dataclasses.replace(
        _permuted(builder, x, order), centred=Centred(stored, x.centred.zero)
    )


def _permuted(builder: Builder, x: Value, order: Sequence[int]) -> Value:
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
    starts: Sequence[Size],
    stops: Sequence[Size],
    steps: Sequence[int] | None = None,
    *,
    assume_inbound: bool = False,
) -> Value:
    """Bounds count and clamp as those of Python's slices do."""
    spans = [Span(0, size) for size in x.shape]
    for axis, start, stop, step in zip(axes, starts, stops, steps or [1] * len(axes), strict=True):
        spans[axis] = span_of(slice(start, stop, step), x.shape[axis])
    return _spanned(builder, x, spans)


def cut(builder: Builder, x: Value, spans: Sequence[Span]) -> Value:
    """Use Relax's operator, unless a cut depends on a size that varies."""
    parts: dict[int, slice] = {}
    for axis, (span, extent) in enumerate(zip(spans, x.shape, strict=False)):
        if are_fixed([*span, extent]):
            parts[axis] = span.as_slice(fixed(extent))
        elif span != Span(0, extent):
            whole = [Span(0, size) for size in x.shape[len(spans) :]]
            return _spanned(builder, x, [*spans, *whole])
    starts = tuple(part.start for part in parts.values())
    stops = tuple(part.stop for part in parts.values())
    steps = tuple(part.step for part in parts.values())
    return strided_slice(builder, x, tuple(parts), starts, stops, steps)


def _spanned(builder: Builder, x: Value, spans: Sequence[Span]) -> Value:
    offset: Size = 0
    strides: list[Size] = []
    for span, stride in zip(spans, dense_strides(x.shape), strict=True):
        offset += span.start * stride
        strides.append(span.step * stride if highest(span.length) > 1 else 0)
    return builder.view(x, tuple(span.length for span in spans), Access(tuple(strides), offset))


@standard("concat", ANY_NUMBER, rounds=False)
def concat(builder: Builder, parts: Sequence[Value], *, axis: int | None) -> Value:
    if axis is None:
        raise DeclinedError("a concatenation needs an axis")
    first = parts[0]
    axis = checked_axis(axis, first.rank)
    others = _shape_beside(builder, parts, axis)
    outer, inner = others[:axis], others[axis:]
    require(all(part.dtype == first.dtype for part in parts), "the parts differ in type")
    shape = (*outer, total(part.shape[axis] for part in parts), *inner)
    filled = [part for part in parts if part.size]
    if len(filled) == 1:
        return builder.reshape(filled[0], shape)
    widths = tuple(part.shape[axis] * product(inner) for part in filled)
    return builder.emit(Concatenate(product(outer), widths), filled, shape, first.dtype)


def _shape_beside(builder: Builder, parts: Sequence[Value], axis: int) -> Shape:
    """What the parts have in common: their shape without `axis`."""
    message = f"shapes {[list(part.shape) for part in parts]} differ outside axis {axis}"
    require(len({part.rank for part in parts}) == 1, message)
    if not all(part.is_fixed for part in parts):
        # A part that is always empty is a constant, which has lost the sizes that vary.
        parts = [part for part in parts if part.size] or parts
    common, *others = dict.fromkeys(part.shape[:axis] + part.shape[axis + 1 :] for part in parts)
    for other in others:
        common = varying.same_shape(builder, common, other, message)
    return common


@standard("nn.pad", _PADDED_TYPES, rounds=False)
def pad(
    builder: Builder,
    x: Value,
    *,
    pad_width: Sequence[Size],
    pad_value: float,
    pad_mode: str = "constant",
) -> Value:
    """`pad_width` has the margins before and after each axis in turn."""
    if pad_mode != "constant":
        raise DeclinedError(f"{pad_mode} padding is not supported")
    message = f"paddings {list(pad_width[0::2])}, {list(pad_width[1::2])} must not be negative"
    for width in pad_width:
        varying.expect_at_most(builder, 0, width, message)
    widths = tuple(greatest(width, 0) for width in pad_width)
    before, after = widths[0::2], widths[1::2]
    shape = tuple(map(total, zip(before, x.shape, after, strict=True)))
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
    shape = (*outer, *indices.shape, *inner)
    primitive = Gather(product(outer), extent, product(inner), indices.size)
    return builder.emit(primitive, [x, indices], shape, x.dtype)
