"""A dynamic-range TRANSPOSE_CONV.

LiteRT's kernel scales each product, and adds them in float. Integer sums are several times faster
and more exact, but a step that follows can tell them apart.
"""

import dataclasses
import functools
import math

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed, highest, product
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, constant
from tvm_tflite_ext.convert.ops.layers import hybrid
from tvm_tflite_ext.convert.ops.layers.layer import ALL, Layer
from tvm_tflite_ext.convert.ops.layers.phases import Axis, interleaved, phase_bias, phase_weights
from tvm_tflite_ext.convert.ops.layers.window import padding_after
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Estimate, Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.ir.primitives import Reduce

# Without fusion, as under TVM's default pipeline, all terms of a faithful layer are stored.
_MOST_TERMS = 1 << 25
# With fewer, finding the sums that are in doubt costs as much as computing them all.
_FEWEST_ESTIMATED_FILTERS = 8
_FEWEST_ESTIMATED_TERMS = 64
# Each rounding errs by up to this share, and those of a sum add up as a random walk does.
_ROUNDING = 2.0**-24
# Short sums count as this long, which covers the roundings of the bias and of the quantizer.
_FEWEST_ROUNDINGS = 256


class DynamicSpreading:
    """`layer` computes the phases."""

    def __init__(
        self,
        builder: Builder,
        node: Node,
        layer: Layer,
        rows: Axis,
        columns: Axis,
        x: Value,
        weights: Value,
        bias: Value | None,
    ) -> None:
        self._builder, self._node, self._layer = builder, node, layer
        self._rows, self._columns, self._bias = rows, columns, bias
        self._filters, self._depth = weights.fixed_shape[0], math.prod(layer.weights_shape[1:])
        self._factors = scales.channel_scales(weights, 0)[0]
        self._phase_factors = np.tile(self._factors, rows.phase_count * columns.phase_count)
        self._kernel = hybrid.signed(builder, phase_weights(builder, weights, rows, columns))
        self._x = hybrid.quantize_rows(builder, x, layer.batch, asymmetric=True)

    def result(self) -> Value:
        terms = highest(product(self._layer.shape)) * self._depth
        if not self._builder.is_faithful or terms > _MOST_TERMS:
            return self._from_integers()
        result = self._finished(self._ordered_phases())
        if not self._suits_estimate():
            return result
        rough = self._from_integers()
        relative_error = _ROUNDING * math.sqrt(max(self._depth, _FEWEST_ROUNDINGS))
        settled = functools.partial(self._settled, rough)
        estimate = Estimate(rough, self._partial_sum(), relative_error, settled)
        return dataclasses.replace(result, estimate=estimate)

    def _finished(self, sums: Value) -> Value:
        """The image, from the sums of the phases."""
        builder, axes = self._builder, (self._rows, self._columns)
        by_phase = hybrid.finish(builder, self._node, sums, phase_bias(builder, self._bias, *axes))
        return interleaved(builder, by_phase, *axes)

    def _from_integers(self) -> Value:
        operands = self._x, self._kernel, self._phase_factors
        return self._finished(hybrid.scaled_sums(self._builder, self._layer, *operands))

    # In the reference's order

    @functools.cached_property
    def _padded(self) -> Value:
        """The input's steps from its zero point, as floats."""

        def centre(e: Element, zero: Element) -> Element:
            return (e.astype("int32") - zero).astype("float32")

        builder, layer = self._builder, self._layer
        assert self._x.zero is not None
        centred = builder.map(centre, self._x.stored, self._x.zero)
        before = (0, layer.y.before, layer.x.before, 0)
        after = (0, padding_after(layer.y), padding_after(layer.x), 0)
        return builder.pad(builder.reshape(centred, layer.input_shape), before, after)

    @functools.cached_property
    def _real_kernel(self) -> Value:
        """As floats: [row phase, column phase, filter, row, column, channel]."""
        real = self._builder.map(lambda weight: weight.astype("float32"), self._kernel)
        phases = (self._rows.phase_count, self._columns.phase_count)
        return self._builder.reshape(real, (*phases, self._filters, *self._kernel.shape[1:]))

    def _ordered_phases(self) -> Value:
        builder, layer = self._builder, self._layer
        pixels = layer.y.output * layer.x.output
        row_scales = builder.broadcast_to(self._x.scale, (layer.batch, pixels))
        row_scales = builder.reshape(row_scales, (-1, 1, 1))

        def sums(row_phases: slice, top: int, column_phases: slice, left: int) -> Value:
            """[pixel, row phase, column phase, filter], without the taps that are all zero."""
            taps = slice(top, None), slice(left, None)
            kernel = builder.slice(self._real_kernel, row_phases, column_phases, ALL, *taps)
            factors = np.broadcast_to(self._factors, kernel.fixed_shape[:3])
            matrix = builder.transpose(builder.reshape(kernel, (factors.size, -1)), (1, 0))
            windows = _windows(builder, layer, self._padded, top, left)
            weight_scales = builder.constant(factors.ravel())
            terms = builder.map(_term, windows, matrix, weight_scales, row_scales)
            return builder.reshape(builder.reduce("sum", terms, [1]), (-1, *factors.shape))

        strips = [
            builder.concatenate([sums(*row, *column) for column in self._columns.phase_groups()], 2)
            for row in self._rows.phase_groups()
        ]
        return builder.reshape(builder.concatenate(strips, 1), layer.shape)

    # In that order only where it matters

    def _suits_estimate(self) -> bool:
        is_fixed = self._rows.is_fixed and self._columns.is_fixed and self._x.stored.is_fixed
        has_work = (
            self._filters >= _FEWEST_ESTIMATED_FILTERS and self._depth >= _FEWEST_ESTIMATED_TERMS
        )
        has_constant_weights = self._kernel.data is not None
        return self._builder.skips_unused and is_fixed and has_work and has_constant_weights

    def _partial_sum(self) -> Value:
        """How far a sum strays with the largest inputs, be their signs random or all the same."""
        weights = constant(self._kernel).reshape(-1, self._depth) * self._phase_factors[:, None]
        with_random_signs = np.linalg.norm(weights, axis=1).max()
        with_equal_signs = np.abs(weights.cumsum(1)).max()
        gain = max(with_random_signs, with_equal_signs)

        def of_image(scale: Element, zero: Element) -> Element:
            return maximum(127 - zero, zero + 128).astype("float32") * scale * gain

        assert self._x.zero is not None
        by_image = self._builder.map(of_image, self._x.scale, self._x.zero)
        return self._builder.reduce("max", by_image, [0, 1], keep_dims=False)

    def _settled(self, rough: Value, doubts: Value) -> Value:
        sums = self._builder.reshape(self._ordered_pixels(), rough.shape)
        results = hybrid.finish(self._builder, self._node, sums, self._bias)
        return self._builder.map(where, doubts, results, rough)

    def _ordered_pixels(self) -> Value:
        """[pixel of the result, filter], by one reduction that can pass over most pixels."""
        builder, layer, filters = self._builder, self._layer, self._filters
        images = np.arange(fixed(layer.batch))

        def by_pixel(image: int, of_rows: Array, of_columns: Array) -> Array:
            return np.ravel(sum(np.ix_(images * image, of_rows, of_columns)))

        image, row, pixel, _ = dense_strides(self._padded.fixed_shape)
        windows = by_pixel(image, self._rows.offsets(row, 0), self._columns.offsets(pixel, 0))
        in_window = np.add.outer(np.arange(layer.y.taps) * row, np.arange(layer.x.taps * pixel))
        matrices = builder.transpose(self._real_kernel, (0, 1, 3, 4, 5, 2))
        row_phase, column_phase, *_ = dense_strides(matrices.fixed_shape)
        phases = by_pixel(
            0, self._rows.offsets(0, row_phase), self._columns.offsets(0, column_phase)
        )
        image_numbers = images.repeat(len(windows) // len(images))

        def read(of_pixels: Array, of_term: int, of_filter: int) -> Access:
            tabled = table_access([of_pixels])
            return Access((*tabled.strides, of_term, of_filter), tabled.offset)

        inputs = table_access([windows, in_window.ravel()])
        shape = (len(windows), self._depth, filters)
        terms = builder.sample(
            _term,
            shape,
            (self._padded, Access((*inputs.strides, 0), inputs.offset)),
            (matrices, read(phases, filters, 1)),
            (builder.constant(self._factors), Access((0, 0, 1))),
            (self._x.scale, read(image_numbers, 0, 0)),
        )
        in_order = Reduce("sum", *shape, in_order=True)
        return builder.emit(in_order, [terms], (len(windows), filters), "float32")


def _term(e: Element, weight: Element, weight_scale: Element, row_scale: Element) -> Element:
    return e * weight * weight_scale * row_scale


def _windows(builder: Builder, layer: Layer, padded: Value, top: int, left: int) -> Value:
    """[pixels, what the window of one covers, 1], less its `top` rows and `left` columns.

    The layer has no stride and no dilation.
    """
    image, row, pixel, _ = dense_strides(padded.shape)
    height, run = layer.y.taps - top, (layer.x.taps - left) * layer.channels
    access = Access((image, row, pixel, row, 1), top * row + left * pixel)
    windows = builder.view(padded, (*layer.shape[:3], height, run), access)
    return builder.reshape(windows, (-1, height * run, 1))
