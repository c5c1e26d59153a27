"""A gathered convolution's weights: a panel for each tile's filters, read from start to end."""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.families.gathered.tiling import Tiling
from tvm_tflite_ext.kernels.language.layout import zero_padded
from tvm_tflite_ext.kernels.language.loops import unrolled

# In place of a panel's start.
LEFT_OUT = -1
# Panels of zeros are left out if they are this share of all, which pays for asking about each.
_LEAST_ZERO_SHARE = 0.125


class PackedWeights(NamedTuple):
    weights: Array
    # By group and panel, if some panels are left out. Otherwise they are evenly spaced.
    starts: Array | None


def pack_weights(tiling: Tiling, layer: Convolution, weights: Array) -> PackedWeights:
    """`weights` are [group, filter, term]."""
    tiles = unrolled(weights.shape[1], tiling.dot.filters)
    matrices = [group[start : start + count] for group in weights for start, count in tiles]
    panels = [pack_panel(tiling, matrix) for matrix in matrices]
    is_zero = np.array([(matrix == layer.weight_zero).all() for matrix in matrices])
    if is_zero.mean() < _LEAST_ZERO_SHARE or is_zero.all():
        return PackedWeights(np.concatenate(panels), starts=None)
    sizes = np.where(is_zero, 0, [panel.size for panel in panels])
    starts = np.where(is_zero, LEFT_OUT, sizes.cumsum() - sizes).astype(np.int32)
    kept = [panel[:size] for panel, size in zip(panels, sizes, strict=True)]
    return PackedWeights(np.concatenate(kept), starts)


def pack_panel(tiling: Tiling, weights: Array) -> Array:
    """`weights` are [filter, term]. The last unit ends with the window."""
    dot = tiling.dot
    filters = dot.stored_filters(len(weights))
    weights = zero_padded(weights, (filters, tiling.length))
    last_start = (tiling.units - 1) * dot.unit
    read_twice = np.zeros((filters, -tiling.length % dot.unit), weights.dtype)
    parts = [weights[:, :last_start], read_twice, weights[:, last_start:]]
    by_unit = np.concatenate(parts, axis=1).reshape(filters, tiling.units, dot.unit)
    return dot.pack(by_unit).reshape(-1)


def panels_size(tiling: Tiling, filters: int) -> int:
    """Of those that hold so many filters."""
    whole, rest = divmod(filters, tiling.dot.filters)
    stored = whole * tiling.dot.filters + (tiling.dot.stored_filters(rest) if rest else 0)
    return stored * tiling.units * tiling.dot.unit
