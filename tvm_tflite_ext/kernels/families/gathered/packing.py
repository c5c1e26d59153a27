"""A gathered convolution's weights: a panel for each tile's filters, read from start to end."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.families.gathered.tiling import Tiling
from tvm_tflite_ext.kernels.language.layout import zero_padded
from tvm_tflite_ext.kernels.language.loops import unrolled
from tvm_tflite_ext.kernels.language.types import Index


def pack_weights(tiling: Tiling, weights: Array) -> Array:
    """`weights` are [filter, term]."""
    dot = tiling.dot
    by_unit = _in_units(tiling, weights)
    panels = []
    for start, count in unrolled(len(weights), dot.filters):
        stored_shape = (dot.stored_filters(count), tiling.units, dot.unit)
        panel = zero_padded(by_unit[start : start + count], stored_shape)
        panels.append(dot.pack(panel).reshape(-1))
    return np.concatenate(panels)


def panel_start(tiling: Tiling, first_filter: Index) -> Index:
    return first_filter * (tiling.units * tiling.dot.unit)


def _in_units(tiling: Tiling, weights: Array) -> Array:
    """As [filter, unit, element]. The last unit ends with the window."""
    filters, unit = len(weights), tiling.dot.unit
    weights = zero_padded(weights, (filters, tiling.length))
    last_start = (tiling.units - 1) * unit
    read_twice = np.zeros((filters, -tiling.length % unit), weights.dtype)
    parts = [weights[:, :last_start], read_twice, weights[:, last_start:]]
    return np.concatenate(parts, axis=1).reshape(filters, tiling.units, unit)
