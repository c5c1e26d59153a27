"""Cutting a sweep down to the taps that meet the input.

Kernels copy their input with its padding, and visit every tap. With a large dilation or window,
nearly all of that would be padding. An axis whose size varies stays whole.
"""

import itertools
from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.convert.ops.layers.window import is_fixed, make_sweep, padding_after
from tvm_tflite_ext.ir.primitives import Sweep

# An undilated window with no more padding than this keeps the shape that its kernel is tuned for.
_ORDINARY_PADDING = 8
# A window is large once its box of padded input has more elements than this, and than the image.
_LARGE_WINDOW = 1 << 22
# Each piece along one axis makes a kernel with each along the other.
_MOST_PIECES = 9


class Piece(NamedTuple):
    """A run of outputs, as a sweep of its own over some of the inputs and taps."""

    sweep: Sweep
    inputs: slice
    taps: slice

    @property
    def is_dead(self) -> bool:
        """Whether it sees only padding."""
        return not self.sweep.taps


def whole(axis: Sweep) -> Piece:
    return Piece(axis, slice(None), slice(None))


def live_piece(axis: Sweep) -> Piece:
    """All outputs, without the outer taps that meet only padding."""
    if not is_fixed(axis):
        return whole(axis)
    is_ordinary = axis.dilation == 1 and padding_after(axis) <= _ORDINARY_PADDING
    if not axis.output or (is_ordinary and axis.before <= _ORDINARY_PADDING):
        return whole(axis)
    piece = _piece(axis, range(axis.output))
    return whole(axis) if piece.sweep.taps == axis.taps else piece


def is_large(rows: Sweep, columns: Sweep, channels: int) -> bool:
    """Whether a padded copy under one window would take much more memory than the input."""
    box = rows.reach * columns.reach
    return box > highest(rows.size * columns.size) and box * channels > _LARGE_WINDOW


def unpadded_pieces(axis: Sweep) -> list[Piece]:
    """Cut wherever a tap enters or leaves the input, unless that gives too many pieces."""
    if not axis.is_padded or not is_fixed(axis):
        return [whole(axis)]
    size, output, before = map(fixed, (axis.size, axis.output, axis.before))
    cuts = {0, output}
    for tap in range(axis.taps):
        offset = tap * axis.dilation - before
        for edge in (0, size):
            cuts.add(_clipped(ceil_div(edge - offset, axis.stride), output))
    if len(cuts) - 1 > _MOST_PIECES:
        return [whole(axis)]
    return [_piece(axis, range(*bounds)) for bounds in itertools.pairwise(sorted(cuts))]


def _piece(axis: Sweep, outputs: range) -> Piece:
    whole_size, before = fixed(axis.size), fixed(axis.before)
    first_window = outputs[0] * axis.stride - before
    last_window = outputs[-1] * axis.stride - before
    first_tap = _clipped(ceil_div(-last_window, axis.dilation), axis.taps)
    stop_tap = _clipped(ceil_div(whole_size - first_window, axis.dilation), axis.taps)
    if first_tap >= stop_tap:
        return Piece(Sweep(0, len(outputs), taps=0), slice(0), slice(0))
    start = first_window + first_tap * axis.dilation
    stop = last_window + (stop_tap - 1) * axis.dilation + 1
    inputs = slice(max(start, 0), min(stop, whole_size))
    size = inputs.stop - inputs.start
    taps = stop_tap - first_tap
    sweep = make_sweep(size, len(outputs), taps, axis.stride, axis.dilation, max(-start, 0))
    return Piece(sweep, inputs, slice(first_tap, stop_tap))


def _clipped(value: int, most: int) -> int:
    return min(max(value, 0), most)
