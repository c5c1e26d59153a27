"""A transposed convolution as an ordinary one that computes every phase of the stride.

An output's phase is its position modulo the stride. Only every stride-th tap reaches one phase, so
each phase is a small convolution of its own, and all of them become the filters of one layer. Their
results are then interleaved.
"""

import math
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, greatest, least
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.ops.layers.layer import ALL
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.primitives import Sweep


class Spread(NamedTuple):
    """How one axis of the input spreads over the output, of which `before` places are cropped."""

    size: Size
    output: Size
    taps: int
    stride: int
    before: Size

    @property
    def after(self) -> Size:
        """How many places are cropped at the end. It is negative where some are added."""
        return (self.size - 1) * self.stride + self.taps - self.before - self.output

    @property
    def suits_relax(self) -> bool:
        if not are_fixed([self.before, self.after]):
            return False
        return self.before < self.taps and -self.stride < self.after < self.taps


class Axis(NamedTuple):
    """The windows of the sweep give `stride` places each. The output begins at place `start`."""

    sweep: Sweep
    stride: int
    start: Size
    output: Size
    # No tap reaches the phases past the last one, so one of those stands for them all.
    phase_count: int
    # Of the whole filter, which the phases share out.
    taps: int

    def phase_groups(self) -> list[tuple[slice, int]]:
        """Runs of phases, each with how many of its first taps only fill up the sweep."""
        full = self.taps - (self.sweep.taps - 1) * self.phase_count
        if full == self.phase_count or self.sweep.taps == 1:
            return [(ALL, 0)]
        return [(slice(full), 0), (slice(full, None), 1)]

    @property
    def is_fixed(self) -> bool:
        return are_fixed([self.sweep.size, self.sweep.output, self.start, self.output])

    def offsets(self, window_stride: Size, phase_stride: Size) -> Array:
        """Where each output is found, if no size varies."""
        places = positions(fixed(self.output)).astype(np.int64) + fixed(self.start)
        windows, phases = np.divmod(places, self.stride)
        phases = np.minimum(phases, self.phase_count - 1)
        return windows * fixed(window_stride) + phases * fixed(phase_stride)


def axis_of(spread: Spread) -> Axis:
    """The ordinary convolution that computes a spread's phases."""
    size, output, taps, stride, cropped = spread
    taps_per_phase = ceil_div(taps, stride)
    # The first windows may give only outputs that are cropped.
    skipped = least(cropped // stride, taps_per_phase - 1)
    start = cropped - skipped * stride
    count = greatest(ceil_div(start + output, stride), 0)
    phase_sweep = Sweep(size, count, taps_per_phase, before=taps_per_phase - 1 - skipped)
    return Axis(phase_sweep, stride, start, output, min(stride, taps + 1), taps)


def phase_weights(
    builder: Builder, weights: Value, rows: Axis, columns: Axis, zero: int = 0
) -> Value:
    """[row phase, column phase, filter] become the filters, and each phase's taps are reversed."""
    filters, height, width, channels = weights.fixed_shape
    row_split = (rows.sweep.taps, rows.phase_count)
    column_split = (columns.sweep.taps, columns.phase_count)
    after = (0, math.prod(row_split) - height, math.prod(column_split) - width, 0)
    padded = builder.pad(weights, (0, 0, 0, 0), after, zero)
    split = builder.reshape(padded, (filters, *row_split, *column_split, channels))
    backward = slice(None, None, -1)
    flipped = builder.slice(split, ALL, backward, ALL, backward)
    phases_first = builder.transpose(flipped, (2, 4, 0, 1, 3, 5))
    return builder.reshape(phases_first, (-1, rows.sweep.taps, columns.sweep.taps, channels))


def phase_bias(builder: Builder, bias: Value | None, rows: Axis, columns: Axis) -> Value | None:
    """A vector, once for each phase."""
    if bias is None:
        return None
    repeated = builder.broadcast_to(bias, (rows.phase_count * columns.phase_count, bias.size))
    return builder.reshape(repeated, (-1,))


def interleaved(builder: Builder, by_phase: Value, rows: Axis, columns: Axis) -> Value:
    """The image, from results whose channels are [row phase, column phase, filter]."""
    batch, height, width, channels = by_phase.shape
    filters = channels // (rows.phase_count * columns.phase_count)
    split_shape = (batch, height, width, rows.phase_count, columns.phase_count, filters)
    if not (rows.is_fixed and columns.is_fixed):
        return _interleaved_by_cuts(builder, builder.reshape(by_phase, split_shape), rows, columns)
    image, row, pixel, row_phase, column_phase, _ = dense_strides(split_shape)
    place = table_access([rows.offsets(row, row_phase), columns.offsets(pixel, column_phase)])
    shape = (batch, rows.output, columns.output, filters)
    return builder.view(by_phase, shape, Access((image, *place.strides, 1), place.offset))


def _interleaved_by_cuts(builder: Builder, split: Value, rows: Axis, columns: Axis) -> Value:
    """Interleave the phases without tables, which cannot follow a size that varies."""
    batch, height, width, _, _, filters = split.shape
    for position, axis in ((3, rows), (4, columns)):
        if axis.phase_count < axis.stride:
            # The indices are clamped, which repeats the last phase.
            split = builder.gather(split, builder.constant(positions(axis.stride)), position)
    places = builder.transpose(split, (0, 1, 3, 2, 4, 5))
    image = builder.reshape(places, (batch, height * rows.stride, width * columns.stride, filters))
    spans = [Span(axis.start, axis.output) for axis in (rows, columns)]
    return builder.cut(image, Span(0, batch), *spans)
