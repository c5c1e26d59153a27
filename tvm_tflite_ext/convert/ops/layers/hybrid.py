"""Dynamic-range layers: float input, quantized anew for each batch entry, meets 8-bit weights."""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import estimates
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, constant
from tvm_tflite_ext.convert.ops.idioms import along, count_up
from tvm_tflite_ext.convert.ops.layers.floats import add_bias, float_bias
from tvm_tflite_ext.convert.ops.layers.layer import ALL, Layer
from tvm_tflite_ext.convert.ops.layers.window import is_fixed, tap_ranges
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.composite import round_small, round_to_int, saturate
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Sweep

# From a sum, its weights' scale and its input's scale to a real number.
Scaling: TypeAlias = Callable[[Element, Element, Element], Element]


class Quantized(NamedTuple):
    """int8 [batch, size], with a [batch, 1] scale and, if asymmetric, zero point."""

    stored: Value
    scale: Value
    zero: Value | None


class _Range(NamedTuple):
    scale: Element
    zero: Element


def is_narrow(weights: Value) -> bool:
    return weights.dtype in dtypes.BYTES


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype == "float32" and is_narrow(weights)


def quantize_rows(builder: Builder, x: Value, batch: Size, asymmetric: bool) -> Quantized:
    if x.estimate:
        rows = estimates.for_quantizer(builder, x.estimate, batch, asymmetric)
    else:
        rows = builder.reshape(x, (batch, -1))
    return _asymmetric(builder, rows) if asymmetric else _symmetric(builder, rows)


def _symmetric(builder: Builder, rows: Value) -> Quantized:
    def quantize(e: Element, gain: Element) -> Element:
        return saturate(round_small(e * gain), "int8", 0, (-127, 127))

    def scale_of(largest: Element, first: Element) -> Element:
        # LiteRT's search for the range keeps a NaN that it starts from, and passes over the others.
        return where(first == first, maximum(largest, 0) / 127, first)

    largest = builder.reduce("max", builder.map(abs, rows), [1])
    gains = builder.map(lambda e: 127 / where(e > 0, e, 127), largest)
    firsts = builder.slice(rows, ALL, slice(1)) if rows.size else builder.constant(0, "float32")
    return Quantized(
        builder.map(quantize, rows, gains), builder.map(scale_of, largest, firsts), None
    )


def _asymmetric(builder: Builder, rows: Value) -> Quantized:
    def quantize(e: Element, gain: Element, zero: Element) -> Element:
        return saturate(round_small(e * gain) + zero, "int8")

    lowest = builder.reduce("min", rows, [1])
    highest = builder.reduce("max", rows, [1])
    scale = builder.map(lambda low, high: _range(low, high).scale, lowest, highest)
    zero = builder.map(lambda low, high: _range(low, high).zero, lowest, highest)
    gains = builder.map(lambda e: 1 / where(e == 0, 1, e), scale)
    return Quantized(builder.map(quantize, rows, gains, zero), scale, zero)


def _range(low: Element, high: Element) -> _Range:
    """The quantization that covers two numbers and zero.

    A row with nothing but zeros and NaNs gets the scale 0, since LiteRT takes it for all zeros.
    """
    low, high = minimum(low, 0), maximum(high, 0)
    is_flat = low.equals(high)
    scale = where(is_flat, 1, (high - low).astype("float64") / 255)
    low_steps = low.astype("float64") / scale
    high_steps = high.astype("float64") / scale
    # The zero point is derived from whichever end loses less precision.
    from_low = 128 + abs(low_steps) < 127 + abs(high_steps)
    zero = where(from_low, -128 - low_steps, 127 - high_steps)
    zero = round_to_int(zero.clamp(-128, 127))
    return _Range(where(is_flat, 0, scale.astype("float32")), where(is_flat, 0, zero))


def signed(builder: Builder, weights: Value) -> Value:
    """Old converters labelled symmetric int8 weights uint8."""
    if weights.dtype == "int8":
        return weights
    return builder.map(lambda e: e.view("int8"), weights)


# LiteRT's kernels differ in the order of the two multiplications.
def scales_first(total: Element, weight_scale: Element, row_scale: Element) -> Element:
    return total * (weight_scale * row_scale)


def sum_first(total: Element, weight_scale: Element, row_scale: Element) -> Element:
    return total * weight_scale * row_scale


def scaled_sums(
    builder: Builder,
    layer: Layer,
    x: Quantized,
    weights: Value,
    weight_scales: Array,
    scaling: Scaling = scales_first,
) -> Value:
    """The float32 sums, in the layer's shape."""

    def real(total: Element, weight_scale: Element, row_scale: Element) -> Element:
        return scaling(total.astype("float32"), weight_scale, row_scale)

    weights = signed(builder, weights)
    sums = layer.accumulate(builder, x.stored, weights)
    if x.zero is not None:
        sums = _subtract_zero(builder, layer, sums, x.zero, weights)
    row_scales = builder.reshape(x.scale, (-1, 1, 1, 1))
    return builder.map(real, sums, builder.constant(weight_scales), row_scales)


def finish(builder: Builder, node: Node, sums: Value, bias: Value | None) -> Value:
    """Add the bias, and clamp to the bounds of the fused activation."""
    bounds = scales.activation_bounds(node)
    return add_bias(builder, sums, float_bias(builder, bias), lambda e: e.clamp(*bounds))


def _subtract_zero(
    builder: Builder, layer: Layer, sums: Value, zero: Value, weights: Value
) -> Value:
    """Turn sum(x * weights) into sum((x - zero) * weights).

    Padding is left out of the sums, so the zero point's share depends on which taps lie inside.
    """

    def less_zero(total: Element, zero_point: Element, share: Element) -> Element:
        return total - zero_point * share

    def shares_under(row_masks: Value, column_masks: Value) -> Value:
        by_row = _masked_sums(builder, row_masks, _tap_totals(builder, layer, weights), axis=0)
        return _masked_sums(builder, column_masks, by_row, axis=1)

    if not is_fixed(layer.y) or not is_fixed(layer.x):
        shares = shares_under(_tap_masks(builder, layer.y), _tap_masks(builder, layer.x))
        return builder.map(less_zero, sums, builder.reshape(zero, (layer.batch, 1, 1, 1)), shares)
    row_masks, row_patterns = _distinct_masks(builder, layer.y)
    column_masks, column_patterns = _distinct_masks(builder, layer.x)
    shares = shares_under(row_masks, column_masks)
    row_stride, column_stride, _ = dense_strides(shares.fixed_shape)
    place = table_access([row_patterns * row_stride, column_patterns * column_stride])
    return builder.sample(
        less_zero,
        layer.shape,
        (sums, Access(dense_strides(layer.shape))),
        (zero, Access((1, 0, 0, 0))),
        (shares, Access((0, *place.strides, 1), place.offset)),
    )


def _tap_totals(builder: Builder, layer: Layer, weights: Value) -> Value:
    """The weights summed over their channels, as int32 [height, width, filters]."""
    wide = builder.map(lambda e: e.astype("int32"), builder.reshape(weights, layer.weights_shape))
    if layer.groups is None:
        return builder.reshape(wide, wide.shape[1:])
    return builder.transpose(builder.reduce("sum", wide, [3], keep_dims=False), (1, 2, 0))


def _masked_sums(builder: Builder, masks: Value, totals: Value, axis: int) -> Value:
    """Replace an axis of taps by one with the sum under each of the [patterns, taps] masks."""
    leading, trailing = totals.shape[:axis], totals.shape[axis + 1 :]
    spread = builder.reshape(totals, (*leading, 1, *totals.shape[axis:]))
    aligned = builder.reshape(masks, masks.shape + (1,) * len(trailing))
    terms = builder.map(operator.mul, spread, aligned)
    return builder.reduce("sum", terms, [axis + 1], keep_dims=False)


def _tap_masks(builder: Builder, axis: Sweep) -> Value:
    """int32 [outputs, taps], with ones for the taps inside the input. Unpadded, one row serves."""
    if not axis.is_padded:
        return builder.constant(np.ones((1, axis.taps)), "int32")

    def is_inside(tap: Element, first: Element, stop: Element) -> Element:
        return where((tap >= first) & (tap < stop), 1, 0)

    ranges = [along(builder, bound, 0, 2) for bound in tap_ranges(builder, axis)]
    return builder.map(is_inside, count_up(builder, axis.taps), *ranges)


def _distinct_masks(builder: Builder, axis: Sweep) -> tuple[Value, Array]:
    """The same without repeats, and the row of each output."""
    bounds = [constant(bound) for bound in tap_ranges(builder, axis)]
    ranges, patterns = np.unique(np.stack(bounds, 1), axis=0, return_inverse=True)
    first, stop = ranges[:, :1], ranges[:, 1:]
    taps = np.arange(axis.taps)
    return builder.constant((taps >= first) & (taps < stop), "int32"), patterns.reshape(-1)
