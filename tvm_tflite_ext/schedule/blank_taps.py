"""Leaving out the top rows and left columns of a window, where a panel's weights are all zero.

A transposed convolution has those: its phases share one window, which not all of them fill.
"""

import math

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.schedules import Tap

# Each tap becomes a run of its own, which must be long enough for a loop.
_FEWEST_CHANNELS = 16
_FEWEST_COLUMNS = 2
# With more of the products left, narrow panels and short runs cost what is saved.
_LARGEST_SHARE = 0.8


class BlankTaps:
    """Knows the first row and the first column of taps that each filter needs."""

    def __init__(self, is_used: Array) -> None:
        """`is_used` is [filter, row, column]."""
        self._window = is_used.shape[1:]
        self._firsts = np.stack([is_used.any(2).argmax(1), is_used.any(1).argmax(1)], 1)

    def first_taps(self, width: int) -> tuple[Tap, ...]:
        """For each panel of so many filters."""
        starts = np.arange(0, len(self._firsts), width)
        return tuple(Tap(*first) for first in np.minimum.reduceat(self._firsts, starts).tolist())

    def share_left(self, width: int) -> float:
        """Of the products, with panels of so many filters."""
        taps = (self._window - np.array(self.first_taps(width))).prod(1)
        return taps.mean() / math.prod(self._window)

    def most_columns(self, lanes: int) -> int:
        """A wider panel would hold filters of several phases."""
        phase_filters = (self._firsts != self._firsts[0]).any(1).argmax() or len(self._firsts)
        return max(int(phase_filters) // lanes, _FEWEST_COLUMNS)


def find(step: Step, layer: Convolution, isa: Isa) -> BlankTaps | None:
    """None unless it pays to leave them out."""
    has_window = layer.y.taps * layer.x.taps > 1 and layer.channels >= _FEWEST_CHANNELS
    if not has_window or layer.groups > 1 or not step.has_constant_weights:
        return None
    weights = step.operands[1].elements.reshape(layer.filters, layer.y.taps, layer.x.taps, -1)
    blanks = BlankTaps((weights != layer.weight_zero).any(3))
    return blanks if blanks.share_left(_FEWEST_COLUMNS * isa.lanes) <= _LARGEST_SHARE else None
