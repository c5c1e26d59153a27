"""Dynamic-range layers: float input, quantized anew for each batch entry, meets 8-bit weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import constant
from tvm_tflite_ext.convert.ops.layers.layer import Layer
from tvm_tflite_ext.convert.ops.layers.window import tap_ranges
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, table_access
from tvm_tflite_ext.ir.composite import round_to_int, saturate
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Sweep


@dataclass(frozen=True)
class Quantized:
    """int8 [batch, size], with a [batch, 1] scale and, if asymmetric, zero point."""

    stored: Value
    scale: Value
    zero: Value | None


def quantize_rows(builder: Builder, x: Value, batch: int, asymmetric: bool) -> Quantized:
    rows = builder.reshape(x, (batch, -1))
    if not asymmetric:
        top = builder.map(
            lambda e: where(e > 0, e, 127), builder.reduce("max", builder.map(abs, rows), [1])
        )
        stored = builder.map(
            lambda e, gain: saturate(round_to_int(e * gain), "int8", 0, (-127, 127)),
            rows,
            builder.map(lambda e: 127 / e, top),
        )
        return Quantized(stored, builder.map(lambda e: e / 127, top), None)
    extremes = builder.reduce("min", rows, [1]), builder.reduce("max", rows, [1])
    scale, zero = (
        builder.map(lambda low, high: _range_parameters(low, high)[which], *extremes)
        for which in (0, 1)
    )
    stored = builder.map(
        lambda e, gain, z: saturate(round_to_int(e * gain) + z, "int8"),
        rows,
        builder.map(lambda e: 1 / e, scale),
        zero,
    )
    return Quantized(stored, scale, zero)


def _range_parameters(low: Element, high: Element) -> tuple[Element, Element]:
    low, high = minimum(low, 0), maximum(high, 0)
    is_flat = low.equals(high)
    scale = where(is_flat, 1, (high - low).astype("float64") / 255)
    low, high = low.astype("float64"), high.astype("float64")
    # The zero point is derived from whichever end loses less precision.
    zero = where(
        128 + abs(low / scale) < 127 + abs(high / scale), -128 - low / scale, 127 - high / scale
    )
    return scale.astype("float32"), where(is_flat, 0, round_to_int(zero.clamp(-128, 127)))


def signed(builder: Builder, weights: Value) -> Value:
    """Old converters labelled symmetric int8 weights uint8."""
    return builder.constant(constant(weights).view(np.int8))


def weighted_sums(builder: Builder, layer: Layer, x: Quantized, weights: Value) -> Value:
    """sum((x - zero) * weights) as int32, in the layer's shape."""
    sums = layer.accumulate(builder, x.stored, weights)
    if x.zero is None:
        return sums
    taps = constant(weights).astype(np.int32)
    shape = (layer.y.taps, layer.x.taps, layer.filters)
    taps = (
        taps.reshape(shape)
        if layer.groups is None
        else taps.reshape(layer.filters, *shape[:2], -1).sum(3).transpose(1, 2, 0)
    )
    # Padding is left out of the sums, so the zero point's share depends on which taps lie inside.
    (row_masks, rows), (column_masks, columns) = _tap_masks(layer.y), _tap_masks(layer.x)
    shares = np.einsum("ai,bj,ijn->abn", row_masks, column_masks, taps).astype(np.int32)
    place = table_access([rows * shares[0].size, columns * layer.filters])
    return builder.sample(
        lambda total, zero, share: total - zero * share,
        layer.shape,
        (
            sums,
            Access((sums.size // layer.batch, layer.x.output * layer.filters, layer.filters, 1)),
        ),
        (x.zero, Access((1, 0, 0, 0))),
        (builder.constant(shares), Access((0, *place.strides, 1), place.offset)),
    )


def _tap_masks(axis: Sweep) -> tuple[Array, Array]:
    """The distinct patterns of taps inside the input, and the pattern of each output."""
    ranges, which = np.unique(np.stack(tap_ranges(axis), 1), axis=0, return_inverse=True)
    taps = np.arange(axis.taps)
    return ((taps >= ranges[:, :1]) & (taps < ranges[:, 1:])).astype(np.int32), which.reshape(-1)


def scaled_sums(
    builder: Builder,
    layer: Layer,
    x: Quantized,
    weights: Value,
    weight_scales: Array,
    scale: Callable[[Element, Element, Element], Element] = lambda total, weight, row: (
        total * (weight * row)
    ),
) -> Value:
    """The float32 sums. LiteRT's kernels differ in the order of the two multiplications, which `scale` gives."""
    sums = weighted_sums(builder, layer, x, signed(builder, weights))
    row_scales = builder.reshape(x.scale, (-1, 1, 1, 1))
    return builder.map(
        lambda total, w, r: scale(total.astype("float32"), w, r),
        sums,
        builder.constant(weight_scales),
        row_scales,
    )


def add_bias(
    builder: Builder, sums: Value, bias: Value | None, activation: Callable[[Element], Element]
) -> Value:
    if bias is None:
        return builder.map(activation, sums)
    return builder.map(
        lambda total, b: activation(total + b), sums, builder.reshape(bias, sums.shape[-1:])
    )
